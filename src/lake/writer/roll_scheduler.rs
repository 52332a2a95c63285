//! Spreads the rolls of a worker's topics over time, so that the NameNode sees no bursts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
pub(crate) struct RollScheduler {
    topics: AtomicUsize,
    booked: Mutex<BTreeSet<Duration>>,
}

/// A topic that is being read.
pub(crate) struct RollRegistration(Arc<RollScheduler>);

/// The time of one roll.
pub(crate) struct RollSlot {
    rota: Arc<RollScheduler>,
    pub time: Duration,
}

impl RollScheduler {
    pub(crate) fn join(self: &Arc<Self>) -> RollRegistration {
        self.topics.fetch_add(1, Relaxed);
        RollRegistration(self.clone())
    }

    pub(crate) fn topics(&self) -> usize {
        self.topics.load(Relaxed).max(1)
    }

    /// The latest time within `age` that no other roll is near. It is never earlier than half of
    /// that, and topics that were spread once keep their distance.
    pub(crate) fn book(self: &Arc<Self>, now: Duration, age: Duration) -> RollSlot {
        let due = now.saturating_add(age);
        let topics = self.topics() as u32;
        let mut booked = self.booked.lock();
        let width = (age / 2 / topics).max(Duration::from_nanos(1));
        let is_free = |time: &Duration| {
            let start = *time - Duration::from_nanos_u128(time.as_nanos() % width.as_nanos());
            booked.range(start..start.saturating_add(width)).next().is_none()
        };
        let time = (0..topics)
            .map(|earlier| due.saturating_sub(width * earlier))
            .find(is_free)
            .unwrap_or(due);
        booked.insert(time);
        RollSlot { rota: self.clone(), time }
    }

    /// A part of `most` that differs from topic to topic, so that their periods drift apart.
    pub(crate) fn stagger(&self, topic: &str, most: Duration) -> Duration {
        if self.topics() == 1 {
            Duration::ZERO
        } else {
            most * (xxh3_64(topic.as_bytes()) % 1000) as u32 / 1000
        }
    }
}

impl Drop for RollRegistration {
    fn drop(&mut self) {
        self.0.topics.fetch_sub(1, Relaxed);
    }
}

impl Drop for RollSlot {
    fn drop(&mut self) {
        self.rota.booked.lock().remove(&self.time);
    }
}
