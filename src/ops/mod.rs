//! The commands that an operator runs beside the workers. `app` parses their arguments and prints
//! their reports. They reach servers through the same traits as the engine, so they also run in the
//! simulation.
//!
//! - `audit` accounts for every offset, and checks the files against the ledger.
//! - `trace` reports what happened to one record.
//! - `replay` runs records again: a range, the records of missing files, or dead letters.
//! - `dead_letters` lists, exports, dismisses and purges dead letters.
//! - `seek` moves committed offsets.
//! - `adopt` accepts stored offsets after the job's destinations have changed.
//! - `removal` records that files were deleted on purpose.
//! - `resume_check` and `sample` serve the `validate` and `schema` commands.
//!
//! The commands share `context` (the topology and its connections), `scan` and `lead_in` (reading a
//! partition), `roles` (what the components in a ledger did), and `time_range` and `file_selection`
//! (what a command applies to). The reports are the JSON output of the commands, so their
//! serialized field names must not change.
//!
//! Most commands read the *ledger*, the log of commits that a topology with a file sink keeps for
//! each topic. The *stored offsets* are those committed outside the ledger, as in the consumer
//! group. See "The ledger" in docs/architecture.md.

pub(crate) mod adopt;
pub(crate) mod audit;
mod context;
pub(crate) mod dead_letters;
mod file_selection;
mod lead_in;
pub(crate) mod removal;
pub(crate) mod replay;
pub(crate) mod resume_check;
mod roles;
pub(crate) mod sample;
mod scan;
pub(crate) mod seek;
mod time_range;
pub(crate) mod trace;

pub(crate) use context::AdminContext;
pub(crate) use file_selection::FileSelection;
pub(crate) use time_range::TimeRange;
