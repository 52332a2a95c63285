//! What a worker notes as it runs, for [`Status`](super::Status). Each note is for a whole batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::component::{Clock, Error};

#[derive(Default)]
pub(super) struct ComponentMeter {
    pub received: AtomicU64,
    pub emitted: AtomicU64,
    pub failures: AtomicU64,
    /// These three count at commits.
    pub written: AtomicU64,
    pub dropped: AtomicU64,
    pub dead_letters: AtomicU64,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    under_way: u32,
    total: Duration,
    counted_to: Duration,
}

pub(super) fn add(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Relaxed);
}

impl ComponentMeter {
    /// Counts the time until the result is dropped.
    pub fn work<'a>(&'a self, clock: &'a Clock) -> Working<'a> {
        self.count_work(clock, 1);
        Working(self, clock)
    }

    /// All that its copies have spent, with the calls that are under way: one may hang.
    pub fn busy(&self, clock: &Clock) -> Duration {
        self.count_work(clock, 0)
    }

    fn count_work(&self, clock: &Clock, change: i32) -> Duration {
        let work = &mut *self.work.lock();
        let now = clock.0.now();
        work.total += now.saturating_sub(work.counted_to) * work.under_way;
        (work.counted_to, work.under_way) = (now, work.under_way.saturating_add_signed(change));
        work.total
    }
}

pub(super) struct Working<'a>(&'a ComponentMeter, &'a Clock);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.count_work(self.1, -1);
    }
}

/// For so long, what was last seen of a partition is taken to hold.
const FRESH_MS: i64 = 10_000;

/// Times are milliseconds since the epoch.
#[derive(Clone, Default)]
pub(super) struct PartitionMeter {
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
    pub is_paused: bool,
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
            (self.reached, self.caught_up) = (now_ms, now_ms);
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

    pub fn is_idle(&self, now_ms: i64) -> bool {
        self.lag() == Some(0) && now_ms - self.caught_up < FRESH_MS
    }

    /// Whether it could use more of the worker. One that stands still cannot.
    pub fn is_behind(&self, now_ms: i64) -> bool {
        !self.keeps_up && self.stopped.is_none() && now_ms - self.moved.1 < FRESH_MS
    }
}

pub(super) type SharedMeter = Arc<Mutex<PartitionMeter>>;

/// By topic and partition, those that the worker holds.
pub(super) type PartitionMeters = BTreeMap<String, BTreeMap<i32, SharedMeter>>;
