//! A task is one copy of a bolt behind a grouping. It has a thread of its own, takes tuples from
//! all lanes, and reports back to each.

use std::sync::Arc;

use super::manual::ManualBoltRunner;
use crate::api::{Flush, TaskIdentity};
use crate::base::call_tracker;
use crate::base::scheduler::{Mailbox, Sender, yield_now};
use crate::engine::Engine;
use crate::engine::partition::{PartitionEvent, PartitionHandle, RunnerReport};
use crate::spi::source::RevokeGuard;
use crate::topology::NodeKind;
use crate::topology::operator::{BatchOutcome, Operator};
use crate::tracking::NodeId;
use crate::tuple::batch::Batch;

pub(crate) enum Work {
    /// `outages` counts those that these tuples have met here.
    Tuples {
        lane: PartitionHandle,
        batch: Batch,
        outages: u32,
        _queued: crate::engine::observe::meters::Queued,
    },
    Flush(Flush),
    /// A manual bolt has acked or failed something.
    Bell,
    Stop(RevokeGuard),
}

pub(crate) async fn serve(
    engine: Arc<Engine>,
    (node, task): (NodeId, usize),
    (sender, mailbox): (Sender<Work>, Mailbox<Work>),
) {
    let context =
        engine.context.for_task(TaskIdentity { task, ..engine.topology.task_identity(node) });
    match &engine.topology.nodes[node].kind {
        NodeKind::Bolt(bolt) => basic(&engine, (node, task), bolt(context), mailbox).await,
        NodeKind::Manual(bolt) => {
            let desk =
                ManualBoltRunner::new(&engine, bolt, context, move || sender.send(Work::Bell));
            manual(&engine, desk, mailbox).await;
        }
        _ => unreachable!("the builder lets no other kind follow a grouping"),
    }
}

async fn basic(
    engine: &Engine,
    (node, task): (NodeId, usize),
    mut bolt: Box<dyn Operator>,
    mut mailbox: Mailbox<Work>,
) {
    engine.open(node, bolt.lifecycle());
    let mut last_tick = None;
    loop {
        match mailbox.next().await {
            Work::Tuples { lane, mut batch, outages, _queued } if !lane.is_closed() => {
                // Every lane sends every tick, and the first to arrive counts.
                let is_new = outages == 0 && batch.items.iter().all(|item| item.attempt == 0);
                let tick = batch.block.tick.filter(|tick| tick.node == node && is_new);
                let number = tick.and_then(|tick| tick.number);
                let is_repeat = number.is_some() && number <= last_tick;
                last_tick = last_tick.max(number);
                let working = engine.live.work(node);
                let outcome = match is_repeat {
                    true => BatchOutcome::default(),
                    false => call_tracker::in_component(node, Some(lane.id), || {
                        bolt.run(&batch, usize::MAX)
                    }),
                };
                drop(working);
                let mut failed = outcome.failed.iter().map(|(item, _)| item).peekable();
                batch.items.retain(|item| failed.next_if_eq(&item).is_none());
                lane.send(PartitionEvent::Report(RunnerReport {
                    task,
                    outages,
                    ..RunnerReport::new(node, batch, outcome)
                }));
            }
            Work::Stop(_release) => return engine.fail_at(node, bolt.lifecycle().close()),
            Work::Tuples { .. } | Work::Flush(_) | Work::Bell => {}
        }
        yield_now().await;
    }
}

async fn manual(engine: &Engine, mut desk: ManualBoltRunner, mut mailbox: Mailbox<Work>) {
    desk.open();
    loop {
        match engine.scheduler.before(desk.due(), mailbox.next()).await {
            Some(Work::Tuples { lane, batch, .. }) if !lane.is_closed() => desk.take(lane, batch),
            Some(Work::Flush(flush)) => desk.flush(flush),
            Some(Work::Stop(_release)) => return desk.close(),
            Some(Work::Tuples { .. } | Work::Bell) | None => {}
        }
        desk.attend();
        yield_now().await;
    }
}
