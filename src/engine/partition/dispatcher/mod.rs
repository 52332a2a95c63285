//! Routes a partition's tuples from node to node.
//!
//! A batch goes depth first through all basic bolts within one event: [`Dispatcher::emit`] sends it
//! to each subscriber, the subscriber runs, and its output is emitted in turn. A batch ends its way
//! in one of two places:
//!
//! - A buffering node. The tracker keeps the tuples until their roots settle.
//! - A runner, which calls a sink, an async bolt, a manual bolt or a bolt behind a grouping. The
//!   tuples are anchored, and their trees stay open until the runner's report acks them.
//!
//! The [`FailurePolicy`] decides what follows a failure, and the dispatcher carries that out.

use std::ops::Range;
use std::sync::Arc;

use super::anchor_links::AnchorLinks;
use super::bolts::{PartitionBolt, PartitionBolts};
use super::expansion::ExpansionLimiter;
use super::failures::{FailureAction, FailurePolicy};
use super::sink_order::SinkOrder;
use super::stateful::bolt_of_stage;
use super::timers::Timers;
use super::worker_view::WorkerView;
use super::{NodeTask, PartitionEvent, PartitionHandle, PartitionTaskId, RunnerReport};
use crate::api::Flush;
use crate::base::scheduler::backoff;
use crate::base::{Error, call_tracker};
use crate::engine::anchor_link::{AnchorOutcome, MultiAnchoredTuple};
use crate::engine::observe::meters::add;
use crate::engine::runners::executor::ExecutorServices;
use crate::engine::runners::grouped::Work;
use crate::engine::runners::sink::Delivery;
use crate::spi::Rejection;
use crate::topology::grouping::{Grouping, Routes};
use crate::topology::operator::BatchOutcome;
use crate::topology::{Node, NodeKind, SpoutId, Topology};
use crate::tracking::{NodeId, RejectedRoot, RootAtNode, TupleTracker};
use crate::tuple::batch::{Batch, Block, Item};
use crate::tuple::emitted::{Emitted, Port};
use crate::tuple::lineage::Lineage;

/// What the dispatcher borrows from its partition task and executor while it routes tuples.
pub(super) struct DispatchContext<'a> {
    pub bolts: &'a mut PartitionBolts,
    pub tracker: &'a mut TupleTracker,
    pub failures: &'a mut FailurePolicy,
    pub anchor_links: &'a mut AnchorLinks,
    pub timers: &'a mut Timers,
    pub worker: WorkerView<'a>,
    pub executor: &'a mut ExecutorServices,
}

impl DispatchContext<'_> {
    /// Flushes each manual bolt that has received tuples of the partition.
    pub fn flush_manual_bolts(&mut self, flush: &Flush) {
        for &NodeTask { node, task } in &self.timers.manual_bolts {
            match &mut self.bolts.by_node[node] {
                PartitionBolt::Manual(runner) => runner.flush(flush.clone()),
                _ => self.executor.runners.tasks[&node][task].send(Work::Flush(flush.clone())),
            }
        }
    }
}

/// Returns, for each node, whether it gets records of `topic` from `spout`.
pub(super) fn reached_nodes(topology: &Topology, spout: SpoutId, topic: &str) -> Vec<bool> {
    let (spout_node, _) = topology.spouts[spout];
    // Behind a repartition, each tuple has its original topic, which is checked tuple by tuple.
    let is_repartition = topology.repartition_into(spout).is_some();
    let is_reached = |(id, node): (NodeId, &Node)| {
        topology.is_downstream(id, spout_node) && (is_repartition || node.takes_topic(topic))
    };
    topology.nodes.iter().enumerate().map(is_reached).collect()
}

