//! The partition task's side of dedup: holds one dedup node's tuples until their verdicts arrive, and
//! builds the resolutions of their claims. `engine::partition::claims` and `engine::partition::dedup`
//! drive it. It does no I/O.
//!
//! Tuples are numbered in the order of their roots, which are their source messages. A tuple has a
//! claim in one key log, or in two if its partition mixes messages with and without Kafka keys. The
//! tuple passes only if every log says to keep it, unless a replay forces its earlier verdict. A
//! `log` argument is an index into the partition's key logs.
//!
//! A claim asks to keep a record's key, a verdict says whether the record is a duplicate, and a
//! resolution records the outcome in the key log. [`crate::dedup`] describes the protocol.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::ops::Range;

use super::entry::Resolution;
use super::key::DedupKey;
use super::log::{SessionUpdate, Verdict};
use crate::tuple::batch::{Batch, Item};

/// A resolution covers at most this many claims, so that it fits in a message.
const MAX_RESOLVED: u64 = 8192;

/// Consecutive tuples that are held until they have their verdicts.
struct HeldTuples {
    inputs: Vec<Batch>,
    /// The numbers of the tuples in `inputs`.
    tuples: Range<u64>,
}

/// The claims in one key log whose resolutions are not durable yet.
#[derive(Default)]
struct LogClaims {
    /// The tuple number of each claim, in claim order.
    tuples: VecDeque<u64>,
    /// The claim number of `tuples[0]`.
    first: u64,
    /// The claims numbered below this are judged.
    judged: u64,
    /// The claims numbered below this have had their resolutions sent to the log.
    reported: u64,
}

impl LogClaims {
    fn tuple_of(&self, claim: u64) -> Option<u64> {
        self.tuples.get(claim.checked_sub(self.first)? as usize).copied()
    }

    /// Returns the number of the first claim that belongs to `tuple` or a later tuple.
    fn claim_from(&self, tuple: u64) -> u64 {
        self.first + self.tuples.partition_point(|&earlier| earlier < tuple) as u64
    }
}

/// The tuples of one batch whose verdicts are final.
pub(crate) struct DecidedBatch {
    pub input: Batch,
    pub passed: Vec<Item>,
    pub dropped: Vec<Item>,
}

/// The verdicts of one dedup node in one partition.
pub(crate) struct Verdicts {
    logs: Vec<LogClaims>,
    /// The root of each tuple from `first_tuple` on.
    roots: VecDeque<u64>,
    /// The element of each tuple in `roots`, if it has one.
    elements: VecDeque<Option<NonZeroU32>>,
    first_tuple: u64,
    /// The tuples whose claims are not all judged, in order.
    unjudged: VecDeque<HeldTuples>,
    /// The tuples of each root that has a waiting claim. All tuples of the root are held together,
    /// so that they keep their order.
    deferred: BTreeMap<u64, HeldTuples>,
    /// Deferred roots that may have their verdicts now.
    to_check: Vec<u64>,
    /// The waiting claims, keyed by tuple and log. The value is the earlier tuple that the claim
    /// waits for, if that tuple is of this session.
    waiting: BTreeMap<(u64, usize), Option<u64>>,
    /// The tuples that keep no key: duplicates, and dead letters that no sink stored.
    not_kept: BTreeSet<u64>,
    /// The tuples of a replay that pass whatever their verdict is, because they passed the first
    /// time.
    forced: BTreeSet<u64>,
    /// The marker of each root that became a dead letter and keeps its keys.
    markers: BTreeMap<u64, DedupKey>,
    /// The marker of each tuple whose element was rejected and keeps its key.
    element_markers: BTreeMap<u64, DedupKey>,
    /// The roots below this number have been through every node downstream of the dedup.
    finished: u64,
}

impl Verdicts {
    pub fn new(logs: usize) -> Self {
        Self {
            logs: (0..logs).map(|_| LogClaims::default()).collect(),
            roots: VecDeque::new(),
            elements: VecDeque::new(),
            first_tuple: 0,
            unjudged: VecDeque::new(),
            deferred: BTreeMap::new(),
            to_check: Vec::new(),
            waiting: BTreeMap::new(),
            not_kept: BTreeSet::new(),
            forced: BTreeSet::new(),
            markers: BTreeMap::new(),
            element_markers: BTreeMap::new(),
            finished: 0,
        }
    }

