//! The range of time to which `--since` and `--until` limit `audit`, `replay` and the selection of
//! dead letters. The web UI's queries use it too.

use serde::{Deserialize, Serialize};

/// A range of record timestamps, in milliseconds since the epoch. Both ends are inclusive, and an
/// end that is `None` is unbounded. Replay plans store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TimeRange {
    pub since: Option<i64>,
    pub until: Option<i64>,
}

impl TimeRange {
    /// Whether both ends are unbounded.
    pub fn is_all(self) -> bool {
        self == Self::default()
    }

    /// Whether any time from `first` to `last`, inclusive, is in the range.
    pub fn overlaps(self, (first, last): (i64, i64)) -> bool {
        self.since.is_none_or(|since| since <= last)
            && self.until.is_none_or(|until| first <= until)
    }
}