/// Routes the tuples of one partition.
pub(super) struct Dispatcher {
    handle: PartitionHandle,
    spout_node: NodeId,
    /// The sink for the spout's dead letters.
    dead_letter_node: NodeId,
    /// Larger messages are rejected at the spout.
    max_message_size: usize,
    /// For each node, whether it gets records of this partition.
    is_reached: Vec<bool>,
    /// For each node behind a shuffle grouping, the cursor that picks its next task.
    shuffle_cursors: Vec<usize>,
    /// The sinks that delete on tombstones.
    tombstone_sinks: Vec<NodeId>,
    /// The lineage of the spout's messages. Set only if tuples can overtake one another.
    spout_lineage: Option<Arc<Lineage>>,
    sink_order: SinkOrder,
    pub expansion: ExpansionLimiter,
}

impl Dispatcher {
    /// `is_reached` comes from [`reached_nodes`].
    pub fn new(
        handle: PartitionHandle,
        topology: &Topology,
        spout: SpoutId,
        is_reached: Vec<bool>,
        dead_letter_node: NodeId,
        max_message_size: usize,
    ) -> Self {
        let takes_tombstones = |&node: &NodeId| match &topology.nodes[node].kind {
            NodeKind::Sink(sink) | NodeKind::Async(sink) => {
                is_reached[node] && sink.options().tombstones
            }
            _ => false,
        };
        Self {
            spout_node: topology.spouts[spout].0,
            dead_letter_node,
            max_message_size,
            shuffle_cursors: vec![handle.id as usize; is_reached.len()],
            tombstone_sinks: (0..is_reached.len()).filter(takes_tombstones).collect(),
            spout_lineage: topology.can_reorder().then(Arc::default),
            sink_order: SinkOrder::new(topology, spout, &is_reached),
            expansion: ExpansionLimiter::default(),
            is_reached,
            handle,
        }
    }

    pub fn task_id(&self) -> PartitionTaskId {
        self.handle.id
    }

    /// Sends a newly admitted block of messages, or a tick, into the graph.
    pub fn dispatch_block(&mut self, block: &Arc<Block>, cx: &mut DispatchContext<'_>) {
        self.sink_order.add_block(block, cx.tracker.settled());
        if block.tick.is_some() {
            return self.dispatch_tick(block, 0, 0, cx);
        }
        add(&cx.worker.live.components[self.spout_node].received, block.messages.len());
        self.emit_messages(block, 0..block.messages.len() as u32, 0, cx);
    }

    /// Sends a tick to its bolt. Does nothing unless `block` is a tick that travels in `stage`.
    pub fn dispatch_tick(
        &mut self,
        block: &Arc<Block>,
        stage: usize,
        attempt: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        if let Some(tick) = block.tick
            && cx.timers.ticks_in_stage(tick.node, stage)
        {
            let batch =
                self.message_batch(block, stage, vec![Item { root: 0, record: 0, attempt }]);
            self.route_to_node(tick.node, batch, cx);
        }
    }

    /// Returns a batch whose records are the block's own messages.
    pub fn message_batch(&self, block: &Arc<Block>, stage: usize, items: Vec<Item>) -> Batch {
        let records = block.visible_messages().clone();
        let lineage = self.spout_lineage.clone();
        Batch { block: block.clone(), stage, records, items, lineage, charge: None }
    }

    /// Emits messages as the spout's output. Oversized messages are rejected instead, and tombstones
    /// go straight to the sinks that delete.
    fn emit_messages(
        &mut self,
        block: &Arc<Block>,
        roots: Range<u32>,
        attempt: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        let spout = self.spout_node;
        // Rejecting a repartitioned message here would leave a hole in its producer's sequence.
        let max_size = if block.origins.is_some() { usize::MAX } else { self.max_message_size };
        let message = |item: &Item| &block.messages[item.root as usize];
        let is_oversized = |item: &mut Item| message(item).size() > max_size;
        let skips_bolts =
            |item: &mut Item| message(item).is_tombstone() || message(item).size() > max_size;

        let mut items = Vec::from_iter(roots.map(|root| Item { root, record: root, attempt }));
        let mut skipped = Vec::from_iter(items.extract_if(.., skips_bolts));
        let batch = self.message_batch(block, 0, items);

        for item in skipped.extract_if(.., is_oversized) {
            let size = message(&item).size();
            let error = Error::reject(format!(
                "the message has {size} bytes, and `worker.max_message_size` is {max_size}"
            ));
            self.fail(spout, &batch, item, error, cx);
        }

        let tombstones = skipped;
        if !tombstones.is_empty() {
            cx.tracker.note_dropped(spout, &batch, &tombstones);
            for sink in self.tombstone_sinks.clone() {
                let mut deletes = batch.select(tombstones.clone());
                retain_replay_routes(spout, sink, &mut deletes, &cx.worker);
                self.deliver(sink, deletes, true, cx);
            }
        }
        self.emit(spout, vec![(Port::MAIN, batch)], cx);
    }

