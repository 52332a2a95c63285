//! Follows files that grow. A file is known by what has been read of it, since names and inodes are used again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::cutter::{Cutter, LONGEST_LINE};
use super::keys;
use super::spout::Lines;
use super::{FileSource, Found, Piece, Rest, rotation};
use crate::api::Context;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::spi::source::SpoutSpec;
use crate::topology::IntoSpout;

/// How many bytes a file is known by, at its start and before the place where reading goes on.
const SAMPLE: u64 = 256;
/// After so long, a rotated file's last line will get no end.
const LAST_WRITE_MS: i64 = 5_000;
const FORGET_MS: i64 = 86_400_000;

/// Follows log files by globs, through rotation and truncation. Each line is a message with the header
/// `file`. It has positions, so files and state behind it are exactly once. One worker reads it, and
/// another takes over.
pub struct LogSpout(Result<Logs>);

impl LogSpout {
    /// From a section with `logs`. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Logs::read(&settings))
    }
}

pub enum FromLogs {}

impl IntoSpout<FromLogs> for LogSpout {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        Lines::new(self.0?, false).into_spec(name)
    }
}

struct Logs {
    globs: Vec<String>,
    skips_old: bool,
    poll: Duration,
    /// The files that had nothing new, as they were then. They need not be opened.
    calm: BTreeMap<PathBuf, (Seen, Followed)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    /// A rotated file that is older was there before the first look, or has been read and forgotten.
    since: Option<i64>,
    files: Vec<Followed>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Followed {
    /// Its path when it was found.
    file: String,
    inode: u64,
    read: u64,
    head: u64,
    tail: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missed_since: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Part {
    start: u64,
    hash: u64,
}

#[derive(Clone, PartialEq)]
struct Seen {
    path: PathBuf,
    inode: u64,
    size: u64,
    modified_ms: i64,
    matches: bool,
}

impl Seen {
    fn of(path: PathBuf, matches: bool) -> Option<Self> {
        let about = fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() > 0)?;
        (!rotation::is_packed(&path)).then(|| Self {
            inode: about.ino(),
            size: about.len(),
            modified_ms: super::folder::modified_ms(&about),
            path,
            matches,
        })
    }

    fn bytes(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let mut bytes = Vec::new();
        if file.metadata()?.ino() != self.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        file.seek(SeekFrom::Start(start))?;
        file.take(length).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn end_of_lines(&self) -> io::Result<u64> {
        let start = self.size.saturating_sub(LONGEST_LINE);
        let last = memchr::memrchr(b'\n', &self.bytes(start, self.size - start)?);
        Ok(start + last.map_or(0, |last| last as u64 + 1))
    }

    /// The head and the tail of its first bytes.
    fn samples(&self, end: u64) -> io::Result<(u64, u64)> {
        let length = end.min(SAMPLE);
        Ok((xxh3_64(&self.bytes(0, length)?), xxh3_64(&self.bytes(end - length, length)?)))
    }

    fn is_rotation_of(&self, original: &Path) -> bool {
        rotation::may_be_rotation(&self.path, original)
    }
}

impl Logs {
    fn read(section: &Section) -> Result<Self> {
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
            calm: BTreeMap::new(),
        })
    }

