//! From a settings file to a topology and the options of its worker.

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

use crate::connectors::kafka::topic_name;
use crate::engine::WorkerOptions;
use crate::net::http_client::read_token;
use crate::spi::source::{ConnectContext, Connection};
use crate::stores::OpenStore;
use crate::stores::location::{disk_url, read_url};
use crate::topology::{NodeKind, SpoutId, Topology, check_name};
use crate::tracking::RejectLimit;

/// The default of `worker.state_dir`, which a supervisor or a Pod sets.
pub(crate) const STATE_DIR_VARIABLE: &str = "RAINBAND_STATE_DIR";

pub(crate) struct Setup {
    pub topology: Topology,
    pub options: WorkerOptions,
    pub monitoring: MonitoringSettings,
    /// Lets the page and taps show payloads beyond loopback.
    pub token: Option<String>,
    /// The URL under which spouts of the user's own keep positions, state and dead letters.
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

/// The settings for those who watch a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MonitoringSettings {
    pub http: Option<SocketAddr>,
    pub logs_json: bool,
    /// When the log of a topology on a host is rotated.
    pub log_size: u64,
}

impl Default for MonitoringSettings {
    fn default() -> Self {
        Self { http: None, logs_json: false, log_size: 10 << 20 }
    }
}

impl MonitoringSettings {
    fn read(worker: &Section) -> Result<Self> {
        Ok(Self {
            http: worker.parse("http", units::listen_address)?,
            logs_json: Self::logs_json(worker)?,
            log_size: worker.size("log_size")?.unwrap_or(Self::default().log_size),
        })
    }

    pub fn logs_json(worker: &Section) -> Result<bool> {
        Ok(worker.choice("log", &[("text", false), ("json", true)])?.unwrap_or(false))
    }
}

impl Setup {
    pub fn new(config: &Config, define: impl FnOnce(&Config) -> Result<Topology>) -> Result<Self> {
        let setup = Self::without_schema_check(config, define)?;
        let flaw = setup.topology.nodes.iter().find_map(|node| match &node.kind {
            NodeKind::TwoPhaseSink(sink) => sink.flaw.clone(),
            _ => None,
        });
        flaw.map_or(Ok(setup), Err)
    }

    /// Its file sinks may still lack their schemas.
    pub fn without_schema_check(
        config: &Config,
        define: impl FnOnce(&Config) -> Result<Topology>,
    ) -> Result<Self> {
        let path = config.path();
        let checked = |name: &str| {
            check_name(name).map(|()| name.to_owned()).map_err(|why| format!("the {why}"))
        };
        let name = config.root().parse("name", checked)?;
        let earlier_name = config.root().parse("renamed_from", checked)?;
        let mut topology = define(config)?;
        topology.rules = config.root().rules.clone();
        name.into_iter().for_each(|name| topology.rename(name));
        if let Some(earlier_name) = earlier_name {
            topology.new_name = Some(topology.name.clone());
            topology.rename(earlier_name);
        }
        let mut options = WorkerOptions::default();
        options.writer_info.settings = config.fingerprint();
        let mut operations = MonitoringSettings::default();
        let mut token = None;
        options.state_dir = default_state_dir();
        let mut storage = disk_url(config.root(), "worker", "storage")?;
        if let Some(worker) = config.optional_section("worker")? {
            worker.allow_declared(keys::WORKER_SECTION.tables)?;
            operations = MonitoringSettings::read(&worker)?;
            token = read_token(&worker)?;
            storage = read_url(&worker, "storage")?.unwrap_or(storage);
            options.memory = read_memory(&worker, "memory", 16)?.unwrap_or(options.memory);
            options.state_memory =
                read_memory(&worker, "state_memory", 1)?.unwrap_or(options.state_memory);
            options.state_dir = worker.path("state_dir")?.or(options.state_dir);
            options.message_timeout =
                worker.duration("message_timeout")?.unwrap_or(options.message_timeout);
            let largest = worker.size("max_message_size")?;
            options.max_message_size =
                largest.map_or(options.max_message_size, |size| size as usize);
            options.max_rate = worker.number("max_rate", 1..=1_000_000_000)?;
            options.priority = worker.list("priority", units::pattern)?.unwrap_or_default();
            let retries = worker.number("max_retries", 0..=1_000_000_000)?;
            options.max_retries = retries.map_or(options.max_retries, |retries| retries as u32);
        }
        options.state_dir = options.state_dir.map(|directory| directory.join(&topology.name));
        if let Some(letters) = config.optional_section("dead_letters")? {
            letters.allow_declared(keys::DEAD_LETTERS_SECTION.tables)?;
            let burst = letters.number("burst", 0..=1_000_000_000)?.unwrap_or(100);
            let share = letters.parse("max_share", units::share)?;
            options.reject_limit = share.map(|share| RejectLimit { share, burst });
            options.dead_letter_topic = letters.parse("topic", topic_name)?;
        }
        for (spout, (_, spec)) in topology.spouts.iter().enumerate() {
            let needs = options.needs(&topology, spout);
            let topics = spec.connector.topics();
            if topics.contains(&needs.dead_letter_topic) {
                return Err(Error::settings(format!(
                    "{}: the topology would read its own dead letters; set another `dead_letters.topic`",
                    path.display()
                )));
            }
            let is_too_long = |topic: &&String| {
                needs.changelog_topics(topic).iter().any(|name| topic_name(name).is_err())
            };
            if let Some(topic) = topics.iter().find(is_too_long) {
                let why =
                    format!("makes the name of the changelog of `{topic}` too long; shorten it");
                return Err(config.root().error("name", why));
            }
        }
        let mut sample = SampleInput::default();
        if let Some(local) = config.optional_section("local")? {
            local.allow_declared(keys::LOCAL_SECTION.tables)?;
            let files = match local.path("input") {
                Ok(file) => file.into_iter().collect(),
                Err(_) => local
                    .list("input", |path| Ok::<_, String>(local.resolve(path)))?
                    .unwrap_or_default(),
            };
            sample = SampleInput { files, has_envelopes: local.flag("envelope")?.unwrap_or(false) };
        }
        for section in config.unread_sections()? {
            tracing::warn!("{}: this topology does not read `[{section}]`", path.display());
        }
        Ok(Self { topology, options, monitoring: operations, token, storage, sample })
    }

    /// Makes a spout's clients. `open` is used only by one that needs storage.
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

fn read_memory(worker: &Section, key: &str, least_mib: u64) -> Result<Option<usize>> {
    match worker.size(key)? {
        Some(bytes) if bytes < least_mib << 20 => {
            Err(worker.error(key, format!("is too small; give it {least_mib}MiB or more")))
        }
        size => Ok(size.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX))),
    }
}

/// `None` for a process that may not write to a home folder, as in many containers. It then uses a
/// temporary one.
fn default_state_dir() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("HOME").filter(|home| access(home, Access::WRITE_OK).is_ok());
    let cache = variable("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    variable(STATE_DIR_VARIABLE).or(cache.map(|cache| cache.join("rainband")))
}
