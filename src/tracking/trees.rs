//! Counts the tuples in flight of each tuple tree, and seals the trees in the order of their roots.
//!
//! A tree is *sealed* once no tuple of it, or of an earlier tree, is left to fail. A root is known by
//! its *root number*, which is not an offset: a partition task numbers its messages and ticks from 0,
//! without holes. A root has one tree in each *stage*. Stage 0 starts at the spout, and the output
//! of each stateful bolt starts another.
//!
//! The [`TupleTracker`](super::TupleTracker) has one [`TupleTrees`] for each stage. Every tuple carries
//! the attempt of its tree, so the anchors and acks of an attempt that has failed are ignored.

use std::collections::{BTreeSet, VecDeque};

use crate::base::scheduler::rule::SafetyRule;

/// The tuple trees of one stage of one partition, one for each root.
///
/// A tree counts only the tuples that wait for something, or are with a *runner*: the code that
/// calls a sink, an async bolt, a manual bolt or a bolt behind a grouping. Tuples that pass
/// from bolt to bolt within one event need no count, because no tree is sealed meanwhile.
#[derive(Debug, Default)]
pub(crate) struct TupleTrees {
    /// Every root below this number is sealed.
    sealed: u64,
    /// No root from this number on has ever failed.
    first_never_failed: u64,
    /// The last result of [`first_unready`](Self::first_unready), from which the next search begins.
    ready: u64,
    /// The trees of the roots from `sealed` on.
    open: VecDeque<Tree>,
    /// The first root whose tuples a dedup still withholds. Neither that root nor any later root
    /// can be sealed.
    pub first_withheld: Option<u64>,
    /// The roots with rejected elements whose dead letters are not sent yet. They cannot be sealed.
    awaiting_dead_letters: BTreeSet<u64>,
}

/// The newest attempt of one root's tree.
#[derive(Clone, Copy, Debug, Default)]
struct Tree {
    /// How many tuples are anchored and not yet acked.
    pending: u32,
    /// How many tuples this attempt has queued so far for sinks that take a partition in order.
    /// An ack does not lower the count, and need not: a queued tuple is sent only after
    /// [`TupleTrees::first_unready`] has passed its root, and that search never goes back.
    queued: u32,
    attempt: u32,
}

impl TupleTrees {
    /// Returns the number of the first root that has no tree yet.
    pub fn end(&self) -> u64 {
        self.sealed + self.open.len() as u64
    }

    /// Starts attempt 0 of the trees of all new roots below `end`.
    pub fn open_up_to(&mut self, end: u64) {
        self.open.resize((end - self.sealed) as usize, Tree::default());
    }

    fn live(&mut self, root_number: u64, attempt: u32) -> Option<&mut Tree> {
        let tree = self.open.get_mut(root_number.checked_sub(self.sealed)? as usize)?;
        (tree.attempt == attempt || !SafetyRule::Attempt.holds()).then_some(tree)
    }

    /// Returns whether the root's tree is open, and `attempt` is its newest attempt.
    pub fn is_live(&mut self, root_number: u64, attempt: u32) -> bool {
        self.live(root_number, attempt).is_some()
    }

    /// Returns true if every tuple of this root and of all later roots is certain to be live. This
    /// saves checking each tuple of a batch.
    pub fn are_all_live_from(&self, root_number: u64) -> bool {
        root_number >= self.sealed.max(self.first_never_failed)
    }

    /// Keeps the tree open until a matching [`ack`](Self::ack).
    pub fn anchor(&mut self, root_number: u64, attempt: u32) {
        if let Some(tree) = self.live(root_number, attempt) {
            tree.pending += 1;
        }
    }

    /// Notes that an anchored tuple only waits for its turn at a sink that takes a partition in order.
    pub fn note_queued(&mut self, root_number: u64, attempt: u32) {
        if let Some(tree) = self.live(root_number, attempt) {
            tree.queued += 1;
        }
    }

    /// Returns the first root that has yet to become *ready*. A root is ready once its only pending
    /// tuples are queued for sinks that take a partition in order. The result never falls, even if
    /// such a sink then fails an earlier root.
    pub fn first_unready(&mut self) -> u64 {
        let end = self.end().min(self.first_withheld.unwrap_or(u64::MAX));
        self.ready = self.ready.max(self.sealed);
        let is_ready = |tree: &Tree| tree.pending == tree.queued;
        while self.ready < end && is_ready(&self.open[(self.ready - self.sealed) as usize]) {
            self.ready += 1;
        }
        self.ready
    }

