//! Drives one instance of a manual bolt, which keeps its tuples and acks them itself.
//!
//! A partition task owns the runner, or a task in `grouped` does if the bolt is behind a grouping.
//! The runner calls the bolt for tuples, flushes and ticks. After each call it reports the bolt's
//! output, acks and failures to the partition tasks that the tuples came from. The bolt may also ack
//! later, on any thread, and the owner then calls `poll` to report that. Output is never reported
//! later than the acks of its anchors.
//!
//! - `unacked`: the tuples that the bolt has not acked yet, and their timeouts.
//! - `anchoring`: puts what the bolt emits into the trees of its anchors.

mod anchoring;
mod unacked;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use self::anchoring::OutputRouter;
use self::unacked::UnackedTuples;
use super::DROPPED_WITHOUT_ACK;
use crate::api::{Context, Flush};
use crate::base::scheduler::{Outage, OutageSubject, backoff};
use crate::base::{Error, ErrorKind, call_tracker};
use crate::engine::Engine;
use crate::engine::partition::{NextTick, PartitionEvent, PartitionHandle, PartitionTaskId};
use crate::topology::ManualNode;
use crate::topology::manual::{FailedCall, ManualBoltCall, ManualOperator, ManualOutcome};
use crate::tracking::NodeId;
use crate::tuple::batch::Batch;
use crate::tuple::batch_call::{AckNotifier, AckOutcome, BatchCall, TupleId};

/// Numbers the calls with tuples across all runners, so that a [`TupleId`] is unique in the process.
static CALLS_SO_FAR: AtomicU64 = AtomicU64::new(0);

/// Takes the place of a call's id for a flush or a tick, which has no tuples. Ids begin at 1.
const NO_CALL: u64 = 0;

/// One instance of a manual bolt, with the tuples that it keeps.
pub(crate) struct ManualBoltRunner {
    engine: Arc<Engine>,
    node: NodeId,
    bolt: Box<dyn ManualOperator>,
    /// Collects the tuples that the bolt has acked, failed or dropped, on any thread.
    notifier: Arc<AckNotifier>,
    unacked: UnackedTuples,
    output: OutputRouter,
    next_tick: Option<Duration>,
    flush_retry: Option<FlushRetry>,
    outage: Outage,
    /// How many flushes and ticks in a row have met an outage.
    outages: u32,
    /// Set once the bolt has stopped the worker. From then on, no ack may let a commit pass.
    has_stopped_worker: bool,
}

/// The flushes that met an outage, and will be repeated.
struct FlushRetry {
    due: Duration,
    /// The last such flush of each partition.
    flushes: Vec<Flush>,
}

impl ManualBoltRunner {
    /// `wake` is called, on any thread, when the owner should call [`poll`](Self::poll).
    pub fn new(
        engine: &Arc<Engine>,
        node: &ManualNode,
        context: Context,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let step = context.step(0);
        Self {
            engine: engine.clone(),
            node: step.node,
            outage: Outage::new(OutageSubject::component(context.component())),
            bolt: (node.operator)(context),
            notifier: AckNotifier::new(wake),
            unacked: UnackedTuples::new(engine.options.message_timeout),
            output: OutputRouter::new(step, node.joins),
            next_tick: None,
            flush_retry: None,
            outages: 0,
            has_stopped_worker: false,
        }
    }

    pub fn open(&mut self) {
        self.engine.open(self.node, self.bolt.lifecycle());
        self.schedule_tick();
    }

    pub fn close(&mut self) {
        self.engine.fail_at(self.node, self.bolt.lifecycle().close());
    }

    /// Calls the bolt with tuples of a partition.
    pub fn process(&mut self, partition: PartitionHandle, batch: Batch) {
        let id = CALLS_SO_FAR.fetch_add(1, Relaxed) + 1;
        let clock = self.engine.scheduler.clock();
        let notifier = Some((id, self.notifier.clone()));
        let call = BatchCall::new(batch, clock, partition.closed.clone(), notifier);
        let outcome = self.call_bolt(ManualBoltCall::Tuples(call.clone()), Some(partition.id));

        // Timeouts begin after the call, so that no tuple is charged for the time spent on the others.
        self.unacked.insert(id, partition, call, self.engine.scheduler.now());
        self.handle_outage(&outcome);
        self.report(outcome, id);
    }

    /// Calls the bolt's `flush`. A flush that meets an outage is repeated after a back-off.
    pub fn flush(&mut self, flush: Flush) {
        let outcome = self.call_bolt(ManualBoltCall::Flush(flush.clone()), None);
        if let Some(due) = self.handle_outage(&outcome) {
            let retry = self.flush_retry.get_or_insert(FlushRetry { due, flushes: Vec::new() });
            retry
                .flushes
                .retain(|old| old.topic != flush.topic || old.partition != flush.partition);
            retry.flushes.push(flush);
        } else {
            self.end_outage();
        }
        self.report(outcome, NO_CALL);
    }

    /// Returns when [`poll`](Self::poll) has something to do even if the bolt acks nothing.
    pub fn next_due(&self) -> Option<Duration> {
        let flush_retry = self.flush_retry.as_ref().map(|retry| retry.due);
        [self.unacked.next_deadline(), flush_retry, self.next_tick].into_iter().flatten().min()
    }

