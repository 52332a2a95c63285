//! The safety rules by name, so that the simulation can take each away and see what it guards.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SafetyRule {
    /// Only the writer with the newest claim commits.
    Fencing,
    /// A writer goes on only from the ledger's position.
    From,
    /// A number that a snapshot covers is not free, and what stands there does not count.
    Snapshot,
    /// State is loaded along the chain of predecessors.
    Chain,
    /// Tuples and acks of older attempts are ignored.
    Attempt,
    /// A partition that has nothing to commit moves on in time only if it is at its end.
    CaughtUp,
    /// A folder is marked only once its committed files are published.
    PublishFirst,
    /// A repartitioned tuple counts only if its turn is higher than all before it.
    Sequence,
    /// It counts only if the one before it has come.
    Gapless,
    /// Tuples are durable in a repartition's topic before their root is settled.
    SendFirst,
    /// The keys of records that a partition reads again after a crash do not count against them.
    Uncommitted,
    /// A copy of a record that is still on its way to the sinks waits to see whether that is kept.
    AwaitResolution,
    /// The unresolved claims of a silent worker are withdrawn.
    Eviction,
    /// A key expires only when the slowest partition that could bring a copy has passed it.
    SlowestPartition,
}

#[cfg(test)]
thread_local! {
    pub(crate) static REMOVED: std::cell::Cell<Option<SafetyRule>> = const { std::cell::Cell::new(None) };
}

impl SafetyRule {
    /// Always, but in this crate's own tests.
    #[inline]
    pub fn holds(self) -> bool {
        #[cfg(test)]
        return REMOVED.get() != Some(self);
        #[cfg(not(test))]
        true
    }
}
