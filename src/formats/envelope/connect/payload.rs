//! Encodes the payload of Connect's envelope as Avro, with its members in any order and layout.
//! `compact` is the fast path, and shares the encoding of scalars with this module.
//!
//! An error names the field and never quotes its value, which may be masked.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::compact;
use super::schema::{ConnectField, ConnectSchema, ConnectType, Kind};
use crate::base::Result;
use crate::records::avro::{
    Avro, AvroResult, SchemaMismatch, Type, Unit, accepted_forms, write_big_decimal, write_bytes,
    write_json_form, write_long,
};
use crate::records::json::JsonField;
use crate::records::json::time::INFINITE_TIMESTAMPS;

/// How many bytes a record may have beyond [`MAX_GROWTH`] times its payload.
const SPARE_BYTES: usize = 1 << 20;
/// Defaults fill absent fields, so without a limit a short payload could take any amount of memory.
const MAX_GROWTH: usize = 16;

/// Returns the record of a payload, or a `reject` error if it does not fit its schema.
pub(super) fn encode(schema: &ConnectSchema, payload: JsonField<'_>) -> Result<Avro> {
    match compact::encode(schema, payload.0) {
        Some(record) => Ok(record),
        None => encode_any_layout(schema, payload).map_err(SchemaMismatch::reject),
    }
}

fn encode_any_layout(schema: &ConnectSchema, payload: JsonField<'_>) -> AvroResult<Avro> {
    let max_bytes = SPARE_BYTES + MAX_GROWTH * payload.0.len();
    let mut encoder = Encoder { out: Vec::new(), max_bytes };
    encoder.write(&schema.root, Some(payload))?;
    schema.avro.check(&encoder.out)?;
    Ok(Avro { schema: schema.avro.clone(), bytes: encoder.out.into() })
}

/// Returns the encoding of a schema's `default`, or `None` if that is null or does not fit.
pub(super) fn encode_default(kind: &ConnectType, default: &Value) -> Option<Vec<u8>> {
    let text = (!default.is_null()).then(|| default.to_string())?;
    // A default may consist of the defaults within it, so it gets no spare bytes to multiply.
    let mut encoder = Encoder { out: Vec::new(), max_bytes: MAX_GROWTH * text.len() };
    encoder.write(kind, Some(JsonField(&text))).ok().map(|()| encoder.out)
}

/// Appends a map, for `compact`. Returns `None` if it does not fit, or if its defaults make it large.
pub(super) fn write_map(kind: &Kind, json: JsonField<'_>, out: &mut Vec<u8>) -> Option<()> {
    let max_bytes = out.len() + MAX_GROWTH * json.0.len();
    let mut encoder = Encoder { out: std::mem::take(out), max_bytes };
    let written = encoder.write_value(kind, json);
    *out = encoder.out;
    written.ok()
}

/// The state of encoding one payload.
struct Encoder {
    out: Vec<u8>,
    max_bytes: usize,
}

impl Encoder {
    /// Appends a value. `None` is a field that the payload lacks.
    fn write(&mut self, kind: &ConnectType, json: Option<JsonField<'_>>) -> AvroResult<()> {
        let too_large = || SchemaMismatch::new("makes the record too large with its default");
        if self.out.len() > self.max_bytes {
            return Err(too_large());
        }
        if let Some(value) = json.filter(|json| !json.is_null()) {
            self.out.extend(kind.union.map(|union| union.value));
            return self.write_value(&kind.kind, value);
        }
        match (kind.union, &kind.default, json) {
            // An explicit null stays null, although Connect itself would put the default there.
            (Some(union), _, Some(_)) | (Some(union), None, None) => self.out.push(union.null),
            (_, Some(default), _) if self.out.len() + default.len() > self.max_bytes => {
                return Err(too_large());
            }
            (_, Some(default), _) => self.out.extend(default),
            (None, None, Some(_)) => return Err(SchemaMismatch::new("is null, but not optional")),
            (None, None, None) => return Err(SchemaMismatch::new("is missing")),
        }
        Ok(())
    }

