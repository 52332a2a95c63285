//! Publishes committed files under their final names, and deletes staged files that can never be
//! committed.
//!
//! The lake's writer publishes after each commit. It cleans up after each claim, which finishes the
//! work of any writer that crashed between its commit and its renames. A clean-up also runs before each
//! trim, when a worker gives up its last partitions of a topic, and in the `_SUCCESS` follower.
//! `replay` publishes and cleans up too.
//!
//! Publishing may be repeated, by anyone. A writer's staging folder is deleted only once that writer
//! owns no partition and its committed files are published.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::{FileRecord, Ledger};
use crate::base::{Error, Result, record_quotes};
use crate::stores::{PublishOutcome, Store};

const RENAMES_AT_ONCE: usize = 16;

impl Ledger {
    /// Publishes the files of a commit that is in the ledger. Retries during an outage.
    pub async fn publish(&self, files: &[FileRecord]) -> Result<()> {
        let renames = files.iter().map(|file| async move {
            let store = (self.stores.open)(file.url.as_ref().unwrap_or(&self.stores.home))?;
            let what = format!("publishing {}", without_folder(&file.name));
            self.scheduler.retry_while_unavailable(&what, || publish(&*store, file)).await
        });
        let renames: Vec<_> = renames.collect();
        stream::iter(renames).buffer_unordered(RENAMES_AT_ONCE).try_collect().await
    }

    /// Publishes the files that earlier commits left staged under the sinks' URLs, and deletes the
    /// staging folders of writers that own no partition.
    pub async fn clean_up(&mut self) -> Result<()> {
        for url in self.stores.urls.clone() {
            self.clean_up_at(&url).await?;
        }
        Ok(())
    }

    /// Like [`clean_up`](Self::clean_up), for the URLs that the ledger's files have but the
    /// settings do not.
    pub async fn clean_up_elsewhere(&mut self) -> Result<()> {
        let named = self.files.values().flatten().filter_map(|file| file.url.clone());
        let others: BTreeSet<String> =
            named.filter(|url| !self.stores.urls.contains(url)).collect();
        for url in others {
            self.clean_up_at(&url).await?;
        }
        Ok(())
    }

    async fn clean_up_at(&mut self, url: &str) -> Result<()> {
        let store = (self.stores.open)(url)?;
        // The folders must be listed before the ledger is read. A folder appears only after its
        // writer's claim, so a listed writer that owns no partition is fenced for good, and all of
        // its commits have been read.
        let writers = store.list(&self.layout.staging()).await?;
        self.catch_up().await?;
        let committed: BTreeMap<&str, &FileRecord> =
            self.files.values().flatten().map(|file| (file.staged.as_str(), file)).collect();

        for writer in writers {
            let folder = self.layout.writer(&writer);
            let mut renames = Vec::new();
            for name in store.list(&folder).await? {
                let file = committed.get(format!("{folder}/{name}").as_str());
                renames.extend(file.map(|file| publish(&*store, file)));
            }
            stream::iter(renames).buffer_unordered(RENAMES_AT_ONCE).try_collect::<()>().await?;
            if !self.state().owns_any(&writer) {
                store.delete(&folder).await?;
            }
        }

        // Repairs are staged outside this ledger's folders.
        let staging = self.layout.staging() + "/";
        for file in committed.values().filter(|file| !file.staged.starts_with(&staging)) {
            if store.size(&file.staged).await?.is_some() {
                publish(&*store, file).await?;
            }
        }
        Ok(())
    }
}

/// Publishes one committed file. Any worker may do this, any number of times.
async fn publish(store: &dyn Store, file: &FileRecord) -> Result<()> {
    let published = store.publish(&file.staged, &file.name, file.upload.as_ref()).await?;
    if published == PublishOutcome::Done {
        return Ok(());
    }
    match (published, store.size(&file.name).await?) {
        (PublishOutcome::TargetExists, Some(size)) if size != file.size => {
            return Err(Error::fatal(format!(
                "{} cannot be published, because another file has the name {}. Move that file \
                 away, then start the worker again. {}",
                file.staged,
                without_folder(&file.name),
                record_quotes::data_path(&file.name)
            )));
        }
        // The upload was completed, but the reply was lost. Its marker is deleted, because the file
        // would otherwise still look staged.
        (PublishOutcome::TargetExists, Some(_)) if file.upload.is_some() => {
            store.delete(&file.staged).await?
        }
        (PublishOutcome::TargetExists, None) => {
            let name = without_folder(&file.name);
            return Err(Error::unavailable(format!("{name} is being moved")));
        }
        // Users move and delete published files, so a missing file is no reason to stop.
        (_, None) => tracing::warn!(
            "the committed file {} is missing, and is not staged at {} either",
            file.name,
            file.staged
        ),
        (_, Some(size)) if size != file.size => tracing::warn!(
            "the committed file {} of {} bytes is gone, and another file of {size} bytes has its \
             name",
            file.name,
            file.size
        ),
        (_, Some(_)) => {}
    }
    Ok(())
}

/// Returns a file's own name for the worker's status. The names of its folders may come from records.
fn without_folder(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Where a committed file is.
#[derive(PartialEq)]
pub(crate) enum Presence {
    /// The file has its final name, and this size in bytes.
    Published(u64),
    Staged,
    Missing,
}

/// Finds a committed file. A file only ever moves from its staged name to its final name, so
/// checking in that order cannot miss a file that is being published.
pub(crate) async fn locate(store: &dyn Store, staged: &str, name: &str) -> Result<Presence> {
    let is_staged = store.size(staged).await?.is_some();
    Ok(match store.size(name).await? {
        Some(size) => Presence::Published(size),
        None if is_staged => Presence::Staged,
        None => Presence::Missing,
    })
}
