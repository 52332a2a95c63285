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
use crate::records::json::{FieldPath, Json, RedactionPaths, names};
use crate::records::{Body, Parsed};

/// The most bytes that the copies of a message's other fields may take together.
const MAX_PARENT_BYTES: usize = 64 << 20;
/// How many schemas a task keeps the plans of.
const MAX_PLANS: usize = 64;

/// How the records of a schema are split, or why they cannot be.
type Plan = Result<Arc<ArraySplit>, String>;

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

    fn split(&mut self, record: &Parsed) -> Result<Vec<Result<Parsed>>> {
        match &record.body {
            Body::Json(json) => self.split_json(json, record.json_schema.as_ref()),
            Body::Avro(avro) => self.split_avro(avro),
        }
    }

    fn split_json(
        &mut self,
        json: &Json,
        schema: Option<&Arc<Schema>>,
    ) -> Result<Vec<Result<Parsed>>> {
        let plan = schema.and_then(|schema| self.plan(schema).ok());
        let json_schema = plan.and_then(|plan| plan.schemas().next().cloned());

        let split = SplitObject::new(json.view().whole(), &self.path);
        let split = split.map_err(|why| self.unsplittable(why))?;
        let parent_field = self.parent_field.as_deref();
        check_size(split.elements.len(), parent_field.map_or(0, |_| split.others.len()))?;
        let record = |&element| {
            let text = split.record(element, parent_field).map_err(Error::reject)?;
            let record = Parsed::from(self.json.read(text.into())?);
            Ok(Parsed { json_schema: json_schema.clone(), ..record })
        };
        Ok(split.elements.iter().map(record).collect())
    }

    fn split_avro(&mut self, avro: &Avro) -> Result<Vec<Result<Parsed>>> {
        let plan = self.plan(&avro.schema).map_err(|why| self.unsplittable(&why))?;
        let split = plan.apply(avro).map_err(SchemaMismatch::reject)?;
        check_size(split.items.len(), split.others.len())?;
        let record = |&item| {
            let record = plan.record(item, &split.others).map(Parsed::from);
            record.ok_or_else(|| Error::reject("the element is not a record"))
        };
        Ok(split.items.iter().map(record).collect())
    }

    /// Returns the paths in a message of a path in its records' parent field. With `is_plain`, a
    /// path in the records themselves names a field of the message too.
    fn among_others(&self, path: &[String], is_plain: bool) -> Vec<Vec<String>> {
        let below_parent = self.parent_field.as_ref().and_then(|name| match path {
            [] => Some(path),
            _ => names::rest_covered(name, path),
        });
        below_parent.into_iter().chain(is_plain.then_some(path)).map(<[String]>::to_vec).collect()
    }
}

fn check_size(elements: usize, parent_bytes: usize) -> Result<()> {
    if elements > MAX_ELEMENTS {
        return Err(too_many_elements());
    }
    if elements.saturating_mul(parent_bytes) > MAX_PARENT_BYTES {
        return Err(Error::reject(format!(
            "the message's other fields have {parent_bytes} bytes, and a copy for each of its \
             {elements} elements would exceed {} MiB; set `parse.parent_field = \"\"` to leave them out",
            MAX_PARENT_BYTES >> 20
        )));
    }
    Ok(())
}

/// The paths of a [`RedactionPaths`], moved from a record to its message.
struct MessagePaths {
    masked: Vec<Vec<String>>,
    dropped: Vec<Vec<String>>,
    kept: Vec<Vec<String>>,
    tested: Vec<Vec<String>>,
}

impl MessagePaths {
    fn new(paths: &RedactionPaths<'_>, moved: impl Fn(&[String]) -> Vec<Vec<String>>) -> Self {
        let all = |paths: &[&[String]]| paths.iter().flat_map(|path| moved(path)).collect();
        Self {
            masked: all(&paths.masked),
            dropped: all(&paths.dropped),
            kept: all(&paths.kept),
            tested: all(&paths.tested),
        }
    }

    fn borrowed(&self) -> RedactionPaths<'_> {
        fn slices(paths: &[Vec<String>]) -> Vec<&[String]> {
            paths.iter().map(Vec::as_slice).collect()
        }
        RedactionPaths {
            masked: slices(&self.masked),
            dropped: slices(&self.dropped),
            kept: slices(&self.kept),
            tested: slices(&self.tested),
        }
    }
}

impl Decoder for FieldSplitter {
    /// A record that cannot be split counts as one bad element, so that masks still apply to its
    /// dead letter.
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let mut elements = Vec::new();
        for record in self.inner.decode(payload)?.into_records() {
            match record.and_then(|record| self.split(&record)) {
                Ok(records) => elements.extend(records),
                Err(error) => elements.push(Err(error)),
            }
            if elements.len() > MAX_ELEMENTS {
                return Err(too_many_elements());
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
        // Fields that reach no parent field are hidden as they would be without `split`.
        let is_plain = self.parent_field.is_none()
            || records.iter().flatten().any(|record| self.split(record).is_err());

        let in_elements = MessagePaths::new(paths, |path| vec![[&self.path[..], path].concat()]);
        let bytes = self.inner.redact(payload.clone(), &in_elements.borrowed())?;

        let mut in_others = MessagePaths::new(paths, |path| self.among_others(path, is_plain));
        in_others.kept.push(self.path.to_vec());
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
