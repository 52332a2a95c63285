//! One staged file. It grows in memory, and takes a connection or a descriptor only once it is
//! large or is closed, so thousands can be open at once.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::base::scheduler::{Sender, Task, mailbox};
use crate::base::{Error, Result};
use crate::engine::coordinator::WorkerResources;
use crate::engine::coordinator::commit::WriterIdentity;
use crate::lake::encoders::format::{BufferedSize, FileEncoder, RowSchema};
use crate::lake::encoders::jsonl::Compression;
use crate::lake::ledger::{FileRecord, OffsetRun, TimeFolder};
use crate::lake::spec::{Completeness, FileSpec};
use crate::stores::{Multipart, STAGED, Store};
use crate::tracking::NodeId;

/// Lines are uploaded in pieces of this size.
pub(crate) const CHUNK: usize = 256 << 10;
/// The most bytes of one file that are on their way to the store.
const IN_FLIGHT: usize = 4 * CHUNK;
/// The least, where many topics share the memory. A quarter of it fills a packet of HDFS.
const NARROW: usize = CHUNK;
/// The same while uploads have `PLENTY` of memory left. Threads then wake one another less often.
const WIDE: usize = 4 * IN_FLIGHT;
const PLENTY: usize = 56 << 20;
/// A client that queues its writes tells of a dead server only by keeping them.
const STALL: Duration = Duration::from_secs(30);
/// Folders further ahead stem from wrong times. Each would stay in every snapshot of the ledger.
const FORESEEN_MS: i64 = 7 * 86_400_000;

pub(crate) struct StagedFile {
    store: Arc<dyn Store>,
    record: FileRecord,
    packer: Box<dyn FileEncoder>,
    /// Whether it holds its lines as they are.
    is_plain: bool,
    /// What the packer takes of the uploads' memory.
    packer_memory: usize,
    held: BufferedSize,
    /// Lines that are not uploaded yet.
    buffer: Vec<u8>,
    flush_at: usize,
    /// The bytes of the lines that are, before compression.
    flushed: u64,
    checksum: crc32fast::Hasher,
    /// Of the lines, if they are compressed.
    plain_checksum: Option<crc32fast::Hasher>,

    upload: Option<Upload>,
}

struct Upload {
    /// `None` ends the file.
    chunks: Sender<Option<Bytes>>,
    window: Arc<Semaphore>,
    piece: usize,
    task: Task<Result<Option<Multipart>>>,
    _memory: Option<OwnedSemaphorePermit>,
}

