//! Removes the values that `[shape]` masks or drops (the hidden values) from a record that has not
//! passed `[shape]` yet. `fields::display` and `fields::redaction` call this for errors, samples,
//! `$value` and dead letters, which hold the original record. Hidden values at the `kept` paths
//! stay. Expressions and the redaction of Avro use `RedactionPaths` too.

use super::change::{write_masked, write_name};
use super::field::JsonField;
use super::names::{self, Case};
use super::record::{Json, split_registry_frame};

/// Deeper values count as unreadable, since the functions here recurse.
const MAX_DEPTH: usize = 200;

/// The paths that decide what is redacted, relative to one value in a record. An empty path means
/// that value itself.
#[derive(Clone, Default)]
pub(crate) struct RedactionPaths<'p> {
    pub masked: Vec<&'p [String]>,
    pub dropped: Vec<&'p [String]>,
    /// The paths whose values stay even if they are hidden, since a replay needs them.
    pub kept: Vec<&'p [String]>,
    /// The paths that are masked where they would be dropped, so that `has()` still finds them.
    pub tested: Vec<&'p [String]>,
}

/// What a redaction does with one value.
pub(crate) enum Treatment {
    /// Nothing in the value is hidden.
    Show,
    /// The value is hidden, but stays because a replay needs it.
    Keep,
    Mask,
    Drop,
    /// Each member or item of the value gets a treatment of its own.
    Descend,
}

/// Whether any of the relative `paths` names the current value itself.
fn has_empty_path(paths: &[&[String]]) -> bool {
    paths.iter().any(|path| path.is_empty())
}

impl<'p> RedactionPaths<'p> {
    pub fn new(masked: Vec<&'p [String]>, dropped: Vec<&'p [String]>) -> Self {
        Self { masked, dropped, ..Self::default() }
    }

    /// Returns a JSON object without its hidden values, or unchanged if it has none. Returns `None` if
    /// `bytes` is not a JSON object. A schema registry's frame in front of the object is kept.
    pub fn redact_json_object(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (frame, text) = split_registry_frame(bytes);
        let json = Json::parse(text).ok()?;
        let redacted = Redacted::new(json.view().whole(), self)?;
        Some(if redacted.removed.is_empty() {
            bytes.to_vec()
        } else {
            [frame, &redacted.json].concat()
        })
    }

    /// Returns the masks and drops that lead further into the member `name`, whether or not the
    /// member itself is hidden.
    pub fn below(&self, name: &str) -> Self {
        let below = |paths: &[&'p [String]]| {
            let rests = paths.iter().filter_map(|path| names::rest_covered(name, path));
            rests.filter(|rest| !rest.is_empty()).collect()
        };
        Self::new(below(&self.masked), below(&self.dropped))
    }

    /// Whether the current value itself is masked or dropped.
    pub fn is_hidden(&self) -> bool {
        has_empty_path(&self.masked) || has_empty_path(&self.dropped)
    }

    /// Returns the paths relative to the member `name`. An empty path, which names the enclosing
    /// value, applies to each member too. The members of a hidden object count as dropped, since
    /// their names can be data too.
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

    /// Returns what to do with the current value.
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
    /// The hidden values that are still in `json`.
    pub kept: Vec<JsonField<'a>>,
}

impl<'a> Redacted<'a> {
    /// Redacts `record`. Returns `None` if a hidden value may lie in a part that cannot be read.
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

    /// Returns the text of each hidden string and number.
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
