//! The supervisor's handle to one worker process: starts it, restarts it with exponential backoff,
//! and stops it. `supervised` is the worker's side.
//!
//! Processes are started, reaped and killed only in `poll`, which the supervisor's loop calls. A
//! worker is restarted however often it exits; `crash_loop` is only a label. To stop a worker, its
//! standard input is closed, and it is killed after `STOP_GRACE`. `Host` and `Relay` also use
//! `fetch`.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::folder::TopologyFolder;
use super::log::TopologyLog;
use super::supervised::SupervisedReport;
use crate::app::deploy::{STOP_GRACE, Version, WorkerState, fetch_status, silent_worker};
use crate::base::cancellation::Cancellation;
use crate::base::{Error, Result};
use crate::config::DEFAULT_FILE;
use crate::net::blocking_http;
use crate::setup::STATE_DIR_VARIABLE;

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// After a worker has run this long, its backoff is reset.
const HEALTHY_UPTIME: Duration = Duration::from_secs(60);
/// This many quick exits in a row count as a crash loop.
const CRASH_LOOP_EXITS: u32 = 3;

/// What is needed to start a version's workers. The environment is never written to disk.
pub(super) struct LaunchSpec {
    pub version: Version,
    pub environment: Vec<(OsString, OsString)>,
    /// Whether any worker has been ready with this environment.
    pub has_worked: Cell<bool>,
}

/// One worker, across the restarts of its process.
pub(super) struct WorkerProcess {
    /// The worker's number, which is added to the configured port. `None` for the trial worker of
    /// an update.
    pub slot: Option<u32>,
    pub launch: Rc<LaunchSpec>,
    child: Option<Child>,
    /// The worker's HTTP address, once the worker has reported it.
    address: Option<SocketAddr>,
    /// When the process was started, or if none is running, when the next is due.
    start: Instant,
    /// How many times the process has exited without being asked to, or has failed to start.
    pub exits: u32,
    /// The number of exits since the worker last ran for `HEALTHY_UPTIME`.
    quick_exits: u32,
    /// Why the process last exited.
    pub error: Option<String>,
    /// Set once the worker is asked to stop, to the time at which it is killed.
    stop_by: Option<Instant>,
}

/// Returns the body that the worker at `address` serves at `path`.
pub(crate) fn fetch(
    address: &str,
    path: &str,
    timeout: Duration,
    cancellation: &Cancellation,
) -> Result<Vec<u8>> {
    blocking_http::get(&format!("http://{address}{path}"), timeout, cancellation).map_err(|error| {
        match error.is_unavailable() {
            true => silent_worker(timeout),
            false => Error::fatal(format!("the worker does not answer: {error}")),
        }
    })
}

impl WorkerProcess {
    pub fn new(slot: Option<u32>, launch: Rc<LaunchSpec>) -> Self {
        let start = Instant::now();
        Self {
            slot,
            launch,
            child: None,
            address: None,
            start,
            exits: 0,
            quick_exits: 0,
            error: None,
            stop_by: None,
        }
    }

    pub fn id(&self) -> String {
        self.slot.map_or(WorkerState::TRIAL_ID.to_owned(), |slot| slot.to_string())
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_by.is_some()
    }

    pub fn is_gone(&self) -> bool {
        self.is_stopping() && self.child.is_none()
    }

    /// Asks the worker to drain and exit, by closing its standard input.
    pub fn stop(&mut self) {
        self.stop_by.get_or_insert(Instant::now() + STOP_GRACE);
        drop(self.child.as_mut().and_then(|child| child.stdin.take()));
    }

    /// If the worker is waiting to restart, makes it start at the next poll.
    pub fn skip_backoff(&mut self) {
        if self.child.is_none() {
            self.start = Instant::now();
        }
    }

    /// Asks the worker why it is not ready. Returns `None` if it is ready.
    pub fn unready(&self) -> Option<String> {
        let Some(address) = self.address else { return Some("the process is starting".to_owned()) };
        let address = address.to_string();
        let why =
            fetch_status(|path, timeout| fetch(&address, path, timeout, &Cancellation::default()))
                .map_or_else(|error| Some(error.to_string()), |status| status.unready);
        self.launch.has_worked.update(|has| has || why.is_none());
        why
    }