    /// Returns the number that the next added tuple will get.
    pub fn next_tuple(&self) -> u64 {
        self.first_tuple + self.roots.len() as u64
    }

    fn root_of(&self, tuple: u64) -> u64 {
        self.roots[(tuple - self.first_tuple) as usize]
    }

    /// Returns the number of the first tuple that belongs to `root` or a later root.
    fn tuple_from(&self, root: u64) -> u64 {
        self.first_tuple + self.roots.partition_point(|&earlier| earlier < root) as u64
    }

    /// Holds the tuples of whole roots, and numbers them from [`next_tuple`](Self::next_tuple).
    pub fn add(&mut self, inputs: Vec<Batch>) {
        let start = self.next_tuple();
        for input in &inputs {
            self.roots.extend(input.items.iter().map(|item| input.block.root(item.root)));
            self.elements.extend(input.items.iter().map(|item| item.element_number()));
        }
        if self.next_tuple() > start {
            self.unjudged.push_back(HeldTuples { inputs, tuples: start..self.next_tuple() });
        }
    }

    /// Records that the next claim in `log` belongs to `tuple`.
    #[inline]
    pub fn note_claim(&mut self, log: usize, tuple: u64) {
        self.logs[log].tuples.push_back(tuple);
    }

    /// Forces a tuple of a replay to have the verdict that it had the first time.
    pub fn force(&mut self, tuple: u64, passes: bool) {
        if passes {
            self.forced.insert(tuple);
        } else {
            self.not_kept.insert(tuple);
        }
    }

