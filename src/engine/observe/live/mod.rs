//! [`LiveStatus`] holds all meters of a running worker. `report` builds a `Status` from them on
//! request.
//!
//! Partition tasks, runners and topic coordinators update the meters. The worker sets its phase and
//! its assignment, and the watchdog lists the calls that hang. Observers get the status through
//! `WorkerProgress`. `sampler` adds the periodic samples from which rates and lags are computed.

mod report;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::diagnosis::ThroughputLimits;
use super::meters::{BusyGuard, ComponentMeter, Queued};
use super::partition_meter::{PartitionMeter, PartitionMeters, SharedMeter};
use super::rates::{ComponentInfo, MeterSample};
use super::rejects::RecentRejects;
use super::status::WorkerPhase;
use super::unpublished::TimedOffset;
use crate::api::metrics::Metrics;
use crate::base::Clock;
use crate::engine::WorkerOptions;
use crate::records::fields::FieldRules;
use crate::spi::source::Assignment;
use crate::topology::Topology;
use crate::tracking::{NodeId, OffsetAccount};

/// This many samples are kept, to tell whether a component has had retries lately.
const KEPT_SAMPLES: usize = 60;
/// A partition that is loading gets this long before its backlog is looked up.
const USUAL_LOADING_MS: i64 = 1_000;

/// The meters of a running worker.
pub(crate) struct LiveStatus {
    topology: String,
    clock: Clock,
    began: Duration,
    executors: usize,
    limits: ThroughputLimits,
    pub metrics: Arc<Metrics>,
    /// Knows which field paths of the settings have matched a record.
    pub rules: Arc<FieldRules>,
    /// The meter of each component, indexed by `NodeId`.
    pub components: Vec<ComponentMeter>,
    infos: Vec<ComponentInfo>,
    /// Never `Loading`, which the status derives from the partitions' meters.
    pub phase: Mutex<WorkerPhase>,
    /// The name of each component whose call hangs, with a message that describes the hang.
    pub hangs: Mutex<Vec<(String, String)>>,
    pub(super) partitions: Mutex<PartitionMeters>,
    /// The number of partitions of each topic that the topology reads.
    pub(super) partition_counts: Mutex<BTreeMap<String, i32>>,
    /// When the look-up of end offsets that is in progress began.
    pub(super) look_up_began_ms: Mutex<Option<i64>>,
    rejects: Mutex<RecentRejects>,
    /// The time of the last error in milliseconds since the epoch, and its message.
    last_error: Mutex<Option<(i64, String)>>,
    samples: Mutex<VecDeque<Sample>>,
}

/// The counters of all components at one moment.
#[derive(Clone)]
struct Sample {
    time: Duration,
    /// Indexed by `NodeId`.
    counts: Vec<MeterSample>,
}

impl LiveStatus {
    pub fn new(topology: &Topology, options: &WorkerOptions, clock: Clock) -> Arc<Self> {
        let live = Self {
            topology: topology.shown_name().to_owned(),
            began: clock.0.now(),
            clock,
            executors: options.tuning.executors,
            limits: ThroughputLimits {
                max_rate: options.max_rate,
                needs_one_worker: topology.needs_one_worker().is_some(),
            },
            metrics: topology.metrics.clone(),
            rules: topology.rules.clone(),
            components: topology
                .nodes
                .iter()
                .map(|node| ComponentMeter::new(node.outputs.len()))
                .collect(),
            infos: (0..topology.nodes.len())
                .map(|node| ComponentInfo::of(topology, node))
                .collect(),
            phase: Mutex::new(WorkerPhase::Opening),
            hangs: Mutex::default(),
            partitions: Mutex::default(),
            partition_counts: Mutex::default(),
            look_up_began_ms: Mutex::default(),
            rejects: Mutex::default(),
            last_error: Mutex::default(),
            samples: Mutex::default(),
        };
        live.samples.lock().push_back(live.sample());
        Arc::new(live)
    }

