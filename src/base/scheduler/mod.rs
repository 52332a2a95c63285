//! Tasks, time and randomness for the engine.
//!
//! The engine takes all three from a [`Scheduler`] and never blocks. It therefore runs unchanged on
//! real threads and, for tests, on one thread in an order that a seed decides.
//!
//! - `threaded`: the scheduler of a real worker.
//! - `seeded`: the deterministic scheduler of the test driver and the simulation.
//! - `process`: a group of seeded tasks that the simulation can kill or pause.
//! - `mailbox`: the channel between tasks.
//! - `backoff` and `outage`: retrying while a server is down, and reporting that.
//! - `rule`: switches with which the simulation disables one safety rule.

pub(crate) mod backoff;
pub(crate) mod mailbox;
mod outage;
#[cfg(test)]
pub(crate) mod process;
pub(crate) mod rule;
pub(crate) mod seeded;
mod threaded;

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Either, RemoteHandle, select};

use crate::base::Clock;
use crate::base::clock::TimeSource;

pub(crate) use backoff::backoff;
pub(crate) use mailbox::{Mailbox, Sender, mailbox};
pub(crate) use outage::{Outage, OutageSubject, outages};

/// A running task. Awaiting the handle returns the task's result, and dropping it cancels the task.
pub(crate) type Task<T> = RemoteHandle<T>;

/// What each kind of scheduler implements. See the methods of [`Scheduler`].
trait SchedulerBackend: TimeSource {
    fn spawn(&self, task: BoxFuture<'static, ()>);
    fn spawn_executor(&self, name: String, task: BoxFuture<'static, ()>) -> std::io::Result<()>;
    fn random(&self) -> u64;
}

/// A handle for starting tasks, reading the time and waiting. Clones share one backend.
#[derive(Clone)]
pub(crate) struct Scheduler(Arc<dyn SchedulerBackend>);

impl Scheduler {
    /// Starts a task that mostly waits for I/O.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (task, handle) = task.remote_handle();
        self.0.spawn(task.boxed());
        handle
    }

    /// Starts a task that runs user code. That code may block, so the task gets a thread of its
    /// own.
    pub fn spawn_executor(
        &self,
        name: String,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<Task<()>> {
        let (task, handle) = task.remote_handle();
        self.0.spawn_executor(name, task.boxed())?;
        Ok(handle)
    }

    /// Returns the time since the scheduler was created. It never goes back.
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    pub fn clock(&self) -> Clock {
        Clock(self.0.clone())
    }

    /// Returns the wall clock, in milliseconds since the epoch.
    pub fn wall_ms(&self) -> i64 {
        self.0.wall_ms()
    }

    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep_until(self.now().saturating_add(duration))
    }

    /// Runs `work` until `deadline`, a time as [`now`](Self::now) counts it. Returns `None` if the
    /// deadline comes first. Without a deadline, waits for `work` to finish.
    pub async fn before<T>(
        &self,
        deadline: Option<Duration>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let timer = async {
            match deadline {
                Some(deadline) => self.0.sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        match select(pin!(work), pin!(timer)).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
    }

    /// Runs `work` for at most `limit`. Returns `None` on a timeout.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.before(Some(self.now().saturating_add(limit)), work).await
    }

    /// Returns 16 random hexadecimal digits, for a name that no other worker is likely to choose.
    pub fn unique_id(&self) -> String {
        format!("{:016x}", self.0.random())
    }
}

/// Lets other tasks run, and gives the current task a chance to be cancelled.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
