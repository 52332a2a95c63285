//! The settings as a JSON Schema, for editors.

use regex::Regex;
use serde_json::{Map, Value, json};

use super::{Key, Kind, SECTIONS, TLS, TOP_LEVEL};

pub(crate) fn json_schema() -> Value {
    let mut properties =
        Map::from_iter(TOP_LEVEL.iter().map(|key| (key.name.to_owned(), property(key))));
    let mut definitions = Map::new();
    for section in SECTIONS {
        let mut definition = table(section.keys());
        definition["description"] = plain(section.purpose).into();
        definitions.insert(section.name.to_owned(), definition);
        let one = json!({ "$ref": format!("#/$defs/{}", section.name) });
        let any = json!({ "anyOf": [one, { "type": "array", "items": one }] });
        properties.insert(section.name.to_owned(), if section.repeats { any } else { one });
    }
    // A Rust topology has sections of its own, and its name in its code.
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The settings of a rainband topology",
        "type": "object",
        "properties": properties,
        "$defs": definitions,
    })
}

fn table(keys: impl Iterator<Item = &'static Key>) -> Value {
    let properties = Map::from_iter(keys.map(|key| (key.name.to_owned(), property(key))));
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

/// Any single value may be a string, since that is what `${...}` needs.
fn property(key: &Key) -> Value {
    let mut property = match key.kind {
        Kind::Text | Kind::Duration => json!({ "type": "string" }),
        Kind::Number | Kind::Size => json!({ "type": ["integer", "string"] }),
        Kind::Flag => json!({ "type": ["boolean", "string"] }),
        Kind::Scalar => json!({ "type": ["number", "string"] }),
        Kind::List => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
        Kind::Table => json!({ "type": "object" }),
        Kind::Choice(words) => {
            json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": "\\$\\{" }] })
        }
        Kind::Tls => json!({ "anyOf": [{ "type": ["boolean", "string"] }, table(TLS.iter())] }),
    };
    property["description"] = plain(key.meaning).into();
    if let Some(default) = key.default {
        property["default"] = serde_json::from_str(default).unwrap_or(default.into());
    }
    property
}

fn plain(markdown: &str) -> String {
    let link = Regex::new(r"\[(`[^`]*`|[^\[\]`]*)\]\([^)]*\)").expect("it is valid");
    link.replace_all(markdown, "$1").into_owned()
}
