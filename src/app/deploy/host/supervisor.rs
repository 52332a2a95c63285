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

use super::folder::{Answer, Folder, State};
use super::log::Log;
use super::worker::{Launch, Worker};
use super::{Host, POLL, folder};
use crate::app::deploy::version::decode;
use crate::app::deploy::{GRACE, Goal, Outcome, Platform, Version, failed_update, overtaken};
use crate::base::{Error, Result};

/// How long all workers must stay ready. A group hands partitions over in two rounds, so a worker
/// is ready once before it has any.
const STEADY: Duration = Duration::from_secs(3);
/// The same before the first old worker is stopped, with time for that to drain what it hands over.
const TRIAL: Duration = Duration::from_secs(8);
/// How long a detached supervisor waits for the command that started it.
const FIRST_REQUEST: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    format: u32,
    order: Order,
}

impl Request {
    pub fn new(order: Order) -> Self {
        Self { format: folder::FORMAT, order }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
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
    folder: Folder,
    log: Log,
    state: State,
    saved: Option<State>,
    workers: Vec<Worker>,
    launches: BTreeMap<u64, Rc<Launch>>,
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
            folder.send(&Request::new(Order::Quit))?;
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
    let orders = listen(folder.listen()?, is_quitting.clone())?;
    drop(command_lock);
    let log = Log::new(folder.clone());
    let workers = Vec::new();
    let launches = BTreeMap::new();
    let mut supervisor =
        Supervisor { folder, log, state, saved: None, workers, launches, is_quitting };
    let result = supervisor.serve(&orders);
    supervisor.stop_where(|_| true);
    result
}

/// The last supervisor may still be stopping its workers.
fn await_lock(folder: &Folder) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < GRACE * 2 {
        if let Some(lock) = folder::try_lock(&folder.supervisor_lock())? {
            return Ok(lock);
        }
        sleep(POLL);
    }
    Err(Error::fatal("another supervisor does not end; its process id is in state.json"))
}

fn listen(pipe: File, is_quitting: Arc<AtomicBool>) -> Result<Receiver<Order>> {
    let (sender, orders) = crossbeam_channel::unbounded();
    let read = move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            match decode("a command's request", &line, folder::FORMAT) {
                Ok(Request { order: Order::Quit, .. }) => is_quitting.store(true, Relaxed),
                Ok(Request { order, .. }) => drop(sender.send(order)),
                // A later program finds this one's format in its state, and so need never send another.
                Err(error) => drop(writeln!(std::io::stderr(), "{error}")),
            }
        }
    };
    std::thread::Builder::new().spawn(read)?;
    Ok(orders)
}

impl Supervisor {
    fn serve(&mut self, orders: &Receiver<Order>) -> Result<()> {
        let mut first = None;
        if self.state.is_detached {
            first = Some(orders.recv_timeout(FIRST_REQUEST)?);
        } else if let Some(goal) = self.state.goal {
            let launch = self.launch(goal.version, Vec::new())?;
            (0..goal.workers)
                .filter(|_| goal.active)
                .for_each(|slot| self.start(Some(slot), &launch));
        }
        while !self.is_quitting.load(Relaxed) {
            let order = first.take().or_else(|| orders.recv_timeout(POLL * 2).ok());
            if let Some(Order::Pursue { id, from, goal, timeout, environment }) = order {
                self.state.is_changing = true;
                let result = if from == self.state.goal.map(|goal| goal.version) {
                    self.forget_if_hopeless(goal.version);
                    self.launch(goal.version, environment).and_then(|_| self.pursue(goal, timeout))
                } else {
                    Err(overtaken())
                };
                let error = result.err().map(|error| error.to_string());
                error.iter().for_each(|error| self.log.say("ERROR", error));
                self.state.is_changing = false;
                self.state.answer = Some(Answer { id, error });
                self.tend();
                if self.state.goal.is_none() && self.state.is_detached {
                    break;
                }
            }
            self.tend();
        }
        Ok(())
    }

