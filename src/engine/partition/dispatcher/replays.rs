//! Carries out what follows a failed tuple: a replay of its tree, a dead letter, or another try of
//! the same tuple after an outage.
//!
//! The [`FailurePolicy`](super::FailurePolicy) decides between a replay and a dead letter. Outages
//! never reach it, and never count as retries. A sink's runner waits out the sink's outages itself,
//! so they do not come here. Replays and further tries wait in the executor's delay queue, and come
//! back as events of the task.

use std::sync::Arc;

use super::{DispatchContext, Dispatcher};
use crate::base::Error;
use crate::base::scheduler::backoff;
use crate::engine::partition::failures::{FailureAction, derives_from_state};
use crate::engine::partition::stateful::bolt_of_stage;
use crate::engine::partition::{NodeTask, PartitionEvent};
use crate::spi::Rejection;
use crate::tracking::{NodeId, RejectedRoot, RootAtNode, TupleTracker};
use crate::tuple::batch::{Batch, Block, Item};

impl Dispatcher {
    /// Handles one failed tuple of `batch`. The failure policy decides, unless the error is an
    /// outage.
    pub(super) fn fail(
        &mut self,
        node: NodeId,
        batch: &Batch,
        item: Item,
        error: Error,
        cx: &mut DispatchContext<'_>,
    ) {
        if !cx.tracker.is_live(batch, item) {
            return;
        }
        // An outage comes here from a manual bolt, for example, which may have emitted for the tuple
        // already. So the tuple cannot be tried again in place. Its root is replayed, but an outage
        // does not count against the root's retries.
        if error.is_unavailable() {
            cx.executor.outages[node].note(&error);
            return self.fail_tree(batch, item, Some(item.attempt.saturating_add(1)), cx);
        }

        let at = RootAtNode { root: item.root, stage: batch.stage, node };
        if let Some(element) = item.element
            && !derives_from_state(batch.stage, cx.worker.topology)
        {
            return self.fail_element(at, batch, (item, element), error, cx);
        }
        match cx.failures.decide(&batch.block, at, error, cx.tracker, &cx.worker) {
            FailureAction::Retry { failures } => self.fail_tree(batch, item, Some(failures), cx),
            FailureAction::StopWorker => self.fail_tree(batch, item, None, cx),
            FailureAction::Reject(error) => {
                let rejected = cx.failures.describe_reject(node, batch, item, error, &cx.worker);
                self.reject(&batch.block, at, item.attempt, rejected, cx);
            }
        }
    }

    /// Ends the attempt of a tuple's tree, and replays the tree after the back-off for that many
    /// `failures`. With `None` the tree is never replayed, so no commit can pass its root.
    pub(super) fn fail_tree(
        &self,
        batch: &Batch,
        item: Item,
        failures: Option<u32>,
        cx: &mut DispatchContext<'_>,
    ) {
        let Some(attempt) = cx.tracker.fail(batch, item) else { return };
        let stage = batch.stage;
        let root = batch.block.root(item.root);
        cx.anchor_links.fail_waiting_trees(stage, root, failures.unwrap_or(u32::MAX));
        if let Some(failures) = failures {
            self.send_after_backoff(failures, PartitionEvent::Replay { stage, root, attempt }, cx);
        }
    }

    /// Rejects a root at a node. Its dead letter joins the tree, which cannot be sealed until the
    /// dead letter is durable.
    pub fn reject(
        &mut self,
        block: &Arc<Block>,
        at: RootAtNode,
        attempt: u32,
        rejected: RejectedRoot,
        cx: &mut DispatchContext<'_>,
    ) {
        let dead_letter = cx.failures.reject(block, at, attempt, rejected, cx.tracker, &cx.worker);
        if let Some(dead_letter) = dead_letter {
            self.deliver(self.dead_letter_node, dead_letter, false, cx);
        }
    }

    /// Has the executor send the task an event after the back-off for that many `failures`.
    pub fn send_after_backoff(
        &self,
        failures: u32,
        event: PartitionEvent,
        cx: &mut DispatchContext<'_>,
    ) {
        let due = cx.worker.scheduler.now() + backoff(failures);
        cx.executor.delayed.send_at(due, self.handle.id, event);
    }

    /// Starts the next attempt of a failed tree: from its message in stage 0, and from the stateful
    /// bolt's output in a later stage.
    pub fn replay(&mut self, stage: usize, root: u64, attempt: u32, cx: &mut DispatchContext<'_>) {
        // While the tree waited for its replay, one anchor kept it open.
        if !cx.tracker.stages[stage].ack(root, attempt) {
            return;
        }
        let in_flight = cx.tracker.blocks.containing(root);
        let block = in_flight.block.clone();
        let index = block.index(root);
        if let Some(bolt) = bolt_of_stage(cx.worker.topology, stage) {
            let emitted = in_flight.replay_stateful_output(stage, index, attempt);
            self.emit(bolt, emitted, cx);
        } else if block.tick.is_none() {
            self.emit_messages(&block, index..index + 1, attempt, cx);
        }
        self.dispatch_tick(&block, stage, attempt, cx);
    }

    /// Sends tuples that met an outage to the same task of the bolt again.
    pub fn retry_tuples(
        &mut self,
        target: NodeTask,
        mut batch: Batch,
        outages: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        cx.tracker.ack(&mut batch);
        if !batch.items.is_empty() {
            self.route_to_task(target, batch, outages, cx);
        }
    }
}

/// Remembers acked dead letters, so that a replay of their roots does not write them again.
pub(super) fn note_durable_dead_letters(acked: &Batch, tracker: &mut TupleTracker) {
    for item in &acked.items {
        let rejection = &acked.records::<Vec<Rejection>>()[item.record as usize];
        let at = RootAtNode { root: item.root, stage: acked.stage, node: rejection.node };
        let in_flight = tracker.blocks.containing(acked.block.root(item.root));
        in_flight.durable_dead_letters.entry(at).or_default().insert(rejection.error.to_string());
    }
}