    /// Sends each output of the node `from` to all its subscribers.
    pub fn emit(&mut self, from: NodeId, emitted: Emitted, cx: &mut DispatchContext<'_>) {
        let worker = cx.worker;
        let outputs = &worker.topology.nodes[from].outputs;
        for (port, batch) in emitted {
            let index = outputs.iter().position(|output| output.port == port);
            if let Some(index) = index {
                add(&worker.live.components[from].emitted[index], batch.items.len());
            }
            worker.taps.offer((from, port), &batch);
            if let Some(probe) = worker.probe {
                probe.observe(from, port, &batch);
            }

            let Some(index) = index else {
                let error = unconnected_output(port);
                for &item in &batch.items {
                    self.fail(from, &batch, item, error.clone(), cx);
                }
                continue;
            };
            let subscribers = &outputs[index].subscribers;
            if subscribers.is_empty() {
                cx.tracker.note_dropped(from, &batch, &batch.items);
                continue;
            }
            let copies = std::iter::repeat_n(batch, subscribers.len());
            for (&node, mut batch) in subscribers.iter().zip(copies) {
                retain_replay_routes(from, node, &mut batch, &worker);
                self.route_to_node(node, batch, cx);
            }
        }
    }

    /// Removes the tuples that must not reach a node, and sends the rest to the node's tasks.
    fn route_to_node(&mut self, id: NodeId, mut batch: Batch, cx: &mut DispatchContext<'_>) {
        if !self.is_reached[id] {
            return cx.tracker.note_dropped(id, &batch, &batch.items);
        }
        let worker = cx.worker;
        let node = &worker.topology.nodes[id];

        // An earlier branch may have failed some of these roots.
        cx.tracker.retain_live(&mut batch);
        if batch.block.origins.is_some() && node.is_sink() {
            let other_topics = extract_other_topics(node, &mut batch);
            cx.tracker.note_dropped(id, &batch, &other_topics);
        }
        add(&worker.live.components[id].received, batch.items.len());
        if node.is_sink() || node.encodes() {
            worker.taps.offer((id, Port::MAIN), &batch);
        }

        let mut failed = cx.failures.quarantined_tuples(id, &batch);
        if let Some(probe) = worker.probe {
            failed.extend(probe.inject_failures(id, &batch));
        }
        for (item, error) in failed {
            self.fail(id, &batch, item, error, cx);
            let trees = &mut cx.tracker.stages[batch.stage];
            batch.items.retain(|other| {
                *other != item && trees.is_live(batch.block.root(other.root), other.attempt)
            });
        }

        match &node.grouping {
            _ if batch.items.is_empty() => {}
            None => self.route_to_task(NodeTask { node: id, task: 0 }, batch, 0, cx),
            Some(grouping) => self.route_by_grouping(id, grouping, &batch, cx),
        }
    }