    /// A version keeps the variables that it first got, and a rollback those of its model. So a
    /// later command needs no secrets.
    fn launch(&mut self, number: u64, offered: Vec<(OsString, OsString)>) -> Result<Rc<Launch>> {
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
            .or_insert(Rc::new(Launch { version, environment, has_worked: false.into() }))
            .clone())
    }

    /// Variables with which no worker has been ready give way to those of the next command.
    fn forget_if_hopeless(&mut self, number: u64) {
        let is_ready = |w: &Worker| w.launch.version.number == number && w.unready().is_none();
        if self.launches.get(&number).is_some_and(|launch| !launch.has_worked.get())
            && !self.workers.iter().any(is_ready)
        {
            self.stop_where(|worker| worker.launch.version.number == number);
            self.launches.remove(&number);
        }
    }

    fn pursue(&mut self, goal: Goal, timeout: Duration) -> Result<()> {
        let old = self.state.goal;
        if old.is_some_and(|old| old.version == goal.version) {
            self.state.goal = Some(goal);
            return self.reach(goal, timeout, false);
        }
        let Err(error) = self.reach(goal, timeout, true) else {
            self.state.goal = Some(goal);
            return self.folder.conclude(goal.version, &Outcome::Ready);
        };
        self.stop_where(|worker| worker.launch.version.number == goal.version);
        let restored = old.map(|old| (old, self.reach(old, timeout, false)));
        self.folder.conclude(goal.version, &Outcome::Failed(error.to_string()))?;
        Err(failed_update(goal, &error, restored))
    }

    /// A trial worker stands in while the others are replaced one by one, so each keeps its port.
    fn reach(&mut self, goal: Goal, timeout: Duration, is_update: bool) -> Result<()> {
        let launch = self.launch(goal.version, Vec::new())?;
        let wanted = if goal.active { goal.workers } else { 0 };
        let is_old = |worker: &Worker| worker.launch.version.number != goal.version;
        let is_exclusive = |launch: &Launch| launch.version.one_worker.is_some();
        if !is_update
            || is_exclusive(&launch)
            || self.workers.iter().any(|w| is_exclusive(&w.launch))
        {
            self.stop_where(is_old);
        }
        if self.workers.iter().any(is_old) {
            self.start(None, &launch);
            self.await_ready(goal, timeout, TRIAL)?;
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
        self.await_ready(goal, timeout, if wanted > 0 { STEADY } else { Duration::ZERO })
    }

    fn start(&mut self, slot: Option<u32>, launch: &Rc<Launch>) {
        self.log.set(&launch.version.operations);
        match self.workers.iter_mut().find(|worker| worker.slot == slot) {
            Some(present) => present.hurry(),
            None if self.is_quitting.load(Relaxed) => {}
            None => self.workers.push(Worker::new(slot, launch.clone())),
        }
    }

    fn stop_where(&mut self, is_meant: impl Fn(&Worker) -> bool) {
        self.workers.iter_mut().filter(|worker| is_meant(worker)).for_each(Worker::stop);
        while self.workers.iter().any(Worker::is_stopping) {
            sleep(POLL / 2);
            self.tend();
        }
    }

    /// Until all workers of the goal's version have been ready for `steady`. It fails at once if
    /// one ends.
    fn await_ready(&mut self, goal: Goal, timeout: Duration, steady: Duration) -> Result<()> {
        let is_new = |worker: &&Worker| worker.launch.version.number == goal.version;
        let has_run = self.state.goal.is_some_and(|old| old.version == goal.version);
        let before = |worker: &Worker| (worker.slot, if has_run { worker.exits } else { 0 });
        let exits: BTreeMap<_, _> = self.workers.iter().map(before).collect();
        let began = Instant::now();
        let mut ready_since = None;
        loop {
            self.tend();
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
    fn tend(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.tend(&self.folder, &self.log));
        self.workers.retain(|worker| !worker.is_gone());
        self.workers.sort_by_key(|worker| worker.slot);
        self.state.workers = self.workers.iter().map(Worker::state).collect();
        if self.saved.as_ref() != Some(&self.state) && self.folder.save(&self.state).is_ok() {
            self.saved = Some(self.state.clone());
        }
    }
}
