//! The [`UploadFolder`] trait, through which the upload spout lists and reads files, with its
//! implementations for a local disk and for a `Store`. `ftp` and `sftp` have the other two.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use crate::base::{Error, Result};
use crate::connectors::file_spouts::modified_ms;
use crate::stores::{FolderEntry, Store};

/// A folder of uploads. Paths are relative to the folder, and all methods block, so the spout calls
/// them on tokio's blocking threads. No method changes or deletes a file.
pub(super) trait UploadFolder: Send {
    /// Has the worker's status name `spout` if the folder's server stops answering. A store has a
    /// watch of its own.
    fn watch_server(&mut self, _spout: &str) {}

    fn list(&mut self, folder: &str) -> Result<Vec<FolderEntry>>;
    /// Returns a file's size and modification time in milliseconds, or `None` if the file is
    /// missing.
    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>>;
    fn read(&mut self, path: &str) -> Result<Box<dyn Read + Send>>;
}

/// A folder on a local disk.
pub(super) struct DiskFolder(pub PathBuf);

impl UploadFolder for DiskFolder {
    fn list(&mut self, folder: &str) -> Result<Vec<FolderEntry>> {
        let path = self.0.join(folder);
        let entries =
            match std::fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.is_empty() => {
                    Vec::new()
                }
                entries => entries
                    .map_err(|error| Error::unavailable(format!("{}: {error}", path.display())))?,
            };
        let listed = |entry: std::fs::DirEntry| {
            // Links to folders are skipped, since they could form a cycle.
            let metadata = std::fs::metadata(entry.path()).ok().filter(|metadata| {
                metadata.is_file() || entry.file_type().is_ok_and(|file_type| file_type.is_dir())
            })?;
            let name = entry
                .file_name()
                .into_string()
                .inspect_err(|name| {
                    tracing::debug!("{name:?} is not read, since its name is not UTF-8")
                })
                .ok()?;
            Some(FolderEntry {
                name,
                size: metadata.is_file().then_some(metadata.len()),
                modified_ms: modified_ms(&metadata),
            })
        };
        Ok(entries.into_iter().filter_map(listed).collect())
    }

    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>> {
        match std::fs::metadata(self.0.join(path)) {
            Ok(metadata) => Ok(Some((metadata.len(), modified_ms(&metadata)))),
            // If the whole folder is missing, the listing fails, so that is an outage and not a
            // deleted file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.list("").map(|_| None),
            Err(error) => {
                Err(Error::unavailable(format!("{}: {error}", self.0.join(path).display())))
            }
        }
    }

    fn read(&mut self, path: &str) -> Result<Box<dyn Read + Send>> {
        let path = self.0.join(path);
        Ok(Box::new(
            std::fs::File::open(&path)
                .map_err(|error| Error::unavailable(format!("{}: {error}", path.display())))?,
        ))
    }
}

/// A folder in HDFS or an object store.
pub(super) struct StoreFolder(pub Arc<dyn Store>);

impl UploadFolder for StoreFolder {
    fn list(&mut self, folder: &str) -> Result<Vec<FolderEntry>> {
        Handle::try_current()?.block_on(self.0.entries(folder))
    }

    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>> {
        Handle::try_current()?.block_on(self.0.size_and_modified(path))
    }

    fn read(&mut self, path: &str) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Download {
            store: self.0.clone(),
            runtime: Handle::try_current()?,
            path: path.to_owned(),
            fetched: 0,
            part: Bytes::new(),
        }))
    }
}

/// Reads a file of a store in ranges of 4 MiB.
struct Download {
    store: Arc<dyn Store>,
    runtime: Handle,
    path: String,
    fetched: u64,
    part: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const PART: usize = 4 << 20;
        if self.part.is_empty() {
            let part = self.runtime.block_on(self.store.read_part(&self.path, self.fetched, PART));
            self.part =
                part.map_err(|error| io::Error::other(error.to_string()))?.unwrap_or_default();
            self.fetched += self.part.len() as u64;
        }
        (&mut self.part).reader().read(buffer)
    }
}
