//! What a topology has stored about itself in its source, and whether it is safe to resume from that.
//!
//! Workers ask before they read, and `validate`, `audit`, `seek` and `adopt` ask the same questions.
//! A *commit log* is where a two-phase sink stores offsets together with its output. The file sink's
//! commit log is its ledger.
//!
//! - [`offset_metadata`]: the format of the metadata that is committed with each offset.
//! - [`stored_offsets`]: the committed offsets of a topic, and how they compare with a commit log.
//! - [`job_log`]: which job owns the topology's name.

mod job_log;
mod offset_metadata;
mod stored_offsets;

pub(crate) use job_log::JobLog;
pub(crate) use offset_metadata::{OffsetMetadata, committed_position};
pub(crate) use stored_offsets::{StoredOffsets, recreated};

/// The end of each error message that the `adopt` command resolves.
const ADOPT_ADVICE: &str = "To go on from the stored offsets, run `adopt --execute`. To read \
                            everything again from the start, run `adopt --start-again --execute`";
