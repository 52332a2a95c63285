//! A worker: one process that runs the whole topology over its share of the partitions.
//!
//! Sources feed blocks to [`lane`]s, one for each partition, which live on [`executor`]s and run
//! the bolts. A bolt behind a grouping runs as [`task`]s instead, and a manual bolt sits at a
//! [`desk`]. Sinks and async bolts get tuples through [`delivery`]. What a lane has settled goes
//! to its [`topic`], which writes the files and commits.

mod delivery;
mod desk;
mod executor;
mod figures;
mod key_logs;
mod lane;
mod live;
mod meters;
mod options;
mod pace;
mod poison;
mod probe;
mod progress;
mod recent;
pub(crate) mod resume;
pub(crate) mod status;
pub(crate) mod tap;
mod task;
mod tie;
mod topic;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[cfg(test)]
pub(crate) use options::Tuning;
pub(crate) use options::{Options, ReplayJob, ReplayKeys};
pub(crate) use probe::Probe;
pub(crate) use progress::{Progress, Summary};
pub(crate) use resume::{GroupMark, committed_position};
pub(crate) use status::Status;
pub(crate) use worker::Worker;

use crate::component::source::Connection;
use crate::component::{AnySink, Context, Error, Result, whereabouts};
use crate::ledger::Layout;
use crate::scheduler::{Scheduler, Sender};
use crate::state::local::LocalState;
use crate::topology::operator::Hooks;
use crate::topology::{Kind, SpoutId, Topology};
use crate::tracking::NodeId;

/// What all tasks of a worker share.
struct Engine {
    topology: Topology,
    options: Options,
    context: Context,
    scheduler: Scheduler,
    /// By spout.
    connections: Vec<Connection>,
    local_state: Arc<LocalState>,
    progress: Arc<Progress>,
    live: Arc<live::Live>,
    probe: Option<Arc<dyn Probe>>,
    worker: Sender<worker::Event>,
    /// The partition of each lane, and where to report a record of it that ends the process.
    lanes: Mutex<BTreeMap<lane::LaneId, (Arc<topic::Group>, i32)>>,
}

impl Engine {
    /// Dead letters are an ordinary branch, to sinks that are numbered after all nodes.
    fn dead_letter_node(&self, spout: SpoutId) -> NodeId {
        self.topology.nodes.len() + spout
    }

    fn is_dead_letters(&self, node: NodeId) -> bool {
        node >= self.topology.nodes.len()
    }

    fn nodes_and_dead_letters(&self) -> std::ops::Range<NodeId> {
        0..self.dead_letter_node(self.connections.len())
    }

    /// An async bolt counts as one.
    fn sink(&self, node: NodeId) -> Option<&dyn AnySink> {
        let nodes = &self.topology.nodes;
        match nodes.get(node).map(|node| &node.kind) {
            None => Some(&*self.connections[node - nodes.len()].dead_letters),
            Some(Kind::Sink(sink) | Kind::Async(sink)) => Some(&**sink),
            Some(_) => None,
        }
    }

    fn name(&self, node: NodeId) -> &str {
        self.topology.nodes.get(node).map_or("dead letters", |node| &node.name)
    }

    fn layout(&self, topic: &str) -> Layout {
        let live = Layout::new(&self.topology.name, topic);
        self.options.replay.as_ref().map_or(live.clone(), |job| live.replay(&job.name))
    }

    /// Stops the worker.
    fn fail(&self, error: Error) {
        self.worker.send(worker::Event::Failed(error));
    }

    fn fail_at(&self, node: NodeId, result: Result<()>) {
        if let Err(error) = result {
            self.fail(error.context(format!("`{}`", self.name(node))));
        }
    }

    /// A bolt that meets an outage is opened again for its first tuple.
    fn open(&self, node: NodeId, bolt: &mut dyn Hooks) {
        self.fail_at(
            node,
            whereabouts::visit(node, None, || bolt.open())
                .or_else(|e| if e.is_unavailable() { Ok(()) } else { Err(e) }),
        );
    }

    fn overdue(&self, node: NodeId) -> Error {
        let (name, timeout) = (self.name(node), self.options.message_timeout);
        Error::retry(format!("`{name}` kept it past the message timeout of {timeout:?}"))
    }
}
