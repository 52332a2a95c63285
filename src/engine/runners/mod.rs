//! *Runners*: the long-running tasks that call users' bolts and sinks. The worker starts them, except
//! that `manual` runs inside another runner.
//!
//! - `executor`: a thread that runs partition tasks, and with them the bolts that are neither async
//!   nor behind a grouping.
//! - `delay_queue`: an executor's events that are due later, such as replays after a back-off.
//! - `grouped`: a thread for one task of a bolt behind a grouping.
//! - `manual`: drives one instance of a manual bolt, inside a partition task or a grouped task.
//! - `sink`: an async task that calls one sink or async bolt. Two-phase sinks have no runner.
//!
//! Runners other than the executor get batches from partition tasks, and answer with a
//! [`RunnerReport`](super::partition::RunnerReport) that acks or fails each tuple.

mod delay_queue;
pub(crate) mod executor;
pub(crate) mod grouped;
pub(crate) mod manual;
pub(crate) mod sink;

/// The error for a tuple that a sink or a manual bolt dropped without acking or failing it.
const DROPPED_WITHOUT_ACK: &str =
    "the tuple was dropped with no ack; call `ack` or `fail` on every tuple";
