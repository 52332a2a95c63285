//! Decodes the Kafka key of a tombstone, which is a message with no value. With `on_tombstone = "delete"`,
//! `row` builds from it the key of the row to delete. An ambiguous key is rejected, because a misread key
//! would silently delete nothing.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::records::avro::{BytesAs, Schema};
use crate::records::fields::{
    CONNECT_STRUCT, DecodedKey, FieldRules, MessageKey, TEXT_OR_AVRO, is_connect_struct,
};
use crate::records::json::time::{DeclaredUnits, TimeFormat, TimeReader};
use crate::records::json::{Json, JsonField, JsonMember, JsonValue};
use crate::tuple::{Message, Tuple};

/// A tombstone's key, by its encoding.
pub(super) enum TombstoneKey<'a> {
    /// Text that is not a JSON string or object, or the bytes for a `blob` column.
    Plain(&'a [u8]),
    Json(String),
    Avro {
        json: String,
        schema: Arc<Schema>,
        /// Whether the key's Avro type is not a record, so that `schema` wraps it in a field `value`.
        is_wrapped: bool,
    },
}

impl<'a> TombstoneKey<'a> {
    /// Decodes the key. `takes_bytes` says that the key is for a single `blob` column, so any bytes
    /// are valid.
    pub fn decode(
        tombstone: Tuple<'a, Message>,
        rules: &FieldRules,
        takes_bytes: bool,
    ) -> Result<Self> {
        let bytes =
            tombstone.message().key().ok_or_else(|| Error::reject("the message has no key"))?;
        Ok(match rules.key(tombstone.topic(), bytes, tombstone.message())? {
            MessageKey::Decoded(key) => {
                let json = key.json(BytesAs::Hexadecimal)?;
                match key {
                    DecodedKey::Avro { record, is_wrapped } => {
                        Self::Avro { json, is_wrapped, schema: record.schema }
                    }
                    // `$key` stores the bytes of such a key in a `blob` column too.
                    DecodedKey::Json(_) if takes_bytes && !json.starts_with(['{', '"']) => {
                        Self::Plain(bytes)
                    }
                    DecodedKey::Json(_) => Self::Json(json),
                }
            }
            MessageKey::Text(text) if let Ok(object) = Json::parse(text) => {
                Self::Json(object.view().text.to_owned())
            }
            // A JSON serializer puts quotes around a key.
            MessageKey::Text(_)
                if let Some(quoted) = JsonField::parse(bytes).filter(|json| json.is_string()) =>
            {
                Self::Json(quoted.0.to_owned())
            }
            MessageKey::Text(text)
                if is_connect_struct(text) && !rules.keys_are_text(tombstone.topic()) =>
            {
                return Err(Error::reject(format!(
                    "{CONNECT_STRUCT}, or if the id is that text, set `parse.key_format = \"text\"`"
                )));
            }
            MessageKey::Text(_) if !takes_bytes && rules.keys_may_be_avro(tombstone.topic()) => {
                return Err(Error::reject(TEXT_OR_AVRO));
            }
            MessageKey::Binary(_, why) if !takes_bytes => return Err(Error::reject(why)),
            MessageKey::Text(_) | MessageKey::Binary(..) => Self::Plain(bytes),
        })
    }

    /// Returns a reader for the times in the key.
    pub fn times<'t>(
        &'t self,
        tombstone: Tuple<'t, Message>,
        rules: &'t FieldRules,
    ) -> TimeReader<'t> {
        let is_from_debezium = rules.is_change_stream(tombstone.topic());
        TimeReader { schema: Some(self), is_from_debezium, ..rules.time_reader(tombstone) }
    }

    pub fn value(&self) -> JsonValue<'_> {
        match self {
            Self::Plain(bytes) => JsonValue::Bytes(bytes),
            Self::Json(json) | Self::Avro { json, .. } => JsonValue::Json(JsonField(json)),
        }
    }

    /// Returns the key's fields, or `None` if the key is not a record.
    pub fn members(&self) -> Option<Vec<JsonMember<'_>>> {
        if let JsonValue::Json(json) = self.value() { json.members() } else { None }
    }
}

impl DeclaredUnits for TombstoneKey<'_> {
    fn unit_of(&self, path: &[String]) -> Option<TimeFormat> {
        match self {
            Self::Avro { schema, is_wrapped: true, .. } => schema.unit_of(&["value".to_owned()]),
            Self::Avro { schema, .. } => schema.unit_of(path),
            Self::Plain(_) | Self::Json(_) => None,
        }
    }
}
