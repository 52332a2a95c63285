use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::ApiBackend;
use crate::app::deploy::{Deployment, Overview};
use crate::app::ui::admin_queries::AdminQuerySender;
use crate::app::ui::query::{ApiError, ApiQuery, QueryKind};
use crate::app::ui::samples::TapSampler;
use crate::base::Error;
use crate::engine::WorkerProgress;
use crate::topology::Topology;

/// The worker of this process.
pub(crate) struct InProcessWorker {
    name: String,
    progress: Arc<WorkerProgress>,
    sampler: TapSampler,
    admin_queries: AdminQuerySender,
    /// In local mode, how the run has ended.
    ending: OnceLock<Option<String>>,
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
            ending: OnceLock::new(),
        }
    }

    /// For a run that may be over before anyone looks.
    pub fn keeping_samples(self) -> Self {
        Self { sampler: self.sampler.keeping_first(), ..self }
    }

    pub fn end(&self, error: Option<&Error>) {
        self.ending.get_or_init(|| error.map(Error::to_string));
    }

    pub fn progress(&self) -> Arc<WorkerProgress> {
        self.progress.clone()
    }

    fn check(&self, name: &str) -> Result<(), ApiError> {
        let other =
            || ApiError::unknown(format!("this is a worker of `{}`, not of `{name}`", self.name));
        (name == self.name).then_some(()).ok_or_else(other)
    }
}

impl ApiBackend for InProcessWorker {
    fn names(&self) -> Result<Vec<String>, ApiError> {
        Ok(vec![self.name.clone()])
    }

    fn overview(&self, name: &str) -> Result<Overview, ApiError> {
        self.check(name)?;
        let overview =
            Overview::gather(name, Deployment::standalone(None), |_| Ok(self.progress.status()));
        Ok(match self.ending.get() {
            Some(error) => overview.ended(error.clone()),
            None => overview,
        })
    }

    fn answer(&self, name: &str, query: &ApiQuery) -> Result<Value, ApiError> {
        self.check(name)?;
        let mut part = json!({ "id": Deployment::STANDALONE_WORKER_ID });
        part["items"] = match query.kind {
            QueryKind::Series => {
                json!(self.progress.recent.points_after(query.number("after_ms")?.unwrap_or(0)))
            }
            QueryKind::Files => json!(self.progress.recent.files()),
            QueryKind::Tap => {
                let (samples, failure) = self.sampler.sample(query)?;
                failure.into_iter().for_each(|failure| part["error"] = failure.into());
                json!(samples)
            }
            QueryKind::DeadLetters | QueryKind::Trace | QueryKind::Audit => {
                return self.admin_queries.ask(query);
            }
        };
        Ok(json!({ "workers": [part] }))
    }
}
