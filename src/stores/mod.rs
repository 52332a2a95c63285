//! File systems and object stores behind one trait, [`Store`]. The file sink keeps its data files and
//! its ledgers in stores, and the uploads source reads from them.
//!
//! A data file is written in two steps. It is first *staged*, where readers of the table do not see
//! it, and is *published* under its final name once the ledger has committed it.
//!
//! - `location`: parses a URL, and opens the store for it. This module lists the kinds of store.
//! - `access`, `keys`: the settings with which a client reaches its server, and their declarations.
//! - `error_mapping`: changes the errors of a store, for the worker's status.
//! - `disk`, `hdfs`: stores that publish by renaming.
//! - `object`: a store over any client of the `object_store` crate, which publishes by completing a
//!   multipart upload.
//! - `s3`: the client and the errors of S3, for `object`.

mod access;
pub(crate) mod disk;
mod error_mapping;
#[cfg(feature = "hdfs")]
mod hdfs;
pub(crate) mod keys;
pub(crate) mod location;
#[cfg(feature = "s3")]
mod object;
#[cfg(feature = "s3")]
mod s3;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::access::StoreAccess;
pub(crate) use self::error_mapping::map_errors;
use crate::base::Result;

/// The suffix of a data file's staged name. An object store recognizes the markers of its uploads by
/// this suffix.
pub(crate) const STAGED: &str = ".staged";

/// The files under one URL. Paths are relative to that URL, and every call has a deadline.
///
/// A call that fails as `unavailable` may have taken effect, or may take effect later.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Fails if the server cannot give this trait's guarantees. The check may write a file, which it
    /// then deletes.
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Returns how many bytes an [`Upload`] buffers before it sends them.
    fn part_size(&self) -> usize {
        0
    }

    /// Reads a whole file. Returns `None` if the file does not exist.
    async fn read(&self, path: &str) -> Result<Option<Bytes>>;

    /// Reads at most `length` bytes, from `start` on. Returns `None` if the file does not exist.
    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>>;

    /// Returns a file's size in bytes, or `None` if the file does not exist.
    async fn size(&self, path: &str) -> Result<Option<u64>>;

    /// Returns the names in a folder. A missing folder counts as empty.
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.entries(folder).await?.into_iter().map(|entry| entry.name).collect())
    }

    /// Returns the files and folders in a folder. A missing folder counts as empty.
    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>>;

    /// Returns a file's size and its modification time in milliseconds since the epoch. Only stores
    /// that the uploads source reads from have to know the time; the others return 0 for it.
    async fn size_and_modified(&self, path: &str) -> Result<Option<(u64, i64)>> {
        Ok(self.size(path).await?.map(|size| (size, 0)))
    }

    /// Creates a small file atomically and durably, unless the name is taken. Returns whether the file
    /// was created. A crash may leave a temporary file `.NAME.SUFFIX` in the same folder.
    async fn create(&self, path: &str, content: Bytes) -> Result<bool>;

    /// Starts a new file, which is found at `path` until it is published as `name`. In an object
    /// store, `path` holds only a marker, and not the content.
    async fn stage(&self, path: &str, name: &str) -> Result<Box<dyn Upload>>;

    /// Atomically makes a finished, staged file visible as `name`. Never replaces another file.
    /// `upload` is what [`Upload::finish`] has returned.
    async fn publish(
        &self,
        staged: &str,
        name: &str,
        upload: Option<&Multipart>,
    ) -> Result<PublishOutcome>;

    /// Deletes a file or a whole folder, including staged files. A missing path is not an error.
    async fn delete(&self, path: &str) -> Result<()>;
}

impl dyn Store {
    /// Returns the path and size of each file in `folder`, and recursively in each subfolder whose
    /// path `enters` accepts.
    pub async fn walk(
        &self,
        folder: &str,
        enters: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            for FolderEntry { name, size, .. } in self.entries(&folder).await? {
                let path = if folder.is_empty() { name } else { format!("{folder}/{name}") };
                match size {
                    Some(size) => files.push((path, size)),
                    None if enters(&path) => folders.push(path),
                    None => {}
                }
            }
        }
        Ok(files)
    }
}

/// A file or a subfolder in the listing of a folder.
pub(crate) struct FolderEntry {
    pub name: String,
    /// `None` for a folder.
    pub size: Option<u64>,
    /// In milliseconds since the epoch, or 0 where [`Store::size_and_modified`] has no time either.
    pub modified_ms: i64,
}

/// The result of [`Store::publish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PublishOutcome {
    Done,
    /// A file has the final name already, and was left as it is.
    TargetExists,
    /// The staged file does not exist.
    SourceMissing,
}

/// A staged file that is being written. After any error, the file must be abandoned.
#[async_trait]
pub(crate) trait Upload: Send {
    async fn write(&mut self, chunk: Bytes) -> Result<()>;

    /// Makes the file durable. A store that cannot rename returns what it needs to publish the file.
    async fn finish(&mut self) -> Result<Option<Multipart>>;
}

/// A multipart upload whose parts are all sent, and which publishing completes. The ledger stores this.
/// The file's staged name holds only a marker that names the upload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Multipart {
    pub id: String,
    /// The store's id of each part, in order. On S3 these are ETags.
    pub parts: Vec<String>,
}

/// Returns the store at a URL, without waiting for a server.
pub(crate) type OpenStore = Arc<dyn Fn(&str) -> Result<Arc<dyn Store>> + Send + Sync>;

/// Returns a unique, hidden name in the folder of `path`, under which that file is written first.
fn temporary_name(path: &str) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folder}.{name}.{}", uuid::Uuid::new_v4().simple())
}
