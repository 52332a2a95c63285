//! What the parts of a partition task may use of their worker.
//!
//! The dispatcher, the failure policy, the stateful stages and the checkpointer borrow a
//! [`WorkerView`] while they handle an event. Unlike the [`Engine`], it has no clients of sources or
//! commit logs, so a unit test can run those parts with nothing but a topology.
//!
//! The engine itself is still used to build the parts, to load state, to write a checkpoint, and by
//! the runners of manual bolts.

use crate::api::Context;
use crate::base::Error;
use crate::base::scheduler::{Scheduler, Sender};
use crate::engine::observe::live::LiveStatus;
use crate::engine::observe::tap::Taps;
use crate::engine::worker::WorkerEvent;
use crate::engine::{Engine, Probe};
use crate::topology::Topology;
use crate::tracking::NodeId;

/// The topology, the clock and the observers of a worker, borrowed for one event.
#[derive(Clone, Copy)]
pub(super) struct WorkerView<'a> {
    pub topology: &'a Topology,
    /// The context from which those of the components derive. A replay keeps its hooks there.
    pub context: &'a Context,
    pub scheduler: &'a Scheduler,
    /// The metrics behind the worker's status.
    pub live: &'a LiveStatus,
    pub taps: &'a Taps,
    /// Set by the test driver, which watches tuples and injects failures.
    pub probe: Option<&'a dyn Probe>,
    /// The worker's own mailbox.
    pub events: &'a Sender<WorkerEvent>,
}

impl<'a> WorkerView<'a> {
    pub fn of(engine: &'a Engine) -> Self {
        Self {
            topology: &engine.topology,
            context: &engine.context,
            scheduler: &engine.scheduler,
            live: &engine.live,
            taps: &engine.progress.taps,
            probe: engine.probe.as_deref(),
            events: &engine.worker,
        }
    }

    /// Returns a node's name for messages. The sinks of dead letters are numbered after all nodes.
    pub fn name(&self, node: NodeId) -> &'a str {
        self.topology.nodes.get(node).map_or("dead letters", |node| &node.name)
    }

    /// Makes the worker commit what is settled, and exit with this error.
    pub fn stop(&self, error: Error) {
        self.events.send(WorkerEvent::Failed(error));
    }
}
