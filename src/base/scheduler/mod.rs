//! Tasks, time and chance. The engine gets all three from here and never blocks, so it runs
//! unchanged on threads or on one seeded thread.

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
pub(crate) use outage::{Outage, outages};

/// A running task, which gives its result when awaited and is cancelled when dropped.
pub(crate) type Task<T> = RemoteHandle<T>;

trait SchedulerBackend: TimeSource {
    fn spawn(&self, task: BoxFuture<'static, ()>);
    fn spawn_executor(&self, name: String, task: BoxFuture<'static, ()>) -> std::io::Result<()>;
    fn random(&self) -> u64;
}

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

    /// Starts a task that runs users' code, and so needs a thread of its own.
    pub fn spawn_executor(
        &self,
        name: String,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<Task<()>> {
        let (task, handle) = task.remote_handle();
        self.0.spawn_executor(name, task.boxed())?;
        Ok(handle)
    }

    /// The time since the scheduler began. It never goes back.
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    pub fn clock(&self) -> Clock {
        Clock(self.0.clone())
    }

    /// Milliseconds since the epoch.
    pub fn wall_ms(&self) -> i64 {
        self.0.wall_ms()
    }

    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.0.sleep_until(self.now().saturating_add(duration))
    }

    /// Gives `None` if `work` is not done by `deadline`.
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

    /// Gives `None` if `work` takes longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.before(Some(self.now().saturating_add(limit)), work).await
    }

    /// A name that nobody else will choose.
    pub fn unique_id(&self) -> String {
        format!("{:016x}", self.0.random())
    }
}

/// Lets other tasks run, and lets this one be cancelled.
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
