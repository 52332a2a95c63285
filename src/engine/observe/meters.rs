//! What a worker notes as it runs, for [`Status`](crate::engine::Status). Each note is for a whole batch.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::{Clock, Error};
use crate::tuple::memory::FeedControl;

#[derive(Default)]
pub(crate) struct ComponentMeter {
    pub received: AtomicU64,
    /// By outlet.
    pub emitted: Vec<AtomicU64>,
    pub failures: AtomicU64,
    /// These three count at commits.
    pub written: AtomicU64,
    pub dropped: AtomicU64,
    pub dead_letters: AtomicU64,
    work: Mutex<Level>,
    /// Tuples that have been handed to it, and that it has not finished.
    queue: Arc<Mutex<Level>>,
}

/// A number of things that are under way, and the time that all of them have taken.
#[derive(Default)]
struct Level {
    under_way: u32,
    total: Duration,
    counted_to: Duration,
}

impl Level {
    fn change(&mut self, clock: &Clock, change: i32) -> Duration {
        let now = clock.0.now();
        self.total += now.saturating_sub(self.counted_to) * self.under_way;
        self.counted_to = now;
        self.under_way = self.under_way.saturating_add_signed(change);
        self.total
    }
}

pub(crate) fn add(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Relaxed);
}

impl ComponentMeter {
    pub fn new(outputs: usize) -> Self {
        Self { emitted: (0..outputs).map(|_| AtomicU64::new(0)).collect(), ..Self::default() }
    }

    /// Counts the time until the result is dropped.
    pub fn work<'a>(&'a self, clock: &'a Clock) -> Working<'a> {
        self.work.lock().change(clock, 1);
        Working(self, clock)
    }

    /// All that its copies have spent, with the calls that are under way: one may hang.
    pub fn busy(&self, clock: &Clock) -> Duration {
        self.work.lock().change(clock, 0)
    }

    /// Counts the tuples until the result is dropped.
    pub fn queue(&self, clock: &Clock, tuples: usize) -> Queued {
        self.queue.lock().change(clock, tuples as i32);
        Queued(Some((self.queue.clone(), clock.clone(), tuples as i32)))
    }

    /// The tuples in its queue, and the time that all have spent there.
    pub fn queued(&self, clock: &Clock) -> (u32, Duration) {
        let mut queue = self.queue.lock();
        (queue.under_way, queue.change(clock, 0))
    }
}

pub(crate) struct Working<'a>(&'a ComponentMeter, &'a Clock);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.work.lock().change(self.1, -1);
    }
}

#[derive(Default)]
pub(crate) struct Queued(Option<(Arc<Mutex<Level>>, Clock, i32)>);

impl Drop for Queued {
    fn drop(&mut self) {
        if let Some((queue, clock, tuples)) = &self.0 {
            queue.lock().change(clock, -tuples);
        }
    }
}

/// For so long, what was last seen of a partition is taken to hold.
const FRESH_MS: i64 = 10_000;

/// Times are milliseconds since the epoch.
#[derive(Clone, Default)]
pub(crate) struct PartitionMeter {
    /// All before it is settled. `None` until its state is loaded.
    pub position: Option<i64>,
    pub committed: Option<i64>,
    /// All before it has been read.
    pub admitted: Option<i64>,
    /// As far as the worker knows.
    pub end: Option<i64>,
    /// The time of the first record in flight.
    pub oldest: Option<i64>,
    /// No record that is still to be read is known to be older.
    pub reached: i64,
    /// When it was last found to be read to its end.
    pub caught_up: i64,
    /// Whether it has reached the end that it had at the look before the last.
    pub keeps_up: bool,
    /// Its position at the last look, and since when it has had that.
    pub moved: (Option<i64>, i64),
    /// The end at the last look.
    pub goal: Option<i64>,
    pub gate: Weak<FeedControl>,
    pub stopped: Option<Error>,
}

impl PartitionMeter {
    pub fn lag(&self) -> Option<u64> {
        Some((self.end? - self.position?).max(0) as u64)
    }

    /// How long the first record that is not settled has waited.
    pub fn lag_ms(&self, now_ms: i64) -> i64 {
        let unread = (self.lag() != Some(0)).then_some(self.reached);
        self.oldest.or(unread).map_or(0, |time| (now_ms - time).max(0))
    }

    pub fn note_end(&mut self, end: i64, now_ms: i64) {
        self.end = self.end.max(Some(end));
        if self.lag() == Some(0) {
            self.reached = now_ms;
            self.caught_up = now_ms;
        }
        let goal = self.goal.replace(end).unwrap_or(end);
        self.note_progress(self.admitted >= Some(goal), now_ms);
    }

    pub fn note_progress(&mut self, keeps_up: bool, now_ms: i64) {
        self.keeps_up = keeps_up;
        if self.moved.0 != self.position || self.keeps_up {
            self.moved = (self.position, now_ms);
        }
    }

    pub fn why_paused(&self) -> Option<&'static str> {
        let gate = self.gate.upgrade().filter(|_| self.stopped.is_none())?;
        let is_outranked = gate.waits_for_priority() && self.lag() != Some(0);
        let outranked = is_outranked.then_some("a topic before it in `worker.priority` is behind");
        gate.is_full()
            .then_some("its share of `worker.memory` is full of records that are not done")
            .or(outranked)
    }

    pub fn fill(&self) -> f64 {
        self.gate.upgrade().map_or(0.0, |gate| gate.fill())
    }

    pub fn is_idle(&self, now_ms: i64) -> bool {
        self.lag() == Some(0) && now_ms - self.caught_up < FRESH_MS
    }

    /// Whether it could use more of the worker. One that stands still cannot.
    pub fn is_behind(&self, now_ms: i64) -> bool {
        !self.keeps_up && self.stopped.is_none() && now_ms - self.moved.1 < FRESH_MS
    }
}

pub(crate) type SharedMeter = Arc<Mutex<PartitionMeter>>;

/// By topic and partition, those that the worker holds.
pub(crate) type PartitionMeters = BTreeMap<String, BTreeMap<i32, SharedMeter>>;
