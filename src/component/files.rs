//! How the engine sees a file sink: something that turns tuples into lines for folders.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use regex::Regex;

use super::batch::Batch;
use super::{Result, Tuple};

#[derive(Clone)]
pub(crate) struct FileSpec {
    pub url: String,
    pub access: Access,
    /// Whether the settings put the ledger under this URL.
    pub holds_ledger: bool,
    pub topics: Option<Regex>,
    /// How its top-level folders begin, if their names vary with the record.
    pub top_prefix: Option<String>,
    pub compression: Compression,
    pub roll_size: u64,
    pub roll_age: Duration,
}

/// How to reach the server of a URL. It holds secrets, and so has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub properties: BTreeMap<String, String>,
    pub login: Option<Login>,
}

/// For Kerberos. Without a keytab, the cache must have a ticket.
#[derive(Clone)]
pub(crate) struct Login {
    pub principal: String,
    pub keytab: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "jsonl",
            Self::Gzip => "jsonl.gz",
            Self::Zstd => "jsonl.zst",
        }
    }

    pub fn of_file(name: &str) -> Self {
        let fits = |kind: &Self| name.ends_with(kind.extension());
        [Self::Gzip, Self::Zstd].into_iter().find(fits).unwrap_or(Self::None)
    }
}

/// Encodes records before their trees seal, so that a bad one can still be rejected.
pub(crate) trait Encode<T>: Send + 'static {
    /// Appends the record's line, with the line break, and gives its folder.
    fn encode(&mut self, tuple: Tuple<'_, T>, line: &mut Vec<u8>) -> Result<&str>;
}

/// The records of a batch that a file sink holds.
#[derive(Default)]
pub(crate) struct Lines {
    /// The folder of each run of lines that share one.
    folders: Vec<Box<str>>,
    text: Vec<u8>,
    /// Each line's index in `folders`, and its place in `text`.
    places: Vec<(usize, Range<usize>)>,
}

impl Lines {
    pub fn with_capacity(lines: usize, bytes: usize) -> Self {
        let (text, places) = (Vec::with_capacity(bytes), Vec::with_capacity(lines));
        Self { folders: Vec::new(), text, places }
    }

    pub fn push<T>(&mut self, encoder: &mut impl Encode<T>, tuple: Tuple<'_, T>) -> Result<()> {
        // A record that failed may have left a part of its line.
        let start = self.end();
        self.text.truncate(start);
        let folder = encoder.encode(tuple, &mut self.text)?;
        if self.folders.last().is_none_or(|last| **last != *folder) {
            self.folders.push(folder.into());
        }
        self.places.push((self.folders.len() - 1, start..self.text.len()));
        Ok(())
    }

    fn end(&self) -> usize {
        self.places.last().map_or(0, |(_, line)| line.end)
    }

    pub fn mean_length(&self) -> usize {
        self.text.len() / self.places.len().max(1)
    }

    /// The folder and the text of a batch that has kept all its lines, in order and in one folder.
    pub fn whole(batch: &Batch) -> Option<(&str, Bytes)> {
        struct Text(Arc<Lines>);
        impl AsRef<[u8]> for Text {
            fn as_ref(&self) -> &[u8] {
                &self.0.text[..self.0.end()]
            }
        }
        let lines = batch.records::<Self>();
        let [folder] = &lines.folders[..] else { return None };
        let records = batch.items.iter().map(|item| item.record as usize);
        let is_whole = records.eq(0..lines.places.len());
        let text = Text(is_whole.then(|| batch.records.clone())?.downcast().ok()?);
        Some((folder, Bytes::from_owner(text)))
    }

    /// A line's folder and its text.
    #[inline]
    pub fn get(&self, index: u32) -> (&str, &[u8]) {
        let (folder, line) = self.places[index as usize].clone();
        (&self.folders[folder], &self.text[line])
    }
}
