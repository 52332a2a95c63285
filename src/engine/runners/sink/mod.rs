//! Calls a sink, an async bolt or a sink of dead letters, within the concurrency that it allows.
//! Two-phase sinks, such as the file sink, do not come here.
//!
//! Each such node has one runner, an async task to which all partition tasks send their tuples. The
//! runner splits each delivery into calls, retries tuples in place through an outage, and reports
//! acks and failures back to the partition task.
//!
//! - `unordered`: makes calls side by side, and enforces the message timeout unless the sink has its
//!   own deadlines.
//! - `in_order`: makes calls for a sink that must write each partition in offset order.
//! - `watched_call`: notices when the sink's server has stopped answering.

mod in_order;
mod unordered;
mod watched_call;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::watched_call::watch_call;
use super::DROPPED_WITHOUT_ACK;
use crate::api::{DeliveryOrder, OnOldRecord, SinkOptions};
use crate::base::scheduler::{Mailbox, Outage, OutageSubject};
use crate::base::server_watch::{ClientId, ServerWatch};
use crate::base::{Error, Result, call_tracker, panic_error};
use crate::engine::Engine;
use crate::engine::observe::meters::{BusyGuard, Queued};
use crate::engine::partition::{PartitionEvent, PartitionHandle, RunnerReport};
use crate::spi::AnySink;
use crate::topology::NodeKind;
use crate::topology::operator::BatchOutcome;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::batch_call::BatchCall;

/// Tuples that a partition task sends to a sink's runner.
pub(crate) struct Delivery {
    /// The task that sent the tuples, and gets the reports.
    pub partition: PartitionHandle,
    pub batch: Batch,
    /// Whether the tuples are tombstones, for which the sink deletes.
    pub tombstones: bool,
    /// Counts the tuples in the sink's queue until it is dropped.
    pub _queued: Queued,
}

/// Runs the sink or async bolt `node` until the task is cancelled.
pub(crate) async fn serve(engine: Arc<Engine>, node: NodeId, mut mailbox: Mailbox<Delivery>) {
    let Some(sink) = engine.sink(node) else { return };
    let options = sink.options();
    // Small calls keep the sink busy while the slowest tuple of another call is still out.
    let call_size = match engine.topology.nodes.get(node).map(|node| &node.kind) {
        Some(NodeKind::Async(_)) => 1,
        _ => (options.concurrency as usize).div_ceil(4),
    };
    let client = client_of(&engine, node);
    let runner = SinkRunner {
        engine: &engine,
        node,
        sink,
        call_size,
        permits: Semaphore::new(options.concurrency as usize),
        outage: Outage::new(OutageSubject::component(engine.name(node))),
        watch: options.watch_for_calls(client.clone()).filter(|_| engine.options.is_watched),
        client,
        options,
        unsent: Mutex::default(),
    };
    match runner.options.order {
        DeliveryOrder::Serial | DeliveryOrder::Pipelined => in_order::serve(&runner, mailbox).await,
        DeliveryOrder::Any | DeliveryOrder::ByMessageKey => {
            unordered::serve(&runner, &mut mailbox).await;
        }
    }
}

fn client_of(engine: &Engine, node: NodeId) -> ClientId {
    let topology = &engine.topology;
    let mut spouts = topology.spouts.iter().enumerate();
    match spouts.find(|(spout, _)| engine.dead_letter_node(*spout) == node) {
        Some((_, (spout_node, _))) => {
            ClientId::DeadLetters(topology.nodes[*spout_node].name.clone())
        }
        None => ClientId::Component(topology.nodes[node].name.clone()),
    }
}

/// What all calls to one sink share.
struct SinkRunner<'a> {
    engine: &'a Engine,
    node: NodeId,
    sink: &'a dyn AnySink,
    options: SinkOptions,
    /// The most tuples in one call.
    call_size: usize,
    /// One permit for each tuple that the sink may have at a time.
    permits: Semaphore,
    outage: Outage,
    client: ClientId,
    /// `None` if the sink has its own watch, or if nobody can ask for the worker's status.
    watch: Option<ServerWatch>,
    /// The last report, which is kept back so that the next can be appended to it. It is sent before
    /// the runner waits, and after a call that was not quick.
    unsent: Mutex<Option<(PartitionHandle, RunnerReport)>>,
}

impl<'a> SinkRunner<'a> {
    /// Starts or stops counting the sink's busy time, which runs while `working` is set.
    fn track_work(&self, is_busy: bool, working: &mut Option<BusyGuard<'a>>) {
        if !is_busy {
            *working = None;
            // The tuples that met an outage may have gone with a revoked partition.
            self.outage.clear_cause();
        } else if working.is_none() {
            *working = self.engine.live.work(self.node);
        }
    }

