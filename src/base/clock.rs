use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

pub(crate) trait TimeSource: Send + Sync {
    /// The time since the worker began. It never goes back.
    fn now(&self) -> Duration;
    fn wall_ms(&self) -> i64;
    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()>;
}

/// The worker's clock. In the [test driver](crate::test), it moves only when the test moves it.
#[derive(Clone)]
pub struct Clock(pub(crate) Arc<dyn TimeSource>);

impl Clock {
    /// Milliseconds since the epoch.
    pub fn now_ms(&self) -> i64 {
        self.0.wall_ms()
    }

    /// Waits without blocking a thread.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.sleep_until(self.0.now().saturating_add(duration))
    }
}
