//! Lists the log files on disk, and works out which of them the spout already follows, although
//! rotation may have renamed, copied or truncated them. Each search (poll) of the log spout starts
//! here, and `open` lists the files to find lines that have moved.
//!
//! A file is recognised by hashes of its content together with its inode or its name. The inode alone
//! decides only while the file cannot be read. Each followed file is matched with at most one file on
//! disk. A *generation* is one of the files that have been the same log in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::files::{FileOnDisk, FollowedFile, LogMemory, SAMPLE_BYTES};
use super::{Logs, rotation};

impl Logs {
    /// Lists the files that match a glob, and the neighbours of the `known` paths that may be their
    /// rotations. The oldest file is first.
    pub(super) fn list_files<'a>(&self, known: impl Iterator<Item = &'a str>) -> Vec<FileOnDisk> {
        let matching = self
            .globs
            .iter()
            .flat_map(|pattern| glob::glob(pattern).into_iter().flatten().flatten());
        let mut paths = BTreeMap::from_iter(matching.map(|path| (path, true)));
        let stems = BTreeSet::from_iter(known.map(|file| Path::new(file).with_extension("")));
        for folder in BTreeSet::from_iter(stems.iter().filter_map(|stem| stem.parent())) {
            let stems = Vec::from_iter(
                stems
                    .iter()
                    .filter(|stem| stem.parent() == Some(folder))
                    .map(|stem| stem.to_string_lossy()),
            );
            for path in
                fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
            {
                if stems.iter().any(|stem| path.to_string_lossy().starts_with(&**stem)) {
                    paths.entry(path).or_insert(false);
                }
            }
        }
        let mut all = Vec::from_iter(
            paths.into_iter().filter_map(|(path, matches)| FileOnDisk::of(path, matches)),
        );
        // A link and its target are one file.
        all.sort_by_key(|seen| !seen.matches);
        let mut real = BTreeSet::new();
        all.retain(|seen| real.insert(fs::canonicalize(&seen.path).unwrap_or(seen.path.clone())));
        all.sort_by_key(|seen| seen.modified_ms);
        all
    }

    /// Returns the paths of the followed files that a glob still matches.
    pub(super) fn followed_paths<'a>(
        &self,
        memory: &'a LogMemory,
    ) -> impl Iterator<Item = &'a str> {
        let plain = |path: &str| PathBuf::from_iter(Path::new(path).components());
        let patterns = Vec::from_iter(
            self.globs.iter().flat_map(|glob| glob::Pattern::new(&plain(glob).to_string_lossy())),
        );
        let files = memory.files.iter().map(|known| &*known.file);
        files.filter(move |file| patterns.iter().any(|pattern| pattern.matches_path(&plain(file))))
    }

    /// Whether a file on disk has the content that was read from a followed file.
    fn is_same(&self, seen: &FileOnDisk, followed: &FollowedFile) -> bool {
        let cached = self.idle_files.get(&seen.path);
        if cached.is_some_and(|(file, known)| file == seen && known == followed) {
            return true;
        }
        if seen.size < followed.read {
            return false;
        }
        match seen.samples(followed.read) {
            Ok(samples) => samples == (followed.head, followed.tail),
            // A file that is unreadable for the moment must not be mistaken for a new file.
            Err(_) => seen.inode == followed.inode,
        }
    }

    /// Returns, for each file on disk, its index in `followed`, or `None` if the file is new. Three
    /// rules are tried in turn, from the most certain to the least.
    pub(super) fn recognize(
        &self,
        all: &[FileOnDisk],
        followed: &[FollowedFile],
    ) -> Vec<Option<usize>> {
        let by_inode = |seen: &FileOnDisk, known: &FollowedFile| {
            seen.inode == known.inode && self.is_same(seen, known)
        };
        let by_name = |seen: &FileOnDisk, known: &FollowedFile| {
            (seen.path == Path::new(&known.file) || seen.is_rotation_of(known.file.as_ref()))
                && self.is_same(seen, known)
        };
        // With `copytruncate`, the copy is shorter than what was read if lines were read between
        // the copying and the truncation.
        let as_short_copy = |seen: &FileOnDisk, known: &FollowedFile| {
            known.missed_since.is_none()
                && seen.is_rotation_of(known.file.as_ref())
                // Another log may begin with the same header.
                && (seen.matches || rotation::is_missed_generation(&seen.path, known.file.as_ref(), &[]))
                && (SAMPLE_BYTES..known.read).contains(&seen.size)
                && seen.samples(SAMPLE_BYTES).is_ok_and(|(head, _)| head == known.head)
        };
        let mut found = vec![None; all.len()];
        let mut open = Vec::from_iter(0..followed.len());
        for rule in
            [&by_inode as &dyn Fn(&FileOnDisk, &FollowedFile) -> bool, &by_name, &as_short_copy]
        {
            for (seen, found) in
                all.iter().zip(&mut found).rev().filter(|(_, found)| found.is_none())
            {
                *found = open
                    .iter()
                    .position(|&index| rule(seen, &followed[index]))
                    .map(|at| open.swap_remove(at));
            }
        }
        found
    }
}

/// Decides whether to follow a new file, and returns the path to record for it. A rotated file gets
/// the path of its live log. `recognized` holds the followed files that still exist, with their
/// current paths.
pub(super) fn name_of_new(
    seen: &FileOnDisk,
    all: &[FileOnDisk],
    recognized: &[(&FollowedFile, &Path)],
    memory: &LogMemory,
) -> Option<String> {
    // During rotation by copying, two files briefly hold the same lines.
    let is_copy_of = |other: &FileOnDisk| {
        seen.is_rotation_of(&other.path)
            && seen.size <= other.size
            && other.samples(seen.size).ok() == seen.samples(seen.size).ok()
    };
    if all.iter().any(is_copy_of) {
        return None;
    }
    // The file may have been written and rotated between two searches.
    let missed = || {
        memory.files.iter().find(|known| {
            let generations = recognized.iter().filter(|(followed, _)| followed.file == known.file);
            let generations = Vec::from_iter(generations.map(|&(_, path)| path));
            Some(seen.modified_ms) >= memory.since
                && (rotation::is_missed_generation(&seen.path, known.file.as_ref(), &generations)
                    || rotation::has_compressed_generation(&seen.path, known.file.as_ref()))
        })
    };
    if seen.matches {
        Some(seen.path.to_string_lossy().into_owned())
    } else {
        missed().map(|known| known.file.clone())
    }
}
