//! Explains stopped partitions, and a lag that no outage explains.
//!
//! `LiveStatus` calls these functions for one worker. The overview of a topology calls
//! [`stop_bottlenecks`] again, with the partitions of all workers.

use std::collections::BTreeMap;

use super::status::{Bottleneck, BottleneckKind, ComponentStatus, PartitionStatus, Status};

/// A component that has this share of its tuples retried is failing, however busy it is.
const FAILING_SHARE: f64 = 0.1;

/// The settings that limit how fast a worker may go.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThroughputLimits {
    /// The setting `worker.max_rate`.
    pub max_rate: Option<u64>,
    pub needs_one_worker: bool,
}

/// Describes each reason for a stop once, with the partitions that it has stopped. Errors that differ
/// only in their digits, such as in an offset, are one reason, for which the first error stands.
pub(crate) fn stop_bottlenecks<'a>(
    partitions: impl Iterator<Item = &'a PartitionStatus>,
) -> Vec<Bottleneck> {
    let mut by_reason: BTreeMap<String, Vec<&PartitionStatus>> = BTreeMap::new();
    for partition in partitions {
        if let Some(error) = &partition.stopped {
            let reason = error.replace(|c: char| c.is_ascii_digit(), "");
            by_reason.entry(reason).or_default().push(partition);
        }
    }
    let describe = |stopped: Vec<&PartitionStatus>| {
        let first = stopped[0];
        let error = first.stopped.as_deref().unwrap_or_default();
        let names = name_partitions(&stopped);
        let reason = match &stopped[1..] {
            [] => format!("{names} has stopped: {error}"),
            others if others.iter().all(|other| other.stopped == first.stopped) => {
                format!("{names} have stopped: {error}")
            }
            _ => format!("{names} have stopped. On {}: {error}", first.name()),
        };
        Bottleneck::broken(BottleneckKind::Stopped, reason)
    };
    by_reason.into_values().map(describe).collect()
}

