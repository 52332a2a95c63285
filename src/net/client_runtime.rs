//! A Tokio runtime for one client of a server: HDFS, Cassandra or a schema registry. Dropping the
//! runtime ends the client's background tasks, which would otherwise keep its connections open.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{JoinError, JoinSet};

/// A runtime has one thread for every two cores, up to this many. More would only pass work around.
const MAX_THREADS: usize = 4;

/// The number of live threads of all client runtimes.
static RUNNING_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Waits briefly for the threads of dropped clients to end. At exit, libkrb5 destroys its locks, and
/// aborts the process if a thread is still authenticating.
pub(crate) fn await_client_threads() {
    let deadline = Instant::now() + Duration::from_millis(500);
    while RUNNING_THREADS.load(SeqCst) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A runtime that shuts down without blocking, so that async code may drop it.
pub(crate) struct ClientRuntime {
    pub handle: Handle,
    /// `None` only while this value is being dropped.
    runtime: Option<Runtime>,
}

impl ClientRuntime {
    /// Starts a runtime whose threads are called `name`.
    pub fn new(name: &str) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads((cores / 2).clamp(1, MAX_THREADS))
            .thread_name(name)
            .on_thread_start(|| _ = RUNNING_THREADS.fetch_add(1, SeqCst))
            .on_thread_stop(|| _ = RUNNING_THREADS.fetch_sub(1, SeqCst))
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Runs `work` on this runtime as if the caller ran it: dropping the returned future cancels the
    /// work, and a panic in the work continues in the caller.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.handle);
        match task.join_next().await.map(|ended| ended.map_err(JoinError::try_into_panic)) {
            Some(Ok(result)) => result,
            Some(Err(Ok(panic))) => std::panic::resume_unwind(panic),
            _ => unreachable!("nothing cancels the task while its runtime is borrowed"),
        }
    }
}

impl Drop for ClientRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
