//! Keeps the updates of one key in order on their way to each sink, as its [`DeliveryOrder`] asks.

use std::collections::{BTreeMap, BTreeSet};

use super::PartitionTask;
use crate::api::DeliveryOrder;
use crate::engine::Engine;
use crate::engine::runners::executor::ExecutorContext;
use crate::topology::{NodeKind, SpoutId};
use crate::tracking::{KeyOrder, NodeId, PartitionOrder};
use crate::tuple::batch::{Batch, Block};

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
            let NodeKind::Sink(sink) = &node.kind else { continue };
            let options = sink.options();
            match options.order {
                DeliveryOrder::Any => {}
                DeliveryOrder::ByMessageKey => _ = order.keyed_sinks.insert(id),
                DeliveryOrder::Serial | DeliveryOrder::Pipelined => {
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

impl PartitionTask {
    /// Sends tuples to a sink, an async bolt or the dead letters, now or when it is their turn.
    pub(super) fn deliver(
        &mut self,
        node: NodeId,
        batch: Batch,
        tombstones: bool,
        workshop: &ExecutorContext,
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
    pub(super) fn release_in_order(&mut self, workshop: &ExecutorContext) {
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
