//! The `dead-letters` command, and the bookkeeping that it shares with `replay --dead-letters`.
//!
//! A dead letter is the stored copy of a record that a component rejected. Crashes leave duplicate dead
//! letters, and dead letters of records that later succeeded, so the ledger decides which ones count.
//! Without a file sink there is no ledger, and all of them count. A reject is *open* until a replay or
//! a dismissal closes it.
//!
//! - `read` reads a spout's dead letters, and `parse` decodes each one.
//! - `rejects` works out the status of each reject from the ledgers, using `reject_set`, and
//!   `rejected_part` for messages of which only some elements are rejected.
//! - `round` stores the numbered replays and dismissals that close rejects.
//! - `selection` filters dead letters by the command's flags.
//! - `error_pattern` decides which errors are alike. `revision` tells whether a listing is outdated.
//! - `groups`, `export`, `dismiss` and `purge` are the actions.

mod dismiss;
mod error_pattern;
mod export;
mod groups;
mod parse;
mod purge;
mod read;
mod reject_set;
mod rejected_part;
mod rejects;
mod revision;
mod round;
mod selection;

pub(crate) use dismiss::{DismissReport, Dismissal, dismiss};
pub(crate) use export::export;
pub(super) use groups::list_and_visit;
pub(crate) use groups::{DeadLetterExample, DeadLetterListing, ErrorGroup, ListingRequest, list};
pub(crate) use parse::ParsedDeadLetter;
pub(super) use purge::purge;
pub(super) use read::DeadLetterReader;
pub(super) use reject_set::RejectSet;
pub(super) use rejected_part::{MessageRejects, RejectedPart};
pub(super) use rejects::{RejectStatus, TopicRejects};
pub(crate) use revision::ListingRevision;
pub(super) use round::DeadLetterRound;
pub(crate) use selection::DeadLetterFilter;
