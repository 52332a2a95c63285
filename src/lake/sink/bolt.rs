use std::any::TypeId;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::encoder::{Encoder, Rows};
use super::folders::{Folders, Piece};
use super::keys;
use super::periods;
use crate::base::{Error, Result};
use crate::config::{Section, text, time_zone, units};
use crate::lake::encoders::format::{Compression, FileFormat};
use crate::lake::encoders::rows::{Codec, Container, RowFiles, Tables, Types};
use crate::lake::node::FileSinkNode;
use crate::lake::spec::FileSpec;
use crate::lake::table::Table;
use crate::lake::writer::encode_operator::encode_operator;
use crate::records::avro::{Avro, FromJson, OnUnknown, Schema};
use crate::records::json::FieldPath;
use crate::records::json::names::{is_likely_typo, nearest};
use crate::stores::StoreAccess;
use crate::stores::location::{Location, read_url};
#[cfg(feature = "s3")]
use crate::stores::s3;
use crate::topology::{IntoSink, NodeKind, Seal, Stream, TwoPhaseNode};
use crate::tuple::Record;

/// Writes records exactly once, into files of JSON lines, Parquet or Avro that are merged across
/// partitions. It takes any record that is `Serialize`. For Parquet and Avro, any but an [`Avro`]
/// needs the setting `schema`.
pub struct FileBolt(Result<(FileSpec, Encoder)>, Section);

impl FileBolt {
    /// From a `[files]` section. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(read(&settings), settings)
    }

    /// The fields that name folders, for [`CheckJson::new`](crate::CheckJson::new).
    pub fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter().flat_map(|(_, encoder)| encoder.folders.fields())
    }
}

fn read(settings: &Section) -> Result<(FileSpec, Encoder)> {
    settings.allow_declared(keys::SECTION.tables)?;
    let example = "\"hdfs://localhost:8020/data\"";
    let url = read_url(settings, "url")?.ok_or_else(|| settings.missing("url", example))?;
    let path = settings.text("path")?.unwrap_or("{topic}/dt={time:%Y-%m-%d}").trim_matches('/');
    let mut folders = read_folders(settings, path)?;
    let provenance = settings.flag("provenance")?.unwrap_or(false);
    let (format, rows) = read_format(settings, &url, path, provenance)?;
    if let Some(given) = rows.as_ref().and_then(|rows| rows.given.as_ref()) {
        check_paths(settings, &folders, given)?;
        settings.rules.times.add_column_units(given.schema.time_units());
    }
    let grace = settings.parse("success_after", units::duration_or_zero)?;
    let completeness = grace.map(|grace| periods::completeness(&folders, grace)).transpose();
    let spec = FileSpec {
        access: StoreAccess::read(settings, &url)?,
        url,
        top_prefix: folders.top_prefix(),
        holds_ledger: settings.flag("ledger")?.unwrap_or(false),
        topics: settings.parse("topics", units::pattern)?,
        path: path.to_owned(),
        format,
        completeness: completeness.map_err(|why| settings.error("success_after", why))?,
        roll_size: settings.size("roll_size")?.unwrap_or(128 << 20),
        roll_age: settings.duration("roll_age")?.unwrap_or(Duration::from_secs(300)),
    };
    if spec.roll_size < 1024 {
        return Err(settings.error("roll_size", "is below 1KiB; did you leave out the unit?"));
    }
    #[cfg(feature = "s3")]
    if let Ok(Location::S3 { root, .. }) = Location::parse(&spec.url) {
        folders.longest = fit_s3(settings, &spec, &root)?;
    }
    let encoder = Encoder::new(folders, provenance, spec.completeness.is_some(), rows);
    Ok((spec, encoder))
}

fn read_folders(settings: &Section, path: &str) -> Result<Folders> {
    let mut folders = match settings.parse("path", Folders::parse)? {
        Some(folders) => folders,
        None => Folders::parse(path).map_err(Error::settings)?,
    };
    for piece in &mut folders.pieces {
        if let Piece::Field(path) = piece {
            *path = settings.watch("path", path.clone());
        }
    }
    folders.rules = settings.rules.clone();
    folders.dating.field = settings.field_path("time_field")?;
    folders.dating.zone = settings
        .parse("timezone", time_zone)?
        .unwrap_or(settings.rules.folder_zone.clone().unwrap_or(TimeZone::UTC));
    Ok(folders)
}

