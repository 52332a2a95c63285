//! Delays a partition's tuples on their way to each sink, as the sink's [`DeliveryOrder`] asks.
//!
//! The dispatcher offers every delivery here, and collects what is released after each event. The two
//! ways of ordering are [`KeyOrder`] and [`PartitionOrder`]. Both hold only within one partition.
//! Two-phase sinks do not come here, and async bolts and dead letters are never delayed.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::DeliveryOrder;
use crate::topology::{NodeKind, SpoutId, Topology};
use crate::tracking::{KeyOrder, NodeId, PartitionOrder, TupleTracker};
use crate::tuple::batch::{Batch, Block};

/// The tuples of one partition that wait for their turn at a sink.
#[derive(Default)]
pub(super) struct SinkOrder {
    /// The sinks that need the messages of each Kafka key in order. They share `by_key`.
    keyed_sinks: BTreeSet<NodeId>,
    by_key: KeyOrder,
    /// The sinks that need the whole partition in offset order.
    by_partition: BTreeMap<NodeId, PartitionOrder>,
}

impl SinkOrder {
    /// `is_reached` says for each node whether it gets records of the partition.
    pub fn new(topology: &Topology, spout: SpoutId, topic: &str, is_reached: &[bool]) -> Self {
        let mut order = Self::default();
        for (id, node) in topology.nodes.iter().enumerate().filter(|&(id, _)| is_reached[id]) {
            let NodeKind::Sink(sink) = &node.kind else { continue };
            let options = sink.options();
            match options.order {
                DeliveryOrder::Any => {}
                DeliveryOrder::ByMessageKey => {
                    order.keyed_sinks.insert(id);
                }
                DeliveryOrder::Serial | DeliveryOrder::Pipelined => {
                    let mut stages = topology.stages_of_topic_at(id, spout, topic);
                    // Tombstones come straight from the spout, in stage 0.
                    if options.tombstones {
                        stages.insert(0);
                    }
                    order.by_partition.insert(id, PartitionOrder::new(stages));
                }
            }
        }
        order
    }

    /// Notes the keys of a newly admitted block. The roots below `settled` are settled.
    pub fn add_block(&mut self, block: &Block, settled: u64) {
        if !self.keyed_sinks.is_empty() {
            self.by_key.add_block(block, settled);
        }
    }

    /// Keeps anchored tuples if `sink` needs them in order. Otherwise returns them, to be sent now.
    pub fn hold_if_ordered(
        &mut self,
        sink: NodeId,
        batch: Batch,
        tracker: &mut TupleTracker,
    ) -> Option<Batch> {
        if let Some(order) = self.by_partition.get_mut(&sink) {
            let trees = &mut tracker.stages[batch.stage];
            order.hold(batch, trees);
            None
        } else if self.keyed_sinks.contains(&sink) {
            self.by_key.hold(sink, batch);
            None
        } else {
            Some(batch)
        }
    }

    /// Returns the tuples whose turn has come, with their sinks. Every tuple in flight must be
    /// anchored, or its tree would seem to be done.
    pub fn release(&mut self, tracker: &mut TupleTracker) -> Vec<(NodeId, Batch)> {
        let mut released = self.by_key.release(&tracker.stages);
        for (&sink, order) in &mut self.by_partition {
            let batches = order.release(&mut tracker.stages);
            released.extend(batches.into_iter().map(|batch| (sink, batch)));
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracking::fixtures::{batch, block};

    const ORDERED_SINK: NodeId = 1;
    const UNORDERED_SINK: NodeId = 2;

    #[test]
    fn an_ordered_sink_gets_no_tuple_while_an_earlier_root_may_still_fail() {
        let by_partition = [(ORDERED_SINK, PartitionOrder::new([0].into()))].into();
        let mut order = SinkOrder { by_partition, ..SinkOrder::default() };
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(0..2));
        let first = batch(&block, [0]);
        let second = batch(&block, [1]);
        tracker.anchor(&first);
        tracker.anchor(&second);

        let mut first = order.hold_if_ordered(UNORDERED_SINK, first, &mut tracker).unwrap();
        assert!(order.hold_if_ordered(ORDERED_SINK, second.clone(), &mut tracker).is_none());
        assert!(order.release(&mut tracker).is_empty());

        tracker.ack(&mut first);
        let (sink, released) = order.release(&mut tracker).remove(0);
        assert_eq!(sink, ORDERED_SINK);
        assert_eq!(released.items, second.items);
    }
}
