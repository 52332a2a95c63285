//! Routes the tombstones of a change stream to the tables that apply it, and to no other sink.
//!
//! Compaction may remove a delete and keep its tombstone, which must then remove the row. So the parse
//! bolt makes a delete of each tombstone, which passes the same filters and shapes as Debezium's own
//! delete. The tombstones that follow their delete are not skipped: after a restart they look the same
//! as the others, and the result must not depend on where a restart falls.

use crate::topology::{NodeKind, Topology};
use crate::tracking::NodeId;
use crate::tuple::batch::Batch;

/// The nodes that the tombstones of one partition may reach as records.
pub(super) struct ChangeTombstones {
    /// For each node, whether it is such a table or feeds one. Empty if there is no such table.
    leads_to_table: Vec<bool>,
}

impl ChangeTombstones {
    /// `is_reached` says for each node whether it gets records of the partition.
    pub fn new(topology: &Topology, topic: &str, is_reached: &[bool]) -> Self {
        let is_table = |&node: &NodeId| match &topology.nodes[node].kind {
            NodeKind::Sink(sink) => is_reached[node] && sink.options().applies_changes,
            _ => false,
        };
        let tables = Vec::from_iter((0..is_reached.len()).filter(is_table));
        if tables.is_empty() || !topology.rules.is_change_stream(topic) {
            return Self { leads_to_table: Vec::new() };
        }
        let leads_to_table = |node| tables.iter().any(|&table| topology.is_downstream(table, node));
        Self { leads_to_table: (0..is_reached.len()).map(leads_to_table).collect() }
    }

    /// Whether the partition's tombstones go to the bolts.
    pub fn are_emitted(&self) -> bool {
        !self.leads_to_table.is_empty()
    }

    /// Whether a node gets the partition's tombstones as records, or on their way to becoming records.
    pub fn reach(&self, node: NodeId) -> bool {
        self.leads_to_table.get(node) == Some(&true)
    }

    /// Removes the tuples of tombstones, unless `node` leads to a table. The spout has counted them as
    /// dropped, which accounts for them in all other sinks.
    pub fn remove_unwanted(&self, node: NodeId, batch: &mut Batch) {
        if self.are_emitted() && !self.reach(node) && batch.block.tick.is_none() {
            batch.items.retain(|item| !batch.block.messages[item.root as usize].is_tombstone());
        }
    }
}
