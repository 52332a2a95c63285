//! Topologies on this host. Each has a folder, and a [`supervisor`] that alone starts its workers.
//!
//! No command sends a signal, or trusts a process id. A supervisor is there if its pipe has a
//! reader, and a worker if its report is locked.

mod folder;
mod log;
mod supervised;
pub(crate) mod supervisor;
mod worker;

use std::any::Any;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use self::folder::{TopologyFolder, with_path};
pub(crate) use self::supervised::SupervisorLink;
use self::supervisor::{SupervisorCommand, SupervisorRequest};
pub(crate) use self::worker::fetch;
use super::{Deployment, Goal, Platform, STOP_GRACE, Version, VersionOutcome, WorkerState};
use crate::base::{Error, Result};
use crate::config::Config;

const POLL: Duration = Duration::from_millis(100);

pub(crate) struct Host {
    root: PathBuf,
}

impl Host {
    pub fn new() -> Result<Self> {
        let set =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = set("XDG_STATE_HOME").or_else(|| Some(set("HOME")?.join(".local/state")));
        let homeless =
            || Error::settings("there is no home for records; set XDG_STATE_HOME or HOME");
        Ok(Self { root: state.ok_or_else(homeless)?.join("rainband") })
    }

    /// A digest of the program that is running, by which its copy is stored.
    pub fn program() -> Result<String> {
        let path = std::env::current_exe()?;
        Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&with_path(&path, fs::read(&path))?)))
    }

    /// The program and the settings of the version that should be running.
    pub fn present(&self, name: &str) -> Result<Option<(PathBuf, PathBuf)>> {
        let folder = self.folder(name);
        let Some(goal) = folder.state()?.goal else { return Ok(None) };
        let files = folder.version(goal.version);
        Ok(Some((folder.program(&Version::read(&files)?), files.join(crate::config::DEFAULT_FILE))))
    }

    /// The settings of one version, if this host still has them.
    pub fn settings(
        &self,
        name: &str,
        number: u64,
        overrides: &[String],
    ) -> Result<Option<Config>> {
        let files = self.folder(name).version(number);
        if !files.exists() {
            return Ok(None);
        }
        let Version { settings, base, .. } = Version::read(&files)?;
        let path = files.join(crate::config::DEFAULT_FILE);
        Config::load_stored(&path, &settings, base.as_deref(), overrides).map(Some)
    }

    fn folder(&self, name: &str) -> TopologyFolder {
        TopologyFolder(self.root.join(name))
    }

    fn start_supervisor(&self, name: &str) -> Result<()> {
        let folder = self.folder(name);
        let mut child = Command::new(std::env::current_exe()?)
            .args(["supervise", "--detached", name])
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(with_path(
                &folder.supervisor_errors(),
                File::create(folder.supervisor_errors()),
            )?)
            .spawn()?;
        while !folder.is_supervised() {
            if child.try_wait()?.is_some() {
                return Err(self.supervisor_gone(name));
            }
            sleep(POLL / 10);
        }
        Ok(())
    }

    fn supervisor_gone(&self, name: &str) -> Error {
        let said = fs::read_to_string(self.folder(name).supervisor_errors()).unwrap_or_default();
        Error::fatal(format!(
            "the supervisor of `{name}` has ended; see `topology status {name}`. {}",
            said.trim()
        ))
    }
}

impl Platform for Host {
    fn names(&self) -> Result<Vec<String>> {
        let mut names = folder::list(&self.root)?;
        names.retain(|name| self.folder(name).exists());
        Ok(names)
    }

    /// Locks lie outside the topology's folder, which a kill removes.
    fn lock(&self, name: &str) -> Result<Box<dyn Any>> {
        let busy = || {
            Error::fatal(format!(
                "another command is changing `{name}`; try again when it has ended"
            ))
        };
        Ok(Box::new(folder::try_lock(&self.root.join(".locks").join(name))?.ok_or_else(busy)?))
    }

