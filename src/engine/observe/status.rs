//! A worker's answer to "is it keeping up, and if not, why?". Other versions of the program read
//! it as JSON, so a field may be added but never changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::records::json::PathReport;
use crate::spi::source::PlanStatus;

/// A worker that is further behind than this is not keeping up.
pub(crate) const BEHIND_SECONDS: f64 = 10.0;

/// As reports give a time: in RFC 3339 and UTC, so that it sorts as text.
pub(crate) fn time_text(millis: i64) -> String {
    format!("{:.0}", jiff::Timestamp::from_millisecond(millis).unwrap_or_default())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub name: String,
    /// Why it is not ready, if it is not.
    pub unready: Option<String>,
    /// The call that hangs, if one does.
    pub unhealthy: Option<String>,
    pub uptime_seconds: f64,
    pub records_per_second: f64,
    pub lag_records: u64,
    pub lag_seconds: f64,
    /// Stopped partitions and outages, and then what it is behind for, if it is.
    pub holdups: Vec<Bottleneck>,
    pub last_error: Option<LastError>,
    pub components: Vec<ComponentStatus>,
    pub partitions: Vec<PartitionStatus>,
    pub files: u64,
    pub gap_offsets: u64,
    pub late_records: u64,
    pub evicted_keys: u64,
    /// The field paths of the settings that records have come to, and that none of them had.
    pub unmatched_paths: Vec<PathReport>,
    /// The field paths that have matched a record. `status` calls a path unmatched only if no worker lists it here.
    pub matched_paths: Vec<PathReport>,
    pub plan: Option<PlanStatus>,
    pub counters: BTreeMap<String, u64>,
    /// JSON has no NaN, and null stands for it.
    pub gauges: BTreeMap<String, Option<f64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Bottleneck {
    pub component: Option<String>,
    pub reason: String,
    /// Whether something is broken, and not only slow.
    pub broken: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LastError {
    pub at: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ComponentStatus {
    pub name: String,
    pub kind: String,
    /// For a spout, messages.
    pub received: u64,
    pub emitted: u64,
    pub failures: u64,
    /// These four count at commits. Only a spout reads, and only a sink or a repartition writes.
    pub read: u64,
    pub written: u64,
    pub dropped: u64,
    pub dead_letters: u64,
    pub busy_seconds: f64,
    /// These three are over the last ten seconds. `busy_ratio` is from 0 to 1.
    pub received_per_second: f64,
    pub failures_per_second: f64,
    pub busy_ratio: f64,
    pub waiting: bool,
    /// Tuples that wait for it or are in its hands, or for a spout, that are read and not settled.
    pub queued: u64,
    /// From 0 to 1: of a sink's concurrency, or of the memory of a spout's fullest partition.
    pub queue_ratio: Option<f64>,
    /// How long a tuple is with it on average, with its time in the queue.
    pub latency_seconds: Option<f64>,
    pub inputs: Vec<InputStatus>,
}

/// An edge of the graph.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InputStatus {
    pub component: String,
    /// `None` for the main one.
    pub output: Option<String>,
    pub grouping: Option<String>,
    #[serde(rename = "repartition")]
    pub is_repartition: bool,
    pub tuples: u64,
    pub tuples_per_second: f64,
}

impl ComponentStatus {
    /// Takes in the same of another worker. Counts add up, and of the rest the worst stands.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    /// All before it is settled. `None` until its state is loaded.
    pub settled: Option<i64>,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub lag_records: Option<u64>,
    pub lag_seconds: f64,
    #[serde(skip)]
    pub is_memory_full: bool,
    /// Why it is not being read for the moment.
    pub paused: Option<String>,
    pub stopped: Option<String>,
}

impl Status {
    /// The likeliest reason for a lag that no fault explains.
    pub(crate) fn bottleneck(&self) -> Bottleneck {
        let most = |measure: fn(&ComponentStatus) -> f64| {
            // The first of equals: a slow bolt also delays the acks of the sinks behind it.
            self.components.iter().rev().max_by(|a, b| measure(a).total_cmp(&measure(b)))
        };
        let busiest = most(|c| (c.busy_ratio * 10.0).round()).filter(|c| c.busy_ratio >= 0.5);
        let failing = most(|c| c.failures_per_second).filter(|c| c.failures_per_second > 0.0);
        let keeper = self.components.iter().find(|c| c.kind == "manual");
        let is_paused = self.partitions.iter().any(|partition| partition.is_memory_full);
        let bolts: f64 =
            self.components.iter().filter(|c| c.kind != "sink").map(|c| c.busy_ratio).sum();
        let (component, reason) = match (busiest, failing, keeper.filter(|_| is_paused)) {
            (Some(busiest), ..) => {
                (Some(busiest), format!("is busy {:.0}% of the time", busiest.busy_ratio * 100.0))
            }
            (_, Some(failing), _) => {
                (Some(failing), "fails records, and later ones wait for their replays".into())
            }
            (.., Some(keeper)) => (Some(keeper), "keeps tuples until the memory is full".into()),
            _ if bolts >= 0.7 => (
                most(|c| c.busy_ratio),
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
