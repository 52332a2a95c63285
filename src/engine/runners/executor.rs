//! An executor runs some of the worker's lanes. Bolts that follow one another without a grouping
//! are fused: a batch passes through all of them in one step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::grouped::Work;
use super::sink::Delivery;
use crate::base::scheduler::{Mailbox, Outage, Sender, yield_now};
use crate::engine::Engine;
use crate::engine::partition::{PartitionEvent, PartitionTask, PartitionTaskId};
use crate::spi::source::RevokeGuard;
use crate::tracking::NodeId;

#[allow(clippy::large_enum_variant, reason = "nearly every job is a `Tell`")]
pub(crate) enum ExecutorCommand {
    Open(Box<PartitionTask>),
    Event(PartitionTaskId, PartitionEvent),
    Close(PartitionTaskId),
    /// Close every lane, and end.
    Stop(RevokeGuard),
}

/// The ways to the components that do not run in a lane.
#[derive(Clone, Default)]
pub(crate) struct RunnerSenders {
    /// Sinks, async bolts and dead letters.
    pub sinks: BTreeMap<NodeId, Sender<Delivery>>,
    pub tasks: BTreeMap<NodeId, Vec<Sender<Work>>>,
}

/// What the lanes of one executor share.
pub(crate) struct ExecutorContext {
    pub engine: Arc<Engine>,
    pub runners: RunnerSenders,
    /// By node.
    pub outages: Vec<Outage>,
    parked: BTreeMap<(Duration, u64), (PartitionTaskId, PartitionEvent)>,
    parked_so_far: u64,
    /// Whether the last job was a parked one. Slow ticks could otherwise shut out the mailbox.
    was_parked: bool,
}

impl ExecutorContext {
    pub fn new(engine: Arc<Engine>, runners: RunnerSenders) -> Self {
        let outage = |node| Outage::new(format!("`{}`", engine.name(node)));
        let outages = engine.nodes_and_dead_letters().map(outage).collect();
        Self {
            engine,
            runners,
            outages,
            parked: BTreeMap::new(),
            parked_so_far: 0,
            was_parked: false,
        }
    }

    /// Tells a lane something later. Back-off parks a tuple, never a thread.
    pub fn park(&mut self, delay: Duration, lane: PartitionTaskId, news: PartitionEvent) {
        self.park_until(self.engine.scheduler.now() + delay, lane, news);
    }

    pub fn park_until(&mut self, time: Duration, lane: PartitionTaskId, news: PartitionEvent) {
        self.parked_so_far += 1;
        self.parked.insert((time, self.parked_so_far), (lane, news));
    }

    async fn next_job(&mut self, mailbox: &mut Mailbox<ExecutorCommand>) -> ExecutorCommand {
        let scheduler = &self.engine.scheduler;
        if std::mem::take(&mut self.was_parked)
            && let Some(job) = mailbox.next().now_or_never()
        {
            return job;
        }
        loop {
            let Some(first) = self.parked.first_entry() else { return mailbox.next().await };
            let (due, _) = *first.key();
            if due <= scheduler.now() {
                let (lane, news) = first.remove();
                self.was_parked = true;
                return ExecutorCommand::Event(lane, news);
            }
            if let Some(job) = scheduler.before(Some(due), mailbox.next()).await {
                return job;
            }
        }
    }
}

pub(crate) async fn serve(mut workshop: ExecutorContext, mut mailbox: Mailbox<ExecutorCommand>) {
    let mut lanes: BTreeMap<PartitionTaskId, Box<PartitionTask>> = BTreeMap::new();
    loop {
        match workshop.next_job(&mut mailbox).await {
            ExecutorCommand::Open(lane) => {
                lanes.entry(lane.id()).or_insert(lane).start(&mut workshop)
            }
            ExecutorCommand::Close(id) => {
                lanes.remove(&id).into_iter().for_each(|lane| lane.close(&workshop.engine));
                workshop.parked.retain(|_, (lane, _)| *lane != id);
            }
            // News for a partition that was revoked finds no lane, or a closed one.
            ExecutorCommand::Event(id, news) => {
                if let Some(lane) = lanes.get_mut(&id).filter(|lane| !lane.is_closed()) {
                    lane.handle(news, &mut workshop);
                }
            }
            ExecutorCommand::Stop(_release) => {
                return lanes.into_values().for_each(|lane| lane.close(&workshop.engine));
            }
        }
        yield_now().await;
    }
}
