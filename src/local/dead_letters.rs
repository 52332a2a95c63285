//! Dead letters in memory, for a test to read or for local mode to save.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::Sink;
use crate::base::spill::{RUN_BYTES, Spill};
use crate::base::{Error, Result};
use crate::connectors::envelope;
use crate::spi::Rejection;
use crate::tuple::Tuple;

/// A message that a component rejected, or gave up on.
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

    /// The name of the component that failed on it.
    pub fn component(&self) -> &str {
        &self.component
    }

    /// Why it failed.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// The value of the message as the spout read it, but for masked or dropped values that no step reads.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }
}

#[derive(Clone, Default)]
pub(super) struct LocalDeadLetterSink {
    /// Where they are saved at the end, each as its envelope.
    path: Option<PathBuf>,
    /// Whether a page may read that file before the end.
    is_watched: bool,
    /// For a test, which has no `path`.
    dead_letters: Arc<Mutex<Vec<DeadLetter>>>,
    envelopes: Arc<Mutex<SortedLines>>,
}

/// The topic, partition, offset and component of a letter, and its line.
type SavedLine = (String, i32, i64, String, String);

#[derive(Default)]
struct SortedLines {
    newest: Vec<SavedLine>,
    newest_bytes: usize,
    spilled: Spill<SavedLine>,
}

impl SortedLines {
    fn push(&mut self, envelope: SavedLine) -> Result<()> {
        self.newest_bytes += size_of::<SavedLine>() + envelope.4.len();
        self.newest.push(envelope);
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
        let write = |(.., line): SavedLine| Ok(writeln!(file, "{line}")?);
        self.spilled.merge(self.newest.iter().cloned(), SavedLine::clone, write)?;
        Ok(file.flush()?)
    }
}

impl LocalDeadLetterSink {
    pub fn saved_at(path: PathBuf, is_watched: bool) -> Result<Self> {
        let dead_letters = Self { path: Some(path), is_watched, ..Self::default() };
        dead_letters.save().map(|()| dead_letters)
    }

    /// In the order of their topics, partitions and offsets.
    pub fn all(&self) -> Vec<DeadLetter> {
        let mut dead_letters = self.dead_letters.lock();
        dead_letters.sort();
        dead_letters.clone()
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let saved = self.envelopes.lock().save(path);
        saved.map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
    }
}

impl Sink<Rejection> for LocalDeadLetterSink {
    async fn write(&self, tuple: Tuple<'_, Rejection>) -> Result<()> {
        let letter = DeadLetter {
            topic: tuple.topic().to_owned(),
            partition: tuple.partition(),
            offset: tuple.message().offset(),
            component: tuple.component.to_string(),
            error: tuple.error.to_string(),
            value: tuple.value(tuple.message().value()).map(Vec::from),
        };
        let Some(path) = &self.path else {
            self.dead_letters.lock().push(letter);
            return Ok(());
        };
        let line = envelope::of_letter(tuple);
        let mut envelopes = self.envelopes.lock();
        if self.is_watched {
            // An error comes at the end, when all are saved in order.
            drop(
                std::fs::File::options()
                    .append(true)
                    .open(path)
                    .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())),
            );
        }
        envelopes.push((letter.topic, letter.partition, letter.offset, letter.component, line))
    }

    async fn close(&self) -> Result<()> {
        self.save()
    }
}
