//! Generates a JSON Schema of the settings file from the declared keys. Editors use the schema for
//! completion and tooltips, and `topology completions editor` prints it. The program does not check
//! settings against this schema.

use regex::Regex;
use serde_json::{Map, Value, json};

use super::keys::{TOP_LEVEL, sections};
use crate::config::keys::{KeySpec, ValueKind};

pub(crate) fn json_schema() -> Value {
    let mut properties = properties_of(TOP_LEVEL.iter());
    let mut definitions = Map::new();
    for section in sections() {
        let mut definition = table_schema(section.keys());
        definition["description"] = without_links(section.purpose).into();
        definitions.insert(section.name.to_owned(), definition);

        let single = json!({ "$ref": format!("#/$defs/{}", section.name) });
        let property = if section.repeats {
            json!({ "anyOf": [single, { "type": "array", "items": single }] })
        } else {
            single
        };
        properties.insert(section.name.to_owned(), property);
    }

    // The top level allows other keys and requires none, because a Rust topology may have its own
    // sections and may set its name in code.
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The settings of a rainband topology",
        "type": "object",
        "properties": properties,
        "$defs": definitions,
    })
}

fn properties_of(keys: impl Iterator<Item = &'static KeySpec>) -> Map<String, Value> {
    keys.map(|key| (key.name.to_owned(), key_schema(key))).collect()
}

/// Returns the schema of a table that may have only these keys.
fn table_schema(keys: impl Iterator<Item = &'static KeySpec>) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties_of(keys) })
}

/// Every single value may also be a string, because a variable such as `${PORT}` is written as one.
fn key_schema(key: &KeySpec) -> Value {
    let mut schema = match key.kind {
        ValueKind::Text | ValueKind::Duration => json!({ "type": "string" }),
        ValueKind::Number | ValueKind::Size => json!({ "type": ["integer", "string"] }),
        ValueKind::Flag => json!({ "type": ["boolean", "string"] }),
        ValueKind::Scalar => json!({ "type": ["number", "string"] }),
        ValueKind::List => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
        ValueKind::Table => json!({ "type": "object" }),
        ValueKind::Choice(words) => {
            json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": "\\$\\{" }] })
        }
        ValueKind::FlagOrTable(keys) => {
            json!({ "anyOf": [{ "type": ["boolean", "string"] }, table_schema(keys.iter())] })
        }
    };
    schema["description"] = without_links(key.description).into();
    if let Some(default) = key.default {
        // A default such as `64` or `true` becomes a JSON number or boolean.
        schema["default"] = serde_json::from_str(default).unwrap_or(default.into());
    }
    schema
}

/// Replaces each Markdown link with its text, because relative links do not work in a tooltip.
fn without_links(markdown: &str) -> String {
    let link = Regex::new(r"\[(`[^`]*`|[^\[\]`]*)\]\([^)]*\)").expect("the pattern is valid");
    link.replace_all(markdown, "$1").into_owned()
}