    fn deployment(&self, name: &str) -> Result<Option<Deployment>> {
        let folder = self.folder(name);
        if !folder.exists() {
            return Ok(None);
        }
        let is_supervised = folder.is_supervised();
        let mut state = folder.state()?;
        if !is_supervised {
            state.workers.retain(|worker| supervised::is_held(&folder.report(&worker.id)));
            state.workers.iter_mut().for_each(|worker| worker.state = "stopping".to_owned());
        }
        let unattended =
            format!("its supervisor is not running; start it with `topology activate {name}`");
        Ok(Some(Deployment {
            goal: state.goal,
            is_changing: is_supervised && state.is_changing,
            unattended: (!is_supervised).then_some(unattended),
            flags: Vec::new(),
            workers: state.workers,
        }))
    }

    fn fetch(&self, worker: &WorkerState, path: &str, timeout: Duration) -> Result<Vec<u8>> {
        fetch(
            worker.address.as_deref().ok_or_else(|| Error::fatal("it does not listen yet"))?,
            path,
            timeout,
        )
    }

    fn history(&self, name: &str) -> Result<Vec<(Version, VersionOutcome)>> {
        self.folder(name).history()
    }

    fn store(&self, version: &Version) -> Result<()> {
        self.folder(&version.name).store(version)
    }

    fn apply_goal(
        &self,
        version: &Version,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
    ) -> Result<()> {
        let name = &version.name;
        let folder = self.folder(&version.name);
        if !folder.is_supervised() {
            self.start_supervisor(name)?;
        }
        let id = fastrand::u64(..);
        let mut last_activity = Instant::now();
        let environment = std::env::vars_os().collect();
        folder.send(&SupervisorRequest::new(SupervisorCommand::Pursue {
            id,
            from,
            goal,
            timeout,
            environment,
        }))?;
        loop {
            let is_supervised = folder.is_supervised();
            let state = folder.state()?;
            match state.answer.filter(|answer| answer.id == id) {
                // With nothing to run it ends, and the next command must not find it half gone.
                Some(_) if is_supervised && state.goal.is_none() && state.is_detached => {}
                Some(answer) => {
                    return answer.error.map_or(Ok(()), |error| Err(Error::fatal(error)));
                }
                None if !is_supervised => return Err(self.supervisor_gone(name)),
                None if state.is_changing => last_activity = Instant::now(),
                None if last_activity.elapsed() > STOP_GRACE => {
                    return Err(Error::fatal(format!(
                        "the supervisor, process {}, does not answer; is the disk of {} full?",
                        state.pid,
                        folder.0.display()
                    )));
                }
                None => {}
            }
            sleep(POLL);
        }
    }

    fn remove(&self, name: &str, timeout: Duration) -> Result<()> {
        let folder = self.folder(name);
        let began = Instant::now();
        if !folder.exists() {
            return Err(self.unknown(name));
        }
        if folder.is_supervised() {
            folder.send(&SupervisorRequest::new(SupervisorCommand::Quit))?;
        }
        while folder.is_supervised() || folder.has_workers()? {
            if began.elapsed() > timeout {
                return Err(Error::fatal(format!(
                    "`{name}` has not stopped in {timeout:?}; `topology status {name}` shows its processes"
                )));
            }
            sleep(POLL);
        }
        // It goes in one step. To a follower, what is left of a log would look like news.
        let aside = self.root.join(format!(".killed-{name}"));
        drop(fs::remove_dir_all(&aside));
        with_path(&folder.0, fs::rename(&folder.0, &aside))?;
        with_path(&aside, fs::remove_dir_all(&aside))
    }

    fn print_logs(&self, name: &str, tail: usize, follows: bool) -> Result<()> {
        let folder = self.folder(name);
        if folder.exists() { log::print(&folder, tail, follows) } else { Err(self.unknown(name)) }
    }

    fn unknown(&self, name: &str) -> Error {
        Error::fatal(format!(
            "`{name}` is not submitted on this host; see `topology list`, or add --to kubernetes"
        ))
    }
}
