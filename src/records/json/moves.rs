//! Moves the members of nested JSON objects to the top of their record, for `shape.lift` and
//! `shape.flatten`. Values are copied as they are. `avro::reshape` does the same for Avro, with the rules
//! for names that are defined here. Each error is a whole sentence for a dead letter.

use std::collections::BTreeMap;

use super::change::{UNREADABLE, write_name};
use super::field::{JsonField, JsonMember};
use super::names::{Case, rest_after};

/// The most bytes in a flattened name. Each name repeats those of its parents, so without a limit a
/// record could grow to the square of its size.
const MAX_FLAT_NAME: usize = 1024;

/// The top-level names of a record whose fields have been moved.
#[derive(Default)]
pub(crate) struct MovedNames {
    /// For each name in lower case, the dotted path of the object that its field came from.
    parents: BTreeMap<String, String>,
}

impl MovedNames {
    /// Adds the name of a field that comes from the object at the dotted path `parent`. Fails if a field
    /// of another object has that name in any letter case, because tables would take one for the other.
    pub fn add(&mut self, name: &str, parent: &str) -> Result<(), String> {
        let other = self.parents.entry(name.to_lowercase()).or_insert_with(|| parent.to_owned());
        if other == parent {
            return Ok(());
        }
        let place = |parent: &str| match parent {
            "" => "the top level".to_owned(),
            _ => format!("`{parent:.60}`"),
        };
        Err(format!(
            "two fields would be called `{name:.60}`, one from {} and one from {}; rename one in `shape.rename`",
            place(other),
            place(parent)
        ))
    }
}

/// The object whose members are being flattened.
#[derive(Default)]
pub(crate) struct FlatParent {
    /// The start of its members' new names. Empty for the record itself.
    prefix: String,
    /// The field's dotted path.
    pub path: String,
}

impl FlatParent {
    /// Returns the new name of a member.
    pub fn name_of(&self, member: &str) -> Result<String, String> {
        if !self.prefix.is_empty() && self.prefix.len() + member.len() > MAX_FLAT_NAME {
            return Err(format!(
                "the field `{:.60}` cannot be flattened, since a name would have over {MAX_FLAT_NAME} bytes",
                self.path
            ));
        }
        Ok(format!("{}{member}", self.prefix))
    }

    /// Returns the parent for the members of the object `member`.
    pub fn enter(&self, member: &str, separator: &str) -> Result<Self, String> {
        let dot = if self.prefix.is_empty() { "" } else { "." };
        let path = format!("{}{dot}{member}", self.path);
        Ok(Self { prefix: self.name_of(member)? + separator, path })
    }
}

/// Returns the index of the name that `path` leads through, and the rest of the path. The exact letter
/// case is tried first, and the last of a repeated name counts.
pub(crate) fn next_on_path<'p>(
    names: &[&str],
    path: &'p [String],
) -> Option<(usize, &'p [String])> {
    Case::ALL.into_iter().find_map(|case| {
        let rests = names.iter().enumerate();
        let rests = rests.filter_map(|(index, name)| Some((index, rest_after(name, path, case)?)));
        rests.max_by_key(|(_, rest)| rest.len())
    })
}

/// Appends `record` with the members of the object at `path` in place of that object. Returns whether
/// the record has that path.
pub(crate) fn lift(
    record: JsonField<'_>,
    path: &[String],
    out: &mut Vec<u8>,
) -> Result<bool, String> {
    let dotted = path.join(".");
    let start = out.len();
    let Some(object) = take(record, path, out)? else {
        out.truncate(start);
        out.extend_from_slice(record.0.as_bytes());
        return Ok(false);
    };
    if object.is_null() {
        return Ok(true);
    }
    if !object.0.starts_with('{') {
        return Err(format!("the field `{dotted}` cannot be lifted, since it is not an object"));
    }

    let mut names = MovedNames::default();
    let rest = JsonField(str::from_utf8(&out[start..]).map_err(|error| error.to_string())?);
    members_of(rest, "")?.iter().try_for_each(|(name, _)| names.add(name, ""))?;
    // The closing brace is removed, so that the members can be appended.
    out.pop();
    for (name, value) in members_of(object, &dotted)? {
        names.add(&name, &dotted)?;
        write_name(&name, out);
        out.extend_from_slice(value.0.as_bytes());
    }
    out.push(b'}');
    Ok(true)
}

/// Appends `object` without the value at `path`, and without the objects that have nothing else in them.
/// Returns that value, if there is one.
fn take<'a>(
    object: JsonField<'a>,
    path: &[String],
    out: &mut Vec<u8>,
) -> Result<Option<JsonField<'a>>, String> {
    if !object.0.starts_with('{') {
        return Ok(None);
    }
    let members = members_of(object, &path.join("."))?;
    let names = Vec::from_iter(members.iter().map(|(name, _)| &**name));
    let Some((chosen, rest)) = next_on_path(&names, path) else { return Ok(None) };
    let mut taken = Some(members[chosen].1);
    out.push(b'{');
    for (index, (name, value)) in members.iter().enumerate() {
        if name != names[chosen] {
            write_name(name, out);
            out.extend_from_slice(value.0.as_bytes());
        } else if index == chosen && !rest.is_empty() {
            let mut remainder = Vec::new();
            taken = take(*value, rest, &mut remainder)?;
            if remainder != b"{}" {
                write_name(name, out);
                out.extend(remainder);
            }
        }
    }
    out.push(b'}');
    Ok(taken)
}

/// Appends `record` with the members of all nested objects at its top. Their names are joined to those of
/// their parents by `separator`. Arrays and empty objects stay as they are.
pub(crate) fn flatten(
    record: JsonField<'_>,
    separator: &str,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let mut flattener = Flattener { separator, names: MovedNames::default(), out };
    flattener.out.push(b'{');
    flattener.write(&members_of(record, "")?, &FlatParent::default())?;
    flattener.out.push(b'}');
    Ok(())
}

/// The state of flattening one record.
struct Flattener<'a> {
    separator: &'a str,
    names: MovedNames,
    out: &'a mut Vec<u8>,
}

impl Flattener<'_> {
    fn write(&mut self, members: &[JsonMember<'_>], parent: &FlatParent) -> Result<(), String> {
        let last_indexes =
            BTreeMap::from_iter(members.iter().enumerate().map(|(index, (name, _))| (name, index)));
        for (index, (name, value)) in members.iter().enumerate() {
            // Of a repeated name, the last member counts.
            if last_indexes[name] != index {
                continue;
            }
            if value.0.starts_with('{') {
                let inner = parent.enter(name, self.separator)?;
                let members = members_of(*value, &inner.path)?;
                if !members.is_empty() {
                    self.write(&members, &inner)?;
                    continue;
                }
            }
            let name = parent.name_of(name)?;
            self.names.add(&name, &parent.path)?;
            write_name(&name, self.out);
            self.out.extend_from_slice(value.0.as_bytes());
        }
        Ok(())
    }
}

fn members_of<'a>(object: JsonField<'a>, path: &str) -> Result<Vec<JsonMember<'a>>, String> {
    object.members().ok_or_else(|| format!("the field `{path:.60}` {UNREADABLE}"))
}
