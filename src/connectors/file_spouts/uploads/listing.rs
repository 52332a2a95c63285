//! Lists the files that the upload spout may read, in all subfolders. Hidden, temporary and empty
//! files are left out, as are files that do not match `glob` or lack a required marker file.
//!
//! The spout lists at each poll, and when it looks for a file that was moved. A listed file is only a
//! candidate: `mod.rs` decides whether it is finished, and whether it was read before.

use std::collections::BTreeMap;

use super::Uploads;
use super::memory::FileStamp;
use crate::base::Result;

/// Suffixes that programs give to a file that they are still writing.
const UNFINISHED: [&str; 7] =
    [".tmp", ".part", ".partial", ".filepart", "._COPYING_", ".crdownload", ".inprogress"];

/// A file that may have new lines.
pub(super) struct Candidate {
    pub path: String,
    pub stamp: FileStamp,
    /// Whether a marker file declares the file finished.
    pub is_marked: bool,
}

fn is_hidden_or_temporary(name: &str) -> bool {
    name.starts_with(['.', '_'])
        || name == "lost+found"
        || UNFINISHED.iter().any(|suffix| name.ends_with(suffix))
}

impl Uploads {
    /// Returns the files that may be read, oldest first.
    pub(super) fn candidates(&mut self) -> Result<Vec<Candidate>> {
        let mut files = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let listed = self.folder.list(&folder)?;
            let times =
                BTreeMap::from_iter(listed.iter().map(|entry| (&*entry.name, entry.modified_ms)));

            for entry in listed.iter().filter(|entry| !is_hidden_or_temporary(&entry.name)) {
                let path = if folder.is_empty() {
                    entry.name.clone()
                } else {
                    format!("{folder}/{}", entry.name)
                };
                let Some(size) = entry.size else {
                    folders.push(path);
                    continue;
                };

                let marker_name =
                    self.marker.as_ref().map(|marker| format!("{}{marker}", entry.name));
                let marker_time = marker_name.and_then(|name| times.get(&*name).copied());
                let lacks_marker = self.marker.is_some() && marker_time.is_none();
                let matches = self.pattern.as_ref().is_none_or(|pattern| pattern.matches(&path));
                if size == 0 || lacks_marker || !matches {
                    continue;
                }

                // A marker that is older than the file may belong to an earlier upload of this name.
                let is_marked = marker_time.is_some_and(|time| time >= entry.modified_ms);
                let stamp = FileStamp { size, modified_ms: entry.modified_ms };
                files.push(Candidate { path, stamp, is_marked });
            }
        }

        files.sort_by(|a, b| (a.stamp.modified_ms, &a.path).cmp(&(b.stamp.modified_ms, &b.path)));
        Ok(files)
    }
}
