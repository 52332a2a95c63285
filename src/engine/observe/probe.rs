//! The hook through which the test driver observes a worker and injects failures. The partition
//! task's dispatcher and the runners of sinks call the probe if the worker has one. Production
//! workers have none.

use crate::base::Error;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::emitted::Port;

/// Observes the tuples of a worker, and injects failures.
pub(crate) trait Probe: Send + Sync {
    /// Called with each batch that a component emits or a sink acks.
    fn observe(&self, node: NodeId, port: Port, batch: &Batch);

    /// Returns the tuples of `batch` that must fail before they reach `node`, each with its error.
    fn inject_failures(&self, node: NodeId, batch: &Batch) -> Vec<(Item, Error)>;

    /// Whether a sink or an async bolt must behave as if its server were down.
    fn is_down(&self, node: NodeId) -> bool;
}
