use std::collections::VecDeque;

use crate::base::scheduler::rule::SafetyRule;

/// The tuple trees of one stage of one partition, one for each root.
///
/// A tree counts only the tuples that have left the executor or are parked. Those that pass
/// from bolt to bolt within one step need no count, because trees are sealed between steps.
#[derive(Debug, Default)]
pub(crate) struct Trees {
    /// Every root below this one is sealed.
    sealed: u64,
    /// No root from this one on has failed.
    unfailed: u64,
    /// Every root below this one has had nothing out but tuples for sinks that take a partition in order.
    ready: u64,
    open: VecDeque<Tree>,
    /// The first root whose tuples a dedup still holds back. It cannot be sealed, nor can later ones.
    pub first_withheld: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tree {
    pending: u32,
    /// How many of the pending tuples are for sinks that take a partition in order.
    in_line: u32,
    attempt: u32,
}

impl Trees {
    /// The first root that has no tree yet.
    pub fn end(&self) -> u64 {
        self.sealed + self.open.len() as u64
    }

    /// Starts attempt 0 of the trees up to `end`.
    pub fn plant_to(&mut self, end: u64) {
        self.open.resize((end - self.sealed) as usize, Tree::default());
    }

    fn live(&mut self, root: u64, attempt: u32) -> Option<&mut Tree> {
        let tree = self.open.get_mut(root.checked_sub(self.sealed)? as usize)?;
        (tree.attempt == attempt || !SafetyRule::Attempt.holds()).then_some(tree)
    }

    /// Whether a tuple of this attempt still matters.
    pub fn is_live(&mut self, root: u64, attempt: u32) -> bool {
        self.live(root, attempt).is_some()
    }

    /// A quick way to know that every tuple of this root and the later ones is live.
    pub fn are_all_live_from(&self, root: u64) -> bool {
        root >= self.sealed.max(self.unfailed)
    }

    /// Keeps the tree open until a matching [`ack`](Self::ack).
    pub fn anchor(&mut self, root: u64, attempt: u32) {
        if let Some(tree) = self.live(root, attempt) {
            tree.pending += 1;
        }
    }

    /// Says that an anchored tuple only waits for its turn at a sink that takes a partition in order.
    pub fn line_up(&mut self, root: u64, attempt: u32) {
        if let Some(tree) = self.live(root, attempt) {
            tree.in_line += 1;
        }
    }

    /// The first root that may still emit more tuples, or fail and be replayed.
    pub fn first_unready(&mut self) -> u64 {
        let end = self.end().min(self.first_withheld.unwrap_or(u64::MAX));
        self.ready = self.ready.max(self.sealed);
        let is_ready = |tree: &Tree| tree.pending == tree.in_line;
        while self.ready < end && is_ready(&self.open[(self.ready - self.sealed) as usize]) {
            self.ready += 1;
        }
        self.ready
    }

    /// Whether a root's tree has nothing out and will get nothing more, even if earlier ones have.
    pub fn is_done(&self, root: u64) -> bool {
        let Some(index) = root.checked_sub(self.sealed) else { return true };
        self.first_withheld.is_none_or(|withheld| root < withheld)
            && self.open.get(index as usize).is_some_and(|tree| tree.pending == 0)
    }

    /// Says whether the ack counted.
    pub fn ack(&mut self, root: u64, attempt: u32) -> bool {
        self.live(root, attempt).map(|tree| tree.pending -= 1).is_some()
    }

    /// Voids an attempt and gives the next one, whose replay is pending.
    pub fn fail(&mut self, root: u64, attempt: u32) -> Option<u32> {
        let tree = self.live(root, attempt)?;
        let attempt = attempt.wrapping_add(1);
        *tree = Tree { pending: 1, in_line: 0, attempt };
        self.unfailed = self.unfailed.max(root + 1);
        Some(attempt)
    }

    /// Seals what it can, in order, and gives the first root that is not sealed.
    pub fn seal(&mut self) -> u64 {
        let most = self.first_withheld.map_or(usize::MAX, |root| (root - self.sealed) as usize);
        let count = self.open.iter().take(most).take_while(|tree| tree.pending == 0).count();
        self.open.drain(..count);
        self.sealed += count as u64;
        self.sealed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scheduler::seeded::seeds;

    /// Tuples fan out, are acked and fail at random. The model is the plain list of those out.
    #[test]
    fn a_root_seals_exactly_when_its_newest_attempt_and_all_earlier_roots_have_nothing_out() {
        for seed in seeds(300) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut trees = Trees::default();
            let (mut out, mut newest): (Vec<(u64, u32)>, Vec<u32>) = (vec![], vec![]);
            for step in 0.. {
                let busy = step < 400;
                if busy && (out.is_empty() || rng.u8(..5) == 0) {
                    let root = trees.end();
                    trees.plant_to(root + 1);
                    newest.push(0);
                    for _ in 0..rng.u8(..3) {
                        trees.anchor(root, 0);
                        out.push((root, 0));
                    }
                } else if out.is_empty() {
                    break;
                } else {
                    let (root, attempt) = out.swap_remove(rng.usize(..out.len()));
                    let live = newest[root as usize] == attempt;
                    if trees.are_all_live_from(root) {
                        assert!(newest[root as usize..].iter().all(|&attempt| attempt == 0));
                    }
                    if busy && rng.u8(..4) == 0 {
                        let next = trees.fail(root, attempt);
                        assert_eq!(next, live.then_some(attempt + 1));
                        if let Some(next) = next {
                            newest[root as usize] = next;
                            out.push((root, next));
                        }
                    } else {
                        for _ in 0..if busy { rng.u8(..3) } else { 0 } {
                            trees.anchor(root, attempt);
                            out.push((root, attempt));
                        }
                        assert_eq!(trees.ack(root, attempt), live);
                    }
                }
                let live = out.iter().filter(|&&(root, attempt)| newest[root as usize] == attempt);
                let first_open = live.map(|&(root, _)| root).min().unwrap_or(newest.len() as u64);
                assert_eq!(trees.seal(), first_open);
            }
            assert_eq!(trees.seal(), newest.len() as u64);
        }
    }
}
