//! Tracks which fields `[shape]` masks or drops, and which of them a step reads before that. In
//! this module and its users, a masked or dropped value is called hidden. A field that `shape.keep` leaves
//! out counts as dropped.
//!
//! `Shape` registers the paths, and the setup of a TOML topology says to which topics they apply.
//! `display` and `redaction` use them to keep hidden values out of errors, samples, `$value` and dead
//! letters. A dead letter still keeps the hidden values that a step reads, because a replay needs them.
//! In a Rust topology the whole record counts as read, so its dead letters keep all values.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::FieldRules;
use crate::base::TopicSet;
use crate::records::json::names::{is_index, is_within};
use crate::records::json::{KeepList, KeptPaths, RedactionPaths, slices};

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
    /// The paths of each `shape.keep`. A value is hidden unless it is within a path of every list.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    keep_lists: BTreeSet<Paths>,
    /// The format and the layers with which the message was read, if there are keep lists. With other
    /// layers, the same list keeps other parts of the message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parsed_as: Option<String>,
}

/// A field that a step uses. An empty path is the whole record.
#[derive(Clone)]
pub(crate) struct FieldRead {
    pub path: Vec<String>,
    /// Whether the step only tests that the field is present.
    pub is_test: bool,
}

/// Returns the paths in a step's input from which the field at a path in its output comes.
pub(crate) type PathsBefore = Arc<dyn Fn(&[String]) -> Vec<Vec<String>> + Send + Sync>;

/// What one step of a TOML topology does with fields. The paths refer to the step's input.
#[derive(Default)]
pub(crate) struct StepFields {
    pub topics: TopicSet,
    pub reads: Vec<FieldRead>,
    pub masked: Vec<Vec<String>>,
    pub dropped: Vec<Vec<String>>,
    /// Set if the step drops all fields except these.
    pub kept: Option<Vec<Vec<String>>>,
    /// `None` for a step that does not change records.
    pub paths_before: Option<PathsBefore>,
}

/// What [`FieldRules`] knows about the hidden fields of a topology.
#[derive(Default)]
pub(super) struct HiddenFields {
    /// The paths that any shape hides, for any topic.
    paths: HiddenPaths,
    /// The steps of a TOML topology, in order. `None` for a Rust topology, whose own bolts may read
    /// and quote any field.
    builtin_steps: Option<Vec<StepFields>>,
    /// The node of a TOML topology's last `Shape` bolt.
    last_shape_node: Option<usize>,
    /// The fields into which `parse.split` moves the other fields of a message.
    parent_fields: BTreeSet<String>,
}

impl HiddenPaths {
    /// Parses the paths that a dead letter has stored.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// Adds a step that comes before all steps so far. The paths then refer to that step's input.
    fn prepend(&mut self, step: &StepFields) {
        if let Some(paths_before) = &step.paths_before {
            for paths in [&mut self.masked, &mut self.dropped, &mut self.read, &mut self.tested] {
                *paths = paths.iter().flat_map(|path| paths_before(path)).collect();
            }
            let traced = |kept: &Paths| kept.iter().flat_map(|path| paths_before(path)).collect();
            self.keep_lists = self.keep_lists.iter().map(traced).collect();
        }
        self.keep_lists.extend(step.kept.clone().map(Paths::from_iter));
        self.masked.extend(step.masked.iter().cloned());
        self.dropped.extend(step.dropped.iter().cloned());
        for FieldRead { path, is_test } in &step.reads {
            // The path stops at an array, since redaction treats all items of an array alike.
            let to_array = path.iter().take_while(|name| !is_index(name));
            let paths = if *is_test { &mut self.tested } else { &mut self.read };
            paths.insert(to_array.cloned().collect());
        }
    }

    /// Adds the masks and drops of `other`.
    fn add_hidden(&mut self, other: &Self) {
        self.masked.extend(other.masked.iter().cloned());
        self.dropped.extend(other.dropped.iter().cloned());
    }

    pub fn hides_anything(&self) -> bool {
        self.hidden().next().is_some() || !self.keep_lists.is_empty()
    }

    fn hidden(&self) -> impl Iterator<Item = &Vec<String>> {
        self.masked.iter().chain(&self.dropped)
    }

