//! Wraps a store so that each of its errors passes through a function. `location::open` marks errors
//! with their store in this way, so that the worker's status can name the component that an outage
//! delays. The file sink uses it to hide folder names that come from records.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::{FolderEntry, Multipart, PublishOutcome, Store, Upload};
use crate::base::{Error, Result};

/// Gets the path that a call was about, and the call's error. For a file that is staged or
/// published, the path is its final name.
type MapError = Arc<dyn Fn(&str, Error) -> Error + Send + Sync>;

/// Returns `inner` with `map` applied to its errors, and to those of its uploads.
pub(crate) fn map_errors(
    inner: Arc<dyn Store>,
    map: impl Fn(&str, Error) -> Error + Send + Sync + 'static,
) -> Arc<dyn Store> {
    Arc::new(ErrorMappingStore { inner, map: Arc::new(map) })
}

struct ErrorMappingStore {
    inner: Arc<dyn Store>,
    map: MapError,
}

struct ErrorMappingUpload {
    inner: Box<dyn Upload>,
    /// The file's final name.
    name: String,
    map: MapError,
}

impl ErrorMappingStore {
    fn mapped<T>(&self, path: &str, result: Result<T>) -> Result<T> {
        result.map_err(|error| (self.map)(path, error))
    }
}

#[async_trait]
impl Store for ErrorMappingStore {
    async fn check(&self) -> Result<()> {
        self.mapped("", self.inner.check().await)
    }

    fn part_size(&self) -> usize {
        self.inner.part_size()
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.mapped(path, self.inner.read(path).await)
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        self.mapped(path, self.inner.read_part(path, start, length).await)
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.mapped(path, self.inner.size(path).await)
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.mapped(folder, self.inner.list(folder).await)
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        self.mapped(folder, self.inner.entries(folder).await)
    }

    async fn size_and_modified(&self, path: &str) -> Result<Option<(u64, i64)>> {
        self.mapped(path, self.inner.size_and_modified(path).await)
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.mapped(path, self.inner.create(path, content).await)
    }

    async fn stage(&self, path: &str, name: &str) -> Result<Box<dyn Upload>> {
        let inner = self.mapped(name, self.inner.stage(path, name).await)?;
        Ok(Box::new(ErrorMappingUpload { inner, name: name.to_owned(), map: self.map.clone() }))
    }

    async fn publish(
        &self,
        staged: &str,
        name: &str,
        upload: Option<&Multipart>,
    ) -> Result<PublishOutcome> {
        self.mapped(name, self.inner.publish(staged, name, upload).await)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.mapped(path, self.inner.delete(path).await)
    }
}

#[async_trait]
impl Upload for ErrorMappingUpload {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let written = self.inner.write(chunk).await;
        written.map_err(|error| (self.map)(&self.name, error))
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        let finished = self.inner.finish().await;
        finished.map_err(|error| (self.map)(&self.name, error))
    }
}
