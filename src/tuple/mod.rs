//! Messages and tuples, and the batches in which they move.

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
