//! Compares the files that the ledgers list with the files in the store. The audit fills an
//! [`Inventory`] from each ledger entry, and then checks it. `replay --missing` uses the same inventory
//! to find the files to rebuild. A *foreign* file is one that readers see, but that no ledger lists.
//! Nothing is written here.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use indicatif::HumanCount;

use super::foreign_files::remove_known_files;
use super::{AuditFault, AuditReport, AuditRequest, FaultKind};
use crate::base::{Result, counted, counted_as};
use crate::lake::encoders::format_of_file;
use crate::lake::ledger::{FileRecord, HistoryEntry, LedgerEntry, Presence, RemovalKind, locate};
use crate::ops::{AdminContext, TimeRange};
use crate::stores::Store;

/// How many files are checked concurrently.
const FILES_AT_ONCE: usize = 4;

/// The URL of a file sink, and a file's path below that URL.
pub(crate) type FileLocation = (String, String);

/// What a ledger records about a file, without its runs of offsets.
struct ExpectedFile {
    topic: String,
    /// The file's path before it is published.
    staged: String,
    size: u64,
    crc32: u32,
    lines: u64,
    /// Whether the file has records in the audited time range.
    is_in_period: bool,
}

/// All files that some ledgers list.
#[derive(Default)]
pub(in crate::ops) struct Inventory {
    /// The committed files, by sink URL and then by path.
    files: BTreeMap<String, BTreeMap<String, ExpectedFile>>,
    /// Whether a ledger could not be read to its end. No file is then reported as foreign, since
    /// the unread entries may list it.
    pub is_partial: bool,
    /// The files that `mark-removed` has recorded as removed on purpose.
    pub removed: BTreeMap<FileLocation, RemovalKind>,
    /// The foreign files that `mark-removed` has recorded as replacing removed files.
    replacements: BTreeSet<FileLocation>,
}

pub(in crate::ops) fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Whether query engines read a file or folder. They skip names that begin with `_` or `.`.
fn is_visible(path: &str) -> bool {
    !path.rsplit('/').next().unwrap_or(path).starts_with(['_', '.'])
}

impl Inventory {
    /// Adds the files of one ledger entry, and reports a file that is committed twice. `home` is
    /// the URL of that ledger, which is the default for its files.
    pub fn add(
        &mut self,
        home: &str,
        topic: &str,
        history_entry: &HistoryEntry,
        period: TimeRange,
        audit: &mut AuditReport,
    ) {
        if let LedgerEntry::Removal(removal) = &history_entry.entry {
            self.removed.extend(removal.files.iter().map(|file| (file.under(home), removal.kind)));
            self.replacements.extend(removal.replacements.iter().map(|file| file.under(home)));
        }
        for file in history_entry.entry.files() {
            let FileRecord { name, size, crc32, .. } = file;
            let files =
                self.files.entry(file.url.as_deref().unwrap_or(home).to_owned()).or_default();

            // Only a repair may list a file again. The rebuilt file then takes the lost file's
            // place.
            let is_in_period = match (&history_entry.entry, files.get(name)) {
                (LedgerEntry::Repair(_), Some(lost)) => lost.is_in_period,
                (_, None) => file
                    .times
                    .map_or_else(|| history_entry.is_in(period), |times| period.overlaps(times)),
                (_, Some(_)) => {
                    audit.add_fault(
                        FaultKind::Overlap,
                        topic,
                        format!("{name} is committed again by entry {}", history_entry.number),
                    );
                    continue;
                }
            };
            let topic = topic.to_owned();
            let staged = file.staged.clone();
            let lines = file.lines();
            files.insert(
                name.clone(),
                ExpectedFile { topic, staged, size: *size, crc32: *crc32, lines, is_in_period },
            );
        }
    }

    /// Whether a file must exist: it is in the time range, and is not marked as removed.
    fn expects(&self, url: &str, name: &str, file: &ExpectedFile) -> bool {
        file.is_in_period && !self.removed.contains_key(&(url.to_owned(), name.to_owned()))
    }