    /// Splits a batch among the tasks of a bolt behind a grouping. Every task gets the bolt's ticks.
    fn route_by_grouping(
        &mut self,
        node: NodeId,
        grouping: &Grouping,
        batch: &Batch,
        cx: &mut DispatchContext<'_>,
    ) {
        let Routes { by_task, dropped, failed } = if batch.is_tick_for(node) {
            Routes { by_task: vec![batch.items.clone(); grouping.tasks], ..Routes::default() }
        } else {
            grouping.route(batch, &mut self.shuffle_cursors[node])
        };
        for (task, items) in by_task.into_iter().enumerate() {
            if !items.is_empty() {
                self.route_to_task(NodeTask { node, task }, batch.select(items), 0, cx);
            }
        }
        let unrouted = BatchOutcome { dropped, failed, ..BatchOutcome::default() };
        self.handle_outcome(NodeTask { node, task: 0 }, batch, unrouted, 0, cx);
    }

    /// Runs a batch in one task of a node, buffers it there, or sends it to the task's runner.
    /// `outages` counts how many outages in a row these tuples have met in that task.
    fn route_to_task(
        &mut self,
        target: NodeTask,
        batch: Batch,
        outages: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        let NodeTask { node, task } = target;
        if matches!(cx.worker.topology.nodes[node].kind, NodeKind::Manual(_)) {
            cx.timers.note_sent_to_manual_bolt(target, cx.worker.scheduler.now());
        }
        match &mut cx.bolts.by_node[node] {
            PartitionBolt::Basic(_) => match self.expansion.must_wait(&batch) {
                true => self.expansion.postpone(target, batch, cx.tracker),
                false => self.run_basic_bolt(target, &batch, outages, cx),
            },
            PartitionBolt::Stateful(_) | PartitionBolt::Dedup(_) => cx.tracker.buffer(node, batch),
            PartitionBolt::Manual(runner) => {
                runner.process(self.handle.clone(), batch.clone());
                cx.tracker.anchor(&batch);
            }
            PartitionBolt::None => match cx.executor.runners.tasks.get(&node) {
                Some(tasks) => {
                    cx.tracker.anchor(&batch);
                    let _queued = cx.worker.live.queue(node, batch.items.len());
                    let partition = self.handle.clone();
                    tasks[task].send(Work::Tuples { partition, batch, outages, _queued });
                }
                None => self.deliver(node, batch, false, cx),
            },
        }
    }

    fn run_basic_bolt(
        &mut self,
        target: NodeTask,
        batch: &Batch,
        outages: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        let node = target.node;
        let PartitionBolt::Basic(bolt) = &mut cx.bolts.by_node[node] else { return };
        let max_output_bytes = self.expansion.max_bytes_per_run();

        let working = cx.worker.live.work(node);
        let run = || bolt.run(batch, max_output_bytes);
        let outcome = call_tracker::in_component(node, Some(self.handle.id), run);
        drop(working);

        if outcome.waiting.is_none() {
            cx.executor.outages[node].end();
        }
        self.handle_outcome(target, batch, outcome, outages, cx);
    }

    /// Acts on what a node did with its tuples. The items in `outcome` refer to `input`'s records.
    fn handle_outcome(
        &mut self,
        target: NodeTask,
        input: &Batch,
        mut outcome: BatchOutcome,
        outages: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        let node = target.node;
        self.expansion.charge(&mut outcome);
        let BatchOutcome { mut emitted, dropped, failed, waiting, unprocessed, .. } = outcome;
        if !unprocessed.is_empty() {
            self.expansion.postpone(target, input.select(unprocessed), cx.tracker);
        }
        cx.tracker.note_dropped(node, input, &dropped);

        if let Some((items, cause)) = waiting {
            cx.executor.outages[node].note(&cause);
            let has_progressed = items.len() < input.items.len();
            let outages = if has_progressed { 1 } else { outages.saturating_add(1) };
            let batch = input.select(items);
            cx.tracker.anchor(&batch);
            self.send_after_backoff(
                outages,
                PartitionEvent::RetryTuples { target, batch, outages },
                cx,
            );
        }

        // An encoder's output is buffered before the failures are handled, because a failure must
        // also discard what its root has just encoded.
        if cx.worker.topology.nodes.get(node).is_some_and(Node::encodes) {
            for (_, encoded) in emitted.drain(..) {
                cx.tracker.buffer(node, encoded);
            }
        }
        for (item, error) in failed {
            self.fail(node, input, item, error, cx);
        }
        if !emitted.is_empty() {
            self.emit(node, emitted, cx);
        }
    }

