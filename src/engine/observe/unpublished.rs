//! Remembers the oldest records of a partition that are staged in a two-phase sink, such as in an
//! open file, and that readers cannot see yet.
//!
//! Each partition's meter has an [`UnpublishedRecords`]. The age of the oldest record is the
//! partition's *freshness*. Staged records do not count as lag while their commit is on schedule,
//! because they wait for `roll_age` on purpose. They do count once the commit is stalled.

use std::collections::VecDeque;

use crate::tracking::NodeId;
use crate::tuple::batch::Batch;

/// A commit that is not published this long after it was due counts as stalled, even if its sink
/// has reported no outage.
const OVERDUE_MS: i64 = 30_000;

/// A record's offset, and its write timestamp in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TimedOffset {
    pub offset: i64,
    pub time_ms: i64,
    /// A tick has no offset of its own, and is placed at that of the next message.
    pub is_tick: bool,
}

impl TimedOffset {
    /// Returns the first of the records that two-phase sinks have encoded, if there is any.
    pub fn first_of(encoded: &[(NodeId, Batch)]) -> Option<Self> {
        let first_in = |(_, batch): &(NodeId, Batch)| {
            let message = &batch.block.messages[batch.items.first()?.root as usize];
            Some(Self {
                offset: message.offset(),
                time_ms: message.write_timestamp() / 1000,
                is_tick: batch.block.tick.is_some(),
            })
        };
        encoded.iter().filter_map(first_in).min_by_key(|record| record.offset)
    }
}

/// The first staged record of each commit that is not published, oldest first.
#[derive(Clone, Default)]
pub(crate) struct UnpublishedRecords(VecDeque<UnpublishedCommit>);

#[derive(Clone, Copy)]
struct UnpublishedCommit {
    first: TimedOffset,
    /// When the commit should roll.
    due_ms: i64,
    state: CommitState,
}

#[derive(Clone, Copy, PartialEq)]
enum CommitState {
    Pending,
    Rolling,
    /// The commit's records must be read and staged again.
    Failed,
}

impl UnpublishedRecords {
    /// Notes a record that is on its way to the topic's coordinator. The coordinator may be blocked
    /// in a write, and would then never call [`note_staged`](Self::note_staged).
    pub fn note_settled(&mut self, first: TimedOffset, now_ms: i64) {
        if self.0.is_empty() {
            self.note_staged(first, now_ms);
        }
    }

    /// Notes the partition's first record in a commit that should roll at `due_ms`.
    pub fn note_staged(&mut self, first: TimedOffset, due_ms: i64) {
        match self.0.back_mut().filter(|last| last.state != CommitState::Rolling) {
            // The record has been noted already, or is being staged again after a failure.
            Some(last) if last.first.offset >= first.offset => last.due_ms = due_ms,
            _ => self.0.push_back(UnpublishedCommit { first, due_ms, state: CommitState::Pending }),
        }
    }

    /// Notes that the pending commit has begun to roll.
    pub fn note_rolling(&mut self) {
        for commit in self.0.iter_mut().filter(|commit| commit.state == CommitState::Pending) {
            commit.state = CommitState::Rolling;
        }
    }

    /// Notes that all staged records have been dropped with their writer session. They will be staged
    /// again in other commits, so only the oldest is remembered.
    pub fn note_failure(&mut self) {
        self.0.truncate(1);
        self.0.iter_mut().for_each(|commit| commit.state = CommitState::Failed);
    }

    /// Forgets the records below `offset`, which readers can see.
    pub fn note_published(&mut self, offset: i64) {
        self.0.retain(|UnpublishedCommit { first, state, .. }| {
            // The committed offset does not pass a tick. A tick's output is either in the commit
            // that was rolling, or has been dropped with a commit that failed.
            let is_tick_over = first.is_tick && *state != CommitState::Pending;
            first.offset >= offset && !is_tick_over
        });
    }

    pub fn oldest(&self) -> Option<TimedOffset> {
        self.0.front().map(|commit| commit.first)
    }

    /// Whether the oldest record's commit has failed, or is long overdue.
    pub fn is_stalled(&self, now_ms: i64) -> bool {
        let is_stalled = |commit: &UnpublishedCommit| {
            commit.state == CommitState::Failed || now_ms - commit.due_ms > OVERDUE_MS
        };
        self.0.front().is_some_and(is_stalled)
    }
}
