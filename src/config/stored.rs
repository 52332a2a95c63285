//! The form in which `submit` stores settings, and from which workers and the commands on a submitted
//! topology load them.
//!
//! Overrides are applied, but `${...}` references are not expanded. So that no secret is stored, a
//! value must be such a reference, or empty, if its key names a secret. So must the password in a
//! URL. A secret under any other key is not detected. Schema files are stored with the settings, so
//! that a later edit of a file does not change a submitted version.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::expand::{expand, expand_all, is_bare_reference};
use super::tree::{SettingNode, SettingValue, inner_key};
use super::{Config, error_at, schema_file, text, tree};
use crate::base::{Error, Result};

/// The settings of one submitted version of a topology.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredSettings {
    /// The settings as TOML with sorted keys. Comments are removed, because one might contain a
    /// password.
    pub toml: String,
    /// The content of each schema file, by the name that replaces its path in `toml`, such as
    /// `schema-1`.
    pub schemas: BTreeMap<String, String>,
}

/// Whether a key is for a secret, which `submit` refuses to store. This test has its own list,
/// with more exceptions than [`is_secret`](super::is_secret), because a false match here refuses a
/// harmless value.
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
    let endings = ["token", "api_key", "apikey", "access_key", "private_key"];
    let looks_secret = words.iter().any(|word| key.contains(word))
        || endings.iter().any(|ending| key.ends_with(ending));

    // A key such as `secret_file` says where a secret is, and is not itself secret.
    let is_location =
        ["file", "path", "location", "url", "provider"].iter().any(|ending| key.ends_with(ending));
    // The keys of these tables are names of columns or fields.
    let is_field_name = key.starts_with("columns.") || key.starts_with("times.formats.");
    looks_secret && !is_location && !is_field_name
}

/// Whether `text` contains a URL with a literal password before its `@`.
fn has_password(text: &str) -> bool {
    let users = text.split("://").skip(1).filter_map(|rest| Some(rest.split_once('@')?.0));
    let mut passwords =
        users.filter(|user| !user.contains('/')).filter_map(|user| user.split_once(':'));
    passwords.any(|(_, password)| !password.is_empty() && !is_bare_reference(password))
}

/// Whether a key names a schema file, which `submit` stores.
pub(super) fn is_schema(key: &str) -> bool {
    matches!(key, "schema" | "key_schema")
}

/// Returns the path that a schema setting in `file` names, if a file exists there.
fn schema_path(text: &str, file: &Path) -> Option<PathBuf> {
    let expanded = expand(text, file).ok()?;
    let path = file.with_file_name("").join(expanded);
    path.is_file().then_some(path)
}

impl StoredSettings {
    /// Reads a settings file. Returns the form to store, and the settings as a worker will see
    /// them.
    ///
    /// `lacks_secrets` means that the secrets may exist only where the workers run, as on
    /// Kubernetes. A secret that cannot be looked up here then gets a placeholder.
    pub fn read(path: &Path, overrides: &[String], lacks_secrets: bool) -> Result<(Self, Config)> {
        let mut root = tree::parse(&text::read(path)?, path)?;
        overrides.iter().try_for_each(|setting| tree::set(&mut root, setting))?;

        let mut stored = Self::default();
        let toml = stored.convert(&root, "", path)?;
        stored.toml = toml.as_table().map(ToString::to_string).unwrap_or_default();

        expand_all(&mut root, "", path, lacks_secrets)?;
        Ok((stored, Config::new(path.into(), root)?))
    }

    /// Converts the node at `key` to TOML. Refuses a literal secret, and moves the content of each
    /// schema file into `self.schemas`.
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
                return Err(error_at(
                    file,
                    node.origin,
                    format!(
                        "`{key}` holds a secret, and `submit` does not store secrets. Write \"${{{name}}}\" or \
                     \"${{file:PATH}}\" there, and nothing else"
                    ),
                ));
            }
            SettingValue::Text(text)
                if is_schema(key)
                    && let Some(path) = schema_path(text, file) =>
            {
                let name = format!("schema-{}", self.schemas.len() + 1);
                self.schemas.insert(name.clone(), schema_file::read(&path)?);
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
    /// Loads stored settings from `path`. Their schema files are in the same folder as `path`.
    /// Other relative paths start at `base`, or without it at that folder too.
    pub(crate) fn load_stored(
        path: &Path,
        stored: &StoredSettings,
        base: Option<&Path>,
        overrides: &[String],
    ) -> Result<Self> {
        /// Replaces the stored name of each schema with the path that `path_of` returns for it.
        fn resolve_schemas(
            node: &mut SettingNode,
            key: &str,
            path_of: &dyn Fn(&str) -> Option<String>,
        ) {
            match &mut node.value {
                SettingValue::Text(text) if is_schema(key) => {
                    *text = path_of(text).unwrap_or(text.clone())
                }
                SettingValue::Text(_) => {}
                SettingValue::List(nodes) => {
                    nodes.iter_mut().for_each(|node| resolve_schemas(node, key, path_of))
                }
                SettingValue::Table(table) => {
                    table.iter_mut().for_each(|(key, node)| resolve_schemas(node, key, path_of))
                }
            }
        }

        let absolute_path = std::path::absolute(path)?;
        let mut root = tree::parse(&text::read(path)?, path)?;
        overrides.iter().try_for_each(|setting| tree::set(&mut root, setting))?;
        // Errors name this file, and relative paths start at its folder.
        let file = base.map_or(absolute_path.clone(), |base| base.join("(submitted settings)"));
        // `false` is `lacks_secrets`: a secret that cannot be looked up is an error.
        expand_all(&mut root, "", &file, false)?;
        let path_of = |name: &str| {
            stored
                .schemas
                .contains_key(name)
                .then(|| absolute_path.with_file_name(name).display().to_string())
        };
        resolve_schemas(&mut root, "", &path_of);
        Self::new(file.into(), root)
    }
}

#[test]
fn a_field_that_is_named_like_a_secret_is_not_one() {
    let is_secret = |path: &[&str]| {
        holds_secret(&path.iter().fold(String::new(), |outer, name| inner_key(&outer, name)))
    };
    assert!(!is_secret(&["times", "formats", "password_changed_at"]));
    assert!(!is_secret(&["sql", "columns", "password_hash"]));
    assert!(is_secret(&["sql", "password"]));
    assert!(is_secret(&["formats", "password"]));
}
