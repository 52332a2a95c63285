//! Turns a settings file into a topology and the options of its worker.
//!
//! The commands that need a topology, local mode and the test driver start from a [`Setup`].
//! `Setup::new` calls a function that defines the topology, which is either the user's or a
//! built-in one, and then reads the settings that every topology has.
//!
//! - [`toml_topology`] has the built-in topologies.
//! - [`keys`] declares the settings that every topology has, and lists all built-in sections.
//! - [`json_schema`] generates the JSON Schema of the settings.

pub(crate) mod json_schema;
pub(crate) mod keys;
pub(crate) mod toml_topology;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use crate::api::Context;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::config::{Config, Section, units};
use crate::connectors::http::caller::check_token;
use crate::connectors::kafka::topic_name;
use crate::engine::WorkerOptions;
use crate::spi::source::{ConnectContext, Connection};
use crate::stores::OpenStore;
use crate::stores::location::{disk_url, read_url};
use crate::topology::{NodeKind, SpoutId, Topology, check_name};
use crate::tracking::RejectLimit;

/// The environment variable with the default of `worker.state_dir`. The host supervisor and the
/// Kubernetes manifests set it.
pub(crate) const STATE_DIR_VARIABLE: &str = "RAINBAND_STATE_DIR";

/// A topology with everything that is needed to run it.
pub(crate) struct Setup {
    pub topology: Topology,
    pub options: WorkerOptions,
    pub monitoring: MonitoringSettings,
    /// `worker.token`, which lets clients of the web UI and of `tap` see the contents of records on
    /// an address other than loopback.
    pub token: Option<String>,
    /// `worker.storage`: the URL under which listeners and custom spouts store their offsets, state
    /// and dead letters.
    pub storage: String,
    pub sample: SampleInput,
}

/// The `[local]` section: the input of the commands that work on a sample.
#[derive(Default)]
pub(crate) struct SampleInput {
    pub files: Vec<PathBuf>,
    /// Whether each line is an envelope with a message's value and metadata, and not the value alone.
    pub has_envelopes: bool,
}

impl SampleInput {
    fn from_section(local: &Section) -> Result<Self> {
        local.allow_declared(keys::LOCAL_SECTION.tables)?;
        // A single string is one path, even if it contains a comma.
        let files = match local.path("input") {
            Ok(file) => Vec::from_iter(file),
            Err(_) => {
                let resolve = |path: &str| Ok::<_, String>(local.resolve(path));
                local.list("input", resolve)?.unwrap_or_default()
            }
        };
        Ok(Self { files, has_envelopes: local.flag("envelope")?.unwrap_or(false) })
    }
}

/// The keys of `[worker]` for monitoring and logs. `submit` stores them with each version, so the
/// field names must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MonitoringSettings {
    /// The address of the web UI, the health checks and the metrics.
    pub http: Option<SocketAddr>,
    pub logs_json: bool,
    /// The size in bytes at which the log of a topology on a host is rotated.
    pub log_size: u64,
}

impl Default for MonitoringSettings {
    fn default() -> Self {
        Self { http: None, logs_json: false, log_size: 10 << 20 }
    }
}

impl MonitoringSettings {
    fn from_section(worker: &Section) -> Result<Self> {
        Ok(Self {
            http: worker.parse("http", units::listen_address)?,
            logs_json: Self::logs_json(worker)?,
            log_size: worker.size("log_size")?.unwrap_or(Self::default().log_size),
        })
    }

    /// Whether `worker.log` is `json`.
    pub fn logs_json(worker: &Section) -> Result<bool> {
        Ok(worker.choice("log", &[("text", false), ("json", true)])?.unwrap_or(false))
    }
}

impl Setup {
    /// Builds the topology with `define`, and reads the settings that every topology has.
    pub fn new(config: &Config, define: impl FnOnce(&Config) -> Result<Topology>) -> Result<Self> {
        let setup = Self::without_schema_check(config, define)?;
        let schema_error = setup.topology.nodes.iter().find_map(|node| match &node.kind {
            NodeKind::TwoPhaseSink(sink) => sink.flaw.clone(),
            _ => None,
        });
        schema_error.map_or(Ok(setup), Err)
    }

    /// Like [`Self::new`], but accepts a file sink whose `schema` is missing or unusable. The command
    /// `schema` needs that, because its job is to propose a schema.
    pub fn without_schema_check(
        config: &Config,
        define: impl FnOnce(&Config) -> Result<Topology>,
    ) -> Result<Self> {
        let mut setup = Self {
            topology: define_and_name(config, define)?,
            options: WorkerOptions::default(),
            monitoring: MonitoringSettings::default(),
            token: None,
            storage: disk_url(config.root(), "worker", "storage")?,
            sample: SampleInput::default(),
        };
        setup.options.writer_info.settings = config.fingerprint();

        setup.options.state_dir = default_state_dir();
        if let Some(worker) = config.optional_section("worker")? {
            setup.apply_worker_section(&worker)?;
        }
        if let Some(state_dir) = &mut setup.options.state_dir {
            state_dir.push(&setup.topology.name);
        }
        if let Some(dead_letters) = config.optional_section("dead_letters")? {
            setup.apply_dead_letters_section(&dead_letters)?;
        }
        setup.check_internal_topics(config)?;
        if let Some(local) = config.optional_section("local")? {
            setup.sample = SampleInput::from_section(&local)?;
        }

        for section in config.unread_sections()? {
            tracing::warn!(
                "{}: this topology does not read `[{section}]`",
                config.path().display()
            );
        }
        Ok(setup)
    }

