//! Dead letters: reading them, which of them count, their groups, and what a person can do with them.

mod dismiss;
mod export;
mod groups;
mod purge;
mod read;
mod rejects;
mod selection;

pub(crate) use dismiss::{Dismissal, Dismissed, dismiss};
pub(crate) use export::export;
pub(crate) use groups::{Group, Listing, Request, list};
pub(super) use purge::purge;
pub(crate) use read::Letter;
pub(super) use read::LetterReader;
pub(super) use rejects::{Marks, Rejects, Round, Standing};
pub(crate) use selection::LetterFilter;
