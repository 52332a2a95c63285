//! A repartition cuts the graph in two: one node sends to a topic, and a spout reads that.

use super::graph::{Kind, Role, SpoutId, Topology};
use crate::component::hop::Timing;
use crate::tracking::NodeId;

#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub sender: NodeId,
    pub spout: SpoutId,
    /// The spout whose servers have the topic.
    pub host: SpoutId,
    pub partitions: i32,
}

impl Hop {
    /// The stateful node that drops repeats. The builder puts the spout between the two.
    pub fn gate(&self) -> NodeId {
        self.sender + 2
    }
}

impl Topology {
    /// The topics of repartitions are named after the topology.
    pub(crate) fn rename(&mut self, name: String) {
        for &Hop { sender, spout, host, partitions } in &self.hops {
            if let Some(connector) =
                self.spouts[host].1.connector.hop(&name, &self.nodes[sender].name, partitions)
            {
                self.spouts[spout].1.connector = connector;
            }
        }
        self.name = name;
    }

    pub(crate) fn hop_into(&self, spout: SpoutId) -> Option<&Hop> {
        self.hops.iter().find(|hop| hop.spout == spout)
    }

    /// For a spout that reads a repartition.
    pub(crate) fn timing_behind(&self, spout: SpoutId) -> Option<Timing> {
        let gate = self.hop_into(spout)?.gate();
        let mut behind = self.stateful().filter(|&(node, _)| self.is_downstream(node, gate));
        let aggregates = behind.any(|(_, bolt)| bolt.role == Role::Keyed);
        Some(if aggregates { Timing::Arrival } else { Timing::Origin })
    }

    /// For the node of a spout that reads a repartition.
    pub(crate) fn sender_to(&self, node: NodeId) -> Option<NodeId> {
        self.hops.iter().find(|hop| self.spouts[hop.spout].0 == node).map(|hop| hop.sender)
    }

    /// The repartition whose topic this is.
    pub(crate) fn hop_through(&self, topic: &str) -> Option<&Hop> {
        self.hops.iter().find(|hop| self.topic_of(hop) == topic)
    }

    pub(crate) fn topic_of(&self, hop: &Hop) -> &str {
        &self.spouts[hop.spout].1.connector.topics()[0]
    }

    /// Whether records of a topic come to a repartition with no other in between.
    pub(crate) fn sends_to(&self, topic: &str, hop: &Hop) -> bool {
        self.reader_of(topic)
            .is_some_and(|spout| self.is_downstream(hop.sender, self.spouts[spout].0))
    }

    /// The last repartitions on the ways to a node.
    pub(crate) fn hops_before(&self, node: NodeId) -> impl Iterator<Item = &Hop> {
        self.hops.iter().filter(move |hop| self.is_downstream(node, self.spouts[hop.spout].0))
    }

    /// As [`is_downstream`](Self::is_downstream), and across repartitions.
    pub(crate) fn is_fed_by(&self, node: NodeId, from: NodeId) -> bool {
        self.is_downstream(node, from)
            || self.hops_before(node).any(|hop| self.is_fed_by(hop.sender, from))
    }

    pub(super) fn check_behind_hop(&self, node: NodeId) -> Result<(), String> {
        let Some(hop) = self.hops_before(node).next() else { return Ok(()) };
        let (name, hop) = (&self.nodes[node].name, &self.nodes[hop.sender].name);
        match &self.nodes[node].kind {
            Kind::Files(files) if files.spec.completeness.is_some() => Err(format!(
                "`{name}` cannot know when a folder is complete, since the repartition `{hop}` hides \
                 which partitions lag; take out `success_after`"
            )),
            Kind::Stateful(bolt) if bolt.role == Role::Gather => Err(format!(
                "`{name}` gathers the tuples of a message, which the repartition `{hop}` scatters; use a grouping instead"
            )),
            Kind::Sink(sink) if sink.options().tombstones => Err(format!(
                "`{name}` deletes on tombstones, which have no record to take them through the \
                 repartition `{hop}`; put the sink before it, or let it ignore them"
            )),
            _ => Ok(()),
        }
    }
}
