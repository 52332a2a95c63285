//! What is known about the records in flight: their trees, what holders keep of them, and the
//! positions that follow. Nothing here does I/O or reads a clock.

mod account;
mod arrivals;
mod offsets;
mod position;
mod reject_limit;
mod roots;
mod trees;

pub(crate) use account::Account;
pub(crate) use arrivals::{Arrival, Arrivals};
pub(crate) use offsets::Offsets;
pub(crate) use position::{Chain, Checkpoint, KeyMark, Position};
pub(crate) use reject_limit::RejectLimit;
pub(crate) use roots::{Mark, Rejected, Roots, Slab};
pub(crate) use trees::Trees;

/// A component's index in its topology.
pub(crate) type NodeId = usize;