    /// Returns the paths for a redaction that removes all hidden values.
    pub fn for_display(&self) -> RedactionPaths<'_> {
        let list = |paths| KeepList { within: &[], paths: KeptPaths::new(slices(paths)) };
        RedactionPaths {
            keep_lists: self.keep_lists.iter().map(list).collect(),
            ..RedactionPaths::new(slices(&self.masked), slices(&self.dropped))
        }
    }

    /// Returns the paths for a redaction that leaves the hidden values which a replay needs.
    pub fn for_dead_letter(&self) -> RedactionPaths<'_> {
        RedactionPaths {
            needed: slices(&self.read),
            tested: slices(&self.tested),
            ..self.for_display()
        }
    }

    /// Keeps only the masks and drops that `earlier` did not cover.
    pub fn added_since(mut self, earlier: &Self) -> Self {
        let is_new = |path: &Vec<String>| !earlier.covers(path);
        self.masked.retain(is_new);
        self.dropped.retain(is_new);
        self.keep_lists.retain(|kept| !earlier.keep_lists.contains(kept));
        self
    }

    /// Whether `path` is a hidden field or lies within a hidden field.
    fn covers(&self, path: &[String]) -> bool {
        let leaves_out =
            |kept: &Paths| !kept.iter().any(|kept| is_within(path, kept) || is_within(kept, path));
        self.hidden().any(|hidden| is_within(path, hidden))
            || self.keep_lists.iter().any(leaves_out)
    }

    /// Whether `path` is covered, or has a hidden field within it.
    fn overlaps(&self, path: &[String]) -> bool {
        let keeps_whole = |kept: &Paths| kept.iter().any(|kept| is_within(path, kept));
        self.covers(path)
            || self.hidden().any(|hidden| is_within(hidden, path))
            || !self.keep_lists.iter().all(keeps_whole)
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
        // A user's own bolt may read any field, so the whole record counts as read.
        hidden.paths.read.insert(Vec::new());
    }

    /// Declares a field into which `parse.split` moves the other fields of a message.
    pub fn register_parent_field(&self, name: &str) {
        self.hidden.write().parent_fields.insert(name.to_owned());
    }

    /// Returns where else the field at `path` of a message may be once that message is split. A mask
    /// or a drop covers those paths too, so that it holds whether or not a topic is split.
    pub fn paths_in_parents(&self, path: &[String]) -> Vec<Vec<String>> {
        let hidden = self.hidden.read();
        let parents = hidden.parent_fields.iter().map(std::slice::from_ref);
        parents
            .filter(|parent| !is_within(path, parent))
            .map(|parent| [parent, path].concat())
            .collect()
    }

    /// Whether a path leads into a field that has the other fields of a split message.
    pub fn is_in_parent(&self, path: &[String]) -> bool {
        let hidden = self.hidden.read();
        hidden.parent_fields.iter().any(|parent| is_within(path, std::slice::from_ref(parent)))
    }

    /// Adds the paths of a `Shape` that drops all other fields, if it does.
    pub fn register_kept_paths(&self, kept: Option<Vec<Vec<String>>>) {
        self.hidden.write().paths.keep_lists.extend(kept.map(Paths::from_iter));
    }

    /// Declares that the topology has only these built-in steps. `last_shape_node` is the node of the
    /// last of them that is a shape.
    pub fn set_builtin_steps(&self, steps: Vec<StepFields>, last_shape_node: Option<usize>) {
        let hidden = &mut *self.hidden.write();
        // A shape may hide a field under the name that an earlier shape gave it. Errors of earlier
        // steps must not quote the field under its first name either.
        let mut traced = HiddenPaths::default();
        for step in steps.iter().rev() {
            let later = traced.clone();
            traced.prepend(step);
            traced.add_hidden(&later);
        }
        hidden.paths.add_hidden(&traced);
        hidden.builtin_steps = Some(steps);
        hidden.last_shape_node = last_shape_node;
    }

    pub fn has_only_builtin_steps(&self) -> bool {
        self.hidden.read().builtin_steps.is_some()
    }

    /// Whether the last `Shape` is among the `upstream` nodes, so that all records from them are
    /// already masked. Always false for a Rust topology, which may have routes around a shape.
    pub fn is_downstream_of_shape(&self, upstream: &BTreeSet<usize>) -> bool {
        self.hidden.read().last_shape_node.is_some_and(|node| upstream.contains(&node))
    }

    /// Whether any field of any topic is hidden.
    pub fn hides_anything(&self) -> bool {
        self.hidden.read().paths.hides_anything()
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

    /// Returns the paths for the messages of a topic. They are a copy, so that no lock is held during a
    /// request to a schema registry.
    pub(super) fn hidden_paths(&self, topic: &str) -> HiddenPaths {
        let mut paths = self.trace_steps(topic, |_| {});
        if !paths.keep_lists.is_empty() {
            paths.parsed_as = self.format_of(topic).map(|format| format.summary.clone());
        }
        paths
    }

    /// Returns the hidden paths for a topic's records at any step. A field that shapes rename is hidden
    /// under each of its names.
    pub(super) fn hidden_paths_at_any_step(&self, topic: &str) -> HiddenPaths {
        let mut at_any_step = HiddenPaths::default();
        let at_start = self.trace_steps(topic, |paths| at_any_step.add_hidden(paths));
        at_any_step.add_hidden(&at_start);
        at_any_step.keep_lists = at_start.keep_lists;
        at_any_step
    }

    /// Traces the paths of a topic's steps back to its messages. `visit` sees the paths that apply at
    /// the input of each step.
    fn trace_steps(&self, topic: &str, mut visit: impl FnMut(&HiddenPaths)) -> HiddenPaths {
        let hidden = self.hidden.read();
        let Some(steps) = &hidden.builtin_steps else { return hidden.paths.clone() };
        let mut paths = HiddenPaths::default();
        for step in steps.iter().rev().filter(|step| step.topics.contains(topic)) {
            paths.prepend(step);
            visit(&paths);
        }
        paths
    }

    /// Whether a dead letter that was redacted under earlier settings can be replayed under the
    /// current settings. Each value that was removed must still be hidden, and no step may need it.
    pub fn dead_letter_has_needed_values(&self, topic: &str, redacted_paths: &str) -> bool {
        let Some(stored) = HiddenPaths::parse(redacted_paths) else { return false };
        let current = self.hidden_paths(topic);
        let was_kept = |path: &[String]| stored.read.iter().any(|kept| is_within(path, kept));
        let has_value = |path: &Vec<String>| was_kept(path) || !stored.overlaps(path);
        let has_all_of = |kept: &Paths| {
            let is_stored = |path: &Vec<String>| kept.iter().any(|kept| is_within(path, kept));
            let is_there = |path: &Vec<String>| is_stored(path) || was_kept(path);
            let keeps_no_more = |list: &Paths| list.iter().all(is_there);
            was_kept(&[])
                || (stored.parsed_as == current.parsed_as
                    && current.keep_lists.iter().any(keeps_no_more))
        };
        stored.hidden().all(|path| was_kept(path) || current.covers(path))
            && stored.keep_lists.iter().all(has_all_of)
            && current.read.iter().all(has_value)
            && current.tested.iter().all(|path| has_value(path) || stored.tested.contains(path))
    }
}
