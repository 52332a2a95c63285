//! Decides what follows a failure in one partition: a retry, a dead letter, or stopping. A retry
//! replays the *root*, which is the source message that the failed tuple derives from.
//!
//! The dispatcher and the stateful stages bring their errors here, and carry out the answer. They
//! handle outages (`unavailable` errors) themselves first, so an outage never counts as a retry.
//!
//! `dead_letters` records the rejects and builds their dead letters.
//!
//! The policy also enforces the limit on rejects, `dead_letters.max_share`. That limit is a leaky
//! bucket: each reject fills it, and each record drains it a little. The *level* is how full it is.
//! When it overflows, the task is *halted*: it handles no more events, and its partition stops.

mod dead_letters;
mod element_errors;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::dead_letters::{derives_from_state, reject_element};
use super::PartitionHandle;
use super::worker_view::WorkerView;
use crate::base::{Error, ErrorKind};
use crate::base::{counted_as, record_quotes};
use crate::engine::WorkerOptions;
use crate::engine::observe::meters::add;
use crate::topology::{SpoutId, Topology};
use crate::tracking::{InFlightBlock, NodeId, RejectLimit, RootAtNode, TupleTracker};
use crate::tuple::batch::{Batch, Block, Element, Item};

/// What follows a failure.
#[derive(Debug)]
pub(super) enum FailureAction {
    /// Try the root again, after the back-off for this many failures.
    Retry { failures: u32 },
    /// Write a dead letter with this error, and go on.
    Reject(Error),
    /// The worker has been told to stop. The root must stay unsettled.
    StopWorker,
}

/// The settings that the [`FailurePolicy`] applies.
#[derive(Clone, Copy)]
pub(super) struct FailureSettings {
    /// A root that fails more often than this at one node is rejected.
    pub max_retries: u32,
    pub reject_limit: Option<RejectLimit>,
}

impl FailureSettings {
    /// Rejects are not limited for a spout whose senders wait for the result of each message.
    pub fn new(options: &WorkerOptions, topology: &Topology, spout: SpoutId) -> Self {
        let applies =
            |limit: &RejectLimit| limit.share < 1.0 && !topology.has_waiting_senders(spout);
        Self {
            max_retries: options.max_retries,
            reject_limit: options.reject_limit.filter(applies),
        }
    }
}

/// The policy for the failures and rejects of one partition task.
pub(super) struct FailurePolicy {
    handle: PartitionHandle,
    topic_id: Arc<str>,
    settings: FailureSettings,
    /// The errors for poison records (see `engine::poison`), which are rejected before they reach a
    /// node. Keyed by node and offset.
    quarantined: BTreeMap<(NodeId, i64), Error>,
    /// How full the limit's leaky bucket is after the last settled root, in millionths of a reject.
    reject_level: u64,
    dead_letters_so_far: u64,
    /// Set once too many records were rejected, state is damaged, or a dedup's session has failed.
    /// Nothing more is settled.
    is_halted: bool,
}

