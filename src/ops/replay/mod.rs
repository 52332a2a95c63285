//! The `replay` command, which runs records through the topology again. A replay is an ordinary worker
//! whose source delivers only the records of a plan. It has a ledger of its own, and does not join the
//! consumer group. After a crash, a replay of a range or of dead letters resumes from that ledger, and
//! the rebuilding of a file starts again.
//!
//! There are three kinds of replay:
//!
//! - `range` replays offsets or a time range. `range_plan` plans it, `range_checks` refuses unsafe
//!   requests, and `rewrite` prepares the replacing of rows.
//! - `missing` rebuilds lost files, each through `lost_file` and `same_lines`.
//! - `dead_letters` replays dead letters in `rounds`, optionally with `corrections`. `former_steps`
//!   places the rejects of steps that the topology no longer has.
//!
//! Each kind makes a `plan`, and passes it to `run`. That builds the worker from `source` (which
//! records it reads), `route` (which components get them) and `original_run` (their first
//! timestamps and dedup decisions). `obstacles` has the reasons why a record cannot be replayed.
//! `repair` finds the replays that can be offered to a user.

mod corrections;
mod dead_letters;
mod former_steps;
mod lost_file;
mod missing;
mod obstacles;
mod original_run;
mod plan;
mod range;
mod range_checks;
mod range_plan;
mod repair;
mod rewrite;
mod rounds;
mod route;
mod run;
mod same_lines;
mod source;

use serde::Serialize;

pub(crate) use self::corrections::{Correction, Corrections};
pub(crate) use self::dead_letters::{DeadLetterReplayRequest, replay_dead_letters};
pub(crate) use self::missing::{RebuildRequest, rebuild_missing};
pub(super) use self::plan::ReplayPlan;
pub(crate) use self::range::{RangeRequest, replay_range};
pub(crate) use self::repair::{Repair, list_with_repair, repair_of_missing};
use super::AdminContext;
use super::audit::TopicTally;
use crate::base::Result;

/// Builds a fresh [`AdminContext`]. A command may start several workers, and each consumes one.
pub(crate) trait Reopen: Fn() -> Result<AdminContext> {}

impl<F: Fn() -> Result<AdminContext>> Reopen for F {}

/// What a replay did, and what it refused to do.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ReplayReport {
    /// The totals of each replay ledger, including what earlier, interrupted runs committed.
    pub jobs: Vec<TopicTally>,
    /// The URLs of the missing files that were rebuilt.
    pub rebuilt: Vec<String>,
    /// Without `--execute`, the missing files that can be rebuilt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_rebuild: Vec<MissingFile>,
    /// How many dead letters had their masked or dropped values deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purged: Option<u64>,
    pub refused: Vec<ReplayRefusal>,
    pub notes: Vec<String>,
}

/// The URL and the record count of a missing file.
#[derive(Debug, Serialize)]
pub(crate) struct MissingFile {
    pub file: String,
    pub records: u64,
}

/// Something that the replay left out, with the reason.
#[derive(Debug, Serialize)]
pub(crate) struct ReplayRefusal {
    /// A file's URL, or a description of some dead letters.
    pub what: String,
    pub reason: String,
}

impl ReplayReport {
    fn refuse(&mut self, what: String, reason: impl ToString) {
        self.refused.push(ReplayRefusal { what, reason: reason.to_string() });
    }
}