/// A piece of a file, which takes room in the window for as long as the store's client keeps it.
struct Chunk(Bytes, #[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl StagedFile {
    pub fn new(
        commons: &WorkerResources,
        topic: &str,
        writer: &WriterIdentity,
        number: u64,
        sink: NodeId,
        spec: &FileSpec,
        folder: &str,
    ) -> Result<Self> {
        let stores = commons.stores.as_ref().ok_or_else(|| Error::fatal("files need a store"))?;
        let extension = spec.format.extension();
        let packer = spec.format.new_encoder(topic);
        let compression = spec.format.line_compression();
        let is_plain = compression == Some(Compression::None);
        // For any one partition, names sort in the order of offsets.
        let name = format!("part-{:08}-{number:08}-{}.{extension}", writer.claim, writer.id);
        let staging = commons.engine.layout(topic).writer(&writer.id);
        let record = FileRecord {
            sink: commons.engine.name(sink).to_owned(),
            url: (spec.url != stores.home).then(|| spec.url.clone()),
            staged: format!("{staging}/{number:08}{STAGED}"),
            name: if folder.is_empty() { name } else { format!("{folder}/{name}") },
            rows_sum: compression.is_none().then_some(0),
            ..FileRecord::default()
        };
        Ok(Self {
            store: (stores.open)(&spec.url)?,
            record,
            packer,
            is_plain,
            packer_memory: compression.map_or(0, Compression::memory),
            held: BufferedSize::default(),
            buffer: Vec::new(),
            flush_at: CHUNK.min(spec.roll_size as usize),
            flushed: 0,
            checksum: crc32fast::Hasher::new(),
            plain_checksum: (compression.is_some() && !is_plain).then(crc32fast::Hasher::new),
            upload: None,
        })
    }

    /// Finds its time folder from the time of a line.
    pub fn note_time(&mut self, rule: &Completeness, time_ms: i64, now_ms: i64) {
        let end_ms = (rule.end_of)(time_ms);
        if time_ms <= now_ms || end_ms <= (rule.end_of)(now_ms + FORESEEN_MS) {
            self.record.time_folder = Some(TimeFolder {
                due_ms: end_ms.saturating_add(rule.grace_ms),
                url: self.record.url.clone(),
                path: Vec::from_iter(self.record.folder().split('/').take(rule.depth)).join("/"),
                is_shared: rule.is_shared,
            });
        }
    }

    /// Widens the span of its records' times.
    pub fn note_times(&mut self, (low, high): (i64, i64)) {
        let (own_low, own_high) = self.record.times.unwrap_or((low, high));
        self.record.times = Some((own_low.min(low), own_high.max(high)));
    }

    /// Says whether rows of this schema may be appended from now on.
    pub fn admit(&mut self, schema: Option<&RowSchema>) -> bool {
        schema.is_none_or(|schema| self.packer.admit(schema))
    }

    /// Says whether it is time to [`flush`](Self::flush).
    pub fn append(&mut self, line: &[u8], partition: i32, offset: i64) -> bool {
        self.note(partition, offset);
        if let Some(sum) = &mut self.record.rows_sum {
            *sum = sum.wrapping_add(hash_row(line, partition, offset));
        }
        self.buffer.extend_from_slice(line);
        self.buffer.len() >= self.flush_at
    }

    /// Whether lines of this size are better uploaded as they lie than copied into the buffer.
    pub fn takes_whole(&self, bytes: usize) -> bool {
        self.is_uploading() && self.is_plain && bytes >= self.flush_at / 4
    }

    /// For lines that it [`takes_whole`](Self::takes_whole).
    pub async fn append_whole(
        &mut self,
        commons: &WorkerResources,
        lines: Bytes,
        partition: i32,
        offsets: impl Iterator<Item = i64>,
    ) -> Result<()> {
        offsets.for_each(|offset| self.note(partition, offset));
        let earlier = Bytes::copy_from_slice(&self.buffer);
        self.buffer.clear();
        self.send(commons, earlier).await?;
        self.send(commons, lines).await
    }

    #[inline]
    fn note(&mut self, partition: i32, offset: i64) {
        match self.record.runs.last_mut() {
            Some(run) if run.goes_on_with(partition, offset) => run.2 += 1,
            _ => self.record.runs.push(OffsetRun(partition, offset, 1)),
        }
    }

    /// About what it would measure if it were closed now.
    pub fn size(&self) -> u64 {
        self.record.size + self.held.size + self.expected(self.buffer.len() as u64)
    }

    /// About what so many bytes of lines add to it.
    pub fn expected(&self, bytes: u64) -> u64 {
        if self.is_plain {
            bytes
        } else {
            bytes * (self.record.size + self.held.size) / self.flushed.max(1)
        }
    }

    pub fn memory(&self) -> usize {
        self.buffer.capacity() + size_of_val(&self.record.runs[..]) + self.held.memory
    }

    /// Uploads all that it can, and gives back the memory.
    pub async fn relieve(&mut self, commons: &WorkerResources) -> Result<()> {
        self.flush(commons).await?;
        self.buffer.shrink_to_fit();
        if self.is_uploading() {
            let rest = self.packer.spill()?;
            self.send(commons, rest).await?;
        }
        Ok(())
    }

    pub fn is_uploading(&self) -> bool {
        self.upload.is_some()
    }

    /// Uploads the buffer, unless too many other files are being uploaded.
    pub async fn flush(&mut self, commons: &WorkerResources) -> Result<()> {
        if self.upload.is_none() {
            let left = commons.upload_memory.available_permits() << 10;
            let fair = commons.engine.options.memory_quarter() / 2 / commons.rota.topics();
            let window =
                if left >= PLENTY && fair >= WIDE { WIDE } else { fair.clamp(NARROW, IN_FLIGHT) };
            let kib = (window + self.packer_memory + self.store.part_size()) >> 10;
            match commons.upload_memory.clone().try_acquire_many_owned(kib as u32) {
                Ok(memory) => self.begin_upload(commons, window, Some(memory)),
                Err(_) => return Ok(()),
            }
        }
        // The slack is for the line that crosses the limit.
        let next = Vec::with_capacity(self.flush_at + self.flush_at / 16);
        let lines = std::mem::replace(&mut self.buffer, next);
        self.flushed += lines.len() as u64;
        self.plain_checksum.iter_mut().for_each(|checksum| checksum.update(&lines));
        let packed = self.packer.encode(lines)?;
        self.send(commons, packed).await
    }

    fn begin_upload(
        &mut self,
        commons: &WorkerResources,
        window: usize,
        memory: Option<OwnedSemaphorePermit>,
    ) {
        let store = self.store.clone();
        let path = self.record.staged.clone();
        let name = self.record.name.clone();
        let (chunks, mut queue) = mailbox();
        let task = commons.engine.scheduler.spawn(async move {
            let mut file = store.stage(&path, &name).await?;
            while let Some(chunk) = queue.next().await {
                file.write(chunk).await?;
            }
            file.finish().await
        });
        let piece = CHUNK.min(window / 4);
        self.flush_at = self.flush_at.min(piece);
        let window = Semaphore::new(window).into();
        self.upload = Some(Upload { chunks, window, piece, task, _memory: memory });
    }

    async fn send(&mut self, commons: &WorkerResources, mut bytes: Bytes) -> Result<()> {
        let Some(upload) = &mut self.upload else { return Ok(()) };
        self.held = self.packer.buffered();
        self.checksum.update(&bytes);
        self.record.size += bytes.len() as u64;
        while !bytes.is_empty() {
            // A client may keep the last two pieces until it gets more, so a third has to fit.
            let piece = bytes.split_to(bytes.len().min(upload.piece));
            let room = upload.window.clone().acquire_many_owned(piece.len() as u32);
            let stalled =
                || Error::unavailable(format!("{} took no data for {STALL:?}", self.record.staged));
            let room = tokio::select! {
                biased;
                ended = &mut upload.task => return ended.and(Err(Error::fatal("the upload ended"))),
                room = commons.engine.scheduler.within(STALL, room) => room.ok_or_else(stalled)??,
            };
            upload.chunks.send(Some(Bytes::from_owner(Chunk(piece, room))));
        }
        Ok(())
    }

    /// Makes the file durable under its staged name.
    pub async fn close(mut self, commons: &WorkerResources) -> Result<FileRecord> {
        let _turn = match self.upload {
            Some(_) => None,
            None => {
                let turn = commons.small_uploads.acquire().await?;
                self.begin_upload(commons, IN_FLIGHT, None);
                Some(turn)
            }
        };
        self.plain_checksum.iter_mut().for_each(|checksum| checksum.update(&self.buffer));
        let rest = self.packer.finish(std::mem::take(&mut self.buffer))?;
        self.send(commons, rest).await?;
        if let Some(upload) = self.upload.take() {
            upload.chunks.send(None);
            self.record.upload = upload.task.await?;
        }
        // A client may close a file that it has lost a part of. An upload lists its parts.
        let staged = &self.record.staged;
        let size = self.record.size;
        if self.record.upload.is_none() && self.store.size(staged).await? != Some(size) {
            return Err(Error::unavailable(format!("{staged} lacks some of its {size} bytes")));
        }
        let plain_crc32 = self.plain_checksum.map(crc32fast::Hasher::finalize);
        Ok(FileRecord { crc32: self.checksum.finalize(), plain_crc32, ..self.record })
    }
}

fn hash_row(row: &[u8], partition: i32, offset: i64) -> u32 {
    xxh3_64_with_seed(row, offset as u64 ^ (partition as u64) << 48) as u32
}

#[test]
fn the_hash_of_a_row_that_ledgers_sum_up_stays_the_same() {
    assert_eq!(hash_row(b"row", 3, 17), 2_448_185_777);
}
