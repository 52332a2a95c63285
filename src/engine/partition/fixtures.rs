//! A worker with no source, sinks or executors, for the unit tests of a partition task's parts.

use std::sync::Arc;

use futures::FutureExt;

use super::PartitionHandle;
use super::failures::{FailurePolicy, FailureSettings};
use super::worker_view::WorkerView;
use crate::api::{Context, RunMode};
use crate::base::scheduler::seeded::SeededRunner;
use crate::base::scheduler::{Mailbox, Scheduler, Sender, mailbox};
use crate::engine::WorkerOptions;
use crate::engine::coordinator::CoordinatorEvent;
use crate::engine::observe::live::LiveStatus;
use crate::engine::observe::tap::Taps;
use crate::engine::runners::executor::ExecutorCommand;
use crate::engine::worker::WorkerEvent;
use crate::topology::Topology;
use crate::tracking::RejectLimit;

/// Owns all that a [`WorkerView`] borrows, and the mailboxes that the parts send to.
pub(super) struct FakeWorker {
    pub topology: Topology,
    pub context: Context,
    pub handle: PartitionHandle,
    pub worker_mailbox: Mailbox<WorkerEvent>,
    pub coordinator_mailbox: Mailbox<CoordinatorEvent>,
    pub executor_mailbox: Mailbox<ExecutorCommand>,
    scheduler: Scheduler,
    live: Arc<LiveStatus>,
    taps: Taps,
    events: Sender<WorkerEvent>,
}

impl FakeWorker {
    pub fn new(topology: Topology) -> Self {
        let scheduler = SeededRunner::new(0, 0).scheduler();
        let (events, worker_mailbox) = mailbox();
        let (coordinator, coordinator_mailbox) = mailbox();
        let (executor, executor_mailbox) = mailbox();
        Self {
            context: topology.context(RunMode::Offline, scheduler.clock()),
            handle: PartitionHandle::new(0, coordinator, executor),
            live: LiveStatus::new(&topology, &WorkerOptions::default(), scheduler.clock()),
            taps: Taps::default(),
            topology,
            worker_mailbox,
            coordinator_mailbox,
            executor_mailbox,
            scheduler,
            events,
        }
    }

    pub fn view(&self) -> WorkerView<'_> {
        WorkerView {
            topology: &self.topology,
            context: &self.context,
            scheduler: &self.scheduler,
            live: &self.live,
            taps: &self.taps,
            probe: None,
            events: &self.events,
        }
    }

    /// Returns a policy that retries a root once.
    pub fn failure_policy(&self, reject_limit: Option<RejectLimit>) -> FailurePolicy {
        let settings = FailureSettings { max_retries: 1, reject_limit };
        let topic_id = "a1".into();
        let reject_level = 0;
        FailurePolicy::new(self.handle.clone(), topic_id, settings, reject_level)
    }
}

/// Returns the next message in a mailbox, if one has been sent.
pub(super) fn try_receive<T>(mailbox: &mut Mailbox<T>) -> Option<T> {
    mailbox.next().now_or_never()
}
