//! The ledger: the truth about which offsets are in which files, kept beside those files.
//! `docs/architecture.md` states the protocol.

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
pub(crate) use envelope::Envelope;
pub(crate) use folders::FolderState;
pub(crate) use history::{History, HistoryPage, unless_fatal};
pub(crate) use layout::LedgerLayout;
pub(crate) use log::{AppendOutcome, Ledger, LedgerStores};
pub(crate) use publish::{Presence, locate};
pub(crate) use rules::LedgerState;
