//! What the holder of slot 0 makes of the workers' reports. It does no I/O, and is told the time.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use xxhash_rust::xxh3::xxh3_64;

use super::REPORT_EVERY;
use super::messages::{Plan, Reading, Report, holds};
use super::planner::{Load, Reason, plan};

/// A worker that has been silent for so long has no say.
const SILENCE: Duration = REPORT_EVERY.saturating_mul(4);
/// As long as a revoke may take, and a report of it.
const HANDOVER: Duration = Duration::from_secs(15);
/// How long loads are watched before partitions first move, and how long between such moves.
const FIRST_LOOK: Duration = Duration::from_secs(10);
const REST: Duration = Duration::from_secs(60);
/// One that falls behind again within this time then keeps its worker for as long.
const RELAPSE: Duration = Duration::from_secs(600);
/// A topic that was made by hand may have a limit on age, which must never take the newest plan.
const REPEAT: Duration = Duration::from_secs(600);
/// Rates are means over about this many seconds.
const MEMORY: f64 = 30.0;
/// What a partition weighs in bytes per second for being there at all.
const UPKEEP: u64 = 100;

pub(super) struct Leader {
    pub slots: i32,
    isolate_after: Duration,
    /// By worker, when its last report came, and that without its partitions.
    workers: BTreeMap<String, (Duration, Report)>,
    watches: BTreeMap<String, BTreeMap<i32, Watch>>,
    published: Duration,
    may_even_at: Duration,
    /// How many workers the last look at the loads had.
    crew: usize,
}

#[derive(Default)]
struct Watch {
    /// The worker, its clock and the end, at the last report.
    last: Option<(u64, u64, i64)>,
    size: u64,
    /// Sums in which the past fades.
    messages: f64,
    seconds: f64,
    /// A time and where the partition then ended, until it is read that far.
    goal: Option<(Duration, i64)>,
    /// How long the last goal took.
    last_lag: Duration,
    lag: Duration,
    behind: u64,
    /// Its position, and when that last moved or was at the end.
    moved: (i64, Duration),
    /// When it last left a worker of its own, and until when it keeps the present one.
    returned: Option<Duration>,
    stays_until: Duration,
}

impl Watch {
    fn see(&mut self, worker: u64, at_ms: u64, reading: Reading, now: Duration) {
        if let Some((_, before, end)) =
            self.last.filter(|&(same, before, _)| same == worker && before < at_ms)
        {
            let seconds = (at_ms - before) as f64 / 1000.0;
            let fade = (-seconds / MEMORY).exp();
            self.messages = self.messages * fade + reading.end.saturating_sub(end).max(0) as f64;
            self.seconds = self.seconds * fade + seconds;
        }
        self.last = Some((worker, at_ms, reading.end));
        self.size = reading
            .size
            .map_or(self.size, |size| if self.size == 0 { size } else { size.midpoint(self.size) });
        self.behind = reading.end.saturating_sub(reading.position).max(0) as u64;
        if self.behind == 0 || reading.position != self.moved.0 {
            self.moved = (reading.position, now);
        }
        let (since, end) = *self.goal.get_or_insert((now, reading.end));
        if self.behind == 0 || reading.position >= end {
            self.last_lag = if self.behind == 0 { Duration::ZERO } else { now - since };
            self.goal = (self.behind > 0).then_some((now, reading.end));
        }
        self.lag = self.last_lag.max(self.goal.map_or(Duration::ZERO, |(since, _)| now - since));
    }

    /// The lag that a worker of its own could mend. That does nothing for one that stands still.
    fn curable_lag(&self, is_isolated: bool, isolate_after: Duration, now: Duration) -> Duration {
        let patience =
            (isolate_after / 2).max(SILENCE).saturating_mul(if is_isolated { 4 } else { 1 });
        // A new leader has yet to see how far behind it is.
        let is_unknown = self.behind > 0 && self.last_lag.is_zero();
        if now - self.moved.1 > patience {
            Duration::ZERO
        } else if is_isolated && (is_unknown || now < self.stays_until) {
            isolate_after
        } else {
            self.lag
        }
    }

    fn note_isolation(&mut self, is_isolated: bool, now: Duration) {
        match self.returned {
            _ if !is_isolated => self.returned = Some(now),
            Some(returned) if now - returned < RELAPSE => self.stays_until = now + RELAPSE,
            _ => {}
        }
    }

    fn weight(&self) -> u64 {
        const MOST: f64 = 1e11;
        UPKEEP + (self.messages * self.size as f64 / self.seconds.max(1.0)).min(MOST) as u64
    }
}

impl Leader {
    pub fn new(slots: i32, isolate_after: Duration, now: Duration) -> Self {
        let workers = BTreeMap::new();
        let watches = BTreeMap::new();
        Self {
            slots,
            isolate_after,
            workers,
            watches,
            published: now,
            may_even_at: now + FIRST_LOOK,
            crew: 0,
        }
    }