impl FailurePolicy {
    /// `reject_level` comes from the checkpoint at which the task begins.
    pub fn new(
        handle: PartitionHandle,
        topic_id: Arc<str>,
        settings: FailureSettings,
        reject_level: u64,
    ) -> Self {
        Self {
            handle,
            topic_id,
            settings,
            quarantined: BTreeMap::new(),
            reject_level,
            dead_letters_so_far: 0,
            is_halted: false,
        }
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// Halts the task, and tells the coordinator. That either stops this partition, or starts all
    /// partitions of the topic again from their committed offsets. Only the first error is reported.
    pub fn halt(&mut self, error: Error) {
        if !self.is_halted {
            self.is_halted = true;
            self.handle.report(error);
        }
    }

    /// Has the record at `offset` fail with `error` before it reaches `node`, where it has repeatedly
    /// hung a call or ended the process.
    pub fn quarantine(&mut self, node: NodeId, offset: i64, error: Error) {
        self.quarantined.insert((node, offset), error);
    }

    /// Returns the tuples of a batch that must not reach `node`, with their errors.
    pub fn quarantined_tuples(&self, node: NodeId, batch: &Batch) -> Vec<(Item, Error)> {
        if self.quarantined.is_empty() {
            return Vec::new();
        }
        let with_error =
            |&item: &Item| Some((item, self.quarantine_of(node, batch, item)?.clone()));
        batch.items.iter().filter_map(with_error).collect()
    }

    fn quarantine_of(&self, node: NodeId, batch: &Batch, item: Item) -> Option<&Error> {
        self.quarantined.get(&(node, batch.block.offset_of(item.root)?))
    }

    /// Counts a failure of a root at a node, and decides what follows. A fatal error stops the
    /// worker. The callers must handle an `unavailable` error themselves.
    pub fn decide(
        &self,
        block: &Block,
        at: RootAtNode,
        error: Error,
        tracker: &mut TupleTracker,
        worker: &WorkerView<'_>,
    ) -> FailureAction {
        self.count_failure(block, (at, None), error, tracker, worker)
    }

    /// Like [`decide`](Self::decide), for a tuple of an element. `retried_element` is set if a
    /// retry would repeat only that element, whose failures are then counted by themselves.
    pub fn decide_for_element(
        &self,
        block: &Block,
        (at, retried_element): (RootAtNode, Option<Element>),
        error: Error,
        tracker: &mut TupleTracker,
        worker: &WorkerView<'_>,
    ) -> FailureAction {
        // Removing hidden values parses the message, which is too slow to repeat for thousands of
        // elements. So that is left to `element_dead_letters`, which also reports the error.
        if error.kind() == ErrorKind::Reject {
            add(&worker.live.components[at.node].failures, 1);
            return FailureAction::Reject(error);
        }
        self.count_failure(block, (at, retried_element), error, tracker, worker)
    }

    fn count_failure(
        &self,
        block: &Block,
        (at, retried_element): (RootAtNode, Option<Element>),
        error: Error,
        tracker: &mut TupleTracker,
        worker: &WorkerView<'_>,
    ) -> FailureAction {
        let error = without_hidden_values(error, block, at.root, worker.topology);
        let failed_on = failed_on(block, at, worker);
        add(&worker.live.components[at.node].failures, 1);
        worker.live.note_error(format!("{failed_on}: {:.500}", error.to_string()));

        match error.kind() {
            ErrorKind::Reject => FailureAction::Reject(error),
            ErrorKind::Fatal => {
                worker.stop(error.context(failed_on));
                FailureAction::StopWorker
            }
            // No caller passes `Unavailable`. It is listed only to complete the match.
            ErrorKind::Retry | ErrorKind::Unavailable => {
                let in_flight = tracker.blocks.containing(block.root(at.root));
                let failures = in_flight.failures.entry((at, retried_element)).or_default();
                *failures = failures.saturating_add(1);
                if *failures > self.settings.max_retries {
                    let tries = counted_as(*failures, "try", "tries");
                    let error = error.context(format!("gave up after {tries}"));
                    return FailureAction::Reject(error);
                }
                tracing::debug!("{failed_on}, and will try again: {error}");
                add(&worker.live.components[at.node].retries, 1);
                FailureAction::Retry { failures: *failures }
            }
        }
    }

    /// Returns how full the limit's leaky bucket will be once the roots below `end` are settled. If
    /// they exceed the limit, halts the task and returns `None`. Without a limit, returns 0.
    pub fn check_reject_limit(
        &mut self,
        end: u64,
        tracker: &TupleTracker,
        worker: &WorkerView<'_>,
    ) -> Option<u64> {
        let Some(limit) = self.settings.reject_limit else { return Some(0) };
        let mut level = self.reject_level;
        for (in_flight, roots) in tracker.unsettled_below(end) {
            if in_flight.block.tick.is_some() {
                continue;
            }
            let rejects = in_flight.rejections(roots.clone()).map(|(at, rejected)| {
                let share = rejected.element_set().map_or(1.0, |elements| elements.share());
                (at.root - roots.start, share)
            });
            match limit.level_after(level, roots.len() as u32, rejects) {
                Ok(after) => level = after,
                Err(index) => {
                    self.halt(too_many_rejects(in_flight, roots.start + index, worker));
                    return None;
                }
            }
        }
        Some(level)
    }

    /// Keeps the level that [`check_reject_limit`](Self::check_reject_limit) returned for roots that
    /// are being settled.
    pub fn note_settled(&mut self, reject_level: u64) {
        self.reject_level = reject_level;
    }
}

fn failed_on(block: &Block, at: RootAtNode, worker: &WorkerView<'_>) -> String {
    let (partition, offset) = block.partition_offset(at.root);
    record_quotes::failed_on(worker.name(at.node), &block.topic, partition, offset)
}

/// Returns the error that stops a partition. `root` is the reject that exceeded the limit.
fn too_many_rejects(in_flight: &InFlightBlock, root: u32, worker: &WorkerView<'_>) -> Error {
    let (_, offset) = in_flight.block.partition_offset(root);
    let causes = in_flight.rejections(root..root + 1).map(|(at, rejected)| {
        let component = record_quotes::rejected_by(worker.name(at.node));
        // The error of an element has its hidden values until its dead letter is made.
        let error = rejected.error.clone();
        let error = without_hidden_values(error, &in_flight.block, root, worker.topology);
        format!("{component}: {:.300}", error.to_string())
    });
    let causes = Vec::from_iter(causes).join("; ");
    Error::fatal(format!(
        "more records are rejected than `dead_letters.max_share` allows. The last is offset {offset}, {causes}. \
         Fix the cause or roll back. To let them go to the dead letters, run with `--set dead_letters.max_share=100%`"
    ))
}

/// Removes the values that `[shape]` masks or drops from an error about a root.
fn without_hidden_values(error: Error, block: &Block, root: u32, topology: &Topology) -> Error {
    if !topology.rules.hides_anything() {
        return error;
    }
    let message = block.visible_messages()[root as usize].to_owned();
    let (topic, _) = block.origin_of(root);
    error.with_message(topology.rules.scrub_error(&error.to_string(), topic, &message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::coordinator::CoordinatorEvent;
    use crate::engine::partition::fixtures::{FakeWorker, try_receive};
    use crate::engine::worker::WorkerEvent;
    use crate::testing::topologies::spout_only;
    use crate::tracking::RejectedRoot;
    use crate::tracking::fixtures::block;

    fn at_spout(root: u32) -> RootAtNode {
        RootAtNode { root, stage: 0, node: 0 }
    }

    #[test]
    fn a_root_is_retried_until_it_has_failed_too_often() {
        let worker = FakeWorker::new(spout_only());
        let policy = worker.failure_policy(None);
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(0..1));

        let mut fail =
            || policy.decide(&block, at_spout(0), Error::retry("no"), &mut tracker, &worker.view());
        assert!(matches!(fail(), FailureAction::Retry { failures: 1 }));
        assert!(matches!(fail(), FailureAction::Reject(_)));
    }

    #[test]
    fn a_fatal_error_stops_the_worker() {
        let mut worker = FakeWorker::new(spout_only());
        let policy = worker.failure_policy(None);
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(0..1));

        let action =
            policy.decide(&block, at_spout(0), Error::fatal("no"), &mut tracker, &worker.view());
        assert!(matches!(action, FailureAction::StopWorker));
        assert!(matches!(try_receive(&mut worker.worker_mailbox), Some(WorkerEvent::Failed(_))));
    }

    #[test]
    fn each_root_gets_one_dead_letter_and_too_many_rejects_halt_the_task() {
        let mut worker = FakeWorker::new(spout_only());
        let mut policy = worker.failure_policy(Some(RejectLimit { share: 0.0, burst: 1 }));
        let mut tracker = TupleTracker::new(1);
        let block = tracker.admit(block(0..2));
        let view = worker.view();

        let dead_letters = [0, 0, 1].map(|root| {
            let rejected = RejectedRoot::new(Error::reject("bad"));
            policy.reject(&block, at_spout(root), 0, rejected, &mut tracker, &view).is_some()
        });
        assert_eq!(dead_letters, [true, false, true]);

        assert!(policy.check_reject_limit(1, &tracker, &view).is_some());
        assert!(policy.check_reject_limit(2, &tracker, &view).is_none());
        assert!(policy.is_halted());
        let event = try_receive(&mut worker.coordinator_mailbox);
        assert!(matches!(event, Some(CoordinatorEvent::Interrupted(_, Some(_)))));
    }
}
