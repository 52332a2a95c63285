//! The public [`Shape`] bolt, which applies the steps of a `[shape]` section to each record. It
//! edits the text of a [`Json`] record, and both the bytes and the schema of an [`Avro`] record.
//!
//! The TOML topology builds it from `[shape]`, and a Rust topology may add it as any other bolt. It
//! emits one record for each input, unless the input fails. `settings` decides the steps and their
//! order.

use std::sync::Arc;

use serde::Serialize;

use super::addition::Addition;
use super::condition::Condition;
use super::expression::Expression;
use super::field_origins::Relocation;
use super::schema_cache::{ReshapeStep, SchemaCache};
use super::settings::ShapeSteps;
use super::shaped_change::{Added, ShapedChange};
use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result, TopicSet};
use crate::config::Section;
use crate::records::avro::{Avro, Edit, Reshaping, Schema, SchemaMismatch};
use crate::records::fields::{FieldRead, PathsBefore, StepFields};
use crate::records::json::names::{is_same_name, is_within};
use crate::records::json::{
    FieldChange, FieldPath, Json, JsonField, check_text, moves, write_name,
};
use crate::records::{Body, Parsed, View};
use crate::tuple::{Record, Tuple};

/// A bolt that keeps, masks, drops, renames, lifts, flattens and adds fields of [`Parsed`], [`Json`] or
/// [`Avro`] records, in that order.
///
/// All its paths and expressions refer to the record as it arrived. A mask or a drop may also cover a
/// field that a rename or an addition creates, and is then applied again at the end. A mask, a drop
/// or a kept path may also name a field as it is after a lift or a flatten.
///
/// Masked and dropped values are kept out of the topology's errors and samples too.
#[derive(Clone)]
pub struct Shape {
    steps: ShapeSteps,
    schemas: SchemaCache,
}

impl Shape {
    /// Creates the bolt from a `[shape]` section.
    pub fn new(settings: Section) -> Result<Self> {
        Self::also_hiding(settings, &[])
    }

    /// Creates a shape that also applies some masks and drops of other shapes.
    pub(crate) fn also_hiding(
        settings: Section,
        others: &[(FieldPath, FieldChange)],
    ) -> Result<Self> {
        Ok(Self {
            steps: ShapeSteps::from_section(&settings, others)?,
            schemas: SchemaCache::default(),
        })
    }

    pub(crate) fn masks_and_drops(&self) -> impl Iterator<Item = &(FieldPath, FieldChange)> {
        let changes = self.steps.changes.iter();
        changes.filter(|(_, change)| matches!(change, FieldChange::Mask | FieldChange::Drop))
    }

    fn masks(&self) -> impl Iterator<Item = &FieldPath> {
        let masks = self.steps.changes.iter().filter(|(_, change)| *change == FieldChange::Mask);
        masks.map(|(path, _)| path)
    }

    /// Returns how the shape puts the value at `path` at another path, where a later mask would miss it.
    pub(crate) fn relocation(&self, path: &[String]) -> Option<Relocation> {
        self.steps.origins.relocation(path)
    }

    /// Whether `lift` or `flatten` may move another field to `path`, where an earlier mask has missed it.
    pub(crate) fn moves_into(&self, path: &[String]) -> bool {
        self.steps.moves.paths_before(path).len() > 1
    }

    /// Whether an expression of the shape reads the field at `path`, or a part of it.
    pub(crate) fn reads_within(&self, path: &[String]) -> bool {
        self.reads().any(|read| is_within(&read.path, path))
    }

    /// Returns what the shape does with the fields of `topics`, for the file's field rules.
    pub(crate) fn step_fields(&self, topics: TopicSet) -> StepFields {
        let origins = self.steps.origins.clone();
        let paths_before: PathsBefore = Arc::new(move |path| origins.paths_before(path));
        StepFields {
            topics,
            reads: self.reads().collect(),
            masked: self.steps.masked.clone(),
            dropped: self.steps.dropped.clone(),
            kept: self.steps.visible_paths(),
            paths_before: Some(paths_before),
        }
    }

