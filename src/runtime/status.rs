//! A worker's answer to "is it keeping up, and if not, why?". Other versions of the program read
//! it as JSON, so a field may be added but never changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::component::source::PlanStatus;

/// A worker that is further behind than this is not keeping up.
pub(crate) const BEHIND_SECONDS: f64 = 10.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub topology: String,
    /// Why it is not ready, if it is not.
    pub unready: Option<String>,
    /// The call that hangs, if one does.
    pub unhealthy: Option<String>,
    pub uptime_seconds: f64,
    pub records_per_second: f64,
    pub lag_records: u64,
    pub lag_seconds: f64,
    /// Stopped partitions and outages, and then what it is behind for, if it is.
    pub holdups: Vec<Holdup>,
    pub last_error: Option<LastError>,
    pub components: Vec<ComponentStatus>,
    pub partitions: Vec<PartitionStatus>,
    pub files: u64,
    pub missed_offsets: u64,
    pub late_records: u64,
    pub plan: Option<PlanStatus>,
    pub counters: BTreeMap<String, u64>,
    /// JSON has no NaN, and null stands for it.
    pub gauges: BTreeMap<String, Option<f64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Holdup {
    pub component: Option<String>,
    pub reason: String,
    /// Whether something is broken, and not only slow.
    pub fault: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LastError {
    /// In RFC 3339 and UTC, so it sorts as text.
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
    /// At commits: what a sink has stored, or a spout has read.
    pub committed_records: u64,
    pub dropped: u64,
    pub dead_letters: u64,
    pub busy_seconds: f64,
    /// These three are over the last ten seconds. `busy` is from 0 to 1.
    pub received_per_second: f64,
    pub failures_per_second: f64,
    pub busy: f64,
    pub waiting: bool,
    /// Tuples that wait for it or are in its hands, or for a spout, that are read and not settled.
    pub queued: u64,
    /// From 0 to 1: of a sink's concurrency, or of the memory of a spout's fullest partition.
    pub queue_fill: Option<f64>,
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
        self.committed_records += other.committed_records;
        self.dropped += other.dropped;
        self.dead_letters += other.dead_letters;
        self.busy_seconds += other.busy_seconds;
        self.received_per_second += other.received_per_second;
        self.failures_per_second += other.failures_per_second;
        self.queued += other.queued;
        self.busy = self.busy.max(other.busy);
        self.waiting |= other.waiting;
        self.queue_fill = worst(self.queue_fill, other.queue_fill);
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
    pub position: Option<i64>,
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub lag_records: Option<u64>,
    pub lag_seconds: f64,
    /// Whether its memory is full.
    pub paused: bool,
    /// That, or another reason why it is not being read.
    pub why_paused: Option<String>,
    pub stopped: Option<String>,
}

impl Status {
    /// The likeliest reason for a lag that no fault explains.
    pub(super) fn bottleneck(&self) -> Holdup {
        let most = |measure: fn(&ComponentStatus) -> f64| {
            // The first of equals: a slow bolt also delays the acks of the sinks behind it.
            self.components.iter().rev().max_by(|a, b| measure(a).total_cmp(&measure(b)))
        };
        let busiest = most(|c| (c.busy * 10.0).round()).filter(|c| c.busy >= 0.5);
        let failing = most(|c| c.failures_per_second).filter(|c| c.failures_per_second > 0.0);
        let keeper = self.components.iter().find(|c| c.kind == "manual");
        let is_paused = self.partitions.iter().any(|partition| partition.paused);
        let bolts: f64 = self.components.iter().filter(|c| c.kind != "sink").map(|c| c.busy).sum();
        let (component, reason) = match (busiest, failing, keeper.filter(|_| is_paused)) {
            (Some(busiest), ..) => {
                (Some(busiest), format!("is busy {:.0}% of the time", busiest.busy * 100.0))
            }
            (_, Some(failing), _) => {
                (Some(failing), "fails records, and later ones wait for their replays".into())
            }
            (.., Some(keeper)) => (Some(keeper), "keeps tuples until the memory is full".into()),
            _ if bolts >= 0.7 => {
                (most(|c| c.busy), "is the busiest of the bolts, which use up the cores".into())
            }
            _ => (
                self.components.first(),
                "reads no faster, or its records have old timestamps".into(),
            ),
        };
        let name = component.map(|component| component.name.clone());
        let reason = format!("`{}` {reason}", name.as_deref().unwrap_or_default());
        Holdup { component: name, reason, fault: false }
    }
}