    fn write_value(&mut self, kind: &Kind, json: JsonField<'_>) -> AvroResult<()> {
        let mismatch = || SchemaMismatch::new(format!("is not {}", expected(kind)));
        match kind {
            Kind::Struct(fields) => return self.write_struct(fields, json),
            Kind::Array(of) => {
                for (index, item) in json.elements().ok_or_else(mismatch)?.into_iter().enumerate() {
                    write_long(1, &mut self.out);
                    self.write(of, Some(item)).map_err(|why| why.within(index))?;
                }
            }
            Kind::Map(of) => {
                // Many readers refuse a map with a repeated key, so only the last is written.
                let entries = json.members().ok_or_else(mismatch)?;
                for (key, value) in BTreeMap::from_iter(entries) {
                    write_long(1, &mut self.out);
                    write_bytes(key.as_bytes(), &mut self.out);
                    self.write(of, Some(value))?;
                }
            }
            Kind::Pairs(types) => {
                for entry in json.elements().ok_or_else(mismatch)? {
                    let pair = entry.elements().filter(|pair| pair.len() == 2);
                    write_long(1, &mut self.out);
                    for (kind, part) in types.iter().zip(pair.ok_or_else(mismatch)?) {
                        self.write(kind, Some(part))?;
                    }
                }
            }
            scalar => return write_scalar(scalar, json, &mut self.out).ok_or_else(mismatch),
        }
        // A count of zero ends the array or the map.
        self.out.push(0);
        Ok(())
    }

    fn write_struct(&mut self, fields: &[ConnectField], json: JsonField<'_>) -> AvroResult<()> {
        let members = json.members().ok_or_else(|| SchemaMismatch::new("is not an object"))?;
        let mut members = BTreeMap::from_iter(members);
        for field in fields {
            let value = members.remove(&*field.name);
            self.write(&field.kind, value).map_err(|why| why.within(&field.name))?;
        }
        match members.into_keys().next() {
            Some(name) => Err(SchemaMismatch::new("is not in the envelope's schema").within(name)),
            None => Ok(()),
        }
    }
}

/// Appends a value that has no items or fields in Avro. Returns `None` if it does not fit.
pub(super) fn write_scalar(kind: &Kind, json: JsonField<'_>, out: &mut Vec<u8>) -> Option<()> {
    let base64 = |json: JsonField<'_>| BASE64_STANDARD.decode(&*json.text()?).ok();
    match kind {
        // Arrays of UUIDs may hold Debezium's text for an unchanged value.
        Kind::Scalar(Type::Uuid(_)) => write_json_form(&Type::String, json.0, out)?,
        // With `decimal.format=NUMERIC` a decimal is a number. A string is Base64, even "1234".
        Kind::Scalar(Type::Decimal { .. }) if json.is_string() => write_bytes(&base64(json)?, out),
        Kind::Scalar(scalar) => write_json_form(scalar, json.0, out)?,
        Kind::UnboundedDecimal { scale } if json.is_string() => {
            write_big_decimal(&base64(json)?, (*scale).into(), out);
        }
        Kind::UnboundedDecimal { .. } => write_json_form(&Type::BigDecimal, json.0, out)?,
        Kind::VariableDecimal => {
            let digits = base64(json.get("value").filter(|value| value.is_string())?)?;
            write_big_decimal(&digits, json.get("scale")?.0.parse().ok()?, out);
        }
        Kind::ZonedTimestamp => match json.0 {
            "\"infinity\"" => write_long(INFINITE_TIMESTAMPS[0], out),
            "\"-infinity\"" => write_long(INFINITE_TIMESTAMPS[1], out),
            _ if json.is_string() => {
                let instant = Type::Timestamp { unit: Unit::Micros, is_local: false };
                write_json_form(&instant, json.0, out)?;
            }
            _ => return None,
        },
        Kind::Array(_) | Kind::Map(_) | Kind::Pairs(_) | Kind::Struct(_) => return None,
    }
    Some(())
}

/// Describes the JSON that a kind accepts, for an error message.
fn expected(kind: &Kind) -> String {
    match kind {
        Kind::Scalar(decimal @ Type::Decimal { .. }) => {
            format!("Base64, or {}", accepted_forms(decimal))
        }
        Kind::Scalar(scalar) => accepted_forms(scalar),
        Kind::UnboundedDecimal { .. } => "Base64, or a number".into(),
        Kind::VariableDecimal => "an object with a `scale` and a `value` in Base64".into(),
        Kind::ZonedTimestamp => "a time such as 2031-03-09T23:59:59Z".into(),
        Kind::Array(_) => "an array".into(),
        Kind::Pairs(_) => "an array of pairs of a key and a value".into(),
        Kind::Map(_) | Kind::Struct(_) => "an object".into(),
    }
}
