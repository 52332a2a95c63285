//! Reads files once they are finished. An upload is known by its path and its lines.

use super::cutter::Cutter;
use super::folder::{Folder, InStore, OnDisk};
use super::keys;
use super::remote::Remote;
use super::spout::{Lines, give_up};
use super::upload_progress::{Prefix, Progress, Scan, begins_with, longest_prefix};
use super::{FileSource, Found, Piece, Rest};
use crate::api::Context;
use crate::base::{Error, Result};
use crate::config::keys::Keys;
use crate::config::{Section, units};
use crate::spi::source::SpoutSpec;
use crate::stores::StoreAccess;
use crate::stores::location::Location;
use crate::topology::IntoSpout;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

/// How programs end the name of a file that they are still writing.
const UNFINISHED: [&str; 7] =
    [".tmp", ".part", ".partial", ".filepart", "._COPYING_", ".crdownload", ".inprogress"];
/// A file that looks unfinished waits for so many times `quiet` before its end is taken as it is.
const QUIETS_OF_A_STALL: i64 = 20;
/// A page is written after so many bytes of files were gone through, or so many files.
const BYTES_IN_A_PAGE: u64 = 256 << 20;
const FILES_IN_A_PAGE: usize = 1000;
/// A folder may only seem empty, as when its mount is missing.
const FORGET_MS: i64 = 7 * 86_400_000;

/// Reads each line of the files in a folder once, and only when it is whole: on a disk, HDFS, S3, FTP or SFTP.
/// Each line is a message with the header `file`. It has positions, so files and state behind it are exactly
/// once. One worker reads it, and another takes over.
pub struct UploadSpout(Result<Uploads>);

impl UploadSpout {
    /// From a section with `uploads`. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Uploads::read(&settings))
    }
}

pub enum FromUploads {}

impl IntoSpout<FromUploads> for UploadSpout {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        let uploads = self.0?;
        let is_remote = uploads.is_remote;
        Lines::new(uploads, is_remote).into_spec(name)
    }
}

struct Uploads {
    folder: Box<dyn Folder>,
    is_remote: bool,
    pattern: Option<glob::Pattern>,
    marker: Option<String>,
    quiet: Duration,
    poll: Duration,
    /// When each of those that are not read yet was first seen as it is now.
    waiting: BTreeMap<(String, Stamp), i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    modified_ms: i64,
}

