//! Runs the stateful bolts of one partition, and keeps their state and unwritten changes.
//!
//! A stateful bolt processes a root only once the trees that feed the bolt are *sealed*, so that none
//! of their tuples can fail any more, and it processes roots in offset order. So no other node's
//! failure makes it see a record twice or undo a change. What it emits starts new trees in the bolt's
//! own *stage*: a root has one tree in stage 0, for the spout's output, and one more for each
//! stateful bolt. A dedup runs here as a stateful bolt too, but keeps its keys in key logs (see
//! `claims`).
//!
//! The partition task calls [`StatefulStages::advance`] after each event, and passes
//! [`StatefulStages::take_changes`] to the checkpointer.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::PartitionEvent;
use super::bolts::PartitionBolt;
use super::claims::ClaimContext;
use super::dedup::{KEY_MARK_SECTION, finish_roots};
use super::dispatcher::{DispatchContext, Dispatcher};
use super::failures::{FailureAction, reject_element};
use super::worker_view::WorkerView;
use crate::base::{Error, Result, call_tracker};
use crate::dedup::time::PartitionTime;
use crate::dedup::verdicts::DecidedBatch;
use crate::engine::Engine;
use crate::engine::observe::meters::add;
use crate::state::changelog::{PartitionChangelog, Sections, WholeChain};
use crate::state::{Chunks, PartitionState, UnwrittenChanges, one_chunk};
use crate::topology::stateful::StatefulOutcome;
use crate::topology::{NodeRole, SpoutId, Topology};
use crate::tracking::{InFlightBlock, KeyMark, NodeId, RejectedRoot, RootAtNode, TupleTracker};
use crate::tuple::batch::{Batch, Item};
use crate::tuple::emitted::Port;

/// Returns the stateful bolt whose output starts `stage`, or `None` for the spout's stage 0.
pub(super) fn bolt_of_stage(topology: &Topology, stage: usize) -> Option<NodeId> {
    let (node, _) = topology.stateful().nth(stage.checked_sub(1)?)?;
    Some(node)
}

/// The state of a partition, as loaded from its changelog.
pub(crate) struct LoadedState {
    pub(super) stages: Vec<StatefulStage>,
    /// The bytes of the changelog chain that was read.
    pub(super) chain_bytes: usize,
    /// The key mark that was stored with the chain's last write. It says which dedup keys the
    /// partition had at that write.
    pub key_mark: Option<KeyMark>,
}

impl LoadedState {
    /// Restores the state of every stateful bolt from a chain of changelog messages.
    pub async fn load(
        engine: &Engine,
        spout: SpoutId,
        log: &PartitionChangelog,
        chain: WholeChain,
    ) -> Result<Self> {
        let topology = &engine.topology;
        let mut stages = Vec::new();
        for (node, bolt) in topology.stateful() {
            let state = bolt.new_state(&engine.local_state);
            stages.push(StatefulStage::new(
                node,
                stages.len() + 1,
                topology.stages_of_topic_at(node, spout, &log.topic),
                state,
            ));
        }

        let mut key_mark = None;
        let mut unknown_bolts = BTreeSet::new();
        let restore = |name: &str, changes: &[u8]| {
            if let Some(stage) = stages.iter_mut().find(|stage| engine.name(stage.node) == name) {
                stage.state.restore(changes).map_err(|error| error.context(format!("`{name}`")))?;
            } else if name == KEY_MARK_SECTION {
                key_mark = postcard::from_bytes(changes).ok();
            } else {
                unknown_bolts.insert(name.to_owned());
            }
            Ok(())
        };
        let chain_bytes = log.load(chain, restore).await?;
        for name in unknown_bolts {
            tracing::warn!(
                "the changelog has state for `{name}`, but the topology has no such bolt, so that \
                 state will be discarded"
            );
        }
        Ok(Self { stages, chain_bytes, key_mark })
    }
}

/// What the changelog needs before the roots below `end` can settle.
pub(super) struct StateChanges {
    pub end: u64,
    /// Each bolt's changes. Empty if no state has changed.
    pub sections: Sections,
    /// Whether the sections hold the whole state, and so start a new chain.
    pub is_snapshot: bool,
}

