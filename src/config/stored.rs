//! Settings as a submit stores them: with overrides applied, and with references left as they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::expand::{expand, expand_all, is_bare_reference};
use super::tree::{SettingNode, SettingValue, inner_key};
use super::{Config, located, text, tree};
use crate::base::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredSettings {
    /// With sorted keys and no comments, which might hold a password.
    pub toml: String,
    /// The files that `schema` settings name, by the names that `toml` has for them.
    pub schemas: BTreeMap<String, String>,
}

/// Narrower than what is never printed, since a mistake here refuses a harmless value.
pub(super) fn holds_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace('-', "_");
    let words = [
        "password",
        "passphrase",
        "secret",
        "credential",
        "jaas",
        "key.pem",
        "oauthbearer.config",
        "customer_key",
        "headers.authorization",
        "headers.cookie",
    ];
    let is_place =
        ["file", "path", "location", "url", "provider"].iter().any(|end| key.ends_with(end));
    let ends = ["token", "api_key", "apikey", "access_key", "private_key"];
    let is_column = key.starts_with("columns.") || key.starts_with("formats.");
    !is_place
        && !is_column
        && (words.iter().any(|word| key.contains(word))
            || ends.iter().any(|end| key.ends_with(end)))
}

/// Whether a URL in it has a literal password before its `@`.
fn has_password(text: &str) -> bool {
    let users = text.split("://").skip(1).filter_map(|rest| Some(rest.split_once('@')?.0));
    let mut passwords =
        users.filter(|user| !user.contains('/')).filter_map(|user| user.split_once(':'));
    passwords.any(|(_, password)| !password.is_empty() && !is_bare_reference(password))
}

/// Whether a setting names a schema file, which a submit stores.
pub(super) fn is_schema(key: &str) -> bool {
    matches!(key, "schema" | "key_schema")
}

fn schema_path(text: &str, file: &Path) -> Option<PathBuf> {
    Some(file.with_file_name("").join(expand(text, file).ok()?)).filter(|path| path.is_file())
}

impl StoredSettings {
    /// Also gives the settings as a worker will see them. With `lacks_secrets`, those that cannot be
    /// looked up here get a stand-in.
    pub fn read(path: &Path, overrides: &[String], lacks_secrets: bool) -> Result<(Self, Config)> {
        let mut root = tree::parse(&text::read(path)?, path)?;
        overrides.iter().try_for_each(|setting| tree::set(&mut root, setting))?;
        let mut stored = Self::default();
        stored.toml = stored
            .convert(&root, "", path)?
            .as_table()
            .map(ToString::to_string)
            .unwrap_or_default();
        expand_all(&mut root, "", path, lacks_secrets)?;
        Ok((stored, Config::new(path.into(), root)?))
    }

    fn convert(&mut self, node: &SettingNode, key: &str, file: &Path) -> Result<toml::Value> {
        Ok(match &node.value {
            SettingValue::Text(text)
                if (holds_secret(key) && !text.is_empty() && !is_bare_reference(text))
                    || has_password(text) =>
            {
                let name = key
                    .trim_start_matches("properties.")
                    .to_ascii_uppercase()
                    .replace(['.', '-'], "_");
                return Err(located(
                    file,
                    node.origin,
                    format!(
                        "`{key}` holds a secret, and a submit stores none. Write \"${{{name}}}\" or \
                     \"${{file:PATH}}\" there, and nothing else"
                    ),
                ));
            }
            SettingValue::Text(text)
                if is_schema(key)
                    && let Some(path) = schema_path(text, file) =>
            {
                let name = format!("schema-{}", self.schemas.len() + 1);
                self.schemas.insert(name.clone(), text::read(&path)?);
                name.into()
            }
            SettingValue::Text(text) => text.as_str().into(),
            SettingValue::List(nodes) => toml::Value::Array(
                nodes.iter().map(|n| self.convert(n, key, file)).collect::<Result<_>>()?,
            ),
            SettingValue::Table(table) => {
                let entry = |(name, node): (&String, &SettingNode)| {
                    Ok((name.clone(), self.convert(node, &inner_key(key, name), file)?))
                };
                toml::Value::Table(table.iter().map(entry).collect::<Result<_, Error>>()?)
            }
        })
    }
}

impl Config {
    /// Reads stored settings. Their schemas lie beside them, and other paths are from `base`.
    pub(crate) fn load_stored(
        path: &Path,
        stored: &StoredSettings,
        base: Option<&Path>,
        overrides: &[String],
    ) -> Result<Self> {
        fn find_schemas(node: &mut SettingNode, key: &str, place: &dyn Fn(&str) -> Option<String>) {
            match &mut node.value {
                SettingValue::Text(text) if is_schema(key) => {
                    *text = place(text).unwrap_or(text.clone())
                }
                SettingValue::Text(_) => {}
                SettingValue::List(nodes) => {
                    nodes.iter_mut().for_each(|node| find_schemas(node, key, place))
                }
                SettingValue::Table(table) => {
                    table.iter_mut().for_each(|(key, node)| find_schemas(node, key, place))
                }
            }
        }
        let (path, mut root) = (std::path::absolute(path)?, tree::parse(&text::read(path)?, path)?);
        overrides.iter().try_for_each(|setting| tree::set(&mut root, setting))?;
        let file = base.map_or(path.clone(), |base| base.join("(submitted settings)"));
        expand_all(&mut root, "", &file, false)?;
        let place = |name: &str| {
            stored
                .schemas
                .contains_key(name)
                .then(|| path.with_file_name(name).display().to_string())
        };
        find_schemas(&mut root, "", &place);
        Self::new(file.into(), root)
    }
}
