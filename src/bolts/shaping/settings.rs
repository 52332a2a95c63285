//! Parses a `[shape]` section into the steps that [`Shape`](super::Shape) applies, and works out
//! how masks, drops and time formats follow the fields that are renamed or copied.
//!
//! A value is *hidden* if it is masked or dropped. `Shape::new` is the caller. Parsing has a side
//! effect: it registers the hidden paths with the file's `FieldRules`, so that errors and dead
//! letters hide them too.

use super::addition::Addition;
use super::expression::Expression;
use super::field_origins::{FieldOrigins, Names, RenamedField};
use crate::base::Result;
use crate::bolts::keys;
use crate::config::Section;
use crate::records::json::names::{is_index, is_same_name, is_within};
use crate::records::json::{FieldChange, FieldPath};

/// The steps of a shape, in the order in which they are applied.
#[derive(Clone)]
pub(super) struct ShapeSteps {
    /// The masks, then the drops, then the renames.
    pub changes: Vec<(FieldPath, FieldChange)>,
    pub additions: Vec<Addition>,
    /// The masks and drops that may cover a renamed or an added field, and are therefore applied
    /// again at the end.
    pub late_changes: Vec<(FieldPath, FieldChange)>,
    /// The paths in the incoming record whose values end up masked.
    pub masked: Vec<Names>,
    /// The paths in the incoming record whose values end up dropped.
    pub dropped: Vec<Names>,
    pub origins: FieldOrigins,
}

impl ShapeSteps {
    /// Parses the steps. Also registers the masked and dropped paths, and the time formats of
    /// renamed and copied fields, with the topology's
    /// [`FieldRules`](crate::records::fields::FieldRules).
    ///
    /// `more_masks` are applied as if the section had them too.
    pub fn from_section(settings: &Section, more_masks: &[FieldPath]) -> Result<Self> {
        settings.allow_declared(keys::SHAPE_SECTION.tables)?;
        let mut changes =
            Vec::from_iter(more_masks.iter().map(|path| (path.clone(), FieldChange::Mask)));
        changes.extend(parse_masks_and_drops(settings)?);
        for (path, change) in changes.clone() {
            let in_parents = settings.rules.paths_in_parents(path.names()).into_iter();
            changes.extend(in_parents.map(|names| (FieldPath::of_names(names), change.clone())));
        }
        let renames = parse_renames(settings)?;
        let mut additions = parse_additions(settings)?;
        share_time_formats(settings, &renames, &additions)?;
        let late_changes = late_changes(&changes, &renames, &additions);

        // Returns the paths in the incoming record whose values end up masked, or dropped.
        let hidden_paths = |wanted: FieldChange, additions: &[Addition]| {
            let mut paths = Vec::new();
            for (path, change) in &changes {
                if *change == wanted {
                    paths.push(path.names().to_vec());
                }
            }
            for (path, change) in &late_changes {
                if *change == wanted {
                    paths.extend(FieldOrigins::new(&renames, additions).sources(path.names()));
                }
            }
            paths
        };

        // Errors and dead letters also hide the fields from which a hidden addition is computed.
        let masked = hidden_paths(FieldChange::Mask, &additions);
        let dropped = hidden_paths(FieldChange::Drop, &additions);
        settings.rules.register_hidden_paths(masked.clone(), dropped.clone());
        let origins = FieldOrigins::new(&renames, &additions);

        // The inputs of a hidden addition stay visible in the output, and so also in an object that
        // another addition copies.
        let masked_in_copies = hidden_paths(FieldChange::Mask, &[]);
        let dropped_in_copies = hidden_paths(FieldChange::Drop, &[]);
        for addition in &mut additions {
            addition.inner_changes.clone_from(&late_changes);
            addition.expression.hide_in_copies(masked_in_copies.clone(), dropped_in_copies.clone());
        }

        for RenamedField { old_path, new_name } in renames {
            changes.push((old_path, FieldChange::Rename(new_name)));
        }
        Ok(Self { changes, additions, late_changes, masked, dropped, origins })
    }
}

/// Returns the masks and drops that may reach a field that a rename or an addition creates.
fn late_changes(
    masks_and_drops: &[(FieldPath, FieldChange)],
    renames: &[RenamedField],
    additions: &[Addition],
) -> Vec<(FieldPath, FieldChange)> {
    let mut created = Vec::from_iter(renames.iter().map(RenamedField::new_path));
    created.extend(additions.iter().map(|addition| vec![addition.name.clone()]));

    let mut late = Vec::new();
    for (path, change) in masks_and_drops {
        if created.iter().any(|created| may_reach(path.names(), change, created)) {
            late.push((path.clone(), change.clone()));
        }
    }
    late
}