/// All stateful bolts of one partition task.
pub(super) struct StatefulStages {
    /// The entry at index `n` starts stage `n + 1`.
    stages: Vec<StatefulStage>,
    /// Set while a snapshot is planned, to the root before which it is taken.
    ///
    /// Bolts run ahead of what is durable, and of one another. So each bolt takes its part when it
    /// reaches this root, and the snapshot is written once all trees below the root are sealed.
    snapshot_root: Option<u64>,
    topic_id: Arc<str>,
    /// Whether the records are replayed dead letters, which a dedup checks against the live keys.
    replays_dead_letters: bool,
}

impl StatefulStages {
    pub fn new(stages: Vec<StatefulStage>, topic_id: Arc<str>, replays_dead_letters: bool) -> Self {
        Self { stages, snapshot_root: None, topic_id, replays_dead_letters }
    }

    /// Lets the bolt that starts `stage` try again.
    pub fn end_backoff(&mut self, stage: usize) {
        self.stages[stage - 1].is_waiting = false;
    }

    /// Lets every bolt process all that is sealed before it. `time` is the partition's time, which
    /// is known if the partition feeds a dedup.
    pub fn advance(
        &mut self,
        time: Option<&PartitionTime>,
        dispatcher: &mut Dispatcher,
        cx: &mut DispatchContext<'_>,
    ) {
        let claims = time.map(|time| ClaimContext {
            topic_id: &self.topic_id,
            time,
            replays_dead_letters: self.replays_dead_letters,
        });
        while !cx.failures.is_halted() {
            for stage in &mut self.stages {
                stage.process_sealed(self.snapshot_root, claims.as_ref(), dispatcher, cx);
            }
            // Tuples that a dedup lets through may give the bolts behind it more to do.
            let mut has_new_verdicts = false;
            for stage in &self.stages {
                has_new_verdicts |=
                    stage.advance_dedup(&self.stages, &self.topic_id, dispatcher, cx);
            }
            if !has_new_verdicts {
                break;
            }
        }
    }

    /// Returns about how many bytes a snapshot of all bolts would have.
    pub fn snapshot_size(&self) -> usize {
        self.stages.iter().map(|stage| stage.state.snapshot_size()).sum()
    }

    /// Plans a snapshot at the furthest root that any bolt has reached, unless one is planned already.
    pub fn plan_snapshot(&mut self, tracker: &TupleTracker, worker: &WorkerView<'_>) {
        if self.snapshot_root.is_some() {
            return;
        }
        let furthest = self.stages.iter().map(|stage| stage.next_root(tracker)).max();
        let root = furthest.unwrap_or(0);
        self.snapshot_root = Some(root);
        for stage in &mut self.stages {
            stage.take_snapshot_part(root, tracker, worker);
        }
    }

    /// Takes the changes of the roots below `sealed`, but not past a planned snapshot. Once that
    /// snapshot is complete, returns the snapshot in place of the changes before it.
    pub fn take_changes(&mut self, sealed: u64, topology: &Topology) -> StateChanges {
        let end = self.snapshot_root.map_or(sealed, |root| root.min(sealed));
        let is_snapshot = self.snapshot_root == Some(end)
            && self.stages.iter().all(|stage| stage.snapshot_part.is_some());
        if is_snapshot {
            self.snapshot_root = None;
        }

        let mut sections = Sections::new();
        for stage in &mut self.stages {
            let changes = stage.unwritten.take_before(end);
            let content = if is_snapshot {
                stage.snapshot_part.take()
            } else if changes.is_empty() {
                None
            } else {
                Some(one_chunk(changes))
            };
            if let Some(content) = content {
                sections.push((topology.nodes[stage.node].name.clone(), content));
            }
        }
        StateChanges { end, sections, is_snapshot }
    }
}

