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
    Adopt, Claim, Commit, Entry, FileName, FileRecord, Gap, Maker, Removal, RemovalKind, Repair,
    Run, Seek, Span, TimeFolder,
};
pub(crate) use envelope::Envelope;
pub(crate) use folders::FolderState;
pub(crate) use history::{History, Page, unless_fatal};
pub(crate) use layout::Layout;
pub(crate) use log::{Appended, Ledger, Stores};
pub(crate) use publish::{Presence, locate};
pub(crate) use rules::Standing;
