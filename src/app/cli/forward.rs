//! Forwards a command to the program that has the topology compiled in.
//!
//! The `topology` program can only run TOML topologies itself. Given a crate, a binary or a
//! submitted name, it finds or builds that program and replaces itself with it through `exec`,
//! passing on the same arguments without `TOPOLOGY`. It adds `--config` if that is missing, and
//! `--submitted` for a submitted name.
//!
//! A command on a submitted topology, or with `--like-worker`, also gets the variables of the
//! workers, as `forward_variables` decides.
//!
//! `topology_main` calls this before each `TopologyCommand`. Commands that need no definition, such
//! as `status`, are never forwarded.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use clap::Parser;
use serde::Deserialize;

use super::arguments::{Arguments, ProgramCommand, SettingsPath, TopologyArgs, TopologyCommand};
use super::forward_variables::WorkerVariables;
use super::worker_process::WorkerProcess;
use crate::app::deploy::host::{Host, SubmittedProgram};
use crate::base::{Error, Result};
use crate::config::DEFAULT_FILE;
use crate::topology::check_name;

/// Carries out `--name` or `--like-worker`, by replacing this process. Returns `Ok` only if the
/// command has neither flag.
pub(super) fn exec_for_flags<L: SettingsPath>(command: &TopologyCommand<L>) -> Result<()> {
    let mut arguments = Vec::from_iter(std::env::args_os().skip(1));
    if let Some(name) = &command.common().name {
        check_name(name).map_err(|why| Error::settings(format!("--name: the {why}")))?;
        let unknown = || {
            Error::settings(format!("`{name}` is not submitted on this host; see `topology list`"))
        };
        let submitted = Host::new()?.current_program(name)?.ok_or_else(unknown)?;
        take_flag(&mut arguments, "--name");
        return Err(exec_submitted(name, submitted, command, arguments));
    }
    let Some(pid) = command.common().like_worker else { return Ok(()) };
    take_flag(&mut arguments, "--like-worker");
    let mut worker = WorkerProcess::read(pid)?;
    // The worker's overrides come first, so that those of the command win.
    let overrides = take_flag(&mut worker.arguments, "--set");
    arguments.splice(1..1, overrides.iter().flat_map(|setting| ["--set".into(), setting.clone()]));
    let overrides =
        Vec::from_iter(overrides.iter().map(|setting| setting.to_string_lossy().into()));
    let settings = settings_file(command.common().settings.path());
    let variables = WorkerVariables::new(worker.environment, settings.as_deref(), &overrides);
    Err(exec(&std::env::current_exe()?, arguments, &variables))
}

/// Returns the settings file that `path` is, or that the crate at `path` has. A pipe is none, since
/// it can be read only once.
fn settings_file(path: &Path) -> Option<PathBuf> {
    let file = if path.is_dir() { path.join(DEFAULT_FILE) } else { path.to_owned() };
    (file.is_file() && !is_program(&file)).then_some(file)
}

/// Removes each `FLAG VALUE` and `FLAG=VALUE` from `arguments`, and returns the values.
fn take_flag(arguments: &mut Vec<OsString>, flag: &str) -> Vec<OsString> {
    let mut values = Vec::new();
    let mut rest = std::mem::take(arguments).into_iter();
    while let Some(argument) = rest.next() {
        match argument.to_str().and_then(|text| text.strip_prefix(flag)) {
            Some("") => values.extend(rest.next()),
            Some(value) if value.starts_with('=') => values.push(value[1..].into()),
            _ => arguments.push(argument),
        }
    }
    values
}

/// Replaces this process with the program of a submitted topology. Returns why that failed.
fn exec_submitted<L: SettingsPath>(
    name: &str,
    SubmittedProgram { program, settings, environment }: SubmittedProgram,
    command: &TopologyCommand<L>,
    mut arguments: Vec<OsString>,
) -> Error {
    if matches!(command, TopologyCommand::Submit { .. }) {
        return Error::settings(format!(
            "give the file, folder or binary of `{name}`; or to start it as it is, run `topology activate {name}`"
        ));
    }
    arguments.splice(1..1, ["--submitted".into(), config_flag(&settings)]);
    exec(&program, arguments, &WorkerVariables::new(environment, Some(&settings), &[]))
}

fn config_flag(settings: &Path) -> OsString {
    let mut flag = OsString::from("--config=");
    flag.push(settings);
    flag
}

/// Replaces this process with `program`. Returns why that failed.
fn exec(program: &Path, arguments: Vec<OsString>, variables: &WorkerVariables) -> Error {
    let mut command = process::Command::new(program);
    variables.pass_to(&mut command);
    variables.note_ignored();
    let error = command.args(arguments).exec();
    Error::settings(format!(
        "{} cannot be run: {error}. It must be executable, and built for this system",
        program.display()
    ))
}

