//! Drops, renames and masks fields, in a record's bytes and in its schema alike.

use std::sync::Arc;

use super::binary::{Reader, write_bytes, write_long};
use super::misfit::{Fit, Misfit};
use super::record::Avro;
use super::schema::{Id, Schema, Type, add, add_nullable};
use crate::json::{Change, MASK, NAME_IS_TAKEN};

/// One change to the field at a path. An array on the way stands for each of its items.
pub(crate) struct Edit<'a> {
    pub path: &'a [String],
    pub change: &'a Change,
}

impl Edit<'_> {
    /// The schema of what [`apply`](Self::apply) gives.
    pub fn schema(&self, schema: &Schema) -> Fit<Arc<Schema>> {
        let mut types = schema.types.clone();
        let root = self.retype(schema, schema.root, self.path, &mut types)?;
        Ok(Schema::new(types, root).into())
    }

    pub fn apply(&self, record: &Avro, out: &mut Vec<u8>) -> Fit<()> {
        self.rewrite(&record.schema, record.schema.root, self.path, &mut Reader(&record.bytes), out)
    }

    /// Types are copied along the path, since others may share them.
    fn retype(&self, schema: &Schema, id: Id, path: &[String], types: &mut Vec<Type>) -> Fit<Id> {
        let Some((name, rest)) = path.split_first() else { return Ok(id) };
        let kind = match &schema[id] {
            Type::Array(of) => Type::Array(self.retype(schema, *of, path, types)?),
            Type::Union(branches) => {
                let retype = |&branch: &Id| self.retype(schema, branch, path, types);
                Type::Union(branches.iter().map(retype).collect::<Fit<_>>()?)
            }
            Type::Record { name: own, fields }
                if let Some(index) = fields.iter().position(|field| field.name == *name) =>
            {
                let (mut fields, old) = (fields.clone(), fields[index].kind);
                fields[index].default = fields[index].default.take().filter(|d| d.is_null());
                match self.change {
                    _ if !rest.is_empty() => {
                        let kind = self.retype(schema, old, rest, types);
                        fields[index].kind = kind.map_err(|why| why.within(name))?;
                    }
                    Change::Drop => drop(fields.remove(index)),
                    Change::Rename(new) if fields.iter().any(|field| field.name == *new) => {
                        return Err(taken(new).within(name));
                    }
                    Change::Rename(new) => fields[index].name = new.clone(),
                    Change::Mask => {
                        let text = add(types, Type::String);
                        fields[index].kind =
                            if schema.is_nullable(old) { add_nullable(types, text) } else { text };
                    }
                }
                Type::Record { name: own.clone(), fields }
            }
            Type::Map(_) if !rest.is_empty() => {
                return Err(Misfit::new("is a map, in which only whole entries can be changed"));
            }
            _ => return Ok(id),
        };
        Ok(add(types, kind))
    }

    fn rewrite(
        &self,
        schema: &Schema,
        id: Id,
        path: &[String],
        reader: &mut Reader<'_>,
        out: &mut Vec<u8>,
    ) -> Fit<()> {
        match (&schema[id], path.split_first()) {
            (Type::Union(branches), Some(_)) => {
                let (index, &branch) = reader.choice(branches)?;
                write_long(index as i64, out);
                self.rewrite(schema, branch, path, reader, out)?;
            }
            (Type::Array(of), Some(_)) => {
                reader.items(|reader, _| {
                    write_long(1, out);
                    self.rewrite(schema, *of, path, reader, out)
                })?;
                out.push(0);
            }
            (Type::Map(of), Some((name, _))) => {
                self.rewrite_map(schema, *of, name, reader, out).map_err(|why| why.within(name))?
            }
            (Type::Record { fields, .. }, Some((name, rest))) => {
                for field in fields {
                    if field.name != *name {
                        out.extend_from_slice(reader.skip(schema, field.kind)?);
                    } else if !rest.is_empty() || matches!(self.change, Change::Rename(_)) {
                        let rewritten = self.rewrite(schema, field.kind, rest, reader, out);
                        rewritten.map_err(|why| why.within(name))?;
                    } else {
                        let is_null =
                            is_null(schema, field.kind, reader.skip(schema, field.kind)?)?;
                        if *self.change == Change::Mask {
                            out.extend(schema.is_nullable(field.kind).then_some(if is_null {
                                0
                            } else {
                                2
                            }));
                            (!is_null).then(|| write_bytes(MASK.as_bytes(), out));
                        }
                    }
                }
            }
            _ => out.extend_from_slice(reader.skip(schema, id)?),
        }
        Ok(())
    }

    fn rewrite_map(
        &self,
        schema: &Schema,
        of: Id,
        name: &str,
        reader: &mut Reader<'_>,
        out: &mut Vec<u8>,
    ) -> Fit<()> {
        let mut entries = Vec::new();
        reader.items(|reader, _| {
            entries.push((reader.text()?, reader.skip(schema, of)?));
            Ok(())
        })?;
        for &(key, value) in &entries {
            let mut masked = None;
            let key = match self.change {
                _ if key != name => key,
                Change::Drop => continue,
                Change::Rename(new) if entries.iter().any(|(other, _)| other == new) => {
                    return Err(taken(new));
                }
                Change::Rename(new) => new,
                Change::Mask if is_null(schema, of, value)? => key,
                Change::Mask => {
                    let no_text =
                        || Misfit::new("cannot be masked, since its map holds no strings; drop it");
                    masked = Some(schema.encode_default(of, &MASK.into()).ok_or_else(no_text)?);
                    key
                }
            };
            write_long(1, out);
            write_bytes(key.as_bytes(), out);
            out.extend_from_slice(masked.as_deref().unwrap_or(value));
        }
        out.push(0);
        Ok(())
    }
}

fn is_null(schema: &Schema, id: Id, value: &[u8]) -> Fit<bool> {
    Ok(match &schema[id] {
        Type::Union(branches) => schema[*Reader(value).choice(branches)?.1] == Type::Null,
        kind => *kind == Type::Null,
    })
}

fn taken(new: &str) -> Misfit {
    Misfit::new(format!("{NAME_IS_TAKEN} `{new}`"))
}
