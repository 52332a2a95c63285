//! Refuses field paths in the settings that no record can have.
//!
//! The check is possible only for a topic whose format knows its fields in advance, as it does for
//! text, or for Avro with a schema file. A path is refused if every topic to which its setting applies
//! is known to lack it. For other paths, the worker reports those that have matched no record.

use std::sync::Arc;

use super::scopes::{ListedTopics, Scope};
use super::shapes::ShapeStep;
use super::steps::RecordSteps;
use crate::base::{Error, Result, TopicSet};
use crate::config::Config;
use crate::formats::bolt::Parse;
use crate::records::avro::Schema;
use crate::records::decoder::FixedFields;
use crate::records::fields::FieldRules;
use crate::records::json::FieldPath;
use crate::records::json::names::nearest;

/// The keys of `[shape]` that apply both to a record's own fields and to those that the shape creates.
const READ_BEFORE_AND_AFTER: [&str; 3] = [".mask", ".drop", ".keep"];

/// Why a topic's records lack a path.
struct Absence {
    why: &'static str,
    /// The most similar path that they have.
    similar: Option<String>,
}

/// Checks each field path that the components have read from `config`, so they must be built first.
pub(super) fn check_paths(
    config: &Config,
    parse: &Parse,
    steps: &RecordSteps,
    ListedTopics(listed): ListedTopics<'_>,
) -> Result<()> {
    // Without a list of topics, one name stands for all, provided that all are treated alike.
    let is_uniform = parse.formats().iter().all(|format| format.topics.is_all())
        && steps.scopes().all(|scope| scope.topics.is_all());
    let topics = match listed {
        [] if is_uniform => vec![""],
        _ => Vec::from_iter(listed.iter().map(String::as_str)),
    };
    let fixed_fields =
        Vec::from_iter(topics.iter().map(|topic| parse.format_of(topic).values.fixed_fields()));

    for (setting, path) in config.root().rules.paths() {
        let scope = steps.scopes().find(|scope| scope.has_setting(&setting));
        let applies_to = scope.map_or(TopicSet::default(), |scope| scope.topics.clone());
        // The default key of `[dedup]` is not read in a change stream.
        let is_default_key =
            scope.is_some_and(|scope| scope.section.name() == "dedup" && !scope.section.has("key"));
        let is_read = |topic: &str| {
            applies_to.contains(topic)
                && !(is_default_key && parse.format_of(topic).is_change_stream)
        };
        let applicable = topics.iter().zip(&fixed_fields).filter(|(topic, _)| is_read(topic));
        let absences = applicable.map(|(topic, fields)| {
            let shapes = steps.shapes.iter().filter(|step| step.scope.topics.contains(topic));
            find_absence(
                &config.root().rules,
                fields.as_ref()?,
                &Vec::from_iter(shapes),
                scope,
                &setting,
                &path,
            )
        });
        let absences: Option<Vec<Absence>> = absences.collect();
        if let Some(Absence { why, similar }) = absences.into_iter().flatten().next() {
            let fix = similar.map(|similar| format!("; did you mean `{similar}`?"));
            return Err(Error::settings(format!(
                "{}: `{setting}` names `{path}`, which {why}{}",
                config.path().display(),
                fix.unwrap_or_default()
            )));
        }
    }
    listed.iter().try_for_each(|topic| config.root().rules.check_masks_of_archive(topic))
}

/// Returns why one topic's records lack `path` where `setting` reads it, or `None` if they may have
/// it. `shapes` are the topic's shapes, and `scope` is the step that has the setting, if any.
fn find_absence(
    rules: &FieldRules,
    fields: &FixedFields,
    shapes: &[&ShapeStep],
    scope: Option<&Scope>,
    setting: &str,
    path: &FieldPath,
) -> Option<Absence> {
    // The numbers of shapes that a record may have passed when the setting reads it.
    let passed = match shapes.iter().position(|step| step.scope.has_setting(setting)) {
        Some(own) if READ_BEFORE_AND_AFTER.iter().any(|key| setting.ends_with(key)) => {
            own..=own + 1
        }
        Some(own) => own..=own,
        None if scope.is_some() => 0..=0,
        None if setting == "times.formats" => 0..=shapes.len(),
        None => shapes.len()..=shapes.len(),
    };

    // Those keys may name a field by its path after a move, although it never gets there.
    let own_shape = shapes.get(*passed.start()).filter(|_| passed.clone().count() == 2);
    let own_shape = own_shape.filter(|step| step.scope.has_setting(setting));
    let old_paths = own_shape.map(|step| step.shape.paths_before(path.names())).unwrap_or_default();

    let hides = setting.ends_with(".mask") || setting.ends_with(".drop");
    let mut schemas = fields.schemas.clone();
    let mut is_added = false;
    let mut has_existed = false;
    for count in 0..=*passed.end() {
        if let Some(ShapeStep { shape, .. }) = count.checked_sub(1).map(|index| shapes[index]) {
            let after =
                |schema: &Arc<Schema>| shape.schema_after(schema, true).unwrap_or(schema.clone());
            schemas = schemas.iter().map(after).collect();
            is_added |= shape.adds(path.names());
        }
        let has = |path: &[String]| schemas.iter().any(|schema| schema.find(path).is_some());
        let has_old_path = count == *passed.start() && old_paths.iter().any(|path| has(path));
        let in_parents = rules.paths_in_parents(path.names());
        let is_in_parent = hides && in_parents.iter().any(|path| has(path));
        let exists = is_added || has(path.names()) || has_old_path || is_in_parent;
        // A mask or a drop of a field that an earlier shape renames is applied by that shape.
        if exists && (passed.contains(&count) || hides) {
            return None;
        }
        has_existed |= exists;
    }
    Some(Absence {
        why: if has_existed { "`[shape]` drops or renames" } else { fields.why_absent },
        similar: nearest(&path.to_string(), schemas.iter().flat_map(|schema| schema.paths())),
    })
}
