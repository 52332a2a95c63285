//! One staged file. It grows in memory, and takes a connection or a descriptor only once it is
//! large or is closed, so thousands can be open at once.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::GzEncoder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Commons;
use super::commit::Writer;
use crate::component::files::{Compression, FileSpec};
use crate::component::store::{Multipart, STAGED, Store};
use crate::component::{Error, Result};
use crate::ledger::{FileRecord, Run};
use crate::scheduler::{Sender, Task, mailbox};
use crate::tracking::NodeId;

/// Lines are uploaded in pieces of this size.
pub(super) const CHUNK: usize = 256 << 10;
/// The most bytes of one file that are on their way to the store.
const IN_FLIGHT: usize = 4 * CHUNK;
/// The same while uploads have `PLENTY` of memory left. Threads then wake one another less often.
const WIDE: usize = 4 * IN_FLIGHT;
const PLENTY: usize = 56 << 20;
/// A client that queues its writes tells of a dead server only by keeping them.
const STALL: Duration = Duration::from_secs(30);

pub(super) struct OpenFile {
    store: Arc<dyn Store>,
    record: FileRecord,
    compression: Compression,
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
    encoder: Encoder,
    /// `None` ends the file.
    chunks: Sender<Option<Bytes>>,
    window: Arc<Semaphore>,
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

impl OpenFile {
    pub fn new(
        commons: &Commons,
        topic: &str,
        writer: &Writer,
        number: u64,
        sink: NodeId,
        spec: &FileSpec,
        folder: &str,
    ) -> Result<Self> {
        let stores = commons.stores.as_ref().ok_or_else(|| Error::fatal("files need a store"))?;
        let extension = spec.compression.extension();
        // For any one partition, names sort in the order of offsets.
        let name = format!("part-{:08}-{number:08}-{}.{extension}", writer.claim, writer.id);
        let staging = commons.engine.layout(topic).writer(&writer.id);
        let record = FileRecord {
            sink: commons.engine.name(sink).to_owned(),
            url: (spec.url != stores.home).then(|| spec.url.clone()),
            staged: format!("{staging}/{number:08}{STAGED}"),
            name: if folder.is_empty() { name } else { format!("{folder}/{name}") },
            ..FileRecord::default()
        };
        Ok(Self {
            store: (stores.open)(&spec.url)?,
            record,
            compression: spec.compression,
            buffer: Vec::new(),
            flush_at: CHUNK.min(spec.roll_size as usize),
            flushed: 0,
            checksum: crc32fast::Hasher::new(),
            plain_checksum: (spec.compression != Compression::None).then(crc32fast::Hasher::new),
            upload: None,
        })
    }

    /// Says whether it is time to [`flush`](Self::flush).
    pub fn append(&mut self, line: &[u8], partition: i32, offset: i64) -> bool {
        self.note(partition, offset);
        self.buffer.extend_from_slice(line);
        self.buffer.len() >= self.flush_at
    }

    /// Whether lines of this size are better uploaded as they lie than copied into the buffer.
    pub fn takes_whole(&self, bytes: usize) -> bool {
        self.is_uploading() && self.compression == Compression::None && bytes >= self.flush_at / 4
    }

    /// For lines that it [`takes_whole`](Self::takes_whole).
    pub async fn append_whole(
        &mut self,
        commons: &Commons,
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
            _ => self.record.runs.push(Run(partition, offset, 1)),
        }
    }

    /// About what it would measure if it were closed now.
    pub fn size(&self) -> u64 {
        self.record.size + self.expected(self.buffer.len() as u64)
    }

    /// About what so many bytes of lines add to it.
    pub fn expected(&self, bytes: u64) -> u64 {
        match self.compression {
            Compression::None => bytes,
            _ => bytes * self.record.size / self.flushed.max(1),
        }
    }

    pub fn memory(&self) -> usize {
        self.buffer.capacity() + size_of_val(&self.record.runs[..])
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink_to_fit();
    }

    pub fn is_uploading(&self) -> bool {
        self.upload.is_some()
    }

