//! A folder of uploads, on a disk or in a store. Calls block.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use crate::base::{Error, Result};
use crate::stores::{FolderEntry, Store};

/// Paths are relative to it.
pub(super) trait Folder: Send {
    fn list(&mut self, folder: &str) -> Result<Vec<FolderEntry>>;
    /// A file's size and time of change, as `list` gives them.
    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>>;
    fn read(&mut self, path: &str) -> Result<Box<dyn Read + Send>>;
}

pub(super) fn modified_ms(about: &std::fs::Metadata) -> i64 {
    about.mtime() * 1000 + about.mtime_nsec() / 1_000_000
}

pub(super) struct OnDisk(pub PathBuf);

impl Folder for OnDisk {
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
            // A link to a folder could lead in a circle.
            let about = std::fs::metadata(entry.path()).ok().filter(|about| {
                about.is_file() || entry.file_type().is_ok_and(|own| own.is_dir())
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
                size: about.is_file().then_some(about.len()),
                modified_ms: modified_ms(&about),
            })
        };
        Ok(entries.into_iter().filter_map(listed).collect())
    }

    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>> {
        match std::fs::metadata(self.0.join(path)) {
            Ok(about) => Ok(Some((about.len(), modified_ms(&about)))),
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

pub(super) struct InStore(pub Arc<dyn Store>);

impl Folder for InStore {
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

struct Download {
    store: Arc<dyn Store>,
    runtime: Handle,
    path: String,
    fetched: u64,
    part: Bytes,
}

impl Read for Download {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        const PART: usize = 4 << 20;
        if self.part.is_empty() {
            let part = self.runtime.block_on(self.store.read_part(&self.path, self.fetched, PART));
            self.part =
                part.map_err(|error| io::Error::other(error.to_string()))?.unwrap_or_default();
            self.fetched += self.part.len() as u64;
        }
        (&mut self.part).reader().read(room)
    }
}
