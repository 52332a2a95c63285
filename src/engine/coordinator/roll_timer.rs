//! Decides when a topic rolls. A **roll** commits all that the topic has settled since its last roll,
//! and ends the output that a two-phase sink has staged for those records.
//!
//! Each pending commit has a [`RollTimer`], which reserves a time with the worker's one
//! [`RollScheduler`]. The roll scheduler spreads the rolls of different topics over time, so that a
//! sink's server, such as a NameNode, sees fewer bursts. Spreading only makes a roll earlier, never
//! later.
//!
//! The pending commit and the sink's transaction each ask for an age, which is the longest time to
//! wait. The coordinator's `session` reads the deadline, and rolls sooner if the commit is full or
//! partitions are revoked.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::base::scheduler::Scheduler;
use crate::spi::two_phase::{ActiveTopics, CommitTimer};

/// The deadline of one pending commit.
pub(super) struct RollTimer {
    /// The worker's task scheduler, which is only asked for the time.
    clock: Scheduler,
    roll_scheduler: Arc<RollScheduler>,
    /// An upper bound on every age that is asked for.
    max_age: Duration,
    /// A further bound, for this commit alone.
    own_max_age: Duration,
    /// The fraction of its age by which staged output rolls early.
    early_fraction: f64,
    /// When the commit rolls as long as it has only offsets.
    offsets_slot: Option<RollSlot>,
    /// When the commit rolls once the sink has staged output. It replaces `offsets_slot`.
    output_slot: Option<RollSlot>,
    is_due_now: bool,
}

impl RollTimer {
    pub fn new(clock: Scheduler, roll_scheduler: Arc<RollScheduler>, max_age: Duration) -> Self {
        Self {
            clock,
            roll_scheduler,
            max_age,
            own_max_age: Duration::MAX,
            early_fraction: 0.0,
            offsets_slot: None,
            output_slot: None,
            is_due_now: false,
        }
    }

    /// Returns the timer for the topic's next commit.
    pub fn next(&self) -> Self {
        Self::new(self.clock.clone(), self.roll_scheduler.clone(), self.max_age)
    }

    /// Makes this commit roll early by up to half of its age, by a fraction that is a hash of
    /// `writer_id`. The workers that share a topic all claim at the same rebalance, and would otherwise
    /// keep rolling at the same moments. Shifting the first commit after a claim is enough for that,
    /// so [`next`](Self::next) does not pass the fraction on.
    pub fn stagger_by_writer(&mut self, writer_id: &str) {
        self.early_fraction = (xxh3_64(writer_id.as_bytes()) % 500) as f64 / 1000.0;
    }

    /// Bounds the age of this commit's staged output. [`next`](Self::next) does not pass that on.
    pub fn limit_age(&mut self, age: Duration) {
        self.own_max_age = age;
    }

    /// The time at which the commit rolls. `None` while there is nothing to commit.
    pub fn due(&self) -> Option<Duration> {
        let slot = self.output_slot.as_ref().or(self.offsets_slot.as_ref())?;
        Some(if self.is_due_now { Duration::ZERO } else { slot.time })
    }

    /// Makes the commit due at once, unless there is nothing to commit.
    pub fn make_due(&mut self) {
        self.is_due_now |= self.due().is_some();
    }

    /// Sets the deadline for a commit that has offsets but no staged output.
    pub fn commit_offsets_within(&mut self, age: Duration) {
        let now = self.clock.now();
        self.offsets_slot = Some(self.roll_scheduler.reserve(now, age.min(self.max_age)));
    }
}

impl CommitTimer for RollTimer {
    fn commit_within(&mut self, age: Duration) {
        let now = self.clock.now();
        let age = age.min(self.max_age).min(self.own_max_age);
        if self.output_slot.as_ref().is_none_or(|slot| now.saturating_add(age) < slot.time) {
            self.offsets_slot = None;
            let age = age - age.mul_f64(self.early_fraction);
            self.output_slot = Some(self.roll_scheduler.reserve(now, age));
        }
    }
}