    pub fn hear(&mut self, mut report: Report, now: Duration) {
        let worker = xxh3_64(report.worker.as_bytes());
        report.slots.retain(|slot| (0..self.slots).contains(slot));
        for (topic, partitions) in std::mem::take(&mut report.partitions) {
            let watches = self.watches.entry(topic).or_default();
            partitions.into_iter().for_each(|(p, reading)| {
                watches.entry(p).or_default().see(worker, report.at_ms, reading, now)
            });
        }
        // A slot is the last one's to report it.
        self.workers
            .values_mut()
            .for_each(|(_, other)| other.slots.retain(|slot| !report.slots.contains(slot)));
        self.workers.insert(report.worker.clone(), (now, report));
    }

    /// The plan that should follow `present`, if any. `topics` have their counts of partitions.
    pub fn decide(
        &mut self,
        present: Option<&Plan>,
        topics: &BTreeMap<String, i32>,
        now: Duration,
    ) -> Option<Plan> {
        self.workers
            .retain(|_, (heard, report)| now - *heard < SILENCE && !report.slots.is_empty());
        self.watches.retain(|topic, _| topics.contains_key(topic));
        let mut next = present.cloned().unwrap_or_default();
        let age = now - self.published;
        if self.cover(&mut next, topics) || present.is_none() {
            next.reason = "topics or partitions have come or gone".to_owned();
            self.may_even_at = self.may_even_at.min(now + FIRST_LOOK);
        } else if !next.moving.is_empty() {
            let all_follow = self.workers.values().all(|(_, report)| report.follows >= next.number);
            (age >= HANDOVER || all_follow && self.holders().is_some())
                .then(|| next.moving.clear())?;
        } else if !self.balance(&mut next, now) && age < REPEAT {
            return None;
        }
        self.published = now;
        Some(Plan { number: next.number.saturating_add(1), ..next })
    }

    /// A new partition goes to the slot of its topic. Says whether anything has changed.
    fn cover(&self, plan: &mut Plan, topics: &BTreeMap<String, i32>) -> bool {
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

    /// By slot, the index of its worker, if all are accounted for.
    fn holders(&self) -> Option<Vec<usize>> {
        let mut holders = vec![None; self.slots as usize];
        for (worker, (_, report)) in self.workers.values().enumerate() {
            report.slots.iter().for_each(|&slot| {
                _ = holders.get_mut(slot as usize).map(|own| *own = Some(worker))
            });
        }
        holders.into_iter().collect()
    }

    fn balance(&mut self, next: &mut Plan, now: Duration) -> bool {
        let Some(holders) = self.holders() else { return false };
        if std::mem::replace(&mut self.crew, self.workers.len()) != self.workers.len() {
            // Others may be about to join as well.
            self.may_even_at = now + FIRST_LOOK;
        }
        let mut places = Vec::new();
        let mut loads = Vec::new();
        let unseen = Watch::default();
        for (index, (topic, slots)) in next.slots.iter().enumerate() {
            for (partition, &slot) in (0..).zip(slots) {
                let watch =
                    self.watches.get(topic).and_then(|all| all.get(&partition)).unwrap_or(&unseen);
                let is_isolated = holds(&next.isolated, topic, partition);
                let lag = watch.curable_lag(is_isolated, self.isolate_after, now);
                let weight = watch.weight();
                let backlog = watch.behind.saturating_mul(watch.size.max(1));
                loads.push(Load {
                    topic: index,
                    weight,
                    lag,
                    backlog,
                    worker: holders[slot as usize],
                    is_isolated,
                });
                places.push((topic.clone(), partition));
            }
        }
        let Some(reason) =
            plan(&mut loads, self.workers.len(), self.isolate_after, now >= self.may_even_at)
        else {
            return false;
        };
        let name = |index: usize| format!("{}:{}", places[index].0, places[index].1);
        next.reason = match reason {
            Reason::Isolates(index) => format!(
                "{} is {} s behind, and gets a worker to itself",
                name(index),
                loads[index].lag.as_secs()
            ),
            Reason::Returns(index) => format!("{} shares its worker again", name(index)),
            Reason::Crowded(index) => format!("{} had lost its worker to itself", name(index)),
            Reason::Evens(before, after) => format!(
                "the busiest worker had {}/s, and gets {}/s",
                ByteSize(before),
                ByteSize(after)
            ),
        };
        let slots_of =
            Vec::from_iter(self.workers.values().map(|(_, report)| Vec::from_iter(&report.slots)));
        let was_isolated = std::mem::take(&mut next.isolated);
        for ((topic, partition), load) in places.into_iter().zip(loads) {
            let Some(slot) = next.slots.get_mut(&topic).map(|all| &mut all[partition as usize])
            else {
                continue;
            };
            if holders[*slot as usize] != load.worker {
                // If the worker dies, its topics go to several others.
                *slot = *slots_of[load.worker][slot_of(&topic, slots_of[load.worker].len())];
                next.moving.entry(topic.clone()).or_default().insert(partition);
            }
            if load.is_isolated != holds(&was_isolated, &topic, partition) {
                let watch =
                    self.watches.entry(topic.clone()).or_default().entry(partition).or_default();
                watch.note_isolation(load.is_isolated, now);
            }
            if load.is_isolated {
                next.isolated.entry(topic).or_default().insert(partition);
            }
        }
        self.may_even_at = now + REST;
        true
    }
}

fn slot_of(topic: &str, slots: usize) -> usize {
    (xxh3_64(topic.as_bytes()) % slots as u64) as usize
}

#[cfg(test)]
mod tests;