/// One stateful bolt in one partition task.
pub(super) struct StatefulStage {
    node: NodeId,
    /// The stage that the bolt's output starts.
    stage: usize,
    /// The stages in which the bolt's inputs arrive. Empty if the partition does not reach the bolt.
    input_stages: BTreeSet<usize>,
    state: Box<dyn PartitionState>,
    /// The changes to `state` that no write to the changelog has taken yet.
    unwritten: UnwrittenChanges,
    /// The bolt's part of the planned snapshot, once the bolt has reached the snapshot's root.
    snapshot_part: Option<Chunks>,
    /// Whether the bolt waits after a failure. Later roots wait with the failed root.
    is_waiting: bool,
    /// How many outages in a row the bolt has met.
    outages: u32,
}

impl StatefulStage {
    fn new(
        node: NodeId,
        stage: usize,
        input_stages: BTreeSet<usize>,
        state: Box<dyn PartitionState>,
    ) -> Self {
        Self {
            node,
            stage,
            input_stages,
            state,
            unwritten: UnwrittenChanges::default(),
            snapshot_part: None,
            is_waiting: false,
            outages: 0,
        }
    }

    /// Returns the first root that the bolt has not processed.
    fn next_root(&self, tracker: &TupleTracker) -> u64 {
        tracker.stages[self.stage].end()
    }

    /// Takes the bolt's part of the snapshot, if the bolt is exactly at the snapshot's `root`.
    fn take_snapshot_part(&mut self, root: u64, tracker: &TupleTracker, worker: &WorkerView<'_>) {
        if self.snapshot_part.is_none() && self.next_root(tracker) == root {
            match self.state.snapshot() {
                Ok(part) => self.snapshot_part = Some(part),
                Err(error) => worker.stop(error.context(format!("`{}`", worker.name(self.node)))),
            }
        }
    }

    /// Processes the roots that are sealed in all input stages, one block at a time.
    fn process_sealed(
        &mut self,
        snapshot_root: Option<u64>,
        claims: Option<&ClaimContext<'_>>,
        dispatcher: &mut Dispatcher,
        cx: &mut DispatchContext<'_>,
    ) {
        let sealed = self.input_stages.iter().map(|&stage| cx.tracker.stages[stage].seal()).min();
        let sealed = sealed.unwrap_or(cx.tracker.admitted());
        loop {
            let next = self.next_root(cx.tracker);
            let mut end = sealed;
            if let Some(root) = snapshot_root {
                self.take_snapshot_part(root, cx.tracker, &cx.worker);
                // The bolt must not pass the snapshot's root before it has taken its part.
                if self.snapshot_part.is_none() {
                    end = end.min(root);
                }
            }
            if self.is_waiting
                || next >= end
                || cx.failures.is_halted()
                || cx.bolts.is_loading_keys()
            {
                return;
            }
            match self.state.make_room() {
                Ok(()) => self.process_block(next..end, claims, dispatcher, cx),
                Err(disk_is_full) => self.wait_after_outage(&disk_is_full, dispatcher, cx),
            }
        }
    }