/// Which lines of a file a piece is.
#[derive(Clone, Serialize, Deserialize)]
struct Part {
    #[serde(flatten)]
    stamp: Stamp,
    /// The number of its first line, and all lines up to its last. In format 1 a piece is a whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lines: Option<(u64, Prefix)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Remembered {
    /// Under [`path_key`].
    Upload(Upload),
    /// Format 1 has only since when a file has been missing, under [`stamp_key`].
    Format1(Option<i64>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Upload {
    /// The file's size and time when it was last scanned.
    stamp: Stamp,
    progress: Progress,
    /// Set while it looks unfinished, to when it was first seen as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stalled_since: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missed_since: Option<i64>,
}

type Memory = BTreeMap<String, Remembered>;

fn path_key(path: &str) -> String {
    format!("{:032x}", xxh3_128(path.as_bytes()))
}

fn stamp_key(path: &str, stamp: Stamp) -> String {
    path_key(&format!("{path}\0{}\0{}", stamp.size, stamp.modified_ms))
}

fn recall(memory: &Memory, path: &str) -> Option<Upload> {
    match memory.get(&path_key(path))? {
        Remembered::Upload(upload) => Some(*upload),
        Remembered::Format1(_) => None,
    }
}

/// Notes which files are missing, and forgets those that have been for long.
fn forget_missing(memory: &mut Memory, present: &BTreeSet<String>, now: i64) {
    memory.retain(|key, remembered| {
        let (Remembered::Upload(Upload { missed_since, .. }) | Remembered::Format1(missed_since)) =
            remembered;
        if !present.contains(key) {
            missed_since.get_or_insert(now);
        }
        present.contains(key) || missed_since.is_none_or(|since| now - since < FORGET_MS)
    });
}

fn open_folder(section: &Section) -> Result<(Box<dyn Folder>, bool)> {
    let place =
        section.text("uploads")?.ok_or_else(|| section.missing("uploads", "\"incoming\""))?;
    let allow =
        |own: &[Keys]| section.allow_declared(&[&[keys::UPLOADS, keys::POLL], own].concat());
    let remote: Box<dyn Folder> = match place
        .trim()
        .split_once("://")
        .map(|(scheme, _)| scheme.to_ascii_lowercase())
        .as_deref()
    {
        None => return allow(&[]).map(|()| (Box::new(OnDisk(section.resolve(place))) as _, false)),
        Some("ftp") => {
            allow(&[keys::FTP])?;
            let _remote = Remote::read(section, ("ftp", cfg!(feature = "ftp")), 21)?;
            cfg_select! {
                feature = "ftp" => Box::new(super::ftp::Ftp::new(_remote)),
                _ => unreachable!("its URL is refused"),
            }
        }
        Some("sftp") => {
            allow(&[keys::FTP, keys::SFTP])?;
            let _remote = Remote::read(section, ("sftp", cfg!(feature = "sftp")), 22)?;
            cfg_select! {
                feature = "sftp" => Box::new(super::sftp::Sftp::new(_remote, section)?),
                _ => unreachable!("its URL is refused"),
            }
        }
        Some(_) => {
            allow(&[crate::stores::keys::STORE])?;
            let url = crate::stores::location::read_url(section, "uploads")?.unwrap_or_default();
            if let Ok(Location::Disk(path)) = Location::parse(&url) {
                return Ok((Box::new(OnDisk(path)), false));
            }
            Box::new(InStore(
                crate::stores::location::open(&url, StoreAccess::read(section, &url)?)
                    .map_err(|why| section.error("properties", format!("cannot be used: {why}")))?,
            ))
        }
    };
    Ok((remote, true))
}

impl Uploads {
    fn read(section: &Section) -> Result<Self> {
        let (folder, is_remote) = open_folder(section)?;
        let marker = section.parse("marker", |text| {
            Some(text.to_owned())
                .filter(|text| !text.is_empty() && !text.contains('/'))
                .ok_or("write an ending such as \".done\"")
        })?;
        let quiet = section.parse("quiet", units::duration_or_zero)?;
        Ok(Self {
            pattern: section.parse("glob", |text| {
                glob::Pattern::new(text)
                    .map_err(|error| format!("write a glob such as \"*.jsonl\" ({})", error.msg))
            })?,
            quiet: quiet.unwrap_or(Duration::from_secs(30)),
            poll: section.duration("poll")?.unwrap_or(Duration::from_secs(5)),
            waiting: BTreeMap::new(),
            folder,
            is_remote,
            marker,
        })
    }

    /// All that could be read, each with whether a marker says that it is whole.
    fn candidates(&mut self) -> Result<Vec<(String, Stamp, bool)>> {
        let mut files = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let listed = self.folder.list(&folder)?;
            let times =
                BTreeMap::from_iter(listed.iter().map(|entry| (&*entry.name, entry.modified_ms)));
            for entry in listed.iter().filter(|entry| {
                !entry.name.starts_with(['.', '_'])
                    && entry.name != "lost+found"
                    && !UNFINISHED.iter().any(|end| entry.name.ends_with(end))
            }) {
                let path = if folder.is_empty() {
                    entry.name.clone()
                } else {
                    format!("{folder}/{}", entry.name)
                };
                let marked = self
                    .marker
                    .as_ref()
                    .map(|marker| times.get(&*format!("{}{marker}", entry.name)));
                // An older marker may be that of an earlier upload under this name.
                let is_whole = marked.flatten() >= Some(&entry.modified_ms);
                match entry.size {
                    None => folders.push(path),
                    Some(size @ 1..)
                        if marked != Some(None)
                            && self
                                .pattern
                                .as_ref()
                                .is_none_or(|pattern| pattern.matches(&path)) =>
                    {
                        files.push((
                            path,
                            Stamp { size, modified_ms: entry.modified_ms },
                            is_whole,
                        ));
                    }
                    Some(_) => {}
                }
            }
        }
        files.sort_by(|one, other| {
            (one.1.modified_ms, &one.0).cmp(&(other.1.modified_ms, &other.0))
        });
        Ok(files)
    }
}

impl Uploads {
    fn cutter(&mut self, path: &str, size: u64, lines: std::ops::Range<u64>) -> Result<Cutter> {
        Ok(Cutter::of_lines(Box::new(Whole(self.folder.read(path)?.take(size))), lines))
    }

