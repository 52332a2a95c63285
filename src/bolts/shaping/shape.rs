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
use super::schema_cache::SchemaCache;
use super::settings::ShapeSteps;
use super::shaped_change::{Added, ShapedChange};
use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result, TopicSet};
use crate::config::Section;
use crate::records::avro::{Avro, Edit, Schema, SchemaMismatch};
use crate::records::fields::{FieldRead, PathsBefore, StepFields};
use crate::records::json::names::{is_same_name, is_within};
use crate::records::json::{FieldChange, FieldPath, Json, JsonField, check_text, write_name};
use crate::records::{Body, Parsed, View};
use crate::tuple::{Record, Tuple};

/// A bolt that masks, drops, renames and adds fields of [`Parsed`], [`Json`] or [`Avro`] records, in
/// that order.
///
/// All its paths and expressions refer to the record as it arrived. A mask or a drop may also cover a
/// field that a rename or an addition creates, and is then applied again at the end.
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
        Self::with_masks(settings, &[])
    }

    /// Creates a shape that also applies the masks of later shapes.
    pub(crate) fn with_masks(settings: Section, masks: &[FieldPath]) -> Result<Self> {
        Ok(Self {
            steps: ShapeSteps::from_section(&settings, masks)?,
            schemas: SchemaCache::default(),
        })
    }

    pub(crate) fn masks(&self) -> impl Iterator<Item = &FieldPath> {
        let masks = self.steps.changes.iter().filter(|(_, change)| *change == FieldChange::Mask);
        masks.map(|(path, _)| path)
    }

    /// Whether the shape puts the value at `path` at another path, where a later mask would miss it.
    pub(crate) fn moves(&self, path: &[String]) -> bool {
        self.steps.origins.moves(path)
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
            paths_before: Some(paths_before),
        }
    }

    /// Returns the paths that the shape drops or renames, and does not add again.
    #[cfg(feature = "cassandra")]
    pub(crate) fn removed_fields(&self) -> Vec<Vec<String>> {
        let removals = self.steps.changes.iter().filter(|(_, change)| *change != FieldChange::Mask);
        removals.map(|(path, _)| path.names().to_vec()).filter(|path| !self.adds(path)).collect()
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
    pub(crate) fn schema_after(&self, schema: &Arc<Schema>) -> Option<Arc<Schema>> {
        let edit = |schema: Arc<Schema>, (path, change): &(FieldPath, FieldChange)| {
            Edit { path: path.names(), change }.schema(&schema).ok()
        };
        self.steps.changes.iter().try_fold(schema.clone(), edit)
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

impl Shape {
    fn shape_json(
        &self,
        input: Tuple<'_, Json>,
        row_change: &mut ShapedChange<'_>,
    ) -> Result<Json> {
        let mut text = input.as_bytes().to_vec();
        for (path, change) in &self.steps.changes {
            let has_matched = change_json(&mut text, path.names(), change)?;
            record_match(path, has_matched, input)?;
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
        let mut record = input.record().clone();
        // Steps are numbered across all three loops, for the schema cache.
        let mut numbers = 0..;
        for ((path, change), step) in self.steps.changes.iter().zip(&mut numbers) {
            let has_matched = self.schemas.change(step, &mut record, path.names(), change)?;
            record_match(path, has_matched, input)?;
        }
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
        out.emit(Parsed { change: change.finish(), ..input.with_body(body) });
        Ok(())
    }
}
