//! A repartition cuts the graph in two: one node sends to a topic, and a spout reads that.

use super::graph::{NodeKind, NodeRole, SpoutId, Topology};
use crate::tracking::NodeId;

#[derive(Clone, Copy)]
pub(crate) struct RepartitionSpec {
    pub sender: NodeId,
    pub spout: SpoutId,
    /// The spout whose servers have the topic.
    pub host: SpoutId,
    pub partitions: i32,
    /// Whether it only reads what an earlier release has left in its topic, and feeds that to a dedup.
    pub is_retired: bool,
}

impl RepartitionSpec {
    /// The stateful node that drops repeats. The builder puts the spout between the two.
    pub fn filter_node(&self) -> NodeId {
        self.sender + 2
    }
}

impl Topology {
    /// The topics of repartitions are named after the topology.
    pub(crate) fn rename(&mut self, name: String) {
        for &RepartitionSpec { sender, spout, host, partitions, .. } in &self.repartitions {
            if let Some(connector) = self.spouts[host].1.connector.repartition(
                &name,
                &self.nodes[sender].name,
                partitions,
            ) {
                self.spouts[spout].1.connector = connector;
            }
        }
        self.name = name;
    }

    pub(crate) fn repartition_into(&self, spout: SpoutId) -> Option<&RepartitionSpec> {
        self.repartitions.iter().find(|repartition| repartition.spout == spout)
    }

    /// For the node of a spout that reads a repartition.
    pub(crate) fn sender_to(&self, node: NodeId) -> Option<NodeId> {
        self.repartitions
            .iter()
            .find(|repartition| self.spouts[repartition.spout].0 == node)
            .map(|repartition| repartition.sender)
    }

    /// The repartition whose topic this is.
    pub(crate) fn repartition_through(&self, topic: &str) -> Option<&RepartitionSpec> {
        self.repartitions.iter().find(|repartition| self.topic_of(repartition) == topic)
    }

    pub(crate) fn topic_of(&self, repartition: &RepartitionSpec) -> &str {
        &self.spouts[repartition.spout].1.connector.topics()[0]
    }

    /// Whether records of a topic come to a repartition with no other in between.
    pub(crate) fn sends_to(&self, topic: &str, repartition: &RepartitionSpec) -> bool {
        self.reader_of(topic)
            .is_some_and(|spout| self.is_downstream(repartition.sender, self.spouts[spout].0))
    }

    /// The last repartitions on the ways to a node.
    pub(crate) fn repartitions_before(
        &self,
        node: NodeId,
    ) -> impl Iterator<Item = &RepartitionSpec> {
        self.repartitions
            .iter()
            .filter(move |repartition| self.is_downstream(node, self.spouts[repartition.spout].0))
    }

    /// As [`is_downstream`](Self::is_downstream), and across repartitions.
    pub(crate) fn is_fed_by(&self, node: NodeId, from: NodeId) -> bool {
        self.is_downstream(node, from)
            || self
                .repartitions_before(node)
                .any(|repartition| self.is_fed_by(repartition.sender, from))
    }

    pub(super) fn check_behind_repartition(&self, node: NodeId) -> Result<(), String> {
        let Some(repartition) = self.repartitions_before(node).next() else { return Ok(()) };
        let is_retired = repartition.is_retired;
        let name = &self.nodes[node].name;
        let repartition = &self.nodes[repartition.sender].name;
        match &self.nodes[node].kind {
            NodeKind::TwoPhaseSink(sink) => sink.spec.check_behind_repartition(self, node),
            _ if is_retired => Ok(()),
            NodeKind::Stateful(bolt) if bolt.role == NodeRole::Gather => Err(format!(
                "`{name}` gathers the tuples of a message, which the repartition `{repartition}` scatters; use a grouping instead"
            )),
            NodeKind::Sink(sink) if sink.options().tombstones => Err(format!(
                "`{name}` deletes on tombstones, which have no record to take them through the \
                 repartition `{repartition}`; put the sink before it, or let it ignore them"
            )),
            _ => Ok(()),
        }
    }
}
