//! Followers of the ledger: work that has to be done for every commit, after that commit.
//!
//! A hook in the commit itself would miss commits, because a worker can die right after one. So a
//! follower reads what is left to do from the ledger, and keeps a durable **cursor** of how far it
//! has come. Any worker of the topic can then go on from there, and several may do so at once.
//! [`FollowerCursor`] says where a cursor can be kept.
//!
//! The lake's committer runs the followers after each commit, and at intervals while the topic is
//! idle. It also runs them after recovery, unless a follower opts out, as `success` does. It trims
//! the ledger no further than [`trim_limit`], which follows from the cursors.
//!
//! - [`success`]: writes `_SUCCESS` into complete time folders.
//!
//! To add a follower, implement [`LedgerFollower`] in a new file, and list it in [`for_topic`].

mod success;

use std::time::Duration;

use async_trait::async_trait;

use self::success::SuccessMarker;
use super::writer::{LakeTopic, LedgerWriter};
use crate::base::Result;

/// Where a follower keeps its cursor, and how far that cursor has come.
///
/// A cursor must never be ahead of the work, or a crash would skip commits. So a follower stores its
/// cursor in the same atomic write that records its work as done, and never only in memory.
#[derive(Clone, Copy)]
pub(super) enum FollowerCursor {
    /// The work that is left is a part of the [`LedgerState`](super::ledger::LedgerState), and the
    /// follower appends an entry to record work as done. `_SUCCESS` does this. Snapshots keep the
    /// state, so this cursor never holds trimming back.
    InLedgerState,
    /// The number of the last entry that is done, which the follower stores in its own destination.
    /// An Iceberg follower would put that number into the table snapshot that adds the entry's files.
    ///
    /// The follower reads on with [`Ledger::entries_after`](super::ledger::Ledger::entries_after),
    /// so later entries are not trimmed. The number may be lower than the stored one, since other
    /// workers move the cursor too, and is 0 until the follower has read its destination.
    #[cfg_attr(
        not(test),
        allow(dead_code, reason = "no built-in follower has its own destination")
    )]
    AtEntry(u64),
}

/// Acts on the committed entries of one topic's ledger.
#[async_trait]
pub(super) trait LedgerFollower: Send + Sync {
    /// Returns the cursor, as this follower has last read or stored it.
    fn cursor(&self) -> FollowerCursor;

    /// Does the work between the cursor and the end of the ledger, and moves the cursor. Work that
    /// comes before the write of the cursor must be idempotent, since a crash repeats it.
    ///
    /// The files of another worker's commit may still be staged. A follower that needs them under
    /// their final names first calls [`Ledger::clean_up`](super::ledger::Ledger::clean_up).
    ///
    /// An error makes the topic start again or stop. A follower whose own server is down should log
    /// that and return `Ok`, to be called again later.
    async fn advance(&mut self, writer: &mut LedgerWriter) -> Result<()>;

    /// Called once a claim has published what earlier writers left staged, before reading begins.
    async fn after_recovery(&mut self, writer: &mut LedgerWriter) -> Result<()> {
        self.advance(writer).await
    }

    /// The longest time that may pass between two calls of [`advance`](Self::advance).
    fn poll_interval(&self) -> Duration;
}

/// Returns the number of the last entry that trimming may move into the archive.
pub(super) fn trim_limit(followers: &[Box<dyn LedgerFollower>]) -> u64 {
    let limits = followers.iter().map(|follower| match follower.cursor() {
        FollowerCursor::InLedgerState => u64::MAX,
        FollowerCursor::AtEntry(number) => number,
    });
    limits.min().unwrap_or(u64::MAX)
}

/// Returns the followers that the settings ask for on one topic.
pub(super) fn for_topic(topic: &LakeTopic) -> Vec<Box<dyn LedgerFollower>> {
    let mut followers: Vec<Box<dyn LedgerFollower>> = Vec::new();
    if topic.writes_success_markers() {
        followers.push(Box::new(SuccessMarker::new(topic.clone())));
    }
    followers
}
