//! One file that is being written under its hidden, staged name.
//!
//! A transaction appends lines to it. The file buffers them, has its format's encoder compress them,
//! and keeps the record of its offsets and checksums for the ledger. It takes a connection or a
//! descriptor only once it is large or is closed, so thousands of files can be open at once.
//!
//! The file is durable only once `close` has returned. Committing and publishing it is the committer's
//! work.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Lake;
use super::ledger_writer::WriterIdentity;
use super::upload::{CHUNK_SIZE, FileUpload, UploadPool};
use crate::base::{Error, Result};
use crate::lake::encoders::format::{BufferedSize, FileEncoder, RowSchema};
use crate::lake::encoders::jsonl::Compression;
use crate::lake::file_sinks::FileSinkInfo;
use crate::lake::ledger::{FileRecord, OffsetRun, TimeFolder};
use crate::lake::spec::Completeness;
use crate::stores::{STAGED, Store};

/// A time folder further in the future than this comes from a wrong time, and is not tracked for
/// `_SUCCESS`. It would stay in every snapshot of the ledger.
const MAX_FUTURE_MS: i64 = 7 * 86_400_000;

/// An open file.
pub(super) struct StagedFile {
    store: Arc<dyn Store>,
    /// What the commit will say about the file. Its `size` counts the bytes uploaded so far.
    record: FileRecord,
    encoder: Box<dyn FileEncoder>,
    /// Whether the file holds its lines as they are, as uncompressed JSON lines do.
    is_plain: bool,
    /// What the encoder takes of the uploads' memory.
    encoder_memory: usize,
    /// What the encoder had taken in but not put out at the last upload.
    in_encoder: BufferedSize,
    /// Lines that the encoder has not got yet.
    buffer: Vec<u8>,
    /// The length at which `buffer` is flushed.
    flush_at: usize,
    /// The bytes of all flushed lines, before compression.
    flushed_bytes: u64,
    /// The checksum of the uploaded bytes.
    checksum: crc32fast::Hasher,
    /// The checksum of the lines before compression, for compressed JSON lines.
    plain_checksum: Option<crc32fast::Hasher>,
    upload: Option<FileUpload>,
}

impl StagedFile {
    /// Begins the writer's file with this `number`, to be published in `folder`.
    pub fn new(
        lake: &Lake,
        topic: &str,
        writer: &WriterIdentity,
        number: u64,
        sink: &FileSinkInfo,
        folder: &str,
    ) -> Result<Self> {
        let spec = &sink.spec;
        let extension = spec.format.extension();
        let encoder = spec.format.new_encoder(topic);
        // Set for JSON lines. Parquet and Avro compress within their own format.
        let compression = spec.format.line_compression();
        let is_plain = compression == Some(Compression::None);

        // For any one partition, names sort in the order of offsets.
        let name = format!("part-{:08}-{number:08}-{}.{extension}", writer.claim, writer.id);
        let staging = lake.layout(topic).writer(&writer.id);
        let record = FileRecord {
            sink: sink.name.to_string(),
            url: (spec.url != lake.stores.home).then(|| spec.url.clone()),
            staged: format!("{staging}/{number:08}{STAGED}"),
            name: if folder.is_empty() { name } else { format!("{folder}/{name}") },
            rows_sum: compression.is_none().then_some(0),
            ..FileRecord::default()
        };
        Ok(Self {
            store: (lake.stores.open)(&spec.url)?,
            record,
            encoder,
            is_plain,
            encoder_memory: compression.map_or(0, Compression::memory),
            in_encoder: BufferedSize::default(),
            buffer: Vec::new(),
            flush_at: CHUNK_SIZE.min(spec.roll_size as usize),
            flushed_bytes: 0,
            checksum: crc32fast::Hasher::new(),
            plain_checksum: (compression.is_some() && !is_plain).then(crc32fast::Hasher::new),
            upload: None,
        })
    }

