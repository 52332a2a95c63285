use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::{NodeId, OffsetAccount};
use crate::base::Error;
use crate::tuple::Message;
use crate::tuple::batch::{Batch, Block, Item};
use crate::tuple::emitted::{Emitted, Port};

/// Something that a component did to a root, in one of its trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    /// The index of the root in its block.
    pub root: u32,
    pub stage: usize,
    pub node: NodeId,
}

impl Mark {
    fn all_of(roots: Range<u32>) -> Range<Self> {
        let first = |root| Self { root, stage: 0, node: 0 };
        first(roots.start)..first(roots.end)
    }
}

#[derive(Clone)]
pub(crate) struct Rejected {
    pub error: Error,
    /// The manual bolt that anchored the rejected tuple to this root besides an earlier one. That
    /// tuple was the earlier root's, so nothing of this one is discarded.
    pub via: Option<NodeId>,
    /// The tuple stems from a bolt's state, as a window's results do. No replay could bring the others
    /// of its root back, so they stand.
    pub is_alone: bool,
}

impl Rejected {
    /// Whether it takes down what the root has held below the rejecting component.
    pub fn discards(&self) -> bool {
        self.via.is_none() && !self.is_alone
    }
}

/// A block in flight, with all that the newest attempts of its roots have left behind.
pub(crate) struct Slab {
    pub block: Arc<Block>,
    /// Tuples that wait at a holder, or that a sink has acked.
    held: Vec<(NodeId, Batch)>,
    /// What stateful bolts emitted, from which their trees are replayed.
    seeds: Emitted,
    pub dropped: Vec<Mark>,
    pub rejected: BTreeMap<Mark, Rejected>,
    /// Rejections whose dead letter is durable, with their errors. A replay need not write those again.
    pub lettered: BTreeMap<Mark, BTreeSet<String>>,
    pub failures: BTreeMap<Mark, u32>,
}

impl Slab {
    pub fn hold(&mut self, node: NodeId, batch: Batch) {
        self.held.push((node, batch));
    }

    pub fn keep_seeds(&mut self, seeds: &Emitted) {
        self.seeds.extend_from_slice(seeds);
    }

    /// The first tuples of a root's tree in a later stage, as a new attempt.
    pub fn seeds(&self, stage: usize, root: u32, attempt: u32) -> Emitted {
        let replay = |(port, seed): &(Port, Batch)| {
            let items = &seed.items[seed.span(root..root + 1)];
            (*port, seed.select(items.iter().map(|&item| Item { attempt, ..item }).collect()))
        };
        self.seeds.iter().filter(|(_, seed)| seed.stage == stage).map(replay).collect()
    }

    pub fn rejections(&self, roots: Range<u32>) -> impl Iterator<Item = (&Mark, &Rejected)> {
        self.rejected.range(Mark::all_of(roots))
    }

    /// Forgets all that a failed attempt left.
    pub fn forget(&mut self, stage: usize, root: u32) {
        for (_, batch) in self.held.iter_mut().filter(|(_, batch)| batch.stage == stage) {
            batch.items.drain(batch.span(root..root + 1));
        }
        self.held.retain(|(_, batch)| !batch.items.is_empty());
        let stands = |mark: &Mark| (mark.stage, mark.root) != (stage, root);
        self.dropped.retain(stands);
        self.rejected.retain(|mark, _| stands(mark));
    }

    /// Whether a sink has acked any tuple of this root.
    pub fn is_stored_by(&self, sink: NodeId, root: u32) -> bool {
        let mut acked = self.held.iter().filter(|(holder, _)| *holder == sink);
        acked.any(|(_, batch)| !batch.span(root..root + 1).is_empty())
    }

    /// Adds the tuples of `roots` that a sink has acked to the account, and gives their number.
    pub fn account_stored(
        &self,
        node: NodeId,
        roots: Range<u32>,
        account: &mut OffsetAccount,
    ) -> usize {
        let held = self.held.iter().filter(|(holder, _)| *holder == node);
        let items = held.flat_map(|(_, batch)| &batch.items[batch.span(roots.clone())]);
        let mut acked: Vec<u32> = items.map(|item| item.root).collect();
        if self.block.tick.is_none() && !acked.is_empty() {
            acked.sort();
            let stored = account.stored.entry(node).or_default();
            acked.iter().for_each(|&root| stored.push(self.block.messages[root as usize].offset()));
        }
        acked.len()
    }

    /// What `node` holds of `roots`, in order, less the tuples that have passed a component that
    /// rejected their root. Without a lineage, they have passed all that `feeds` it.
    pub fn held(
        &self,
        node: NodeId,
        roots: Range<u32>,
        feeds: impl Fn(NodeId) -> bool,
    ) -> Vec<Batch> {
        let rejections = self.rejections(roots.clone()).filter(|(_, r)| r.discards());
        let marks: Vec<&Mark> =
            rejections.map(|(mark, _)| mark).filter(|m| feeds(m.node)).collect();
        let mut batches = Vec::new();
        for (_, batch) in self.held.iter().filter(|(holder, _)| *holder == node) {
            let mut items = batch.items[batch.span(roots.clone())].to_vec();
            if !items.is_empty() && !marks.is_empty() {
                let has_passed = |mark: &&&Mark| {
                    let lineage = batch.lineage.as_ref().filter(|_| mark.node != node);
                    lineage.is_none_or(|lineage| lineage.has_passed(mark.node, mark.stage))
                };
                let rejected: Vec<u32> = marks.iter().filter(has_passed).map(|m| m.root).collect();
                items.retain(|item| rejected.binary_search(&item.root).is_err());
            }
            if !items.is_empty() {
                batches.push(batch.select(items));
            }
        }
        in_order(batches)
    }