    /// Applies the verdicts and the durable resolutions that a key log has reported.
    pub fn update(
        &mut self,
        log: usize,
        SessionUpdate { judged, verdicts, resolved }: SessionUpdate,
    ) {
        for (claim, verdict) in verdicts {
            let claims = &self.logs[log];
            let Some(tuple) = claims.tuple_of(claim) else { continue };
            let was_waiting = self.waiting.remove(&(tuple, log)).is_some();
            // A claim that was judged earlier and is not waiting has already been decided by
            // `finish`.
            if claim < claims.judged && !was_waiting || self.forced.contains(&tuple) {
                continue;
            }
            match verdict {
                Verdict::Keep => {}
                Verdict::Drop => {
                    self.not_kept.insert(tuple);
                }
                Verdict::Wait(earlier) => {
                    let earlier_tuple = earlier.and_then(|claim| claims.tuple_of(claim));
                    self.waiting.insert((tuple, log), earlier_tuple);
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
            self.elements.drain(..(end - self.first_tuple) as usize);
            self.first_tuple = end;
            self.element_markers = self.element_markers.split_off(&end);
            self.not_kept = self.not_kept.split_off(&end);
            self.forced = self.forced.split_off(&end);
            self.markers = self.markers.split_off(&self.durable_root());
        }
    }

    /// Takes the tuples whose verdicts have become final.
    pub fn take_decided(&mut self) -> Vec<DecidedBatch> {
        let mut decided = Vec::new();
        let unjudged = self.logs.iter().filter_map(|log| log.tuple_of(log.judged));
        let judged_end = unjudged.min().unwrap_or(u64::MAX);
        while let Some(held) = self.unjudged.pop_front_if(|held| held.tuples.end <= judged_end) {
            self.decide_or_defer(held, &mut decided);
        }
        while let Some(root) = self.to_check.pop() {
            let is_ready = |held: &HeldTuples| self.waiting_in(&held.tuples).next().is_none();
            if self.deferred.get(&root).is_some_and(is_ready)
                && let Some(held) = self.deferred.remove(&root)
            {
                self.decide_or_defer(held, &mut decided);
            }
        }
        decided
    }

    /// Returns the entries of `waiting` for a range of tuples.
    fn waiting_in(
        &self,
        tuples: &Range<u64>,
    ) -> impl Iterator<Item = (&(u64, usize), &Option<u64>)> {
        self.waiting.range((tuples.start, 0)..(tuples.end, 0))
    }

    /// Defers the roots that have a waiting claim, and adds the other tuples to `decided`.
    fn decide_or_defer(
        &mut self,
        HeldTuples { inputs, tuples }: HeldTuples,
        decided: &mut Vec<DecidedBatch>,
    ) {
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
                    let new = || HeldTuples { inputs: Vec::new(), tuples: tuple..tuple };
                    let held = self.deferred.entry(root).or_insert_with(new);
                    // The tuples of a root stay in one batch, so that a sink gets them together.
                    let single = input.select(vec![item]);
                    match held.inputs.last_mut() {
                        Some(last) if last.is_continued_by(&single) => last.items.push(item),
                        _ => held.inputs.push(single),
                    }
                    held.tuples.end = tuple + 1;
                } else if is_dropped {
                    dropped.push(item);
                } else {
                    passed.push(item);
                }
            }
            next_tuple += input.items.len() as u64;
            decided.push(DecidedBatch { input, passed, dropped });
        }
    }

    /// Returns the first root that has undecided tuples.
    pub fn first_undecided_root(&self) -> Option<u64> {
        let unjudged = self.unjudged.front().map(|held| self.root_of(held.tuples.start));
        self.deferred.keys().next().copied().into_iter().chain(unjudged).min()
    }

    pub fn finished(&self) -> u64 {
        self.finished
    }

    /// Records that a root became a dead letter downstream of the dedup. The root keeps its keys
    /// only if it has a marker.
    pub fn note_rejected(&mut self, root: u64, marker: Option<DedupKey>) {
        match marker {
            Some(marker) => {
                self.markers.insert(root, marker);
            }
            None => self.not_kept.extend(self.tuple_from(root)..self.tuple_from(root + 1)),
        }
    }

    /// Returns the tuple number and the element of each tuple of a root that has passed the dedup
    /// as an element.
    pub fn passed_elements(&self, root: u64) -> Vec<(u64, NonZeroU32)> {
        let tuples = self.tuple_from(root)..self.tuple_from(root + 1);
        let with_element =
            |tuple| Some((tuple, self.elements[(tuple - self.first_tuple) as usize]?));
        tuples.filter(|tuple| !self.not_kept.contains(tuple)).filter_map(with_element).collect()
    }

    /// Like [`note_rejected`](Self::note_rejected), for the element of one tuple.
    pub fn note_rejected_element(&mut self, tuple: u64, marker: Option<DedupKey>) {
        match marker {
            Some(marker) => {
                self.element_markers.insert(tuple, marker);
            }
            None => {
                self.not_kept.insert(tuple);
            }
        }
    }

    /// Records that the roots below `end` have been through every node downstream of the dedup.
    ///
    /// The root `end` may be waiting for one of those roots. If the earlier tuple kept its key, the
    /// waiting tuple is a duplicate, and is decided here without asking the log. Otherwise the
    /// partition would wait for one round trip for each duplicate.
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

    /// Returns the next resolution to append to `log`, if finished roots have claims there that no
    /// resolution covers yet.
    pub fn take_resolution(&mut self, log: usize) -> Option<Resolution> {
        let claims = &self.logs[log];
        let first = claims.tuple_of(claims.reported)?;
        let end = claims.claim_from(self.tuple_from(self.finished));
        let end = end.min(claims.reported + MAX_RESOLVED);
        let last = claims.tuple_of(end.checked_sub(1)?).filter(|_| end > claims.reported)?;

        let claim_of = |&tuple: &u64| {
            Some(claims.claim_from(tuple)).filter(|&claim| claims.tuple_of(claim) == Some(tuple))
        };
        let not_kept = self.not_kept.range(first..=last).filter_map(claim_of).collect();
        let markers = self.markers.range(self.root_of(first)..=self.root_of(last));
        let mut markers = Vec::from_iter(markers.map(|(&root, &marker)| (marker, root)));
        let of_elements = self.element_markers.range(first..=last);
        markers.extend(of_elements.map(|(&tuple, &marker)| (marker, self.root_of(tuple))));
        self.logs[log].reported = end;
        Some(Resolution { end, not_kept, markers })
    }

    /// Returns the root below which all roots are finished and have durable resolutions.
    pub fn durable_root(&self) -> u64 {
        let unresolved = self.logs.iter().filter_map(|log| log.tuples.front());
        unresolved.map(|&tuple| self.root_of(tuple)).fold(self.finished, u64::min)
    }
}
