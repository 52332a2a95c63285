//! What lies between a simulated worker and its servers: delays, sleeps and lost replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::base::scheduler::{Scheduler, yield_now};
use crate::base::{Error, Result};

#[derive(Clone)]
pub(crate) struct Network {
    pub scheduler: Scheduler,
    is_faulty: Arc<AtomicBool>,
    /// The milliseconds that each way of a call may take in calm weather.
    latency: u64,
    calls: Arc<AtomicU64>,
}

impl Network {
    /// No call is held up for longer than this.
    pub const LONGEST_DELAY: Duration = Duration::from_secs(20);
    const LATENCY: u64 = 3;

    #[cfg(test)]
    pub fn new(scheduler: Scheduler) -> Self {
        Self::with_latency(scheduler, Self::LATENCY)
    }

    pub fn with_latency(scheduler: Scheduler, latency: u64) -> Self {
        Self { scheduler, is_faulty: Arc::default(), latency, calls: Arc::default() }
    }

    pub fn instant(scheduler: Scheduler) -> Self {
        Self::with_latency(scheduler, 0)
    }

    #[cfg(test)]
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    pub fn set_faulty(&self, is_faulty: bool) {
        self.is_faulty.store(is_faulty, Relaxed);
    }

    /// Whether something with a chance of one in `odds` happens. In calm weather, nothing does.
    pub fn injects_fault(&self, odds: u64) -> bool {
        self.is_faulty.load(Relaxed) && self.scheduler.below(odds) == 0
    }

    async fn delay(&self, is_long: bool) {
        if self.latency == 0 && !self.is_faulty.load(Relaxed) {
            return yield_now().await;
        }
        let most = if is_long {
            Self::LONGEST_DELAY.as_millis() as u64
        } else {
            self.latency.max(Self::LATENCY)
        };
        self.scheduler.sleep(Duration::from_millis(self.scheduler.below(most))).await;
    }

    /// A call may be lost, lose its reply, or take effect long after it was given up.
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
