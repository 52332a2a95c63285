//! How the engine sees a file sink: something that turns tuples into lines for folders.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use regex::Regex;

use super::{Result, Tuple};

#[derive(Clone, Debug)]
pub(crate) struct FileSpec {
    pub url: String,
    pub properties: BTreeMap<String, String>,
    /// Whether the settings put the ledger under this URL.
    pub holds_ledger: bool,
    pub topics: Option<Regex>,
    /// How its top-level folders begin, if their names vary with the record.
    pub top_prefix: Option<String>,
    pub compression: Compression,
    pub roll_size: u64,
    pub roll_age: Duration,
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
    /// Appends the record's folder to `folder`, and its line, with the line break, to `line`.
    fn encode(
        &mut self,
        tuple: Tuple<'_, T>,
        folder: &mut String,
        line: &mut Vec<u8>,
    ) -> Result<()>;
}

/// The records of a batch that a file sink holds.
#[derive(Default)]
pub(crate) struct Lines {
    pub folders: String,
    pub text: Vec<u8>,
    /// Each line's place in `folders` and in `text`.
    pub places: Vec<(Range<usize>, Range<usize>)>,
}

impl Lines {
    pub fn get(&self, index: u32) -> (&str, &[u8]) {
        let (folder, line) = self.places[index as usize].clone();
        (&self.folders[folder], &self.text[line])
    }
}
