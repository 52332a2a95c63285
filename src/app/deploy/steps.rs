//! Shows the steps of a change to a submitted topology as they happen.
//!
//! [`StepLog`] prints one plain line for each step to standard error, so a terminal and a CI log show
//! the same. [`WorkerSteps`] turns successive states of the workers into such lines. On Kubernetes it
//! runs in the command. On a host it runs in the supervisor, which passes the lines on in
//! `state.json`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use super::{Goal, WorkerState};
use crate::base::counted;

/// The least time between two lines about what one worker is waiting for.
const REASON_INTERVAL: Duration = Duration::from_secs(1);

/// Prints the steps of one command, each with the time since the command began its work.
pub(crate) struct StepLog {
    began: Instant,
}

impl StepLog {
    pub fn start() -> Self {
        Self { began: Instant::now() }
    }

    pub fn print(&self, step: impl Display) {
        let seconds = self.began.elapsed().as_secs_f64();
        // A closed standard error must not interrupt the change.
        _ = writeln!(std::io::stderr(), "[{seconds:5.1}s] {step}");
    }

    pub fn print_all(&self, steps: impl IntoIterator<Item = impl Display>) {
        steps.into_iter().for_each(|step| self.print(step));
    }
}

/// Returns the step with which the work towards `goal` begins.
pub(super) fn pursuing(goal: Goal) -> String {
    match goal.active {
        true => format!("running version {} on {}", goal.version, counted(goal.workers, "worker")),
        false => "stopping all workers".to_owned(),
    }
}

/// Returns the step that follows a failed version. `fallback` is the goal that is restored.
pub(super) fn undoing(failed: Goal, fallback: Option<Goal>) -> String {
    let next = match fallback {
        Some(old) => format!("rolling back to version {}", old.version),
        None => "stopping its workers".to_owned(),
    };
    format!("version {} did not become ready; {next}", failed.version)
}

/// Remembers what has been said about each worker, so that only changes are reported.
#[derive(Default)]
pub(super) struct WorkerSteps {
    /// By the worker's name, which includes its version.
    reported: BTreeMap<String, ReportedWorker>,
}

/// What the last lines about a worker have said.
struct ReportedWorker {
    restarts: u32,
    is_stopping: bool,
    readiness: Readiness,
}

enum Readiness {
    Starting,
    Waiting { reason: String, reported_at: Instant },
    Ready,
}

impl WorkerSteps {
    /// `workers` are the workers from before the change, which count as ready until they are not.
    pub fn new(workers: &[WorkerState]) -> Self {
        let known = |worker| (name(worker), ReportedWorker::new(worker, Readiness::Ready));
        Self { reported: workers.iter().map(known).collect() }
    }

    /// Returns a line for each worker that has started, has exited, or is stopping or has stopped
    /// since the last call.
    pub fn follow_processes(&mut self, workers: &[WorkerState]) -> Vec<String> {
        let present = BTreeMap::from_iter(workers.iter().map(|worker| (name(worker), worker)));
        let gone = self.reported.extract_if(.., |name, _| !present.contains_key(name));
        let mut steps = Vec::from_iter(gone.map(|(name, _)| format!("{name} has stopped")));

        for (name, worker) in present {
            let reported = self.reported.entry(name.clone()).or_insert_with(|| {
                steps.push(format!("{name} is starting"));
                ReportedWorker { restarts: 0, is_stopping: false, readiness: Readiness::Starting }
            });
            if worker.restarts > reported.restarts {
                let error = worker.error.as_deref().unwrap_or("no reason is known");
                steps.push(format!("{name} has exited: {error}"));
                reported.readiness = Readiness::Starting;
            }
            if is_stopping(worker) && !reported.is_stopping {
                steps.push(format!("{name} is stopping"));
            }
            reported.restarts = worker.restarts;
            reported.is_stopping = is_stopping(worker);
        }
        steps
    }

    /// Returns a line if a worker has become ready, or is waiting for something else than before.
    /// `unready` is the worker's reason for not being ready.
    pub fn follow_readiness(
        &mut self,
        worker: &WorkerState,
        unready: Option<&str>,
    ) -> Option<String> {
        let name = name(worker);
        let readiness = &mut self.reported.get_mut(&name)?.readiness;
        match (&*readiness, unready) {
            (Readiness::Ready, None) => None,
            (_, None) => {
                *readiness = Readiness::Ready;
                Some(format!("{name} is ready"))
            }
            (Readiness::Waiting { reason, reported_at }, Some(new_reason))
                if reason == new_reason || reported_at.elapsed() < REASON_INTERVAL =>
            {
                None
            }
            (_, Some(reason)) => {
                let reported_at = Instant::now();
                *readiness = Readiness::Waiting { reason: reason.to_owned(), reported_at };
                Some(format!("{name} is not ready: {reason}"))
            }
        }
    }
}

impl ReportedWorker {
    /// A worker that is stopping already is reported as stopping once more, since the change waits
    /// for it.
    fn new(worker: &WorkerState, readiness: Readiness) -> Self {
        Self { restarts: worker.restarts, is_stopping: false, readiness }
    }
}

fn is_stopping(worker: &WorkerState) -> bool {
    worker.state == "stopping"
}

fn name(worker: &WorkerState) -> String {
    match &*worker.id {
        WorkerState::TRIAL_ID => format!("the trial worker of version {}", worker.version),
        id => format!("worker {id} of version {}", worker.version),
    }
}
