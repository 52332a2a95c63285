//! The backend for the worker in this process. It reads the worker's counters directly, and passes
//! taps to `samples` and admin queries to `admin_queries`.
//!
//! `cli::run` creates it for `run` and `local --ui`. It describes only this worker, even if the
//! topology has others. `api` checks access before it calls a backend.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::ApiBackend;
use crate::app::deploy::{CommandLines, Deployment, Overview};
use crate::app::ui::admin_queries::AdminQuerySender;
use crate::app::ui::query::{ApiError, ApiQuery, QueryKind};
use crate::app::ui::samples::TapSampler;
use crate::base::Error;
use crate::engine::WorkerProgress;
use crate::topology::Topology;

/// Presents this process's worker to the API as a topology with one worker.
pub(crate) struct InProcessWorker {
    name: String,
    progress: Arc<WorkerProgress>,
    sampler: TapSampler,
    admin_queries: AdminQuerySender,
    /// Set once the worker listens, because a command may name its address.
    commands: OnceLock<CommandLines>,
    /// Set when a run in local mode has ended, to its error if it had one.
    exit_error: OnceLock<Option<String>>,
}

impl InProcessWorker {
    pub fn new(
        topology: &Topology,
        progress: Arc<WorkerProgress>,
        admin_queries: AdminQuerySender,
    ) -> Self {
        let sampler = TapSampler::new(topology, progress.taps.clone());
        Self {
            name: topology.shown_name().to_owned(),
            progress,
            sampler,
            admin_queries,
            commands: OnceLock::new(),
            exit_error: OnceLock::new(),
        }
    }

    /// Keeps the last records of every stream, for a local run that may end before anyone opens
    /// the page.
    pub fn keeping_samples(self) -> Self {
        Self { sampler: self.sampler.for_local_run(), ..self }
    }

    /// Sets the commands that the page offers.
    pub fn offer(&self, commands: CommandLines) {
        self.commands.get_or_init(|| commands);
    }

    /// Records that a run in local mode has ended.
    pub fn end(&self, error: Option<&Error>) {
        self.progress.end();
        self.exit_error.get_or_init(|| error.map(Error::to_string));
    }

    pub fn progress(&self) -> Arc<WorkerProgress> {
        self.progress.clone()
    }

    fn check_name(&self, name: &str) -> Result<(), ApiError> {
        if name == self.name {
            return Ok(());
        }
        Err(ApiError::not_found(format!("this is a worker of `{}`, not of `{name}`", self.name)))
    }
}

impl ApiBackend for InProcessWorker {
    fn names(&self) -> Result<Vec<String>, ApiError> {
        Ok(vec![self.name.clone()])
    }

    fn overview(&self, name: &str) -> Result<Overview, ApiError> {
        self.check_name(name)?;
        let commands = self.commands.get().cloned().unwrap_or_default();
        let deployment = Deployment { commands, ..Deployment::standalone(None) };
        let overview =
            Overview::gather(name, deployment, |_| Ok(self.progress.status()), |_, _| Vec::new());
        Ok(match self.exit_error.get() {
            Some(error) => overview.ended(error.clone()),
            None => overview,
        })
    }

    fn answer(&self, name: &str, query: &ApiQuery) -> Result<Value, ApiError> {
        self.check_name(name)?;
        let mut part = json!({ "id": Deployment::STANDALONE_WORKER_ID });
        part["items"] = match query.kind {
            QueryKind::Series => {
                json!(self.progress.recent.points_after(query.number("after_ms")?.unwrap_or(0)))
            }
            QueryKind::Files => json!(self.progress.recent.outputs()),
            QueryKind::Tap => {
                let mut part = json!(self.sampler.sample(query)?);
                part["id"] = Deployment::STANDALONE_WORKER_ID.into();
                return Ok(json!({ "workers": [part] }));
            }
            QueryKind::DeadLetterCount => return Ok(self.admin_queries.count_dead_letters()),
            QueryKind::DeadLetters | QueryKind::Trace | QueryKind::Audit => {
                return self.admin_queries.ask(query);
            }
        };
        Ok(json!({ "workers": [part] }))
    }
}
