//! How the engine sees a file sink: something that turns tuples into lines for folders.

use std::sync::Arc;
use std::time::Duration;

use regex::Regex;

use super::encoders::format::FileFormat;
use crate::stores::StoreAccess;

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
    pub fn takes_topic(&self, topic: &str) -> bool {
        self.topics.as_ref().is_none_or(|pattern| pattern.is_match(topic))
    }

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
