//! Encodes each record for the file sink: chooses its folder, and writes it as a line of JSON or as a
//! framed row. `writer::encode_operator` calls this while the record can still be retried or
//! rejected, so a bad record becomes a dead letter here and cannot fail a whole file. The writer later
//! passes the lines or rows to a file encoder.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use serde::Serialize;

use super::folders::FolderTemplate;
use crate::base::{Error, Result};
use crate::lake::encoders::format::RowSchema;
use crate::lake::encoders::rows::columns::{CellCounter, TypeMapping};
use crate::lake::encoders::rows::inferred::{ShapeReader, write_with_iso_times};
use crate::lake::encoders::rows::{RowFiles, framing};
use crate::lake::writer::encoded_lines::{Encode, LinePlacement};
use crate::records::avro::{
    AvroResult, BytesAs, FromJson, Schema, SchemaMismatch, Type, write_bytes, write_long,
};
use crate::records::fields::FieldRules;
use crate::records::{View, avro_of, json_of, parsed_of};
use crate::tuple::{Record, Tuple};

/// The columns that `provenance = true` adds to each record.
const PROVENANCE: [(&str, Type); 3] =
    [("_topic", Type::String), ("_partition", Type::Int), ("_offset", Type::Long)];
/// The column that holds, as JSON, a record's fields that the sink's `schema` lacks.
const EXTRA: (&str, Type) = ("_extra", Type::String);

/// Encodes the records of one file sink. Each task has its own clone.
#[derive(Clone)]
pub(crate) struct RecordEncoder {
    pub folders: FolderTemplate,
    /// `None` for lines of JSON.
    pub rows: Option<RowEncoder>,
    provenance: bool,
    /// Whether the folders get `_SUCCESS` markers.
    is_marked: bool,
    rules: Arc<FieldRules>,
    /// The buffer for a record that has to be serialized as JSON.
    scratch: Vec<u8>,
}

impl RecordEncoder {
    pub fn new(
        folders: FolderTemplate,
        provenance: bool,
        is_marked: bool,
        rows: Option<RowEncoder>,
    ) -> Self {
        Self {
            rules: folders.rules.clone(),
            folders,
            rows,
            provenance,
            is_marked,
            scratch: Vec::new(),
        }
    }
}

