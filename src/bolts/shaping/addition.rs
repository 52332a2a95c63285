//! One entry of `shape.add`: a top-level field, and the expression that gives its value.

use cel::Value;

use super::expression::Expression;
use super::numbers::{Decimal, TOO_PRECISE};
use super::values::to_json;
use crate::avro::{Avro, Schema, Type, Unit, write_bytes, write_decimal, write_long};
use crate::component::{Result, Tuple};
use crate::json::names::is_within;
use crate::json::{Change, Field, FieldPath, Json, check_text};

#[derive(Clone)]
pub(super) struct Addition {
    pub name: String,
    pub expression: Expression,
    /// The masks and drops that lie within the fields that it reads, by their paths in its value. A copy
    /// of `user` must not have what `user.card` hides.
    inherited: Vec<(Vec<String>, Change)>,
}

impl Addition {
    /// `hidden` are the masks and the drops.
    pub fn new(name: String, expression: Expression, hidden: &[(FieldPath, Change)]) -> Self {
        let mut inherited = Vec::new();
        for field in expression.fields() {
            for (path, change) in
                hidden.iter().filter(|(path, _)| is_within(path.names(), field.names()))
            {
                if let Some(rest @ [_, ..]) = path.names().get(field.names().len()..) {
                    inherited.push(([&field.keys[..], rest].concat(), change.clone()));
                }
            }
        }
        Self { name, expression, inherited }
    }

    fn json(&self, value: &Value) -> Result<Vec<u8>, String> {
        self.inherited.iter().try_fold(to_json(value)?, |json, (path, change)| {
            let mut changed = Vec::with_capacity(json.len());
            change.apply(
                Field(check_text(&json).map_err(|error| error.to_string())?),
                path,
                &mut changed,
            )?;
            Ok(changed)
        })
    }

    /// `None` if it adds nothing.
    pub fn json_value(&self, input: Tuple<'_, Json>) -> Result<Option<Vec<u8>>> {
        // A null that is copied arrives as one, so that it clears a column. It replaces no field.
        let copies_null =
            || self.expression.is_field() && input.view().member(&self.name).is_none();
        self.expression.evaluate(input, |value| match value {
            Value::Null if !copies_null() => Ok(None),
            value => self.json(&value).map(Some),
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
        let is_number = matches!(value, Value::Int(_) | Value::UInt(_) | Value::Float(_))
            || Decimal::of(value).is_some();
        if is_number && let Some(kind) = self.copied_decimal(source) {
            let written = write_decimal(&kind, &String::from_utf8_lossy(&to_json(value)?), out);
            return written.map(|()| kind).ok_or(
                "it gives a number that does not fit the decimal that it copies".to_owned(),
            );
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
            nested => (Type::String, write_bytes(&self.json(nested)?, out)),
        };
        Ok(kind)
    }

    /// A type that holds each decimal field that the expression may copy.
    fn copied_decimal(&self, source: &Schema) -> Option<Type> {
        let copied = self.expression.fields().iter().filter(|field| field.is_copied);
        let kinds = copied
            .filter_map(|field| source.find(field.names()))
            .flat_map(|id| source.value_types(id));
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
}
