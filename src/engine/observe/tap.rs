//! Remembers the latest batches of each stream, from which the UI and the `tap` command take their
//! samples. Only a worker that serves HTTP remembers any.
//!
//! A partition task only leaves a reference to each batch here. Readers inspect the records on
//! another thread, and hide masked values themselves. The tuples of a stream are numbered, so that
//! a reader can go on where it stopped.
//!
//! A remembered batch is not charged to its partition, so it cannot pause the partition. The limits
//! below apply instead of `worker.memory`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::base::scheduler::Scheduler;
use crate::records::avro::Avro;
use crate::records::json::Json;
use crate::topology::{TapSerializers, Topology};
use crate::tracking::NodeId;
use crate::tuple::Message;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::emitted::Port;

/// The most memory that the batches of one stream keep in use. A batch that is larger by itself is
/// remembered only while a [`Tap`] is open.
const MAX_STREAM_BYTES: usize = 2 << 20;
/// The memory that all streams share equally. A stream keeps its latest batch even beyond its share.
const MAX_WORKER_BYTES: usize = 16 << 20;
/// What the structures of one batch take, whatever its size.
const BATCH_OVERHEAD: usize = 512;
/// What a record takes apart from its text. This is also the estimate for a record of a user's type.
const RECORD_OVERHEAD: usize = 128;

/// A component, and one of its outputs.
pub(crate) type StreamId = (NodeId, Port);

/// The recent batches of all streams of a worker.
#[derive(Default)]
pub(crate) struct Taps {
    /// Unset in a worker that nobody can ask for samples.
    watched: OnceLock<WatchedStreams>,
}

struct WatchedStreams {
    streams: BTreeMap<StreamId, Arc<Mutex<StreamMemory>>>,
    serializers: TapSerializers,
}

/// The latest batches of one stream.
#[derive(Default)]
struct StreamMemory {
    /// Oldest first.
    entries: VecDeque<MemoryEntry>,
    /// The sum of the entries' bytes.
    bytes: usize,
    /// The stream's part of [`MAX_WORKER_BYTES`].
    share: usize,
    /// The number of the stream's next tuple.
    end: u64,
    open_taps: usize,
}

struct MemoryEntry {
    recent: Arc<RecentBatch>,
    /// The memory of the batch's block. 0 if the next entry has the same block, and counts it.
    block_bytes: usize,
    record_bytes: usize,
}

/// A batch that has passed through a stream.
pub(crate) struct RecentBatch {
    pub batch: Batch,
    /// The numbers of the batch's tuples within the stream.
    pub numbers: Range<u64>,
    /// When the batch passed, in milliseconds since the epoch.
    pub seen_ms: i64,
}

/// A reader of one stream's recent batches.
pub(crate) struct Tap {
    memory: Arc<Mutex<StreamMemory>>,
}

impl Taps {
    /// Starts to remember the batches of every stream of `topology`.
    pub fn watch(&self, topology: &Topology) {
        let nodes = topology.nodes.iter().enumerate();
        let ids = Vec::from_iter(
            nodes.flat_map(|(id, node)| node.outputs.iter().map(move |output| (id, output.port))),
        );
        let share = MAX_STREAM_BYTES.min(MAX_WORKER_BYTES / ids.len().max(1));
        let new_memory = || Arc::new(Mutex::new(StreamMemory { share, ..StreamMemory::default() }));
        self.watched.get_or_init(|| WatchedStreams {
            streams: ids.into_iter().map(|id| (id, new_memory())).collect(),
            serializers: topology.tap_serializers.clone(),
        });
    }

    /// Returns `None` if the stream is not watched.
    pub fn open(&self, stream: StreamId) -> Option<Tap> {
        let memory = self.watched.get()?.streams.get(&stream)?.clone();
        memory.lock().open_taps += 1;
        Some(Tap { memory })
    }

    /// Remembers a batch of a stream, if the worker is watched.
    #[inline]
    pub(crate) fn offer(&self, stream: StreamId, batch: &Batch, scheduler: &Scheduler) {
        if let Some(watched) = self.watched.get()
            && !batch.items.is_empty()
        {
            watched.remember(stream, batch, scheduler.wall_ms());
        }
    }
}

impl WatchedStreams {
    fn remember(&self, stream: StreamId, batch: &Batch, now_ms: i64) {
        let Some(memory) = self.streams.get(&stream) else { return };
        let mut kept = batch.detached();
        let mut record_bytes = BATCH_OVERHEAD + batch.items.len() * size_of::<Item>();
        if self.serializers.can_show(batch) {
            record_bytes += estimate_record_bytes(batch);
        } else if !batch.records.is::<Vec<Message>>() {
            // Samples of such records show their messages, so the records need not stay in memory.
            kept.records = Arc::new(());
        }
        memory.lock().push(kept, record_bytes, now_ms);
    }
}

