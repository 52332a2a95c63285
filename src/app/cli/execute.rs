//! Runs a command that needs the topology's definition: loads the settings, builds the topology,
//! starts the Tokio runtime, and calls the module that implements the command.
//!
//! `cli/mod.rs` calls `run` for every `TopologyCommand`, and for `listen`, which it turns into a
//! `Run`. With `--submitted`, the settings are those of a stored version, and the command fails if
//! the topology's data would be in other places than at `submit`. Only a command other than `run`
//! that has `--set` skips this check.

use std::path::PathBuf;

use super::arguments::{SettingsPath, TopologyCommand};
use super::ops::open_admin_context;
use super::run::WorkerOrigin;
use super::{deploy, ops, run, schema, terminal, validate};
use crate::api::RunMode;
use crate::app::deploy::host::{Host, SupervisorLink};
use crate::app::deploy::{Footprint, Version};
use crate::base::Result;
use crate::base::scheduler::{OutageSubject, Scheduler};
use crate::config::{Config, StoredSettings};
use crate::net::client_runtime::await_client_threads;
use crate::setup::toml_topology::retired;
use crate::setup::{MonitoringSettings, Setup};
use crate::topology::Topology;

/// Runs `command` on the topology that `define` builds. A supervised worker also reports the result
/// to its supervisor.
pub(super) fn run<L: SettingsPath>(
    command: &TopologyCommand<L>,
    define: impl Fn(&Config) -> Result<Topology>,
) -> Result<()> {
    let supervisor = match command {
        TopologyCommand::Run { supervisor: Some(path), .. } => Some(SupervisorLink::open(path)?),
        _ => None,
    };
    let result = load_and_run(command, define, supervisor.as_ref());
    if let Some(supervisor) = supervisor {
        supervisor.report_exit(result.as_ref().err());
    }
    result
}

