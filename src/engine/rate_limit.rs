//! Enforces `worker.max_rate` and `worker.priority`.
//!
//! The feeds of all partitions share one [`RateLimiter`]. The worker spawns [`refill`], which adds to
//! the limiter's allowance, and holds back topics while a topic of higher priority lags and is still
//! advancing. Both settings apply to each worker separately.

use std::sync::Arc;
use std::time::Duration;

use super::observe::status::WorkerPhase;
use super::{Engine, WorkerOptions};
use crate::tuple::rate_limiter::RateLimiter;

/// The interval between refills.
const STEP: Duration = Duration::from_millis(50);
/// Unused allowance accumulates for at most this long.
const BURST_SECONDS: f64 = 0.2;

impl WorkerOptions {
    /// Creates the worker's rate limiter, if a rate or priorities are set.
    pub(super) fn rate_limiter(&self) -> Option<Arc<RateLimiter>> {
        let is_needed = self.max_rate.is_some() || !self.priority.is_empty();
        is_needed.then(|| Arc::new(RateLimiter::new(self.max_rate.is_some())))
    }

    /// Returns a topic's priority, where 0 is the highest. Topics that match no pattern come last.
    pub(super) fn rank(&self, topic: &str) -> usize {
        self.priority
            .iter()
            .position(|pattern| pattern.is_match(topic))
            .unwrap_or(self.priority.len())
    }
}

/// Updates the limiter at each step. Never returns.
pub(super) async fn refill(engine: Arc<Engine>, limiter: Arc<RateLimiter>) {
    let Engine { options, scheduler, live, .. } = &*engine;
    let mut before = scheduler.now();
    let mut earned = 0.0;
    loop {
        scheduler.sleep(STEP).await;
        let now = scheduler.now();
        let seconds = (now - before).as_secs_f64();
        before = now;

        if let Some(rate) = options.max_rate.map(|rate| rate as f64) {
            earned += rate * seconds;
            limiter.allow(earned as i64, (rate * BURST_SECONDS).ceil() as i64);
            earned = earned.fract();
        }
        if !options.priority.is_empty() && *live.phase.lock() != WorkerPhase::Joining {
            let ranks = live.topics_behind().into_iter().map(|topic| options.rank(&topic));
            limiter.admit_up_to(ranks.min().unwrap_or(usize::MAX));
        }
    }
}
