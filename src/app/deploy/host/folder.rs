//! The folder of one submitted topology on this host, which commands, the supervisor and the
//! workers share. Commands add versions and programs, and delete the folder on `kill`. Only the
//! supervisor writes `state.json`, the outcomes and the log. Workers write their reports and the
//! cache.
//!
//! - `versions/N/`: the settings, `version.json` and `outcome.json` of each version.
//! - `programs/DIGEST`: copies of the programs.
//! - `state.json`: the supervisor's state. `requests`: the named pipe to the supervisor.
//!   `supervisor.lock`: held by the one supervisor. `supervisor.err`: a detached supervisor's
//!   standard error. `reply-ID`: a named pipe from the supervisor to one command.
//! - `workers/ID`: each worker's report. `log`, `log.1`, ...: the log.
//! - `cache/`: the workers' state that does not fit in memory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::files::{connect_to_pipe, list, listen_on_pipe, with_path, write_atomically};
use super::supervised;
use super::supervisor::SupervisorRequest;
use crate::app::deploy::version::decode;
use crate::app::deploy::{Goal, Version, VersionOutcome, WorkerState};
use crate::base::{Error, Result};

/// The format number of `state.json`, and of the requests that the supervisor accepts.
pub(super) const FORMAT: u32 = 1;
/// The programs of this many ready versions are kept for rollbacks.
const KEPT_PROGRAMS: usize = 10;

/// The content of `state.json`. The supervisor writes it, and commands and the next supervisor read
/// it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SupervisorState {
    format: u32,
    /// The supervisor's process id. It is only shown to people, and never signalled.
    pub pid: u32,
    /// Whether a command started the supervisor in the background.
    pub is_detached: bool,
    /// Whether the supervisor understands `SupervisorCommand::SendEnvironment`.
    #[serde(default)]
    pub sends_environment: bool,
    pub goal: Option<Goal>,
    pub is_changing: bool,
    /// The reply to the latest request.
    pub answer: Option<SupervisorReply>,
    /// The steps taken so far for the latest request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<RequestProgress>,
    pub workers: Vec<WorkerState>,
}

/// The lines that the command with the request `id` prints. Lines are only ever appended, so a command
/// misses none between two reads.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct RequestProgress {
    pub id: u64,
    pub steps: Vec<String>,
}

/// The result of the request that had this `id`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SupervisorReply {
    pub id: u64,
    pub error: Option<String>,
}

/// The path of a topology's folder.
#[derive(Clone)]
pub(super) struct TopologyFolder(pub PathBuf);

impl TopologyFolder {
    pub fn exists(&self) -> bool {
        self.0.join("versions").is_dir()
    }

    pub fn version(&self, number: u64) -> PathBuf {
        self.0.join("versions").join(number.to_string())
    }

    pub fn program(&self, version: &Version) -> PathBuf {
        self.0.join("programs").join(&version.program)
    }

    pub fn report(&self, worker: &str) -> PathBuf {
        self.0.join("workers").join(worker)
    }

    pub fn state_cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// Returns the path of a log file. Age 0 is the current file.
    pub fn log(&self, age: usize) -> PathBuf {
        self.0.join(if age == 0 { "log".to_owned() } else { format!("log.{age}") })
    }

    pub fn supervisor_errors(&self) -> PathBuf {
        self.0.join("supervisor.err")
    }

    pub fn supervisor_lock(&self) -> PathBuf {
        self.0.join("supervisor.lock")
    }

    /// Whether any worker process is alive.
    pub fn has_workers(&self) -> Result<bool> {
        Ok(list(&self.0.join("workers"))?
            .iter()
            .any(|worker| supervised::is_held(&self.report(worker))))
    }

    /// Reads `state.json`, or returns the initial state if there is none.
    pub fn state(&self) -> Result<SupervisorState> {
        let path = self.0.join("state.json");
        if !path.exists() {
            let workers = Vec::new();
            return Ok(SupervisorState {
                format: FORMAT,
                pid: 0,
                is_detached: true,
                sends_environment: false,
                goal: None,
                is_changing: false,
                answer: None,
                progress: None,
                workers,
            });
        }
        decode(path.display(), &with_path(&path, fs::read(&path))?, FORMAT)
    }

