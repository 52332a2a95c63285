//! Drops, renames and masks the members of JSON objects, for the `Shape` bolt. Values that no
//! change reaches are copied as they are. The editing of Avro records uses [`FieldChange::effects`]
//! too, so both formats follow the same rules. A mask or a drop reaches every spelling of its path,
//! and returns an error if a value on that path cannot be read.

use super::field::{JsonField, JsonMember};
use super::in_string::{StringContent, write_string};
use super::names::{self, Case};

/// The text that replaces a masked value.
pub(crate) const MASK: &str = "***";

/// The error for a value that cannot be searched for the field. Its record is rejected, so that the
/// field cannot pass unmasked.
pub(super) const UNREADABLE: &str =
    "lies in a value that nests too deeply, or has an unpaired surrogate escape in a name";

/// A change to the field at some path.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FieldChange {
    Drop,
    /// Drops the top-level field of this name in any letter case, to make room for an added field.
    Replace,
    Rename(String),
    /// Replaces the value with [`MASK`]. Null stays null.
    Mask,
}

/// What a change does to one member of an object.
pub(crate) enum Effect<'p> {
    None,
    /// The change applies within the member, at this path.
    Within(&'p [String]),
    Drop,
    Rename(String),
    Mask,
}

impl FieldChange {
    /// Returns the effect on each member of an object, given the members' `names`. A mask or a drop
    /// applies to every spelling of `path`, and a rename only to the best match. The error is a
    /// phrase to put after the field's name.
    pub fn effects<'n, 'p>(
        &self,
        names: impl Iterator<Item = &'n str> + Clone,
        path: &'p [String],
    ) -> Result<Vec<Effect<'p>>, String> {
        let has_exact =
            || names.clone().any(|name| names::rest_after(name, path, Case::Same).is_some());
        let case =
            if matches!(self, Self::Rename(_)) && has_exact() { Case::Same } else { Case::Any };
        let mut renamed: Option<&str> = None;
        let effect = |name: &'n str| {
            let rest = match self {
                Self::Drop | Self::Mask => names::rest_covered(name, path),
                Self::Replace | Self::Rename(_) => names::rest_after(name, path, case),
            };
            Ok(match (rest, self) {
                (None, _) => Effect::None,
                (Some(rest @ [_, ..]), _) => Effect::Within(rest),
                (_, Self::Drop | Self::Replace) => Effect::Drop,
                (_, Self::Mask) => Effect::Mask,
                (_, Self::Rename(new)) => {
                    // A flat dotted name keeps its prefix, as a nested field keeps its parent.
                    let prefix = name.rsplit_once('.').filter(|_| path.len() > 1);
                    let new = prefix.map_or(new.clone(), |(prefix, _)| format!("{prefix}.{new}"));
                    // Two spellings of the old name would both get the new name.
                    let earlier = renamed.replace(name);
                    let has_twin = earlier.is_some_and(|earlier| earlier != name);
                    if has_twin || (new != name && names.clone().any(|other| other == new)) {
                        return Err(format!("cannot be renamed, since there is already a `{new}`"));
                    }
                    Effect::Rename(new)
                }
            })
        };
        names.clone().map(effect).collect()
    }

    /// Appends `value` to `out` with the change made at `path`. In an array on the path, each item
    /// is changed. A mask or a drop also applies within a string that holds JSON. Returns whether the
    /// path matched. The error is a phrase to put after the field's name.
    pub fn apply(
        &self,
        value: JsonField<'_>,
        path: &[String],
        out: &mut Vec<u8>,
    ) -> Result<bool, String> {
        match value.0.as_bytes().first() {
            Some(b'[') => {
                let mut has_matched = false;
                out.push(b'[');
                for (index, item) in value.elements().ok_or(UNREADABLE)?.into_iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    has_matched |= self.apply(item, path, out)?;
                }
                out.push(b']');
                Ok(has_matched)
            }
            Some(b'{') => self.apply_to_members(&value.members().ok_or(UNREADABLE)?, path, out),
            Some(b'"')
                if let Some(text) = value.text()
                    && let Some(changed) = self.apply_in_string(&text, path)? =>
            {
                write_string(&changed, out);
                Ok(true)
            }
            _ => {
                out.extend_from_slice(value.0.as_bytes());
                Ok(false)
            }
        }
    }

    /// Masks or drops `path` in the JSON document that a string holds. Returns the string's new text,
    /// or `None` if the path does not match.
    pub fn apply_in_string(&self, text: &str, path: &[String]) -> Result<Option<String>, String> {
        if !matches!(self, Self::Drop | Self::Mask) {
            return Ok(None);
        }
        match StringContent::of(text) {
            StringContent::Text => Ok(None),
            StringContent::Broken => Err("may lie in a string whose JSON is broken".to_owned()),
            StringContent::Document(document) => {
                let mut changed = Vec::new();
                let has_matched = self.apply(document, path, &mut changed)?;
                Ok(has_matched.then(|| String::from_utf8_lossy(&changed).into_owned()))
            }
        }
    }

    fn apply_to_members(
        &self,
        members: &[JsonMember<'_>],
        path: &[String],
        out: &mut Vec<u8>,
    ) -> Result<bool, String> {
        let effects = self.effects(members.iter().map(|(name, _)| &**name), path)?;
        let mut has_matched = false;
        out.push(b'{');
        for ((name, value), effect) in members.iter().zip(&effects) {
            has_matched |= !matches!(effect, Effect::None | Effect::Within(_));
            match effect {
                Effect::Drop => continue,
                Effect::Rename(new) => write_name(new, out),
                _ => write_name(name, out),
            }
            match effect {
                Effect::Within(rest) => has_matched |= self.apply(*value, rest, out)?,
                Effect::Mask => write_masked(*value, out),
                _ => out.extend_from_slice(value.0.as_bytes()),
            }
        }
        out.push(b'}');
        Ok(has_matched)
    }
}

/// Appends `"name":`, after a comma if one is needed, to the object that is open at the end of
/// `out`.
pub(crate) fn write_name(name: &str, out: &mut Vec<u8>) {
    out.extend((out.last() != Some(&b'{')).then_some(b','));
    write_string(name, out);
    out.push(b':');
}

/// Appends [`MASK`] as a JSON string, or null if `value` is null.
pub(super) fn write_masked(value: JsonField<'_>, out: &mut Vec<u8>) {
    match value.is_null() {
        true => out.extend(b"null"),
        false => out.extend([b"\"", MASK.as_bytes(), b"\""].concat()),
    }
}
