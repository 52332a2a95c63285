//! From a record to its folder, and its line or its row.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use serde::Serialize;

use super::folders::Folders;
use crate::base::{Error, Result};
use crate::lake::encoders::format::RowSchema;
use crate::lake::encoders::rows;
use crate::lake::encoders::rows::{Cells, Container, RowFiles, Types};
use crate::lake::writer::encoded_lines::{Encode, LinePlacement};
use crate::records::View;
use crate::records::avro::{
    Avro, AvroResult, BytesAs, FromJson, Schema, SchemaMismatch, Type, write_bytes, write_long,
};
use crate::records::fields::FieldRules;
use crate::tuple::{Record, Tuple};

const PROVENANCE: [(&str, Type); 3] =
    [("_topic", Type::String), ("_partition", Type::Int), ("_offset", Type::Long)];
/// The column for the fields that a given schema lacks.
const EXTRA: (&str, Type) = ("_extra", Type::String);

#[derive(Clone)]
pub(crate) struct Encoder {
    pub folders: Folders,
    /// `None` for lines of JSON.
    pub rows: Option<Rows>,
    provenance: bool,
    is_marked: bool,
    rules: Arc<FieldRules>,
    scratch: Vec<u8>,
}

impl Encoder {
    pub fn new(folders: Folders, provenance: bool, is_marked: bool, rows: Option<Rows>) -> Self {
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

impl<T: Serialize + Record> Encode<T> for Encoder {
    fn encode(&mut self, tuple: Tuple<'_, T>, line: &mut Vec<u8>) -> Result<LinePlacement<'_>> {
        let stays_avro = self.rows.as_ref().is_some_and(|rows| rows.given.is_none());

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
        let (folder, time) = self.folders.of(tuple, record)?;
        let time_ms = if is_dated { time.as_millisecond() } else { tuple.message().record_time() };
        let schema = match &mut self.rows {
            Some(rows) => {
                Some(rows.write(tuple, record, &self.rules, line).map_err(SchemaMismatch::reject)?)
            }
            None if self.provenance => write_with_provenance(tuple, record, line).map(|()| None)?,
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

fn write_with_provenance<T>(
    tuple: Tuple<'_, T>,
    record: View<'_>,
    line: &mut Vec<u8>,
) -> Result<()> {
    let open = record.text.as_bytes().strip_suffix(b"}").map(<[u8]>::trim_ascii_end);
    let open = open.ok_or_else(|| Error::reject("provenance needs a record with fields"))?;
    // A name that stands twice is read differently by different readers.
    let has = |name: &&str| {
        memchr::memmem::find(open, name.as_bytes()).is_some() && record.member(name).is_some()
    };
    if let Some(name) = PROVENANCE.iter().map(|(name, _)| *name).find(has) {
        return Err(Error::reject(format!("provenance would overwrite the field `{name}`")));
    }
    copy_without_line_breaks(open, line);
    line.extend_from_slice(if open == b"{" { b"\"_topic\":" } else { b",\"_topic\":" });
    serde_json::to_writer(&mut *line, tuple.topic())?;
    let partition = tuple.partition();
    let offset = tuple.message().offset();
    Ok(writeln!(line, ",\"_partition\":{partition},\"_offset\":{offset}}}")?)
}

/// In valid JSON they can only be white space.
fn copy_without_line_breaks(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

#[derive(Clone)]
pub(crate) struct Rows {
    pub format: Arc<RowFiles>,
    /// Without it, each record brings its schema.
    pub given: Option<FromJson>,
    /// Why that could not be read. `topology schema` may be about to write it.
    pub flaw: Option<Error>,
    provenance: bool,
    /// By a record's fingerprint, and whether it has unknown fields.
    known: BTreeMap<(u64, bool), Known>,
}

/// Of a row.
#[derive(Clone)]
struct Known {
    fingerprint: u64,
    schema: RowSchema,
    cells: Option<Cells>,
}

impl Rows {
    pub fn of_avro(format: Arc<RowFiles>, provenance: bool) -> Self {
        Self { format, given: None, flaw: None, provenance, known: BTreeMap::new() }
    }

    pub fn of_json(
        format: Arc<RowFiles>,
        provenance: bool,
        given: FromJson,
    ) -> Result<Self, String> {
        if let Some(name) = given.schema.name_in_two_cases() {
            return Err(format!(
                "`{name}` differs from another field only in letter case, and readers would take one for the other; rename it"
            ));
        }
        let rows = Self::of_avro(format, provenance);
        rows.schema_for(&given.schema, given.keeps_unknown()).map_err(|why| why.to_string())?;
        Ok(Self { given: Some(given), ..rows })
    }

    /// That of the rows which records of a schema become.
    pub fn schema_for(&self, schema: &Arc<Schema>, has_extra: bool) -> AvroResult<Arc<Schema>> {
        let provenance = PROVENANCE.into_iter().filter(|_| self.provenance);
        let more = Vec::from_iter(has_extra.then_some(EXTRA).into_iter().chain(provenance));
        let taken = |name| {
            SchemaMismatch::new("would be overwritten by a column of the sink's own").within(name)
        };
        let schema = if more.is_empty() {
            schema.clone()
        } else {
            schema.with_fields(&more).map_err(taken)?
        };
        self.format.container.check(&schema).map(|()| schema)
    }

    fn write<T: Record>(
        &mut self,
        tuple: Tuple<'_, T>,
        record: View<'_>,
        rules: &FieldRules,
        line: &mut Vec<u8>,
    ) -> AvroResult<&RowSchema> {
        let start = rows::begin_row(line);
        let (own, has_extra) =
            match (&mut self.given, (tuple.record() as &dyn Any).downcast_ref::<Avro>()) {
                (Some(given), _) => {
                    let extra = given
                        .encode(record.whole(), rules.time_reader(tuple), line)?
                        .map(|extra| write_bytes(extra, line));
                    (&given.schema, extra.is_some())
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
        let key = (own.fingerprint, has_extra);
        if !self.known.contains_key(&key) {
            // Declared types keep the fingerprints that ledgers have from before `connect.name` was followed.
            let is_declared = self.format.tables.types(tuple.as_read().0) == Types::Declared;
            let own =
                own.without_connect_times().filter(|_| is_declared).map_or(own.clone(), Arc::new);
            let schema = self.schema_for(&own, has_extra)?;
            let cells = (self.format.container == Container::Parquet)
                .then(|| Cells::of(&schema))
                .transpose()?;
            self.known.insert(key, Known { fingerprint: schema.fingerprint, schema, cells });
        }
        let Known { fingerprint, schema, cells } = &self.known[&key];
        cells.iter().try_for_each(|cells| cells.check(&line[start + rows::HEAD..]))?;
        rows::end_row(&mut line[start..], *fingerprint)?;
        Ok(schema)
    }
}
