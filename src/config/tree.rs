//! The settings as a tree in which each value records where it was written, so that errors can name
//! the line.
//!
//! [`parse`] builds the tree from TOML, and [`set`] applies a `--set` override to it.
//! [`Section`](super::Section) reads the tree. `Config` and `stored` call both functions, and then
//! have `expand` replace the `${...}` references. Every single value is kept as text, whatever its
//! TOML type.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::error_at;
use super::text::line_at;
use crate::base::{Error, Result};

/// Tables whose keys may contain dots. In `--set kafka.properties.a.b=c`, the key is `a.b`.
const FLAT_TABLES: [&str; 2] = ["properties", "columns"];

/// Where a setting was written.
#[derive(Clone, Copy, Debug)]
pub(super) enum SettingOrigin {
    /// A line of the settings file, counted from 1.
    Line(usize),
    /// A `--set` argument.
    Override,
    /// The settings file as a whole.
    File,
}

/// A value with its origin.
#[derive(Clone)]
pub(super) struct SettingNode {
    pub origin: SettingOrigin,
    pub value: SettingValue,
}

/// The value of a setting. Numbers and flags are kept as text, because variables and overrides can
/// supply only text.
#[derive(Clone)]
pub(super) enum SettingValue {
    Text(String),
    List(Vec<SettingNode>),
    Table(BTreeMap<String, SettingNode>),
}

impl SettingNode {
    /// Returns the text of a single value, or `None` for a list or a table.
    pub fn as_text(&self) -> Option<&str> {
        if let SettingValue::Text(text) = &self.value { Some(text) } else { None }
    }

    /// Appends the node to `out` in a form that does not depend on the layout of the file. The
    /// fingerprint of the settings is a hash of this form, so the form must not change.
    ///
    /// `substitute` returns the node to write for each key, or `None` to leave the key out.
    pub fn write_canonical(
        &self,
        out: &mut String,
        substitute: &dyn Fn(&str, &Self) -> Option<Self>,
    ) {
        out.push('(');
        match &self.value {
            SettingValue::Text(text) => {
                // Writing to a `String` cannot fail.
                _ = write!(out, "{}:{text}", text.len());
            }
            SettingValue::List(nodes) => {
                nodes.iter().for_each(|node| node.write_canonical(out, substitute))
            }
            SettingValue::Table(table) => {
                for (key, node) in table {
                    let Some(node) = substitute(key, node) else { continue };
                    out.push_str(key);
                    node.write_canonical(out, substitute);
                }
            }
        }
        out.push(')');
    }
}

/// Parses TOML. `file` is used only in errors.
pub(super) fn parse(text: &str, file: &Path) -> Result<SettingNode> {
    let origin = |position| SettingOrigin::Line(line_at(text.as_bytes(), position));
    // The parser's full error is not used, because it quotes the line, which may contain a
    // password.
    let table = DeTable::parse(text).map_err(|error| {
        let origin = error.span().map_or(SettingOrigin::File, |span| origin(span.start));
        let line =
            if let SettingOrigin::Line(line) = origin { text.lines().nth(line - 1) } else { None };
        let why = line.and_then(explain_lookalike).unwrap_or(error.message().trim_end());
        error_at(file, origin, format!("this is not valid TOML: {why}"))
    })?;
    Ok(SettingNode {
        origin: SettingOrigin::File,
        value: convert(&DeValue::Table(table.into_inner()), &origin),
    })
}

/// Explains a syntax error that is caused by a character that looks like ASCII but is not. Text
/// that is pasted from a web page or a document often has such characters.
fn explain_lookalike(line: &str) -> Option<&'static str> {
    line.split('#').next()?.chars().find_map(|c| match c {
        '“' | '”' | '„' | '‘' | '’' => {
            Some("the line has curly quotes; write straight ones")
        }
        c if c.is_whitespace() && !c.is_ascii() || c == '\u{200b}' => {
            Some("the line has a space that is not a plain one; retype it")
        }
        _ => None,
    })
}

