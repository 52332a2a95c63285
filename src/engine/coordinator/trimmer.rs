//! Deletes the messages that a commit has made obsolete, from a topic's changelog and from a
//! repartition's topic. Dedup's key logs and the ledger are trimmed elsewhere.
//!
//! The committer calls this only after the consumer group has the offsets, so that no committed
//! checkpoint points into what is deleted. A failure is logged, and the next commit tries again.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::scheduler::Outage;
use crate::repartition::RepartitionTrimmer;
use crate::spi::changelog::{Changelog, ChangelogId};
use crate::tracking::Position;

/// Trims the changelog of one topic, and the topic itself if it is that of a repartition.
pub(super) struct Trimmer {
    /// `None` if the topic feeds no bolt that keeps state in a changelog.
    changelog: Option<Arc<dyn Changelog>>,
    changelog_id: ChangelogId,
    /// For each partition, the offset below which its changelog is already trimmed.
    trimmed_below: BTreeMap<i32, i64>,
    repartition: RepartitionTrimmer,
    outage: Outage,
}

impl Trimmer {
    pub fn new(
        topic: Arc<str>,
        changelog: Option<Arc<dyn Changelog>>,
        repartition: RepartitionTrimmer,
    ) -> Self {
        Self {
            outage: Outage::new(format!("tidying up after `{topic}`")),
            changelog,
            changelog_id: ChangelogId::State { topic },
            trimmed_below: BTreeMap::new(),
            repartition,
        }
    }

    /// Deletes a partition's changelog below the snapshot that the committed checkpoint starts from.
    pub async fn trim_changelog(&mut self, partition: i32, committed: Position) {
        let Some(changelog) = &self.changelog else { return };
        let Some(chain) = committed.checkpoint.changelog else { return };
        let trimmed_below = self.trimmed_below.entry(partition).or_default();
        if chain.first > *trimmed_below {
            match changelog.trim(&self.changelog_id, partition, chain.first).await {
                Ok(()) => *trimmed_below = chain.first,
                Err(error) => self.outage.note(&error),
            }
        }
    }

    /// Deletes the messages of a repartition's topic below the committed offsets. Does nothing for
    /// any other topic, or in a replay.
    pub async fn trim_repartition(&self, committed: &BTreeMap<i32, i64>) {
        if let Err(error) = self.repartition.trim(committed).await {
            self.outage.note(&error);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::base::scheduler::seeded::SeededRunner;
    use crate::local::broker::Broker;
    use crate::tracking::Chain;

    #[test]
    fn a_changelog_is_trimmed_below_the_snapshot_of_the_committed_chain() {
        let broker = Broker::new(SeededRunner::new(0, 0).scheduler());
        let id = ChangelogId::State { topic: "in".into() };
        for _ in 0..6 {
            block_on(Changelog::append(&*broker, &id, 0, b"change")).unwrap();
        }
        let first_left =
            || broker.with_changelog(&id, 0, |log| log.messages.keys().next().copied());
        let mut trimmer = Trimmer::new("in".into(), Some(broker.clone()), Default::default());

        let mut committed = Position::at(10);
        block_on(trimmer.trim_changelog(0, committed));
        assert_eq!(first_left(), Some(0));

        committed.checkpoint.changelog = Some(Chain { first: 3, last: 5 });
        block_on(trimmer.trim_changelog(0, committed));
        assert_eq!(first_left(), Some(3));
    }
}
