use serde::{Deserialize, Serialize};

/// The next offset to read, and what must be restored with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub offset: i64,
    pub checkpoint: Checkpoint,
}

impl Position {
    /// A position with no history.
    pub fn at(offset: i64) -> Self {
        Self { offset, checkpoint: Checkpoint::default() }
    }

    /// Where a seek leads from here. State never goes back with it.
    pub fn after_seek(self, offset: i64, may_keep_state: bool) -> Self {
        let keeps = may_keep_state && offset >= self.offset;
        let kept = if keeps { self.checkpoint } else { Checkpoint::default() };
        let seeks = self.checkpoint.seeks.saturating_add(1);
        Self { offset, checkpoint: Checkpoint { seeks, rejects: 0, ..kept } }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// `None` means that stateful bolts start empty.
    pub changelog: Option<Chain>,
    /// That of the last record before the position.
    pub write_timestamp: i64,
    pub seeks: u32,
    /// The level of the [`RejectLimit`](super::RejectLimit).
    #[serde(default)]
    pub rejects: u64,
    /// The partition's time, if it feeds a dedup. Keys expire by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyMark>,
}

impl Checkpoint {
    /// The oldest format of the ledger and of offset metadata that can hold it. A topology without
    /// dedup stays at 1, and so can be rolled back to a program that knows no later one.
    pub fn format_version(&self) -> u32 {
        if self.time_ms.is_some() || self.keys.is_some() { 2 } else { 1 }
    }
}

/// Tells which of a partition's keys in the key logs are those of committed records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyMark {
    /// The token of the session that has read up to the position.
    pub session: u64,
    /// How many messages and ticks that session had settled.
    pub roots: u64,
    /// A hash of the names of its key logs. While that is the same, each of them must know the session.
    pub logs: u32,
}

/// The changelog offsets between which a partition's state lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The first message of the snapshot that the chain starts from.
    pub first: i64,
    pub last: i64,
}
