//! The JSON form of a value. A union is its branch alone, and a logical type is its text.

use std::io::Write;

use super::binary::AvroReader;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Field, Id, Schema, Type};
use super::value::AvroValue;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BytesAs {
    Base64,
    /// After `0x`. Cassandra's sink takes both, and some Base64 begins that way.
    Hexadecimal,
}

pub(crate) struct ToJson<'a> {
    pub schema: &'a Schema,
    pub bytes_as: BytesAs,
    pub out: &'a mut Vec<u8>,
}

impl ToJson<'_> {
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
            scalar => self.write_value(reader.value(scalar)?).map_err(SchemaMismatch::new),
        }
    }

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
