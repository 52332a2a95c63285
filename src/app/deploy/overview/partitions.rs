//! Lists every partition of a topology, including those that no worker reports.
//!
//! Each worker reports its own partitions, and how many each topic has. The rest belong to a worker
//! that has died or is frozen, or are moving in a rebalance. `Overview::gather` asks a worker that
//! answers to look up their lag in Kafka.

use std::collections::BTreeMap;

use serde::Serialize;

use super::WorkerOverview;
use crate::engine::Status;
use crate::engine::observe::diagnosis::name_partitions;
use crate::engine::observe::status::{Bottleneck, BottleneckKind, PartitionStatus};
use crate::spi::source::Assignment;

/// One row of the list of partitions.
#[derive(Clone, Serialize)]
pub(crate) struct PartitionOverview {
    #[serde(flatten)]
    pub status: PartitionStatus,
    /// The id of the worker that has the partition.
    pub worker: Option<String>,
    pub state: PartitionState,
    /// Why the partition is not keeping up, if it is not.
    pub why: Option<String>,
}

/// What a partition is doing. The worst state comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PartitionState {
    Unowned,
    Stopped,
    Paused,
    Lagging,
    Loading,
    /// The partition's lag is unknown.
    Unknown,
    Reading,
    /// The run in local mode is over.
    Ended,
}

impl PartitionState {
    pub fn label(self) -> &'static str {
        match self {
            Self::Unowned => "no owner",
            Self::Stopped => "stopped",
            Self::Paused => "paused",
            Self::Lagging => "lagging",
            Self::Loading => "loading",
            Self::Unknown => "unknown",
            Self::Reading => "reading",
            Self::Ended => "ended",
        }
    }
}

/// Returns all partitions, the worst first. `look_up` returns the lag of partitions without an
/// owner, and leaves out those whose lag is unknown.
pub(super) fn list(
    workers: &[WorkerOverview],
    is_changing: bool,
    look_up: impl FnOnce(&Assignment) -> Vec<PartitionStatus>,
) -> Vec<PartitionOverview> {
    let mut all: BTreeMap<(String, i32), PartitionOverview> = BTreeMap::new();
    for worker in workers {
        let Some(status) = &worker.status else { continue };
        for partition in &status.partitions {
            let key = (partition.topic.clone(), partition.partition);
            // A worker that was frozen may still list a partition that another has taken over.
            if all.get(&key).is_none_or(|other| other.status.settled < partition.settled) {
                all.insert(key, owned(partition, &worker.state.id, status));
            }
        }
    }

    let mut missing = Assignment::new();
    for (topic, count) in partition_counts(workers) {
        for partition in
            (0..count).filter(|&partition| !all.contains_key(&(topic.clone(), partition)))
        {
            missing.entry(topic.clone()).or_default().insert(partition);
        }
    }

    // The consumer group's offsets would overstate the lag of a worker that is reading.
    let unseen = workers.iter().find(|worker| worker.is_running_unseen());
    let (state, why) = match unseen {
        Some(worker) => {
            (PartitionState::Unknown, format!("worker {} cannot be reached", worker.state.id))
        }
        None => (PartitionState::Unowned, why_unowned(workers, is_changing).to_owned()),
    };
    let looked_up =
        if missing.is_empty() || unseen.is_some() { Vec::new() } else { look_up(&missing) };
    let without_lag = missing.into_iter().flat_map(|(topic, partitions)| {
        partitions.into_iter().map(move |partition| PartitionStatus {
            topic: topic.clone(),
            partition,
            ..PartitionStatus::default()
        })
    });
    for status in without_lag.chain(looked_up) {
        let key = (status.topic.clone(), status.partition);
        all.insert(key, PartitionOverview { status, worker: None, state, why: Some(why.clone()) });
    }

    // The sort is stable, and small lags count as equal, so that rows stay in place.
    let mut all = Vec::from_iter(all.into_values());
    let lag = |row: &PartitionOverview| {
        row.status.lag_seconds.filter(|_| row.status.is_lagging()).unwrap_or(0.0)
    };
    all.sort_by(|a, b| a.state.cmp(&b.state).then(lag(b).total_cmp(&lag(a))));
    all
}

/// Returns the partition counts of the topics that all workers know. Each worker counts at its own
/// times, so one that has not noticed yet still lists a topic that has been deleted.
fn partition_counts(workers: &[WorkerOverview]) -> impl Iterator<Item = (&String, i32)> {
    let statuses = workers.iter().filter_map(|worker| worker.status.as_ref());
    let counts =
        statuses.map(|status| &status.partition_counts).filter(|counts| !counts.is_empty());
    let all = counts.clone().flatten().map(|(topic, &count)| (topic, count));
    all.filter(move |(topic, _)| counts.clone().all(|counts| counts.contains_key(*topic)))
}

fn owned(partition: &PartitionStatus, worker_id: &str, worker: &Status) -> PartitionOverview {
    let cause = worker.bottlenecks.iter().find(|bottleneck| bottleneck.kind.causes_lag());
    let cause = cause.map(|bottleneck| bottleneck.reason.clone());
    let (state, why) = match (&partition.stopped, &partition.paused) {
        (Some(error), _) => (PartitionState::Stopped, Some(error.clone())),
        (None, Some(pause)) => match cause {
            Some(cause) => (PartitionState::Paused, Some(format!("{pause}; {cause}"))),
            None => (PartitionState::Paused, Some(pause.clone())),
        },
        _ if partition.settled.is_none() => {
            let loading = "the worker is claiming the partition, or loading its state";
            (PartitionState::Loading, cause.or(Some(loading.to_owned())))
        }
        _ if partition.is_lagging() => (PartitionState::Lagging, cause),
        _ if partition.lag_records.is_none() => (PartitionState::Unknown, cause),
        _ => (PartitionState::Reading, None),
    };
    PartitionOverview { status: partition.clone(), worker: Some(worker_id.to_owned()), state, why }
}

/// Whether a worker does not answer, or has been restarted and waits for its consumer group.
fn is_any_lost(workers: &[WorkerOverview]) -> bool {
    workers.iter().any(|worker| worker.status.as_ref().is_none_or(|status| !status.has_joined()))
}

fn why_unowned(workers: &[WorkerOverview], is_changing: bool) -> &'static str {
    if is_changing {
        "the consumer group is moving it to another worker"
    } else if is_any_lost(workers) {
        "its worker is lost, and the consumer group moves it after `session.timeout.ms`"
    } else {
        "the consumer group has assigned it to none of the topology's workers"
    }
}

/// Describes the partitions that have no owner. While all workers run, that is a fault only once
/// the partitions lag, because every rebalance leaves some without an owner for a moment.
pub(super) fn unowned_bottleneck(
    workers: &[WorkerOverview],
    partitions: &[PartitionOverview],
    are_all_running: bool,
    is_changing: bool,
) -> Option<Bottleneck> {
    let unowned = partitions.iter().filter(|row| row.state == PartitionState::Unowned);
    let unowned = Vec::from_iter(unowned.map(|row| &row.status));
    let is_lagging = unowned.iter().any(|partition| partition.is_lagging());
    if unowned.is_empty() || (are_all_running && !is_lagging) {
        return None;
    }
    let mut reason = format!("no worker is reading {}", name_partitions(&unowned));
    if !is_changing && is_any_lost(workers) {
        reason += "; the consumer group waits `session.timeout.ms` for a worker that is lost";
    }
    Some(Bottleneck { broken: !is_changing, ..Bottleneck::broken(BottleneckKind::Unowned, reason) })
}
