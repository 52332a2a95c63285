//! Threads for one client of a server. Its tasks end with them.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{JoinError, JoinSet};

/// There is one thread for every two cores, up to this many. More would only pass work around.
const MOST_THREADS: usize = 4;

static RUNNING_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Gives the threads of dropped clients a moment to end. At exit, libkrb5 destroys its locks, and
/// aborts the process if a thread is still logging in.
pub(crate) fn await_client_threads() {
    let deadline = Instant::now() + Duration::from_millis(500);
    while RUNNING_THREADS.load(SeqCst) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) struct ClientRuntime {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl ClientRuntime {
    pub fn new(name: &str) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads((cores / 2).clamp(1, MOST_THREADS))
            .thread_name(name)
            .on_thread_start(|| _ = RUNNING_THREADS.fetch_add(1, SeqCst))
            .on_thread_stop(|| _ = RUNNING_THREADS.fetch_sub(1, SeqCst))
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// As if the caller ran it: it ends when this future is dropped, and its panic is the caller's.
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
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
