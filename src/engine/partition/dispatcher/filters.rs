//! Decides which nodes a partition's tuples may reach, apart from the wiring of the graph.
//!
//! A sink or a step may take only some topics, and the `replay` command may send records to only some sinks.
//! The partition task and its dispatcher each call `reached_nodes` when they are built. The dispatcher
//! applies a replay's routes to each batch.

use super::{DispatchContext, Dispatcher};
use crate::engine::partition::worker_view::WorkerView;
use crate::topology::{Node, SpoutId, Topology};
use crate::tracking::NodeId;
use crate::tuple::batch::Batch;

/// Returns, for each node, whether it gets records of `topic` from `spout`.
pub(in crate::engine::partition) fn reached_nodes(
    topology: &Topology,
    spout: SpoutId,
    topic: &str,
) -> Vec<bool> {
    let (spout_node, _) = topology.spouts[spout];
    // Behind a repartition, each tuple has its original topic, which is checked tuple by tuple.
    let is_repartition = topology.repartition_into(spout).is_some();
    let is_reached = |(id, node): (NodeId, &Node)| {
        let takes_topic = node.takes_topic(topic) && !node.is_skipped_by(topic);
        topology.is_downstream(id, spout_node) && (is_repartition || takes_topic)
    };
    topology.nodes.iter().enumerate().map(is_reached).collect()
}

impl Dispatcher {
    /// Sends tuples to the subscribers of a step that their topic skips.
    pub(super) fn route_around(
        &mut self,
        step: NodeId,
        batch: Batch,
        cx: &mut DispatchContext<'_>,
    ) {
        let worker = cx.worker;
        let outputs = &worker.topology.nodes[step].outputs;
        for &node in outputs.iter().flat_map(|output| &output.subscribers) {
            let mut batch = batch.clone();
            retain_replay_routes(step, node, &mut batch, &worker);
            self.route_to_node(node, batch, cx);
        }
    }
}

/// Under the `replay` command, removes the tuples that should not go from `from` to `to`, such as
/// those that a sink has already.
pub(super) fn retain_replay_routes(
    from: NodeId,
    to: NodeId,
    batch: &mut Batch,
    worker: &WorkerView<'_>,
) {
    if let Some(hooks) = &worker.context.replay_hooks {
        batch.items.retain(|item| {
            hooks.routes(from, to, batch.block.partition_offset(item.root), item.element_number())
        });
    }
}
