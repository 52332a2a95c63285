//! `replay --missing`: finds the committed files that are gone from the store, and has `lost_file`
//! rebuild each from the offsets that the ledger lists for it. Files that cannot be rebuilt safely are
//! reported with the reason. Without `--execute`, it only reports which files it would try to rebuild.

use std::collections::BTreeMap;
use std::path::Path;

use super::lost_file::{LostFile, REPAIR_JOB};
use super::{MissingFile, Reopen, ReplayReport};
use crate::base::{Error, Result};
use crate::lake::ledger::{History, Ledger, LedgerEntry};
use crate::ops::audit::AuditReport;
use crate::ops::audit::files::{FileLocation, Inventory, folder_of};
use crate::ops::dead_letters::DeadLetterRound;
use crate::ops::{AdminContext, FileSelection, TimeRange};

/// The arguments of `replay --missing`.
#[derive(Clone, Default)]
pub(crate) struct RebuildRequest {
    /// The topics whose files are checked. Empty means all.
    pub topics: Vec<String>,
    pub period: TimeRange,
    pub files: FileSelection,
    /// Whether `--execute` was given. Otherwise the command only reports what it would do.
    pub executes: bool,
}

/// Rebuilds the selected missing files, and reports those that cannot be rebuilt.
///
/// `reopen_version` builds the topology with the settings of a submitted version, if those are
/// still stored. A file that was written with other settings is rebuilt with them.
pub(crate) async fn rebuild_missing(
    reopen: impl Reopen,
    reopen_version: impl Fn(u64) -> Result<Option<AdminContext>>,
    request: &RebuildRequest,
) -> Result<ReplayReport> {
    rebuild_with(&reopen()?, &reopen, reopen_version, request).await
}

/// Returns what `replay --missing` reports, going by the current settings only.
pub(super) async fn preview_missing(admin: &AdminContext) -> Result<ReplayReport> {
    let reopen = || Err(Error::fatal("a preview runs no replay"));
    rebuild_with(admin, &reopen, |_| Ok(None), &RebuildRequest::default()).await
}

/// Does the work of [`rebuild_missing`]. `reopen` is called only if the request executes.
async fn rebuild_with(
    admin: &AdminContext,
    reopen: &impl Reopen,
    reopen_version: impl Fn(u64) -> Result<Option<AdminContext>>,
    request: &RebuildRequest,
) -> Result<ReplayReport> {
    let mut report = ReplayReport::default();
    let mut all_missing = Vec::new();
    for topic in admin.topics_and_repartitions(&request.topics).await? {
        let no_file_sink =
            || Error::settings("the topology has no file sink, so no file can be missing");
        let mut ledger = admin.ledger(&topic).await?.ok_or_else(no_file_sink)?;
        if request.executes {
            clear_scratch(admin, &topic, &mut ledger).await?;
        }

        let history = || admin.history(&topic)?.ok_or_else(no_file_sink);
        let inventory = take_inventory(admin, &topic, history()?, request.period).await?;
        let mut missing = inventory.missing(admin).await?;
        missing.retain(|(url, name), _| request.files.has(url, name));
        all_missing.extend(missing.keys().cloned());
        refuse_beside_foreign_files(admin, &inventory, &request.files, &mut missing, &mut report)
            .await?;

        // The inventory does not keep each file's offsets, so a second pass finds the commits of
        // the missing files.
        let mut history = history()?;
        while !missing.is_empty()
            && let Some(history_entry) = history.next().await?
        {
            let LedgerEntry::Commit(commit) = &history_entry.entry else { continue };
            for file in &commit.files {
                let url = file.url.as_deref().unwrap_or(admin.home());
                let Some(staged) = missing.remove(&(url.to_owned(), file.name.clone())) else {
                    continue;
                };
                let version = commit
                    .by
                    .version
                    .filter(|_| commit.by.settings != admin.options.writer_info.settings);
                let open_version = || version.map_or(Ok(None), &reopen_version);
                let as_written = || open_version()?.map_or_else(reopen, Ok);
                let lost = LostFile {
                    admin,
                    topic: &topic,
                    history_entry: &history_entry,
                    commit,
                    file,
                    url,
                    staged,
                };
                let outcome = if request.executes {
                    lost.repair(&as_written, &mut ledger).await?
                } else {
                    lost.check(open_version()?.as_ref().unwrap_or(admin), &lost.plan())
                        .await?
                        .map(drop)
                };
                let file_url = format!("{url}/{}", file.name);
                match outcome {
                    Ok(()) if request.executes => report.rebuilt.push(file_url),
                    Ok(()) => report
                        .would_rebuild
                        .push(MissingFile { file: file_url, records: file.lines() }),
                    Err(why) => report.refuse(file_url, why),
                }
            }
        }
        let of_replays = refuse_files_of_replays(admin, &topic, request, &inventory, &mut report);
        all_missing.extend(of_replays.await?);
    }
    for name in request.files.unmatched(&all_missing) {
        report.refuse(name.to_owned(), "no such file is missing, unless it was marked as removed");
    }
    Ok(report)
}

