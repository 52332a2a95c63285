//! The log spout, which follows growing files through rotation and truncation. Each search lists the
//! files, works out which were seen before, and returns their new lines as pieces, which are runs of
//! lines. The shared `spout` calls the search at each poll, and records the pieces in its journal
//! before it emits them. A file is identified by hashes of what was read from it, since names and
//! inodes are reused.
//!
//! - `files` has the types for a file on disk and for a followed file.
//! - `identify` lists the files on disk, and matches them with the followed files.
//! - `rotation` has the rules for the names of rotated files.
//!
//! A last line without a line break is held back until its file is rotated and quiet, except in local
//! mode. Compressed files are not read, so unread lines are lost if their file is compressed or
//! deleted.

mod files;
mod identify;
mod rotation;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use self::files::{FileOnDisk, FollowedFile, LogMemory, LogRange};
use self::identify::name_of_new;
use super::line_reader::{LONGEST_LINE, LineReader};
use super::spout::FileSpout;
use super::{FilePiece, FileSource, MoreToFind, NewPieces, keys};
use crate::api::Context;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::spi::source::SpoutSpec;
use crate::topology::IntoSpout;

/// A rotated file that is unchanged for this long is finished, even if its last line has no line
/// break.
const LAST_WRITE_MS: i64 = 5_000;
/// A followed file that has been missing for this long is forgotten.
const FORGET_MS: i64 = 86_400_000;

/// Follows the log files that match a list of globs, through rotation and truncation.
///
/// Each line is a message with the header `file`. A line always has the same offset, so file sinks
/// and state behind this spout are exactly once. One worker reads the files, and another takes over
/// if that worker fails.
pub struct LogSpout(Result<Logs>);

impl LogSpout {
    /// Creates the spout from a section with `logs`. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Logs::from_section(&settings))
    }
}

/// Selects the `IntoSpout` implementation for [`LogSpout`].
pub enum FromLogs {}

impl IntoSpout<FromLogs> for LogSpout {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        // `false` is `is_remote`: local mode reads the real log files.
        FileSpout::new(self.0?, false).into_spec(name)
    }
}

/// The settings of the log spout, and its [`FileSource`].
struct Logs {
    globs: Vec<String>,
    /// Set by `start = "latest"`: the first search skips the lines that exist already.
    skips_old: bool,
    poll: Duration,
    /// The files that had no new lines at the last search. While unchanged, they are recognised
    /// without being opened.
    idle_files: BTreeMap<PathBuf, (FileOnDisk, FollowedFile)>,
}

