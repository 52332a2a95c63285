//! Keeps one topology's workers running, and carries out its updates. An update that has begun is
//! finished or undone here, even if the command that asked for it is gone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::folder::{SupervisorReply, SupervisorState, TopologyFolder};
use super::log::TopologyLog;
use super::worker::{LaunchSpec, WorkerProcess};
use super::{Host, POLL, folder};
use crate::app::deploy::version::decode;
use crate::app::deploy::{
    Goal, Platform, STOP_GRACE, Version, VersionOutcome, concurrent_change, failed_update,
};
use crate::base::{Error, Result};

/// How long all workers must stay ready. A group hands partitions over in two rounds, so a worker
/// is ready once before it has any.
const STEADY_TIME: Duration = Duration::from_secs(3);
/// The same before the first old worker is stopped, with time for that to drain what it hands over.
const TRIAL_TIME: Duration = Duration::from_secs(8);
/// How long a detached supervisor waits for the command that started it.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct SupervisorRequest {
    format: u32,
    order: SupervisorCommand,
}

impl SupervisorRequest {
    pub fn new(order: SupervisorCommand) -> Self {
        Self { format: folder::FORMAT, order }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SupervisorCommand {
    Pursue {
        id: u64,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
        environment: Vec<(OsString, OsString)>,
    },
    Quit,
}

struct Supervisor {
    folder: TopologyFolder,
    log: TopologyLog,
    state: SupervisorState,
    saved: Option<SupervisorState>,
    workers: Vec<WorkerProcess>,
    launches: BTreeMap<u64, Rc<LaunchSpec>>,
    /// Set by a signal, or by the order to quit.
    is_quitting: Arc<AtomicBool>,
}

/// Runs until it is told to quit. One that is not detached takes over from one that is.
pub(crate) fn run(host: &Host, name: &str, is_detached: bool) -> Result<()> {
    let folder = host.folder(name);
    if !folder.exists() {
        return Err(host.unknown(name));
    }
    let mut command_lock = None;
    if is_detached {
        // Without a terminal, it outlives the one that it was started from.
        rustix::process::setsid()?;
    } else {
        command_lock = Some(host.lock(name)?);
        if folder.is_supervised() && folder.state()?.is_detached {
            folder.send(&SupervisorRequest::new(SupervisorCommand::Quit))?;
        } else if folder.is_supervised() {
            return Err(Error::fatal(format!(
                "`{name}` has a supervisor already; stop that first"
            )));
        }
    }
    let _lock = await_lock(&folder)?;
    let is_quitting = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, is_quitting.clone())?;
    }
    let mut state = folder.state()?;
    state.pid = std::process::id();
    state.is_detached = is_detached;
    state.is_changing = false;
    state.workers.clear();
    folder.save(&state)?;
    let commands = listen(folder.listen()?, is_quitting.clone())?;
    drop(command_lock);
    let log = TopologyLog::new(folder.clone());
    let workers = Vec::new();
    let launches = BTreeMap::new();
    let mut supervisor =
        Supervisor { folder, log, state, saved: None, workers, launches, is_quitting };
    let result = supervisor.serve(&commands);
    supervisor.stop_where(|_| true);
    result
}

/// The last supervisor may still be stopping its workers.
fn await_lock(folder: &TopologyFolder) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < STOP_GRACE * 2 {
        if let Some(lock) = folder::try_lock(&folder.supervisor_lock())? {
            return Ok(lock);
        }
        sleep(POLL);
    }
    Err(Error::fatal("another supervisor does not end; its process id is in state.json"))
}

fn listen(pipe: File, is_quitting: Arc<AtomicBool>) -> Result<Receiver<SupervisorCommand>> {
    let (sender, commands) = crossbeam_channel::unbounded();
    let read = move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            match decode("a command's request", &line, folder::FORMAT) {
                Ok(SupervisorRequest { order: SupervisorCommand::Quit, .. }) => {
                    is_quitting.store(true, Relaxed)
                }
                Ok(SupervisorRequest { order, .. }) => drop(sender.send(order)),
                // A later program finds this one's format in its state, and so need never send another.
                Err(error) => drop(writeln!(std::io::stderr(), "{error}")),
            }
        }
    };
    std::thread::Builder::new().spawn(read)?;
    Ok(commands)
}

