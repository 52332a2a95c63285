use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::*;
use cel::Value;
use serde_json::Value as Plain;

use super::Condition;
use super::expression::Expression;
use crate::avro::{Avro, Edit, Fit, Misfit, Schema, Type, Unit, write_bytes, write_long};
use crate::component::{Bolt, Emitter, Error, Result, Tuple};
use crate::config::Section;
use crate::config::keys;
use crate::json::{Change, FieldPath, Json, Lossless};

/// Masks, drops, renames and adds fields of [`Json`] or [`Avro`] records, in that order. Each of
/// its paths and expressions speaks of the record as it came.
#[derive(Clone)]
pub struct Shape {
    changes: Vec<(Vec<String>, Change)>,
    additions: Vec<(String, Expression)>,
    /// By step, the fingerprint before it and the type that it adds, the schema after it.
    schemas: BTreeMap<(usize, u64, &'static str), Arc<Schema>>,
}

fn field_path(text: &str) -> Result<Vec<String>, String> {
    let names = text.parse::<FieldPath>()?.names().ok_or("write a field of the record")?;
    // `tags.0` would match nothing, and leave the value as it is.
    match names.iter().skip(1).any(|name| name.parse::<usize>().is_ok()) {
        true => Err("leave out the number, since an array stands for each of its items".to_owned()),
        false => Ok(names),
    }
}

impl Shape {
    /// From a `[shape]` section.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(&[keys::SHAPE])?;
        let mut changes = Vec::new();
        for (key, change) in [("mask", Change::Mask), ("drop", Change::Drop)] {
            let paths = settings.list(key, field_path)?.into_iter().flatten();
            changes.extend(paths.map(|path| (path, change.clone())));
        }
        let renames = settings.table("rename")?;
        let mut renamed = Vec::new();
        for (old, new) in &renames {
            let wrong = |why: &str| settings.error("rename", format!("has `{old}`; {why}"));
            let (path, new) = (
                field_path(old).map_err(|why| wrong(&why))?,
                field_path(new).map_err(|why| wrong(&why))?,
            );
            let [new] = <[String; 1]>::try_from(new)
                .map_err(|_| wrong("its new name stands alone, with no dot"))?;
            renamed.push((path, new));
        }
        for (path, new) in &renamed {
            let after = [&path[..path.len() - 1], std::slice::from_ref(new)].concat();
            if renamed.iter().any(|(other, _)| *other == after) {
                return Err(
                    settings.error("rename", format!("has `{new}` as an old and as a new name"))
                );
            }
        }
        // Inner fields first, while their paths still hold.
        renamed.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        changes.extend(renamed.into_iter().map(|(path, new)| (path, Change::Rename(new))));

        let mut additions = Vec::new();
        for (name, text) in settings.table("add")? {
            let wrong = |why: &str| settings.error("add", format!("has `{name}`, which {why}"));
            let own = field_path(&name).ok().and_then(|path| <[String; 1]>::try_from(path).ok());
            let [own] = own.ok_or_else(|| wrong("is no name for a top-level field"))?;
            let expression = Expression::compile(settings.full_name(&format!("add.{name}")), &text);
            // What has the name already makes way.
            changes.push((vec![own.clone()], Change::Drop));
            additions.push((own, expression.map_err(|why| wrong(&why))?));
        }
        Ok(Self { changes, additions, schemas: BTreeMap::new() })
    }

    /// The paths that it drops or renames.
    #[cfg(feature = "cassandra")]
    pub(crate) fn removed_fields(&self) -> Vec<Vec<String>> {
        let removals = self.changes.iter().filter(|(_, change)| *change != Change::Mask);
        let is_added = |path: &[String]| self.additions.iter().any(|(name, _)| *name == path[0]);
        removals.map(|(path, _)| path.clone()).filter(|path| !is_added(path)).collect()
    }

    /// Fails if a condition that comes after it looks at a field that it masks, and so could never
    /// see that field's value.
    pub fn check_before(&self, condition: &Condition) -> Result<()> {
        let is_set = |path: &[String]| self.additions.iter().any(|(name, _)| *name == path[0]);
        let mut masked =
            self.changes.iter().filter(|(path, change)| *change == Change::Mask && !is_set(path));
        let Some((path, _)) = masked.find(|(path, _)| condition.expression.names(path)) else {
            return Ok(());
        };
        Err(Error::settings(format!(
            "`{}` sees `{}` only masked; work out what it needs in `shape.add`, and look at that",
            condition.expression.name,
            path.join(".")
        )))
    }
}

impl Bolt<Json> for Shape {
    type Out = Json;

