//! Turns the decimals that carry their own scale into numbers. Debezium writes a `NUMERIC` column with
//! no declared scale as `{"scale": 2, "value": BYTES}`, and Confluent's Protobuf converter writes every
//! decimal so. Without this, a sink would get an object in place of a number.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::records::avro::{
    AvroReader, AvroResult, AvroValue, Id, Schema, Type, write_big_decimal, write_bytes, write_long,
};
use crate::records::json::JsonField;
use crate::records::json::number::MAX_DIGITS;

/// Whether the type is such a decimal.
pub(super) fn is_record(schema: &Schema, id: Id) -> bool {
    let Type::Record { name, fields } = &schema[id] else { return false };
    let has = |wanted: &str, kind: Type| {
        fields.iter().any(|field| field.name == wanted && schema[field.kind] == kind)
    };
    (name.ends_with("VariableScaleDecimal") || name == "confluent.type.Decimal")
        && has("scale", Type::Int)
        && has("value", Type::Bytes)
}

/// Reads a value for which [`is_record`] holds. Returns its unscaled digits and its scale.
pub(super) fn read_record<'a>(
    schema: &Schema,
    id: Id,
    reader: &mut AvroReader<'a>,
) -> AvroResult<(&'a [u8], i64)> {
    let mut digits = &[][..];
    let mut scale = 0;
    if let Type::Record { fields, .. } = &schema[id] {
        for field in fields {
            match &*field.name {
                "value" => digits = reader.bytes()?,
                "scale" => scale = reader.long()?,
                _ => _ = reader.skip(schema, field.kind)?,
            }
        }
    }
    Ok((digits, scale))
}

/// Copies one value, and writes each such decimal within it as a `big-decimal`.
pub(super) fn copy_avro(
    schema: &Schema,
    id: Id,
    reader: &mut AvroReader<'_>,
    out: &mut Vec<u8>,
) -> AvroResult<()> {
    match &schema[id] {
        Type::Record { .. } if is_record(schema, id) => {
            let (digits, scale) = read_record(schema, id, reader)?;
            write_big_decimal(digits, scale, out);
        }
        Type::Record { fields, .. } => {
            fields.iter().try_for_each(|field| copy_avro(schema, field.kind, reader, out))?;
        }
        Type::Union(branches) => {
            let (index, &branch) = reader.choice(branches)?;
            write_long(index as i64, out);
            copy_avro(schema, branch, reader, out)?;
        }
        kind @ (Type::Array(of) | Type::Map(of)) => {
            reader.items(|reader, _| {
                write_long(1, out);
                if matches!(kind, Type::Map(_)) {
                    write_bytes(reader.bytes()?, out);
                }
                copy_avro(schema, *of, reader, out)
            })?;
            out.push(0);
        }
        _ => out.extend(reader.skip(schema, id)?),
    }
    Ok(())
}

/// Appends the JSON of a column of an event without a schema. Such a decimal, or an array of them,
/// becomes numbers.
pub(super) fn copy_json(value: JsonField<'_>, out: &mut Vec<u8>) {
    let items = if value.0.starts_with('[') && value.0.contains("\"scale\"") {
        value.elements()
    } else {
        None
    };
    let Some(items) = items else { return copy_json_item(value, out) };
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        copy_json_item(item, out);
    }
    out.push(b']');
}

fn copy_json_item(value: JsonField<'_>, out: &mut Vec<u8>) {
    match json_number(value) {
        Some(number) => out.extend(number.as_bytes()),
        None => out.extend(value.0.as_bytes()),
    }
}

fn json_number(value: JsonField<'_>) -> Option<String> {
    (value.0.starts_with('{') && value.members()?.len() == 2).then_some(())?;
    let scale: i32 = value.get("scale")?.0.parse().ok()?;
    let base64 = value.get("value").filter(|digits| digits.is_string())?.text()?;
    let digits = BASE64_STANDARD.decode(&*base64).ok()?;
    let fits = scale.unsigned_abs() <= MAX_DIGITS && digits.len() <= MAX_DIGITS as usize;
    fits.then(|| AvroValue::Decimal { digits: &digits, scale }.to_string())
}
