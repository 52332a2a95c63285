//! The [`Clock`] that components get from their context.
//!
//! The clock reads the scheduler's time, which is real in a worker, and simulated in the test
//! driver and the simulation. `now_ms` is the wall clock, which may jump, while `sleep` counts
//! monotonic time.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

/// The time and the timers of a scheduler.
pub(crate) trait TimeSource: Send + Sync {
    /// Returns the time since the scheduler was created. It never goes back.
    fn now(&self) -> Duration;
    /// Returns the wall clock, in milliseconds since the epoch.
    fn wall_ms(&self) -> i64;
    /// Completes when [`now`](Self::now) reaches `time`.
    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()>;
}

/// The worker's clock. In the [test driver](crate::test), it moves only when the test moves it.
#[derive(Clone)]
pub struct Clock(pub(crate) Arc<dyn TimeSource>);

impl Clock {
    /// Returns the current time, in milliseconds since the epoch.
    pub fn now_ms(&self) -> i64 {
        self.0.wall_ms()
    }

    /// Waits for `duration` without blocking a thread.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.sleep_until(self.0.now().saturating_add(duration))
    }
}
