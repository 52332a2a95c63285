//! The platform that runs topologies on this host. Each topology has a folder, and a [`supervisor`]
//! process, which is the only one that starts its workers.
//!
//! `Host` runs in the command's process. It stores versions in the folder, sends the supervisor
//! requests through a named pipe, and reads the replies from `state.json`. Commands never send
//! signals or trust process ids. A supervisor is alive if its pipe has a reader, and a worker is
//! alive if its report file is locked.
//!
//! - `folder`: the topology's files. `files`: helpers for writing and locking them. `log`: the log.
//! - `supervisor`: the supervisor's loop and its rolling updates.
//! - `environment`: how a command gets the variables that the supervisor remembers.
//! - `worker`: the supervisor's handle to a worker. `supervised`: the worker's side.

mod environment;
mod files;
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

pub(crate) use self::environment::Environment;
use self::files::with_path;
use self::folder::TopologyFolder;
pub(crate) use self::supervised::SupervisorLink;
use self::supervisor::{SupervisorCommand, SupervisorRequest};
pub(crate) use self::worker::{fetch, reachable};
use super::steps::WorkerSteps;
use super::{
    CommandLines, Deployment, Goal, Platform, STOP_GRACE, StepLog, Version, VersionOutcome,
    WorkerState,
};
use crate::base::cancellation::Cancellation;
use crate::base::{Error, Result};
use crate::config::Config;

/// The interval at which files and processes are checked while waiting.
const POLL: Duration = Duration::from_millis(100);

/// The topologies that this user has submitted on this host.
pub(crate) struct Host {
    /// `$XDG_STATE_HOME/rainband`, which has a folder for each topology.
    root: PathBuf,
    /// Whether a command finds `root` without `XDG_STATE_HOME`.
    is_default_root: bool,
}

/// What runs a command on the current version of a submitted topology.
pub(crate) struct SubmittedProgram {
    pub program: PathBuf,
    pub settings: PathBuf,
    /// The variables of the version's workers. Empty if no supervisor remembers them.
    pub environment: Environment,
}

impl Host {
    pub fn new() -> Result<Self> {
        let absolute_var =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let default_state = absolute_var("HOME").map(|home| home.join(".local/state"));
        let state = absolute_var("XDG_STATE_HOME").or(default_state.clone());
        let is_default_root = state == default_state;
        let no_home = || {
            Error::settings(
                "there is no folder in which to keep submitted topologies; set XDG_STATE_HOME or HOME",
            )
        };
        Ok(Self { root: state.ok_or_else(no_home)?.join("rainband"), is_default_root })
    }

    /// Returns the digest of the running program, which names its stored copy.
    pub fn program() -> Result<String> {
        let path = std::env::current_exe()?;
        Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&with_path(&path, fs::read(&path))?)))
    }

    /// Returns what runs a command on the current version, if there is one.
    pub fn current_program(&self, name: &str) -> Result<Option<SubmittedProgram>> {
        let folder = self.folder(name);
        let Some(goal) = folder.state()?.goal else { return Ok(None) };
        let files = folder.version(goal.version);
        Ok(Some(SubmittedProgram {
            program: folder.program(&Version::read(&files)?),
            settings: files.join(crate::config::DEFAULT_FILE),
            environment: environment::request(&folder, goal.version)?,
        }))
    }

    /// Loads the settings of version `number`, if this host still has them.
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

    /// Starts a detached supervisor, and waits until it is reading its pipe.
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
        let stderr = fs::read_to_string(self.folder(name).supervisor_errors()).unwrap_or_default();
        Error::fatal(format!(
            "the supervisor of `{name}` has ended; see `topology status {name}`. {}",
            stderr.trim()
        ))
    }
}

/// Whether the machine's load average leaves a core free. Where the load is unknown, it is assumed to.
fn has_idle_core() -> bool {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let averages = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = averages.split(' ').next().and_then(|load| load.parse::<f64>().ok());
    load.is_none_or(|load| load + 0.5 < cores as f64)
}

impl Platform for Host {
    fn names(&self) -> Result<Vec<String>> {
        let mut names = files::list(&self.root)?;
        names.retain(|name| self.folder(name).exists());
        Ok(names)
    }

