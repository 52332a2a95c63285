//! The decisions of the leader under `balance = "load"`. The leader is the worker that has slot 0.
//! Slots are the partitions of a separate topic, which the consumer group assigns, and a plan maps
//! each input partition to a slot. An *isolated* partition has a worker to itself, because it lags.
//!
//! This file turns the workers' reports into each partition's rate and lag, decides when a new plan
//! is due, and calls `planner` to compute it. A move takes two plans. In the first the partition is
//! `moving`, and nobody reads it. The second follows when all workers have applied the first, or
//! after `HANDOVER_TIMEOUT`.
//!
//! `Balancer` does the I/O and passes the time in, so tests can run hours in an instant.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use xxhash_rust::xxh3::xxh3_64;

use super::REPORT_EVERY;
use super::messages::{LoadReport, ReportedProgress, SlotPlan, holds};
use super::planner::{Load, Reason, plan};

/// A worker that has not reported for this long is left out of planning.
const REPORT_TIMEOUT: Duration = REPORT_EVERY.saturating_mul(4);
/// The longest wait for partitions to be handed over: time for a revoke, and for its report.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);
/// How long loads are observed before partitions first move to even them out.
const WARM_UP: Duration = Duration::from_secs(10);
/// The least time from one rebalancing plan until loads are evened out again.
const COOLDOWN: Duration = Duration::from_secs(60);
/// If a partition is isolated again within this time, it stays isolated for at least this long.
const REISOLATION_PERIOD: Duration = Duration::from_secs(600);
/// The interval at which an unchanged plan is published again. A manually created slot topic may
/// have retention by age, which must never delete the newest plan.
const REPUBLISH_EVERY: Duration = Duration::from_secs(600);
/// Rates are averaged over about this many seconds.
const RATE_WINDOW_SECONDS: f64 = 30.0;
/// The load that is added for each partition, in bytes per second, so that idle partitions are spread too.
const BASE_WEIGHT: u64 = 100;

/// What the leader knows about workers and partitions.
pub(super) struct Leader {
    pub slots: i32,
    isolate_after: Duration,
    /// For each worker, when its last report arrived, and that report without its partitions.
    workers: BTreeMap<String, (Duration, LoadReport)>,
    partition_stats: BTreeMap<String, BTreeMap<i32, PartitionStats>>,
    published_at: Duration,
    /// The earliest time at which partitions may move just to even out the load.
    may_even_at: Duration,
    /// The number of workers when the loads were last examined.
    worker_count: usize,
}

/// The rate and the lag of one partition, estimated from reports.
#[derive(Default)]
struct PartitionStats {
    last: Option<LastReport>,
    /// The mean message size in bytes.
    size: u64,
    /// Exponentially decaying sums of new messages and of elapsed time. Their ratio is the rate.
    messages: f64,
    seconds: f64,
    /// A time, and the partition's end offset at that time. The time that the worker takes to reach
    /// this offset measures the lag.
    goal: Option<(Duration, i64)>,
    /// How long the worker took to reach the previous goal.
    last_lag: Duration,
    lag: Duration,
    /// The lag in messages.
    lag_messages: u64,
    /// The offset up to which the partition was processed at the last report.
    position: i64,
    /// When `position` last changed, or was at the end.
    progressed_at: Duration,
    /// When the partition's last isolation ended.
    isolation_ended_at: Option<Duration>,
    /// The earliest time at which the current isolation may end.
    isolated_until: Duration,
}

/// The previous report of a partition, against which its rate is measured.
#[derive(Clone, Copy)]
struct LastReport {
    /// The hash of the reporting worker's id. Only times of the same worker can be compared.
    worker: u64,
    at_ms: u64,
    end: i64,
}

impl PartitionStats {
    /// Updates the estimates from one report.
    fn update(&mut self, worker: u64, at_ms: u64, progress: ReportedProgress, now: Duration) {
        if let Some(last) = self.last.filter(|last| last.worker == worker && last.at_ms < at_ms) {
            let seconds = (at_ms - last.at_ms) as f64 / 1000.0;
            let decay = (-seconds / RATE_WINDOW_SECONDS).exp();
            self.messages =
                self.messages * decay + progress.end.saturating_sub(last.end).max(0) as f64;
            self.seconds = self.seconds * decay + seconds;
        }
        self.last = Some(LastReport { worker, at_ms, end: progress.end });

        self.size = progress
            .size
            .map_or(self.size, |size| if self.size == 0 { size } else { size.midpoint(self.size) });
        self.lag_messages = progress.end.saturating_sub(progress.position).max(0) as u64;
        if self.lag_messages == 0 || progress.position != self.position {
            self.position = progress.position;
            self.progressed_at = now;
        }
        let (since, end) = *self.goal.get_or_insert((now, progress.end));
        if self.lag_messages == 0 || progress.position >= end {
            self.last_lag = if self.lag_messages == 0 { Duration::ZERO } else { now - since };
            self.goal = (self.lag_messages > 0).then_some((now, progress.end));
        }
        self.lag = self.last_lag.max(self.goal.map_or(Duration::ZERO, |(since, _)| now - since));
    }

