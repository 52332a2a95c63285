use std::sync::Arc;

use serde::Serialize;

use super::addition::Addition;
use super::condition::Condition;
use super::expression::Expression;
use crate::avro::{Avro, Edit, Fit, Misfit, Schema, Type};
use crate::component::{Bolt, Context, Emitter, Error, Record, Result, Tuple};
use crate::config::{Section, keys};
use crate::fields::FieldRules;
use crate::json::names::{is_same_name, is_within};
use crate::json::{Change, Field, FieldPath, Json, View, check_text, write_name};

/// Masks, drops, renames and adds fields of [`Json`] or [`Avro`] records, in that order. Each of
/// its paths and expressions speaks of the record as it came, and a mask also covers a field that a
/// rename or an addition makes.
///
/// What it masks or drops is kept out of the topology's errors and samples too.
#[derive(Clone)]
pub struct Shape {
    /// Masks, drops and renames.
    changes: Vec<(FieldPath, Change)>,
    additions: Vec<Addition>,
    /// The masks that may cover a renamed or an added field, and are therefore applied again at the end.
    late_masks: Vec<FieldPath>,
    schemas: SchemaCache,
    rules: Arc<FieldRules>,
}

fn field_path(text: &str) -> Result<FieldPath, String> {
    let path: FieldPath = text.parse()?;
    let (_, inner) = path.names().split_first().ok_or("write a field of the record")?;
    // `tags.0` would match nothing, and leave the value as it is.
    match inner.iter().any(|name| name.parse::<usize>().is_ok()) {
        true => Err("leave out the number, since an array stands for each of its items".to_owned()),
        false => Ok(path),
    }
}

/// A name that is no path.
fn single_name(text: &str) -> Option<String> {
    if let [name] = field_path(text).ok()?.names() { Some(name.clone()) } else { None }
}

/// The path of a field after it is renamed.
fn renamed(path: &FieldPath, new: &str) -> Vec<String> {
    let mut names = path.names().to_vec();
    names.pop();
    names.push(new.to_owned());
    names
}

/// Inner fields come first, while their paths still hold.
fn read_renames(settings: &Section) -> Result<Vec<(FieldPath, String)>> {
    let mut renames = Vec::new();
    for (old, new) in settings.table("rename")? {
        let wrong = |why: &str| settings.error("rename", format!("has `{old}`; {why}"));
        let path = field_path(&old).map_err(|why| wrong(&why))?;
        let new =
            single_name(&new).ok_or_else(|| wrong("its new name stands alone, with no dot"))?;
        renames.push((settings.watch("rename", path), new));
    }
    for (path, new) in &renames {
        if renames.iter().any(|(other, _)| other.names() == renamed(path, new)) {
            return Err(
                settings.error("rename", format!("has `{new}` as an old and as a new name"))
            );
        }
    }
    renames.sort_by_key(|(path, _)| std::cmp::Reverse(path.names().len()));
    Ok(renames)
}

fn read_additions(settings: &Section, hidden: &[(FieldPath, Change)]) -> Result<Vec<Addition>> {
    let addition = |(name, text): (String, String)| {
        let wrong = |why: &str| settings.error("add", format!("has `{name}`, which {why}"));
        let own = single_name(&name).ok_or_else(|| wrong("is no name for a top-level field"))?;
        let expression =
            Expression::compile(settings.full_name(&format!("add.{name}")), &text, &settings.rules);
        Ok(Addition::new(own, expression.map_err(|why| wrong(&why))?.watched(), hidden))
    };
    settings.table("add")?.into_iter().map(addition).collect()
}

/// The fields of the incoming record from which a rename or an addition makes the field at `mask`.
fn sources(
    mask: &[String],
    renames: &[(FieldPath, String)],
    additions: &[Addition],
) -> Vec<Vec<String>> {
    let mut before = mask.to_vec();
    for (old, new) in renames.iter().rev() {
        if before.len() >= old.names().len() && is_within(&before, &renamed(old, new)) {
            before.splice(..old.names().len(), old.names().iter().cloned());
        }
    }
    let made_by = additions.iter().filter(|addition| is_same_name(&addition.name, &mask[0]));
    let read = made_by.flat_map(|addition| addition.expression.fields()).map(|field| {
        let rest = mask[1..].strip_prefix(&field.keys[..]).unwrap_or_default();
        [field.names(), rest].concat()
    });
    read.chain([before]).filter(|path| !path.is_empty()).collect()
}

