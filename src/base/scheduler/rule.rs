//! Names the protocols' safety rules, so that the simulation can disable one at a time.
//!
//! Code that enforces a rule first asks [`SafetyRule::holds`]. A simulation test disables the rule
//! and expects lost or duplicated records, which proves that the tests would notice a bug in it.
//! The switch is per thread, which suffices because a simulation runs on one. Outside this crate's
//! tests, every rule always holds.

/// A check that exactly-once delivery depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SafetyRule {
    /// Only the writer with the newest claim on a partition may commit it to the ledger.
    Fencing,
    /// A commit must start at the offset where the ledger's previous commit ended.
    From,
    /// A ledger entry number that a snapshot covers is taken, and an entry written there is
    /// ignored.
    Snapshot,
    /// State is loaded by following each changelog message back to its predecessor, which skips
    /// what stale workers wrote.
    Chain,
    /// Tuples and acks from an earlier attempt of a replayed root are ignored.
    Attempt,
    /// A partition with nothing to commit advances its time, by which folders become complete, only
    /// if it has been read to its end.
    CaughtUp,
    /// A folder gets its `_SUCCESS` marker only after its committed files are published.
    PublishFirst,
    /// A repartitioned tuple is accepted only if its sequence is above all that its producer sent
    /// before.
    Sequence,
    /// A repartitioned tuple is accepted only if its predecessor has arrived.
    Gapless,
    /// Tuples are durable in a repartition's topic before their root is settled.
    SendFirst,
    /// A record that is read again after a crash is not a duplicate of its own uncommitted dedup
    /// key.
    Uncommitted,
    /// A duplicate waits while the first copy is on its way to the sinks, in case that copy is
    /// rejected.
    AwaitResolution,
    /// The unresolved dedup claims of a silent worker are withdrawn.
    Eviction,
    /// A dedup key expires only when the slowest partition that could bring a copy has passed its
    /// window.
    SlowestPartition,
}

#[cfg(test)]
thread_local! {
    /// The rule that the test on this thread has disabled.
    pub(crate) static REMOVED: std::cell::Cell<Option<SafetyRule>> = const { std::cell::Cell::new(None) };
}

impl SafetyRule {
    /// Returns whether to enforce the rule. Only this crate's own tests can make it false.
    #[inline]
    pub fn holds(self) -> bool {
        #[cfg(test)]
        return REMOVED.get() != Some(self);
        #[cfg(not(test))]
        true
    }
}
