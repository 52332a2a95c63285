//! Tuples on their way down the graph: routing, and acks.

use std::ops::Range;
use std::sync::Arc;

use super::{BoltInstance, PartitionEvent, PartitionTask, RunnerReport};
use crate::base::scheduler::backoff;
use crate::base::{Error, call_tracker};
use crate::engine::Engine;
use crate::engine::observe::meters::add;
use crate::engine::runners::executor::ExecutorContext;
use crate::engine::runners::grouped::Work;
use crate::engine::runners::sink::Delivery;
use crate::spi::Rejection;
use crate::topology::grouping::{Grouping, Routes};
use crate::topology::operator::BatchOutcome;
use crate::topology::{Node, NodeKind};
use crate::tracking::{Mark, NodeId};
use crate::tuple::batch::{Batch, Block, Item};
use crate::tuple::emitted::{Emitted, Port};

/// A node, and one of its tasks.
pub(super) type Stop = (NodeId, usize);

impl PartitionTask {
    pub(super) fn admit(&mut self, mut block: Block, workshop: &mut ExecutorContext) {
        block.first_root = self.trees[0].end();
        let block = Arc::new(block);
        self.roots.push(block.clone());
        self.sink_order.add_block(&block, self.settled);
        self.trees[0].plant_to(block.end_root());
        if block.tick.is_some() {
            return self.start_tick(&block, 0, 0, workshop);
        }
        let engine = &workshop.engine;
        let count = block.messages.len();
        engine.progress.admit(if block.origins.is_some() { 0 } else { count });
        add(&engine.live.components[engine.topology.spouts[self.spout].0].received, count);
        self.rhythm.note(&block);
        self.observe_time(&block, engine);
        self.spout(&block, 0..block.messages.len() as u32, 0, workshop);
    }

    pub(super) fn messages(&self, block: &Arc<Block>, stage: usize, items: Vec<Item>) -> Batch {
        let records = block.visible_messages().clone();
        let lineage = self.lineage.clone();
        Batch { block: block.clone(), stage, records, items, lineage, charge: None }
    }

    pub(super) fn spout(
        &mut self,
        block: &Arc<Block>,
        roots: Range<u32>,
        attempt: u32,
        workshop: &mut ExecutorContext,
    ) {
        let engine = workshop.engine.clone();
        let message = |item: &Item| &block.messages[item.root as usize];
        // To reject a repartitioned message before its gate would leave its turn out.
        let largest =
            if block.origins.is_some() { usize::MAX } else { engine.options.max_message_size };
        let spout = engine.topology.spouts[self.spout].0;
        let mut items = Vec::from_iter(roots.map(|root| Item { root, record: root, attempt }));
        let is_odd =
            |item: &mut Item| message(item).is_tombstone() || message(item).size() > largest;
        let mut rest = Vec::from_iter(items.extract_if(.., is_odd));
        let batch = self.messages(block, 0, items);
        for item in rest.extract_if(.., |item| message(item).size() > largest) {
            let size = message(&item).size();
            let why =
                format!("the message has {size} bytes, and `worker.max_message_size` is {largest}");
            self.fail(spout, &batch, item, Error::reject(why), workshop);
        }
        if !rest.is_empty() {
            self.note_dropped(spout, &batch, &rest);
            for node in self.tombstone_sinks.clone() {
                let mut tombstones = batch.select(rest.clone());
                keep_routed(&engine, spout, node, &mut tombstones);
                self.deliver(node, tombstones, true, workshop);
            }
        }
        self.pass_on(spout, vec![(Port::MAIN, batch)], workshop);
    }

    /// Gives each output of a node to all that take it.
    pub(super) fn pass_on(
        &mut self,
        from: NodeId,
        emitted: Emitted,
        workshop: &mut ExecutorContext,
    ) {
        let engine = workshop.engine.clone();
        for (port, batch) in emitted {
            let outputs = &engine.topology.nodes[from].outputs;
            let index = outputs.iter().position(|outlet| outlet.port == port);
            index.inspect(|&index| {
                add(&engine.live.components[from].emitted[index], batch.items.len())
            });
            engine.progress.taps.offer((from, port), &batch);
            engine.probe.iter().for_each(|probe| probe.see(from, port, &batch));
            match index.map(|index| &outputs[index]) {
                None => self.fail_all(from, &batch, &untaken(port), workshop),
                Some(outlet) if outlet.subscribers.is_empty() => {
                    self.note_dropped(from, &batch, &batch.items);
                }
                Some(outlet) => {
                    let copies = std::iter::repeat_n(batch, outlet.subscribers.len());
                    for (&node, mut batch) in outlet.subscribers.iter().zip(copies) {
                        keep_routed(&engine, from, node, &mut batch);
                        self.enter(node, batch, workshop);
                    }
                }
            }
        }
    }

