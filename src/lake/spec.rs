//! How the engine sees a file sink: something that turns tuples into lines for folders.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use regex::Regex;

use super::encoders::format::{FileFormat, RowSchema};
use crate::base::Result;
use crate::stores::StoreAccess;
use crate::tuple::Tuple;
use crate::tuple::batch::Batch;

#[derive(Clone)]
pub(crate) struct FileSpec {
    pub url: String,
    pub access: StoreAccess,
    /// Whether the settings put the ledger under this URL.
    pub holds_ledger: bool,
    pub topics: Option<Regex>,
    /// The template of its folders.
    pub path: String,
    /// How its top-level folders begin, if their names vary with the record.
    pub top_prefix: Option<String>,
    pub format: FileFormat,
    pub completeness: Option<Completeness>,
    pub roll_size: u64,
    pub roll_age: Duration,
}

impl FileSpec {
    /// Whether its files of a topic may lie in this folder, or below or above it.
    pub fn may_share_folder(&self, topic: &str, folder: &str) -> bool {
        let path = self.path.replace("{topic}", topic);
        // A time's format may have slashes, so only the text before the first placeholder is sure.
        let Some((fixed, _)) = path.split_once('{') else {
            let [own, other] = [&*path, folder].map(|path| format!("{path}/"));
            return own.starts_with(&other) || other.starts_with(&own);
        };
        match fixed.rsplit_once('/') {
            // Readers of a table's folder see all folders in it, whatever they are called.
            Some((table, _)) => format!("{folder}/").starts_with(&format!("{table}/")),
            None => folder.starts_with(fixed),
        }
    }

    /// Whether its files may lie below the first `depth` names of another's path.
    pub fn may_write_into(&self, other: &Self, depth: usize, share_a_topic: bool) -> bool {
        let names = |spec: &Self| {
            Vec::from_iter(format!("{}/{}", spec.url, spec.path).split('/').map(str::to_owned))
        };
        let own = names(self);
        let others = names(other);
        let differ = |(a, b): (&String, &String)| match (a.split_once('{'), b.split_once('{')) {
            (None, None) => a != b,
            (Some((_, "topic}")), Some((_, "topic}"))) if a == b => !share_a_topic,
            // Nobody names a folder of their own like a topic or a date.
            (None, Some(_)) | (Some(_), None) => true,
            (Some((a, _)), Some((b, _))) => !a.starts_with(b) && !b.starts_with(a),
        };
        !own.iter().zip(&others).take(other.url.split('/').count() + depth).any(differ)
    }
}

/// When a time folder gets its `_SUCCESS`.
#[derive(Clone)]
pub(crate) struct Completeness {
    pub grace_ms: i64,
    /// How many names of a folder's path make up its time folder.
    pub depth: usize,
    /// Whether several topics may write into one.
    pub is_shared: bool,
    /// Where the time folder of a time ends, both in milliseconds since the epoch.
    pub end_of: Arc<dyn Fn(i64) -> i64 + Send + Sync>,
}

/// Where a line goes.
pub(crate) struct LinePlacement<'a> {
    pub folder: &'a str,
    /// That of a row.
    pub schema: Option<&'a RowSchema>,
    /// The time that chose the folder, or if folders do not go by time, the record time.
    pub time_ms: i64,
    /// Whether the folder gets a `_SUCCESS`.
    pub is_marked: bool,
}

/// Encodes records before their trees seal, so that a bad one can still be rejected.
pub(crate) trait Encode<T>: Send + 'static {
    /// Appends the record's line with its line break, or its row.
    fn encode(&mut self, tuple: Tuple<'_, T>, line: &mut Vec<u8>) -> Result<LinePlacement<'_>>;
}

/// The records of a batch that a file sink holds.
#[derive(Default)]
pub(crate) struct EncodedLines {
    /// That of each run of lines that share one.
    targets: Vec<LineTarget>,
    text: Vec<u8>,
    /// Each line's index in `targets`, and its place in `text`.
    places: Vec<(usize, Range<usize>)>,
    /// By line, or empty.
    times_ms: Vec<i64>,
}

pub(crate) struct LineTarget {
    pub folder: Box<str>,
    pub schema: Option<RowSchema>,
    /// The lowest and the highest time of its lines.
    pub times: (i64, i64),
}

impl EncodedLines {
    pub fn with_capacity(lines: usize, bytes: usize) -> Self {
        let text = Vec::with_capacity(bytes);
        let places = Vec::with_capacity(lines);
        Self { text, places, ..Self::default() }
    }

    pub fn push<T>(&mut self, encoder: &mut impl Encode<T>, tuple: Tuple<'_, T>) -> Result<()> {
        // A record that failed may have left a part of its line.
        let start = self.end();
        self.text.truncate(start);
        let LinePlacement { folder, schema, time_ms, is_marked } =
            encoder.encode(tuple, &mut self.text)?;
        let address = |schema: &RowSchema| Arc::as_ptr(schema).cast::<()>();
        let is_same = |last: &LineTarget| {
            *last.folder == *folder && last.schema.as_ref().map(address) == schema.map(address)
        };
        match self.targets.last_mut().filter(|last| is_same(last)) {
            Some(LineTarget { times, .. }) => *times = (times.0.min(time_ms), times.1.max(time_ms)),
            None => self.targets.push(LineTarget {
                folder: folder.into(),
                schema: schema.cloned(),
                times: (time_ms, time_ms),
            }),
        }
        self.places.push((self.targets.len() - 1, start..self.text.len()));
        if is_marked {
            self.times_ms.push(time_ms);
        }
        Ok(())
    }

    fn end(&self) -> usize {
        self.places.last().map_or(0, |(_, line)| line.end)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn mean_length(&self) -> usize {
        self.text.len() / self.places.len().max(1)
    }

    /// The target and the text of a batch that has kept all its lines, in order and in one folder.
    pub fn whole(batch: &Batch) -> Option<(&LineTarget, Bytes)> {
        struct Text(Arc<EncodedLines>);
        impl AsRef<[u8]> for Text {
            fn as_ref(&self) -> &[u8] {
                &self.0.text[..self.0.end()]
            }
        }
        let lines = batch.records::<Self>();
        let [target @ LineTarget { schema: None, .. }] = &lines.targets[..] else { return None };
        let records = batch.items.iter().map(|item| item.record as usize);
        let is_whole = records.eq(0..lines.places.len());
        let text = Text(is_whole.then(|| batch.records.clone())?.downcast().ok()?);
        Some((target, Bytes::from_owner(text)))
    }

    pub fn time_ms(&self, index: u32) -> Option<i64> {
        self.times_ms.get(index as usize).copied()
    }

    #[inline]
    pub fn get(&self, index: u32) -> (&LineTarget, &[u8]) {
        let (target, line) = self.places[index as usize].clone();
        (&self.targets[target], &self.text[line])
    }
}
