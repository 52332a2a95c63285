//! One topology's records: `versions/N/`, `programs/DIGEST`, `state.json`, `workers/ID` and `log`.
//! Its workers keep state that outgrows their memory in `cache/`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::supervised;
use super::supervisor::SupervisorRequest;
use crate::app::deploy::version::decode;
use crate::app::deploy::{Goal, Version, VersionOutcome, WorkerState};
use crate::base::{Error, Result};

/// Of the state, and of the requests that its supervisor takes.
pub(super) const FORMAT: u32 = 1;
/// A rollback can reach the programs of this many versions.
const KEPT_PROGRAMS: usize = 10;

/// What the supervisor writes for commands to read, and for the next supervisor.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SupervisorState {
    format: u32,
    /// The supervisor's, for people.
    pub pid: u32,
    pub is_detached: bool,
    pub goal: Option<Goal>,
    pub is_changing: bool,
    pub answer: Option<SupervisorReply>,
    pub workers: Vec<WorkerState>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SupervisorReply {
    pub id: u64,
    pub error: Option<String>,
}

#[derive(Clone)]
pub(super) struct TopologyFolder(pub PathBuf);

pub(super) fn with_path<T>(path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
}

/// Settings and logs are for their owner alone.
fn create_private_dir(folder: &Path) -> Result<()> {
    with_path(folder, DirBuilder::new().recursive(true).mode(0o700).create(folder))
}

/// In order, and without hidden ones.
pub(super) fn list(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => with_path(folder, entries)?,
    };
    let mut names =
        Vec::from_iter(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

/// Makes the file if it is missing, and leaves its content.
pub(super) fn open(path: &Path) -> Result<File> {
    create_private_dir(&path.with_file_name(""))?;
    with_path(path, File::options().read(true).write(true).create(true).truncate(false).open(path))
}

pub(super) fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => with_path(path, Err(error)),
    }
}

/// Lets `fill` make a file or a folder aside, and then puts it in place, whole and durable.
fn write_atomically(path: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let folder = path.with_file_name("");
    let draft = path.with_file_name(".draft");
    create_private_dir(&folder)?;
    drop(fs::remove_dir_all(&draft));
    let steps = || {
        fill(&draft)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(&folder)?.sync_all()
    };
    with_path(path, steps())
}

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

    /// 0 is the newest.
    pub fn log(&self, age: usize) -> PathBuf {
        self.0.join(if age == 0 { "log".to_owned() } else { format!("log.{age}") })
    }

    pub fn supervisor_errors(&self) -> PathBuf {
        self.0.join("supervisor.err")
    }

    pub fn supervisor_lock(&self) -> PathBuf {
        self.0.join("supervisor.lock")
    }

    pub fn has_workers(&self) -> Result<bool> {
        Ok(list(&self.0.join("workers"))?
            .iter()
            .any(|worker| supervised::is_held(&self.report(worker))))
    }

    pub fn state(&self) -> Result<SupervisorState> {
        let path = self.0.join("state.json");
        if !path.exists() {
            let workers = Vec::new();
            return Ok(SupervisorState {
                format: FORMAT,
                pid: 0,
                is_detached: true,
                goal: None,
                is_changing: false,
                answer: None,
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

    /// Failed versions do not push out those that ran.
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

    /// Requests come through a named pipe, since they carry variables that must not be stored.
    fn pipe(&self) -> PathBuf {
        self.0.join("requests")
    }

    /// It is open for writing too, so that it never ends.
    pub fn listen(&self) -> Result<File> {
        let pipe = self.pipe();
        if !pipe.exists() {
            with_path(
                &pipe,
                rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).map_err(Into::into),
            )?;
        }
        with_path(&pipe, File::options().read(true).write(true).open(&pipe))
    }

    /// It fails at once if nobody listens.
    fn connect(&self) -> io::Result<File> {
        let pipe = rustix::fs::open(
            self.pipe(),
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
        Ok(pipe.into())
    }

    pub fn is_supervised(&self) -> bool {
        self.connect().is_ok()
    }

    /// The first line break ends whatever a command that was killed has left.
    pub fn send(&self, request: &SupervisorRequest) -> Result<()> {
        let line = format!("\n{}\n", serde_json::to_string(request).map_err(Error::fatal)?);
        with_path(&self.pipe(), self.connect().and_then(|mut pipe| pipe.write_all(line.as_bytes())))
    }
}
