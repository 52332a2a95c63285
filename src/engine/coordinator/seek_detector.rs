//! Notices that the `seek` command has moved a partition in the two-phase sink's commit log, while
//! this worker was that partition's writer.
//! A seek is recognized by the count of seeks in the partition's checkpoint, not by its offset. A
//! topic without a commit log is not checked.
//!
//! A seek voids the claim, so the two-phase sink would refuse the partition's next commit. But an idle
//! partition makes no commits, so the committer asks this detector after each commit of the
//! topic, and at intervals while the whole topic is idle.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Error, Result};
use crate::tracking::Position;

/// Remembers how many seeks each claimed partition had at its claim.
#[derive(Default)]
pub(super) struct SeekDetector {
    seeks_at_claim: BTreeMap<i32, u32>,
}

impl SeekDetector {
    /// `positions` are those of the commit log right after the claim.
    pub fn new(positions: &BTreeMap<i32, Position>, claimed: &BTreeSet<i32>) -> Self {
        let seeks =
            |&partition: &i32| Some((partition, positions.get(&partition)?.checkpoint.seeks));
        Self { seeks_at_claim: claimed.iter().filter_map(seeks).collect() }
    }

    /// The claimed partitions that have not been given up.
    pub fn partitions(&self) -> BTreeSet<i32> {
        self.seeks_at_claim.keys().copied().collect()
    }

    pub fn forget(&mut self, partitions: &BTreeSet<i32>) {
        self.seeks_at_claim.retain(|partition, _| !partitions.contains(partition));
    }

    /// Returns an `unavailable` error if a partition was moved or has left the log. The coordinator
    /// then claims its partitions again, and resumes from the new offsets.
    pub fn check(&self, positions: &BTreeMap<i32, Position>) -> Result<()> {
        for (partition, &seeks) in &self.seeks_at_claim {
            if positions.get(partition).is_none_or(|now| now.checkpoint.seeks != seeks) {
                return Err(Error::unavailable(format!("a seek has moved partition {partition}")));
            }
        }
        Ok(())
    }
}

#[test]
fn only_a_seek_of_a_claimed_partition_is_reported() {
    let mut positions = BTreeMap::from([(0, Position::at(5)), (1, Position::at(5))]);
    let mut detector = SeekDetector::new(&positions, &[0].into());
    positions.insert(0, Position::at(9));
    positions.insert(1, Position::at(5).after_seek(0, false));
    assert!(detector.check(&positions).is_ok());

    positions.insert(0, Position::at(9).after_seek(9, true));
    assert!(detector.check(&positions).unwrap_err().is_unavailable());
    detector.forget(&[0].into());
    assert!(detector.check(&positions).is_ok());
}
