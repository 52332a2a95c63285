//! Dead letters: reading them, which of them count, their groups, and what a person can do with them.

mod dismiss;
mod export;
mod groups;
mod purge;
mod read;
mod rejects;
mod selection;

pub(crate) use dismiss::{DismissReport, Dismissal, dismiss};
pub(crate) use export::export;
pub(crate) use groups::{DeadLetterListing, ErrorGroup, ListRequest, list};
pub(super) use purge::purge;
pub(super) use read::DeadLetterReader;
pub(crate) use read::ParsedDeadLetter;
pub(super) use rejects::{DeadLetterRound, RejectSet, RejectStatus, TopicRejects};
pub(crate) use selection::DeadLetterFilter;
