//! The settings of one file sink that apply to whole files and folders.
//!
//! `FileBolt` reads them from a `[files]` section. The writer, the checks of a topology's wiring and
//! the operator commands use them. How a single record is encoded is in [`sink`](super::sink).

use std::sync::Arc;
use std::time::Duration;

use regex::Regex;

use super::encoders::format::FileFormat;
use super::field_folders::FieldFolders;
use crate::stores::StoreAccess;

/// Where a file sink writes, in which format, and how large or old a file may get before it is
/// committed (`roll_size` and `roll_age`).
#[derive(Clone)]
pub(crate) struct FileSpec {
    pub url: String,
    pub access: StoreAccess,
    /// Whether the settings put the ledger under this URL.
    pub holds_ledger: bool,
    /// The topics that the sink takes. `None` means all.
    pub topics: Option<Regex>,
    /// The template of the sink's folders, such as `{topic}/dt={time:%Y-%m-%d}`.
    pub path: String,
    /// How the names of the top-level folders begin, if they vary with the record.
    pub top_prefix: Option<String>,
    /// Which of the sink's folders are named after fields of the record.
    pub field_folders: FieldFolders,
    pub format: FileFormat,
    /// Set if the sink marks its time folders with `_SUCCESS`.
    pub completeness: Option<Completeness>,
    pub roll_size: u64,
    pub roll_age: Duration,
}

/// When a time folder gets its `_SUCCESS`.
#[derive(Clone)]
pub(crate) struct Completeness {
    /// How far all partitions must have passed the end of the folder's period.
    pub grace_ms: i64,
    /// How many leading names of a file's path make up its time folder: 2 for `{topic}/dt={time:%F}`.
    pub depth: usize,
    /// Whether several topics may write into one time folder.
    pub is_shared: bool,
    /// Maps a time to the end of its time folder's period, both in milliseconds since the epoch.
    pub end_of: Arc<dyn Fn(i64) -> i64 + Send + Sync>,
}

impl FileSpec {
    pub fn takes_topic(&self, topic: &str) -> bool {
        self.topics.as_ref().is_none_or(|pattern| pattern.is_match(topic))
    }

    /// Whether the sink's files of `topic` may lie in `folder`, or below or above it.
    pub fn may_share_folder(&self, topic: &str, folder: &str) -> bool {
        let path = self.path.replace("{topic}", topic);
        // A time's format may have slashes, so only the text before the first placeholder is sure.
        let Some((fixed, _)) = path.split_once('{') else {
            let own = format!("{path}/");
            let other = format!("{folder}/");
            return own.starts_with(&other) || other.starts_with(&own);
        };
        match fixed.rsplit_once('/') {
            // Readers of a table's folder see all folders in it, whatever they are called.
            Some((table, _)) => format!("{folder}/").starts_with(&format!("{table}/")),
            None => folder.starts_with(fixed),
        }
    }

    /// Whether the sink's files may lie below the first `depth` folder names of another sink's path.
    /// This is an estimate from the two templates.
    pub fn may_write_into(&self, other: &Self, depth: usize, share_a_topic: bool) -> bool {
        let own_path = format!("{}/{}", self.url, self.path);
        let other_path = format!("{}/{}", other.url, other.path);
        let compared = other.url.split('/').count() + depth;
        let mut segments = own_path.split('/').zip(other_path.split('/')).take(compared);
        !segments.any(|(own, other)| always_differ(own, other, share_a_topic))
    }
}

/// Whether two parts of path templates, each between two slashes, are taken never to yield the same
/// folder name.
fn always_differ(one: &str, other: &str, share_a_topic: bool) -> bool {
    match (one.split_once('{'), other.split_once('{')) {
        (None, None) => one != other,
        (Some((_, "topic}")), Some((_, "topic}"))) if one == other => !share_a_topic,
        // A fixed name is assumed not to look like a topic or a date.
        (None, Some(_)) | (Some(_), None) => true,
        (Some((one_prefix, _)), Some((other_prefix, _))) => {
            !one_prefix.starts_with(other_prefix) && !other_prefix.starts_with(one_prefix)
        }
    }
}
