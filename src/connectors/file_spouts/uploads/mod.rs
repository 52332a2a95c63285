//! The upload spout, which reads files from a folder once they are finished. With the `marker`
//! setting, a file is read only once its marker file exists. Without it, a file is read once it has
//! not changed for the `quiet` time.
//!
//! A file is identified by its path and its lines, so the lines of a file that grows or is moved are
//! not emitted twice. A file that is replaced with other content is read from its start.
//!
//! - `settings` reads the section, and chooses the kind of folder.
//! - `folder`, `ftp` and `sftp` access the files. `remote` is what the last two share.
//! - `listing` finds the files that may be read.
//! - `memory` is what the journal stores about each file.
//! - `progress` works out which lines of a file are new.
//!
//! If a quiet file looks cut off, its end is held back until the file has been unchanged
//! for `STALL_LIMIT_IN_QUIET_TIMES` times as long. The shared `spout` calls the search in this file
//! at each poll, and records the pieces (runs of lines) in its journal before it emits them.

mod folder;
#[cfg(feature = "ftp")]
mod ftp;
mod listing;
mod memory;
mod progress;
mod remote;
mod settings;
#[cfg(feature = "sftp")]
mod sftp;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;

use self::folder::UploadFolder;
use self::listing::Candidate;
use self::memory::{
    FileStamp, MemoryEntry, UploadMemory, UploadRange, UploadRecord, forget_missing, path_key,
    recall, stamp_key,
};
use self::progress::{UploadScan, begins_with, longest_prefix};
use super::line_reader::LineReader;
use super::spout::{FileSpout, give_up};
use super::{FilePiece, FileSource, MoreToFind, NewPieces};
use crate::api::Context;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::spi::source::SpoutSpec;
use crate::topology::IntoSpout;

/// A file that looks unfinished is accepted as it is after this many times the `quiet` time.
const STALL_LIMIT_IN_QUIET_TIMES: i64 = 20;
/// One search, and so one journal page, ends after this many bytes or [`FILES_IN_A_PAGE`] files.
const BYTES_IN_A_PAGE: u64 = 256 << 20;
const FILES_IN_A_PAGE: usize = 1000;

/// Reads each line of the files in a folder once, when the file is finished. The folder can be on a
/// disk, HDFS, S3, FTP or SFTP.
///
/// Each line is a message with the header `file`. A line always has the same offset, so file sinks
/// and state behind this spout are exactly once. One worker reads the folder, and another takes
/// over if that worker fails.
pub struct UploadSpout(Result<Uploads>);

impl UploadSpout {
    /// Creates the spout from a section with `uploads`. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Uploads::from_section(&settings))
    }
}

/// Selects the `IntoSpout` implementation for [`UploadSpout`].
pub enum FromUploads {}

impl IntoSpout<FromUploads> for UploadSpout {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        let mut uploads = self.0?;
        uploads.folder.watch_server(name);
        let is_remote = uploads.is_remote;
        FileSpout::new(uploads, is_remote).into_spec(name)
    }
}

/// The settings of the upload spout, and its [`FileSource`].
struct Uploads {
    folder: Box<dyn UploadFolder>,
    is_remote: bool,
    pattern: Option<glob::Pattern>,
    /// The suffix of the marker file that declares a file finished, such as `.done`.
    marker: Option<String>,
    /// How long a file must be unchanged before it is read.
    quiet: Duration,
    poll: Duration,
    /// For each unread file, when it was first seen with its current size and modification time.
    waiting: BTreeMap<(String, FileStamp), i64>,
}

impl Uploads {
    /// Opens the given lines of the first `size` bytes of a file.
    fn open_lines(
        &mut self,
        path: &str,
        size: u64,
        lines: std::ops::Range<u64>,
    ) -> Result<LineReader> {
        Ok(LineReader::of_lines(
            Box::new(CheckedDownload(self.folder.read(path)?.take(size))),
            lines,
        ))
    }

