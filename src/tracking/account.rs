use std::collections::BTreeMap;

use super::{Arrivals, NodeId, Offsets, Retimed};

/// What became of a range of settled roots.
#[derive(Debug, Default)]
pub(crate) struct OffsetAccount {
    pub read: u64,
    pub tombstones: u64,
    /// The lowest and the highest sound timestamp.
    pub times: Option<(i64, i64)>,
    /// Records whose timestamp was missing or far ahead.
    pub untimed: Offsets,
    pub retimed: Retimed,
    /// Offsets without a message.
    pub absent: Offsets,
    /// The offset after the last message so far.
    pub next: i64,
    /// What sinks other than files have acked.
    pub stored: BTreeMap<NodeId, Offsets>,
    pub dropped: BTreeMap<NodeId, Offsets>,
    pub rejected: BTreeMap<NodeId, Offsets>,
    /// Dead letters of ticks, which have no offset.
    pub rejected_ticks: u64,
    pub written: BTreeMap<NodeId, u64>,
    /// By repartition and partition of its topic, the offset after the last tuple that was sent there.
    pub sent: BTreeMap<(NodeId, i32), i64>,
    /// In the topic of a repartition, by course.
    pub arrivals: BTreeMap<String, Arrivals>,
}

impl OffsetAccount {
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
        self.untimed.add(&later.untimed);
        self.retimed.append(later.retimed);
        self.absent.add(&later.absent);
        for (own, later) in [
            (&mut self.stored, later.stored),
            (&mut self.dropped, later.dropped),
            (&mut self.rejected, later.rejected),
        ] {
            later
                .into_iter()
                .for_each(|(node, offsets)| own.entry(node).or_default().add(&offsets));
        }
        self.sent.extend(later.sent);
        for (course, arrivals) in later.arrivals {
            let own = self.arrivals.entry(course).or_default();
            arrivals.iter().for_each(|arrival| own.push(arrival));
        }
        for (node, count) in later.written {
            *self.written.entry(node).or_default() += count;
        }
    }

    /// The memory that its offsets take.
    pub fn bytes(&self) -> usize {
        let sets =
            [&self.stored, &self.dropped, &self.rejected].into_iter().flat_map(BTreeMap::values);
        sets.chain([&self.untimed, &self.absent])
            .map(Offsets::bytes)
            .chain(self.arrivals.values().map(Arrivals::bytes))
            .chain([self.retimed.bytes()])
            .sum()
    }
}
