//! Converts between Avro's own JSON encoding and its binary encoding, for `parse.avro_encoding`.
//!
//! That JSON differs from the plain JSON of `to_json` and `from_json`:
//!
//! - A union's value is wrapped in the name of its branch, as in `{"string": "Ada"}`, unless it is null.
//! - Bytes are a string with one character, from U+0000 to U+00FF, for each byte.
//! - A logical type is written as its underlying type.
//!
//! No error quotes a value, because masks cannot be found in a message that does not fit its schema.

use std::collections::BTreeMap;

use super::binary::{AvroReader, write_bytes, write_long};
use super::check::{MAX_DEPTH, too_deep};
use super::json_scalar::{accepted_forms, write_scalar};
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Field, Id, Schema, Type};
use super::to_json::{BytesAs, ToJson};
use crate::records::json::{JsonField, write_name};

/// The most bytes of binary Avro that one message may become. Defaults can make it larger than its
/// JSON.
const MAX_BINARY_SIZE: usize = 64 << 20;

/// Appends the binary encoding of JSON values to `out`. The caller must still check the result, for
/// example for the digits of decimals.
pub(super) struct JsonToBinary<'a> {
    pub schema: &'a Schema,
    pub out: &'a mut Vec<u8>,
}

impl JsonToBinary<'_> {
    pub fn write(&mut self, id: Id, json: JsonField<'_>, depth: usize) -> AvroResult<()> {
        let schema = self.schema;
        let kind = &schema[id];
        let mismatch = || SchemaMismatch::new(format!("is not {}", expected_json(kind)));
        let members = || members_by_name(json)?.ok_or_else(mismatch);
        match kind {
            _ if depth > MAX_DEPTH => Err(too_deep()),
            _ if self.out.len() > MAX_BINARY_SIZE => Err(SchemaMismatch::new("is too large")),
            Type::Union(branches) => {
                let (index, value) = choose_branch(schema, branches, json)?;
                write_long(index as i64, self.out);
                self.write(branches[index], value, depth)
            }
            Type::Record { fields, .. } => self.write_record(fields, members()?, depth),
            Type::Array(of) => {
                let items = json.elements().ok_or_else(mismatch)?;
                self.write_block(items.into_iter().enumerate(), |writer, (index, item)| {
                    writer.write(*of, item, depth + 1).map_err(|why| why.within(index))
                })
            }
            Type::Map(of) => self.write_block(members()?.into_iter(), |writer, (key, value)| {
                write_bytes(key.as_bytes(), writer.out);
                writer.write(*of, value, depth + 1)
            }),
            _ => self.write_scalar(kind, json).ok_or_else(mismatch),
        }
    }

    /// Writes an array or a map as one block.
    fn write_block<T>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> AvroResult<()>,
    ) -> AvroResult<()> {
        if items.len() > 0 {
            write_long(items.len() as i64, self.out);
        }
        items.try_for_each(|item| write(self, item))?;
        self.out.push(0);
        Ok(())
    }

    /// Writes the fields in the schema's order. An absent field gets its default, or else null.
    fn write_record(
        &mut self,
        fields: &[Field],
        mut members: Members<'_>,
        depth: usize,
    ) -> AvroResult<()> {
        for field in fields {
            let written = match members.remove(&*field.name) {
                Some(value) => self.write(field.kind, value, depth + 1),
                None => {
                    let bytes =
                        self.schema.default_of(field).or_else(|| self.schema.null_of(field));
                    let bytes = bytes.ok_or_else(|| SchemaMismatch::new("is missing"));
                    bytes.map(|bytes| self.out.extend(bytes))
                }
            };
            written.map_err(|why| why.within(&field.name))?;
        }
        match members.keys().next() {
            Some(name) => Err(SchemaMismatch::new("is not in the schema").within(name)),
            None => Ok(()),
        }
    }

    fn write_scalar(&mut self, kind: &Type, json: JsonField<'_>) -> Option<()> {
        let bytes = || -> Option<Vec<u8>> {
            let text = json.text().filter(|_| json.is_string())?;
            text.chars().map(|c| c.try_into().ok()).collect()
        };
        match kind.base() {
            "bytes" => write_bytes(&bytes()?, self.out),
            "fixed" => {
                let size = kind.fixed()?.size;
                self.out.extend(bytes().filter(|bytes| bytes.len() == size)?);
            }
            _ => write_scalar(underlying(kind), json, self.out)?,
        }
        Some(())
    }
}

type Members<'a> = BTreeMap<std::borrow::Cow<'a, str>, JsonField<'a>>;

