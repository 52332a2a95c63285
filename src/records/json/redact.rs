//! Takes the values that `[shape]` masks or drops out of a record that has not passed it yet.

use super::change::{write_masked, write_name};
use super::field::JsonField;
use super::names::{self, Case};

/// Deeper values count as unreadable, since the functions here recurse.
const MAX_DEPTH: usize = 200;

/// The paths that decide what is redacted, relative to one value in a record. An empty path means that value itself.
#[derive(Clone, Default)]
pub(crate) struct RedactionPaths<'p> {
    pub masked: Vec<&'p [String]>,
    pub dropped: Vec<&'p [String]>,
    /// The paths whose values stay even if they are hidden, since a replay needs them.
    pub kept: Vec<&'p [String]>,
    /// The paths that are masked where they would be dropped, so that `has()` still finds them.
    pub tested: Vec<&'p [String]>,
}

pub(crate) enum Treatment {
    /// Nothing in the value is hidden.
    Show,
    /// The value is hidden, and stays all the same.
    Keep,
    Mask,
    Drop,
    /// The value's parts are treated one by one.
    Descend,
}

fn has_empty_path(paths: &[&[String]]) -> bool {
    paths.iter().any(|path| path.is_empty())
}

impl<'p> RedactionPaths<'p> {
    pub fn new(masked: Vec<&'p [String]>, dropped: Vec<&'p [String]>) -> Self {
        Self { masked, dropped, ..Self::default() }
    }

    /// The hidden paths that lead further into a member, whether or not the member itself is hidden.
    pub fn below(&self, name: &str) -> Self {
        let below = |paths: &[&'p [String]]| {
            let rests = paths.iter().filter_map(|path| names::rest_covered(name, path));
            rests.filter(|rest| !rest.is_empty()).collect()
        };
        Self::new(below(&self.masked), below(&self.dropped))
    }

    pub fn is_hidden(&self) -> bool {
        has_empty_path(&self.masked) || has_empty_path(&self.dropped)
    }

    /// The paths within a member. The members of a hidden object are dropped, since names can be data too.
    pub fn enter(&self, name: &str) -> Self {
        let enter = |paths: &[&'p [String]]| {
            let rest = |path: &&'p [String]| {
                if path.is_empty() { Some(*path) } else { names::rest_covered(name, path) }
            };
            Vec::from_iter(paths.iter().filter_map(rest))
        };
        let dropped = if self.is_hidden() { vec![&[][..]] } else { enter(&self.dropped) };
        let tested = self.tested.iter().filter(|path| !path.is_empty());
        let tested = tested.filter_map(|path| names::rest_after(name, path, Case::Any)).collect();
        Self { masked: enter(&self.masked), dropped, kept: enter(&self.kept), tested }
    }

    pub fn treatment(&self) -> Treatment {
        match self.is_hidden() {
            false if self.masked.is_empty() && self.dropped.is_empty() => Treatment::Show,
            true if has_empty_path(&self.kept) => Treatment::Keep,
            true if !self.kept.is_empty() || self.tested.iter().any(|path| !path.is_empty()) => {
                Treatment::Descend
            }
            true if has_empty_path(&self.dropped) && self.tested.is_empty() => Treatment::Drop,
            true => Treatment::Mask,
            false => Treatment::Descend,
        }
    }
}

/// A record without its hidden values.
#[derive(Default)]
pub(crate) struct Redacted<'a> {
    pub json: Vec<u8>,
    /// The hidden values that are not in `json`.
    pub removed: Vec<JsonField<'a>>,
    /// The hidden values that are.
    pub kept: Vec<JsonField<'a>>,
}

impl<'a> Redacted<'a> {
    /// `None` if a hidden value may lie in a part that cannot be read.
    pub fn new(record: JsonField<'a>, paths: &RedactionPaths<'_>) -> Option<Self> {
        let mut redacted = Self::default();
        redacted.write(record, paths, MAX_DEPTH).map(|()| redacted)
    }

    fn write(
        &mut self,
        value: JsonField<'a>,
        paths: &RedactionPaths<'_>,
        depth: usize,
    ) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        match (paths.treatment(), value.0.as_bytes().first()?) {
            (Treatment::Descend, b'[') => {
                self.json.push(b'[');
                for (index, item) in value.elements()?.into_iter().enumerate() {
                    self.json.extend((index > 0).then_some(b','));
                    self.write(item, paths, depth)?;
                }
                self.json.push(b']');
            }
            (Treatment::Descend, b'{') => {
                self.json.push(b'{');
                for (name, member) in value.members()? {
                    let inner = paths.enter(&name);
                    if matches!(inner.treatment(), Treatment::Drop) {
                        self.removed.push(member);
                    } else {
                        write_name(&name, &mut self.json);
                        self.write(member, &inner, depth)?;
                    }
                }
                self.json.push(b'}');
            }
            _ if !paths.is_hidden() || value.is_null() => self.json.extend(value.0.as_bytes()),
            (Treatment::Keep, _) => {
                self.kept.push(value);
                self.json.extend(value.0.as_bytes());
            }
            _ => {
                self.removed.push(value);
                write_masked(value, &mut self.json);
            }
        }
        Some(())
    }

    /// The text of each hidden string and number.
    pub fn hidden_texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        let mut pending = [&self.removed[..], &self.kept].concat();
        while let Some(value) = pending.pop() {
            match value.0.as_bytes().first() {
                Some(b'[') => pending.extend(value.elements().unwrap_or_default()),
                Some(b'{') => {
                    pending.extend(value.members().into_iter().flatten().map(|(_, member)| member))
                }
                Some(b'n' | b't' | b'f') => {}
                _ => texts.extend(value.text().map(String::from)),
            }
        }
        texts
    }
}
