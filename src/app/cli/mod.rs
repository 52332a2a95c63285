//! The commands of `topology`, and of any program made with [`main`].

mod arguments;
mod call;
mod completions;
mod deploy;
mod drawing;
mod forward;
#[cfg(test)]
mod manual;
mod new;
pub(crate) mod ops;
mod overview;
mod report;
mod run;
mod schema;
mod signals;
mod terminal;
mod validate;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, ProgramCommand, SettingsPath, ToolCommand, TopologyCommand};
use self::ops::open_admin_context;
use crate::api::RunMode;
use crate::app::deploy::host::{Host, SupervisorLink};
use crate::app::deploy::{Footprint, Version};
use crate::base::Result;
use crate::base::scheduler::Scheduler;
use crate::config::{Config, StoredSettings};
use crate::net::client_runtime::await_client_threads;
use crate::setup::toml_topology::retired;
use crate::setup::{MonitoringSettings, Setup};
use crate::topology::Topology;

/// Gives a program the commands of `topology`, from `local` to `submit`, for its own topology. Its
/// settings come from `--config FILE`, by default `topology.toml`.
pub fn main(define: impl Fn(&Config) -> Result<Topology>) -> ExitCode {
    match Arguments::<ProgramCommand>::parse().command {
        ProgramCommand::OnTopology(command) => execute(&command, define),
        ProgramCommand::Watch(watch) => conclude(watch.run(), watch.is_json()),
        ProgramCommand::Call(call) => conclude(call.run(), call.json),
        ProgramCommand::Deploy(operation) => {
            conclude(deploy::run_command(&operation), operation.is_json())
        }
    }
}

/// The same as [`main`], with another default for `--config`.
pub fn main_with_settings(
    path: &'static str,
    define: impl Fn(&Config) -> Result<Topology>,
) -> ExitCode {
    arguments::DEFAULT_SETTINGS_PATH.get_or_init(|| path);
    main(define)
}

/// The `topology` program, which runs TOML files, and hands crates and binaries their commands.
#[doc(hidden)]
pub fn topology_main() -> ExitCode {
    match Arguments::<ToolCommand>::parse().command {
        ToolCommand::Completions(completions) => conclude(completions.print(), false),
        ToolCommand::New(arguments) => conclude(new::create(&arguments), arguments.json),
        ToolCommand::Deploy(operation) => {
            conclude(deploy::run_command(&operation), operation.is_json())
        }
        ToolCommand::Watch(watch) => conclude(watch.run(), watch.is_json()),
        ToolCommand::Call(call) => conclude(call.run(), call.json),
        ToolCommand::Listen { common, until_end } => {
            let define = |config: &Config| {
                crate::setup::toml_topology::listen(config)
                    .inspect(|_| config.ignore_unread_sections())
            };
            execute(&TopologyCommand::Run { common, until_end, supervisor: None }, define)
        }
        ToolCommand::OnTopology(command) => match forward::exec_unless_toml(&command) {
            Ok(()) => execute(&command, crate::setup::toml_topology::ingest),
            failed => conclude(failed, command.common().json),
        },
    }
}

fn execute<L: SettingsPath>(
    command: &TopologyCommand<L>,
    define: impl Fn(&Config) -> Result<Topology>,
) -> ExitCode {
    let supervisor = match command {
        TopologyCommand::Run { supervisor: Some(path), .. } => SupervisorLink::open(path).map(Some),
        _ => Ok(None),
    };
    let result = supervisor.and_then(|supervisor| {
        let result = load_and_perform(command, define, supervisor.as_ref());
        supervisor.into_iter().for_each(|supervisor| supervisor.report_exit(result.as_ref().err()));
        result
    });
    conclude(result, command.common().json)
}

fn load_and_perform<L: SettingsPath>(
    command: &TopologyCommand<L>,
    define: impl Fn(&Config) -> Result<Topology>,
    supervisor: Option<&SupervisorLink>,
) -> Result<()> {
    let common = command.common();
    let mut path = common.settings.path().to_owned();
    let json = common.json;
    if matches!(command, TopologyCommand::Submit { .. }) {
        path = in_real_folder(path);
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
    let worker = config
        .optional_section("worker")?
        .filter(|_| matches!(command, TopologyCommand::Run { .. }));
    let terminal = terminal::Terminal::start(
        worker.as_ref().map_or(Ok(false), MonitoringSettings::logs_json)?,
    );
    let mut setup = match command {
        TopologyCommand::Schema { .. } => Setup::without_schema_check(&config, &define)?,
        _ => Setup::new(&config, &define)?,
    };
    setup.options.writer_info.version = version.as_ref().map(|version| version.number);
    setup.options.is_supervised = common.submitted;
    setup.options.allows_orphans = version.as_ref().is_some_and(|version| version.allows_orphans);
    // A person may change settings on purpose, as for a replay.
    version
        .iter()
        .filter(|_| matches!(command, TopologyCommand::Run { .. }) || common.set.is_empty())
        .try_for_each(|version| version.footprint.check_worker(&Footprint::of(&setup)))?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(setup.options.tuning.executors.clamp(2, 8))
        .thread_name("io")
        .enable_all()
        .build()?;
    if runtime.block_on(has_retired_repartition(command, &setup))? {
        config.has_retired_repartition = true;
        setup.topology = Setup::new(&config, &define)?.topology;
    }
    let build_setup = || Setup::new(&config, &define);
    let name = setup.topology.shown_name().to_owned();
    let as_version = |number| {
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
                run::on_servers(setup, build_setup, *until_end, supervisor, &terminal, json).await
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
                deploy::submit(setup, build_setup, (stored, path), submit, json).await
            }
            TopologyCommand::Audit { audit, .. } => {
                ops::audit(&open_admin_context(setup)?, audit, json).await
            }
            TopologyCommand::Trace { record, .. } => {
                ops::trace(&open_admin_context(setup)?, record, json).await
            }
            TopologyCommand::Replay { replay, .. } => {
                ops::replay(build_setup, as_version, replay, &terminal, json).await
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
    // A call to a server that hangs must not keep the process alive.
    runtime.shutdown_background();
    await_client_threads();
    terminal.clear();
    result
}

/// Only commands that read what the topology has stored ask Kafka for this, and only a worker waits.
async fn has_retired_repartition<L: SettingsPath>(
    command: &TopologyCommand<L>,
    setup: &Setup,
) -> Result<bool> {
    use TopologyCommand::{Local, Produce, Run, Schema, Submit, Validate};
    let is_unconcerned = matches!(
        command,
        Local { .. } | Validate { .. } | Schema { .. } | Produce { .. } | Submit { .. }
    );
    if is_unconcerned || !retired::may_exist(&setup.topology) {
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
        Run { .. } => scheduler.retry_while_unavailable("the spout `kafka`", exists).await,
        _ => exists().await,
    }
}

/// So that relative paths in the settings have one spelling, from wherever they are submitted.
fn in_real_folder(file: PathBuf) -> PathBuf {
    let folder = file.with_file_name(".").canonicalize();
    folder.ok().zip(file.file_name()).map_or(file.clone(), |(folder, name)| folder.join(name))
}

fn conclude(result: Result<()>, json: bool) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    report::failure(&error, json);
    ExitCode::from(if error.is_in_settings() { 2 } else { 1 })
}
