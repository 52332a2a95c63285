//! Calls a sink or an async bolt with batches, within its concurrency, and reports the verdicts to the lanes.

mod in_order;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::api::{DeliveryOrder, SinkOptions};
use crate::base::scheduler::{Mailbox, Outage, backoff};
use crate::base::{Error, ErrorKind, call_tracker, panic_error};
use crate::engine::Engine;
use crate::engine::partition::{PartitionEvent, PartitionHandle, RunnerReport};
use crate::spi::AnySink;
use crate::topology::NodeKind;
use crate::topology::operator::BatchOutcome;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::batch_call::{AckOutcome, BatchCall};

/// How long an ack may wait for the rest of its batch. It doubles while nothing happens.
const FIRST_REPORT: Duration = Duration::from_millis(50);
const SLOWEST_REPORT: Duration = Duration::from_millis(800);
/// Waking a lane costs more than a call that is this quick, so its report waits for the next one's.
const QUICK_CALL: Duration = Duration::from_millis(1);

pub(crate) struct Delivery {
    pub lane: PartitionHandle,
    pub batch: Batch,
    pub tombstones: bool,
    pub _queued: crate::engine::observe::meters::Queued,
}

pub(crate) async fn serve(engine: Arc<Engine>, node: NodeId, mut mailbox: Mailbox<Delivery>) {
    let Some(sink) = engine.sink(node) else { return };
    let options = sink.options();
    let courier = SinkRunner {
        engine: &engine,
        node,
        sink,
        room: Semaphore::new(options.concurrency as usize),
        outage: Outage::new(format!("`{}`", engine.name(node))),
        options,
        unsent: Mutex::default(),
    };
    // Small calls keep the sink busy while the slowest tuple of another is still out.
    let call_size = match engine.topology.nodes.get(node).map(|node| &node.kind) {
        Some(NodeKind::Async(_)) => 1,
        _ => (courier.options.concurrency as usize).div_ceil(4),
    };
    if matches!(courier.options.order, DeliveryOrder::Serial | DeliveryOrder::Pipelined) {
        return in_order::serve(&courier, mailbox, call_size).await;
    }
    let mut calls = FuturesUnordered::new();
    let mut working = None;
    loop {
        working = (!calls.is_empty()).then(|| working.unwrap_or_else(|| engine.live.work(node)));
        let mut next = pin!(mailbox.next());
        let next = std::future::poll_fn(|context| {
            courier.flush();
            next.as_mut().poll(context)
        });
        tokio::select! {
            biased;
            Some(()) = calls.next() => {}
            delivery = next => {
                let delivery = Arc::new(delivery);
                for items in delivery.batch.items.chunks(call_size) {
                    calls.push(courier.deliver_in_turn(delivery.clone(), items.to_vec()));
                }
            }
        }
    }
}

struct SinkRunner<'a> {
    engine: &'a Engine,
    node: NodeId,
    sink: &'a dyn AnySink,
    options: SinkOptions,
    room: Semaphore,
    outage: Outage,
    /// It is sent before this task waits, and after a call that was not quick.
    unsent: Mutex<Option<(PartitionHandle, RunnerReport)>>,
}

/// The tuples of a call that are not reported yet, by their index in it.
#[derive(Default)]
struct Rest {
    open: Vec<usize>,
    unavailable: Vec<Item>,
    dropped: Vec<Item>,
}