impl Logs {
    fn from_section(section: &Section) -> Result<Self> {
        section.allow_declared(&[keys::LOGS, keys::POLL])?;
        let glob = |text: &str| {
            let folder = std::path::absolute(section.resolve(".")).unwrap_or_default();
            let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy()))
                .join(text)
                .to_string_lossy()
                .into_owned();
            glob::Pattern::new(&whole).map(|_| whole).map_err(|error| {
                format!("write a glob such as \"/var/log/app/*.log\" ({})", error.msg)
            })
        };
        Ok(Self {
            globs: section
                .list("logs", glob)?
                .ok_or_else(|| section.missing("logs", "[\"/var/log/app/*.log\"]"))?,
            skips_old: section
                .choice("start", &[("earliest", false), ("latest", true)])?
                .unwrap_or(false),
            poll: section.duration("poll")?.unwrap_or(Duration::from_millis(500)),
            idle_files: BTreeMap::new(),
        })
    }

    /// Returns the next complete lines of a file as a piece, and records them as read in
    /// `followed`. With `is_finished`, a last line without a line break is included.
    fn advance(
        &self,
        seen: &FileOnDisk,
        followed: &mut FollowedFile,
        is_finished: bool,
    ) -> io::Result<Option<FilePiece<LogRange>>> {
        let start = followed.read.min(seen.size);
        let mut bytes = seen.bytes(start, LONGEST_LINE.min(seen.size - start))?;
        if start == 0
            && encoding_rs::Encoding::for_bom(&bytes)
                .is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8)
        {
            return Err(io::Error::other("the file is UTF-16; write the log as UTF-8"));
        }
        let is_full = bytes.len() as u64 == LONGEST_LINE;
        let whole = memchr::memrchr(b'\n', &bytes).map(|last| last + 1);
        let readable = match whole {
            _ if is_finished && !is_full => bytes.len(),
            Some(end_of_lines) => end_of_lines,
            None if is_full => bytes.len(),
            None => 0,
        };
        bytes.truncate(readable);

        let read = start + bytes.len() as u64;
        let length = bytes.len();
        let (head, tail) = seen.samples(read)?;
        // The file may have been truncated and rewritten since it was recognised.
        if start == followed.read
            && start > 0
            && seen.samples(start)? != (followed.head, followed.tail)
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        *followed = FollowedFile {
            inode: seen.inode,
            read,
            head,
            tail,
            missed_since: None,
            file: followed.file.clone(),
        };
        Ok((length > 0).then(|| FilePiece {
            file: followed.file.clone(),
            span: length as i64,
            location: LogRange { start, hash: xxh3_64(&bytes) },
        }))
    }

    /// Adds a file to the search, with a piece if the file has new lines that may be read.
    fn search_file(
        &self,
        seen: &FileOnDisk,
        mut followed: FollowedFile,
        search: &mut LogSearch,
        now: i64,
        context: &Context,
    ) {
        let is_rotated = seen.path != Path::new(&followed.file);
        let is_quiet = now - seen.modified_ms > LAST_WRITE_MS;
        let is_finished = context.local_dir().is_some() || (is_rotated && is_quiet);
        // A file is not read while an older generation of the same log has a backlog.
        let is_waiting = search.backlogs.contains(&followed.file);
        let has_changed = followed.read != seen.size
            || followed.inode != seen.inode
            || followed.missed_since.is_some();

        let piece = if has_changed && !is_waiting {
            self.advance(seen, &mut followed, is_finished)
        } else {
            Ok(None)
        };
        match piece {
            Ok(Some(piece)) => {
                if piece.location.start + LONGEST_LINE < seen.size {
                    search.backlogs.insert(followed.file.clone());
                }
                search.pieces.push(piece);
            }
            Ok(None) => {
                search.idle_files.insert(seen.path.clone(), (seen.clone(), followed.clone()));
            }
            // The file was just rotated. The next search will find it under its new name.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => context.warn(format!("{:?} cannot be read: {error}", seen.path)),
        }

        if followed.read > 0 {
            search.followed.push(followed);
        }
    }
}

/// What one search has collected from the files on disk so far.
#[derive(Default)]
struct LogSearch {
    pieces: Vec<FilePiece<LogRange>>,
    /// The files of which anything has been read, in this search or before.
    followed: Vec<FollowedFile>,
    /// The next value of [`Logs::idle_files`].
    idle_files: BTreeMap<PathBuf, (FileOnDisk, FollowedFile)>,
    /// The names of the logs that have more new bytes than fit into one piece.
    backlogs: BTreeSet<String>,
}

/// Returns the record for a new file of the log `name`.
fn unread_file(name: String, seen: &FileOnDisk) -> FollowedFile {
    FollowedFile {
        file: name,
        inode: seen.inode,
        read: 0,
        head: xxh3_64(b""),
        tail: xxh3_64(b""),
        missed_since: None,
    }
}

/// Records a file's complete lines as read. Does nothing if the file is unreadable.
fn skip_existing_lines(seen: &FileOnDisk, followed: &mut FollowedFile) {
    let Ok(end) = seen.end_of_lines() else { return };
    let Ok((head, tail)) = seen.samples(end) else { return };
    followed.read = end;
    followed.head = head;
    followed.tail = tail;
}

/// Whether a file was removed, replaced or truncated after it was listed.
fn was_rotated_since_listing(seen: &FileOnDisk) -> bool {
    FileOnDisk::of(seen.path.clone(), seen.matches)
        .is_none_or(|again| again.inode != seen.inode || again.size < seen.size)
}