/// Whether a mask or a drop of `path` must be applied again because of the `created` field.
fn may_reach(path: &[String], change: &FieldChange, created: &[String]) -> bool {
    if *change == FieldChange::Drop {
        // A drop of the created field itself is not repeated: dropping `email` and adding `email`
        // is how a value is replaced by its hash.
        return is_within(path, created) && !is_within(created, path);
    }

    // A renamed parent changes the start of a path. So a mask is repeated if any part of its path
    // is a part of the created field's own name.
    let Some(created_name) = created.last() else { return false };
    let mut masked_parts = path.iter().flat_map(|name| name.split('.'));
    masked_parts.any(|masked| created_name.split('.').any(|part| is_same_name(masked, part)))
}

/// Shares time formats between the old and the new path of each renamed or copied field, so that
/// one entry in `times.formats`, under either path, serves both.
fn share_time_formats(
    settings: &Section,
    renames: &[RenamedField],
    additions: &[Addition],
) -> Result<()> {
    let times = &settings.rules.times;
    let share = |old: &[String], new: &[String]| {
        times.copy_formats(old, new);
        times.copy_formats(new, old);
    };

    for Addition { name, expression, .. } in additions {
        let copied = expression.copied();
        let formats = Vec::from_iter(copied.iter().map(|path| times.format_of(&path.join("."))));
        let formats_differ = formats.iter().any(|format| *format != formats[0]);
        if formats_differ && times.format_of(name).is_none() {
            let why = format!(
                "has `{name}`, which copies fields of different `times.formats`; write timestamp() around each"
            );
            return Err(settings.error("add", why));
        }
        for path in copied {
            share(path, std::slice::from_ref(name));
        }
    }
    for rename in renames {
        share(rename.old_path.names(), &rename.new_path());
    }
    Ok(())
}

/// Parses the path of a mask, a drop or a rename.
fn field_path(text: &str) -> Result<FieldPath, String> {
    let path: FieldPath = text.parse()?;
    let (_, inner) = path.names().split_first().ok_or("write a field of the record")?;
    // `tags.0` would match nothing, and leave the value as it is.
    if inner.iter().any(|name| is_index(name)) {
        let fix =
            "leave out the number, since a path through an array applies to each of its items";
        return Err(fix.to_owned());
    }
    Ok(path)
}

/// Parses a single name. Returns `None` for a path of several names.
fn single_name(text: &str) -> Option<String> {
    let path = field_path(text).ok()?;
    let [name] = path.names() else { return None };
    Some(name.clone())
}

/// Parses `shape.mask`, and then `shape.drop`.
fn parse_masks_and_drops(settings: &Section) -> Result<Vec<(FieldPath, FieldChange)>> {
    let mut changes = Vec::new();
    for (key, change) in [("mask", FieldChange::Mask), ("drop", FieldChange::Drop)] {
        for path in settings.list(key, field_path)?.unwrap_or_default() {
            changes.push((settings.watch(key, path), change.clone()));
        }
    }
    Ok(changes)
}

/// Parses `shape.rename`. Deeper fields are sorted first, so that they are renamed before a
/// parent's rename invalidates their paths.
fn parse_renames(settings: &Section) -> Result<Vec<RenamedField>> {
    let mut renames = Vec::new();
    for (old, new) in settings.table("rename")? {
        let invalid = |why: &str| settings.error("rename", format!("has `{old}`; {why}"));
        let old_path = field_path(&old).map_err(|why| invalid(&why))?;
        let Some(new_name) = single_name(&new) else {
            return Err(invalid("its new name must be a single name, with no dot"));
        };
        renames.push(RenamedField { old_path: settings.watch("rename", old_path), new_name });
    }

    for rename in &renames {
        let new_path = rename.new_path();
        if renames.iter().any(|other| other.old_path.names() == new_path) {
            let why = format!("has `{}` as an old and as a new name", rename.new_name);
            return Err(settings.error("rename", why));
        }
    }
    renames.sort_by_key(|rename| std::cmp::Reverse(rename.old_path.names().len()));
    Ok(renames)
}

/// Parses `shape.add`, and compiles its expressions.
fn parse_additions(settings: &Section) -> Result<Vec<Addition>> {
    let mut additions = Vec::new();
    for (key, text) in settings.table("add")? {
        let invalid = |why: &str| settings.error("add", format!("has `{key}`, which {why}"));
        let Some(name) = single_name(&key) else {
            return Err(invalid("is not a valid name for a top-level field"));
        };
        let setting = settings.setting_name(&format!("add.{key}"));
        let compiled = Expression::compile(setting, &text, &settings.rules);
        let expression = compiled.map_err(|why| invalid(&why))?.watched();
        additions.push(Addition { name, expression, inner_changes: Vec::new() });
    }
    Ok(additions)
}