    /// If a new path is a file that was moved, returns what is known about it under its old path. A
    /// moved file has the stamp of a missing file, or begins with the lines of a file that went
    /// missing at about the time when the new path appeared.
    fn find_origin(
        &mut self,
        file: &str,
        stamp: FileStamp,
        appeared_ms: i64,
        missing: &BTreeMap<FileStamp, UploadRecord>,
    ) -> Result<Option<UploadRecord>> {
        if let Some(unchanged) = missing.get(&stamp) {
            return Ok(Some(*unchanged));
        }
        let since = appeared_ms - (self.quiet + self.poll).as_millis() as i64;
        let recent = missing.values().filter(|upload| upload.missed_since >= Some(since));
        let by_lines =
            BTreeMap::from_iter(recent.map(|upload| (upload.progress.whole_lines(), *upload)));
        if by_lines.is_empty() {
            return Ok(None);
        }
        let prefixes = by_lines.keys().copied().collect();
        let found = longest_prefix(self.open_lines(file, stamp.size, 0..u64::MAX)?, &prefixes);
        let found = found.map_err(|error| Error::unavailable(format!("{file:?}: {error}")))?;
        Ok(found.map(|prefix| UploadRecord { missed_since: None, ..by_lines[&prefix] }))
    }

    /// Scans a file, and returns its updated record and a piece with its new lines, if any.
    /// `before` is the previous record. If `stalled_since` is `None`, the file counts as finished
    /// even if it looks unfinished.
    fn advance(
        &mut self,
        file: &str,
        stamp: FileStamp,
        before: Option<UploadRecord>,
        stalled_since: Option<i64>,
        context: &Context,
    ) -> Result<(UploadRecord, Option<FilePiece<UploadRange>>)> {
        let progress_before = before.map(|upload| upload.progress).unwrap_or_default();
        let scan =
            UploadScan::of(self.open_lines(file, stamp.size, 0..u64::MAX)?, &progress_before);
        let scan = scan.map_err(|error| Error::unavailable(format!("{file:?}: {error}")))?;
        let stalled_since = stalled_since.filter(|_| scan.looks_unfinished(&progress_before));
        match (&scan.damage, stalled_since) {
            (_, Some(_)) => {
                tracing::info!(
                    "{file:?} looks unfinished, so its end is held back until the upload continues"
                )
            }
            (Some(error), None) => give_up(context, file, &format!("the file is damaged: {error}")),
            (None, None) => {}
        }
        let mut upload =
            UploadRecord { stamp, progress: progress_before, stalled_since, missed_since: None };
        let Some(progress) = scan.progress(&progress_before, stalled_since.is_none()) else {
            return Ok((upload, None));
        };
        upload.progress = progress;
        // If a deleted file reappears with the same lines, it is a new upload, such as a daily
        // export.
        let is_repeated = before
            .is_some_and(|before| before.missed_since.is_some() && before.stamp != stamp)
            && progress.read == progress_before.read;
        let first = scan.known_lines.filter(|_| !is_repeated).unwrap_or(0);
        let location = UploadRange { stamp, lines: Some((first, progress.read)) };
        let span = progress.read.lines.saturating_sub(first) as i64;
        Ok((upload, (span > 0).then(|| FilePiece { file: file.to_owned(), span, location })))
    }
}

/// Returns the records of the files that may have been moved, by their stamps: the files that are
/// missing, and the files whose path has another stamp, since a new file may have taken that path.
fn missing_uploads(
    memory: &UploadMemory,
    candidates: &[Candidate],
) -> BTreeMap<FileStamp, UploadRecord> {
    let mut missing = BTreeMap::new();
    for entry in memory.values() {
        if let MemoryEntry::Upload(upload) = entry
            && upload.missed_since.is_some()
        {
            missing.insert(upload.stamp, *upload);
        }
    }
    for candidate in candidates {
        if let Some(upload) = recall(memory, &candidate.path)
            && upload.stamp != candidate.stamp
        {
            missing.insert(upload.stamp, upload);
        }
    }
    missing
}

impl FileSource for Uploads {
    type Memory = UploadMemory;
    type Location = UploadRange;

    const VERSION: u32 = 2;

    fn poll(&self) -> Duration {
        self.poll
    }

