//! The rules of the ledger: which entry may come next, and how each entry changes the state.
//!
//! The rules are pure functions. `Ledger` checks them before each append, and both `Ledger` and
//! `History` check them again as they read. Only commits, gaps and repairs can be refused. The main
//! rule is that a commit or a gap must come from the writer with the newest claim on the partition, and
//! must begin at the committed offset. `SafetyRule::holds` is always true, except in the tests that
//! turn a rule off.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{LedgerEntry, TimeFolder};
use crate::base::scheduler::rule::SafetyRule;
use crate::spi::source::TopicIdentity;
use crate::tracking::Position;

/// The result of applying all entries so far. A snapshot stores this state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LedgerState {
    pub topic_id: Option<String>,
    /// The topic's real id, if `topic_id` is all zeros because the first broker reported no id. A claim
    /// sets this field. It has nothing to do with adopt entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_id: Option<String>,
    /// The committed offset and the checkpoint of each partition.
    pub positions: BTreeMap<i32, Position>,
    /// The writer with the newest claim on each partition.
    #[serde(rename = "holders")]
    pub owners: BTreeMap<i32, String>,
    /// The staged names of the missing files that have a replacement.
    pub replaced: BTreeSet<String>,
    /// The watermark of each partition: the time up to which its records are complete.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reached_ms: BTreeMap<i32, i64>,
    /// The highest value that the lowest watermark of the partitions has ever had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_ms: Option<i64>,
    /// The time folders that have files, and may still lack their `_SUCCESS`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unmarked: BTreeSet<TimeFolder>,
    /// The number of files committed to each unmarked folder since it was last marked, keyed by
    /// [`TimeFolder::key`]. Snapshots that older programs wrote lack these counts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmarked_files: BTreeMap<String, u64>,
}

impl LedgerState {
    /// Checks that `entry` may come next. The error is the reason why it may not.
    pub fn allows(&self, entry: &LedgerEntry) -> Result<(), String> {
        match entry {
            LedgerEntry::Claim(_)
            | LedgerEntry::Seek(_)
            | LedgerEntry::Adopt(_)
            | LedgerEntry::Removal(_) => Ok(()),
            LedgerEntry::Commit(commit) => {
                commit.partitions.iter().try_for_each(|(&partition, span)| {
                    self.allows_move(&commit.writer, partition, span.from, span.to)
                })
            }
            LedgerEntry::Gap(gap) => self.allows_move(&gap.writer, gap.partition, gap.from, gap.to),
            LedgerEntry::Repair(repair) if self.replaced.contains(&repair.missing) => {
                Err(format!("{} has been rebuilt already", repair.replacement.name))
            }
            LedgerEntry::Repair(_) => Ok(()),
        }
    }

    /// Checks that `writer` owns the partition, and that `from` is the partition's committed
    /// offset.
    fn allows_move(&self, writer: &str, partition: i32, from: i64, to: i64) -> Result<(), String> {
        if SafetyRule::Fencing.holds()
            && self.owners.get(&partition).is_none_or(|owner| owner != writer)
        {
            return Err(format!("partition {partition} was claimed by another writer, or moved"));
        }
        match self.positions.get(&partition) {
            Some(position) if position.offset == from && from <= to => Ok(()),
            _ if !SafetyRule::From.holds() => Ok(()),
            _ => Err(format!("offsets {from} to {to} of partition {partition} do not come next")),
        }
    }

    /// Applies an entry, without checking that it is allowed.
    pub fn apply(&mut self, entry: &LedgerEntry) {
        match entry {
            LedgerEntry::Claim(claim) => {
                // Offsets of a recreated topic must not mix with the old ones until a seek.
                if *self.topic_id.get_or_insert_with(|| claim.topic_id.clone()) == claim.topic_id {
                    self.adopted_id = self.adopted_id.take().or(claim.adopted_id.clone());
                    for (&partition, &start) in &claim.starts {
                        self.positions.entry(partition).or_insert(start);
                    }
                }
                self.owners.extend(claim.partitions.iter().map(|&p| (p, claim.writer.clone())));
            }
            LedgerEntry::Commit(commit) => {
                for (&partition, span) in &commit.partitions {
                    let position = Position { offset: span.to, checkpoint: span.checkpoint };
                    self.positions.insert(partition, position);
                    if let Some(reached_ms) = span.reached_ms {
                        let watermark = self.reached_ms.entry(partition).or_insert(reached_ms);
                        *watermark = reached_ms.max(*watermark);
                    }
                }
                self.passed_ms =
                    self.passed_ms.max(self.reached_by(self.positions.keys().copied()));

                for folder in &commit.marked {
                    self.unmarked.remove(folder);
                    self.unmarked_files.remove(&folder.key());
                }
                for folder in commit.files.iter().filter_map(|file| file.time_folder.as_ref()) {
                    self.unmarked.insert(folder.clone());
                    *self.unmarked_files.entry(folder.key()).or_default() += 1;
                }
            }
            LedgerEntry::Gap(gap) => {
                self.positions.entry(gap.partition).or_default().offset = gap.to
            }
            LedgerEntry::Seek(seek) => {
                let same_topic = self.topic_id.as_ref() == Some(&seek.topic_id);
                let before = self.positions.clone();
                if !same_topic {
                    self.topic_id = Some(seek.topic_id.clone());
                    self.adopted_id = None;
                    self.positions.clear();
                    self.owners.clear();
                    self.reached_ms.clear();
                }
                for (&partition, &offset) in &seek.offsets {
                    let old = before.get(&partition).copied().unwrap_or_default();
                    let mut position = old.after_seek(offset, same_topic && !seek.empties_state);
                    if let Some(&write_timestamp) = seek.write_timestamps.get(&partition) {
                        position.checkpoint.write_timestamp = write_timestamp;
                    }
                    self.positions.insert(partition, position);
                    self.owners.remove(&partition);
                    self.reached_ms.remove(&partition);
                }
            }
            LedgerEntry::Repair(repair) => {
                self.replaced.insert(repair.missing.clone());
            }
            LedgerEntry::Adopt(adopt) => {
                self.topic_id.get_or_insert_with(|| adopt.topic_id.clone());
                for (&partition, &position) in &adopt.positions {
                    self.positions.insert(partition, position);
                    self.owners.remove(&partition);
                    self.reached_ms.remove(&partition);
                }
            }
            LedgerEntry::Removal(_) => {}
        }
    }

    /// Returns the identity of the topic, or `None` before the first claim, seek or adopt.
    pub fn identity(&self) -> Option<TopicIdentity> {
        Some(TopicIdentity { id: self.topic_id.clone()?, adopted_id: self.adopted_id.clone() })
    }

    /// Returns the oldest format version of a snapshot that can hold this state.
    pub fn format_version(&self) -> u32 {
        let min_version = if self.adopted_id.is_some() { 3 } else { 1 };
        self.positions.values().map(|at| at.checkpoint.format_version()).fold(min_version, u32::max)
    }

    /// Returns the lowest watermark of these partitions, or `None` if any of them has no watermark.
    pub fn reached_by(&self, partitions: impl Iterator<Item = i32>) -> Option<i64> {
        partitions.map(|partition| self.reached_ms.get(&partition).copied()).min().flatten()
    }

    /// Whether `writer` has the newest claim on any partition.
    pub fn owns_any(&self, writer: &str) -> bool {
        self.owners.values().any(|owner| owner == writer)
    }
}
