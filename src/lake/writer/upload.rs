//! Streams the bytes of staged files to their stores, within the worker's memory for uploads.
//!
//! A [`StagedFile`](super::staged_file::StagedFile) starts a [`FileUpload`] once it is large or is
//! closed. Each upload is a task with a **window**: the most bytes that may be on their way to the
//! store. A full window makes the topic wait, which is the sink's back-pressure.
//!
//! An upload is not retried here. Its error goes to the caller, by the next `send` or by `finish`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::base::scheduler::{Scheduler, Sender, Task, mailbox};
use crate::base::{Error, Result};
use crate::lake::ledger::FileRecord;
use crate::spi::two_phase::{ActiveTopics, TwoPhaseContext};
use crate::stores::{Multipart, Store};

/// The largest piece in which a file is uploaded.
pub(super) const CHUNK_SIZE: usize = 256 << 10;
const DEFAULT_WINDOW: usize = 4 * CHUNK_SIZE;
/// The window where many topics share the memory. A quarter of it fills a packet of HDFS.
const NARROW_WINDOW: usize = CHUNK_SIZE;
/// The window while memory is ample. Threads then wake one another less often.
const WIDE_WINDOW: usize = 4 * DEFAULT_WINDOW;
/// How much of the uploads' memory has to be free for a wide window.
const AMPLE_MEMORY: usize = 56 << 20;
/// The memory for uploads is at least this plus one part of a multipart upload. With less, no file
/// could be uploaded before it rolls.
const MIN_MEMORY: usize = 4 << 20;
const MAX_MEMORY: usize = 128 << 20;
/// How many small files are written at once. HDFS takes half a second to close one.
const SMALL_UPLOADS: usize = 64;
/// How long a window may stay full. A client that queues its writes shows a dead server only by
/// keeping them.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// The limits that all uploads of a worker share.
pub(super) struct UploadPool {
    scheduler: Scheduler,
    /// One permit for each KiB that the uploads of open files may take.
    memory_kib: Arc<Semaphore>,
    /// One permit for each file that is uploaded only as it is closed.
    small_uploads: Semaphore,
    /// The bytes that the windows of all topics should fit into.
    window_budget: usize,
    active_topics: Arc<ActiveTopics>,
}

/// The upload of one file. Dropping it cancels the upload.
pub(super) struct FileUpload {
    /// The queue to `task`. `None` ends the file.
    chunks: Sender<Option<Bytes>>,
    /// One permit for each free byte of the window.
    window: Arc<Semaphore>,
    pub chunk_size: usize,
    task: Task<Result<Option<Multipart>>>,
    _memory: Option<OwnedSemaphorePermit>,
}

/// A piece of a file, which takes room in the window for as long as the store's client keeps it.
struct ChunkInFlight {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for ChunkInFlight {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl UploadPool {
    /// `largest_part` is the most bytes that one of the stores gathers before it sends them.
    pub fn new(context: &TwoPhaseContext, largest_part: usize) -> Self {
        let memory = context.write_memory.clamp(MIN_MEMORY + largest_part, MAX_MEMORY);
        Self {
            scheduler: context.scheduler.clone(),
            memory_kib: Semaphore::new(memory >> 10).into(),
            small_uploads: Semaphore::new(SMALL_UPLOADS),
            window_budget: context.write_memory / 2,
            active_topics: context.active_topics.clone(),
        }
    }

    /// Starts the upload of a file that is still growing. Returns `None` if other uploads have taken
    /// the memory. `encoder_memory` is what the file's compressor needs while it runs.
    pub fn try_start(
        &self,
        store: &Arc<dyn Store>,
        file: &FileRecord,
        encoder_memory: usize,
    ) -> Option<FileUpload> {
        let free_memory = self.memory_kib.available_permits() << 10;
        let fair_share = self.window_budget / self.active_topics.count();
        let window = if free_memory >= AMPLE_MEMORY && fair_share >= WIDE_WINDOW {
            WIDE_WINDOW
        } else {
            fair_share.clamp(NARROW_WINDOW, DEFAULT_WINDOW)
        };

        let needed_kib = (window + encoder_memory + store.part_size()) >> 10;
        let memory = self.memory_kib.clone().try_acquire_many_owned(needed_kib as u32).ok()?;
        Some(self.start(store, file, window, Some(memory)))
    }

    /// Waits for a turn, and starts the upload of a file that is complete in memory. The caller
    /// keeps the permit until the file is durable.
    pub async fn start_small(
        &self,
        store: &Arc<dyn Store>,
        file: &FileRecord,
    ) -> Result<(FileUpload, SemaphorePermit<'_>)> {
        let permit = self.small_uploads.acquire().await?;
        Ok((self.start(store, file, DEFAULT_WINDOW, None), permit))
    }

    fn start(
        &self,
        store: &Arc<dyn Store>,
        file: &FileRecord,
        window: usize,
        memory: Option<OwnedSemaphorePermit>,
    ) -> FileUpload {
        let store = store.clone();
        let staged = file.staged.clone();
        let name = file.name.clone();
        let (chunks, mut queue) = mailbox();
        let task = self.scheduler.spawn(async move {
            let mut file = store.stage(&staged, &name).await?;
            while let Some(chunk) = queue.next().await {
                file.write(chunk).await?;
            }
            file.finish().await
        });

        // A client may keep the last two chunks until it gets more, so a third has to fit.
        let chunk_size = CHUNK_SIZE.min(window / 4);
        let window = Semaphore::new(window).into();
        FileUpload { chunks, window, chunk_size, task, _memory: memory }
    }
}

impl FileUpload {
    /// Queues more bytes of the file at `staged`, and waits while the window is full.
    pub async fn send(&mut self, pool: &UploadPool, staged: &str, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            let chunk = bytes.split_to(bytes.len().min(self.chunk_size));
            let room = self.window.clone().acquire_many_owned(chunk.len() as u32);
            let stalled =
                || Error::unavailable(format!("{staged} took no data for {STALL_TIMEOUT:?}"));
            let room = tokio::select! {
                biased;
                ended = &mut self.task => return ended.and(Err(Error::fatal("the upload ended before its file did"))),
                room = pool.scheduler.within(STALL_TIMEOUT, room) => room.ok_or_else(stalled)??,
            };
            let chunk = ChunkInFlight { bytes: chunk, _room: room };
            self.chunks.send(Some(Bytes::from_owner(chunk)));
        }
        Ok(())
    }

    /// Ends the file, and waits until it is durable. A store that cannot rename returns the
    /// multipart upload that publishing has to complete.
    pub async fn finish(self) -> Result<Option<Multipart>> {
        self.chunks.send(None);
        self.task.await
    }
}
