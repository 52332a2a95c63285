//! Computes the value of a field that `shape.add` adds, as JSON or as Avro. For Avro it also
//! chooses the field's type. `Shape` appends the result to the record.
//!
//! In Avro, a value that is copied from a field keeps that field's type where the value alone would
//! not show it, as for a timestamp or a decimal. Any other value gets its type from the value, so
//! the type may differ from record to record.

use cel::Value;

use super::expression::Expression;
use super::numbers::{Decimal, TOO_PRECISE};
use super::values::to_json;
use crate::base::Result;
use crate::records::avro::{Avro, Schema, Type, Unit, write_bytes, write_json_form, write_long};
use crate::records::json::names::{is_same_name, rest_covered};
use crate::records::json::{FieldChange, FieldPath, Json, JsonField};
use crate::tuple::Tuple;

/// One entry of `shape.add`: the name of a top-level field, and the expression for its value.
#[derive(Clone)]
pub(super) struct Addition {
    pub name: String,
    pub expression: Expression,
    /// The masks and drops that may reach inside the added value. They are applied here for Avro,
    /// where a map is added as a string of JSON that no later step can edit.
    pub inner_changes: Vec<(FieldPath, FieldChange)>,
}

impl Addition {
    /// Returns the JSON of the field, or `None` if no field is to be added.
    pub fn json_value(&self, input: Tuple<'_, Json>) -> Result<Option<Vec<u8>>> {
        let has_own_name = |record: JsonField<'_>| {
            record.members().is_some_and(|members| {
                members.iter().any(|(name, _)| is_same_name(name, &self.name))
            })
        };
        // A null result normally adds nothing. A null that is copied from a field is added, so that
        // it clears a column in a database, unless it would replace an existing field.
        let copies_null = || self.expression.is_field() && !has_own_name(input.view().whole());
        self.expression.evaluate(input, |value| match value {
            Value::Null if !copies_null() => Ok(None),
            value => to_json(&value).map(Some),
        })
    }

    /// Returns the type and the encoded value of the field. Returns `None` for null, from which no
    /// column type can be derived.
    pub fn avro_value(&self, input: Tuple<'_, Avro>) -> Result<Option<(Type, Vec<u8>)>> {
        self.expression.evaluate(input, |value| {
            let mut bytes = Vec::new();
            let kind =
                (value != Value::Null).then(|| self.write_avro(&value, &input.schema, &mut bytes));
            Ok(kind.transpose()?.map(|kind| (kind, bytes)))
        })
    }

    /// Appends `value` as Avro, and returns its type. A list or a map becomes a string of JSON.
    /// `source` is the schema of the incoming record.
    fn write_avro(
        &self,
        value: &Value,
        source: &Schema,
        out: &mut Vec<u8>,
    ) -> Result<Type, String> {
        if let Some(kind) = self.copied_type(source) {
            if write_json_form(&kind, &String::from_utf8_lossy(&to_json(value)?), out).is_some() {
                return Ok(kind);
            }
            let is_number = matches!(value, Value::Int(_) | Value::UInt(_) | Value::Float(_))
                || Decimal::of(value).is_some();
            if is_number && matches!(kind, Type::Decimal { .. }) {
                return Err(
                    "the result is a number that does not fit the decimal type of the copied field"
                        .to_owned(),
                );
            }
        }
        match value {
            Value::Bool(value) => {
                out.push((*value).into());
                Ok(Type::Boolean)
            }
            Value::Int(number) => {
                write_long(*number, out);
                Ok(Type::Long)
            }
            Value::UInt(number) => {
                let number =
                    (*number).try_into().map_err(|_| "the result is too large for a long")?;
                write_long(number, out);
                Ok(Type::Long)
            }
            Value::Float(number) => {
                out.extend(number.to_le_bytes());
                Ok(Type::Double)
            }
            _ if let Some(decimal) = Decimal::of(value) => {
                out.extend(decimal.to_double().ok_or(TOO_PRECISE)?.to_le_bytes());
                Ok(Type::Double)
            }
            Value::Bytes(bytes) => {
                write_bytes(bytes, out);
                Ok(Type::Bytes)
            }
            Value::String(text) => {
                write_bytes(text.as_bytes(), out);
                Ok(Type::String)
            }
            Value::Timestamp(time) => {
                write_long(time.timestamp_micros(), out);
                Ok(Type::Timestamp { unit: Unit::Micros, is_local: false })
            }
            Value::Duration(duration) => {
                write_bytes(duration.to_string().as_bytes(), out);
                Ok(Type::String)
            }
            nested => {
                write_bytes(&self.changed_json(nested)?, out);
                Ok(Type::String)
            }
        }
    }

    /// Returns the JSON of a list or a map, with `inner_changes` applied.
    fn changed_json(&self, value: &Value) -> Result<Vec<u8>, String> {
        let mut json = to_json(value)?;
        for (path, change) in &self.inner_changes {
            let Some(rest @ [_, ..]) = rest_covered(&self.name, path.names()) else { continue };
            let mut changed = Vec::with_capacity(json.len());
            if change.apply(JsonField(&String::from_utf8_lossy(&json)), rest, &mut changed)? {
                path.note_match();
            }
            json = changed;
        }
        Ok(json)
    }

    /// Returns a type that holds every field that the expression may copy, such as a date or a
    /// decimal. Returns `None` if the type should be derived from the value.
    fn copied_type(&self, source: &Schema) -> Option<Type> {
        let fields = self.expression.copied().iter().filter_map(|path| source.find(path));
        let kinds =
            fields.flat_map(|id| source.value_types(id)).filter(|kind| **kind != Type::Null);
        let kinds = Vec::from_iter(kinds.map(|kind| match kind {
            Type::Float => Type::Double,
            Type::Fixed(_) => Type::Bytes,
            other => other.clone(),
        }));
        let is_implied_by_value =
            |kind: &Type| !matches!(kind, Type::Double | Type::Bytes) && kind.time_unit().is_none();
        let shared = kinds
            .first()
            .filter(|&first| !is_implied_by_value(first) && kinds.iter().all(|kind| kind == first));
        widest_decimal(&kinds).or(shared.cloned())
    }
}

/// Returns a decimal type that holds all the decimal types among `kinds`, or `None` if there is
/// none.
fn widest_decimal(kinds: &[Type]) -> Option<Type> {
    let mut widest: Option<(u32, u32)> = None;
    for kind in kinds {
        match *kind {
            Type::BigDecimal => return Some(Type::BigDecimal),
            Type::Decimal { precision, scale, .. } => {
                let (whole_digits, max_scale) = widest.unwrap_or_default();
                widest = Some((whole_digits.max(precision - scale), max_scale.max(scale)));
            }
            _ => {}
        }
    }
    widest.map(|(whole_digits, scale)| Type::Decimal {
        precision: whole_digits + scale,
        scale,
        fixed: None,
    })
}
