//! A topology's health at one moment, combined from its platform's `Deployment` and each worker's
//! `Status`. `topology status`, `list`, `top` and the web page all show an [`Overview`].
//!
//! The two backends in `ui::backend` call `Overview::gather`. A worker that does not answer is
//! still listed, but adds nothing to the totals. Errors are not redacted here: `ui::api` does that
//! for HTTP callers.

use serde::Serialize;

use super::{AutoscaleReport, CommandLines, Deployment, WorkerState, in_parallel};
use crate::base::{Error, Result};
use crate::engine::Status;
use crate::engine::observe::status::{Bottleneck, ComponentStatus, LAGGING_SECONDS, LastError};
use crate::records::json::PathReport;
use crate::spi::source::PlanStatus;

/// The state and totals of one topology. It is the JSON of `status --json` and of the API.
#[derive(Clone, Serialize)]
pub(crate) struct Overview {
    pub name: String,
    /// `running`, `degraded`, `down`, `changing`, `deactivated`, `failed`, or in local mode
    /// `finished`. `failed` means that the topology has no goal because no version became ready, or
    /// that a local run ended with an error.
    pub state: &'static str,
    #[serde(rename = "submitted")]
    pub is_submitted: bool,
    pub version: Option<u64>,
    /// The desired number of workers. With an autoscaler, the minimum.
    pub wanted_workers: u32,
    pub autoscale: Option<AutoscaleReport>,
    pub ready_workers: usize,
    /// Whether a worker is ready, nothing is broken and the lag is low. `None` if that is unknown.
    pub keeping_up: Option<bool>,
    /// The sum over all workers. `None`, like the lags, if no worker answered.
    pub records_per_second: Option<f64>,
    pub lag_records: Option<u64>,
    /// The highest lag of any worker.
    pub lag_seconds: Option<f64>,
    /// The newest partition assignment plan that any worker follows.
    pub plan: Option<PlanStatus>,
    #[serde(rename = "holdups")]
    pub bottlenecks: Vec<Bottleneck>,
    pub last_error: Option<LastError>,
    /// The field paths in the settings that have matched no record on any worker.
    pub unmatched_paths: Vec<PathReport>,
    /// The flags that a `topology` command needs to reach the topology's platform.
    pub flags: Vec<String>,
    /// The commands that can be offered for the topology.
    pub commands: CommandLines,
    /// Each component's figures, combined over all workers.
    pub components: Vec<ComponentStatus>,
    pub workers: Vec<WorkerOverview>,
}

/// One worker's process state, together with the status that it reports.
#[derive(Clone, Serialize)]
pub(crate) struct WorkerOverview {
    #[serde(flatten)]
    pub state: WorkerState,
    /// Why the worker is not ready. `None` if it is ready.
    pub unready: Option<String>,
    /// The error from fetching `status`, if that failed.
    pub unreachable: Option<String>,
    pub partition_count: Option<usize>,
    pub status: Option<Status>,
}

impl WorkerOverview {
    fn new(state: WorkerState, status: Result<Status>) -> Self {
        let unready = match (&*state.state, &status) {
            ("running", Ok(status)) => status.unready.clone(),
            // A firewall may block the API server from a healthy Pod, so trust the probes.
            ("running", Err(error)) => (!state.passes_probes).then(|| error.to_string()),
            ("cannot_start", _) => state.error.clone(),
            ("crash_loop", _) => Some(format!(
                "the process is in a crash loop: {}",
                state.error.as_deref().unwrap_or_default()
            )),
            (other, _) => match &state.error {
                Some(error) => Some(format!("the process is {other}: {error}")),
                None => Some(format!("the process is {other}")),
            },
        };
        Self {
            state,
            unready,
            unreachable: status.as_ref().err().map(Error::to_string),
            partition_count: status.as_ref().ok().map(|status| status.partitions.len()),
            status: status.ok(),
        }
    }
}

