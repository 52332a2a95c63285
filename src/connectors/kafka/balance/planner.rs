//! Places partitions on workers. [`plan`] is a pure function of the partitions' loads and current
//! workers, and the leader calls it every few seconds. It first isolates lagging partitions, which
//! means giving each a worker to itself, on at most half of the workers. It then evens out the other
//! workers with few moves, keeping a topic's partitions together where they fit. Unless isolation
//! forces a new placement, it moves nothing for a gain of less than 4%.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A placement is kept while its busiest worker has at most this percentage of the lower bound.
const TOLERATED_PERCENT: u64 = 110;
/// A new placement aims at this percentage of the lower bound, so that noise does not undo it.
const AIM_PERCENT: u64 = 103;
/// A new placement must reduce the busiest worker's load to this percentage, or it is not used.
const WORTHWHILE_PERCENT: u64 = 96;
/// An isolated partition has caught up when its lag is `isolate_after` divided by this.
const CAUGHT_UP: u32 = 4;
/// How often `even` unplaces and places partitions. `trade` makes at most this many trades for each
/// worker.
const ROUNDS: usize = 8;
/// How many of the idlest workers are considered for a trade.
const TRADE_PARTNERS: usize = 8;
/// How many of the busiest worker's heaviest partitions are considered for a trade.
const TRADE_PARTITIONS: usize = 256;

/// The load of one partition, and the worker that has it. Topics and workers are indexes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Load {
    pub topic: usize,
    /// Bytes per second, plus a fixed cost for each partition.
    pub weight: u64,
    pub lag: Duration,
    /// The lag in bytes.
    pub backlog: u64,
    pub worker: usize,
    pub is_isolated: bool,
}

/// Why the placement changed. A `usize` is the index of a partition in the loads.
#[derive(Debug, PartialEq)]
pub(super) enum Reason {
    /// The partition lags, and gets a worker to itself.
    Isolates(usize),
    /// The partition is no longer isolated.
    Returns(usize),
    /// A failover has moved other partitions onto this isolated partition's worker.
    Crowded(usize),
    /// The busiest worker's weight, before and after.
    Evens(u64, u64),
}

/// Changes `worker` and `is_isolated` in `loads` if that is worthwhile, and returns the reason.
/// Unless `may_even` is set, only isolation can cause a change.
pub(super) fn plan(
    loads: &mut [Load],
    workers: usize,
    isolate_after: Duration,
    may_even: bool,
) -> Option<Reason> {
    let reason = isolate(loads, workers, isolate_after);
    let mut placement = WorkerPlacement::new(loads, workers);
    if let Some(reason) = reason {
        placement.even();
        while placement.improve() {}
        placement.write(loads);
        return Some(reason);
    }
    let before = placement.busiest().0;
    if !may_even || !placement.improve() {
        return None;
    }
    while placement.improve() {}
    placement.write(loads);
    Some(Reason::Evens(before, placement.busiest().0))
}

/// Decides which partitions are isolated. At most half of the workers are reserved for them.
fn isolate(loads: &mut [Load], workers: usize, after: Duration) -> Option<Reason> {
    let max_reserved = workers / 2;
    let mut reserved = BTreeMap::new();
    let mut reason = None;
    for (index, load) in loads.iter_mut().enumerate().filter(|(_, load)| load.is_isolated) {
        load.is_isolated = load.lag > after / CAUGHT_UP
            && reserved.len() < max_reserved
            && !reserved.contains_key(&load.worker);
        if load.is_isolated {
            reserved.insert(load.worker, index);
        } else {
            reason = Some(Reason::Returns(index));
        }
    }
    // All partitions of an overloaded worker lag, so the one with the largest backlog is taken as
    // the cause.
    let mut worst: BTreeMap<usize, usize> = BTreeMap::new();
    for (index, load) in loads.iter().enumerate() {
        if load.lag > after && !reserved.contains_key(&load.worker) {
            let known = worst.entry(load.worker).or_insert(index);
            *known = std::cmp::max_by_key(*known, index, |&index| loads[index].backlog);
        }
    }
    // If most workers lag, no single partition is the cause, and no worker can be spared.
    if reserved.len() + worst.len() <= max_reserved {
        for index in worst.into_values() {
            loads[index].is_isolated = true;
            reason = Some(Reason::Isolates(index));
        }
    }
    let mut others = loads.iter().filter(|load| !load.is_isolated);
    reason.or_else(|| {
        others.find_map(|load| reserved.get(&load.worker).copied()).map(Reason::Crowded)
    })
}