impl Supervisor {
    fn serve(&mut self, commands: &Receiver<SupervisorCommand>) -> Result<()> {
        let mut first = None;
        if self.state.is_detached {
            first = Some(commands.recv_timeout(FIRST_REQUEST_TIMEOUT)?);
        } else if let Some(goal) = self.state.goal {
            let launch = self.launch(goal.version, Vec::new())?;
            (0..goal.workers)
                .filter(|_| goal.active)
                .for_each(|slot| self.start(Some(slot), &launch));
        }
        while !self.is_quitting.load(Relaxed) {
            let order = first.take().or_else(|| commands.recv_timeout(POLL * 2).ok());
            if let Some(SupervisorCommand::Pursue { id, from, goal, timeout, environment }) = order
            {
                self.state.is_changing = true;
                let result = if from == self.state.goal.map(|goal| goal.version) {
                    self.discard_unproven_launch(goal.version);
                    self.launch(goal.version, environment)
                        .and_then(|_| self.apply_goal(goal, timeout))
                } else {
                    Err(concurrent_change())
                };
                let error = result.err().map(|error| error.to_string());
                error.iter().for_each(|error| self.log.write_own("ERROR", error));
                self.state.is_changing = false;
                self.state.answer = Some(SupervisorReply { id, error });
                self.poll();
                if self.state.goal.is_none() && self.state.is_detached {
                    break;
                }
            }
            self.poll();
        }
        Ok(())
    }

    /// A version keeps the variables that it first got, and a rollback those of its model. So a
    /// later command needs no secrets.
    fn launch(
        &mut self,
        number: u64,
        offered: Vec<(OsString, OsString)>,
    ) -> Result<Rc<LaunchSpec>> {
        if let Some(launch) = self.launches.get(&number) {
            return Ok(launch.clone());
        }
        let version = Version::read(&self.folder.version(number))?;
        let model = version
            .rollback_to
            .and_then(|model| self.launches.get(&model))
            .filter(|model| model.has_worked.get());
        // Under systemd, its own come from the unit, and a command adds to them.
        let uses_own = offered.is_empty() || !self.state.is_detached;
        let fresh = || std::env::vars_os().filter(|_| uses_own).chain(offered).collect();
        let environment = model.map_or_else(fresh, |model| model.environment.clone());
        Ok(self
            .launches
            .entry(number)
            .or_insert(Rc::new(LaunchSpec { version, environment, has_worked: false.into() }))
            .clone())
    }

    /// Variables with which no worker has been ready give way to those of the next command.
    fn discard_unproven_launch(&mut self, number: u64) {
        let is_ready =
            |w: &WorkerProcess| w.launch.version.number == number && w.unready().is_none();
        if self.launches.get(&number).is_some_and(|launch| !launch.has_worked.get())
            && !self.workers.iter().any(is_ready)
        {
            self.stop_where(|worker| worker.launch.version.number == number);
            self.launches.remove(&number);
        }
    }

    fn apply_goal(&mut self, goal: Goal, timeout: Duration) -> Result<()> {
        let old = self.state.goal;
        if old.is_some_and(|old| old.version == goal.version) {
            self.state.goal = Some(goal);
            return self.roll_out(goal, timeout, false);
        }
        let Err(error) = self.roll_out(goal, timeout, true) else {
            self.state.goal = Some(goal);
            return self.folder.record_outcome(goal.version, &VersionOutcome::Ready);
        };
        self.stop_where(|worker| worker.launch.version.number == goal.version);
        let restored = old.map(|old| (old, self.roll_out(old, timeout, false)));
        self.folder.record_outcome(goal.version, &VersionOutcome::Failed(error.to_string()))?;
        Err(failed_update(goal, &error, restored))
    }

