//! Tells the sinks that choose a table by topic which topics they get. See [`TopicTables`].

use std::sync::Arc;

use super::graph::{SpoutId, Topology};
use super::node::{Node, NodeKind};
use crate::api::TopicTables;

impl Topology {
    /// Whether any sink must learn of all its topics.
    pub(crate) fn has_topic_tables(&self) -> bool {
        self.nodes.iter().any(|node| topic_tables(node).is_some())
    }

    /// Adds a spout's topic to the sinks that take it. Fails if it would share a table with another.
    pub(crate) fn add_topic_to_tables(&self, spout: SpoutId, topic: &str) -> Result<(), String> {
        self.tables_taking(spout, topic).try_for_each(|(node, tables)| {
            tables.add(topic).map_err(|why| format!("in `{}`, {why}", node.name))
        })
    }

    /// Returns the sinks that get a spout's topic and must learn of it. The records of a repartition
    /// keep their original topics, so its own topic is for no sink.
    pub(crate) fn tables_taking(
        &self,
        spout: SpoutId,
        topic: &str,
    ) -> impl Iterator<Item = (&Node, Arc<TopicTables>)> {
        let is_input = self.repartition_into(spout).is_none();
        self.nodes.iter().enumerate().filter_map(move |(id, node)| {
            let tables = topic_tables(node)?;
            let is_fed = is_input && self.is_fed_by(id, self.spout_node(spout));
            (is_fed && node.takes_topic(topic)).then_some((node, tables))
        })
    }
}

fn topic_tables(node: &Node) -> Option<Arc<TopicTables>> {
    if let NodeKind::Sink(sink) = &node.kind { sink.options().tables } else { None }
}