    /// Calls the bolt for those of `roots` that are in the first root's block, up to a failure.
    fn process_block(
        &mut self,
        roots: Range<u64>,
        claims: Option<&ClaimContext<'_>>,
        dispatcher: &mut Dispatcher,
        cx: &mut DispatchContext<'_>,
    ) {
        let Self { node, stage, .. } = *self;
        let worker = cx.worker;
        let in_flight = cx.tracker.blocks.containing(roots.start);
        let block = in_flight.block.clone();
        let roots = block.index(roots.start)..block.index(roots.end);
        let inputs = self.inputs(in_flight, roots.clone(), dispatcher, worker.topology);

        let task_id = Some(dispatcher.task_id());
        let working = worker.live.work(node);
        let mut keyless = Vec::new();
        let mut outcome = match (&mut cx.bolts.by_node[node], claims) {
            (PartitionBolt::Stateful(bolt), _) => call_tracker::in_component(node, task_id, || {
                bolt.process_sealed(&inputs, stage, &mut *self.state, &mut self.unwritten)
            }),
            // A dedup emits nothing here. Its tuples go on in `advance_dedup`.
            (PartitionBolt::Dedup(claimer), Some(claims)) => {
                let now_ms = worker.scheduler.wall_ms();
                let claim = || claimer.claim(inputs, claims, now_ms, &mut keyless);
                let failure = call_tracker::in_component(node, task_id, claim);
                cx.tracker.stages[stage].first_withheld = claimer.verdicts.first_undecided_root();
                StatefulOutcome { failure, ..StatefulOutcome::default() }
            }
            // The partition does not reach this bolt, so the trees of its stage are empty.
            _ => return cx.tracker.stages[stage].open_up_to(block.root(roots.end)),
        };
        drop(working);
        if let Some(damage) = self.state.damage() {
            return cx.failures.halt(damage);
        }

        let failure = outcome.failure.take();
        let processed_to = failure.as_ref().map_or(roots.end, |&(root, _)| root);
        cx.tracker.stages[stage].open_up_to(block.root(processed_to));
        self.emit(block.root(roots.start), outcome, dispatcher, cx);
        for (item, error) in keyless {
            let Some(element) = item.element else { continue };
            add(&worker.live.components[node].failures, 1);
            let at = RootAtNode { root: item.root, stage, node };
            reject_element(&block, at, (element, error), true, cx.tracker);
        }

        let Some((root, error)) = failure else {
            dispatcher.dispatch_tick(&block, stage, 0, cx);
            self.outages = 0;
            return cx.executor.outages[node].end();
        };
        if error.is_unavailable() {
            return self.wait_after_outage(&error, dispatcher, cx);
        }
        let at = RootAtNode { root, stage, node };
        match cx.failures.decide(&block, at, error, cx.tracker, &worker) {
            FailureAction::Retry { failures } => {
                self.is_waiting = true;
                dispatcher.send_after_backoff(failures, PartitionEvent::RetryStage { stage }, cx);
            }
            FailureAction::StopWorker => self.is_waiting = true,
            FailureAction::Reject(error) => {
                cx.tracker.stages[stage].open_up_to(block.root(root) + 1);
                dispatcher.reject(&block, at, 0, RejectedRoot::new(error), cx);
            }
        }
    }

    /// Returns the bolt's buffered tuples of `roots`. A gathering bolt, which combines all tuples of
    /// one message, emits even for a message that has no tuples, so its first batch lists the
    /// messages that are neither rejected as a whole nor tombstones.
    fn inputs(
        &self,
        in_flight: &InFlightBlock,
        roots: Range<u32>,
        dispatcher: &Dispatcher,
        topology: &Topology,
    ) -> Vec<Batch> {
        let block = &in_flight.block;
        let is_upstream = |other| topology.is_downstream(self.node, other);
        let mut inputs = in_flight.buffered(self.node, roots.clone(), is_upstream);

        let gathers = topology.nodes[self.node].role() == Some(NodeRole::Gather);
        if gathers && (block.tick.is_none() || !inputs.is_empty()) {
            let rejects = in_flight
                .rejections(roots.clone())
                .filter(|(at, rejected)| is_upstream(at.node) && rejected.is_whole());
            let rejected = BTreeSet::from_iter(rejects.map(|(at, _)| at.root));
            let complete = roots.filter(|root| {
                !rejected.contains(root) && !block.messages[*root as usize].is_tombstone()
            });
            let items = complete.map(|root| Item::new(root, root, 0)).collect();
            inputs.insert(0, dispatcher.message_batch(block, 0, items));
        }
        inputs
    }

    /// Records what the bolt has dropped in the block of `root`, and routes what the bolt has emitted.
    fn emit(
        &self,
        root: u64,
        outcome: StatefulOutcome,
        dispatcher: &mut Dispatcher,
        cx: &mut DispatchContext<'_>,
    ) {
        let node = self.node;
        // Drops are recorded under an input stage. A replay in the bolt's own stage would forget them.
        let stage = self.input_stages.first().copied().unwrap_or(0);
        let in_flight = cx.tracker.blocks.containing(root);
        in_flight.dropped.extend(outcome.dropped.iter().map(|&root| RootAtNode {
            root,
            stage,
            node,
        }));
        in_flight.keep_stateful_output(&outcome.emitted);
        dispatcher.emit(node, outcome.emitted, cx);
    }

