//! The blocks of consecutive messages that a partition has in flight, with what their tuples have
//! left at each node: buffered tuples, drops, rejects and counts of failures.
//!
//! The [`TupleTracker`](super::TupleTracker) owns the blocks. A failed attempt is forgotten here, so
//! that a buffering node sees each record once. Only its counts of failures and its durable dead
//! letters are kept. [`crate::tracking`] explains the terms.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use super::{Elements, NodeId, OffsetAccount};
use crate::base::Error;
use crate::tuple::Message;
use crate::tuple::batch::{Batch, Block, Element, Item};
use crate::tuple::emitted::{Emitted, Port};

/// Where something happened to a root: in which of its trees, and at which node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RootAtNode {
    /// The index of the root in its block.
    pub root: u32,
    pub stage: usize,
    pub node: NodeId,
}

impl RootAtNode {
    /// Returns the range that covers every stage and node of `roots`.
    pub fn all_of(roots: Range<u32>) -> Range<Self> {
        let first = |root| Self { root, stage: 0, node: 0 };
        first(roots.start)..first(roots.end)
    }
}

/// Why a node rejected a tuple of a root, and what that means for the root's other tuples.
#[derive(Clone)]
pub(crate) struct RejectedRoot {
    pub error: Error,
    /// Set if the rejected tuple travelled in an earlier root's tree. Names the manual bolt that
    /// anchored the tuple to this root as well. Nothing of this root is discarded in that case.
    pub anchored_by: Option<NodeId>,
    /// Whether the tuple derives from a bolt's state, as a window's results do. No replay could
    /// bring back the root's other tuples, so they remain valid.
    pub derives_from_state: bool,
    /// If the node rejected only elements of the message, each of them with its error. `error` is
    /// then the first of those errors.
    pub elements: BTreeMap<Element, Error>,
    /// Whether a replay of the tree keeps the reject. It does if the node is the dedup whose output
    /// starts the tree, since the replay does not run that node again.
    pub survives_replay: bool,
}

impl RejectedRoot {
    /// Returns a reject that discards the root's tuples below the rejecting node.
    pub fn new(error: Error) -> Self {
        Self {
            error,
            anchored_by: None,
            derives_from_state: false,
            elements: BTreeMap::new(),
            survives_replay: false,
        }
    }

    /// Returns whether the reject concerns the whole message, and not only elements of it.
    pub fn is_whole(&self) -> bool {
        self.elements.is_empty()
    }

    /// Returns whether all of the root's tuples that are buffered below the rejecting node are
    /// discarded.
    pub fn discards_tuples(&self) -> bool {
        self.anchored_by.is_none() && !self.derives_from_state && self.is_whole()
    }

    /// Returns whether a tuple of the root that is buffered below the rejecting node is discarded.
    fn discards(&self, item: Item) -> bool {
        self.discards_tuples() || item.element.is_some_and(|one| self.elements.contains_key(&one))
    }

    /// Returns the rejected elements, or `None` if the whole message is rejected.
    pub fn element_set(&self) -> Option<Elements> {
        (!self.is_whole()).then(|| self.elements.keys().copied().collect())
    }
}

/// A block that is not fully settled, with all that the newest attempts of its roots have left behind.
pub(crate) struct InFlightBlock {
    pub block: Arc<Block>,
    /// Tuples that wait at a buffering node, or that a sink has acked.
    buffered: Vec<(NodeId, Batch)>,
    /// What stateful bolts emitted. A failed tree of a later stage is replayed from these tuples.
    stateful_output: Emitted,
    /// Where tuples were dropped on purpose.
    pub dropped: Vec<RootAtNode>,
    /// The elements that each dedup has dropped, by root index and node.
    pub dropped_elements: BTreeMap<(u32, NodeId), Elements>,
    pub rejected: BTreeMap<RootAtNode, RejectedRoot>,
    /// The errors of the dead letters that are durable. A replay need not write those again.
    pub durable_dead_letters: BTreeMap<RootAtNode, BTreeSet<String>>,
    /// How often each root has failed at each node, over all attempts. An element that is retried
    /// alone has a count of its own.
    pub failures: BTreeMap<(RootAtNode, Option<Element>), u32>,
}

