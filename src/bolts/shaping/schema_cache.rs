//! Caches the Avro schemas that the steps of a `Shape` produce. Deriving a schema is slow, and a
//! topic has few schemas, so each is derived once and not for each record. `Shape` calls this for
//! Avro records only, and each instance of the bolt has its own cache. Nothing is evicted.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{Error, Result};
use crate::records::avro::{Avro, AvroResult, Edit, Reshaping, Schema, SchemaMismatch, Type};
use crate::records::json::FieldChange;

/// The most schemas that a step keeps. Messages in Connect's envelope can bring any number.
const MAX_SCHEMAS: usize = 1024;

/// The schemas that each step of a shape has produced so far.
#[derive(Clone, Default)]
pub(super) struct SchemaCache {
    /// A short list for each step, indexed by the step's number.
    steps: Vec<Vec<CachedSchema>>,
    /// The plans of the steps that keep and move fields, by the fingerprint of their input schema.
    reshapings: BTreeMap<(ReshapeStep, u64), Result<Arc<Reshaping>, String>>,
    /// The declared columns of JSON records after the whole shape, by the fingerprint of those before it
    /// and whether the record is a change.
    pub declared: BTreeMap<(u64, bool), Option<Arc<Schema>>>,
}

/// A step that keeps or moves fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReshapeStep {
    Keep { is_change: bool },
    Lift,
    Flatten,
}

/// The output schema of one step for one input schema.
#[derive(Clone)]
struct CachedSchema {
    /// The fingerprint of the input schema.
    fingerprint: u64,
    /// The type of the field that the step adds, if it adds any. The type may differ between
    /// records.
    added: Option<Type>,
    after: Arc<Schema>,
}

impl SchemaCache {
    /// Returns the schema after `step`, and calls `make` if it is not cached yet.
    pub fn get(
        &mut self,
        step: usize,
        before: &Schema,
        added: Option<&Type>,
        make: impl FnOnce() -> AvroResult<Arc<Schema>>,
    ) -> Result<Arc<Schema>> {
        self.steps.resize_with(self.steps.len().max(step + 1), Vec::new);
        let known = &mut self.steps[step];
        let is_same = |own: &&CachedSchema| {
            own.fingerprint == before.fingerprint && own.added.as_ref() == added
        };
        if let Some(own) = known.iter().find(is_same) {
            return Ok(own.after.clone());
        }
        let after = make().map_err(SchemaMismatch::reject)?;
        if known.len() == MAX_SCHEMAS {
            known.remove(0);
        }
        known.push(CachedSchema {
            fingerprint: before.fingerprint,
            added: added.cloned(),
            after: after.clone(),
        });
        Ok(after)
    }

    /// Keeps or moves a record's fields, and calls `plan` if its schema is new. Returns the indexes of the
    /// paths that the schema has.
    pub fn reshape(
        &mut self,
        step: ReshapeStep,
        record: &mut Avro,
        plan: impl FnOnce(&Schema) -> Result<Reshaping, String>,
    ) -> Result<&[usize]> {
        let cached = self.reshapings.entry((step, record.schema.fingerprint));
        let cached = cached.or_insert_with(|| plan(&record.schema).map(Arc::new));
        let reshaping = cached.as_ref().map_err(Error::reject)?;
        *record = reshaping.apply(record).map_err(SchemaMismatch::reject)?;
        Ok(&reshaping.matched)
    }

    /// Applies a change to a record's bytes and schema. Returns whether the path matched.
    pub fn change(
        &mut self,
        step: usize,
        record: &mut Avro,
        path: &[String],
        change: &FieldChange,
    ) -> Result<bool> {
        let edit = Edit { path, change };
        let schema = self.get(step, &record.schema, None, || edit.schema(&record.schema))?;
        let mut bytes = Vec::with_capacity(record.bytes.len());
        let has_matched = edit.apply(record, &mut bytes).map_err(SchemaMismatch::reject)?;
        *record = Avro { schema, bytes: bytes.into() };
        Ok(has_matched)
    }
}