/// Deletes what an interrupted repair has left in the scratch folders. That may include a committed
/// file, which the ledger's clean-up publishes first.
async fn clear_scratch(admin: &AdminContext, topic: &str, ledger: &mut Ledger) -> Result<()> {
    ledger.clean_up().await?;
    ledger.clean_up_elsewhere().await?;
    let scratch = admin.layout(topic).replay(REPAIR_JOB).staging();
    for url in admin.topology.file_urls() {
        (admin.open)(&url)?.delete(&scratch).await?;
    }
    Ok(())
}

/// Refuses the selected missing files that replays of dead letters wrote, and returns them. `live`
/// is the inventory of the live ledger, which records all removals.
async fn refuse_files_of_replays(
    admin: &AdminContext,
    topic: &str,
    request: &RebuildRequest,
    live: &Inventory,
    report: &mut ReplayReport,
) -> Result<Vec<FileLocation>> {
    let mut refused = Vec::new();
    for round in DeadLetterRound::all(admin, topic).await? {
        let mut inventory =
            take_inventory(admin, topic, round.history(admin)?, request.period).await?;
        inventory.removed.clone_from(&live.removed);
        for (url, name) in inventory.missing(admin).await?.into_keys() {
            if request.files.has(&url, &name) {
                let why = "the file came from dead letters, whose replay cannot be repeated";
                report.refuse(format!("{url}/{name}"), why);
                refused.push((url, name));
            }
        }
    }
    Ok(refused)
}

/// Takes out of `missing` the files that have a foreign or changed file nearby. A compaction may
/// have moved their records there, and rebuilding would duplicate them. Files named with `--file`
/// stay.
async fn refuse_beside_foreign_files(
    admin: &AdminContext,
    inventory: &Inventory,
    selection: &FileSelection,
    missing: &mut BTreeMap<FileLocation, String>,
    report: &mut ReplayReport,
) -> Result<()> {
    let unnamed =
        Vec::from_iter(missing.keys().filter(|(url, name)| !selection.names(url, name)).cloned());
    let foreign = inventory.rewritten_near(admin, &unnamed).await?;
    for (url, name) in unnamed {
        let is_beside = |(at, other): &&FileLocation| {
            let own = Path::new(folder_of(&name));
            let other = Path::new(folder_of(other));
            *at == url && (other.starts_with(own) || Some(other) == own.parent())
        };
        let Some((_, other)) = foreign.iter().find(is_beside) else { continue };
        let why = format!(
            "the foreign or changed file {other} may hold its records. If so, run \
             `mark-removed --replaced`. If not, name the missing file with --file"
        );
        report.refuse(format!("{url}/{name}"), why);
        missing.remove(&(url, name));
    }
    Ok(())
}

/// Collects the files that a ledger lists.
async fn take_inventory(
    admin: &AdminContext,
    topic: &str,
    mut history: History,
    period: TimeRange,
) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    while let Some(history_entry) = history.next().await? {
        inventory.add(admin.home(), topic, &history_entry, period, &mut AuditReport::default());
    }
    Ok(inventory)
}
