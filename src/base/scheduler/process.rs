//! A simulated worker process, for the simulation's crashes and pauses.
//!
//! A process wraps the seeded scheduler and counts each poll of its tasks as a step. A test can
//! kill or pause all of those tasks together, between any two steps. Once the process is dead, none
//! of its tasks is polled again, and each is dropped when it is next woken. Only tests compile this
//! module, and it starts no real process.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;

use super::{Scheduler, SchedulerBackend};
use crate::base::clock::TimeSource;

/// A group of tasks that are killed or paused together.
#[derive(Clone)]
pub(crate) struct SimulatedProcess {
    /// The scheduler that runs the tasks of all processes.
    host: Scheduler,
    state: Arc<Mutex<ProcessState>>,
    /// How far the process's wall clock is ahead of the host's.
    pub clock_error_ms: i64,
}

/// A process's progress, and the faults that are scheduled for it.
#[derive(Default)]
struct ProcessState {
    steps: u64,
    /// The step before which the process dies.
    dies_at: Option<u64>,
    /// The step before which the process pauses, and for how long.
    pause: Option<(u64, Duration)>,
    is_paused: bool,
    /// The tasks to wake when the pause ends.
    paused_tasks: Vec<Waker>,
}

impl SimulatedProcess {
    pub fn new(host: &Scheduler) -> Self {
        Self { host: host.clone(), state: Arc::default(), clock_error_ms: 0 }
    }

    /// Returns a scheduler whose tasks belong to this process.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler(Arc::new(self.clone()))
    }

    /// Returns how often the process's tasks have been polled.
    pub fn steps(&self) -> u64 {
        self.state.lock().steps
    }

    /// Kills the process after `steps` more steps, unless it is due to die sooner.
    pub fn kill_after(&self, steps: u64) {
        let state = &mut *self.state.lock();
        state.dies_at = Some((state.steps + steps).min(state.dies_at.unwrap_or(u64::MAX)));
    }

    /// Pauses the process for `duration` after `steps` more steps, like a frozen virtual machine.
    pub fn sleep_after(&self, steps: u64, duration: Duration) {
        let state = &mut *self.state.lock();
        state.pause = Some((state.steps + steps, duration));
    }

    pub fn is_dead(&self) -> bool {
        let state = self.state.lock();
        state.dies_at.is_some_and(|dies_at| state.steps >= dies_at)
    }

    /// Starts a pause that is due, and returns whether the process is paused. If so, `waker` is
    /// woken when the pause ends.
    fn is_paused(&self, waker: &Waker) -> bool {
        let state = &mut *self.state.lock();
        if let Some((_, duration)) = state.pause.take_if(|(step, _)| state.steps >= *step) {
            state.is_paused = true;
            let timer = self.host.sleep(duration);
            let state = self.state.clone();
            let wake = timer.map(move |()| {
                state.lock().is_paused = false;
                let paused_tasks = std::mem::take(&mut state.lock().paused_tasks);
                paused_tasks.into_iter().for_each(Waker::wake);
            });
            self.host.0.spawn(wake.boxed());
        }
        if state.is_paused {
            state.paused_tasks.push(waker.clone());
        }
        state.is_paused
    }
}

impl SchedulerBackend for SimulatedProcess {
    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let process = self.clone();
        let gated = poll_fn(move |context| {
            if process.is_dead() {
                return Poll::Ready(());
            }
            if process.is_paused(context.waker()) {
                return Poll::Pending;
            }
            process.state.lock().steps += 1;
            task.poll_unpin(context)
        });
        self.host.0.spawn(gated.boxed());
    }

    fn spawn_executor(&self, _name: String, task: BoxFuture<'static, ()>) -> std::io::Result<()> {
        self.spawn(task);
        Ok(())
    }

    fn random(&self) -> u64 {
        self.host.0.random()
    }
}

impl TimeSource for SimulatedProcess {
    fn now(&self) -> Duration {
        self.host.now()
    }

    fn wall_ms(&self) -> i64 {
        self.host.wall_ms() + self.clock_error_ms
    }

    fn sleep_until(&self, time: Duration) -> BoxFuture<'static, ()> {
        self.host.0.sleep_until(time)
    }
}
