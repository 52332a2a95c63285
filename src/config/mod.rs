//! The settings: a TOML file with variables and overrides, and errors that name the line and the
//! fix.
//!
//! A [`Config`] is one file, and each component reads its own [`Section`] of it. Each component
//! declares and parses its own keys. This module knows some keys by name all the same: to find
//! secrets and schema files, to compute the fingerprint, and for `field_rules`.
//!
//! - [`tree`] parses the TOML and applies `--set` overrides. [`expand`] then replaces `${...}`.
//! - [`section`] has the typed getters, and [`units`] parses durations, sizes and addresses.
//! - [`keys`] has the types with which components declare their keys.
//! - [`field_rules`] reads the settings that apply to all components, such as `[times]`.
//! - [`stored`] is the form in which `submit` stores settings.
//! - [`variables`] finds the environment variables that settings refer to.
//! - [`text`] reads text files in any common encoding, and [`schema_file`] a schema with its imports.

mod expand;
mod field_rules;
pub(crate) mod keys;
pub(crate) mod schema_file;
mod section;
mod stored;
pub(crate) mod text;
mod tree;
pub(crate) mod units;
mod variables;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use field_rules::time_zone;
pub use section::Section;
pub(crate) use stored::StoredSettings;
pub(crate) use variables::deciding_variables;

use self::tree::{SettingNode, SettingOrigin, SettingValue};
use crate::base::{Error, Result};

/// The name of the settings file in a topology's crate.
pub(crate) const DEFAULT_FILE: &str = "topology.toml";

/// A topology's settings.
pub struct Config {
    root: Section,
    /// The names of the sections that components have requested, whether or not the file has them.
    requested: Mutex<BTreeSet<String>>,
    /// Whether Kafka still has the repartition topic that a global dedup used in the first release.
    /// The command line sets this flag after it has asked the brokers. See
    /// `setup::toml_topology::retired`.
    pub(crate) has_retired_repartition: bool,
}

