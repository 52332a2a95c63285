//! Stages files and commits them.

pub(crate) mod columns;
pub(crate) mod pending_commit;
pub(crate) mod roll_scheduler;
mod staged_file;
