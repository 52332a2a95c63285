//! The lake's [`SinkTransaction`]: the open files of one topic between two commits.
//!
//! The engine stages a batch here once no retry can change it. It first calls `announce` with the
//! batches that it will stage before the next commit can come, and then `stage` with each. The
//! transaction appends each line to the open file for its sink, folder and schema, and begins a new
//! file where there is none or that one is full. All files are closed together, so that one commit
//! covers the same offsets in each of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;

use super::Lake;
use super::encoded_lines::{EncodedLines, LineTarget};
use super::ledger_writer::WriterIdentity;
use super::staged_file::StagedFile;
use super::upload::CHUNK_SIZE;
use crate::base::{Error, Result};
use crate::lake::file_sinks::FileSinkInfo;
use crate::lake::ledger::{FileRecord, OffsetRun};
use crate::spi::two_phase::{CommitTimer, Committable, SinkTransaction};
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};

/// The memory that an open file and its record in the commit take, besides the file's buffers.
const FILE_OVERHEAD: usize = 1024;

/// The earliest time among the lines of each partition, for each sink that writes `_SUCCESS`.
pub(super) type EarliestTimes = BTreeMap<(i32, NodeId), i64>;

/// The files that one commit will cover.
pub(super) struct FileTransaction {
    lake: Arc<Lake>,
    topic: Arc<str>,
    writer: WriterIdentity,
    /// How many files the writer has begun, in this transaction and its earlier ones.
    files_begun: u64,
    files: Vec<StagedFile>,
    /// For each sink and folder, the indexes of its files in `files`. A line goes into the last of
    /// them that accepts its schema.
    by_folder: BTreeMap<NodeId, BTreeMap<String, Vec<usize>>>,
    /// For each sink, the bytes that are announced but not staged yet.
    announced_bytes: BTreeMap<NodeId, u64>,
    earliest_ms: EarliestTimes,
    memory: usize,
    /// Whether a file has reached its sink's `roll_size`.
    is_full: bool,
}

/// The lake's [`Committable`]: files that are durable under their staged names.
pub(super) struct ClosedFiles {
    pub files: Vec<FileRecord>,
    pub earliest_ms: EarliestTimes,
}

impl ClosedFiles {
    pub fn of(output: &Committable) -> &Self {
        output.downcast_ref().expect("a committer gets only the output of its own transactions")
    }
}

#[async_trait]
impl SinkTransaction for FileTransaction {
    fn announce(&mut self, partition: i32, batches: &[(NodeId, Batch)]) {
        for (node, batch) in batches {
            let lines = batch.records::<EncodedLines>();
            let lengths = batch.items.iter().map(|item| lines.get(item.record).1.len() as u64);
            *self.announced_bytes.entry(*node).or_default() += lengths.sum::<u64>();

            let times = batch.items.iter().map_while(|item| lines.time_ms(item.record));
            if let Some(time) = times.min() {
                let earliest = self.earliest_ms.entry((partition, *node)).or_insert(time);
                *earliest = time.min(*earliest);
            }
        }
    }

    async fn stage(
        &mut self,
        node: NodeId,
        batch: &Batch,
        timer: &mut dyn CommitTimer,
    ) -> Result<()> {
        let lake = self.lake.clone();
        let sink = &lake.file_sinks.sinks[&node];
        let mut announced = self.announced_bytes[&node];
        if !self.try_append_whole(sink, batch, &mut announced).await? {
            self.append_each_line(sink, batch, &mut announced, timer).await?;
        }
        self.announced_bytes.insert(node, announced);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.is_full
    }

    fn memory(&self) -> usize {
        self.memory
    }

    async fn spill(&mut self) -> Result<()> {
        for file in &mut self.files {
            // A small file is not worth a connection to the store.
            if file.is_uploading() || file.memory() >= CHUNK_SIZE / 4 {
                self.memory -= file.memory();
                file.spill(&self.lake.uploads).await?;
                self.memory += file.memory();
            }
        }
        Ok(())
    }

    fn begin_next(&self) -> Box<dyn SinkTransaction> {
        let mut next = Self::new(self.lake.clone(), self.topic.clone(), self.writer.clone());
        next.files_begun = self.files_begun;
        Box::new(next)
    }

    async fn close(self: Box<Self>) -> Result<Committable> {
        let Self { lake, files, earliest_ms, .. } = *self;
        let closing = files.into_iter().map(|file| file.close(&lake.uploads));
        let files = try_join_all(closing).await?;
        Ok(Box::new(ClosedFiles { files, earliest_ms }))
    }
}

impl FileTransaction {
    pub fn new(lake: Arc<Lake>, topic: Arc<str>, writer: WriterIdentity) -> Self {
        Self {
            lake,
            topic,
            writer,
            files_begun: 0,
            files: Vec::new(),
            by_folder: BTreeMap::new(),
            announced_bytes: BTreeMap::new(),
            earliest_ms: BTreeMap::new(),
            memory: 0,
            is_full: false,
        }
    }

    /// The fast path: uploads the batch's text without a copy, if all of it fits into one open file.
    /// Returns whether it did.
    async fn try_append_whole(
        &mut self,
        sink: &FileSinkInfo,
        batch: &Batch,
        announced: &mut u64,
    ) -> Result<bool> {
        let Some((target, text)) = EncodedLines::whole(batch) else { return Ok(false) };
        let Some(index) = self.open_file(sink.node, target, &text) else { return Ok(false) };
        let file = &mut self.files[index];
        let length = text.len() as u64;
        if !file.takes_whole(text.len()) || file.size() + length >= sink.spec.roll_size {
            return Ok(false);
        }

        let offset = |item: &Item| batch.block.offset_of(item.root).unwrap_or(OffsetRun::TICKS);
        let offsets = batch.items.iter().map(|item| (offset(item), item.element.is_some()));
        let memory_before = file.memory();
        *announced -= length;
        file.note_times(target.times);
        file.append_whole(&self.lake.uploads, text, batch.block.partition, offsets).await?;
        self.memory = self.memory + file.memory() - memory_before;
        Ok(true)
    }