    /// Anchors tuples, and sends them to a sink, an async bolt or the dead letters. If the sink needs
    /// its tuples in order, they wait for [`finish_event`](Self::finish_event).
    fn deliver(
        &mut self,
        sink: NodeId,
        batch: Batch,
        tombstones: bool,
        cx: &mut DispatchContext<'_>,
    ) {
        cx.tracker.anchor(&batch);
        if let Some(batch) = self.sink_order.hold_if_ordered(sink, batch, cx.tracker) {
            self.send_to_sink(sink, batch, tombstones, cx);
        }
    }

    /// Sends tuples that are anchored already to a sink's runner.
    fn send_to_sink(&self, sink: NodeId, batch: Batch, tombstones: bool, cx: &DispatchContext<'_>) {
        cx.executor.runners.sinks[&sink].send(Delivery {
            _queued: cx.worker.live.queue(sink, batch.items.len()),
            partition: self.handle.clone(),
            batch,
            tombstones,
        });
    }

    /// Acts on a runner's report, and acks the tuples that it covers.
    pub fn handle_report(&mut self, report: RunnerReport, cx: &mut DispatchContext<'_>) {
        let RunnerReport { node, task, mut done, outcome, outages, tombstones } = report;
        if outcome.waiting.is_none() && outcome.failed.is_empty() {
            cx.executor.outages[node].end();
        }
        let mut failed = done.select(outcome.failed.iter().map(|&(item, _)| item).collect());
        self.handle_outcome(NodeTask { node, task }, &done, outcome, outages, cx);
        cx.tracker.ack(&mut failed);
        cx.tracker.ack(&mut done);

        if node == self.dead_letter_node {
            note_durable_dead_letters(&done, cx.tracker);
        } else if cx.worker.topology.nodes[node].is_sink() && !tombstones {
            if let Some(probe) = cx.worker.probe {
                probe.observe(node, Port::MAIN, &done);
            }
            cx.tracker.buffer(node, done);
        }
    }

    /// Runs the tuples that waited for memory, as far as there is room.
    pub fn resume_postponed(&mut self, cx: &mut DispatchContext<'_>) {
        while !cx.failures.is_halted()
            && let Some((target, batch)) = self.expansion.take_resumable(cx.tracker)
        {
            self.run_basic_bolt(target, &batch, 0, cx);
        }
    }

    /// Sends the tuples whose turn at an ordered sink has come, and arranges to be woken when memory
    /// is freed. Call this last for each event, when every tuple in flight is anchored.
    pub fn finish_event(&mut self, cx: &mut DispatchContext<'_>) {
        for (sink, mut batch) in self.sink_order.release(cx.tracker) {
            cx.tracker.retain_live(&mut batch);
            if !batch.items.is_empty() {
                let tombstones = batch.has_tombstones();
                self.send_to_sink(sink, batch, tombstones, cx);
            }
        }
        self.expansion.wake_when_resumable(&self.handle);
    }