impl Shape {
    /// From a `[shape]` section.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(&[keys::SHAPE])?;
        let paths = |key| -> Result<Vec<FieldPath>> {
            Ok(settings
                .list(key, field_path)?
                .into_iter()
                .flatten()
                .map(|path| settings.watch(key, path))
                .collect())
        };
        let masks = paths("mask")?;
        let drops = paths("drop")?;
        let mut changes = Vec::from_iter(masks.iter().map(|path| (path.clone(), Change::Mask)));
        changes.extend(drops.iter().map(|path| (path.clone(), Change::Drop)));
        let renames = read_renames(&settings)?;
        let additions = read_additions(&settings, &changes)?;

        let masked = masks.iter().flat_map(|mask| {
            [mask.names().to_vec()].into_iter().chain(sources(mask.names(), &renames, &additions))
        });
        settings.rules.hide(masked, drops.iter().map(|path| path.names().to_vec()));
        let new_names = Vec::from_iter(
            renames
                .iter()
                .map(|(_, new)| new)
                .chain(additions.iter().map(|addition| &addition.name)),
        );
        let is_made = |mask: &FieldPath| {
            let new_parts = || new_names.iter().flat_map(|new| new.split('.'));
            mask.names()
                .iter()
                .flat_map(|name| name.split('.'))
                .any(|own| new_parts().any(|new| is_same_name(own, new)))
        };
        let late_masks = masks.into_iter().filter(is_made).collect();
        changes.extend(renames.into_iter().map(|(path, new)| (path, Change::Rename(new))));
        Ok(Self {
            changes,
            additions,
            late_masks,
            schemas: SchemaCache::default(),
            rules: settings.rules,
        })
    }

    /// The paths that it drops or renames.
    #[cfg(feature = "cassandra")]
    pub(crate) fn removed_fields(&self) -> Vec<Vec<String>> {
        let removals = self.changes.iter().filter(|(_, change)| *change != Change::Mask);
        removals.map(|(path, _)| path.names().to_vec()).filter(|path| !self.adds(path)).collect()
    }

    /// Whether `path` lies in a field that it adds.
    pub(crate) fn adds(&self, path: &[String]) -> bool {
        self.additions.iter().any(|addition| is_within(path, std::slice::from_ref(&addition.name)))
    }

    /// The fields that its expressions read. An empty path is the whole record.
    pub(crate) fn reads(&self) -> impl Iterator<Item = Vec<String>> {
        self.additions
            .iter()
            .flat_map(|addition| addition.expression.fields())
            .map(|field| field.names().to_vec())
    }

    /// The schema of its output without the added fields. `None` if it rejects all records of `schema`.
    pub(crate) fn schema_after(&self, schema: &Arc<Schema>) -> Option<Arc<Schema>> {
        let edit = |schema: Arc<Schema>, (path, change): &(FieldPath, Change)| {
            Edit { path: path.names(), change }.schema(&schema).ok()
        };
        self.changes.iter().try_fold(schema.clone(), edit)
    }

    /// Fails if a condition that comes after it looks at a field that it masks, and so could never
    /// see that field's value.
    pub fn check_before(&self, condition: &Condition) -> Result<()> {
        let is_read =
            |mask: &FieldPath| condition.reads().any(|path| is_within(&path, mask.names()));
        match self.changes.iter().find(|(path, change)| *change == Change::Mask && is_read(path)) {
            None => Ok(()),
            Some((path, _)) => Err(Error::settings(format!(
                "`{}` sees `{path}` only masked; work out what it needs in `shape.add`, and look at that",
                condition.expression.name,
            ))),
        }
    }
}

/// Notes whether a path has matched, so that a misspelt one is reported.
fn note<T: Serialize + Record>(
    path: &FieldPath,
    has_matched: bool,
    input: Tuple<'_, T>,
) -> Result<()> {
    if has_matched {
        path.note_match();
    } else if path.wants_names() {
        path.note_miss(
            &View::of(input.record(), &mut Vec::new())?.whole().members().unwrap_or_default(),
        );
    }
    Ok(())
}

