//! The report that says whether a worker is keeping up, and if not, why.
//!
//! `LiveStatus` builds the report, and the `status` command, the UI and the metrics endpoint read
//! it. Other versions of the program read it as JSON, so a field may be added but never changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::records::json::PathReport;
use crate::spi::source::PlanStatus;

/// A worker whose lag exceeds this many seconds is not keeping up.
pub(crate) const LAGGING_SECONDS: f64 = 10.0;

/// Formats a time for reports: RFC 3339 in UTC, so that it sorts as text.
pub(crate) fn time_text(millis: i64) -> String {
    format!("{:.0}", jiff::Timestamp::from_millisecond(millis).unwrap_or_default())
}

/// The status of one worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    /// The topology's name.
    pub name: String,
    /// Why the worker is not ready, if it is not.
    pub unready: Option<String>,
    /// A description of a call that hangs, if there is one.
    pub unhealthy: Option<String>,
    pub uptime_seconds: f64,
    pub records_per_second: f64,
    pub lag_records: u64,
    pub lag_seconds: f64,
    /// Hanging calls, stopped partitions and outages. If there are none and the worker lags, the
    /// likeliest cause of the lag.
    #[serde(rename = "holdups")]
    pub bottlenecks: Vec<Bottleneck>,
    pub last_error: Option<LastError>,
    pub components: Vec<ComponentStatus>,
    pub partitions: Vec<PartitionStatus>,
    pub files: u64,
    pub gap_offsets: u64,
    pub late_records: u64,
    pub evicted_keys: u64,
    /// The field paths in the settings that were looked up in records, and that no record had.
    pub unmatched_paths: Vec<PathReport>,
    /// The field paths that have matched a record. `status` reports a path as unmatched only if no
    /// worker lists it here.
    pub matched_paths: Vec<PathReport>,
    pub plan: Option<PlanStatus>,
    pub counters: BTreeMap<String, u64>,
    /// `None` represents NaN, which JSON lacks.
    pub gauges: BTreeMap<String, Option<f64>>,
}

/// Something that keeps a worker from keeping up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Bottleneck {
    pub component: Option<String>,
    pub reason: String,
    /// Whether something is broken, as opposed to slow.
    pub broken: bool,
}

/// The latest error that a worker has reported.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LastError {
    pub at: String,
    pub message: String,
}

/// The figures of one spout, bolt or sink.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ComponentStatus {
    pub name: String,
    pub kind: String,
    /// The tuples received. For a spout, the messages read.
    pub received: u64,
    pub emitted: u64,
    pub failures: u64,
    /// `read`, `written`, `dropped` and `dead_letters` count committed records only. Only a spout
    /// reads, and only a sink or a repartition writes.
    pub read: u64,
    pub written: u64,
    pub dropped: u64,
    pub dead_letters: u64,
    pub busy_seconds: f64,
    /// The two rates and `busy_ratio` cover the last ten seconds.
    pub received_per_second: f64,
    pub failures_per_second: f64,
    /// The fraction of the time that the component was busy, from 0 to 1.
    pub busy_ratio: f64,
    /// Whether the component is waiting for an outage to end.
    pub waiting: bool,
    /// The tuples that the component has been given and has not finished. For a spout, the records
    /// that are read but not settled.
    pub queued: u64,
    /// The used fraction of a sink's concurrency, or of the memory of a spout's fullest partition,
    /// from 0 to 1.
    pub queue_ratio: Option<f64>,
    /// The average time that a tuple spends in the component, including its queue.
    pub latency_seconds: Option<f64>,
    pub inputs: Vec<InputStatus>,
}

/// One input of a component, which is an edge of the topology's graph.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InputStatus {
    pub component: String,
    /// The name of the upstream component's output. `None` for its main output.
    pub output: Option<String>,
    pub grouping: Option<String>,
    #[serde(rename = "repartition")]
    pub is_repartition: bool,
    pub tuples: u64,
    pub tuples_per_second: f64,
}

impl ComponentStatus {
    /// Merges in another worker's status of the same component. Counts and rates are added. For the
    /// other figures, the worse value is kept.
    pub fn add(&mut self, other: &Self) {
        let worst = |one: Option<f64>, other| [one, other].into_iter().flatten().reduce(f64::max);
        self.received += other.received;
        self.emitted += other.emitted;
        self.failures += other.failures;
        self.read += other.read;
        self.written += other.written;
        self.dropped += other.dropped;
        self.dead_letters += other.dead_letters;
        self.busy_seconds += other.busy_seconds;
        self.received_per_second += other.received_per_second;
        self.failures_per_second += other.failures_per_second;
        self.queued += other.queued;
        self.busy_ratio = self.busy_ratio.max(other.busy_ratio);
        self.waiting |= other.waiting;
        self.queue_ratio = worst(self.queue_ratio, other.queue_ratio);
        self.latency_seconds = worst(self.latency_seconds, other.latency_seconds);
        for input in &mut self.inputs {
            let is_same = |same: &&InputStatus| {
                (&same.component, &same.output) == (&input.component, &input.output)
            };
            if let Some(same) = other.inputs.iter().find(is_same) {
                input.tuples += same.tuples;
                input.tuples_per_second += same.tuples_per_second;
            }
        }
    }
}

/// The offsets and the lag of one partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    /// All offsets below this are settled: fully processed, and ready to be committed. `None` until
    /// the partition's state is loaded.
    pub settled: Option<i64>,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub lag_records: Option<u64>,
    pub lag_seconds: f64,
    #[serde(skip)]
    pub is_memory_full: bool,
    /// Why the partition is not being read at the moment, if it is paused.
    pub paused: Option<String>,
    /// The error that stopped the partition, if it is stopped.
    pub stopped: Option<String>,
}

impl Status {
    /// Returns the likeliest cause of a lag that no outage or failure explains.
    pub(crate) fn bottleneck(&self) -> Bottleneck {
        let highest = |measure: fn(&ComponentStatus) -> f64| {
            // The first of equal components is chosen, because a slow bolt also delays the acks of
            // the sinks downstream of it.
            self.components.iter().rev().max_by(|a, b| measure(a).total_cmp(&measure(b)))
        };
        let busiest = highest(|c| (c.busy_ratio * 10.0).round()).filter(|c| c.busy_ratio >= 0.5);
        let failing = highest(|c| c.failures_per_second).filter(|c| c.failures_per_second > 0.0);
        let manual_bolt = self.components.iter().find(|c| c.kind == "manual");
        let is_paused = self.partitions.iter().any(|partition| partition.is_memory_full);
        let bolts_busy_ratio: f64 =
            self.components.iter().filter(|c| c.kind != "sink").map(|c| c.busy_ratio).sum();

        let (component, reason) = match (busiest, failing, manual_bolt.filter(|_| is_paused)) {
            (Some(busiest), ..) => {
                (Some(busiest), format!("is busy {:.0}% of the time", busiest.busy_ratio * 100.0))
            }
            (_, Some(failing), _) => {
                (Some(failing), "fails records, and later ones wait for their replays".into())
            }
            (.., Some(bolt)) => (Some(bolt), "keeps tuples until the memory is full".into()),
            _ if bolts_busy_ratio >= 0.7 => (
                highest(|c| c.busy_ratio),
                "is the busiest of the bolts, which use up the cores".into(),
            ),
            _ => (
                self.components.first(),
                "reads no faster, or its records have old timestamps".into(),
            ),
        };
        let name = component.map(|component| component.name.clone());
        let reason = format!("`{}` {reason}", name.as_deref().unwrap_or_default());
        Bottleneck { component: name, reason, broken: false }
    }
}
