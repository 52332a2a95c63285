//! Compares the files that ledgers name with those that are there.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures::{StreamExt, TryStreamExt, stream};

use super::foreign_files::remove_known_files;
use super::{AuditFault, AuditReport, AuditRequest, FaultKind};
use crate::base::Result;
use crate::lake::encoders::format_of_file;
use crate::lake::ledger::{FileRecord, HistoryPage, LedgerEntry, Presence, RemovalKind, locate};
use crate::ops::{AdminContext, TimeRange};
use crate::stores::Store;

const FILES_AT_ONCE: usize = 4;

/// What a ledger says of a file, but for its runs.
struct ExpectedFile {
    topic: String,
    staged: String,
    size: u64,
    crc32: u32,
    lines: u64,
    is_in_period: bool,
}

#[derive(Default)]
pub(in crate::ops) struct Inventory {
    /// By URL and name.
    files: BTreeMap<String, BTreeMap<String, ExpectedFile>>,
    /// Set if a ledger could not be read to its end. No file can then be called foreign.
    pub is_partial: bool,
    /// The URLs and names of the files that were removed on purpose.
    pub removed: BTreeMap<(String, String), RemovalKind>,
    /// The URLs and names of the foreign files that replace removed ones.
    replacements: BTreeSet<(String, String)>,
}

pub(in crate::ops) fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn is_visible(path: &str) -> bool {
    !path.rsplit('/').next().unwrap_or(path).starts_with(['_', '.'])
}

impl Inventory {
    /// `home` is the URL of the page's ledger.
    pub fn add(
        &mut self,
        home: &str,
        topic: &str,
        page: &HistoryPage,
        period: TimeRange,
        audit: &mut AuditReport,
    ) {
        if let LedgerEntry::Removal(removal) = &page.entry {
            self.removed.extend(removal.files.iter().map(|file| (file.under(home), removal.kind)));
            self.replacements.extend(removal.replacements.iter().map(|file| file.under(home)));
        }
        for file in page.entry.files() {
            let FileRecord { name, size, crc32, .. } = file;
            let files =
                self.files.entry(file.url.as_deref().unwrap_or(home).to_owned()).or_default();
            let is_in_period = match (&page.entry, files.get(name)) {
                (LedgerEntry::Repair(_), Some(lost)) => lost.is_in_period,
                (_, None) => {
                    file.times.map_or_else(|| page.is_in(period), |times| period.overlaps(times))
                }
                (_, Some(_)) => {
                    audit.fault(
                        FaultKind::Overlap,
                        topic,
                        format!("{name} is committed again by entry {}", page.number),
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

    /// Whether a file has to be there.
    fn expects(&self, url: &str, name: &str, file: &ExpectedFile) -> bool {
        file.is_in_period && !self.removed.contains_key(&(url.to_owned(), name.to_owned()))
    }

    /// The URLs and names of the files in, below or right above the folders of these files that may
    /// be what a compaction has made of them: those that are foreign, changed, or marked as replacements.
    pub async fn rewritten_near(
        &self,
        admin: &AdminContext,
        files: &[(String, String)],
    ) -> Result<BTreeSet<(String, String)>> {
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
                let place = (url.clone(), name);
                if self.replacements.contains(&place)
                    || committed_size.is_some_and(|committed| committed != size)
                {
                    rewritten.insert(place);
                } else if committed_size.is_none() {
                    unexpected.insert(place, ());
                }
            }
        }
        remove_known_files(admin, &mut unexpected).await?;
        rewritten.extend(unexpected.into_keys());
        Ok(rewritten)
    }

    /// By URL and name, the staged names of the period's files that are under neither.
    pub async fn missing(
        &self,
        admin: &AdminContext,
    ) -> Result<BTreeMap<(String, String), String>> {
        let mut missing = BTreeMap::new();
        for (url, files) in &self.files {
            let store = (admin.open)(url)?;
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
            let checks = files.iter().filter(|(name, file)| self.expects(url, name, file)).map(
                |(name, file)| {
                    let checked =
                        check_file(&*store, name, file, listed.get(name).copied(), request.is_deep);
                    async move { checked.await.map(|finding| (name, file, finding)) }
                },
            );
            let mut checks = stream::iter(Vec::from_iter(checks)).buffered(FILES_AT_ONCE);
            while let Some((name, file, finding)) = checks.try_next().await? {
                match finding {
                    FileCheck::Fine => {}
                    FileCheck::Staged => staged += 1,
                    FileCheck::Fault(kind, what) => {
                        audit.faults.push(file_fault(kind, &file.topic, url, name, &what))
                    }
                }
            }
            for name in listed.keys().filter(|name| !self.is_partial && !files.contains_key(*name))
            {
                let neighbour = files.range(name.clone()..).next().or(files.last_key_value());
                unexpected
                    .extend(neighbour.map(|(_, file)| ((url.clone(), name.clone()), &file.topic)));
            }
        }
        if staged > 0 {
            audit.notes.push(format!("{staged} committed files are still staged; a worker publishes its own now or when it starts, and `replay --dead-letters` its own"));
        }
        for kind in [RemovalKind::Expired, RemovalKind::Replaced] {
            if let count @ 1.. = self.removed.values().filter(|&&own| own == kind).count() {
                audit
                    .notes
                    .push(format!("{count} files are marked as {kind}, and are not checked"));
            }
        }
        remove_known_files(admin, &mut unexpected).await?;
        for ((url, name), topic) in unexpected {
            audit.faults.push(file_fault(
                FaultKind::Foreign,
                topic,
                &url,
                &name,
                "is in no ledger, but readers see it",
            ));
        }
        Ok(())
    }
}

fn file_fault(kind: FaultKind, topic: &str, url: &str, name: &str, what: &str) -> AuditFault {
    let file = format!("{url}/{name}");
    let place = Some((url.to_owned(), name.to_owned()));
    AuditFault {
        kind,
        topic: topic.to_owned(),
        message: format!("{file} {what}"),
        file: Some(file),
        place,
    }
}

/// The visible files in the folders of the period, or in the whole trees that those are part of.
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

/// The visible files in top-level folders that a sink could have made, and has not.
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

enum FileCheck {
    Fine,
    Staged,
    Fault(FaultKind, String),
}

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
                "is missing, with {} records. If it was removed on purpose, run `mark-removed`. Otherwise restore it, or try `replay --missing`",
                file.lines
            ),
        )
    };
    let changed = |what| FileCheck::Fault(FaultKind::Changed, what);
    Ok(match presence {
        Presence::Missing => missing(),
        Presence::Staged => FileCheck::Staged,
        Presence::Published(size) if size != file.size => {
            changed(format!("has {size} bytes, and was written with {}", file.size))
        }
        Presence::Published(_) if !is_deep => FileCheck::Fine,
        Presence::Published(_) => {
            match format_of_file(name).summarize(store, name, file.size).await? {
                Err(error) if error.kind() == io::ErrorKind::NotFound => missing(),
                Err(error) => changed(format!("cannot be unpacked: {error}")),
                Ok(found) if found.crc32 != file.crc32 => {
                    changed("has other bytes than it was written with".to_owned())
                }
                Ok(found) if found.records != file.lines => changed(format!(
                    "has {} lines, and its ledger lists {}",
                    found.records, file.lines
                )),
                Ok(_) => FileCheck::Fine,
            }
        }
    })
}
