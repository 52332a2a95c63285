//! The [`Scheduler`] of a real worker, of local mode, and of commands such as `audit`.
//!
//! I/O tasks and timers run on tokio. An executor is a task that runs partitions, or one task of a
//! bolt behind a grouping. It runs user code that may block, and so gets an OS thread of its own.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{Scheduler, SchedulerBackend};
use crate::base::clock::TimeSource;

/// Thirty years: longer than any wait that matters, and too short to overflow an `Instant`.
const LONGEST_SLEEP: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

impl Scheduler {
    /// Returns a scheduler that runs executors on threads, and I/O on `runtime`.
    pub fn threaded(runtime: Handle) -> Self {
        Self(Arc::new(ThreadedBackend { runtime, began: Instant::now() }))
    }
}

/// Real threads, real time and the operating system's randomness.
struct ThreadedBackend {
    runtime: Handle,
    began: Instant,
}

impl SchedulerBackend for ThreadedBackend {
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

impl TimeSource for ThreadedBackend {
    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond()
    }

    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()> {
        let _runtime_context = self.runtime.enter();
        tokio::time::sleep_until(self.began + time.min(LONGEST_SLEEP)).boxed()
    }
}
