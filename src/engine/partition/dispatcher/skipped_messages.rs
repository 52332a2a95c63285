//! Handles the messages that skip all bolts: those over `worker.max_message_size`, and tombstones.
//!
//! The dispatcher takes both kinds out of a block before it emits the spout's output. A tombstone is
//! a message without a value. The size limit does not apply to the topic of a repartition.
//! The tombstones of a topic with `format = "bytes"` do not skip the bolts, since an archive keeps them.
//! Neither do those of a change stream that a table applies: see `change_tombstones`.

use super::filters::retain_replay_routes;
use super::{DispatchContext, Dispatcher};
use crate::base::Error;
use crate::tracking::NodeId;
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

    /// Sends tombstones straight to the sinks that delete. Adds those that become records to
    /// `messages`, and counts all as dropped by the spout unless their topic is archived.
    pub(super) fn deliver_tombstones(
        &mut self,
        messages: &mut Batch,
        tombstones: Vec<Item>,
        cx: &mut DispatchContext<'_>,
    ) {
        if tombstones.is_empty() {
            return;
        }
        let is_archived = cx.worker.topology.rules.is_archived(&messages.block.topic);
        if !is_archived {
            cx.tracker.note_dropped(self.spout_node, messages, &tombstones);
        }
        // A tombstone without a key names no row.
        let becomes_record = |item: &Item| {
            let has_key = || messages.block.messages[item.root as usize].key().is_some();
            is_archived || (self.change_tombstones.are_emitted() && has_key())
        };
        let emitted = Vec::from_iter(tombstones.iter().copied().filter(becomes_record));
        if !emitted.is_empty() {
            self.has_emitted_tombstones = true;
            messages.items.extend(emitted);
            messages.items.sort_by_key(|item| item.root);
        }
        for sink in self.tombstone_sinks.clone() {
            let mut deletes = messages.select(tombstones.clone());
            retain_replay_routes(self.spout_node, sink, &mut deletes, &cx.worker);
            self.deliver(sink, deletes, true, cx);
        }
    }

    /// Sends records to a sink or an async bolt. An archived tombstone is left out if the sink has
    /// been told to delete its key, or if no bolt has made a record of it.
    pub(super) fn deliver_records(
        &mut self,
        sink: NodeId,
        mut batch: Batch,
        cx: &mut DispatchContext<'_>,
    ) {
        if self.has_emitted_tombstones
            && (batch.holds_raw_messages() || self.tombstone_sinks.contains(&sink))
        {
            batch.items.retain(|item| !batch.block.messages[item.root as usize].is_tombstone());
            if batch.items.is_empty() {
                return;
            }
        }
        self.deliver(sink, batch, false, cx);
    }
}
