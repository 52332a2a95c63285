//! `split = "PATH"`: has the inner decoder read a message, and makes a record of each element of the
//! array at that path.
//!
//! The message's other fields go into one field of each record, the *parent field*. They are not
//! mixed with the element's own, because an element without an `id` would then take the message's, and
//! dedup would drop it as a copy of the next.

use std::sync::Arc;

use super::json_array::SplitObject;
use super::{MAX_ELEMENTS, too_many_elements};
use crate::base::{Error, Result};
use crate::formats::json::JsonDecoder;
use crate::records::avro::{ArraySplit, Avro, Schema, SchemaMismatch};
use crate::records::decoder::{Decoded, Decoder, FixedFields, Payload};
use crate::records::json::{FieldPath, Json, MovedPaths, RedactionPaths, names};
use crate::records::{Body, Parsed};

/// The most bytes that the copies of a message's other fields may take together.
const MAX_PARENT_BYTES: usize = 64 << 20;
/// How many schemas a task keeps the plans of.
const MAX_PLANS: usize = 64;

/// How the records of a schema are split, or why they cannot be.
type Plan = Result<Arc<ArraySplit>, String>;

/// The elements of one record, each of which may be bad, or why the record cannot be split.
type SplitOutcome = Result<Vec<Result<Parsed>>>;

pub(super) struct FieldSplitter {
    path: Arc<[String]>,
    /// `None` leaves the message's other fields out.
    parent_field: Option<Arc<str>>,
    inner: Box<dyn Decoder>,
    /// Reads the text of each JSON record.
    json: JsonDecoder,
    plans: Vec<(Arc<Schema>, Plan)>,
}

impl FieldSplitter {
    pub fn new(path: Vec<String>, parent_field: Option<&str>, inner: Box<dyn Decoder>) -> Self {
        Self {
            path: path.into(),
            parent_field: parent_field.map(Arc::from),
            inner,
            json: JsonDecoder::default(),
            plans: Vec::new(),
        }
    }

    /// Fails if the schemas of all messages are known already, and none of them can be split.
    pub fn check_fixed_fields(&self) -> Result<()> {
        let Some(FixedFields { schemas, .. }) = self.inner.fixed_fields() else { return Ok(()) };
        let plans = Vec::from_iter(schemas.iter().map(|schema| self.new_plan(schema)));
        match plans.first() {
            Some(Err(why)) if plans.iter().all(Result::is_err) => Err(self.unsplittable(why)),
            _ => Ok(()),
        }
    }

    fn new_plan(&self, schema: &Schema) -> Plan {
        ArraySplit::new(schema, &self.path, self.parent_field.as_deref()).map(Arc::new)
    }

    fn plan(&mut self, schema: &Arc<Schema>) -> Plan {
        if let Some((_, plan)) = self.plans.iter().find(|(known, _)| Arc::ptr_eq(known, schema)) {
            return plan.clone();
        }
        if self.plans.len() == MAX_PLANS {
            self.plans.clear();
        }
        let plan = self.new_plan(schema);
        self.plans.push((schema.clone(), plan.clone()));
        plan
    }

    fn unsplittable(&self, why: &str) -> Error {
        let path = FieldPath::of_names(self.path.to_vec());
        Error::reject(format!("`{path}`, which `parse.split` names, {why}"))
    }

    /// Returns the elements of a record, or why it cannot be split. Fails if the message is too large.
    fn split(&mut self, record: &Parsed, budget: &mut Budget) -> Result<SplitOutcome> {
        match &record.body {
            Body::Json(json) => self.split_json(json, record.json_schema.as_ref(), budget),
            Body::Avro(avro) => self.split_avro(avro, budget),
        }
    }

    fn split_json(
        &mut self,
        json: &Json,
        schema: Option<&Arc<Schema>>,
        budget: &mut Budget,
    ) -> Result<SplitOutcome> {
        let plan = schema.and_then(|schema| self.plan(schema).ok());
        let json_schema = plan.and_then(|plan| plan.schemas().next().cloned());

        let split = match SplitObject::new(json.view().whole(), &self.path) {
            Ok(split) => split,
            Err(why) => return Ok(Err(self.unsplittable(why))),
        };
        let parent_field = self.parent_field.as_deref();
        budget.take(split.elements.len(), parent_field.map_or(0, |_| split.others.len()))?;
        let record = |&element| {
            let text = split.record(element, parent_field).map_err(Error::reject)?;
            let record = Parsed::from(self.json.read(text.into())?);
            Ok(Parsed { json_schema: json_schema.clone(), ..record })
        };
        Ok(Ok(split.elements.iter().map(record).collect()))
    }

