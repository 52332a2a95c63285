//! Calls a sink that must write each partition in offset order.
//!
//! A partition has one *round* of calls out at a time: a single call for [`DeliveryOrder::Serial`],
//! and possibly several for [`DeliveryOrder::Pipelined`]. If a tuple meets an outage, it is written
//! again with all later tuples of its round, even those that were acked, so that the last value of a
//! key is written last.
//!
//! The partition task has put the tuples in order before it sent them (see `partition::sink_order`).
//! The message timeout is not enforced here, so the sink must end its own calls.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::{Delivery, SinkRunner, unacked_error};
use crate::api::DeliveryOrder;
use crate::base::scheduler::{Mailbox, backoff};
use crate::engine::partition::PartitionTaskId;
use crate::tuple::batch::Item;
use crate::tuple::batch_call::AckOutcome;

/// The tuples for one call of the sink.
struct PlannedCall {
    delivery: Arc<Delivery>,
    items: Vec<Item>,
}

/// Takes deliveries from the mailbox, and runs one round at a time for each partition. Never returns.
pub(super) async fn serve(runner: &SinkRunner<'_>, mut mailbox: Mailbox<Delivery>) {
    // A partition task has an entry here for as long as it has a round out.
    let mut waiting: BTreeMap<PartitionTaskId, VecDeque<PlannedCall>> = BTreeMap::new();
    let mut rounds = FuturesUnordered::new();
    let mut working = None;
    loop {
        runner.track_work(!rounds.is_empty(), &mut working);
        let task_id = tokio::select! {
            biased;
            Some(task_id) = rounds.next() => task_id,
            delivery = mailbox.next() => {
                let delivery = Arc::new(delivery);
                let task_id = delivery.partition.id;
                let has_round_out = waiting.contains_key(&task_id);
                let queue = waiting.entry(task_id).or_default();
                for items in runner.split_into_calls(&delivery.batch.items) {
                    let items = items.to_vec();
                    queue.push_back(PlannedCall { delivery: delivery.clone(), items });
                }
                if has_round_out {
                    continue;
                }
                task_id
            }
        };

        let round = next_round(waiting.entry(task_id).or_default(), runner);
        if round.is_empty() {
            waiting.remove(&task_id);
        } else {
            rounds.push(async move {
                write_round(runner, round).await;
                task_id
            });
        }
    }
}

/// Takes the next call. For a pipelined sink, also takes later calls, as long as their tuples
/// together would fit into one call.
fn next_round(waiting: &mut VecDeque<PlannedCall>, runner: &SinkRunner<'_>) -> Vec<PlannedCall> {
    let is_pipelined = runner.options.order == DeliveryOrder::Pipelined;
    let mut round = Vec::new();
    let mut tuples = 0;
    while let Some(next) = waiting.front() {
        tuples += next.items.len();
        let fits = round.is_empty() || (is_pipelined && tuples <= runner.call_size);
        if !fits {
            break;
        }
        round.extend(waiting.pop_front());
    }
    round
}

/// Tries a round until no tuple meets an outage, or until its partition task is closed.
async fn write_round(runner: &SinkRunner<'_>, mut round: Vec<PlannedCall>) {
    let tuples: usize = round.iter().map(|planned| planned.items.len()).sum();
    let _permits = runner.permits_for(tuples).await;
    let mut failures = 0u32;
    while !round[0].delivery.partition.is_closed() {
        // Only the test driver sets `is_down`. A real outage shows as an error of the round.
        if !runner.is_down() {
            round = try_round(runner, round).await;
        }
        if round.is_empty() {
            return runner.outage.end();
        }
        failures = failures.saturating_add(1);
        runner.engine.scheduler.sleep(backoff(failures)).await;
    }
}

/// Makes the calls of a round side by side. Reports the tuples before the first that met an outage,
/// and returns the tuples from there on.
async fn try_round(runner: &SinkRunner<'_>, round: Vec<PlannedCall>) -> Vec<PlannedCall> {
    let prepare = |planned: &PlannedCall| runner.prepare(&planned.delivery, planned.items.clone());
    let calls = Vec::from_iter(round.iter().map(prepare));
    let writes =
        round.iter().zip(&calls).map(|(planned, call)| runner.perform(&planned.delivery, call));
    let results = join_all(writes).await;

    let mut to_repeat = Vec::new();
    for ((PlannedCall { delivery, items }, call), result) in
        round.into_iter().zip(calls).zip(results)
    {
        if !to_repeat.is_empty() {
            to_repeat.push(PlannedCall { delivery, items });
            continue;
        }
        let mut acked = Vec::with_capacity(items.len());
        let mut failed = Vec::new();
        for (index, &item) in items.iter().enumerate() {
            match call.outcome(index) {
                Some(AckOutcome::Acked) => acked.push(item),
                Some(AckOutcome::Failed(error)) if error.is_unavailable() => {
                    runner.note_outage(&error);
                    let items = items[index..].to_vec();
                    to_repeat.push(PlannedCall { delivery: delivery.clone(), items });
                    break;
                }
                Some(AckOutcome::Failed(error)) => failed.push((item, error)),
                Some(AckOutcome::Dropped) | None => {
                    failed.push((item, unacked_error(result.clone())))
                }
            }
        }
        runner.report(&delivery, &call, acked, failed);
    }
    runner.flush();
    to_repeat
}
