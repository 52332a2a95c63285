//! A worker: one process that runs the whole topology over its share of the partitions.
//!
//! Sources feed blocks to [`lane`]s, one for each partition, which live on [`executor`]s and run
//! the bolts. A bolt behind a grouping runs as [`task`]s instead, and a manual bolt sits at a
//! [`desk`]. Sinks and async bolts get tuples through [`delivery`]. What a lane has settled goes
//! to its [`topic`], which writes the files and commits.

mod anchor_link;
pub(crate) mod coordinator;
mod key_logs;
pub(crate) mod observe;
mod options;
pub(crate) mod partition;
mod poison;
mod rate_limit;
pub(crate) mod resume;
mod runners;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use observe::probe::Probe;
pub(crate) use observe::progress::{Summary, WorkerProgress};
pub(crate) use observe::status::Status;
#[cfg(test)]
pub(crate) use options::Tuning;
pub(crate) use options::{ReplayJob, ReplayKeys, WorkerOptions};
pub(crate) use resume::{OffsetMetadata, committed_position};
pub(crate) use worker::Worker;

use crate::api::Context;
use crate::base::scheduler::{Scheduler, Sender};
use crate::base::{Error, Result, call_tracker};
use crate::lake::ledger::LedgerLayout;
use crate::spi::AnySink;
use crate::spi::source::Connection;
use crate::state::local::LocalState;
use crate::topology::restartable_bolt::Lifecycle;
use crate::topology::{NodeKind, SpoutId, Topology};
use crate::tracking::NodeId;

/// What all tasks of a worker share.
pub(crate) struct Engine {
    pub topology: Topology,
    pub options: WorkerOptions,
    pub context: Context,
    pub scheduler: Scheduler,
    /// By spout.
    pub connections: Vec<Connection>,
    pub local_state: Arc<LocalState>,
    pub progress: Arc<WorkerProgress>,
    pub live: Arc<observe::live::LiveStatus>,
    pub probe: Option<Arc<dyn Probe>>,
    pub worker: Sender<worker::WorkerEvent>,
    /// For each partition task, where to report a record that ends the process, and its partition.
    pub partition_tasks:
        Mutex<BTreeMap<partition::PartitionTaskId, (Arc<coordinator::GroupOffsets>, i32)>>,
}

impl Engine {
    /// Dead letters are an ordinary branch, to sinks that are numbered after all nodes.
    pub fn dead_letter_node(&self, spout: SpoutId) -> NodeId {
        self.topology.nodes.len() + spout
    }

    pub fn is_dead_letters(&self, node: NodeId) -> bool {
        node >= self.topology.nodes.len()
    }

    pub fn nodes_and_dead_letters(&self) -> std::ops::Range<NodeId> {
        0..self.dead_letter_node(self.connections.len())
    }

    /// An async bolt counts as one.
    pub fn sink(&self, node: NodeId) -> Option<&dyn AnySink> {
        let nodes = &self.topology.nodes;
        match nodes.get(node).map(|node| &node.kind) {
            None => Some(&*self.connections[node - nodes.len()].dead_letters),
            Some(NodeKind::Sink(sink) | NodeKind::Async(sink)) => Some(&**sink),
            Some(_) => None,
        }
    }

    pub fn name(&self, node: NodeId) -> &str {
        self.topology.nodes.get(node).map_or("dead letters", |node| &node.name)
    }

    pub fn layout(&self, topic: &str) -> LedgerLayout {
        let live = LedgerLayout::new(&self.topology.name, topic);
        self.options.replay.as_ref().map_or(live.clone(), |job| live.replay(&job.name))
    }

    /// Stops the worker.
    pub fn fail(&self, error: Error) {
        self.worker.send(worker::WorkerEvent::Failed(error));
    }

    pub fn fail_at(&self, node: NodeId, result: Result<()>) {
        if let Err(error) = result {
            self.fail(error.context(format!("`{}`", self.name(node))));
        }
    }

    /// A bolt that meets an outage is opened again for its first tuple.
    pub fn open(&self, node: NodeId, bolt: &mut dyn Lifecycle) {
        self.fail_at(
            node,
            call_tracker::in_component(node, None, || bolt.open())
                .or_else(|e| if e.is_unavailable() { Ok(()) } else { Err(e) }),
        );
    }

    pub fn overdue(&self, node: NodeId) -> Error {
        let name = self.name(node);
        let timeout = self.options.message_timeout;
        Error::retry(format!("`{name}` kept it past the message timeout of {timeout:?}"))
    }
}