/// Replaces this process with the topology's own program. Returns `Ok` only if there is no such
/// program, and the caller then reads the path as a TOML file.
pub(super) fn exec_unless_toml(command: &TopologyCommand<TopologyArgs>) -> Result<()> {
    let TopologyArgs { topology: Some(topology), config } = &command.common().settings else {
        return Ok(());
    };
    if let Some(submitted) = find_submitted(topology)? {
        if config.is_some() {
            return Err(Error::settings("--config cannot go with a submitted name; use --set"));
        }
        let name = topology.to_string_lossy();
        return Err(exec_submitted(&name, submitted, command, arguments_without(topology)?));
    }
    let (program, settings) = if topology.is_dir() {
        // Only commands that process real traffic get a release build. A debug build is quicker,
        // and `cargo test` may have made it already.
        let is_release = match command {
            TopologyCommand::Submit { submit, .. } => !submit.location.is_kubernetes(),
            command => {
                matches!(command, TopologyCommand::Run { .. } | TopologyCommand::Replay { .. })
            }
        };
        (build(topology, is_release)?, topology.join(DEFAULT_FILE))
    } else if is_program(topology) {
        let beside = topology.with_file_name(DEFAULT_FILE);
        let use_working_dir = Path::new(DEFAULT_FILE).exists() || !beside.exists();
        (std::path::absolute(topology)?, if use_working_dir { DEFAULT_FILE.into() } else { beside })
    } else if config.is_some() {
        return Err(Error::settings(format!(
            "--config is for a crate or a binary, and {} is neither; leave it out",
            topology.display()
        )));
    } else {
        return Ok(());
    };
    let mut arguments = arguments_without(topology)?;
    if config.is_none() {
        arguments.insert(1, config_flag(&settings));
    }
    Err(exec(&program, arguments, &WorkerVariables::default()))
}

/// If `topology` is the name of a submitted topology and not a path, returns what runs a command on
/// its current version.
fn find_submitted(topology: &Path) -> Result<Option<SubmittedProgram>> {
    let is_name = |name: &&str| {
        check_name(name).is_ok() && !topology.is_file() && !topology.join("Cargo.toml").exists()
    };
    let Some(name) = topology.to_str().filter(is_name) else { return Ok(None) };
    let current = Host::new().map_or(Ok(None), |host| host.current_program(name))?;
    if current.is_none() && !topology.exists() {
        return Err(Error::settings(format!(
            "`{name}` is not a file or folder, and is not submitted on this host; give a TOML file, a crate's folder or a built binary"
        )));
    }
    Ok(current)
}

/// Whether the file starts like an ELF or Mach-O executable. The permission bits would not do,
/// because a TOML file may be executable too. A pipe is not read.
fn is_program(path: &Path) -> bool {
    const MAGIC_NUMBERS: [[u8; 4]; 3] =
        [*b"\x7fELF", [0xcf, 0xfa, 0xed, 0xfe], [0xca, 0xfe, 0xba, 0xbe]];
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && MAGIC_NUMBERS.contains(&start)
}

/// Returns this process's arguments without the program name and `topology`. The same word may also
/// be the command or a flag's value, so each occurrence is removed in turn until the rest parses.
fn arguments_without(topology: &Path) -> Result<Vec<OsString>> {
    let all: Vec<OsString> = std::env::args_os().collect();
    let occurrences = (1..all.len()).filter(|&index| all[index] == topology.as_os_str());
    let mut candidates = occurrences.map(|index| [&all[..index], &all[index + 1..]].concat());
    let valid = candidates.find(|rest| Arguments::<ProgramCommand>::try_parse_from(rest).is_ok());
    let mut arguments =
        valid.ok_or_else(|| Error::settings("put TOPOLOGY right after the command"))?;
    Ok(arguments.split_off(1))
}

/// Builds the crate in `folder` with Cargo, and returns the path of its only binary.
fn build(folder: &Path, is_release: bool) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }
    let shown = folder.display();
    if !folder.join("Cargo.toml").is_file() {
        return Err(Error::settings(format!(
            "{shown} has no Cargo.toml; give a TOML file, a crate's folder or a built binary"
        )));
    }
    let built = process::Command::new("cargo")
        .args(["build", "--bins", "--message-format=json-render-diagnostics"])
        .args(is_release.then_some("--release"))
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|e| {
            Error::fatal(format!("cargo cannot be run: {e}. Install Rust, or give a built binary"))
        })?;
    if !built.status.success() {
        return Err(Error::fatal(format!("the crate in {shown} does not build; see above")));
    }
    let lines = built.stdout.split(|&byte| byte == b'\n');
    let artifacts = lines.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    match &artifacts.map(|artifact| artifact.executable).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::settings(format!(
            "the crate in {shown} has no binary; add a src/main.rs that calls `rainband::main`"
        ))),
        several => Err(Error::settings(format!(
            "the crate in {shown} has several binaries; give one of {several:?} with --config"
        ))),
    }
}
