//! The simulated network between a worker and the in-memory servers. `MemoryStore`, `ControlledSource`
//! and `LocalRepartition` send their calls through [`Network::call`]. Only `check_crashes` and the
//! crate's own tests turn faults on. Calls are then delayed, lost or answered with an error, as the
//! scheduler's seed decides.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::base::scheduler::{Scheduler, yield_now};
use crate::base::{Error, Result};

/// A simulated network. Clones share the switch for faults and the count of calls.
#[derive(Clone)]
pub(crate) struct Network {
    pub scheduler: Scheduler,
    is_faulty: Arc<AtomicBool>,
    /// The limit on the usual delay of a request or a reply, in milliseconds.
    latency: u64,
    calls: Arc<AtomicU64>,
}

impl Network {
    /// The limit on any single delay.
    pub const LONGEST_DELAY: Duration = Duration::from_secs(20);
    /// The default for `latency`, which is also its minimum while there are delays.
    const LATENCY: u64 = 3;

    #[cfg(test)]
    pub fn new(scheduler: Scheduler) -> Self {
        Self::with_latency(scheduler, Self::LATENCY)
    }

    pub fn with_latency(scheduler: Scheduler, latency: u64) -> Self {
        Self { scheduler, is_faulty: Arc::default(), latency, calls: Arc::default() }
    }

    /// Creates a network on which calls take no time while faults are off.
    pub fn instant(scheduler: Scheduler) -> Self {
        Self::with_latency(scheduler, 0)
    }

    #[cfg(test)]
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Turns faults on or off.
    pub fn set_faulty(&self, is_faulty: bool) {
        self.is_faulty.store(is_faulty, Relaxed);
    }

    /// Returns true with a chance of one in `odds` while faults are on, and otherwise false.
    pub fn injects_fault(&self, odds: u64) -> bool {
        self.is_faulty.load(Relaxed) && self.scheduler.below(odds) == 0
    }

    async fn delay(&self, is_long: bool) {
        if self.latency == 0 && !self.is_faulty.load(Relaxed) {
            return yield_now().await;
        }
        let max_ms = if is_long {
            Self::LONGEST_DELAY.as_millis() as u64
        } else {
            self.latency.max(Self::LATENCY)
        };
        self.scheduler.sleep(Duration::from_millis(self.scheduler.below(max_ms))).await;
    }

    /// Runs `effect` as a remote call. With faults on, the call may be slow, may be lost, may lose
    /// its reply, or may take effect long after the caller was told that it failed.
    pub async fn call<T: Send + 'static>(
        &self,
        effect: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.calls.fetch_add(1, Relaxed);
        self.delay(self.injects_fault(150)).await;
        if self.injects_fault(100) {
            let network = self.clone();
            let late = async move {
                network.delay(true).await;
                drop(effect.await);
            };
            let late = self.scheduler.spawn(late);

            // Dropping the task cancels it, so half of these calls never take effect.
            if self.injects_fault(2) {
                late.forget();
            }
            return Err(Error::unavailable("no answer"));
        }
        let result = effect.await;
        self.delay(self.injects_fault(150)).await;
        if self.injects_fault(100) { Err(Error::unavailable("the reply was lost")) } else { result }
    }
}
