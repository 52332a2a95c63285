//! Sets a worker's [`RateLimiter`] by `max_rate` and `priority`.

use std::sync::Arc;
use std::time::Duration;

use super::observe::live::WorkerPhase;
use super::{Engine, WorkerOptions};
use crate::tuple::rate_limiter::RateLimiter;

const STEP: Duration = Duration::from_millis(50);
/// What a worker has not used of its rate is kept for so long.
const BURST_SECONDS: f64 = 0.2;

impl WorkerOptions {
    pub(super) fn valve(&self) -> Option<Arc<RateLimiter>> {
        (self.max_rate.is_some() || !self.priority.is_empty())
            .then(|| Arc::new(RateLimiter::new(self.max_rate.is_some())))
    }

    pub(super) fn rank(&self, topic: &str) -> usize {
        self.priority
            .iter()
            .position(|pattern| pattern.is_match(topic))
            .unwrap_or(self.priority.len())
    }
}

/// It never ends.
pub(super) async fn keep(engine: Arc<Engine>, valve: Arc<RateLimiter>) {
    let Engine { options, scheduler, live, .. } = &*engine;
    let mut before = scheduler.now();
    let mut earned = 0.0;
    loop {
        scheduler.sleep(STEP).await;
        let seconds =
            (scheduler.now() - std::mem::replace(&mut before, scheduler.now())).as_secs_f64();
        if let Some(rate) = options.max_rate.map(|rate| rate as f64) {
            earned += rate * seconds;
            valve.allow(earned as i64, (rate * BURST_SECONDS).ceil() as i64);
            earned = earned.fract();
        }
        if !options.priority.is_empty() && *live.phase.lock() != WorkerPhase::Joining {
            let ranks = live.topics_behind().into_iter().map(|topic| options.rank(&topic));
            valve.admit_up_to(ranks.min().unwrap_or(usize::MAX));
        }
    }
}
