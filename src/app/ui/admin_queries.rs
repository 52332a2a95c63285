//! Answers the page's queries for audits, traces and dead letters, with the same code in
//! `crate::ops` that the commands use.
//!
//! `InProcessWorker` sends queries over a channel, after `api` has checked the caller's access. The
//! worker's main task, in `cli::run`, answers them. No query changes anything. They run one at a
//! time and have their own connections, so that they do not slow the worker down.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::query::{ApiError, ApiQuery, QueryKind};
use crate::base::Result;
use crate::ops::{AdminContext, TimeRange, audit, dead_letters, trace};

const MAX_QUEUED: usize = 4;
/// The number of example records for each group of dead letters.
const EXAMPLES: usize = 5;
/// The page reads at most this many dead letters.
const MAX_DEAD_LETTERS: usize = 200_000;

/// A query and the channel for its response.
type PendingQuery = (ApiQuery, oneshot::Sender<Result<Value, ApiError>>);

/// The HTTP handlers' end of the channel.
pub(crate) struct AdminQuerySender(mpsc::Sender<PendingQuery>);
/// The main task's end of the channel.
pub(crate) struct AdminQueryReceiver(mpsc::Receiver<PendingQuery>);

pub(crate) fn admin_query_channel() -> (AdminQuerySender, AdminQueryReceiver) {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED);
    (AdminQuerySender(sender), AdminQueryReceiver(receiver))
}

impl AdminQuerySender {
    /// Blocks until the query has been answered.
    pub(super) fn ask(&self, query: &ApiQuery) -> Result<Value, ApiError> {
        let (sender, answer) = oneshot::channel();
        let busy = |_| {
            ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many queries are waiting; try again soon",
            )
        };
        self.0.try_send((query.clone(), sender)).map_err(busy)?;
        answer.blocking_recv().map_err(|_| ApiError::unavailable("the worker is stopping"))?
    }
}

impl AdminQueryReceiver {
    /// Answers queries forever. `open` is called for the first query, and its context is reused. It
    /// builds the topology again, which only the program's main thread can do.
    pub async fn serve(mut self, open: impl Fn() -> Result<AdminContext>) -> Infallible {
        let mut cached: Option<Arc<AdminContext>> = None;
        while let Some((query, reply)) = self.0.recv().await {
            let answer = async {
                let admin = cached.take().map_or_else(|| open().map(Arc::new), Ok)?;
                let admin = cached.insert(admin).clone();
                let runtime = tokio::runtime::Handle::current();
                let work = move || runtime.block_on(answer_with_timeout(&admin, &query));
                tokio::task::spawn_blocking(work).await.map_err(ApiError::unavailable)?
            };
            _ = reply.send(answer.await);
        }
        std::future::pending().await
    }
}

async fn answer_with_timeout(admin: &AdminContext, query: &ApiQuery) -> Result<Value, ApiError> {
    let timed_out = |_| {
        ApiError::unavailable(format!(
            "the query takes longer than {:?}. If no server is down, run `topology {}`, which has no limit",
            ApiQuery::ADMIN_TIMEOUT,
            query.kind.name()
        ))
    };
    tokio::time::timeout(ApiQuery::ADMIN_TIMEOUT, answer(admin, query)).await.map_err(timed_out)?
}

async fn answer(admin: &AdminContext, query: &ApiQuery) -> Result<Value, ApiError> {
    let topics = Vec::from_iter(query.text("topic").map(str::to_owned));
    topics.iter().try_for_each(|topic| check_topic(admin, topic))?;
    let period = TimeRange { since: query.number("since_ms")?, until: None };
    Ok(match query.kind {
        QueryKind::Trace => {
            let partition = query.number::<u16>("partition")?;
            let offset = query.number::<u64>("offset")?;
            let offset = offset
                .and_then(|offset| i64::try_from(offset).ok())
                .filter(|&offset| offset < i64::MAX);
            let (Some(topic), Some(partition_offset)) =
                (topics.first(), partition.map(i32::from).zip(offset))
            else {
                return Err(ApiError::bad_request("give a topic, a partition and an offset"));
            };
            json!(trace::trace(admin, topic, partition_offset).await?)
        }
        QueryKind::Audit => {
            json!(
                audit::audit(admin, &audit::AuditRequest { topics, period, is_deep: false })
                    .await?
            )
        }
        // Dead letters. `InProcessWorker` answers series, files and taps itself.
        _ => {
            let request = dead_letters::ListingRequest {
                selection: dead_letters::DeadLetterFilter { topics, period, ..Default::default() },
                reveals: false,
                examples: EXAMPLES,
                max_rejects: Some(MAX_DEAD_LETTERS),
            };
            json!(dead_letters::list(admin, &request).await?)
        }
    })
}

/// Checks that `topic` is a valid name that the topology reads. The name becomes part of file
/// paths, and a spout's topic pattern may match any text.
fn check_topic(admin: &AdminContext, topic: &str) -> Result<(), ApiError> {
    crate::connectors::kafka::topic_name(topic)
        .map_err(|why| ApiError::bad_request(format!("`topic` is wrong: {why}")))?;
    Ok(admin.spout(topic).map(drop)?)
}