    /// Uploads the buffer, unless too many other files are being uploaded.
    pub async fn flush(&mut self, commons: &Commons) -> Result<()> {
        if self.upload.is_none() {
            let left = commons.upload_memory.available_permits() << 10;
            let window = if left >= PLENTY { WIDE } else { IN_FLIGHT };
            let kib = (window + Encoder::memory(self.compression) + self.store.part_size()) >> 10;
            match commons.upload_memory.clone().try_acquire_many_owned(kib as u32) {
                Ok(memory) => self.begin_upload(commons, window, Some(memory))?,
                Err(_) => return Ok(()),
            }
        }
        // The slack is for the line that crosses the limit.
        let next = Vec::with_capacity(self.flush_at + self.flush_at / 16);
        let lines = std::mem::replace(&mut self.buffer, next);
        self.flushed += lines.len() as u64;
        self.plain_checksum.iter_mut().for_each(|checksum| checksum.update(&lines));
        let Some(upload) = &mut self.upload else { return Ok(()) };
        let encoded = upload.encoder.encode(lines)?;
        self.send(commons, encoded).await
    }

    fn begin_upload(
        &mut self,
        commons: &Commons,
        window: usize,
        memory: Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        let (store, path) = (self.store.clone(), self.record.staged.clone());
        let (name, (chunks, mut queue)) = (self.record.name.clone(), mailbox());
        let task = commons.engine.scheduler.spawn(async move {
            let mut file = store.stage(&path, &name).await?;
            while let Some(chunk) = queue.next().await {
                file.write(chunk).await?;
            }
            file.finish().await
        });
        let (encoder, window) = (Encoder::new(self.compression)?, Semaphore::new(window).into());
        self.upload = Some(Upload { encoder, chunks, window, task, _memory: memory });
        Ok(())
    }

    async fn send(&mut self, commons: &Commons, mut bytes: Bytes) -> Result<()> {
        let Some(upload) = &mut self.upload else { return Ok(()) };
        self.checksum.update(&bytes);
        self.record.size += bytes.len() as u64;
        while !bytes.is_empty() {
            // A client may keep the last two pieces until it gets more, so a third has to fit.
            let piece = bytes.split_to(bytes.len().min(CHUNK));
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
    pub async fn close(mut self, commons: &Commons) -> Result<FileRecord> {
        let _turn = match self.upload {
            Some(_) => None,
            None => {
                let turn = commons.small_uploads.acquire().await?;
                self.begin_upload(commons, IN_FLIGHT, None)?;
                Some(turn)
            }
        };
        if let Some(upload) = &mut self.upload {
            self.plain_checksum.iter_mut().for_each(|checksum| checksum.update(&self.buffer));
            let encoder = std::mem::replace(&mut upload.encoder, Encoder::Plain);
            let rest = encoder.finish(std::mem::take(&mut self.buffer))?;
            self.send(commons, rest).await?;
        }
        if let Some(upload) = self.upload.take() {
            upload.chunks.send(None);
            self.record.upload = upload.task.await?;
        }
        // A client may close a file that it has lost a part of. An upload lists its parts.
        let (staged, size) = (&self.record.staged, self.record.size);
        if self.record.upload.is_none() && self.store.size(staged).await? != Some(size) {
            return Err(Error::unavailable(format!("{staged} lacks some of its {size} bytes")));
        }
        let plain_crc32 = self.plain_checksum.map(crc32fast::Hasher::finalize);
        Ok(FileRecord { crc32: self.checksum.finalize(), plain_crc32, ..self.record })
    }
}

enum Encoder {
    Plain,
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    fn memory(compression: Compression) -> usize {
        match compression {
            Compression::None => 0,
            Compression::Gzip => 512 << 10,
            Compression::Zstd => 2 << 20,
        }
    }

    fn new(compression: Compression) -> Result<Self> {
        Ok(match compression {
            Compression::None => Self::Plain,
            Compression::Gzip => Self::Gzip(GzEncoder::new(Vec::new(), Default::default()).into()),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 0)?;
                encoder.window_log(19)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Flushes too, so that the file's size is known.
    fn encode(&mut self, lines: Vec<u8>) -> Result<Bytes> {
        Ok(Bytes::from(match self {
            Self::Plain => lines,
            Self::Gzip(gzip) => {
                gzip.write_all(&lines).and_then(|()| gzip.flush())?;
                std::mem::take(gzip.get_mut())
            }
            Self::Zstd(zstd) => {
                zstd.write_all(&lines).and_then(|()| zstd.flush())?;
                std::mem::take(zstd.get_mut())
            }
        }))
    }

    fn finish(self, lines: Vec<u8>) -> Result<Bytes> {
        Ok(Bytes::from(match self {
            Self::Plain => lines,
            Self::Gzip(mut gzip) => gzip.write_all(&lines).and_then(|()| gzip.finish())?,
            Self::Zstd(mut zstd) => zstd.write_all(&lines).and_then(|()| zstd.finish())?,
        }))
    }
}
