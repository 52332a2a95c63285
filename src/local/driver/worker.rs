//! The machinery under the driver's public methods. It starts the worker, plays the part of the
//! consumer group by assigning partitions, and runs the worker's tasks step by step on the test's
//! thread.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;

use super::{Driver, or_panic};
use crate::api::RunMode;
use crate::base::scheduler::Task;
use crate::base::{Error, Result};
use crate::engine;
use crate::engine::WorkerProgress;
use crate::lake::LakeConnector;
use crate::local::controlled_source::ControlledSource;
use crate::local::network::Network;
use crate::spi::source::{Assignment, GroupEvent};
use crate::stores::OpenStore;

/// A wait that has not ended after this long on the test's clock is taken to be endless.
const WAIT_LIMIT: Duration = Duration::from_secs(3600);
/// Far more scheduler steps than any input needs before the worker is idle.
const MAX_STEPS: u32 = 5_000_000;

/// The worker that is running, or the last one that ran.
#[derive(Default)]
pub(super) struct DriverWorker {
    /// The worker's main task, or `None` once it has ended. Dropping the task is a crash.
    pub task: Option<Task<Result<()>>>,
    /// Dropping this sender asks the worker to stop.
    pub stop: Option<oneshot::Sender<()>>,
    /// The source of each spout, indexed by `SpoutId`.
    pub sources: Vec<AssignedSource>,
    pub progress: Arc<WorkerProgress>,
}

/// A spout's source, with the partitions that the driver has assigned to it.
pub(super) struct AssignedSource {
    pub controlled: Arc<ControlledSource>,
    /// The last assignment that was sent, or `None` before the worker has joined.
    pub assigned: Option<Assignment>,
}

impl Driver {
    /// Starts a new worker. A worker that is still running is dropped, which is a crash.
    pub(super) fn start_worker(&mut self) -> Result<()> {
        self.worker = DriverWorker::default();
        let mut setup = self.test.setup()?;
        let scheduler = self.runner.scheduler();
        let context =
            setup.topology.context(RunMode::Local(None, self.tables.clone()), scheduler.clock());
        let mut connections = self.servers.connect(&mut setup, &context)?;
        for (connection, (_, spout)) in connections.iter_mut().zip(&setup.topology.spouts) {
            // A custom spout's storage is already behind the faulty network, so its source gets a
            // reliable one.
            let network = match spout.connector.is_user_code() {
                true => Network::instant(scheduler.clone()),
                false => self.network.clone(),
            };
            let controlled = ControlledSource::new(
                network,
                connection.source.clone(),
                connection.changelog.clone(),
            );
            connection.source = controlled.clone();
            connection.changelog = controlled.clone();
            self.worker.sources.push(AssignedSource { controlled, assigned: None });
        }
        let stores = self.stores.clone();
        let open_store: OpenStore = Arc::new(move |url| match stores.get(url) {
            Some(store) => Ok(Arc::new(store.clone())),
            None => Err(Error::fatal(format!(
                "the topology had no file sink at {url} when the test began"
            ))),
        });
        let mut two_phase = LakeConnector::new(&setup.topology, open_store);
        let probe = self.probe.clone();
        two_phase.file_observer = Some(Box::new(move |topic, files| probe.see_files(topic, files)));
        let worker = engine::Worker {
            topology: setup.topology,
            options: setup.options,
            context,
            scheduler: scheduler.clone(),
            connections,
            two_phase,
            progress: self.worker.progress.clone(),
            probe: Some(self.probe.clone()),
        };
        let (stop, stopped) = oneshot::channel();
        self.worker.task = Some(scheduler.spawn(worker.run(stopped.map(drop))));
        self.worker.stop = Some(stop);
        Ok(())
    }

    /// Returns all partitions of a source that the test has not revoked.
    fn assignment(&self, controlled: &ControlledSource) -> Result<Assignment> {
        let mut assignment = Assignment::new();
        for topic in block_on(controlled.source.topics())? {
            let count =
                block_on(controlled.source.describe(&topic))?.map_or(0, |info| info.partitions);
            for partition in (0..count).filter(|&p| !self.revoked.contains(&(topic.clone(), p))) {
                assignment.entry(topic.clone()).or_default().insert(partition);
            }
        }
        Ok(assignment)
    }

    /// Sends the worker any changes to its partitions, and returns whether there were any. Fails if
    /// the worker has stopped with an error.
    pub(super) fn sync_assignments(&mut self) -> Result<bool> {
        if let Some(ended) = self.worker.task.as_mut().and_then(FutureExt::now_or_never) {
            self.worker.task = None;
            ended?;
        }
        let mut has_changed = false;
        for spout in 0..self.worker.sources.len() {
            let AssignedSource { controlled, assigned } = &self.worker.sources[spout];
            let Some(listener) = controlled.listener.get() else { continue };
            let assignment = self.assignment(controlled)?;
            if assigned.as_ref() != Some(&assignment) {
                listener(GroupEvent::Assigned(assignment.clone(), Arc::new(())));
                self.worker.sources[spout].assigned = Some(assignment);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Asks the worker to roll and publish its files now. One event reaches the whole worker.
    pub(super) fn ask_to_publish(&self) {
        let listeners =
            self.worker.sources.iter().filter_map(|source| source.controlled.listener.get());
        listeners.take(1).for_each(|listener| listener(GroupEvent::Publish));
    }

    /// Runs until every task is waiting for the clock or for input.
    pub(super) fn try_catch_up(&mut self) -> Result<()> {
        self.sync_assignments()?;
        for _ in 0..MAX_STEPS {
            if !self.runner.step() && !self.sync_assignments()? {
                return Ok(());
            }
        }
        Err(Error::fatal(
            "the worker never becomes idle. A spout with no end must wait on `Context::clock`",
        ))
    }

    #[track_caller]
    pub(super) fn catch_up(&mut self) {
        or_panic(self.try_catch_up().map_err(stopped));
    }

    /// Moves the clock from timer to timer until `is_done`. Returns false if [`WAIT_LIMIT`] passes
    /// first.
    pub(super) fn run_until(
        &mut self,
        is_done: impl Fn(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let limit = self.runner.scheduler().now() + WAIT_LIMIT;
        loop {
            self.try_catch_up()?;
            if is_done(self)? {
                return Ok(true);
            }
            if !self.runner.wait(limit) {
                return Ok(false);
            }
        }
    }

    /// Names an assigned partition that has uncommitted messages, or a spout that has not joined
    /// yet.
    pub(super) fn lagging(&self) -> Option<String> {
        for (AssignedSource { controlled, assigned }, (node, spout)) in
            self.worker.sources.iter().zip(&self.topology.spouts)
        {
            let Some(assignment) = assigned else {
                return Some(self.topology.nodes[*node].name.to_string());
            };
            for (topic, partitions) in assignment {
                let is_done = |&&partition: &&i32| match spout.connector.is_user_code() {
                    true => controlled.source.is_caught_up(partition),
                    false => self.servers.broker.with(topic, partition, |log| {
                        log.committed.as_ref().is_some_and(|stored| stored.offset == log.end)
                    }),
                };
                if let Some(partition) = partitions.iter().find(|partition| !is_done(partition)) {
                    return Some(format!("{topic}:{partition}"));
                }
            }
        }
        None
    }
}

/// Marks an error as the one that the worker stopped with.
pub(super) fn stopped(error: Error) -> Error {
    error.context("the worker has stopped")
}
