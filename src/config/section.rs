//! [`Section`]: one table of the settings, with typed getters.
//!
//! A component gets its section from [`Config`](super::Config), refuses unknown keys with `allow` or
//! `allow_declared`, and then reads each value. The getters do not notice unknown keys. Users' own
//! components read their settings in the same way. An error names the key, and the file and line or
//! the `--set` that the value came from.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::keys::Keys;
use super::tree::{SettingNode, SettingValue};
use super::{error_at, is_secret, units};
use crate::base::{Error, Result};
use crate::records::fields::FieldRules;
use crate::records::json::FieldPath;

/// One section of the settings. Most getters return `None` if the key is absent. If the value is
/// invalid, the getter returns an error with the file, the line and the fix.
#[derive(Clone)]
pub struct Section {
    file: Arc<Path>,
    /// The dotted path of the section, such as `sql.tls`. It is empty for the top level.
    name: String,
    node: SettingNode,
    /// How records' fields are read and masked. All sections of the file share it, and components add
    /// their masks and codecs to it as they are built.
    pub(crate) rules: Arc<FieldRules>,
}

impl Section {
    pub(super) fn root(file: Arc<Path>, node: SettingNode) -> Self {
        Self { file, name: String::new(), node, rules: Arc::default() }
    }

    pub(super) fn child(&self, key: &str, node: SettingNode) -> Self {
        Self { file: self.file(), name: self.full_name(key), node, rules: self.rules.clone() }
    }

    pub(super) fn file(&self) -> Arc<Path> {
        self.file.clone()
    }

    pub(super) fn as_node(&self) -> &SettingNode {
        &self.node
    }

    pub(super) fn node(&self, key: &str) -> Option<&SettingNode> {
        if let SettingValue::Table(table) = &self.node.value { table.get(key) } else { None }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        let table =
            if let SettingValue::Table(table) = &self.node.value { Some(table) } else { None };
        table.into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    /// Returns the table at `key` as a section. If `key` is absent or is not a table, the section
    /// has no keys.
    pub(crate) fn inner(&self, key: &str) -> Self {
        let empty =
            SettingNode { value: SettingValue::Text(String::new()), origin: self.node.origin };
        let node = self.node(key).cloned().unwrap_or(empty);
        self.child(key, node)
    }

    /// Returns a section of the same name that has no keys, as if the file lacked it.
    pub(crate) fn emptied(&self) -> Self {
        let node =
            SettingNode { value: SettingValue::Text(String::new()), origin: self.node.origin };
        Self { node, ..self.clone() }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.node(key).is_some()
    }

    /// Returns the section without `key`. Use it to pass the section to a component that does not
    /// know that key.
    #[must_use]
    pub fn without(mut self, key: &str) -> Self {
        if let SettingValue::Table(table) = &mut self.node.value {
            table.remove(key);
        }
        self
    }

    /// Returns the section with only these keys.
    #[must_use]
    pub fn only(mut self, keys: &[&str]) -> Self {
        if let SettingValue::Table(table) = &mut self.node.value {
            table.retain(|key, _| keys.contains(&key.as_str()));
        }
        self
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.node.value, SettingValue::Table(_))
    }

