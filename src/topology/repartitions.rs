//! How a repartition appears in the graph.
//!
//! A repartition splits the graph in two: a sender node writes to an internal topic, and a spout
//! reads that topic. This file links the two halves, for the queries and checks that cross it. The
//! `repartition` module builds the nodes and defines the messages.

use super::graph::{SpoutId, Topology};
use super::node::{NodeKind, NodeRole};
use crate::tracking::NodeId;

/// The two ends of one repartition.
#[derive(Clone, Copy)]
pub(crate) struct RepartitionSpec {
    /// The node that writes to the topic. It has the repartition's name.
    pub sender: NodeId,
    /// The spout that reads the topic.
    pub spout: SpoutId,
    /// The spout on whose brokers the topic lives.
    pub host: SpoutId,
    pub partitions: i32,
    /// Whether nothing is sent any more, and the repartition only drains what an earlier release
    /// left in its topic into a dedup.
    pub is_retired: bool,
}

impl RepartitionSpec {
    /// The guarantee of the node that drops tuples which were sent twice, as `validate` prints it.
    pub const FILTER_GUARANTEE: &str = "drops records that were sent twice";
}

impl Topology {
    /// Returns the repartition whose topic a spout reads.
    pub(crate) fn repartition_into(&self, spout: SpoutId) -> Option<&RepartitionSpec> {
        self.repartitions.iter().find(|repartition| repartition.spout == spout)
    }

    /// If `node` is the spout of a repartition, returns that repartition's sender.
    pub(crate) fn sender_to(&self, node: NodeId) -> Option<NodeId> {
        self.repartitions
            .iter()
            .find(|repartition| self.spout_node(repartition.spout) == node)
            .map(|repartition| repartition.sender)
    }

    /// Returns the nearest repartition on each path to a node.
    pub(crate) fn repartitions_before(
        &self,
        node: NodeId,
    ) -> impl Iterator<Item = &RepartitionSpec> {
        self.repartitions
            .iter()
            .filter(move |repartition| self.is_downstream(node, self.spout_node(repartition.spout)))
    }

    /// Like [`is_downstream`](Self::is_downstream), but also follows paths across repartitions.
    pub(crate) fn is_fed_by(&self, node: NodeId, from: NodeId) -> bool {
        self.is_downstream(node, from)
            || self
                .repartitions_before(node)
                .any(|repartition| self.is_fed_by(repartition.sender, from))
    }

    /// Returns what the repartition with this sender guarantees, as `validate` prints it.
    pub(crate) fn repartition_guarantee(&self, sender: NodeId) -> String {
        let has_ticks = self
            .upstream(sender)
            .any(|node| node.tick.is_some() && !matches!(node.kind, NodeKind::Manual(_)));
        let exception = if has_ticks { "; at least once for records that ticks emit" } else { "" };
        format!("exactly once if the bolts before it are deterministic{exception}")
    }

    /// Refuses a component that cannot work behind a repartition. `Topology::check` calls this for
    /// each node.
    pub(super) fn check_behind_repartition(&self, node: NodeId) -> Result<(), String> {
        let Some(repartition) = self.repartitions_before(node).next() else { return Ok(()) };
        let is_retired = repartition.is_retired;
        let name = &self.nodes[node].name;
        let repartition = &self.nodes[repartition.sender].name;
        match &self.nodes[node].kind {
            NodeKind::TwoPhaseSink(sink) => sink.spec.check_behind_repartition(self, node),
            _ if is_retired => Ok(()),
            NodeKind::Stateful(bolt) if bolt.role == NodeRole::Gather => Err(format!(
                "`{name}` gathers the tuples of a message, which the repartition `{repartition}` \
                 spreads over several partitions; use a grouping instead"
            )),
            NodeKind::Sink(sink) if sink.options().tombstones => Err(format!(
                "`{name}` deletes on tombstones, which have no record to take them through the \
                 repartition `{repartition}`; put the sink before it, or let it ignore them"
            )),
            _ => Ok(()),
        }
    }
}