impl InFlightBlock {
    pub(super) fn buffer(&mut self, node: NodeId, batch: Batch) {
        self.buffered.push((node, batch));
    }

    /// Keeps a stateful bolt's output, so that a replay need not run the bolt again.
    pub fn keep_stateful_output(&mut self, emitted: &Emitted) {
        self.stateful_output.extend_from_slice(emitted);
    }

    /// Returns the first tuples of a root's tree in a stage after 0, as a new attempt.
    pub fn replay_stateful_output(&self, stage: usize, root: u32, attempt: u32) -> Emitted {
        let replay = |(port, batch): &(Port, Batch)| {
            let items = &batch.items[batch.span(root..root + 1)];
            let items = items.iter().map(|&item| Item { attempt, ..item }).collect();
            (*port, batch.select(items))
        };
        self.stateful_output.iter().filter(|(_, batch)| batch.stage == stage).map(replay).collect()
    }

    /// Returns the rejects of `roots`, in the order of the roots.
    pub fn rejections(
        &self,
        roots: Range<u32>,
    ) -> impl Iterator<Item = (&RootAtNode, &RejectedRoot)> {
        self.rejected.range(RootAtNode::all_of(roots))
    }

    /// Forgets the buffered tuples, drops and rejects of a tree whose attempt has failed.
    pub(super) fn forget_attempt(&mut self, stage: usize, root: u32) {
        for (_, batch) in self.buffered.iter_mut().filter(|(_, batch)| batch.stage == stage) {
            batch.items.drain(batch.span(root..root + 1));
        }
        self.buffered.retain(|(_, batch)| !batch.items.is_empty());

        let is_of_other_tree = |at: &RootAtNode| at.stage != stage || at.root != root;
        self.dropped.retain(is_of_other_tree);
        self.rejected.retain(|at, rejected| is_of_other_tree(at) || rejected.survives_replay);
    }

    /// Returns the element of each tuple of this root that a sink has acked.
    pub fn stored_by(&self, sink: NodeId, root: u32) -> impl Iterator<Item = Option<NonZeroU32>> {
        let acked = self.buffered.iter().filter(move |(node, _)| *node == sink);
        let items = acked.flat_map(move |(_, batch)| &batch.items[batch.span(root..root + 1)]);
        items.map(|item| item.element_number())
    }

    /// Adds the tuples of `roots` that a sink has acked to the account. Returns their number, without
    /// the tombstones, which write nothing.
    pub fn account_stored(
        &self,
        sink: NodeId,
        roots: Range<u32>,
        account: &mut OffsetAccount,
    ) -> usize {
        let batches = self.buffered.iter().filter(|(node, _)| *node == sink);
        let mut acked = Vec::new();
        let mut written = 0;
        for (_, batch) in batches {
            let items = &batch.items[batch.span(roots.clone())];
            acked.extend(items.iter().map(|item| item.root));
            if self.block.tick.is_some() || !batch.has_tombstones() {
                written += items.len();
            }
        }
        if self.block.tick.is_none() && !acked.is_empty() {
            acked.sort();
            let stored = account.stored.entry(sink).or_default();
            acked.iter().for_each(|&root| stored.push(self.block.messages[root as usize].offset()));
        }
        written
    }

    /// Returns the tuples of `roots` that wait at a buffering node, in order.
    ///
    /// A tuple is left out if it has passed through a node that rejected its root or its element,
    /// unless `RejectedRoot::discards` is false. Without a lineage, a tuple is taken to have passed
    /// through every node that `is_upstream`.
    pub fn buffered(
        &self,
        node: NodeId,
        roots: Range<u32>,
        is_upstream: impl Fn(NodeId) -> bool,
    ) -> Vec<Batch> {
        let rejects =
            Vec::from_iter(self.rejections(roots.clone()).filter(|(at, _)| is_upstream(at.node)));

        let mut batches = Vec::new();
        for (_, batch) in self.buffered.iter().filter(|(owner, _)| *owner == node) {
            let mut items = batch.items[batch.span(roots.clone())].to_vec();
            if !items.is_empty() && !rejects.is_empty() {
                let has_passed = |at: &RootAtNode| match &batch.lineage {
                    Some(lineage) if at.node != node => lineage.has_passed(at.node, at.stage),
                    _ => true,
                };
                items.retain(|&item| {
                    let later = &rejects[rejects.partition_point(|(at, _)| at.root < item.root)..];
                    let mut of_root = later.iter().take_while(|(at, _)| at.root == item.root);
                    !of_root.any(|(at, rejected)| rejected.discards(item) && has_passed(at))
                });
            }
            if !items.is_empty() {
                batches.push(batch.select(items));
            }
        }
        sort_tuples(batches)
    }

