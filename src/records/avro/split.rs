//! Makes a record of each item of an array within an Avro record, for `parse.split`. Each of those
//! records has the item's fields, and one more field with all else that the outer record has.
//!
//! [`ArraySplit::new`] derives the schemas, once for each input schema. A record is encoded as its
//! fields one after another, so the bytes of an item and of the other fields are only joined.

use std::sync::Arc;

use super::binary::AvroReader;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::record::Avro;
use super::schema::{Field, Id, Schema, Type, add};
use crate::records::json::names;

/// How the records of one schema are split.
pub(crate) struct ArraySplit {
    /// For each record on the way to the array, the position of the field that leads there.
    positions: Vec<usize>,
    /// Each record type that an item may have, with the schema that such an item gets.
    schemas: Vec<(Id, Arc<Schema>)>,
    /// Whether the items get the other fields.
    has_parent: bool,
}

/// An Avro record, taken apart at an array.
#[derive(Default)]
pub(crate) struct SplitRecord<'a> {
    /// The type and the bytes of each item.
    pub items: Vec<(Id, &'a [u8])>,
    /// The bytes of the field that each item gets.
    pub others: Vec<u8>,
}

impl ArraySplit {
    /// Plans the split of the array at `path`. The error completes a sentence about the path.
    pub fn new(
        schema: &Schema,
        path: &[String],
        parent_field: Option<&str>,
    ) -> Result<Self, String> {
        let mut types = schema.types.clone();
        let mut positions = Vec::new();
        let (array, others) = take_out(schema, schema.root, path, &mut positions, &mut types)
            .ok_or("is not in the schema")?;
        let parent = parent_field.zip(others);

        let mut schemas = Vec::new();
        for id in item_types(schema, array) {
            let Type::Record { name, fields } = &schema[id] else { continue };
            let mut fields = fields.clone();
            if let Some((parent_field, kind)) = parent {
                if fields.iter().any(|field| field.name == parent_field) {
                    return Err(format!(
                        "has elements with a field `{parent_field}` of their own; set \
                         `parse.parent_field` to another name"
                    ));
                }
                fields.push(Field { name: parent_field.to_owned(), kind, default: None });
            }
            let mut types = types.clone();
            let root = add(&mut types, Type::Record { name: name.clone(), fields });
            schemas.push((id, Schema::new(types, root).into()));
        }
        if schemas.is_empty() {
            return Err("is not an array of records".to_owned());
        }
        Ok(Self { positions, schemas, has_parent: parent.is_some() })
    }

    /// Returns the schemas that the items get.
    pub fn schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.schemas.iter().map(|(_, schema)| schema)
    }

    /// Takes apart a record of the planned schema. A null in place of the array, or on the way to
    /// it, has no items.
    pub fn apply<'a>(&self, record: &'a Avro) -> AvroResult<SplitRecord<'a>> {
        let mut split = SplitRecord::default();
        let schema = &*record.schema;
        read(schema, schema.root, &self.positions, &mut AvroReader(&record.bytes), &mut split)?;
        if !self.has_parent {
            split.others.clear();
        }
        Ok(split)
    }

    /// Returns the record of one item, or `None` if the item is not a record.
    pub fn record(&self, (id, item): (Id, &[u8]), others: &[u8]) -> Option<Avro> {
        let (_, schema) = self.schemas.iter().find(|(own, _)| *own == id)?;
        Some(Avro { schema: schema.clone(), bytes: [item, others].concat().into() })
    }
}

/// Returns the name and the fields of a record type that may be nullable.
fn as_record(schema: &Schema, id: Id) -> Option<(&String, &Vec<Field>)> {
    let kinds = schema.branches(&id).iter().map(|&branch| &schema[branch]);
    match Vec::from_iter(kinds.filter(|kind| **kind != Type::Null))[..] {
        [Type::Record { name, fields }] => Some((name, fields)),
        _ => None,
    }
}

/// Returns the type at `path`, and the type of the record `id` without that field, unless nothing is
/// left of it. Adds the position of each field on the way to `positions`.
fn take_out(
    schema: &Schema,
    id: Id,
    path: &[String],
    positions: &mut Vec<usize>,
    types: &mut Vec<Type>,
) -> Option<(Id, Option<Id>)> {
    if path.is_empty() {
        return Some((id, None));
    }
    let (name, fields) = as_record(schema, id)?;
    let (position, rest) = names::first_step(fields.iter().map(|field| &*field.name), path)?;
    positions.push(position);
    let (found, remainder) = take_out(schema, fields[position].kind, rest, positions, types)?;

    let mut fields = fields.clone();
    let field = fields.remove(position);
    if let Some(kind) = remainder {
        fields.insert(position, Field { kind, default: None, ..field });
    }
    let others =
        (!fields.is_empty()).then(|| add(types, Type::Record { name: name.clone(), fields }));
    Some((found, others))
}

/// Returns the types that the items of the value `id` may have. A value that is not an array is its
/// own only item.
fn item_types(schema: &Schema, id: Id) -> Vec<Id> {
    let of_branch = |&branch: &Id| match &schema[branch] {
        Type::Array(of) => schema.branches(of).to_vec(),
        _ => vec![branch],
    };
    schema.branches(&id).iter().flat_map(of_branch).collect()
}

/// Reads the index of a union's branch, and returns that branch. Returns any other type as it is.
fn read_branch(schema: &Schema, id: Id, reader: &mut AvroReader<'_>) -> AvroResult<Id> {
    match &schema[id] {
        Type::Union(branches) => Ok(*reader.choice(branches)?.1),
        _ => Ok(id),
    }
}

/// Reads one value, which is the array if `positions` is empty, and otherwise leads to it.
fn read<'a>(
    schema: &Schema,
    id: Id,
    positions: &[usize],
    reader: &mut AvroReader<'a>,
    split: &mut SplitRecord<'a>,
) -> AvroResult<()> {
    let id = read_branch(schema, id, reader)?;
    match (&schema[id], positions) {
        (Type::Null, _) => {}
        (Type::Array(of), []) => reader.items(|reader, _| {
            let item = read_branch(schema, *of, reader)?;
            split.items.push((item, reader.skip(schema, item)?));
            Ok(())
        })?,
        (_, []) => split.items.push((id, reader.skip(schema, id)?)),
        (Type::Record { fields, .. }, [position, rest @ ..]) => {
            for (index, field) in fields.iter().enumerate() {
                if index == *position {
                    read(schema, field.kind, rest, reader, split)?;
                } else {
                    split.others.extend_from_slice(reader.skip(schema, field.kind)?);
                }
            }
        }
        _ => return Err(SchemaMismatch::new("has another schema than its split was planned for")),
    }
    Ok(())
}