    /// Does what the failure policy decides for one failed tuple of `batch`.
    fn fail(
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
        // The tuple may have emitted, so it cannot be tried again in place. Its root is replayed,
        // but an outage does not count against the root's retries.
        if error.is_unavailable() {
            cx.executor.outages[node].note(&error);
            return self.fail_tree(batch, item, Some(item.attempt.saturating_add(1)), cx);
        }

        let at = RootAtNode { root: item.root, stage: batch.stage, node };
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
    fn fail_tree(
        &self,
        batch: &Batch,
        item: Item,
        failures: Option<u32>,
        cx: &mut DispatchContext<'_>,
    ) {
        let Some(attempt) = cx.tracker.fail(batch, item) else { return };
        let stage = batch.stage;
        let root = batch.block.root(item.root);
        cx.anchor_links.fail_followers(stage, root, failures.unwrap_or(u32::MAX));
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

    /// Emits tuples with several roots in the tree of the earliest, which is a root of this task.
    pub fn emit_multi_anchored(
        &mut self,
        tuples: MultiAnchoredTuple,
        cx: &mut DispatchContext<'_>,
    ) {
        let port = tuples.port;
        if let Some((leader, batch)) = cx.anchor_links.lead(tuples, cx.tracker) {
            self.emit(leader.bolt, vec![(port, batch)], cx);
            leader.release(AnchorOutcome::Leader);
        }
    }

    /// Applies the outcome of a multi-anchored tuple to one of its anchors, and acks that anchor.
    pub fn handle_released_link(
        &mut self,
        mut anchor: Batch,
        bolt: NodeId,
        outcome: AnchorOutcome,
        cx: &mut DispatchContext<'_>,
    ) {
        let item = anchor.items[0];
        if !cx.tracker.is_live(&anchor, item) {
            return;
        }
        match outcome {
            AnchorOutcome::Leader => {}
            // The output counts for the leader, so the ledger lists this root as dropped by the bolt.
            AnchorOutcome::Succeeded => cx.tracker.note_dropped(bolt, &anchor, &[item]),
            AnchorOutcome::Replay { failures } => self.fail_tree(&anchor, item, Some(failures), cx),
            AnchorOutcome::Rejected(node, error) => {
                let at = RootAtNode { root: item.root, stage: anchor.stage, node };
                let rejected = RejectedRoot { anchored_by: Some(bolt), ..RejectedRoot::new(error) };
                self.reject(&anchor.block, at, item.attempt, rejected, cx);
            }
        }
        cx.tracker.ack(&mut anchor);
    }
}

/// In a replay, removes the tuples that should not go from `from` to `to`, such as those that a sink
/// has already.
fn retain_replay_routes(from: NodeId, to: NodeId, batch: &mut Batch, worker: &WorkerView<'_>) {
    if let Some(hooks) = &worker.context.replay_hooks {
        batch.items.retain(|item| hooks.routes(from, to, batch.block.partition_offset(item.root)));
    }
}

/// Removes and returns the repartitioned tuples whose original topic `sink` does not take.
fn extract_other_topics(sink: &Node, batch: &mut Batch) -> Vec<Item> {
    // Neighbouring tuples usually share a topic, so the sink's last answer is reused.
    let mut last_answer: Option<(&Arc<str>, bool)> = None;
    let is_of_other_topic = |item: &mut Item| {
        let (topic, _) = batch.block.origin_of(item.root);
        let is_taken = match last_answer {
            Some((last_topic, is_taken)) if Arc::ptr_eq(last_topic, topic) => is_taken,
            _ => sink.takes_topic(topic),
        };
        last_answer = Some((topic, is_taken));
        !is_taken
    };
    batch.items.extract_if(.., is_of_other_topic).collect()
}

/// Remembers acked dead letters, so that a replay of their roots does not write them again.
fn note_durable_dead_letters(acked: &Batch, tracker: &mut TupleTracker) {
    for item in &acked.items {
        let rejection = &acked.records::<Vec<Rejection>>()[item.record as usize];
        let at = RootAtNode { root: item.root, stage: acked.stage, node: rejection.node };
        let in_flight = tracker.blocks.containing(acked.block.root(item.root));
        in_flight.durable_dead_letters.entry(at).or_default().insert(rejection.error.to_string());
    }
}

fn unconnected_output(port: Port) -> Error {
    Error::fatal(format!(
        "nothing takes its output {:?}, with that type. Add `.output(..)` to the bolt's stream, \
         and end that in `.sink` or `.discard`",
        port.name
    ))
}

#[cfg(test)]
mod tests;