    /// Returns the lag that the planner should act on. The lag counts as zero for a partition that
    /// makes no progress, since a dedicated worker would not help.
    fn actionable_lag(
        &self,
        is_isolated: bool,
        isolate_after: Duration,
        now: Duration,
    ) -> Duration {
        let stall_limit =
            (isolate_after / 2).max(REPORT_TIMEOUT).saturating_mul(if is_isolated { 4 } else { 1 });
        // A new leader has not measured the lag yet, and must not end an isolation for that reason.
        let is_unknown = self.lag_messages > 0 && self.last_lag.is_zero();
        if now - self.progressed_at > stall_limit {
            Duration::ZERO
        } else if is_isolated && (is_unknown || now < self.isolated_until) {
            isolate_after
        } else {
            self.lag
        }
    }

    fn note_isolation(&mut self, is_isolated: bool, now: Duration) {
        match self.isolation_ended_at {
            _ if !is_isolated => self.isolation_ended_at = Some(now),
            Some(isolation_ended_at) if now - isolation_ended_at < REISOLATION_PERIOD => {
                self.isolated_until = now + REISOLATION_PERIOD
            }
            _ => {}
        }
    }

    /// Returns the partition's load in bytes per second.
    fn weight(&self) -> u64 {
        const MAX_RATE: f64 = 1e11;
        BASE_WEIGHT
            + (self.messages * self.size as f64 / self.seconds.max(1.0)).min(MAX_RATE) as u64
    }
}

impl Leader {
    pub fn new(slots: i32, isolate_after: Duration, now: Duration) -> Self {
        let workers = BTreeMap::new();
        let partition_stats = BTreeMap::new();
        Self {
            slots,
            isolate_after,
            workers,
            partition_stats,
            published_at: now,
            may_even_at: now + WARM_UP,
            worker_count: 0,
        }
    }

    /// Records a worker's report.
    pub fn handle(&mut self, mut report: LoadReport, now: Duration) {
        let worker = xxh3_64(report.worker.as_bytes());
        report.slots.retain(|slot| (0..self.slots).contains(slot));
        for (topic, partitions) in std::mem::take(&mut report.partitions) {
            let partition_stats = self.partition_stats.entry(topic).or_default();
            for (partition, progress) in partitions {
                partition_stats.entry(partition).or_default().update(
                    worker,
                    report.at_ms,
                    progress,
                    now,
                );
            }
        }
        // A slot belongs to the worker that reported it last.
        self.workers
            .values_mut()
            .for_each(|(_, other)| other.slots.retain(|slot| !report.slots.contains(slot)));
        self.workers.insert(report.worker.clone(), (now, report));
    }

    /// Returns the plan that should follow `current`, if a new plan is due. `topics` has the
    /// partition count of each source topic.
    pub fn decide(
        &mut self,
        current: Option<&SlotPlan>,
        topics: &BTreeMap<String, i32>,
        now: Duration,
    ) -> Option<SlotPlan> {
        self.workers.retain(|_, (reported_at, report)| {
            now - *reported_at < REPORT_TIMEOUT && !report.slots.is_empty()
        });
        self.partition_stats.retain(|topic, _| topics.contains_key(topic));
        let mut next = current.cloned().unwrap_or_default();
        let age = now - self.published_at;
        if self.sync_partitions(&mut next, topics) || current.is_none() {
            next.reason = "topics or partitions were added or removed".to_owned();
            self.may_even_at = self.may_even_at.min(now + WARM_UP);
        } else if !next.moving.is_empty() {
            let all_follow = self.workers.values().all(|(_, report)| report.follows >= next.number);
            let is_handed_over = all_follow && self.slot_owners().is_some();
            if age < HANDOVER_TIMEOUT && !is_handed_over {
                return None;
            }
            next.moving.clear();
        } else if !self.balance(&mut next, now) && age < REPUBLISH_EVERY {
            return None;
        }
        self.published_at = now;
        Some(SlotPlan { number: next.number.saturating_add(1), ..next })
    }

