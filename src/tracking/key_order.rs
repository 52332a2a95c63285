//! Delays a tuple for a sink until all earlier messages of its partition with the same Kafka key are
//! done. A message whose key is missing or empty never waits.
//!
//! A message is done only when every sink has finished with it, because a failure anywhere replays
//! the message to all sinks. A partition task's `SinkOrder` has one `KeyOrder`, for all sinks that
//! ask for `DeliveryOrder::ByMessageKey`. A *root* here is a message's number within that task, and
//! `stages` are the tuple trees of all roots.

use std::collections::{BTreeMap, HashMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use super::{NodeId, TupleTrees};
use crate::tuple::batch::{Batch, Block};

/// How many waiting tuples one release checks. Sinks finish tuples roughly in order, so the
/// others can seldom go.
const MAX_CHECKS: usize = 1024;

/// The order of one partition's messages by key, and the tuples that wait for it.
#[derive(Default)]
pub(crate) struct KeyOrder {
    /// The newest root with each key, by the hash of the key.
    newest: HashMap<u64, u64>,
    /// For each root from `first_root` on, an earlier root with the same key. Any roots with that
    /// key between the two are done.
    earlier: VecDeque<Option<u64>>,
    first_root: u64,
    /// The tuples that have arrived since the last release, with their sinks.
    arrived: Vec<(NodeId, Batch)>,
    /// Single tuples, by the root that they wait for and then in order of arrival.
    waiting: BTreeMap<(u64, u64), (NodeId, Batch)>,
    waiting_so_far: u64,
}

impl KeyOrder {
    /// Notes the keys of the next block, and forgets the roots below `settled`.
    pub fn add_block(&mut self, block: &Block, settled: u64) {
        self.earlier.drain(..(settled - self.first_root) as usize);
        self.first_root = settled;
        if self.newest.len() > 2 * self.earlier.len() + MAX_CHECKS {
            self.newest.retain(|_, root| *root >= settled);
        }
        for (root, message) in (block.first_root..).zip(block.visible_messages().iter()) {
            let key = message.key().filter(|key| !key.is_empty());
            self.earlier.push_back(key.and_then(|key| self.newest.insert(xxh3_64(key), root)));
        }
    }

    /// Keeps anchored tuples until a [`release`](Self::release) returns them.
    pub fn hold(&mut self, sink: NodeId, batch: Batch) {
        self.arrived.push((sink, batch));
    }

    /// Returns the tuples that need not wait any longer, with their sinks.
    pub fn release(&mut self, stages: &[TupleTrees]) -> Vec<(NodeId, Batch)> {
        let is_unblocked =
            |&(blocker, _): &(u64, u64)| stages.iter().all(|trees| trees.is_done(blocker));
        let keys =
            Vec::from_iter(self.waiting.keys().take(MAX_CHECKS).copied().filter(is_unblocked));
        let unblocked = Vec::from_iter(keys.iter().filter_map(|key| self.waiting.remove(key)));

        let mut released: Vec<(NodeId, Batch)> = Vec::new();
        for (sink, mut batch) in unblocked.into_iter().chain(std::mem::take(&mut self.arrived)) {
            // An unblocked tuple is checked again, because a still earlier root may not be done.
            for item in std::mem::take(&mut batch.items) {
                match self.blocker(batch.block.root(item.root), stages) {
                    None => batch.items.push(item),
                    Some(blocker) => {
                        self.waiting_so_far += 1;
                        let key = (blocker, self.waiting_so_far);
                        self.waiting.insert(key, (sink, batch.select(vec![item])));
                    }
                }
            }

            // Single tuples are joined into batches again where possible.
            if let Some((last_sink, last)) = released.last_mut()
                && *last_sink == sink
                && last.is_continued_by(&batch)
                && last.has_tombstones() == batch.has_tombstones()
            {
                last.items.extend(batch.items);
            } else if !batch.items.is_empty() {
                released.push((sink, batch));
            }
        }
        released
    }

    /// Returns the nearest earlier root with the same key that is not done.
    fn blocker(&mut self, root: u64, stages: &[TupleTrees]) -> Option<u64> {
        let index = |root: u64| root.checked_sub(self.first_root).map(|index| index as usize);
        let own = index(root)?;
        let mut blocker = self.earlier[own];
        while let Some(earlier) =
            blocker.filter(|&root| stages.iter().all(|trees| trees.is_done(root)))
        {
            blocker = index(earlier).and_then(|index| self.earlier[index]);
        }
        self.earlier[own] = blocker;
        blocker
    }
}