    /// Returns the files that a compaction may have made from `files`: foreign files, files whose
    /// size has changed, and recorded replacements. Searches the folders of `files`, all folders
    /// below them, and their parent folders.
    pub async fn rewritten_near(
        &self,
        admin: &AdminContext,
        files: &[FileLocation],
    ) -> Result<BTreeSet<FileLocation>> {
        let mut unexpected = BTreeMap::new();
        let mut rewritten = BTreeSet::new();
        for (url, folder) in
            BTreeSet::from_iter(files.iter().map(|(url, name)| (url, folder_of(name))))
        {
            let store = (admin.open)(url)?;
            let mut listed =
                store.walk(folder, |path| !folder.is_empty() && is_visible(path)).await?;
            if folder.contains('/') {
                listed.extend(store.walk(folder_of(folder), |_| false).await?);
            }
            for (name, size) in listed.into_iter().filter(|(name, _)| is_visible(name)) {
                let committed_size = self.files[url].get(&name).map(|file| file.size);
                let location = (url.clone(), name);
                if self.replacements.contains(&location)
                    || committed_size.is_some_and(|committed| committed != size)
                {
                    rewritten.insert(location);
                } else if committed_size.is_none() {
                    unexpected.insert(location, ());
                }
            }
        }
        remove_known_files(admin, &mut unexpected).await?;
        rewritten.extend(unexpected.into_keys());
        Ok(rewritten)
    }

    /// Returns the expected files that are neither published nor staged, each with its staged path.
    pub async fn missing(&self, admin: &AdminContext) -> Result<BTreeMap<FileLocation, String>> {
        let mut missing = BTreeMap::new();
        for (url, files) in &self.files {
            let store = (admin.open)(url)?;
            // `false`: list only the folders that hold the files, and not their whole trees.
            let listed = list(&*store, files, false).await?;
            for (name, file) in files
                .iter()
                .filter(|(name, file)| self.expects(url, name, file) && !listed.contains_key(*name))
            {
                if locate(&*store, &file.staged, name).await? == Presence::Missing {
                    missing.insert((url.clone(), name.clone()), file.staged.clone());
                }
            }
        }
        Ok(missing)
    }

    /// Adds a fault to `audit` for each file that is missing, changed or foreign.
    pub(super) async fn check(
        &self,
        admin: &AdminContext,
        request: &AuditRequest,
        audit: &mut AuditReport,
    ) -> Result<()> {
        let mut unexpected = BTreeMap::new();
        let mut staged = 0;
        for (url, files) in &self.files {
            let store = (admin.open)(url)?;
            let mut listed = list(&*store, files, request.period.is_all()).await?;
            if request.period.is_all() {
                listed.extend(list_other_trees(admin, url, files).await?);
            }

            let mut checks = Vec::new();
            for (name, file) in files.iter().filter(|(name, file)| self.expects(url, name, file)) {
                let listed_size = listed.get(name).copied();
                let check = check_file(&*store, name, file, listed_size, request.is_deep);
                checks.push(async move { check.await.map(|outcome| (name, file, outcome)) });
            }
            let mut checks = stream::iter(checks).buffered(FILES_AT_ONCE);
            while let Some((name, file, outcome)) = checks.try_next().await? {
                match outcome {
                    FileCheck::Fine => {}
                    FileCheck::Staged => staged += 1,
                    FileCheck::Fault(kind, what) => {
                        audit.faults.push(file_fault(kind, &file.topic, url, name, &what))
                    }
                }
            }

            if self.is_partial {
                continue;
            }
            for name in listed.keys().filter(|name| !files.contains_key(*name)) {
                // A fault needs a topic, so a foreign file takes the topic of the committed file
                // that is next by name.
                let neighbour = files.range(name.clone()..).next().or(files.last_key_value());
                if let Some((_, file)) = neighbour {
                    unexpected.insert((url.clone(), name.clone()), &file.topic);
                }
            }
        }
        self.add_notes(staged, audit);

        remove_known_files(admin, &mut unexpected).await?;
        for ((url, name), topic) in unexpected {
            let what = "is in no ledger, but readers see it";
            audit.faults.push(file_fault(FaultKind::Foreign, topic, &url, &name, what));
        }
        Ok(())
    }

    /// Notes how many files are still staged, and how many are marked as removed.
    fn add_notes(&self, staged: usize, audit: &mut AuditReport) {
        if staged > 0 {
            let files = counted_as(staged, "committed file is", "committed files are");
            audit.notes.push(format!("{files} still staged; a worker publishes its files soon or when it next starts, and `replay --dead-letters` publishes those of a replay"));
        }
        for kind in [RemovalKind::Expired, RemovalKind::Replaced] {
            let count = self.removed.values().filter(|&&removal| removal == kind).count();
            if count > 0 {
                let files = counted_as(count, "file is", "files are");
                audit.notes.push(format!("{files} marked as {kind}, and not checked"));
            }
        }
    }
}

