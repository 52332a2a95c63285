//! A store on a local or mounted file system. `location` opens it for `file://` URLs, and local mode
//! uses it in place of the sinks' own stores.
//!
//! `create`, `publish` and an upload's `finish` sync before they return. An upload's `write` and
//! `delete` do not. A file is published by a rename that fails if the target exists.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::base::{Error, Result};
use crate::stores::{FolderEntry, Multipart, PublishOutcome, Store, Upload};

/// The time limit of each call, since a network mount may hang like any server.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// The files under a folder.
pub(crate) struct Disk {
    root: PathBuf,
}

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }
}

/// Runs `work` on a blocking thread, with a deadline. Work that misses the deadline is not cancelled,
/// and may still take effect. Errors that a person has to fix are fatal, and all others count as an
/// outage.
async fn run_blocking<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let shown = path.display().to_string();
    let work = tokio::time::timeout(CALL_TIMEOUT, tokio::task::spawn_blocking(move || work(&path)));
    let result = match work.await {
        Ok(joined) => joined.unwrap_or_else(|error| Err(io::Error::other(error))),
        Err(_) => Err(ErrorKind::TimedOut.into()),
    };
    result.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::fatal(format!("{shown}: {error}. Let this user write there, or change `url`"))
        }
        ErrorKind::NotADirectory | ErrorKind::IsADirectory | ErrorKind::InvalidFilename => {
            Error::fatal(format!("{shown}: {error}. Move what is in the way, or change `url`"))
        }
        _ => Error::unavailable(format!("{shown}: {error}")),
    })
}

/// Turns "not found" into `None`.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the directory entry of `path` durable.
fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

/// Creates a folder and its missing parents, durably.
fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if !folder.is_dir() => Err(ErrorKind::NotADirectory.into()),
        _ => sync_parent(folder),
    }
}

/// Creates a file with this content, and syncs the content.
fn write_synced(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(content)?;
    file.sync_all()
}

/// Renames a file durably, unless the target exists. Returns whether the file was renamed.
fn rename_if_free(from: &Path, to: &Path) -> io::Result<bool> {
    let renamed = match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Some network file systems lack the flag, but a hard link never replaces a file either.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
            fs::hard_link(from, to).and_then(|()| if_found(fs::remove_file(from)).map(drop))
        }
        result => result.map_err(io::Error::from),
    };
    let was_free = match renamed {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
        result => result.map(|()| true)?,
    };
    // Syncs even if the name was taken: the process that took it may have died before its own sync.
    sync_parent(to)?;
    Ok(was_free)
}

#[async_trait]
impl Store for Disk {
    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        run_blocking(self.root.join(path), |path| {
            let content = if_found(fs::read(path))?;
            // The caller must not act on a file that a power failure could still remove.
            if content.is_some() {
                sync_parent(path)?;
            }
            Ok(content.map(Bytes::from))
        })
        .await
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        run_blocking(self.root.join(path), move |path| {
            let Some(mut file) = if_found(File::open(path))? else { return Ok(None) };
            let mut part = Vec::new();
            file.seek(SeekFrom::Start(start))?;
            file.take(length as u64).read_to_end(&mut part).map(|_| Some(part.into()))
        })
        .await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        run_blocking(self.root.join(path), |path| {
            if_found(fs::metadata(path).map(|file| file.len()))
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        run_blocking(self.root.join(folder), |folder| {
            let entries = if_found(fs::read_dir(folder))?.into_iter().flatten();
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        })
        .await
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        run_blocking(self.root.join(folder), |folder| {
            let mut found = Vec::new();
            for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let metadata = if_found(fs::metadata(entry.path()))?;
                found.extend(metadata.map(|metadata| FolderEntry {
                    name,
                    size: (!metadata.is_dir()).then_some(metadata.len()),
                    modified_ms: 0,
                }));
            }
            Ok(found)
        })
        .await
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let temporary = self.root.join(crate::stores::temporary_name(path));
        run_blocking(self.root.join(path), move |path| {
            make_folder(parent(path))?;
            let written = write_synced(&temporary, &content);
            let created = written.and_then(|()| rename_if_free(&temporary, path));
            if !matches!(created, Ok(true)) {
                // If this fails, trimming the ledger deletes the temporary file later.
                drop(fs::remove_file(&temporary));
            }
            created
        })
        .await
    }

    async fn stage(&self, path: &str, _name: &str) -> Result<Box<dyn Upload>> {
        let path = self.root.join(path);
        let create = |path: &Path| make_folder(parent(path)).and_then(|()| File::create_new(path));
        let file = run_blocking(path.clone(), create).await?;
        Ok(Box::new(DiskUpload { file: Arc::new(file), path }))
    }

    async fn publish(&self, from: &str, to: &str, _: Option<&Multipart>) -> Result<PublishOutcome> {
        let from = self.root.join(from);
        run_blocking(self.root.join(to), move |to| {
            make_folder(parent(to))?;
            Ok(match if_found(rename_if_free(&from, to))? {
                Some(true) => PublishOutcome::Done,
                Some(false) => PublishOutcome::TargetExists,
                None if from.try_exists()? => {
                    return Err(io::Error::other(
                        "the target folder was deleted during the rename",
                    ));
                }
                None => PublishOutcome::SourceMissing,
            })
        })
        .await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        run_blocking(self.root.join(path), |path| {
            if_found(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
        })
        .await
        .map(drop)
    }
}

/// A staged file on disk that is being written.
struct DiskUpload {
    path: PathBuf,
    file: Arc<File>,
}

#[async_trait]
impl Upload for DiskUpload {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let file = self.file.clone();
        run_blocking(self.path.clone(), move |_| (&*file).write_all(&chunk)).await
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        let file = self.file.clone();
        run_blocking(self.path.clone(), move |path| {
            file.sync_all().and_then(|()| sync_parent(path))
        })
        .await?;
        Ok(None)
    }
}
