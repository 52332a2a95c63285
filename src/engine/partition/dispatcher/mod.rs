//! Routes a partition's tuples from node to node.
//!
//! The partition task owns the dispatcher. Unless a batch has to wait for memory or for the end of an
//! outage, it goes depth first through the basic bolts within one event: [`Dispatcher::emit`] sends
//! it to each subscriber, the subscriber runs, and its output is emitted in turn. A batch ends its
//! way in one of two places:
//!
//! - A buffering node: a file sink, a stateful bolt or a repartition. The tracker keeps the tuples
//!   until their roots settle. [`crate::tracking`] explains roots, trees, stages and *settled*.
//! - A runner, which calls a sink, an async bolt, a manual bolt or a bolt behind a grouping. The
//!   tuples are *anchored*, which keeps their trees open until the runner's report acks them.
//!
//! This file has the whole way of a plain record. The other cases are in:
//!
//! - `replays`: replays, rejects and further tries, as the [`FailurePolicy`] decides.
//! - `elements`: failures of single elements of a message.
//! - `anchors`: tuples that are anchored to several roots.
//! - `groupings`: bolts that run as several tasks.
//! - `filters`: nodes that take only some of the tuples.
//! - `skipped_messages`: oversized messages and tombstones.
//! - `change_tombstones`: the tombstones of a change stream that a table applies.

mod anchors;
mod change_tombstones;
mod elements;
mod filters;
mod groupings;
mod replays;
mod skipped_messages;

use std::ops::Range;
use std::sync::Arc;

use self::change_tombstones::ChangeTombstones;
pub(super) use self::filters::reached_nodes;
use self::filters::retain_replay_routes;
use self::replays::note_durable_dead_letters;
use super::anchor_links::AnchorLinks;
use super::bolts::{PartitionBolt, PartitionBolts};
use super::expansion::ExpansionLimiter;
use super::failures::FailurePolicy;
use super::sink_order::SinkOrder;
use super::timers::Timers;
use super::worker_view::WorkerView;
use super::{NodeTask, PartitionEvent, PartitionHandle, PartitionTaskId, RunnerReport};
use crate::api::Flush;
use crate::base::{Error, call_tracker};
use crate::engine::observe::meters::add;
use crate::engine::runners::executor::ExecutorServices;
use crate::engine::runners::grouped::Work;
use crate::engine::runners::sink::Delivery;
use crate::repartition::extract_other_topics;
use crate::topology::operator::BatchOutcome;
use crate::topology::{Node, NodeKind, SpoutId, Topology};
use crate::tracking::{NodeId, TupleTracker};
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
    /// For each node, whether it is a step for other topics, which this partition's records go around.
    is_skipped: Vec<bool>,
    /// For each node behind a shuffle grouping, the cursor that picks its next task.
    shuffle_cursors: Vec<usize>,
    /// The sinks that delete on tombstones.
    tombstone_sinks: Vec<NodeId>,
    /// Whether a tombstone has been emitted to the bolts, as those of an archived topic are.
    has_emitted_tombstones: bool,
    change_tombstones: ChangeTombstones,
    /// The lineage of the spout's messages. Set only if tuples can overtake one another.
    spout_lineage: Option<Arc<Lineage>>,
    sink_order: SinkOrder,
    pub expansion: ExpansionLimiter,
}