    /// Returns the paths that the shape drops or renames, and does not add again. An empty path
    /// means that any field may be gone.
    #[cfg(feature = "cassandra")]
    pub(crate) fn removed_fields(&self) -> Vec<Vec<String>> {
        let ShapeSteps { kept, changes, moves, .. } = &self.steps;
        if kept.is_some() || moves.separator.is_some() {
            return vec![Vec::new()];
        }
        let removals = changes.iter().filter(|(_, change)| *change != FieldChange::Mask);
        let paths = removals.map(|(path, _)| path).chain(&moves.lift);
        paths
            .flat_map(|path| moves.all_paths(path.names()))
            .filter(|path| !self.adds(path))
            .collect()
    }

    /// Returns the paths in the incoming record from which the output's field at `path` can come.
    pub(crate) fn paths_before(&self, path: &[String]) -> Vec<Vec<String>> {
        self.steps.origins.paths_before(path)
    }

    /// Whether `path` is a field that the shape adds, or lies within such a field.
    pub(crate) fn adds(&self, path: &[String]) -> bool {
        self.steps
            .additions
            .iter()
            .any(|addition| is_within(path, std::slice::from_ref(&addition.name)))
    }

    /// Returns the fields that the shape's expressions use.
    fn reads(&self) -> impl Iterator<Item = FieldRead> {
        self.steps.additions.iter().flat_map(|addition| addition.expression.reads())
    }

    /// Returns the schema of the shape's output, without the added fields. Returns `None` if the
    /// shape rejects all records of `schema`.
    pub(crate) fn schema_after(
        &self,
        schema: &Arc<Schema>,
        is_change: bool,
    ) -> Option<Arc<Schema>> {
        let edit = |schema: Arc<Schema>, (path, change): &(FieldPath, FieldChange)| {
            Edit { path: path.names(), change }.schema(&schema).ok()
        };
        let mut schema = schema.clone();
        if let Some(kept) = self.steps.kept_paths(is_change) {
            schema = Reshaping::keep(&schema, &kept).schema;
        }
        schema = self.steps.changes.iter().try_fold(schema, edit)?;
        if let Some(path) = &self.steps.moves.lift {
            schema = Reshaping::lift(&schema, path.names()).ok()?.schema;
        }
        if let Some(separator) = &self.steps.moves.separator {
            schema = Reshaping::flatten(&schema, separator).ok()?.schema;
        }
        Some(schema)
    }

    /// Returns the columns that a JSON record still declares after the shape. Those of added fields are
    /// left to inference, and so are all if the shape cannot be applied to the schema.
    fn declared_after(&mut self, schema: &Arc<Schema>, is_change: bool) -> Option<Arc<Schema>> {
        let key = (schema.fingerprint, is_change);
        if let Some(known) = self.schemas.declared.get(&key) {
            return known.clone();
        }
        let added =
            self.steps.additions.iter().map(|addition| std::slice::from_ref(&addition.name));
        let late = self.steps.late_changes.iter().map(|(path, change)| (path.names(), change));
        let mut edits = added.map(|path| (path, &FieldChange::Replace)).chain(late);
        let after = self.schema_after(schema, is_change).and_then(|schema| {
            edits.try_fold(schema, |schema, (path, change)| {
                Edit { path, change }.schema(&schema).ok()
            })
        });
        self.schemas.declared.insert(key, after.clone());
        after
    }

    /// Checks a `condition` that comes after this shape. Fails if the condition reads a field that
    /// the shape masks, since it would only ever see the mask.
    pub fn check_before(&self, condition: &Condition) -> Result<()> {
        self.check_reader(&condition.expression)
    }

    /// Like [`check_before`](Self::check_before), for the additions of a later shape.
    pub(crate) fn check_before_shape(&self, later: &Self) -> Result<()> {
        let mut additions = later.steps.additions.iter();
        // A copy of a masked field is masked in any case.
        additions.try_for_each(|addition| match addition.expression.is_field() {
            true => Ok(()),
            false => self.check_reader(&addition.expression),
        })
    }

    fn check_reader(&self, expression: &Expression) -> Result<()> {
        let is_read =
            |mask: &&FieldPath| expression.reads().any(|read| is_within(&read.path, mask.names()));
        match self.masks().find(is_read) {
            None => Ok(()),
            Some(path) => Err(Error::settings(format!(
                "`{}` sees `{path}` only masked; compute the value that it needs in `shape.add`, before or beside the mask, and use the added field",
                expression.name,
            ))),
        }
    }
}

