//! The event loop of a partition task.
//!
//! The coordinator builds a [`PartitionTask`] and moves it to an executor, which calls
//! [`handle`](PartitionTask::handle) for each event. The task passes the event to the part that it
//! concerns, and then lets every part advance as far as it can.
//!
//! Only settled records go to the coordinator, in offset order. `crate::tracking` explains roots,
//! *sealed* and *settled*. A task that has halted, as after too many rejects, ignores all further
//! events.

use std::sync::Arc;
use std::time::Duration;

use super::anchor_links::AnchorLinks;
use super::bolts::{PartitionBolt, PartitionBolts};
use super::checkpointer::{CheckpointStep, CheckpointWrite, Checkpointer, SettlePoint};
use super::dedup::DedupProgress;
use super::dispatcher::{DispatchContext, Dispatcher, reached_nodes};
use super::failures::{FailurePolicy, FailureSettings};
use super::intake::{DrainStep, Intake};
use super::stateful::{LoadedState, StatefulStages};
use super::timers::Timers;
use super::worker_view::WorkerView;
use super::{PartitionEvent, PartitionHandle, PartitionTaskId};
use crate::api::Flush;
use crate::base::Error;
use crate::engine::Engine;
use crate::engine::coordinator::CoordinatorEvent;
use crate::engine::key_logs::PartitionSessions;
use crate::engine::observe::partition_meter::SharedMeter;
use crate::engine::observe::unpublished::TimedOffset;
use crate::engine::runners::executor::ExecutorContext;
use crate::engine::runners::manual::ManualBoltRunner;
use crate::repartition::RepartitionSender;
use crate::repartition::stamp::ProducerId;
use crate::spi::source::OPEN_END;
use crate::state::changelog::PartitionChangelog;
use crate::topology::SpoutId;
use crate::tracking::{NodeId, Position, TupleTracker};
use crate::tuple::Message;
use crate::tuple::batch::{Block, Tick};
use crate::tuple::memory::FeedControl;

/// What ticks emit is charged to no memory budget. So while this many ticks of a bolt are unsettled,
/// further ticks are skipped.
const MAX_TICKS_IN_FLIGHT: usize = 8;

/// Which partition a task processes, and where the task begins.
#[derive(Clone)]
pub(crate) struct PartitionStart {
    pub spout: SpoutId,
    pub topic_id: Arc<str>,
    /// The partition's changelog, which also names the topic and the partition.
    pub log: PartitionChangelog,
    /// The next offset to read, with its checkpoint.
    pub position: Position,
    /// The offset that was found committed. `position` differs if the state there was broken.
    pub committed_offset: i64,
    /// The partition's end offset: that of the next message to be produced.
    pub end: i64,
}

/// Processes one partition, from the blocks that the source reads to records that can be committed.
/// The fields are the parts that [`crate::engine::partition`] lists.
pub(crate) struct PartitionTask {
    handle: PartitionHandle,
    bolts: PartitionBolts,
    tracker: TupleTracker,
    stateful: StatefulStages,
    anchor_links: AnchorLinks,
    dispatcher: Dispatcher,
    failures: FailurePolicy,
    timers: Timers,
    intake: Intake,
    log: PartitionChangelog,
    checkpointer: Checkpointer,
    /// Where the task publishes its progress for the worker's status.
    meter: SharedMeter,
}

impl PartitionTask {
    pub fn new(
        engine: &Arc<Engine>,
        handle: PartitionHandle,
        start: PartitionStart,
        state: LoadedState,
        mut sessions: PartitionSessions,
    ) -> Self {
        let Engine { topology, options, .. } = &**engine;
        let PartitionStart { spout, ref topic_id, ref log, mut position, .. } = start;
        let is_reached = reached_nodes(topology, spout, &log.topic);

        let mut bolts = Vec::new();
        for (id, node) in topology.nodes.iter().enumerate() {
            bolts.push(match is_reached[id] && node.grouping.is_none() {
                true => PartitionBolt::new(engine, id, &handle, &start, &mut sessions),
                false => PartitionBolt::None,
            });
        }

        DedupProgress::remove_unused(&mut position.checkpoint, topology, spout, &log.topic);
        let dedup = DedupProgress::new(engine, &start, sessions.mark);
        let producer = ProducerId {
            topic: &log.topic,
            topic_id,
            partition: log.partition,
            seeks: position.checkpoint.seeks,
            replay: options.replay.as_ref().map(|job| &*job.id),
        };
        let repartitions = RepartitionSender::new(topology, &producer, |node| is_reached[node]);
        let chain_bytes = topology.has_changelog(spout).then_some(state.chain_bytes);
        let failure_settings = FailureSettings::new(options, topology, spout);
        let reject_level = position.checkpoint.rejects;
        let meter = engine.live.partition(&log.topic, log.partition);
        if start.end != OPEN_END {
            let mut meter = meter.lock();
            meter.end = meter.end.max(Some(start.end));
        }

        Self {
            bolts: PartitionBolts::new(bolts),
            tracker: TupleTracker::new(state.stages.len() + 1),
            stateful: StatefulStages::new(state.stages, topic_id.clone(), engine.joins_live_keys()),
            anchor_links: AnchorLinks::default(),
            dispatcher: Dispatcher::new(
                handle.clone(),
                topology,
                spout,
                &log.topic,
                engine.dead_letter_node(spout),
                options.max_message_size,
            ),
            failures: FailurePolicy::new(
                handle.clone(),
                topic_id.clone(),
                failure_settings,
                reject_level,
            ),
            timers: Timers::new(topology, spout, options.message_timeout, engine.scheduler.now()),
            intake: Intake::new(position),
            checkpointer: Checkpointer::new(spout, position, chain_bytes, dedup, repartitions),
            meter,
            log: start.log,
            handle,
        }
    }

