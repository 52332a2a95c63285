//! The engine: a worker, which runs the whole topology over its share of the partitions.
//!
//! A source reads blocks of messages into one partition task for each partition. That task runs the
//! bolts and tracks the tuple trees. What it has settled goes to its topic's coordinator, which
//! commits it. The engine reaches servers only through the traits in [`spi`](crate::spi).
//!
//! A record is *settled* once it has been through the topology and its changes to state are durable.
//! A *commit log* is where a two-phase sink stores offsets together with its output. The file sink's
//! commit log is its ledger.
//!
//! - [`worker`]: starts and stops all tasks, and follows the consumer group's assignments.
//! - [`coordinator`]: one task for each topic, which claims partitions and commits them.
//! - [`partition`]: one task for each partition, which takes its records through the topology.
//! - [`runners`]: the threads and tasks that run partition tasks, grouped bolts, async bolts and the
//!   sinks that ack each tuple.
//! - [`anchor_link`]: links the trees of a tuple that has several anchors.
//! - [`key_logs`]: the logs of keys that dedup shares between partitions.
//! - [`resume`]: what is stored with the consumer group, and whether it is safe to resume from.
//! - [`poison`]: finds the records that hang a bolt or end the process.
//! - [`rate_limit`], [`observe`] and [`options`]: throttling, metrics and the worker's settings.

mod anchor_link;
mod coordinator;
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
use crate::spi::AnySink;
use crate::spi::source::Connection;
use crate::spi::two_phase::TwoPhaseSink;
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
    /// The clients of each spout, indexed by [`SpoutId`].
    pub connections: Vec<Connection>,
    /// `None` if all topics commit to the consumer group alone.
    pub two_phase_sink: Option<Arc<dyn TwoPhaseSink>>,
    pub local_state: Arc<LocalState>,
    pub progress: Arc<WorkerProgress>,
    pub live: Arc<observe::live::LiveStatus>,
    /// Set by the test driver, to watch the worker and inject failures.
    pub probe: Option<Arc<dyn Probe>>,
    pub worker: Sender<worker::WorkerEvent>,
    /// For each partition task, the consumer group's offsets of its topic, and its partition. The
    /// watchdog uses them to store a record that hangs a call or ends the process.
    pub partition_tasks:
        Mutex<BTreeMap<partition::PartitionTaskId, (Arc<coordinator::GroupOffsets>, i32)>>,
}

impl Engine {
    /// The node id of a spout's sink of dead letters. Dead letters are an ordinary branch of a tuple
    /// tree, to sinks that are numbered after all nodes of the topology.
    pub fn dead_letter_node(&self, spout: SpoutId) -> NodeId {
        self.topology.nodes.len() + spout
    }

    pub fn is_dead_letters(&self, node: NodeId) -> bool {
        node >= self.topology.nodes.len()
    }

    pub fn nodes_and_dead_letters(&self) -> std::ops::Range<NodeId> {
        0..self.dead_letter_node(self.connections.len())
    }

    /// The sink at a node, if it is one that acks each tuple. An async bolt counts as such a sink.
    pub fn sink(&self, node: NodeId) -> Option<&dyn AnySink> {
        let nodes = &self.topology.nodes;
        match nodes.get(node).map(|node| &node.kind) {
            None => Some(&*self.connections[node - nodes.len()].dead_letters),
            Some(NodeKind::Sink(sink) | NodeKind::Async(sink)) => Some(&**sink),
            Some(_) => None,
        }
    }

    /// The two-phase sink whose commit log has the offsets of a spout's topics. A transient spout,
    /// such as an HTTP spout that feeds no state and no files, has no offsets worth keeping, and so
    /// no commit log.
    pub fn two_phase_sink_of(&self, spout: SpoutId) -> Option<&Arc<dyn TwoPhaseSink>> {
        self.two_phase_sink.as_ref().filter(|_| !self.topology.is_transient(spout))
    }

    /// The name of a node, for messages and commit logs.
    pub fn name(&self, node: NodeId) -> &str {
        self.topology.nodes.get(node).map_or("dead letters", |node| &node.name)
    }

    pub fn is_replay(&self) -> bool {
        self.options.replay.is_some()
    }

    /// Stops the worker with this error.
    pub fn fail(&self, error: Error) {
        self.worker.send(worker::WorkerEvent::Failed(error));
    }

    /// Stops the worker if `result` is an error, and names the node in the message.
    pub fn fail_at(&self, node: NodeId, result: Result<()>) {
        if let Err(error) = result {
            self.fail(error.context(format!("`{}`", self.name(node))));
        }
    }

    /// Opens a bolt, and stops the worker if that fails. A bolt that meets an outage is instead opened
    /// again for its first tuple.
    pub fn open(&self, node: NodeId, bolt: &mut dyn Lifecycle) {
        let opened = call_tracker::in_component(node, None, || bolt.open());
        if !opened.as_ref().is_err_and(Error::is_unavailable) {
            self.fail_at(node, opened);
        }
    }

    /// The error for a tuple that a node has kept past the message timeout.
    pub fn overdue(&self, node: NodeId) -> Error {
        let name = self.name(node);
        let timeout = self.options.message_timeout;
        Error::retry(format!("`{name}` kept it past the message timeout of {timeout:?}"))
    }
}
