//! A topology's health at one moment, combined from its platform's `Deployment` and each worker's
//! `Status`. `topology status`, `list`, `top` and the web page all show an [`Overview`].
//!
//! The two backends in `ui::backend` call `Overview::gather`. Errors are not redacted here:
//! `ui::api` does that for HTTP callers.
//!
//! - `workers`: each worker's process and status.
//! - `partitions`: every partition, including those of workers that do not answer.
//! - `verdict`: the summary in a few words, and the command to run next.

mod partitions;
#[cfg(test)]
mod tests;
mod verdict;
mod workers;

use serde::Serialize;

pub(crate) use self::partitions::{PartitionOverview, PartitionState};
use self::verdict::Verdict;
pub(crate) use self::workers::WorkerOverview;
use super::{AutoscaleReport, CommandLines, Deployment, WorkerState, in_parallel};
use crate::base::Result;
use crate::engine::Status;
use crate::engine::observe::diagnosis::stop_bottlenecks;
use crate::engine::observe::status::{
    Bottleneck, BottleneckKind, ComponentStatus, LagTotals, LastError, PartitionStatus,
};
use crate::records::json::PathReport;
use crate::spi::source::{Assignment, PlanStatus};

/// The state and totals of one topology. It is the JSON of `status --json` and of the API.
#[derive(Clone, Serialize)]
pub(crate) struct Overview {
    pub name: String,
    /// `running`, `degraded`, `down`, `changing`, `deactivated`, `failed`, or in local mode
    /// `finished`. `failed` means that the topology has no goal because no version became ready, or
    /// that a local run ended with an error.
    pub state: &'static str,
    pub verdict: Verdict,
    #[serde(rename = "submitted")]
    pub is_submitted: bool,
    pub version: Option<u64>,
    /// The desired number of workers. With an autoscaler, the minimum.
    pub wanted_workers: u32,
    pub autoscale: Option<AutoscaleReport>,
    pub ready_workers: usize,
    /// The workers that are ready, or would be but for a partition that is stopped or loading.
    pub running_workers: usize,
    /// Whether a worker runs, nothing is broken and the lag is low. `None` if that is unknown.
    pub keeping_up: Option<bool>,
    /// The sum over all workers. `None` if no worker answered.
    pub records_per_second: Option<f64>,
    /// The [`LagTotals`] of all partitions. `None` means unknown.
    pub lag_records: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub freshness_seconds: Option<f64>,
    /// The newest partition assignment plan that any worker follows.
    pub plan: Option<PlanStatus>,
    /// The worst bottleneck comes first.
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
    /// The worst partition comes first.
    pub partitions: Vec<PartitionOverview>,
}

