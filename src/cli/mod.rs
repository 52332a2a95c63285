//! The commands of `topology`, and of any program made with [`main`].

mod arguments;
mod drawing;
mod forward;
mod new;
mod report;
mod run;
mod terminal;
mod validate;

use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command, Locate, Own, Tool};
use crate::component::Result;
use crate::config::Config;
use crate::setup::Setup;
use crate::topology::Topology;

/// Gives a program the commands `local`, `run`, `validate` and `produce` for a topology. Its
/// settings come from `--config FILE`, by default `topology.toml`.
pub fn main(define: impl FnOnce(&Config) -> Result<Topology>) -> ExitCode {
    execute(&Arguments::<Own>::parse().command, define)
}

/// The `topology` program, which runs TOML files, and hands crates and binaries their commands.
#[doc(hidden)]
pub fn topology_main() -> ExitCode {
    match Arguments::<Tool>::parse().command {
        Tool::New(arguments) => conclude(new::create(&arguments), arguments.json),
        Tool::For(command) => match forward::unless_toml(&command) {
            Ok(()) => execute(&command, crate::ingest),
            failed => conclude(failed, command.common().json),
        },
    }
}

fn execute<L: Locate>(
    command: &Command<L>,
    define: impl FnOnce(&Config) -> Result<Topology>,
) -> ExitCode {
    let terminal = terminal::Terminal::start();
    let common = command.common();
    let json = common.json;
    let work = || {
        let setup = Setup::new(&Config::load(common.settings.path(), &common.set)?, define)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(setup.options.tuning.executors.clamp(2, 8))
            .thread_name("io")
            .enable_all()
            .build()?;
        let result = runtime.block_on(async {
            match command {
                Command::Local { input, out, .. } => {
                    run::local(setup, input, out.clone(), &terminal, json).await
                }
                Command::Run { until_end, .. } => {
                    run::on_servers(setup, *until_end, &terminal, json).await
                }
                Command::Validate { offline, mermaid, .. } => {
                    validate::validate(setup, *offline, *mermaid, json).await
                }
                Command::Produce { input, partitions, .. } => {
                    run::produce(setup, input, *partitions, &terminal, json).await
                }
            }
        });
        // A call to a server that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    };
    let result = work();
    terminal.clear();
    conclude(result, json)
}

fn conclude(result: Result<()>, json: bool) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    report::failure(&error, json);
    ExitCode::from(if error.is_in_settings() { 2 } else { 1 })
}
