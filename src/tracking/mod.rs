//! What is known about the records in flight: their trees, what holders keep of them, and the
//! positions that follow. Nothing here does I/O or reads a clock.

mod account;
mod arrivals;
mod key_order;
mod offsets;
mod partition_order;
mod position;
mod reject_limit;
mod retimed;
mod roots;
mod trees;

pub(crate) use account::OffsetAccount;
pub(crate) use arrivals::{Arrivals, ArrivedTuple};
pub(crate) use key_order::KeyOrder;
pub(crate) use offsets::Offsets;
pub(crate) use partition_order::PartitionOrder;
pub(crate) use position::{Chain, Checkpoint, KeyMark, Position};
pub(crate) use reject_limit::RejectLimit;
pub(crate) use retimed::Retimed;
pub(crate) use roots::{Mark, Rejected, Roots, Slab};
pub(crate) use trees::Trees;

/// A component's index in its topology.
pub(crate) type NodeId = usize;