impl Overview {
    /// Calls `ask` for all workers in parallel, and combines their statuses.
    pub fn gather(
        name: &str,
        deployment: Deployment,
        ask: impl Fn(&WorkerState) -> Result<Status> + Sync,
    ) -> Self {
        let Deployment { goal, is_changing, unattended, flags, commands, workers } = deployment;
        let workers =
            in_parallel(&workers, |worker| WorkerOverview::new(worker.clone(), ask(worker)));
        let statuses = || workers.iter().filter_map(|worker| worker.status.as_ref());
        let wanted = goal.map_or(0, |goal| goal.workers);
        let is_active = goal.is_some_and(|goal| goal.active);
        let ready = workers.iter().filter(|worker| worker.unready.is_none()).count();

        let mut bottlenecks = Vec::new();
        if let Some(reason) = unattended.filter(|_| is_active) {
            bottlenecks.push(Bottleneck { component: None, reason, broken: true });
        }
        for worker in &workers {
            if let Some(why) = &worker.unready {
                let reason = format!("worker {} is not ready: {why}", worker.state.id);
                bottlenecks.push(Bottleneck { component: None, reason, broken: !is_changing });
            }
        }
        for bottleneck in statuses().flat_map(|status| &status.bottlenecks) {
            if !bottlenecks.contains(bottleneck) {
                bottlenecks.push(bottleneck.clone());
            }
        }

        let state = match goal {
            _ if is_changing => "changing",
            None => "failed",
            Some(_) if !is_active => "deactivated",
            Some(_) if ready == 0 => "down",
            Some(_)
                if ready < wanted as usize
                    || bottlenecks.iter().any(|bottleneck| bottleneck.broken) =>
            {
                "degraded"
            }
            Some(_) => "running",
        };
        let lag_seconds = statuses().map(|status| status.lag_seconds).reduce(f64::max);
        let is_healthy = ready > 0 && !bottlenecks.iter().any(|bottleneck| bottleneck.broken);
        Self {
            name: name.to_owned(),
            state,
            is_submitted: goal.is_none_or(|goal| goal.version > 0),
            version: goal.map(|goal| goal.version).filter(|&version| version > 0),
            wanted_workers: wanted,
            autoscale: goal.and_then(|goal| goal.autoscale).map(AutoscaleReport::from),
            ready_workers: ready,
            keeping_up: if is_healthy {
                lag_seconds.map(|lag| lag <= LAGGING_SECONDS)
            } else {
                Some(false)
            },
            records_per_second: statuses()
                .map(|status| status.records_per_second)
                .reduce(|a, b| a + b),
            lag_records: statuses().map(|status| status.lag_records).reduce(|a, b| a + b),
            lag_seconds,
            plan: statuses()
                .filter_map(|status| status.plan.clone())
                .max_by_key(|plan| plan.number),
            bottlenecks,
            last_error: statuses()
                .filter_map(|status| status.last_error.clone())
                .max_by_key(|error| error.at.clone()),
            unmatched_paths: unmatched_everywhere(&Vec::from_iter(statuses())),
            flags,
            commands,
            components: sum_components(statuses()),
            workers,
        }
    }

    /// Marks the overview of a run in local mode as finished or failed.
    pub fn ended(self, error: Option<String>) -> Self {
        let state = if error.is_some() { "failed" } else { "finished" };
        let bottlenecks = Vec::from_iter(error.map(|reason| Bottleneck {
            component: None,
            reason,
            broken: true,
        }));
        Self { state, bottlenecks, keeping_up: None, ..self }
    }
}

fn sum_components<'a>(statuses: impl Iterator<Item = &'a Status>) -> Vec<ComponentStatus> {
    let mut all: Vec<ComponentStatus> = Vec::new();
    for component in statuses.flat_map(|status| &status.components) {
        match all.iter_mut().find(|sum| sum.name == component.name) {
            Some(sum) => sum.add(component),
            None => all.push(component.clone()),
        }
    }
    all
}

/// Returns the paths that some worker reports as unmatched and no worker has matched.
fn unmatched_everywhere(statuses: &[&Status]) -> Vec<PathReport> {
    let mut unmatched: Vec<PathReport> = Vec::new();
    for path in statuses.iter().flat_map(|status| &status.unmatched_paths) {
        let is_same = |other: &PathReport| other.setting == path.setting && other.path == path.path;
        if !statuses.iter().flat_map(|status| &status.matched_paths).chain(&unmatched).any(is_same)
        {
            unmatched.push(path.clone());
        }
    }
    unmatched
}
