//! [`FileBolt`], the public face of the file sink. It reads a `[files]` section into a [`FileSpec`] for
//! the writer and a [`RecordEncoder`] for the records, and adds both to the topology. Users' code and
//! the topology of a settings file both add the sink this way. This file writes no output:
//! `lake::writer` does that.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::encoder::{RecordEncoder, RowEncoder};
use super::folders::{FolderTemplate, TemplatePart};
use super::{keys, periods};
use crate::base::{Error, Result};
use crate::config::{Section, text, time_zone, units};
use crate::lake::encoders;
use crate::lake::encoders::format::FileFormat;
use crate::lake::encoders::rows::RowFiles;
use crate::lake::field_folders::FieldFolders;
use crate::lake::node::FileSinkNode;
use crate::lake::spec::FileSpec;
use crate::lake::table::SinkTable;
use crate::lake::writer::encode_operator::encode_operator;
use crate::records::avro::{FromJson, OnUnknown, Schema};
use crate::records::json::FieldPath;
use crate::records::json::names::{is_likely_typo, nearest};
use crate::stores::StoreAccess;
use crate::stores::location::{check_sink_limits, read_url};
use crate::topology::{IntoSink, NodeKind, Seal, Stream, TwoPhaseNode};
use crate::tuple::Record;

/// Writes records exactly once, into files of JSON lines, Parquet or Avro that are merged across
/// partitions. The sink takes any record that is `Serialize`. Parquet and Avro files take their
/// columns from the setting `schema`, or else from an [`Avro`](crate::Avro) record's own schema. For
/// other records, the columns are inferred.
pub struct FileBolt(
    /// An error is reported when the topology is built.
    Result<(FileSpec, RecordEncoder)>,
);

impl FileBolt {
    /// Creates the sink from a `[files]` section. An error in that section is returned later, by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(read(&settings))
    }

    /// Returns the fields that choose folders, for [`CheckJson::new`](crate::CheckJson::new).
    pub fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter().flat_map(|(_, encoder)| encoder.folders.fields())
    }
}

/// Reads and checks a `[files]` section.
fn read(settings: &Section) -> Result<(FileSpec, RecordEncoder)> {
    settings.allow_declared(keys::SECTION.tables)?;
    let example = "\"hdfs://localhost:8020/data\"";
    let url = read_url(settings, "url")?.ok_or_else(|| settings.missing("url", example))?;
    let path = settings.text("path")?.unwrap_or("{topic}/dt={time:%Y-%m-%d}").trim_matches('/');
    let mut folders = read_folders(settings, path)?;
    let provenance = settings.flag("provenance")?.unwrap_or(false);

    let format = encoders::configure(settings, &url, path)?;
    let rows = match &format {
        FileFormat::Rows(files) => Some(read_row_encoder(settings, files, provenance)?),
        FileFormat::Lines(_) => None,
    };
    if let Some(from_json) = rows.as_ref().and_then(|rows| rows.from_json.as_ref()) {
        check_folder_fields(settings, &folders, from_json)?;
        settings.rules.times.add_column_units(from_json.schema.time_units());
    }

    let grace = settings.parse("success_after", units::duration_or_zero)?;
    let completeness = grace.map(|grace| periods::completeness(&folders, grace)).transpose();
    let spec = FileSpec {
        access: StoreAccess::read(settings, &url)?,
        url,
        top_prefix: folders.top_prefix(),
        field_folders: FieldFolders::of(&folders),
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
    folders.max_path_length = check_sink_limits(settings, &spec.url, &spec.access, spec.roll_size)?;

    let encoder = RecordEncoder::new(folders, provenance, spec.completeness.is_some(), rows);
    Ok((spec, encoder))
}

/// Reads the settings that choose folders. `path` is the template, or its default.
fn read_folders(settings: &Section, path: &str) -> Result<FolderTemplate> {
    let mut folders = match settings.parse("path", FolderTemplate::parse)? {
        Some(folders) => folders,
        None => FolderTemplate::parse(path).map_err(Error::settings)?,
    };
    for part in &mut folders.parts {
        if let TemplatePart::Field(path) = part {
            *path = settings.watch("path", path.clone());
        }
    }
    folders.rules = settings.rules.clone();
    folders.time.field = settings.field_path("time_field")?;
    folders.time.zone = settings
        .parse("timezone", time_zone)?
        .unwrap_or(settings.rules.folder_zone.clone().unwrap_or(TimeZone::UTC));
    Ok(folders)
}

/// Refuses a field in `path` or `time_field` that the sink's `schema` lacks. If records may have fields
/// outside the schema, the field is refused only if it looks like a typo for one in the schema.
fn check_folder_fields(
    settings: &Section,
    folders: &FolderTemplate,
    from_json: &FromJson,
) -> Result<()> {
    for path in folders.fields().filter(|path| from_json.schema.find(path.names()).is_none()) {
        let key = if folders.time.field.as_ref() == Some(path) { "time_field" } else { "path" };
        let near = nearest(&path.to_string(), from_json.schema.paths());
        if from_json.rejects_unknown()
            || near.as_ref().is_some_and(|near| is_likely_typo(&path.to_string(), near))
        {
            let fix = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            return Err(settings
                .error(key, format!("names `{path}`, which the sink's `schema` lacks{fix}")));
        }
    }
    Ok(())
}

/// Reads how records become rows: the settings `schema` and `on_unknown_field`.
fn read_row_encoder(
    settings: &Section,
    files: &Arc<RowFiles>,
    provenance: bool,
) -> Result<RowEncoder> {
    let choices =
        [("keep", OnUnknown::Keep), ("reject", OnUnknown::Reject), ("drop", OnUnknown::Drop)];
    let on_unknown = settings.choice("on_unknown_field", &choices)?.unwrap_or(OnUnknown::Keep);
    let with_schema = |path: PathBuf| {
        let text = text::read(&path).map_err(|error| error.to_string())?;
        let in_file = |why| format!("{}: {why}", path.display());
        let schema = Schema::parse(&text).map_err(in_file)?;
        let from_json = FromJson::new(schema.into(), on_unknown).needing_a_field();
        RowEncoder::for_json(files.clone(), provenance, from_json).map_err(in_file)
    };

    let mut rows = RowEncoder::without_schema(files.clone(), provenance);
    match settings.path("schema")?.map(with_schema) {
        Some(Ok(with_schema)) => rows = with_schema,
        Some(Err(why)) => {
            rows.schema_error = Some(settings.error("schema", format!("cannot be used: {why}")))
        }
        None => {}
    }
    Ok(rows)
}

/// Tells the `IntoSink` implementation of [`FileBolt`] apart from the blanket ones.
pub enum FileSinkMarker {}

impl<T: Serialize + Record> IntoSink<T, FileSinkMarker> for FileBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        let node = |(spec, encoder): (FileSpec, RecordEncoder)| {
            let schema_error = encoder.rows.as_ref().and_then(|rows| rows.schema_error.clone());
            let table = SinkTable::new::<T>(&spec, &encoder);
            NodeKind::TwoPhaseSink(Box::new(TwoPhaseNode {
                flaw: schema_error,
                encoder: encode_operator::<T, _>(move || encoder.clone()),
                spec: Box::new(FileSinkNode { spec, table }),
            }))
        };
        stream.add::<()>(name, self.0.map(node));
    }
}
