//! [`LiveStatus`] holds all meters of a running worker, and builds a [`Status`] from them on
//! request.
//!
//! Partition tasks, runners and topic coordinators update the meters. The worker sets its phase and
//! its assignment, and the watchdog lists the calls that hang. Observers get the status through
//! `WorkerProgress`. `sampler` adds the periodic samples from which rates and lags are computed.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::meters::{BusyGuard, ComponentMeter, Queued};
use super::outages::outage_bottlenecks;
use super::partition_meter::{PartitionMeter, PartitionMeters, SharedMeter};
use super::rates::{ComponentInfo, MeterSample, Period};
use super::status::{
    Bottleneck, ComponentStatus, LAGGING_SECONDS, LastError, PartitionStatus, Status, time_text,
};
use crate::api::metrics::Metrics;
use crate::base::{Clock, Error};
use crate::records::fields::FieldRules;
use crate::topology::Topology;
use crate::tracking::NodeId;

/// Rates are computed over this many samples, which are taken a second apart.
const SAMPLES: usize = 10;

/// The stage of a worker's life.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WorkerPhase {
    /// Connecting to its servers.
    Opening,
    /// Waiting for its consumer group.
    Joining,
    Running,
    /// Committing what is settled before it stops.
    Draining,
}

/// The meters of a running worker.
pub(crate) struct LiveStatus {
    topology: String,
    clock: Clock,
    began: Duration,
    executors: usize,
    pub metrics: Arc<Metrics>,
    /// Knows which field paths of the settings have matched a record.
    pub rules: Arc<FieldRules>,
    /// The meter of each component, indexed by `NodeId`.
    pub components: Vec<ComponentMeter>,
    infos: Vec<ComponentInfo>,
    pub phase: Mutex<WorkerPhase>,
    /// The name of each component whose call hangs, with a message that describes the hang.
    pub hangs: Mutex<Vec<(String, String)>>,
    pub(super) partitions: Mutex<PartitionMeters>,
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
    pub fn new(topology: &Topology, executors: usize, clock: Clock) -> Arc<Self> {
        let live = Self {
            topology: topology.shown_name().to_owned(),
            began: clock.0.now(),
            clock,
            executors,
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

    /// Sets the partitions of a topic that are assigned to the worker. A stopped partition gets a
    /// new meter, because it is tried again.
    pub fn set_assignment(&self, topic: &str, partitions: &BTreeSet<i32>) {
        let mut all = self.partitions.lock();
        let meters = all.entry(topic.to_owned()).or_default();
        meters.retain(|p, meter| partitions.contains(p) && meter.lock().stopped.is_none());
        for &partition in partitions {
            let now_ms = self.clock.now_ms();
            let new = PartitionMeter {
                reached_ms: now_ms,
                last_moved_ms: now_ms,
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
        if samples.len() > SAMPLES {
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

    /// Builds the parts of the status that come from the meters.
    pub fn status(&self) -> Status {
        let partitions = self.partition_statuses();
        let last_error = self.last_error.lock().clone();
        let mut status = Status {
            name: self.topology.clone(),
            uptime_seconds: (self.clock.0.now() - self.began).as_secs_f64(),
            lag_records: partitions.iter().filter_map(|partition| partition.lag_records).sum(),
            lag_seconds: partitions.iter().map(|p| p.lag_seconds).fold(0.0, f64::max),
            components: self.component_statuses(partitions.len()),
            last_error: last_error.map(|(at, message)| LastError { at: time_text(at), message }),
            partitions,
            unmatched_paths: self.rules.unmatched_paths(),
            matched_paths: self.rules.matched_paths(),
            ..Status::default()
        };
        let inputs = status.components.iter().zip(&self.infos).filter(|(_, info)| info.is_input);
        status.records_per_second = inputs.map(|(spout, _)| spout.received_per_second).sum();

        let stops: BTreeSet<_> =
            status.partitions.iter().filter_map(|p| p.stopped.clone()).collect();
        let stop = |reason| Bottleneck { component: None, reason, broken: true };
        let hangs = self.hangs.lock().clone();
        status.unhealthy = hangs.first().map(|(_, reason)| reason.clone());
        let hang = |(name, reason)| Bottleneck { component: Some(name), reason, broken: true };
        status.bottlenecks =
            hangs.into_iter().map(hang).chain(stops.into_iter().map(stop)).collect();
        let is_opening = *self.phase.lock() == WorkerPhase::Opening;
        for bottleneck in outage_bottlenecks(&self.infos, is_opening) {
            let is_affected =
                |c: &&mut ComponentStatus| Some(&c.name) == bottleneck.component.as_ref();
            if let Some(component) = status.components.iter_mut().find(is_affected) {
                component.waiting = true;
            }
            status.bottlenecks.push(bottleneck);
        }

        status.unready = self.unready(&status);
        if status.bottlenecks.is_empty() && status.lag_seconds > LAGGING_SECONDS {
            status.bottlenecks.push(status.bottleneck());
        }
        status
    }

    /// Returns why the worker is not ready, if it is not. An outage after the start does not make
    /// it unready, because another worker would do no better.
    fn unready(&self, status: &Status) -> Option<String> {
        let is_closed = |p: &&PartitionStatus| p.settled.is_none() || p.stopped.is_some();
        let doing = match (*self.phase.lock(), status.partitions.iter().find(is_closed)) {
            (WorkerPhase::Opening, _) => "the worker is connecting".to_owned(),
            (WorkerPhase::Joining, _) => "the worker is waiting for its consumer group".to_owned(),
            (WorkerPhase::Draining, _) => return Some("the worker is stopping".to_owned()),
            (WorkerPhase::Running, closed) => {
                format!("the worker is not reading {}:{}", closed?.topic, closed?.partition)
            }
        };
        match status.bottlenecks.first() {
            Some(bottleneck) => Some(format!("{doing}: {}", bottleneck.reason)),
            None => Some(doing),
        }
    }

    fn partition_statuses(&self) -> Vec<PartitionStatus> {
        let now_ms = self.clock.now_ms();
        let mut statuses = Vec::new();
        for (topic, meters) in self.partitions.lock().iter() {
            statuses.extend(meters.iter().map(|(&partition, meter)| {
                let meter = meter.lock();
                PartitionStatus {
                    topic: topic.clone(),
                    partition,
                    settled: meter.settled,
                    committed: meter.committed,
                    end: meter.end,
                    lag_records: meter.lag(),
                    lag_seconds: meter.lag_ms(now_ms) as f64 / 1000.0,
                    is_memory_full: meter.feed.upgrade().is_some_and(|feed| feed.is_full()),
                    paused: meter.why_paused().map(str::to_owned),
                    stopped: meter.stopped.as_ref().map(Error::to_string),
                }
            }));
        }
        statuses
    }

    fn component_statuses(&self, partitions: usize) -> Vec<ComponentStatus> {
        let then = self.samples.lock()[0].clone();
        let now = self.sample();
        let seconds = (now.time - then.time).as_secs_f64().max(1.0);
        let period = Period {
            then: &then.counts,
            now: &now.counts,
            seconds,
            copies: partitions.clamp(1, self.executors),
        };
        let describe =
            |(node, (info, meter)): (_, (&ComponentInfo, _))| info.status(node, meter, &period);
        let mut all =
            Vec::from_iter(self.infos.iter().zip(&self.components).enumerate().map(describe));

        // A spout's queue is the records of its partitions that are read but not settled.
        for (topic, meters) in self.partitions.lock().iter() {
            let Some(spout) =
                self.infos.iter().position(|info| info.reads(topic)).map(|node| &mut all[node])
            else {
                continue;
            };
            for meter in meters.values().map(|meter| meter.lock()) {
                if let (Some(read), Some(settled)) = (meter.admitted, meter.settled) {
                    spout.queued += (read - settled).max(0) as u64;
                }
                spout.queue_ratio = Some(spout.queue_ratio.unwrap_or(0.0).max(meter.fill()));
            }
        }
        all
    }
}