    /// Records which time folder the file is in, from the time of one of its lines.
    pub fn set_time_folder(&mut self, rule: &Completeness, time_ms: i64, now_ms: i64) {
        let end_ms = (rule.end_of)(time_ms);
        if time_ms <= now_ms || end_ms <= (rule.end_of)(now_ms + MAX_FUTURE_MS) {
            let segments: Vec<_> = self.record.folder().split('/').take(rule.depth).collect();
            self.record.time_folder = Some(TimeFolder {
                due_ms: end_ms.saturating_add(rule.grace_ms),
                url: self.record.url.clone(),
                path: segments.join("/"),
                is_shared: rule.is_shared,
            });
        }
    }

    /// Widens the range of the file's record times.
    pub fn note_times(&mut self, (low, high): (i64, i64)) {
        let (own_low, own_high) = self.record.times.unwrap_or((low, high));
        self.record.times = Some((own_low.min(low), own_high.max(high)));
    }

    /// Prepares the file for rows of this schema, such as `line`. Returns `false` if it cannot hold them.
    pub fn accept_schema(&mut self, schema: Option<&RowSchema>, line: &[u8]) -> bool {
        schema.is_none_or(|schema| self.encoder.admit(schema, line))
    }

    /// Whether the file should take more lines. `announced` is how many bytes the sink must still write
    /// before the next commit can come. A full file takes those too if they add at most half of
    /// `roll_size`, which is better than a tiny file beside it.
    #[inline]
    pub fn has_room(&self, roll_size: u64, announced: u64) -> bool {
        self.size() < roll_size || self.estimate_encoded(announced) <= roll_size / 2
    }

    /// Whether the file's last line has this partition and offset.
    pub fn ends_with(&self, partition: i32, offset: i64) -> bool {
        self.record.runs.last().is_some_and(|run| run.ends_with(partition, offset))
    }

    /// Buffers a line. Returns whether it is time to [`flush`](Self::flush).
    pub fn append(&mut self, line: &[u8], partition: i32, offset: i64, is_element: bool) -> bool {
        self.note_offset(partition, offset, is_element);
        if let Some(sum) = &mut self.record.rows_sum {
            *sum = sum.wrapping_add(hash_row(line, partition, offset));
        }
        self.buffer.extend_from_slice(line);
        self.buffer.len() >= self.flush_at
    }

    /// Whether so many bytes of lines are better uploaded directly than copied into the buffer.
    pub fn takes_whole(&self, bytes: usize) -> bool {
        self.is_uploading() && self.is_plain && bytes >= self.flush_at / 4
    }

    /// Uploads the buffer and then `lines`. Only for lines that [`takes_whole`](Self::takes_whole)
    /// allows. `offsets` has each line's offset, and whether the line is of an element.
    pub async fn append_whole(
        &mut self,
        uploads: &UploadPool,
        lines: Bytes,
        partition: i32,
        offsets: impl Iterator<Item = (i64, bool)>,
    ) -> Result<()> {
        offsets.for_each(|(offset, is_element)| self.note_offset(partition, offset, is_element));
        let earlier = Bytes::copy_from_slice(&self.buffer);
        self.buffer.clear();
        self.send(uploads, earlier).await?;
        self.send(uploads, lines).await
    }

    #[inline]
    fn note_offset(&mut self, partition: i32, offset: i64, is_element: bool) {
        match self.record.runs.last_mut() {
            Some(run) if run.is_continued_by(partition, offset) => run.count += 1,
            // Repeats need a newer version of the ledger, so other lines do without them.
            Some(run) if is_element && run.ends_with(partition, offset) => run.repeats += 1,
            _ => self.record.runs.push(OffsetRun {
                partition,
                first_offset: offset,
                count: 1,
                repeats: 0,
            }),
        }
    }

    /// Estimates the size that the file would have if it were closed now.
    pub fn size(&self) -> u64 {
        self.record.size + self.in_encoder.size + self.estimate_encoded(self.buffer.len() as u64)
    }

