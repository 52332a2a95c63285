//! Drops, renames and masks members. All other text stays as it is.

use super::Field;

/// What a masked value becomes.
pub(crate) const MASK: &str = "***";
pub(crate) const NAME_IS_TAKEN: &str = "cannot be renamed, since there is already a";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Drop,
    Rename(String),
    /// Null stays null.
    Mask,
}

impl Change {
    /// Appends `value` with the change made at `path`, where an array stands for each of its items.
    /// The error goes on from the field's name.
    pub fn apply(
        &self,
        value: Field<'_>,
        path: &[String],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        // What cannot be looked into must not pass unmasked.
        let unreadable = || {
            "lies in a value that nests too deeply, or has half a character in a name".to_owned()
        };
        match (value.0.as_bytes().first(), path.split_first()) {
            (Some(b'['), Some(_)) => {
                out.push(b'[');
                for (index, item) in
                    value.elements().ok_or_else(unreadable)?.into_iter().enumerate()
                {
                    out.extend((index > 0).then_some(b','));
                    self.apply(item, path, out)?;
                }
                out.push(b']');
            }
            (Some(b'{'), Some((wanted, rest))) => {
                let members = value.members().ok_or_else(unreadable)?;
                out.push(b'{');
                let start = out.len();
                for (name, member) in &members {
                    let is_end = name == wanted && rest.is_empty();
                    let name = match self {
                        Self::Drop if is_end => continue,
                        Self::Rename(new)
                            if is_end && members.iter().any(|(other, _)| other == new) =>
                        {
                            return Err(format!("{NAME_IS_TAKEN} `{new}`"));
                        }
                        Self::Rename(new) if is_end => new,
                        _ => &**name,
                    };
                    out.extend((out.len() > start).then_some(b','));
                    serde_json::to_writer(&mut *out, name).map_err(|error| error.to_string())?;
                    out.push(b':');
                    match is_end && *self == Self::Mask && !member.is_null() {
                        true => out.extend([b"\"", MASK.as_bytes(), b"\""].concat()),
                        false => {
                            self.apply(*member, if name == wanted { rest } else { &[] }, out)?
                        }
                    }
                }
                out.push(b'}');
            }
            _ => out.extend_from_slice(value.0.as_bytes()),
        }
        Ok(())
    }
}
