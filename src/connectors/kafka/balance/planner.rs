//! Places partitions on workers. It is a pure function of their loads and their present places.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A plan stands until its busiest worker has this many percent of the least that is conceivable.
const TOLERATED: u64 = 110;
/// A new one aims at this, so that noise does not undo it.
const AIM: u64 = 103;
/// It must also bring the busiest worker down to this many percent of what it has.
const WORTHWHILE: u64 = 96;
/// A partition has caught up at this fraction of the lag that isolates it.
const CAUGHT_UP: u32 = 4;
const ROUNDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Load {
    pub topic: usize,
    /// Bytes per second, and something for being there at all.
    pub weight: u64,
    pub lag: Duration,
    /// In bytes.
    pub backlog: u64,
    pub worker: usize,
    pub is_isolated: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Reason {
    /// The index of a partition.
    Isolates(usize),
    Returns(usize),
    /// After a failover, other partitions have come to its worker.
    Crowded(usize),
    /// The busiest worker's weight, before and after.
    Evens(u64, u64),
}

/// Changes places and isolation in `loads`, if that is worth it. Without `may_even`, only a change
/// of isolation is.
pub(super) fn plan(
    loads: &mut [Load],
    workers: usize,
    isolate_after: Duration,
    may_even: bool,
) -> Option<Reason> {
    let reason = isolate(loads, workers, isolate_after);
    let mut board = Board::new(loads, workers);
    if let Some(reason) = reason {
        board.even();
        while board.improve() {}
        board.write(loads);
        return Some(reason);
    }
    let before = board.busiest().0;
    if !may_even || !board.improve() {
        return None;
    }
    while board.improve() {}
    board.write(loads);
    Some(Reason::Evens(before, board.busiest().0))
}

fn isolate(loads: &mut [Load], workers: usize, after: Duration) -> Option<Reason> {
    let most = workers / 2;
    let mut reserved = BTreeMap::new();
    let mut reason = None;
    for (index, load) in loads.iter_mut().enumerate().filter(|(_, load)| load.is_isolated) {
        load.is_isolated = load.lag > after / CAUGHT_UP
            && reserved.len() < most
            && !reserved.contains_key(&load.worker);
        if load.is_isolated {
            reserved.insert(load.worker, index);
        } else {
            reason = Some(Reason::Returns(index));
        }
    }
    // Its neighbours fall behind with it, so on each worker the largest backlog is to blame.
    let mut worst: BTreeMap<usize, usize> = BTreeMap::new();
    for (index, load) in loads.iter().enumerate() {
        if load.lag > after && !reserved.contains_key(&load.worker) {
            let known = worst.entry(load.worker).or_insert(index);
            *known = std::cmp::max_by_key(*known, index, |&index| loads[index].backlog);
        }
    }
    // Where most workers are behind, the trouble is not one partition's, and none can be spared.
    if reserved.len() + worst.len() <= most {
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

/// A partition's weight, topic and index. Of equal weights, those of a topic lie together.
type Piece = (u64, usize, usize);

/// The workers and partitions that are not isolated.
#[derive(Clone)]
struct Board {
    pieces: BTreeMap<usize, BTreeSet<Piece>>,
    totals: BTreeMap<usize, u64>,
    /// Each worker after its total.
    ranking: BTreeSet<(u64, usize)>,
    homeless: Vec<Piece>,
    /// No plan's busiest worker has less.
    bound: u64,
}

impl Board {
    fn new(loads: &[Load], workers: usize) -> Self {
        let reserved = BTreeSet::from_iter(
            loads.iter().filter(|load| load.is_isolated).map(|load| load.worker),
        );
        let free = || (0..workers).filter(|worker| !reserved.contains(worker));
        let shared = || loads.iter().enumerate().filter(|(_, load)| !load.is_isolated);
        let weights = || shared().map(|(_, load)| load.weight);
        let mut board = Self {
            pieces: free().map(|worker| (worker, BTreeSet::new())).collect(),
            totals: free().map(|worker| (worker, 0)).collect(),
            ranking: free().map(|worker| (0, worker)).collect(),
            homeless: Vec::new(),
            bound: weights()
                .sum::<u64>()
                .div_ceil(free().count().max(1) as u64)
                .max(weights().max().unwrap_or(0)),
        };
        for (index, load) in shared() {
            let piece = (load.weight, load.topic, index);
            if reserved.contains(&load.worker) {
                board.homeless.push(piece)
            } else {
                board.put(load.worker, piece)
            }
        }
        board
    }

    fn write(&self, loads: &mut [Load]) {
        for (&worker, pieces) in &self.pieces {
            pieces.iter().for_each(|&(_, _, index)| loads[index].worker = worker);
        }
    }

    fn busiest(&self) -> (u64, usize) {
        self.ranking.last().copied().unwrap_or_default()
    }

    fn put(&mut self, worker: usize, piece: Piece) {
        self.pieces.entry(worker).or_default().insert(piece);
        self.set_total(worker, self.totals[&worker] + piece.0);
    }

    fn take(&mut self, worker: usize, piece: Piece) {
        self.pieces.entry(worker).or_default().remove(&piece);
        self.set_total(worker, self.totals[&worker] - piece.0);
    }

    fn set_total(&mut self, worker: usize, total: u64) {
        self.ranking.remove(&(self.totals.insert(worker, total).unwrap_or(0), worker));
        self.ranking.insert((total, worker));
    }

    /// Says whether it has found a plan that is worth the moves.
    fn improve(&mut self) -> bool {
        let before = self.busiest().0;
        if before * 100 <= self.bound * TOLERATED {
            return false;
        }
        let mut traded = self.clone();
        let mut evened = self.clone();
        evened.even();
        if evened.busiest().0 * 100 > self.bound * TOLERATED {
            traded.trade();
        }
        let best = std::cmp::min_by_key(traded, evened, |board| board.busiest().0);
        let is_better = best.busiest().0 * 100 <= before * WORTHWHILE;
        if is_better {
            *self = best;
        }
        is_better
    }

    fn aim(&self) -> u64 {
        self.bound * AIM / 100
    }

    /// A heavy partition may fit nowhere until others have made room, which takes another round.
    fn even(&mut self) {
        for _ in 0..ROUNDS {
            self.shed();
            self.settle();
        }
        self.trade();
    }

    /// Takes as few as it can from each worker that is above the aim, and never its heaviest.
    fn shed(&mut self) {
        let aim = self.aim();
        for (_, worker) in Vec::from_iter(self.ranking.range((aim + 1, 0)..).copied()) {
            while let excess @ 1.. = self.totals[&worker].saturating_sub(aim) {
                let pieces = &self.pieces[&worker];
                let Some(&heaviest) = pieces.last() else { break };
                let enough = pieces.range((excess, 0, 0).min(heaviest)..heaviest).next();
                let Some(&piece) = enough.or(pieces.range(..heaviest).next_back()) else { break };
                self.take(worker, piece);
                self.homeless.push(piece);
            }
        }
    }

    /// Each goes to a worker that has its topic and room for it, or else to the idlest.
    fn settle(&mut self) {
        if self.homeless.is_empty() {
            return;
        }
        let mut hosts: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (&worker, pieces) in &self.pieces {
            for &(_, topic, _) in pieces {
                let known = hosts.entry(topic).or_default();
                known.extend((known.last() != Some(&worker)).then_some(worker));
            }
        }
        let mut homeless = std::mem::take(&mut self.homeless);
        homeless.sort_by_key(|&(weight, topic, index)| (Reverse(weight), topic, index));
        for piece in homeless {
            let known = hosts.entry(piece.1).or_default();
            // One that is full for this piece is seldom worth asking for the next.
            while known.pop_if(|worker| self.totals[worker] + piece.0 > self.bound).is_some() {}
            known.extend(
                self.ranking.first().filter(|_| known.is_empty()).map(|&(_, idlest)| idlest),
            );
            known.last().inspect(|&&worker| self.put(worker, piece));
        }
    }

    /// Moves or swaps one partition of the busiest worker at a time, while that helps.
    fn trade(&mut self) {
        const PARTNERS: usize = 8;
        for _ in 0..ROUNDS * self.totals.len() {
            let (most, from) = self.busiest();
            let trades = self.ranking.iter().take(PARTNERS).flat_map(|&(total, to)| {
                let gap = most - total;
                let theirs = &self.pieces[&to];
                self.pieces[&from].iter().rev().take(256).flat_map(move |&own| {
                    let ideal = (own.0.saturating_sub(gap / 2), 0, 0);
                    let backs =
                        [None, theirs.range(..ideal).next_back(), theirs.range(ideal..).next()];
                    backs.into_iter().filter_map(move |back| {
                        let moved = own.0.checked_sub(back.map_or(0, |back| back.0))?;
                        Some(((most - moved).max(total + moved), back.copied(), own, to))
                    })
                })
            });
            let best = (most > self.aim()).then(|| trades.min()).flatten();
            let Some((_, back, own, to)) = best.filter(|&(after, ..)| after < most) else { return };
            self.take(from, own);
            self.put(to, own);
            back.inspect(|&back| self.take(to, back)).inspect(|&back| self.put(from, back));
        }
    }
}

#[cfg(test)]
mod tests;
