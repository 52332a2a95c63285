use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::NodeId;

/// A set of offsets, as ascending runs of a first offset and a count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Offsets(Vec<(i64, i64)>);

impl Offsets {
    /// Adds an offset that is not below any added before.
    pub fn push(&mut self, offset: i64) {
        self.push_run(offset, 1);
    }

    fn push_run(&mut self, start: i64, length: i64) {
        match self.0.last_mut() {
            Some((first, count)) if start <= *first + *count => *count = start + length - *first,
            _ => self.0.push((start, length)),
        }
    }

    fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|(first, count)| self.push_run(first, count));
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|&(_, count)| count as u64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(|&(first, count)| first..first + count)
    }
}

/// What became of a range of settled roots.
#[derive(Debug, Default)]
pub(crate) struct Account {
    pub read: u64,
    pub tombstones: u64,
    /// The lowest and the highest sound timestamp.
    pub times: Option<(i64, i64)>,
    /// Records whose timestamp was missing or far ahead.
    pub untimed: Offsets,
    pub dropped: BTreeMap<NodeId, Offsets>,
    pub rejected: BTreeMap<NodeId, Offsets>,
    /// Dead letters of ticks, which have no offset.
    pub rejected_ticks: u64,
    pub written: BTreeMap<NodeId, u64>,
}

impl Account {
    pub fn note_time(&mut self, time: i64) {
        let (low, high) = self.times.unwrap_or((time, time));
        self.times = Some((low.min(time), high.max(time)));
    }

    /// Adds the range that follows this one.
    pub fn append(&mut self, later: Self) {
        self.read += later.read;
        self.tombstones += later.tombstones;
        self.rejected_ticks += later.rejected_ticks;
        if let Some((low, high)) = later.times {
            self.note_time(low);
            self.note_time(high);
        }
        self.untimed.append(later.untimed);
        for (node, offsets) in later.dropped {
            self.dropped.entry(node).or_default().append(offsets);
        }
        for (node, offsets) in later.rejected {
            self.rejected.entry(node).or_default().append(offsets);
        }
        for (node, count) in later.written {
            *self.written.entry(node).or_default() += count;
        }
    }

    /// The memory that its offsets take.
    pub fn bytes(&self) -> usize {
        let sets = self.dropped.values().chain(self.rejected.values()).chain([&self.untimed]);
        sets.map(|offsets| size_of_val(&offsets.0[..])).sum()
    }
}