    fn apply_worker_section(&mut self, worker: &Section) -> Result<()> {
        worker.allow_declared(keys::WORKER_SECTION.tables)?;
        self.monitoring = MonitoringSettings::from_section(worker)?;
        self.token = worker.text("token")?.map(|token| token.trim().to_owned());
        if let Some(token) = &self.token {
            check_token(token).map_err(|why| worker.error("token", why))?;
        }
        if let Some(url) = read_url(worker, "storage")? {
            self.storage = url;
        }

        let options = &mut self.options;
        if let Some(bytes) = memory_setting(worker, "memory", 16)? {
            options.memory = bytes;
        }
        if let Some(bytes) = memory_setting(worker, "state_memory", 1)? {
            options.state_memory = bytes;
        }
        if let Some(path) = worker.path("state_dir")? {
            options.state_dir = Some(path);
        }
        if let Some(timeout) = worker.duration("message_timeout")? {
            options.message_timeout = timeout;
        }
        if let Some(bytes) = worker.size("max_message_size")? {
            options.max_message_size = bytes as usize;
        }
        options.max_rate = worker.number("max_rate", 1..=1_000_000_000)?;
        options.priority = worker.list("priority", units::pattern)?.unwrap_or_default();
        if let Some(retries) = worker.number("max_retries", 0..=1_000_000_000)? {
            options.max_retries = retries as u32;
        }
        Ok(())
    }

    fn apply_dead_letters_section(&mut self, section: &Section) -> Result<()> {
        section.allow_declared(keys::DEAD_LETTERS_SECTION.tables)?;
        let burst = section.number("burst", 0..=1_000_000_000)?.unwrap_or(100);
        let share = section.parse("max_share", units::share)?;
        self.options.reject_limit = share.map(|share| RejectLimit { share, burst });
        self.options.dead_letter_topic = section.parse("topic", topic_name)?;
        Ok(())
    }

    /// Fails if a spout would read the dead-letter topic, or if the name of a changelog topic would be
    /// too long for Kafka.
    fn check_internal_topics(&self, config: &Config) -> Result<()> {
        for (spout, (_, spec)) in self.topology.spouts.iter().enumerate() {
            let needs = self.options.needs(&self.topology, spout);
            let topics = spec.connector.topics();
            if topics.contains(&needs.dead_letter_topic) {
                return Err(Error::settings(format!(
                    "{}: the topology would read its own dead letters; set another `dead_letters.topic`",
                    config.path().display()
                )));
            }
            for topic in topics {
                if needs.changelog_topics(topic).iter().any(|name| topic_name(name).is_err()) {
                    let why = format!(
                        "makes the name of the changelog of `{topic}` too long; shorten it"
                    );
                    return Err(config.root().error("name", why));
                }
            }
        }
        Ok(())
    }

    /// Creates the clients of a spout. `open` is called only if the spout needs `worker.storage`.
    pub fn connect(
        &self,
        spout: SpoutId,
        context: &Context,
        scheduler: &Scheduler,
        open: &OpenStore,
    ) -> Result<Connection> {
        let (node, spec) = &self.topology.spouts[spout];
        let open = open.clone();
        let url = self.storage.clone();
        let scheduler = scheduler.clone();
        let host = ConnectContext {
            context: context.for_task(self.topology.task_identity(*node)),
            storage: Box::new(move || open(&url)),
            spawn: Arc::new(move |task| scheduler.spawn(task).boxed()),
            until_end: self.options.until_end,
        };
        spec.connector.connect(self.options.needs(&self.topology, spout), host)
    }
}

/// Builds the topology, and applies the settings `name` and `renamed_from` to it.
fn define_and_name(
    config: &Config,
    define: impl FnOnce(&Config) -> Result<Topology>,
) -> Result<Topology> {
    let parse_name =
        |name: &str| check_name(name).map(|()| name.to_owned()).map_err(|why| format!("the {why}"));
    let name = config.root().parse("name", parse_name)?;
    let original_name = config.root().parse("renamed_from", parse_name)?;

    let mut topology = define(config)?;
    topology.rules = config.root().rules.clone();
    if let Some(name) = name {
        topology.rename(name);
    }
    // A renamed job runs under its original name, so that it finds what it has stored. The new name
    // is the one that is shown.
    if let Some(original_name) = original_name {
        topology.new_name = Some(topology.name.clone());
        topology.rename(original_name);
    }
    Ok(topology)
}

/// Reads a size in bytes, which must be at least `min_mib` MiB.
fn memory_setting(worker: &Section, key: &str, min_mib: u64) -> Result<Option<usize>> {
    match worker.size(key)? {
        Some(bytes) if bytes < min_mib << 20 => {
            Err(worker.error(key, format!("is too small; set it to {min_mib}MiB or more")))
        }
        size => Ok(size.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX))),
    }
}

/// Returns the default of `worker.state_dir`, or `None` if the process has no writable home folder,
/// as in many containers. The worker then uses a temporary folder.
fn default_state_dir() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("HOME").filter(|home| access(home, Access::WRITE_OK).is_ok());
    let cache = variable("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    variable(STATE_DIR_VARIABLE).or(cache.map(|cache| cache.join("rainband")))
}
