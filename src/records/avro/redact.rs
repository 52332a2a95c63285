//! Removes masked or dropped values from an Avro record, for dead letters and `$value`. Unlike
//! `edit`, it keeps the schema, so that the message can still be decoded with its schema id and
//! replayed. The Avro input format calls this on behalf of `fields::redaction`.

use super::binary::{AvroReader, write_bytes, write_long};
use super::mismatch::{AvroResult, SchemaMismatch};
use super::record::Avro;
use super::schema::{Id, Schema, Type};
use crate::records::json::{JsonField, MASK, Redacted, RedactionPaths, Treatment};

impl Avro {
    /// Appends the record with a blank in place of each masked or dropped value: `***`, zero, or an
    /// empty value. A dropped entry of a map is left out, and the values at `paths.needed` stay as
    /// they are.
    pub(crate) fn redact(&self, paths: &RedactionPaths<'_>, out: &mut Vec<u8>) -> AvroResult<()> {
        let mut redactor = Redactor { schema: &self.schema, out };
        redactor.write(self.schema.root, paths, &mut AvroReader(&self.bytes))
    }
}

/// Copies values to `out`, and blanks those that are masked or dropped.
struct Redactor<'a> {
    schema: &'a Schema,
    out: &'a mut Vec<u8>,
}

impl Redactor<'_> {
    fn write(
        &mut self,
        id: Id,
        paths: &RedactionPaths<'_>,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let schema = self.schema;
        match (paths.treatment(), &schema[id]) {
            (Treatment::Show | Treatment::Keep, _) => self.out.extend(reader.skip(schema, id)?),
            (_, Type::Union(branches)) => {
                let (index, &branch) = reader.choice(branches)?;
                write_long(index as i64, self.out);
                self.write(branch, paths, reader)?;
            }
            (_, Type::Record { fields, .. }) => {
                for field in fields {
                    self.write(field.kind, &paths.enter(&field.name), reader)?;
                }
            }
            (Treatment::Descend, Type::Array(of)) => {
                reader.items(|reader, _| {
                    write_long(1, self.out);
                    self.write(*of, paths, reader)
                })?;
                self.out.push(0);
            }
            (Treatment::Descend, Type::Map(of)) => {
                reader.items(|reader, _| self.write_entry(*of, paths, reader))?;
                self.out.push(0);
            }
            (_, Type::Json) => {
                let redacted = Redacted::new(JsonField(reader.text()?.trim()), paths);
                let redacted = redacted.ok_or_else(|| SchemaMismatch::new("nests too deeply"))?;
                write_bytes(&redacted.json, self.out);
            }
            (_, Type::String)
                if let Some(redacted) = paths.redact_document_in(AvroReader(reader.0).text()?) =>
            {
                reader.text()?;
                write_bytes(redacted.as_bytes(), self.out);
            }
            _ if !paths.removes_scalar() => self.out.extend(reader.skip(schema, id)?),
            (_, kind) => {
                reader.skip(schema, id)?;
                write_blank(kind, self.out);
            }
        }
        Ok(())
    }

    /// Copies one entry of a map as a block of its own, unless the entry is dropped.
    fn write_entry(
        &mut self,
        of: Id,
        paths: &RedactionPaths<'_>,
        reader: &mut AvroReader<'_>,
    ) -> AvroResult<()> {
        let key = reader.text()?;
        let paths = paths.enter(key);
        if matches!(paths.treatment(), Treatment::Drop) {
            return reader.skip(self.schema, of).map(drop);
        }
        write_long(1, self.out);
        write_bytes(key.as_bytes(), self.out);
        self.write(of, &paths, reader)
    }
}

/// Appends a valid value of `kind` that carries no information.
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

#[test]
fn a_record_of_any_schema_still_fits_it_without_its_hidden_values() {
    use super::tests::{random_value, random_versions};

    for seed in crate::base::scheduler::seeded::seeds(300) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let schema = random_versions(rng).remove(0);
        let mut bytes = Vec::new();
        random_value(&schema, schema.root, rng, 0, &mut bytes);
        let paths = Vec::from_iter(
            schema.paths().iter().map(|path| Vec::from_iter(path.split('.').map(str::to_owned))),
        );
        let mut some =
            || Vec::from_iter(paths.iter().filter(|_| rng.u8(..4) == 0).map(Vec::as_slice));
        let paths = RedactionPaths {
            masked: some(),
            dropped: some(),
            needed: some(),
            tested: some(),
            keep_lists: Vec::new(),
        };
        let visible = |bytes: Vec<u8>| {
            schema.check(&bytes).unwrap();
            let json = serde_json::to_string(&Avro { schema: schema.clone(), bytes: bytes.into() })
                .unwrap();
            crate::records::json::Redacted::new(crate::records::json::JsonField(&json), &paths)
                .unwrap()
                .json
        };
        let mut redacted = Vec::new();
        Avro { schema: schema.clone(), bytes: bytes.clone().into() }
            .redact(&paths, &mut redacted)
            .unwrap();
        assert_eq!(
            String::from_utf8(visible(redacted)),
            String::from_utf8(visible(bytes)),
            "seed {seed}"
        );
    }
}