    /// The files that match, and those beside the `known`, which may be what rotation has made of them. The oldest are first.
    fn survey<'a>(&self, known: impl Iterator<Item = &'a str>) -> Vec<Seen> {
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
        let mut all =
            Vec::from_iter(paths.into_iter().filter_map(|(path, matches)| Seen::of(path, matches)));
        // A link and its target are one file.
        all.sort_by_key(|seen| !seen.matches);
        let mut real = BTreeSet::new();
        all.retain(|seen| real.insert(fs::canonicalize(&seen.path).unwrap_or(seen.path.clone())));
        all.sort_by_key(|seen| seen.modified_ms);
        all
    }

    /// The followed files that a glob still matches.
    fn wanted<'a>(&self, memory: &'a Memory) -> impl Iterator<Item = &'a str> {
        let plain = |path: &str| PathBuf::from_iter(Path::new(path).components());
        let patterns = Vec::from_iter(
            self.globs.iter().flat_map(|glob| glob::Pattern::new(&plain(glob).to_string_lossy())),
        );
        let files = memory.files.iter().map(|known| &*known.file);
        files.filter(move |file| patterns.iter().any(|pattern| pattern.matches_path(&plain(file))))
    }

    fn is_same(&self, seen: &Seen, followed: &Followed) -> bool {
        self.calm.get(&seen.path).is_some_and(|calm| (&calm.0, &calm.1) == (seen, followed))
            || seen.size >= followed.read
                && // One that cannot be read just now must not be taken for a new one.
                seen.samples(followed.read).map_or(seen.inode == followed.inode, |own| own == (followed.head, followed.tail))
    }

    /// For each file on disk, which of the followed it is.
    fn recognize(&self, all: &[Seen], followed: &[Followed]) -> Vec<Option<usize>> {
        let by_inode =
            |seen: &Seen, known: &Followed| seen.inode == known.inode && self.is_same(seen, known);
        let by_name = |seen: &Seen, known: &Followed| {
            (seen.path == Path::new(&known.file) || seen.is_rotation_of(known.file.as_ref()))
                && self.is_same(seen, known)
        };
        // More was read between the copying and the truncation.
        let as_short_copy = |seen: &Seen, known: &Followed| {
            known.missed_since.is_none()
                && seen.is_rotation_of(known.file.as_ref())
                // Another log may begin with the same header.
                && (seen.matches || rotation::is_missed_generation(&seen.path, known.file.as_ref(), &[]))
                && (SAMPLE..known.read).contains(&seen.size)
                && seen.samples(SAMPLE).is_ok_and(|(head, _)| head == known.head)
        };
        let mut found = vec![None; all.len()];
        let mut open = Vec::from_iter(0..followed.len());
        for rule in [&by_inode as &dyn Fn(&Seen, &Followed) -> bool, &by_name, &as_short_copy] {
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

    /// Notes the next whole lines of a file as read, and gives them as a piece.
    fn advance(
        &self,
        seen: &Seen,
        followed: &mut Followed,
        is_finished: bool,
    ) -> io::Result<Option<Piece<Part>>> {
        let start = followed.read.min(seen.size);
        let mut bytes = seen.bytes(start, LONGEST_LINE.min(seen.size - start))?;
        if start == 0
            && encoding_rs::Encoding::for_bom(&bytes)
                .is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8)
        {
            return Err(io::Error::other("it is UTF-16; have it written as UTF-8"));
        }
        let is_full = bytes.len() as u64 == LONGEST_LINE;
        let whole = memchr::memrchr(b'\n', &bytes).map(|last| last + 1);
        bytes.truncate(if is_finished && !is_full {
            bytes.len()
        } else {
            whole.unwrap_or(if is_full { bytes.len() } else { 0 })
        });
        let read = start + bytes.len() as u64;
        let length = bytes.len();
        let (head, tail) = seen.samples(read)?;
        // It may have been truncated and written anew since it was recognized.
        if start == followed.read
            && start > 0
            && seen.samples(start)? != (followed.head, followed.tail)
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        *followed = Followed {
            inode: seen.inode,
            read,
            head,
            tail,
            missed_since: None,
            file: followed.file.clone(),
        };
        Ok((length > 0).then(|| Piece {
            file: followed.file.clone(),
            span: length as i64,
            place: Part { start, hash: xxh3_64(&bytes) },
        }))
    }
}

/// What a file that is not followed yet would be called, if it is to be read.
/// `recognized` has the followed files that are still there, each with the path that it has now.
fn name_of_new(
    seen: &Seen,
    all: &[Seen],
    recognized: &[(&Followed, &Path)],
    memory: &Memory,
) -> Option<String> {
    // Rotation by copying shows the same lines twice for a moment.
    let is_copy_of = |other: &Seen| {
        seen.is_rotation_of(&other.path)
            && seen.size <= other.size
            && other.samples(seen.size).ok() == seen.samples(seen.size).ok()
    };
    if all.iter().any(is_copy_of) {
        return None;
    }
    // It was written and rotated away while nobody was looking.
    let missed = || {
        memory.files.iter().find(|known| {
            let generations = recognized.iter().filter(|(followed, _)| followed.file == known.file);
            let generations = Vec::from_iter(generations.map(|&(_, path)| path));
            Some(seen.modified_ms) >= memory.since
                && (rotation::is_missed_generation(&seen.path, known.file.as_ref(), &generations)
                    || rotation::has_packed_generation(&seen.path, known.file.as_ref()))
        })
    };
    if seen.matches {
        Some(seen.path.to_string_lossy().into_owned())
    } else {
        missed().map(|known| known.file.clone())
    }
}

impl FileSource for Logs {
    type Memory = Memory;
    type Place = Part;

    const VERSION: u32 = 1;

    fn poll(&self) -> Duration {
        self.poll
    }