    /// Returns an error at the line of `key`. The error begins with the name of the key, and
    /// `message` completes the sentence, as in "is too long".
    pub fn error(&self, key: &str, message: impl Display) -> Error {
        let origin = self.node(key).unwrap_or(&self.node).origin;
        error_at(&self.file, origin, format!("`{}` {message}", self.full_name(key)))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Returns `key` with the section's name before it, such as `kafka.topics`.
    pub(crate) fn full_name(&self, key: &str) -> String {
        if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) }
    }

    /// Returns the error for a required key that is absent. `example` is an example of its value.
    pub fn missing(&self, key: &str, example: &str) -> Error {
        self.error(key, format!("is missing; add a line such as `{key} = {example}`"))
    }

    /// Fails if the section has a key that is not in `known`. The error suggests the most similar
    /// known key.
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        let Some(key) = self.keys().find(|key| !known.contains(key)) else { return Ok(()) };
        let fix = match nearest(key, known) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the known ones are {}", known.join(", ")),
        };
        Err(self.error(key, format!("is not a known setting; {fix}")))
    }

    /// Like [`Self::allow`], with the known keys taken from their declarations.
    pub(crate) fn allow_declared(&self, known: &[Keys]) -> Result<()> {
        self.allow(&Vec::from_iter(known.iter().copied().flatten().map(|key| key.name)))
    }

    /// Returns a single value as text.
    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        match self.node(key).map(|node| &node.value) {
            None => Ok(None),
            Some(SettingValue::Text(text)) => Ok(Some(text)),
            Some(_) => Err(self.error(key, "must be a single value, not a list or a table")),
        }
    }

    /// Returns a single value of any type that can be parsed from text, such as a number.
    ///
    /// ```
    /// # use rainband::Config;
    /// let config = Config::parse("[alerts]\nlimit = 0.5")?;
    /// let alerts = config.section("alerts")?;
    /// alerts.allow(&["limit", "repeats"])?;
    /// assert_eq!(alerts.require::<f64>("limit")?, 0.5);
    /// assert_eq!(alerts.get("repeats")?.unwrap_or(3), 3);
    /// # Ok::<(), rainband::Error>(())
    /// ```
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        self.parse(key, str::parse)
    }

    /// Like [`Self::get`], but fails if the key is absent.
    pub fn require<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.missing(key, "..."))
    }

    /// Returns a single value, converted by `parse`. The error of `parse` should say what to write
    /// instead.
    pub fn parse<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.text(key)?
            .map(|text| parse(text).map_err(|why| self.invalid(key, text, why)))
            .transpose()
    }

    /// Returns the items of a list, or of one string with commas, each converted by `parse`.
    pub fn list<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>> {
        let not_a_list = || self.error(key, "must be a list of values, such as [\"a\", \"b\"]");
        let items: Vec<&str> = match self.node(key).map(|node| &node.value) {
            None => return Ok(None),
            Some(SettingValue::Text(text)) => text.split(',').map(str::trim).collect(),
            Some(SettingValue::List(nodes)) if !nodes.is_empty() => {
                let texts: Option<Vec<&str>> = nodes.iter().map(SettingNode::as_text).collect();
                texts.ok_or_else(not_a_list)?
            }
            Some(_) => return Err(not_a_list()),
        };
        let parse = |item| parse(item).map_err(|why| self.invalid(key, item, why));
        items.into_iter().map(parse).collect::<Result<_>>().map(Some)
    }

    /// Returns a whole number, which must be within `range`.
    pub fn number(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        self.parse(key, |text| {
            let number = text.trim().replace('_', "").parse().ok().filter(|n| range.contains(n));
            number.ok_or(format!("write a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// Returns `true` or `false`.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// Returns the value that `choices` pairs with the word at `key`, ignoring case.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parse(key, |text| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
            found.map(|&(_, value)| value).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                format!("write one of: {}", words.join(", "))
            })
        })
    }

    /// Returns the section's name as `--set` takes it. If the section has a `name`, the result includes
    /// it, as in `files.archive`.
    pub(crate) fn name_with_label(&self) -> String {
        match self.text("name") {
            Ok(Some(name)) if !self.name.is_empty() => self.full_name(name),
            _ => self.name.clone(),
        }
    }

    /// Returns the name of a setting as `--set` takes it, such as `files.archive.url`.
    pub(crate) fn setting_name(&self, key: &str) -> String {
        match self.name.is_empty() {
            true => key.to_owned(),
            false => format!("{}.{key}", self.name_with_label()),
        }
    }

    /// Returns a field path. The worker reports it if it matches no record, and a path such as
    /// `$key.id` reads keys as the file's `[parse]` says.
    pub fn field_path(&self, key: &str) -> Result<Option<FieldPath>> {
        Ok(self.get(key)?.map(|path| self.watch(key, path)))
    }

    /// Registers a field path of the setting `key`, so that the worker reports it if it matches no
    /// record.
    pub(crate) fn watch(&self, key: &str, path: FieldPath) -> FieldPath {
        self.rules.watch(&self.setting_name(key), path).with_key_rules(&self.rules)
    }

    /// Returns a duration such as `"30s"` or `"1h"`.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parse(key, units::duration)
    }

    /// Returns a size in bytes, written as in `"128MiB"`.
    pub fn size(&self, key: &str) -> Result<Option<u64>> {
        self.parse(key, units::size)
    }

    /// Returns a path. A relative path starts at the folder of the settings file.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        Ok(self.text(key)?.map(|path| self.resolve(path)))
    }

    /// Joins a relative path to the folder of the settings file.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.file.with_file_name("").join(path)
    }

    /// Returns a table of strings, which is empty if the key is absent. The keys of nested tables
    /// are joined with dots.
    pub fn table(&self, key: &str) -> Result<BTreeMap<String, String>> {
        /// `path` has a dot before each key. Returns `None` if the node is not a table of strings.
        fn flatten(
            node: &SettingNode,
            path: &str,
            out: &mut BTreeMap<String, String>,
        ) -> Option<()> {
            match &node.value {
                SettingValue::Text(text) if !path.is_empty() => {
                    out.insert(path[1..].into(), text.clone());
                }
                SettingValue::Table(table) => {
                    for (key, node) in table {
                        flatten(node, &format!("{path}.{key}"), out)?;
                    }
                }
                _ => return None,
            }
            Some(())
        }
        let mut out = BTreeMap::new();
        match self.node(key).map(|node| flatten(node, "", &mut out)) {
            Some(None) => Err(self.error(key, "must be a table of values, such as { a = \"b\" }")),
            _ => Ok(out),
        }
    }

    /// Returns the error for an invalid value. The error quotes the value, unless it may contain a
    /// secret.
    fn invalid(&self, key: &str, text: &str, why: impl Display) -> Error {
        // An invalid URL may be a connection string with credentials. Any address may have a
        // password before an `@`, or a token after a `?`.
        if is_secret(key)
            || ["url", "uploads", "registry"].contains(&key)
            || text.contains(['@', '?'])
        {
            return self.error(key, format!("is not valid; {why}"));
        }
        self.error(key, format!("cannot be {text:?}; {why}"))
    }
}

/// Returns the known key that is most similar to `word`, if any is similar enough to suggest.
fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let similarity = |key: &str| strsim::jaro_winkler(&word, key);
    let candidates = known.iter().copied().filter(|key| similarity(key) > 0.75);
    candidates.max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}
