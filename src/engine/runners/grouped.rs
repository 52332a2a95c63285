//! Runs one task of a bolt behind a grouping, on a thread of its own.
//!
//! The dispatchers of all partition tasks send their tuples here, as the grouping routes them. The
//! bolt's output goes back to the partition task in a report, and is routed on from there. The worker
//! starts the task, and all its partitions share the task's one instance of the bolt.

use std::sync::Arc;

use super::manual::ManualBoltRunner;
use crate::api::{Flush, TaskIdentity};
use crate::base::call_tracker;
use crate::base::scheduler::{Mailbox, Sender, yield_now};
use crate::engine::Engine;
use crate::engine::observe::meters::Queued;
use crate::engine::partition::{NodeTask, PartitionEvent, PartitionHandle, RunnerReport};
use crate::spi::source::RevokeGuard;
use crate::topology::NodeKind;
use crate::topology::operator::{BatchOutcome, Operator};
use crate::tracking::NodeId;
use crate::tuple::batch::Batch;

/// Something for a task of a grouped bolt to do.
pub(crate) enum Work {
    Tuples {
        /// The partition task that sent the tuples, and gets the report.
        partition: PartitionHandle,
        batch: Batch,
        /// How many outages in a row these tuples have met in this task.
        outages: u32,
        /// Counts the tuples in the bolt's queue until it is dropped.
        _queued: Queued,
    },
    /// Flush a manual bolt.
    Flush(Flush),
    /// The task's manual bolt has acked or failed a tuple.
    ManualBoltAcked,
    /// Close the bolt, and end. The guard is dropped once that is done.
    Stop(RevokeGuard),
}

/// Runs task number `task` of the bolt `node` until it is told to stop. `sender` leads to `mailbox`.
pub(crate) async fn serve(
    engine: Arc<Engine>,
    (node, task): (NodeId, usize),
    (sender, mailbox): (Sender<Work>, Mailbox<Work>),
) {
    let identity = TaskIdentity { task, ..engine.topology.task_identity(node) };
    let context = engine.context.for_task(identity);
    match &engine.topology.nodes[node].kind {
        NodeKind::Bolt(bolt) => {
            serve_basic_bolt(&engine, NodeTask { node, task }, bolt(context), mailbox).await;
        }
        NodeKind::Manual(bolt) => {
            let wake = move || sender.send(Work::ManualBoltAcked);
            let runner = ManualBoltRunner::new(&engine, bolt, context, wake);
            serve_manual_bolt(&engine, runner, mailbox).await;
        }
        _ => unreachable!("the builder lets no other kind follow a grouping"),
    }
}

async fn serve_basic_bolt(
    engine: &Engine,
    NodeTask { node, task }: NodeTask,
    mut bolt: Box<dyn Operator>,
    mut mailbox: Mailbox<Work>,
) {
    engine.open(node, bolt.lifecycle());
    let mut last_tick = None;
    loop {
        match mailbox.next().await {
            Work::Tuples { partition, mut batch, outages, _queued } if !partition.is_closed() => {
                // Every partition sends every periodic tick, and only the first copy to arrive is
                // run. Retried ticks, and each partition's last tick, are always run.
                let tick = new_tick_number(node, &batch, outages);
                let is_duplicate_tick = tick.is_some() && tick <= last_tick;
                last_tick = last_tick.max(tick);

                let working = engine.live.work(node);
                let outcome = if is_duplicate_tick {
                    BatchOutcome::default()
                } else {
                    // The output has no size limit here. The operator catches a panic of the bolt.
                    let run = || bolt.run(&batch, usize::MAX);
                    call_tracker::in_component(node, Some(partition.id), run)
                };
                drop(working);

                // The failed tuples are listed in the order of the batch.
                let mut failed = outcome.failed.iter().map(|(item, _)| item).peekable();
                batch.items.retain(|item| failed.next_if_eq(&item).is_none());
                let report =
                    RunnerReport { task, outages, ..RunnerReport::new(node, batch, outcome) };
                partition.send(PartitionEvent::Report(report));
            }
            Work::Stop(_guard) => return engine.fail_at(node, bolt.lifecycle().close()),
            Work::Tuples { .. } | Work::Flush(_) | Work::ManualBoltAcked => {}
        }
        yield_now().await;
    }
}

/// Returns the tick's number if `batch` is a periodic tick for `node`, and is not being retried.
fn new_tick_number(node: NodeId, batch: &Batch, outages: u32) -> Option<u64> {
    let tick = batch.block.tick.filter(|tick| tick.node == node)?;
    let is_first_try = outages == 0 && batch.items.iter().all(|item| item.attempt == 0);
    tick.number.filter(|_| is_first_try)
}

async fn serve_manual_bolt(
    engine: &Engine,
    mut runner: ManualBoltRunner,
    mut mailbox: Mailbox<Work>,
) {
    runner.open();
    loop {
        match engine.scheduler.before(runner.next_due(), mailbox.next()).await {
            Some(Work::Tuples { partition, batch, .. }) if !partition.is_closed() => {
                runner.process(partition, batch);
            }
            Some(Work::Flush(flush)) => runner.flush(flush),
            Some(Work::Stop(_guard)) => return runner.close(),
            Some(Work::Tuples { .. } | Work::ManualBoltAcked) | None => {}
        }
        runner.poll();
        yield_now().await;
    }
}
