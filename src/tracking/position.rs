//! A partition's committed offset, with the checkpoint that must be restored along with it.
//!
//! A partition task computes a new [`Position`] whenever roots settle. The coordinator stores it in
//! the consumer group's offset metadata, and in the commit log of a sink with two-phase commit if the
//! topic feeds one. So these types are stored formats. Commands such as `seek` and `adopt` make
//! positions too.

use serde::{Deserialize, Serialize};

/// The next offset to read, and what must be restored with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub offset: i64,
    pub checkpoint: Checkpoint,
}

impl Position {
    /// Returns a position with an empty checkpoint.
    pub fn at(offset: i64) -> Self {
        Self { offset, checkpoint: Checkpoint::default() }
    }

    /// Returns the position after a seek to `offset`. A seek backwards always empties the state,
    /// because the state already includes the records that will be read again.
    pub fn after_seek(self, offset: i64, may_keep_state: bool) -> Self {
        let keeps_state = may_keep_state && offset >= self.offset;
        let kept = if keeps_state { self.checkpoint } else { Checkpoint::default() };
        let seeks = self.checkpoint.seeks.saturating_add(1);
        Self { offset, checkpoint: Checkpoint { seeks, rejects: 0, ..kept } }
    }
}

/// What a partition needs besides its offset in order to resume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Where the state is in the changelog. `None` means that stateful bolts start empty.
    pub changelog: Option<Chain>,
    /// The write timestamp of the last record before the offset, in microseconds.
    pub write_timestamp: i64,
    /// How many seeks the partition has had.
    pub seeks: u32,
    /// How full the leaky bucket of the [`RejectLimit`](super::RejectLimit) is, in millionths of a
    /// record. This is not a count of rejects.
    #[serde(default)]
    pub rejects: u64,
    /// The partition's time, if it feeds a dedup. The dedup's keys expire by this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<i64>,
    /// Set if the partition has keys in a dedup's key logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyMark>,
}

impl Checkpoint {
    /// Returns the oldest version of the commit log and of offset metadata that can hold this
    /// checkpoint. A topology without dedup stays at 1, and so can be rolled back to a program that
    /// knows only 1.
    pub fn format_version(&self) -> u32 {
        if self.time_ms.is_some() || self.keys.is_some() { 2 } else { 1 }
    }
}

/// Tells which of a partition's keys in the key logs are those of committed records. A session is one
/// stretch in which one worker reads the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyMark {
    /// The token of the session that has read up to the committed offset.
    pub session: u64,
    /// How many messages and ticks that session had settled.
    pub roots: u64,
    /// A hash of the names of the session's key logs. While the hash is the same, each of those logs
    /// must know the session.
    pub logs: u32,
}

/// The changelog offsets between which a partition's state lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The first message of the snapshot that the chain starts from.
    pub first: i64,
    /// The last message of the last write.
    pub last: i64,
}
