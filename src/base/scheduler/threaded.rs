use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{Scheduler, SchedulerBackend};
use crate::base::clock::TimeSource;

/// Further off than any wait matters, and near enough not to overflow an `Instant`.
const FAR: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

impl Scheduler {
    /// The scheduler of production: executors on threads, and I/O on tokio.
    pub fn threaded(runtime: Handle) -> Self {
        Self(Arc::new(Threaded { runtime, began: Instant::now() }))
    }
}

struct Threaded {
    runtime: Handle,
    began: Instant,
}

impl SchedulerBackend for Threaded {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn spawn_executor(&self, name: String, task: BoxFuture<'static, ()>) -> std::io::Result<()> {
        std::thread::Builder::new().name(name).spawn(|| futures::executor::block_on(task))?;
        Ok(())
    }

    fn random(&self) -> u64 {
        // Each half of a UUID has a few fixed bits, at different places.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }
}

impl TimeSource for Threaded {
    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond()
    }

    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()> {
        let _inside = self.runtime.enter();
        tokio::time::sleep_until(self.began + time.min(FAR)).boxed()
    }
}
