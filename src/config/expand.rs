//! `${VAR}`, `${VAR:-default}` and `${file:PATH}`. `$${` stands for `${`.

use std::path::Path;

use super::stored::holds_secret;
use super::tree::{SettingNode, SettingValue, inner_key};
use super::{is_secret, located, text};
use crate::base::Result;

/// Whether it is one reference and nothing else, not even a default.
pub(super) fn is_bare_reference(text: &str) -> bool {
    let Some((reference, "")) = text.strip_prefix("${").and_then(split_at_close) else {
        return false;
    };
    reference.starts_with("file:") || is_name(reference.strip_suffix(":-").unwrap_or(reference))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// With `lacks_secrets`, a secret or a user's name that cannot be looked up gets a stand-in.
pub(super) fn expand_all(
    node: &mut SettingNode,
    key: &str,
    file: &Path,
    lacks_secrets: bool,
) -> Result<()> {
    match &mut node.value {
        SettingValue::Text(text)
            if lacks_secrets
                && is_bare_reference(text)
                && (holds_secret(key) || key.ends_with("username") || key.ends_with("user")) =>
        {
            *text = expand(text, file).unwrap_or("unknown".to_owned());
            Ok(())
        }
        SettingValue::Text(text) => {
            // What looks like a variable within a password may be a part of that password.
            let is_reference = text.starts_with("${") && text.ends_with('}');
            let discreet = |why| match is_secret(key) && !is_reference {
                true => {
                    format!("`{key}` has a `${{` that cannot be expanded; write `$${{` to keep it")
                }
                false => why,
            };
            *text = expand(text, file).map_err(|why| located(file, node.origin, discreet(why)))?;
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

/// Splits at the brace that closes one already open. A default may hold braces of its own.
fn split_at_close(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    text.split_once(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })
}

/// What a variable holds is not expanded again.
pub(super) fn expand(mut rest: &str, file: &Path) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        out.push_str(before);
        if before.ends_with('$') {
            out.push('{');
            rest = after;
            continue;
        }
        let unclosed = "a `${` has no `}`; write `$${` for those two characters themselves";
        let (reference, after) = split_at_close(after).ok_or(unclosed)?;
        out.push_str(&look_up(reference, file)?);
        rest = after;
    }
    Ok(out + rest)
}

fn look_up(reference: &str, file: &Path) -> Result<String, String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let content = text::read(&file.with_file_name("").join(path)).map_err(|e| e.to_string())?;
        return Ok(content.trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(n, d)| (n, Some(d)));
    if !is_name(name) {
        return Err("a `${` is followed by no variable's name; write `$${` to keep it".to_owned());
    }
    match (std::env::var(name).ok(), default) {
        (Some(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => expand(default, file),
        (_, None) => Err(format!(
            "the variable {name} is not set; set it, or give a default as `${{{name}:-default}}`"
        )),
    }
}
