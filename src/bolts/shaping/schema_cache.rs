use std::sync::Arc;

use crate::base::Result;
use crate::records::avro::{Avro, AvroResult, Edit, Schema, SchemaMismatch, Type};
use crate::records::json::FieldChange;

/// The schemas that the steps of a shape have given so far. A topic has few, so each step has a short list.
#[derive(Clone, Default)]
pub(super) struct SchemaCache {
    steps: Vec<Vec<CachedSchema>>,
}

#[derive(Clone)]
struct CachedSchema {
    /// Of the schema before the step.
    fingerprint: u64,
    added: Option<Type>,
    after: Arc<Schema>,
}

impl SchemaCache {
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
        known.push(CachedSchema {
            fingerprint: before.fingerprint,
            added: added.cloned(),
            after: after.clone(),
        });
        Ok(after)
    }

    /// Says whether the path has matched.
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
