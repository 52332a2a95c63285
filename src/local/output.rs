//! The output folder of local mode.

use std::fs;
use std::io;
use std::path::Path;

use crate::component::{Error, Result};
use crate::connectors::outbox::SENT;

pub(super) const FILES: &str = "files";
pub(super) const DEAD_LETTERS: &str = crate::connectors::own::dead_letters::LOCAL_FILE;
const TABLES: &str = "tables";
/// Says that the outputs in this folder are local mode's own.
const MARKER: &str = ".rainband-local";

/// Deletes the outputs of an earlier run, and nothing that anyone else put there.
pub(super) fn prepare(out: &Path) -> Result<()> {
    let outputs = [FILES, TABLES, SENT, DEAD_LETTERS].map(|name| out.join(name));
    let mut present = outputs.iter().filter(|path| path.symlink_metadata().is_ok()).peekable();
    if let Some(path) = present.peek().filter(|_| !out.join(MARKER).exists()) {
        return Err(Error::settings(format!(
            "{} is not from local mode, and would be overwritten; choose another folder with --out",
            path.display()
        )));
    }
    let clear = || -> io::Result<()> {
        for path in present {
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
        fs::create_dir_all(out)?;
        fs::write(out.join(MARKER), "")
    };
    clear().map_err(|error| {
        Error::fatal(format!("{}: {error}; choose another folder with --out", out.display()))
    })
}
