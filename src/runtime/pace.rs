//! Sets a worker's [`Valve`] by `max_rate` and `priority`.

use std::sync::Arc;
use std::time::Duration;

use super::live::Phase;
use super::{Engine, Options};
use crate::component::valve::Valve;

const STEP: Duration = Duration::from_millis(50);
/// What a worker has not used of its rate is kept for so long.
const BURST_SECONDS: f64 = 0.2;

impl Options {
    pub(super) fn valve(&self) -> Option<Arc<Valve>> {
        (self.max_rate.is_some() || !self.priority.is_empty())
            .then(|| Arc::new(Valve::new(self.max_rate.is_some())))
    }

    pub(super) fn rank(&self, topic: &str) -> usize {
        self.priority
            .iter()
            .position(|pattern| pattern.is_match(topic))
            .unwrap_or(self.priority.len())
    }
}

/// It never ends.
pub(super) async fn keep(engine: Arc<Engine>, valve: Arc<Valve>) {
    let Engine { options, scheduler, live, .. } = &*engine;
    let (mut before, mut earned) = (scheduler.now(), 0.0);
    loop {
        scheduler.sleep(STEP).await;
        let seconds =
            (scheduler.now() - std::mem::replace(&mut before, scheduler.now())).as_secs_f64();
        if let Some(rate) = options.max_rate.map(|rate| rate as f64) {
            earned += rate * seconds;
            valve.allow(earned as i64, (rate * BURST_SECONDS).ceil() as i64);
            earned = earned.fract();
        }
        if !options.priority.is_empty() && *live.phase.lock() != Phase::Joining {
            let ranks = live.topics_behind().into_iter().map(|topic| options.rank(&topic));
            valve.admit_up_to(ranks.min().unwrap_or(usize::MAX));
        }
    }
}