    fn look(&mut self, memory: &mut Memory, context: &Context) -> Result<Found<Part>> {
        let now = context.clock().now_ms();
        let all = self.survey(self.wanted(memory));
        if all.is_empty() {
            context.warn(format!(
                "no file with content matches the `logs` of `{}` at present",
                context.component()
            ));
        }
        let skips = self.skips_old && memory.since.is_none() && context.has_servers();
        let recognized = self.recognize(&all, &memory.files);
        let mut found = Found { pieces: Vec::new(), rest: Rest::Nothing };
        let mut calm = BTreeMap::new();
        let mut files = Vec::new();
        let mut backlogs = BTreeSet::new();
        let places = all.iter().zip(&recognized);
        let places = Vec::from_iter(
            places.filter_map(|(seen, index)| Some((&memory.files[(*index)?], &*seen.path))),
        );
        for (seen, index) in all.iter().zip(&recognized) {
            let new = || {
                Some(Followed {
                    file: name_of_new(seen, &all, &places, memory)?,
                    inode: seen.inode,
                    read: 0,
                    head: xxh3_64(b""),
                    tail: xxh3_64(b""),
                    missed_since: None,
                })
            };
            let Some(mut followed) = index.map(|index| memory.files[index].clone()).or_else(new)
            else {
                continue;
            };
            if skips
                && let Ok(end) = seen.end_of_lines()
                && let Ok(samples) = seen.samples(end)
            {
                followed.read = end;
                (followed.head, followed.tail) = samples;
            }
            let is_rotated = seen.path != Path::new(&followed.file);
            let is_finished = context.local_dir().is_some()
                || is_rotated && now - seen.modified_ms > LAST_WRITE_MS;
            // A file waits for what is left of its predecessor.
            let is_due = (followed.read, followed.inode, followed.missed_since)
                != (seen.size, seen.inode, None)
                && !backlogs.contains(&followed.file);
            match is_due.then(|| self.advance(seen, &mut followed, is_finished)).transpose() {
                Ok(Some(Some(piece))) => {
                    if piece.place.start + LONGEST_LINE < seen.size {
                        found.rest = Rest::Now;
                        backlogs.insert(followed.file.clone());
                    }
                    found.pieces.push(piece);
                }
                Ok(_) => drop(calm.insert(seen.path.clone(), (seen.clone(), followed.clone()))),
                // It has just been rotated, so the next look is the better one.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => context.warn(format!("{:?} cannot be read: {error}", seen.path)),
            }
            files.extend((followed.read > 0).then_some(followed));
        }
        // A rotation in the middle of this look could make a known file seem new.
        let has_moved = |seen: &Seen| {
            Seen::of(seen.path.clone(), seen.matches)
                .is_none_or(|again| again.inode != seen.inode || again.size < seen.size)
        };
        if all.iter().any(has_moved) {
            return Ok(Found { pieces: Vec::new(), rest: Rest::Soon });
        }
        let missed = memory
            .files
            .iter()
            .enumerate()
            .filter(|(index, _)| !recognized.contains(&Some(*index)));
        let missed = missed.map(|(_, known)| Followed {
            missed_since: known.missed_since.or(Some(now)),
            ..known.clone()
        });
        // Forgetting would shut out the rotated files that wait behind a backlog.
        let (kept, forgotten): (Vec<_>, Vec<_>) = missed
            .partition(|known| known.missed_since > Some(now - FORGET_MS) || !backlogs.is_empty());
        files.extend(kept);
        // Files are stamped by the system's clock, at its last coarse tick.
        let since = memory.since.or(Some(jiff::Timestamp::now().as_millisecond() - 50));
        let since = forgotten.iter().map(|known| known.missed_since).fold(since, Option::max);
        *memory = Memory { since, files };
        self.calm = calm;
        Ok(found)
    }

    fn open(&mut self, piece: &Piece<Part>) -> Result<Option<Cutter>> {
        let home = Path::new(&piece.file);
        let mut failure = None;
        // It may be renamed again while it is looked for.
        let elsewhere =
            (0..2).flat_map(|_| self.survey([&*piece.file].into_iter()).into_iter().rev());
        for seen in Seen::of(home.to_owned(), true).into_iter().chain(elsewhere) {
            match seen.bytes(piece.place.start, piece.span as u64) {
                Ok(bytes) if xxh3_64(&bytes) == piece.place.hash => {
                    return Ok(Some(Cutter::new(Box::new(Cursor::new(bytes)))));
                }
                Err(error) if seen.path == home || seen.is_rotation_of(home) => {
                    failure = Some(error)
                }
                _ => {}
            }
        }
        match failure
            .or(fs::metadata(home).err())
            .filter(|error| error.kind() != io::ErrorKind::NotFound)
        {
            Some(error) => Err(Error::unavailable(format!("{home:?}: {error}"))),
            None => Ok(None),
        }
    }
}
