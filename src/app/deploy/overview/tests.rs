//! Tests of the verdict and the totals, on made-up statuses of two workers.

use super::*;
use crate::app::deploy::Goal;
use crate::base::Error;
use crate::engine::observe::status::WorkerPhase;

fn partition(partition: i32, lag: u64) -> PartitionStatus {
    PartitionStatus {
        topic: "t".to_owned(),
        partition,
        settled: Some(0),
        lag_records: Some(lag),
        lag_seconds: Some(lag as f64),
        ..PartitionStatus::default()
    }
}

/// Returns the status of a running worker that has two of the topic's four partitions.
fn status(first_partition: i32) -> Status {
    Status {
        phase: Some(WorkerPhase::Running),
        uptime_seconds: 30.0,
        partitions: vec![partition(first_partition, 0), partition(first_partition + 1, 0)],
        partition_counts: [("t".to_owned(), 4)].into(),
        ..Status::default()
    }
}

/// Gathers an overview. A worker without a status does not answer, and a partition without an owner
/// lags by `unowned_lag`.
fn gather(
    statuses: [Option<Status>; 2],
    unowned_lag: Option<u64>,
    change: impl FnOnce(&mut Deployment),
) -> Overview {
    let worker = |id: usize| WorkerState {
        id: id.to_string(),
        state: "running".to_owned(),
        ..WorkerState::default()
    };
    let mut deployment = Deployment {
        goal: Some(Goal { workers: 2, ..Goal::first(1) }),
        can_scale: true,
        commands: CommandLines::on_host("job", None),
        workers: vec![worker(0), worker(1)],
        ..Deployment::standalone(None)
    };
    change(&mut deployment);
    let ask = |worker: &WorkerState| {
        statuses[worker.id.parse::<usize>().unwrap()].clone().ok_or_else(|| Error::fatal("frozen"))
    };
    Overview::gather("job", deployment, ask, |_, unowned| {
        unowned["t"].iter().filter_map(|&number| Some(partition(number, unowned_lag?))).collect()
    })
}

#[test]
fn the_lag_of_a_worker_that_does_not_answer_is_looked_up_or_else_unknown() {
    let overview = gather([Some(status(0)), None], Some(40), |_| {});
    assert_eq!(overview.verdict.text, "2 partitions have no owner");
    assert_eq!((overview.lag_records, overview.lag_seconds), (Some(80), Some(40.0)));
    assert_eq!(gather([Some(status(0)), None], None, |_| {}).lag_seconds, None);
    assert_eq!(gather([None, None], Some(40), |_| {}).lag_seconds, None);

    // A Pod that passes its probes may only be behind a firewall.
    let overview = gather([Some(status(0)), None], Some(40), |d| d.workers[1].passes_probes = true);
    assert_eq!((overview.state, &*overview.verdict.text), ("running", "Lag unknown"));
}

#[test]
fn partitions_that_move_in_a_rebalance_are_a_fault_only_once_they_lag() {
    let statuses = || [Some(status(0)), Some(Status { partitions: Vec::new(), ..status(2) })];
    assert_eq!(gather(statuses(), Some(1), |_| {}).verdict.text, "Keeping up");
    assert_eq!(gather(statuses(), Some(60), |_| {}).state, "degraded");
}

#[test]
fn a_deleted_topic_is_gone_once_one_worker_has_noticed() {
    let mut unaware = status(2);
    unaware.partition_counts.insert("deleted".to_owned(), 2);
    let overview = gather([Some(status(0)), Some(unaware)], None, |_| {});
    assert_eq!((overview.partitions.len(), &*overview.verdict.text), (4, "Keeping up"));
}

#[test]
fn a_worker_that_loads_a_new_partition_beside_its_others_is_running() {
    let state = |loading_partitions: usize| {
        let unready = Some("loading".to_owned());
        let mut loading = Status { phase: Some(WorkerPhase::Loading), unready, ..status(2) };
        loading.partitions[..loading_partitions].iter_mut().for_each(|p| p.settled = None);
        gather([Some(status(0)), Some(loading)], None, |_| {}).state
    };
    assert_eq!([state(1), state(2)], ["running", "degraded"]);
}

#[test]
fn partitions_that_stop_for_one_reason_share_a_bottleneck() {
    let stopped = |first| {
        let mut status = Status { unready: Some("stopped".to_owned()), ..status(first) };
        status.partitions[0].stopped = Some("denied".to_owned());
        status.bottlenecks = stop_bottlenecks(status.partitions.iter());
        Some(status)
    };
    let overview = gather([stopped(0), stopped(2)], None, |_| {});
    let reasons = Vec::from_iter(overview.bottlenecks.iter().map(|bottleneck| &bottleneck.reason));
    assert_eq!(reasons, ["t:0, t:2 have stopped: denied"]);
}

#[test]
fn a_crash_loop_is_over_once_the_worker_has_read_for_a_while() {
    let state = |uptime_seconds| {
        let statuses = [Some(status(0)), Some(Status { uptime_seconds, ..status(2) })];
        gather(statuses, None, |d| d.workers[1].state = "crash_loop".to_owned()).state
    };
    assert_eq!([state(1.0), state(6.0)], ["degraded", "running"]);
}

#[test]
fn more_workers_are_advised_only_if_all_else_is_well_and_there_is_room() {
    let advice = |other_kind, can_scale| {
        let lagging = |first, kind| {
            let bottlenecks = vec![Bottleneck::slow(kind, format!("{kind:?}")).at("bolt")];
            Some(Status { bottlenecks, ..status(first) })
        };
        let statuses = [lagging(0, BottleneckKind::Overloaded), lagging(2, other_kind)];
        let overview = gather(statuses, None, |d| d.can_scale = can_scale);
        overview.verdict.advice.map(|words| words[1..].join(" "))
    };
    assert_eq!(advice(BottleneckKind::Busy, true).unwrap(), "rebalance job --workers 3");
    assert_eq!(advice(BottleneckKind::Busy, false), None);
    assert_eq!(advice(BottleneckKind::Failing, true).unwrap(), "logs job");
}
