//! Encodes a JSON record as Avro of a given schema. A file sink with a `schema` setting uses it to
//! make the rows of its Parquet or Avro files. This module handles records, arrays, maps and
//! unions, and `json_scalar` the other types. After an error the output may end in a partial
//! record, which the caller must discard.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::binary::{write_bytes, write_long};
use super::check::{MAX_DEPTH, too_deep};
use super::json_scalar::{accepted_forms, write_scalar, write_time};
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Field, Id, Schema, Type};
use crate::records::json::JsonValue;
use crate::records::json::names::{escaped, is_same_name};
use crate::records::json::time::TimeReader;
use crate::records::json::{JsonField, JsonMember, unwrapping_advice, write_name};

/// The part of [`JsonToAvroWriter::retry_budget`] that does not depend on the record's size.
const BASE_RETRY_BUDGET: usize = 1 << 20;

/// What happens to a field that the schema lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnUnknown {
    /// The field is returned as JSON, for the sink to store in an extra column.
    Keep,
    Reject,
    Drop,
}

/// Encodes JSON records in one schema.
#[derive(Clone)]
pub(crate) struct FromJson {
    pub schema: Arc<Schema>,
    on_unknown: OnUnknown,
    /// Whether a record must have at least one of the schema's top-level fields.
    needs_a_field: bool,

    /// The unknown fields of the last record, as a JSON object whose names are their dotted paths.
    unknown: Vec<u8>,
}

/// The path of a value in its record, as a linked list on the stack, so that it needs no
/// allocation.
struct ValuePath<'a> {
    outer: Option<&'a ValuePath<'a>>,
    name: &'a dyn Display,
    depth: usize,
}

impl<'a> ValuePath<'a> {
    /// Returns the path of a member or an item of this value.
    fn to(&'a self, name: &'a dyn Display) -> Self {
        Self { outer: Some(self), name, depth: self.depth + 1 }
    }
}

/// Prints the path as the settings spell a field path.
impl Display for ValuePath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(outer) = self.outer.filter(|outer| outer.depth > 0) {
            write!(f, "{outer}.")?;
        }
        f.write_str(&escaped(&self.name.to_string()))
    }
}

impl FromJson {
    pub fn new(schema: Arc<Schema>, on_unknown: OnUnknown) -> Self {
        Self { schema, on_unknown, needs_a_field: false, unknown: Vec::new() }
    }

    /// Refuses a record that has none of the schema's fields, which would become a row of nulls.
    pub fn needing_a_field(self) -> Self {
        Self { needs_a_field: true, ..self }
    }

    pub fn rejects_unknown(&self) -> bool {
        self.on_unknown == OnUnknown::Reject
    }

    pub fn keeps_unknown(&self) -> bool {
        self.on_unknown == OnUnknown::Keep
    }

    /// Appends the record as Avro. Returns the JSON of its unknown fields, if it has any and they
    /// are kept.
    pub fn encode(
        &mut self,
        record: JsonField<'_>,
        times: TimeReader<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<Option<&[u8]>> {
        self.unknown.clear();
        let schema = &*self.schema;
        let mut encoder = JsonToAvroWriter {
            schema,
            on_unknown: self.on_unknown,
            needs_a_field: self.needs_a_field,
            times,
            unknown: &mut self.unknown,
            out,
            retry_budget: BASE_RETRY_BUDGET + 1000 * record.0.len(),
        };
        encoder.write(schema.root, record, &ValuePath { outer: None, name: &"", depth: 0 })?;
        self.unknown.extend((!self.unknown.is_empty()).then_some(b'}'));
        Ok(Some(&self.unknown[..]).filter(|unknown| !unknown.is_empty()))
    }
}

/// The state of encoding one record.
struct JsonToAvroWriter<'a> {
    schema: &'a Schema,
    on_unknown: OnUnknown,
    needs_a_field: bool,
    times: TimeReader<'a>,
    unknown: &'a mut Vec<u8>,
    out: &'a mut Vec<u8>,
    /// How many more bytes of JSON may be read for union branches that turn out not to fit. Nested
    /// unions multiply the attempts, so without a limit one record could take exponential time.
    retry_budget: usize,
}

