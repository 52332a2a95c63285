//! How a topology is doing, from what its platform and its workers say.

use serde::Serialize;

use super::{AutoscaleReport, Deployment, WorkerState, in_parallel};
use crate::base::{Error, Result};
use crate::engine::Status;
use crate::engine::observe::status::{BEHIND_SECONDS, Bottleneck, ComponentStatus, LastError};
use crate::records::json::PathReport;
use crate::spi::source::PlanStatus;

#[derive(Clone, Serialize)]
pub(crate) struct Overview {
    pub name: String,
    /// `running`, `degraded`, `down`, `changing`, `deactivated`, `failed`, or in local mode `finished`.
    pub state: &'static str,
    #[serde(rename = "submitted")]
    pub is_submitted: bool,
    pub version: Option<u64>,
    /// With an autoscaler, the least.
    pub wanted_workers: u32,
    pub autoscale: Option<AutoscaleReport>,
    pub ready_workers: usize,
    /// These four are null where no worker could be asked.
    pub keeping_up: Option<bool>,
    pub records_per_second: Option<f64>,
    pub lag_records: Option<u64>,
    pub lag_seconds: Option<f64>,
    /// The newest that a worker follows.
    pub plan: Option<PlanStatus>,
    #[serde(rename = "holdups")]
    pub bottlenecks: Vec<Bottleneck>,
    pub last_error: Option<LastError>,
    /// The field paths of the settings that have matched no record on any worker.
    pub unmatched_paths: Vec<PathReport>,
    /// What commands on it need, to find its platform.
    pub flags: Vec<String>,
    /// Those of all workers together.
    pub components: Vec<ComponentStatus>,
    pub workers: Vec<WorkerOverview>,
}

#[derive(Clone, Serialize)]
pub(crate) struct WorkerOverview {
    #[serde(flatten)]
    pub state: WorkerState,
    /// Why it is not ready, if it is not.
    pub unready: Option<String>,
    /// Why there is no status, if there is none.
    pub unreachable: Option<String>,
    pub partition_count: Option<usize>,
    pub status: Option<Status>,
}

impl WorkerOverview {
    fn new(state: WorkerState, status: Result<Status>) -> Self {
        let unready = match (&*state.state, &status) {
            ("running", Ok(status)) => status.unready.clone(),
            // A firewall may keep the API server from a Pod that is well.
            ("running", Err(error)) => (!state.passes_probes).then(|| error.to_string()),
            ("cannot_start", _) => state.error.clone(),
            ("crash_loop", _) => Some(format!(
                "it is in a crash loop: {}",
                state.error.as_deref().unwrap_or_default()
            )),
            (other, _) => Some(
                state
                    .error
                    .as_ref()
                    .map_or(format!("it is {other}"), |e| format!("it is {other}: {e}")),
            ),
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
    pub fn gather(
        name: &str,
        deployment: Deployment,
        ask: impl Fn(&WorkerState) -> Result<Status> + Sync,
    ) -> Self {
        let Deployment { goal, is_changing, unattended, flags, workers } = deployment;
        let workers =
            in_parallel(&workers, |worker| WorkerOverview::new(worker.clone(), ask(worker)));
        let statuses = || workers.iter().filter_map(|worker| worker.status.as_ref());
        let (wanted, is_active) = goal.map_or((0, false), |goal| (goal.workers, goal.active));
        let ready = workers.iter().filter(|worker| worker.unready.is_none()).count();
        let broken = |reason| Bottleneck { component: None, reason, broken: true };
        let mut bottlenecks = Vec::from_iter(unattended.filter(|_| is_active).map(broken));
        let unready = |w: &WorkerOverview| {
            Some(format!("worker {} is not ready: {}", w.state.id, w.unready.as_ref()?))
        };
        bottlenecks.extend(
            workers
                .iter()
                .filter_map(unready)
                .map(|why| Bottleneck { broken: !is_changing, ..broken(why) }),
        );
        for bottleneck in statuses().flat_map(|status| &status.holdups) {
            bottlenecks.extend((!bottlenecks.contains(bottleneck)).then(|| bottleneck.clone()));
        }
        let state = match goal {
            _ if is_changing => "changing",
            None => "failed",
            Some(_) if !is_active => "deactivated",
            Some(_) if ready == 0 => "down",
            Some(_) if ready < wanted as usize || bottlenecks.iter().any(|h| h.broken) => {
                "degraded"
            }
            Some(_) => "running",
        };
        let lag_seconds = statuses().map(|status| status.lag_seconds).reduce(f64::max);
        let is_well = ready > 0 && !bottlenecks.iter().any(|bottleneck| bottleneck.broken);
        Self {
            name: name.to_owned(),
            state,
            is_submitted: goal.is_none_or(|goal| goal.version > 0),
            version: goal.map(|goal| goal.version).filter(|&version| version > 0),
            wanted_workers: wanted,
            autoscale: goal.and_then(|goal| goal.autoscale).map(AutoscaleReport::from),
            ready_workers: ready,
            keeping_up: if is_well {
                lag_seconds.map(|lag| lag <= BEHIND_SECONDS)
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
                .filter_map(|s| s.last_error.clone())
                .max_by_key(|error| error.at.clone()),
            unmatched_paths: unmatched_everywhere(&Vec::from_iter(statuses())),
            flags,
            components: merge(statuses()),
            workers,
        }
    }

    /// For a run in local mode that is over.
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

fn merge<'a>(statuses: impl Iterator<Item = &'a Status>) -> Vec<ComponentStatus> {
    let mut all: Vec<ComponentStatus> = Vec::new();
    for one in statuses.flat_map(|status| &status.components) {
        match all.iter_mut().find(|sum| sum.name == one.name) {
            Some(sum) => sum.add(one),
            None => all.push(one.clone()),
        }
    }
    all
}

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
