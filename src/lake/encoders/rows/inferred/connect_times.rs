//! Rewrites the times that a record's declared schema marks with `connect.name`, which are numbers in the
//! JSON, as ISO 8601. They then get the same columns as any other time. The sink's record encoder calls
//! this before it frames a row, so the row still depends only on the record and its schema.

use super::shape::{elements_at, members_at};
use crate::records::avro::{AvroReader, Id, Schema, Type, write_long};
use crate::records::json::{JsonField, number, write_name};

/// Appends `record` with its declared times as text.
pub(crate) fn write_with_iso_times(record: JsonField<'_>, schema: &Schema, out: &mut Vec<u8>) {
    match schema.type_ids().any(|id| matches!(schema[id], Type::Connect(_))) {
        true => write_value(record, schema, schema.root, 0, out),
        false => out.extend_from_slice(record.0.as_bytes()),
    }
}

fn write_value(json: JsonField<'_>, schema: &Schema, id: Id, depth: usize, out: &mut Vec<u8>) {
    let mut kinds = schema.branches(&id).iter().map(|&branch| &schema[branch]);
    match kinds.find(|kind| **kind != Type::Null) {
        Some(Type::Connect(time)) if let Some(text) = iso_text(json, &time.logical) => {
            out.extend(text.as_bytes());
        }
        Some(Type::Array(of)) if let Some(elements) = elements_at(json, depth) => {
            out.push(b'[');
            for (index, element) in elements.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_value(element, schema, *of, depth + 1, out);
            }
            out.push(b']');
        }
        Some(kind @ (Type::Record { .. } | Type::Map(_)))
            if let Some(members) = members_at(json, depth) =>
        {
            out.push(b'{');
            for (name, value) in members {
                write_name(&name, out);
                match member_type(kind, &name) {
                    Some(id) => write_value(value, schema, id, depth + 1, out),
                    None => out.extend_from_slice(value.0.as_bytes()),
                }
            }
            out.push(b'}');
        }
        _ => out.extend_from_slice(json.0.as_bytes()),
    }
}

fn member_type(object: &Type, name: &str) -> Option<Id> {
    match object {
        Type::Map(of) => Some(*of),
        Type::Record { fields, .. } => Some(fields.iter().find(|field| field.name == name)?.kind),
        _ => None,
    }
}

/// Returns the JSON string for a count of the units of `kind`, or `None` if it is not such a time.
fn iso_text(json: JsonField<'_>, kind: &Type) -> Option<String> {
    let mut encoded = Vec::new();
    write_long(number::integer(json.0)?, &mut encoded);
    let value = AvroReader(&encoded).value(kind).ok()?;
    value.is_quoted().then(|| format!("\"{value}\""))
}