    /// Adds the messages, drops and rejects of `roots` to the account. What sinks wrote is not added.
    pub fn account(&mut self, roots: Range<u32>, account: &mut OffsetAccount) {
        if self.block.tick.is_some() {
            account.rejected_ticks += self.rejections(roots).count() as u64;
            return;
        }

        let messages = &self.block.messages;
        for message in &messages[roots.start as usize..roots.end as usize] {
            account.read += 1;
            account.absent.push_range(account.next..message.offset());
            account.next = message.offset() + 1;
            account.tombstones += u64::from(message.is_tombstone());
            if message.is_retimed {
                account.retimed.push(message.offset(), message.write_timestamp());
            }
            match message.valid_timestamp() {
                Some(time) => account.note_time(time),
                None => account.untimed.push(message.offset()),
            }
        }

        let offset = |at: &RootAtNode| messages[at.root as usize].offset();
        self.dropped.sort_unstable();
        let settled_drops = self.dropped.partition_point(|at| at.root < roots.end);
        for at in self.dropped.drain(..settled_drops) {
            account.dropped.entry(at.node).or_default().push(offset(&at));
        }
        for ((root, node), elements) in
            self.dropped_elements.extract_if(..(roots.end, 0), |_, _| true)
        {
            if elements.numbers.count() < elements.of.into() {
                let offset = messages[root as usize].offset();
                account.dropped_elements.entry(node).or_default().insert(offset, elements);
            }
        }
        self.account_rejects(roots, account);
    }

    fn account_rejects(&self, roots: Range<u32>, account: &mut OffsetAccount) {
        for (at, rejected) in self.rejections(roots) {
            let offset = self.block.messages[at.root as usize].offset();
            let offsets = account.rejected.entry(at.node).or_default();
            let is_first = offsets.bounds().end <= offset;
            offsets.push(offset);

            // Behind a merge, a node may reject a root in several stages.
            let by_offset = account.rejected_elements.get_mut(&at.node);
            match (rejected.element_set(), by_offset) {
                (Some(elements), _) if is_first => {
                    account.rejected_elements.entry(at.node).or_default().insert(offset, elements);
                }
                (Some(more), Some(by_offset)) => {
                    by_offset.entry(offset).and_modify(|known| known.numbers.add(&more.numbers));
                }
                (None, Some(by_offset)) => {
                    by_offset.remove(&offset);
                }
                (_, None) => {}
            }
        }
    }
}

/// Sorts the tuples of one block by root, and the tuples of each root in the order in which they were
/// emitted. Batches are out of order after a replay, or where tuples can overtake one another.
pub(super) fn sort_tuples(batches: Vec<Batch>) -> Vec<Batch> {
    let is_in_order = |pair: &[Batch]| {
        let last = pair[0].items.last().map(|item| item.root);
        let first = pair[1].items.first().map(|item| item.root);
        last < first || (last == first && pair[0].lineage.is_none())
    };
    if batches.windows(2).all(is_in_order) {
        return batches;
    }

    // Each tuple is paired with the index of its batch.
    let mut tuples: Vec<(usize, Item)> = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        tuples.extend(batch.items.iter().map(|&item| (index, item)));
    }
    tuples.sort_by_key(|(_, item)| item.root);
    for tree in tuples.chunk_by_mut(|(_, one), (_, other)| one.root == other.root) {
        let (first_batch, _) = tree[0];
        let (last_batch, _) = tree[tree.len() - 1];
        if first_batch != last_batch {
            tree.sort_by_cached_key(|&(index, item)| {
                batches[index].lineage.as_ref().map(|lineage| lineage.path(item.record))
            });
        }
    }

    let into_batch = |run: &[(usize, Item)]| {
        let (index, _) = run[0];
        batches[index].select(run.iter().map(|&(_, item)| item).collect())
    };
    tuples.chunk_by(|(one, _), (other, _)| one == other).map(into_batch).collect()
}

