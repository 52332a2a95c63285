//! Drops, renames and masks the fields of Avro records, for the `Shape` bolt. A change has two
//! halves that must agree: [`Edit::schema`] derives the new schema, once for each input schema, and
//! [`Edit::apply`] rewrites the bytes of each record. `lake::table::ddl` uses the first half alone,
//! to leave out a column that a folder provides.

use std::sync::Arc;

use super::binary::{AvroReader, write_bytes, write_long};
use super::mismatch::{AvroResult, SchemaMismatch};
use super::record::Avro;
use super::schema::{Field, Id, Schema, Type, add, add_nullable};
use crate::records::json::{Effect, FieldChange, JsonField, MASK};

/// One change to the field at a path. In an array on the path, each item is changed.
pub(crate) struct Edit<'a> {
    pub path: &'a [String],
    pub change: &'a FieldChange,
}

impl Edit<'_> {
    /// Returns the schema of the bytes that [`apply`](Self::apply) writes.
    pub fn schema(&self, schema: &Schema) -> AvroResult<Arc<Schema>> {
        let mut types = schema.types.clone();
        let root = self.retype(schema, schema.root, self.path, &mut types)?;
        Ok(Schema::new(types, root).into())
    }

    /// Appends the changed record to `out`. Returns whether the path matched.
    pub fn apply(&self, record: &Avro, out: &mut Vec<u8>) -> AvroResult<bool> {
        self.rewrite(
            &record.schema,
            record.schema.root,
            self.path,
            &mut AvroReader(&record.bytes),
            out,
        )
    }

    fn effects<'n, 'p>(
        &self,
        names: impl Iterator<Item = &'n str> + Clone,
        path: &'p [String],
    ) -> AvroResult<Vec<Effect<'p>>> {
        self.change
            .effects(names, path)
            .map_err(|why| SchemaMismatch::new(why).within(path.join(".")))
    }

    /// Returns the type that `id` becomes. Changed types are added to `types` as copies, since
    /// other fields may share the originals.
    fn retype(
        &self,
        schema: &Schema,
        id: Id,
        path: &[String],
        types: &mut Vec<Type>,
    ) -> AvroResult<Id> {
        let kind = match &schema[id] {
            Type::Array(of) => Type::Array(self.retype(schema, *of, path, types)?),
            Type::Union(branches) => {
                let retype = |&branch: &Id| self.retype(schema, branch, path, types);
                Type::Union(branches.iter().map(retype).collect::<AvroResult<_>>()?)
            }
            Type::Record { name, fields } => {
                let effects = self.effects(fields.iter().map(|field| &*field.name), path)?;
                if effects.iter().all(|effect| matches!(effect, Effect::None)) {
                    return Ok(id);
                }
                let retyped = fields
                    .iter()
                    .zip(effects)
                    .map(|(field, effect)| self.retype_field(schema, field, effect, types));
                let fields = retyped.filter_map(Result::transpose).collect::<AvroResult<_>>()?;
                Type::Record { name: name.clone(), fields }
            }
            Type::Map(of)
                if path.len() > 1 && schema.value_types(*of).into_iter().any(has_names) =>
            {
                return Err(SchemaMismatch::new(
                    "is a map, in which only whole entries can be changed",
                ));
            }
            _ => return Ok(id),
        };
        Ok(add(types, kind))
    }

    /// Returns the field as it is after `effect`, or `None` if it is dropped.
    fn retype_field(
        &self,
        schema: &Schema,
        old: &Field,
        effect: Effect<'_>,
        types: &mut Vec<Type>,
    ) -> AvroResult<Option<Field>> {
        let mut field = Field {
            default: old.default.clone().filter(|default| default.is_null()),
            ..old.clone()
        };
        match effect {
            Effect::None => return Ok(Some(old.clone())),
            Effect::Drop => return Ok(None),
            Effect::Within(rest) => {
                field.kind = self
                    .retype(schema, old.kind, rest, types)
                    .map_err(|why| why.within(&old.name))?;
            }
            Effect::Rename(new) => field.name = new,
            Effect::Mask => {
                let text = add(types, Type::String);
                field.kind =
                    if schema.is_nullable(old.kind) { add_nullable(types, text) } else { text };
            }
        }
        Ok(Some(field))
    }

    /// Copies one value from `reader` to `out` with the change made. Returns whether the path
    /// matched.
    fn rewrite(
        &self,
        schema: &Schema,
        id: Id,
        path: &[String],
        reader: &mut AvroReader<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<bool> {
        let mut has_matched = false;
        match &schema[id] {
            Type::Union(branches) => {
                let (index, &branch) = reader.choice(branches)?;
                write_long(index as i64, out);
                has_matched = self.rewrite(schema, branch, path, reader, out)?;
            }
            Type::Array(of) => {
                reader.items(|reader, _| {
                    // Each item is written as a block of its own, so the count need not be known.
                    write_long(1, out);
                    has_matched |= self.rewrite(schema, *of, path, reader, out)?;
                    Ok(())
                })?;
                out.push(0);
            }
            Type::Map(of) => has_matched = self.rewrite_map(schema, *of, path, reader, out)?,
            Type::Record { fields, .. } => {
                let effects = self.effects(fields.iter().map(|field| &*field.name), path)?;
                for (field, effect) in fields.iter().zip(effects) {
                    if let Effect::Within(rest) = effect {
                        let rewritten = self.rewrite(schema, field.kind, rest, reader, out);
                        has_matched |= rewritten.map_err(|why| why.within(&field.name))?;
                        continue;
                    }
                    has_matched |= !matches!(effect, Effect::None);
                    let value = reader.skip(schema, field.kind)?;
                    match effect {
                        Effect::Drop => {}
                        Effect::Mask => write_masked(schema, field.kind, value, out)?,
                        _ => out.extend_from_slice(value),
                    }
                }
            }
            Type::Json => {
                let mut json = Vec::new();
                let changed = self.change.apply(JsonField(reader.text()?.trim()), path, &mut json);
                has_matched =
                    changed.map_err(|why| SchemaMismatch::new(why).within(path.join(".")))?;
                write_bytes(&json, out);
            }
            Type::String => {
                let text = reader.text()?;
                let changed = self.change.apply_in_string(text, path);
                let changed =
                    changed.map_err(|why| SchemaMismatch::new(why).within(path.join(".")))?;
                has_matched = changed.is_some();
                write_bytes(changed.as_deref().unwrap_or(text).as_bytes(), out);
            }
            _ => out.extend_from_slice(reader.skip(schema, id)?),
        }
        Ok(has_matched)
    }

    /// Like [`rewrite`](Self::rewrite), for a map whose values have the type `of`. Its keys count
    /// as field names.
    fn rewrite_map(
        &self,
        schema: &Schema,
        of: Id,
        path: &[String],
        reader: &mut AvroReader<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<bool> {
        let mut entries = Vec::new();
        reader.items(|reader, _| {
            entries.push((reader.text()?, reader.skip(schema, of)?));
            Ok(())
        })?;
        let effects = self.effects(entries.iter().map(|&(key, _)| key), path)?;
        let mut has_matched = false;
        for (&(key, value), effect) in entries.iter().zip(&effects) {
            has_matched |= !matches!(effect, Effect::None | Effect::Within(_));
            let mut masked = None;
            let key = match effect {
                Effect::Drop => continue,
                Effect::Rename(new) => new,
                Effect::Mask if !is_null(schema, of, value)? => {
                    let no_text = || {
                        SchemaMismatch::new(
                            "cannot be masked, since its map holds no strings; drop it",
                        )
                        .within(path.join("."))
                    };
                    masked = Some(schema.encode_default(of, &MASK.into()).ok_or_else(no_text)?);
                    key
                }
                // The values have no fields of their own, but a string may hold JSON.
                Effect::Within(rest) if schema.value_types(of).contains(&&Type::String) => {
                    let changed = masked.insert(Vec::new());
                    has_matched |=
                        self.rewrite(schema, of, rest, &mut AvroReader(value), changed)?;
                    key
                }
                _ => key,
            };
            write_long(1, out);
            write_bytes(key.as_bytes(), out);
            out.extend_from_slice(masked.as_deref().unwrap_or(value));
        }
        out.push(0);
        Ok(has_matched)
    }
}

fn has_names(kind: &Type) -> bool {
    matches!(kind, Type::Record { .. } | Type::Map(_) | Type::Json)
}

/// Appends the mask in place of `value`, unless that is null. A nullable field's new type has null
/// as its first branch and the string as its second.
fn write_masked(schema: &Schema, id: Id, value: &[u8], out: &mut Vec<u8>) -> AvroResult<()> {
    let is_null = is_null(schema, id, value)?;
    if schema.is_nullable(id) {
        write_long((!is_null).into(), out);
    }
    if !is_null {
        write_bytes(MASK.as_bytes(), out);
    }
    Ok(())
}

fn is_null(schema: &Schema, id: Id, value: &[u8]) -> AvroResult<bool> {
    Ok(match &schema[id] {
        Type::Union(branches) => {
            let (_, &branch) = AvroReader(value).choice(branches)?;
            schema[branch] == Type::Null
        }
        kind => *kind == Type::Null,
    })
}
