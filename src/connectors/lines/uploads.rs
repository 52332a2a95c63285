//! Reads files once they are finished. An upload is known by its path, size and time of change.

use super::remote::Remote;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::folder::{Folder, InStore, OnDisk};
use super::spout::Lines;
use super::{Found, Piece, Rest, Shelf};
use crate::component::source::SpoutSpec;
use crate::config::keys::{self, Keys};
use crate::config::units;
use crate::connectors::files::{self, Location};
use crate::{Context, IntoSpout, Result, Section};

/// How programs end the name of a file that they are still writing.
const UNFINISHED: [&str; 7] =
    [".tmp", ".part", ".partial", ".filepart", "._COPYING_", ".crdownload", ".inprogress"];
/// Gzip cannot shrink text more than this.
const MOST_SHRINKAGE: i64 = 1100;
const FILES_IN_A_PAGE: usize = 1000;
/// A folder may only seem empty, as when its mount is missing.
const FORGET_MS: i64 = 7 * 86_400_000;

/// Reads each new file in a folder once, and never while it is written: on a disk, HDFS, S3, FTP or SFTP.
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
    waiting: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    modified_ms: i64,
}

fn identity(path: &str, stamp: &Stamp) -> String {
    format!(
        "{:032x}",
        xxh3_128(format!("{path}\0{}\0{}", stamp.size, stamp.modified_ms).as_bytes())
    )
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
            allow(&[keys::STORE])?;
            let url = files::read_url(section, "uploads")?.unwrap_or_default();
            if let Ok(Location::Disk(path)) = Location::parse(&url) {
                return Ok((Box::new(OnDisk(path)), false));
            }
            Box::new(InStore(
                files::open(&url, files::read_access(section, &url)?)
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
        let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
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

impl Shelf for Uploads {
    /// By identity, those that were handed out, and since when each has been missing.
    type Memory = BTreeMap<String, Option<i64>>;
    type Place = Stamp;

    fn poll(&self) -> Duration {
        self.poll
    }

    fn look(&mut self, done: &mut Self::Memory, context: &Context) -> Result<Found<Stamp>> {
        let (candidates, now) = (self.candidates()?, context.clock().now_ms());
        let quiet = if context.local_dir().is_some() { 0 } else { self.quiet.as_millis() as i64 };
        let (mut found, mut present, mut waiting) =
            (Found { pieces: Vec::new(), rest: Rest::Nothing }, BTreeSet::new(), BTreeMap::new());
        for (file, stamp, is_whole) in candidates {
            let id = identity(&file, &stamp);
            // A server's clock may be wrong, so quiet is timed here.
            let since = self.waiting.get(&id).copied().unwrap_or(now);
            if !done.contains_key(&id) {
                if (is_whole || now - since >= quiet) && found.pieces.len() < FILES_IN_A_PAGE {
                    done.insert(id.clone(), None);
                    found.pieces.push(Piece {
                        file,
                        span: (stamp.size as i64).saturating_mul(MOST_SHRINKAGE),
                        place: stamp,
                    });
                } else {
                    found.rest =
                        if found.pieces.len() < FILES_IN_A_PAGE { Rest::Soon } else { Rest::Now };
                }
                waiting.insert(id.clone(), since);
            }
            present.insert(id);
        }
        done.retain(|id, missed_since| {
            *missed_since = if present.contains(id) { None } else { missed_since.or(Some(now)) };
            missed_since.is_none_or(|since| now - since < FORGET_MS)
        });
        self.waiting = waiting;
        Ok(found)
    }

    fn open(&mut self, piece: &Piece<Stamp>) -> Result<Option<Box<dyn Read + Send>>> {
        // S3 lists milliseconds, and tells only seconds of one object.
        let is_same = |(size, modified_ms): (u64, i64)| {
            size == piece.place.size
                && [piece.place.modified_ms, piece.place.modified_ms / 1000 * 1000]
                    .contains(&modified_ms)
        };
        if !self.folder.stamp(&piece.file)?.is_some_and(is_same) {
            return Ok(None);
        }
        Ok(Some(Box::new(Whole(self.folder.read(&piece.file)?.take(piece.place.size)))))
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