    /// What is known of a file under the path that it had before, if it was moved. It then has the size
    /// and the time of a missing file, or begins with the lines of one that went missing as it appeared.
    fn find_origin(
        &mut self,
        (file, stamp): (&str, Stamp),
        appeared_ms: i64,
        missing: &BTreeMap<Stamp, Upload>,
    ) -> Result<Option<Upload>> {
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
        let found = longest_prefix(self.cutter(file, stamp.size, 0..u64::MAX)?, &prefixes);
        let found = found.map_err(|error| Error::unavailable(format!("{file:?}: {error}")))?;
        Ok(found.map(|prefix| Upload { missed_since: None, ..by_lines[&prefix] }))
    }

    /// Goes through a file, and gives its new lines. `before` is what was known of it. `stalled_since`
    /// is unset if the file is to be taken as finished, however it looks.
    fn advance(
        &mut self,
        (file, stamp): (&str, Stamp),
        before: Option<Upload>,
        stalled_since: Option<i64>,
        context: &Context,
    ) -> Result<(Upload, Option<Piece<Part>>)> {
        let progress_before = before.map(|upload| upload.progress).unwrap_or_default();
        let scan = Scan::of(self.cutter(file, stamp.size, 0..u64::MAX)?, &progress_before);
        let scan = scan.map_err(|error| Error::unavailable(format!("{file:?}: {error}")))?;
        let stalled_since = stalled_since.filter(|_| scan.looks_unfinished(&progress_before));
        match (&scan.damage, stalled_since) {
            (_, Some(_)) => {
                tracing::info!("{file:?} looks unfinished, so its end waits for its writer")
            }
            (Some(error), None) => give_up(context, file, &format!("it is damaged: {error}")),
            (None, None) => {}
        }
        let mut upload =
            Upload { stamp, progress: progress_before, stalled_since, missed_since: None };
        let Some(progress) = scan.progress(&progress_before, stalled_since.is_none()) else {
            return Ok((upload, None));
        };
        upload.progress = progress;
        // The same lines again after the file was deleted are a new upload, such as a daily one.
        let is_repeated = before
            .is_some_and(|before| before.missed_since.is_some() && before.stamp != stamp)
            && progress.read == progress_before.read;
        let first = scan.known_lines.filter(|_| !is_repeated).unwrap_or(0);
        let place = Part { stamp, lines: Some((first, progress.read)) };
        let span = progress.read.lines.saturating_sub(first) as i64;
        Ok((upload, (span > 0).then(|| Piece { file: file.to_owned(), span, place })))
    }
}

impl FileSource for Uploads {
    type Memory = Memory;
    type Place = Part;

    const VERSION: u32 = 2;

    fn poll(&self) -> Duration {
        self.poll
    }