    fn split_avro(&mut self, avro: &Avro, budget: &mut Budget) -> Result<SplitOutcome> {
        let plan = match self.plan(&avro.schema) {
            Ok(plan) => plan,
            Err(why) => return Ok(Err(self.unsplittable(&why))),
        };
        let split = plan.apply(avro).map_err(SchemaMismatch::reject)?;
        budget.take(split.items.len(), split.others.len())?;
        let record = |&item| {
            let record = plan.record(item, &split.others).map(Parsed::from);
            record.ok_or_else(|| Error::reject("the element is not a record"))
        };
        Ok(Ok(split.items.iter().map(record).collect()))
    }

    /// Maps `_parent.email` in a record to `email` in its message. Returns `None` for a path that is
    /// not in the parent field.
    fn path_in_message(&self, path: &[String]) -> Option<Vec<String>> {
        let name = self.parent_field.as_ref()?;
        let rest = if path.is_empty() { path } else { names::rest_covered(name, path)? };
        Some(rest.to_vec())
    }
}

/// What is left of the limits of one message, which may have several records to split.
struct Budget {
    elements: usize,
    parent_bytes: usize,
}

impl Budget {
    const OF_MESSAGE: Self = Self { elements: MAX_ELEMENTS, parent_bytes: MAX_PARENT_BYTES };

    /// Takes the share of one record, whose `elements` each get a copy of its other fields.
    fn take(&mut self, elements: usize, parent_bytes: usize) -> Result<()> {
        let too_large = || {
            Error::reject(format!(
                "the message's other fields have {parent_bytes} bytes, and a copy for each of its \
                 {elements} elements would exceed {} MiB; set `parse.parent_field = \"\"` to leave them out",
                MAX_PARENT_BYTES >> 20
            ))
        };
        let copies = elements.saturating_mul(parent_bytes);
        self.elements = self.elements.checked_sub(elements).ok_or_else(too_many_elements)?;
        self.parent_bytes = self.parent_bytes.checked_sub(copies).ok_or_else(too_large)?;
        Ok(())
    }
}

impl Decoder for FieldSplitter {
    /// A record that cannot be split counts as one bad element, so that masks still apply to its
    /// dead letter.
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let mut elements = Vec::new();
        let mut budget = Budget::OF_MESSAGE;
        for record in self.inner.decode(payload)?.into_records() {
            let split = match record {
                Ok(record) => self.split(&record, &mut budget)?,
                Err(error) => Err(error),
            };
            match split {
                Ok(records) => elements.extend(records),
                Err(error) => {
                    budget.take(1, 0)?;
                    elements.push(Err(error));
                }
            }
        }
        Ok(Decoded::Elements(elements))
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self {
            path: self.path.clone(),
            parent_field: self.parent_field.clone(),
            inner: self.inner.fork(&[]),
            json: JsonDecoder::finding(field_hints),
            plans: Vec::new(),
        })
    }

    /// Redacts the elements, and then the other fields. One pass cannot do both, because hiding the
    /// whole parent field hides all of the message except the array.
    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let records = self.inner.decode(payload.clone()).ok()?.into_records();
        let mut budget = Budget::OF_MESSAGE;
        let is_split = |record| matches!(self.split(record, &mut budget), Ok(Ok(_)));
        let are_all_split = records.iter().flatten().all(is_split);

        let in_elements = MovedPaths::within(&self.path, paths);
        let bytes = self.inner.redact(payload.clone(), &in_elements.borrowed())?;

        // Fields that reach no parent field are hidden as they would be without `split`.
        let also_at_top_level = self.parent_field.is_none() || !are_all_split;
        let mut in_others = MovedPaths::mapped(paths, |path| {
            let at_top_level = also_at_top_level.then(|| path.to_vec());
            self.path_in_message(path).into_iter().chain(at_top_level).collect()
        });
        for list in paths.keep_lists.iter().filter(|_| are_all_split) {
            let kept = list.paths.to_vec();
            let kept = Vec::from_iter(kept.iter().filter_map(|path| self.path_in_message(path)));
            if kept.iter().all(|path| !path.is_empty()) {
                in_others.keep_only(kept);
            }
        }
        in_others.needed.push(self.path.to_vec());
        self.inner.redact(payload.with_bytes(bytes), &in_others.borrowed())
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        let plans =
            self.inner.fixed_fields()?.schemas.into_iter().flat_map(|one| self.new_plan(&one));
        let schemas = plans.flat_map(|plan| Vec::from_iter(plan.schemas().cloned())).collect();
        Some(FixedFields { schemas, why_absent: "the elements of `parse.split` lack" })
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.inner)
    }
}