/// The times at which a worker's topics are going to roll.
pub(crate) struct RollScheduler {
    topics: Arc<ActiveTopics>,
    reserved: Mutex<BTreeSet<Duration>>,
}

/// Counts a topic as active until it is dropped.
pub(super) struct RollRegistration(Arc<ActiveTopics>);

/// The reserved time of one roll. Dropping it frees the time.
struct RollSlot {
    roll_scheduler: Arc<RollScheduler>,
    time: Duration,
}

impl RollScheduler {
    pub fn new(topics: Arc<ActiveTopics>) -> Arc<Self> {
        Arc::new(Self { topics, reserved: Mutex::default() })
    }

    pub(super) fn register(&self) -> RollRegistration {
        self.topics.add();
        RollRegistration(self.topics.clone())
    }

    pub(super) fn topic_count(&self) -> usize {
        self.topics.count()
    }

    /// Reserves the latest time within `age` that no other roll is near, or else the end of `age`.
    /// The second half of `age` is divided into one interval for each topic, so the time is never
    /// earlier than half of `age`, and topics that were spread once keep their distance.
    fn reserve(self: &Arc<Self>, now: Duration, age: Duration) -> RollSlot {
        let latest = now.saturating_add(age);
        let topics = self.topic_count() as u32;
        let width = (age / 2 / topics).max(Duration::from_nanos(1));

        let mut reserved = self.reserved.lock();
        let is_free = |time: &Duration| {
            let start = *time - Duration::from_nanos_u128(time.as_nanos() % width.as_nanos());
            reserved.range(start..start.saturating_add(width)).next().is_none()
        };
        let mut candidates = (0..topics).map(|steps| latest.saturating_sub(width * steps));
        let time = candidates.find(is_free).unwrap_or(latest);
        reserved.insert(time);
        RollSlot { roll_scheduler: self.clone(), time }
    }

    /// Returns a part of `max` that differs from topic to topic, so that their periods drift apart.
    pub(super) fn jitter(&self, topic: &str, max: Duration) -> Duration {
        if self.topic_count() == 1 {
            return Duration::ZERO;
        }
        max * (xxh3_64(topic.as_bytes()) % 1000) as u32 / 1000
    }
}

impl Drop for RollRegistration {
    fn drop(&mut self) {
        self.0.remove();
    }
}

impl Drop for RollSlot {
    fn drop(&mut self) {
        self.roll_scheduler.reserved.lock().remove(&self.time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scheduler::seeded::SeededRunner;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn timer(roll_scheduler: &Arc<RollScheduler>, max_age: Duration) -> RollTimer {
        RollTimer::new(SeededRunner::new(0, 0).scheduler(), roll_scheduler.clone(), max_age)
    }

    #[test]
    fn staged_output_sets_the_deadline_and_only_a_shorter_age_moves_it() {
        let mut timer = timer(&RollScheduler::new(Arc::default()), seconds(100));
        timer.make_due();
        assert_eq!(timer.due(), None);

        timer.commit_offsets_within(seconds(5));
        assert_eq!(timer.due(), Some(seconds(5)));
        timer.commit_within(seconds(300));
        assert_eq!(timer.due(), Some(seconds(100)));
        timer.commit_within(seconds(60));
        timer.commit_within(seconds(90));
        assert_eq!(timer.due(), Some(seconds(60)));
        timer.make_due();
        assert_eq!(timer.due(), Some(Duration::ZERO));
    }

    #[test]
    fn topics_with_the_same_age_roll_at_different_times() {
        let roll_scheduler = RollScheduler::new(Arc::default());
        let _topics =
            [roll_scheduler.register(), roll_scheduler.register(), roll_scheduler.register()];
        let slots = [(); 3].map(|()| roll_scheduler.reserve(Duration::ZERO, seconds(60)));
        assert_eq!(slots.each_ref().map(|slot| slot.time.as_secs()), [60, 50, 40]);

        drop(slots);
        assert_eq!(roll_scheduler.reserve(Duration::ZERO, seconds(60)).time, seconds(60));
    }
}
