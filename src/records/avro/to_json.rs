//! Writes Avro as plain JSON, for the view through which sinks and keys read a record, and for the
//! file encoders that store a row or a column as JSON. This differs from Avro's own JSON encoding:
//! a union is written as its value alone, and a logical type as text, such as `"2031-03-09"` for a
//! date.

use std::io::Write;

use super::binary::AvroReader;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Field, Id, Schema, Type};
use super::value::AvroValue;

/// How binary values are written in JSON.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BytesAs {
    Base64,
    /// Hexadecimal digits after `0x`. The database sinks need this: they accept both forms, and
    /// would misread Base64 that happens to begin with `0x`.
    Hexadecimal,
}

/// Appends the JSON of Avro values to `out`.
pub(crate) struct ToJson<'a> {
    pub schema: &'a Schema,
    pub bytes_as: BytesAs,
    pub out: &'a mut Vec<u8>,
}

impl ToJson<'_> {
    /// Reads one value of the type `id`, and appends its JSON.
    pub fn write(&mut self, id: Id, reader: &mut AvroReader<'_>) -> AvroResult<()> {
        match &self.schema[id] {
            Type::Union(branches) => self.write(*reader.choice(branches)?.1, reader),
            Type::Record { fields, .. } => self.write_fields(fields, reader, &|_| true),
            Type::Array(of) => {
                self.out.push(b'[');
                reader.items(|reader, index| {
                    self.out.extend((index > 0).then_some(b','));
                    self.write(*of, reader)
                })?;
                self.out.push(b']');
                Ok(())
            }
            Type::Map(of) => {
                self.out.push(b'{');
                reader.items(|reader, index| {
                    self.write_name(reader.text()?, index == 0)?;
                    self.write(*of, reader)
                })?;
                self.out.push(b'}');
                Ok(())
            }
            Type::Json => {
                // A line break can only lie between tokens, and would end a line of a JSONL file.
                self.out
                    .extend(reader.bytes()?.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
                Ok(())
            }
            scalar => self.write_value(reader.value(scalar)?).map_err(SchemaMismatch::new),
        }
    }

    /// Reads a record, and appends an object with the fields for which `is_wanted` is true.
    pub(super) fn write_fields(
        &mut self,
        fields: &[Field],
        reader: &mut AvroReader<'_>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> AvroResult<()> {
        self.out.push(b'{');
        let start = self.out.len();
        for field in fields {
            if is_wanted(&field.name) {
                self.write_name(&field.name, self.out.len() == start)?;
                self.write(field.kind, reader)?;
            } else {
                reader.skip(self.schema, field.kind)?;
            }
        }
        self.out.push(b'}');
        Ok(())
    }

    fn write_name(&mut self, name: &str, is_first: bool) -> AvroResult<()> {
        self.out.extend((!is_first).then_some(b','));
        serde_json::to_writer(&mut *self.out, name).map_err(SchemaMismatch::new)?;
        self.out.push(b':');
        Ok(())
    }

    fn write_value(&mut self, value: AvroValue<'_>) -> std::io::Result<()> {
        let out = &mut *self.out;
        match value {
            AvroValue::Text(text) => Ok(serde_json::to_writer(out, text)?),
            AvroValue::Long(number) => Ok(serde_json::to_writer(out, &number)?),
            AvroValue::Bytes(bytes) if self.bytes_as == BytesAs::Hexadecimal => {
                out.extend(b"\"0x");
                bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
                out.write_all(b"\"")
            }
            _ if value.is_quoted() => write!(out, "\"{value}\""),
            _ => write!(out, "{value}"),
        }
    }
}
