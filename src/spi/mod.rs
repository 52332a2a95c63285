//! The traits that connectors implement for the engine.

pub(crate) mod changelog;
mod dead_letter;
pub(crate) mod source;

pub(crate) use dead_letter::{LetterContent, Rejection};
