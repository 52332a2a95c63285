//! Records whether a field path from the settings has ever matched a record. A misspelt mask,
//! folder field or column fails no record, so the worker reports such paths and suggests a similar
//! name. `FieldPath` records each lookup here, and `FieldRules` collects the reports. Nothing is
//! stored, so "ever" means since this process started.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::field::{JsonField, JsonMember};
use super::names;

/// How many records are searched for a similar name.
const SEARCHED_RECORDS: u32 = 100;
/// Limits on the search of one record.
const MAX_NAMES: usize = 1000;
const MAX_DEPTH: usize = 8;
const MAX_NAME_BYTES: usize = 200;

/// Whether one path has matched. All clones of the path share it, across threads.
#[derive(Debug, Default)]
pub(crate) struct PathUsage {
    /// The setting that has the path, such as `shape.mask`.
    pub setting: String,
    has_matched: AtomicBool,
    /// How many records lacked the path. Counting stops at about [`SEARCHED_RECORDS`].
    misses: AtomicU32,
    /// The most similar path that any of those records had.
    nearest: Mutex<Option<String>>,
}

/// What a worker reports about a field path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PathReport {
    pub setting: String,
    pub path: String,
    /// For a path that has matched nothing, the most similar path that a record has had.
    pub nearest: Option<String>,
}

impl std::fmt::Display for PathReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` in `{}` has matched no record", self.path, self.setting)?;
        self.nearest.iter().try_for_each(|nearest| write!(f, "; did you mean `{nearest}`?"))
    }
}

impl PathUsage {
    pub fn new(setting: &str) -> Self {
        Self { setting: setting.to_owned(), ..Self::default() }
    }

    #[inline]
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Relaxed)
    }

    /// Whether the path was looked up in some records and found in none.
    pub fn is_unmatched(&self) -> bool {
        !self.has_matched() && self.misses.load(Relaxed) > 0
    }

    pub fn nearest(&self) -> Option<String> {
        self.nearest.lock().clone()
    }

    #[inline]
    pub(super) fn note_match(&self) {
        // Threads share the flag, and a write for each record would make them wait for one another.
        if !self.has_matched() {
            self.has_matched.store(true, Relaxed);
        }
    }

    /// Whether [`note_miss`](Self::note_miss) would look at a record's names.
    #[inline]
    pub(super) fn wants_names(&self) -> bool {
        !self.has_matched() && self.misses.load(Relaxed) < SEARCHED_RECORDS
    }

    /// Counts a record that lacks `path`, and searches it for a similar path.
    pub(super) fn note_miss(&self, path: &str, record: &[JsonMember<'_>]) {
        if self.wants_names() {
            self.misses.fetch_add(1, Relaxed);
            let mut nearest = self.nearest.lock();
            let mut known = Vec::from_iter(nearest.take());
            list_paths(record, "", MAX_DEPTH, &mut known);
            *nearest = names::nearest(path, known);
        }
    }
}

/// Adds the dotted path of each field to `paths`. Only the first item of an array is searched.
fn list_paths(members: &[JsonMember<'_>], prefix: &str, depth: usize, paths: &mut Vec<String>) {
    for (name, value) in members.iter().filter(|(name, _)| name.len() <= MAX_NAME_BYTES) {
        if depth == 0 || paths.len() >= MAX_NAMES {
            return;
        }
        paths.push(format!("{prefix}{name}"));
        let first_item = value.elements().and_then(|items| items.first().copied());
        if let Some(inner) = JsonField::members(first_item.unwrap_or(*value)) {
            list_paths(&inner, &format!("{prefix}{name}."), depth - 1, paths);
        }
    }
}
