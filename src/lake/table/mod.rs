//! What `topology schema` needs from a file sink. The command runs the topology on sample records, with
//! a sampling sink in place of the file sink, and then proposes a schema or prints DDL.
//!
//! - `ddl`: the `CREATE TABLE` statements.

pub(crate) mod ddl;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use self::ddl::DdlDialect;
use super::sink::encoder::RecordEncoder;
use crate::api::Sink;
use crate::base::{Error, Result};
use crate::lake::spec::FileSpec;
use crate::records::avro::{Absent, Schema, SchemaInference, SchemaMismatch};
use crate::records::{View, avro_of};
use crate::spi::{AnySink, erase_sink};
use crate::tuple::{Record, Tuple};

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
    seen: Arc<Mutex<TableSample>>,
}

/// What the sampled records have shown.
#[derive(Default)]
struct TableSample {
    records: u64,
    /// The topic of the first record.
    topic: Option<String>,
    /// The schema inferred from the records that are not Avro.
    guess: SchemaInference,
    /// The distinct schemas of the sampled Avro records, in the order in which they came.
    schemas: Vec<Arc<Schema>>,
}

impl<T: Serialize + Record> Sink<T> for SamplingSink {
    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let seen = &mut *self.seen.lock();
        match avro_of(tuple.record()) {
            Some(avro) => {
                let fingerprint = avro.schema.fingerprint;
                if !seen.schemas.iter().any(|known| known.fingerprint == fingerprint) {
                    seen.schemas.push(avro.schema.clone());
                }
            }
            None => seen.guess.see(View::of(tuple.record(), &mut Vec::new())?.whole()),
        }
        seen.topic.get_or_insert_with(|| tuple.topic().to_owned());
        seen.records += 1;
        Ok(())
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.topics.as_ref().is_none_or(|topics| topics.is_match(topic))
    }
}

impl SinkTable {
    pub(crate) fn new<T: Serialize + Record>(spec: &FileSpec, encoder: &RecordEncoder) -> Self {
        let sample = SamplingSink { topics: spec.topics.clone(), seen: Arc::default() };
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
        if !seen.schemas.is_empty() {
            let absent =
                self.encoder.rows.as_ref().map_or(Absent::Null, |rows| rows.files.format.absent());
            return merge_all(&seen.schemas, absent);
        }
        seen.guess.schema(name).map(Arc::new).ok_or_else(|| {
            Error::fatal(match seen.records {
                0 => "no record of the sample reaches the sink; run `local` to see what happens to the records",
                _ => "the sink's records are not all objects with fields, so they cannot form a table",
            })
        })
    }

    /// Returns why the sink would refuse `schema`, if it would.
    pub fn objection(&self, schema: &Arc<Schema>) -> Option<SchemaMismatch> {
        // `false`: without the column for unknown fields.
        self.encoder.rows.as_ref()?.row_schema(schema, false).err()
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

        let sampled = self.sample.seen.lock().schemas.clone();
        let (record_schemas, has_extra) = match &rows.from_json {
            Some(from_json) => (vec![from_json.schema.clone()], from_json.keeps_unknown()),
            None if sampled.is_empty() => (vec![self.proposal(name)?], true),
            None => (sampled, false),
        };
        let mut schemas = Vec::new();
        for record_schema in &record_schemas {
            // Files lack the column for unknown fields until they need it.
            for has_extra in [has_extra, false] {
                schemas.push(rows.row_schema(record_schema, has_extra).map_err(Error::fatal)?);
            }
        }
        let topic = topic.map(str::to_owned).or(self.sample.seen.lock().topic.clone());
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
                "the records give a field different types, so no one schema fits them; rename it in `[shape]`",
            )
        };
        merged = wider.ok_or_else(clash)?.into();
    }
    Ok(merged)
}
