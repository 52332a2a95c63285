//! Runs records again. A replay is a worker of the same topology with a source that gives only
//! those records, and with a ledger of its own. It joins no group.

mod corrections;
mod dead_letters;
mod missing;
mod original_run;
mod plan;
mod range;
mod range_checks;
mod rewrite;
mod route;
mod run;
mod source;

use serde::Serialize;

pub(crate) use self::corrections::{Correction, Corrections};
pub(crate) use self::dead_letters::{DeadLetterReplayRequest, replay_dead_letters};
pub(crate) use self::missing::{RebuildRequest, rebuild_missing};
pub(super) use self::plan::ReplayPlan;
pub(crate) use self::range::{RangeRequest, replay_range};
use super::AdminContext;
use super::audit::TopicTally;
use crate::base::Result;

/// Builds the topology anew, since each job uses one up.
pub(crate) trait Reopen: Fn() -> Result<AdminContext> {}

impl<F: Fn() -> Result<AdminContext>> Reopen for F {}

#[derive(Debug, Default, Serialize)]
pub(crate) struct ReplayReport {
    /// What each job's ledger holds, from this run and from earlier ones.
    pub jobs: Vec<TopicTally>,
    /// Files that were missing.
    pub rebuilt: Vec<String>,
    /// Without `--execute`, the missing files that it would rebuild.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_rebuild: Vec<MissingFile>,
    /// Dead letters whose masked or dropped values are now deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purged: Option<u64>,
    pub refused: Vec<ReplayRefusal>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct MissingFile {
    pub file: String,
    pub records: u64,
}

/// What it would not do.
#[derive(Debug, Serialize)]
pub(crate) struct ReplayRefusal {
    /// A file's URL, or some dead letters.
    pub what: String,
    pub reason: String,
}

impl ReplayReport {
    fn refuse(&mut self, what: String, reason: impl ToString) {
        self.refused.push(ReplayRefusal { what, reason: reason.to_string() });
    }
}
