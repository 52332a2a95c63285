//! Parses a `[shape]` section into the steps that [`Shape`](super::Shape) applies, and works out
//! how masks, drops and time formats follow the fields that are renamed or copied.
//!
//! A value is *hidden* if it is masked or dropped. `Shape::new` is the caller. Parsing has a side
//! effect: it registers the hidden paths with the file's `FieldRules`, so that errors and dead
//! letters hide them too.

use std::sync::LazyLock;

use super::addition::Addition;
use super::expression::Expression;
use super::field_origins::{FieldOrigins, Names, RenamedField};
use super::moves::Moves;
use crate::base::Result;
use crate::bolts::keys;
use crate::config::Section;
use crate::records::change::CHANGE_FIELDS;
use crate::records::json::names::{is_index, is_same_name, is_within};
use crate::records::json::{FieldChange, FieldPath, KeptPaths};

/// The steps of a shape, in the order in which they are applied.
#[derive(Clone)]
pub(super) struct ShapeSteps {
    /// The paths of `shape.keep`, as the incoming record may have them.
    pub kept: Option<Vec<FieldPath>>,
    /// The masks, then the drops, then the renames.
    pub changes: Vec<(FieldPath, FieldChange)>,
    pub moves: Moves,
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
    /// The masks and drops of `others` are applied as if the section had them too.
    pub fn from_section(settings: &Section, others: &[(FieldPath, FieldChange)]) -> Result<Self> {
        settings.allow_declared(keys::SHAPE_SECTION.tables)?;
        let renames = parse_renames(settings)?;
        let moves = Moves::from_section(settings, &renames)?;
        let mut changes = parse_masks_and_drops(settings, others, &moves)?;
        for (path, change) in changes.clone() {
            let in_parents = settings.rules.paths_in_parents(path.names()).into_iter();
            changes.extend(in_parents.map(|names| (path.with_names(names), change.clone())));
        }
        let mut additions = parse_additions(settings)?;
        let kept = parse_kept(settings, &renames, &moves, &additions)?;
        // A format may be declared under the path before a rename, or under the path after a move.
        share_moved_time_formats(settings, &moves);
        share_time_formats(settings, &renames, &additions)?;
        share_moved_time_formats(settings, &moves);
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
        let origins = FieldOrigins::new(&renames, &additions).with_moves(moves.clone());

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
        // A move would take a renamed field out of the reach of its late changes.
        if !moves.is_empty() {
            changes.extend(late_changes.iter().cloned());
        }
        let steps =
            Self { kept, changes, moves, additions, late_changes, masked, dropped, origins };
        settings.rules.register_kept_paths(steps.visible_paths());
        Ok(steps)
    }

    /// Returns the paths that `shape.keep` keeps of a record, or `None` without that setting. A record of
    /// a change stream also keeps the fields that describe its change.
    pub fn kept_paths(&self, is_change: bool) -> Option<KeptPaths<'_>> {
        static CHANGE_PATHS: LazyLock<[String; CHANGE_FIELDS.len()]> =
            LazyLock::new(|| CHANGE_FIELDS.map(str::to_owned));
        let of_change = CHANGE_PATHS.iter().filter(|_| is_change).map(std::slice::from_ref);
        Some(KeptPaths::new(self.kept.as_ref()?.iter().map(FieldPath::names).chain(of_change)))
    }

    /// Returns the paths outside of which all values count as dropped, or `None` without `shape.keep`.
    pub fn visible_paths(&self) -> Option<Vec<Names>> {
        self.kept_paths(true).map(|paths| paths.to_vec())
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

/// Shares time formats between the old and the new paths of the fields that are lifted or flattened.
fn share_moved_time_formats(settings: &Section, moves: &Moves) {
    if !moves.is_empty() {
        settings.rules.times.share_formats(|path| moves.all_paths(path));
    }
}

/// Parses a field path of the section.
pub(super) fn field_path(text: &str) -> Result<FieldPath, String> {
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

/// Parses `shape.mask`, and then `shape.drop`. A path may name a field as it is after the moves, so each
/// is returned with all the paths that the field may have before them.
fn parse_masks_and_drops(
    settings: &Section,
    others: &[(FieldPath, FieldChange)],
    moves: &Moves,
) -> Result<Vec<(FieldPath, FieldChange)>> {
    let mut changes = Vec::new();
    for (key, change) in [("mask", FieldChange::Mask), ("drop", FieldChange::Drop)] {
        let own = settings.list(key, field_path)?.unwrap_or_default();
        let mut paths = Vec::from_iter(own.into_iter().map(|path| settings.watch(key, path)));
        for (path, _) in others.iter().filter(|(_, other)| *other == change) {
            match change {
                // The shape that has the drop removes the field under its path after the moves.
                FieldChange::Drop => changes.push((path.clone(), FieldChange::Drop)),
                _ => paths.push(path.clone()),
            }
        }
        for path in paths {
            let old_paths = moves.with_old_paths(settings, key, &path)?;
            changes.extend(old_paths.into_iter().map(|path| (path, change.clone())));
        }
    }
    Ok(changes)
}

/// Parses `shape.keep`. A path may name a field as it is after the renames and the moves, so each is
/// returned with all the paths that the field may have before them.
fn parse_kept(
    settings: &Section,
    renames: &[RenamedField],
    moves: &Moves,
    additions: &[Addition],
) -> Result<Option<Vec<FieldPath>>> {
    let Some(paths) = settings.list("keep", field_path)? else { return Ok(None) };
    if paths.is_empty() {
        return Err(settings.error("keep", "is empty; name the fields to keep"));
    }
    let origins = FieldOrigins::new(renames, &[]);
    let mut kept = Vec::new();
    for path in paths {
        // An added field is kept in any case, and need not match a field of the record.
        let is_added =
            |addition: &Addition| is_within(path.names(), std::slice::from_ref(&addition.name));
        let path = if additions.iter().any(is_added) { path } else { settings.watch("keep", path) };
        for moved in moves.with_old_paths(settings, "keep", &path)? {
            let renamed =
                origins.sources(moved.names()).into_iter().filter(|old| old != moved.names());
            kept.extend(renamed.map(|old| moved.with_names(old)));
            kept.push(moved);
        }
    }
    Ok(Some(kept))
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
