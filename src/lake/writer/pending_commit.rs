//! All that one topic has settled since its last roll. One commit covers it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Shared, try_join_all};
use xxhash_rust::xxh3::xxh3_64;

use super::encoded_lines::{EncodedLines, LineTarget};
use super::roll_scheduler::RollSlot;
use super::staged_file::{CHUNK, StagedFile};
use crate::base::scheduler::Sender;
use crate::base::{Error, Result};
use crate::engine::coordinator::commit::WriterIdentity;
use crate::engine::coordinator::{CoordinatorEvent, WorkerResources};
use crate::engine::partition::SettledRecords;
use crate::lake::encoders::format::RowSchema;
use crate::lake::ledger::{FileRecord, OffsetRun};
use crate::lake::spec::FileSpec;
use crate::tracking::{NodeId, OffsetAccount, Position};
use crate::tuple::batch::{Batch, Item};

/// How long positions wait for a commit when there is no file sink.
const AGE_WITHOUT_LEDGER: Duration = Duration::from_secs(1);
/// The same when there is a ledger, but every record was dropped.
const AGE_WITHOUT_FILES: Duration = Duration::from_secs(5);
/// What an open file and its place in the commit cost, besides its buffers.
const FILE_OVERHEAD: usize = 1024;

/// How far one partition has come.
pub(crate) struct PartitionAdvance {
    pub from: i64,
    pub to: Position,
    pub account: OffsetAccount,
    /// By sink that marks its folders, the earliest time among its lines.
    pub earliest_ms: BTreeMap<NodeId, i64>,
}

/// The publishing of one cut, as another topic waits for it.
pub(crate) struct Publication {
    topic: Sender<CoordinatorEvent>,
    done: Shared<oneshot::Receiver<()>>,
}

pub(crate) struct PendingCommit {
    commons: Arc<WorkerResources>,
    topic: Arc<str>,
    writer: WriterIdentity,
    /// How many files the writer has begun.
    files_so_far: u64,
    files: Vec<StagedFile>,
    /// By sink and folder, the indexes of its files. The last takes new lines, unless their schema
    /// does not go with its own.
    current: BTreeMap<NodeId, BTreeMap<String, Vec<usize>>>,
    spans: BTreeMap<i32, PartitionAdvance>,
    /// When it rolls if it gets no file.
    bare_due: Option<RollSlot>,
    /// When the first file comes of age.
    files_due: Option<RollSlot>,
    /// The share of `roll_age` by which it rolls early.
    haste: f64,
    /// Senders who wait for a commit make it come sooner.
    longest_age: Duration,
    memory: usize,
    declared: Declared,
    full: bool,
    is_hurried: bool,
    /// Set once another topic waits for this cut.
    awaited: Option<(oneshot::Sender<()>, Arc<Publication>)>,
    /// Cuts of other topics, with lines that are anchored to roots of this one.
    leaders: Vec<Arc<Publication>>,
}

/// What the worker's count of all cuts' memory has of one.
struct Declared(Arc<AtomicUsize>, usize);

impl Declared {
    /// Gives the new count.
    fn set(&mut self, bytes: usize) -> usize {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.1, bytes));
        self.0.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

impl Drop for Declared {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl PendingCommit {
    pub fn new(commons: Arc<WorkerResources>, topic: Arc<str>) -> Self {
        let topology = &commons.engine.topology;
        let has_waiting_senders =
            topology.reader_of(&topic).is_some_and(|spout| topology.has_waiting_senders(spout));
        Self {
            declared: Declared(commons.file_memory.clone(), 0),
            longest_age: if has_waiting_senders { AGE_WITHOUT_LEDGER } else { Duration::MAX },
            commons,
            topic,
            writer: WriterIdentity::default(),
            files_so_far: 0,
            files: Vec::new(),
            current: BTreeMap::new(),
            spans: BTreeMap::new(),
            bare_due: None,
            files_due: None,
            haste: 0.0,
            memory: 0,
            full: false,
            is_hurried: false,
            awaited: None,
            leaders: Vec::new(),
        }
    }

    /// The workers that share a topic all claim at a rebalance, and would go on rolling together.
    pub fn set_writer(&mut self, writer: WriterIdentity, shares_topic: bool) {
        self.haste =
            if shares_topic { (xxh3_64(writer.id.as_bytes()) % 500) as f64 / 1000.0 } else { 0.0 };
        self.writer = writer;
        self.files_so_far = 0;
    }

