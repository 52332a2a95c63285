//! Implements [`Spout`] over a [`FileSource`], for the log spout and the upload spout. `custom_spout`
//! runs it. A read emits the lines of the next piece in the journal, where a piece is a run of lines
//! of one file. When the journal has no more, the spout waits for the poll interval, searches for new
//! pieces, and records them in the journal.
//!
//! No line is emitted before its piece is in the journal, so a line keeps its offset after a crash.
//! Offsets may have gaps. The rest of a piece whose file is deleted, changed or damaged is skipped,
//! and `give_up` reports that.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::journal::{Journal, JournalEntry};
use super::line_reader::{LineReader, is_damage};
use super::{FileSource, MoreToFind};
use crate::api::{Context, Spout, SpoutOptions};
use crate::base::{Error, Result};
use crate::tuple::NewMessage;

/// The approximate number of bytes that one read returns.
const BATCH: usize = 1 << 20;
/// The bytes that each message counts towards [`BATCH`], on top of its line.
const OVERHEAD: usize = 100;

/// The spout behind both `LogSpout` and `UploadSpout`.
pub(super) struct FileSpout<S: FileSource> {
    source: Arc<Mutex<S>>,
    /// Whether the files are on a server, in which case local mode reads its own input instead.
    is_remote: bool,
    context: Option<Context>,
    /// A read takes the state and puts it back on success. After a failed or cancelled read, the
    /// state is loaded from the journal again.
    state: Mutex<Option<ReadState<S>>>,
    /// The committed offset, which `custom_spout` stores. The next read trims the journal below it.
    committed: Mutex<i64>,
}

/// What is carried from one read to the next.
struct ReadState<S: FileSource> {
    journal: Journal<S>,
    /// The offset that the next read should ask for. Any other offset discards this state.
    expected: i64,
    /// The next offset to read. It is ahead of `expected` after pieces that yielded no lines.
    position: i64,
    cursor: Option<PieceCursor<S::Location>>,
    next_search_ms: i64,
}

/// A piece that is partly read.
struct PieceCursor<Location> {
    entry: Arc<JournalEntry<Location>>,
    line_reader: LineReader,
    /// The next line and its offset. Reading one line ahead shows which line is the last.
    ahead: Option<(i64, Vec<u8>)>,
}

impl<S: FileSource> FileSpout<S> {
    pub fn new(source: S, is_remote: bool) -> Self {
        Self {
            source: Arc::new(Mutex::new(source)),
            is_remote,
            context: None,
            state: Mutex::default(),
            committed: Mutex::default(),
        }
    }

    /// Runs a blocking call of the source on tokio's thread pool. The test driver has no such pool,
    /// so there the call runs directly.
    async fn with_source<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut S) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let source = self.source.clone();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => runtime
                .spawn_blocking(move || call(&mut source.lock()))
                .await
                .map_err(Error::fatal)?,
            Err(_) => call(&mut source.lock()),
        }
    }

    /// Searches for new pieces and adds them to the journal. Returns whether there may be more to
    /// read.
    async fn extend_journal(&self, state: &mut ReadState<S>, context: &Context) -> Result<bool> {
        let clock = context.clock();
        let task_context = context.clone();
        let mut memory = state.journal.memory.clone();
        // The memory moves to the blocking thread, and comes back with the search's additions.
        let search = move |source: &mut S| {
            let found = source.find_new_pieces(&mut memory, &task_context)?;
            Ok((found, memory, source.poll()))
        };
        let (found, memory, poll_interval) = self.with_source(search).await?;

        let now = clock.now_ms();
        state.next_search_ms = match found.more {
            MoreToFind::Now => now,
            MoreToFind::Soon | MoreToFind::Nothing => now + poll_interval.as_millis() as i64,
        };

        let has_pieces = !found.pieces.is_empty();
        let has_more = has_pieces || found.more != MoreToFind::Nothing;
        if has_pieces || memory != state.journal.memory {
            let was_added = state.journal.add(state.position, now, found.pieces, memory).await?;
            if !was_added {
                return Err(Error::unavailable("another worker has added to the spout's journal"));
            }
        }
        Ok(has_more)
    }
}

impl<Location> PieceCursor<Location> {
    fn new(entry: Arc<JournalEntry<Location>>, mut line_reader: LineReader) -> io::Result<Self> {
        Ok(Self { ahead: line_reader.line()?.map(|line| (entry.first, line)), entry, line_reader })
    }

