use std::io::Write;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::folders::Folders;
use super::location::{Location, read_url};
use super::s3;
use crate::component::files::{Access, Compression, Encode, FileSpec, Login};
use crate::component::{Error, Record, Result, Tuple};
use crate::config::{Section, units};
use crate::json::{FieldPath, View};
use crate::topology::{Destination, FileNode, Kind, Stream, operator};

const KEYS: [&str; 15] = [
    "name",
    "topics",
    "url",
    "path",
    "time_field",
    "timezone",
    "format",
    "compression",
    "roll_size",
    "roll_age",
    "provenance",
    "properties",
    "ledger",
    "principal",
    "keytab",
];

/// Writes records as lines of JSON, exactly once, into files that are merged across partitions.
/// It takes any record that is `Serialize`.
pub struct FileBolt(Result<(FileSpec, Encoder)>);

impl FileBolt {
    /// From a `[files]` section. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(read(&settings))
    }

    /// The fields that name folders, for [`CheckJson::new`](crate::CheckJson::new).
    pub fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter().flat_map(|(_, encoder)| encoder.folders.fields())
    }
}

fn read(settings: &Section) -> Result<(FileSpec, Encoder)> {
    settings.allow(&KEYS)?;
    settings.choice("format", &[("jsonl", ())])?;
    let example = "\"hdfs://localhost:8020/data\"";
    let url = read_url(settings, "url")?.ok_or_else(|| settings.missing("url", example))?;
    let mut folders = match settings.parse("path", Folders::parse)? {
        Some(folders) => folders,
        None => Folders::parse("{topic}/dt={time:%Y-%m-%d}").map_err(Error::settings)?,
    };
    folders.dating.field = settings.parse("time_field", str::parse)?;
    let zone =
        |name: &str| TimeZone::get(name).map_err(|_| "write a zone such as \"Europe/Berlin\"");
    folders.dating.zone = settings.parse("timezone", zone)?.unwrap_or(TimeZone::UTC);
    let compressions =
        [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
    let spec = FileSpec {
        access: Access {
            properties: settings.table("properties")?,
            login: read_login(settings, &url)?,
        },
        url,
        top_prefix: folders.top_prefix(),
        holds_ledger: settings.flag("ledger")?.unwrap_or(false),
        topics: settings.parse("topics", units::pattern)?,
        compression: settings.choice("compression", &compressions)?.unwrap_or(Compression::None),
        roll_size: settings.size("roll_size")?.unwrap_or(128 << 20),
        roll_age: settings.duration("roll_age")?.unwrap_or(Duration::from_secs(300)),
    };
    if spec.roll_size < 1024 {
        return Err(settings.error("roll_size", "is below 1KiB; did you leave out the unit?"));
    }
    if let Ok(Location::S3 { root, .. }) = Location::parse(&spec.url) {
        folders.longest = fit_s3(settings, &spec, &root)?;
    }
    let provenance = settings.flag("provenance")?.unwrap_or(false);
    Ok((spec, Encoder { folders, provenance, scratch: Vec::new() }))
}

fn read_login(settings: &Section, url: &str) -> Result<Option<Login>> {
    let name = |text: &str| match text.trim() {
        "" => Err("write a name such as \"etl@EXAMPLE.COM\""),
        text => Ok(text.to_owned()),
    };
    match (settings.parse("principal", name)?, settings.path("keytab")?) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(settings.missing("principal", "\"etl@EXAMPLE.COM\"")),
        (Some(_), _) if url.starts_with("s3:") => {
            Err(settings.error("principal", "is for HDFS; put the keys of S3 in `properties`"))
        }
        (Some(principal), keytab) => Ok(Some(Login { principal, keytab })),
    }
}

/// Checks the limits of S3, and gives the bytes that are left for a folder's path.
fn fit_s3(settings: &Section, spec: &FileSpec, root: &str) -> Result<usize> {
    s3::read_properties(&spec.access.properties)
        .map_err(|why| settings.error("properties", why))?;
    if spec.roll_size > s3::LARGEST_ROLL {
        return Err(settings.error("roll_size", "can be at most 32GiB on S3"));
    }
    if root.len() > s3::LONGEST_FOLDER / 2 {
        return Err(settings.error("url", "leaves too little of an S3 key for folders; shorten it"));
    }
    Ok(s3::LONGEST_FOLDER - root.len())
}

pub enum Files {}

impl<T: Serialize + Record> Destination<T, Files> for FileBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>) {
        let node = |(spec, encoder): (FileSpec, Encoder)| {
            Kind::Files(FileNode {
                encoder: operator::encoding::<T, _>(move || encoder.clone()),
                spec,
            })
        };
        stream.add::<()>(name, self.0.map(node));
    }
}

#[derive(Clone)]
struct Encoder {
    folders: Folders,
    provenance: bool,
    scratch: Vec<u8>,
}

impl<T: Serialize + Record> Encode<T> for Encoder {
    fn encode(&mut self, tuple: Tuple<'_, T>, line: &mut Vec<u8>) -> Result<&str> {
        let record = View::of(tuple.record(), &mut self.scratch)?;
        let folder = self.folders.of(tuple, record)?;
        if !self.provenance {
            copy_without_line_breaks(record.text.as_bytes(), line);
        } else {
            let open = record.text.as_bytes().strip_suffix(b"}").map(<[u8]>::trim_ascii_end);
            let open =
                open.ok_or_else(|| Error::reject("provenance needs a record with fields"))?;
            // A name that stands twice is read differently by different readers.
            let has = |name: &&str| {
                memchr::memmem::find(open, name.as_bytes()).is_some()
                    && record.member(name).is_some()
            };
            if let Some(name) = ["_topic", "_partition", "_offset"].into_iter().find(has) {
                return Err(Error::reject(format!(
                    "provenance would overwrite the field `{name}`"
                )));
            }
            copy_without_line_breaks(open, line);
            line.extend_from_slice(if open == b"{" { b"\"_topic\":" } else { b",\"_topic\":" });
            serde_json::to_writer(&mut *line, tuple.topic())?;
            let (partition, offset) = (tuple.partition(), tuple.message().offset());
            write!(line, ",\"_partition\":{partition},\"_offset\":{offset}}}")?;
        }
        line.push(b'\n');
        Ok(folder)
    }
}

/// In valid JSON they can only be white space.
fn copy_without_line_breaks(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
