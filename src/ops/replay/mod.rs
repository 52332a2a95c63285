//! Runs records again. A replay is a worker of the same topology with a source that gives only
//! those records, and with a ledger of its own. It joins no group.

mod corrections;
mod dead_letters;
mod job;
mod missing;
mod past;
mod plan;
mod range;
mod range_checks;
mod rewrite;
mod route;
mod source;

use serde::Serialize;

pub(crate) use self::corrections::{Correction, Corrections};
pub(crate) use self::dead_letters::{LetterRequest, replay_letters};
pub(crate) use self::missing::{Missing, rebuild_missing};
pub(super) use self::plan::Plan;
pub(crate) use self::range::{Range, replay_range};
use super::AdminContext;
use super::audit::Tally;
use crate::base::Result;

/// Builds the topology anew, since each job uses one up.
pub(crate) trait Reopen: Fn() -> Result<AdminContext> {}

impl<F: Fn() -> Result<AdminContext>> Reopen for F {}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Replayed {
    /// What each job's ledger holds, from this run and from earlier ones.
    pub jobs: Vec<Tally>,
    /// Files that were missing.
    pub rebuilt: Vec<String>,
    /// Without `--execute`, the missing files that it would rebuild.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_rebuild: Vec<MissingFile>,
    /// Dead letters whose masked or dropped values are now deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purged: Option<u64>,
    pub refused: Vec<Refused>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct MissingFile {
    pub file: String,
    pub records: u64,
}

/// What it would not do.
#[derive(Debug, Serialize)]
pub(crate) struct Refused {
    /// A file's URL, or some dead letters.
    pub what: String,
    pub reason: String,
}

impl Replayed {
    fn refuse(&mut self, what: String, reason: impl ToString) {
        self.refused.push(Refused { what, reason: reason.to_string() });
    }
}
