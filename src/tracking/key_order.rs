//! Holds a tuple back from a sink until all earlier messages with its message's key are done.
//!
//! Done means in every sink, since a failure anywhere replays a message to all of them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use super::{NodeId, Trees};
use crate::tuple::batch::{Batch, Block};

/// How many waiting tuples one call looks at. Sinks finish tuples roughly in order, so the rest are
/// seldom free.
const MOST_CHECKS: usize = 1024;

#[derive(Default)]
pub(crate) struct KeyOrder {
    /// By the hash of a key, its newest root.
    newest: HashMap<u64, u64>,
    /// For each root from `first_root` on, an earlier root with its key. Those between them are done.
    earlier: VecDeque<Option<u64>>,
    first_root: u64,
    /// Tuples that have come since the last release.
    arrived: Vec<(NodeId, Batch)>,
    /// Single tuples, by the root that they wait for and then in the order in which they came.
    waiting: BTreeMap<(u64, u64), (NodeId, Batch)>,
    waiting_so_far: u64,
}

impl KeyOrder {
    /// Takes note of the next block. All roots below `settled` are done for good.
    pub fn add_block(&mut self, block: &Block, settled: u64) {
        self.earlier.drain(..(settled - self.first_root) as usize);
        self.first_root = settled;
        if self.newest.len() > 2 * self.earlier.len() + MOST_CHECKS {
            self.newest.retain(|_, root| *root >= settled);
        }
        for (root, message) in (block.first_root..).zip(block.visible_messages().iter()) {
            let key = message.key().filter(|key| !key.is_empty());
            self.earlier.push_back(key.and_then(|key| self.newest.insert(xxh3_64(key), root)));
        }
    }

    pub fn hold(&mut self, sink: NodeId, batch: Batch) {
        self.arrived.push((sink, batch));
    }

    /// The tuples that need wait no longer. `trees` are those of all stages.
    pub fn release(&mut self, trees: &[Trees]) -> Vec<(NodeId, Batch)> {
        let mut free: Vec<(NodeId, Batch)> = Vec::new();
        let is_over = |&(blocker, _): &(u64, u64)| trees.iter().all(|trees| trees.is_done(blocker));
        let unblocked =
            Vec::from_iter(self.waiting.keys().take(MOST_CHECKS).copied().filter(is_over));
        let unblocked = Vec::from_iter(unblocked.iter().filter_map(|key| self.waiting.remove(key)));
        for (sink, mut batch) in unblocked.into_iter().chain(std::mem::take(&mut self.arrived)) {
            for item in std::mem::take(&mut batch.items) {
                match self.blocker(batch.block.root(item.root), trees) {
                    None => batch.items.push(item),
                    Some(blocker) => {
                        self.waiting_so_far += 1;
                        self.waiting.insert(
                            (blocker, self.waiting_so_far),
                            (sink, batch.select(vec![item])),
                        );
                    }
                }
            }
            let goes_on = |(to, last): &&mut (NodeId, Batch)| {
                *to == sink
                    && last.is_continued_by(&batch)
                    && last.has_tombstones() == batch.has_tombstones()
            };
            match free.last_mut().filter(goes_on) {
                Some((_, last)) => last.items.extend(batch.items),
                None if batch.items.is_empty() => {}
                None => free.push((sink, batch)),
            }
        }
        free
    }

    /// The nearest earlier root with the same key that is not done.
    fn blocker(&mut self, root: u64, trees: &[Trees]) -> Option<u64> {
        let index = |root: u64| root.checked_sub(self.first_root).map(|index| index as usize);
        let own = index(root)?;
        let mut blocker = self.earlier[own];
        while let Some(earlier) =
            blocker.filter(|&root| trees.iter().all(|trees| trees.is_done(root)))
        {
            blocker = index(earlier).and_then(|index| self.earlier[index]);
        }
        self.earlier[own] = blocker;
        blocker
    }
}