impl Dispatcher {
    pub fn new(
        handle: PartitionHandle,
        topology: &Topology,
        spout: SpoutId,
        topic: &str,
        dead_letter_node: NodeId,
        max_message_size: usize,
    ) -> Self {
        let is_reached = reached_nodes(topology, spout, topic);
        let change_tombstones = ChangeTombstones::new(topology, topic, &is_reached);
        let takes_tombstones = |&node: &NodeId| match &topology.nodes[node].kind {
            NodeKind::Sink(sink) | NodeKind::Async(sink) => {
                is_reached[node] && sink.options().tombstones && !change_tombstones.reach(node)
            }
            _ => false,
        };
        Self {
            spout_node: topology.spouts[spout].0,
            dead_letter_node,
            max_message_size,
            shuffle_cursors: vec![handle.id as usize; is_reached.len()],
            tombstone_sinks: (0..is_reached.len()).filter(takes_tombstones).collect(),
            has_emitted_tombstones: false,
            change_tombstones,
            spout_lineage: topology.can_reorder().then(Arc::default),
            sink_order: SinkOrder::new(topology, spout, topic, &is_reached),
            is_skipped: topology.nodes.iter().map(|node| node.is_skipped_by(topic)).collect(),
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

    /// Sends a tick to its bolt. `attempt` is 0 unless the tick's tree is replayed. Does nothing
    /// unless `block` is a tick that travels in `stage`.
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
            let batch = self.message_batch(block, stage, vec![Item::new(0, 0, attempt)]);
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
    /// go straight to the sinks that delete. Those of an archived topic or a change stream may be emitted too.
    fn emit_messages(
        &mut self,
        block: &Arc<Block>,
        roots: Range<u32>,
        attempt: u32,
        cx: &mut DispatchContext<'_>,
    ) {
        let max_size = self.max_size_in(block);
        let skips_bolts = |item: &mut Item| {
            let message = &block.messages[item.root as usize];
            message.is_tombstone() || message.size() > max_size
        };
        let mut items = Vec::from_iter(roots.map(|root| Item::new(root, root, attempt)));
        let mut skipped = Vec::from_iter(items.extract_if(.., skips_bolts));
        let mut batch = self.message_batch(block, 0, items);

        if !skipped.is_empty() {
            self.reject_oversized(&batch, &mut skipped, cx);
            self.deliver_tombstones(&mut batch, skipped, cx);
        }
        self.emit(self.spout_node, vec![(Port::MAIN, batch)], cx);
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
            worker.taps.offer((from, port), &batch, worker.scheduler);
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
        if self.is_skipped[id] {
            return self.route_around(id, batch, cx);
        }
        if !self.is_reached[id] {
            return cx.tracker.note_dropped(id, &batch, &batch.items);
        }
        let worker = cx.worker;
        let node = &worker.topology.nodes[id];

        // An earlier branch may have failed some of these roots.
        cx.tracker.retain_live(&mut batch);
        self.change_tombstones.remove_unwanted(id, &mut batch);
        if batch.block.origins.is_some() && node.is_sink() {
            let other_topics = extract_other_topics(node, &mut batch);
            cx.tracker.note_dropped(id, &batch, &other_topics);
        }
        add(&worker.live.components[id].received, batch.items.len());
        if node.is_sink() || node.encodes() {
            worker.taps.offer((id, Port::MAIN), &batch, worker.scheduler);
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
                None => self.deliver_records(node, batch, cx),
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
        // The operator catches a panic of the bolt, and lists it as a failure in the outcome.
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
        let rejected_elements = outcome.rejected_elements;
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
        for (item, error) in rejected_elements.into_iter().chain(failed) {
            self.fail(node, input, item, error, cx);
        }
        if !emitted.is_empty() {
            self.emit(node, emitted, cx);
        }
    }

    /// Anchors tuples, and sends them to a sink, an async bolt or the dead letters. With
    /// `tombstones`, the sink deletes instead of writing. If the sink needs its tuples in order, they
    /// wait for [`finish_event`](Self::finish_event).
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
        } else if cx.worker.topology.nodes[node].is_sink() {
            if !tombstones && let Some(probe) = cx.worker.probe {
                probe.observe(node, Port::MAIN, &done);
            }
            // What a sink has acked is kept until it settles, so that the commit can list it as
            // written.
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

    /// Sends the dead letters of elements and the tuples whose turn at an ordered sink has come, and
    /// arranges to be woken when memory is freed. Call this last for each event, when every tuple in
    /// flight is anchored.
    pub fn finish_event(&mut self, cx: &mut DispatchContext<'_>) {
        self.send_element_dead_letters(cx);
        for (sink, mut batch) in self.sink_order.release(cx.tracker) {
            cx.tracker.retain_live(&mut batch);
            if !batch.items.is_empty() {
                let tombstones = batch.has_tombstones();
                self.send_to_sink(sink, batch, tombstones, cx);
            }
        }
        self.expansion.wake_when_resumable(&self.handle);
    }
}

fn unconnected_output(port: Port) -> Error {
    Error::fatal(format!(
        "the bolt emitted to the output {:?}, but no stream takes an output with that name and \
         record type. Add `.output(..)` to the bolt's stream, and end the new stream in `.sink` or \
         `.discard`",
        port.name
    ))
}

#[cfg(test)]
mod tests;
