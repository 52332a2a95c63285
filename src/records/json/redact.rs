//! Removes the values that `[shape]` masks or drops (the hidden values) from a record that has not
//! passed `[shape]` yet. `fields::display` and `fields::redaction` call this for errors, samples,
//! `$value` and dead letters, which hold the original record. Hidden values at the `needed` paths
//! stay. Expressions and the redaction of the other formats use `RedactionPaths` too.

use super::change::{MASK, write_masked, write_name};
use super::field::JsonField;
use super::in_string::{StringContent, write_string};
use super::keep::KeptPaths;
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
    pub needed: Vec<&'p [String]>,
    /// The paths that are masked where they would be dropped, so that `has()` still finds them.
    pub tested: Vec<&'p [String]>,
    /// The lists that leave out some part of the value. That part counts as dropped.
    pub keep_lists: Vec<KeepList<'p>>,
}

/// The paths of one `shape.keep`.
#[derive(Clone)]
pub(crate) struct KeepList<'p> {
    /// The path of the value to which the list applies. Values outside of it are not affected.
    pub within: &'p [String],
    pub paths: KeptPaths<'p>,
}

impl KeepList<'_> {
    /// Returns the list relative to the member `name`, or `None` if it keeps all of that member.
    fn enter(&self, name: &str) -> Option<Self> {
        let inner = match self.within {
            [] => Self { within: &[], paths: self.paths.enter(name) },
            path => Self { within: names::rest_covered(name, path)?, paths: self.paths.clone() },
        };
        (!inner.paths.is_whole()).then_some(inner)
    }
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

    /// Returns the paths for a message that its settings may misread. A keep list would remove all
    /// that is not where the settings expect it, and a replay with corrected settings needs that.
    pub fn without_keep_lists(&self) -> Self {
        Self { keep_lists: Vec::new(), ..self.clone() }
    }

    /// Returns the text of a string without the hidden values of the JSON document in it. Returns
    /// `None` if the paths do not lead into the string, or if it holds no document.
    pub fn redact_document_in(&self, text: &str) -> Option<String> {
        // Expressions call this for every string, so the text is parsed only if a path leads into it.
        if !matches!(self.treatment(), Treatment::Descend) {
            return None;
        }
        let StringContent::Document(document) = StringContent::of(text) else { return None };
        match Redacted::new(document, self) {
            Some(redacted) if redacted.removed.is_empty() => Some(text.to_owned()),
            Some(redacted) => String::from_utf8(redacted.json).ok(),
            None => Some(MASK.to_owned()),
        }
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

    /// Whether the current value is removed if it has neither members nor items. A keep list leaves
    /// out such a value even if some path of the list leads into it.
    pub fn removes_scalar(&self) -> bool {
        self.hides_scalar() && !has_empty_path(&self.needed)
    }

    fn hides_scalar(&self) -> bool {
        self.is_hidden() || self.keep_lists.iter().any(|list| list.within.is_empty())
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
        let keep_lists = Vec::from_iter(self.keep_lists.iter().filter_map(|list| list.enter(name)));
        let is_left_out =
            keep_lists.iter().any(|list| list.within.is_empty() && list.paths.is_empty());
        let dropped =
            if self.is_hidden() || is_left_out { vec![&[][..]] } else { enter(&self.dropped) };
        let tested = self.tested.iter().filter(|path| !path.is_empty());
        let tested = tested.filter_map(|path| names::rest_after(name, path, Case::Any)).collect();
        Self {
            masked: enter(&self.masked),
            dropped,
            needed: enter(&self.needed),
            tested,
            keep_lists,
        }
    }

    /// Returns what to do with the current value.
    pub fn treatment(&self) -> Treatment {
        let has_no_paths =
            self.masked.is_empty() && self.dropped.is_empty() && self.keep_lists.is_empty();
        match self.is_hidden() {
            false if has_no_paths => Treatment::Show,
            true if has_empty_path(&self.needed) => Treatment::Keep,
            true if !self.needed.is_empty() || self.tested.iter().any(|path| !path.is_empty()) => {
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
    /// The hidden strings and numbers of the documents that strings hold.
    texts_in_strings: Vec<String>,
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
            (Treatment::Descend, b'"') => self.write_within_string(value, paths, depth)?,
            _ => self.write_scalar(value, paths),
        }
        Some(())
    }

    fn write_scalar(&mut self, value: JsonField<'a>, paths: &RedactionPaths<'_>) {
        if value.is_null() || !paths.hides_scalar() {
            self.json.extend(value.0.as_bytes());
        } else if paths.removes_scalar() {
            self.removed.push(value);
            write_masked(value, &mut self.json);
        } else {
            self.kept.push(value);
            self.json.extend(value.0.as_bytes());
        }
    }

    /// Writes a string into which the paths lead. It may hold a JSON document.
    fn write_within_string(
        &mut self,
        value: JsonField<'a>,
        paths: &RedactionPaths<'_>,
        depth: usize,
    ) -> Option<()> {
        let text = value.text().unwrap_or_default();
        match StringContent::of(&text) {
            StringContent::Document(document) => {
                let mut inner = Redacted::default();
                inner.write(document, paths, depth)?;
                self.texts_in_strings.extend(inner.hidden_texts());
                self.kept.extend((!inner.kept.is_empty()).then_some(value));
                if inner.removed.is_empty() {
                    self.json.extend(value.0.as_bytes());
                } else {
                    self.removed.push(value);
                    write_string(str::from_utf8(&inner.json).ok()?, &mut self.json);
                }
            }
            // The hidden fields of a broken document cannot be found, so they count as kept.
            StringContent::Broken if !paths.hides_scalar() => {
                self.kept.push(value);
                self.json.extend(value.0.as_bytes());
            }
            _ => self.write_scalar(value, paths),
        }
        Some(())
    }

    /// Returns the text of each hidden string and number.
    pub fn hidden_texts(&self) -> Vec<String> {
        let mut texts = self.texts_in_strings.clone();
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