impl Config {
    /// Reads a file, and applies overrides of the form `section.key=value`.
    pub(crate) fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        Self::parse_at(&text::read(path)?, path, overrides)
    }

    /// Parses settings from TOML text, for example to test one component. Relative paths in the
    /// settings start at the current directory.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_at(text, Path::new(DEFAULT_FILE), &[])
    }

    /// Parses `text` as the content of the file `path`, and applies overrides. Relative paths in
    /// the settings start at the folder of `path`.
    pub(crate) fn parse_at(text: &str, path: &Path, overrides: &[String]) -> Result<Self> {
        let file: Arc<Path> = path.into();
        let mut root = tree::parse(text, &file)?;
        for setting in overrides {
            tree::set(&mut root, setting)?;
        }
        // The secrets must exist on this machine, so one that cannot be looked up is an error.
        let lacks_secrets = false;
        expand::expand_all(&mut root, "", &file, lacks_secrets)?;
        Self::new(file, root)
    }

    /// Returns the `name` in a settings file. Only the variables in the name need to be set.
    pub(crate) fn name_in(path: &Path) -> Result<String> {
        let tree = tree::parse(&text::read(path)?, path)?;
        let root = Section::root(path.into(), tree);
        let name = root.parse("name", |name| expand::expand(name, path))?;
        name.ok_or_else(|| {
            root.error("name", "is missing; pass the topology's name instead of this file")
        })
    }

    fn new(file: Arc<Path>, root: SettingNode) -> Result<Self> {
        let mut config = Self {
            root: Section::root(file, root),
            requested: Mutex::default(),
            has_retired_repartition: false,
        };
        config.root.rules = Arc::new(field_rules::read(&config)?);
        // Reading the field rules requested `[times]`. Forget that request if the section is
        // absent, so that a topology's own `[time]` or `[timer]` is not reported as a misspelling
        // of it.
        config.requested.lock().retain(|name| config.root.has(name));
        Ok(config)
    }

    /// Returns the top level of the file.
    pub fn root(&self) -> &Section {
        &self.root
    }

    /// Returns the section `[name]`. Fails if it is absent or repeated.
    pub fn section(&self, name: &str) -> Result<Section> {
        let missing = || self.root.error(name, format!("is missing; add a `[{name}]` section"));
        self.optional_section(name)?.ok_or_else(missing)
    }

    /// Returns the section `[name]`, or `None` if it is absent. Fails if it is repeated.
    pub fn optional_section(&self, name: &str) -> Result<Option<Section>> {
        let mut sections = self.sections(name)?;
        if sections.len() > 1 {
            return Err(self.root.error(name, "is repeated, but only one is allowed"));
        }
        Ok(sections.pop())
    }

    /// Returns every `[[name]]` section, or the single `[name]` section.
    pub fn sections(&self, name: &str) -> Result<Vec<Section>> {
        self.requested.lock().insert(name.to_owned());
        self.peek_sections(name)
    }

    /// Like [`Self::sections`], but does not record that the section was requested.
    fn peek_sections(&self, name: &str) -> Result<Vec<Section>> {
        let nodes = match self.root.node(name) {
            None => &[][..],
            Some(SettingNode { value: SettingValue::List(nodes), .. }) => nodes,
            Some(node) => std::slice::from_ref(node),
        };
        let section = |node: &SettingNode| match node.value {
            SettingValue::Table(_) => Ok(self.root.child(name, node.clone())),
            _ => Err(self.root.error(name, format!("must be a section; write `[{name}]`"))),
        };
        nodes.iter().map(section).collect()
    }

    pub(crate) fn path(&self) -> Arc<Path> {
        self.root.file()
    }

    /// Marks all sections as read. `topology listen` calls this, because the other sections of its
    /// file belong to another topology.
    pub(crate) fn ignore_unread_sections(&self) {
        self.requested.lock().extend(self.root.keys().map(str::to_owned));
    }

    /// Returns the sections that no component has requested. Fails if such a section looks like a
    /// misspelling of a section that was requested and is absent.
    pub(crate) fn unread_sections(&self) -> Result<Vec<String>> {
        let requested = self.requested.lock();
        let is_section = |key: &&str| {
            self.root.node(key).is_some_and(|node| matches!(node.value, SettingValue::Table(_)))
        };

        let absent = Vec::from_iter(requested.iter().filter(|name| !self.root.has(name)));

        let mut unread = Vec::new();
        for key in self.root.keys().filter(is_section).filter(|key| !requested.contains(*key)) {
            let similar = absent.iter().find(|name| strsim::damerau_levenshtein(key, name) <= 2);
            if let Some(similar) = similar {
                let why = format!("is not a known section; did you mean `{similar}`?");
                return Err(self.root.error(key, why));
            }
            unread.push(key.to_owned());
        }
        Ok(unread)
    }

    /// Returns a hash of the settings that affect the output. Secrets are left out, and so are the
    /// keys and sections in `IGNORED`, which are addresses and tuning.
    ///
    /// Names are compared at any depth, so a user's field that has such a name, as in
    /// `columns.token_count`, is left out too. Equal hashes therefore do not prove equal output.
    ///
    /// Ledgers store the hash, so the same settings must always have the same hash.
    pub(crate) fn fingerprint(&self) -> String {
        const IGNORED: [&str; 16] = [
            "headers",
            "brokers",
            "http",
            "registry",
            "kafka",
            "worker",
            "local",
            "dead_letters",
            "hosts",
            "username",
            "tls",
            "principal",
            "keytab",
            "properties",
            "roll_size",
            "roll_age",
        ];
        let mut text = String::new();
        let hashed_node = |key: &str, node: &SettingNode| match &node.value {
            _ if IGNORED.contains(&key) || is_secret(key) || key == "renamed_from" => None,
            // Renaming a job changes no output, so the original name is hashed.
            _ if self.root.node("name").is_some_and(|name| std::ptr::eq(name, node)) => {
                Some(self.root.node("renamed_from").unwrap_or(node).clone())
            }
            // A schema file's content is hashed, because each submitted version has it at another
            // path.
            SettingValue::Text(path)
                if stored::is_schema(key)
                    && let Ok(schema) = schema_file::read(&self.root.resolve(path)) =>
            {
                Some(SettingNode { value: SettingValue::Text(schema), origin: node.origin })
            }
            _ => Some(node.clone()),
        };
        self.root.as_node().write_canonical(&mut text, &hashed_node);
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
    }
}

/// Whether the value of a key with this name must never be shown.
pub(crate) fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace('-', "_");
    let words = [
        "password",
        "secret",
        "token",
        "credential",
        "jaas",
        "key.pem",
        "oauthbearer",
        "customer_key",
        "authorization",
        "cookie",
        "api_key",
        "apikey",
    ];
    words.iter().any(|word| key.contains(word))
}

/// Returns a settings error that begins with where the setting was written.
fn error_at(file: &Path, origin: SettingOrigin, message: impl std::fmt::Display) -> Error {
    Error::settings(match origin {
        SettingOrigin::Line(line) => format!("{}:{line}: {message}", file.display()),
        SettingOrigin::Override => format!("--set: {message}"),
        SettingOrigin::File => format!("{}: {message}", file.display()),
    })
}

#[test]
fn the_fingerprint_that_ledgers_store_is_stable() {
    let base = "name = 'a'\ndedup.key = ['id']\n[files]\nurl = 'file:///data'\nformat = 'avro'";
    let tuned = format!("kafka.topics = 'a'\nworker.memory = '1GiB'\n{base}\nroll_age = '1s'");
    let renamed = base.replace("name = 'a'", "name = 'b'\nrenamed_from = 'a'");
    let fingerprints =
        [base, &tuned, &renamed].map(|text| Config::parse(text).unwrap().fingerprint());
    assert_eq!(fingerprints, ["2536287677a4d194"; 3]);
}
