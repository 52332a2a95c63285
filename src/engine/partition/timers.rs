//! What a lane does by the clock and at its end: ticks, flushes of manual bolts, and draining.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::flow::Stop;
use super::{BoltInstance, PartitionEvent, PartitionTask};
use crate::api::{Flush, FlushReason};
use crate::engine::runners::executor::ExecutorContext;
use crate::engine::runners::grouped::Work;
use crate::engine::runners::manual::ManualBoltRunner;
use crate::engine::{Engine, coordinator};
use crate::topology::{NodeKind, SpoutId};
use crate::tracking::{NodeId, Position};
use crate::tuple::Message;
use crate::tuple::batch::{Block, Item, Tick};
use crate::tuple::memory::FeedControl;

/// How long a lane gives its manual bolts nothing before it counts as idle.
const IDLE: Duration = Duration::from_secs(1);
/// What ticks emit is charged to no memory, so a partition that is stuck skips those beyond these.
const MOST_TICKS: usize = 8;

pub(crate) struct Timers {
    gate: Option<Arc<FeedControl>>,
    until: i64,
    /// The offset after the last block, and the write timestamp of the last record.
    admitted: (i64, i64),
    tickers: Vec<Ticker>,
    /// The manual bolts that have had tuples from this lane.
    given: BTreeSet<Stop>,
    owed: Owed,
    alarm: Option<Duration>,
    phase: DrainPhase,
}

/// The flushes that those tuples are still owed. A bolt may wait through one, and needs the next.
#[derive(Default)]
struct Owed {
    idle: Option<Duration>,
    aging: Option<Duration>,
    paused: bool,
    ending: bool,
}

struct Ticker {
    node: NodeId,
    period: Duration,
    /// The stage that its ticks travel in: that of its inputs, so that they wait for the same.
    stage: usize,
    /// The number and the time of its next tick.
    next: (u64, Duration),
}

#[derive(Clone, Copy, PartialEq)]
enum DrainPhase {
    Reading,
    /// With the index of the next ticker that gets a last tick.
    Draining(usize),
    Drained,
}

/// Ticks fall on multiples of their period, so that all lanes agree on them.
pub(crate) fn next_tick(engine: &Engine, period: Duration) -> (u64, Duration) {
    let now = engine.scheduler.now();
    let nanos = period.as_nanos();
    let past = Duration::from_nanos((now.as_nanos() % nanos) as u64);
    ((now.as_nanos() / nanos) as u64 + 1, (now - past).saturating_add(period))
}

impl Timers {
    pub fn new(engine: &Engine, spout: SpoutId, position: Position) -> Self {
        // A manual bolt emits under the tuples that it keeps, so its ticks need no root.
        let nodes = engine.topology.nodes.iter().enumerate();
        let nodes = nodes.filter(|(_, node)| !matches!(node.kind, NodeKind::Manual(_)));
        let tickers = nodes.filter_map(|(id, node)| {
            let period = node.tick?;
            let stage = *engine.topology.stages_at(id, spout).last()?;
            Some(Ticker { node: id, period, stage, next: next_tick(engine, period) })
        });
        Self {
            gate: None,
            until: i64::MAX,
            admitted: (position.offset, position.checkpoint.write_timestamp),
            tickers: tickers.collect(),
            given: BTreeSet::new(),
            owed: Owed::default(),
            alarm: None,
            phase: DrainPhase::Reading,
        }
    }

    pub fn read_through(&mut self, gate: Arc<FeedControl>, until: i64) {
        self.gate = Some(gate);
        self.until = until;
        if self.admitted.0 >= until {
            self.drain();
        }
    }

    pub fn note(&mut self, block: &Block) {
        let last = block.messages.last().map(Message::write_timestamp);
        self.admitted = (block.end, last.unwrap_or(self.admitted.1));
        self.end_at(self.until, true);
    }

    pub fn end_at(&mut self, until: i64, has_read: bool) {
        self.until = until;
        if self.admitted.0 >= until {
            self.gate.iter().for_each(|gate| gate.close());
            self.end(has_read);
        }
    }

    pub fn admitted_to(&self) -> i64 {
        self.admitted.0
    }

    pub fn note_settled(&self, offset: i64) {
        self.gate.iter().for_each(|gate| gate.settled.store(offset, Relaxed));
    }

    pub fn gate(&self) -> std::sync::Weak<FeedControl> {
        self.gate.as_ref().map(Arc::downgrade).unwrap_or_default()
    }

    pub fn note_given(&mut self, stop: Stop, engine: &Engine) {
        let now = engine.scheduler.now();
        self.given.insert(stop);
        let aging =
            self.owed.aging.or(Some(now.saturating_add(engine.options.message_timeout / 2)));
        self.owed = Owed { idle: Some(now + IDLE), aging, paused: true, ending: true };
    }

    pub fn drain(&mut self) {
        self.finish(self.tickers.len());
    }

    pub fn end(&mut self, has_read: bool) {
        self.finish(if has_read { 0 } else { self.tickers.len() });
    }

    fn finish(&mut self, next_ticker: usize) {
        if self.phase == DrainPhase::Reading {
            self.phase = DrainPhase::Draining(next_ticker);
        }
    }

