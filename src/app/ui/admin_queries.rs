//! Audits, traces and dead letters for the page. They are those of the commands, made one at a time
//! and with clients of their own, so that they keep out of the worker's way.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::query::{ApiError, ApiQuery, QueryKind};
use crate::base::Result;
use crate::ops::{AdminContext, Period, audit, dead_letters, trace};

const MOST_WAITING: usize = 4;
const EXAMPLES: usize = 5;
const MOST_LETTERS: usize = 200_000;

type PendingQuery = (ApiQuery, oneshot::Sender<Result<Value, ApiError>>);

pub(crate) struct AdminQuerySender(mpsc::Sender<PendingQuery>);
pub(crate) struct AdminQueryReceiver(mpsc::Receiver<PendingQuery>);

pub(crate) fn inquiries() -> (AdminQuerySender, AdminQueryReceiver) {
    let (sender, receiver) = mpsc::channel(MOST_WAITING);
    (AdminQuerySender(sender), AdminQueryReceiver(receiver))
}

impl AdminQuerySender {
    pub(super) fn ask(&self, query: &ApiQuery) -> Result<Value, ApiError> {
        let (sender, answer) = oneshot::channel();
        let busy =
            |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "others are asking; try again soon");
        self.0.try_send((query.clone(), sender)).map_err(busy)?;
        answer.blocking_recv().map_err(|_| ApiError::failed("the worker is stopping"))?
    }
}

impl AdminQueryReceiver {
    /// `open` builds the topology again, which only the program's own thread can do.
    pub async fn serve(mut self, open: impl Fn() -> Result<AdminContext>) -> Infallible {
        let mut kept: Option<Arc<AdminContext>> = None;
        while let Some((query, asker)) = self.0.recv().await {
            let answer = async {
                let admin = kept.take().map_or_else(|| open().map(Arc::new), Ok)?;
                let admin = kept.insert(admin).clone();
                let runtime = tokio::runtime::Handle::current();
                let work = move || runtime.block_on(in_time(&admin, &query));
                tokio::task::spawn_blocking(work).await.map_err(ApiError::failed)?
            };
            drop(asker.send(answer.await));
        }
        std::future::pending().await
    }
}

async fn in_time(admin: &AdminContext, query: &ApiQuery) -> Result<Value, ApiError> {
    let late = |_| {
        ApiError::failed(format!(
            "it takes over {:?}. If no server is down, run `topology {}`, which has no limit",
            ApiQuery::ADMIN_TIMEOUT,
            query.kind.name()
        ))
    };
    tokio::time::timeout(ApiQuery::ADMIN_TIMEOUT, answer(admin, query)).await.map_err(late)?
}

async fn answer(admin: &AdminContext, query: &ApiQuery) -> Result<Value, ApiError> {
    let topics = Vec::from_iter(query.text("topic").map(str::to_owned));
    topics.iter().try_for_each(|topic| check_topic(admin, topic))?;
    let period = Period { since: query.number("since_ms")?, until: None };
    Ok(match query.kind {
        QueryKind::Trace => {
            let partition = query.number::<u16>("partition")?;
            let offset = query.number::<u64>("offset")?;
            let offset = offset
                .and_then(|offset| i64::try_from(offset).ok())
                .filter(|&offset| offset < i64::MAX);
            let (Some(topic), Some(place)) = (topics.first(), partition.map(i32::from).zip(offset))
            else {
                return Err(ApiError::bad("give a topic, a partition and an offset"));
            };
            json!(trace::trace(admin, topic, place).await?)
        }
        QueryKind::Audit => {
            json!(audit::audit(admin, &audit::Request { topics, period, is_deep: false }).await?)
        }
        _ => {
            let request = dead_letters::Request {
                selection: dead_letters::LetterFilter { topics, period, ..Default::default() },
                reveals: false,
                examples: EXAMPLES,
                most: Some(MOST_LETTERS),
            };
            json!(dead_letters::list(admin, &request).await?)
        }
    })
}

/// It becomes a part of paths, and a pattern may match anything.
fn check_topic(admin: &AdminContext, topic: &str) -> Result<(), ApiError> {
    crate::connectors::kafka::topic_name(topic)
        .map_err(|why| ApiError::bad(format!("`topic` is wrong: {why}")))?;
    Ok(admin.spout(topic).map(drop)?)
}
