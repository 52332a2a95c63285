//! The command line of `topology`, and of any program built with [`main`].
//!
//! This file has the entry points, which parse the arguments and turn the result into an exit
//! status.
//!
//! - `arguments`: the command tree and its help text.
//! - `execute`: loads the settings and the topology, and dispatches the commands that need them.
//! - `forward`: passes a command on to the topology's own program. `forward_variables`: which of
//!   its workers' variables the command gets.
//! - `worker_process`: reads a running worker's arguments and variables, for `--like-worker`.
//! - `run` (`local`, `run`, `produce`), `validate`, `schema`, `new`, `call`, `completions`.
//! - `ops`: `audit`, `trace`, `replay`, `seek`, `adopt`, `mark-removed`, `dead-letters`.
//! - `deploy`: `submit` and the other changes. `overview`: `list`, `status`, `history`.
//! - `watch`: `ui`, `top`, `tap`.
//! - `report`, `terminal`, `drawing`, `signals`: output, logging and signal handling.
//! - `manual`: tests that check the manual and generate its reference pages.

mod arguments;
mod call;
mod completions;
mod deploy;
mod drawing;
mod execute;
mod forward;
mod forward_variables;
#[cfg(test)]
mod manual;
mod new;
pub(crate) mod ops;
mod overview;
mod report;
mod routes;
mod run;
mod schema;
mod signals;
mod terminal;
mod validate;
mod watch;
mod worker_process;

use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, ProgramCommand, ToolCommand, TopologyCommand};
use crate::base::Result;
use crate::config::Config;
use crate::topology::Topology;

/// Runs the command line of `topology` (`local`, `run`, `submit` and the rest) on the topology that
/// `define` builds. The settings come from `--config FILE`, by default `topology.toml`.
pub fn main(define: impl Fn(&Config) -> Result<Topology>) -> ExitCode {
    match Arguments::<ProgramCommand>::parse().command {
        ProgramCommand::OnTopology(command) => {
            let result =
                forward::exec_for_flags(&command).and_then(|()| execute::run(&command, define));
            exit_status(result, command.common().json)
        }
        ProgramCommand::Watch(watch) => exit_status(watch.run(), watch.is_json()),
        ProgramCommand::Call(call) => exit_status(call.run(), call.json),
        ProgramCommand::Deploy(operation) => {
            exit_status(deploy::run_command(&operation), operation.is_json())
        }
    }
}

/// Like [`main`], but with `path` as the default for `--config`.
pub fn main_with_settings(
    path: &'static str,
    define: impl Fn(&Config) -> Result<Topology>,
) -> ExitCode {
    arguments::DEFAULT_SETTINGS_PATH.get_or_init(|| path);
    main(define)
}

/// The entry point of the `topology` program. It runs TOML topologies itself, and forwards commands
/// for a crate or a binary to that program.
#[doc(hidden)]
pub fn topology_main() -> ExitCode {
    match Arguments::<ToolCommand>::parse().command {
        ToolCommand::Completions(completions) => exit_status(completions.print(), false),
        ToolCommand::New(arguments) => exit_status(new::create(&arguments), arguments.json),
        ToolCommand::Deploy(operation) => {
            exit_status(deploy::run_command(&operation), operation.is_json())
        }
        ToolCommand::Watch(watch) => exit_status(watch.run(), watch.is_json()),
        ToolCommand::Call(call) => exit_status(call.run(), call.json),
        ToolCommand::Listen { common, until_end } => {
            let define = |config: &Config| {
                crate::setup::toml_topology::listen(config)
                    .inspect(|_| config.ignore_unread_sections())
            };
            let command = TopologyCommand::Run { common, until_end, supervisor: None };
            let result =
                forward::exec_for_flags(&command).and_then(|()| execute::run(&command, define));
            exit_status(result, command.common().json)
        }
        ToolCommand::OnTopology(command) => {
            let result = forward::exec_for_flags(&command)
                .and_then(|()| forward::exec_unless_toml(&command))
                .and_then(|()| execute::run(&command, crate::setup::toml_topology::ingest));
            exit_status(result, command.common().json)
        }
    }
}

/// Prints the error, if any, and returns the exit status: 2 for invalid settings or flags, 1 for
/// any other error.
fn exit_status(result: Result<()>, json: bool) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    report::failure(&error, json);
    ExitCode::from(if error.is_in_settings() { 2 } else { 1 })
}