    pub fn id(&self) -> PartitionTaskId {
        self.handle.id
    }

    pub fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    /// Returns the offset and the checkpoint after the last settled record.
    pub fn position(&self) -> Position {
        self.checkpointer.position()
    }

    /// Rejects the record at `offset` with `error` before it reaches `node`. The coordinator calls
    /// this for a record that has repeatedly hung a call or ended the process in that node.
    pub fn quarantine(&mut self, node: NodeId, offset: i64, error: Error) {
        self.failures.quarantine(node, offset, error);
    }

    /// Moves the task to its executor. The task reads through `feed`, up to the offset `until`.
    pub fn open(mut self, feed: Arc<FeedControl>, until: i64) -> PartitionHandle {
        self.dispatcher.expansion.charge_to(feed.clone());
        self.intake.start(feed, until);
        let handle = self.handle.clone();
        handle.open(self);
        handle
    }

    /// Opens the bolts and sets the first alarm. The executor calls this before any event.
    pub fn start(&mut self, executor: &mut ExecutorContext) {
        self.bolts.open(&executor.engine, &self.handle);
        let written_ms = self.position().checkpoint.write_timestamp / 1000;
        if written_ms > 0 {
            self.meter.lock().reached_ms = written_ms;
        }
        self.run_timers(executor);
        self.update_meter();
    }

    /// Closes the bolts, and abandons whatever is in flight.
    pub fn close(mut self: Box<Self>, engine: &Engine) {
        self.bolts.close(engine);
    }

    /// Handles one event, and then advances stateful bolts and checkpoints as far as possible.
    pub fn handle(&mut self, event: PartitionEvent, executor: &mut ExecutorContext) {
        if self.failures.is_halted() {
            return;
        }
        self.apply(event, executor);
        self.advance_bolts(executor);
        self.anchor_links.release_sealed(
            self.handle.id,
            &mut self.tracker,
            &executor.engine.topology,
        );
        self.checkpoint(&executor.engine);
        self.run_timers(executor);

        let (dispatcher, mut cx) = self.dispatcher(executor);
        dispatcher.finish_event(&mut cx);
        self.update_meter();
    }

    /// Passes an event to the part that it concerns.
    fn apply(&mut self, event: PartitionEvent, executor: &mut ExecutorContext) {
        let (dispatcher, mut cx) = self.dispatcher(executor);
        let cx = &mut cx;
        match event {
            PartitionEvent::Block(block) => self.admit(block, executor),
            PartitionEvent::Report(report) => dispatcher.handle_report(report, cx),
            PartitionEvent::Replay { stage, root, attempt } => {
                dispatcher.replay(stage, root, attempt, cx);
            }
            PartitionEvent::RetryTuples { target, batch, outages } => {
                dispatcher.retry_tuples(target, batch, outages, cx);
            }
            PartitionEvent::RetryElement { node, batch } => {
                dispatcher.retry_element(node, batch, cx)
            }
            PartitionEvent::RetryStage { stage } => self.stateful.end_backoff(stage),
            PartitionEvent::Durable(write) => {
                if let Some(point) = self.checkpointer.finish_write(write, &self.tracker) {
                    self.settle(point, &executor.engine);
                }
            }
            PartitionEvent::KeyLog { node, log, event } => {
                if let Some(claimer) = self.bolts.claimer(node)
                    && let Err(error) = claimer.handle_session_event(log, event)
                {
                    self.failures.halt(error);
                }
                self.check_caught_up();
            }
            PartitionEvent::LinkCreated(anchor) => self.tracker.anchor(&anchor),
            PartitionEvent::MultiAnchored(tuples) => dispatcher.emit_multi_anchored(tuples, cx),
            PartitionEvent::LinkReleased { anchor, bolt, outcome } => {
                dispatcher.handle_released_link(anchor, bolt, outcome, cx);
            }
            PartitionEvent::ManualBoltAcked => {
                self.bolts.manual_bolts().for_each(ManualBoltRunner::poll);
            }
            PartitionEvent::Alarm(time) => self.handle_alarm(time, executor),
            PartitionEvent::Drain => self.intake.drain(),
            PartitionEvent::End => self.intake.end(self.tracker.admitted() > 0),
            PartitionEvent::EndsAt(end) => self.intake.end_at(end, self.tracker.admitted() > 0),
            PartitionEvent::Continue => {}
        }
    }

