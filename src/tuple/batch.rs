//! Blocks of messages and batches of tuples: the units in which data moves through the engine.
//!
//! A feed copies messages into a [`Block`], and a partition task makes a block of its own for each
//! tick. The partition task then passes a [`Batch`] over that block from bolt to bolt. Working on
//! whole batches means that no tuple needs an allocation, a lock or a dynamic call of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lineage::{Lineage, LineageStep};
use super::memory::MemoryCharge;
use super::{Message, Record, Tuple};

/// Consecutive messages of one partition. Each message is the root of a tuple tree, which consists
/// of all tuples that derive from it.
pub(crate) struct Block {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The root number of the first message. A partition task numbers its roots from 0 without
    /// holes, unlike offsets.
    pub first_root: u64,
    /// The messages as they were read from `topic`.
    pub messages: Arc<Vec<Message>>,
    /// The messages' original form, if they were forwarded here from other topics.
    pub origins: Option<UpstreamOrigins>,
    /// The next offset to read after this block. There may be a hole between the last message and
    /// this offset.
    pub end: i64,
    /// Set if the block's only message represents a tick of the clock.
    pub tick: Option<Tick>,
    /// The current attempt of each tree that has failed, by [stage](Batch::stage) and root index.
    pub attempts: Mutex<BTreeMap<(usize, u32), u32>>,
    /// Returns the block's memory to its partition's budget when the block is dropped.
    pub _charge: Option<MemoryCharge>,
}

/// The messages of a block as the first spout read them, before a repartition forwarded them.
/// Components see these, while commits use the block's own offsets.
#[derive(Clone)]
pub(crate) struct UpstreamOrigins {
    pub messages: Arc<Vec<Message>>,
    /// The original topic and partition of each message.
    pub topic_partitions: Vec<(Arc<str>, i32)>,
}

/// A timer event for one bolt. It travels as a root of its own, so that what it emits is tracked
/// like any other tuple.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    /// The bolt that the tick is for.
    pub node: usize,
    /// How many of the bolt's periods have passed since the worker started. `None` marks the final
    /// tick, at the end of the partition's input.
    pub number: Option<u64>,
    /// Whether the partition was just found to have nothing more to read.
    pub is_idle: bool,
    /// The write timestamp of the record before the tick, in microseconds.
    pub record_time: i64,
}

impl Block {
    /// Returns the root number after the block's last.
    #[inline]
    pub fn end_root(&self) -> u64 {
        self.first_root + self.messages.len() as u64
    }

    /// Returns the root number of the message at `index`.
    #[inline]
    pub fn root(&self, index: u32) -> u64 {
        self.first_root + u64::from(index)
    }

    /// Returns the offset of the message at index `root`, or `None` for a tick. The call tracker
    /// blames this offset if a call hangs or crashes.
    #[inline]
    pub fn offset_of(&self, root: u32) -> Option<i64> {
        self.tick.is_none().then(|| self.messages[root as usize].offset())
    }

    /// Returns the messages as components see them: in their original form, if they were forwarded.
    #[inline]
    pub fn visible_messages(&self) -> &Arc<Vec<Message>> {
        self.origins.as_ref().map_or(&self.messages, |origins| &origins.messages)
    }

    /// Returns the topic and the partition that components see for the message at index `root`.
    #[inline]
    pub fn origin_of(&self, root: u32) -> (&Arc<str>, i32) {
        match &self.origins {
            Some(origins) => {
                let (topic, partition) = &origins.topic_partitions[root as usize];
                (topic, *partition)
            }
            None => (&self.topic, self.partition),
        }
    }

    /// Returns how many bytes the block's memory charge already includes for one parsed or encoded
    /// copy of this many messages.
    pub fn prepaid_copy(&self, messages: u32) -> usize {
        let bytes = self.messages.first().map_or(0, Message::block_size);
        messages as usize * (bytes / self.messages.len().max(1) + 192)
    }

    /// Converts a root number into an index in this block. A root outside the block is clamped to
    /// the nearer end.
    pub fn index(&self, root: u64) -> u32 {
        (root.clamp(self.first_root, self.end_root()) - self.first_root) as u32
    }
}

/// One of several records that a parser found in a message. A reject of an element leaves the
/// message's other elements alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Element {
    /// The element's place in its message, counted from 1.
    pub number: NonZeroU32,
    /// How many elements the message has.
    pub of: u32,
}

