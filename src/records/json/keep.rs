//! Keeps only the named fields of a JSON record, for `shape.keep`. The values that stay are copied as
//! they are. Avro records and redaction follow the same rules through [`KeptPaths`].

use super::change::{UNREADABLE, write_name};
use super::field::JsonField;
use super::names::rest_covered;

/// The paths to keep, relative to one value in a record. Each has its index in the list of the settings.
#[derive(Clone)]
pub(crate) struct KeptPaths<'p>(Vec<(usize, &'p [String])>);

impl<'p> KeptPaths<'p> {
    pub fn new(paths: impl IntoIterator<Item = &'p [String]>) -> Self {
        Self(paths.into_iter().enumerate().collect())
    }

    /// Returns the paths relative to the member `name`. As for a drop, every spelling matches.
    pub fn enter(&self, name: &str) -> Self {
        let rest =
            |&(index, path): &(usize, &'p [String])| Some((index, rest_covered(name, path)?));
        Self(self.0.iter().filter_map(rest).collect())
    }

    /// Whether nothing of the current value is kept.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all of the current value is kept.
    pub fn is_whole(&self) -> bool {
        self.0.iter().any(|(_, path)| path.is_empty())
    }

    /// Returns the indexes of the paths.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(index, _)| *index)
    }

    pub fn to_vec(&self) -> Vec<Vec<String>> {
        self.0.iter().map(|(_, path)| path.to_vec()).collect()
    }

    /// Appends what is kept of `value`, and sets `matched` at the index of each path that is found.
    /// Returns whether anything is kept. The error is a phrase to put after a field's name.
    pub fn apply(
        &self,
        value: JsonField<'_>,
        matched: &mut [bool],
        out: &mut Vec<u8>,
    ) -> Result<bool, &'static str> {
        if self.is_whole() {
            self.indexes().for_each(|index| matched[index] = true);
            out.extend_from_slice(value.0.as_bytes());
            return Ok(true);
        }
        let mut is_kept = false;
        match value.0.as_bytes().first() {
            Some(b'[') => {
                let items = value.elements().ok_or(UNREADABLE)?;
                is_kept = items.is_empty();
                out.push(b'[');
                for (index, item) in items.into_iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    is_kept |= self.apply(item, matched, out)?;
                }
                out.push(b']');
            }
            Some(b'{') => {
                out.push(b'{');
                for (name, member) in value.members().ok_or(UNREADABLE)? {
                    let inner = self.enter(&name);
                    if inner.is_empty() {
                        continue;
                    }
                    let start = out.len();
                    write_name(&name, out);
                    match inner.apply(member, matched, out)? {
                        true => is_kept = true,
                        false => out.truncate(start),
                    }
                }
                out.push(b'}');
            }
            // An item of an array keeps its place.
            _ => out.extend(b"null"),
        }
        Ok(is_kept)
    }
}
