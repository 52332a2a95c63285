//! Which dead letters a command is about.

use std::collections::{BTreeMap, BTreeSet};

use super::{Letter, LetterReader, Rejects};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::ops::context::{AdminContext, Period};

#[derive(Clone, Default)]
pub(crate) struct LetterFilter {
    /// All, if there is none.
    pub topics: Vec<String>,
    /// If set, only the letters of records that this component has rejected.
    pub component: Option<String>,
    /// Topics, partitions and offsets. All, if there is none.
    pub records: Vec<(String, i32, i64)>,
    pub period: Period,
}

impl LetterFilter {
    pub fn takes(&self, letter: &Letter) -> bool {
        let time = letter.write_timestamp / 1000;
        self.period.meets((time, time))
            && self.takes_component(&letter.component)
            && self.takes_record(&letter.topic, letter.place)
    }

    pub(super) fn takes_component(&self, component: &str) -> bool {
        self.component.as_ref().is_none_or(|name| name == component)
    }

    fn takes_record(&self, topic: &str, place: PartitionOffset) -> bool {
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
    pub(super) async fn rejects(&self, site: &AdminContext) -> Result<BTreeMap<String, Rejects>> {
        site.check_component(self.component.as_deref())?;
        self.records.iter().try_for_each(|(topic, ..)| site.spout(topic).map(drop))?;
        let mut rejects = BTreeMap::new();
        for topic in site.topics_and_repartitions(&self.topics).await? {
            rejects.insert(topic.clone(), Rejects::read(site, &topic).await?);
        }
        Ok(rejects)
    }
}

/// Gives `visit` each letter of the topics in `rejects`, oldest first, for as long as it says true.
pub(super) async fn for_each_letter(
    site: &AdminContext,
    rejects: &BTreeMap<String, Rejects>,
    mut visit: impl FnMut(Letter, &Rejects) -> bool,
) -> Result<()> {
    for spout in BTreeSet::from_iter(rejects.keys().filter_map(|topic| site.spout(topic).ok())) {
        let mut letters = LetterReader::open(site, spout).await?;
        while let Some(letter) = letters.next().await? {
            let own = rejects
                .get(&letter.topic)
                .filter(|_| site.spout(&letter.topic).ok() == Some(spout));
            if own.is_some_and(|rejects| !visit(letter, rejects)) {
                return Ok(());
            }
        }
    }
    Ok(())
}