/// A partition to place. The order is by weight and then by topic, so that partitions of equal
/// weight and topic are adjacent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WeightedPartition {
    weight: u64,
    topic: usize,
    /// The partition's index in the loads.
    index: usize,
}

impl WeightedPartition {
    /// Returns a range bound that no partition of this weight sorts before.
    fn first_of_weight(weight: u64) -> Self {
        Self { weight, topic: 0, index: 0 }
    }
}

/// A placement of the partitions that are not isolated, on the workers that are not reserved.
#[derive(Clone)]
struct WorkerPlacement {
    /// The partitions of each worker.
    partitions: BTreeMap<usize, BTreeSet<WeightedPartition>>,
    /// The total weight of each worker.
    totals: BTreeMap<usize, u64>,
    /// Pairs of total weight and worker, from the idlest to the busiest.
    ranking: BTreeSet<(u64, usize)>,
    /// Partitions that have no worker at the moment.
    unplaced: Vec<WeightedPartition>,
    /// A lower bound for the busiest worker's weight in any placement.
    lower_bound: u64,
}

impl WorkerPlacement {
    fn new(loads: &[Load], workers: usize) -> Self {
        let reserved = BTreeSet::from_iter(
            loads.iter().filter(|load| load.is_isolated).map(|load| load.worker),
        );
        let free = || (0..workers).filter(|worker| !reserved.contains(worker));
        let shared = || loads.iter().enumerate().filter(|(_, load)| !load.is_isolated);
        let weights = || shared().map(|(_, load)| load.weight);
        let mut placement = Self {
            partitions: free().map(|worker| (worker, BTreeSet::new())).collect(),
            totals: free().map(|worker| (worker, 0)).collect(),
            ranking: free().map(|worker| (0, worker)).collect(),
            unplaced: Vec::new(),
            lower_bound: weights()
                .sum::<u64>()
                .div_ceil(free().count().max(1) as u64)
                .max(weights().max().unwrap_or(0)),
        };
        for (index, load) in shared() {
            let partition = WeightedPartition { weight: load.weight, topic: load.topic, index };
            if reserved.contains(&load.worker) {
                placement.unplaced.push(partition)
            } else {
                placement.put(load.worker, partition)
            }
        }
        placement
    }

    fn write(&self, loads: &mut [Load]) {
        for (&worker, partitions) in &self.partitions {
            for partition in partitions {
                loads[partition.index].worker = worker;
            }
        }
    }

    /// Returns the total weight and the index of the busiest worker.
    fn busiest(&self) -> (u64, usize) {
        self.ranking.last().copied().unwrap_or_default()
    }

    fn put(&mut self, worker: usize, partition: WeightedPartition) {
        self.partitions.entry(worker).or_default().insert(partition);
        self.set_total(worker, self.totals[&worker] + partition.weight);
    }

    fn take(&mut self, worker: usize, partition: WeightedPartition) {
        self.partitions.entry(worker).or_default().remove(&partition);
        self.set_total(worker, self.totals[&worker] - partition.weight);
    }

    fn set_total(&mut self, worker: usize, total: u64) {
        let previous = self.totals.insert(worker, total).unwrap_or(0);
        self.ranking.remove(&(previous, worker));
        self.ranking.insert((total, worker));
    }

    /// Switches to a better placement if one is worth the moves, and returns whether it did.
    fn improve(&mut self) -> bool {
        let before = self.busiest().0;
        if before * 100 <= self.lower_bound * TOLERATED_PERCENT {
            return false;
        }
        let mut traded = self.clone();
        let mut evened = self.clone();
        evened.even();
        if evened.busiest().0 * 100 > self.lower_bound * TOLERATED_PERCENT {
            traded.trade();
        }
        let best = std::cmp::min_by_key(traded, evened, |placement| placement.busiest().0);
        let is_better = best.busiest().0 * 100 <= before * WORTHWHILE_PERCENT;
        if is_better {
            *self = best;
        }
        is_better
    }

    fn aim(&self) -> u64 {
        self.lower_bound * AIM_PERCENT / 100
    }

    /// Evens out the workers. This takes several rounds, since a heavy partition may fit nowhere
    /// until others have made room.
    fn even(&mut self) {
        for _ in 0..ROUNDS {
            self.shed();
            self.place_unplaced();
        }
        self.trade();
    }

