//! The `mark-removed` command, which records that files were deleted or compacted on purpose. It runs
//! an audit, and appends removal entries for the faults of the selected files, so that later audits do
//! not report them. It deletes nothing. It needs a file sink, and appends only with `--execute`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::audit::files::folder_of;
use super::audit::{AuditFault, FaultKind};
use super::{AdminContext, FileSelection, audit};
use crate::base::{Error, Result};
use crate::lake::ledger::{FileName, LedgerEntry, RemovalEntry, RemovalKind};

/// Limits the size of a removal entry, since every worker reads each entry whole.
const MAX_FILES_PER_ENTRY: usize = 1000;

/// The arguments of `mark-removed`.
#[derive(Clone)]
pub(crate) struct RemovalRequest {
    /// The audit that finds the files.
    pub audit: audit::AuditRequest,
    pub files: FileSelection,
    pub kind: RemovalKind,
    pub user: String,
    pub reason: String,
    /// Whether `--execute` was given. Otherwise the command only reports what it would do.
    pub executes: bool,
}

/// The files that were marked, or would be.
#[derive(Debug, Serialize)]
pub(crate) struct RemovalReport {
    pub kind: RemovalKind,
    /// The URLs of the committed files that are missing or changed.
    pub files: Vec<String>,
    /// The URLs of the foreign files that replace them.
    pub replacements: Vec<String>,
    pub executed: bool,
}

/// Marks the selected files as removed. Fails if a ledger is damaged, or if a named file has no
/// fault.
pub(crate) async fn mark_removed(
    admin: &AdminContext,
    request: &RemovalRequest,
) -> Result<RemovalReport> {
    if admin.topology.ledger_url().is_none() {
        return Err(Error::settings("the topology has no file sink, so no file can be removed"));
    }
    let faults = audit::audit(admin, &request.audit).await?.faults;
    if let Some(fault) = faults.iter().find(|fault| fault.kind == FaultKind::Ledger) {
        return Err(Error::fatal(&fault.message));
    }
    let (files, replacements) = select(&faults, request);
    let selected = Vec::from_iter(
        files.iter().chain(&replacements).filter_map(|fault| fault.location.clone()),
    );
    if let Some(name) = request.files.unmatched(&selected).next() {
        return Err(Error::fatal(format!(
            "the audit finds no fault with {name}. If it was rewritten at the same size, add --deep. \
             If it replaces committed files, add --replaced"
        )));
    }
    if request.executes {
        record(admin, request, &files, &replacements).await?;
    }
    let urls = |faults: Vec<&AuditFault>| {
        faults.into_iter().filter_map(|fault| fault.file.clone()).collect()
    };
    Ok(RemovalReport {
        kind: request.kind,
        files: urls(files),
        replacements: urls(replacements),
        executed: request.executes,
    })
}

/// Returns the faults of the removed files, and the faults of the foreign files that replace them.
fn select<'a>(
    faults: &'a [AuditFault],
    request: &RemovalRequest,
) -> (Vec<&'a AuditFault>, Vec<&'a AuditFault>) {
    let file_faults = || faults.iter().filter_map(|fault| Some((fault, fault.location.as_ref()?)));
    let removed = Vec::from_iter(file_faults().filter(|(fault, (url, name))| {
        matches!(fault.kind, FaultKind::Missing | FaultKind::Changed)
            && request.files.has(url, name)
    }));
    let folders =
        BTreeSet::from_iter(removed.iter().map(|(_, (url, name))| (url, folder_of(name))));
    // A compaction writes beside its input, or into a folder above it.
    let is_at_or_above_removed = |url: &String, name: &str| {
        let own_folder = folder_of(name);
        folders.iter().any(|&(at, folder)| at == url && Path::new(folder).starts_with(own_folder))
    };
    let replacements = file_faults().filter(|(fault, (url, name))| {
        request.kind == RemovalKind::Replaced
            && fault.kind == FaultKind::Foreign
            && (request.files.names_it_or_its_folder(url, name)
                || is_at_or_above_removed(url, name))
    });
    let replacements = replacements.map(|(fault, _)| fault).collect();
    (removed.into_iter().map(|(fault, _)| fault).collect(), replacements)
}

/// Appends removal entries to the ledger of each affected topic.
async fn record(
    admin: &AdminContext,
    request: &RemovalRequest,
    files: &[&AuditFault],
    replacements: &[&AuditFault],
) -> Result<()> {
    let mut by_topic: BTreeMap<&str, Vec<&AuditFault>> = BTreeMap::new();
    // Replacements go last, so that the audit still reports them if this command is interrupted.
    for &fault in files.iter().chain(replacements) {
        by_topic.entry(&fault.topic).or_default().push(fault);
    }
    let name = |fault: &AuditFault| {
        let (url, name) = fault.location.clone()?;
        Some(FileName { url: Some(url).filter(|url| url != admin.home()), name })
    };
    for (topic, faults) in by_topic {
        let Some(mut ledger) = admin.ledger(topic).await? else { continue };
        for chunk in faults.chunks(MAX_FILES_PER_ENTRY) {
            let (foreign, committed): (Vec<&AuditFault>, _) =
                chunk.iter().partition(|fault| fault.kind == FaultKind::Foreign);
            let removal = RemovalEntry {
                kind: request.kind,
                files: committed.into_iter().filter_map(name).collect(),
                replacements: foreign.into_iter().filter_map(name).collect(),
                user: request.user.clone(),
                reason: request.reason.clone(),
            };
            ledger.append(&LedgerEntry::Removal(removal)).await?;
        }
    }
    Ok(())
}
