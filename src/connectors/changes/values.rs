//! Decides what a change writes to one column. The sinks then convert that value to the column's type,
//! as they do for any record.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{ChangeRules, ColumnSource};
use crate::base::{Error, Result};
use crate::records::change::{Change, Operation};
use crate::records::json::{JsonField, JsonValue};
use crate::records::json_of;
use crate::tuple::{Record, Tuple};

const NULL: JsonValue<'static> = JsonValue::Json(JsonField("null"));

/// The groups of column types for which a change's value needs care.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::connectors) enum ColumnClass {
    Boolean,
    Number,
    Bytes,
    /// An array, a list or a set of numbers.
    Numbers,
    /// An array, a list or a set of binary values.
    ByteStrings,
    /// Any other type that is filled from a JSON document.
    Document,
    Other,
}

impl ColumnClass {
    /// Returns the class of a collection whose items have this class, if they need care.
    pub fn of_collection(self) -> Option<Self> {
        match self {
            Self::Number => Some(Self::Numbers),
            Self::Bytes => Some(Self::ByteStrings),
            _ => None,
        }
    }
}

impl ChangeRules {
    /// Returns the value that a change writes to a column, given what was `found` in its record. `None`
    /// leaves the column as it is. The result may borrow from `scratch`.
    pub fn column_value<'a, T: Record>(
        &self,
        change: &'a Change,
        tuple: Tuple<'_, T>,
        column: ColumnSource<'_>,
        class: ColumnClass,
        mut found: Option<JsonValue<'a>>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<JsonValue<'a>>> {
        if column.is_key {
            found = self.key_value(change, tuple, column, found)?;
        }
        if column.is_unchanged(change) {
            return match change.operation {
                Operation::Insert | Operation::Snapshot => Err(Error::reject(format!(
                    "the row's primary key has changed, and PostgreSQL has left out the large value \
                     of `{}`. Set REPLICA IDENTITY FULL on the source table, and update or snapshot \
                     the row again",
                    column.name
                ))),
                _ => Ok(None),
            };
        }
        match found {
            Some(JsonValue::Json(field)) => {
                let has_no_schema = change.is_untyped && json_of(tuple.record()).is_some();
                read_field(field, column.name, class, has_no_schema, scratch).map(Some)
            }
            None if column.is_among(&change.nulled, change) => Ok(Some(NULL)),
            // A change has the whole row, so a path that finds nothing leads into a null.
            None if column.path.is_some_and(|path| path.member().is_some()) => Ok(Some(NULL)),
            _ => Ok(found),
        }
    }
}

/// Returns what a field of a change means for a column of this class. In JSON without a schema, bytes
/// and decimals are both Base64, and nothing tells a decimal's scale.
fn read_field<'a>(
    field: JsonField<'a>,
    name: &str,
    class: ColumnClass,
    has_no_schema: bool,
    scratch: &'a mut Vec<u8>,
) -> Result<JsonValue<'a>> {
    use ColumnClass::{Boolean, ByteStrings, Bytes, Document, Number, Numbers};
    let items = || field.elements().unwrap_or_default();
    Ok(match class {
        // MySQL's `BOOLEAN` is a `TINYINT(1)`.
        Boolean if field.0 == "0" => JsonValue::Json(JsonField("false")),
        Boolean if field.0 == "1" => JsonValue::Json(JsonField("true")),
        // Debezium sends a JSON column as a string that holds the document.
        Document | Numbers | ByteStrings if let Some(text) = string(field) => {
            *scratch = text.into_bytes();
            JsonValue::Bytes(scratch)
        }
        Bytes if has_no_schema && let Some(bytes) = base64(field) => {
            *scratch = bytes;
            JsonValue::Binary(scratch)
        }
        ByteStrings if has_no_schema && field.0.starts_with('[') => {
            // Base64 may begin with `0x`, and the sinks would then take it for hexadecimal.
            let in_hexadecimal = |item: JsonField<'_>| match base64(item) {
                Some(bytes) => {
                    let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
                    format!("\"0x{digits}\"")
                }
                None => item.0.to_owned(),
            };
            let items = Vec::from_iter(items().into_iter().map(in_hexadecimal));
            *scratch = format!("[{}]", items.join(",")).into_bytes();
            JsonValue::Json(JsonField(str::from_utf8(scratch).map_err(Error::reject)?))
        }
        Number if has_no_schema && may_be_decimal(field) => return Err(decimal_error(name)),
        Numbers if has_no_schema && items().into_iter().any(may_be_decimal) => {
            return Err(decimal_error(name));
        }
        _ => JsonValue::Json(field),
    })
}

fn string(field: JsonField<'_>) -> Option<String> {
    field.is_string().then(|| Some(field.text()?.into_owned()))?
}

fn base64(field: JsonField<'_>) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(string(field)?).ok()
}

fn may_be_decimal(field: JsonField<'_>) -> bool {
    field.0 != "\"Infinity\"" && base64(field).is_some()
}

fn decimal_error(name: &str) -> Error {
    Error::reject(format!(
        "`{name}` may be a decimal in Base64, which cannot be read without its schema; digits from \
         `decimal.handling.mode=string` can look the same. For the connector, set \
         `value.converter.schemas.enable=true`, or `value.converter.decimal.format=NUMERIC` with \
         the default mode. If the text is the number itself, and has up to 15 digits, set \
         `shape.add.{name} = \"record.{name} == null ? null : double(record.{name})\"`"
    ))
}
