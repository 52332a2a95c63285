//! One thread that runs ready tasks in a random order, and moves the clock only when none is
//! ready. One seed gives one trace.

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

/// What the wall clock shows at the start: 2031-03-09T12:00:00Z.
pub(crate) const EPOCH_MS: i64 = 1_930_824_000_000;

struct SeededState {
    rng: fastrand::Rng,
    epoch_ms: i64,
    now: Duration,
    next_id: u64,
    tasks: BTreeMap<u64, BoxFuture<'static, ()>>,
    ready: Vec<u64>,
    timers: BTreeMap<(Duration, u64), Waker>,
    trace: u64,
}

impl SeededState {
    fn id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }
}

#[derive(Clone)]
struct Seeded(Arc<Mutex<SeededState>>);

/// Owns the tasks, and runs them when it is told to.
pub(crate) struct SeededRunner(Seeded);

impl SeededRunner {
    pub fn new(seed: u64, epoch_ms: i64) -> Self {
        Self(Seeded(Arc::new(Mutex::new(SeededState {
            rng: fastrand::Rng::with_seed(seed),
            epoch_ms,
            now: Duration::ZERO,
            next_id: 0,
            tasks: BTreeMap::new(),
            ready: Vec::new(),
            timers: BTreeMap::new(),
            trace: 0,
        }))))
    }

    pub fn scheduler(&self) -> Scheduler {
        Scheduler(Arc::new(self.0.clone()))
    }

    /// Polls one task. Says whether any was ready.
    pub fn step(&self) -> bool {
        self.0.step()
    }

    /// Moves the clock to the next timer, or to `limit` if that is sooner. Says whether a timer
    /// went off.
    pub fn wait(&self, limit: Duration) -> bool {
        let mut world = self.0.0.lock();
        let next = world.timers.first_key_value().map_or(limit, |(&(time, _), _)| time.min(limit));
        world.now = world.now.max(next);
        let later = world.timers.split_off(&(next, u64::MAX));
        let due = std::mem::replace(&mut world.timers, later);
        drop(world);
        due.into_values().map(Waker::wake).count() > 0
    }
}

impl Drop for SeededRunner {
    /// Tasks hold the scheduler, and may wake others as they are dropped.
    fn drop(&mut self) {
        let tasks = std::mem::take(&mut self.0.0.lock().tasks);
        drop(tasks);
    }
}

/// Runs `main` to its end. Gives its result, and a digest of which task ran when.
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
            let trace = runner.0.0.lock().trace;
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

impl Seeded {
    fn step(&self) -> bool {
        let mut world = self.0.lock();
        if world.ready.is_empty() {
            return false;
        }
        let choices = world.ready.len();
        let choice = world.rng.usize(..choices);
        let id = world.ready.swap_remove(choice);
        let Some(mut task) = world.tasks.remove(&id) else { return true };
        let step = [id.to_le_bytes(), (world.now.as_nanos() as u64).to_le_bytes()];
        world.trace = xxh3_64_with_seed(step.as_flattened(), world.trace);
        drop(world);
        let waker = Waker::from(Arc::new(TaskWaker { world: Arc::downgrade(&self.0), id }));
        if task.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
            self.0.lock().tasks.insert(id, task);
        }
        true
    }
}

struct TaskWaker {
    world: Weak<Mutex<SeededState>>,
    id: u64,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(world) = self.world.upgrade() {
            let mut world = world.lock();
            if !world.ready.contains(&self.id) {
                world.ready.push(self.id);
            }
        }
    }
}

struct Sleep {
    seeded: Seeded,
    timer: (Duration, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut world = self.seeded.0.lock();
        if world.now >= self.timer.0 {
            return Poll::Ready(());
        }
        world.timers.insert(self.timer, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let waker = self.seeded.0.lock().timers.remove(&self.timer);
        drop(waker);
    }
}

impl SchedulerBackend for Seeded {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let mut world = self.0.lock();
        let id = world.id();
        world.tasks.insert(id, task);
        world.ready.push(id);
    }

    fn spawn_executor(&self, _name: String, task: BoxFuture<'static, ()>) -> std::io::Result<()> {
        self.spawn(task);
        Ok(())
    }

    fn random(&self) -> u64 {
        self.0.lock().rng.u64(..)
    }
}

impl TimeSource for Seeded {
    fn now(&self) -> Duration {
        self.0.lock().now
    }

    fn wall_ms(&self) -> i64 {
        let world = self.0.lock();
        world.epoch_ms.saturating_add(world.now.as_millis() as i64)
    }

    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()> {
        let id = self.0.lock().id();
        Sleep { seeded: self.clone(), timer: (time, id) }.boxed()
    }
}

impl Scheduler {
    /// A seeded number below `bound`, for a test's own choices.
    pub fn below(&self, bound: u64) -> u64 {
        self.0.random() % bound
    }
}

/// The seeds for a property test: `count` of them, or what `RAINBAND_SEEDS` says, such as `17`
/// or `0..5000`. Each is printed first, so a failure's output ends with its seed.
pub(crate) fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let number = |text: &str| text.parse::<u64>().expect("RAINBAND_SEEDS is N or FROM..TO");
    let range = std::env::var("RAINBAND_SEEDS").map_or(0..count, |text| {
        let range = text.split_once("..").map(|(from, to)| number(from)..number(to));
        range.unwrap_or_else(|| number(&text)..number(&text) + 1)
    });
    range.inspect(|seed| println!("seed {seed}"))
}
