//! The counters and timers of one component, from which its [`Status`](crate::engine::Status) is
//! built. Partition tasks and runners update them once for each batch, except that failures are
//! counted one by one. The topic coordinators add the committed counts through `WorkerProgress`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::Clock;

/// What one component has done, across all partitions of the worker.
#[derive(Default)]
pub(crate) struct ComponentMeter {
    pub received: AtomicU64,
    /// The tuples emitted on each of the component's outputs.
    pub emitted: Vec<AtomicU64>,
    pub failures: AtomicU64,
    /// The failures after which the tuple is tried again.
    pub retries: AtomicU64,
    /// The records that a sink or a repartition has written, or that a spout has read. This counter,
    /// `dropped` and `dead_letters` grow only with commits, as the totals of a
    /// [`Summary`](crate::engine::Summary) do.
    pub committed: AtomicU64,
    pub dropped: AtomicU64,
    pub dead_letters: AtomicU64,
    /// The calls that are in progress.
    work: Mutex<InProgress>,
    /// The tuples that the component has been given and has not finished.
    queue: Arc<Mutex<InProgress>>,
}

/// A number of things in progress, and the total time that all such things have taken. Two calls
/// that each run for one second add two seconds.
#[derive(Default)]
struct InProgress {
    under_way: u32,
    total: Duration,
    /// The time up to which `total` is counted.
    counted_to: Duration,
}

impl InProgress {
    /// Brings the total up to date, adds `change` to the number in progress, and returns the total.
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

    /// Counts the component as busy until the guard is dropped.
    pub fn work<'a>(&'a self, clock: &'a Clock) -> BusyGuard<'a> {
        self.work.lock().change(clock, 1);
        BusyGuard { meter: self, clock }
    }

    /// Returns the total time of all calls of the component. Calls in progress are included,
    /// because a call may hang.
    pub fn busy(&self, clock: &Clock) -> Duration {
        self.work.lock().change(clock, 0)
    }

    /// Counts tuples as queued until the guard is dropped.
    pub fn queue(&self, clock: &Clock, tuples: usize) -> Queued {
        self.queue.lock().change(clock, tuples as i32);
        Queued(Some(QueuedTuples {
            queue: self.queue.clone(),
            clock: clock.clone(),
            tuples: tuples as i32,
        }))
    }

    /// Returns the number of queued tuples, and the total time that tuples have spent in the queue.
    pub fn queued(&self, clock: &Clock) -> (u32, Duration) {
        let mut queue = self.queue.lock();
        (queue.under_way, queue.change(clock, 0))
    }
}

/// A guard that counts a component as busy.
pub(crate) struct BusyGuard<'a> {
    meter: &'a ComponentMeter,
    clock: &'a Clock,
}

impl Drop for BusyGuard<'_> {
    fn drop(&mut self) {
        self.meter.work.lock().change(self.clock, -1);
    }
}

/// A guard that counts tuples as queued. The default guard counts nothing.
#[derive(Default)]
pub(crate) struct Queued(Option<QueuedTuples>);

struct QueuedTuples {
    queue: Arc<Mutex<InProgress>>,
    clock: Clock,
    tuples: i32,
}

impl Drop for Queued {
    fn drop(&mut self) {
        if let Some(QueuedTuples { queue, clock, tuples }) = &self.0 {
            queue.lock().change(clock, -tuples);
        }
    }
}
