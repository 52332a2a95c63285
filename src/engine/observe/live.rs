//! A worker's meters, and the [`Status`] that is read from them.

use super::meters::{
    ComponentMeter, PartitionMeter, PartitionMeters, Queued, SharedMeter, Working,
};
use super::rates::{Counts, Label, Period};
use super::recent;
use super::status::{
    BEHIND_SECONDS, Bottleneck, ComponentStatus, LastError, PartitionStatus, Status, time_text,
};
use crate::api::metrics::Metrics;
use crate::base::scheduler::{OutageSubject, outages};
use crate::base::{Clock, Error, Result};
use crate::engine::Engine;
use crate::records::fields::FieldRules;
use crate::spi::source::{LogPoint, OPEN_END};
use crate::topology::Topology;
use crate::tracking::NodeId;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// Rates are over this many samples, a second apart.
const SAMPLES: usize = 10;
const HISTORY_STEP: Duration = Duration::from_secs(2);
/// How often the ends of the partitions are looked up.
const END_WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WorkerPhase {
    Opening,
    Joining,
    Running,
    Draining,
}

pub(crate) struct LiveStatus {
    topology: String,
    clock: Clock,
    began: Duration,
    executors: usize,
    pub metrics: Arc<Metrics>,
    pub rules: Arc<FieldRules>,
    /// By node.
    pub components: Vec<ComponentMeter>,
    labels: Vec<Label>,
    pub phase: Mutex<WorkerPhase>,
    /// Components whose call does not return, each with what to tell.
    pub hangs: Mutex<Vec<(String, String)>>,
    partitions: Mutex<PartitionMeters>,
    /// With its time in milliseconds since the epoch.
    last_error: Mutex<Option<(i64, String)>>,
    samples: Mutex<VecDeque<Sample>>,
}

#[derive(Clone)]
struct Sample {
    time: Duration,
    /// By node.
    counts: Vec<Counts>,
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
            labels: (0..topology.nodes.len()).map(|node| Label::of(topology, node)).collect(),
            phase: Mutex::new(WorkerPhase::Opening),
            hangs: Mutex::default(),
            partitions: Mutex::default(),

            last_error: Mutex::default(),
            samples: Mutex::default(),
        };
        live.samples.lock().push_back(live.sample());
        Arc::new(live)
    }

    /// Counts the time until the result is dropped. Dead letters have no meter.
    pub fn work(&self, node: NodeId) -> Option<Working<'_>> {
        self.components.get(node).map(|meter| meter.work(&self.clock))
    }

    pub fn queue(&self, node: NodeId, tuples: usize) -> Queued {
        self.components.get(node).map(|meter| meter.queue(&self.clock, tuples)).unwrap_or_default()
    }

    pub fn note_error(&self, message: String) {
        *self.last_error.lock() = Some((self.clock.now_ms(), message));
    }

    /// Sets the partitions that the worker holds of a topic. Any that was stopped is tried again.
    pub fn hold(&self, topic: &str, partitions: &BTreeSet<i32>) {
        let mut all = self.partitions.lock();
        let meters = all.entry(topic.to_owned()).or_default();
        meters.retain(|p, meter| partitions.contains(p) && meter.lock().stopped.is_none());
        for &partition in partitions {
            let now_ms = self.clock.now_ms();
            let new = PartitionMeter {
                reached: now_ms,
                moved: (None, now_ms),
                ..PartitionMeter::default()
            };
            meters.entry(partition).or_insert_with(|| Arc::new(Mutex::new(new)));
        }
    }

    /// One that is no longer held gets a meter that nobody reads.
    pub fn partition(&self, topic: &str, partition: i32) -> SharedMeter {
        let all = self.partitions.lock();
        all.get(topic).and_then(|meters| meters.get(&partition)).cloned().unwrap_or_default()
    }

    pub fn topics_behind(&self) -> Vec<String> {
        let now_ms = self.clock.now_ms();
        let all = self.partitions.lock();
        let behind = all
            .iter()
            .filter(|(_, meters)| meters.values().any(|meter| meter.lock().is_behind(now_ms)));
        behind.map(|(topic, _)| topic.clone()).collect()
    }

    /// Whether a partition that it holds has yet to get its state.
    pub fn is_loading(&self) -> bool {
        let is_loading =
            |meter: &PartitionMeter| meter.position.is_none() && meter.stopped.is_none();
        self.partitions
            .lock()
            .values()
            .flat_map(|meters| meters.values())
            .any(|meter| is_loading(&meter.lock()))
    }

    fn sample(&self) -> Sample {
        Sample {
            time: self.clock.0.now(),
            counts: self.components.iter().map(|meter| Counts::of(meter, &self.clock)).collect(),
        }
    }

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
        let inputs = status.components.iter().zip(&self.labels).filter(|(_, label)| label.is_input);
        status.records_per_second = inputs.map(|(spout, _)| spout.received_per_second).sum();
        let stops: BTreeSet<_> =
            status.partitions.iter().filter_map(|p| p.stopped.clone()).collect();
        let stop = |reason| Bottleneck { component: None, reason, broken: true };
        let hangs = self.hangs.lock().clone();
        status.unhealthy = hangs.first().map(|(_, reason)| reason.clone());
        let hang = |(name, reason)| Bottleneck { component: Some(name), reason, broken: true };
        status.holdups = hangs.into_iter().map(hang).chain(stops.into_iter().map(stop)).collect();
        for holdup in outages().iter().map(|(what, cause)| self.blame(what, cause)) {
            let blamed =
                status.components.iter_mut().find(|c| Some(&c.name) == holdup.component.as_ref());
            blamed.into_iter().for_each(|component| component.waiting = true);
            status.holdups.push(holdup);
        }
        status.unready = self.unready(&status);
        if status.holdups.is_empty() && status.lag_seconds > BEHIND_SECONDS {
            status.holdups.push(status.bottleneck());
        }
        status
    }

    /// An outage after the start does not count: another worker would do no better.
    fn unready(&self, status: &Status) -> Option<String> {
        let is_closed = |p: &&PartitionStatus| p.settled.is_none() || p.stopped.is_some();
        let doing = match (*self.phase.lock(), status.partitions.iter().find(is_closed)) {
            (WorkerPhase::Opening, _) => "it is connecting".to_owned(),
            (WorkerPhase::Joining, _) => "it is waiting for its consumer group".to_owned(),
            (WorkerPhase::Draining, _) => return Some("it is stopping".to_owned()),
            (WorkerPhase::Running, closed) => {
                format!("it is not reading {}:{}", closed?.topic, closed?.partition)
            }
        };
        Some(status.holdups.first().map_or(doing.clone(), |why| format!("{doing}: {}", why.reason)))
    }

    /// Finds the component that an outage holds up: the outage's own subject, or else the component
    /// whose server the cause mentions. An [`Error`] has only text, and no field for its server.
    fn blame(&self, what: &OutageSubject, cause: &Error) -> Bottleneck {
        let cause = cause.to_string();
        let named = self.labels.iter().find(|label| what.component.as_ref() == Some(&label.name));
        let serves = |label: &&Label| label.server.as_ref().is_some_and(|s| cause.contains(s));
        let label = named.or_else(|| self.labels.iter().rev().find(serves));
        let reason = format!("{what} is waiting: {cause}");
        Bottleneck { component: label.map(|label| label.name.clone()), reason, broken: true }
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
                    settled: meter.position,
                    committed: meter.committed,
                    end: meter.end,
                    lag_records: meter.lag(),
                    lag_seconds: meter.lag_ms(now_ms) as f64 / 1000.0,
                    is_memory_full: meter.gate.upgrade().is_some_and(|gate| gate.is_full()),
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
            |(node, (label, meter)): (_, (&Label, _))| label.status(node, meter, &period);
        let mut all =
            Vec::from_iter(self.labels.iter().zip(&self.components).enumerate().map(describe));
        for (topic, meters) in self.partitions.lock().iter() {
            let Some(spout) =
                self.labels.iter().position(|label| label.reads(topic)).map(|node| &mut all[node])
            else {
                continue;
            };
            for meter in meters.values().map(|meter| meter.lock()) {
                spout.queued += meter
                    .admitted
                    .zip(meter.position)
                    .map_or(0, |(read, settled)| (read - settled).max(0) as u64);
                spout.queue_ratio = Some(spout.queue_ratio.unwrap_or(0.0).max(meter.fill()));
            }
        }
        all
    }
}

