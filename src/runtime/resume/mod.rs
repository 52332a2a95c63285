//! What a topology has stored about itself, and whether it is safe to resume from that. Workers ask
//! before they read, and `validate`, `audit`, `seek` and `adopt` ask the same.

mod group_mark;
mod job_log;
mod ledger_check;
mod other_ledgers;
mod stored_offsets;

pub(crate) use group_mark::{GroupMark, committed_position};
pub(crate) use job_log::JobLog;
pub(crate) use ledger_check::LedgerCheck;
pub(crate) use stored_offsets::{StoredOffsets, ledger_is_behind, recreated};

/// The end of each error that `adopt` resolves.
const WAYS_ON: &str = "To go on from the stored positions, run `adopt --execute`. To read everything \
                       again from the start, run `adopt --start-again --execute`";
