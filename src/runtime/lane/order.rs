//! Keeps the updates of one key in order on their way to each sink, as its [`Order`] asks.

use std::collections::{BTreeMap, BTreeSet};

use super::Lane;
use crate::component::Order;
use crate::component::batch::{Batch, Block};
use crate::runtime::Engine;
use crate::runtime::executor::Workshop;
use crate::topology::{Kind, SpoutId};
use crate::tracking::{KeyOrder, NodeId, PartitionOrder};

#[derive(Default)]
pub(super) struct SinkOrder {
    /// The sinks that go by the message's key. They share one [`KeyOrder`].
    keyed_sinks: BTreeSet<NodeId>,
    by_key: KeyOrder,
    by_partition: BTreeMap<NodeId, PartitionOrder>,
}

impl SinkOrder {
    /// `takes` says, by node, whether it gets tuples of this lane.
    pub fn new(engine: &Engine, spout: SpoutId, takes: &[bool]) -> Self {
        let mut order = Self::default();
        for (id, node) in engine.topology.nodes.iter().enumerate().filter(|&(id, _)| takes[id]) {
            let Kind::Sink(sink) = &node.kind else { continue };
            let options = sink.options();
            match options.order {
                Order::Any => {}
                Order::ByMessageKey => _ = order.keyed_sinks.insert(id),
                Order::Serial | Order::Pipelined => {
                    let mut stages = engine.topology.stages_at(id, spout);
                    stages.extend(options.tombstones.then_some(0));
                    order.by_partition.insert(id, PartitionOrder::new(stages));
                }
            }
        }
        order
    }

    pub fn add_block(&mut self, block: &Block, settled: u64) {
        if !self.keyed_sinks.is_empty() {
            self.by_key.add_block(block, settled);
        }
    }
}

impl Lane {
    /// Sends tuples to a sink, an async bolt or the dead letters, now or when it is their turn.
    pub(super) fn deliver(
        &mut self,
        node: NodeId,
        batch: Batch,
        tombstones: bool,
        workshop: &Workshop,
    ) {
        self.anchor(&batch);
        if let Some(order) = self.sink_order.by_partition.get_mut(&node) {
            let trees = &mut self.trees[batch.stage];
            order.hold(batch, trees);
        } else if self.sink_order.keyed_sinks.contains(&node) {
            self.sink_order.by_key.hold(node, batch);
        } else {
            self.send(node, batch, tombstones, workshop);
        }
    }

    /// Call it last in each step, once every tuple in flight is anchored.
    pub(super) fn release_in_order(&mut self, workshop: &Workshop) {
        let mut free = self.sink_order.by_key.release(&self.trees);
        for (&sink, order) in &mut self.sink_order.by_partition {
            free.extend(order.release(&mut self.trees).into_iter().map(|batch| (sink, batch)));
        }
        for (sink, mut batch) in free {
            self.keep_live(&mut batch);
            if !batch.items.is_empty() {
                let tombstones = batch.has_tombstones();
                self.send(sink, batch, tombstones, workshop);
            }
        }
    }
}
