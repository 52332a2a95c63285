//! One dedup's tuples in one partition, from their claims until those are resolved.
//!
//! Tuples are numbered in the order of their roots. A tuple has a claim in one log or, in a partition
//! that mixes messages with and without Kafka keys, in two. It goes on only if all of them agree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::entry::Resolution;
use super::key::Key;
use super::log::{Update, Verdict};
use crate::tuple::batch::{Batch, Item};

/// A resolution covers at most this many claims, so that it fits in a message.
const MOST_RESOLVED: u64 = 8192;

/// Consecutive tuples that have not gone on yet.
struct Held {
    inputs: Vec<Batch>,
    tuples: Range<u64>,
}

/// The claims in one log whose resolutions are not durable.
#[derive(Default)]
struct LogClaims {
    /// The tuple of each.
    tuples: VecDeque<u64>,
    /// The number of the first.
    first: u64,
    /// The numbers below which claims are judged, and have been given a resolution.
    judged: u64,
    reported: u64,
}

impl LogClaims {
    fn tuple_of(&self, claim: u64) -> Option<u64> {
        self.tuples.get(claim.checked_sub(self.first)? as usize).copied()
    }

    /// The number of the first claim of this tuple or a later one.
    fn claim_from(&self, tuple: u64) -> u64 {
        self.first + self.tuples.partition_point(|&earlier| earlier < tuple) as u64
    }
}

/// The tuples of one batch whose verdicts are final.
pub(crate) struct Decided {
    pub input: Batch,
    pub passed: Vec<Item>,
    pub dropped: Vec<Item>,
}

pub(crate) struct Verdicts {
    logs: Vec<LogClaims>,
    /// The root of each tuple from `first_tuple` on.
    roots: VecDeque<u64>,
    first_tuple: u64,
    /// In order, the tuples whose claims are not all judged.
    unjudged: VecDeque<Held>,
    /// By root, the tuples of a message one of whose claims waits. They keep their order that way.
    deferred: BTreeMap<u64, Held>,
    /// Deferred roots that may have their verdicts now.
    to_check: Vec<u64>,
    /// By tuple and log. With the earlier tuple of this partition that it waits for, if it is one.
    waiting: BTreeMap<(u64, usize), Option<u64>>,
    /// Duplicates, and tuples that became dead letters and were taken by nothing.
    not_kept: BTreeSet<u64>,
    /// Tuples of a replay that go on whatever their verdict, since they did the first time.
    forced: BTreeSet<u64>,
    /// By root, the markers of dead letters that keep their keys.
    letters: BTreeMap<u64, Key>,
    /// The roots below this one have been through all that lies behind the dedup.
    finished: u64,
}

impl Verdicts {
    pub fn new(logs: usize) -> Self {
        Self {
            logs: (0..logs).map(|_| LogClaims::default()).collect(),
            roots: VecDeque::new(),
            first_tuple: 0,
            unjudged: VecDeque::new(),
            deferred: BTreeMap::new(),
            to_check: Vec::new(),
            waiting: BTreeMap::new(),
            not_kept: BTreeSet::new(),
            forced: BTreeSet::new(),
            letters: BTreeMap::new(),
            finished: 0,
        }
    }

    /// The number of the next tuple.
    pub fn next_tuple(&self) -> u64 {
        self.first_tuple + self.roots.len() as u64
    }

    fn root_of(&self, tuple: u64) -> u64 {
        self.roots[(tuple - self.first_tuple) as usize]
    }

    /// The number of the first tuple of this root or a later one.
    fn tuple_from(&self, root: u64) -> u64 {
        self.first_tuple + self.roots.partition_point(|&earlier| earlier < root) as u64
    }

    /// Adds the tuples of whole roots. Each then has the number that [`next_tuple`](Self::next_tuple) promised.
    pub fn add(&mut self, inputs: Vec<Batch>) {
        let start = self.next_tuple();
        for input in &inputs {
            self.roots.extend(input.items.iter().map(|item| input.block.root(item.root)));
        }
        if self.next_tuple() > start {
            self.unjudged.push_back(Held { inputs, tuples: start..self.next_tuple() });
        }
    }

    #[inline]
    pub fn note_claim(&mut self, log: usize, tuple: u64) {
        self.logs[log].tuples.push_back(tuple);
    }

    /// Gives a tuple of a replay the verdict that it had the first time.
    pub fn force(&mut self, tuple: u64, passes: bool) {
        if passes { &mut self.forced } else { &mut self.not_kept }.insert(tuple);
    }

    pub fn update(&mut self, log: usize, Update { judged, verdicts, resolved }: Update) {
        for (claim, verdict) in verdicts {
            let claims = &self.logs[log];
            let Some(tuple) = claims.tuple_of(claim) else { continue };
            let was_waiting = self.waiting.remove(&(tuple, log)).is_some();
            // A claim that was judged and does not wait has been decided here already.
            if claim < claims.judged && !was_waiting || self.forced.contains(&tuple) {
                continue;
            }
            match verdict {
                Verdict::Keep => {}
                Verdict::Drop => drop(self.not_kept.insert(tuple)),
                Verdict::Wait(earlier) => {
                    self.waiting.insert((tuple, log), earlier.and_then(|c| claims.tuple_of(c)));
                }
            }
            if was_waiting {
                self.to_check.push(self.root_of(tuple));
            }
        }
        let claims = &mut self.logs[log];
        claims.judged = judged;
        claims.tuples.drain(..(resolved - claims.first) as usize);
        claims.first = resolved;
        self.forget_durable_tuples();
    }

