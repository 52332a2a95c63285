//! The ledger: a log of numbered JSON files, stored beside the data, that records which offsets are in
//! which files. It is what makes the file sink exactly-once. Each topic of a topology has its own
//! ledger, and so has each replay. Workers append claims, commits and gaps through `lake::writer`.
//! Operator commands append seeks, repairs and removals. Both append adopt entries.
//!
//! An entry is appended by creating the file with the next number, which only one writer can do.
//! There are no locks, leases or clocks. A worker follows these steps:
//!
//! 1. **Claim.** On an assignment, it appends a claim with a new writer id. The claim fences the
//!    partitions' previous writers, whose commits are refused from then on.
//! 2. **Stage.** It writes files into its own staging folder, where readers do not look.
//! 3. **Commit.** It appends a commit with the files and the offsets that they cover. The commit is
//!    allowed only if the writer has the newest claim on each partition, and the offsets begin at
//!    the ledger's **position**, which is the partition's committed offset.
//! 4. **Publish.** It renames the files to their final names. After a crash, the next worker's
//!    **clean-up** publishes what was committed, and deletes the other files of fenced writers.
//! 5. **Trim.** It moves old entries into an **archive**, and writes a **snapshot** of the state
//!    after them, from which workers start reading.
//!
//! - [`entry`], [`envelope`] and [`layout`]: the stored format, and the paths.
//! - [`rules`]: which entries are allowed, and the state that follows from them.
//! - [`log`]: reads to the end, and appends.
//! - [`publish`]: publishes files, and cleans up.
//! - [`trim`]: writes archives and snapshots.
//! - [`history`]: reads all entries from the first, including the archived ones.
//! - [`folders`]: checks a time folder for missing files, before it gets its `_SUCCESS`.

mod entry;
pub(crate) mod envelope;
mod folders;
mod history;
mod layout;
mod log;
mod publish;
mod rules;
#[cfg(test)]
pub(crate) mod tests;
mod trim;

pub(crate) use entry::{
    AdoptEntry, ClaimEntry, CommitEntry, FileName, FileRecord, GapEntry, LedgerEntry, OffsetRun,
    PartitionSpan, RemovalEntry, RemovalKind, RepairEntry, SeekEntry, TimeFolder,
};
pub(crate) use envelope::LedgerEnvelope;
pub(crate) use folders::FolderState;
pub(crate) use history::{History, HistoryEntry, unless_fatal};
pub(crate) use layout::LedgerLayout;
pub(crate) use log::{AppendOutcome, Ledger, LedgerStores};
pub(crate) use publish::{Presence, locate};
pub(crate) use rules::LedgerState;
