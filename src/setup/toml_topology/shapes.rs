//! Builds the `[[shape]]` steps of the [ingest](mod@super::ingest) topology. A topic passes through its
//! `[[parse]]` and every shape that matches it, and none of those may undo a mask or a drop:
//!
//! - If an earlier shape moves the field, or copies an object that has it, that shape hides it too.
//! - If a later shape lifts or flattens another field to a masked path, that shape masks it too.
//! - An expression may not read a field that an earlier shape has masked.
//! - A path may not lead through the array or the envelope that `[[parse]]` removes.

use super::scopes::{ListedTopics, Scope};
use crate::base::{Result, TopicSet};
use crate::bolts::{Relocation, Shape};
use crate::formats::bolt::Parse;
use crate::records::fields::TopicFormat;
use crate::records::json::names::{Case, is_within, rest_after};
use crate::records::json::{FieldChange, FieldPath};

/// A mask or a drop, with its path.
type Hiding = (FieldPath, FieldChange);

/// A shape, with the topics to which it applies.
pub(super) struct ShapeStep {
    pub scope: Scope,
    pub shape: Shape,
}

/// Builds the shape of each scope.
pub(super) fn build_shapes(
    scopes: Vec<Scope>,
    parse: &Parse,
    listed: ListedTopics<'_>,
) -> Result<Vec<ShapeStep>> {
    let build = |scope: Scope| Ok(ShapeStep { shape: Shape::new(scope.section.clone())?, scope });
    let mut steps = scopes.into_iter().map(build).collect::<Result<Vec<_>>>()?;
    for format in parse.formats() {
        check_paths_fit_records(&steps, format, parse, listed)?;
    }

    // The loop runs backwards, so that a shape also gets the masks that later shapes have taken over.
    for index in (0..steps.len()).rev() {
        let step = &steps[index];
        let mut others = hidden_by_later(step, &steps[index + 1..], listed)?;
        others.extend(masked_by_earlier(step, &steps[..index], listed));
        others.retain(|other| !step.shape.masks_and_drops().any(|own| own == other));
        if !others.is_empty() {
            steps[index].shape = Shape::also_hiding(step.scope.section.clone(), &others)?;
        }
        for later in &steps[index + 1..] {
            if listed.overlap(&steps[index].scope.topics, &later.scope.topics) {
                steps[index].shape.check_before_shape(&later.shape)?;
            }
        }
    }
    Ok(steps)
}

/// Returns the masks and drops of `later` shapes whose fields `step` moves or copies, so that they would
/// miss those values.
fn hidden_by_later(
    step: &ShapeStep,
    later: &[ShapeStep],
    listed: ListedTopics<'_>,
) -> Result<Vec<Hiding>> {
    let ShapeStep { scope, shape } = step;
    let overlaps = |other: &&ShapeStep| listed.may_overlap(&scope.topics, &other.scope.topics);
    let later = Vec::from_iter(later.iter().filter(overlaps));
    let mut hidden = Vec::new();
    for (position, other) in later.iter().enumerate() {
        for hiding @ (path, change) in other.shape.masks_and_drops() {
            let Some(relocation) = shape.relocation(path.names()) else { continue };
            if shape.masks_and_drops().any(|own| own == hiding) {
                continue;
            }
            let earlier = scope.section.name_with_label();
            let refuse = |why: &str| {
                other
                    .scope
                    .section
                    .error(key_of(change), format!("has `{path}`, which `{earlier}` {why}"))
            };
            let is_drop = *change == FieldChange::Drop;
            // The earlier shape cannot take over a drop if an expression after it still reads the field.
            let is_read = |reader: &&ShapeStep| reader.shape.reads_within(path.names());
            let is_read_before_drop = is_drop && later[..=position].iter().any(is_read);
            if is_drop && relocation == Relocation::Named {
                return Err(refuse(
                    "lifts or renames first; leave it out here, or name what should go by its new path",
                ));
            } else if is_read_before_drop && relocation == Relocation::IfObject {
                continue;
            } else if is_read_before_drop || !listed.covers(&other.scope.topics, &scope.topics) {
                return Err(refuse(
                    "moves or copies first, so the value would stay; put this section before that one, and name the field as it is there",
                ));
            }
            hidden.push(hiding.clone());
        }
    }
    Ok(hidden)
}

/// Returns the masks of `earlier` shapes to whose paths `step` may move a field. Drops are left out,
/// since dropping a field is how room is made for a lifted field of the same name.
fn masked_by_earlier(
    step: &ShapeStep,
    earlier: &[ShapeStep],
    listed: ListedTopics<'_>,
) -> Vec<Hiding> {
    let covering =
        earlier.iter().filter(|other| listed.covers(&other.scope.topics, &step.scope.topics));
    let is_reached = |(path, change): &&Hiding| {
        *change == FieldChange::Mask && step.shape.moves_into(path.names())
    };
    covering.flat_map(|other| other.shape.masks_and_drops().filter(is_reached)).cloned().collect()
}

/// Fails if a mask or a drop names a field by its path in the messages of `format`, such as
/// `after.email`, and nothing hides that field under its path in the records.
fn check_paths_fit_records(
    steps: &[ShapeStep],
    format: &TopicFormat,
    parse: &Parse,
    listed: ListedTopics<'_>,
) -> Result<()> {
    // A topic takes only the first `[[parse]]` that matches it.
    let is_own = |topic: &&String| parse.format_of(topic).section == format.section;
    let topics = Vec::from_iter(listed.0.iter().filter(is_own).cloned());
    if topics.is_empty() && !listed.0.is_empty() {
        return Ok(());
    }
    let own = ListedTopics(&topics);
    let parser = format!("`{}` ({})", format.section.as_deref().unwrap_or("parse"), format.summary);
    let is_hidden = |path: &[String], topics: &TopicSet| {
        let covering = steps.iter().filter(|step| own.covers(&step.scope.topics, topics));
        let mut hidden = covering.flat_map(|step| step.shape.masks_and_drops());
        hidden.any(|(other, _)| is_within(path, other.names()))
    };
    for step in steps.iter().filter(|step| own.may_overlap(&step.scope.topics, &format.topics)) {
        for (path, change) in step.shape.masks_and_drops() {
            let refuse = |why: String| step.scope.section.error(key_of(change), why);
            if format.array_path.as_ref().is_some_and(|array| is_within(array, path.names())) {
                return Err(refuse(format!(
                    "has `{path}`, which is where {parser} takes its records from; name their fields"
                )));
            }
            let places = format.envelope_paths.iter().chain(&format.array_path);
            let rests =
                places.filter_map(|place| rest_after(&place.join("."), path.names(), Case::Any));
            // A record may have a field with the name that its envelope has, such as `payload`.
            let mut rests = rests.filter(|rest| !rest.is_empty());
            if let Some(rest) = rests.find(|rest| !is_hidden(rest, &step.scope.topics)) {
                let rest = FieldPath::of_names(rest.to_vec());
                return Err(refuse(format!(
                    "has `{path}`, but the records of {parser} have that field as `{rest}`; list `{rest}` too or instead"
                )));
            }
        }
    }
    Ok(())
}

/// Returns the key of `[shape]` that asks for a mask or a drop.
fn key_of(change: &FieldChange) -> &'static str {
    if *change == FieldChange::Mask { "mask" } else { "drop" }
}
