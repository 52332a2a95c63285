//! Calls a sink that must write each partition in offset order.
//!
//! A lane has one round of calls out at a time. If a tuple meets an outage, it is written again with
//! all that came after it in the round, even those that were acked, so the last value ends up last.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::{Delivery, SinkRunner};
use crate::api::DeliveryOrder;
use crate::base::Error;
use crate::base::scheduler::{Mailbox, backoff};
use crate::engine::partition::PartitionTaskId;
use crate::tuple::batch::Item;
use crate::tuple::batch_call::AckOutcome;

/// The tuples of one call.
type Part = (Arc<Delivery>, Vec<Item>);

pub(super) async fn serve(
    courier: &SinkRunner<'_>,
    mut mailbox: Mailbox<Delivery>,
    call_size: usize,
) {
    // A lane is in here for as long as it has a round out.
    let mut waiting: BTreeMap<PartitionTaskId, VecDeque<Part>> = BTreeMap::new();
    let mut rounds = FuturesUnordered::new();
    let mut working = None;
    loop {
        working = (!rounds.is_empty())
            .then(|| working.unwrap_or_else(|| courier.engine.live.work(courier.node)));
        let lane = tokio::select! {
            biased;
            Some(lane) = rounds.next() => lane,
            delivery = mailbox.next() => {
                let delivery = Arc::new(delivery);
                let has_round = waiting.contains_key(&delivery.lane.id);
                let parts = delivery.batch.items.chunks(call_size).map(|items| (delivery.clone(), items.to_vec()));
                waiting.entry(delivery.lane.id).or_default().extend(parts);
                if has_round {
                    continue;
                }
                delivery.lane.id
            }
        };
        match next_round(waiting.entry(lane).or_default(), courier.options.order, call_size) {
            round if round.is_empty() => drop(waiting.remove(&lane)),
            round => rounds.push(async move {
                write_round(courier, round).await;
                lane
            }),
        }
    }
}

fn next_round(waiting: &mut VecDeque<Part>, order: DeliveryOrder, most_tuples: usize) -> Vec<Part> {
    let mut round = Vec::new();
    let mut tuples = 0;
    while let Some(part) = waiting.pop_front_if(|(_, items)| {
        tuples += items.len();
        round.is_empty() || (order == DeliveryOrder::Pipelined && tuples <= most_tuples)
    }) {
        round.push(part);
    }
    round
}

async fn write_round(courier: &SinkRunner<'_>, mut round: Vec<Part>) {
    let tuples: usize = round.iter().map(|(_, items)| items.len()).sum();
    let _room = courier.room.acquire_many(tuples as u32).await;
    let mut failures = 0u32;
    while !round[0].0.lane.is_closed() {
        if !courier.is_down() {
            round = try_round(courier, round).await;
        }
        if round.is_empty() {
            return courier.outage.end();
        }
        failures = failures.saturating_add(1);
        courier.engine.scheduler.sleep(backoff(failures)).await;
    }
}

/// Reports the verdicts before the first outage, and gives the tuples from there on.
async fn try_round(courier: &SinkRunner<'_>, round: Vec<Part>) -> Vec<Part> {
    let calls = Vec::from_iter(
        round.iter().map(|(delivery, items)| courier.prepare(delivery, items.clone())),
    );
    let writes =
        round.iter().zip(&calls).map(|((delivery, _), call)| courier.perform(delivery, call));
    let endings = join_all(writes).await;
    let mut rest = Vec::new();
    for (((delivery, items), call), ending) in round.into_iter().zip(calls).zip(endings) {
        if !rest.is_empty() {
            rest.push((delivery, items));
            continue;
        }
        let mut acked = Vec::with_capacity(items.len());
        let mut failed = Vec::new();
        for (index, &item) in items.iter().enumerate() {
            match call.outcome(index) {
                Some(AckOutcome::Acked) => acked.push(item),
                Some(AckOutcome::Failed(error)) if error.is_unavailable() => {
                    courier.note_outage(&error);
                    rest.push((delivery.clone(), items[index..].to_vec()));
                    break;
                }
                Some(AckOutcome::Failed(error)) => failed.push((item, error)),
                Some(AckOutcome::Dropped) | None => {
                    let error = ending.clone().err();
                    failed.push((
                        item,
                        error.unwrap_or_else(|| Error::retry("it was dropped with no ack")),
                    ));
                }
            }
        }
        courier.send(&delivery, &call, acked, failed);
    }
    courier.flush();
    rest
}