    /// Leaves an empty cut of the same writer.
    pub fn take(&mut self) -> Self {
        let mut next = Self::new(self.commons.clone(), self.topic.clone());
        next.writer = self.writer.clone();
        next.files_so_far = self.files_so_far;
        std::mem::replace(self, next)
    }

    /// When it should roll. `None` if there is nothing to commit.
    pub fn due(&self) -> Option<Duration> {
        let due = self.files_due.as_ref().or(self.bare_due.as_ref()).map(|booking| booking.time);
        due.map(|due| if self.is_hurried { Duration::ZERO } else { due })
    }

    pub fn publication(&mut self, topic: &Sender<CoordinatorEvent>) -> Arc<Publication> {
        let (_, publication) = self.awaited.get_or_insert_with(|| {
            let (sender, done) = oneshot::channel();
            (sender, Arc::new(Publication { topic: topic.clone(), done: done.shared() }))
        });
        publication.clone()
    }

    /// Makes it due, unless it is empty or another cut is meant.
    pub fn hurry(&mut self, meant: Option<&Arc<Publication>>) {
        let is_this = |meant| self.awaited.as_ref().is_some_and(|(_, own)| Arc::ptr_eq(own, meant));
        self.is_hurried |= self.due().is_some() && meant.is_none_or(is_this);
    }

    pub fn follow(&mut self, leader: Arc<Publication>) {
        if !self.leaders.iter().any(|known| Arc::ptr_eq(known, &leader)) {
            self.leaders.push(leader);
        }
    }

    /// Has the cuts that must come first published, and waits for that.
    pub async fn await_leaders(&mut self) -> Result<()> {
        for leader in std::mem::take(&mut self.leaders) {
            leader.topic.send(CoordinatorEvent::Roll(Some(leader.clone())));
            let lost = |_| Error::unavailable("lines that it shares with another topic were lost");
            leader.done.clone().await.map_err(lost)?;
        }
        Ok(())
    }

    /// To be sent on once the files are published.
    pub fn take_waiters(&mut self) -> Option<oneshot::Sender<()>> {
        self.awaited.take().map(|(sender, _)| sender)
    }

    /// Whether a file has reached its size, or the buffers their limit.
    pub fn is_full(&self) -> bool {
        self.full
    }

    /// Writes settled roots that begin at the offset `from`.
    pub async fn add(&mut self, from: i64, settled: SettledRecords) -> Result<()> {
        let engine = self.commons.engine.clone();

        self.memory += settled.account.bytes();
        let span = self.spans.entry(settled.partition).or_insert_with(|| PartitionAdvance {
            from,
            to: settled.position,
            account: OffsetAccount::default(),
            earliest_ms: BTreeMap::new(),
        });
        span.to = settled.position;
        span.account.append(settled.account);

        let mut ahead: BTreeMap<NodeId, u64> = BTreeMap::new();
        for (node, batch) in &settled.lines {
            let lines = batch.records::<EncodedLines>();
            let lengths = batch.items.iter().map(|item| lines.get(item.record).1.len() as u64);
            *ahead.entry(*node).or_default() += lengths.sum::<u64>();
            if let Some(time) =
                batch.items.iter().map_while(|item| lines.time_ms(item.record)).min()
            {
                let earliest = span.earliest_ms.entry(*node).or_insert(time);
                *earliest = time.min(*earliest);
            }
        }
        for (node, batch) in settled.lines {
            if let Some(spec) = engine.topology.nodes[node].file_spec() {
                let _working = engine.live.work(node);
                self.write(node, spec, &batch, ahead.entry(node).or_default()).await?;
            }
        }
        if self.due().is_none() {
            let ages = engine.topology.file_sinks().map(|(_, spec)| spec.roll_age);
            let age = ages.min().map_or(AGE_WITHOUT_LEDGER, |age| age.min(AGE_WITHOUT_FILES));
            self.bare_due =
                Some(self.commons.rota.book(engine.scheduler.now(), age.min(self.longest_age)));
        }
        self.relieve_memory().await
    }

