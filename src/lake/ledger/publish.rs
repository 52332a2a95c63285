//! Moving committed files into view, and deleting staged ones that never will be.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::{FileRecord, Ledger};
use crate::base::{Error, Result};
use crate::stores::{PublishOutcome, Store};

const RENAMES_AT_ONCE: usize = 16;

impl Ledger {
    /// Publishes the files of a commit that was appended, waiting out an outage.
    pub async fn publish(&self, files: &[FileRecord]) -> Result<()> {
        let renames = files.iter().map(|file| async move {
            let store = (self.stores.open)(file.url.as_ref().unwrap_or(&self.stores.home))?;
            let what = format!("publishing {}", file.name);
            self.scheduler.retry_while_unavailable(&what, || publish(&*store, file)).await
        });
        let renames: Vec<_> = renames.collect();
        stream::iter(renames).buffer_unordered(RENAMES_AT_ONCE).try_collect().await
    }

    /// Publishes what earlier commits left staged under the sinks' URLs, and deletes the folders
    /// of writers that hold no partition.
    pub async fn clean_up(&mut self) -> Result<()> {
        for url in self.stores.urls.clone() {
            self.clean_up_at(&url).await?;
        }
        Ok(())
    }

    /// The same under URLs that the ledger names but the settings no longer do.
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
        // A folder appears only after its claim. So with the listing first, a listed writer
        // that holds nothing is fenced for good, and all its commits are known.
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
            if !self.standing().holds_any(&writer) {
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

/// Anyone may do this, any number of times.
async fn publish(store: &dyn Store, file: &FileRecord) -> Result<()> {
    let published = store.publish(&file.staged, &file.name, file.upload.as_ref()).await?;
    if published == PublishOutcome::Done {
        return Ok(());
    }
    match (published, store.size(&file.name).await?) {
        (PublishOutcome::TargetExists, Some(size)) if size != file.size => {
            return Err(Error::fatal(format!(
                "{} cannot be published, because another file has the name {}. Move that file \
                 away, then start the worker again",
                file.staged, file.name
            )));
        }
        // The answer to its completion was lost. With its marker, the file would pass as staged.
        (PublishOutcome::TargetExists, Some(_)) if file.upload.is_some() => {
            store.delete(&file.staged).await?
        }
        (PublishOutcome::TargetExists, None) => {
            return Err(Error::unavailable(format!("{} is being moved", file.name)));
        }
        // Users move and delete finished files, so this is no reason to stop.
        (_, None) => tracing::warn!(
            "the committed file {} is neither there nor at {}",
            file.name,
            file.staged
        ),
        (_, Some(size)) if size != file.size => tracing::warn!(
            "the committed file {} of {} bytes is gone, and one of {size} has its name",
            file.name,
            file.size
        ),
        (_, Some(_)) => {}
    }
    Ok(())
}

/// Where a committed file is.
#[derive(PartialEq)]
pub(crate) enum Presence {
    Published(u64),
    Staged,
    Missing,
}

/// A file only ever moves from its staged name to its final one, so they are tried in that order.
pub(crate) async fn locate(store: &dyn Store, staged: &str, name: &str) -> Result<Presence> {
    let is_staged = store.size(staged).await?.is_some();
    Ok(match store.size(name).await? {
        Some(size) => Presence::Published(size),
        None if is_staged => Presence::Staged,
        None => Presence::Missing,
    })
}
