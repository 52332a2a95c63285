//! Manages the output folder of local mode. Each run deletes the output of the run before it. A marker
//! file lists what local mode wrote, and a run refuses to start if `files`, `tables` or another output
//! holds anything else. The exception is a run that was killed: it leaves no list, so all that is in
//! the outputs counts as its own. The rest of the folder is never touched.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result};
use crate::connectors::local_output::SENT;

pub(super) const FILES: &str = "files";
pub(super) const DEAD_LETTERS: &str = crate::connectors::envelope::LOCAL_DEAD_LETTERS;
const TABLES: &str = "tables";
/// Files that file managers leave in any folder that they show. They may be deleted.
const FILE_MANAGER_FILES: [&str; 3] = [".DS_Store", ".directory", "Thumbs.db"];
/// Marks the outputs in a folder as written by local mode. It is empty during a run, and lists the
/// output files afterwards.
const MARKER: &str = ".rainband-local";

/// Returns those of local mode's output files and folders that exist in `out`.
fn outputs(out: &Path) -> impl Iterator<Item = PathBuf> {
    let all = [FILES, TABLES, SENT, DEAD_LETTERS].map(|name| out.join(name));
    all.into_iter().filter(|path| path.symlink_metadata().is_ok())
}

/// Returns the paths of all files in the outputs, relative to `out`.
fn files(out: &Path) -> io::Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    let mut unseen = Vec::from_iter(outputs(out));
    while let Some(path) = unseen.pop() {
        if path.symlink_metadata()?.is_dir() {
            unseen.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
        } else if !FILE_MANAGER_FILES.iter().any(|name| path.ends_with(name)) {
            files.insert(path.strip_prefix(out).unwrap_or(&path).to_string_lossy().into_owned());
        }
    }
    Ok(files)
}

/// Returns a path in the outputs that local mode did not write, if there is one.
fn foreign(out: &Path) -> io::Result<Option<PathBuf>> {
    let Ok(marker) = fs::read(out.join(MARKER)) else { return Ok(outputs(out).next()) };
    // A run that was killed has left the marker empty, and all outputs count as its own.
    let Ok(own) = serde_json::from_slice::<BTreeSet<String>>(&marker) else { return Ok(None) };
    Ok(files(out)?.difference(&own).next().map(|file| out.join(file)))
}

/// Deletes the outputs of an earlier run. Fails if they contain anything that local mode did not
/// write.
pub(super) fn prepare(out: &Path) -> Result<()> {
    let failed = |error| {
        Error::fatal(format!("{}: {error}; choose another folder with --out", out.display()))
    };
    if let Some(path) = foreign(out).map_err(failed)? {
        return Err(Error::settings(format!(
            "{} is not from local mode, and would be overwritten; move it, or choose another folder with --out",
            path.display()
        )));
    }
    let clear = || -> io::Result<()> {
        for path in outputs(out) {
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
        fs::create_dir_all(out)?;
        fs::write(out.join(MARKER), "")
    };
    clear().map_err(failed)
}

/// Writes the list of output files into the marker, at the end of a run.
pub(crate) fn list_own_files(out: &Path) -> Result<()> {
    let list = || fs::write(out.join(MARKER), serde_json::to_vec(&files(out)?)?);
    list().map_err(|error| Error::fatal(format!("{}: {error}", out.display())))
}
