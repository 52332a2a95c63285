//! Forwards a command to the program that has the topology compiled in.
//!
//! The `topology` program can only run TOML topologies itself. Given a crate, a binary or a
//! submitted name, it finds or builds that program and replaces itself with it through `exec`,
//! passing on the same arguments without `TOPOLOGY`. It adds `--config` if that is missing, and
//! `--submitted` for a submitted name.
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

use super::arguments::{Arguments, ProgramCommand, TopologyArgs, TopologyCommand};
use crate::app::deploy::host::Host;
use crate::base::{Error, Result};
use crate::config::DEFAULT_FILE;
use crate::topology::check_name;

/// Replaces this process with the topology's own program. Returns `Ok` only if there is no such
/// program, and the caller then reads the path as a TOML file.
pub(super) fn exec_unless_toml(command: &TopologyCommand<TopologyArgs>) -> Result<()> {
    let TopologyArgs { topology: Some(topology), config } = &command.common().settings else {
        return Ok(());
    };
    let submitted = find_submitted(topology, command)?;
    let (program, settings) = if let Some(submitted) = submitted.clone() {
        if config.is_some() {
            return Err(Error::settings("--config cannot go with a submitted name; use --set"));
        }
        submitted
    } else if topology.is_dir() {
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
        let mut flag = OsString::from("--config=");
        flag.push(settings);
        arguments.insert(1, flag);
    }
    if submitted.is_some() {
        arguments.insert(1, "--submitted".into());
    }
    let error = process::Command::new(&program).args(arguments).exec();
    Err(Error::settings(format!(
        "{} cannot be run: {error}. It must be executable, and built for this system",
        program.display()
    )))
}

/// If `topology` is the name of a submitted topology and not a path, returns the paths of the
/// program and the settings of its current version.
fn find_submitted(
    topology: &Path,
    command: &TopologyCommand<TopologyArgs>,
) -> Result<Option<(PathBuf, PathBuf)>> {
    let is_name = |name: &&str| {
        check_name(name).is_ok() && !topology.is_file() && !topology.join("Cargo.toml").exists()
    };
    let Some(name) = topology.to_str().filter(is_name) else { return Ok(None) };
    let current = Host::new().map_or(Ok(None), |host| host.current_paths(name))?;
    match (current, command) {
        (None, _) if !topology.exists() => Err(Error::settings(format!(
            "`{name}` is not a file or folder, and is not submitted on this host; give a TOML file, a crate's folder or a built binary"
        ))),
        (Some(_), TopologyCommand::Submit { .. }) => Err(Error::settings(format!(
            "give the file, folder or binary of `{name}`; or to start it as it is, run `topology activate {name}`"
        ))),
        (found, _) => Ok(found),
    }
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
