//! What a topology has stored about itself, and whether it is safe to resume from that. Workers ask
//! before they read, and `validate`, `audit`, `seek` and `adopt` ask the same.

mod job_log;
mod offset_metadata;
mod stored_offsets;

pub(crate) use job_log::JobLog;
pub(crate) use offset_metadata::{OffsetMetadata, committed_position};
pub(crate) use stored_offsets::{StoredOffsets, ledger_is_behind, recreated};

/// The end of each error that `adopt` resolves.
const WAYS_ON: &str = "To go on from the stored positions, run `adopt --execute`. To read everything \
                       again from the start, run `adopt --start-again --execute`";