    fn forget_durable_tuples(&mut self) {
        let end = self.tuple_from(self.durable_root());
        if end > self.first_tuple {
            self.roots.drain(..(end - self.first_tuple) as usize);
            self.first_tuple = end;
            self.not_kept = self.not_kept.split_off(&end);
            self.forced = self.forced.split_off(&end);
            self.letters = self.letters.split_off(&self.durable_root());
        }
    }

    /// Takes the tuples whose verdicts have become final.
    pub fn take_decided(&mut self) -> Vec<Decided> {
        let mut decided = Vec::new();
        let unjudged = self.logs.iter().filter_map(|log| log.tuple_of(log.judged));
        let judged_end = unjudged.min().unwrap_or(u64::MAX);
        while let Some(held) = self.unjudged.pop_front_if(|held| held.tuples.end <= judged_end) {
            self.sort_out(held, &mut decided);
        }
        while let Some(root) = self.to_check.pop() {
            let is_ready = |held: &Held| self.waiting_in(&held.tuples).next().is_none();
            if self.deferred.get(&root).is_some_and(is_ready)
                && let Some(held) = self.deferred.remove(&root)
            {
                self.sort_out(held, &mut decided);
            }
        }
        decided
    }

    fn waiting_in(
        &self,
        tuples: &Range<u64>,
    ) -> impl Iterator<Item = (&(u64, usize), &Option<u64>)> {
        self.waiting.range((tuples.start, 0)..(tuples.end, 0))
    }

    /// Defers the roots that wait, and decides the rest.
    fn sort_out(&mut self, Held { inputs, tuples }: Held, decided: &mut Vec<Decided>) {
        let waiting = self.waiting_in(&tuples).map(|(&(tuple, _), _)| self.root_of(tuple));
        let mut waiting_roots = Vec::from_iter(waiting).into_iter().peekable();
        let mut not_kept = self.not_kept.range(tuples.clone()).peekable();
        let mut next_tuple = tuples.start;
        for input in inputs {
            let mut passed = Vec::with_capacity(input.items.len());
            let mut dropped = Vec::new();
            for (tuple, &item) in (next_tuple..).zip(&input.items) {
                let root = input.block.root(item.root);
                let is_dropped = not_kept.next_if_eq(&&tuple).is_some();
                while waiting_roots.next_if(|&waiting| waiting < root).is_some() {}
                if waiting_roots.peek() == Some(&root) {
                    let new = || Held { inputs: Vec::new(), tuples: tuple..tuple };
                    let held = self.deferred.entry(root).or_insert_with(new);
                    held.inputs.push(input.select(vec![item]));
                    held.tuples.end = tuple + 1;
                } else if is_dropped {
                    dropped.push(item);
                } else {
                    passed.push(item);
                }
            }
            next_tuple += input.items.len() as u64;
            decided.push(Decided { input, passed, dropped });
        }
    }

    /// The first root that has tuples which have not been decided.
    pub fn first_undecided_root(&self) -> Option<u64> {
        let unjudged = self.unjudged.front().map(|held| self.root_of(held.tuples.start));
        self.deferred.keys().next().copied().into_iter().chain(unjudged).min()
    }

    pub fn finished(&self) -> u64 {
        self.finished
    }

    /// Notes a root that became a dead letter behind the dedup. With a marker it keeps its keys.
    pub fn note_rejected(&mut self, root: u64, marker: Option<Key>) {
        match marker {
            Some(marker) => drop(self.letters.insert(root, marker)),
            None => self.not_kept.extend(self.tuple_from(root)..self.tuple_from(root + 1)),
        }
    }

    /// Notes that the roots below `end` have been through all that lies behind the dedup.
    ///
    /// The next root may wait for one of them. If that one is kept, the root is a duplicate, and the
    /// log need not be asked: a round trip for each duplicate would set the partition's pace.
    pub fn finish(&mut self, end: u64) {
        self.finished = end;
        let Some(held) = self.deferred.get(&end) else { return };
        let is_kept =
            |earlier: u64| earlier >= self.first_tuple && !self.not_kept.contains(&earlier);
        let duplicates =
            self.waiting_in(&held.tuples).filter(|(_, earlier)| earlier.is_some_and(is_kept));
        for (tuple, log) in Vec::from_iter(duplicates.map(|(&claim, _)| claim)) {
            self.waiting.remove(&(tuple, log));
            self.not_kept.insert(tuple);
            self.to_check.push(end);
        }
    }

    /// The next resolution for a log, if finished roots have claims there that have none yet.
    pub fn take_resolution(&mut self, log: usize) -> Option<Resolution> {
        let claims = &self.logs[log];
        let first = claims.tuple_of(claims.reported)?;
        let end = claims.claim_from(self.tuple_from(self.finished));
        let end = end.min(claims.reported + MOST_RESOLVED);
        let last = claims.tuple_of(end.checked_sub(1)?).filter(|_| end > claims.reported)?;
        let claim_of = |&tuple: &u64| {
            Some(claims.claim_from(tuple)).filter(|&claim| claims.tuple_of(claim) == Some(tuple))
        };
        let not_kept = self.not_kept.range(first..=last).filter_map(claim_of).collect();
        let letters = self.letters.range(self.root_of(first)..=self.root_of(last));
        let letters = letters.map(|(&root, &marker)| (marker, root)).collect();
        self.logs[log].reported = end;
        Some(Resolution { end, not_kept, letters })
    }

    /// The roots below this one are finished, and the resolutions of their claims are durable.
    pub fn durable_root(&self) -> u64 {
        let unresolved = self.logs.iter().filter_map(|log| log.tuples.front());
        unresolved.map(|&tuple| self.root_of(tuple)).fold(self.finished, u64::min)
    }
}
