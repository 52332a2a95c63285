//! Schedules the ticks of a partition's bolts and the flushes of its manual bolts. The ticks of a
//! manual bolt are scheduled by its runner instead, which uses only `NextTick`.
//!
//! [`Timers`] only does the arithmetic. After each event, the partition task asks it what is due and
//! when the executor should send the next alarm.

use std::collections::BTreeSet;
use std::time::Duration;

use super::NodeTask;
use super::intake::Intake;
use crate::api::FlushReason;
use crate::topology::{NodeKind, SpoutId, Topology};
use crate::tracking::NodeId;

/// A partition counts as idle once it has sent its manual bolts no tuples for this long.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// The next tick of a bolt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NextTick {
    /// Counts the bolt's periods since the worker began.
    pub number: u64,
    pub due: Duration,
}

impl NextTick {
    /// Returns the first tick after `now`. Ticks fall on multiples of their period, so that all
    /// partitions of a worker agree on their numbers.
    pub fn after(now: Duration, period: Duration) -> Self {
        let periods = now.as_nanos() / period.as_nanos();
        let since_last = Duration::from_nanos((now.as_nanos() % period.as_nanos()) as u64);
        Self { number: periods as u64 + 1, due: (now - since_last).saturating_add(period) }
    }
}

/// The schedule of one bolt's ticks.
#[derive(Clone, Copy)]
pub(super) struct Ticker {
    pub node: NodeId,
    /// `Duration::MAX` for a bolt that only wants the last tick, at the end of the input.
    period: Duration,
    /// The stage in which the ticks travel. This is the stage of the bolt's inputs, so that a tick
    /// waits for the same stateful bolts as the records before it.
    stage: usize,
    pub next: NextTick,
}

impl Ticker {
    pub fn new(node: NodeId, period: Duration, stage: usize, now: Duration) -> Self {
        Self { node, period, stage, next: NextTick::after(now, period) }
    }

    /// Moves on to the first tick after `now`. Ticks that were missed are skipped.
    pub fn schedule_after(&mut self, now: Duration) {
        self.next = NextTick::after(now, self.period);
    }
}

/// The flushes that manual bolts are still due for the tuples that they have received. Each reason is
/// tracked separately, because a bolt may keep its tuples through one flush and need the next.
#[derive(Default)]
struct PendingFlushes {
    /// When the partition will count as idle.
    idle_at: Option<Duration>,
    /// When the oldest tuple since the last such flush will have used half of the message timeout.
    aging_at: Option<Duration>,
    on_pause: bool,
    on_drain: bool,
}

/// The timers of one partition task. Times are those of the scheduler.
pub(super) struct Timers {
    /// In the order of their nodes.
    pub tickers: Vec<Ticker>,
    /// The manual bolts that have received tuples of this partition, and so get its flushes.
    pub manual_bolts: BTreeSet<NodeTask>,
    flushes: PendingFlushes,
    message_timeout: Duration,
    /// The earliest alarm that the executor has yet to send.
    alarm: Option<Duration>,
}

impl Timers {
    pub fn new(
        topology: &Topology,
        spout: SpoutId,
        message_timeout: Duration,
        now: Duration,
    ) -> Self {
        let mut tickers = Vec::new();
        for (id, node) in topology.nodes.iter().enumerate() {
            // A manual bolt anchors its output to tuples that it keeps, so its ticks need no root.
            // Its runner schedules them.
            if !matches!(node.kind, NodeKind::Manual(_))
                && let Some(period) = node.tick
                && let Some(&stage) = topology.stages_at(id, spout).last()
            {
                tickers.push(Ticker::new(id, period, stage, now));
            }
        }
        Self {
            tickers,
            manual_bolts: BTreeSet::new(),
            flushes: PendingFlushes::default(),
            message_timeout,
            alarm: None,
        }
    }

    /// Returns whether the ticks of `node` travel in `stage`.
    pub fn ticks_in_stage(&self, node: NodeId, stage: usize) -> bool {
        self.tickers.iter().any(|ticker| ticker.node == node && ticker.stage == stage)
    }

