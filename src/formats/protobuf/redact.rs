//! Removes masked or dropped values from a Protobuf message, for dead letters and `$value`. The result
//! is a message of the same type, so that it can be replayed.
//!
//! Each occurrence of a field is redacted by itself. That also reaches the values which a later
//! occurrence replaces, and which are therefore not in the record.

use super::json_value::{self, JsonMessage};
use super::plan::{FieldPlan, Label, MessageId, Plan, ValueKind};
use super::scalar::Scalar;
use super::well_known::WellKnown;
use super::wire::{WireField, WireReader, WireValue, deeper, last_values};
use crate::records::avro::AvroResult;
use crate::records::json::{MASK, RedactionPaths, Treatment};

const MASKED_TEXT: WireValue<'static> = WireValue::Bytes(MASK.as_bytes());

impl Plan {
    /// Returns the message with a blank in place of each hidden value: `***`, zero, or an empty value.
    /// A dropped entry of a map is left out.
    pub fn redact(&self, message: &[u8], paths: &RedactionPaths<'_>) -> AvroResult<Vec<u8>> {
        let mut redacted = self.redact_message(0, message, paths, 0)?;
        // A message with none of its schema's fields could not be replayed. If all that it had were
        // entries of a map, it gets one entry with neither a key nor a value.
        if self.first_known(&redacted)?.is_none()
            && let Some(number) = self.first_known(message)?
        {
            WireValue::Bytes(&[]).write(number, &mut redacted);
        }
        Ok(redacted)
    }

    /// Returns the number of the first field in `message` that the schema has.
    fn first_known(&self, message: &[u8]) -> AvroResult<Option<u32>> {
        let mut reader = WireReader(message);
        while let Some(found) = reader.field()? {
            if self.messages[0].index_of(found.number).is_some() {
                return Ok(Some(found.number));
            }
        }
        Ok(None)
    }

    fn redact_message(
        &self,
        id: MessageId,
        message: &[u8],
        paths: &RedactionPaths<'_>,
        depth: usize,
    ) -> AvroResult<Vec<u8>> {
        let depth = deeper(depth)?;
        let plan = &self.messages[id];
        rewrite(message, |found, out| {
            let Some(index) = plan.index_of(found.number) else {
                let paths = paths.enter(&plan.unknown_name);
                if !paths.removes_scalar() {
                    out.extend(found.encoded);
                }
                return Ok(());
            };
            let field = &plan.fields[index];
            let paths = paths.enter(&field.name);
            match field.label {
                Label::Map { key } => redact_entry(found, key, &paths, out, |value, paths, out| {
                    self.redact_value(field, value, paths, depth, out)
                }),
                _ => self.redact_value(field, found, &paths, depth, out),
            }
        })
    }

    /// Appends one occurrence of a field, or of a map's value.
    fn redact_value(
        &self,
        field: &FieldPlan,
        found: WireField<'_>,
        paths: &RedactionPaths<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> AvroResult<()> {
        let number = found.number;
        match (&field.kind, found.value) {
            _ if is_unchanged(paths) => out.extend(found.encoded),
            (&ValueKind::Message(id), WireValue::Bytes(message)) => {
                WireValue::Bytes(&self.redact_message(id, message, paths, depth)?)
                    .write(number, out)
            }
            (&ValueKind::Group(id), WireValue::Group(message)) => {
                WireValue::Group(&self.redact_message(id, message, paths, depth)?)
                    .write(number, out)
            }
            (&ValueKind::WellKnown(WellKnown::Json(kind)), _) => {
                redact_json(kind, found, paths, depth, out)?
            }
            (ValueKind::Scalar(Scalar::String), WireValue::Bytes(text))
                if let Ok(text) = str::from_utf8(text)
                    && let Some(redacted) = paths.redact_document_in(text) =>
            {
                WireValue::Bytes(redacted.as_bytes()).write(number, out)
            }
            _ if !paths.removes_scalar() => out.extend(found.encoded),
            (ValueKind::Scalar(Scalar::String), _) => MASKED_TEXT.write(number, out),
            (ValueKind::WellKnown(WellKnown::Wrapper(Scalar::String)), _) => {
                let mut wrapper = Vec::new();
                MASKED_TEXT.write(1, &mut wrapper);
                WireValue::Bytes(&wrapper).write(number, out);
            }
            (kind, _) => kind.zero().write(number, out),
        }
        Ok(())
    }
}

fn is_unchanged(paths: &RedactionPaths<'_>) -> bool {
    matches!(paths.treatment(), Treatment::Show | Treatment::Keep)
}

/// Returns what `write` appends for the fields of a message.
fn rewrite(
    message: &[u8],
    mut write: impl FnMut(WireField<'_>, &mut Vec<u8>) -> AvroResult<()>,
) -> AvroResult<Vec<u8>> {
    let mut out = Vec::new();
    let mut reader = WireReader(message);
    while let Some(found) = reader.field()? {
        write(found, &mut out)?;
    }
    Ok(out)
}

/// Appends an entry of the map at `paths`, unless it is dropped. `write_value` redacts its value.
fn redact_entry(
    entry: WireField<'_>,
    key_type: Scalar,
    paths: &RedactionPaths<'_>,
    out: &mut Vec<u8>,
    write_value: impl Fn(WireField<'_>, &RedactionPaths<'_>, &mut Vec<u8>) -> AvroResult<()>,
) -> AvroResult<()> {
    let [key, _] = last_values(entry.value.bytes()?)?;
    let paths = paths.enter(&key_type.key_text(key)?);
    if matches!(paths.treatment(), Treatment::Drop) {
        return Ok(());
    }
    let redacted = rewrite(entry.value.bytes()?, |part, out| {
        if part.number == 1 {
            out.extend(part.encoded);
            return Ok(());
        }
        write_value(part, &paths, out)
    })?;
    WireValue::Bytes(&redacted).write(entry.number, out);
    Ok(())
}

/// Appends an occurrence of a message that stands for JSON, by the rules for JSON.
fn redact_json(
    kind: JsonMessage,
    found: WireField<'_>,
    paths: &RedactionPaths<'_>,
    depth: usize,
    out: &mut Vec<u8>,
) -> AvroResult<()> {
    if is_unchanged(paths) {
        out.extend(found.encoded);
        return Ok(());
    }
    let depth = if kind == JsonMessage::Value { depth } else { deeper(depth)? };
    let redacted = rewrite(found.value.bytes()?, |part, out| {
        match (kind, JsonMessage::of_value_field(part.number)) {
            (JsonMessage::Struct, _) => {
                redact_entry(part, Scalar::String, paths, out, |value, paths, out| {
                    redact_json(JsonMessage::Value, value, paths, depth, out)
                })?
            }
            (JsonMessage::List, _) => redact_json(JsonMessage::Value, part, paths, depth, out)?,
            (JsonMessage::Value, Some(inner)) => redact_json(inner, part, paths, depth, out)?,
            (JsonMessage::Value, None)
                if paths.removes_scalar() && part.number != json_value::NULL =>
            {
                MASKED_TEXT.write(json_value::STRING, out)
            }
            (JsonMessage::Value, None) => out.extend(part.encoded),
        }
        Ok(())
    })?;
    WireValue::Bytes(&redacted).write(found.number, out);
    Ok(())
}
