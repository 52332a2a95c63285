//! Manages `worker.state_dir`, where stateful bolts and dedup cache what outgrows their memory.
//!
//! Each cache has a folder `NAME/SLOT` in the directory. Workers on one host share the directory,
//! so a worker takes the first slot whose lock file is free. A slot is just a number, from 0. The
//! folders are only caches of the changelogs, so losing them loses no data.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::base::Error;

const LOCK: &str = "rainband.lock";
/// A cache is deleted if no worker holds it and it has not changed for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// A worker's state directory. Nothing is created on disk until the first cache needs a folder.
pub(crate) enum StateDir {
    /// The configured path.
    At(PathBuf),
    /// A temporary directory, for local mode and tests, which must leave nothing behind, and for a
    /// worker with no `state_dir` and no writable home folder.
    Temporary(Mutex<Option<Arc<TempDir>>>),
}

/// A cache's folder. No other worker uses the folder until this value is dropped.
pub(crate) struct CacheFolder {
    pub path: PathBuf,
    _lock: File,
    _temporary_root: Option<Arc<TempDir>>,
}

impl StateDir {
    pub fn new(path: Option<PathBuf>) -> Self {
        path.map_or_else(|| Self::Temporary(Mutex::default()), Self::At)
    }

    /// Locks the first free slot of the cache `name`. The folder keeps whatever an earlier worker
    /// left in it.
    pub fn take(&self, name: &str) -> io::Result<CacheFolder> {
        let (root, temporary_root) = match self {
            Self::At(path) => (path.clone(), None),
            Self::Temporary(existing) => {
                let mut existing = existing.lock();
                let root = match &*existing {
                    Some(root) => root.clone(),
                    None => Arc::new(TempDir::new()?),
                };
                *existing = Some(root.clone());
                (root.path().to_owned(), Some(root))
            }
        };

        let mut slot = 0;
        loop {
            let path = root.join(name).join(slot.to_string());
            // The folder is private, because state holds users' data.
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            if let Some(lock) = try_lock(&path)? {
                return Ok(CacheFolder { path, _lock: lock, _temporary_root: temporary_root });
            }
            slot += 1;
        }
    }

    /// Whether an earlier worker may have left a cache of this name.
    pub fn has(&self, name: &str) -> bool {
        matches!(self, Self::At(root) if root.join(name).exists())
    }

    /// Deletes abandoned caches, such as those of partitions that have moved to other hosts. Errors
    /// are ignored, because they only leave a cache in place.
    pub fn delete_abandoned(&self) {
        let Self::At(root) = self else { return };
        let folders_in = |path: &Path| {
            fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        for cache in folders_in(root) {
            for slot in folders_in(&cache).filter(|slot| slot.join(LOCK).exists()) {
                let changed = fs::metadata(&slot).and_then(|metadata| metadata.modified());
                if changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
                    && let Ok(Some(_lock)) = try_lock(&slot)
                {
                    // Removing the cache's own folder fails while it has other slots.
                    _ = fs::remove_dir_all(&slot).and_then(|()| fs::remove_dir(&cache));
                }
            }
        }
    }

    /// Converts a failed write into an `unavailable` error, so that the partition waits and
    /// retries.
    pub fn write_error(&self, error: &io::Error) -> Error {
        let folder = match self {
            Self::At(path) => path.clone(),
            Self::Temporary(_) => std::env::temp_dir(),
        };
        let folder = folder.display();
        Error::unavailable(if is_full(error) {
            format!("the disk of {folder} is full. Free space, or set another `worker.state_dir`")
        } else {
            format!("state cannot be written to {folder}: {error}. Check `worker.state_dir`")
        })
    }
}

impl CacheFolder {
    /// Deletes the folder's contents, except the lock file and the names that `is_needed` accepts.
    pub fn clear(&self, is_needed: impl Fn(&str) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|name| name == LOCK || is_needed(name)) {
                continue;
            }
            match entry.file_type()?.is_dir() {
                true => fs::remove_dir_all(entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    }
}

/// Whether the error means that the disk or a quota is full.
pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Locks a folder. Returns `None` if the lock is already held.
fn try_lock(folder: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(folder.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[test]
fn workers_get_slots_of_their_own_and_only_old_free_caches_are_deleted() {
    let root = TempDir::new().unwrap();
    let directory = StateDir::new(Some(root.path().to_owned()));
    let held = directory.take("a").unwrap();
    let old = directory.take("a").unwrap().path;
    let recent = directory.take("b").unwrap().path;
    let foreign = root.path().join("photos/2030");
    fs::create_dir_all(&foreign).unwrap();
    assert_ne!(held.path, old);
    for path in [&held.path, &old, &foreign] {
        File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    directory.delete_abandoned();
    assert_eq!(
        [&held.path, &old, &recent, &foreign].map(|p| p.exists()),
        [true, false, true, true]
    );
}