    /// Adds what became of `roots` to the account, but for what sinks wrote.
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
        let offset = |mark: &Mark| messages[mark.root as usize].offset();
        self.dropped.sort_unstable();
        let settled = self.dropped.partition_point(|mark| mark.root < roots.end);
        for mark in self.dropped.drain(..settled) {
            account.dropped.entry(mark.node).or_default().push(offset(&mark));
        }
        for (mark, _) in self.rejections(roots) {
            account.rejected.entry(mark.node).or_default().push(offset(mark));
        }
    }
}

/// Weaves replayed roots back in, and puts the tuples of each into the order of their emitting.
pub(super) fn in_order(batches: Vec<Batch>) -> Vec<Batch> {
    let root = |item: Option<&Item>| item.map(|item| item.root);
    let follows = |pair: &[Batch]| {
        let last = root(pair[0].items.last());
        let first = root(pair[1].items.first());
        last < first || (last == first && pair[0].lineage.is_none())
    };
    if batches.windows(2).all(follows) {
        return batches;
    }
    let mut tuples: Vec<(usize, Item)> = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        tuples.extend(batch.items.iter().map(|&item| (index, item)));
    }
    tuples.sort_by_key(|(_, item)| item.root);
    for tree in tuples.chunk_by_mut(|a, b| a.1.root == b.1.root) {
        if tree[0].0 != tree[tree.len() - 1].0 {
            tree.sort_by_cached_key(|&(index, item)| {
                batches[index].lineage.as_ref().map(|lineage| lineage.path(item.record))
            });
        }
    }
    let runs = tuples.chunk_by(|a, b| a.0 == b.0);
    runs.map(|run| batches[run[0].0].select(run.iter().map(|&(_, item)| item).collect())).collect()
}

/// The blocks of one partition that are not settled yet, in order.
#[derive(Default)]
pub(crate) struct Roots {
    slabs: VecDeque<Slab>,
}

impl Roots {
    pub fn push(&mut self, block: Arc<Block>) {
        self.slabs.push_back(Slab {
            block,
            held: Vec::new(),
            seeds: Vec::new(),
            dropped: Vec::new(),
            rejected: BTreeMap::new(),
            lettered: BTreeMap::new(),
            failures: BTreeMap::new(),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.slabs.is_empty()
    }

    /// Each slab with its part of `roots`.
    pub fn parts(&self, roots: Range<u64>) -> impl Iterator<Item = (&Slab, Range<u32>)> {
        let slabs = self.slabs.iter().take_while(move |slab| slab.block.first_root < roots.end);
        slabs.map(move |slab| (slab, slab.block.index(roots.start)..slab.block.index(roots.end)))
    }

    pub fn ticks(&self, node: NodeId) -> usize {
        self.slabs
            .iter()
            .filter(|slab| slab.block.tick.is_some_and(|tick| tick.node == node))
            .count()
    }

    /// The first message at or after a root.
    pub fn first_from(&self, root: u64) -> Option<&Message> {
        let mut blocks = self.slabs.iter().map(|slab| &slab.block).filter(|b| b.tick.is_none());
        blocks.find_map(|block| block.messages.get(block.index(root) as usize))
    }

    /// The slab of a root that is not settled.
    pub fn slab(&mut self, root: u64) -> &mut Slab {
        let index = self.slabs.partition_point(|slab| slab.block.end_root() <= root);
        &mut self.slabs[index]
    }

    /// The offset and the write timestamp that hold once every root below `end` is settled,
    /// where they differ from those of the last settled root.
    pub fn reach(&self, end: u64) -> (Option<i64>, Option<i64>) {
        let mut offset = None;
        let mut write_timestamp = None;
        for Slab { block, .. } in &self.slabs {
            let (settled, rest) = block.messages.split_at(block.index(end) as usize);
            let last = settled.last().filter(|_| block.tick.is_none());
            write_timestamp = last.map(|last| last.write_timestamp()).or(write_timestamp);
            if !rest.is_empty() {
                return (settled.last().map(|last| last.offset() + 1).or(offset), write_timestamp);
            }
            offset = Some(block.end);
        }
        (offset, write_timestamp)
    }

    /// Visits each slab's part of `roots`, and drops the slabs that are then used up.
    pub fn settle(&mut self, roots: Range<u64>, mut visit: impl FnMut(&mut Slab, Range<u32>)) {
        while let Some(slab) = self.slabs.front_mut() {
            visit(slab, slab.block.index(roots.start)..slab.block.index(roots.end));
            if slab.block.end_root() > roots.end {
                let end = slab.block.index(roots.end);
                let is_needed =
                    |batch: &Batch| batch.items.last().is_some_and(|item| item.root >= end);
                slab.held.retain(|(_, batch)| is_needed(batch));
                slab.seeds.retain(|(_, batch)| is_needed(batch));
                break;
            }
            self.slabs.pop_front();
        }
    }
}
