//! Finds the tombstones that do not directly follow a message with their key, for the sinks that
//! apply a change stream.
//!
//! Debezium sends a tombstone right after each delete. That tombstone adds nothing, and passing it on
//! would end an ordered sink's batch at every delete. But compaction may remove the delete and keep
//! the tombstone, which must then remove the row.

use crate::topology::{NodeKind, Topology};
use crate::tracking::NodeId;
use crate::tuple::batch::{Block, Item};

/// The sinks of one partition that want only such tombstones.
pub(super) struct LoneTombstones {
    sinks: Vec<NodeId>,
    /// The offset and the key of the previous block's last message.
    last_message: Option<(i64, Vec<u8>)>,
}

impl LoneTombstones {
    /// `is_reached` says for each node whether it gets records of the partition.
    pub fn new(topology: &Topology, is_reached: &[bool]) -> Self {
        let wants_them = |&node: &NodeId| match &topology.nodes[node].kind {
            NodeKind::Sink(sink) if is_reached[node] => {
                let options = sink.options();
                options.lone_tombstones && !options.tombstones
            }
            _ => false,
        };
        Self { sinks: (0..is_reached.len()).filter(wants_them).collect(), last_message: None }
    }

    /// Remembers the last message of a block that has been dispatched.
    pub fn note_end_of(&mut self, block: &Block) {
        if !self.sinks.is_empty() {
            let last = block.messages.last();
            self.last_message = last.and_then(|last| Some((last.offset(), last.key()?.to_vec())));
        }
    }

    /// Returns each sink with the lone ones among `tombstones`, or nothing if there are none.
    pub fn for_each_sink(&self, block: &Block, tombstones: &[Item]) -> Vec<(NodeId, Vec<Item>)> {
        if self.sinks.is_empty() {
            return Vec::new();
        }
        let is_lone = |item: &Item| self.is_lone(block, item.root as usize);
        let lone = Vec::from_iter(tombstones.iter().copied().filter(is_lone));
        if lone.is_empty() {
            return Vec::new();
        }
        self.sinks.iter().map(|&sink| (sink, lone.clone())).collect()
    }

    fn is_lone(&self, block: &Block, index: usize) -> bool {
        let tombstone = &block.messages[index];
        // A tombstone without a key names no row.
        let Some(key) = tombstone.key() else { return false };
        let previous = match block.messages[..index].last() {
            Some(previous) => previous.key().map(|key| (previous.offset(), key)),
            None => self.last_message.as_ref().map(|(offset, key)| (*offset, &key[..])),
        };
        previous != Some((tombstone.offset() - 1, key))
    }
}
