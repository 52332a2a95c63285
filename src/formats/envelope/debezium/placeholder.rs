//! Recognizes the values that Debezium writes where the source sent none.
//!
//! - The *placeholder* stands for a large value that an update did not change, such as a TOASTed value
//!   of PostgreSQL or a LOB of Oracle. Its form depends on the column's type.
//! - A *filler* stands for a column that is not in the old row of a delete.

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::num_bigint::BigInt;

use super::decimals;
use crate::records::avro::{AvroReader, AvroResult, AvroValue, Id, Schema, Type};
use crate::records::json::{JsonField, MASK};

/// The default of the connector's `unavailable.value.placeholder`.
const TEXT: &str = "__debezium_unavailable_value";

/// The placeholder in each form that is a string.
const STRINGS: [&str; 4] = [
    TEXT,
    // A binary column, in Base64 and in hexadecimal digits.
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    // An hstore column, as JSON.
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

/// The only item of an array of UUIDs. It is the name-based UUID of [`TEXT`].
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// The strings that Debezium has for a column of type `NOT NULL` that has neither value nor default.
/// A dead letter has the mask in their place.
const FILLER_STRINGS: [&str; 9] = [
    "",
    "0",
    "{}",
    "00000000-0000-0000-0000-000000000000",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00.000000Z",
    "00:00:00Z",
    "P0Y0M0DT0H0M0S",
    MASK,
];

/// Whether a column of an event without a schema has the placeholder.
pub(super) fn is_in_json(value: JsonField<'_>) -> bool {
    match value.0.as_bytes().first() {
        Some(b'"') => value.text().is_some_and(|text| STRINGS.contains(&&*text)),
        Some(b'{') => {
            matches!(value.members().as_deref(), Some([(key, value)]) if key == TEXT && value.is_string())
        }
        Some(b'[') => match &value.elements().unwrap_or_default()[..] {
            [only] => only.text().is_some_and(|text| is_only_item(&text)),
            items => spells_text(items.iter().map(|item| json_digits(*item))),
        },
        _ => false,
    }
}

/// Whether the encoded value of a column has the placeholder. `id` is its type, which is no union.
pub(super) fn is_in_avro(schema: &Schema, id: Id, encoded: &[u8]) -> AvroResult<bool> {
    let mut reader = AvroReader(encoded);
    Ok(match &schema[id] {
        Type::String | Type::Uuid(None) | Type::Bytes => {
            let bytes = reader.bytes()?;
            STRINGS.iter().any(|form| form.as_bytes() == bytes)
        }
        Type::Map(_) => reader.block()? == 1 && reader.text()? == TEXT,
        // Each item of the placeholder takes only a few bytes.
        Type::Array(of) if encoded.len() <= 40 * TEXT.len() => {
            let mut items = Vec::new();
            reader.items(|reader, _| {
                items.push(avro_item_text(schema, *of, reader)?);
                Ok(())
            })?;
            match &items[..] {
                [only] => only.as_deref().is_some_and(is_only_item),
                _ => spells_text(items.into_iter()),
            }
        }
        _ => false,
    })
}

/// Whether an encoded value is zero, empty or false. `id` is its type, which is no union.
pub(super) fn is_filler(schema: &Schema, id: Id, encoded: &[u8]) -> AvroResult<bool> {
    let mut reader = AvroReader(encoded);
    Ok(match &schema[id] {
        Type::Array(_) | Type::Map(_) => reader.block()? == 0,
        // The zero of a geometry has no simple form, so a record is no sign of a whole row.
        Type::Record { .. } | Type::Union(_) => true,
        scalar => match reader.value(scalar)? {
            AvroValue::Null => true,
            AvroValue::Boolean(value) => !value,
            AvroValue::Float(number) => number == 0.0,
            AvroValue::Double(number) => number == 0.0,
            AvroValue::Bytes(bytes) => bytes.iter().all(|&byte| byte == 0),
            // With `decimal.handling.mode=string`, zero has the column's scale.
            AvroValue::Text(text) => FILLER_STRINGS.contains(&text) || text.parse() == Ok(0.0),
            other => other.count() == Some(0),
        },
    })
}

fn is_only_item(text: &str) -> bool {
    text == UUID || STRINGS.contains(&text)
}

/// Whether the items of an array of numbers are the bytes of [`TEXT`]. Decimals may lack their scale,
/// so points and trailing zeros are ignored.
fn spells_text(mut items: impl ExactSizeIterator<Item = Option<String>>) -> bool {
    let significant = |number: &str| number.trim_end_matches(['0', '.']).to_owned();
    items.len() == TEXT.len()
        && TEXT.bytes().all(|byte| {
            let item = items.next().flatten();
            item.is_some_and(|item| significant(&item) == significant(&byte.to_string()))
        })
}

/// Returns the digits of a JSON number, or of a decimal in one of Debezium's forms.
fn json_digits(item: JsonField<'_>) -> Option<String> {
    let item = if item.0.starts_with('{') { item.get("value")? } else { item };
    if !item.is_string() {
        return Some(item.0.to_owned());
    }
    let bytes = BASE64_STANDARD.decode(&*item.text()?).ok().filter(|bytes| bytes.len() <= 32)?;
    Some(BigInt::from_signed_bytes_be(&bytes).to_string())
}

/// Reads an item of an array, and returns its text. A time gives its count, and a record the digits of
/// the decimal that it may be.
fn avro_item_text(
    schema: &Schema,
    id: Id,
    reader: &mut AvroReader<'_>,
) -> AvroResult<Option<String>> {
    Ok(match &schema[id] {
        Type::Union(branches) => avro_item_text(schema, *reader.choice(branches)?.1, reader)?,
        Type::Record { .. } if decimals::is_record(schema, id) => {
            let (digits, _) = decimals::read_record(schema, id, reader)?;
            Some(BigInt::from_signed_bytes_be(digits).to_string())
        }
        Type::Array(_) | Type::Map(_) | Type::Record { .. } => {
            reader.skip(schema, id).map(|_| None)?
        }
        scalar => {
            let value = reader.value(scalar)?;
            Some(value.count().map_or_else(|| value.to_string(), |count| count.to_string()))
        }
    })
}