/// Returns the members of an object, or `None` for any other value.
///
/// A repeated name is refused. The record could hold only one of its values, and a mask would miss
/// the other in the original message.
fn members_by_name(json: JsonField<'_>) -> AvroResult<Option<Members<'_>>> {
    let Some(members) = json.members() else { return Ok(None) };
    let count = members.len();
    let by_name = Members::from_iter(members);
    match by_name.len() == count {
        true => Ok(Some(by_name)),
        false => Err(SchemaMismatch::new("has a name twice")),
    }
}

/// Returns the index of the branch that a union's value names, and the value without its wrapper.
fn choose_branch<'j>(
    schema: &Schema,
    branches: &[Id],
    json: JsonField<'j>,
) -> AvroResult<(usize, JsonField<'j>)> {
    let only_branch = |is_match: &dyn Fn(&Type) -> bool| {
        let mut matches = (0..branches.len()).filter(|&index| is_match(&schema[branches[index]]));
        matches.next().filter(|_| matches.next().is_none())
    };
    let chosen = match json.0.starts_with('{').then(|| json.members()).flatten().as_deref() {
        Some([(name, value)]) => only_branch(&|kind| kind.key() == name)
            .or_else(|| only_branch(&|kind| is_other_name_of(kind, name)))
            .map(|index| (index, *value)),
        Some(_) => None,
        // A value with no wrapper is accepted where only one branch can be meant.
        None => {
            only_branch(&|kind| (*kind == Type::Null) == json.is_null()).map(|index| (index, json))
        }
    };
    chosen.ok_or_else(|| {
        let names = Vec::from_iter(branches.iter().map(|&branch| schema[branch].key()));
        SchemaMismatch::new(format!(
            "does not name a branch of its union, as in {{\"string\": \"Ada\"}}; the branches are {:.200}",
            names.join(", ")
        ))
    })
}

/// Whether `name` is how some libraries name a branch: without its namespace, or with its logical
/// type, as in `long.timestamp-millis`.
fn is_other_name_of(kind: &Type, name: &str) -> bool {
    kind.name().is_some_and(|full| full.rsplit('.').next() == Some(name))
        || kind.logical().is_some_and(|logical| name == format!("{}.{logical}", kind.base()))
}

/// Returns the primitive type behind a logical type that is stored as a number or a string.
fn underlying(kind: &Type) -> &Type {
    match kind.base() {
        "int" => &Type::Int,
        "long" => &Type::Long,
        "string" => &Type::String,
        _ => kind,
    }
}

/// Describes the JSON of a type, for an error message.
fn expected_json(kind: &Type) -> String {
    match kind.fixed() {
        Some(fixed) => format!("a string of {} characters up to U+00FF", fixed.size),
        None if kind.base() == "bytes" => "a string of characters up to U+00FF".to_owned(),
        None => accepted_forms(underlying(kind)),
    }
}

/// Appends the JSON encoding of valid binary values to `out`.
pub(super) struct BinaryToJson<'a> {
    pub schema: &'a Schema,
    pub out: &'a mut Vec<u8>,
}

impl BinaryToJson<'_> {
    pub fn write(&mut self, id: Id, reader: &mut AvroReader<'_>) -> AvroResult<()> {
        let schema = self.schema;
        match &schema[id] {
            Type::Union(branches) => {
                let (_, &branch) = reader.choice(branches)?;
                if schema[branch] == Type::Null {
                    return self.write(branch, reader);
                }
                self.out.push(b'{');
                write_name(schema[branch].key(), self.out);
                self.write(branch, reader)?;
                self.out.push(b'}');
            }
            Type::Record { fields, .. } => {
                self.out.push(b'{');
                for field in fields {
                    write_name(&field.name, self.out);
                    self.write(field.kind, reader)?;
                }
                self.out.push(b'}');
            }
            Type::Array(of) => {
                self.out.push(b'[');
                reader.items(|reader, index| {
                    self.out.extend((index > 0).then_some(b','));
                    self.write(*of, reader)
                })?;
                self.out.push(b']');
            }
            Type::Map(of) => {
                self.out.push(b'{');
                reader.items(|reader, _| {
                    write_name(reader.text()?, self.out);
                    self.write(*of, reader)
                })?;
                self.out.push(b'}');
            }
            kind if let Some(fixed) = kind.fixed() => {
                self.write_code_points(reader.take(fixed.size)?)?
            }
            kind => match kind.base() {
                "bytes" => self.write_code_points(reader.bytes()?)?,
                "string" => self.write_plain(&reader.text()?)?,
                "int" | "long" => self.write_plain(&reader.long()?)?,
                _ => {
                    ToJson { schema, bytes_as: BytesAs::Base64, out: self.out }.write(id, reader)?
                }
            },
        }
        Ok(())
    }

    fn write_code_points(&mut self, bytes: &[u8]) -> AvroResult<()> {
        self.write_plain(&String::from_iter(bytes.iter().copied().map(char::from)))
    }

    fn write_plain(&mut self, value: &impl serde::Serialize) -> AvroResult<()> {
        serde_json::to_writer(&mut *self.out, value).map_err(SchemaMismatch::new)
    }
}

#[test]
fn a_record_of_any_schema_is_the_same_after_the_json_encoding() {
    use super::WriterSchema;
    use super::tests::{random_value, random_versions};

    for seed in crate::base::scheduler::seeded::seeds(300) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let schema = random_versions(rng).remove(0);
        let mut bytes = Vec::new();
        random_value(&schema, schema.root, rng, 0, &mut bytes);
        let writer = WriterSchema::parse(&schema.text, &[]).unwrap();
        let json = writer.binary_to_json(&bytes).unwrap();
        let value = |record: super::Avro| {
            let text = serde_json::to_string(&record).unwrap();
            let mut canonical = Vec::new();
            JsonField(&text).write_canonical(&mut canonical, 1000).unwrap();
            String::from_utf8(canonical).unwrap()
        };
        assert_eq!(
            value(writer.read_json(&json).unwrap()),
            value(writer.read(bytes.into()).unwrap()),
            "seed {seed}"
        );
    }
}
