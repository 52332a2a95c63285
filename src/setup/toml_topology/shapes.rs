//! Builds the `[[shape]]` steps of the [ingest](mod@super::ingest) topology. A topic passes through
//! every shape that matches it, so this file handles what one shape does to another:
//!
//! - A mask holds even if an earlier shape moves the field, or copies an object that has it. That
//!   shape gets the mask too.
//! - An expression may not read a field that an earlier shape has masked.

use super::scopes::{ListedTopics, Scope};
use crate::base::Result;
use crate::bolts::Shape;
use crate::records::json::FieldPath;

/// A shape, with the topics to which it applies.
pub(super) struct ShapeStep {
    pub scope: Scope,
    pub shape: Shape,
}

/// Builds the shape of each scope.
pub(super) fn build_shapes(scopes: Vec<Scope>, listed: ListedTopics<'_>) -> Result<Vec<ShapeStep>> {
    // The last shape is built first, because each shape needs the masks of those after it.
    let mut steps: Vec<ShapeStep> = Vec::new();
    for scope in scopes.into_iter().rev() {
        let mut shape = Shape::new(scope.section.clone())?;
        let later_masks = masks_to_take_over(&shape, &scope, &steps, listed)?;
        if !later_masks.is_empty() {
            shape = Shape::with_masks(scope.section.clone(), &later_masks)?;
        }
        for later in &steps {
            if listed.overlap(&scope.topics, &later.scope.topics) {
                shape.check_before_shape(&later.shape)?;
            }
        }
        steps.insert(0, ShapeStep { scope, shape });
    }
    Ok(steps)
}

/// Returns the masks of `later` shapes whose fields `shape` moves or copies, so that they would miss
/// those values.
fn masks_to_take_over(
    shape: &Shape,
    scope: &Scope,
    later: &[ShapeStep],
    listed: ListedTopics<'_>,
) -> Result<Vec<FieldPath>> {
    let mut masks = Vec::new();
    for step in later.iter().filter(|step| listed.may_overlap(&scope.topics, &step.scope.topics)) {
        for mask in step.shape.masks().filter(|mask| shape.moves(mask.names())) {
            if shape.masks().any(|own| own == mask) {
                continue;
            }
            if !listed.covers(&step.scope.topics, &scope.topics) {
                let earlier = scope.section.name_with_label();
                let why = format!(
                    "has `{mask}`, which `{earlier}` moves or copies first, so the value would not be masked; put this section before that one"
                );
                return Err(step.scope.section.error("mask", why));
            }
            masks.push(mask.clone());
        }
    }
    Ok(masks)
}
