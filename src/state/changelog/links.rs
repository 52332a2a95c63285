//! Records which changelog message follows which, so that a [chain](super) of one writer's messages
//! can be followed backwards without keeping them in memory. `PartitionChangelog` builds the links
//! as it scans.

use std::ops::RangeInclusive;

use super::message::VERSION;
use crate::base::scheduler::rule::SafetyRule;
use crate::base::{Result, versioned};
use crate::spi::changelog::ChangelogPage;

/// The predecessors of the messages in a range of the changelog.
#[derive(Default)]
pub(super) struct MessageLinks {
    runs: Vec<LinkedRun>,
    /// The highest format version of any message seen.
    pub newest_version: u8,
    /// The page that was read last. A short chain fits in this page, and need not be read again.
    pub last_page: ChangelogPage,
}

/// Consecutive messages, each of which names the one before it.
struct LinkedRun {
    offsets: RangeInclusive<i64>,
    /// The predecessor of the run's first message.
    predecessor: Option<i64>,
}

impl MessageLinks {
    /// Records a message's predecessor. Messages must be added in offset order.
    pub fn add(&mut self, offset: i64, predecessor: Option<i64>) {
        // `holds` is always true, except in tests that turn this rule off.
        let predecessor = match SafetyRule::Chain.holds() {
            true => predecessor,
            false => predecessor.and(self.runs.last().map(|run| *run.offsets.end())),
        };
        match self.runs.last_mut() {
            Some(run) if *run.offsets.end() == offset - 1 && predecessor == Some(offset - 1) => {
                run.offsets = *run.offsets.start()..=offset;
            }
            _ => self.runs.push(LinkedRun { offsets: offset..=offset, predecessor }),
        }
    }

    /// Returns the offsets of the chain that ends at `last`, oldest first, or `None` if one of its
    /// messages is missing.
    pub fn follow(&self, mut last: i64) -> Option<Vec<RangeInclusive<i64>>> {
        let mut chain = Vec::new();
        loop {
            let index = self.runs.partition_point(|run| *run.offsets.end() < last);
            let run = self.runs.get(index).filter(|run| run.offsets.contains(&last))?;
            chain.push(*run.offsets.start()..=last);
            match run.predecessor {
                Some(earlier) if earlier < *run.offsets.start() => last = earlier,
                Some(_) => return None,
                None => break,
            }
        }
        chain.reverse();
        Some(chain)
    }

    /// Fails if any message was written in a newer format than this program reads.
    pub fn refuse_newer(&self) -> Result<()> {
        match self.newest_version {
            ..=VERSION => Ok(()),
            version => Err(versioned::newer("the partition's changelog", version.into())),
        }
    }
}
