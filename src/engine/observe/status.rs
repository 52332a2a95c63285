//! The report that says whether a worker is keeping up, and if not, why.
//!
//! `LiveStatus` builds the report, and the `status` command, the UI and the metrics endpoint read
//! it. Other versions of the program read it as JSON, so a field may be added but never changed.
//! A figure that is unknown is left out of the JSON, because older versions cannot read `null` there.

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

/// How the verdict on a topology or on a traced record is coloured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Health {
    Good,
    Slow,
    Bad,
    /// Neither good nor bad, or not known.
    #[default]
    Plain,
}

/// The stage of a worker's life.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WorkerPhase {
    /// Connecting to its servers.
    Opening,
    /// Waiting for its consumer group.
    Joining,
    /// Claiming partitions, or loading their state.
    Loading,
    /// Reading all of its partitions that are not stopped.
    Running,
    /// Committing what is settled before it stops.
    Draining,
}

impl WorkerPhase {
    /// Says what the worker is doing, as in "the worker is connecting".
    pub fn activity(self) -> &'static str {
        match self {
            Self::Opening => "connecting",
            Self::Joining => "waiting for its consumer group",
            Self::Loading => "loading its partitions",
            Self::Running => "running",
            Self::Draining => "stopping",
        }
    }
}

/// The status of one worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    /// The topology's name.
    pub name: String,
    /// `None` until the worker has started.
    pub phase: Option<WorkerPhase>,
    /// Why the worker is not ready, if it is not. A ready worker runs, and has no stopped partition.
    pub unready: Option<String>,
    /// A description of a call that hangs, if there is one.
    pub unhealthy: Option<String>,
    pub uptime_seconds: f64,
    pub records_per_second: f64,
    /// The [`LagTotals`] of the worker's partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_records: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freshness_seconds: Option<f64>,
    /// Whatever is broken. If nothing is and the worker lags, the likeliest cause of the lag.
    #[serde(rename = "holdups")]
    pub bottlenecks: Vec<Bottleneck>,
    pub last_error: Option<LastError>,
    pub components: Vec<ComponentStatus>,
    pub partitions: Vec<PartitionStatus>,
    /// The number of partitions of each Kafka topic that the topology reads, on any worker.
    pub partition_counts: BTreeMap<String, i32>,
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
    pub kind: BottleneckKind,
    pub component: Option<String>,
    pub reason: String,
    /// Whether something is broken, as opposed to slow.
    pub broken: bool,
}

/// The kinds of [`Bottleneck`], in the order in which they are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BottleneckKind {
    /// A call into a component does not return.
    Hang,
    /// A server is down, or does not answer.
    Outage,
    /// Partitions wait for an operator.
    Stopped,
    RejectsAll,
    RejectsMost,
    /// A worker's process is not running as it should.
    Worker,
    /// No worker that answers has these partitions.
    Unowned,
    /// A component fails records, which are then retried.
    Failing,
    /// `worker.max_rate` is reached.
    Throttled,
    /// The worker's bolts have more work than they can do, and another worker could take some.
    Overloaded,
    /// A component is slow, and more workers are not known to help.
    Busy,
    /// The end offsets cannot be looked up.
    UnknownLag,
    /// Partitions lag because they are being claimed, or their state is being loaded.
    Loading,
    /// Requests about offsets wait for a rebalance. Partitions that are being read go on.
    Rebalancing,
    #[default]
    #[serde(other)]
    Other,
}

impl BottleneckKind {
    pub fn is_rejecting(self) -> bool {
        matches!(self, Self::RejectsAll | Self::RejectsMost)
    }

    /// Whether a bottleneck of this kind explains why a running partition lags.
    pub fn causes_lag(self) -> bool {
        !matches!(self, Self::Stopped | Self::Rebalancing) && !self.is_rejecting()
    }
}

impl Bottleneck {
    pub fn broken(kind: BottleneckKind, reason: String) -> Self {
        Self { kind, component: None, reason, broken: true }
    }

    pub fn slow(kind: BottleneckKind, reason: String) -> Self {
        Self { kind, component: None, reason, broken: false }
    }

    /// Names the component that the bottleneck is at.
    pub fn at(self, component: &str) -> Self {
        Self { component: Some(component.to_owned()), ..self }
    }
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
    /// The fraction of the tuples of the last ten seconds that failed and are retried.
    #[serde(skip)]
    pub retry_ratio: f64,
    /// Whether a tuple has been retried in the last minute. Back-off can be longer than ten seconds.
    #[serde(skip)]
    pub has_recent_retries: bool,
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
    /// The offsets that are not settled. While the partition's commit is stalled, the offsets that
    /// are not published.
    pub lag_records: Option<u64>,
    /// The age of the first record that counts as lag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<f64>,
    /// The age of the oldest record that readers cannot see yet. Unlike the lag, it always covers
    /// the records in open files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freshness_seconds: Option<f64>,
    #[serde(skip)]
    pub is_memory_full: bool,
    /// Why the partition is not being read at the moment, if it is paused.
    pub paused: Option<String>,
    /// The error that stopped the partition, if it is stopped.
    pub stopped: Option<String>,
}

impl PartitionStatus {
    /// Returns `TOPIC:PARTITION`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.partition)
    }

    pub fn is_lagging(&self) -> bool {
        self.lag_seconds > Some(LAGGING_SECONDS)
    }
}

/// The lag of several partitions: the sum of their records, and the highest of their times. A total
/// is unknown if it is unknown for any partition.
#[derive(Default)]
pub(crate) struct LagTotals {
    pub records: Option<u64>,
    pub seconds: Option<f64>,
    pub freshness_seconds: Option<f64>,
}

impl LagTotals {
    pub fn of<'a>(partitions: impl Iterator<Item = &'a PartitionStatus> + Clone) -> Self {
        let highest = |figure: fn(&PartitionStatus) -> Option<f64>| {
            partitions
                .clone()
                .try_fold(0.0, |highest, partition| Some(figure(partition)?.max(highest)))
        };
        Self {
            records: partitions.clone().map(|partition| partition.lag_records).sum(),
            seconds: highest(|partition| partition.lag_seconds),
            freshness_seconds: highest(|partition| partition.freshness_seconds),
        }
    }
}

impl Status {
    /// Whether the worker has been given its partitions. Until then its lag is unknown.
    pub fn has_joined(&self) -> bool {
        !matches!(self.phase, Some(WorkerPhase::Opening | WorkerPhase::Joining))
    }

    /// Removes the figures that describe work in progress, for a run that has ended.
    pub fn into_ended(mut self) -> Self {
        self.records_per_second = 0.0;
        self.bottlenecks.retain(|bottleneck| bottleneck.kind == BottleneckKind::Stopped);
        for component in &mut self.components {
            component.received_per_second = 0.0;
            component.failures_per_second = 0.0;
            component.busy_ratio = 0.0;
            component.waiting = false;
            component.queue_ratio = None;
            component.latency_seconds = None;
            component.inputs.iter_mut().for_each(|input| input.tuples_per_second = 0.0);
        }
        // Records that were left unread have no age worth showing, since nothing will read them.
        let without_age = |records: Option<u64>| (records == Some(0)).then_some(0.0);
        self.lag_seconds = without_age(self.lag_records);
        self.freshness_seconds = self.lag_seconds;
        for partition in &mut self.partitions {
            partition.lag_seconds = without_age(partition.lag_records);
            partition.freshness_seconds = partition.lag_seconds;
            partition.paused = None;
        }
        self
    }
}
