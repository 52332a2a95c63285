//! Messages and tuples, and the batches in which they move through a topology.
//!
//! A source's messages are copied into a [`Block`](batch::Block). Each message is the root of a
//! tuple tree: all the records that bolts derive from it. Those records travel in a
//! [`Batch`](batch::Batch) that points back to the block.
//!
//! - `message`, `new_message` and `record`: the public [`Message`], [`NewMessage`] and [`Tuple`].
//! - `batch`: blocks and batches.
//! - `emitted`: turns what a bolt emitted into batches.
//! - `lineage`: the path that a record took, for restoring the order of tuples.
//! - `batch_call`: collects the acks of a batch that a sink, an async bolt or a manual bolt is
//!   working on.
//! - `memory` and `rate_limiter`: limit how much and how fast the partitions are read.
//! - `write_clock`: assigns write timestamps.

pub(crate) mod batch;
pub(crate) mod batch_call;
pub(crate) mod emitted;
pub(crate) mod lineage;
pub(crate) mod memory;
pub(crate) mod message;
mod new_message;
pub(crate) mod rate_limiter;
mod record;
pub(crate) mod write_clock;

pub use message::Message;
pub use new_message::NewMessage;
pub use record::{Record, Tuple};