    /// The lock file is outside the topology's folder, because `kill` deletes that folder.
    fn lock(&self, name: &str) -> Result<Box<dyn Any>> {
        let busy = || {
            Error::fatal(format!(
                "another command is changing `{name}`; try again when it has ended"
            ))
        };
        Ok(Box::new(files::try_lock(&self.root.join(".locks").join(name))?.ok_or_else(busy)?))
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
        let unattended = format!(
            "the topology's supervisor is not running; start it with `topology activate {name}`"
        );
        Ok(Some(Deployment {
            goal: state.goal,
            is_changing: is_supervised && state.is_changing,
            unattended: (!is_supervised).then_some(unattended),
            can_scale: has_idle_core(),
            flags: Vec::new(),
            commands: self.commands(name),
            workers: state.workers,
        }))
    }

    fn fetch(
        &self,
        worker: &WorkerState,
        path: &str,
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<Vec<u8>> {
        fetch(
            worker
                .address
                .as_deref()
                .ok_or_else(|| Error::fatal("the worker's HTTP server is not listening yet"))?,
            path,
            timeout,
            cancellation,
        )
    }

    fn history(&self, name: &str) -> Result<Vec<(Version, VersionOutcome)>> {
        self.folder(name).history()
    }

    fn store(&self, version: &Version) -> Result<()> {
        self.folder(&version.name).store(version)
    }

    /// Sends the goal to the supervisor, starting one if needed, and polls `state.json` for its
    /// steps and its reply.
    fn apply_goal(
        &self,
        version: &Version,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
        steps: &StepLog,
    ) -> Result<()> {
        let name = &version.name;
        let folder = self.folder(&version.name);
        if !folder.is_supervised() {
            steps.print("starting the supervisor");
            self.start_supervisor(name)?;
        }
        let id = fastrand::u64(..);
        let mut last_activity = Instant::now();
        let environment = std::env::vars_os().collect();
        folder.send(&SupervisorRequest::new(SupervisorCommand::ApplyGoal {
            id,
            from,
            goal,
            timeout,
            environment,
        }))?;
        let mut printed = 0;
        loop {
            let is_supervised = folder.is_supervised();
            let state = folder.state()?;
            if let Some(progress) = state.progress.filter(|progress| progress.id == id) {
                steps.print_all(progress.steps.iter().skip(printed));
                printed = progress.steps.len();
            }
            match state.answer.filter(|answer| answer.id == id) {
                // A detached supervisor with nothing to run exits. Wait for that, so that the next
                // command does not send a request to a supervisor that is exiting.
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

    fn remove(&self, name: &str, timeout: Duration, steps: &StepLog) -> Result<()> {
        let folder = self.folder(name);
        let began = Instant::now();
        if !folder.exists() {
            return Err(self.unknown(name));
        }
        // The workers are only reported, so a damaged `state.json` does not prevent a kill.
        let workers = || self.deployment(name).ok().flatten().map_or(Vec::new(), |now| now.workers);
        let mut worker_steps = WorkerSteps::new(&workers());
        if folder.is_supervised() {
            folder.send(&SupervisorRequest::new(SupervisorCommand::Quit))?;
        }
        while folder.is_supervised() || folder.has_workers()? {
            steps.print_all(worker_steps.follow_processes(&workers()));
            if began.elapsed() > timeout {
                return Err(Error::fatal(format!(
                    "`{name}` has not stopped in {timeout:?}; `topology status {name}` shows its processes"
                )));
            }
            sleep(POLL);
        }
        steps.print_all(worker_steps.follow_processes(&[]));
        steps.print("deleting the versions and the log");
        // Rename the folder first, so that it disappears at once. Otherwise `logs --follow` could
        // mistake the remaining log files for new ones.
        let renamed = self.root.join(format!(".killed-{name}"));
        _ = fs::remove_dir_all(&renamed);
        with_path(&folder.0, fs::rename(&folder.0, &renamed))?;
        with_path(&renamed, fs::remove_dir_all(&renamed))
    }

    fn print_logs(&self, name: &str, tail: usize, follows: bool) -> Result<()> {
        let folder = self.folder(name);
        if folder.exists() { log::print(&folder, tail, follows) } else { Err(self.unknown(name)) }
    }

    fn commands(&self, name: &str) -> CommandLines {
        CommandLines::on_host(name, self.root.parent().filter(|_| !self.is_default_root))
    }

    fn unknown(&self, name: &str) -> Error {
        Error::fatal(format!(
            "`{name}` is not submitted on this host; see `topology list`, or add --to kubernetes"
        ))
    }
}