    /// Returns the tuples for each call. A sink that goes by write timestamps gets all elements of a
    /// message in one call, because they have the same timestamp and only the sink can order them.
    fn split_into_calls<'i>(
        &self,
        mut items: &'i [Item],
    ) -> impl Iterator<Item = &'i [Item]> + use<'i> {
        let call_size = self.call_size;
        let keeps_siblings = self.options.on_old_record == OnOldRecord::KeepsHighestTimestamp;
        std::iter::from_fn(move || {
            let size = call_size.min(items.len());
            let last = *items[..size].last()?;
            let is_kept = |item: &&Item| keeps_siblings && item.is_sibling_of(last);
            let end = size + items[size..].iter().take_while(is_kept).count();
            items.split_off(..end)
        })
    }

    /// Waits until the sink may have so many more tuples. The elements of one message may be more than
    /// it should have at a time, and then take all permits.
    async fn permits_for(&self, tuples: usize) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire_many(self.options.concurrency.min(tuples as u32)).await.ok()
    }

    /// Prepares a call with some tuples of a delivery.
    fn prepare(&self, delivery: &Delivery, items: Vec<Item>) -> Arc<BatchCall> {
        let clock = self.engine.scheduler.clock();
        BatchCall::new(delivery.batch.select(items), clock, delivery.partition.closed.clone(), None)
    }

    /// Calls the sink, and waits until each tuple is acked, failed or dropped. Returns an error only
    /// if the sink has panicked.
    async fn perform(&self, delivery: &Delivery, call: &Arc<BatchCall>) -> Result<()> {
        let write = if delivery.tombstones {
            self.sink.delete(call.clone())
        } else {
            self.sink.write(call.clone())
        };
        let mut write = AssertUnwindSafe(write).catch_unwind();
        let task_id = Some(delivery.partition.id);
        let poll = |context: &mut std::task::Context<'_>| {
            call_tracker::in_component(self.node, task_id, || write.poll_unpin(context))
        };
        let write = std::future::poll_fn(poll);
        let written = match &self.watch {
            Some(watch) => watch_call(watch, &self.engine.scheduler, call, write).await,
            None => write.await,
        };
        written.map_err(panic_error)?;
        call.all_resolved().await;
        Ok(())
    }

    /// Returns whether the test driver is simulating an outage of this sink.
    fn is_down(&self) -> bool {
        self.engine.probe.as_ref().is_some_and(|probe| probe.is_down(self.node))
    }

    fn note_outage(&self, error: &Error) {
        match self.watch {
            Some(_) => self.outage.note(&error.clone().of_client(&self.client)),
            None => self.outage.note(error),
        }
        self.engine.live.note_error(format!("`{}`: {error}", self.engine.name(self.node)));
    }

    /// Reports acked and failed tuples of a call, with what an async bolt has emitted for them. The
    /// report may be kept back until [`flush`](Self::flush).
    fn report(
        &self,
        delivery: &Delivery,
        call: &BatchCall,
        acked: Vec<Item>,
        failed: Vec<(Item, Error)>,
    ) {
        if acked.is_empty() && failed.is_empty() {
            return;
        }
        let mut outcome = BatchOutcome { failed, ..BatchOutcome::default() };
        match call.emitted.lock().take() {
            // An async bolt that emits nothing has dropped its tuple.
            Some(emitted) if emitted.is_empty() => outcome.dropped.clone_from(&acked),
            Some(emitted) => outcome.emitted = emitted,
            None => {}
        }
        let mut report = RunnerReport::new(self.node, call.batch.select(acked), outcome);
        report.tombstones = delivery.tombstones;

        let mut unsent = self.unsent.lock();
        let is_appended = unsent.as_mut().is_some_and(|(_, earlier)| earlier.try_append(&report));
        if !is_appended
            && let Some((partition, earlier)) = unsent.replace((delivery.partition.clone(), report))
        {
            partition.send(PartitionEvent::Report(earlier));
        }
    }

    /// Sends the report that was kept back.
    fn flush(&self) {
        if let Some((partition, report)) = self.unsent.lock().take() {
            partition.send(PartitionEvent::Report(report));
        }
    }
}

/// Returns the error for a tuple that the sink neither acked nor failed. `call_result` is what
/// [`SinkRunner::perform`] returned.
fn unacked_error(call_result: Result<()>) -> Error {
    call_result.err().unwrap_or_else(|| Error::retry(DROPPED_WITHOUT_ACK))
}
