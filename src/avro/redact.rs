//! Takes hidden values out of a record and keeps its schema, so that its message can be read again.

use super::binary::{Reader, write_bytes, write_long};
use super::misfit::Fit;
use super::record::Avro;
use super::schema::{Id, Schema, Type};
use crate::json::{MASK, Selection, Treatment};

impl Avro {
    /// Appends the record with a blank in place of each hidden value: `***`, zero, or nothing.
    pub(crate) fn redact(&self, selection: &Selection<'_>, out: &mut Vec<u8>) -> Fit<()> {
        Redactor { schema: &self.schema, out }.write(
            self.schema.root,
            selection,
            &mut Reader(&self.bytes),
        )
    }
}

struct Redactor<'a> {
    schema: &'a Schema,
    out: &'a mut Vec<u8>,
}

impl Redactor<'_> {
    fn write(&mut self, id: Id, selection: &Selection<'_>, reader: &mut Reader<'_>) -> Fit<()> {
        let schema = self.schema;
        match (selection.treatment(), &schema[id]) {
            (Treatment::Show | Treatment::Keep, _) => self.out.extend(reader.skip(schema, id)?),
            (_, Type::Union(branches)) => {
                let (index, &branch) = reader.choice(branches)?;
                write_long(index as i64, self.out);
                self.write(branch, selection, reader)?;
            }
            (_, Type::Record { fields, .. }) => {
                for field in fields {
                    self.write(field.kind, &selection.enter(&field.name), reader)?;
                }
            }
            (Treatment::Descend, Type::Array(of)) => {
                reader.items(|reader, _| {
                    write_long(1, self.out);
                    self.write(*of, selection, reader)
                })?;
                self.out.push(0);
            }
            (Treatment::Descend, Type::Map(of)) => {
                reader.items(|reader, _| self.write_entry(*of, selection, reader))?;
                self.out.push(0);
            }
            _ if !selection.is_hidden() => self.out.extend(reader.skip(schema, id)?),
            (_, kind) => {
                reader.skip(schema, id)?;
                write_blank(kind, self.out);
            }
        }
        Ok(())
    }

    fn write_entry(
        &mut self,
        of: Id,
        selection: &Selection<'_>,
        reader: &mut Reader<'_>,
    ) -> Fit<()> {
        let key = reader.text()?;
        let selection = selection.enter(key);
        if matches!(selection.treatment(), Treatment::Drop) {
            return reader.skip(self.schema, of).map(drop);
        }
        write_long(1, self.out);
        write_bytes(key.as_bytes(), self.out);
        self.write(of, &selection, reader)
    }
}

fn write_blank(kind: &Type, out: &mut Vec<u8>) {
    match kind {
        _ if let Some(fixed) = kind.fixed() => out.resize(out.len() + fixed.size, 0),
        Type::Null => {}
        Type::Float => out.extend([0; 4]),
        Type::Double => out.extend([0; 8]),
        Type::String => write_bytes(MASK.as_bytes(), out),
        Type::Uuid(_) => write_bytes(uuid::Uuid::nil().to_string().as_bytes(), out),
        Type::Decimal { .. } => write_bytes(&[0], out),
        // One byte of digits, which is 0, and the scale 0.
        Type::BigDecimal => write_bytes(&[2, 0, 0], out),
        // The number 0, false, the first symbol, or no items or bytes.
        _ => out.push(0),
    }
}