/// Converts a TOML value. `origin` returns the origin for a byte position in the text.
fn convert(value: &DeValue<'_>, origin: &dyn Fn(usize) -> SettingOrigin) -> SettingValue {
    let node =
        |value, position| SettingNode { origin: origin(position), value: convert(value, origin) };
    match value {
        DeValue::String(text) => SettingValue::Text(text.to_string()),
        DeValue::Integer(number) => {
            let decimal = i128::from_str_radix(number.as_str(), number.radix());
            SettingValue::Text(
                decimal.map_or_else(|_| number.to_string(), |number| number.to_string()),
            )
        }
        DeValue::Float(number) => SettingValue::Text(number.as_str().to_owned()),
        DeValue::Boolean(flag) => SettingValue::Text(flag.to_string()),
        DeValue::Datetime(time) => SettingValue::Text(time.to_string()),
        DeValue::Array(items) => SettingValue::List(
            items.iter().map(|item| node(item.get_ref(), item.span().start)).collect(),
        ),
        DeValue::Table(table) => {
            let mut nodes = BTreeMap::new();
            for (key, item) in table.iter() {
                nodes.insert(key.get_ref().to_string(), node(item.get_ref(), key.span().start));
            }
            SettingValue::Table(nodes)
        }
    }
}

/// Applies the override `a.b=value`, and creates any missing tables. If `[[a]]` is repeated,
/// `a.NAME.b=value` selects the section with that name.
pub(super) fn set(root: &mut SettingNode, setting: &str) -> Result<()> {
    let Some((path, text)) = setting.split_once('=') else {
        return Err(Error::settings("--set takes KEY=VALUE, such as kafka.brokers=localhost:9092"));
    };
    let fail = |why: &str| Error::settings(format!("--set {path}: {why}"));

    let mut node = root;
    let mut rest = Some(path.trim());
    let mut is_flat = false;
    while let Some(path) = rest {
        let (key, after_key) = match path.split_once('.') {
            Some((key, after_key)) if !is_flat => (key, Some(after_key)),
            _ => (path, None),
        };
        node = match &mut node.value {
            SettingValue::Table(table) => {
                is_flat = FLAT_TABLES.contains(&key);
                rest = after_key;
                let empty = SettingNode {
                    origin: SettingOrigin::Override,
                    value: SettingValue::Table(BTreeMap::new()),
                };
                table.entry(key.trim_matches('"').to_owned()).or_insert(empty)
            }
            SettingValue::List(nodes) => {
                match nodes.iter().position(|node| name_of(node) == Some(key)) {
                    Some(index) => {
                        rest = after_key;
                        &mut nodes[index]
                    }
                    // A single section needs no name, so `key` is looked up again inside it.
                    None if nodes.len() == 1 => &mut nodes[0],
                    None => {
                        let names = Vec::from_iter(nodes.iter().filter_map(name_of)).join(", ");
                        let why =
                            format!("that section is repeated; put its name after it: {names}");
                        return Err(fail(&why));
                    }
                }
            }
            SettingValue::Text(_) => return Err(fail("that is a value, not a section")),
        };
    }
    *node = SettingNode { origin: SettingOrigin::Override, value: parse_override_value(text) };
    Ok(())
}

/// Parses a TOML list, table or quoted string. Any other text is the value as it is.
fn parse_override_value(text: &str) -> SettingValue {
    if text.starts_with(['[', '{', '"'])
        && let Ok(literal) = DeValue::parse(text)
    {
        return convert(literal.get_ref(), &|_| SettingOrigin::Override);
    }
    SettingValue::Text(text.to_owned())
}

/// Returns the `name` of a section.
fn name_of(node: &SettingNode) -> Option<&str> {
    let SettingValue::Table(table) = &node.value else { return None };
    table.get("name")?.as_text()
}

/// Returns the name by which the key `name` inside `outer` is tested for secrets and schemas.
///
/// The result is normally `name` alone. Inside a table whose keys the user chooses, the result is the
/// whole path, so `properties.sasl.password` has the same name whether or not `sasl.password` is quoted.
pub(super) fn inner_key(outer: &str, name: &str) -> String {
    if matches!(outer.split('.').next(), Some("properties" | "headers" | "columns" | "times")) {
        format!("{outer}.{name}")
    } else {
        name.to_owned()
    }
}