fn load_and_run<L: SettingsPath>(
    command: &TopologyCommand<L>,
    define: impl Fn(&Config) -> Result<Topology>,
    supervisor: Option<&SupervisorLink>,
) -> Result<()> {
    let common = command.common();
    let mut path = common.settings.path().to_owned();
    let json = common.json;
    if matches!(command, TopologyCommand::Submit { .. }) {
        path = with_canonical_folder(path);
    }
    let path = &*path;
    let mut stored = StoredSettings::default();
    let mut version = None;
    let mut config = match command {
        TopologyCommand::Submit { submit, .. } => {
            let (settings, config) =
                StoredSettings::read(path, &common.set, submit.location.is_kubernetes())?;
            stored = settings;
            config
        }
        _ if common.submitted => {
            let Version { settings, base, .. } =
                version.insert(Version::read(&path.with_file_name(""))?);
            Config::load_stored(path, settings, base.as_deref(), &common.set)?
        }
        _ => Config::load(path, &common.set)?,
    };
    let is_worker = matches!(command, TopologyCommand::Run { .. });
    let worker_section = config.optional_section("worker")?.filter(|_| is_worker);
    let logs_json = worker_section.as_ref().map_or(Ok(false), MonitoringSettings::logs_json)?;
    let terminal = terminal::Terminal::start(logs_json);

    let mut setup = match command {
        TopologyCommand::Schema { .. } => Setup::without_schema_check(&config, &define)?,
        _ => Setup::new(&config, &define)?,
    };
    setup.options.writer_info.version = version.as_ref().map(|version| version.number);
    setup.options.is_supervised = common.submitted;
    setup.options.allows_orphans = version.as_ref().is_some_and(|version| version.allows_orphans);
    // A submitted version must use the storage that it was submitted with. The exception is a
    // command other than `run` with `--set`, where the user overrides settings on purpose, as for a
    // replay.
    if let Some(version) = &version
        && (is_worker || common.set.is_empty())
    {
        version.footprint.check_worker(&Footprint::of(&setup))?;
    }

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(setup.options.tuning.executors.clamp(2, 8))
        .thread_name("io")
        .enable_all()
        .build()?;
    // The topology was built without that repartition, so build it again.
    if runtime.block_on(has_retired_repartition(command, &setup))? {
        config.has_retired_repartition = true;
        setup.topology = Setup::new(&config, &define)?.topology;
    }

    // Some commands need more than one instance of the topology.
    let build_setup = || Setup::new(&config, &define);
    let name = setup.topology.shown_name().to_owned();
    let build_version_setup = |number| {
        let settings =
            Host::new().map_or(Ok(None), |host| host.settings(&name, number, &common.set))?;
        settings.map(|settings| Setup::new(&settings, &define)).transpose()
    };

    let result = runtime.block_on(async {
        match command {
            TopologyCommand::Local { input, out, ui, http, .. } => {
                run::local(
                    setup,
                    build_setup,
                    input,
                    out.clone(),
                    ui.then_some(*http),
                    &terminal,
                    json,
                )
                .await
            }
            TopologyCommand::Run { until_end, .. } => {
                let origin = match supervisor {
                    Some(supervisor) => WorkerOrigin::Supervised(supervisor),
                    None if common.submitted => WorkerOrigin::Pod,
                    None => WorkerOrigin::Settings(path),
                };
                run::on_servers(setup, build_setup, *until_end, origin, &terminal, json).await
            }
            TopologyCommand::Validate { offline, mermaid, workers, .. } => {
                validate::validate(&setup, build_setup, *offline, *workers).await.report(
                    &setup.topology,
                    *mermaid,
                    json,
                )
            }
            TopologyCommand::Schema { request, .. } => {
                schema::describe(|| Setup::without_schema_check(&config, &define), request, json)
                    .await
            }
            TopologyCommand::Produce { input, partitions, .. } => {
                run::produce(setup, input, *partitions, &terminal, json).await
            }
            TopologyCommand::Submit { submit, .. } => {
                deploy::submit(setup, build_setup, stored, path, submit, json).await
            }
            TopologyCommand::Audit { audit, .. } => {
                ops::audit(&open_admin_context(setup)?, audit, json).await
            }
            TopologyCommand::Trace { record, .. } => {
                ops::trace(&open_admin_context(setup)?, record, json).await
            }
            TopologyCommand::Replay { replay, .. } => {
                ops::replay(build_setup, build_version_setup, replay, &terminal, json).await
            }
            TopologyCommand::Seek { seek, .. } => {
                ops::seek(&open_admin_context(setup)?, seek, json).await
            }
            TopologyCommand::Adopt { adopt, .. } => {
                ops::adopt(&open_admin_context(setup)?, adopt, json).await
            }
            TopologyCommand::MarkRemoved { removal, .. } => {
                ops::mark_removed(&open_admin_context(setup)?, removal, json).await
            }
            TopologyCommand::DeadLetters { dead_letters, .. } => {
                ops::dead_letters(&open_admin_context(setup)?, dead_letters, json).await
            }
        }
    });
    // Shut down without waiting, so that a hung call to a server cannot keep the process alive.
    runtime.shutdown_background();
    await_client_threads();
    terminal.clear();
    result
}

/// Asks Kafka whether the topic of an old global dedup's repartition still exists; see
/// `toml_topology::retired`. Only commands that read the topology's stored data ask. A worker waits
/// out an outage, and other commands fail.
async fn has_retired_repartition<L: SettingsPath>(
    command: &TopologyCommand<L>,
    setup: &Setup,
) -> Result<bool> {
    use TopologyCommand::{Local, Produce, Run, Schema, Submit, Validate};
    let needs_no_stored_data = matches!(
        command,
        Local { .. } | Validate { .. } | Schema { .. } | Produce { .. } | Submit { .. }
    );
    if needs_no_stored_data || !retired::may_exist(&setup.topology) {
        return Ok(false);
    }
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    let context = setup.topology.context(RunMode::Servers, scheduler.clock());
    let kafka = setup.connect(
        0,
        &context,
        &scheduler,
        &crate::lake::sink::store_opener(&setup.topology),
    )?;
    let exists = || retired::exists(&setup.topology, &*kafka.source);
    match command {
        Run { .. } => {
            scheduler.retry_while_unavailable(OutageSubject::spout("kafka"), exists).await
        }
        _ => exists().await,
    }
}

/// Makes the file's folder canonical, so that relative paths in the settings resolve to the same
/// text whichever directory `submit` runs in.
fn with_canonical_folder(file: PathBuf) -> PathBuf {
    match (file.with_file_name(".").canonicalize(), file.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => file.clone(),
    }
}
