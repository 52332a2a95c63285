//! The supervisor process of one topology on a host, which `topology supervise` runs. It keeps the
//! workers running and rolls out updates.
//!
//! Commands send it requests through a named pipe, and read its steps and replies from `state.json`. An
//! update that has begun is finished or undone here, even if the command that requested it has
//! exited. A new version becomes the stored goal only once its workers are ready. A new goal for
//! the same version, as from `rebalance`, is stored first and is not undone.
//!
//! A *detached* supervisor was started in the background by a command, and not by systemd or a
//! user. A *slot* is a worker's number. The *trial* worker is an extra one that tests a new
//! version.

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

use super::environment::RememberedEnvironments;
use super::folder::{RequestProgress, SupervisorReply, SupervisorState, TopologyFolder};
use super::log::TopologyLog;
use super::worker::{LaunchSpec, WorkerProcess};
use super::{Host, POLL, files, folder};
use crate::app::deploy::steps::{WorkerSteps, undoing};
use crate::app::deploy::version::decode;
use crate::app::deploy::{
    Goal, Platform, STOP_GRACE, Version, VersionOutcome, concurrent_change, failed_update,
};
use crate::base::{Error, Result};

/// How long all workers must stay ready for a rollout to succeed. A consumer group moves partitions
/// in two rounds, so a new worker is briefly ready before it has any.
const STEADY_TIME: Duration = Duration::from_secs(3);
/// How long the trial worker must stay ready before the first old worker is stopped. This includes
/// time for old workers to drain the partitions that they hand over.
const TRIAL_TIME: Duration = Duration::from_secs(8);
/// How long a detached supervisor waits for the command that started it.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// One line of JSON in the supervisor's pipe.
#[derive(Serialize, Deserialize)]
pub(super) struct SupervisorRequest {
    format: u32,
    #[serde(rename = "order")]
    command: SupervisorCommand,
}

impl SupervisorRequest {
    pub fn new(command: SupervisorCommand) -> Self {
        Self { format: folder::FORMAT, command }
    }
}

/// What a `topology` command asks the supervisor to do.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SupervisorCommand {
    /// See `Platform::apply_goal`.
    #[serde(rename = "pursue")]
    ApplyGoal {
        /// A random number that the reply repeats.
        id: u64,
        from: Option<u64>,
        goal: Goal,
        timeout: Duration,
        /// The command's environment variables, for the workers.
        environment: Vec<(OsString, OsString)>,
    },
    /// Write the variables of a version to the reply pipe `id`.
    SendEnvironment { id: u64, version: u64 },
    /// Stop all workers and exit.
    Quit,
}

/// The state of the supervisor's single loop.
struct Supervisor {
    folder: TopologyFolder,
    log: TopologyLog,
    state: SupervisorState,
    /// What `state.json` holds, so that it is written only after a change.
    saved: Option<SupervisorState>,
    workers: Vec<WorkerProcess>,
    /// How to start each version that this supervisor has run, by version number.
    launches: BTreeMap<u64, Rc<LaunchSpec>>,
    environments: RememberedEnvironments,
    worker_steps: WorkerSteps,
    /// Set by a signal or by `SupervisorCommand::Quit`.
    is_quitting: Arc<AtomicBool>,
}

/// Runs the supervisor until it is told to quit. A supervisor in the foreground, as under systemd,
/// takes over from a detached one.
pub(crate) fn run(host: &Host, name: &str, is_detached: bool) -> Result<()> {
    let folder = host.folder(name);
    if !folder.exists() {
        return Err(host.unknown(name));
    }
    let mut command_lock = None;
    if is_detached {
        // Leave the terminal's session, so that closing the terminal does not end the supervisor.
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
    state.sends_environment = true;
    state.is_changing = false;
    state.workers.clear();
    folder.save(&state)?;
    let environments = RememberedEnvironments::default();
    let commands = listen(folder.clone(), environments.clone(), is_quitting.clone())?;
    drop(command_lock);
    let log = TopologyLog::new(folder.clone());
    let workers = Vec::new();
    let launches = BTreeMap::new();
    let mut supervisor = Supervisor {
        folder,
        log,
        state,
        saved: None,
        workers,
        launches,
        environments,
        worker_steps: WorkerSteps::default(),
        is_quitting,
    };
    let result = supervisor.serve(&commands);
    supervisor.stop_where(|_| true);
    result
}

/// Takes the supervisor's lock. The previous supervisor may still hold it while it stops its
/// workers.
fn await_lock(folder: &TopologyFolder) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < STOP_GRACE * 2 {
        if let Some(lock) = files::try_lock(&folder.supervisor_lock())? {
            return Ok(lock);
        }
        sleep(POLL);
    }
    Err(Error::fatal("another supervisor does not end; its process id is in state.json"))
}

