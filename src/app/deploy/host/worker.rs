//! A supervisor's side of one worker: starting it, restarting it with back-off, and stopping it.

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
use crate::app::deploy::{STOP_GRACE, Version, WorkerState, fetch_status};
use crate::base::{Error, Result};
use crate::config::DEFAULT_FILE;
use crate::net::blocking_http;
use crate::setup::STATE_DIR_VARIABLE;

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A worker that has lived this long starts its back-off anew.
const HEALTHY_UPTIME: Duration = Duration::from_secs(60);
/// This many short lives in a row are a crash loop.
const CRASH_LOOP_EXITS: u32 = 3;

/// What a version's workers start from. Its variables are in memory only.
pub(super) struct LaunchSpec {
    pub version: Version,
    pub environment: Vec<(OsString, OsString)>,
    /// Whether a worker has been ready with them.
    pub has_worked: Cell<bool>,
}

pub(super) struct WorkerProcess {
    /// It gives the worker its port. `None` for one that tries a new version out.
    pub slot: Option<u32>,
    pub launch: Rc<LaunchSpec>,
    child: Option<Child>,
    address: Option<SocketAddr>,
    /// When it was last started, or is to be.
    start: Instant,
    pub exits: u32,
    quick_exits: u32,
    pub error: Option<String>,
    /// When it is killed if it has not stopped.
    stop_by: Option<Instant>,
}

/// Returns the body that the worker at `address` serves at `path`.
pub(crate) fn fetch(address: &str, path: &str, timeout: Duration) -> Result<Vec<u8>> {
    blocking_http::get(&format!("http://{address}{path}"), timeout)
        .map_err(|error| Error::fatal(format!("it does not answer: {error}")))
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
        self.slot.map_or("trial".to_owned(), |slot| slot.to_string())
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_by.is_some()
    }

    pub fn is_gone(&self) -> bool {
        self.is_stopping() && self.child.is_none()
    }

    /// Closes its standard input, on which it drains.
    pub fn stop(&mut self) {
        self.stop_by.get_or_insert(Instant::now() + STOP_GRACE);
        drop(self.child.as_mut().and_then(|child| child.stdin.take()));
    }

    /// Lets a worker that waits out its back-off start at once.
    pub fn skip_backoff(&mut self) {
        if self.child.is_none() {
            self.start = Instant::now();
        }
    }

    /// Why it is not ready, if it is not.
    pub fn unready(&self) -> Option<String> {
        let Some(address) = self.address else { return Some("it is starting".to_owned()) };
        let why = fetch_status(|path, timeout| fetch(&address.to_string(), path, timeout))
            .map_or_else(|error| Some(error.to_string()), |status| status.unready);
        self.launch.has_worked.update(|has| has || why.is_none());
        why
    }

    pub fn state(&self) -> WorkerState {
        let is_young = self.child.is_none() || self.start.elapsed() < HEALTHY_UPTIME;
        let state = match (&self.child, self.address) {
            _ if self.is_stopping() => "stopping",
            _ if self.quick_exits >= CRASH_LOOP_EXITS && is_young => "crash_loop",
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

    /// Does what has become due.
    pub fn poll(&mut self, folder: &TopologyFolder, log: &TopologyLog) {
        let id = self.id();
        let now = Instant::now();
        let Some(child) = &mut self.child else {
            if !self.is_stopping() && now >= self.start {
                self.start = now;
                match self.spawn(folder, log) {
                    Ok(child) => self.child = Some(child),
                    Err(error) => {
                        self.schedule_restart(format!("it cannot be started: {error}"), log)
                    }
                }
            }
            return;
        };
        let ended: Option<ExitStatus> = child.try_wait().ok().flatten();
        if ended.is_none() && self.stop_by.is_some_and(|time| now >= time) {
            log.write_own(
                "WARN",
                format!("worker {id} has not stopped in {STOP_GRACE:?}, and is killed"),
            );
            // It is not reaped yet, so its id can be nobody else's.
            drop(child.kill());
        }
        if ended.is_some() || self.address.is_none() {
            let report = SupervisedReport::read(&folder.report(&id), child.id());
            self.address = report.address.filter(|_| ended.is_none()).map(reachable);

            self.child.take_if(|_| ended.is_some());
            match ended {
                Some(_) if self.is_stopping() => {
                    log.write_own("INFO", format!("worker {id} has stopped"))
                }
                Some(status) => self.schedule_restart(
                    report.error.unwrap_or(format!("it ended with {status}")),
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
        let pause =
            MIN_BACKOFF.saturating_mul(2u32.saturating_pow(self.quick_exits - 1)).min(MAX_BACKOFF);
        let what =
            if self.quick_exits >= CRASH_LOOP_EXITS { "is in a crash loop" } else { "has ended" };
        log.write_own(
            "ERROR",
            format!("worker {} {what}, and starts again in {pause:?}: {error}", self.id()),
        );
        self.start = Instant::now() + pause;
        self.exits = self.exits.saturating_add(1);
        self.error = Some(error);
    }

    fn spawn(&self, folder: &TopologyFolder, log: &TopologyLog) -> io::Result<Child> {
        let id = self.id();
        let LaunchSpec { version, environment, .. } = &*self.launch;
        let mut http = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        if let (Some(first), Some(slot)) = (version.operations.http, self.slot) {
            let port = if first.port() == 0 { 0 } else { u32::from(first.port()) + slot };
            http = SocketAddr::new(
                first.ip(),
                port.try_into().map_err(|_| io::Error::other("its port is over 65535"))?,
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

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