impl SinkRunner<'_> {
    async fn deliver_in_turn(&self, delivery: Arc<Delivery>, items: Vec<Item>) {
        // The room stays taken through an outage, so that a server that is down is not flooded.
        let _room = self.room.acquire_many(items.len() as u32).await;
        self.deliver(&delivery, items).await;
    }

    fn deliver<'a>(&'a self, delivery: &'a Delivery, mut items: Vec<Item>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut failures = 0u32;
            while !delivery.lane.is_closed() {
                items = self.call(delivery, items).await;
                if items.is_empty() {
                    return self.outage.end();
                }
                failures = failures.saturating_add(1);
                self.engine.scheduler.sleep(backoff(failures)).await;
            }
        })
    }

    fn prepare(&self, delivery: &Delivery, items: Vec<Item>) -> Arc<BatchCall> {
        let clock = self.engine.scheduler.clock();
        BatchCall::new(delivery.batch.select(items), clock, delivery.lane.closed.clone(), None)
    }

    /// Ends when each tuple of the call has its verdict, or with an error if the sink panics.
    async fn perform(&self, delivery: &Delivery, call: &Arc<BatchCall>) -> Result<(), Error> {
        let write = if delivery.tombstones {
            self.sink.delete(call.clone())
        } else {
            self.sink.write(call.clone())
        };
        let mut write = AssertUnwindSafe(write).catch_unwind();
        let poll = |context: &mut std::task::Context<'_>| {
            call_tracker::in_component(self.node, Some(delivery.lane.id), || {
                write.poll_unpin(context)
            })
        };
        std::future::poll_fn(poll).await.map_err(panic_error)?;
        call.all_resolved().await;
        Ok(())
    }

    fn is_down(&self) -> bool {
        self.engine.probe.as_ref().is_some_and(|probe| probe.is_down(self.node))
    }

    fn note_outage(&self, error: &Error) {
        self.outage.note(error);
        self.engine.live.note_error(format!("`{}`: {error}", self.engine.name(self.node)));
    }

    /// Calls the sink once, and gives the tuples that met an outage.
    async fn call(&self, delivery: &Delivery, items: Vec<Item>) -> Vec<Item> {
        let scheduler = &self.engine.scheduler;
        if self.is_down() {
            return items;
        }
        let mut rest = Rest { open: (0..items.len()).collect(), ..Rest::default() };
        let call = self.prepare(delivery, items);
        let began = scheduler.now();
        let timeout = self.engine.options.message_timeout;
        let deadline = |index| match self.options.own_deadlines {
            true => Duration::MAX,
            false => call.deadline(index, began, timeout),
        };
        let mut work = pin!(self.perform(delivery, &call));
        let mut patience = FIRST_REPORT;
        let mut due = deadline(0);
        let ending: Result<(), Error> = loop {
            let next = (scheduler.now() + patience).min(due);
            let ending = scheduler.before(Some(next), work.as_mut()).await;
            let panicked = matches!(ending, Some(Err(_)));
            let is_overdue = ending.is_none() && next == due;
            let is_late = |index| is_overdue && deadline(index) <= next;
            self.report(delivery, &call, &mut rest, is_late, panicked);
            match ending {
                Some(ending) => break ending,
                None if is_overdue => match rest.open.iter().map(|&index| deadline(index)).min() {
                    Some(extended) => due = extended,
                    None => break Ok(()),
                },
                None => patience = (patience * 2).min(SLOWEST_REPORT),
            }
        };
        if ending.is_err() && rest.dropped.len() > 1 {
            // Any of them may have caused the panic. Each goes alone before it is blamed.
            join_all(rest.dropped.iter().map(|&item| self.deliver(delivery, vec![item]))).await;
        } else {
            let error = ending.err().unwrap_or_else(|| Error::retry("it was dropped with no ack"));
            let failed = rest.dropped.iter().map(|&item| (item, error.clone())).collect();
            self.send(delivery, &call, Vec::new(), failed);
        }
        if scheduler.now() > began + QUICK_CALL {
            self.flush();
        }
        rest.unavailable.sort_by_key(|item| (item.root, item.record));
        rest.unavailable
    }

    /// Reports new verdicts. Tuples that have none yet fail if they are late.
    fn report(
        &self,
        delivery: &Delivery,
        call: &BatchCall,
        rest: &mut Rest,
        is_late: impl Fn(usize) -> bool,
        panicked: bool,
    ) {
        let mut acked = Vec::with_capacity(rest.open.len());
        let mut failed = Vec::new();
        // A dead letter has nowhere else to go.
        let must_succeed = self.engine.is_dead_letters(self.node);
        rest.open.retain(|&index| {
            let item = call.batch.items[index];
            let late = || {
                is_late(index).then(|| {
                    call.expired.lock().insert(index);
                    AckOutcome::Failed(self.engine.overdue(self.node))
                })
            };
            match call.outcome(index).or_else(late) {
                Some(AckOutcome::Acked) => acked.push(item),
                Some(AckOutcome::Failed(error))
                    if must_succeed && error.kind() == ErrorKind::Fatal =>
                {
                    self.engine.fail(error.context("the dead letters"));
                }
                Some(AckOutcome::Failed(error)) if error.is_unavailable() || must_succeed => {
                    self.note_outage(&error);
                    rest.unavailable.push(item);
                }
                Some(AckOutcome::Failed(error)) => failed.push((item, error)),
                Some(AckOutcome::Dropped) => rest.dropped.push(item),
                None if panicked => rest.dropped.push(item),
                None => return true,
            }
            false
        });
        self.send(delivery, call, acked, failed);
    }

    fn send(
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
            Some(emitted) if emitted.is_empty() => outcome.dropped.clone_from(&acked),
            emitted => outcome.emitted = emitted.unwrap_or_default(),
        }
        let report = RunnerReport::new(self.node, call.batch.select(acked), outcome);
        let report = RunnerReport { tombstones: delivery.tombstones, ..report };
        let mut unsent = self.unsent.lock();
        if !unsent.as_mut().is_some_and(|(_, earlier)| earlier.absorb(&report)) {
            send_report(unsent.replace((delivery.lane.clone(), report)));
        }
    }

    fn flush(&self) {
        send_report(self.unsent.lock().take());
    }
}

fn send_report(report: Option<(PartitionHandle, RunnerReport)>) {
    if let Some((lane, report)) = report {
        lane.send(PartitionEvent::Report(report));
    }
}