    fn find_new_pieces(
        &mut self,
        memory: &mut UploadMemory,
        context: &Context,
    ) -> Result<NewPieces<UploadRange>> {
        let candidates = self.candidates()?;
        let now = context.clock().now_ms();
        let quiet_ms =
            if context.local_dir().is_some() { 0 } else { self.quiet.as_millis() as i64 };
        let keys = candidates
            .iter()
            .flat_map(|file| [path_key(&file.path), stamp_key(&file.path, file.stamp)]);
        forget_missing(memory, &keys.collect(), now);
        let missing = missing_uploads(memory, &candidates);

        let mut found = NewPieces { pieces: Vec::new(), more: MoreToFind::Nothing };
        let mut waiting = BTreeMap::new();
        let mut bytes_read = 0;
        for Candidate { path: file, stamp, is_marked } in candidates {
            let recorded = recall(memory, &file);
            let unchanged = recorded.filter(|upload| upload.stamp == stamp);
            let was_read_in_format_1 = memory.contains_key(&stamp_key(&file, stamp));
            // The server's clock may be wrong, so the quiet time is measured by this worker's
            // clock.
            let stalled_since = unchanged.and_then(|upload| upload.stalled_since);
            let waiting_since = self.waiting.get(&(file.clone(), stamp)).copied();
            let since = stalled_since.or(waiting_since).unwrap_or(now);
            let unchanged_ms = now - since;
            let is_finished = is_marked
                || was_read_in_format_1
                || unchanged_ms >= STALL_LIMIT_IN_QUIET_TIMES * quiet_ms;

            // An unchanged file is scanned again only to release an end that was held back.
            let releases_end = stalled_since.is_some() && is_finished;
            if let Some(upload) = unchanged
                && !releases_end
            {
                let present = UploadRecord { missed_since: None, ..upload };
                memory.insert(path_key(&file), MemoryEntry::Upload(present));
                continue;
            }

            waiting.insert((file.clone(), stamp), since);
            let is_page_full =
                found.pieces.len() >= FILES_IN_A_PAGE || bytes_read >= BYTES_IN_A_PAGE;
            if is_page_full {
                found.more = MoreToFind::Now;
                continue;
            }
            if !is_finished && unchanged_ms < quiet_ms {
                if found.more == MoreToFind::Nothing {
                    found.more = MoreToFind::Soon;
                }
                continue;
            }

            let before = match recorded {
                Some(recorded) => Ok(Some(recorded)),
                None => self.find_origin(&file, stamp, since, &missing),
            };
            let unfinished_since = (!is_finished).then_some(since);
            let advanced = before
                .and_then(|before| self.advance(&file, stamp, before, unfinished_since, context));
            let (upload, piece) = match advanced {
                Ok(advanced) => advanced,
                // An unreadable file does not hold back the pieces found before it.
                Err(_) if !found.pieces.is_empty() => break,
                Err(error) => return Err(error),
            };
            memory.remove(&stamp_key(&file, stamp));
            memory.insert(path_key(&file), MemoryEntry::Upload(upload));
            if !was_read_in_format_1 {
                found.pieces.extend(piece);
            }
            bytes_read += stamp.size;
        }
        self.waiting = waiting;

        // `--until-end` must not end while a file's last line is held back.
        if found.more == MoreToFind::Nothing && memory.values().any(MemoryEntry::is_stalled) {
            found.more = MoreToFind::Soon;
        }
        Ok(found)
    }

    fn open(
        &mut self,
        FilePiece { file, location, .. }: &FilePiece<UploadRange>,
    ) -> Result<Option<LineReader>> {
        let FileStamp { size, modified_ms } = location.stamp;
        let (file, (size_now, modified_now)) = match self.folder.stamp(file)? {
            Some(stamp) => (file.clone(), stamp),
            // The file may have been moved. Its lines are not emitted again under the new path, so
            // they must be read from there.
            None => {
                match self.candidates()?.into_iter().find(|other| other.stamp == location.stamp) {
                    Some(moved) if location.lines.is_some() => (moved.path, (size, i64::MIN)),
                    _ => return Ok(None),
                }
            }
        };
        // S3 reports milliseconds in a listing, but only seconds for a single object.
        let is_unchanged =
            size_now == size && [modified_ms, modified_ms / 1000 * 1000].contains(&modified_now);
        let Some((first, through)) = location.lines else {
            return is_unchanged.then(|| self.open_lines(&file, size, 0..u64::MAX)).transpose();
        };
        let size = size.min(size_now);
        let still_has_lines = is_unchanged
            || begins_with(self.open_lines(&file, size, 0..through.lines)?, through)
                .map_err(|error| Error::unavailable(format!("{file:?}: {error}")))?;
        still_has_lines.then(|| self.open_lines(&file, size, first..through.lines)).transpose()
    }
}

/// Reads a download of known length. A download that fails or ends early becomes an error that is
/// retried, so it is never mistaken for the end of the file or for corrupt content.
struct CheckedDownload(io::Take<Box<dyn Read + Send>>);

impl Read for CheckedDownload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Ok(0) if !buffer.is_empty() && self.0.limit() > 0 => {
                Err(io::Error::other("the download ended before the end of the file"))
            }
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                Err(io::Error::other(error))
            }
            result => result,
        }
    }
}

#[test]
fn a_journal_page_of_format_2_opens_whole() {
    super::journal::check_fixture::<Uploads>("upload-journal-2.json");
}
