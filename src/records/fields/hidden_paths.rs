//! Which fields `[shape]` masks or drops, and which of them a step reads first. A value that is masked or
//! dropped is called hidden.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::FieldRules;
use crate::records::json::RedactionPaths;
use crate::records::json::names::{is_index, is_within};

type Paths = BTreeSet<Vec<String>>;

/// Paths in a record as it comes to `[shape]`. A dead letter stores them as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HiddenPaths {
    masked: Paths,
    dropped: Paths,
    /// What steps read before the fields are hidden, and a replay therefore needs.
    read: Paths,
    /// What steps only ask `has()` of. A replay needs these fields, but not their values.
    #[serde(default, skip_serializing_if = "Paths::is_empty")]
    tested: Paths,
}

/// A field that a step uses. An empty path is the whole record.
pub(crate) struct FieldRead {
    pub path: Vec<String>,
    /// Whether the step only asks if the field is there.
    pub is_test: bool,
}

#[derive(Default)]
pub(super) struct HiddenFields {
    paths: HiddenPaths,
    /// True for a TOML topology. Bolts of the user's own may read and quote any field.
    has_only_builtin_steps: bool,
    /// The node of the last `Shape` that has opened.
    shape_node: Option<usize>,
}

fn slices(paths: &Paths) -> Vec<&[String]> {
    paths.iter().map(Vec::as_slice).collect()
}

impl HiddenPaths {
    /// The paths that a letter has stored.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    fn hidden(&self) -> impl Iterator<Item = &Vec<String>> {
        self.masked.iter().chain(&self.dropped)
    }

    /// Takes out all hidden values.
    pub fn for_display(&self) -> RedactionPaths<'_> {
        RedactionPaths::new(slices(&self.masked), slices(&self.dropped))
    }

    /// Leaves what a replay needs.
    pub fn for_dead_letter(&self) -> RedactionPaths<'_> {
        RedactionPaths {
            kept: slices(&self.read),
            tested: slices(&self.tested),
            ..self.for_display()
        }
    }

    /// Only those that were not hidden `earlier`.
    pub fn added_since(mut self, earlier: &Self) -> Self {
        let is_new = |path: &Vec<String>| !earlier.covers(path);
        self.masked.retain(is_new);
        self.dropped.retain(is_new);
        self
    }

    fn covers(&self, path: &[String]) -> bool {
        self.hidden().any(|hidden| is_within(path, hidden))
    }

    fn overlaps(&self, path: &[String]) -> bool {
        self.covers(path) || self.hidden().any(|hidden| is_within(hidden, path))
    }
}

impl FieldRules {
    pub fn register_hidden_paths(
        &self,
        masked: impl IntoIterator<Item = Vec<String>>,
        dropped: impl IntoIterator<Item = Vec<String>>,
    ) {
        let hidden = &mut *self.hidden.write();
        hidden.paths.masked.extend(masked);
        hidden.paths.dropped.extend(dropped);
        if !hidden.has_only_builtin_steps {
            hidden.paths.read.insert(Vec::new());
        }
    }

    /// Says that the topology has only built-in steps, and that they use no other fields before those are hidden.
    pub fn set_builtin_reads(&self, reads: impl IntoIterator<Item = FieldRead>) {
        let hidden = &mut *self.hidden.write();
        hidden.has_only_builtin_steps = true;
        hidden.paths.read.clear();
        for FieldRead { path, is_test } in reads {
            // An array is kept whole, since its items are not told apart.
            let to_array = path.into_iter().take_while(|name| !is_index(name));
            let paths = if is_test { &mut hidden.paths.tested } else { &mut hidden.paths.read };
            paths.insert(to_array.collect());
        }
    }

    pub(super) fn has_only_builtin_steps(&self) -> bool {
        self.hidden.read().has_only_builtin_steps
    }

    pub fn note_shape(&self, node: usize) {
        self.hidden.write().shape_node = Some(node);
    }

    /// Whether all records that have come through `upstream` are masked. A Rust topology may have several
    /// shapes, or ways around one, so this is known only of a TOML topology.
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

    /// Whether a dotted path goes on below a hidden field. Such a name may be data, as the key of a map is.
    pub(super) fn is_below_hidden(&self, path: &str) -> bool {
        let is_covered =
            |(parent, _): (&str, _)| self.hidden.read().paths.covers(&[parent.to_owned()]);
        path.rsplit_once('.').is_some_and(is_covered)
    }

    /// A copy, so that no lock is held while a registry is asked.
    pub(super) fn hidden_paths(&self) -> HiddenPaths {
        self.hidden.read().paths.clone()
    }

    /// Whether a letter that was written under other settings still has all that the topology needs.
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