    /// `ahead` is the bytes that this sink still gets before the next chance to roll.
    async fn write(
        &mut self,
        node: NodeId,
        spec: &FileSpec,
        batch: &Batch,
        ahead: &mut u64,
    ) -> Result<()> {
        let offset = |item: &Item| batch.block.offset_of(item.root).unwrap_or(OffsetRun::TICKS);
        if let Some((target, text)) = EncodedLines::whole(batch)
            && let Some(file) =
                self.current_file(node, &target.folder, None).map(|index| &mut self.files[index])
            && file.takes_whole(text.len())
            && file.size() + (text.len() as u64) < spec.roll_size
        {
            let before = file.memory();
            let offsets = batch.items.iter().map(offset);
            *ahead -= text.len() as u64;
            file.note_times(target.times);
            file.append_whole(&self.commons, text, batch.block.partition, offsets).await?;
            self.memory = self.memory + file.memory() - before;
            return Ok(());
        }
        let lines = batch.records::<EncodedLines>();
        let mut last: Option<(&LineTarget, usize)> = None;
        for item in &batch.items {
            let (target, line) = lines.get(item.record);
            let mut index = match last {
                Some((same, index)) if std::ptr::eq(same, target) => Some(index),
                _ => self.current_file(node, &target.folder, target.schema.as_ref()),
            };
            // A roll can only fall after these roots. Until then a full file may run over by
            // half, which is better than a tiny file beside it.
            index.take_if(|&mut index| {
                let file = &self.files[index];
                file.size() >= spec.roll_size && file.expected(*ahead) > spec.roll_size / 2
            });
            let index = match index {
                Some(index) => index,
                None => self.begin_file(node, spec, target, lines.time_ms(item.record))?,
            };
            let file = &mut self.files[index];
            if last
                .replace((target, index))
                .is_none_or(|(known, at)| !std::ptr::eq(known, target) || at != index)
            {
                file.note_times(target.times);
            }
            let before = file.memory();
            if file.append(line, batch.block.partition, offset(item)) {
                file.flush(&self.commons).await?;
            }
            self.memory = self.memory + file.memory() - before;
            self.full |= file.size() >= spec.roll_size;
            *ahead -= line.len() as u64;
        }
        Ok(())
    }

    fn current_file(
        &mut self,
        node: NodeId,
        folder: &str,
        schema: Option<&RowSchema>,
    ) -> Option<usize> {
        let mut open = self.current.get(&node)?.get(folder)?.iter().copied();
        open.rfind(|&index| self.files[index].admit(schema))
    }

    fn begin_file(
        &mut self,
        node: NodeId,
        spec: &FileSpec,
        LineTarget { folder, schema, .. }: &LineTarget,
        time_ms: Option<i64>,
    ) -> Result<usize> {
        self.files_so_far += 1;
        let commons = &self.commons;
        let number = self.files_so_far;
        let mut file =
            StagedFile::new(commons, &self.topic, &self.writer, number, node, spec, folder)?;
        if !file.admit(schema.as_ref()) {
            return Err(Error::fatal("a new file has refused its first row"));
        }
        if let Some((rule, time_ms)) = spec.completeness.as_ref().zip(time_ms) {
            file.note_time(rule, time_ms, commons.engine.scheduler.wall_ms());
        }
        let now = commons.engine.scheduler.now();
        let age = spec.roll_age.min(self.longest_age);
        if self.files_due.as_ref().is_none_or(|booking| now.saturating_add(age) < booking.time) {
            self.bare_due = None;
            self.files_due = Some(commons.rota.book(now, age - age.mul_f64(self.haste)));
        }
        self.memory += FILE_OVERHEAD;
        self.current
            .entry(node)
            .or_default()
            .entry(folder.to_string())
            .or_default()
            .push(self.files.len());
        self.files.push(file);
        Ok(self.files.len() - 1)
    }

    /// Past its share of memory, a cut uploads what is worth it. If that does not help, it rolls.
    async fn relieve_memory(&mut self) -> Result<()> {
        // Half is for the cut that may still be rolling.
        let half = self.commons.engine.options.memory_quarter() / 2;
        let share = half / self.commons.rota.topics();
        // Topics are uneven, so one may have more for as long as the others leave it.
        if self.declared.set(self.memory) <= half || self.memory <= share {
            return Ok(());
        }
        for file in &mut self.files {
            if file.is_uploading() || file.memory() >= CHUNK / 4 {
                self.memory -= file.memory();
                file.relieve(&self.commons).await?;
                self.memory += file.memory();
            }
        }
        self.full |= self.declared.set(self.memory) > half * 3 / 4 && self.memory > share * 3 / 4;
        Ok(())
    }

    /// Makes every file durable under its staged name.
    pub async fn close(self) -> Result<(BTreeMap<i32, PartitionAdvance>, Vec<FileRecord>)> {
        let files = try_join_all(self.files.into_iter().map(|file| file.close(&self.commons)));
        Ok((self.spans, files.await?))
    }
}
