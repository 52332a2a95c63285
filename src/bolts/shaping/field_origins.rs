//! Traces the fields that a shape emits back to the fields of its input. Masks and drops need this to
//! follow a value that is renamed or copied, within one shape and across several.
//!
//! [`FieldOrigins`] is plain data, so that the file's `FieldRules` can keep it without the shape.

use super::addition::Addition;
use super::moves::Moves;
use crate::records::json::FieldPath;
use crate::records::json::names::{is_same_name, is_within};

/// A field's path, as the names that lead to it.
pub(super) type Names = Vec<String>;

/// One entry of `shape.rename`.
#[derive(Clone)]
pub(super) struct RenamedField {
    pub old_path: FieldPath,
    pub new_name: String,
}

impl RenamedField {
    /// Returns the field's path after the rename. The field stays in the same object.
    pub fn new_path(&self) -> Names {
        let mut names = self.old_path.names().to_vec();
        names.pop();
        names.push(self.new_name.clone());
        names
    }
}

/// A field of the input whose value an addition's expression reads.
#[derive(Clone)]
struct AddedFrom {
    /// The name of the added field.
    name: String,
    /// Where in the added field the value is put, if the expression builds a map around it.
    keys: Names,
    input: Names,
}

/// The renames, moves and additions of one shape.
#[derive(Clone)]
pub(super) struct FieldOrigins {
    renames: Vec<RenamedField>,
    moves: Moves,
    added: Vec<AddedFrom>,
}

impl FieldOrigins {
    pub fn new(renames: &[RenamedField], additions: &[Addition]) -> Self {
        let mut added = Vec::new();
        for addition in additions {
            for field in addition.expression.fields().iter().filter(|field| !field.is_test) {
                added.push(AddedFrom {
                    name: addition.name.clone(),
                    keys: field.keys.clone(),
                    input: field.names().to_vec(),
                });
            }
        }
        Self { renames: renames.to_vec(), moves: Moves::default(), added }
    }

    /// Adds the moves, which come after the renames and before the additions.
    pub fn with_moves(self, moves: Moves) -> Self {
        Self { moves, ..self }
    }

    /// Returns the fields of the input from which a rename or an addition creates the field at `path`,
    /// which must not be empty.
    pub fn sources(&self, path: &[String]) -> Vec<Names> {
        let mut sources = Vec::new();

        // An added field comes from each field that its expression reads. With
        // `a = "{'b': record.c}"`, the path `a.b.pin` comes from `c.pin`.
        for added in self.added.iter().filter(|added| is_same_name(&added.name, &path[0])) {
            let rest = path[1..].strip_prefix(&added.keys[..]).unwrap_or_default();
            sources.push([&added.input[..], rest].concat());
        }

        // Undo the renames, last first.
        let mut before_renames = path.to_vec();
        for rename in self.renames.iter().rev() {
            let old_path = rename.old_path.names();
            if before_renames.len() >= old_path.len()
                && is_within(&before_renames, &rename.new_path())
            {
                before_renames[..old_path.len()].clone_from_slice(old_path);
            }
        }
        sources.push(before_renames);

        // An empty path would hide the whole record.
        sources.retain(|path| !path.is_empty());
        sources
    }

    /// Returns all fields of the input from which the output's field at `path` can come. An empty path
    /// is the whole record.
    pub fn paths_before(&self, path: &[String]) -> Vec<Names> {
        if path.is_empty() {
            return vec![Names::new()];
        }
        let before_moves = self.moves.paths_before(path);
        before_moves.iter().flat_map(|path| self.paths_before_renames(path)).collect()
    }

    fn paths_before_renames(&self, path: &[String]) -> Vec<Names> {
        let mut paths = self.sources(path);
        // A record may have a renamed field's new name from the start.
        paths.push(path.to_vec());
        if self.renames.iter().any(|rename| is_within(path, rename.old_path.names())) {
            paths.retain(|before| before != path);
        }
        paths
    }

    /// Returns how the value at `path` in the input gets to another path, if it does. An expression that
    /// names the value itself uses it on purpose, and does not count.
    pub fn relocation(&self, path: &[String]) -> Option<Relocation> {
        let is_parent = |other: &[String]| is_within(path, other) && !is_within(other, path);
        let renamed = || self.renames.iter().map(|rename| rename.old_path.names());
        let lifted = self.moves.lift.as_ref().map(FieldPath::names);
        if lifted.is_some_and(|lifted| is_within(lifted, path))
            || renamed().any(|old| is_within(path, old) && is_within(old, path))
        {
            return Some(Relocation::Named);
        }
        let copied = self.added.iter().map(|added| &added.input[..]);
        if renamed().chain(lifted).chain(copied).any(is_parent) {
            return Some(Relocation::WithParent);
        }
        let flattened = if path.len() > 1 { Relocation::WithParent } else { Relocation::IfObject };
        self.moves.separator.is_some().then_some(flattened)
    }
}

/// How a shape puts a field's value at another path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Relocation {
    /// `rename` or `lift` names the field, or `lift` names an object within it.
    Named,
    /// An object that has the field is renamed, lifted, flattened or copied.
    WithParent,
    /// The field is at the top level, and is flattened if it is an object.
    IfObject,
}