    /// Appends each line to the file for its folder and schema. `announced` counts down the bytes
    /// that the sink still gets before the next chance to roll.
    async fn append_each_line(
        &mut self,
        sink: &FileSinkInfo,
        batch: &Batch,
        announced: &mut u64,
        timer: &mut dyn CommitTimer,
    ) -> Result<()> {
        let roll_size = sink.spec.roll_size;
        let lines = batch.records::<EncodedLines>();
        // The target of the previous line, and the index of its file.
        let mut previous: Option<(&LineTarget, usize)> = None;
        for (position, item) in batch.items.iter().enumerate() {
            let (target, line) = lines.get(item.record);
            let previous_file = match previous {
                Some((previous_target, index)) if std::ptr::eq(previous_target, target) => {
                    Some(index)
                }
                _ => None,
            };
            let open_file = match previous_file {
                Some(index) => Some(index),
                None => self.open_file(sink.node, target, line),
            };
            let partition = batch.block.partition;
            let offset = batch.block.offset_of(item.root).unwrap_or(OffsetRun::TICKS);
            let is_element = item.element.is_some();
            let mut index = match open_file {
                Some(index) if self.files[index].has_room(roll_size, *announced) => index,
                // A full file still takes the rest of its last message, because a repair of a file
                // replays whole messages.
                Some(index) if is_element && self.files[index].ends_with(partition, offset) => {
                    index
                }
                _ => self.begin_file(sink, target, line, lines.time_ms(item.record), timer)?,
            };
            if is_element
                && target.has_inferred_columns()
                && !self.files[index].ends_with(partition, offset)
            {
                index =
                    self.file_for_element(index, sink, lines, &batch.items[position..], timer)?;
            }
            previous = Some((target, index));

            let file = &mut self.files[index];
            if !matches!(previous_file, Some(same) if same == index) {
                file.note_times(target.times);
            }
            let memory_before = file.memory();
            let should_flush = file.append(line, partition, offset, is_element);
            if should_flush {
                file.flush(&self.lake.uploads).await?;
            }

            self.memory = self.memory + file.memory() - memory_before;
            self.is_full |= file.size() >= roll_size;
            *announced -= line.len() as u64;
        }
        Ok(())
    }

    /// Returns the file for the first of `items`, which is its message's first element in its folder.
    /// The later elements follow it into that file, so the file needs their inferred columns too. That
    /// is the file `index`, unless it can no longer add columns.
    fn file_for_element(
        &mut self,
        index: usize,
        sink: &FileSinkInfo,
        lines: &EncodedLines,
        items: &[Item],
        timer: &mut dyn CommitTimer,
    ) -> Result<usize> {
        if self.try_add_element_columns(index, lines, items) {
            return Ok(index);
        }
        let (target, line) = lines.get(items[0].record);
        let index = self.begin_file(sink, target, line, lines.time_ms(items[0].record), timer)?;
        self.try_add_element_columns(index, lines, items);
        Ok(index)
    }

    /// Adds to a file the columns of the leading `items` that have the message and the folder of the
    /// first. Returns whether the file then has them all.
    fn try_add_element_columns(
        &mut self,
        index: usize,
        lines: &EncodedLines,
        items: &[Item],
    ) -> bool {
        let (first, _) = lines.get(items[0].record);
        let of_message = items.iter().take_while(|item| item.root == items[0].root);
        of_message
            .map(|item| lines.get(item.record))
            .filter(|(target, _)| target.folder == first.folder && target.has_inferred_columns())
            .all(|(target, line)| self.files[index].accept_schema(target.schema.as_ref(), line))
    }

    /// Returns the index of the newest file of a sink and folder that accepts `line`.
    fn open_file(&mut self, sink: NodeId, target: &LineTarget, line: &[u8]) -> Option<usize> {
        let mut indexes = self.by_folder.get(&sink)?.get(&*target.folder)?.iter().copied();
        indexes.rfind(|&index| self.files[index].accept_schema(target.schema.as_ref(), line))
    }

    /// Begins a file for a line with this target and time, and returns the file's index.
    fn begin_file(
        &mut self,
        sink: &FileSinkInfo,
        target: &LineTarget,
        line: &[u8],
        time_ms: Option<i64>,
        timer: &mut dyn CommitTimer,
    ) -> Result<usize> {
        self.files_begun += 1;
        let folder = &target.folder;
        let mut file =
            StagedFile::new(&self.lake, &self.topic, &self.writer, self.files_begun, sink, folder)?;
        if !file.accept_schema(target.schema.as_ref(), line) {
            return Err(Error::fatal("a new file has refused its first row"));
        }
        if let Some(rule) = &sink.spec.completeness
            && let Some(time_ms) = time_ms
        {
            file.set_time_folder(rule, time_ms, self.lake.scheduler.wall_ms());
        }
        timer.commit_within(sink.spec.roll_age);

        let index = self.files.len();
        self.files.push(file);
        self.memory += FILE_OVERHEAD;
        let folders = self.by_folder.entry(sink.node).or_default();
        folders.entry(folder.to_string()).or_default().push(index);
        Ok(index)
    }
}