    /// A trial worker stands in while the others are replaced one by one, so each keeps its port.
    fn roll_out(&mut self, goal: Goal, timeout: Duration, is_update: bool) -> Result<()> {
        let launch = self.launch(goal.version, Vec::new())?;
        let wanted = if goal.active { goal.workers } else { 0 };
        let is_old = |worker: &WorkerProcess| worker.launch.version.number != goal.version;
        let is_exclusive = |launch: &LaunchSpec| launch.version.one_worker.is_some();
        if !is_update
            || is_exclusive(&launch)
            || self.workers.iter().any(|w| is_exclusive(&w.launch))
        {
            self.stop_where(is_old);
        }
        if self.workers.iter().any(is_old) {
            self.start(None, &launch);
            self.await_ready(goal, timeout, TRIAL_TIME)?;
        }
        self.stop_where(|worker| worker.slot.is_some_and(|slot| slot >= wanted));
        for slot in 0..wanted {
            let replaces =
                self.workers.iter().any(|worker| worker.slot == Some(slot) && is_old(worker));
            self.stop_where(|worker| worker.slot == Some(slot) && is_old(worker));
            self.start(Some(slot), &launch);
            if replaces {
                self.await_ready(goal, timeout, Duration::ZERO)?;
            }
        }
        self.stop_where(|worker| worker.slot.is_none());
        self.await_ready(goal, timeout, if wanted > 0 { STEADY_TIME } else { Duration::ZERO })
    }

    fn start(&mut self, slot: Option<u32>, launch: &Rc<LaunchSpec>) {
        self.log.set(&launch.version.operations);
        match self.workers.iter_mut().find(|worker| worker.slot == slot) {
            Some(present) => present.skip_backoff(),
            None if self.is_quitting.load(Relaxed) => {}
            None => self.workers.push(WorkerProcess::new(slot, launch.clone())),
        }
    }

    fn stop_where(&mut self, should_stop: impl Fn(&WorkerProcess) -> bool) {
        self.workers.iter_mut().filter(|worker| should_stop(worker)).for_each(WorkerProcess::stop);
        while self.workers.iter().any(WorkerProcess::is_stopping) {
            sleep(POLL / 2);
            self.poll();
        }
    }

    /// Until all workers of the goal's version have been ready for `steady`. It fails at once if
    /// one ends.
    fn await_ready(&mut self, goal: Goal, timeout: Duration, steady: Duration) -> Result<()> {
        let is_new = |worker: &&WorkerProcess| worker.launch.version.number == goal.version;
        let has_run = self.state.goal.is_some_and(|old| old.version == goal.version);
        let before = |worker: &WorkerProcess| (worker.slot, if has_run { worker.exits } else { 0 });
        let exits: BTreeMap<_, _> = self.workers.iter().map(before).collect();
        let began = Instant::now();
        let mut ready_since = None;
        loop {
            self.poll();
            if self.is_quitting.load(Relaxed) {
                return Err(Error::fatal("the supervisor was told to stop"));
            }
            let mut workers = self.workers.iter().filter(is_new);
            if let Some(ended) = workers.clone().find(|worker| worker.exits > exits[&worker.slot]) {
                return Err(Error::fatal(ended.error.clone().unwrap_or_default()));
            }
            match workers.find_map(|worker| Some((worker.id(), worker.unready()?))) {
                Some((id, why)) if began.elapsed() > timeout => {
                    return Err(Error::fatal(format!(
                        "worker {id} is not ready after {timeout:?}: {why}"
                    )));
                }
                Some(_) => ready_since = None,
                None if ready_since.get_or_insert(Instant::now()).elapsed() >= steady => {
                    return Ok(());
                }
                None => {}
            }
            sleep(POLL);
        }
    }

    /// A state that cannot be saved is no reason to stop workers. It is tried again.
    fn poll(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.poll(&self.folder, &self.log));
        self.workers.retain(|worker| !worker.is_gone());
        self.workers.sort_by_key(|worker| worker.slot);
        self.state.workers = self.workers.iter().map(WorkerProcess::state).collect();
        if self.saved.as_ref() != Some(&self.state) && self.folder.save(&self.state).is_ok() {
            self.saved = Some(self.state.clone());
        }
    }
}