/// Keeps rates and lags fresh, for a worker that someone may ask. It never ends.
pub(crate) async fn watch(engine: Arc<Engine>) {
    let live = &engine.live;
    let scheduler = &engine.scheduler;
    let rates = async {
        loop {
            scheduler.sleep(Duration::from_secs(1)).await;
            let sample = live.sample();
            let mut samples = live.samples.lock();
            samples.push_back(sample);
            if samples.len() > SAMPLES {
                samples.pop_front();
            }
        }
    };
    let ends = async {
        loop {
            let held = live.partitions.lock().clone();
            for (topic, meters) in held {
                // An outage is reported by the spout, and the last ends stand.
                drop(look_up_ends(&engine, &topic, meters.into_iter().collect()).await);
            }
            scheduler
                .sleep(if engine.options.priority.is_empty() { END_WATCH } else { END_WATCH / 4 })
                .await;
        }
    };
    let history = async {
        // Windows and priorities need the ends too, but only a page reads this.
        if !engine.options.is_watched {
            return;
        }
        loop {
            scheduler.sleep(HISTORY_STEP).await;
            let Status { records_per_second, lag_seconds, .. } = live.status();
            engine.progress.recent.note_point(recent::Point {
                time_ms: scheduler.wall_ms(),
                records_per_second,
                lag_seconds,
            });
        }
    };
    futures::future::join3(rates, ends, history).await;
}

async fn look_up_ends(engine: &Engine, topic: &str, meters: Vec<(i32, SharedMeter)>) -> Result<()> {
    let (Some(spout), Some((last, _))) = (engine.topology.reader_of(topic), meters.last()) else {
        return Ok(());
    };
    let asked_ms = engine.scheduler.wall_ms();
    let source = &engine.connections[spout].source;
    let ends = source.offsets(topic, last + 1, LogPoint::Latest).await?;
    for (partition, meter) in meters {
        let end = ends[partition as usize];
        let mut meter = meter.lock();
        match meter.position {
            _ if end != OPEN_END => meter.note_end(end, asked_ms),
            Some(position) if source.has_nothing_new(partition) => {
                meter.note_end(position, asked_ms)
            }
            _ => meter.note_progress(false, asked_ms),
        }
    }
    Ok(())
}
