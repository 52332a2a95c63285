//! Judges claims: looks for an earlier claim or a kept key that a claim repeats, in the memtable and
//! in the runs on disk. `log::local_sessions` calls this for the worker's own claims, and turns each
//! [`Finding`] into a verdict. A match counts only if its timestamp is less than a window away and
//! `Sessions::is_visible` accepts it. The memtable has the newest claims, and a run is a file of
//! older kept keys.
//!
//! A claim is a record's request to be the copy of its key that is kept: see [`crate::dedup`].

use std::io;

use super::Replica;
use crate::base::scheduler::rule::SafetyRule;
use crate::dedup::entry::Claim;
use crate::dedup::index::{Conflict, KeyOrigin};
use crate::dedup::key::DedupKey;
use crate::dedup::sessions::{Claimant, SessionState};

/// The result of comparing a claim with the earlier claims of the same key.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::dedup) enum Finding {
    /// No earlier claim counts against this claim.
    First,
    /// The key is already kept, or another tuple of the same message has claimed it.
    Duplicate,
    /// The verdict depends on an unresolved claim: number `claim` of the session `token`.
    DependsOn { token: u64, claim: u64 },
}

impl Replica {
    /// Judges the claims of an entry that has just been applied, where `first` is the number of
    /// `claims[0]`. Returns the index and the finding of each claim that is not [`Finding::First`],
    /// in order. `claimant` takes an index into `claims`.
    pub fn judge<'a>(
        &mut self,
        token: u64,
        first: u64,
        claims: &[Claim],
        claimant: impl Fn(usize) -> Claimant<'a>,
    ) -> io::Result<Vec<(usize, Finding)>> {
        let Some(first_slot) = self.slot_of(token, first) else { return Ok(Vec::new()) };
        let mut is_on_disk = vec![false; claims.len()];
        self.runs.find(
            claims.iter().map(|claim| claim.key),
            self.limits.window_ms,
            |index, origin| self.sessions.is_visible(origin, claimant(index)),
            |index| is_on_disk[index] = true,
        )?;
        let mut findings = Vec::new();
        for (index, is_on_disk) in is_on_disk.into_iter().enumerate() {
            let finding = match is_on_disk {
                true => Finding::Duplicate,
                false => self.finding(first_slot + index, claims[index].root, || claimant(index)),
            };
            if finding != Finding::First {
                findings.push((index, finding));
            }
        }
        Ok(findings)
    }

    /// Judges a claim that [depended on](Finding::DependsOn) another. A third copy may have
    /// been kept and flushed to disk in the meantime, so the runs are searched again.
    pub fn judge_again(
        &self,
        number: u64,
        claim: &Claim,
        claimant: Claimant<'_>,
    ) -> io::Result<Finding> {
        let mut finding = match self.slot_of(claimant.session.token, number) {
            Some(slot) => self.finding(slot, claim.root, || claimant),
            None => Finding::Duplicate,
        };
        if finding != Finding::Duplicate {
            self.runs.find(
                [claim.key].into_iter(),
                self.limits.window_ms,
                |_, origin| self.sessions.is_visible(origin, claimant),
                |_| finding = Finding::Duplicate,
            )?;
        }
        Ok(finding)
    }

    fn slot_of(&self, token: u64, claim: u64) -> Option<usize> {
        self.memtable.slot_of(self.sessions.get(token)?.id, claim)
    }

    /// Judges the claim in a slot against the memtable only.
    #[inline]
    fn finding<'a>(&self, slot: usize, root: u64, claimant: impl Fn() -> Claimant<'a>) -> Finding {
        let counts = |origin| self.sessions.is_visible(origin, claimant());
        match self.memtable.conflict_of(slot, self.limits.window_ms, counts) {
            None => Finding::First,
            // The safety rule always holds outside tests, so the last arm gets only kept keys.
            Some(Conflict::Unresolved(origin, claim)) if SafetyRule::AwaitResolution.holds() => {
                let token = self.sessions.by_id(origin.session()).map_or(0, |s| s.session.token);
                // The tuples of one message succeed or fail together, so there is nothing to wait
                // for.
                let is_sibling = token == claimant().session.token
                    && origin == KeyOrigin::new(origin.session(), root, origin.is_secondary());
                if is_sibling { Finding::Duplicate } else { Finding::DependsOn { token, claim } }
            }
            Some(_) => Finding::Duplicate,
        }
    }

    /// Discards a claim of this worker that is a duplicate, so that no later claim waits for it.
    pub fn discard_claim(&mut self, token: u64, claim: u64) {
        if let Some(slot) = self.slot_of(token, claim) {
            self.memtable.discard(slot);
        }
    }

    /// Whether a dead letter's [marker](DedupKey::dead_letter_marker) is stored.
    pub fn has_marker(&self, marker: DedupKey, claimant: Claimant<'_>) -> io::Result<bool> {
        let counts = |origin| self.sessions.is_visible(origin, claimant);
        let mut is_found = self.memtable.has(marker, i64::MAX, counts);
        let accepts = |_, origin| counts(origin);
        self.runs.find([marker].into_iter(), i64::MAX, accepts, |_| is_found = true)?;
        Ok(is_found)
    }

    /// Whether a claim of the session `token` can still be waited for.
    pub fn is_unresolved(&self, token: u64, claim: u64) -> bool {
        let is_open = |state: &SessionState| !state.is_over && state.resolved <= claim;
        self.sessions.get(token).is_some_and(is_open)
    }
}