/// The blocks of one partition that are not fully settled, in offset order.
#[derive(Default)]
pub(crate) struct InFlightBlocks {
    blocks: VecDeque<InFlightBlock>,
}

impl InFlightBlocks {
    pub(super) fn push(&mut self, block: Arc<Block>) {
        self.blocks.push_back(InFlightBlock {
            block,
            buffered: Vec::new(),
            stateful_output: Vec::new(),
            dropped: Vec::new(),
            dropped_elements: BTreeMap::new(),
            rejected: BTreeMap::new(),
            durable_dead_letters: BTreeMap::new(),
            failures: BTreeMap::new(),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Returns each block with the indexes that `roots` have in it.
    pub(super) fn ranges(
        &self,
        roots: Range<u64>,
    ) -> impl Iterator<Item = (&InFlightBlock, Range<u32>)> {
        let Range { start, end } = roots;
        let blocks = self.blocks.iter().take_while(move |entry| entry.block.first_root < end);
        blocks.map(move |entry| (entry, entry.block.index(start)..entry.block.index(end)))
    }

    /// Returns how many ticks for `node` are in flight.
    pub fn count_ticks(&self, node: NodeId) -> usize {
        let ticks = self.blocks.iter().filter_map(|entry| entry.block.tick);
        ticks.filter(|tick| tick.node == node).count()
    }

    /// Returns the first message at or after a root. Ticks are skipped.
    pub fn first_message_from(&self, root: u64) -> Option<&Message> {
        let blocks = self.blocks.iter().map(|entry| &entry.block);
        let mut blocks = blocks.filter(|block| block.tick.is_none());
        blocks.find_map(|block| block.messages.get(block.index(root) as usize))
    }

    /// Returns the block of a root, which must not be settled.
    pub fn containing(&mut self, root: u64) -> &mut InFlightBlock {
        let index = self.blocks.partition_point(|entry| entry.block.end_root() <= root);
        &mut self.blocks[index]
    }

    /// Returns the next offset to read and the last write timestamp, as they will be once every root
    /// below `end` is settled. Either is `None` if the blocks in flight do not change it.
    pub fn progress_at(&self, end: u64) -> (Option<i64>, Option<i64>) {
        let mut offset = None;
        let mut write_timestamp = None;
        for InFlightBlock { block, .. } in &self.blocks {
            let (settled, rest) = block.messages.split_at(block.index(end) as usize);
            if let Some(last) = settled.last().filter(|_| block.tick.is_none()) {
                write_timestamp = Some(last.write_timestamp());
            }
            if !rest.is_empty() {
                offset = settled.last().map(|last| last.offset() + 1).or(offset);
                break;
            }
            offset = Some(block.end);
        }
        (offset, write_timestamp)
    }

    /// Visits each block with the indexes that `roots` have in it, and drops what is then settled.
    pub(super) fn settle(
        &mut self,
        roots: Range<u64>,
        mut visit: impl FnMut(&mut InFlightBlock, Range<u32>),
    ) {
        while let Some(entry) = self.blocks.front_mut() {
            let end = entry.block.index(roots.end);
            visit(entry, entry.block.index(roots.start)..end);
            if entry.block.end_root() > roots.end {
                let is_needed =
                    |batch: &Batch| batch.items.last().is_some_and(|item| item.root >= end);
                entry.buffered.retain(|(_, batch)| is_needed(batch));
                entry.stateful_output.retain(|(_, batch)| is_needed(batch));
                break;
            }
            self.blocks.pop_front();
        }
    }
}
