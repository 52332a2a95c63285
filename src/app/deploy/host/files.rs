//! File system helpers for the host platform: private folders, lock files, named pipes and atomic
//! writes. Their errors name the path.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};

use crate::base::{Error, Result};

/// Adds `path` to an I/O error.
pub(super) fn with_path<T>(path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
}

/// Creates a folder that only its owner can read, because it holds settings and logs.
fn create_private_dir(folder: &Path) -> Result<()> {
    with_path(folder, DirBuilder::new().recursive(true).mode(0o700).create(folder))
}

/// Returns the sorted names in `folder`, without hidden files. A missing folder counts as empty.
pub(super) fn list(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => with_path(folder, entries)?,
    };
    let mut names =
        Vec::from_iter(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

/// Opens a file for reading and writing. Creates it if it is missing, and never truncates it.
pub(super) fn open(path: &Path) -> Result<File> {
    create_private_dir(&path.with_file_name(""))?;
    with_path(path, File::options().read(true).write(true).create(true).truncate(false).open(path))
}

/// Locks the file at `path`. Returns `None` if another process holds the lock.
pub(super) fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => with_path(path, Err(error)),
    }
}

/// Opens a named pipe for its reader, and creates the pipe if it is missing. The pipe is opened for
/// writing too, so that reads never see the end of the file.
pub(super) fn listen_on_pipe(path: &Path) -> Result<File> {
    if !path.exists() {
        let created = rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR);
        with_path(path, created.map_err(Into::into))?;
    }
    with_path(path, File::options().read(true).write(true).open(path))
}

/// Opens a named pipe for writing. Fails at once if no process is reading it.
pub(super) fn connect_to_pipe(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let pipe = rustix::fs::open(path, flags, Mode::empty())?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
    Ok(pipe.into())
}

/// Has `fill` create a file or a folder under a temporary name, then syncs it and renames it to
/// `path`. All writes in one folder use the same temporary name, so callers must not write there
/// concurrently.
pub(super) fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<()> {
    let folder = path.with_file_name("");
    let draft = path.with_file_name(".draft");
    create_private_dir(&folder)?;
    _ = fs::remove_dir_all(&draft);
    let steps = || {
        fill(&draft)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(&folder)?.sync_all()
    };
    with_path(path, steps())
}