impl Overview {
    /// Calls `ask` for all workers in parallel, and combines their statuses. If some partitions have
    /// no owner, `look_up` must ask the given worker for their lag.
    pub fn gather(
        name: &str,
        deployment: Deployment,
        ask: impl Fn(&WorkerState) -> Result<Status> + Sync,
        look_up: impl FnOnce(&WorkerState, &Assignment) -> Vec<PartitionStatus>,
    ) -> Self {
        let Deployment { goal, is_changing, unattended, can_scale, flags, commands, workers } =
            deployment;
        let mut workers =
            in_parallel(&workers, |worker| WorkerOverview::new(worker.clone(), ask(worker)));
        let is_submitted = goal.is_none_or(|goal| goal.version > 0);
        if !is_submitted {
            // A worker that was started by hand may share its topics with workers that are not known
            // here, so the overview covers only its own partitions.
            let statuses = workers.iter_mut().filter_map(|worker| worker.status.as_mut());
            statuses.for_each(|status| status.partition_counts.clear());
        }
        let statuses = || workers.iter().filter_map(|worker| worker.status.as_ref());
        let wanted = goal.map_or(0, |goal| goal.workers);
        let is_active = goal.is_some_and(|goal| goal.active);
        let running = workers.iter().filter(|worker| worker.not_running.is_none()).count();

        let partitions = partitions::list(&workers, is_changing, |unowned| {
            let knows_topics = |worker: &&WorkerOverview| {
                worker.status.as_ref().is_some_and(|status| !status.partition_counts.is_empty())
            };
            let worker = workers.iter().find(knows_topics);
            worker.map(|worker| look_up(&worker.state, unowned)).unwrap_or_default()
        });
        let lag = total_lag(&workers, &partitions);

        let unattended = unattended.filter(|_| is_active);
        let mut bottlenecks = Vec::from_iter(
            unattended.map(|reason| Bottleneck::broken(BottleneckKind::Worker, reason)),
        );
        bottlenecks.extend(workers::bottlenecks(&workers, is_changing));
        bottlenecks.extend(stop_bottlenecks(partitions.iter().map(|row| &row.status)));
        if is_active {
            let are_all_running = running >= workers.len().max(wanted as usize);
            bottlenecks.extend(partitions::unowned_bottleneck(
                &workers,
                &partitions,
                are_all_running,
                is_changing,
            ));
        }
        for bottleneck in statuses().flat_map(|status| &status.bottlenecks) {
            if bottleneck.kind != BottleneckKind::Stopped && !bottlenecks.contains(bottleneck) {
                bottlenecks.push(bottleneck.clone());
            }
        }
        bottlenecks.sort_by_key(|bottleneck| (!bottleneck.broken, bottleneck.kind));
        let is_broken = bottlenecks.iter().any(|bottleneck| bottleneck.broken);

        let is_stopped = |row: &PartitionOverview| row.state == PartitionState::Stopped;
        let are_all_stopped = !partitions.is_empty() && partitions.iter().all(is_stopped);
        let state = match goal {
            _ if is_changing => "changing",
            None => "failed",
            Some(_) if !is_active => "deactivated",
            Some(_) if running == 0 || are_all_stopped => "down",
            Some(_) if running < wanted as usize || is_broken => "degraded",
            Some(_) => "running",
        };
        let is_lagging = partitions.iter().any(|row| row.status.is_lagging());
        let keeping_up = match running == 0 || is_broken || is_lagging {
            true => Some(false),
            false => lag.records.and(lag.seconds).map(|_| true),
        };

        let mut overview = Self {
            name: name.to_owned(),
            state,
            verdict: Verdict::default(),
            is_submitted,
            version: goal.map(|goal| goal.version).filter(|&version| version > 0),
            wanted_workers: wanted,
            autoscale: goal.and_then(|goal| goal.autoscale).map(AutoscaleReport::from),
            ready_workers: workers.iter().filter(|worker| worker.unready.is_none()).count(),
            running_workers: running,
            keeping_up,
            records_per_second: statuses()
                .map(|status| status.records_per_second)
                .reduce(|a, b| a + b),
            lag_records: lag.records,
            lag_seconds: lag.seconds,
            freshness_seconds: lag.freshness_seconds,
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
            partitions,
        };
        overview.verdict = Verdict::of(&overview, can_scale);
        overview
    }

    /// Marks the overview of a run in local mode as finished or failed.
    pub fn ended(mut self, error: Option<String>) -> Self {
        self.state = if error.is_some() { "failed" } else { "finished" };
        self.bottlenecks =
            Vec::from_iter(error.map(|reason| Bottleneck::broken(BottleneckKind::Other, reason)));
        self.keeping_up = None;
        for row in self.partitions.iter_mut().filter(|row| row.state != PartitionState::Stopped) {
            row.state = PartitionState::Ended;
            row.why = None;
        }
        self.verdict = Verdict::of(&self, false);
        self
    }
}

/// Returns the lag of all partitions. An empty list means no lag only if every worker says so.
fn total_lag(workers: &[WorkerOverview], partitions: &[PartitionOverview]) -> LagTotals {
    let has_joined =
        |worker: &WorkerOverview| worker.status.as_ref().is_some_and(Status::has_joined);
    if partitions.is_empty() && (workers.is_empty() || !workers.iter().all(has_joined)) {
        return LagTotals::default();
    }
    LagTotals::of(partitions.iter().map(|row| &row.status))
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
