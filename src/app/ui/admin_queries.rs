//! Answers the page's queries for audits, traces and dead letters, with the same code in
//! `crate::ops` that the commands use.
//!
//! `InProcessWorker` sends queries over a channel, after `api` has checked the caller's access. The
//! worker's main task, in `cli::run`, answers them. No query changes anything. They run one at a
//! time and have their own connections, so that they do not slow the worker down. A query whose
//! caller has gone is dropped, whether it is waiting or running. `dead_letter_count` runs beside
//! the queries, on the same connections.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::dead_letter_count::{DeadLetterCount, DeadLetterCounter};
use super::query::{ApiError, ApiQuery, QueryKind};
use crate::base::Result;
use crate::ops::{AdminContext, TimeRange, audit, dead_letters, replay, trace};

/// How many callers may wait for an answer at once.
const MAX_CALLERS: usize = 5;
/// The number of example records for each group of dead letters.
const EXAMPLES: usize = 5;
/// The page reads at most this many dead letters.
pub(super) const MAX_DEAD_LETTERS: usize = 200_000;

/// A query and the channel for its response.
struct PendingQuery {
    query: ApiQuery,
    reply: oneshot::Sender<Result<Value, ApiError>>,
}

/// The HTTP handlers' end of the channel.
pub(crate) struct AdminQuerySender {
    queries: mpsc::UnboundedSender<PendingQuery>,
    /// Limits the callers, and not the channel, in which abandoned queries stay until their turn.
    callers: Semaphore,
    counter: Arc<DeadLetterCounter>,
}

/// The main task's end of the channel.
pub(crate) struct AdminQueryReceiver {
    queries: mpsc::UnboundedReceiver<PendingQuery>,
    counter: Arc<DeadLetterCounter>,
}

pub(crate) fn admin_query_channel() -> (AdminQuerySender, AdminQueryReceiver) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let counter = Arc::<DeadLetterCounter>::default();
    let callers = Semaphore::new(MAX_CALLERS);
    let sender = AdminQuerySender { queries: sender, callers, counter: counter.clone() };
    (sender, AdminQueryReceiver { queries: receiver, counter })
}

impl AdminQuerySender {
    /// Blocks until the query has been answered or cancelled.
    pub(super) fn ask(&self, query: &ApiQuery) -> Result<Value, ApiError> {
        let busy = |_| {
            ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many queries are waiting; try again soon",
            )
        };
        let _permit = self.callers.try_acquire().map_err(busy)?;
        let (reply, answer) = oneshot::channel();
        // A failure drops `reply`, which ends the wait below.
        _ = self.queries.send(PendingQuery { query: query.clone(), reply });
        let answer = Handle::current().block_on(query.cancellation.unless_cancelled(answer));
        answer
            .and_then(Result::ok)
            .ok_or_else(|| ApiError::unavailable("the worker is stopping"))?
    }

    /// Returns the latest count of dead letters. Blocks briefly if there is none.
    pub(super) fn count_dead_letters(&self) -> Value {
        json!(Handle::current().block_on(self.counter.poll()))
    }
}

impl AdminQueryReceiver {
    /// Answers queries forever. `open` is called for the first query and for the first count, and
    /// the contexts are reused. It builds the topology again, which only the main thread can do.
    pub async fn serve(mut self, open: impl Fn() -> Result<AdminContext>) -> Infallible {
        let runner = AdminRunner { open: &open, admin: OnceCell::new() };
        // A source feeds each partition to one reader only, so a count that shared the queries'
        // source could leave a listing without its dead letters.
        let counting_runner = AdminRunner { open: &open, admin: OnceCell::new() };
        let answer_all = async {
            while let Some(PendingQuery { query, reply }) = self.queries.recv().await {
                let counter = self.counter.clone();
                let work = async move |admin: &AdminContext| {
                    let answer = answer_with_timeout(admin, &query, &counter);
                    query.cancellation.unless_cancelled(answer).await
                };
                if let Some(answer) =
                    runner.run(work).await.unwrap_or_else(|error| Some(Err(error)))
                {
                    _ = reply.send(answer);
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            never = answer_all => never,
            never = self.counter.serve(&counting_runner) => never,
        }
    }
}

/// Runs operations of `crate::ops` on blocking threads, with one context that it opens on first use.
pub(super) struct AdminRunner<'a> {
    open: &'a dyn Fn() -> Result<AdminContext>,
    admin: OnceCell<Arc<AdminContext>>,
}

impl AdminRunner<'_> {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&AdminContext) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let admin = self.admin.get().cloned().map_or_else(|| (self.open)().map(Arc::new), Ok)?;
        self.admin.get_or_init(|| admin.clone());
        let runtime = Handle::current();
        let work = move || runtime.block_on(work(&admin));
        tokio::task::spawn_blocking(work).await.map_err(ApiError::unavailable)
    }
}

async fn answer_with_timeout(
    admin: &AdminContext,
    query: &ApiQuery,
    counter: &DeadLetterCounter,
) -> Result<Value, ApiError> {
    let timed_out = |_| {
        ApiError::unavailable(format!(
            "the query takes longer than {:?}. If no server is down, use the `{}` command, which has no limit",
            ApiQuery::ADMIN_TIMEOUT,
            query.kind.name()
        ))
    };
    tokio::time::timeout(ApiQuery::ADMIN_TIMEOUT, answer(admin, query, counter))
        .await
        .map_err(timed_out)?
}

async fn answer(
    admin: &AdminContext,
    query: &ApiQuery,
    counter: &DeadLetterCounter,
) -> Result<Value, ApiError> {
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
            let request = audit::AuditRequest { topics, period, is_deep: false };
            let report = audit::audit(admin, &request).await?;
            let mut answer = json!(report);
            if let Some(repair) = replay::repair_of_missing(admin, &report).await {
                answer["repair"] = json!(repair);
            }
            answer
        }
        // Dead letters. `InProcessWorker` answers the other kinds itself.
        _ => {
            let is_all = topics.is_empty() && period.is_all();
            let request = dead_letters::ListingRequest {
                selection: dead_letters::DeadLetterFilter { topics, period, ..Default::default() },
                reveals: false,
                examples: EXAMPLES,
                max_rejects: Some(MAX_DEAD_LETTERS),
            };
            if !is_all {
                return Ok(json!(dead_letters::list(admin, &request).await?));
            }
            let began = Instant::now();
            let repairable = replay::list_with_repair(admin, &request).await?;
            counter.publish(DeadLetterCount::of(&repairable.listing), began);
            json!(repairable)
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
