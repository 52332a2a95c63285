//! Builds a topology: a typed builder for users, and the untyped graph that the engine runs.
//!
//! A method of [`Stream`] that adds a node wraps the user's component in an operator that erases its
//! record types. [`Builder::build`] checks the wiring and returns the [`Topology`].
//!
//! - The builder: `builder`, `stream`, `closures` (`map`, `filter` and the like) and `grouping`.
//! - The graph: `graph`, `node`, and `check` for wiring mistakes. `dedup`, `repartitions` and
//!   `two_phase` describe the nodes that the engine handles specially.
//! - The operators: `operator` for basic bolts, `asynchronous`, `manual`, `stateful` and `gather`.
//!   `restartable_bolt` opens a bolt, and builds it again after a panic.
//! - `tables`: tells the sinks with a table for each topic which topics there are.
//! - `tap`: shows records as JSON.

mod asynchronous;
mod builder;
mod check;
mod closures;
pub(crate) mod dedup;
mod gather;
mod graph;
pub(crate) mod grouping;
pub(crate) mod manual;
mod node;
pub(crate) mod operator;
mod repartitions;
pub(crate) mod restartable_bolt;
pub(crate) mod stateful;
mod stream;
mod tables;
mod tap;
mod topic_steps;
mod two_phase;

pub use builder::{Builder, IntoSpout};
pub(crate) use check::check_name;
pub use dedup::DedupScope;
pub(crate) use graph::SpoutId;
pub use graph::Topology;
pub use grouping::{Grouped, KeepsPartitions, Ungrouped};
pub(crate) use node::{Factory, ManualNode, Node, NodeKind, NodeRole, StatefulLogic, StatefulNode};
pub(crate) use repartitions::RepartitionSpec;
pub(crate) use stream::Seal;
pub use stream::{IntoSink, Stream};
pub(crate) use tap::TapSerializers;
pub(crate) use two_phase::{TwoPhaseNode, TwoPhaseSpec};
