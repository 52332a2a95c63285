//! Stages files and commits them.

pub(crate) mod columns;
pub(crate) mod encode_operator;
pub(crate) mod encoded_lines;
pub(crate) mod pending_commit;
pub(crate) mod roll_scheduler;
mod staged_file;