fn file_fault(kind: FaultKind, topic: &str, url: &str, name: &str, what: &str) -> AuditFault {
    let file = format!("{url}/{name}");
    let location = Some((url.to_owned(), name.to_owned()));
    AuditFault {
        kind,
        topic: topic.to_owned(),
        message: format!("{file} {what}"),
        file: Some(file),
        location,
    }
}

/// Returns the size of each visible file in the folders that hold files of the time range. With
/// `whole_trees`, lists everything under the top-level folders that contain those folders.
async fn list(
    store: &(dyn Store + 'static),
    files: &BTreeMap<String, ExpectedFile>,
    whole_trees: bool,
) -> Result<BTreeMap<String, u64>> {
    let folders =
        files.iter().filter(|(_, file)| file.is_in_period).map(|(name, _)| folder_of(name));
    let top = |folder| {
        if whole_trees { str::split(folder, '/').next().unwrap_or(folder) } else { folder }
    };
    let mut listed = BTreeMap::new();
    for folder in BTreeSet::from_iter(folders.map(top)) {
        let found = store
            .walk(folder, |path| whole_trees && !folder.is_empty() && is_visible(path))
            .await?;
        listed.extend(found.into_iter().filter(|(path, _)| is_visible(path)));
    }
    Ok(listed)
}

/// Returns the visible files, with their sizes, in top-level folders that match a sink's `path` but
/// hold no committed file. With `path = "dt={time:%F}"`, `dt=1999/a` is such a file.
async fn list_other_trees(
    admin: &AdminContext,
    url: &str,
    files: &BTreeMap<String, ExpectedFile>,
) -> Result<Vec<(String, u64)>> {
    let specs = admin.topology.file_sinks().filter(|(_, spec)| spec.url == url);
    let prefixes = Vec::from_iter(specs.filter_map(|(_, spec)| spec.top_prefix.as_ref()));
    let is_other = |path: &str| {
        let top = format!("{}/", path.split('/').next().unwrap_or(path));
        let is_known =
            files.range(top.clone()..).next().is_some_and(|(name, _)| name.starts_with(&top));
        !is_known && prefixes.iter().any(|prefix| top.starts_with(*prefix)) && is_visible(path)
    };
    let mut found = if prefixes.is_empty() {
        Vec::new()
    } else {
        (admin.open)(url)?.walk("", is_other).await?
    };
    found.retain(|(path, _)| path.contains('/') && is_visible(path));
    Ok(found)
}

/// The outcome of checking one committed file.
enum FileCheck {
    Fine,
    /// The file is committed, but not published yet.
    Staged,
    /// The kind of fault, and the text that follows the file's URL in the message.
    Fault(FaultKind, String),
}

/// Checks one file against its ledger record. `listed` is its size if the folder listing had it. A
/// deep check also reads the content.
async fn check_file(
    store: &dyn Store,
    name: &str,
    file: &ExpectedFile,
    listed: Option<u64>,
    is_deep: bool,
) -> Result<FileCheck> {
    let presence = match listed {
        Some(size) => Presence::Published(size),
        None => locate(store, &file.staged, name).await?,
    };
    let missing = || {
        FileCheck::Fault(
            FaultKind::Missing,
            format!(
                "is missing, with {}. If it was removed on purpose, run `mark-removed`. Otherwise restore or rebuild it",
                counted(file.lines, "record")
            ),
        )
    };
    let changed = |what| FileCheck::Fault(FaultKind::Changed, what);
    Ok(match presence {
        Presence::Missing => missing(),
        Presence::Staged => FileCheck::Staged,
        Presence::Published(size) if size != file.size => changed(format!(
            "has {}, and was written with {}",
            counted(size, "byte"),
            HumanCount(file.size)
        )),
        Presence::Published(_) if !is_deep => FileCheck::Fine,
        Presence::Published(_) => {
            match format_of_file(name).summarize(store, name, file.size).await? {
                Err(error) if error.kind() == io::ErrorKind::NotFound => missing(),
                Err(error) => changed(format!("cannot be unpacked: {error}")),
                Ok(found) if found.crc32 != file.crc32 => {
                    changed("has changed: its checksum differs from the ledger's".to_owned())
                }
                Ok(found) if found.records != file.lines => changed(format!(
                    "has {}, and its ledger lists {}",
                    counted(found.records, "line"),
                    HumanCount(file.lines)
                )),
                Ok(_) => FileCheck::Fine,
            }
        }
    })
}
