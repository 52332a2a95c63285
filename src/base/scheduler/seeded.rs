//! The deterministic [`Scheduler`] of the test driver and the simulation.
//!
//! One thread polls the ready tasks in a random order that follows from a seed. Time is simulated,
//! and moves only in `SeededRunner::wait`, which the owner should call only when no task is ready.
//! The same seed produces the same run, provided that the tasks take all time and randomness from
//! this scheduler.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Scheduler, SchedulerBackend};
use crate::base::clock::TimeSource;

/// The simulated wall clock at the start of a run: 2031-03-09T12:00:00Z.
pub(crate) const EPOCH_MS: i64 = 1_930_824_000_000;

/// The tasks, timers, clock and random numbers of one run.
struct SeededState {
    rng: fastrand::Rng,
    /// The wall clock when `now` is zero.
    epoch_ms: i64,
    now: Duration,
    /// The last id that was given to a task or a timer.
    next_id: u64,
    tasks: BTreeMap<u64, BoxFuture<'static, ()>>,
    /// The ids of the tasks that wait to be polled.
    ready: Vec<u64>,
    /// The pending timers, by their deadline and id.
    timers: BTreeMap<(Duration, u64), Waker>,
    /// A running hash of which task was polled at which time. Equal runs have equal hashes.
    trace: u64,
}

impl SeededState {
    fn id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }
}

/// A shared handle to the state of a run.
#[derive(Clone)]
struct SeededBackend(Arc<Mutex<SeededState>>);

/// Owns the tasks of a run. They make progress only when the owner calls [`step`](Self::step) or
/// [`wait`](Self::wait).
pub(crate) struct SeededRunner {
    backend: SeededBackend,
}

impl SeededRunner {
    pub fn new(seed: u64, epoch_ms: i64) -> Self {
        let state = SeededState {
            rng: fastrand::Rng::with_seed(seed),
            epoch_ms,
            now: Duration::ZERO,
            next_id: 0,
            tasks: BTreeMap::new(),
            ready: Vec::new(),
            timers: BTreeMap::new(),
            trace: 0,
        };
        Self { backend: SeededBackend(Arc::new(Mutex::new(state))) }
    }

    pub fn scheduler(&self) -> Scheduler {
        Scheduler(Arc::new(self.backend.clone()))
    }

    /// Polls one ready task. Returns whether any task was ready.
    pub fn step(&self) -> bool {
        self.backend.step()
    }

    /// Moves the clock to the next timer, or to `limit` if that is sooner. Returns whether a timer
    /// fired.
    pub fn wait(&self, limit: Duration) -> bool {
        let mut state = self.backend.0.lock();
        let next = match state.timers.first_key_value() {
            Some((&(deadline, _), _)) => deadline.min(limit),
            None => limit,
        };
        state.now = state.now.max(next);
        let later = state.timers.split_off(&(next, u64::MAX));
        let due = std::mem::replace(&mut state.timers, later);
        drop(state);

        let any_due = !due.is_empty();
        due.into_values().for_each(Waker::wake);
        any_due
    }
}

impl Drop for SeededRunner {
    /// Drops the tasks explicitly, because they hold references to the scheduler. The lock is
    /// released first, because a task may wake other tasks as it is dropped.
    fn drop(&mut self) {
        let tasks = std::mem::take(&mut self.backend.0.lock().tasks);
        drop(tasks);
    }
}

/// Runs `main` to completion. Returns its result, and a hash of which task ran when.
#[cfg(test)]
pub(crate) fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    seed: u64,
    main: impl FnOnce(Scheduler) -> F,
) -> (T, u64) {
    const A_DAY: Duration = Duration::from_secs(24 * 3600);
    let runner = SeededRunner::new(seed, EPOCH_MS);
    let mut main = runner.scheduler().spawn(main(runner.scheduler()));
    loop {
        if let Some(result) = (&mut main).now_or_never() {
            let trace = runner.backend.0.lock().trace;
            log_trace(seed, trace);
            return (result, trace);
        }
        assert!(runner.step() || runner.wait(A_DAY), "seed {seed}: no end after a simulated day");
    }
}

