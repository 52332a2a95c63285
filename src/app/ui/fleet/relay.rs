use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Fleet;
use crate::app::deploy::{
    Deployment, Overview, Platform, STATUS_PATIENCE, WorkerState, at_once, host,
};
use crate::app::ui::guard::ticket;
use crate::app::ui::question::{Question, Refusal, Subject};
use crate::app::ui::samples::LONGEST_WAIT;
use crate::base::Result;
use crate::connectors::http::caller::TOKEN_VARIABLE;
use crate::engine::Status;
use crate::topology::check_name;

/// However many pages are open, the workers are asked for their status only this often.
const FRESH: Duration = Duration::from_millis(800);

/// Workers in other processes.
pub(crate) struct Relay {
    reach: Reach,
    pub token: Option<String>,
    overviews: Mutex<BTreeMap<String, (Instant, Overview)>>,
}

enum Reach {
    Submitted(Box<dyn Platform>),
    /// The `worker.http` of one worker.
    Address(String),
}

impl Relay {
    pub fn submitted(platform: Box<dyn Platform>) -> Self {
        Self::new(Reach::Submitted(platform))
    }

    pub fn at(address: String) -> Self {
        Self::new(Reach::Address(address))
    }

    fn new(reach: Reach) -> Self {
        let token = std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned());
        Self { reach, token: token.filter(|token| !token.is_empty()), overviews: Mutex::default() }
    }

    fn deployment(&self, name: &str) -> Result<Deployment, Refusal> {
        check_name(name).map_err(|why| Refusal::bad(format!("the {why}")))?;
        match &self.reach {
            Reach::Submitted(platform) => {
                platform.deployment(name)?.ok_or_else(|| Refusal::unknown(platform.unknown(name)))
            }
            Reach::Address(address) => Ok(Deployment::lone(Some(address.clone()))),
        }
    }

    fn fetch(
        &self,
        worker: &WorkerState,
        path: &str,
        query: &[(&str, &str)],
        patience: Duration,
    ) -> Result<Vec<u8>> {
        let ticket = self.token.as_ref().and_then(|token| ticket(token, path.rsplit('/').next()?));
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .extend_pairs(ticket.map(|ticket| ("ticket", ticket)))
            .finish();
        let path = format!("{path}?{query}");
        match &self.reach {
            Reach::Submitted(platform) => platform.fetch(worker, &path, patience),
            Reach::Address(address) => host::fetch(address, &path, patience),
        }
    }

    fn status(&self, worker: &WorkerState) -> Result<Status> {
        crate::app::deploy::ask_status(|path, patience| self.fetch(worker, path, &[], patience))
    }

    fn ask(&self, worker: &WorkerState, name: &str, question: &Question) -> Result<Value, Refusal> {
        let patience = STATUS_PATIENCE
            + match question.subject {
                Subject::Series | Subject::Files => Duration::ZERO,
                Subject::Tap => LONGEST_WAIT,
                Subject::DeadLetters | Subject::Trace | Subject::Audit => Question::PATIENCE,
            };
        let given = question.parameters.iter().map(|(name, value)| (&**name, &**value));
        let passed = given.filter(|(name, _)| !matches!(*name, "ticket" | "worker" | "relayed"));
        let path = format!("/api/topologies/{name}/{}", question.subject.name());
        let query = Vec::from_iter(passed.chain([("relayed", "yes")]));
        let answer = self.fetch(worker, &path, &query, patience)?;
        match serde_json::from_slice::<Refusal>(&answer) {
            // No token that a browser gives would get to the worker.
            Ok(Refusal { status: 401, .. }) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                format!(
                    "the token is missing or wrong; start this command with that of `{name}` in {TOKEN_VARIABLE}"
                ),
            )),
            Ok(refusal) => Err(refusal),
            Err(_) => serde_json::from_slice(&answer).map_err(Refusal::failed),
        }
    }

    /// A worker that cannot answer leaves a gap, and is named.
    fn ask_all(
        &self,
        workers: &[WorkerState],
        name: &str,
        question: &Question,
    ) -> Result<Value, Refusal> {
        let answers = at_once(workers, |worker| (worker, self.ask(worker, name, question)));
        if let Some((_, Err(refusal))) = answers.first()
            && answers.iter().all(|(_, answer)| answer.is_err())
        {
            return Err(refusal.clone());
        }
        let part = |(worker, answer): (&WorkerState, Result<Value, Refusal>)| match answer {
            Ok(answer) => {
                let mut part = answer["workers"][0].as_object().cloned().unwrap_or_default();
                part.insert("id".to_owned(), json!(worker.id));
                part.into()
            }
            Err(refusal) => json!({ "id": worker.id, "items": [], "error": refusal.error }),
        };
        Ok(json!({ "workers": Value::from_iter(answers.into_iter().map(part)) }))
    }
}

impl Fleet for Relay {
    fn names(&self) -> Result<Vec<String>, Refusal> {
        match &self.reach {
            Reach::Submitted(platform) => Ok(platform.names()?),
            Reach::Address(address) => {
                let status = self.status(&WorkerState::default());
                Ok(vec![status.map_err(|error| error.context(address))?.name])
            }
        }
    }

    fn overview(&self, name: &str) -> Result<Overview, Refusal> {
        let mut known = self.overviews.lock();
        known.retain(|_, (time, _)| time.elapsed() < FRESH);
        if let Some((_, overview)) = known.get(name) {
            return Ok(overview.clone());
        }
        drop(known);
        let overview = Overview::gather(name, self.deployment(name)?, |worker| self.status(worker));
        self.overviews.lock().insert(name.to_owned(), (Instant::now(), overview.clone()));
        Ok(overview)
    }

    fn answer(&self, name: &str, question: &Question) -> Result<Value, Refusal> {
        let mut workers = self.deployment(name)?.workers;
        if let Some(id) =
            question.text("worker").filter(|id| workers.iter().all(|worker| worker.id != *id))
        {
            return Err(Refusal::unknown(format!("`{name}` has no worker {id}")));
        }
        workers.retain(|worker| {
            worker.address.is_some() && question.text("worker").is_none_or(|id| id == worker.id)
        });
        let none = || {
            Refusal::failed(format!(
                "no worker of `{name}` is there to ask; see `topology status {name}`"
            ))
        };
        if question.subject.is_spread() && !workers.is_empty() {
            return self.ask_all(&workers, name, question);
        }
        let answering = workers.iter().find(|worker| self.status(worker).is_ok());
        self.ask(answering.ok_or_else(none)?, name, question)
    }
}
