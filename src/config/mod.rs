//! Settings: a TOML file with variables and overrides, and errors that give the line and the fix.

mod expand;
mod field_rules;
pub(crate) mod keys;
mod section;
mod stored;
pub(crate) mod text;
mod tree;
pub(crate) mod units;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use field_rules::time_zone;
pub use section::Section;
pub(crate) use stored::StoredSettings;

use self::tree::{SettingNode, SettingOrigin, SettingValue};
use crate::base::{Error, Result};

/// Where a crate keeps its settings.
pub(crate) const DEFAULT_FILE: &str = "topology.toml";

/// A topology's settings.
pub struct Config {
    root: Section,
    /// The top-level keys that were asked for.
    asked: Mutex<BTreeSet<String>>,
    /// Set once Kafka has shown the topic through which format 1 sent the records of a global dedup.
    pub(crate) has_retired_repartition: bool,
}

impl Config {
    /// Reads a file, and applies overrides of the form `section.key=value`.
    pub(crate) fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        Self::parse_at(&text::read(path)?, path, overrides)
    }

    /// Settings from TOML, as for a test of one component. Paths are relative to the present folder.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_at(text, Path::new(DEFAULT_FILE), &[])
    }

    /// Paths in it are relative to the folder of `path`.
    pub(crate) fn parse_at(text: &str, path: &Path, overrides: &[String]) -> Result<Self> {
        let file: Arc<Path> = path.into();
        let mut root = tree::parse(text, &file)?;
        for setting in overrides {
            tree::set(&mut root, setting)?;
        }
        expand::expand_all(&mut root, "", &file, false)?;
        Self::new(file, root)
    }

    /// It needs no variable but those of the name.
    pub(crate) fn name_in(path: &Path) -> Result<String> {
        let root = Section::root(path.into(), tree::parse(&text::read(path)?, path)?);
        let name = root.parse("name", |name| expand::expand(name, path))?;
        name.ok_or_else(|| root.error("name", "is missing; give the topology's name instead"))
    }

    fn new(file: Arc<Path>, root: SettingNode) -> Result<Self> {
        let mut config = Self {
            root: Section::root(file, root),
            asked: Mutex::default(),
            has_retired_repartition: false,
        };
        config.root.rules = Arc::new(field_rules::read(&config)?);
        // A topology's own `[time]` or `[timer]` must not count as a slip for `[times]`.
        config.asked.lock().retain(|name| config.root.has(name));
        Ok(config)
    }

    /// The top level of the file.
    pub fn root(&self) -> &Section {
        &self.root
    }

    /// The section `[name]`, which must be there, and only once.
    pub fn section(&self, name: &str) -> Result<Section> {
        let missing = || self.root.error(name, format!("is missing; add a `[{name}]` section"));
        self.optional_section(name)?.ok_or_else(missing)
    }

    /// The section `[name]`, if it is there.
    pub fn optional_section(&self, name: &str) -> Result<Option<Section>> {
        let mut sections = self.sections(name)?;
        if sections.len() > 1 {
            return Err(self.root.error(name, "is repeated, but only one is allowed"));
        }
        Ok(sections.pop())
    }

    /// Each `[[name]]`, or the one `[name]`.
    pub fn sections(&self, name: &str) -> Result<Vec<Section>> {
        self.asked.lock().insert(name.to_owned());
        self.sections_unasked(name)
    }

    fn sections_unasked(&self, name: &str) -> Result<Vec<Section>> {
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

    /// Says that the other sections are another topology's.
    pub(crate) fn ignore_unread_sections(&self) {
        self.asked.lock().extend(self.root.keys().map(str::to_owned));
    }

    /// The sections that nobody has asked for. One that is a slip for another is an error.
    pub(crate) fn unread_sections(&self) -> Result<Vec<String>> {
        let asked = self.asked.lock();
        let is_section = |key: &&str| {
            self.root.node(key).is_some_and(|node| matches!(node.value, SettingValue::Table(_)))
        };
        let unread = self.root.keys().filter(is_section).filter(|key| !asked.contains(*key));
        let check = |key: &str| {
            let mut absent = asked.iter().filter(|known| self.root.node(known).is_none());
            match absent.find(|known| strsim::damerau_levenshtein(key, known) <= 2) {
                Some(near) => Err(self
                    .root
                    .error(key, format!("is not a known section; did you mean `{near}`?"))),
                None => Ok(key.to_owned()),
            }
        };
        unread.map(check).collect()
    }

    /// A digest of the settings that shape the output. Secrets and addresses have no part in it.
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
        let recast = |key: &str, node: &SettingNode| match &node.value {
            _ if IGNORED.contains(&key) || is_secret(key) || key == "renamed_from" => None,
            // A new name for the same job changes no output.
            _ if self.root.node("name").is_some_and(|name| std::ptr::eq(name, node)) => {
                Some(self.root.node("renamed_from").unwrap_or(node).clone())
            }
            // Each submitted version has a copy of it in another place.
            SettingValue::Text(path)
                if stored::is_schema(key)
                    && let Ok(schema) = text::read(&self.root.resolve(path)) =>
            {
                Some(SettingNode { value: SettingValue::Text(schema), origin: node.origin })
            }
            _ => Some(node.clone()),
        };
        self.root.whole().describe(&mut text, &recast);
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

fn located(file: &Path, origin: SettingOrigin, message: impl std::fmt::Display) -> Error {
    Error::settings(match origin {
        SettingOrigin::Line(line) => format!("{}:{line}: {message}", file.display()),
        SettingOrigin::Override => format!("--set: {message}"),
        SettingOrigin::File => format!("{}: {message}", file.display()),
    })
}

#[test]
fn the_fingerprint_that_ledgers_hold_stays_the_same() {
    let shaping = "name = 'a'\ndedup.key = ['id']\n[files]\nurl = 'file:///data'\nformat = 'avro'";
    let tuned = format!("kafka.topics = 'a'\nworker.memory = '1GiB'\n{shaping}\nroll_age = '1s'");
    let renamed = shaping.replace("name = 'a'", "name = 'b'\nrenamed_from = 'a'");
    let fingerprints =
        [shaping, &tuned, &renamed].map(|text| Config::parse(text).unwrap().fingerprint());
    assert_eq!(fingerprints, ["2536287677a4d194"; 3]);
}
