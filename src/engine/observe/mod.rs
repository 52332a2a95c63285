//! What a worker measures and reports about itself. The engine writes to these types, and the
//! command line, the UI and the metrics endpoint read them. To follow a partition's lag, start at
//! [`partition_meter`].
//!
//! - [`progress`]: the entry point for readers, with the totals of the worker's run.
//! - [`status`]: the report of a worker's health, rates and lag.
//! - [`live`]: holds all meters, and builds that report.
//! - [`meters`] and [`partition_meter`]: the measurements of one component and of one partition.
//! - [`outages`]: the servers that are down, and the components that wait for them.
//! - [`unpublished`]: the oldest records that a two-phase sink has staged and not published.
//! - [`backlog`]: the lag of partitions that nobody is reading.
//! - [`rejects`]: notices a component that rejects most records.
//! - [`diagnosis`]: explains stopped partitions and lag.
//! - [`rates`]: turns two samples of a component's meter into rates.
//! - [`sampler`]: the background task that takes samples and looks up end offsets.
//! - [`recent`]: recently published output, and the history of rate and lag.
//! - [`tap`]: the latest batches of each stream, for samples.
//! - [`probe`]: the test driver's hook into a worker.

pub(crate) mod backlog;
pub(crate) mod diagnosis;
pub(crate) mod live;
pub(crate) mod meters;
mod outages;
pub(crate) mod partition_meter;
pub(crate) mod probe;
pub(crate) mod progress;
mod rates;
mod recent;
mod rejects;
pub(crate) mod sampler;
pub(crate) mod status;
pub(crate) mod tap;
pub(crate) mod unpublished;
