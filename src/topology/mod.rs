//! The typed builder, and the untyped graph that it hands to the runtime.

mod asynchronous;
mod builder;
mod check;
mod closures;
mod gather;
mod graph;
pub(crate) mod grouping;
mod hops;
pub(crate) mod manual;
pub(crate) mod operator;
pub(crate) mod rebuilt;
pub(crate) mod stateful;
mod stream;
mod viewers;

pub use builder::{Builder, IntoSpout};
pub(crate) use check::check_name;
pub use graph::Topology;
pub(crate) use graph::{FileNode, Kind, ManualNode, Node, Role, SpoutId, StatefulNode};
pub use grouping::{ByPartition, Grouped, KeepsPartitions};
pub(crate) use hops::Hop;
pub use stream::{Destination, Stream};
pub(crate) use viewers::Viewers;
