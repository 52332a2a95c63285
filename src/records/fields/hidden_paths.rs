//! Tracks which fields `[shape]` masks or drops, and which of them a step reads before that. In
//! this module and its users, a masked or dropped value is called hidden.
//!
//! `Shape` and the setup of a TOML topology register the paths. `display` and `redaction` use them
//! to keep hidden values out of errors, samples, `$value` and dead letters. A dead letter still
//! keeps the hidden values that a step reads, because a replay needs them. In a Rust topology the
//! whole record counts as read, so its dead letters keep all values.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::FieldRules;
use crate::records::json::RedactionPaths;
use crate::records::json::names::{is_index, is_within};

/// A set of field paths, each as its list of names. An empty path means the whole record.
type Paths = BTreeSet<Vec<String>>;

/// The hidden paths, and the paths that steps use. All refer to a record as it is before `[shape]`.
/// A dead letter stores this struct as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HiddenPaths {
    masked: Paths,
    dropped: Paths,
    /// The fields that steps read before they are hidden. A replay needs their values.
    read: Paths,
    /// The fields that steps only test with `has()`. A replay needs these fields, but not their
    /// values.
    #[serde(default, skip_serializing_if = "Paths::is_empty")]
    tested: Paths,
}

/// A field that a step uses. An empty path is the whole record.
pub(crate) struct FieldRead {
    pub path: Vec<String>,
    /// Whether the step only tests that the field is present.
    pub is_test: bool,
}

/// What [`FieldRules`] knows about the hidden fields of a topology.
#[derive(Default)]
pub(super) struct HiddenFields {
    paths: HiddenPaths,
    /// True for a TOML topology. A user's own bolts may read and quote any field.
    has_only_builtin_steps: bool,
    /// The node of the `Shape` bolt that opened last.
    shape_node: Option<usize>,
}

fn slices(paths: &Paths) -> Vec<&[String]> {
    paths.iter().map(Vec::as_slice).collect()
}

impl HiddenPaths {
    /// Parses the paths that a dead letter has stored.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    fn hidden(&self) -> impl Iterator<Item = &Vec<String>> {
        self.masked.iter().chain(&self.dropped)
    }

    /// Returns the paths for a redaction that removes all hidden values.
    pub fn for_display(&self) -> RedactionPaths<'_> {
        RedactionPaths::new(slices(&self.masked), slices(&self.dropped))
    }

    /// Returns the paths for a redaction that leaves the hidden values which a replay needs.
    pub fn for_dead_letter(&self) -> RedactionPaths<'_> {
        RedactionPaths {
            kept: slices(&self.read),
            tested: slices(&self.tested),
            ..self.for_display()
        }
    }

    /// Keeps only the masks and drops that `earlier` did not cover.
    pub fn added_since(mut self, earlier: &Self) -> Self {
        let is_new = |path: &Vec<String>| !earlier.covers(path);
        self.masked.retain(is_new);
        self.dropped.retain(is_new);
        self
    }

    /// Whether `path` is a hidden field or lies within a hidden field.
    fn covers(&self, path: &[String]) -> bool {
        self.hidden().any(|hidden| is_within(path, hidden))
    }

    /// Whether `path` is covered, or has a hidden field within it.
    fn overlaps(&self, path: &[String]) -> bool {
        self.covers(path) || self.hidden().any(|hidden| is_within(hidden, path))
    }
}

impl FieldRules {
    /// Adds the paths that a `Shape` masks and drops.
    pub fn register_hidden_paths(
        &self,
        masked: impl IntoIterator<Item = Vec<String>>,
        dropped: impl IntoIterator<Item = Vec<String>>,
    ) {
        let hidden = &mut *self.hidden.write();
        hidden.paths.masked.extend(masked);
        hidden.paths.dropped.extend(dropped);
        if !hidden.has_only_builtin_steps {
            // A user's own bolt may read any field, so the whole record counts as read.
            hidden.paths.read.insert(Vec::new());
        }
    }

    /// Declares that the topology has only built-in steps, and that `reads` are all the fields
    /// which they use before `[shape]`.
    pub fn set_builtin_reads(&self, reads: impl IntoIterator<Item = FieldRead>) {
        let hidden = &mut *self.hidden.write();
        hidden.has_only_builtin_steps = true;
        hidden.paths.read.clear();
        for FieldRead { path, is_test } in reads {
            // The path stops at an array, since redaction treats all items of an array alike.
            let to_array = path.into_iter().take_while(|name| !is_index(name));
            let paths = if is_test { &mut hidden.paths.tested } else { &mut hidden.paths.read };
            paths.insert(to_array.collect());
        }
    }

    pub(super) fn has_only_builtin_steps(&self) -> bool {
        self.hidden.read().has_only_builtin_steps
    }

    /// Records that `node` is a `Shape` bolt.
    pub fn note_shape(&self, node: usize) {
        self.hidden.write().shape_node = Some(node);
    }

    /// Whether the `Shape` is among the `upstream` nodes, so that all records from them are already
    /// masked. Always false for a Rust topology, which may have several shapes or routes around a
    /// shape.
    pub fn is_downstream_of_shape(&self, upstream: &BTreeSet<usize>) -> bool {
        let hidden = self.hidden.read();
        hidden.has_only_builtin_steps
            && hidden.shape_node.is_some_and(|node| upstream.contains(&node))
    }

    pub fn hides_anything(&self) -> bool {
        self.hidden.read().paths.hidden().next().is_some()
    }

    /// Whether the field at `path` is hidden, or has a part that is.
    pub fn is_hidden(&self, path: &[String]) -> bool {
        self.hidden.read().paths.overlaps(path)
    }

    /// Whether the parent of a dotted path is hidden. The path's last name may then be data, as the
    /// key of a map is.
    pub(super) fn is_below_hidden(&self, path: &str) -> bool {
        let is_covered =
            |(parent, _): (&str, _)| self.hidden.read().paths.covers(&[parent.to_owned()]);
        path.rsplit_once('.').is_some_and(is_covered)
    }

    /// Returns a copy of the paths, so that no lock is held during a request to a schema registry.
    pub(super) fn hidden_paths(&self) -> HiddenPaths {
        self.hidden.read().paths.clone()
    }

    /// Whether a dead letter that was redacted under earlier settings can be replayed under the
    /// current settings. Each value that was removed must still be hidden, and no step may need it.
    pub fn dead_letter_has_needed_values(&self, redacted_paths: &str) -> bool {
        let Some(stored) = HiddenPaths::parse(redacted_paths) else { return false };
        let current = self.hidden_paths();
        let was_kept = |path: &[String]| stored.read.iter().any(|kept| is_within(path, kept));
        let has_value = |path: &Vec<String>| was_kept(path) || !stored.overlaps(path);
        stored.hidden().all(|path| was_kept(path) || current.covers(path))
            && current.read.iter().all(has_value)
            && current.tested.iter().all(|path| has_value(path) || stored.tested.contains(path))
    }
}
