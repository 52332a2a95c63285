//! Sums up what became of each record in a range of settled offsets.
//!
//! A partition task fills an [`OffsetAccount`] whenever roots settle. The coordinator joins the
//! accounts of a commit, and adds them to the worker's metrics. A sink with two-phase commit also
//! stores them in its commit log. [`crate::tracking`] explains *settled*.

use std::collections::BTreeMap;

use super::{ElementsByOffset, NodeId, Offsets, RepartitionArrivals, Retimed};

/// For each repartition's node and each partition of its topic, the offset after the last tuple that
/// was sent there.
pub(crate) type SentOffsets = BTreeMap<(NodeId, i32), i64>;

/// What became of a range of settled roots of one partition. The sets are not disjoint: one branch of
/// the topology may store a record that another drops or rejects.
#[derive(Debug, Default)]
pub(crate) struct OffsetAccount {
    /// How many messages were read, including tombstones.
    pub read: u64,
    pub tombstones: u64,
    /// The lowest and the highest valid timestamp.
    pub times: Option<(i64, i64)>,
    /// Records whose timestamp was missing or far ahead.
    pub untimed: Offsets,
    /// The write timestamps that records got in place of timestamps that were far ahead.
    pub retimed: Retimed,
    /// Offsets without a message, as in a compacted topic.
    pub absent: Offsets,
    /// While a partition task fills the account, the offset after the last message that it has added.
    /// `append` does not maintain this field.
    pub next: i64,
    /// By node, the records that a repartition has sent, or that a sink without two-phase commit has
    /// acked. Sinks with two-phase commit are not listed.
    pub stored: BTreeMap<NodeId, Offsets>,
    /// The records that each node has dropped on purpose.
    pub dropped: BTreeMap<NodeId, Offsets>,
    /// The records that each node has rejected.
    pub rejected: BTreeMap<NodeId, Offsets>,
    /// For the records in `rejected` of which a node rejected only elements, those elements.
    pub rejected_elements: BTreeMap<NodeId, ElementsByOffset>,
    /// For the records in `dropped` of which a dedup dropped only some elements, those elements.
    pub dropped_elements: BTreeMap<NodeId, ElementsByOffset>,
    /// How many dead letters ticks have caused. Ticks have no offsets.
    pub rejected_ticks: u64,
    /// How many tuples each sink and repartition has taken.
    pub written: BTreeMap<NodeId, u64>,
    /// How far the tuples that were sent to repartitions reach in those repartitions' topics.
    pub sent: SentOffsets,
    /// For a repartition's topic, where its tuples came from, by producer id.
    pub arrivals: BTreeMap<String, RepartitionArrivals>,
}

impl OffsetAccount {
    /// Widens `times` to include a timestamp.
    pub fn note_time(&mut self, time: i64) {
        let (low, high) = self.times.unwrap_or((time, time));
        self.times = Some((low.min(time), high.max(time)));
    }

    /// Adds the account of the offsets that follow.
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
        add_offsets(&mut self.stored, later.stored);
        add_offsets(&mut self.dropped, later.dropped);
        add_offsets(&mut self.rejected, later.rejected);
        add_elements(&mut self.rejected_elements, later.rejected_elements);
        add_elements(&mut self.dropped_elements, later.dropped_elements);
        self.sent.extend(later.sent);
        for (producer, arrivals) in later.arrivals {
            let own = self.arrivals.entry(producer).or_default();
            arrivals.iter().for_each(|arrival| own.push(arrival));
        }
        for (node, count) in later.written {
            *self.written.entry(node).or_default() += count;
        }
    }

    /// Returns the memory that the account's lists of offsets take.
    pub fn bytes(&self) -> usize {
        let by_node = [&self.stored, &self.dropped, &self.rejected];
        let node_bytes: usize =
            by_node.into_iter().flat_map(BTreeMap::values).map(Offsets::bytes).sum();
        let arrival_bytes: usize = self.arrivals.values().map(RepartitionArrivals::bytes).sum();
        let sets = self.rejected_elements.values().chain(self.dropped_elements.values());
        let element_bytes: usize = sets
            .flat_map(BTreeMap::values)
            .map(|elements| size_of_val(elements) + elements.numbers.bytes())
            .sum();
        node_bytes
            + element_bytes
            + arrival_bytes
            + self.untimed.bytes()
            + self.absent.bytes()
            + self.retimed.bytes()
    }
}

fn add_offsets(own: &mut BTreeMap<NodeId, Offsets>, later: BTreeMap<NodeId, Offsets>) {
    for (node, offsets) in later {
        own.entry(node).or_default().add(&offsets);
    }
}

fn add_elements(
    own: &mut BTreeMap<NodeId, ElementsByOffset>,
    later: BTreeMap<NodeId, ElementsByOffset>,
) {
    for (node, elements) in later {
        own.entry(node).or_default().extend(elements);
    }
}