/// Says whether the path has matched.
fn change_json(text: &mut Vec<u8>, path: &[String], change: &Change) -> Result<bool> {
    let mut changed = Vec::with_capacity(text.len());
    let has_matched = change.apply(Field(check_text(text)?), path, &mut changed);
    *text = changed;
    has_matched.map_err(|why| Error::reject(format!("the field `{}` {why}", path.join("."))))
}

impl Bolt<Json> for Shape {
    type Out = Json;

    fn process(&mut self, input: Tuple<'_, Json>, out: &mut Emitter<Json>) -> Result<()> {
        let mut text = input.as_bytes().to_vec();
        for (path, change) in &self.changes {
            note(path, change_json(&mut text, path.names(), change)?, input)?;
        }
        for addition in &self.additions {
            let Some(value) = addition.json_value(input)? else { continue };
            change_json(&mut text, std::slice::from_ref(&addition.name), &Change::Replace)?;
            text.pop();
            write_name(&addition.name, &mut text);
            text.extend(value);
            text.push(b'}');
        }
        for path in &self.late_masks {
            note(path, change_json(&mut text, path.names(), &Change::Mask)?, input)?;
        }
        out.emit(Json::parse(text)?);
        Ok(())
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.rules.note_shape(context.node());
        Ok(())
    }
}

/// The schemas that the steps of a shape have given so far. A topic has few, so each step has a short list.
#[derive(Clone, Default)]
struct SchemaCache {
    /// By step: the fingerprint before it, the type that it adds, and the schema after it.
    steps: Vec<Vec<(u64, Option<Type>, Arc<Schema>)>>,
}

impl SchemaCache {
    fn get(
        &mut self,
        step: usize,
        before: &Schema,
        added: Option<&Type>,
        make: impl FnOnce() -> Fit<Arc<Schema>>,
    ) -> Result<Arc<Schema>> {
        self.steps.resize_with(self.steps.len().max(step + 1), Vec::new);
        let known = &mut self.steps[step];
        if let Some((.., after)) =
            known.iter().find(|(own, kind, _)| *own == before.fingerprint && kind.as_ref() == added)
        {
            return Ok(after.clone());
        }
        let after = make().map_err(Misfit::reject)?;
        known.push((before.fingerprint, added.cloned(), after.clone()));
        Ok(after)
    }

    /// Says whether the path has matched.
    fn change(
        &mut self,
        step: usize,
        record: &mut Avro,
        path: &[String],
        change: &Change,
    ) -> Result<bool> {
        let edit = Edit { path, change };
        let schema = self.get(step, &record.schema, None, || edit.schema(&record.schema))?;
        let mut bytes = Vec::with_capacity(record.bytes.len());
        let has_matched = edit.apply(record, &mut bytes).map_err(Misfit::reject)?;
        *record = Avro { schema, bytes: bytes.into() };
        Ok(has_matched)
    }
}

impl Bolt<Avro> for Shape {
    type Out = Avro;

    fn process(&mut self, input: Tuple<'_, Avro>, out: &mut Emitter<Avro>) -> Result<()> {
        let mut record = input.record().clone();
        let mut steps = 0..;
        for ((path, change), step) in self.changes.iter().zip(&mut steps) {
            note(path, self.schemas.change(step, &mut record, path.names(), change)?, input)?;
        }
        for (addition @ Addition { name, .. }, step) in self.additions.iter().zip(&mut steps) {
            let Some((kind, value)) = addition.avro_value(input)? else { continue };
            if record.schema.fields().iter().any(|field| field.name == *name) {
                self.schemas.change(
                    step,
                    &mut record,
                    std::slice::from_ref(name),
                    &Change::Replace,
                )?;
            }
            let widen = || {
                record
                    .schema
                    .with_fields(&[(name, kind.clone())])
                    .map_err(|_| Misfit::new("is there twice").within(name))
            };
            let schema = self.schemas.get(step, &record.schema, Some(&kind), widen)?;
            record = Avro { schema, bytes: [&record.bytes[..], &value].concat().into() };
        }
        for (path, step) in self.late_masks.iter().zip(steps) {
            note(
                path,
                self.schemas.change(step, &mut record, path.names(), &Change::Mask)?,
                input,
            )?;
        }
        out.emit(record);
        Ok(())
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.rules.note_shape(context.node());
        Ok(())
    }
}