    fn look(&mut self, memory: &mut Memory, context: &Context) -> Result<Found<Part>> {
        let candidates = self.candidates()?;
        let now = context.clock().now_ms();
        let quiet = if context.local_dir().is_some() { 0 } else { self.quiet.as_millis() as i64 };
        let keys = candidates
            .iter()
            .flat_map(|(file, stamp, _)| [path_key(file), stamp_key(file, *stamp)]);
        forget_missing(memory, &keys.collect(), now);

        let missing = memory.values().filter_map(|remembered| match remembered {
            Remembered::Upload(upload) => upload.missed_since.map(|_| (upload.stamp, *upload)),
            Remembered::Format1(_) => None,
        });
        let mut missing = BTreeMap::from_iter(missing);
        // A new file may already have taken the path of one that was moved.
        for (file, stamp, _) in &candidates {
            let replaced = recall(memory, file).filter(|upload| upload.stamp != *stamp);
            missing.extend(replaced.map(|upload| (upload.stamp, upload)));
        }
        let mut found = Found { pieces: Vec::new(), rest: Rest::Nothing };
        let mut waiting = BTreeMap::new();
        let mut bytes_read = 0;
        for (file, stamp, is_marked) in candidates {
            let own = recall(memory, &file);
            let unchanged = own.filter(|upload| upload.stamp == stamp);
            let was_read_in_format_1 = memory.contains_key(&stamp_key(&file, stamp));
            // A server's clock may be wrong, so quiet is timed here.
            let waiting_since = self.waiting.get(&(file.clone(), stamp)).copied();
            let since =
                unchanged.and_then(|upload| upload.stalled_since).or(waiting_since).unwrap_or(now);
            let is_finished =
                is_marked || was_read_in_format_1 || now - since >= QUIETS_OF_A_STALL * quiet;
            if let Some(upload) =
                unchanged.filter(|upload| upload.stalled_since.is_none() || !is_finished)
            {
                memory.insert(
                    path_key(&file),
                    Remembered::Upload(Upload { missed_since: None, ..upload }),
                );
                continue;
            }
            waiting.insert((file.clone(), stamp), since);
            if found.pieces.len() >= FILES_IN_A_PAGE || bytes_read >= BYTES_IN_A_PAGE {
                found.rest = Rest::Now;
            } else if is_finished || now - since >= quiet {
                let before = match own {
                    Some(own) => Ok(Some(own)),
                    None => self.find_origin((&file, stamp), since, &missing),
                };
                let unfinished_since = (!is_finished).then_some(since);
                let advanced = before.and_then(|before| {
                    self.advance((&file, stamp), before, unfinished_since, context)
                });
                let (upload, piece) = match advanced {
                    // The files before one that cannot be read need not wait for it.
                    Err(_) if !found.pieces.is_empty() => break,
                    advanced => advanced?,
                };
                memory.remove(&stamp_key(&file, stamp));
                memory.insert(path_key(&file), Remembered::Upload(upload));
                found.pieces.extend(piece.filter(|_| !was_read_in_format_1));
                bytes_read += stamp.size;
            } else if found.rest == Rest::Nothing {
                found.rest = Rest::Soon;
            }
        }
        self.waiting = waiting;
        let is_stalled = |remembered: &Remembered| {
            matches!(
                remembered,
                Remembered::Upload(Upload { stalled_since: Some(_), missed_since: None, .. })
            )
        };
        // `--until-end` must not end while a file's last line is held back.
        if found.rest == Rest::Nothing && memory.values().any(is_stalled) {
            found.rest = Rest::Soon;
        }
        Ok(found)
    }

    fn open(&mut self, Piece { file, place, .. }: &Piece<Part>) -> Result<Option<Cutter>> {
        let Stamp { size, modified_ms } = place.stamp;
        let (file, (size_now, modified_now)) = match self.folder.stamp(file)? {
            Some(stamp) => (file.clone(), stamp),
            // Its lines count as handed out under the path that it was moved to.
            None => {
                match self.candidates()?.into_iter().find(|(_, stamp, _)| *stamp == place.stamp) {
                    Some((moved, ..)) if place.lines.is_some() => (moved, (size, i64::MIN)),
                    _ => return Ok(None),
                }
            }
        };
        // S3 lists milliseconds, and tells only seconds of one object.
        let is_unchanged =
            size_now == size && [modified_ms, modified_ms / 1000 * 1000].contains(&modified_now);
        let Some((first, through)) = place.lines else {
            return is_unchanged.then(|| self.cutter(&file, size, 0..u64::MAX)).transpose();
        };
        let size = size.min(size_now);
        let still_has_them = is_unchanged
            || begins_with(self.cutter(&file, size, 0..through.lines)?, through)
                .map_err(|error| Error::unavailable(format!("{file:?}: {error}")))?;
        still_has_them.then(|| self.cutter(&file, size, first..through.lines)).transpose()
    }
}

/// A download that ends early or fails is an outage, and never looks like the end of a file or damage to it.
struct Whole(io::Take<Box<dyn Read + Send>>);

impl Read for Whole {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match self.0.read(room) {
            Ok(0) if !room.is_empty() && self.0.limit() > 0 => {
                Err(io::Error::other("its download was cut off"))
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
