//! Writes the messages of `google/protobuf/struct.proto` as the JSON that they stand for. `well_known`
//! calls this.

use std::collections::BTreeMap;

use super::scalar::Scalar;
use super::wire::{WireReader, WireValue, deeper, last_values, occurrences, wrong_wire_type};
use crate::records::avro::{AvroResult, AvroValue, SchemaMismatch};
use crate::records::json::write_name;

// The fields of `google.protobuf.Value`, which form a oneof.
pub(super) const NULL: u32 = 1;
const NUMBER: u32 = 2;
pub(super) const STRING: u32 = 3;
const BOOLEAN: u32 = 4;
const STRUCT: u32 = 5;
const LIST: u32 = 6;

/// The largest number up to which a double holds every integer.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// A message that stands for JSON.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JsonMessage {
    /// An object. Its field 1 is a map of `Value`s.
    Struct,
    /// An array. Its field 1 is a repeated `Value`.
    List,
    Value,
}

impl JsonMessage {
    /// Returns the message type of a field of `Value`, unless that field is a scalar.
    pub fn of_value_field(number: u32) -> Option<Self> {
        match number {
            STRUCT => Some(Self::Struct),
            LIST => Some(Self::List),
            _ => None,
        }
    }

    /// Appends the JSON of `message`, which is nested `depth` deep.
    pub fn write(self, message: &[u8], depth: usize, out: &mut Vec<u8>) -> AvroResult<()> {
        match self {
            Self::Struct => write_object(message, deeper(depth)?, out),
            Self::List => write_array(message, deeper(depth)?, out),
            Self::Value => write_value(message, depth, out),
        }
    }
}

/// Returns the occurrences of the field 1, in a message that must have no other field.
fn items(message: &[u8]) -> AvroResult<Vec<&[u8]>> {
    last_values::<1>(message)?;
    occurrences(message, 1)
}

fn write_object(message: &[u8], depth: usize, out: &mut Vec<u8>) -> AvroResult<()> {
    // The last entry of a key counts.
    let mut members = BTreeMap::new();
    for entry in items(message)? {
        let [key, _] = last_values(entry)?;
        members.insert(Scalar::String.key_text(key)?, occurrences(entry, 2)?);
    }
    out.push(b'{');
    for (name, value) in members {
        write_name(&name, out);
        write_value(&value.concat(), depth, out)?;
    }
    out.push(b'}');
    Ok(())
}

fn write_array(message: &[u8], depth: usize, out: &mut Vec<u8>) -> AvroResult<()> {
    out.push(b'[');
    for (index, item) in items(message)?.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_value(item, depth, out)?;
    }
    out.push(b']');
    Ok(())
}

fn write_value(message: &[u8], depth: usize, out: &mut Vec<u8>) -> AvroResult<()> {
    // The last field of the oneof counts. If it is a message, its occurrences in a row are merged.
    let mut last = (NULL, WireValue::Varint(0));
    let mut merged = Vec::new();
    let mut reader = WireReader(message);
    while let Some(field) = reader.field()? {
        if field.number != last.0 {
            merged.clear();
        }
        if JsonMessage::of_value_field(field.number).is_some() {
            merged.extend(field.value.bytes()?);
        }
        last = (field.number, field.value);
    }

    match last {
        (NULL, WireValue::Varint(_)) => out.extend(b"null"),
        (NUMBER, WireValue::Fixed64(bits)) => write_number(f64::from_bits(bits), out),
        (STRING, text) => serde_json::to_writer(out, text.text()?).map_err(SchemaMismatch::new)?,
        (BOOLEAN, flag) => out.extend((Scalar::Bool.integer(flag)? == 1).to_string().bytes()),
        (STRUCT, _) => JsonMessage::Struct.write(&merged, depth, out)?,
        (LIST, _) => JsonMessage::List.write(&merged, depth, out)?,
        _ => return Err(wrong_wire_type()),
    }
    Ok(())
}

fn write_number(number: f64, out: &mut Vec<u8>) {
    let value = AvroValue::Double(number);
    // `Value` has only doubles, so a whole one was most likely an integer to its producer.
    let text = if number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER {
        (number as i64).to_string()
    } else if value.is_quoted() {
        format!("\"{value}\"")
    } else {
        value.to_string()
    };
    out.extend(text.bytes());
}