    pub(super) fn enter(&mut self, node: NodeId, mut batch: Batch, workshop: &mut ExecutorContext) {
        let engine = workshop.engine.clone();
        if !self.takes[node] {
            return self.note_dropped(node, &batch, &batch.items);
        }
        // An earlier branch may have failed some of these roots.
        self.keep_live(&mut batch);
        if batch.block.origins.is_some() && engine.topology.nodes[node].is_sink() {
            self.keep_taken(node, &mut batch, &engine);
        }
        add(&engine.live.components[node].received, batch.items.len());
        if engine.topology.nodes[node].is_sink() || engine.topology.nodes[node].encodes() {
            engine.progress.taps.offer((node, Port::MAIN), &batch);
        }
        let sabotaged = engine.probe.iter().flat_map(|probe| probe.sabotage(node, &batch));
        for (item, error) in Vec::from_iter(self.condemned(node, &batch).chain(sabotaged)) {
            self.fail(node, &batch, item, error, workshop);
            let trees = &mut self.trees[batch.stage];
            batch
                .items
                .retain(|i| *i != item && trees.is_live(batch.block.root(i.root), i.attempt));
        }
        match &engine.topology.nodes[node].grouping {
            _ if batch.items.is_empty() => {}
            None => self.visit((node, 0), batch, 0, workshop),
            Some(grouping) => self.share(node, grouping, &batch, workshop),
        }
    }

    fn share(
        &mut self,
        node: NodeId,
        grouping: &Grouping,
        batch: &Batch,
        workshop: &mut ExecutorContext,
    ) {
        let Routes { by_task, dropped, failed } = match batch.is_tick_for(node) {
            true => {
                Routes { by_task: vec![batch.items.clone(); grouping.tasks], ..Routes::default() }
            }
            false => grouping.route(batch, &mut self.shuffled[node]),
        };
        for (task, items) in by_task.into_iter().enumerate().filter(|(_, items)| !items.is_empty())
        {
            self.visit((node, task), batch.select(items), 0, workshop);
        }
        self.digest(
            (node, 0),
            batch,
            BatchOutcome { dropped, failed, ..BatchOutcome::default() },
            0,
            workshop,
        );
    }

    /// `outages` counts those that these tuples have met there.
    fn visit(&mut self, stop: Stop, batch: Batch, outages: u32, workshop: &mut ExecutorContext) {
        let (node, task) = stop;
        if matches!(workshop.engine.topology.nodes[node].kind, NodeKind::Manual(_)) {
            self.rhythm.note_given(stop, &workshop.engine);
        }
        match &mut self.instances[node] {
            BoltInstance::Basic(_) => match self.expansion.must_wait(&batch) {
                true => self.postpone(stop, batch),
                false => self.run_basic(stop, &batch, outages, workshop),
            },
            BoltInstance::Stateful(_) | BoltInstance::Dedup(_) => self.hold(node, batch),
            BoltInstance::Manual(desk) => {
                desk.take(self.link.clone(), batch.clone());
                self.anchor(&batch);
            }
            BoltInstance::None => match workshop.runners.tasks.get(&node) {
                Some(tasks) => {
                    self.anchor(&batch);
                    let queued = workshop.engine.live.queue(node, batch.items.len());
                    tasks[task].send(Work::Tuples {
                        lane: self.link.clone(),
                        batch,
                        outages,
                        _queued: queued,
                    });
                }
                None => self.deliver(node, batch, false, workshop),
            },
        }
    }

    pub(super) fn run_basic(
        &mut self,
        stop: Stop,
        batch: &Batch,
        outages: u32,
        workshop: &mut ExecutorContext,
    ) {
        let (node, _) = stop;
        let BoltInstance::Basic(bolt) = &mut self.instances[node] else { return };
        let most_bytes = self.expansion.most_at_once();
        let working = workshop.engine.live.work(node);
        let outcome =
            call_tracker::in_component(node, Some(self.link.id), || bolt.run(batch, most_bytes));
        drop(working);
        if outcome.waiting.is_none() {
            workshop.outages[node].end();
        }
        self.digest(stop, batch, outcome, outages, workshop);
    }

    /// Acts on what a node made of tuples like those of `input`.
    fn digest(
        &mut self,
        stop: Stop,
        input: &Batch,
        mut outcome: BatchOutcome,
        outages: u32,
        workshop: &mut ExecutorContext,
    ) {
        self.expansion.charge(&mut outcome);
        let (node, task) = stop;
        let BatchOutcome { mut emitted, dropped, failed, waiting, unprocessed, .. } = outcome;
        if !unprocessed.is_empty() {
            self.postpone(stop, input.select(unprocessed));
        }
        self.note_dropped(node, input, &dropped);
        if let Some((items, cause)) = waiting {
            workshop.outages[node].note(&cause);
            let outages =
                if items.len() < input.items.len() { 1 } else { outages.saturating_add(1) };
            let batch = input.select(items);
            self.anchor(&batch);
            workshop.park(
                backoff(outages),
                self.id(),
                PartitionEvent::Resume { node, task, batch, outages },
            );
        }
        // Before the failures, which must also clear away what is held here.
        if workshop.engine.topology.nodes.get(node).is_some_and(Node::encodes) {
            emitted.drain(..).for_each(|(_, lines)| self.hold(node, lines));
        }
        for (item, error) in failed {
            self.fail(node, input, item, error, workshop);
        }
        if !emitted.is_empty() {
            self.pass_on(node, emitted, workshop);
        }
    }

