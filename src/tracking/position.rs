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
    pub fn sought(self, offset: i64, may_keep_state: bool) -> Self {
        let keeps = may_keep_state && offset >= self.offset;
        let kept = if keeps { self.checkpoint } else { Checkpoint::default() };
        let seeks = self.checkpoint.seeks.saturating_add(1);
        Self { offset, checkpoint: Checkpoint { seeks, rejects: 0, ..kept } }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// `None` means empty state.
    pub changelog: Option<Chain>,
    /// That of the last record before the position.
    pub write_timestamp: i64,
    pub seeks: u32,
    /// The level of the [`RejectLimit`](super::RejectLimit).
    #[serde(default)]
    pub rejects: u64,
}

/// The changelog offsets between which a partition's state lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The first message of the snapshot that the chain starts from.
    pub first: i64,
    pub last: i64,
}
