use super::keys::Keys;
use crate::records::fields::FieldRules;
use crate::records::json::FieldPath;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::tree::{SettingNode, SettingValue};
use super::{is_secret, located, units};
use crate::base::{Error, Result};

/// One section of the settings. Each getter gives `None` for a key that is absent, and otherwise
/// the value, or an error with the file, the line and the fix.
#[derive(Clone)]
pub struct Section {
    file: Arc<Path>,
    name: String,
    node: SettingNode,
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

    pub(super) fn whole(&self) -> &SettingNode {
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

    /// The table under a key. It is empty if something else is there, or nothing.
    pub(crate) fn inner(&self, key: &str) -> Self {
        let nothing =
            SettingNode { value: SettingValue::Text(String::new()), origin: self.node.origin };
        let node = self.node(key).cloned().unwrap_or(nothing);
        self.child(key, node)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.node(key).is_some()
    }

    /// The same section without a key, for a component that does not know it.
    #[must_use]
    pub fn without(mut self, key: &str) -> Self {
        if let SettingValue::Table(table) = &mut self.node.value {
            table.remove(key);
        }
        self
    }

    /// The same section with only these keys.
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

    /// An error at the line of `key`. The message goes on from the key's name: "is too long".
    pub fn error(&self, key: &str, message: impl Display) -> Error {
        let origin = self.node(key).unwrap_or(&self.node).origin;
        located(&self.file, origin, format!("`{}` {message}", self.full_name(key)))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn full_name(&self, key: &str) -> String {
        if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) }
    }

    /// An error for a required key, with an example of its value.
    pub fn missing(&self, key: &str, example: &str) -> Error {
        self.error(key, format!("is missing; add a line such as `{key} = {example}`"))
    }

    /// Fails on any other key, and names the nearest known one.
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        let Some(key) = self.keys().find(|key| !known.contains(key)) else { return Ok(()) };
        let fix = match nearest(key, known) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the known ones are {}", known.join(", ")),
        };
        Err(self.error(key, format!("is not a known setting; {fix}")))
    }

    pub(crate) fn allow_declared(&self, known: &[Keys]) -> Result<()> {
        self.allow(&Vec::from_iter(known.iter().copied().flatten().map(|key| key.name)))
    }

    /// A single value, as text.
    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        match self.node(key).map(|node| &node.value) {
            None => Ok(None),
            Some(SettingValue::Text(text)) => Ok(Some(text)),
            Some(_) => Err(self.error(key, "must be a single value, not a list or a table")),
        }
    }

    /// A single value of any type that parses from text, such as a number.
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

    /// The same for a key that must be there.
    pub fn require<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.missing(key, "..."))
    }

    /// A single value, through a parser whose error says what to write instead.
    pub fn parse<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.text(key)?
            .map(|text| parse(text).map_err(|why| self.invalid(key, text, why)))
            .transpose()
    }

    /// A list, or one text with commas, with each item through a parser.
    pub fn list<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>> {
        let misshapen = || self.error(key, "must be a list of values, such as [\"a\", \"b\"]");
        let items: Vec<&str> =
            match self.node(key).map(|node| &node.value) {
                None => return Ok(None),
                Some(SettingValue::Text(text)) => text.split(',').map(str::trim).collect(),
                Some(SettingValue::List(nodes)) if !nodes.is_empty() => nodes
                    .iter()
                    .map(|node| {
                        if let SettingValue::Text(text) = &node.value {
                            Some(&**text)
                        } else {
                            None
                        }
                    })
                    .collect::<Option<_>>()
                    .ok_or_else(misshapen)?,
                Some(_) => return Err(misshapen()),
            };
        let parse = |item| parse(item).map_err(|why| self.invalid(key, item, why));
        items.into_iter().map(parse).collect::<Result<_>>().map(Some)
    }

    /// A whole number within a range.
    pub fn number(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        self.parse(key, |text| {
            let number = text.trim().replace('_', "").parse().ok().filter(|n| range.contains(n));
            number.ok_or(format!("write a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// `true` or `false`.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// One of some words, in any case.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parse(key, |text| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
            found.map(|&(_, value)| value).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                format!("write one of: {}", words.join(", "))
            })
        })
    }

    /// The name of a setting as `--set` takes it, with the `name` of a section that has one.
    pub(crate) fn setting_name(&self, key: &str) -> String {
        match self.text("name") {
            Ok(Some(own)) if !self.name.is_empty() => self.full_name(&format!("{own}.{key}")),
            _ => self.full_name(key),
        }
    }

    /// Reads a setting that is one field path, and [watches](Self::watch) it.
    pub(crate) fn field_path(&self, key: &str) -> Result<Option<FieldPath>> {
        Ok(self.get(key)?.map(|path| self.watch(key, path)))
    }

    /// Registers a field path of the setting `key`, so that the worker reports it if it matches no record.
    pub(crate) fn watch(&self, key: &str, path: FieldPath) -> FieldPath {
        self.rules.watch(&self.setting_name(key), path)
    }

    /// A time such as `"30s"` or `"1h"`.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parse(key, units::duration)
    }

    /// A number of bytes such as `"128MiB"`.
    pub fn size(&self, key: &str) -> Result<Option<u64>> {
        self.parse(key, units::size)
    }

    /// A path, which is relative to the settings file.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        Ok(self.text(key)?.map(|path| self.resolve(path)))
    }

    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.file.with_file_name("").join(path)
    }

    /// A table of texts, empty if absent. Nested keys are joined with dots.
    pub fn table(&self, key: &str) -> Result<BTreeMap<String, String>> {
        fn flatten(
            node: &SettingNode,
            path: &str,
            out: &mut BTreeMap<String, String>,
        ) -> Option<()> {
            match &node.value {
                SettingValue::Text(text) if !path.is_empty() => {
                    drop(out.insert(path[1..].into(), text.clone()))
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

    fn invalid(&self, key: &str, text: &str, why: impl Display) -> Error {
        // What is no URL may be a connection string. An address may hold a password before an `@`, or a token after a `?`.
        if is_secret(key)
            || ["url", "uploads", "registry"].contains(&key)
            || text.contains(['@', '?'])
        {
            return self.error(key, format!("is not valid; {why}"));
        }
        self.error(key, format!("cannot be {text:?}; {why}"))
    }
}

fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let scored =
        known.iter().map(|&other| (strsim::jaro_winkler(&word.to_lowercase(), other), other));
    scored
        .filter(|(score, _)| *score > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}