    fn wait_after_outage(
        &mut self,
        cause: &Error,
        dispatcher: &Dispatcher,
        cx: &mut DispatchContext<'_>,
    ) {
        cx.executor.outages[self.node].note(cause);
        self.outages = self.outages.saturating_add(1);
        self.is_waiting = true;
        let retry = PartitionEvent::RetryStage { stage: self.stage };
        dispatcher.send_after_backoff(self.outages, retry, cx);
    }

    /// If the bolt is a dedup, emits the tuples that have got their verdicts, and resolves the claims
    /// of finished roots. Returns whether any tuples got their verdicts.
    fn advance_dedup(
        &self,
        all_stages: &[Self],
        topic_id: &str,
        dispatcher: &mut Dispatcher,
        cx: &mut DispatchContext<'_>,
    ) -> bool {
        let Some(claimer) = cx.bolts.claimer(self.node) else { return false };
        let topology = cx.worker.topology;

        // A root is finished when its trees are sealed in the dedup's stage and in all behind it.
        let behind =
            all_stages.iter().filter(|other| topology.is_downstream(other.node, self.node));
        let finished = behind.map(|other| cx.tracker.stages[other.stage].seal()).min().unwrap_or(0);
        finish_roots(self.node, &mut claimer.verdicts, finished, topic_id, cx.tracker, topology);

        let decided = claimer.verdicts.take_decided();
        if decided.is_empty() {
            claimer.resolve();
            return false;
        }
        let step = claimer.context.step(self.stage);
        let first_withheld = claimer.verdicts.first_undecided_root();
        for DecidedBatch { input, passed, dropped } in decided {
            let Some(first) = input.items.first() else { continue };
            let in_flight = cx.tracker.blocks.containing(input.block.root(first.root));
            for item in &dropped {
                let Some(element) = item.element else { continue };
                in_flight
                    .dropped_elements
                    .entry((item.root, self.node))
                    .or_default()
                    .insert(element);
            }
            let outcome = StatefulOutcome {
                emitted: vec![(Port::MAIN, input.pass_through(step, passed))],
                dropped: dropped.iter().map(|item| item.root).collect(),
                failure: None,
            };
            self.emit(input.block.root(first.root), outcome.finish(self.stage), dispatcher, cx);
        }
        cx.tracker.stages[self.stage].first_withheld = first_withheld;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::partition::fixtures::FakeWorker;
    use crate::state::NoState;
    use crate::testing::topologies::spout_only;

    /// Returns two stages. Only the name of their node matters here, so both use the spout's.
    fn two_stages() -> StatefulStages {
        let stage = |stage| StatefulStage::new(0, stage, [0].into(), Box::new(NoState));
        StatefulStages::new(vec![stage(1), stage(2)], "a1".into(), false)
    }

    #[test]
    fn only_the_changes_of_sealed_roots_are_taken() {
        let worker = FakeWorker::new(spout_only());
        let mut stateful = two_stages();
        stateful.stages[0].unwritten.push(3, b"change");

        assert!(stateful.take_changes(3, &worker.topology).sections.is_empty());
        assert_eq!(stateful.take_changes(4, &worker.topology).sections.len(), 1);
        assert!(stateful.take_changes(4, &worker.topology).sections.is_empty());
    }

    #[test]
    fn a_snapshot_waits_until_the_slowest_bolt_reaches_the_root_of_the_fastest() {
        let worker = FakeWorker::new(spout_only());
        let mut stateful = two_stages();
        let mut tracker = TupleTracker::new(3);
        tracker.stages[1].open_up_to(5);
        tracker.stages[2].open_up_to(2);

        stateful.plan_snapshot(&tracker, &worker.view());
        assert!(!stateful.take_changes(2, &worker.topology).is_snapshot);

        tracker.stages[2].open_up_to(5);
        stateful.stages[1].take_snapshot_part(5, &tracker, &worker.view());
        let changes = stateful.take_changes(9, &worker.topology);
        assert!(changes.is_snapshot);
        assert_eq!(changes.end, 5);
        assert_eq!(changes.sections.len(), 2);
    }
}