/// Appends the digest of a run to the file that `RAINBAND_TRACES` names, so that `scripts/traces`
/// can compare the runs of two commits.
#[cfg(test)]
fn log_trace(seed: u64, trace: u64) {
    use std::io::Write;

    let Some(path) = std::env::var_os("RAINBAND_TRACES") else { return };
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    file.write_all(format!("{seed} {trace:016x} {test}\n").as_bytes()).unwrap();
}

impl SeededBackend {
    fn step(&self) -> bool {
        let mut state = self.0.lock();
        if state.ready.is_empty() {
            return false;
        }
        let choices = state.ready.len();
        let choice = state.rng.usize(..choices);
        let id = state.ready.swap_remove(choice);
        let Some(mut task) = state.tasks.remove(&id) else { return true };
        let step = [id.to_le_bytes(), (state.now.as_nanos() as u64).to_le_bytes()];
        state.trace = xxh3_64_with_seed(step.as_flattened(), state.trace);
        drop(state);
        let waker = Waker::from(Arc::new(TaskWaker { state: Arc::downgrade(&self.0), id }));
        if task.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
            self.0.lock().tasks.insert(id, task);
        }
        true
    }
}

/// Puts a task back on the ready list.
struct TaskWaker {
    state: Weak<Mutex<SeededState>>,
    id: u64,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(state) = self.state.upgrade() {
            let mut state = state.lock();
            if !state.ready.contains(&self.id) {
                state.ready.push(self.id);
            }
        }
    }
}

/// A future that completes when the simulated clock reaches its deadline.
struct SeededSleep {
    seeded: SeededBackend,
    /// The deadline, and an id that distinguishes timers with equal deadlines.
    timer: (Duration, u64),
}

impl Future for SeededSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.seeded.0.lock();
        if state.now >= self.timer.0 {
            return Poll::Ready(());
        }
        state.timers.insert(self.timer, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for SeededSleep {
    fn drop(&mut self) {
        let waker = self.seeded.0.lock().timers.remove(&self.timer);
        drop(waker);
    }
}

impl SchedulerBackend for SeededBackend {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let mut state = self.0.lock();
        let id = state.id();
        state.tasks.insert(id, task);
        state.ready.push(id);
    }

    fn spawn_executor(&self, _name: String, task: BoxFuture<'static, ()>) -> std::io::Result<()> {
        self.spawn(task);
        Ok(())
    }

    fn random(&self) -> u64 {
        self.0.lock().rng.u64(..)
    }
}

impl TimeSource for SeededBackend {
    fn now(&self) -> Duration {
        self.0.lock().now
    }

    fn wall_ms(&self) -> i64 {
        let state = self.0.lock();
        state.epoch_ms.saturating_add(state.now.as_millis() as i64)
    }

    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()> {
        let id = self.0.lock().id();
        SeededSleep { seeded: self.clone(), timer: (time, id) }.boxed()
    }
}

impl Scheduler {
    /// Returns a random number below `bound`, for a test's own choices.
    pub fn below(&self, bound: u64) -> u64 {
        self.0.random() % bound
    }
}

/// Returns the seeds for a property test: `0..count`, unless `RAINBAND_SEEDS` is set to a seed such
/// as `17` or a range such as `0..5000`. Each seed is printed before its run, so the output of a
/// failed test ends with its seed.
pub(crate) fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let number = |text: &str| text.parse::<u64>().expect("RAINBAND_SEEDS is N or FROM..TO");
    let range = match std::env::var("RAINBAND_SEEDS") {
        Ok(text) => match text.split_once("..") {
            Some((from, to)) => number(from)..number(to),
            None => number(&text)..number(&text) + 1,
        },
        Err(_) => 0..count,
    };
    range.inspect(|seed| println!("seed {seed}"))
}
