//! The partition task, which processes one partition while this worker is assigned it. A partition
//! that has to resume from its checkpoint gets a new task.
//!
//! The source sends blocks of messages to the task. The task runs the bolts, tracks the tuple trees,
//! and sends settled records to its topic's coordinator, which commits them. [`crate::tracking`]
//! explains roots, trees, stages, *sealed* and *settled*.
//!
//! A plain record passes through four files:
//!
//! 1. `task`: the event loop, which joins the parts. Start here.
//! 2. `dispatcher`: routes tuples from node to node, and runs basic bolts.
//! 3. [`TupleTracker`](crate::tracking::TupleTracker): counts anchors and acks, and seals trees.
//! 4. `checkpointer`: makes changes to state durable, and settles roots.
//!
//! The other parts:
//!
//! - `events`: what a task can be sent, and the handle for sending it.
//! - `worker_view`: what the parts may use of the worker.
//! - `bolts`: the partition's own instances of the bolts.
//! - `failures`: chooses between a replay, a dead letter and stopping, and builds the dead letters.
//! - `stateful`: runs stateful bolts on sealed trees. `claims` and `dedup` add what dedup needs.
//! - `sink_order`: delays tuples for sinks that need them in order.
//! - `expansion`: bounds the memory of what bolts emit.
//! - `anchor_links`: joins the trees of a tuple that has several roots.
//! - `timers`: schedules ticks and the flushes of manual bolts.
//! - `intake`: how far the partition is read, and how it drains.

mod anchor_links;
mod bolts;
mod checkpointer;
mod claims;
mod dedup;
mod dispatcher;
mod events;
mod expansion;
mod failures;
#[cfg(test)]
mod fixtures;
mod intake;
mod sink_order;
mod stateful;
mod task;
mod timers;
mod worker_view;

pub(crate) use checkpointer::SettledRecords;
pub(crate) use events::{NodeTask, PartitionEvent, PartitionHandle, PartitionTaskId, RunnerReport};
pub(crate) use stateful::LoadedState;
pub(crate) use task::{PartitionStart, PartitionTask};
pub(crate) use timers::NextTick;
