//! Bookkeeping for the records that a partition task has in flight, and the offsets that result.
//! Nothing here does I/O or reads a clock.
//!
//! Each message is the *root* of a *tuple tree*: all tuples that derive from the message. Sinks with
//! two-phase commit, stateful bolts and repartitions are *buffering nodes*, which keep their tuples
//! until the tree is *sealed*, that is, until no tuple of it or of an earlier root can fail. The
//! output of a stateful bolt starts a new tree, so a root has one tree for each *stage*: stage 0 is
//! the spout's, and each stateful bolt starts another. A root is *settled* when all its trees are
//! sealed and its changes to state and its repartitioned tuples are durable.
//!
//! - `tracker` joins the open trees (`trees`) and what their tuples left behind (`blocks`).
//! - `key_order` and `partition_order` delay tuples for sinks that need them in order.
//! - `reject_limit` stops a partition that rejects too many records.
//! - `account` sums up what became of settled records, with `offsets`, `retimed` and `arrivals`.
//! - `elements` is a set of the records that a parser found in one message.
//! - `position` is a committed offset with its checkpoint.

mod account;
mod arrivals;
mod blocks;
mod elements;
#[cfg(test)]
pub(crate) mod fixtures;
mod key_order;
mod offsets;
mod partition_order;
mod position;
mod reject_limit;
mod retimed;
mod tracker;
mod trees;

pub(crate) use account::{OffsetAccount, SentOffsets};
pub(crate) use arrivals::{ArrivedTuple, RepartitionArrivals};
pub(crate) use blocks::{InFlightBlock, RejectedRoot, RootAtNode};
pub(crate) use elements::{Elements, ElementsByOffset};
pub(crate) use key_order::KeyOrder;
pub(crate) use offsets::Offsets;
pub(crate) use partition_order::PartitionOrder;
pub(crate) use position::{Chain, Checkpoint, KeyMark, Position};
pub(crate) use reject_limit::RejectLimit;
pub(crate) use retimed::Retimed;
pub(crate) use tracker::TupleTracker;
use trees::TupleTrees;

/// A component's index in its topology.
pub(crate) type NodeId = usize;
