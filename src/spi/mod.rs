//! The traits that connectors implement for the engine.

mod any_sink;
pub(crate) mod changelog;
mod dead_letter;
pub(crate) mod feed;
pub(crate) mod repartition;
pub(crate) mod source;
pub(crate) mod two_phase;

pub(crate) use any_sink::{AnySink, erase_sink};
pub(crate) use dead_letter::Rejection;