    /// Appends about [`BATCH`] bytes of lines at or after offset `from` to `messages`. The piece's
    /// last line gets the last offset of its span, so that resuming after it does not need the
    /// file.
    fn take(&mut self, from: i64, messages: &mut Vec<(i64, NewMessage)>) -> io::Result<()> {
        let JournalEntry { first, time, piece } = &*self.entry;
        let mut bytes = 0;
        while let Some((offset, line)) = self.ahead.take_if(|_| bytes < BATCH) {
            let last = first + piece.span - 1;
            let following = self.line_reader.line();
            let is_last = following.as_ref().map_or_else(is_damage, Option::is_none);
            if offset >= from {
                bytes += line.len() + OVERHEAD;
                messages.push((
                    if is_last { last } else { offset },
                    NewMessage::new(line).header("file", &*piece.file).timestamp(*time),
                ));
            }
            self.ahead = following?.map(|line| (offset + 1, line));
            if self.ahead.is_some() && offset >= last {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    "the file has more lines than the journal recorded",
                ));
            }
        }
        Ok(())
    }
}

/// The messages of one read, and the cursor if the piece has more lines.
type LinesRead<Location> = (Vec<(i64, NewMessage)>, Option<PieceCursor<Location>>);

/// Logs and counts a file that cannot be read to its end.
pub(super) fn give_up(context: &Context, file: &str, why: &str) {
    tracing::error!("`{}` leaves {file:?} unfinished: {why}", context.component());
    context.counter("unfinished_files").add(1);
}

/// Reads the next lines of a piece, opening the piece if there is no cursor yet.
fn read_piece<S: FileSource>(
    source: &mut S,
    entry: Arc<JournalEntry<S::Location>>,
    cursor: Option<PieceCursor<S::Location>>,
    from: i64,
    context: &Context,
) -> Result<LinesRead<S::Location>> {
    let mut messages = Vec::new();
    let file = &entry.piece.file;
    let give_up = |why: String| give_up(context, file, &why);
    let cursor = match cursor {
        Some(cursor) => Ok(cursor),
        None => match source.open(&entry.piece)? {
            Some(line_reader) => PieceCursor::new(entry.clone(), line_reader),
            None => {
                give_up("the file was deleted or changed before it was read".to_owned());
                return Ok((messages, None));
            }
        },
    };
    match cursor.and_then(|mut cursor| cursor.take(from, &mut messages).map(|()| cursor)) {
        Ok(cursor) => Ok((messages, Some(cursor).filter(|cursor| cursor.ahead.is_some()))),
        Err(error) if is_damage(&error) => {
            give_up(format!("the file is damaged: {error}"));
            Ok((messages, None))
        }
        Err(error) => Err(Error::unavailable(format!("{file:?}: {error}"))),
    }
}

impl<S: FileSource> Spout for FileSpout<S> {
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default().fails_over().forgets().stand_in(self.is_remote)
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        Ok(())
    }

    async fn read(&self, _partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        let (context, notebook) = self
            .context
            .as_ref()
            .and_then(|context| Some((context, context.notebook()?)))
            .ok_or_else(|| Error::fatal("the component was used before it was opened"))?;
        let previous = self.state.lock().take().filter(|state| state.expected == offset);
        let mut state = match previous {
            Some(state) => state,
            None => ReadState {
                journal: Journal::load(notebook).await?,
                expected: offset,
                position: offset,
                cursor: None,
                next_search_ms: 0,
            },
        };
        let committed = *self.committed.lock();
        if let Some(needed) = state.journal.forget_below(committed.min(offset)) {
            notebook.delete_below(needed).await?;
        }
        let mut messages = Vec::new();
        while messages.is_empty() {
            if let Some(entry) = state.journal.entry_from(state.position) {
                let cursor = state.cursor.take();
                let from = state.position;
                let task_context = context.clone();
                let end = entry.first + entry.piece.span;
                (messages, state.cursor) = self
                    .with_source(move |source| {
                        read_piece(source, entry, cursor, from, &task_context)
                    })
                    .await?;
                state.expected = messages.last().map_or(offset, |(last, _)| last + 1);
                state.position = if state.cursor.is_some() { state.expected } else { end };
                continue;
            }
            let clock = context.clock();
            let poll_interval = self.with_source(|source| Ok(source.poll())).await?;
            let wait_ms = (state.next_search_ms - clock.now_ms()).max(0) as u64;
            clock.sleep(std::time::Duration::from_millis(wait_ms).min(poll_interval)).await;
            if !self.extend_journal(&mut state, context).await? {
                break;
            }
        }
        *self.state.lock() = Some(state);
        Ok(messages)
    }

    async fn commit(&self, _partition: i32, offset: i64) -> Result<()> {
        *self.committed.lock() = offset;
        Ok(())
    }
}
