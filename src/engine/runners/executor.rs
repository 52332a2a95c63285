//! An executor is a thread that runs some of the worker's partition tasks, one event at a time.
//!
//! Commands come through the executor's mailbox, mostly from a
//! [`PartitionHandle`](crate::engine::partition::PartitionHandle). The worker starts the executors.
//! Bolts that are neither async nor behind a grouping run inside the partition tasks, so a slow call
//! of such a bolt delays every partition of its executor.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;

use super::delay_queue::DelayQueue;
use super::grouped::Work;
use super::sink::Delivery;
use crate::base::scheduler::{Mailbox, Outage, OutageSubject, Sender, yield_now};
use crate::engine::Engine;
use crate::engine::partition::{PartitionEvent, PartitionTask, PartitionTaskId};
use crate::spi::source::RevokeGuard;
use crate::tracking::NodeId;

/// Something for an executor to do.
#[allow(clippy::large_enum_variant, reason = "nearly every command is an `Event`")]
pub(crate) enum ExecutorCommand {
    /// Start to run this partition task.
    Open(Box<PartitionTask>),
    /// Let a partition task handle an event.
    Event(PartitionTaskId, PartitionEvent),
    Close(PartitionTaskId),
    /// Close every partition task, and end. The guard is dropped once that is done.
    Stop(RevokeGuard),
}

/// The mailboxes of the components that run outside partition tasks.
#[derive(Clone, Default)]
pub(crate) struct RunnerSenders {
    /// The runner of each sink, async bolt and sink of dead letters.
    pub sinks: BTreeMap<NodeId, Sender<Delivery>>,
    /// The tasks of each bolt behind a grouping.
    pub tasks: BTreeMap<NodeId, Vec<Sender<Work>>>,
}

/// What an executor provides to its partition tasks while they route tuples.
pub(crate) struct ExecutorServices {
    pub runners: RunnerSenders,
    /// Whether each node is in an outage, as this executor sees it. Indexed by [`NodeId`].
    pub outages: Vec<Outage>,
    pub delayed: DelayQueue,
}

impl ExecutorServices {
    /// `names` are those of all nodes, followed by those of the sinks of dead letters.
    pub fn new<'a>(runners: RunnerSenders, names: impl IntoIterator<Item = &'a str>) -> Self {
        let outages =
            names.into_iter().map(|name| Outage::new(OutageSubject::component(name))).collect();
        Self { runners, outages, delayed: DelayQueue::default() }
    }
}

/// What the partition tasks of one executor share.
pub(crate) struct ExecutorContext {
    pub engine: Arc<Engine>,
    pub services: ExecutorServices,
    /// Whether the last command came from the delay queue. The mailbox then goes first, because
    /// slow ticks could otherwise starve it.
    last_was_delayed: bool,
}

impl ExecutorContext {
    pub fn new(engine: Arc<Engine>, runners: RunnerSenders) -> Self {
        let names = engine.nodes_and_dead_letters().map(|node| engine.name(node));
        let services = ExecutorServices::new(runners, names);
        Self { engine, services, last_was_delayed: false }
    }

    /// Waits for a command in the mailbox, or for a delayed event to become due.
    async fn next_command(&mut self, mailbox: &mut Mailbox<ExecutorCommand>) -> ExecutorCommand {
        let scheduler = &self.engine.scheduler;
        let delayed = &mut self.services.delayed;
        if std::mem::take(&mut self.last_was_delayed)
            && let Some(command) = mailbox.next().now_or_never()
        {
            return command;
        }
        loop {
            let Some(due) = delayed.next_due() else { return mailbox.next().await };
            if due <= scheduler.now()
                && let Some((task_id, event)) = delayed.pop()
            {
                self.last_was_delayed = true;
                return ExecutorCommand::Event(task_id, event);
            }
            if let Some(command) = scheduler.before(Some(due), mailbox.next()).await {
                return command;
            }
        }
    }
}

/// Runs an executor until it is told to stop.
pub(crate) async fn serve(mut executor: ExecutorContext, mut mailbox: Mailbox<ExecutorCommand>) {
    let mut tasks: BTreeMap<PartitionTaskId, Box<PartitionTask>> = BTreeMap::new();
    loop {
        match executor.next_command(&mut mailbox).await {
            ExecutorCommand::Open(task) => {
                tasks.entry(task.id()).or_insert(task).start(&mut executor)
            }
            ExecutorCommand::Close(id) => {
                if let Some(task) = tasks.remove(&id) {
                    task.close(&executor.engine);
                }
                executor.services.delayed.cancel(id);
            }
            // An event for a revoked partition finds no task or a closed task, and is dropped.
            ExecutorCommand::Event(id, event) => {
                if let Some(task) = tasks.get_mut(&id).filter(|task| !task.is_closed()) {
                    task.handle(event, &mut executor);
                }
            }
            ExecutorCommand::Stop(_guard) => {
                for task in tasks.into_values() {
                    task.close(&executor.engine);
                }
                return;
            }
        }
        yield_now().await;
    }
}
