//! One submit, as it is stored beside its settings in `version.json`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

use super::Footprint;
use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::config::{DEFAULT_FILE, StoredSettings, text};
use crate::setup::{MonitoringSettings, Setup};

const FORMAT: u32 = 1;
const FILE: &str = "version.json";
const REPAIR: &str = "Restore it, or `kill` and submit again";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Version {
    format: u32,
    pub name: String,
    pub number: u64,
    pub by: String,
    pub at: String,
    /// The version that it repeats, if it is a rollback.
    pub rollback_to: Option<u64>,
    /// A digest of the program on a host, and the image on Kubernetes.
    pub program: String,
    pub settings: StoredSettings,
    /// The folder that relative paths are from, if not its own.
    pub base: Option<PathBuf>,
    pub footprint: Footprint,
    pub operations: MonitoringSettings,
    /// Why it must not run on two workers at once, not even during an update.
    pub one_worker: Option<String>,
    /// How many workers can get partitions, if they are balanced by load.
    slots: Option<u32>,
    /// The setting `worker.memory`.
    pub memory: u64,
    /// The setting `worker.state_memory`. The first release did not store it.
    pub state_memory: Option<u64>,
    pub pod: PodChoices,
    /// Whether it was submitted with `--allow-orphans`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_orphans: bool,
}

/// What flags have said about its Pods. An update keeps what it does not say anew.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodChoices {
    pub secret: Option<String>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
}

impl PodChoices {
    pub(super) fn or(self, old: &Self) -> Self {
        let old = old.clone();
        Self {
            secret: self.secret.or(old.secret),
            cpu: self.cpu.or(old.cpu),
            memory: self.memory.or(old.memory),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum VersionOutcome {
    /// It is on its way, or its submit was cut off.
    #[default]
    Unfinished,
    Ready,
    Failed(String),
}

/// Who runs this command, and on which host.
pub(crate) fn user() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{user}@{host}")
}

fn who_and_when() -> (String, String) {
    (user(), format!("{:.0}", jiff::Timestamp::now()))
}

/// The first two are as in a [`Version`].
pub(crate) fn check_workers(
    one_worker: Option<&str>,
    slots: Option<u32>,
    workers: u32,
) -> Result<()> {
    Err(Error::settings(match (one_worker, slots) {
        (Some(why), _) if workers > 1 => format!("{why}; run it with --workers 1"),
        (_, Some(slots)) if workers > slots => {
            format!("only {slots} of {workers} workers would get partitions; raise `kafka.slots`")
        }
        _ => return Ok(()),
    }))
}

impl Version {
    pub fn new(
        setup: &Setup,
        settings: StoredSettings,
        program: String,
        base: Option<PathBuf>,
        pod: PodChoices,
    ) -> Self {
        let (by, at) = who_and_when();
        Self {
            format: FORMAT,
            name: setup.topology.shown_name().to_owned(),
            number: 1,
            by,
            at,
            rollback_to: None,
            program,
            settings,
            base,
            footprint: Footprint::of(setup),
            operations: setup.monitoring.clone(),
            one_worker: setup.topology.needs_one_worker(),
            slots: setup.topology.slots(),
            memory: setup.options.memory as u64,
            state_memory: Some(setup.options.state_memory as u64),
            pod,
            allows_orphans: false,
        }
    }

    pub(super) fn again(&self) -> Self {
        let (by, at) = who_and_when();
        Self { by, at, rollback_to: Some(self.number), ..self.clone() }
    }

    pub fn check_workers(&self, workers: u32) -> Result<()> {
        check_workers(self.one_worker.as_deref(), self.slots, workers)
    }

    /// By name, the files that a worker starts from.
    pub(super) fn files(&self) -> Result<BTreeMap<String, String>> {
        let mut files = self.settings.schemas.clone();
        files.insert(DEFAULT_FILE.to_owned(), self.settings.toml.clone());
        files.insert(FILE.to_owned(), serde_json::to_string_pretty(self).map_err(Error::settings)?);
        Ok(files)
    }

    /// From the files of a version. `read` gives one by its name.
    pub(super) fn decode(read: impl FnOnce(&str) -> Result<String>) -> Result<Self> {
        decode(FILE, read(FILE)?.as_bytes(), FORMAT)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let version = Self::decode(|name| text::read(&folder.join(name)));
        version.map_err(|error| Error::fatal(format!("{}: {error}", folder.display())))
    }

    /// How it differs from an earlier one, as lines that begin with `-` or `+`.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let [old, new] = [old, self].map(Self::flat);
        let diff = TextDiff::from_lines(&old, &new);
        let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        changes.map(|change| format!("{} {}", change.tag(), change.value().trim_end())).collect()
    }

    /// Each setting on a line with its whole key.
    fn flat(&self) -> String {
        fn flatten(value: &toml::Value, path: &str, out: &mut String) {
            match value {
                toml::Value::Table(table) => table
                    .iter()
                    .for_each(|(key, value)| flatten(value, &format!("{path}.{key}"), out)),
                toml::Value::Array(items) if items.iter().any(toml::Value::is_table) => {
                    (1..).zip(items).for_each(|(number, item)| {
                        flatten(item, &format!("{path}[{number}]"), out)
                    });
                }
                value => *out += &format!("{} = {value}\n", path.trim_start_matches('.')),
            }
        }
        let mut out = format!("program {}\n", self.program);
        let PodChoices { secret, cpu, memory } = &self.pod;
        for (flag, value) in [("secret", secret), ("cpu", cpu), ("memory", memory)] {
            out.extend(value.iter().map(|value| format!("--{flag} {value}\n")));
        }
        flatten(&toml::Value::Table(self.settings.toml.parse().unwrap_or_default()), "", &mut out);
        for (name, schema) in &self.settings.schemas {
            out.extend(schema.lines().map(|line| format!("{name}: {line}\n")));
        }
        out
    }
}

impl VersionOutcome {
    /// `None` is that of a version which has none yet. The format of the version covers it.
    pub(super) fn decode(what: impl Display, json: Option<&[u8]>) -> Result<Self> {
        let damaged =
            |error: serde_json::Error| Unreadable::Damaged(error.to_string()).explain(what, REPAIR);
        json.map_or(Ok(Self::Unfinished), serde_json::from_slice).map_err(damaged)
    }
}

/// JSON with a `format`, of which `newest` is the last that this program knows.
pub(super) fn decode<T: DeserializeOwned>(
    what: impl Display,
    json: &[u8],
    newest: u32,
) -> Result<T> {
    versioned::decode(json, "format", newest).map_err(|why| why.explain(what, REPAIR))
}