    /// Why the manual bolts are to be flushed now, if they are.
    fn take_flush(&mut self, now: impl Fn() -> Duration) -> Option<FlushReason> {
        let owed = &mut self.owed;
        if self.phase != DrainPhase::Reading {
            std::mem::take(owed).ending.then_some(FlushReason::Ending)
        } else if owed.paused && self.gate.as_ref().is_some_and(|gate| gate.is_full()) {
            owed.paused = false;
            Some(FlushReason::Paused)
        } else if owed.aging.take_if(|due| *due <= now()).is_some() {
            Some(FlushReason::Aging)
        } else {
            owed.idle.take_if(|due| *due <= now()).map(|_| FlushReason::Idle)
        }
    }
}

impl PartitionTask {
    pub(super) fn wake_up(&mut self, time: Duration, workshop: &mut ExecutorContext) {
        self.rhythm.alarm.take_if(|alarm| *alarm == time);
        self.desks().for_each(ManualBoltRunner::attend);
        for index in 0..self.rhythm.tickers.len() {
            let Ticker { node, period, next: (number, due), .. } = self.rhythm.tickers[index];
            if self.rhythm.phase == DrainPhase::Reading && due <= workshop.engine.scheduler.now() {
                if self.roots.ticks(node) < MOST_TICKS {
                    self.tick(node, Some(number), workshop);
                }
                self.rhythm.tickers[index].next = next_tick(&workshop.engine, period);
            }
        }
    }

    fn tick(&mut self, node: NodeId, number: Option<u64>, workshop: &mut ExecutorContext) {
        let engine = &workshop.engine;
        let (end, record_time) = self.rhythm.admitted;
        let message =
            Message::tick(engine.name(node), end, record_time, engine.scheduler.wall_ms());
        let block = Block {
            topic: self.writer.log.topic.clone(),
            partition: self.writer.log.partition,
            first_root: 0,
            messages: Arc::new(message),
            origins: None,
            end,
            tick: Some(Tick {
                node,
                number,
                is_idle: self.meter.lock().is_idle(engine.scheduler.wall_ms()),
                record_time,
            }),
            attempts: Default::default(),
            _charge: None,
        };
        self.admit(block, workshop);
    }

    /// Gives a bolt its tick, if this block is one and this is the stage for it.
    pub(super) fn start_tick(
        &mut self,
        block: &Arc<Block>,
        stage: usize,
        attempt: u32,
        workshop: &mut ExecutorContext,
    ) {
        let Some(Tick { node, .. }) = block.tick else { return };
        if self.rhythm.tickers.iter().any(|ticker| (ticker.node, ticker.stage) == (node, stage)) {
            let tick = self.messages(block, stage, vec![Item { root: 0, record: 0, attempt }]);
            self.enter(node, tick, workshop);
        }
    }

    /// Ends each step: does what has become due, and sets the alarm for the rest.
    pub(super) fn keep_rhythm(&mut self, workshop: &mut ExecutorContext) {
        while let Some(reason) = self.rhythm.take_flush(|| workshop.engine.scheduler.now()) {
            self.flush(reason, workshop);
        }
        if let DrainPhase::Draining(next) = self.rhythm.phase
            && self.roots.is_empty()
            && !self.is_loading()
        {
            self.go_on_draining(next, workshop);
        }
        let is_reading = self.rhythm.phase == DrainPhase::Reading;
        let tick = self
            .rhythm
            .tickers
            .iter()
            .map(|t| t.next.1)
            .min()
            .filter(|&due| is_reading && due != Duration::MAX);
        let others = [tick, self.rhythm.owed.idle, self.rhythm.owed.aging];
        let due = self.desks().map(|desk| desk.due()).chain(others).flatten().min();
        if let Some(due) = due.filter(|&due| self.rhythm.alarm.is_none_or(|alarm| due < alarm)) {
            self.rhythm.alarm = Some(due);
            workshop.park_until(due, self.id(), PartitionEvent::Alarm(due));
        }
    }

    fn flush(&mut self, reason: FlushReason, workshop: &ExecutorContext) {
        let log = &self.writer.log;
        let flush = Flush { reason, topic: log.topic.clone(), partition: log.partition };
        for &(node, task) in &self.rhythm.given {
            match &mut self.instances[node] {
                BoltInstance::Manual(desk) => desk.flush(flush.clone()),
                _ => workshop.runners.tasks[&node][task].send(Work::Flush(flush.clone())),
            }
        }
    }

    /// Last ticks go one by one, so that each bolt has all that those before it emitted.
    fn go_on_draining(&mut self, next: usize, workshop: &mut ExecutorContext) {
        let Some(node) = self.rhythm.tickers.get(next).map(|ticker| ticker.node) else {
            self.rhythm.phase = DrainPhase::Drained;
            return self.link.coordinator.send(coordinator::CoordinatorEvent::Drained(self.id()));
        };
        self.rhythm.phase = DrainPhase::Draining(next + 1);
        self.tick(node, None, workshop);
        self.link.send(PartitionEvent::Onward);
    }
}
