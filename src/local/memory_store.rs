//! A file system in memory, behind a [`Network`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::network::Network;
use crate::component::store::{Renamed, Store, Upload};
use crate::component::{Error, Result};

type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub(crate) struct MemoryStore {
    network: Network,
    files: Arc<Mutex<Files>>,
    /// Calls fail for the paths that begin with this.
    down_under: Arc<Mutex<Option<&'static str>>>,
}

impl MemoryStore {
    pub fn new(network: Network) -> Self {
        Self { network, files: Arc::default(), down_under: Arc::default() }
    }

    #[cfg(test)]
    pub fn files(&self) -> Files {
        self.files.lock().clone()
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut Files) -> T) -> T {
        edit(&mut self.files.lock())
    }

    pub fn set_down(&self, under: &'static str, is_down: bool) {
        *self.down_under.lock() = is_down.then_some(under);
    }

    async fn call<T: Send + 'static>(
        &self,
        path: &str,
        effect: impl FnOnce(&mut Files, String) -> T + Send + 'static,
    ) -> Result<T> {
        if self.down_under.lock().is_some_and(|under| path.starts_with(under)) {
            return Err(Error::unavailable("the store is down"));
        }
        let (files, path) = (self.files.clone(), path.to_owned());
        self.network.call(async move { Ok(effect(&mut files.lock(), path)) }).await
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.call(path, |files, path| files.get(&path).cloned().map(Bytes::from)).await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.call(path, |files, path| files.get(&path).map(|file| file.len() as u64)).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.call(&format!("{folder}/"), |files, folder| {
            let inside =
                files.range(folder.clone()..).map_while(|(path, _)| path.strip_prefix(&folder));
            let names: BTreeSet<_> = inside.filter_map(|rest| rest.split('/').next()).collect();
            names.into_iter().map(str::to_owned).collect()
        })
        .await
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.call(path, move |files, path| {
            !files.contains_key(&path) && files.insert(path, content.to_vec()).is_none()
        })
        .await
    }

    async fn stage(&self, path: &str) -> Result<Box<dyn Upload>> {
        assert!(self.create(path, Bytes::new()).await?, "the staged name {path} is used twice");
        Ok(Box::new(MemoryUpload(self.clone(), path.to_owned())))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<Renamed> {
        let from = from.to_owned();
        self.call(to, move |files, to| match files.get(&from) {
            None => Renamed::SourceMissing,
            Some(_) if files.contains_key(&to) => Renamed::TargetExists,
            Some(_) => {
                let content = files.remove(&from).unwrap_or_default();
                files.insert(to, content);
                Renamed::Done
            }
        })
        .await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.call(path, |files, path| {
            let folder = format!("{path}/");
            files.retain(|other, _| *other != path && !other.starts_with(&folder));
        })
        .await
    }
}

struct MemoryUpload(MemoryStore, String);

#[async_trait]
impl Upload for MemoryUpload {
    /// Like a file system, it goes on taking writes for a file that was deleted.
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        self.0
            .call(&self.1, move |files, path| files.get_mut(&path).map(|f| f.extend(chunk)))
            .await
            .map(drop)
    }

    async fn finish(&mut self) -> Result<()> {
        self.0.call(&self.1, |_, _| ()).await
    }
}