impl<T: Serialize + Record> Encode<T> for RecordEncoder {
    fn encode(&mut self, tuple: Tuple<'_, T>, line: &mut Vec<u8>) -> Result<LinePlacement<'_>> {
        let stays_avro = self.rows.as_ref().is_some_and(|rows| rows.from_json.is_none())
            && avro_of(tuple.record()).is_some();

        // A record that stays Avro is converted to JSON only as far as its folder needs.
        let record = match stays_avro {
            false => View::of(tuple.record(), &mut self.scratch)?,
            true if self.folders.fields().all(|path| path.member().is_none()) => View::NOTHING,
            true => {
                let is_wanted =
                    |name: &str| self.folders.fields().any(|path| path.needs_member(name));
                View::of_part(tuple.record(), &is_wanted, BytesAs::Base64, &mut self.scratch)?
            }
        };

        let is_dated = self.folders.is_dated;
        let (folder, time) = self.folders.folder_of(tuple, record)?;
        let time_ms = if is_dated { time.as_millisecond() } else { tuple.message().record_time() };

        let schema = match &mut self.rows {
            Some(rows) => Some(match rows.from_json.is_some() || stays_avro {
                true => {
                    rows.write(tuple, record, &self.rules, line).map_err(SchemaMismatch::reject)?
                }
                false => rows.write_json(tuple, record, line)?,
            }),
            None if self.provenance => {
                write_with_provenance(tuple, record, line)?;
                line.push(b'\n');
                None
            }
            None => {
                match record.is_one_line {
                    true => line.extend_from_slice(record.text.as_bytes()),
                    false => copy_without_line_breaks(record.text.as_bytes(), line),
                }
                line.push(b'\n');
                None
            }
        };
        Ok(LinePlacement { folder, schema, time_ms, is_marked: self.is_marked })
    }
}

/// Appends the JSON object `record` without its line breaks, to which the provenance fields are added.
fn write_with_provenance<T>(
    tuple: Tuple<'_, T>,
    record: View<'_>,
    line: &mut Vec<u8>,
) -> Result<()> {
    let unclosed = record.text.as_bytes().strip_suffix(b"}").map(<[u8]>::trim_ascii_end);
    let unclosed =
        unclosed.ok_or_else(|| Error::reject("provenance needs a record with fields"))?;
    // Readers disagree on which value a duplicate name has.
    let has = |name: &&str| {
        memchr::memmem::find(unclosed, name.as_bytes()).is_some() && record.member(name).is_some()
    };
    if let Some(name) = PROVENANCE.iter().map(|(name, _)| *name).find(has) {
        return Err(Error::reject(format!("provenance would overwrite the field `{name}`")));
    }
    copy_without_line_breaks(unclosed, line);
    line.extend_from_slice(if unclosed == b"{" { b"\"_topic\":" } else { b",\"_topic\":" });
    serde_json::to_writer(&mut *line, tuple.topic())?;
    let partition = tuple.partition();
    let offset = tuple.message().offset();
    Ok(write!(line, ",\"_partition\":{partition},\"_offset\":{offset}}}")?)
}

/// Copies JSON without its line breaks. In valid JSON, a line break can only be white space.
fn copy_without_line_breaks(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

/// Encodes records as rows, for a format with a schema.
#[derive(Clone)]
pub(crate) struct RowEncoder {
    pub files: Arc<RowFiles>,
    /// Converts JSON to the sink's `schema`. If `None`, an Avro record has its own schema, and the
    /// columns of any other record are inferred.
    pub from_json: Option<FromJson>,
    /// Why the sink's `schema` could not be used. The error is kept for later, because `topology schema`
    /// may be about to write that file.
    pub schema_error: Option<Error>,
    provenance: bool,
    /// Cached by the fingerprint of a record's schema, and whether the record has unknown fields.
    layouts: BTreeMap<(u64, bool), RowLayout>,
    shapes: ShapeReader,
}

/// The schema of a row, which is the record's schema plus the sink's own columns.
#[derive(Clone)]
struct RowLayout {
    fingerprint: u64,
    schema: RowSchema,
    /// `None` if the format does not limit the cells of a row.
    cells: Option<CellCounter>,
}

impl RowEncoder {
    /// Returns an encoder for a sink that has no `schema`.
    pub fn without_schema(files: Arc<RowFiles>, provenance: bool) -> Self {
        Self {
            files,
            from_json: None,
            schema_error: None,
            provenance,
            layouts: BTreeMap::new(),
            shapes: ShapeReader::default(),
        }
    }

    /// Returns an encoder that converts records to the sink's `schema`. Fails if the format cannot
    /// hold that schema.
    pub fn for_json(
        files: Arc<RowFiles>,
        provenance: bool,
        from_json: FromJson,
    ) -> Result<Self, String> {
        if let Some(name) = from_json.schema.name_in_two_cases() {
            return Err(format!(
                "`{name}` differs from another field only in letter case, and readers would take one for the other; rename it"
            ));
        }
        let rows = Self::without_schema(files, provenance);
        rows.row_schema(&from_json.schema, from_json.keeps_unknown())
            .map_err(|why| why.to_string())?;
        Ok(Self { from_json: Some(from_json), ..rows })
    }

    /// Returns the schema of the rows for records of `schema`: that schema plus the sink's own columns.
    /// `has_extra` adds the column for unknown fields.
    pub fn row_schema(&self, schema: &Arc<Schema>, has_extra: bool) -> AvroResult<Arc<Schema>> {
        let provenance = PROVENANCE.into_iter().filter(|_| self.provenance);
        let added = Vec::from_iter(has_extra.then_some(EXTRA).into_iter().chain(provenance));
        let taken = |name| {
            SchemaMismatch::new("would be overwritten by a column of the sink's own").within(name)
        };
        let schema = if added.is_empty() {
            schema.clone()
        } else {
            schema.with_fields(&added).map_err(taken)?
        };
        self.files.format.check(&schema)?;
        Ok(schema)
    }

    /// Returns a record's own schema with field names that the format can hold, such as `Order_ID` for
    /// the CSV column `Order ID` in an Avro file.
    pub fn with_storable_names(&self, schema: &Arc<Schema>) -> Arc<Schema> {
        let renamed =
            self.files.format.is_read_with_avro_schema().then(|| schema.with_proper_names());
        renamed.flatten().map_or(schema.clone(), Arc::new)
    }

    /// Appends a record whose columns are inferred, as a framed row of JSON text. Returns its shape.
    pub fn write_json<T: Record>(
        &mut self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
        line: &mut Vec<u8>,
    ) -> Result<&RowSchema> {
        let declared = parsed_of(tuple.record()).and_then(|parsed| parsed.json_schema.as_ref());
        let mut rewritten = Vec::new();
        let record = match declared {
            Some(schema) => {
                write_with_iso_times(record.whole(), schema, &mut rewritten);
                View::of_text(&rewritten)?
            }
            None => record,
        };

        let start = framing::begin_row(line);
        let row = if self.provenance {
            write_with_provenance(tuple, record, line)?;
            View::of_text(&line[start + framing::HEADER_SIZE..])?
        } else {
            line.extend_from_slice(record.text.as_bytes());
            record
        };
        let is_typed = json_of(tuple.record()).is_none();
        let shape = self.shapes.shape_of(row.whole(), declared, is_typed).ok_or_else(|| {
            Error::reject("the record is not an object, so it cannot be written as a row")
        })?;
        framing::end_row(&mut line[start..], framing::JSON_ROW).map_err(SchemaMismatch::reject)?;
        Ok(shape)
    }

    /// Appends the record to `line` as a framed Avro row, and returns the row's schema.
    fn write<T: Record>(
        &mut self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
        rules: &FieldRules,
        line: &mut Vec<u8>,
    ) -> AvroResult<&RowSchema> {
        let start = framing::begin_row(line);
        let (record_schema, has_extra) = match (&mut self.from_json, avro_of(tuple.record())) {
            (Some(from_json), _) => {
                let extra = from_json
                    .encode(record.whole(), rules.time_reader(tuple), line)?
                    .map(|extra| write_bytes(extra, line));
                (&from_json.schema, extra.is_some())
            }
            (None, Some(avro)) => {
                line.extend_from_slice(&avro.bytes);
                (&avro.schema, false)
            }
            (None, None) => return Err(SchemaMismatch::new("has no schema")),
        };
        if self.provenance {
            write_bytes(tuple.topic().as_bytes(), line);
            write_long(tuple.partition().into(), line);
            write_long(tuple.message().offset(), line);
        }

        let key = (record_schema.fingerprint, has_extra);
        if !self.layouts.contains_key(&key) {
            // With declared types, Kafka Connect's time types (`connect.name`) are ignored. Existing
            // ledgers have the fingerprints of such schemas, and a repair must reproduce them.
            let is_declared = self.files.registry.types(tuple.as_read().0) == TypeMapping::Declared;
            let record_schema = record_schema
                .without_connect_times()
                .filter(|_| is_declared)
                .map_or(record_schema.clone(), Arc::new);
            let schema = self.row_schema(&self.with_storable_names(&record_schema), has_extra)?;
            let cells = self.files.format.cell_counter(&schema)?;
            self.layouts.insert(key, RowLayout { fingerprint: schema.fingerprint, schema, cells });
        }
        let RowLayout { fingerprint, schema, cells } = &self.layouts[&key];
        if let Some(cells) = cells {
            cells.check(&line[start + framing::HEADER_SIZE..])?;
        }
        framing::end_row(&mut line[start..], *fingerprint)?;
        Ok(schema)
    }
}
