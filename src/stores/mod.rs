//! How the engine sees a file system.

mod access;
pub(crate) mod disk;
#[cfg(feature = "hdfs")]
mod hdfs;
pub(crate) mod keys;
pub(crate) mod location;
#[cfg(feature = "s3")]
pub(crate) mod s3;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::access::StoreAccess;
use crate::base::Result;

/// How the name of a staged file ends. No other name does.
pub(crate) const STAGED: &str = ".staged";

/// The files under one URL. Paths are relative to it, and every call has a deadline.
///
/// A call that fails as `unavailable` may have taken effect, or may take effect later.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Fails if the server could not keep the promises below. It may write, and tidies up.
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    /// How many bytes an upload gathers before it sends them.
    fn part_size(&self) -> usize {
        0
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>>;

    /// At most `length` bytes, from `start` on.
    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>>;

    async fn size(&self, path: &str) -> Result<Option<u64>>;

    /// The names in a folder; none if it is missing.
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.entries(folder).await?.into_iter().map(|entry| entry.name).collect())
    }

    /// The same with sizes, and with times of change on a store that uploads are read from.
    async fn entries(&self, folder: &str) -> Result<Vec<Listed>>;

    /// A file's size and time of change.
    async fn stamp(&self, path: &str) -> Result<Option<(u64, i64)>> {
        Ok(self.size(path).await?.map(|size| (size, 0)))
    }

    /// Creates a small file, whole, durable and only if the name is free. Says whether it was.
    /// A crash may leave a file beside it, named with a dot and then the same name.
    async fn create(&self, path: &str, content: Bytes) -> Result<bool>;

    /// Starts a new file, which is found at `path` until it is published as `name`.
    async fn stage(&self, path: &str, name: &str) -> Result<Box<dyn Upload>>;

    /// Shows a finished file in one step, and never over another.
    async fn publish(
        &self,
        staged: &str,
        name: &str,
        upload: Option<&Multipart>,
    ) -> Result<Published>;

    /// Deletes a file or a whole folder, if it is there, with all that is staged in it.
    async fn delete(&self, path: &str) -> Result<()>;
}

impl dyn Store {
    /// The paths and sizes of the files in a folder and, where `enters` agrees to a path, below it.
    pub async fn walk(
        &self,
        folder: &str,
        enters: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            for Listed { name, size, .. } in self.entries(&folder).await? {
                let path = if folder.is_empty() { name } else { format!("{folder}/{name}") };
                match size {
                    Some(size) => files.push((path, size)),
                    None => folders.extend(Some(path).filter(|path| enters(path))),
                }
            }
        }
        Ok(files)
    }
}

pub(crate) struct Listed {
    pub name: String,
    /// A folder has none.
    pub size: Option<u64>,
    pub modified_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Published {
    Done,
    TargetExists,
    SourceMissing,
}

/// A file that is being written. It is worthless after any error.
#[async_trait]
pub(crate) trait Upload: Send {
    async fn write(&mut self, chunk: Bytes) -> Result<()>;

    /// Makes it durable. A store that cannot rename gives what it needs to publish it.
    async fn finish(&mut self) -> Result<Option<Multipart>>;
}

/// An upload that lacks only its completion. The staged name then holds a marker, not the bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Multipart {
    pub id: String,
    pub parts: Vec<String>,
}

/// Gives the store at a URL, without waiting for a server.
pub(crate) type OpenStore = Arc<dyn Fn(&str) -> Result<Arc<dyn Store>> + Send + Sync>;

/// A hidden name beside `path`, never used before, under which to write it.
fn draft_of(path: &str) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folder}.{name}.{}", uuid::Uuid::new_v4().simple())
}