impl StreamMemory {
    fn push(&mut self, batch: Batch, record_bytes: usize, seen_ms: i64) {
        let numbers = self.end..self.end + batch.items.len() as u64;
        self.end = numbers.end;
        let block_bytes = estimate_block_bytes(&batch);
        if block_bytes + record_bytes > MAX_STREAM_BYTES && self.open_taps == 0 {
            return;
        }

        if let Some(last) = self.entries.back_mut()
            && Arc::ptr_eq(&last.recent.batch.block.messages, &batch.block.messages)
        {
            self.bytes -= std::mem::take(&mut last.block_bytes);
        }
        let recent = Arc::new(RecentBatch { batch, numbers, seen_ms });
        self.entries.push_back(MemoryEntry { recent, block_bytes, record_bytes });
        self.bytes += block_bytes + record_bytes;
        self.forget_oldest();
    }

    /// Forgets batches until the rest is within the limits.
    fn forget_oldest(&mut self) {
        while self.is_over_limit()
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.block_bytes + oldest.record_bytes;
        }
    }

    fn is_over_limit(&self) -> bool {
        match self.entries.len() {
            1 => self.bytes > MAX_STREAM_BYTES && self.open_taps == 0,
            _ => self.bytes > self.share,
        }
    }
}

impl Tap {
    /// Returns the number of the stream's next tuple.
    pub fn end(&self) -> u64 {
        self.memory.lock().end
    }

    /// Returns the remembered batches that have a tuple numbered `start` or higher, oldest first.
    pub fn batches_from(&self, start: u64) -> Vec<Arc<RecentBatch>> {
        let memory = self.memory.lock();
        let first = memory.entries.partition_point(|entry| entry.recent.numbers.end <= start);
        memory.entries.range(first..).map(|entry| entry.recent.clone()).collect()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut memory = self.memory.lock();
        memory.open_taps -= 1;
        memory.forget_oldest();
    }
}

/// Returns the memory of a batch's whole block, which even one tuple keeps in use.
fn estimate_block_bytes(batch: &Batch) -> usize {
    let block = &batch.block;
    let lists = if block.origins.is_some() { 2 } else { 1 };
    let buffer = block.messages.first().map_or(0, Message::block_size);
    buffer + lists * block.messages.len() * size_of::<Message>()
}

/// Estimates the memory of a batch's records from the first of them, since measuring all would be
/// work for each record. The charge of a bolt that has expanded its input is a lower limit.
fn estimate_record_bytes(batch: &Batch) -> usize {
    fn of<T: 'static>(batch: &Batch, text_bytes: fn(&T) -> usize) -> Option<usize> {
        let records = batch.records.downcast_ref::<Vec<T>>()?;
        Some(records.len() * (RECORD_OVERHEAD + text_bytes(records.first()?)))
    }
    let estimate = of(batch, |json: &Json| json.as_bytes().len())
        .or_else(|| of(batch, |avro: &Avro| avro.bytes.len()))
        .or_else(|| of(batch, String::capacity))
        .unwrap_or(batch.items.len() * RECORD_OVERHEAD);
    estimate.max(batch.charge.as_ref().map_or(0, |charge| charge.bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuple::batch::Block;

    /// Returns a batch of one tuple, over a block of its own.
    fn batch() -> Batch {
        let messages = Arc::new(Message::tick("bolt", 0, 0, 0));
        let block = Block {
            topic: "topic".into(),
            partition: 0,
            first_root: 0,
            messages: messages.clone(),
            origins: None,
            end: 1,
            tick: None,
            attempts: Mutex::default(),
            _charge: None,
        };
        Batch {
            block: Arc::new(block),
            stage: 0,
            records: messages,
            items: vec![Item::new(0, 0, 0)],
            lineage: None,
            charge: None,
        }
    }

    fn numbers(memory: &Mutex<StreamMemory>) -> Vec<u64> {
        memory.lock().entries.iter().map(|entry| entry.recent.numbers.start).collect()
    }

    #[test]
    fn a_stream_keeps_its_share_and_a_huge_batch_only_while_it_is_tapped() {
        let memory = Arc::new(Mutex::new(StreamMemory { share: 2500, ..StreamMemory::default() }));
        let push = |record_bytes| memory.lock().push(batch(), record_bytes, 0);
        (0..5).for_each(|_| push(1000));
        assert_eq!(numbers(&memory), [3, 4]);
        push(MAX_STREAM_BYTES);
        assert_eq!(numbers(&memory), [3, 4]);
        push(5000);
        assert_eq!(numbers(&memory), [6]);

        memory.lock().open_taps += 1;
        let tap = Tap { memory: memory.clone() };
        push(MAX_STREAM_BYTES);
        assert_eq!([7, 8].map(|start| tap.batches_from(start).len()), [1, 0]);
        drop(tap);
        assert_eq!(memory.lock().bytes, 0);
    }
}