    pub(super) fn keep_live(&mut self, batch: &mut Batch) {
        let trees = &mut self.trees[batch.stage];
        let root = |item: &Item| batch.block.root(item.root);
        if !batch.items.first().is_some_and(|first| trees.are_all_live_from(root(first))) {
            batch.items.retain(|item| trees.is_live(root(item), item.attempt));
        }
    }

    fn keep_taken(&mut self, sink: NodeId, batch: &mut Batch, engine: &Engine) {
        let mut last: Option<(&Arc<str>, bool)> = None;
        let others = Vec::from_iter(batch.items.extract_if(.., |item| {
            let (topic, _) = batch.block.origin_of(item.root);
            last.take_if(|(known, _)| !Arc::ptr_eq(known, topic));
            !last.get_or_insert_with(|| (topic, engine.topology.nodes[sink].takes_topic(topic))).1
        }));
        self.note_dropped(sink, batch, &others);
    }

    fn hold(&mut self, node: NodeId, batch: Batch) {
        if let Some(first) = batch.items.first() {
            self.roots.slab(batch.block.root(first.root)).hold(node, batch);
        }
    }

    pub(super) fn note_dropped(&mut self, node: NodeId, batch: &Batch, items: &[Item]) {
        for item in items {
            let root = batch.block.root(item.root);
            if self.trees[batch.stage].is_live(root, item.attempt) {
                let mark = Mark { root: item.root, stage: batch.stage, node };
                self.roots.slab(root).dropped.push(mark);
            }
        }
    }

    pub(super) fn anchor(&mut self, batch: &Batch) {
        let trees = &mut self.trees[batch.stage];
        for item in &batch.items {
            trees.anchor(batch.block.root(item.root), item.attempt);
        }
    }

    /// Acks the tuples, and keeps those whose ack counted.
    pub(super) fn ack(&mut self, batch: &mut Batch) {
        let trees = &mut self.trees[batch.stage];
        batch.items.retain(|item| trees.ack(batch.block.root(item.root), item.attempt));
    }

    /// For tuples that are anchored already.
    pub(super) fn send(
        &self,
        node: NodeId,
        batch: Batch,
        tombstones: bool,
        workshop: &ExecutorContext,
    ) {
        workshop.runners.sinks[&node].send(Delivery {
            _queued: workshop.engine.live.queue(node, batch.items.len()),
            lane: self.link.clone(),
            batch,
            tombstones,
        });
    }

    pub(super) fn take_report(&mut self, report: RunnerReport, workshop: &mut ExecutorContext) {
        let RunnerReport { node, task, mut done, outcome, outages, tombstones } = report;
        let engine = workshop.engine.clone();
        if outcome.waiting.is_none() && outcome.failed.is_empty() {
            workshop.outages[node].end();
        }
        let mut failed = done.select(outcome.failed.iter().map(|&(item, _)| item).collect());
        self.digest((node, task), &done, outcome, outages, workshop);
        self.ack(&mut failed);
        self.ack(&mut done);
        if engine.is_dead_letters(node) {
            for item in &done.items {
                let letter = &done.records::<Vec<Rejection>>()[item.record as usize];
                let mark = Mark { root: item.root, stage: done.stage, node: letter.node };
                let slab = self.roots.slab(done.block.root(item.root));
                slab.lettered.entry(mark).or_default().insert(letter.error.to_string());
            }
        } else if engine.topology.nodes[node].is_sink() && !tombstones {
            engine.probe.iter().for_each(|probe| probe.see(node, Port::MAIN, &done));
            self.hold(node, done);
        }
    }

    pub(super) fn resume(
        &mut self,
        stop: Stop,
        mut batch: Batch,
        outages: u32,
        workshop: &mut ExecutorContext,
    ) {
        self.ack(&mut batch);
        if !batch.items.is_empty() {
            self.visit(stop, batch, outages, workshop);
        }
    }
}

/// A replay may keep a record from the sinks that have it.
fn keep_routed(engine: &Engine, from: NodeId, to: NodeId, batch: &mut Batch) {
    if let Some(replay_hooks) = &engine.context.replay_hooks {
        batch
            .items
            .retain(|item| replay_hooks.routes(from, to, batch.block.partition_offset(item.root)));
    }
}

fn untaken(port: Port) -> Error {
    Error::fatal(format!(
        "nothing takes its output {:?}, with that type. Add `.output(..)` to the bolt's stream, \
         and end that in `.sink` or `.discard`",
        port.name
    ))
}
