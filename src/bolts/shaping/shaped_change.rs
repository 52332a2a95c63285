//! Keeps the [`Change`] of a change stream's record true while `shape` edits the record. A table sink
//! finds the key and the unchanged columns by name, and must get every delete.

use std::sync::Arc;

use super::addition::Addition;
use super::moves::Moves;
use crate::base::{ErrorKind, Result};
use crate::records::avro::Schema;
use crate::records::change::{Change, KeyField, Operation};
use crate::records::json::names::is_same_name;
use crate::records::json::{FieldChange, FieldPath};

/// What an addition does to one record.
pub(super) enum Added<V> {
    Value(V),
    /// The result is null, which leaves the record as it is.
    Nothing,
    /// The record lacks what the result depends on. A field of the same name is removed, since the
    /// addition may be there to replace a value that must not be stored.
    Unknown,
}

/// The change of the record that a shape is editing. It does nothing for a record that has none.
#[derive(Default)]
pub(super) struct ShapedChange<'a>(Option<ChangeVersions<'a>>);

/// A change in the names of the shape's input, and in those of its output.
struct ChangeVersions<'a> {
    input: &'a Change,
    output: Change,
}

impl<'a> ShapedChange<'a> {
    /// Applies the drops and renames among `steps` to the names in a change.
    pub fn new(change: Option<&'a Change>, steps: &[(FieldPath, FieldChange)]) -> Self {
        let Some(input) = change else { return Self(None) };
        let mut output = input.clone();
        for (path, step) in steps {
            match (path.names(), step) {
                ([name], FieldChange::Drop) => remove_from_key(&mut output, name),
                ([old], FieldChange::Rename(new)) => rename(&mut output, input, old, new),
                _ => {}
            }
        }
        Self(Some(ChangeVersions { input, output }))
    }

    pub fn is_change(&self) -> bool {
        self.0.is_some()
    }

    /// Marks as unchanged the fields that a lift or a flatten has taken out of an unchanged column. They
    /// are null in an Avro record, whose schemas `before` and `after` the moves are given.
    pub fn note_moves(&mut self, moves: &Moves, before: &Schema, after: &Schema) {
        let Some(ChangeVersions { output, .. }) = &mut self.0 else { return };
        if moves.is_empty() || output.unchanged.is_empty() {
            return;
        }
        for field in after.fields() {
            let is_in_unchanged = |path: &Vec<String>| {
                path.len() > 1
                    && before.find(path).is_some()
                    && output.unchanged.iter().any(|column| is_same_name(column, &path[0]))
            };
            let is_new = before.fields().iter().all(|old| old.name != field.name);
            if is_new
                && moves.paths_before(std::slice::from_ref(&field.name)).iter().any(is_in_unchanged)
            {
                output.unchanged.push(field.name.clone());
            }
        }
    }

    /// Returns what an addition does. `evaluate` computes its value, which is `None` for null.
    pub fn add<V>(
        &mut self,
        addition: &Addition,
        evaluate: impl FnOnce() -> Result<Option<V>>,
    ) -> Result<Added<V>> {
        let Some(ChangeVersions { input, output }) = &mut self.0 else {
            return Ok(evaluate()?.map_or(Added::Nothing, Added::Value));
        };
        let name = &addition.name;
        let reads = |column: &String| {
            let mut paths = addition.expression.reads().map(|read| read.path);
            paths.any(|path| path.first().is_none_or(|first| input.finds(first, column)))
        };
        remove_from_key(output, name);
        let is_from_key = depends_only_on_key(addition, input);
        output.from_key.extend(is_from_key.then(|| name.clone()));
        // A copy or a hash can stand for a key field. Any other result may be the same for two keys.
        if is_from_key && addition.expression.is_one_to_one {
            let is_replaced = |(before, after): &(&KeyField, &mut KeyField)| {
                after.in_record.is_none() && before.in_record.as_ref().is_some_and(reads)
            };
            if let Some((_, field)) = input.key.iter().zip(&mut output.key).find(is_replaced) {
                field.in_record = Some(name.clone());
            }
        }
        if input.unchanged.iter().any(reads) {
            output.unchanged.push(name.clone());
            return Ok(Added::Unknown);
        }
        let lacks_columns = matches!(input.operation, Operation::Delete | Operation::Truncate);
        match evaluate() {
            Ok(Some(value)) => {
                output.unchanged.retain(|column| !is_same_name(column, name));
                Ok(Added::Value(value))
            }
            Ok(None) => {
                output.nulled.push(name.clone());
                Ok(Added::Nothing)
            }
            Err(error) if lacks_columns && error.kind() == ErrorKind::Reject => Ok(Added::Unknown),
            Err(error) => Err(error),
        }
    }

    /// Returns the change of the shape's output.
    pub fn finish(self) -> Option<Arc<Change>> {
        self.0.map(|versions| Arc::new(versions.output))
    }
}

/// Notes that the record's field `name`, in any letter case, no longer holds a part of the key.
fn remove_from_key(change: &mut Change, name: &str) {
    for field in &mut change.key {
        field.in_record.take_if(|own| is_same_name(own, name));
    }
    change.from_key.retain(|own| !is_same_name(own, name));
}

fn rename(output: &mut Change, input: &Change, old: &str, new: &str) {
    // A rename never overwrites a field, so `shape.keep` has left out any key column of the new name.
    for field in &mut output.key {
        field.in_record.take_if(|own| own == new && !input.finds(old, own));
    }
    let key = output.key.iter_mut().filter_map(|field| field.in_record.as_mut());
    let names =
        key.chain(&mut output.from_key).chain(&mut output.unchanged).chain(&mut output.nulled);
    names.filter(|name| input.finds(old, name)).for_each(|name| new.clone_into(name));
    output.namesakes.retain(|name| name != old);
}

/// Whether an addition has the same value in all changes of one row.
fn depends_only_on_key(addition: &Addition, change: &Change) -> bool {
    let mut paths = addition.expression.reads().map(|read| read.path);
    paths.all(|path| path.first().is_some_and(|first| change.is_key(first)))
        && !addition.expression.may_vary_within_key()
}
