//! The file formats.

pub(crate) mod format;
pub(crate) mod jsonl;
pub(crate) mod rows;