    pub fn state(&self) -> WorkerState {
        let is_unproven = self.child.is_none() || self.start.elapsed() < HEALTHY_UPTIME;
        let state = match (&self.child, self.address) {
            _ if self.is_stopping() => "stopping",
            _ if self.quick_exits >= CRASH_LOOP_EXITS && is_unproven => "crash_loop",
            (None, _) if self.exits > 0 => "restarting",
            (_, None) => "starting",
            (_, Some(_)) => "running",
        };
        WorkerState {
            id: self.id(),
            version: self.launch.version.number,
            state: state.to_owned(),
            pid: self.child.as_ref().map(Child::id),
            address: self.address.map(|address| address.to_string()),
            restarts: self.exits,
            error: self.error.clone(),
            passes_probes: false,
        }
    }

    /// Does whatever is due: starts the process, reads its address, handles its exit, or kills it.
    pub fn poll(&mut self, folder: &TopologyFolder, log: &TopologyLog) {
        let id = self.id();
        let now = Instant::now();
        let Some(child) = &mut self.child else {
            if !self.is_stopping() && now >= self.start {
                self.start = now;
                match self.spawn(folder, log) {
                    Ok(child) => self.child = Some(child),
                    Err(error) => self
                        .schedule_restart(format!("the process cannot be started: {error}"), log),
                }
            }
            return;
        };
        let exit_status: Option<ExitStatus> = child.try_wait().ok().flatten();
        if exit_status.is_none() && self.stop_by.is_some_and(|time| now >= time) {
            log.write_own(
                "WARN",
                format!("worker {id} has not stopped in {STOP_GRACE:?}, and is killed"),
            );
            // The child has not been reaped, so its process id cannot have been reused.
            _ = child.kill();
        }
        if exit_status.is_some() || self.address.is_none() {
            let report = SupervisedReport::read(&folder.report(&id), child.id());
            self.address = report.address.filter(|_| exit_status.is_none()).map(reachable);

            if exit_status.is_some() {
                self.child = None;
            }
            match exit_status {
                Some(_) if self.is_stopping() => {
                    log.write_own("INFO", format!("worker {id} has stopped"))
                }
                Some(status) => self.schedule_restart(
                    report.error.unwrap_or(format!("the process ended with {status}")),
                    log,
                ),
                None => {}
            }
        }
    }

    fn schedule_restart(&mut self, error: String, log: &TopologyLog) {
        self.quick_exits = if self.start.elapsed() < HEALTHY_UPTIME {
            self.quick_exits.saturating_add(1)
        } else {
            1
        };
        let backoff =
            MIN_BACKOFF.saturating_mul(2u32.saturating_pow(self.quick_exits - 1)).min(MAX_BACKOFF);
        let what =
            if self.quick_exits >= CRASH_LOOP_EXITS { "is in a crash loop" } else { "has ended" };
        log.write_own(
            "ERROR",
            format!("worker {} {what}, and starts again in {backoff:?}: {error}", self.id()),
        );
        self.start = Instant::now() + backoff;
        self.exits = self.exits.saturating_add(1);
        self.error = Some(error);
    }

    fn spawn(&self, folder: &TopologyFolder, log: &TopologyLog) -> io::Result<Child> {
        let id = self.id();
        let LaunchSpec { version, environment, .. } = &*self.launch;
        let mut http = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        if let (Some(first), Some(slot)) = (version.monitoring.http, self.slot) {
            let port = if first.port() == 0 { 0 } else { u32::from(first.port()) + slot };
            http = SocketAddr::new(
                first.ip(),
                port.try_into().map_err(|_| io::Error::other("the worker's port is over 65535"))?,
            );
        }
        let settings = folder.version(version.number);
        let (output, input) = io::pipe()?;
        log.copy(&id, output)?;
        let child = Command::new(folder.program(version))
            .arg0(&version.name)
            .args(["run", "--submitted", &format!("--set=worker.http={http}"), "--config"])
            .arg(settings.join(DEFAULT_FILE))
            .arg("--leash")
            .arg(folder.report(&id))
            .env_clear()
            .env(STATE_DIR_VARIABLE, folder.state_cache())
            .envs(environment.iter().cloned())
            .current_dir(version.base.as_ref().filter(|base| base.is_dir()).unwrap_or(&settings))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(input.try_clone()?)
            .stderr(input)
            .spawn()?;
        log.write_own(
            "INFO",
            format!("worker {id} of version {} is process {}", version.number, child.id()),
        );
        Ok(child)
    }
}

/// Replaces a wildcard address such as 0.0.0.0 with loopback, so that it can be connected to.
pub(crate) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