/// Refuses a field of the folders that the sink's `schema` lacks. Where records may have other fields
/// too, it must be a slip for one of the schema's.
fn check_paths(settings: &Section, folders: &Folders, given: &FromJson) -> Result<()> {
    for path in folders.fields().filter(|path| given.schema.find(path.names()).is_none()) {
        let key = if folders.dating.field.as_ref() == Some(path) { "time_field" } else { "path" };
        let near = nearest(&path.to_string(), given.schema.paths());
        if given.rejects_unknown()
            || near.as_ref().is_some_and(|near| is_likely_typo(&path.to_string(), near))
        {
            let fix = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            return Err(settings
                .error(key, format!("names `{path}`, which the sink's `schema` lacks{fix}")));
        }
    }
    Ok(())
}

fn read_format(
    settings: &Section,
    url: &str,
    path: &str,
    provenance: bool,
) -> Result<(FileFormat, Option<Rows>)> {
    let formats =
        [("jsonl", None), ("parquet", Some(Container::Parquet)), ("avro", Some(Container::Avro))];
    let Some(container) = settings.choice("format", &formats)?.flatten() else {
        if let Some(key) =
            ["schema", "on_unknown_field", "types"].into_iter().find(|key| settings.has(key))
        {
            return Err(settings
                .error(key, "is not for JSON lines; set `format` to \"parquet\" or \"avro\""));
        }
        let kinds =
            [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
        return Ok((
            FileFormat::Lines(settings.choice("compression", &kinds)?.unwrap_or(Compression::None)),
            None,
        ));
    };
    crate::base::needs_feature(
        "parquet",
        cfg!(feature = "parquet") || container != Container::Parquet,
    )
    .map_err(|why| settings.error("format", format!("cannot be parquet; {why}")))?;
    let codecs = [
        ("snappy", Codec::Snappy),
        ("zstd", Codec::Zstd),
        ("gzip", Codec::Gzip),
        ("none", Codec::None),
    ];
    let codec = settings.choice("compression", &codecs)?.unwrap_or(Codec::Snappy);
    let choices =
        [("keep", OnUnknown::Keep), ("reject", OnUnknown::Reject), ("drop", OnUnknown::Drop)];
    let on_unknown = settings.choice("on_unknown_field", &choices)?.unwrap_or(OnUnknown::Keep);
    let types = settings
        .choice("types", &[("portable", Types::Portable), ("declared", Types::Declared)])?;
    let format = Arc::new(RowFiles::new(container, codec, Tables::new(url, path, types)));
    let with_schema = |path: PathBuf| {
        let text = text::read(&path).map_err(|error| error.to_string())?;
        let given = Schema::parse(&text).map(|schema| FromJson::new(schema.into(), on_unknown));
        let rows = given.and_then(|given| Rows::of_json(format.clone(), provenance, given));
        rows.map_err(|why| format!("{}: {why}", path.display()))
    };
    let mut rows = Rows::of_avro(format.clone(), provenance);
    match settings.path("schema")?.map(with_schema) {
        Some(Ok(given)) => rows = given,
        Some(Err(why)) => {
            rows.flaw = Some(settings.error("schema", format!("cannot be used: {why}")))
        }
        None => {}
    }
    Ok((FileFormat::Rows(format), Some(rows)))
}

/// Checks the limits of S3, and gives the bytes that are left for a folder's path.
#[cfg(feature = "s3")]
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

impl<T: Serialize + Record> IntoSink<T, Files> for FileBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        let node = |(spec, encoder): (FileSpec, Encoder)| {
            let lacks_schema = encoder.rows.as_ref().is_some_and(|rows| rows.given.is_none())
                && TypeId::of::<T>() != TypeId::of::<Avro>();
            let fix =
                "is missing; only Avro records bring their own. `topology schema` proposes one";
            let unusable = encoder.rows.as_ref().and_then(|rows| rows.flaw.clone());
            let table = Table::new::<T>(&spec, &encoder);
            NodeKind::TwoPhaseSink(Box::new(TwoPhaseNode {
                flaw: unusable.or(lacks_schema.then(|| self.1.error("schema", fix))),
                encoder: encode_operator::<T, _>(move || encoder.clone()),
                spec: Box::new(FileSinkNode { spec, table }),
            }))
        };
        stream.add::<()>(name, self.0.map(node));
    }
}
