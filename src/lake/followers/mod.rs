//! Followers of the ledger: work that has to be done for every commit, after that commit.
//!
//! A hook in the commit itself would miss commits, because a worker can die right after one. So a
//! follower reads what is left to do from the ledger, and keeps a durable **cursor** of how far it
//! has come. Any worker of the topic can then go on from there, and several may do so at once.
//!
//! The lake's committer runs the followers after recovery, after each commit, and at intervals while
//! the topic is idle. It trims the ledger no further than all followers allow.
//!
//! - [`success`]: writes `_SUCCESS` into complete time folders.
//!
//! To add a follower, implement [`LedgerFollower`] in a new file, and list it in [`for_topic`].

mod success;

use std::time::Duration;

use async_trait::async_trait;

use self::success::SuccessMarker;
use super::ledger::LedgerState;
use super::writer::{LakeTopic, LedgerWriter};
use crate::base::Result;

/// Acts on the committed entries of one topic's ledger.
#[async_trait]
pub(super) trait LedgerFollower: Send + Sync {
    /// Does the work between the cursor and the end of the ledger, and then moves the cursor. The
    /// work must be idempotent, since a crash between the two repeats it.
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

    /// The number of the last entry that trimming may move into the archive.
    fn trim_limit(&self, state: &LedgerState) -> u64;
}

/// Returns the followers that the settings ask for on one topic.
pub(super) fn for_topic(topic: &LakeTopic) -> Vec<Box<dyn LedgerFollower>> {
    let mut followers: Vec<Box<dyn LedgerFollower>> = Vec::new();
    if topic.has_marking_sink() {
        followers.push(Box::new(SuccessMarker::new(topic.clone())));
    }
    followers
}