    /// Unplaces as few partitions as possible from each worker above the aim, and never its
    /// heaviest.
    fn shed(&mut self) {
        let aim = self.aim();
        for (_, worker) in Vec::from_iter(self.ranking.range((aim + 1, 0)..).copied()) {
            while let excess @ 1.. = self.totals[&worker].saturating_sub(aim) {
                let partitions = &self.partitions[&worker];
                let Some(&heaviest) = partitions.last() else { break };
                let enough = partitions
                    .range(WeightedPartition::first_of_weight(excess).min(heaviest)..heaviest)
                    .next();
                let Some(&partition) = enough.or(partitions.range(..heaviest).next_back()) else {
                    break;
                };
                self.take(worker, partition);
                self.unplaced.push(partition);
            }
        }
    }

    /// Places each unplaced partition on a worker that has its topic and enough room, or else on
    /// the idlest worker.
    fn place_unplaced(&mut self) {
        if self.unplaced.is_empty() {
            return;
        }
        let mut hosts: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (&worker, partitions) in &self.partitions {
            for &WeightedPartition { topic, .. } in partitions {
                let known = hosts.entry(topic).or_default();
                if known.last() != Some(&worker) {
                    known.push(worker);
                }
            }
        }
        let mut unplaced = std::mem::take(&mut self.unplaced);
        unplaced.sort_by_key(|&WeightedPartition { weight, topic, index }| {
            (Reverse(weight), topic, index)
        });
        for partition in unplaced {
            let known = hosts.entry(partition.topic).or_default();
            // A worker that is too full for this partition is rarely worth trying for the next.
            while known
                .pop_if(|worker| self.totals[worker] + partition.weight > self.lower_bound)
                .is_some()
            {}
            if known.is_empty()
                && let Some(&(_, idlest)) = self.ranking.first()
            {
                known.push(idlest);
            }
            if let Some(&worker) = known.last() {
                self.put(worker, partition);
            }
        }
    }

    /// Moves or swaps one partition of the busiest worker at a time, while that helps.
    fn trade(&mut self) {
        for _ in 0..ROUNDS * self.totals.len() {
            let (busiest_total, busiest) = self.busiest();
            if busiest_total <= self.aim() {
                return;
            }
            let Some(trade) = self.best_trade(busiest, busiest_total) else { return };
            if trade.higher_total >= busiest_total {
                return;
            }

            self.take(busiest, trade.given);
            self.put(trade.partner, trade.given);
            if let Some(received) = trade.received {
                self.take(trade.partner, received);
                self.put(busiest, received);
            }
        }
    }

    /// Returns the best trade between the busiest worker and one of the idlest workers.
    fn best_trade(&self, busiest: usize, busiest_total: u64) -> Option<Trade> {
        let mut best: Option<Trade> = None;
        for &(partner_total, partner) in self.ranking.iter().take(TRADE_PARTNERS) {
            let difference = busiest_total - partner_total;
            let offered = &self.partitions[&partner];
            for &given in self.partitions[&busiest].iter().rev().take(TRADE_PARTITIONS) {
                // Moving half of the difference would make the two workers equal. So try a plain
                // move, and swaps for the two partitions that come closest to moving that much.
                let ideal_weight = given.weight.saturating_sub(difference / 2);
                let ideal = WeightedPartition::first_of_weight(ideal_weight);
                let lighter = offered.range(..ideal).next_back().copied();
                let heavier = offered.range(ideal..).next().copied();
                for received in [None, lighter, heavier] {
                    let received_weight = received.map_or(0, |received| received.weight);
                    let Some(moved) = given.weight.checked_sub(received_weight) else { continue };
                    let higher_total = (busiest_total - moved).max(partner_total + moved);
                    let trade = Trade { higher_total, received, given, partner };
                    if best.is_none_or(|best| trade < best) {
                        best = Some(trade);
                    }
                }
            }
        }
        best
    }
}

/// A move of one partition from the busiest worker to a partner, or a swap between the two. The
/// fields are compared in order, so the best trade is the least, and a move wins a tie with a swap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Trade {
    /// The higher of the two workers' total weights after the trade.
    higher_total: u64,
    /// In a swap, the partition that the busiest worker gets.
    received: Option<WeightedPartition>,
    /// The partition that the partner gets.
    given: WeightedPartition,
    partner: usize,
}

#[cfg(test)]
mod tests;
