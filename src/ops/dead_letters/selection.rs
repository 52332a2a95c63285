//! Selects the dead letters that a command applies to, by topic, component, record and time.
//! `dead-letters` and `replay --dead-letters` share the filter. It does not look at whether a reject is
//! still open: callers ask `TopicRejects` for that.

use std::collections::{BTreeMap, BTreeSet};

use super::{DeadLetterReader, ParsedDeadLetter, TopicRejects};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::ops::{AdminContext, TimeRange};

/// The filter flags of `dead-letters` and `replay --dead-letters`.
#[derive(Clone, Default)]
pub(crate) struct DeadLetterFilter {
    /// The source topics. Empty means all.
    pub topics: Vec<String>,
    /// If set, only the dead letters of this component match.
    pub component: Option<String>,
    /// The topic, partition and offset of each selected record. Empty means all.
    pub records: Vec<(String, i32, i64)>,
    pub period: TimeRange,
}

impl DeadLetterFilter {
    /// Whether a dead letter passes the filter. `topics` is not checked here, but in
    /// [`rejects`](Self::rejects).
    pub fn matches(&self, dead_letter: &ParsedDeadLetter) -> bool {
        let time = dead_letter.write_timestamp / 1000;
        self.period.overlaps((time, time))
            && self.matches_component(&dead_letter.component)
            && self.matches_record(&dead_letter.topic, dead_letter.partition_offset)
    }

    pub(super) fn matches_component(&self, component: &str) -> bool {
        self.component.as_ref().is_none_or(|name| name == component)
    }

    fn matches_record(&self, topic: &str, partition_offset: PartitionOffset) -> bool {
        self.records.is_empty()
            || self.records.iter().any(|(named, partition, offset)| {
                named == topic && (*partition, *offset) == partition_offset
            })
    }

    /// Whether every dead letter of the selected topics matches.
    pub fn is_all(&self) -> bool {
        self.component.is_none() && self.records.is_empty() && self.period.is_all()
    }

    /// Checks the names in the filter, and reads the rejects of each selected topic.
    pub(super) async fn rejects(
        &self,
        admin: &AdminContext,
    ) -> Result<BTreeMap<String, TopicRejects>> {
        admin.check_component(self.component.as_deref())?;
        self.records.iter().try_for_each(|(topic, ..)| admin.spout(topic).map(drop))?;
        let mut rejects = BTreeMap::new();
        for topic in admin.topics_and_repartitions(&self.topics).await? {
            rejects.insert(topic.clone(), TopicRejects::read(admin, &topic).await?);
        }
        Ok(rejects)
    }
}

/// Calls `visit` with each dead letter of the topics in `rejects`, until it returns false. Within one
/// partition of a dead letter topic, they come oldest first.
pub(super) async fn for_each_dead_letter(
    admin: &AdminContext,
    rejects: &BTreeMap<String, TopicRejects>,
    mut visit: impl FnMut(ParsedDeadLetter, &TopicRejects) -> bool,
) -> Result<()> {
    for spout in BTreeSet::from_iter(rejects.keys().filter_map(|topic| admin.spout(topic).ok())) {
        let mut dead_letters = DeadLetterReader::open(admin, spout).await?;
        while let Some(dead_letter) = dead_letters.next().await? {
            let Some(topic_rejects) = rejects.get(&dead_letter.topic) else { continue };
            // Spouts may share a dead letter topic, and each dead letter is visited once.
            let is_of_this_spout = admin.spout(&dead_letter.topic).ok() == Some(spout);
            if is_of_this_spout && !visit(dead_letter, topic_rejects) {
                return Ok(());
            }
        }
    }
    Ok(())
}
