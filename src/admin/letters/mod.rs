//! Dead letters: reading them, which of them count, and their groups.

mod groups;
mod read;
mod rejects;

pub(crate) use groups::{Group, Listing, Request, list};
pub(crate) use read::Letter;
pub(super) use read::Letters;
pub(super) use rejects::{Marks, Rejects, Round, Standing};
