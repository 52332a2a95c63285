//! Settings as a tree that remembers where each came from.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::located;
use super::text::line_at;
use crate::base::{Error, Result};

/// Tables whose keys may hold dots.
const FLAT_TABLES: [&str; 2] = ["properties", "columns"];

#[derive(Clone, Copy, Debug)]
pub(super) enum SettingOrigin {
    Line(usize),
    Override,
    File,
}

#[derive(Clone)]
pub(super) struct SettingNode {
    pub origin: SettingOrigin,
    pub value: SettingValue,
}

/// Scalars are kept as text, because variables and overrides can give nothing else.
#[derive(Clone)]
pub(super) enum SettingValue {
    Text(String),
    List(Vec<SettingNode>),
    Table(BTreeMap<String, SettingNode>),
}

impl SettingNode {
    /// Writes it in a form that does not depend on the file's layout. `recast` may leave a key out, or put another node for its own.
    pub fn describe(&self, out: &mut String, recast: &dyn Fn(&str, &Self) -> Option<Self>) {
        out.push('(');
        match &self.value {
            SettingValue::Text(text) => drop(write!(out, "{}:{text}", text.len())),
            SettingValue::List(nodes) => nodes.iter().for_each(|node| node.describe(out, recast)),
            SettingValue::Table(table) => {
                for (key, node) in
                    table.iter().filter_map(|(key, node)| Some((key, recast(key, node)?)))
                {
                    out.push_str(key);
                    node.describe(out, recast);
                }
            }
        }
        out.push(')');
    }
}

pub(super) fn parse(text: &str, file: &Path) -> Result<SettingNode> {
    let origin = |position| SettingOrigin::Line(line_at(text.as_bytes(), position));
    // The parser's own report would quote the line, and with it perhaps a password.
    let table = DeTable::parse(text).map_err(|error| {
        let origin = error.span().map_or(SettingOrigin::File, |span| origin(span.start));
        let line =
            if let SettingOrigin::Line(line) = origin { text.lines().nth(line - 1) } else { None };
        let why = line.and_then(lookalike).unwrap_or(error.message().trim_end());
        located(file, origin, format!("this is not valid TOML: {why}"))
    })?;
    Ok(SettingNode {
        origin: SettingOrigin::File,
        value: convert(&DeValue::Table(table.into_inner()), &origin),
    })
}

/// What text that was pasted from a page or a document brings along.
fn lookalike(line: &str) -> Option<&'static str> {
    line.split('#').next()?.chars().find_map(|c| match c {
        '“' | '”' | '„' | '‘' | '’' => Some("it has curly quotes; write straight ones"),
        c if c.is_whitespace() && !c.is_ascii() || c == '\u{200b}' => {
            Some("it has a space that is not a plain one; type that anew")
        }
        _ => None,
    })
}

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
        DeValue::Table(table) => SettingValue::Table(
            table
                .iter()
                .map(|(key, item)| {
                    (key.get_ref().to_string(), node(item.get_ref(), key.span().start))
                })
                .collect(),
        ),
    }
}

/// Applies `a.b=value`. One of several `[[a]]` is chosen by its name: `a.NAME.b=value`.
pub(super) fn set(root: &mut SettingNode, setting: &str) -> Result<()> {
    let Some((path, text)) = setting.split_once('=') else {
        return Err(Error::settings("--set takes KEY=VALUE, such as kafka.brokers=localhost:9092"));
    };
    let fail = |why: &str| Error::settings(format!("--set {path}: {why}"));
    let literal = text.starts_with(['[', '{', '"']).then(|| DeValue::parse(text).ok()).flatten();
    let value = literal.map_or_else(
        || SettingValue::Text(text.to_owned()),
        |literal| convert(literal.get_ref(), &|_| SettingOrigin::Override),
    );
    let mut node = root;
    let mut rest = Some(path.trim());
    let mut is_flat = false;
    while let Some(path) = rest {
        let split = path.split_once('.').filter(|_| !is_flat);
        let (key, after) = split.map_or((path, None), |(key, after)| (key, Some(after)));
        (node, rest) = match &mut node.value {
            SettingValue::Table(table) => {
                is_flat = FLAT_TABLES.contains(&key);
                let empty = SettingNode {
                    origin: SettingOrigin::Override,
                    value: SettingValue::Table(BTreeMap::new()),
                };
                (table.entry(key.trim_matches('"').to_owned()).or_insert(empty), after)
            }
            SettingValue::List(nodes) => {
                match nodes.iter().position(|node| name_of(node) == Some(key)) {
                    Some(index) => (&mut nodes[index], after),
                    None if nodes.len() == 1 => (&mut nodes[0], rest),
                    None => {
                        let names = Vec::from_iter(nodes.iter().filter_map(name_of)).join(", ");
                        return Err(fail(&format!(
                            "that section is repeated; put its name after it: {names}"
                        )));
                    }
                }
            }
            SettingValue::Text(_) => return Err(fail("that is a value, not a section")),
        };
    }
    *node = SettingNode { origin: SettingOrigin::Override, value };
    Ok(())
}

fn name_of(node: &SettingNode) -> Option<&str> {
    let SettingValue::Table(table) = &node.value else { return None };
    if let SettingValue::Text(name) = &table.get("name")?.value { Some(name) } else { None }
}

/// What a setting is called. Under the tables whose keys users choose, that is its whole path, quoted or not.
pub(super) fn inner_key(outer: &str, name: &str) -> String {
    if matches!(outer.split('.').next(), Some("properties" | "headers" | "columns")) {
        format!("{outer}.{name}")
    } else {
        name.to_owned()
    }
}
