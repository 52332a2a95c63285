//! Tuples move in batches, so that none needs an allocation, a lock or a dynamic call of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lineage::{Lineage, LineageStep};
use super::memory::MemoryCharge;
use super::{Message, Record, Tuple};

/// Consecutive messages of one partition. Each is the root of a tuple tree.
pub(crate) struct Block {
    pub topic: Arc<str>,
    pub partition: i32,
    /// Its lane numbers roots from 0 without holes, unlike offsets.
    pub first_root: u64,
    pub messages: Arc<Vec<Message>>,
    /// Set in the topic of a repartition.
    pub origins: Option<UpstreamOrigins>,
    /// The position after this block, which may lie past a hole.
    pub end: i64,
    /// Set if its one message stands for a tick of the clock.
    pub tick: Option<Tick>,
    /// By stage and root, the present attempt of the trees that have failed.
    pub attempts: Mutex<BTreeMap<(usize, u32), u32>>,
    pub _charge: Option<MemoryCharge>,
}

/// The messages of a block as components see them: as they were before the repartition.
#[derive(Clone)]
pub(crate) struct UpstreamOrigins {
    pub messages: Arc<Vec<Message>>,
    /// By message, its topic and partition.
    pub places: Vec<(Arc<str>, i32)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tick {
    /// The bolt that it is for.
    pub node: usize,
    /// Counts the bolt's periods since the worker began. The last tick of a partition has none.
    pub number: Option<u64>,
    /// Whether the partition was just found to have nothing more to read.
    pub is_idle: bool,
    /// The write timestamp of the record before it.
    pub record_time: i64,
}

impl Block {
    #[inline]
    pub fn end_root(&self) -> u64 {
        self.first_root + self.messages.len() as u64
    }

    /// The number of the root at `index` in this block.
    #[inline]
    pub fn root(&self, index: u32) -> u64 {
        self.first_root + u64::from(index)
    }

    /// The offset to blame if a call for this root hangs or crashes. A tick has none.
    #[inline]
    pub fn offset_of(&self, root: u32) -> Option<i64> {
        self.tick.is_none().then(|| self.messages[root as usize].offset())
    }

    /// Its messages as components see them.
    #[inline]
    pub fn visible_messages(&self) -> &Arc<Vec<Message>> {
        self.origins.as_ref().map_or(&self.messages, |origins| &origins.messages)
    }

    /// The topic and the partition that components see.
    #[inline]
    pub fn origin_of(&self, root: u32) -> (&Arc<str>, i32) {
        match &self.origins {
            Some(origins) => (&origins.places[root as usize].0, origins.places[root as usize].1),
            None => (&self.topic, self.partition),
        }
    }

    /// What the charge for so many of its messages has set aside for one parsed or encoded copy.
    pub fn prepaid_copy(&self, messages: u32) -> usize {
        let bytes = self.messages.first().map_or(0, Message::block_size);
        messages as usize * (bytes / self.messages.len().max(1) + 192)
    }

    /// Where `root` is in this block, or the nearer end of the block.
    pub fn index(&self, root: u64) -> u32 {
        (root.clamp(self.first_root, self.end_root()) - self.first_root) as u32
    }
}

/// One tuple of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    /// The index of its root in the block.
    pub root: u32,
    /// The index of its record in the batch's records.
    pub record: u32,
    pub attempt: u32,
}

/// Tuples whose roots are in one block, sorted by root.
#[derive(Clone)]
pub(crate) struct Batch {
    pub block: Arc<Block>,
    /// Which of a root's trees the tuples belong to: 0 is the spout's, and each stateful bolt
    /// starts another.
    pub stage: usize,
    /// Usually a `Vec` of the stream's type, shared by all batches that select from it.
    pub records: Arc<dyn Any + Send + Sync>,
    pub items: Vec<Item>,
    /// Kept only in topologies whose tuples can overtake one another.
    pub lineage: Option<Arc<Lineage>>,
    /// For the memory of its records, where that is more than their messages were charged.
    pub charge: Option<Arc<MemoryCharge>>,
}

impl Batch {
    /// Other tuples over the same records.
    pub fn select(&self, items: Vec<Item>) -> Self {
        let block = self.block.clone();
        let records = self.records.clone();
        Self {
            block,
            stage: self.stage,
            records,
            items,
            lineage: self.lineage.clone(),
            charge: self.charge.clone(),
        }
    }

    /// A copy that does not count against its partition's memory, and so holds nothing up.
    pub fn detached(&self) -> Self {
        let Block { topic, partition, first_root, messages, origins, end, tick, .. } = &*self.block;
        let block = Block {
            topic: topic.clone(),
            partition: *partition,
            first_root: *first_root,
            messages: messages.clone(),
            origins: origins.clone(),
            end: *end,
            tick: *tick,
            attempts: Mutex::default(),
            _charge: None,
        };
        Self { block: Arc::new(block), lineage: None, charge: None, ..self.clone() }
    }

    /// The same, as the output of a bolt that lets them through.
    pub fn pass_through(&self, step: LineageStep, items: Vec<Item>) -> Self {
        let lineage = self.lineage.as_ref().map(|parent| Lineage::passing(parent, step));
        Self { lineage, ..self.select(items) }
    }

    /// Whether the items of `later` could be appended to these.
    pub fn is_continued_by(&self, later: &Self) -> bool {
        let lineage = |batch: &Self| batch.lineage.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.block, &later.block)
            && Arc::ptr_eq(&self.records, &later.records)
            && (self.stage, lineage(self)) == (later.stage, lineage(later))
            && self.items.last().map(|item| item.root) <= later.items.first().map(|item| item.root)
    }

    /// Whether this is the tick itself on its way to `node`, and not something that it caused.
    pub fn is_tick_for(&self, node: usize) -> bool {
        self.block.tick.is_some_and(|tick| tick.node == node)
    }

    /// Whether it holds tombstones on their way to a sink. Such a batch has nothing else.
    pub fn has_tombstones(&self) -> bool {
        self.items
            .first()
            .is_some_and(|item| self.block.messages[item.root as usize].is_tombstone())
    }

    pub fn records<R: Any>(&self) -> &R {
        self.records.downcast_ref().expect("the builder connects only streams of matching types")
    }

    /// Gives the tuple of each item, checking the records' type once.
    pub fn tuples<'a, T: Record>(&'a self) -> impl Fn(Item) -> Tuple<'a, T> {
        let records = self.records::<Vec<T>>();
        move |item| Tuple::new(&records[item.record as usize], &self.block, item.root)
    }

    /// The part of `items` whose roots are in `roots`.
    pub fn span(&self, roots: std::ops::Range<u32>) -> std::ops::Range<usize> {
        let before = |root| self.items.partition_point(|item| item.root < root);
        before(roots.start)..before(roots.end)
    }
}