impl JsonToAvroWriter<'_> {
    fn write(&mut self, id: Id, json: JsonField<'_>, path: &ValuePath<'_>) -> AvroResult<()> {
        let schema = self.schema;
        let mismatch = || mismatch(schema, id, json);
        match &schema[id] {
            _ if path.depth > MAX_DEPTH => return Err(too_deep()),
            Type::Union(branches) => return self.write_union(id, branches, json, path),
            Type::Record { fields, .. } => {
                return self.write_record(fields, json.members().ok_or_else(mismatch)?, path);
            }
            Type::Array(of) => {
                let items = json.elements().ok_or_else(mismatch)?;
                self.begin_items(items.len());
                for (index, item) in items.into_iter().enumerate() {
                    self.write(*of, item, &path.to(&index)).map_err(|why| why.within(index))?;
                }
            }
            Type::Map(of) => {
                // If a name is repeated, only the last member is written, since many readers refuse
                // a map with a repeated key.
                let entries =
                    std::collections::BTreeMap::from_iter(json.members().ok_or_else(mismatch)?);
                self.begin_items(entries.len());
                for (key, value) in entries {
                    write_bytes(key.as_bytes(), self.out);
                    self.write(*of, value, &path.to(&key)).map_err(|why| why.within(&key))?;
                }
            }
            time if time.time_unit().is_some() => {
                let text = json.text().filter(|_| !json.is_null()).ok_or_else(mismatch)?;
                let written = write_time(time, &text, self.times.at(path), self.out);
                return written.map_err(|why| {
                    SchemaMismatch::new(format!("is {}, which {why}", JsonValue::Json(json)))
                });
            }
            // Text is a usual way to store a decimal with all its digits.
            Type::String
                if json.0.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                    && self.times.at(path).is_decimal() =>
            {
                write_bytes(json.0.as_bytes(), self.out);
                return Ok(());
            }
            scalar => return write_scalar(scalar, json, self.out).ok_or_else(mismatch),
        }
        // A count of zero ends the array or the map.
        self.out.push(0);
        Ok(())
    }

    fn begin_items(&mut self, count: usize) {
        if count > 0 {
            write_long(count as i64, self.out);
        }
    }

    /// Writes the first branch that fits with no unknown field, or else the first that fits at all.
    /// If none fits, returns the error from deepest within the value.
    fn write_union(
        &mut self,
        id: Id,
        branches: &[Id],
        json: JsonField<'_>,
        path: &ValuePath<'_>,
    ) -> AvroResult<()> {
        let is_object = |id: &&Id| matches!(self.schema[**id], Type::Record { .. } | Type::Map(_));
        let is_ambiguous = json.0.starts_with('{') && branches.iter().filter(is_object).count() > 1;
        let configured = self.on_unknown;
        let out_start = self.out.len();
        let unknown_start = self.unknown.len();
        let strict_pass =
            (is_ambiguous && configured != OnUnknown::Reject).then_some(OnUnknown::Reject);
        let mut deepest: Option<SchemaMismatch> = None;
        for on_unknown in strict_pass.into_iter().chain([configured]) {
            deepest = None;
            for (index, &branch) in (0..).zip(branches) {
                let has = |kind: Type| branches.iter().any(|&other| self.schema[other] == kind);
                // A branch is skipped if the union has a better branch for this value.
                let is_second_best = match self.schema[branch] {
                    Type::Float => has(Type::Double),
                    Type::String => {
                        !json.is_string() && branches.len() > 1 + usize::from(has(Type::Null))
                    }
                    Type::Bytes | Type::Fixed(_) => json.is_string() && has(Type::String),
                    // Digits in a string are more likely an id than a time.
                    ref time if time.time_unit().is_some() => {
                        has(Type::String)
                            && json.is_string()
                            && json.0.trim_matches('"').parse::<f64>().is_ok()
                    }
                    _ => false,
                };
                if is_second_best || json.is_null() != (self.schema[branch] == Type::Null) {
                    continue;
                }
                write_long(index, self.out);
                self.on_unknown = on_unknown;
                let written = self.write(branch, json, path);
                self.on_unknown = configured;
                let Err(why) = written else { return Ok(()) };
                self.retry_budget = self.retry_budget.saturating_sub(json.0.len());
                if self.retry_budget == 0 {
                    return Err(SchemaMismatch::new(
                        "could match too many branches of its nested unions to try them all",
                    ));
                }
                // An error about a nested field or a time says more than the list of the union's
                // types.
                let is_informative = why.depth() > 0 || self.schema[branch].time_unit().is_some();
                if is_informative
                    && deepest.as_ref().is_none_or(|known| why.depth() > known.depth())
                {
                    deepest = Some(why);
                }
                self.out.truncate(out_start);
                self.unknown.truncate(unknown_start);
            }
        }
        Err(deepest.unwrap_or_else(|| mismatch(self.schema, id, json)))
    }

    /// Matches the `members` of an object to the `fields` of a record, and writes them in the
    /// schema's order. An absent field gets its default, or else null.
    fn write_record(
        &mut self,
        fields: &[Field],
        members: Vec<JsonMember<'_>>,
        path: &ValuePath<'_>,
    ) -> AvroResult<()> {
        let mut values: Vec<Option<Cow<'_, str>>> = vec![None; fields.len()];
        let mut unknown = Vec::new();
        let mut next = 0;
        for (name, value) in members {
            // Members mostly come in the order of the fields.
            match (next..fields.len()).chain(0..next).find(|&index| fields[index].name == name) {
                Some(index) => {
                    values[index] = Some(value.0.into());
                    next = index + 1;
                }
                None => unknown.push((name, value)),
            }
        }
        for (field, value) in fields.iter().zip(&mut values) {
            if value.is_none() && !unknown.is_empty() {
                *value = self.take_other_spelling(field, &mut unknown);
            }
        }
        let has_none = || !fields.is_empty() && values.iter().all(Option::is_none);
        if path.depth == 0 && self.needs_a_field && has_none() {
            let names = Vec::from_iter(fields.iter().map(|field| &*field.name));
            let advice = unwrapping_advice(&unknown, &names);
            return Err(SchemaMismatch::new(format!("has none of its schema's fields{advice}")));
        }
        for (name, value) in unknown {
            self.note_unknown(&path.to(&name), value).map_err(|why| why.within(&name))?;
        }
        for (field, value) in fields.iter().zip(values) {
            let written = match value {
                Some(value) => self.write(field.kind, JsonField(&value), &path.to(&field.name)),
                None => {
                    match self.schema.default_of(field).or_else(|| self.schema.null_of(field)) {
                        Some(bytes) => {
                            self.out.extend(bytes);
                            Ok(())
                        }
                        None => Err(SchemaMismatch::new("is missing")),
                    }
                }
            };
            written.map_err(|why| why.within(&field.name))?;
        }
        Ok(())
    }

    /// Finds the JSON for a field whose exact name no member has, and removes it from `members`.
    /// The match is a member whose name differs only in letter case. For a record field `a`, the match
    /// may also be an object that is built from flat members such as `a.b` and `a.c`.
    fn take_other_spelling<'j>(
        &self,
        field: &Field,
        members: &mut Vec<JsonMember<'j>>,
    ) -> Option<Cow<'j, str>> {
        if let Some(index) = members.iter().rposition(|(name, _)| is_same_name(name, &field.name)) {
            let (_, value) = members.remove(index);
            return Some(value.0.into());
        }
        // Only a record can be built from flat members.
        self.schema
            .branches(&field.kind)
            .iter()
            .find(|&&branch| matches!(self.schema[branch], Type::Record { .. }))?;
        let mut object = vec![b'{'];
        members.retain(|(name, value)| match name.split_once('.') {
            Some((outer, inner)) if is_same_name(outer, &field.name) => {
                write_name(inner, &mut object);
                object.extend(value.0.as_bytes());
                false
            }
            _ => true,
        });
        object.push(b'}');
        String::from_utf8(object).ok().filter(|object| object != "{}").map(Cow::Owned)
    }

    /// Rejects, drops or keeps a field that the schema lacks.
    fn note_unknown(&mut self, path: &ValuePath<'_>, value: JsonField<'_>) -> AvroResult<()> {
        match self.on_unknown {
            OnUnknown::Reject => return Err(SchemaMismatch::new("is not in the schema")),
            OnUnknown::Drop => {}
            OnUnknown::Keep => {
                if self.unknown.is_empty() {
                    self.unknown.push(b'{');
                }
                write_name(&path.to_string(), self.unknown);
                self.unknown.extend(value.0.as_bytes());
            }
        }
        Ok(())
    }
}

/// Returns the error for a value that is not of the type `id`.
fn mismatch(schema: &Schema, id: Id, json: JsonField<'_>) -> SchemaMismatch {
    let accepted_forms =
        Vec::from_iter(schema.branches(&id).iter().map(|&branch| accepted_forms(&schema[branch])));
    SchemaMismatch::new(format!(
        "is {}, but its schema takes {}",
        JsonValue::Json(json),
        accepted_forms.join(", or ")
    ))
}