    /// Estimates what so many bytes of lines add to the file, by its compression ratio so far.
    fn estimate_encoded(&self, bytes: u64) -> u64 {
        if self.is_plain {
            bytes
        } else {
            bytes * (self.record.size + self.in_encoder.size) / self.flushed_bytes.max(1)
        }
    }

    pub fn memory(&self) -> usize {
        self.buffer.capacity() + size_of_val(&self.record.runs[..]) + self.in_encoder.memory
    }

    /// Uploads all that can be uploaded, and frees the buffers.
    pub async fn spill(&mut self, uploads: &UploadPool) -> Result<()> {
        self.flush(uploads).await?;
        self.buffer.shrink_to_fit();
        if self.is_uploading() {
            let rest = self.encoder.spill()?;
            self.send(uploads, rest).await?;
        }
        Ok(())
    }

    pub fn is_uploading(&self) -> bool {
        self.upload.is_some()
    }

    /// Encodes and uploads the buffer. Does nothing if other uploads have taken all the memory.
    pub async fn flush(&mut self, uploads: &UploadPool) -> Result<()> {
        if self.upload.is_none() {
            let started = uploads.try_start(&self.store, &self.record, self.encoder_memory);
            let Some(upload) = started else { return Ok(()) };
            self.flush_at = self.flush_at.min(upload.chunk_size);
            self.upload = Some(upload);
        }

        // The slack is for the line that crosses the limit.
        let next_buffer = Vec::with_capacity(self.flush_at + self.flush_at / 16);
        let lines = std::mem::replace(&mut self.buffer, next_buffer);
        self.flushed_bytes += lines.len() as u64;
        if let Some(checksum) = &mut self.plain_checksum {
            checksum.update(&lines);
        }
        let encoded = self.encoder.encode(lines)?;
        self.send(uploads, encoded).await
    }

    /// Counts encoded bytes as a part of the file, and passes them to its upload.
    async fn send(&mut self, uploads: &UploadPool, bytes: Bytes) -> Result<()> {
        let Some(upload) = &mut self.upload else { return Ok(()) };
        self.in_encoder = self.encoder.buffered();
        self.checksum.update(&bytes);
        self.record.size += bytes.len() as u64;
        upload.send(uploads, &self.record.staged, bytes).await
    }

    /// Makes the file durable under its staged name, and returns its record for the commit.
    pub async fn close(mut self, uploads: &UploadPool) -> Result<FileRecord> {
        let mut _small_upload_permit = None;
        if self.upload.is_none() {
            let (upload, permit) = uploads.start_small(&self.store, &self.record).await?;
            self.upload = Some(upload);
            _small_upload_permit = Some(permit);
        }

        if let Some(checksum) = &mut self.plain_checksum {
            checksum.update(&self.buffer);
        }
        let rest = self.encoder.finish(std::mem::take(&mut self.buffer))?;
        self.send(uploads, rest).await?;
        if let Some(upload) = self.upload.take() {
            self.record.upload = upload.finish().await?;
        }

        // A client may close a file of which it has lost a part. A multipart upload needs no such
        // check, since it lists its parts.
        let staged = &self.record.staged;
        let size = self.record.size;
        if self.record.upload.is_none() && self.store.size(staged).await? != Some(size) {
            return Err(Error::unavailable(format!("{staged} lacks some of its {size} bytes")));
        }
        let plain_crc32 = self.plain_checksum.map(crc32fast::Hasher::finalize);
        Ok(FileRecord { crc32: self.checksum.finalize(), plain_crc32, ..self.record })
    }
}

/// The ledger stores the sum of these hashes for each Parquet or Avro file, so they must not change.
fn hash_row(row: &[u8], partition: i32, offset: i64) -> u32 {
    xxh3_64_with_seed(row, offset as u64 ^ (partition as u64) << 48) as u32
}

#[test]
fn the_hash_of_a_row_that_ledgers_sum_up_stays_the_same() {
    assert_eq!(hash_row(b"row", 3, 17), 2_448_185_777);
}