    fn process(&mut self, input: Tuple<'_, Json>, out: &mut Emitter<Json>) -> Result<()> {
        let mut text = input.as_bytes().to_vec();
        for (path, change) in &self.changes {
            let (before, mut after) =
                (crate::json::check_text(&text)?, Vec::with_capacity(text.len()));
            let changed = change.apply(crate::json::Field(before), path, &mut after);
            changed
                .map_err(|why| Error::reject(format!("the field `{}` {why}", path.join("."))))?;
            text = after;
        }
        for (name, expression) in &self.additions {
            let value =
                to_json(&expression.evaluate(input)?).map_err(|why| expression.reject(why))?;
            text.pop();
            text.extend((text.len() > 1).then_some(b','));
            serde_json::to_writer(&mut text, name)?;
            text.extend(format!(":{value}}}").bytes());
        }
        out.emit(Json::parse(text)?);
        Ok(())
    }
}

impl Bolt<Avro> for Shape {
    type Out = Avro;

    fn process(&mut self, input: Tuple<'_, Avro>, out: &mut Emitter<Avro>) -> Result<()> {
        let mut record = input.record().clone();
        let mut remember = |key, make: &dyn Fn() -> Fit<Arc<Schema>>| match self.schemas.get(&key) {
            Some(known) => Ok(known.clone()),
            None => make()
                .map(|made| self.schemas.entry(key).or_insert(made).clone())
                .map_err(Misfit::reject),
        };
        for (step, (path, change)) in self.changes.iter().enumerate() {
            let (edit, mut bytes) = (Edit { path, change }, Vec::with_capacity(record.bytes.len()));
            let schema =
                remember((step, record.schema.fingerprint, ""), &|| edit.schema(&record.schema))?;
            edit.apply(&record, &mut bytes).map_err(Misfit::reject)?;
            record = Avro { schema, bytes: bytes.into() };
        }
        let (mut schema, mut bytes) = (record.schema, Vec::from(record.bytes));
        for (step, (name, expression)) in self.additions.iter().enumerate() {
            let kind = to_avro(&expression.evaluate(input)?, &mut bytes)
                .map_err(|why| expression.reject(why))?;
            // Null has no type to give a column, and a field that is absent reads the same.
            let Some((tag, kind)) = kind else { continue };
            let widen = || {
                schema
                    .with_fields(&[(name, kind.clone())])
                    .map_err(|_| Misfit::new("is there twice").within(name))
            };
            schema = remember((step, schema.fingerprint, tag), &widen)?;
        }
        out.emit(Avro { schema, bytes: bytes.into() });
        Ok(())
    }
}

fn to_json(value: &Value) -> Result<Plain, String> {
    Ok(match value {
        Value::Null => Plain::Null,
        Value::Bool(value) => (*value).into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) => {
            serde_json::to_value(Lossless(number)).map_err(|error| error.to_string())?
        }
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(&**bytes).into(),
        Value::Timestamp(time) => time.to_utc().to_rfc3339().replace("+00:00", "Z").into(),
        Value::Duration(duration) => duration.to_string().into(),
        Value::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        Value::Map(map) => {
            let entries = map.map.iter().map(|(key, value)| Ok((key.to_string(), to_json(value)?)));
            // Sorted, so that a replay gives the same bytes.
            Plain::from_iter(entries.collect::<Result<BTreeMap<_, _>, String>>()?)
        }
        other => return Err(format!("it gives a {}, which cannot be stored", other.type_of())),
    })
}

/// Appends it, and gives its type with a name for that. A list or a map becomes its JSON.
fn to_avro(value: &Value, out: &mut Vec<u8>) -> Result<Option<(&'static str, Type)>, String> {
    let (kind, ()) = match value {
        Value::Null => return Ok(None),
        Value::Bool(value) => (Type::Boolean, out.push((*value).into())),
        Value::Int(number) => (Type::Long, write_long(*number, out)),
        Value::UInt(number) => (
            Type::Long,
            write_long((*number).try_into().map_err(|_| "it gives more than a long holds")?, out),
        ),
        Value::Float(number) => (Type::Double, out.extend(number.to_le_bytes())),
        Value::Bytes(bytes) => (Type::Bytes, write_bytes(bytes, out)),
        Value::Timestamp(time) => {
            write_long(time.timestamp_micros(), out);
            return Ok(Some((
                "timestamp",
                Type::Timestamp { unit: Unit::Micros, is_local: false },
            )));
        }
        other => match to_json(other)? {
            Plain::String(text) => (Type::String, write_bytes(text.as_bytes(), out)),
            nested => (Type::String, write_bytes(nested.to_string().as_bytes(), out)),
        },
    };
    Ok(Some((kind.base(), kind)))
}
