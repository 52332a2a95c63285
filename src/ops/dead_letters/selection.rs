//! Which dead letters a command is about.

use std::collections::{BTreeMap, BTreeSet};

use super::{DeadLetterReader, ParsedDeadLetter, TopicRejects};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::ops::context::{AdminContext, TimeRange};

#[derive(Clone, Default)]
pub(crate) struct DeadLetterFilter {
    /// All, if there is none.
    pub topics: Vec<String>,
    /// If set, only the letters of records that this component has rejected.
    pub component: Option<String>,
    /// Topics, partitions and offsets. All, if there is none.
    pub records: Vec<(String, i32, i64)>,
    pub period: TimeRange,
}

impl DeadLetterFilter {
    pub fn matches(&self, letter: &ParsedDeadLetter) -> bool {
        let time = letter.write_timestamp / 1000;
        self.period.overlaps((time, time))
            && self.matches_component(&letter.component)
            && self.matches_record(&letter.topic, letter.place)
    }

    pub(super) fn matches_component(&self, component: &str) -> bool {
        self.component.as_ref().is_none_or(|name| name == component)
    }

    fn matches_record(&self, topic: &str, place: PartitionOffset) -> bool {
        self.records.is_empty()
            || self
                .records
                .iter()
                .any(|(own, partition, offset)| own == topic && (*partition, *offset) == place)
    }

    pub fn is_all(&self) -> bool {
        self.component.is_none() && self.records.is_empty() && self.period.is_all()
    }

    /// By topic.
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

/// Gives `visit` each letter of the topics in `rejects`, oldest first, for as long as it says true.
pub(super) async fn for_each_dead_letter(
    admin: &AdminContext,
    rejects: &BTreeMap<String, TopicRejects>,
    mut visit: impl FnMut(ParsedDeadLetter, &TopicRejects) -> bool,
) -> Result<()> {
    for spout in BTreeSet::from_iter(rejects.keys().filter_map(|topic| admin.spout(topic).ok())) {
        let mut letters = DeadLetterReader::open(admin, spout).await?;
        while let Some(letter) = letters.next().await? {
            let own = rejects
                .get(&letter.topic)
                .filter(|_| admin.spout(&letter.topic).ok() == Some(spout));
            if own.is_some_and(|rejects| !visit(letter, rejects)) {
                return Ok(());
            }
        }
    }
    Ok(())
}