    /// Reports new acks and failures, and runs what is due: a tick, repeated flushes and timeouts.
    pub fn poll(&mut self) {
        let now = self.engine.scheduler.now();
        let mut outcome = ManualOutcome::default();
        if self.next_tick.is_some_and(|due| due <= now) {
            outcome = self.call_bolt(ManualBoltCall::Tick, None);
            self.schedule_tick();
            if self.handle_outage(&outcome).is_none() && self.flush_retry.is_none() {
                self.end_outage();
            }
        }
        self.report(outcome, NO_CALL);

        if let Some(retry) = self.flush_retry.take_if(|retry| retry.due <= now) {
            for flush in retry.flushes {
                self.flush(flush);
            }
        }
        self.fail_overdue(now);
    }

    fn call_bolt(
        &mut self,
        call: ManualBoltCall,
        task_id: Option<PartitionTaskId>,
    ) -> ManualOutcome {
        let _working = self.engine.live.work(self.node);
        call_tracker::in_component(self.node, task_id, || self.bolt.handle(call, &self.notifier))
    }

    fn schedule_tick(&mut self) {
        let period = self.engine.topology.nodes[self.node].tick;
        self.next_tick =
            period.map(|period| NextTick::after(self.engine.scheduler.now(), period).due);
    }

    /// If a call met an outage, returns the time of the next try, and restarts all timeouts from then.
    fn handle_outage(&mut self, outcome: &ManualOutcome) -> Option<Duration> {
        let failure = outcome.failures.iter().find(|failure| failure.error.is_unavailable())?;
        // An outage on a tuple is noted by the partition task, which replays the tuple's root.
        if failure.input.is_none() {
            self.outage.note(&failure.error);
            self.outages = self.outages.saturating_add(1);
        }
        let next_try = self.engine.scheduler.now() + backoff(self.outages);
        self.unacked.restart_timeouts(next_try);
        Some(next_try)
    }

    fn end_outage(&mut self) {
        self.outages = 0;
        self.outage.end();
    }

    /// Fails the tuples that the bolt has kept past the message timeout.
    fn fail_overdue(&mut self, now: Duration) {
        while let Some(overdue) = self.unacked.take_overdue(now) {
            if !overdue.is_empty() {
                self.engine.context.warn(format!(
                    "`{}` has kept tuples past the message timeout. They use memory, and may pause their \
                     partitions, until the bolt drops them. Drop the tuples for which `is_live` is false",
                    self.engine.name(self.node)
                ));
            }
            for tuple in overdue {
                self.unacked.resolve(tuple, Err(self.engine.overdue(self.node)));
            }
        }
        self.send_reports();
    }

    /// Reports what the bolt did in the call `call_id`, and all acks since the last report.
    fn report(&mut self, outcome: ManualOutcome, call_id: u64) {
        // Output goes first, so that the trees of its anchors are still open when it arrives.
        for records in outcome.outputs {
            if let Err(error) = self.output.route(records, &outcome.anchoring, &mut self.unacked) {
                self.stop_worker(error);
            }
        }

        let notified = self.notifier.take();
        for failure in outcome.failures {
            self.handle_failure(failure, call_id, &notified);
        }
        for tuple in notified {
            let result = match self.unacked.outcome(tuple) {
                Some(AckOutcome::Acked) => Ok(()),
                Some(AckOutcome::Failed(error)) => Err(error),
                Some(AckOutcome::Dropped) => Err(Error::retry(DROPPED_WITHOUT_ACK)),
                None => continue,
            };
            self.unacked.resolve(tuple, result);
        }
        self.send_reports();
    }

    /// Handles an error or a panic of the bolt. The error fails the tuple that was being processed,
    /// and every tuple that the bolt dropped without an ack during the failed call.
    fn handle_failure(&mut self, failure: FailedCall, call_id: u64, notified: &[TupleId]) {
        let FailedCall { mut error, input, notifications, panicked } = failure;
        match input {
            None if error.kind() == ErrorKind::Fatal => return self.stop_worker(error),
            None if error.is_unavailable() => {}
            None => self.engine.context.warn(format!("`{}`: {error}", self.engine.name(self.node))),
            Some(index) => {
                let tuple = TupleId { call: call_id, index };
                if !matches!(self.unacked.outcome(tuple), Some(AckOutcome::Failed(_))) {
                    self.unacked.resolve(tuple, Err(error.clone()));
                }
                // The other tuples are not to blame, so their replay must not count as a retry.
                if panicked {
                    error = Error::unavailable(
                        "the bolt panicked on another tuple, and is being rebuilt",
                    );
                }
            }
        }
        for &tuple in &notified[notifications] {
            if matches!(self.unacked.outcome(tuple), Some(AckOutcome::Dropped)) {
                self.unacked.resolve(tuple, Err(error.clone()));
            }
        }
    }

    fn stop_worker(&mut self, error: Error) {
        self.has_stopped_worker = true;
        self.engine.fail_at(self.node, Err(error));
    }

    fn send_reports(&mut self) {
        self.unacked.drain_reports(self.node, |partition, report| {
            if !self.has_stopped_worker {
                partition.send(PartitionEvent::Report(report));
            }
        });
    }
}
