//! Reads a `[shape]` section into the steps that [`Shape`](super::Shape) applies. It also works out
//! how masks, drops and time formats follow the fields that are renamed or copied.

use super::addition::Addition;
use super::expression::Expression;
use crate::base::Result;
use crate::bolts::keys;
use crate::config::Section;
use crate::records::json::names::{is_index, is_same_name, is_within};
use crate::records::json::{FieldChange, FieldPath};

/// The path of each renamed field, with its new name.
type Renames = [(FieldPath, String)];

/// The steps of a shape, in the order in which they are applied.
#[derive(Clone)]
pub(super) struct Steps {
    /// The masks, then the drops, then the renames.
    pub changes: Vec<(FieldPath, FieldChange)>,
    pub additions: Vec<Addition>,
    /// The masks and drops that may cover a renamed or an added field, and are therefore applied again at the end.
    pub late_changes: Vec<(FieldPath, FieldChange)>,
}

impl Steps {
    /// Reads the steps. Also registers the masked and dropped paths, and the time formats of
    /// renamed and copied fields, with the topology's
    /// [`FieldRules`](crate::records::fields::FieldRules).
    pub fn read(settings: &Section) -> Result<Self> {
        settings.allow_declared(keys::SHAPE_SECTION.tables)?;
        let mut changes = Vec::new();
        for (key, change) in [("mask", FieldChange::Mask), ("drop", FieldChange::Drop)] {
            let paths = settings.list(key, field_path)?.into_iter().flatten();
            changes.extend(paths.map(|path| (settings.watch(key, path), change.clone())));
        }
        let renames = read_renames(settings)?;
        let mut additions = read_additions(settings)?;
        move_time_formats(settings, &renames, &additions)?;

        let renamed_paths = renames.iter().map(|(old, new)| renamed(old, new));
        let created = Vec::from_iter(
            renamed_paths.chain(additions.iter().map(|addition| vec![addition.name.clone()])),
        );
        let late_changes =
            Vec::from_iter(changes.iter().filter(|change| is_late(change, &created)).cloned());
        // The paths in the incoming record whose values end up masked, or dropped.
        let hidden = |wanted: FieldChange, additions: &[Addition]| {
            let own = changes.iter().filter(|(_, change)| *change == wanted);
            let late = late_changes.iter().filter(|(_, change)| *change == wanted);
            let sources = late.flat_map(|(path, _)| sources(path.names(), &renames, additions));
            Vec::from_iter(own.map(|(path, _)| path.names().to_vec()).chain(sources))
        };
        settings.rules.register_hidden_paths(
            hidden(FieldChange::Mask, &additions),
            hidden(FieldChange::Drop, &additions),
        );
        for addition in &mut additions {
            addition.inner_changes.clone_from(&late_changes);
            addition
                .expression
                .hide_in_copies(hidden(FieldChange::Mask, &[]), hidden(FieldChange::Drop, &[]));
        }
        changes.extend(renames.into_iter().map(|(path, new)| (path, FieldChange::Rename(new))));
        Ok(Self { changes, additions, late_changes })
    }
}

/// Whether a mask or a drop may reach a field that a rename or an addition has `created`, and so
/// must be applied again at the end. A drop of the created field itself is not repeated: dropping
/// `email` and adding `email` is how a value is replaced by its hash.
fn is_late((path, change): &(FieldPath, FieldChange), created: &[Vec<String>]) -> bool {
    let path = path.names();
    match change {
        FieldChange::Drop => {
            created.iter().any(|new| is_within(path, new) && !is_within(new, path))
        }
        // A renamed parent changes the start of a path, so only the last names are compared.
        _ => {
            let new_parts =
                || created.iter().filter_map(|new| new.last()).flat_map(|new| new.split('.'));
            path.iter()
                .flat_map(|name| name.split('.'))
                .any(|own| new_parts().any(|new| is_same_name(own, new)))
        }
    }
}

