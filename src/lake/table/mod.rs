//! What `topology schema` needs from a file sink. The command runs the topology on sample records, with
//! a sampling sink in place of the file sink, and then proposes a schema or prints DDL.
//!
//! - `ddl`: the `CREATE TABLE` statements.

pub(crate) mod ddl;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use self::ddl::DdlDialect;
use super::encoders::rows::framing::HEADER_SIZE;
use super::encoders::rows::inferred::{RowShape, Sample};
use super::sink::encoder::{RecordEncoder, RowEncoder};
use crate::api::Sink;
use crate::base::{Error, Result};
use crate::lake::spec::FileSpec;
use crate::records::avro::{Absent, Schema, SchemaInference, SchemaMismatch};
use crate::records::{View, avro_of};
use crate::spi::{AnySink, erase_sink};
use crate::stores::OpenStore;
use crate::tuple::{Record, Tuple};

const NO_RECORD: &str =
    "no record of the sample reaches the sink; run `local` to see what happens to the records";

/// The table that a file sink writes: its settings, and a sample of its records.
pub(crate) struct SinkTable {
    spec: FileSpec,
    encoder: RecordEncoder,
    sample: SamplingSink,
    /// Boxes the sampling sink as a sink of the file sink's record type.
    erase: fn(SamplingSink) -> Box<dyn AnySink>,
}

/// A sink that only notes the shape of its records.
#[derive(Clone)]
struct SamplingSink {
    topics: Option<regex::Regex>,
    /// The sink's encoder, if it infers the columns of JSON records.
    inferring: Option<RowEncoder>,
    seen: Arc<Mutex<TableSample>>,
}

/// What the sampled records have shown.
#[derive(Default)]
struct TableSample {
    records: u64,
    topics: BTreeSet<String>,
    /// The schema to propose for the records that are not Avro.
    guess: SchemaInference,
    /// For each topic, what the sink infers the columns of those records from.
    json: BTreeMap<String, Sample>,
    /// The distinct topics and schemas of the sampled Avro records, in the order in which they came.
    schemas: Vec<(String, Arc<Schema>)>,
}

impl<T: Serialize + Record> Sink<T> for SamplingSink {
    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let seen = &mut *self.seen.lock();
        match avro_of(tuple.record()) {
            Some(avro) => {
                let is_known = |(topic, schema): &(String, Arc<Schema>)| {
                    topic == tuple.topic() && schema.fingerprint == avro.schema.fingerprint
                };
                if !seen.schemas.iter().any(is_known) {
                    seen.schemas.push((tuple.topic().to_owned(), avro.schema.clone()));
                }
            }
            None => {
                let mut scratch = Vec::new();
                let record = View::of(tuple.record(), &mut scratch)?;
                seen.guess.see(record.whole());
                if let Some(mut rows) = self.inferring.clone() {
                    let mut frame = Vec::new();
                    let shape = rows.write_json(tuple, record, &mut frame)?;
                    let row = View::of_text(&frame[HEADER_SIZE..])?.whole();
                    if let Some(shape) = shape.downcast_ref::<RowShape>() {
                        seen.json.entry(tuple.topic().to_owned()).or_default().add(row, shape);
                    }
                }
            }
        }
        seen.topics.insert(tuple.topic().to_owned());
        seen.records += 1;
        Ok(())
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }
}

impl SinkTable {
    pub(crate) fn new<T: Serialize + Record>(spec: &FileSpec, encoder: &RecordEncoder) -> Self {
        let inferring = encoder.rows.clone().filter(|rows| rows.from_json.is_none());
        let sample = SamplingSink { topics: spec.topics.clone(), inferring, seen: Arc::default() };
        Self { spec: spec.clone(), encoder: encoder.clone(), sample, erase: erase_sink::<T> }
    }

    /// Returns the sink to run in place of the file sink.
    pub fn sampler(&self) -> Box<dyn AnySink> {
        (self.erase)(self.sample.clone())
    }

    /// Returns how many records have been sampled.
    pub fn records(&self) -> u64 {
        self.sample.seen.lock().records
    }

    /// Returns whether the sink has a usable `schema` setting.
    pub fn has_schema(&self) -> bool {
        self.encoder.rows.as_ref().is_some_and(|rows| rows.from_json.is_some())
    }

    /// Returns a schema that fits all sampled records. An inferred schema is called `name`.
    pub fn proposal(&self, name: &str) -> Result<Arc<Schema>> {
        let seen = self.sample.seen.lock();
        let declared = seen.schemas.iter().map(|(_, schema)| schema.clone());
        let schemas = Vec::from_iter(declared.chain(seen.guess.schema(name).map(Arc::new)));
        if schemas.is_empty() {
            return Err(Error::fatal(match seen.records {
                0 => NO_RECORD,
                _ => {
                    "the sink's records are not all objects with fields, so they cannot form a table"
                }
            }));
        }
        let absent =
            self.encoder.rows.as_ref().map_or(Absent::Null, |rows| rows.files.format.absent());
        merge_all(&schemas, absent)
    }

