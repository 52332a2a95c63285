//! A version of a submitted topology. Each `submit` or `rollback` creates one.
//! `DeploymentChange::submit` gives it its number, and once stored it never changes.
//!
//! A platform stores it as `version.json` next to its settings, and records a `VersionOutcome` once
//! the rollout has ended. Workers read their version at startup, and `history` compares versions.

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
const REPAIR_ADVICE: &str = "Restore it, or `kill` and submit again";

/// Everything needed to start a topology's workers, except the program itself and the environment
/// variables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Version {
    format: u32,
    pub name: String,
    pub number: u64,
    /// Who submitted the version, as `user@host`.
    pub by: String,
    /// When the version was submitted.
    pub at: String,
    /// For a rollback, the number of the version that this is a copy of.
    pub rollback_to: Option<u64>,
    /// On a host, the digest of the program. On Kubernetes, the image.
    pub program: String,
    pub settings: StoredSettings,
    /// The folder that relative paths in the settings start from. `None` means the folder of the
    /// stored settings.
    pub base: Option<PathBuf>,
    pub footprint: Footprint,
    #[serde(rename = "operations")]
    pub monitoring: MonitoringSettings,
    /// If set, why the topology must never run on two workers at once, not even during an update.
    pub one_worker: Option<String>,
    /// If partitions are balanced by load, the maximum number of workers that can get partitions.
    slots: Option<u32>,
    /// The setting `worker.memory`.
    pub memory: u64,
    /// The setting `worker.state_memory`. Versions stored by the first release lack it.
    pub state_memory: Option<u64>,
    pub pod: PodChoices,
    /// Whether the version was submitted with `--allow-orphans`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_orphans: bool,
}

/// The values of `--secret`, `--cpu` and `--memory`. An update inherits those that it does not set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodChoices {
    pub secret: Option<String>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
}

impl PodChoices {
    /// Fills each unset value from `old`.
    pub(super) fn or(self, old: &Self) -> Self {
        let old = old.clone();
        Self {
            secret: self.secret.or(old.secret),
            cpu: self.cpu.or(old.cpu),
            memory: self.memory.or(old.memory),
        }
    }
}

/// How the rollout of a version ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum VersionOutcome {
    /// The rollout is in progress, or its `submit` was interrupted.
    #[default]
    Unfinished,
    Ready,
    Failed(String),
}

/// Returns who is running this command, as `user@host`.
pub(crate) fn user() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{user}@{host}")
}

/// Returns the current time in RFC 3339, to the second.
fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// Fails if the topology cannot use `workers` workers. `one_worker` and `slots` are the fields of
/// [`Version`] with those names.
pub(crate) fn check_workers(
    one_worker: Option<&str>,
    slots: Option<u32>,
    workers: u32,
) -> Result<()> {
    match (one_worker, slots) {
        (Some(why), _) if workers > 1 => {
            Err(Error::settings(format!("{why}; run it with --workers 1")))
        }
        (_, Some(slots)) if workers > slots => Err(Error::settings(format!(
            "only {slots} of {workers} workers would get partitions; raise `kafka.slots`"
        ))),
        _ => Ok(()),
    }
}

impl Version {
    pub fn new(
        setup: &Setup,
        settings: StoredSettings,
        program: String,
        base: Option<PathBuf>,
        pod: PodChoices,
    ) -> Self {
        Self {
            format: FORMAT,
            name: setup.topology.shown_name().to_owned(),
            number: 1,
            by: user(),
            at: now(),
            rollback_to: None,
            program,
            settings,
            base,
            footprint: Footprint::of(setup),
            monitoring: setup.monitoring.clone(),
            one_worker: setup.topology.needs_one_worker(),
            slots: setup.topology.slots(),
            memory: setup.options.memory as u64,
            state_memory: Some(setup.options.state_memory as u64),
            pod,
            allows_orphans: false,
        }
    }

    /// Returns a copy to submit as a rollback to this version.
    pub(super) fn as_rollback(&self) -> Self {
        Self { by: user(), at: now(), rollback_to: Some(self.number), ..self.clone() }
    }

    pub fn check_workers(&self, workers: u32) -> Result<()> {
        check_workers(self.one_worker.as_deref(), self.slots, workers)
    }

    /// Returns the name and content of each file that a worker starts from.
    pub(super) fn files(&self) -> Result<BTreeMap<String, String>> {
        let mut files = self.settings.schemas.clone();
        files.insert(DEFAULT_FILE.to_owned(), self.settings.toml.clone());
        files.insert(FILE.to_owned(), serde_json::to_string_pretty(self).map_err(Error::settings)?);
        Ok(files)
    }

    /// Decodes a version from its stored files. `read` returns the content of a file, given its
    /// name.
    pub(super) fn decode(read: impl FnOnce(&str) -> Result<String>) -> Result<Self> {
        decode(FILE, read(FILE)?.as_bytes(), FORMAT)
    }

    /// Reads the version stored in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let version = Self::decode(|name| text::read(&folder.join(name)));
        version.map_err(|error| Error::fatal(format!("{}: {error}", folder.display())))
    }

    /// Returns the differences from `old`, as lines that begin with `-` or `+`.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let old = old.to_diff_text();
        let new = self.to_diff_text();
        let diff = TextDiff::from_lines(&old, &new);
        let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        changes.map(|change| format!("{} {}", change.tag(), change.value().trim_end())).collect()
    }

    /// Lists the program, the Pod flags, the settings and the schemas. Each setting is one line
    /// with its full key, so a line of a diff can be read alone.
    fn to_diff_text(&self) -> String {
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
    /// Decodes a stored outcome. `json` is `None` if none is stored yet. An outcome has no format
    /// number, because its version's number covers it.
    pub(super) fn decode(what: impl Display, json: Option<&[u8]>) -> Result<Self> {
        let damaged = |error: serde_json::Error| {
            Unreadable::Damaged(error.to_string()).explain(what, REPAIR_ADVICE)
        };
        json.map_or(Ok(Self::Unfinished), serde_json::from_slice).map_err(damaged)
    }
}

/// Decodes JSON that has a `format` field. `newest` is the highest format that this program can
/// read.
pub(super) fn decode<T: DeserializeOwned>(
    what: impl Display,
    json: &[u8],
    newest: u32,
) -> Result<T> {
    versioned::decode(json, "format", newest).map_err(|why| why.explain(what, REPAIR_ADVICE))
}
