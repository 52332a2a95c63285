//! Steps that apply to only some topics, such as a `[[dedup]]` with `topics`.
//!
//! Such a step emits the type of record that it takes. The records of other topics *skip* it: the
//! dispatcher passes them straight to the step's subscribers. So the graph stays one chain however
//! many steps there are, and a partition has no bolt, key log or tuple tree for a step that it skips.
//!
//! A sink's `topics` differ: the sink drops the records of other topics, and commits list them.

use std::collections::BTreeSet;

use super::graph::{SpoutId, Topology};
use super::node::{Node, NodeKind};
use super::{Stream, Ungrouped};
use crate::base::TopicSet;
use crate::tracking::NodeId;
use crate::tuple::Record;

impl<T: Record> Stream<'_, T, Ungrouped> {
    /// Adds the one node that `add_step` adds, and lets the records of other topics than `topics` skip
    /// it. The stream must not be behind a repartition, whose partitions mix topics.
    pub(crate) fn for_topics(self, topics: TopicSet, add_step: impl FnOnce(Self) -> Self) -> Self {
        let output = add_step(self);
        self.builder.with_node(output.node(), |node| node.topics = topics);
        output
    }
}

impl Node {
    /// Whether the records of a topic go around this node.
    pub fn is_skipped_by(&self, topic: &str) -> bool {
        !self.topics.contains(topic)
    }
}

impl Topology {
    /// Like [`stages_at`](Self::stages_at), for the tuples of one topic. Those that skip a stateful
    /// node stay in the stage in which they came to it.
    pub(crate) fn stages_of_topic_at(
        &self,
        node: NodeId,
        spout: SpoutId,
        topic: &str,
    ) -> BTreeSet<usize> {
        let mut stages = self.stages_at(node, spout);
        for &origin in &self.nodes[node].origins {
            if let NodeKind::Stateful(stateful) = &self.nodes[origin].kind
                && self.nodes[origin].is_skipped_by(topic)
            {
                stages.remove(&stateful.stage);
                stages.extend(self.stages_of_topic_at(origin, spout, topic));
            }
        }
        stages
    }

    /// Returns the bolts and sinks that get the records of a topic, in the order of the graph.
    pub(crate) fn route_of(&self, spout: SpoutId, topic: &str) -> impl Iterator<Item = &Node> {
        let spout_node = self.spout_node(spout);
        let is_fed = move |&id: &NodeId| id != spout_node && self.is_fed_by(id, spout_node);
        let fed = (0..self.nodes.len()).filter(is_fed).map(|id| &self.nodes[id]);
        fed.filter(move |node| node.takes_topic(topic) && !node.is_skipped_by(topic))
    }
}
