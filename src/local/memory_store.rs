//! An in-memory [`Store`], for the test driver, the simulation, and `worker.storage` in local mode. It
//! behaves like a file system with atomic renames. Each call of the `Store` trait goes through a
//! [`Network`], which may delay or lose it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::network::Network;
use crate::base::{Error, Result};
use crate::stores::{FolderEntry, Multipart, PublishOutcome, Store, Upload};

/// The content of each file, by path. A folder exists only as a prefix of paths.
type FileMap = BTreeMap<String, Vec<u8>>;

/// A handle on a set of files in memory. Clones share the files.
#[derive(Clone)]
pub(crate) struct MemoryStore {
    network: Network,
    files: Arc<Mutex<FileMap>>,
    /// The prefix that this handle adds to all paths.
    root: String,
    /// If set, calls fail for all paths with this prefix.
    down_under: Arc<Mutex<Option<&'static str>>>,
}

impl MemoryStore {
    pub fn new(network: Network) -> Self {
        Self { network, files: Arc::default(), root: String::new(), down_under: Arc::default() }
    }

    /// Returns a handle on the folder `root` of the same files, behind another network. `root` is
    /// empty, or ends in `/`.
    #[cfg(test)]
    pub fn view(&self, root: &str, network: &Network) -> Self {
        Self { root: root.to_owned(), network: network.clone(), ..self.clone() }
    }

    #[cfg(test)]
    pub fn files(&self) -> FileMap {
        self.files.lock().clone()
    }

    /// Gives direct access to the files, bypassing the network.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut FileMap) -> T) -> T {
        edit(&mut self.files.lock())
    }

    /// Makes calls for paths with the prefix `under` fail, or ends that outage.
    pub fn set_down(&self, under: &'static str, is_down: bool) {
        *self.down_under.lock() = is_down.then_some(under);
    }

    /// Runs `effect` on the files and the full path, through the network.
    async fn call<T: Send + 'static>(
        &self,
        path: &str,
        effect: impl FnOnce(&mut FileMap, String) -> T + Send + 'static,
    ) -> Result<T> {
        if self.down_under.lock().is_some_and(|under| path.starts_with(under)) {
            return Err(Error::unavailable("the store is down"));
        }
        let files = self.files.clone();
        let path = format!("{}{path}", self.root);
        self.network.call(async move { Ok(effect(&mut files.lock(), path)) }).await
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.call(path, |files, path| files.get(&path).cloned().map(Bytes::from)).await
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        let part = |whole: Bytes| whole.into_iter().skip(start as usize).take(length).collect();
        Ok(self.read(path).await?.map(part))
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.call(path, |files, path| files.get(&path).map(|file| file.len() as u64)).await
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.call(&folder, |files, folder| {
            let mut found = Vec::new();
            let mut from = folder.clone();
            while let Some((path, content)) = files.range(from..).next()
                && let Some(rest) = path.strip_prefix(&folder)
            {
                let (name, size) = rest
                    .split_once('/')
                    .map_or((rest, Some(content.len() as u64)), |(name, _)| (name, None));
                // Continue after this file, or after everything in this folder: `0` sorts right
                // after `/`.
                from = format!("{folder}{name}{}", if size.is_some() { '\0' } else { '0' });
                found.push(FolderEntry { name: name.to_owned(), size, modified_ms: 0 });
            }
            found
        })
        .await
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.call(path, move |files, path| {
            !files.contains_key(&path) && files.insert(path, content.to_vec()).is_none()
        })
        .await
    }

    async fn stage(&self, path: &str, _name: &str) -> Result<Box<dyn Upload>> {
        assert!(self.create(path, Bytes::new()).await?, "the staged name {path} is used twice");
        Ok(Box::new(MemoryUpload { store: self.clone(), path: path.to_owned() }))
    }

    async fn publish(&self, from: &str, to: &str, _: Option<&Multipart>) -> Result<PublishOutcome> {
        let from = format!("{}{from}", self.root);
        self.call(to, move |files, to| match files.get(&from) {
            None => PublishOutcome::SourceMissing,
            Some(_) if files.contains_key(&to) => PublishOutcome::TargetExists,
            Some(_) => {
                let content = files.remove(&from).unwrap_or_default();
                files.insert(to, content);
                PublishOutcome::Done
            }
        })
        .await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.call(path, |files, path| {
            files.remove(&path);
            files.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true).for_each(drop);
        })
        .await
    }
}

/// A staged file that is being written.
struct MemoryUpload {
    store: MemoryStore,
    path: String,
}

#[async_trait]
impl Upload for MemoryUpload {
    /// As on a file system, a write to a deleted file succeeds and has no effect.
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        self.store
            .call(&self.path, move |files, path| files.get_mut(&path).map(|f| f.extend(chunk)))
            .await
            .map(drop)
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        self.store.call(&self.path, |_, _| None).await
    }
}
