//! Calls a sink, an async bolt or a sink of dead letters whose calls may run side by side, in any
//! order.
//!
//! While a call is out, its acks are reported at growing intervals, so that a slow tuple does not
//! delay the others. A tuple fails when it passes the message timeout, unless the sink has its own
//! deadlines. A tuple that meets an outage is tried again here, for as long as its partition task
//! runs. If the sink needs the messages of each key in order, the partition task has seen to that
//! before it sent them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;

use super::{Delivery, SinkRunner, unacked_error};
use crate::base::scheduler::{Mailbox, backoff};
use crate::base::{ErrorKind, Result};
use crate::tuple::batch::Item;
use crate::tuple::batch_call::{AckOutcome, BatchCall};

/// How long an ack may wait for the rest of its call at first. The interval then doubles.
const FIRST_REPORT_INTERVAL: Duration = Duration::from_millis(50);
const MAX_REPORT_INTERVAL: Duration = Duration::from_millis(800);
/// Waking a partition task costs more than a call that is this quick, so the call's report waits for
/// that of the next call.
const QUICK_CALL: Duration = Duration::from_millis(1);

/// The tuples of a call that have not been reported.
#[derive(Default)]
struct UnreportedTuples {
    /// The tuples that the sink still has, by their index in the call.
    open: Vec<usize>,
    /// The tuples that met an outage, and will be tried again.
    unavailable: Vec<Item>,
    /// The tuples that the sink dropped without an ack, or still had when it panicked.
    dropped: Vec<Item>,
}

/// Takes deliveries from the mailbox, and runs their calls. Never returns.
pub(super) async fn serve(runner: &SinkRunner<'_>, mailbox: &mut Mailbox<Delivery>) {
    let mut calls = FuturesUnordered::new();
    let mut working = None;
    loop {
        runner.track_work(!calls.is_empty(), &mut working);
        let mut next_delivery = pin!(mailbox.next());
        let next_delivery = std::future::poll_fn(|context| {
            runner.flush();
            next_delivery.as_mut().poll(context)
        });
        tokio::select! {
            biased;
            Some(()) = calls.next() => {}
            delivery = next_delivery => {
                let delivery = Arc::new(delivery);
                for items in runner.split_into_calls(&delivery.batch.items) {
                    calls.push(write_with_permits(runner, delivery.clone(), items.to_vec()));
                }
            }
        }
    }
}

async fn write_with_permits(runner: &SinkRunner<'_>, delivery: Arc<Delivery>, items: Vec<Item>) {
    // The permits are kept through an outage, so that a server that is down is not flooded.
    let _permits = runner.permits_for(items.len()).await;
    write_through_outages(runner, &delivery, items).await;
}

/// Calls the sink until no tuple meets an outage, or until the tuples' partition task is closed.
fn write_through_outages<'a>(
    runner: &'a SinkRunner<'_>,
    delivery: &'a Delivery,
    mut items: Vec<Item>,
) -> BoxFuture<'a, ()> {
    Box::pin(async move {
        let mut failures = 0u32;
        while !delivery.partition.is_closed() {
            items = call_once(runner, delivery, items).await;
            if items.is_empty() {
                return runner.outage.end();
            }
            failures = failures.saturating_add(1);
            runner.engine.scheduler.sleep(backoff(failures)).await;
        }
    })
}

/// Calls the sink once, and reports the results. Returns the tuples that met an outage.
async fn call_once(runner: &SinkRunner<'_>, delivery: &Delivery, items: Vec<Item>) -> Vec<Item> {
    if runner.is_down() {
        return items;
    }
    let scheduler = &runner.engine.scheduler;
    let mut unreported =
        UnreportedTuples { open: (0..items.len()).collect(), ..Default::default() };
    let call = runner.prepare(delivery, items);
    let began = scheduler.now();
    let timeout = runner.engine.options.message_timeout;
    let deadline_of = |index| match runner.options.own_deadlines {
        true => Duration::MAX,
        false => call.deadline(index, began, timeout),
    };

    let mut write = pin!(runner.perform(delivery, &call));
    let mut report_interval = FIRST_REPORT_INTERVAL;
    let mut deadline = deadline_of(0);
    let result: Result<()> = loop {
        let wake_at = (scheduler.now() + report_interval).min(deadline);
        let finished = scheduler.before(Some(wake_at), write.as_mut()).await;
        let panicked = matches!(finished, Some(Err(_)));
        let is_at_deadline = finished.is_none() && wake_at == deadline;
        let is_overdue = |index| is_at_deadline && deadline_of(index) <= wake_at;
        report_resolved(runner, delivery, &call, &mut unreported, is_overdue, panicked);

        if let Some(result) = finished {
            break result;
        }
        if is_at_deadline {
            // The tuples that are still open have had their timeouts extended by the sink.
            match unreported.open.iter().map(|&index| deadline_of(index)).min() {
                Some(extended) => deadline = extended,
                None => break Ok(()),
            }
        } else {
            report_interval = (report_interval * 2).min(MAX_REPORT_INTERVAL);
        }
    };

    let dropped = &unreported.dropped;
    if result.is_err() && dropped.len() > 1 {
        // Any of these tuples may have caused the panic, so each is tried alone before it is failed.
        join_all(dropped.iter().map(|&item| write_through_outages(runner, delivery, vec![item])))
            .await;
    } else {
        let error = unacked_error(result);
        let failed = dropped.iter().map(|&item| (item, error.clone())).collect();
        runner.report(delivery, &call, Vec::new(), failed);
    }
    if scheduler.now() > began + QUICK_CALL {
        runner.flush();
    }
    unreported.unavailable.sort_by_key(|item| (item.root, item.record));
    unreported.unavailable
}

/// Reports the open tuples that the sink has acked or failed, and fails those that are overdue.
fn report_resolved(
    runner: &SinkRunner<'_>,
    delivery: &Delivery,
    call: &BatchCall,
    unreported: &mut UnreportedTuples,
    is_overdue: impl Fn(usize) -> bool,
    panicked: bool,
) {
    let engine = runner.engine;
    let mut acked = Vec::with_capacity(unreported.open.len());
    let mut failed = Vec::new();
    // A dead letter has nowhere else to go, so every error but a fatal error counts as an outage.
    let must_succeed = engine.is_dead_letters(runner.node);

    unreported.open.retain(|&index| {
        let item = call.batch.items[index];
        let outcome = match call.outcome(index) {
            None if is_overdue(index) => {
                call.expired.lock().insert(index);
                Some(AckOutcome::Failed(engine.overdue(runner.node)))
            }
            outcome => outcome,
        };
        match outcome {
            Some(AckOutcome::Acked) => acked.push(item),
            Some(AckOutcome::Failed(error)) if must_succeed && error.kind() == ErrorKind::Fatal => {
                engine.fail(error.context("the dead letters"));
            }
            Some(AckOutcome::Failed(error)) if error.is_unavailable() || must_succeed => {
                runner.note_outage(&error);
                unreported.unavailable.push(item);
            }
            Some(AckOutcome::Failed(error)) => failed.push((item, error)),
            Some(AckOutcome::Dropped) => unreported.dropped.push(item),
            None if panicked => unreported.dropped.push(item),
            None => return true,
        }
        false
    });
    runner.report(delivery, call, acked, failed);
}
