//! One entry of `shape.add`: a top-level field, and the expression that gives its value.

use cel::Value;

use super::expression::Expression;
use super::numbers::{Decimal, TOO_PRECISE};
use super::values::to_json;
use crate::base::Result;
use crate::records::avro::{Avro, Schema, Type, Unit, write_bytes, write_json_form, write_long};
use crate::records::json::names::{is_same_name, rest_covered};
use crate::records::json::{FieldChange, FieldPath, Json, JsonField};
use crate::tuple::Tuple;

#[derive(Clone)]
pub(super) struct Addition {
    pub name: String,
    pub expression: Expression,
    /// The masks and drops that may lead below `name`. In Avro a map is added as JSON text, which no later step can enter.
    pub inner_changes: Vec<(FieldPath, FieldChange)>,
}

impl Addition {
    /// `None` if it adds nothing.
    pub fn json_value(&self, input: Tuple<'_, Json>) -> Result<Option<Vec<u8>>> {
        let has_own_name = |record: JsonField<'_>| {
            record.members().is_some_and(|members| {
                members.iter().any(|(name, _)| is_same_name(name, &self.name))
            })
        };
        // A null that is copied arrives as one, so that it clears a column. It replaces no field.
        let copies_null = || self.expression.is_field() && !has_own_name(input.view().whole());
        self.expression.evaluate(input, |value| match value {
            Value::Null if !copies_null() => Ok(None),
            value => to_json(&value).map(Some),
        })
    }

    /// The value with its type. `None` for null, which has no type to give a column.
    pub fn avro_value(&self, input: Tuple<'_, Avro>) -> Result<Option<(Type, Vec<u8>)>> {
        self.expression.evaluate(input, |value| {
            let mut bytes = Vec::new();
            let kind =
                (value != Value::Null).then(|| self.write_avro(&value, &input.schema, &mut bytes));
            Ok(kind.transpose()?.map(|kind| (kind, bytes)))
        })
    }

    /// A list or a map becomes its JSON.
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
                    "it gives a number that does not fit the decimal that it copies".to_owned()
                );
            }
        }
        let (kind, ()) = match value {
            Value::Bool(value) => (Type::Boolean, out.push((*value).into())),
            Value::Int(number) => (Type::Long, write_long(*number, out)),
            Value::UInt(number) => (
                Type::Long,
                write_long(
                    (*number).try_into().map_err(|_| "it gives more than a long holds")?,
                    out,
                ),
            ),
            Value::Float(number) => (Type::Double, out.extend(number.to_le_bytes())),
            _ if let Some(decimal) = Decimal::of(value) => {
                (Type::Double, out.extend(decimal.to_double().ok_or(TOO_PRECISE)?.to_le_bytes()))
            }
            Value::Bytes(bytes) => (Type::Bytes, write_bytes(bytes, out)),
            Value::String(text) => (Type::String, write_bytes(text.as_bytes(), out)),
            Value::Timestamp(time) => (
                Type::Timestamp { unit: Unit::Micros, is_local: false },
                write_long(time.timestamp_micros(), out),
            ),
            Value::Duration(duration) => {
                (Type::String, write_bytes(duration.to_string().as_bytes(), out))
            }
            nested => (Type::String, write_bytes(&self.changed_json(nested)?, out)),
        };
        Ok(kind)
    }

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

    /// A type that holds each field that the expression may copy, if the value alone does not tell it.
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

fn widest_decimal(kinds: &[Type]) -> Option<Type> {
    let mut widest: Option<(u32, u32)> = None;
    for kind in kinds {
        match *kind {
            Type::BigDecimal => return Some(Type::BigDecimal),
            Type::Decimal { precision, scale, .. } => {
                let (whole_digits, most_scale) = widest.unwrap_or_default();
                widest = Some((whole_digits.max(precision - scale), most_scale.max(scale)));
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
