//! Turns the columns that a JSON Schema declares into an Avro schema, from which the file sink builds
//! its Parquet columns. `json_schema_reader` reads the JSON Schema, and the JSON input format attaches the
//! result to each record.
//!
//! Every field is optional, because producers need not validate their records. A field whose type the
//! JSON Schema leaves open is left out, so that the sink infers it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use super::json_schema_reader::{Declared, Property, read_json_schema};
use super::schema::{Field, Id, Schema, Type, add, add_nullable};
use crate::records::json::number::MAX_DIGITS;
use crate::records::json::{JsonField, write_name};

/// The columns of a JSON Schema.
pub(crate) struct JsonSchemaColumns {
    pub schema: Arc<Schema>,
    /// The parts of the JSON Schema that lead to decimals in Base64, if it has any.
    base64_decimals: Option<Declared>,
}

impl JsonSchemaColumns {
    /// Parses a JSON Schema. `references` are the names and the texts of the schemas that its `$ref`s
    /// may name. Returns `None` if it declares no column.
    pub fn parse<'a>(
        text: &'a str,
        references: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Option<Self>, String> {
        let declared = read_json_schema(text, references)?;
        if !matches!(declared, Declared::Object(_)) {
            return Ok(None);
        }
        let mut types = Vec::new();
        let Some(root) = add_type(&declared, &mut types) else { return Ok(None) };
        let schema = Arc::new(Schema::new(types, root));
        Ok(Some(Self { schema, base64_decimals: only_base64_decimals(declared) }))
    }

    /// Returns a record's text with a number in place of each decimal that Kafka Connect has written
    /// in Base64, or `None` if the schema has no such decimals. Their scale is only in the schema, so no
    /// sink could read them otherwise.
    pub fn decode_decimals(&self, record: JsonField<'_>) -> Option<Vec<u8>> {
        let declared = self.base64_decimals.as_ref()?;
        let mut out = Vec::with_capacity(record.0.len());
        write_decoded(Some(declared), record, &mut out);
        Some(out)
    }
}

/// Adds the Avro type of a value, and returns its id. Returns `None` if the value's type is open.
fn add_type(declared: &Declared, types: &mut Vec<Type>) -> Option<Id> {
    let kind = match declared {
        Declared::Open | Declared::Null => return None,
        Declared::Scalar(kind) => kind.clone(),
        &Declared::Base64Decimal { precision, scale } => {
            Type::Decimal { precision, scale, fixed: None }
        }
        Declared::ScaledDecimal => Type::BigDecimal,
        Declared::Array(items) => Type::Array(add_optional(items, types)?),
        Declared::Map(values) => Type::Map(add_optional(values, types)?),
        Declared::Object(properties) => {
            let field = |Property { name, value, default }: &Property| {
                let kind = add_optional(value, types)?;
                Some(Field { name: name.clone(), kind, default: Some(default.clone()) })
            };
            let fields = Vec::from_iter(properties.iter().filter_map(field));
            if fields.is_empty() {
                return None;
            }
            // Equal objects must become equal types. The schema's text numbers the others.
            Type::Record { name: "Record".to_owned(), fields }
        }
    };
    Some(add(types, kind))
}

fn add_optional(declared: &Declared, types: &mut Vec<Type>) -> Option<Id> {
    let id = add_type(declared, types)?;
    Some(add_nullable(types, id))
}

/// Removes all that does not lead to a decimal in Base64.
fn only_base64_decimals(declared: Declared) -> Option<Declared> {
    match declared {
        Declared::Base64Decimal { .. } | Declared::ScaledDecimal => Some(declared),
        Declared::Array(items) => Some(Declared::Array(only_base64_decimals(*items)?.into())),
        Declared::Map(values) => Some(Declared::Map(only_base64_decimals(*values)?.into())),
        Declared::Object(properties) => {
            let leading = properties.into_iter().filter_map(|property| {
                Some(Property { value: only_base64_decimals(property.value)?, ..property })
            });
            Some(Vec::from_iter(leading))
                .filter(|leading| !leading.is_empty())
                .map(Declared::Object)
        }
        Declared::Open | Declared::Null | Declared::Scalar(_) => None,
    }
}

/// Appends a decimal as a JSON number. With a negative scale, zero would be printed as `0000`.
fn write_number(number: &BigDecimal, out: &mut Vec<u8>) {
    let scale = number.fractional_digit_count().max(0);
    out.extend(number.with_scale(scale).to_plain_string().as_bytes());
}

/// Appends a value with its decimals decoded. What is not as declared is copied.
fn write_decoded(declared: Option<&Declared>, json: JsonField<'_>, out: &mut Vec<u8>) {
    match declared {
        Some(&Declared::Base64Decimal { scale, .. })
            if let Some(number) = base64_decimal(json, scale.into()) =>
        {
            write_number(&number, out);
        }
        Some(Declared::ScaledDecimal) if let Some(number) = scaled_decimal(json) => {
            write_number(&number, out);
        }
        Some(Declared::Array(of)) if let Some(items) = json.elements() => {
            out.push(b'[');
            for (index, item) in items.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_decoded(Some(of), item, out);
            }
            out.push(b']');
        }
        Some(object @ (Declared::Object(_) | Declared::Map(_)))
            if let Some(members) = json.members() =>
        {
            out.push(b'{');
            for (name, value) in members {
                write_name(&name, out);
                write_decoded(object.member(&name), value, out);
            }
            out.push(b'}');
        }
        _ => out.extend(json.0.as_bytes()),
    }
}

fn scaled_decimal(json: JsonField<'_>) -> Option<BigDecimal> {
    let scale: i64 = json.get("scale")?.0.parse().ok()?;
    base64_decimal(
        json.get("value")?,
        Some(scale).filter(|scale| scale.unsigned_abs() <= MAX_DIGITS.into())?,
    )
}

/// Parses a string that is the Base64 of a decimal's digits, as a big-endian two's complement.
fn base64_decimal(json: JsonField<'_>, scale: i64) -> Option<BigDecimal> {
    let text = json
        .text()
        .filter(|text| json.is_string() && (1..=MAX_DIGITS as usize).contains(&text.len()))?;
    let digits = BASE64_STANDARD.decode(&*text).ok()?;
    Some(BigDecimal::new(BigInt::from_signed_bytes_be(&digits), scale))
}