    /// Counts `node` as busy until the guard is dropped. Returns `None` for the dead-letter sink,
    /// which has no meter.
    pub fn work(&self, node: NodeId) -> Option<BusyGuard<'_>> {
        self.components.get(node).map(|meter| meter.work(&self.clock))
    }

    /// Counts tuples as queued for `node` until the guard is dropped.
    pub fn queue(&self, node: NodeId, tuples: usize) -> Queued {
        self.components.get(node).map(|meter| meter.queue(&self.clock, tuples)).unwrap_or_default()
    }

    pub fn note_error(&self, message: String) {
        *self.last_error.lock() = Some((self.clock.now_ms(), message));
    }

    /// Notes what became of settled records, to notice a component that rejects most of them.
    pub fn note_outcomes(&self, topology: &Topology, topic: &str, account: &OffsetAccount) {
        self.rejects.lock().add(topology, topic, account, self.clock.now_ms());
    }

    /// Notes a partition's first record in a commit that should roll at the scheduler's time `due`.
    pub fn note_staged(&self, topic: &str, partition: i32, first: TimedOffset, due: Duration) {
        let wait_ms = i64::try_from(due.saturating_sub(self.clock.0.now()).as_millis());
        let due_ms = self.clock.now_ms().saturating_add(wait_ms.unwrap_or(i64::MAX));
        self.partition(topic, partition).lock().unpublished.note_staged(first, due_ms);
    }

    /// Notes that a topic's staged records have been dropped with their writer session.
    pub fn note_failed_commit(&self, topic: &str) {
        for meter in self.partitions.lock().get(topic).into_iter().flat_map(BTreeMap::values) {
            meter.lock().unpublished.note_failure();
        }
    }

    /// Sets the partitions of a topic that are assigned to the worker. A stopped partition gets a
    /// new meter, because it is tried again.
    pub fn set_assignment(&self, topic: &str, partitions: &BTreeSet<i32>) {
        if partitions.is_empty() {
            self.rejects.lock().forget(topic);
        }
        let mut all = self.partitions.lock();
        let meters = all.entry(topic.to_owned()).or_default();
        meters.retain(|p, meter| partitions.contains(p) && meter.lock().stopped.is_none());
        for &partition in partitions {
            let now_ms = self.clock.now_ms();
            let new = PartitionMeter {
                reached_ms: now_ms,
                last_moved_ms: now_ms,
                end_known_ms: now_ms,
                ..PartitionMeter::default()
            };
            meters.entry(partition).or_insert_with(|| Arc::new(Mutex::new(new)));
        }
    }

    /// Returns a partition's meter. A partition that is not assigned gets a meter that nobody
    /// reads.
    pub fn partition(&self, topic: &str, partition: i32) -> SharedMeter {
        let all = self.partitions.lock();
        all.get(topic).and_then(|meters| meters.get(&partition)).cloned().unwrap_or_default()
    }

    /// Returns the topics that have a lagging partition which could use more of the worker's
    /// capacity.
    pub fn topics_behind(&self) -> Vec<String> {
        let now_ms = self.clock.now_ms();
        let all = self.partitions.lock();
        let behind = all
            .iter()
            .filter(|(_, meters)| meters.values().any(|meter| meter.lock().is_behind(now_ms)));
        behind.map(|(topic, _)| topic.clone()).collect()
    }

    /// Returns the assigned partitions whose lag only the source can tell.
    pub(super) fn unread_partitions(&self) -> Assignment {
        let now_ms = self.clock.now_ms();
        let mut unread = Assignment::new();
        for (topic, meters) in self.partitions.lock().iter() {
            for (&partition, meter) in meters {
                let meter = meter.lock();
                let is_new =
                    meter.settled.is_none() && now_ms - meter.reached_ms < USUAL_LOADING_MS;
                if meter.is_unread() && !is_new {
                    unread.entry(topic.clone()).or_default().insert(partition);
                }
            }
        }
        unread
    }

    /// Whether an assigned partition that is not stopped has yet to load its state or its dedup keys.
    pub fn is_loading(&self) -> bool {
        let is_loading =
            |meter: &PartitionMeter| meter.settled.is_none() && meter.stopped.is_none();
        self.partitions
            .lock()
            .values()
            .flat_map(|meters| meters.values())
            .any(|meter| is_loading(&meter.lock()))
    }

    /// Takes a sample for the rates, and drops the oldest sample if there are too many.
    pub(super) fn add_sample(&self) {
        let sample = self.sample();
        let mut samples = self.samples.lock();
        samples.push_back(sample);
        if samples.len() > KEPT_SAMPLES {
            samples.pop_front();
        }
    }

    fn sample(&self) -> Sample {
        Sample {
            time: self.clock.0.now(),
            counts: self
                .components
                .iter()
                .map(|meter| MeterSample::of(meter, &self.clock))
                .collect(),
        }
    }
}
