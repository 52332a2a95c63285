use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::Fleet;
use crate::app::deploy::{Deployment, Overview};
use crate::app::ui::inquiries::Inquirer;
use crate::app::ui::question::{Question, Refusal, Subject};
use crate::app::ui::samples::Sampler;
use crate::base::Error;
use crate::engine::WorkerProgress;
use crate::topology::Topology;

/// The worker of this process.
pub(crate) struct Own {
    name: String,
    progress: Arc<WorkerProgress>,
    sampler: Sampler,
    inquirer: Inquirer,
    /// In local mode, how the run has ended.
    ending: OnceLock<Option<String>>,
}

impl Own {
    pub fn new(topology: &Topology, progress: Arc<WorkerProgress>, inquirer: Inquirer) -> Self {
        let sampler = Sampler::new(topology, progress.taps.clone());
        Self {
            name: topology.shown_name().to_owned(),
            progress,
            sampler,
            inquirer,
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

    fn check(&self, name: &str) -> Result<(), Refusal> {
        let other =
            || Refusal::unknown(format!("this is a worker of `{}`, not of `{name}`", self.name));
        (name == self.name).then_some(()).ok_or_else(other)
    }
}

impl Fleet for Own {
    fn names(&self) -> Result<Vec<String>, Refusal> {
        Ok(vec![self.name.clone()])
    }

    fn overview(&self, name: &str) -> Result<Overview, Refusal> {
        self.check(name)?;
        let overview =
            Overview::gather(name, Deployment::lone(None), |_| Ok(self.progress.status()));
        Ok(match self.ending.get() {
            Some(error) => overview.ended(error.clone()),
            None => overview,
        })
    }

    fn answer(&self, name: &str, question: &Question) -> Result<Value, Refusal> {
        self.check(name)?;
        let mut part = json!({ "id": Deployment::LONE_WORKER });
        part["items"] = match question.subject {
            Subject::Series => {
                json!(self.progress.recent.points_after(question.number("after_ms")?.unwrap_or(0)))
            }
            Subject::Files => json!(self.progress.recent.files()),
            Subject::Tap => {
                let (samples, failure) = self.sampler.sample(question)?;
                failure.into_iter().for_each(|failure| part["error"] = failure.into());
                json!(samples)
            }
            Subject::DeadLetters | Subject::Trace | Subject::Audit => {
                return self.inquirer.ask(question);
            }
        };
        Ok(json!({ "workers": [part] }))
    }
}
