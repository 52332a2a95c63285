//! The typed builder, and the untyped graph that it hands to the runtime.

mod asynchronous;
mod builder;
mod check;
mod closures;
pub(crate) mod dedup;
mod gather;
mod graph;
pub(crate) mod grouping;
pub(crate) mod manual;
pub(crate) mod operator;
pub(crate) mod rebuilt;
mod repartitions;
pub(crate) mod stateful;
mod stream;
mod viewers;

pub use builder::{Builder, IntoSpout};
pub(crate) use check::check_name;
pub use dedup::DedupScope;
pub use graph::Topology;
pub(crate) use graph::{
    FileNode, Logic, ManualNode, Node, NodeKind, NodeRole, SpoutId, StatefulNode,
};
pub use grouping::{Grouped, KeepsPartitions, Ungrouped};
pub(crate) use repartitions::RepartitionSpec;
pub(crate) use stream::Seal;
pub use stream::{IntoSink, Stream};
pub(crate) use viewers::Viewers;