    /// Returns the dispatcher, with the other parts that it needs.
    fn dispatcher<'a>(
        &'a mut self,
        executor: &'a mut ExecutorContext,
    ) -> (&'a mut Dispatcher, DispatchContext<'a>) {
        let cx = DispatchContext {
            bolts: &mut self.bolts,
            tracker: &mut self.tracker,
            failures: &mut self.failures,
            anchor_links: &mut self.anchor_links,
            timers: &mut self.timers,
            worker: WorkerView::of(&executor.engine),
            executor: &mut executor.services,
        };
        (&mut self.dispatcher, cx)
    }

    /// Opens a tree for each message of a block, and sends the messages through the bolts.
    fn admit(&mut self, block: Block, executor: &mut ExecutorContext) {
        let block = self.tracker.admit(block);
        if block.tick.is_none() {
            let engine = &executor.engine;
            // A message in a repartition's topic was counted when its first spout read it.
            engine.progress.note_admitted(if block.origins.is_some() {
                0
            } else {
                block.messages.len()
            });
            self.intake.note_admitted(&block);
            self.checkpointer.dedup.observe(&block, &engine.scheduler);
        }
        let (dispatcher, mut cx) = self.dispatcher(executor);
        dispatcher.dispatch_block(&block, &mut cx);
    }

    /// Runs the tuples that waited for memory, and then the stateful bolts.
    fn advance_bolts(&mut self, executor: &mut ExecutorContext) {
        let mut cx = DispatchContext {
            bolts: &mut self.bolts,
            tracker: &mut self.tracker,
            failures: &mut self.failures,
            anchor_links: &mut self.anchor_links,
            timers: &mut self.timers,
            worker: WorkerView::of(&executor.engine),
            executor: &mut executor.services,
        };
        self.dispatcher.resume_postponed(&mut cx);
        self.stateful.advance(self.checkpointer.dedup.time(), &mut self.dispatcher, &mut cx);
    }

    /// Settles the sealed roots, or starts the write that they have to wait for.
    fn checkpoint(&mut self, engine: &Arc<Engine>) {
        let sealed = self.tracker.seal().min(self.bolts.first_unresolved_root());
        if self.checkpointer.is_writing()
            || self.failures.is_halted()
            || self.bolts.is_loading_keys()
        {
            return;
        }

        let worker = WorkerView::of(engine);
        let shortest_chain = engine.options.tuning.shortest_chain;
        if self.checkpointer.needs_snapshot(self.stateful.snapshot_size(), shortest_chain) {
            self.stateful.plan_snapshot(&self.tracker, &worker);
        }
        let changes = self.stateful.take_changes(sealed, worker.topology);
        match self.checkpointer.next_step(changes, &self.tracker, &mut self.failures, &worker) {
            CheckpointStep::Wait => {}
            CheckpointStep::Settle(point) => self.settle(point, engine),
            CheckpointStep::Write(write) => self.spawn_write(write, engine),
        }
    }

    /// Runs a write in the background. Its result comes back as [`PartitionEvent::Durable`].
    fn spawn_write(&mut self, write: CheckpointWrite, engine: &Arc<Engine>) {
        let end = write.end;
        let log = self.log.clone();
        let handle = self.handle.clone();
        let shared_engine = engine.clone();
        let task = engine.scheduler.spawn(async move {
            match write.run(&log, &shared_engine).await {
                Ok(durable) => handle.send(PartitionEvent::Durable(durable)),
                Err(error) => handle.report(error),
            }
        });
        self.checkpointer.note_writing(end, task);
    }

    /// Settles roots, and sends them to the coordinator to be committed.
    fn settle(&mut self, point: SettlePoint, engine: &Engine) {
        let worker = WorkerView::of(engine);
        let end = point.end;
        let Some(level) = self.failures.check_reject_limit(end, &self.tracker, &worker) else {
            return;
        };
        self.failures.note_settled(level);
        let settlement = self.checkpointer.settle(point, level, &mut self.tracker, worker.topology);
        let waiting_trees = self.anchor_links.take_settled(end);
        self.check_caught_up();

        if let Some(first) = TimedOffset::first_of(&settlement.encoded) {
            self.meter.lock().unpublished.note_settled(first, engine.scheduler.wall_ms());
        }
        if settlement.needs_commit || !waiting_trees.is_empty() {
            let records =
                settlement.into_records(self.handle.id, self.log.partition, waiting_trees);
            self.handle.coordinator.send(CoordinatorEvent::Settled(Box::new(records)));
        }
    }

    fn check_caught_up(&mut self) {
        if self.checkpointer.dedup.has_caught_up(self.position().offset) {
            self.bolts.note_caught_up();
        }
    }

    /// Lets manual bolts check their timeouts, and sends the ticks that are due.
    fn handle_alarm(&mut self, time: Duration, executor: &mut ExecutorContext) {
        self.timers.clear_alarm(time);
        self.bolts.manual_bolts().for_each(ManualBoltRunner::poll);
        if !self.intake.is_reading() {
            return;
        }
        for index in 0..self.timers.tickers.len() {
            let ticker = self.timers.tickers[index];
            if ticker.next.due <= executor.engine.scheduler.now() {
                if self.tracker.blocks.count_ticks(ticker.node) < MAX_TICKS_IN_FLIGHT {
                    self.admit_tick(ticker.node, Some(ticker.next.number), executor);
                }
                self.timers.tickers[index].schedule_after(executor.engine.scheduler.now());
            }
        }
    }

    /// Admits a tick for `node` as a root of its own, after the last admitted message. `number` is
    /// `None` for the last tick, which comes at the end of the input.
    fn admit_tick(&mut self, node: NodeId, number: Option<u64>, executor: &mut ExecutorContext) {
        let engine = &executor.engine;
        let now_ms = engine.scheduler.wall_ms();
        let end = self.intake.next_offset();
        let record_time = self.intake.last_write_timestamp();
        let is_idle = self.meter.lock().is_idle(now_ms);
        let block = Block {
            topic: self.log.topic.clone(),
            partition: self.log.partition,
            first_root: 0,
            messages: Arc::new(Message::tick(engine.name(node), end, record_time, now_ms)),
            origins: None,
            end,
            tick: Some(Tick { node, number, is_idle, record_time }),
            attempts: Default::default(),
            _charge: None,
        };
        self.admit(block, executor);
    }

    /// Flushes manual bolts and drains as far as is due, and sets the alarm for what is not yet due.
    fn run_timers(&mut self, executor: &mut ExecutorContext) {
        while let Some(reason) =
            self.timers.take_flush(&self.intake, || executor.engine.scheduler.now())
        {
            let flush =
                Flush { reason, topic: self.log.topic.clone(), partition: self.log.partition };
            let (_, mut cx) = self.dispatcher(executor);
            cx.flush_manual_bolts(&flush);
        }

        if !self.intake.is_reading()
            && self.tracker.blocks.is_empty()
            && !self.bolts.is_loading_keys()
        {
            match self.intake.next_drain_step(&self.timers.tickers) {
                Some(DrainStep::LastTick(node)) => {
                    self.admit_tick(node, None, executor);
                    self.handle.send(PartitionEvent::Continue);
                }
                Some(DrainStep::Finish) => {
                    self.handle.coordinator.send(CoordinatorEvent::Drained(self.handle.id));
                }
                None => {}
            }
        }

        let bolts_due = self.bolts.manual_bolts().filter_map(|runner| runner.next_due()).min();
        if let Some(due) = self.timers.next_alarm(self.intake.is_reading(), bolts_due) {
            executor.services.delayed.send_at(due, self.handle.id, PartitionEvent::Alarm(due));
        }
    }

    /// Publishes the task's progress to its source and to the worker's status.
    fn update_meter(&self) {
        let position = self.position();
        self.intake.note_settled(position.offset);
        if self.bolts.is_loading_keys() {
            return;
        }

        let oldest = self.tracker.blocks.first_message_from(self.tracker.settled());
        let admitted = Some(self.intake.next_offset());
        let mut meter = self.meter.lock();
        meter.settled = Some(position.offset);
        meter.admitted = admitted;
        meter.oldest_ms = oldest.map(|message| message.write_timestamp() / 1000);
        meter.reached_ms = meter.reached_ms.max(position.checkpoint.write_timestamp / 1000);
        meter.end = meter.end.max(admitted);
        meter.feed = self.intake.feed();
    }
}
