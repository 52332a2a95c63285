use crate::base::Error;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::emitted::Port;

/// Watches a worker, and makes trouble for it.
pub(crate) trait Probe: Send + Sync {
    /// Sees what a component emits, and what a sink acks.
    fn see(&self, node: NodeId, port: Port, batch: &Batch);

    /// Gives the tuples that are to fail on their way into a component.
    fn sabotage(&self, node: NodeId, batch: &Batch) -> Vec<(Item, Error)>;

    /// Whether a sink or an async bolt is to act as if its server were down.
    fn is_down(&self, node: NodeId) -> bool;
}