    pub fn save(&self, state: &SupervisorState) -> Result<()> {
        let json = serde_json::to_vec_pretty(state).map_err(Error::fatal)?;
        write_atomically(&self.0.join("state.json"), |draft| fs::write(draft, json))
    }

    pub fn history(&self) -> Result<Vec<(Version, VersionOutcome)>> {
        let names = list(&self.0.join("versions"))?;
        let mut numbers = Vec::from_iter(names.iter().filter_map(|name| name.parse().ok()));
        numbers.sort_unstable();
        let read = |number| {
            let version = Version::read(&self.version(number))?;
            let path = self.version(number).join("outcome.json");
            let outcome = path.exists().then(|| with_path(&path, fs::read(&path))).transpose()?;
            Ok((version, VersionOutcome::decode(path.display(), outcome.as_deref())?))
        };
        numbers.into_iter().map(read).collect()
    }

    pub fn record_outcome(&self, number: u64, outcome: &VersionOutcome) -> Result<()> {
        let json = serde_json::to_vec(outcome).map_err(Error::fatal)?;
        write_atomically(&self.version(number).join("outcome.json"), |draft| fs::write(draft, json))
    }

    /// Stores a new version, with a copy of the running program if that is not stored yet.
    pub fn store(&self, version: &Version) -> Result<()> {
        let program = self.program(version);
        match version.rollback_to {
            _ if program.exists() => {}
            None => write_atomically(&program, |draft| {
                fs::copy(std::env::current_exe()?, draft).map(drop)
            })?,
            Some(old) => {
                return Err(Error::fatal(format!(
                    "the program of version {old} is gone, as only the last {KEPT_PROGRAMS} are kept; submit it again"
                )));
            }
        }
        let files = version.files()?;
        write_atomically(&self.version(version.number), |draft| {
            fs::create_dir(draft)?;
            files.iter().try_for_each(|(name, content)| {
                fs::write(draft.join(name), content)?;
                File::open(draft.join(name))?.sync_all()
            })
        })?;
        self.prune_programs()
    }

    /// Deletes all programs except those of the latest ready versions and of the last two versions.
    /// Failed versions thus never displace versions that worked.
    fn prune_programs(&self) -> Result<()> {
        let history = self.history()?;
        let ready = history
            .iter()
            .rev()
            .filter(|(_, outcome)| *outcome == VersionOutcome::Ready)
            .take(KEPT_PROGRAMS);
        let kept = Vec::from_iter(
            ready.chain(history.iter().rev().take(2)).map(|(version, _)| &version.program),
        );
        let folder = self.0.join("programs");
        let mut unused = list(&folder)?.into_iter().filter(|program| !kept.contains(&program));
        unused.try_for_each(|program| with_path(&folder, fs::remove_file(folder.join(program))))
    }

    /// Requests go through a named pipe because they carry environment variables, which must not be
    /// written to disk.
    fn pipe(&self) -> PathBuf {
        self.0.join("requests")
    }

    /// Returns the path of the pipe on which a command awaits the reply to its request `id`.
    pub fn reply_pipe(&self, id: u64) -> PathBuf {
        self.0.join(format!("reply-{id}"))
    }

    /// Opens the pipe for the supervisor.
    pub fn listen(&self) -> Result<File> {
        listen_on_pipe(&self.pipe())
    }

    /// Opens the pipe for writing. Fails at once if no supervisor is reading it.
    fn connect(&self) -> io::Result<File> {
        connect_to_pipe(&self.pipe())
    }

    pub fn is_supervised(&self) -> bool {
        self.connect().is_ok()
    }

    /// Sends a request to the supervisor. The leading line break ends any partial line from a
    /// command that was killed.
    pub fn send(&self, request: &SupervisorRequest) -> Result<()> {
        let line = format!("\n{}\n", serde_json::to_string(request).map_err(Error::fatal)?);
        with_path(&self.pipe(), self.connect().and_then(|mut pipe| pipe.write_all(line.as_bytes())))
    }
}