/// Returns the memory after a search: the `files` on disk, and the missing files that are not yet
/// forgotten. `recognized` has the indexes in `previous` of the files that were found again.
fn next_memory(
    previous: &LogMemory,
    mut files: Vec<FollowedFile>,
    recognized: &[Option<usize>],
    has_backlog: bool,
    now: i64,
) -> LogMemory {
    // Modification times come from the system's coarse clock, which lags slightly.
    let mut since = previous.since.unwrap_or(jiff::Timestamp::now().as_millisecond() - 50);
    for (index, known) in previous.files.iter().enumerate() {
        if recognized.contains(&Some(index)) {
            continue;
        }
        let missed_since = known.missed_since.unwrap_or(now);
        // Forgetting a file advances `since`, which would exclude rotated files that still wait
        // behind a backlog.
        if missed_since > now - FORGET_MS || has_backlog {
            files.push(FollowedFile { missed_since: Some(missed_since), ..known.clone() });
        } else {
            since = since.max(missed_since);
        }
    }
    LogMemory { since: Some(since), files }
}

impl FileSource for Logs {
    type Memory = LogMemory;
    type Location = LogRange;

    const VERSION: u32 = 1;

    fn poll(&self) -> Duration {
        self.poll
    }

    fn find_new_pieces(
        &mut self,
        memory: &mut LogMemory,
        context: &Context,
    ) -> Result<NewPieces<LogRange>> {
        let now = context.clock().now_ms();
        let on_disk = self.list_files(self.followed_paths(memory));
        if on_disk.is_empty() {
            context.warn(format!(
                "no file with content matches the `logs` of `{}` at present",
                context.component()
            ));
        }
        let skips_existing = self.skips_old && memory.since.is_none() && context.has_servers();
        let recognized = self.recognize(&on_disk, &memory.files);
        let mut current_paths = Vec::new();
        for (seen, index) in on_disk.iter().zip(&recognized) {
            if let Some(index) = *index {
                current_paths.push((&memory.files[index], &*seen.path));
            }
        }

        let mut search = LogSearch::default();
        for (seen, index) in on_disk.iter().zip(&recognized) {
            let mut followed = match *index {
                Some(index) => memory.files[index].clone(),
                None => match name_of_new(seen, &on_disk, &current_paths, memory) {
                    Some(name) => unread_file(name, seen),
                    None => continue,
                },
            };
            if skips_existing {
                skip_existing_lines(seen, &mut followed);
            }
            self.search_file(seen, followed, &mut search, now, context);
        }

        // A rotation during this search could make a known file look new, so the result is
        // discarded.
        if on_disk.iter().any(was_rotated_since_listing) {
            return Ok(NewPieces { pieces: Vec::new(), more: MoreToFind::Soon });
        }

        let has_backlog = !search.backlogs.is_empty();
        *memory = next_memory(memory, search.followed, &recognized, has_backlog, now);
        self.idle_files = search.idle_files;
        let more = if has_backlog { MoreToFind::Now } else { MoreToFind::Nothing };
        Ok(NewPieces { pieces: search.pieces, more })
    }

    fn open(&mut self, piece: &FilePiece<LogRange>) -> Result<Option<LineReader>> {
        let original_path = Path::new(&piece.file);
        let mut failure = None;
        // The file may be renamed again during the search, so the search runs twice.
        let elsewhere =
            (0..2).flat_map(|_| self.list_files([&*piece.file].into_iter()).into_iter().rev());
        for seen in FileOnDisk::of(original_path.to_owned(), true).into_iter().chain(elsewhere) {
            match seen.bytes(piece.location.start, piece.span as u64) {
                Ok(bytes) if xxh3_64(&bytes) == piece.location.hash => {
                    return Ok(Some(LineReader::new(Box::new(Cursor::new(bytes)))));
                }
                Err(error) if seen.path == original_path || seen.is_rotation_of(original_path) => {
                    failure = Some(error)
                }
                _ => {}
            }
        }
        match failure
            .or(fs::metadata(original_path).err())
            .filter(|error| error.kind() != io::ErrorKind::NotFound)
        {
            Some(error) => Err(Error::unavailable(format!("{original_path:?}: {error}"))),
            None => Ok(None),
        }
    }
}
