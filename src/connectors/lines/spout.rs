use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cutter::{Cutter, is_damage};
use super::journal::{Entry, Journal};
use super::{FileSource, Rest};
use crate::api::{Context, Spout, SpoutOptions};
use crate::base::{Error, Result};
use crate::tuple::NewMessage;

/// About how many bytes one read gives.
const BATCH: usize = 1 << 20;
const OVERHEAD: usize = 100;

pub(super) struct Lines<S: FileSource> {
    shelf: Arc<Mutex<S>>,
    is_remote: bool,
    context: Option<Context>,
    /// A read takes it, so one that fails or is cancelled leaves nothing half done.
    state: Mutex<Option<State<S>>>,
    committed: Mutex<i64>,
}

struct State<S: FileSource> {
    journal: Journal<S>,
    /// The offset that the next read will ask for.
    expected: i64,
    /// The same, but after the pieces that had nothing to give.
    position: i64,
    cursor: Option<Cursor<S::Place>>,
    next_look_ms: i64,
}

struct Cursor<Place> {
    entry: Arc<Entry<Place>>,
    cutter: Cutter,
    /// The next line, with its offset. Reading ahead tells which line is the last.
    ahead: Option<(i64, Vec<u8>)>,
}

impl<S: FileSource> Lines<S> {
    pub fn new(shelf: S, is_remote: bool) -> Self {
        Self {
            shelf: Arc::new(Mutex::new(shelf)),
            is_remote,
            context: None,
            state: Mutex::default(),
            committed: Mutex::default(),
        }
    }

    /// The test driver has no threads to block on.
    async fn with_shelf<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut S) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shelf = self.shelf.clone();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => runtime
                .spawn_blocking(move || call(&mut shelf.lock()))
                .await
                .map_err(Error::fatal)?,
            Err(_) => call(&mut shelf.lock()),
        }
    }

    /// Adds what is new to the journal. Says whether there may be more to read.
    async fn look(&self, state: &mut State<S>, context: &Context) -> Result<bool> {
        let clock = context.clock();
        let own = context.clone();
        let mut memory = state.journal.memory.clone();
        let (found, memory, poll) = self
            .with_shelf(move |shelf| Ok((shelf.look(&mut memory, &own)?, memory, shelf.poll())))
            .await?;
        let now = clock.now_ms();
        let has_more = !found.pieces.is_empty() || found.rest != Rest::Nothing;
        state.next_look_ms =
            if found.rest == Rest::Now { now } else { now + poll.as_millis() as i64 };
        if (!found.pieces.is_empty() || memory != state.journal.memory)
            && !state.journal.add(state.position, now, found.pieces, memory).await?
        {
            return Err(Error::unavailable("another worker has added to its journal"));
        }
        Ok(has_more)
    }
}

impl<Place> Cursor<Place> {
    fn new(entry: Arc<Entry<Place>>, mut cutter: Cutter) -> io::Result<Self> {
        Ok(Self { ahead: cutter.line()?.map(|line| (entry.first, line)), entry, cutter })
    }

    /// The last line gets the last offset of the span, so that going on from there needs no file.
    fn take(&mut self, from: i64, messages: &mut Vec<(i64, NewMessage)>) -> io::Result<()> {
        let Entry { first, time, piece } = &*self.entry;
        let mut bytes = 0;
        while let Some((offset, line)) = self.ahead.take_if(|_| bytes < BATCH) {
            let last = first + piece.span - 1;
            let following = self.cutter.line();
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
                    "it unpacks to more than it can hold",
                ));
            }
        }
        Ok(())
    }
}

type Batch<Place> = (Vec<(i64, NewMessage)>, Option<Cursor<Place>>);

pub(super) fn give_up(context: &Context, file: &str, why: &str) {
    tracing::error!("`{}` leaves {file:?} unfinished: {why}", context.component());
    context.counter("unfinished_files").add(1);
}

/// Gives no cursor back at the end of the piece.
fn read_on<S: FileSource>(
    shelf: &mut S,
    entry: Arc<Entry<S::Place>>,
    cursor: Option<Cursor<S::Place>>,
    from: i64,
    context: &Context,
) -> Result<Batch<S::Place>> {
    let mut messages = Vec::new();
    let file = &entry.piece.file;
    let give_up = |why: String| give_up(context, file, &why);
    let cursor = match cursor {
        Some(cursor) => Ok(cursor),
        None => match shelf.open(&entry.piece)? {
            Some(cutter) => Cursor::new(entry.clone(), cutter),
            None => {
                give_up("it was deleted or changed before it was read".to_owned());
                return Ok((messages, None));
            }
        },
    };
    match cursor.and_then(|mut cursor| cursor.take(from, &mut messages).map(|()| cursor)) {
        Ok(cursor) => Ok((messages, Some(cursor).filter(|cursor| cursor.ahead.is_some()))),
        Err(error) if is_damage(&error) => {
            give_up(format!("it is damaged: {error}"));
            Ok((messages, None))
        }
        Err(error) => Err(Error::unavailable(format!("{file:?}: {error}"))),
    }
}

impl<S: FileSource> Spout for Lines<S> {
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
            .ok_or_else(|| Error::fatal("it is not open"))?;
        let kept = self.state.lock().take().filter(|state| state.expected == offset);
        let mut state = match kept {
            Some(state) => state,
            None => State {
                journal: Journal::load(notebook).await?,
                expected: offset,
                position: offset,
                cursor: None,
                next_look_ms: 0,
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
                let own = context.clone();
                let end = entry.first + entry.piece.span;
                (messages, state.cursor) =
                    self.with_shelf(move |shelf| read_on(shelf, entry, cursor, from, &own)).await?;
                state.expected = messages.last().map_or(offset, |(last, _)| last + 1);
                state.position = if state.cursor.is_some() { state.expected } else { end };
                continue;
            }
            let clock = context.clock();
            let longest = self.with_shelf(|shelf| Ok(shelf.poll())).await?;
            clock
                .sleep(
                    std::time::Duration::from_millis(
                        (state.next_look_ms - clock.now_ms()).max(0) as u64
                    )
                    .min(longest),
                )
                .await;
            if !self.look(&mut state, context).await? {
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
