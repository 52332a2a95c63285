//! Handles the messages that skip all bolts: those over `worker.max_message_size`, and tombstones.
//!
//! The dispatcher takes both kinds out of a block before it emits the spout's output. A tombstone is
//! a message without a value. The size limit does not apply to the topic of a repartition.

use super::filters::retain_replay_routes;
use super::{DispatchContext, Dispatcher};
use crate::base::Error;
use crate::tuple::batch::{Batch, Block, Item};

impl Dispatcher {
    /// Returns the size above which a message of `block` is rejected.
    pub(super) fn max_size_in(&self, block: &Block) -> usize {
        // Rejecting a repartitioned message here would leave a hole in its producer's sequence.
        if block.origins.is_some() { usize::MAX } else { self.max_message_size }
    }

    /// Rejects the oversized messages among `items` at the spout, and removes them from `items`.
    pub(super) fn reject_oversized(
        &mut self,
        messages: &Batch,
        items: &mut Vec<Item>,
        cx: &mut DispatchContext<'_>,
    ) {
        let max_size = self.max_size_in(&messages.block);
        let size_of = |item: &Item| messages.block.messages[item.root as usize].size();
        for item in items.extract_if(.., |item| size_of(item) > max_size) {
            let size = size_of(&item);
            let error = Error::reject(format!(
                "the message has {size} bytes, and `worker.max_message_size` is {max_size}"
            ));
            self.fail(self.spout_node, messages, item, error, cx);
        }
    }

    /// Counts tombstones as dropped by the spout, and sends them straight to the sinks that delete.
    pub(super) fn deliver_tombstones(
        &mut self,
        messages: &Batch,
        tombstones: Vec<Item>,
        cx: &mut DispatchContext<'_>,
    ) {
        if tombstones.is_empty() {
            return;
        }
        cx.tracker.note_dropped(self.spout_node, messages, &tombstones);
        for sink in self.tombstone_sinks.clone() {
            let mut deletes = messages.select(tombstones.clone());
            retain_replay_routes(self.spout_node, sink, &mut deletes, &cx.worker);
            self.deliver(sink, deletes, true, cx);
        }
    }
}
