//! Audits, traces and dead letters for the page. They are those of the commands, made one at a time
//! and with clients of their own, so that they keep out of the worker's way.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::question::{Question, Refusal, Subject};
use crate::base::Result;
use crate::ops::{AdminContext, Period, audit, dead_letters, trace};

const MOST_WAITING: usize = 4;
const EXAMPLES: usize = 5;
const MOST_LETTERS: usize = 200_000;

type Inquiry = (Question, oneshot::Sender<Result<Value, Refusal>>);

pub(crate) struct Inquirer(mpsc::Sender<Inquiry>);
pub(crate) struct Inquiries(mpsc::Receiver<Inquiry>);

pub(crate) fn inquiries() -> (Inquirer, Inquiries) {
    let (sender, receiver) = mpsc::channel(MOST_WAITING);
    (Inquirer(sender), Inquiries(receiver))
}

impl Inquirer {
    pub(super) fn ask(&self, question: &Question) -> Result<Value, Refusal> {
        let (sender, answer) = oneshot::channel();
        let busy =
            |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "others are asking; try again soon");
        self.0.try_send((question.clone(), sender)).map_err(busy)?;
        answer.blocking_recv().map_err(|_| Refusal::failed("the worker is stopping"))?
    }
}

impl Inquiries {
    /// `open` builds the topology again, which only the program's own thread can do.
    pub async fn serve(mut self, open: impl Fn() -> Result<AdminContext>) -> Infallible {
        let mut kept: Option<Arc<AdminContext>> = None;
        while let Some((question, asker)) = self.0.recv().await {
            let answer = async {
                let site = kept.take().map_or_else(|| open().map(Arc::new), Ok)?;
                let site = kept.insert(site).clone();
                let runtime = tokio::runtime::Handle::current();
                let work = move || runtime.block_on(in_time(&site, &question));
                tokio::task::spawn_blocking(work).await.map_err(Refusal::failed)?
            };
            drop(asker.send(answer.await));
        }
        std::future::pending().await
    }
}

async fn in_time(site: &AdminContext, question: &Question) -> Result<Value, Refusal> {
    let late = |_| {
        Refusal::failed(format!(
            "it takes over {:?}. If no server is down, run `topology {}`, which has no limit",
            Question::PATIENCE,
            question.subject.name()
        ))
    };
    tokio::time::timeout(Question::PATIENCE, answer(site, question)).await.map_err(late)?
}

async fn answer(site: &AdminContext, question: &Question) -> Result<Value, Refusal> {
    let topics = Vec::from_iter(question.text("topic").map(str::to_owned));
    topics.iter().try_for_each(|topic| check_topic(site, topic))?;
    let period = Period { since: question.number("since_ms")?, until: None };
    Ok(match question.subject {
        Subject::Trace => {
            let partition = question.number::<u16>("partition")?;
            let offset = question.number::<u64>("offset")?;
            let offset = offset
                .and_then(|offset| i64::try_from(offset).ok())
                .filter(|&offset| offset < i64::MAX);
            let (Some(topic), Some(place)) = (topics.first(), partition.map(i32::from).zip(offset))
            else {
                return Err(Refusal::bad("give a topic, a partition and an offset"));
            };
            json!(trace::trace(site, topic, place).await?)
        }
        Subject::Audit => {
            json!(audit::audit(site, &audit::Request { topics, period, is_deep: false }).await?)
        }
        _ => {
            let request = dead_letters::Request {
                selection: dead_letters::LetterFilter { topics, period, ..Default::default() },
                reveals: false,
                examples: EXAMPLES,
                most: Some(MOST_LETTERS),
            };
            json!(dead_letters::list(site, &request).await?)
        }
    })
}

/// It becomes a part of paths, and a pattern may match anything.
fn check_topic(site: &AdminContext, topic: &str) -> Result<(), Refusal> {
    crate::connectors::kafka::topic_name(topic)
        .map_err(|why| Refusal::bad(format!("`topic` is wrong: {why}")))?;
    Ok(site.spout(topic).map(drop)?)
}