/// Lists partitions for a message, as in `a:0, a:1, b:0 and 7 more`.
pub(crate) fn name_partitions(partitions: &[&PartitionStatus]) -> String {
    const MAX_NAMED: usize = 4;
    let named = partitions.iter().take(MAX_NAMED).map(|partition| partition.name());
    let named = Vec::from_iter(named).join(", ");
    match partitions.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// Explains the lag of a worker's partitions, given that nothing is broken. `None` if none lags.
pub(super) fn explain_lag(status: &Status, limits: ThroughputLimits) -> Option<Bottleneck> {
    let lagging = status.partitions.iter().filter(|p| p.is_lagging() && p.stopped.is_none());
    let lagging = Vec::from_iter(lagging);
    if lagging.is_empty() {
        return None;
    }
    if lagging.iter().any(|partition| partition.settled.is_some()) {
        return Some(cause_of_lag(status, limits));
    }
    let reason = format!("a worker is loading {}", name_partitions(&lagging));
    Some(Bottleneck::slow(BottleneckKind::Loading, reason))
}

/// Returns the likeliest cause of the lag of partitions that are being read.
fn cause_of_lag(status: &Status, limits: ThroughputLimits) -> Bottleneck {
    let components = &status.components;
    let highest = |measure: fn(&ComponentStatus) -> f64| {
        // The first of equal components is chosen, because a slow bolt also delays the acks of the
        // sinks downstream of it.
        components.iter().rev().max_by(|a, b| measure(a).total_cmp(&measure(b)))
    };
    let blame = |component: &ComponentStatus, kind, reason: &str| {
        Bottleneck::slow(kind, format!("`{}` {reason}", component.name)).at(&component.name)
    };
    let failing = |component| {
        let reason = "fails records, and later ones wait for their replays";
        blame(component, BottleneckKind::Failing, reason)
    };
    // Another worker takes whole partitions, and so cannot help with a single one.
    let can_share = status.partitions.len() > 1 && !limits.needs_one_worker;
    let overloaded = if can_share { BottleneckKind::Overloaded } else { BottleneckKind::Busy };

    if let Some(component) = highest(|c| c.retry_ratio).filter(|c| c.retry_ratio >= FAILING_SHARE) {
        return failing(component);
    }
    if let Some(max_rate) = limits.max_rate
        && status.records_per_second >= 0.8 * max_rate as f64
    {
        let reason = format!("`worker.max_rate` limits each worker to a rate of {max_rate}/s");
        return Bottleneck::slow(BottleneckKind::Throttled, reason);
    }
    if let Some(busiest) =
        highest(|c| (c.busy_ratio * 10.0).round()).filter(|c| c.busy_ratio >= 0.5)
    {
        let busy = format!("is busy {:.0}% of the time", busiest.busy_ratio * 100.0);
        // A sink or an async bolt is busy while it waits for its server, which more workers would
        // not make faster.
        return match &*busiest.kind {
            "sink" | "async" | "repartition" => blame(busiest, BottleneckKind::Busy, &busy),
            _ => blame(busiest, overloaded, &busy),
        };
    }
    if let Some(component) = components.iter().find(|c| c.has_recent_retries) {
        return failing(component);
    }
    if let Some(bolt) = components.iter().find(|c| c.kind == "manual")
        && status.partitions.iter().any(|partition| partition.is_memory_full)
    {
        return blame(bolt, BottleneckKind::Busy, "keeps tuples until the memory is full");
    }
    let bolts_busy_ratio: f64 =
        components.iter().filter(|c| c.kind != "sink").map(|c| c.busy_ratio).sum();
    if let Some(busiest) = highest(|c| c.busy_ratio).filter(|_| bolts_busy_ratio >= 0.7) {
        return blame(busiest, overloaded, "is the busiest of the bolts, which use up the cores");
    }
    let reason = "reads no faster, or its records have old timestamps";
    components.first().map(|spout| blame(spout, BottleneckKind::Other, reason)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the cause of the lag of a worker whose one component is always busy.
    fn cause(
        kind: &str,
        retry_ratio: f64,
        partitions: usize,
        limits: ThroughputLimits,
    ) -> BottleneckKind {
        let component = ComponentStatus {
            kind: kind.to_owned(),
            busy_ratio: 1.0,
            retry_ratio,
            ..ComponentStatus::default()
        };
        let status = Status {
            records_per_second: 100.0,
            components: vec![component],
            partitions: vec![PartitionStatus::default(); partitions],
            ..Status::default()
        };
        cause_of_lag(&status, limits).kind
    }

    #[test]
    fn no_component_is_blamed_for_the_lag_of_a_partition_that_is_loading() {
        let loading = PartitionStatus { lag_seconds: Some(60.0), ..PartitionStatus::default() };
        let status = Status { partitions: vec![loading], ..Status::default() };
        let cause = explain_lag(&status, ThroughputLimits::default()).unwrap();
        assert_eq!((cause.kind, cause.component), (BottleneckKind::Loading, None));
    }

    #[test]
    fn a_worker_is_overloaded_only_if_another_worker_could_take_some_of_its_work() {
        let none = ThroughputLimits::default();
        assert_eq!(cause("bolt", 0.01, 2, none), BottleneckKind::Overloaded);
        assert_eq!(cause("bolt", 0.0, 1, none), BottleneckKind::Busy);
        assert_eq!(cause("sink", 0.0, 2, none), BottleneckKind::Busy);
        assert_eq!(cause("bolt", 0.5, 2, none), BottleneckKind::Failing);
        let alone = ThroughputLimits { needs_one_worker: true, ..none };
        assert_eq!(cause("bolt", 0.0, 2, alone), BottleneckKind::Busy);
        let throttled = ThroughputLimits { max_rate: Some(100), ..none };
        assert_eq!(cause("bolt", 0.0, 2, throttled), BottleneckKind::Throttled);
    }
}
