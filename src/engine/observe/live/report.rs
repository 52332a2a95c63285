//! Builds a worker's [`Status`] from its meters: the figures, the bottlenecks, and whether it is
//! ready.

use super::LiveStatus;
use crate::engine::observe::diagnosis::{explain_lag, stop_bottlenecks};
use crate::engine::observe::outages::{is_two_phase_sink_waiting, outage_bottlenecks};
use crate::engine::observe::partition_meter::LagConditions;
use crate::engine::observe::rates::{ComponentInfo, Period};
use crate::engine::observe::status::{
    Bottleneck, BottleneckKind, ComponentStatus, LagTotals, LastError, PartitionStatus, Status,
    WorkerPhase, time_text,
};

/// Rates are computed over this many samples, which are taken a second apart.
const RATE_SAMPLES: usize = 10;
/// A look-up of end offsets that takes this long makes the lag unknown.
const SLOW_LOOK_UP_MS: i64 = 5_000;

impl LiveStatus {
    /// Builds the parts of the status that come from the meters.
    pub fn status(&self) -> Status {
        let now_ms = self.clock.now_ms();
        let look_up_began_ms = *self.look_up_began_ms.lock();
        let conditions = LagConditions {
            now_ms,
            is_source_slow: look_up_began_ms.is_some_and(|began| now_ms - began > SLOW_LOOK_UP_MS),
            is_sink_waiting: is_two_phase_sink_waiting(&self.infos),
        };
        let partitions = self.partition_statuses(conditions);
        let is_loading = partitions.iter().any(|p| p.settled.is_none() && p.stopped.is_none());
        let phase = match *self.phase.lock() {
            WorkerPhase::Running if is_loading => WorkerPhase::Loading,
            phase => phase,
        };

        let last_error = self.last_error.lock().clone();
        let partition_counts = self.partition_counts.lock().clone();
        let mut status = Status {
            name: self.topology.clone(),
            phase: Some(phase),
            uptime_seconds: (self.clock.0.now() - self.began).as_secs_f64(),
            components: self.component_statuses(partitions.len()),
            last_error: last_error.map(|(at, message)| LastError { at: time_text(at), message }),
            partitions,
            partition_counts,
            unmatched_paths: self.rules.unmatched_paths(),
            matched_paths: self.rules.matched_paths(),
            ..Status::default()
        };
        let inputs = status.components.iter().zip(&self.infos).filter(|(_, info)| info.is_input);
        status.records_per_second = inputs.map(|(spout, _)| spout.received_per_second).sum();
        if status.has_joined() {
            let lag = LagTotals::of(status.partitions.iter());
            status.lag_records = lag.records;
            status.lag_seconds = lag.seconds;
            status.freshness_seconds = lag.freshness_seconds;
        }

        self.add_faults(&mut status, now_ms);
        status.unready = unready(&status, phase);
        if !status.bottlenecks.iter().any(|bottleneck| bottleneck.kind.causes_lag()) {
            let cause = explain_lag(&status, self.limits);
            status.bottlenecks.extend(cause.into_iter().chain(self.unknown_lag(conditions)));
        }
        status
    }

    /// Adds a bottleneck for everything that is broken.
    fn add_faults(&self, status: &mut Status, now_ms: i64) {
        for (component, reason) in self.hangs.lock().iter() {
            status.unhealthy.get_or_insert_with(|| reason.clone());
            status
                .bottlenecks
                .push(Bottleneck::broken(BottleneckKind::Hang, reason.clone()).at(component));
        }
        status.bottlenecks.extend(stop_bottlenecks(status.partitions.iter()));

        let is_opening = status.phase == Some(WorkerPhase::Opening);
        for outage in outage_bottlenecks(&self.infos, is_opening) {
            for component in &mut status.components {
                component.waiting |= outage.component.as_ref() == Some(&component.name);
            }
            status.bottlenecks.push(outage);
        }
        status
            .bottlenecks
            .extend(self.rejects.lock().bottlenecks(|node| &self.infos[node].name, now_ms));
    }

    /// Says why the end offsets of a topic are unknown, if that is so for any topic.
    fn unknown_lag(&self, conditions: LagConditions) -> Option<Bottleneck> {
        let all = self.partitions.lock();
        let (topic, error) = all.iter().find_map(|(topic, meters)| {
            let meter = meters.values().find(|meter| meter.lock().is_end_stale(conditions))?;
            Some((topic, meter.lock().end_error.clone()))
        })?;
        let cause =
            error.map_or("the look-up of its end offsets is slow".to_owned(), |e| e.to_string());
        let reason = format!("the lag of `{topic}` is unknown: {cause}");
        let spout = self.infos.iter().find(|info| info.reads(topic))?;
        Some(Bottleneck::slow(BottleneckKind::UnknownLag, reason).at(&spout.name))
    }

    fn partition_statuses(&self, conditions: LagConditions) -> Vec<PartitionStatus> {
        let mut statuses = Vec::new();
        for (topic, meters) in self.partitions.lock().iter() {
            for (&partition, meter) in meters {
                statuses.push(meter.lock().status(topic, partition, conditions));
            }
        }
        statuses
    }

    fn component_statuses(&self, partitions: usize) -> Vec<ComponentStatus> {
        let samples = self.samples.lock();
        let then = samples[samples.len().saturating_sub(RATE_SAMPLES)].clone();
        let long_ago = samples[0].clone();
        drop(samples);
        let now = self.sample();
        let seconds = (now.time - then.time).as_secs_f64().max(1.0);
        let period = Period {
            then: &then.counts,
            now: &now.counts,
            long_ago: &long_ago.counts,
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

/// Returns why the worker is not ready, if it is not. An outage after the start does not make it
/// unready, because another worker would do no better.
fn unready(status: &Status, phase: WorkerPhase) -> Option<String> {
    let is_closed = |p: &&PartitionStatus| p.settled.is_none() || p.stopped.is_some();
    let doing = match phase {
        WorkerPhase::Draining => return Some(format!("the worker is {}", phase.activity())),
        WorkerPhase::Opening | WorkerPhase::Joining => {
            format!("the worker is {}", phase.activity())
        }
        WorkerPhase::Loading | WorkerPhase::Running => {
            let closed = status.partitions.iter().find(is_closed)?;
            let activity = if closed.stopped.is_some() { "not reading" } else { "loading" };
            format!("the worker is {activity} {}", closed.name())
        }
    };
    match status.bottlenecks.first() {
        Some(bottleneck) => Some(format!("{doing}: {}", bottleneck.reason)),
        None => Some(doing),
    }
}