impl Element {
    /// Returns the element at `index`, counted from 0.
    pub fn at(index: u32, of: u32) -> Self {
        Self { number: NonZeroU32::MIN.saturating_add(index), of }
    }
}

/// One tuple of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    /// The index of the tuple's root message in the block.
    pub root: u32,
    /// The index of the tuple's record in [`Batch::records`].
    pub record: u32,
    /// Which attempt at its tree the tuple belongs to. A replay starts a new attempt.
    pub attempt: u32,
    /// The element that the tuple derives from, if its message was split into elements.
    pub element: Option<Element>,
}

impl Item {
    /// Returns the item of a tuple that stands for its whole message.
    #[inline]
    pub fn new(root: u32, record: u32, attempt: u32) -> Self {
        Self { root, record, attempt, element: None }
    }

    /// Returns the number of the tuple's element, if it has one.
    #[inline]
    pub fn element_number(self) -> Option<NonZeroU32> {
        self.element.map(|element| element.number)
    }

    /// Returns whether both tuples derive from elements of the same message.
    #[inline]
    pub fn is_sibling_of(self, other: Self) -> bool {
        self.root == other.root && self.element.is_some() && other.element.is_some()
    }
}

/// Tuples whose roots are in one block, sorted by root.
#[derive(Clone)]
pub(crate) struct Batch {
    pub block: Arc<Block>,
    /// Which of a root's trees the tuples belong to. Stage 0 starts at the spout, and the output of
    /// each stateful bolt starts another stage.
    pub stage: usize,
    /// Usually a `Vec` of the stream's record type. All batches that select from it share it.
    pub records: Arc<dyn Any + Send + Sync>,
    pub items: Vec<Item>,
    /// The path that the records took. Kept only in topologies whose tuples can overtake one
    /// another.
    pub lineage: Option<Arc<Lineage>>,
    /// Accounts for the records' memory, where that exceeds what their messages were charged.
    pub charge: Option<Arc<MemoryCharge>>,
}

impl Batch {
    /// Returns a batch with other items over the same records.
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

    /// Returns a copy that does not count against its partition's memory, so that keeping it cannot
    /// pause the partition.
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

    /// Returns `items` as the output of a bolt that forwards records unchanged, such as a filter.
    pub fn pass_through(&self, step: LineageStep, items: Vec<Item>) -> Self {
        let lineage = self.lineage.as_ref().map(|parent| Lineage::passing(parent, step));
        Self { lineage, ..self.select(items) }
    }

    /// Returns whether the items of `later` could be appended to this batch's items.
    pub fn is_continued_by(&self, later: &Self) -> bool {
        let lineage = |batch: &Self| batch.lineage.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.block, &later.block)
            && Arc::ptr_eq(&self.records, &later.records)
            && self.stage == later.stage
            && lineage(self) == lineage(later)
            && self.items.last().map(|item| item.root) <= later.items.first().map(|item| item.root)
    }

    /// Returns whether this batch is a tick addressed to `node`. Tuples that another bolt emitted
    /// on its tick are not.
    pub fn is_tick_for(&self, node: usize) -> bool {
        self.block.tick.is_some_and(|tick| tick.node == node)
    }

    /// Returns whether the batch holds tombstones on their way to a sink. Tombstones are never
    /// mixed with other tuples, so the first item decides. A record that an archive has made of a
    /// tombstone does not count.
    pub fn has_tombstones(&self) -> bool {
        self.items
            .first()
            .is_some_and(|item| self.block.messages[item.root as usize].is_tombstone())
            && self.holds_raw_messages()
    }

    /// Returns whether the records are messages, and not what a bolt has made of them.
    pub fn holds_raw_messages(&self) -> bool {
        self.records.is::<Vec<Message>>()
    }

    /// Returns the records as their real type. Panics if that is not `R`.
    pub fn records<R: Any>(&self) -> &R {
        self.records.downcast_ref().expect("the builder connects only streams of matching types")
    }

    /// Returns a function from an item to its tuple. The records' type is checked only once, here.
    pub fn tuples<'a, T: Record>(&'a self) -> impl Fn(Item) -> Tuple<'a, T> {
        let records = self.records::<Vec<T>>();
        move |item| Tuple::of_item(&records[item.record as usize], &self.block, item)
    }

    /// Returns the range of `items` whose root indexes are in `roots`.
    pub fn span(&self, roots: std::ops::Range<u32>) -> std::ops::Range<usize> {
        let before = |root| self.items.partition_point(|item| item.root < root);
        before(roots.start)..before(roots.end)
    }
}