/// Reads requests from the folder's pipe on a new thread. `Quit` and `SendEnvironment` are not
/// queued, so that they take effect during a rollout.
fn listen(
    folder: TopologyFolder,
    environments: RememberedEnvironments,
    is_quitting: Arc<AtomicBool>,
) -> Result<Receiver<SupervisorCommand>> {
    let pipe = folder.listen()?;
    let (sender, commands) = crossbeam_channel::unbounded();
    let read = move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            match decode("a command's request", &line, folder::FORMAT) {
                Ok(SupervisorRequest { command: SupervisorCommand::Quit, .. }) => {
                    is_quitting.store(true, Relaxed)
                }
                Ok(SupervisorRequest {
                    command: SupervisorCommand::SendEnvironment { id, version },
                    ..
                }) => environments.send(&folder, version, id),
                Ok(SupervisorRequest { command, .. }) => {
                    _ = sender.send(command);
                }
                // A newer program reads this supervisor's format from `state.json`, so it need
                // never send a format that is unknown here.
                Err(error) => {
                    _ = writeln!(std::io::stderr(), "{error}");
                }
            }
        }
    };
    std::thread::Builder::new().spawn(read)?;
    Ok(commands)
}

impl Supervisor {
    /// The main loop. A detached supervisor waits for its first command, and any other resumes the
    /// stored goal.
    fn serve(&mut self, commands: &Receiver<SupervisorCommand>) -> Result<()> {
        let mut first = None;
        if self.state.is_detached {
            first = Some(commands.recv_timeout(FIRST_REQUEST_TIMEOUT)?);
        } else if let Some(goal) = self.state.goal {
            let launch = self.launch(goal.version, Vec::new())?;
            if goal.active {
                for slot in 0..goal.workers {
                    self.start(Some(slot), &launch);
                }
            }
        }
        while !self.is_quitting.load(Relaxed) {
            let command = first.take().or_else(|| commands.recv_timeout(POLL * 2).ok());
            if let Some(SupervisorCommand::ApplyGoal { id, from, goal, timeout, environment }) =
                command
            {
                self.state.is_changing = true;
                self.state.progress = Some(RequestProgress { id, steps: Vec::new() });
                self.worker_steps = WorkerSteps::new(&self.state.workers);
                let result = if from == self.state.goal.map(|goal| goal.version) {
                    self.discard_unproven_launch(goal.version);
                    self.launch(goal.version, environment)
                        .and_then(|_| self.apply_goal(goal, timeout))
                } else {
                    Err(concurrent_change())
                };
                let error = result.err().map(|error| error.to_string());
                if let Some(error) = &error {
                    self.log.write_own("ERROR", error);
                }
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

    /// Returns how to start the workers of version `number`. A version keeps the environment
    /// variables that it was first given, and a rollback gets those of the version that it copies,
    /// if they have worked. So a later command does not need the secrets.
    fn launch(
        &mut self,
        number: u64,
        command_environment: Vec<(OsString, OsString)>,
    ) -> Result<Rc<LaunchSpec>> {
        if let Some(launch) = self.launches.get(&number) {
            return Ok(launch.clone());
        }
        let version = Version::read(&self.folder.version(number))?;
        let original = version
            .rollback_to
            .and_then(|original| self.launches.get(&original))
            .filter(|original| original.has_worked.get());
        // Under systemd, the supervisor's environment comes from the unit, and the command's
        // variables are added to it.
        let inherits = command_environment.is_empty() || !self.state.is_detached;
        let new_environment =
            || std::env::vars_os().filter(|_| inherits).chain(command_environment).collect();
        let environment =
            original.map_or_else(new_environment, |original| original.environment.clone());
        let launch = Rc::new(LaunchSpec { version, environment, has_worked: false.into() });
        self.environments.insert(number, launch.environment.clone());
        self.launches.insert(number, launch.clone());
        Ok(launch)
    }

    /// If no worker of version `number` has ever been ready, stops its workers and forgets its
    /// environment variables, so that those of the current command are used instead.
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

    /// Rolls out `goal`. If it has a new version that fails, returns to the previous goal.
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
        self.add_steps([undoing(goal, old)]);
        self.stop_where(|worker| worker.launch.version.number == goal.version);
        let restored = old.map(|old| (old, self.roll_out(old, timeout, false)));
        self.folder.record_outcome(goal.version, &VersionOutcome::Failed(error.to_string()))?;
        Err(failed_update(goal, &error, restored))
    }

    /// Starts and stops workers until they match `goal`. `is_update` is true for a new version,
    /// which gets a rolling update unless it or a running version must have only one worker. It is
    /// false for a change within one version, and for the return from a failed update.
    ///
    /// In a rolling update, a trial worker of the new version must become ready first. It keeps
    /// running while the old workers are replaced one at a time, so each replacement can reuse its
    /// slot's port. Without a rolling update, all old workers are stopped first.
    fn roll_out(&mut self, goal: Goal, timeout: Duration, is_update: bool) -> Result<()> {
        let launch = self.launch(goal.version, Vec::new())?;
        let wanted = if goal.active { goal.workers } else { 0 };
        let is_old = |worker: &WorkerProcess| worker.launch.version.number != goal.version;
        let needs_one_worker = |launch: &LaunchSpec| launch.version.one_worker.is_some();
        if !is_update
            || needs_one_worker(&launch)
            || self.workers.iter().any(|w| needs_one_worker(&w.launch))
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

    /// Starts a worker in `slot`, which is its number, or `None` for the trial worker. If the slot
    /// has a worker that is waiting to restart, restarts it now.
    fn start(&mut self, slot: Option<u32>, launch: &Rc<LaunchSpec>) {
        self.log.configure(&launch.version.monitoring);
        match self.workers.iter_mut().find(|worker| worker.slot == slot) {
            Some(existing) => existing.skip_backoff(),
            None if self.is_quitting.load(Relaxed) => {}
            None => self.workers.push(WorkerProcess::new(slot, launch.clone())),
        }
    }

    /// Stops the matching workers, and waits until they have exited.
    fn stop_where(&mut self, should_stop: impl Fn(&WorkerProcess) -> bool) {
        self.workers.iter_mut().filter(|worker| should_stop(worker)).for_each(WorkerProcess::stop);
        self.publish_state();
        while self.workers.iter().any(WorkerProcess::is_stopping) {
            sleep(POLL / 2);
            self.poll();
        }
    }

    /// Waits until all workers of the goal's version have been ready for `steady`. Fails at once if
    /// any of them exits.
    fn await_ready(&mut self, goal: Goal, timeout: Duration, steady: Duration) -> Result<()> {
        let is_new = |worker: &&WorkerProcess| worker.launch.version.number == goal.version;
        let has_run = self.state.goal.is_some_and(|old| old.version == goal.version);
        let exits_so_far =
            |worker: &WorkerProcess| (worker.slot, if has_run { worker.exits } else { 0 });
        let exits: BTreeMap<_, _> = self.workers.iter().map(exits_so_far).collect();
        let began = Instant::now();
        let mut ready_since = None;
        let mut has_announced_wait = false;
        loop {
            self.poll();
            if self.is_quitting.load(Relaxed) {
                return Err(Error::fatal("the supervisor was told to stop"));
            }
            let mut workers = self.workers.iter().filter(is_new);
            if let Some(ended) = workers.find(|worker| worker.exits > exits[&worker.slot]) {
                return Err(Error::fatal(ended.error.clone().unwrap_or_default()));
            }
            match self.find_unready(goal) {
                Some((id, why)) if began.elapsed() > timeout => {
                    return Err(Error::fatal(format!(
                        "worker {id} is not ready after {timeout:?}: {why}"
                    )));
                }
                Some(_) => ready_since = None,
                None if ready_since.get_or_insert(Instant::now()).elapsed() >= steady => {
                    return Ok(());
                }
                None if !has_announced_wait => {
                    has_announced_wait = true;
                    self.add_steps([format!(
                        "checking that version {} stays ready for {steady:?}",
                        goal.version
                    )]);
                }
                None => {}
            }
            sleep(POLL);
        }
    }

    /// Asks each worker of the goal's version whether it is ready, and reports any changes. Returns the
    /// id and the reason of the first worker that is not.
    fn find_unready(&mut self, goal: Goal) -> Option<(String, String)> {
        let mut first = None;
        let mut steps = Vec::new();
        for worker in self.workers.iter().filter(|w| w.launch.version.number == goal.version) {
            let state = worker.state();
            let unready = worker.unready();
            // A worker without an address has been reported as starting.
            if state.address.is_some() {
                steps.extend(self.worker_steps.follow_readiness(&state, unready.as_deref()));
            }
            first = first.or(unready.map(|why| (state.id, why)));
        }
        self.add_steps(steps);
        first
    }

    /// Adds lines for the command whose request is being carried out, if there is one.
    fn add_steps(&mut self, steps: impl IntoIterator<Item = String>) {
        if let Some(progress) = self.state.progress.as_mut().filter(|_| self.state.is_changing) {
            progress.steps.extend(steps);
        }
    }

    /// Restarts or reaps workers as needed.
    fn poll(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.poll(&self.folder, &self.log));
        self.workers.retain(|worker| !worker.is_gone());
        self.publish_state();
    }

    /// Saves the state if it has changed. A failure to save does not stop the workers; the next poll
    /// tries again.
    fn publish_state(&mut self) {
        self.workers.sort_by_key(|worker| worker.slot);
        self.state.workers = self.workers.iter().map(WorkerProcess::state).collect();
        let steps = self.worker_steps.follow_processes(&self.state.workers);
        self.add_steps(steps);
        if self.saved.as_ref() != Some(&self.state) && self.folder.save(&self.state).is_ok() {
            self.saved = Some(self.state.clone());
        }
    }
}
