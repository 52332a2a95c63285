//! The small parts that every other layer uses. Nothing here imports another layer.
//!
//! - `error`: [`Error`], whose kind decides what the engine does about a failure.
//! - `clock`: the [`Clock`] that components read and wait on.
//! - `scheduler`: tasks, timers and randomness, on real threads or on one seeded thread.
//! - `server_watch`: notices a server that has stopped answering.
//! - `call_tracker`: which user code each thread is running, to trace hangs and crashes.
//! - `cancellation`: ending work whose result nobody waits for.
//! - `versioned`: reading stored data that has a format version.
//! - `record_quotes`: the phrases that mark where an error message may quote a record.
//! - `features`: the error for a setting that needs a Cargo feature which is off.
//! - `wording`: counts and lists of names in English.
//! - `cbor` and `spill`: a CBOR reader, and a temporary file for data that outgrows memory.

pub(crate) mod call_tracker;
pub(crate) mod cancellation;
pub(crate) mod cbor;
pub(crate) mod clock;
mod error;
mod features;
pub(crate) mod record_quotes;
pub(crate) mod scheduler;
pub(crate) mod server_watch;
pub(crate) mod spill;
mod topic_set;
pub(crate) mod versioned;
mod wording;

pub use clock::Clock;
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{catch_async_panic, catch_panic, panic_error};
pub(crate) use features::needs_feature;
pub(crate) use topic_set::TopicSet;
pub(crate) use wording::{counted, counted_as, listed};
