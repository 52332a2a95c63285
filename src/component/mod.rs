//! What users implement and handle: spouts, bolts, sinks, tuples and errors. Also the traits
//! through which the engine sees a source and a file sink.

pub(crate) mod batch;
mod bolt;
pub(crate) mod clock;
mod context;
pub(crate) mod emitter;
mod error;
pub(crate) mod feed;
pub(crate) mod files;
pub(crate) mod format;
pub(crate) mod hop;
pub(crate) mod lineage;
pub(crate) mod manual;
pub(crate) mod message;
pub(crate) mod metrics;
mod new_message;
mod notebook;
pub(crate) mod rerun;
mod sink;
pub(crate) mod source;
mod spout;
pub(crate) mod store;
mod tuple;
pub(crate) mod unacked;
pub(crate) mod valve;
pub(crate) mod whereabouts;

pub use bolt::{AsyncBolt, Bolt};
pub use clock::Clock;
pub use context::Context;
pub(crate) use context::{Mode, Seat, StandIns};
pub use emitter::{Emitter, Output};
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{catch_panic, panic_error};
pub use manual::{Collector, Flush, FlushReason, ManualBolt};
pub use message::Message;
pub use metrics::{Counter, Gauge};
pub use new_message::NewMessage;
pub use notebook::Notebook;
pub(crate) use sink::{AnySink, Rejection, erase_sink, guarded, write_each};
pub use sink::{Sink, SinkOptions};
pub(crate) use spout::Placement;
pub use spout::{QueueSpout, Spout, SpoutOptions};
pub use tuple::{Record, Tuple};
pub use unacked::Unacked;
