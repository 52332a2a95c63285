//! Decides which environment variables a command gets when `forward` runs it like a topology's
//! workers.
//!
//! The settings must mean the same to the command as to the workers. Otherwise a replay would write
//! other values into the live sinks than the workers do, only because of what a shell has exported.
//! Variables may be secrets, so they are passed on in memory, and only their names are printed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use crate::app::deploy::host::Environment;
use crate::base::listed;
use crate::config::deciding_variables;

/// The variables that describe who runs a command and in which terminal. A command takes them from
/// a worker only if the settings refer to them.
const PERSONAL_VARIABLES: [&str; 6] =
    ["SUDO_USER", "USER", "LOGNAME", "TERM", "NO_COLOR", "RUST_LOG"];

/// The variables of a topology's workers. The default stands for workers that are not known.
#[derive(Default)]
pub(super) struct WorkerVariables {
    environment: Environment,
    /// The variables that the command must have, or lack, exactly as the workers do.
    deciding: BTreeSet<String>,
}

impl WorkerVariables {
    /// `environment` is empty if it is not known. `settings` and `overrides` are the workers'.
    pub fn new(environment: Environment, settings: Option<&Path>, overrides: &[String]) -> Self {
        let settings = settings.filter(|_| !environment.is_empty());
        // The command reads the settings too, and reports what is wrong with them.
        let deciding = settings.and_then(|path| deciding_variables(path, overrides).ok());
        Self { environment, deciding: deciding.unwrap_or_default() }
    }

    /// Gives `command` the workers' deciding variables, and those others that this process lacks.
    pub fn pass_to(&self, command: &mut Command) {
        for (name, value) in &self.environment {
            let is_personal = PERSONAL_VARIABLES.iter().any(|personal| name == personal);
            if !is_personal && std::env::var_os(name).is_none() {
                command.env(name, value);
            }
        }
        for name in &self.deciding {
            match self.value(name) {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// Tells the user which of this process's variables the command will not get.
    pub fn note_ignored(&self) {
        let differs = |name: &&String| {
            std::env::var_os(name).is_some_and(|own| Some(&own) != self.value(name))
        };
        let ignored = Vec::from_iter(self.deciding.iter().filter(differs));
        if !ignored.is_empty() {
            let names = listed(ignored);
            _ = writeln!(
                io::stderr(),
                "note: the settings take {names} from the workers, not from your shell. To change a setting, use --set"
            );
        }
    }

    /// Of several values of one variable, the last counts, as it does for the workers.
    fn value(&self, wanted: &str) -> Option<&OsString> {
        self.environment.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value)
    }
}
