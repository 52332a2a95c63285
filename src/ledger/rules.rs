//! Which entries are allowed, and what they change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Entry, TimeFolder};
use crate::scheduler::rule::Rule;
use crate::tracking::Position;

/// All that follows from the entries so far. A snapshot stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub topic_id: Option<String>,
    pub positions: BTreeMap<i32, Position>,
    /// The writer with the newest claim on each partition.
    pub holders: BTreeMap<i32, String>,
    /// The staged names of the missing files that have a replacement.
    pub replaced: BTreeSet<String>,
    /// By partition, the time up to which it is complete.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reached_ms: BTreeMap<i32, i64>,
    /// The latest time that all partitions have ever reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_ms: Option<i64>,
    /// Time folders that have files, and may lack their `_SUCCESS`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unmarked: BTreeSet<TimeFolder>,
}

impl Standing {
    /// Says why `entry` may not come next.
    pub fn allows(&self, entry: &Entry) -> Result<(), String> {
        match entry {
            Entry::Claim(_) | Entry::Seek(_) => Ok(()),
            Entry::Commit(commit) => commit.partitions.iter().try_for_each(|(&partition, span)| {
                self.allows_move(&commit.writer, partition, span.from, span.to)
            }),
            Entry::Gap(gap) => self.allows_move(&gap.writer, gap.partition, gap.from, gap.to),
            Entry::Repair(repair) if self.replaced.contains(&repair.missing) => {
                Err(format!("{} has been rebuilt already", repair.replacement.name))
            }
            Entry::Repair(_) => Ok(()),
        }
    }

    fn allows_move(&self, writer: &str, partition: i32, from: i64, to: i64) -> Result<(), String> {
        if Rule::Fencing.holds()
            && self.holders.get(&partition).is_none_or(|holder| holder != writer)
        {
            return Err(format!("partition {partition} was claimed by another writer, or moved"));
        }
        match self.positions.get(&partition) {
            Some(position) if position.offset == from && from <= to => Ok(()),
            _ if !Rule::From.holds() => Ok(()),
            _ => Err(format!("offsets {from} to {to} of partition {partition} do not come next")),
        }
    }

    /// Applies an entry that is allowed.
    pub fn apply(&mut self, entry: &Entry) {
        match entry {
            Entry::Claim(claim) => {
                // Offsets of a recreated topic must not mix with the old ones until a seek.
                if *self.topic_id.get_or_insert_with(|| claim.topic_id.clone()) == claim.topic_id {
                    for (&partition, &start) in &claim.starts {
                        self.positions.entry(partition).or_insert(start);
                    }
                }
                self.holders.extend(claim.partitions.iter().map(|&p| (p, claim.writer.clone())));
            }
            Entry::Commit(commit) => {
                for (&partition, span) in &commit.partitions {
                    let position = Position { offset: span.to, checkpoint: span.checkpoint };
                    self.positions.insert(partition, position);
                    let reached = span.reached_ms.max(self.reached_ms.get(&partition).copied());
                    self.reached_ms.extend(reached.map(|time| (partition, time)));
                }
                self.passed_ms =
                    self.passed_ms.max(self.reached_by(self.positions.keys().copied()));
                commit.marked.iter().for_each(|folder| _ = self.unmarked.remove(folder));
                self.unmarked
                    .extend(commit.files.iter().filter_map(|file| file.time_folder.clone()));
            }
            Entry::Gap(gap) => self.positions.entry(gap.partition).or_default().offset = gap.to,
            Entry::Seek(seek) => {
                let same_topic = self.topic_id.as_ref() == Some(&seek.topic_id);
                let before = self.positions.clone();
                if !same_topic {
                    self.topic_id = Some(seek.topic_id.clone());
                    self.positions.clear();
                    self.holders.clear();
                    self.reached_ms.clear();
                }
                for (&partition, &offset) in &seek.offsets {
                    let old = before.get(&partition).copied().unwrap_or_default();
                    let position = old.sought(offset, same_topic && !seek.empties_state);
                    self.positions.insert(partition, position);
                    self.holders.remove(&partition);
                    self.reached_ms.remove(&partition);
                }
            }
            Entry::Repair(repair) => {
                self.replaced.insert(repair.missing.clone());
            }
        }
    }

    /// The time that each of these partitions has reached.
    pub fn reached_by(&self, partitions: impl Iterator<Item = i32>) -> Option<i64> {
        partitions.map(|partition| self.reached_ms.get(&partition).copied()).min().flatten()
    }

    pub fn holds_any(&self, writer: &str) -> bool {
        self.holders.values().any(|holder| holder == writer)
    }
}