    /// Makes the plan list exactly the partitions of `topics`, and returns whether it changed. A
    /// new partition goes to the slot that its topic's name hashes to.
    fn sync_partitions(&self, plan: &mut SlotPlan, topics: &BTreeMap<String, i32>) -> bool {
        let before = plan.slots.clone();
        plan.slots.retain(|topic, _| topics.contains_key(topic));
        for (topic, &count) in topics {
            let slots = plan.slots.entry(topic.clone()).or_default();
            let home = slot_of(topic, self.slots as usize) as i32;
            // A broker may list a topic with no partitions for a moment.
            slots.resize(if count > 0 { count as usize } else { slots.len() }, home);
            slots
                .iter_mut()
                .filter(|slot| !(0..self.slots).contains(slot))
                .for_each(|slot| *slot = home);
        }
        plan.slots != before
    }

    /// Returns the index of each slot's worker, or `None` if any slot is unreported.
    fn slot_owners(&self) -> Option<Vec<usize>> {
        let mut slot_owners = vec![None; self.slots as usize];
        for (worker, (_, report)) in self.workers.values().enumerate() {
            for &slot in &report.slots {
                if let Some(owner) = slot_owners.get_mut(slot as usize) {
                    *owner = Some(worker);
                }
            }
        }
        slot_owners.into_iter().collect()
    }

    /// Runs the planner, and writes its moves into `next`. Returns whether the plan changed.
    fn balance(&mut self, next: &mut SlotPlan, now: Duration) -> bool {
        let Some(slot_owners) = self.slot_owners() else { return false };
        if std::mem::replace(&mut self.worker_count, self.workers.len()) != self.workers.len() {
            // The number of workers has changed, and more may be about to join.
            self.may_even_at = now + WARM_UP;
        }
        let mut topic_partitions = Vec::new();
        let mut loads = Vec::new();
        let unseen = PartitionStats::default();
        for (index, (topic, slots)) in next.slots.iter().enumerate() {
            for (partition, &slot) in (0..).zip(slots) {
                let stats = self
                    .partition_stats
                    .get(topic)
                    .and_then(|all| all.get(&partition))
                    .unwrap_or(&unseen);
                let is_isolated = holds(&next.isolated, topic, partition);
                let lag = stats.actionable_lag(is_isolated, self.isolate_after, now);
                let weight = stats.weight();
                let backlog = stats.lag_messages.saturating_mul(stats.size.max(1));
                loads.push(Load {
                    topic: index,
                    weight,
                    lag,
                    backlog,
                    worker: slot_owners[slot as usize],
                    is_isolated,
                });
                topic_partitions.push((topic.clone(), partition));
            }
        }
        let Some(reason) =
            plan(&mut loads, self.workers.len(), self.isolate_after, now >= self.may_even_at)
        else {
            return false;
        };
        let name =
            |index: usize| format!("{}:{}", topic_partitions[index].0, topic_partitions[index].1);
        next.reason = match reason {
            Reason::Isolates(index) => format!(
                "{} is {} s behind, and gets a worker to itself",
                name(index),
                loads[index].lag.as_secs()
            ),
            Reason::Returns(index) => format!("{} shares its worker again", name(index)),
            Reason::Crowded(index) => format!("{} had to share its dedicated worker", name(index)),
            Reason::Evens(before, after) => format!(
                "the busiest worker had {}/s, and gets {}/s",
                ByteSize(before),
                ByteSize(after)
            ),
        };
        let slots_of =
            Vec::from_iter(self.workers.values().map(|(_, report)| Vec::from_iter(&report.slots)));
        let was_isolated = std::mem::take(&mut next.isolated);
        for ((topic, partition), load) in topic_partitions.into_iter().zip(loads) {
            let Some(slot) = next.slots.get_mut(&topic).map(|all| &mut all[partition as usize])
            else {
                continue;
            };
            if slot_owners[*slot as usize] != load.worker {
                // Topics are spread over the worker's slots, so that they go to several workers if
                // this worker dies.
                *slot = *slots_of[load.worker][slot_of(&topic, slots_of[load.worker].len())];
                next.moving.entry(topic.clone()).or_default().insert(partition);
            }
            if load.is_isolated != holds(&was_isolated, &topic, partition) {
                let stats = self
                    .partition_stats
                    .entry(topic.clone())
                    .or_default()
                    .entry(partition)
                    .or_default();
                stats.note_isolation(load.is_isolated, now);
            }
            if load.is_isolated {
                next.isolated.entry(topic).or_default().insert(partition);
            }
        }
        self.may_even_at = now + COOLDOWN;
        true
    }
}

fn slot_of(topic: &str, slots: usize) -> usize {
    (xxh3_64(topic.as_bytes()) % slots as u64) as usize
}

#[cfg(test)]
mod tests;
