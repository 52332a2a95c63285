//! Expands the references in the values of settings. [`Config`](super::Config) does this after it has
//! applied overrides. `stored` keeps the references of submitted settings unexpanded, and expands
//! them at each load. Keys are never expanded.
//!
//! - `${VAR}` is an environment variable, which must be set.
//! - `${VAR:-default}` uses the default if the variable is unset or empty.
//! - `${file:PATH}` is the content of a file, without trailing line ends. A relative path starts at
//!   the folder of the settings file.
//! - `$${` is a literal `${`.

use std::path::Path;

use super::stored::holds_secret;
use super::tree::{SettingNode, SettingValue, inner_key};
use super::{error_at, is_secret, text};
use crate::base::Result;

/// Whether `text` is exactly one reference, with no other text and at most an empty default. Such a text
/// cannot contain a secret.
pub(super) fn is_bare_reference(text: &str) -> bool {
    let Some((reference, "")) = text.strip_prefix("${").and_then(split_at_close) else {
        return false;
    };
    reference.starts_with("file:")
        || is_variable_name(reference.strip_suffix(":-").unwrap_or(reference))
}

/// Whether the setting `key` is a secret or a user name, and its `text` only refers to one.
pub(super) fn is_credential(key: &str, text: &str) -> bool {
    is_bare_reference(text)
        && (holds_secret(key) || key.ends_with("username") || key.ends_with("user"))
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Expands every value in `node`, which is the setting `key` of `file`.
///
/// `lacks_secrets` means that the secrets may exist only where the workers run, as for `submit` to
/// Kubernetes. A secret or a user name that is a bare reference, and cannot be looked up, then gets a
/// placeholder.
pub(super) fn expand_all(
    node: &mut SettingNode,
    key: &str,
    file: &Path,
    lacks_secrets: bool,
) -> Result<()> {
    match &mut node.value {
        SettingValue::Text(text) if lacks_secrets && is_credential(key, text) => {
            *text = expand(text, file).unwrap_or("unknown".to_owned());
            Ok(())
        }
        SettingValue::Text(text) => {
            // A `${` inside a password may be part of the password, so the error must not quote it.
            let is_reference = text.starts_with("${") && text.ends_with('}');
            let without_secret = |why| {
                if is_secret(key) && !is_reference {
                    format!("`{key}` has a `${{` that cannot be expanded; write `$${{` to keep it")
                } else {
                    why
                }
            };
            *text = expand(text, file)
                .map_err(|why| error_at(file, node.origin, without_secret(why)))?;
            Ok(())
        }
        SettingValue::List(nodes) => {
            nodes.iter_mut().try_for_each(|node| expand_all(node, key, file, lacks_secrets))
        }
        SettingValue::Table(table) => table.iter_mut().try_for_each(|(name, node)| {
            expand_all(node, &inner_key(key, name), file, lacks_secrets)
        }),
    }
}

/// Splits the text after a `${` at the matching `}`. A default value may contain braces.
fn split_at_close(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    text.split_once(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })
}

/// Expands the references in one value. The content of a variable or a file is not expanded again.
pub(super) fn expand(mut rest: &str, file: &Path) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        out.push_str(before);
        if before.ends_with('$') {
            out.push('{');
            rest = after;
            continue;
        }
        let unclosed = "a `${` has no `}`; write `$${` for a literal `${`";
        let (reference, after) = split_at_close(after).ok_or(unclosed)?;
        out.push_str(&look_up(reference, file)?);
        rest = after;
    }
    Ok(out + rest)
}

/// Returns the value of a reference, which is the text between `${` and `}`.
fn look_up(reference: &str, file: &Path) -> Result<String, String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let content = text::read(&file.with_file_name("").join(path)).map_err(|e| e.to_string())?;
        return Ok(content.trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if !is_variable_name(name) {
        return Err(
            "a `${` is not followed by the name of a variable; write `$${` to keep it".to_owned()
        );
    }
    match (std::env::var(name).ok(), default) {
        (Some(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => expand(default, file),
        (_, None) => Err(format!(
            "the variable {name} is not set; set it, or give a default as `${{{name}:-default}}`"
        )),
    }
}
