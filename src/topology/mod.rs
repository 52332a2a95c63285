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
mod repartitions;
pub(crate) mod restartable_bolt;
pub(crate) mod stateful;
mod stream;
mod tap;
mod two_phase;

pub use builder::{Builder, IntoSpout};
pub(crate) use check::check_name;
pub use dedup::DedupScope;
pub use graph::Topology;
pub(crate) use graph::{
    Factory, ManualNode, Node, NodeKind, NodeRole, SpoutId, StatefulLogic, StatefulNode,
};
pub use grouping::{Grouped, KeepsPartitions, Ungrouped};
pub(crate) use repartitions::RepartitionSpec;
pub(crate) use stream::Seal;
pub use stream::{IntoSink, Stream};
pub(crate) use tap::TapSerializers;
pub(crate) use two_phase::{TwoPhaseNode, TwoPhaseSpec};
