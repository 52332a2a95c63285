//! A simulated process: tasks that sleep together, and die together between any two steps.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;

use super::{Scheduler, SchedulerBackend};
use crate::base::clock::TimeSource;

#[derive(Clone)]
pub(crate) struct SimulatedProcess {
    host: Scheduler,
    life: Arc<Mutex<ProcessState>>,
    /// How far its wall clock is ahead of the host's.
    pub clock_error_ms: i64,
}

#[derive(Default)]
struct ProcessState {
    steps: u64,
    /// The step before which it dies.
    death: Option<u64>,
    /// The step before which it falls asleep, and for how long.
    nap: Option<(u64, Duration)>,
    is_asleep: bool,
    sleepers: Vec<Waker>,
}

impl SimulatedProcess {
    pub fn new(host: &Scheduler) -> Self {
        Self { host: host.clone(), life: Arc::default(), clock_error_ms: 0 }
    }

    pub fn scheduler(&self) -> Scheduler {
        Scheduler(Arc::new(self.clone()))
    }

    /// How often its tasks were polled.
    pub fn steps(&self) -> u64 {
        self.life.lock().steps
    }

    pub fn kill_after(&self, steps: u64) {
        let life = &mut *self.life.lock();
        life.death = Some((life.steps + steps).min(life.death.unwrap_or(u64::MAX)));
    }

    pub fn sleep_after(&self, steps: u64, duration: Duration) {
        let life = &mut *self.life.lock();
        life.nap = Some((life.steps + steps, duration));
    }

    pub fn is_dead(&self) -> bool {
        let life = self.life.lock();
        life.death.is_some_and(|death| life.steps >= death)
    }

    /// Whether a task has to wait.
    fn is_asleep(&self, waker: &Waker) -> bool {
        let life = &mut *self.life.lock();
        if let Some((_, duration)) = life.nap.take_if(|(step, _)| life.steps >= *step) {
            life.is_asleep = true;
            let alarm = self.host.sleep(duration);
            let life = self.life.clone();
            let wake = alarm.map(move |()| {
                life.lock().is_asleep = false;
                std::mem::take(&mut life.lock().sleepers).into_iter().for_each(Waker::wake);
            });
            self.host.0.spawn(wake.boxed());
        }
        life.sleepers.extend(life.is_asleep.then(|| waker.clone()));
        life.is_asleep
    }
}

impl SchedulerBackend for SimulatedProcess {
    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let process = self.clone();
        let gated = poll_fn(move |context| {
            if process.is_dead() {
                return Poll::Ready(());
            }
            if process.is_asleep(context.waker()) {
                return Poll::Pending;
            }
            process.life.lock().steps += 1;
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