    /// Reads the columns that the table of `topic` has stored, so that its DDL agrees with its files.
    /// Does nothing unless the sample has records whose columns are inferred.
    pub async fn read_stored_columns(&self, topic: Option<&str>, open: &OpenStore) -> Result<()> {
        let has_json = !self.sample.seen.lock().json.is_empty();
        match (&self.encoder.rows, self.described_topic(topic)?) {
            (Some(rows), Some(topic)) if has_json => rows.files.peek_columns(&topic, open).await,
            _ => Ok(()),
        }
    }

    /// Returns `topic`, or else a topic of the sample. Fails if the sample's topics have several tables.
    fn described_topic(&self, topic: Option<&str>) -> Result<Option<String>> {
        let seen = self.sample.seen.lock();
        let (None, Some(first), Some(rows)) = (topic, seen.topics.first(), &self.encoder.rows)
        else {
            return Ok(topic.map(str::to_owned));
        };
        if seen.topics.iter().all(|other| rows.files.registry.is_same_table(first, other)) {
            return Ok(Some(first.clone()));
        }
        let topics = Vec::from_iter(seen.topics.iter().map(String::as_str)).join(", ");
        Err(Error::settings(format!(
            "each topic has its own table; name one with --topic: {topics}"
        )))
    }

    /// Returns the schemas of the rows in the table of `topic`.
    fn row_schemas(&self, rows: &RowEncoder, topic: &str) -> Result<Vec<Arc<Schema>>> {
        let row_schema = |schema: &Arc<Schema>, has_extra| {
            rows.row_schema(schema, has_extra).map_err(Error::fatal)
        };
        if let Some(from_json) = &rows.from_json {
            // Files lack the column for unknown fields until they need it.
            let variants = [from_json.keeps_unknown(), false].into_iter();
            return variants.map(|has_extra| row_schema(&from_json.schema, has_extra)).collect();
        }

        let seen = self.sample.seen.lock();
        let registry = &rows.files.registry;
        let mut schemas = Vec::new();
        for (_, schema) in seen.schemas.iter().filter(|(own, _)| registry.is_same_table(own, topic))
        {
            schemas.push(row_schema(&rows.with_storable_names(schema), false)?);
        }
        let samples = seen.json.iter().filter(|(own, _)| registry.is_same_table(own, topic));
        let grown = Vec::from_iter(samples.map(|(_, sample)| registry.infer(topic, sample)));
        schemas.extend(grown.last().map(|columns| columns.schema()));
        if schemas.is_empty() {
            return Err(Error::fatal(NO_RECORD));
        }
        Ok(schemas)
    }

    /// Returns why the sink would refuse `schema`, if it would.
    pub fn objection(&self, schema: &Arc<Schema>) -> Option<SchemaMismatch> {
        if let Some(name) = schema.name_in_two_cases() {
            let why = "differs from another field only in letter case";
            return Some(SchemaMismatch::new(why).within(name));
        }
        let rows = self.encoder.rows.as_ref()?;
        let has_extra = rows.from_json.as_ref().is_none_or(|from_json| from_json.keeps_unknown());
        rows.row_schema(schema, has_extra).err()
    }

    /// Returns the statements that create a table over the files of `topic`, by default the sample's topic.
    pub fn ddl(&self, dialect: DdlDialect, name: &str, topic: Option<&str>) -> Result<String> {
        let no_rows = || {
            Error::settings("a table is printed for a `format` of \"parquet\" or \"avro\"; set one")
        };
        let rows = self.encoder.rows.as_ref().ok_or_else(no_rows)?;
        if let Some(error) = &rows.schema_error {
            return Err(error.clone());
        }

        let topic = self.described_topic(topic)?;
        let schemas = self.row_schemas(rows, topic.as_deref().unwrap_or_default())?;
        let table = ddl::TableDefinition { name, schemas: &schemas, files: &rows.files, dialect };
        table.statements(&self.spec, topic.as_deref())
    }
}

/// Returns one schema with the fields of all `schemas`, even if their records have different names.
fn merge_all(schemas: &[Arc<Schema>], absent: Absent) -> Result<Arc<Schema>> {
    let mut merged = schemas[0].clone();
    for schema in schemas {
        let name = merged[merged.root].key();
        let wider =
            merged.merge(schema, absent).or_else(|| merged.merge(&schema.named(name), absent));
        let clash = || {
            Error::fatal(
                "the records give a field different types, so no one schema fits them; rename it in `[shape]`, or choose one topic with --topic",
            )
        };
        merged = wider.ok_or_else(clash)?.into();
    }
    Ok(merged)
}
