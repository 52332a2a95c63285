//! The traits that users implement, and the handles that those get.

mod bolt;
mod context;
mod emitter;
mod manual;
pub(crate) mod metrics;
mod notebook;
pub(crate) mod replay_hooks;
mod sink;
mod spout;
mod unacked;

pub use bolt::{AsyncBolt, Bolt};
pub use context::Context;
pub(crate) use context::{LocalBackends, RunMode, TaskIdentity};
pub use emitter::{Emitter, Output};
pub use manual::{Collector, Flush, FlushReason, ManualBolt};
pub use metrics::{Counter, Gauge};
pub use notebook::Notebook;
pub(crate) use sink::{DeliveryOrder, OnOldRecord, write_each};
pub use sink::{Sink, SinkOptions};
pub(crate) use spout::Placement;
pub use spout::{QueueSpout, Spout, SpoutOptions};
pub use unacked::Unacked;
