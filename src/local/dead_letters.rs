//! The dead letter sink of the test driver and of local mode. For a test or the `schema` command, it
//! keeps each [`DeadLetter`] in memory. For local mode, it saves them to `dead-letters.jsonl`, sorted
//! so that their order does not depend on timing.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::api::Sink;
use crate::base::spill::{RUN_BYTES, Spill};
use crate::base::{Error, Result};
use crate::connectors::envelope;
use crate::spi::Rejection;
use crate::tuple::Tuple;

/// A message that a component rejected, or that failed more often than `worker.max_retries` allows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeadLetter {
    topic: String,
    partition: i32,
    offset: i64,
    component: String,
    error: String,
    value: Option<Vec<u8>>,
}

impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, partition, offset, component, error, value } = self;
        let value = String::from_utf8_lossy(value.as_deref().unwrap_or_default());
        write!(f, "{topic}:{partition}:{offset} {value:?} from `{component}`: {error}")
    }
}

impl DeadLetter {
    /// The topic of the message.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition of the message.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offset of the message.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The name of the component that failed on the message.
    pub fn component(&self) -> &str {
        &self.component
    }

    /// The error that the component failed with.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// The value of the message as the spout read it. Masked or dropped values are left out, unless
    /// a step of the topology reads them.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }
}

/// Collects dead letters in memory, or for a file if it has a `path`.
#[derive(Clone, Default)]
pub(super) struct LocalDeadLetterSink {
    /// The file to which the dead letters are saved at the end of the run, one envelope per line.
    path: Option<PathBuf>,
    /// Whether the UI may read the file during the run. Each line is then appended at once too.
    is_watched: bool,
    /// The dead letters so far, if there is no `path`.
    dead_letters: Arc<Mutex<Vec<DeadLetter>>>,
    /// The lines for the file at `path`.
    lines: Arc<Mutex<SortedLines>>,
}

/// A line of the saved file. Lines are sorted by these fields, in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct SavedLine {
    topic: String,
    partition: i32,
    offset: i64,
    component: String,
    envelope: String,
}

/// Sorts lines in bounded memory, by spilling sorted runs to a temporary file.
#[derive(Default)]
struct SortedLines {
    /// The lines that have not been spilled yet.
    newest: Vec<SavedLine>,
    newest_bytes: usize,
    spilled: Spill<SavedLine>,
}

impl SortedLines {
    fn push(&mut self, line: SavedLine) -> Result<()> {
        self.newest_bytes += size_of::<SavedLine>() + line.envelope.len();
        self.newest.push(line);
        if self.newest_bytes >= RUN_BYTES {
            self.newest_bytes = 0;
            self.newest.sort();
            self.spilled.push_run(self.newest.drain(..))?;
        }
        Ok(())
    }

    fn save(&mut self, path: &std::path::Path) -> Result<()> {
        let mut file = std::io::BufWriter::new(std::fs::File::create(path)?);
        self.newest.sort();
        let write = |line: SavedLine| Ok(writeln!(file, "{}", line.envelope)?);
        self.spilled.merge(self.newest.iter().cloned(), SavedLine::clone, write)?;
        Ok(file.flush()?)
    }
}

impl LocalDeadLetterSink {
    /// Creates a sink that saves to `path`, and creates that file empty.
    pub fn saved_at(path: PathBuf, is_watched: bool) -> Result<Self> {
        let dead_letters = Self { path: Some(path), is_watched, ..Self::default() };
        dead_letters.save().map(|()| dead_letters)
    }

    /// Returns the dead letters in memory, sorted by topic, partition and offset.
    pub fn all(&self) -> Vec<DeadLetter> {
        let mut dead_letters = self.dead_letters.lock();
        dead_letters.sort();
        dead_letters.clone()
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let saved = self.lines.lock().save(path);
        saved.map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
    }
}

impl Sink<Rejection> for LocalDeadLetterSink {
    async fn write(&self, tuple: Tuple<'_, Rejection>) -> Result<()> {
        let dead_letter = DeadLetter {
            topic: tuple.topic().to_owned(),
            partition: tuple.partition(),
            offset: tuple.message().offset(),
            component: tuple.component.to_string(),
            error: tuple.error.to_string(),
            value: tuple.value(tuple.message().value()).map(Vec::from),
        };
        let Some(path) = &self.path else {
            self.dead_letters.lock().push(dead_letter);
            return Ok(());
        };
        let line = envelope::of_dead_letter(tuple);
        let mut lines = self.lines.lock();
        if self.is_watched {
            // A failure is ignored here. It is reported at the end, when the whole file is written
            // in order.
            if let Ok(mut file) = std::fs::File::options().append(true).open(path) {
                let _ = file.write_all(format!("{line}\n").as_bytes());
            }
        }
        let DeadLetter { topic, partition, offset, component, .. } = dead_letter;
        lines.push(SavedLine { topic, partition, offset, component, envelope: line })
    }

    async fn close(&self) -> Result<()> {
        self.save()
    }
}
