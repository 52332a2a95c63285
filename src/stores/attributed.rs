//! Marks every error of a store with the store's [`ClientId`]. The worker's status can then name the
//! component that an outage delays, whichever task has met the error. `location::open` wraps each
//! store in this way.

use async_trait::async_trait;
use bytes::Bytes;

use super::{FolderEntry, Multipart, PublishOutcome, Store, Upload};
use crate::base::Result;
use crate::base::server_watch::ClientId;

/// A store, or an upload to it, whose errors are marked with `client`.
pub(super) struct Attributed<T> {
    pub inner: T,
    pub client: ClientId,
}

impl<T> Attributed<T> {
    fn mark<R>(&self, result: Result<R>) -> Result<R> {
        result.map_err(|error| error.of_client(&self.client))
    }
}

#[async_trait]
impl Store for Attributed<Box<dyn Store>> {
    async fn check(&self) -> Result<()> {
        self.mark(self.inner.check().await)
    }

    fn part_size(&self) -> usize {
        self.inner.part_size()
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.mark(self.inner.read(path).await)
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        self.mark(self.inner.read_part(path, start, length).await)
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.mark(self.inner.size(path).await)
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.mark(self.inner.list(folder).await)
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        self.mark(self.inner.entries(folder).await)
    }

    async fn size_and_modified(&self, path: &str) -> Result<Option<(u64, i64)>> {
        self.mark(self.inner.size_and_modified(path).await)
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.mark(self.inner.create(path, content).await)
    }

    async fn stage(&self, path: &str, name: &str) -> Result<Box<dyn Upload>> {
        let inner = self.mark(self.inner.stage(path, name).await)?;
        Ok(Box::new(Attributed { inner, client: self.client.clone() }))
    }

    async fn publish(
        &self,
        staged: &str,
        name: &str,
        upload: Option<&Multipart>,
    ) -> Result<PublishOutcome> {
        self.mark(self.inner.publish(staged, name, upload).await)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.mark(self.inner.delete(path).await)
    }
}

#[async_trait]
impl Upload for Attributed<Box<dyn Upload>> {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let written = self.inner.write(chunk).await;
        self.mark(written)
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        let finished = self.inner.finish().await;
        self.mark(finished)
    }
}
