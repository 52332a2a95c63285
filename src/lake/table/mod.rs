//! What `topology schema` says of a file sink.

pub(crate) mod ddl;

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

pub(crate) use self::ddl::Dialect;
use super::sink::encoder::Encoder;
use crate::api::Sink;
use crate::base::{Error, Result};
use crate::lake::spec::FileSpec;
use crate::records::View;
use crate::records::avro::{Absent, Avro, Schema, SchemaInference, SchemaMismatch};
use crate::spi::{AnySink, erase_sink};
use crate::tuple::{Record, Tuple};

pub(crate) struct Table {
    spec: FileSpec,
    encoder: Encoder,
    sample: Sampler,
    /// Erases the sampler for the type of the sink's records.
    erase: fn(Sampler) -> Box<dyn AnySink>,
}

#[derive(Clone)]
struct Sampler {
    topics: Option<regex::Regex>,
    seen: Arc<Mutex<Sample>>,
}

#[derive(Default)]
struct Sample {
    records: u64,
    topic: Option<String>,
    guess: SchemaInference,
    /// The distinct schemas of the sampled Avro records, in the order in which they came.
    schemas: Vec<Arc<Schema>>,
}

impl<T: Serialize + Record> Sink<T> for Sampler {
    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let seen = &mut *self.seen.lock();
        match (tuple.record() as &dyn Any).downcast_ref::<Avro>() {
            Some(avro)
                if seen
                    .schemas
                    .iter()
                    .any(|known| known.fingerprint == avro.schema.fingerprint) => {}
            Some(avro) => seen.schemas.push(avro.schema.clone()),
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

impl Table {
    pub(crate) fn new<T: Serialize + Record>(spec: &FileSpec, encoder: &Encoder) -> Self {
        let sample = Sampler { topics: spec.topics.clone(), seen: Arc::default() };
        Self { spec: spec.clone(), encoder: encoder.clone(), sample, erase: erase_sink::<T> }
    }

    /// To be run in place of the file sink.
    pub fn sampler(&self) -> Box<dyn AnySink> {
        (self.erase)(self.sample.clone())
    }

    pub fn records(&self) -> u64 {
        self.sample.seen.lock().records
    }

    pub fn has_schema(&self) -> bool {
        self.encoder.rows.as_ref().is_some_and(|rows| rows.given.is_some())
    }

    /// One that fits the sample.
    pub fn proposal(&self, name: &str) -> Result<Arc<Schema>> {
        let seen = self.sample.seen.lock();
        if !seen.schemas.is_empty() {
            let absent = self
                .encoder
                .rows
                .as_ref()
                .map_or(Absent::Null, |rows| rows.format.container.absent());
            return merge_all(&seen.schemas, absent);
        }
        seen.guess.schema(name).map(Arc::new).ok_or_else(|| {
            Error::fatal(match seen.records {
                0 => "no record of the sample reaches the sink; `local` tells what becomes of them",
                _ => "the sink's records are not all objects with fields, so they make no table",
            })
        })
    }

    /// Why the sink would refuse a schema.
    pub fn objection(&self, schema: &Arc<Schema>) -> Option<SchemaMismatch> {
        self.encoder.rows.as_ref()?.schema_for(schema, false).err()
    }

    /// The statements that make a table of the files of a topic, by default the sample's.
    pub fn ddl(&self, dialect: Dialect, name: &str, topic: Option<&str>) -> Result<String> {
        let no_rows = || {
            Error::settings("a table is printed for a `format` of \"parquet\" or \"avro\"; set one")
        };
        let rows = self.encoder.rows.as_ref().ok_or_else(no_rows)?;
        rows.flaw.clone().map_or(Ok(()), Err)?;
        let sampled = self.sample.seen.lock().schemas.clone();
        let (own, has_extra) = match &rows.given {
            Some(given) => (vec![given.schema.clone()], given.keeps_unknown()),
            None if sampled.is_empty() => (vec![self.proposal(name)?], true),
            None => (sampled, false),
        };
        let mut schemas = Vec::new();
        for own in &own {
            // Files lack the column for unknown fields until they need it.
            for has_extra in [has_extra, false] {
                schemas.push(rows.schema_for(own, has_extra).map_err(Error::fatal)?);
            }
        }
        let topic = topic.map(str::to_owned).or(self.sample.seen.lock().topic.clone());
        let table = ddl::Definition { name, schemas: &schemas, format: &rows.format, dialect };
        table.statements(&self.spec, topic.as_deref())
    }
}

/// One schema with the fields of all, whatever their records are called.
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