    /// Returns whether a root's tree has no pending tuples and will get no more. Unlike sealing, this
    /// does not depend on earlier roots.
    pub fn is_done(&self, root_number: u64) -> bool {
        let Some(index) = root_number.checked_sub(self.sealed) else { return true };
        self.first_withheld.is_none_or(|withheld| root_number < withheld)
            && self.open.get(index as usize).is_some_and(|tree| tree.pending == 0)
    }

    /// Acks one tuple. Returns false if its attempt is over, so that the ack did not count.
    pub fn ack(&mut self, root_number: u64, attempt: u32) -> bool {
        let Some(tree) = self.live(root_number, attempt) else { return false };
        tree.pending -= 1;
        true
    }

    /// Ends an attempt, and returns the next attempt. The next attempt begins with one anchor,
    /// which keeps the tree open until the replay. Returns `None` if the attempt had ended already.
    pub fn fail(&mut self, root_number: u64, attempt: u32) -> Option<u32> {
        let tree = self.live(root_number, attempt)?;
        let attempt = attempt.wrapping_add(1);
        *tree = Tree { pending: 1, queued: 0, attempt };
        self.first_never_failed = self.first_never_failed.max(root_number + 1);
        Some(attempt)
    }

    /// Keeps a tree from being sealed until
    /// [`take_awaiting_dead_letters`](Self::take_awaiting_dead_letters) has returned its root.
    pub fn await_dead_letters(&mut self, root_number: u64) {
        self.awaiting_dead_letters.insert(root_number);
    }

    /// Returns the first root that awaits dead letters, once no more of its elements can fail.
    pub fn take_awaiting_dead_letters(&mut self) -> Option<u64> {
        let &first = self.awaiting_dead_letters.first()?;
        self.is_done(first).then(|| self.awaiting_dead_letters.pop_first())?
    }

    /// Seals finished trees in the order of their roots, and returns the first root that is not sealed.
    pub fn seal(&mut self) -> u64 {
        let first_awaiting = self.awaiting_dead_letters.first().copied();
        let first_held = self.first_withheld.into_iter().chain(first_awaiting).min();
        let max_count =
            first_held.map_or(usize::MAX, |root_number| (root_number - self.sealed) as usize);
        let count = self.open.iter().take(max_count).take_while(|tree| tree.pending == 0).count();
        self.open.drain(..count);
        self.sealed += count as u64;
        self.sealed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scheduler::seeded::seeds;

    /// Tuples fan out, are acked and fail at random. The model is a plain list of pending tuples.
    #[test]
    fn a_root_seals_exactly_when_its_newest_attempt_and_all_earlier_roots_have_nothing_out() {
        for seed in seeds(300) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut trees = TupleTrees::default();
            let mut out: Vec<(u64, u32)> = Vec::new();
            let mut newest: Vec<u32> = Vec::new();
            for step in 0.. {
                let busy = step < 400;
                if busy && (out.is_empty() || rng.u8(..5) == 0) {
                    let root_number = trees.end();
                    trees.open_up_to(root_number + 1);
                    newest.push(0);
                    for _ in 0..rng.u8(..3) {
                        trees.anchor(root_number, 0);
                        out.push((root_number, 0));
                    }
                } else if out.is_empty() {
                    break;
                } else {
                    let (root_number, attempt) = out.swap_remove(rng.usize(..out.len()));
                    let live = newest[root_number as usize] == attempt;
                    if trees.are_all_live_from(root_number) {
                        assert!(newest[root_number as usize..].iter().all(|&attempt| attempt == 0));
                    }
                    if busy && rng.u8(..4) == 0 {
                        let next = trees.fail(root_number, attempt);
                        assert_eq!(next, live.then_some(attempt + 1));
                        if let Some(next) = next {
                            newest[root_number as usize] = next;
                            out.push((root_number, next));
                        }
                    } else {
                        for _ in 0..if busy { rng.u8(..3) } else { 0 } {
                            trees.anchor(root_number, attempt);
                            out.push((root_number, attempt));
                        }
                        assert_eq!(trees.ack(root_number, attempt), live);
                    }
                }
                let live = out
                    .iter()
                    .filter(|&&(root_number, attempt)| newest[root_number as usize] == attempt);
                let first_open =
                    live.map(|&(root_number, _)| root_number).min().unwrap_or(newest.len() as u64);
                assert_eq!(trees.seal(), first_open);
            }
            assert_eq!(trees.seal(), newest.len() as u64);
        }
    }
}