/// Records whether a path matched the record, so that a misspelt path is reported.
fn record_match<T: Serialize + Record>(
    path: &FieldPath,
    has_matched: bool,
    input: Tuple<'_, T>,
) -> Result<()> {
    if has_matched {
        path.note_match();
    } else if path.wants_names() {
        let mut scratch = Vec::new();
        let record = View::of(input.record(), &mut scratch)?;
        path.note_miss(&record.whole().members().unwrap_or_default());
    }
    Ok(())
}

/// Applies a change to the JSON in `text`. Returns whether the path matched.
fn change_json(text: &mut Vec<u8>, path: &[String], change: &FieldChange) -> Result<bool> {
    let mut changed = Vec::with_capacity(text.len());
    let has_matched = change.apply(JsonField(check_text(text)?), path, &mut changed);
    *text = changed;
    has_matched.map_err(|why| Error::reject(format!("the field `{}` {why}", path.join("."))))
}

/// Replaces the JSON in `text` by what `rewrite` makes of it.
fn rewrite_json<R>(
    text: &mut Vec<u8>,
    rewrite: impl FnOnce(JsonField<'_>, &mut Vec<u8>) -> Result<R, String>,
) -> Result<R> {
    let mut rewritten = Vec::with_capacity(text.len());
    let outcome = rewrite(JsonField(check_text(text)?), &mut rewritten);
    *text = rewritten;
    outcome.map_err(Error::reject)
}

impl Shape {
    /// Records which paths of `shape.keep` have matched. Fails if the record has none of them, since it
    /// would become a row of nulls. A change may have none: a delete has only its key.
    fn check_kept<T: Serialize + Record>(
        &self,
        has_matched: impl Fn(usize) -> bool,
        is_change: bool,
        input: Tuple<'_, T>,
    ) -> Result<()> {
        let paths = self.steps.kept.as_deref().unwrap_or_default();
        for (index, path) in paths.iter().enumerate() {
            record_match(path, has_matched(index), input)?;
        }
        // Only a path that names an added field has no usage.
        let is_present = |index: usize| has_matched(index) || paths[index].usage().is_none();
        match is_change || (0..paths.len()).any(is_present) {
            true => Ok(()),
            false => Err(Error::reject("the record has none of the fields in `shape.keep`")),
        }
    }

    fn shape_json(
        &self,
        input: Tuple<'_, Json>,
        row_change: &mut ShapedChange<'_>,
    ) -> Result<Json> {
        let is_change = row_change.is_change();
        let mut text = input.as_bytes().to_vec();
        if let Some(kept) = self.steps.kept_paths(is_change) {
            let mut matched = vec![false; kept.indexes().count()];
            rewrite_json(&mut text, |record, out| {
                kept.apply(record, &mut matched, out).map_err(|why| format!("a kept field {why}"))
            })?;
            self.check_kept(|index| matched[index], is_change, input)?;
        }
        for (path, change) in &self.steps.changes {
            let has_matched = change_json(&mut text, path.names(), change)?;
            record_match(path, has_matched, input)?;
        }
        if let Some(path) = &self.steps.moves.lift {
            let has_matched =
                rewrite_json(&mut text, |record, out| moves::lift(record, path.names(), out))?;
            record_match(path, has_matched, input)?;
        }
        if let Some(separator) = &self.steps.moves.separator {
            rewrite_json(&mut text, |record, out| moves::flatten(record, separator, out))?;
        }
        for addition in &self.steps.additions {
            let added = row_change.add(addition, || addition.json_value(input))?;
            if matches!(added, Added::Nothing) {
                continue;
            }
            change_json(&mut text, std::slice::from_ref(&addition.name), &FieldChange::Replace)?;
            let Added::Value(value) = added else { continue };
            // Remove the closing brace, append the member, and close the object again.
            text.pop();
            write_name(&addition.name, &mut text);
            text.extend(value);
            text.push(b'}');
        }
        for (path, change) in &self.steps.late_changes {
            let has_matched = change_json(&mut text, path.names(), change)?;
            record_match(path, has_matched, input)?;
        }
        Json::parse(text)
    }

    fn shape_avro(
        &mut self,
        input: Tuple<'_, Avro>,
        row_change: &mut ShapedChange<'_>,
    ) -> Result<Avro> {
        let is_change = row_change.is_change();
        let mut record = input.record().clone();
        if let Some(kept) = self.steps.kept_paths(is_change) {
            let plan = |schema: &Schema| Ok(Reshaping::keep(schema, &kept));
            let step = ReshapeStep::Keep { is_change };
            let matched = self.schemas.reshape(step, &mut record, plan)?.to_vec();
            self.check_kept(|index| matched.contains(&index), is_change, input)?;
        }
        // Steps are numbered across all three loops, for the schema cache.
        let mut numbers = 0..;
        for ((path, change), step) in self.steps.changes.iter().zip(&mut numbers) {
            let has_matched = self.schemas.change(step, &mut record, path.names(), change)?;
            record_match(path, has_matched, input)?;
        }
        let unmoved = record.schema.clone();
        if let Some(path) = &self.steps.moves.lift {
            let plan = |schema: &Schema| Reshaping::lift(schema, path.names());
            let matched = self.schemas.reshape(ReshapeStep::Lift, &mut record, plan)?;
            record_match(path, !matched.is_empty(), input)?;
        }
        if let Some(separator) = &self.steps.moves.separator {
            let plan = |schema: &Schema| Reshaping::flatten(schema, separator);
            self.schemas.reshape(ReshapeStep::Flatten, &mut record, plan)?;
        }
        row_change.note_moves(&self.steps.moves, &unmoved, &record.schema);
        for (addition @ Addition { name, .. }, step) in
            self.steps.additions.iter().zip(&mut numbers)
        {
            let added = row_change.add(addition, || addition.avro_value(input))?;
            if matches!(added, Added::Nothing) {
                continue;
            }
            if record.schema.fields().iter().any(|field| is_same_name(&field.name, name)) {
                self.schemas.change(
                    step,
                    &mut record,
                    std::slice::from_ref(name),
                    &FieldChange::Replace,
                )?;
            }
            let Added::Value((kind, value)) = added else { continue };
            let widen = || {
                record
                    .schema
                    .with_fields(&[(name, kind.clone())])
                    .map_err(|_| SchemaMismatch::new("is there twice").within(name))
            };
            let schema = self.schemas.get(step, &record.schema, Some(&kind), widen)?;
            record = Avro { schema, bytes: [&record.bytes[..], &value].concat().into() };
        }
        for ((path, change), step) in self.steps.late_changes.iter().zip(numbers) {
            let has_matched = self.schemas.change(step, &mut record, path.names(), change)?;
            record_match(path, has_matched, input)?;
        }
        Ok(record)
    }
}

impl Bolt<Json> for Shape {
    type Out = Json;

    fn process(&mut self, input: Tuple<'_, Json>, out: &mut Emitter<Json>) -> Result<()> {
        out.emit(self.shape_json(input, &mut ShapedChange::default())?);
        Ok(())
    }
}

impl Bolt<Avro> for Shape {
    type Out = Avro;

    fn process(&mut self, input: Tuple<'_, Avro>, out: &mut Emitter<Avro>) -> Result<()> {
        out.emit(self.shape_avro(input, &mut ShapedChange::default())?);
        Ok(())
    }
}

impl Bolt<Parsed> for Shape {
    type Out = Parsed;

    fn process(&mut self, input: Tuple<'_, Parsed>, out: &mut Emitter<Parsed>) -> Result<()> {
        let mut change = ShapedChange::new(input.record().change.as_deref(), &self.steps.changes);
        let body = match &input.record().body {
            Body::Json(json) => Body::Json(self.shape_json(input.with_record(json), &mut change)?),
            Body::Avro(avro) => Body::Avro(self.shape_avro(input.with_record(avro), &mut change)?),
        };
        let declared = input.json_schema.as_ref();
        let json_schema =
            declared.and_then(|schema| self.declared_after(schema, change.is_change()));
        out.emit(Parsed { change: change.finish(), json_schema, ..input.with_body(body) });
        Ok(())
    }
}