/// Shares time formats between the old and the new path of each renamed or copied field, so that
/// one entry in `times.formats`, under either path, serves both.
fn move_time_formats(settings: &Section, renames: &Renames, additions: &[Addition]) -> Result<()> {
    let times = &settings.rules.times;
    let share = |old: &[String], new: &[String]| {
        times.copy_formats(old, new);
        times.copy_formats(new, old);
    };
    for Addition { name, expression, .. } in additions {
        let formats =
            Vec::from_iter(expression.copied().iter().map(|path| times.format_of(&path.join("."))));
        if times.format_of(name).is_none() && formats.iter().any(|format| *format != formats[0]) {
            let why = format!(
                "has `{name}`, which copies fields of different `times.formats`; write timestamp() around each"
            );
            return Err(settings.error("add", why));
        }
        expression.copied().iter().for_each(|path| share(path, std::slice::from_ref(name)));
    }
    renames.iter().for_each(|(old, new)| share(old.names(), &renamed(old, new)));
    Ok(())
}

/// Parses the path of a mask, a drop or a rename.
fn field_path(text: &str) -> Result<FieldPath, String> {
    let path: FieldPath = text.parse()?;
    let (_, inner) = path.names().split_first().ok_or("write a field of the record")?;
    // `tags.0` would match nothing, and leave the value as it is.
    match inner.iter().any(|name| is_index(name)) {
        true => {
            Err("leave out the number, since a path through an array applies to each of its items"
                .to_owned())
        }
        false => Ok(path),
    }
}

/// Parses a single name. Returns `None` for a path of several names.
fn single_name(text: &str) -> Option<String> {
    if let [name] = field_path(text).ok()?.names() { Some(name.clone()) } else { None }
}

/// Returns the path of a field after it is renamed.
fn renamed(path: &FieldPath, new: &str) -> Vec<String> {
    let mut names = path.names().to_vec();
    names.pop();
    names.push(new.to_owned());
    names
}

/// Reads `shape.rename`. Deeper fields are sorted first, so that they are renamed before a parent's
/// rename invalidates their paths.
fn read_renames(settings: &Section) -> Result<Vec<(FieldPath, String)>> {
    let mut renames = Vec::new();
    for (old, new) in settings.table("rename")? {
        let invalid = |why: &str| settings.error("rename", format!("has `{old}`; {why}"));
        let path = field_path(&old).map_err(|why| invalid(&why))?;
        let new = single_name(&new)
            .ok_or_else(|| invalid("its new name must be a single name, with no dot"))?;
        renames.push((settings.watch("rename", path), new));
    }
    for (path, new) in &renames {
        if renames.iter().any(|(other, _)| other.names() == renamed(path, new)) {
            return Err(
                settings.error("rename", format!("has `{new}` as an old and as a new name"))
            );
        }
    }
    renames.sort_by_key(|(path, _)| std::cmp::Reverse(path.names().len()));
    Ok(renames)
}

fn read_additions(settings: &Section) -> Result<Vec<Addition>> {
    let addition = |(name, text): (String, String)| {
        let invalid = |why: &str| settings.error("add", format!("has `{name}`, which {why}"));
        let own = single_name(&name)
            .ok_or_else(|| invalid("is not a valid name for a top-level field"))?;
        let expression =
            Expression::compile(settings.full_name(&format!("add.{name}")), &text, &settings.rules);
        Ok(Addition {
            name: own,
            expression: expression.map_err(|why| invalid(&why))?.watched(),
            inner_changes: Vec::new(),
        })
    };
    settings.table("add")?.into_iter().map(addition).collect()
}

/// Returns the fields of the incoming record from which a rename or an addition creates the field
/// at `hidden`.
fn sources(hidden: &[String], renames: &Renames, additions: &[Addition]) -> Vec<Vec<String>> {
    let mut before = hidden.to_vec();
    for (old, new) in renames.iter().rev() {
        if before.len() >= old.names().len() && is_within(&before, &renamed(old, new)) {
            before.splice(..old.names().len(), old.names().iter().cloned());
        }
    }
    let creators = additions.iter().filter(|addition| is_same_name(&addition.name, &hidden[0]));
    let read = creators
        .flat_map(|addition| addition.expression.fields())
        .filter(|field| !field.is_test)
        .map(|field| {
            let rest = hidden[1..].strip_prefix(&field.keys[..]).unwrap_or_default();
            [field.names(), rest].concat()
        });
    read.chain([before]).filter(|path| !path.is_empty()).collect()
}
