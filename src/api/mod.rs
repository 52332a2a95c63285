//! The traits that users implement, and the handles that their code receives.
//!
//! The engine calls these traits through the type-erased operators in `topology`. The traits that
//! built-in connectors implement are in `spi`.
//!
//! - `spout`: [`Spout`] and [`QueueSpout`], for a source of the user's own.
//! - `bolt`: [`Bolt`] and [`AsyncBolt`], which send records to an [`Emitter`] (`emitter`).
//! - `manual`: [`ManualBolt`], which anchors and acks tuples itself.
//! - `sink`: [`Sink`]. Sinks and manual bolts hold tuples as [`Unacked`] (`unacked`). The
//!   built-in sinks with a table for each topic also use `topic_tables`.
//! - `context`: the [`Context`] that a component is opened with. It leads to `metrics` and
//!   `notebook`, and for built-in components to `run_mode` and `replay_hooks`.

mod bolt;
mod context;
mod emitter;
mod manual;
pub(crate) mod metrics;
mod notebook;
pub(crate) mod replay_hooks;
mod run_mode;
mod sink;
mod spout;
mod topic_tables;
mod unacked;

pub use bolt::{AsyncBolt, Bolt};
pub use context::Context;
pub(crate) use context::TaskIdentity;
pub use emitter::{Emitter, Output};
pub use manual::{Collector, Flush, FlushReason, ManualBolt};
pub use metrics::{Counter, Gauge};
pub use notebook::Notebook;
pub(crate) use run_mode::{LocalBackends, RunMode};
pub(crate) use sink::{DeliveryOrder, OnOldRecord, write_each};
pub use sink::{Sink, SinkOptions};
pub(crate) use spout::Placement;
pub use spout::{QueueSpout, Spout, SpoutOptions};
pub(crate) use topic_tables::{TopicTables, fill_in_topic};
pub use unacked::Unacked;