    /// Schedules the flushes for tuples that have just been sent to a manual bolt.
    pub fn note_sent_to_manual_bolt(&mut self, target: NodeTask, now: Duration) {
        self.manual_bolts.insert(target);
        self.flushes.idle_at = Some(now + IDLE_AFTER);
        self.flushes.aging_at.get_or_insert(now.saturating_add(self.message_timeout / 2));
        self.flushes.on_pause = true;
        self.flushes.on_drain = true;
    }

    /// Returns why the manual bolts must be flushed now, if they must. `now` is a function, so that
    /// a topology without manual bolts does not read the clock after every event.
    pub fn take_flush(
        &mut self,
        intake: &Intake,
        now: impl Fn() -> Duration,
    ) -> Option<FlushReason> {
        let flushes = &mut self.flushes;
        if !intake.is_reading() {
            std::mem::take(flushes).on_drain.then_some(FlushReason::Ending)
        } else if flushes.on_pause && intake.is_paused() {
            flushes.on_pause = false;
            Some(FlushReason::Paused)
        } else if flushes.aging_at.take_if(|due| *due <= now()).is_some() {
            Some(FlushReason::Aging)
        } else if flushes.idle_at.take_if(|due| *due <= now()).is_some() {
            Some(FlushReason::Idle)
        } else {
            None
        }
    }

    /// Returns the time for a new alarm, unless an alarm that is early enough is set already.
    /// `bolts_due` is the earliest time at which a manual bolt's runner has something to do.
    pub fn next_alarm(
        &mut self,
        is_reading: bool,
        bolts_due: Option<Duration>,
    ) -> Option<Duration> {
        let next_tick = self.tickers.iter().map(|ticker| ticker.next.due).min();
        let next_tick = next_tick.filter(|&due| is_reading && due != Duration::MAX);
        let times = [bolts_due, next_tick, self.flushes.idle_at, self.flushes.aging_at];
        let due = times.into_iter().flatten().min()?;
        if self.alarm.is_some_and(|alarm| alarm <= due) {
            return None;
        }
        self.alarm = Some(due);
        Some(due)
    }

    /// Notes that the alarm for `time` has been sent.
    pub fn clear_alarm(&mut self, time: Duration) {
        self.alarm.take_if(|alarm| *alarm == time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::topologies::spout_only;
    use crate::tracking::Position;

    const BOLT: NodeTask = NodeTask { node: 1, task: 0 };

    fn seconds(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn timers() -> Timers {
        Timers::new(&spout_only(), 0, seconds(30), Duration::ZERO)
    }

    #[test]
    fn ticks_fall_on_multiples_of_their_period() {
        let expected = NextTick { number: 3, due: seconds(30) };
        assert_eq!(NextTick::after(seconds(20), seconds(10)), expected);
        assert_eq!(NextTick::after(seconds(29), seconds(10)), expected);
    }

    #[test]
    fn a_manual_bolt_is_flushed_once_for_each_reason() {
        let mut timers = timers();
        let mut intake = Intake::new(Position::at(0));
        timers.note_sent_to_manual_bolt(BOLT, Duration::ZERO);

        let mut flush_at = |time| timers.take_flush(&intake, || seconds(time));
        assert_eq!(flush_at(0), None);
        assert_eq!(flush_at(1), Some(FlushReason::Idle));
        assert_eq!(flush_at(14), None);
        assert_eq!(flush_at(15), Some(FlushReason::Aging));

        intake.drain();
        assert_eq!(timers.take_flush(&intake, || seconds(16)), Some(FlushReason::Ending));
        assert_eq!(timers.take_flush(&intake, || seconds(16)), None);
    }

    #[test]
    fn a_new_alarm_is_set_only_if_it_is_earlier_than_the_pending_alarm() {
        let mut timers = timers();
        assert_eq!(timers.next_alarm(true, Some(seconds(5))), Some(seconds(5)));
        assert_eq!(timers.next_alarm(true, Some(seconds(7))), None);
        assert_eq!(timers.next_alarm(true, Some(seconds(3))), Some(seconds(3)));

        timers.clear_alarm(seconds(3));
        assert_eq!(timers.next_alarm(true, Some(seconds(7))), Some(seconds(7)));
    }
}
