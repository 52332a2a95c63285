//! The count of dead letters that the page, `status` and `top` show. It is the total of the same
//! listing that the Dead letters view shows, so it covers all workers, and survives their restarts.
//!
//! Any caller may poll the count, so a poll only reads the latest one, and asks for a new one in the
//! background. The dead letters are listed again only if their `ListingRevision` has changed, and
//! the counter pauses after each count. Without polls, it does nothing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::admin_queries::{AdminRunner, MAX_DEAD_LETTERS};
use super::query::ApiQuery;
use crate::base::Result;
use crate::ops::AdminContext;
use crate::ops::dead_letters::{self, DeadLetterListing, ListingRequest, ListingRevision};

/// The counter pauses this many times as long as it has worked, within the two limits below.
const PAUSE_FACTOR: u32 = 4;
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A count becomes unknown once its successor is this late.
const GRACE: Duration = Duration::from_secs(6);
/// How long a poll waits if there is no current count, as when the page has just been opened.
const FIRST_COUNT_WAIT: Duration = Duration::from_secs(2);

/// The response to a poll. The fields are those of a listing, and `None` while they are unknown.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct DeadLetterCount {
    total: Option<u64>,
    uncommitted: Option<u64>,
    /// Whether there are more dead letters than were counted.
    pub partial: bool,
    /// The components that have any of the dead letters.
    components: Vec<ComponentCount>,
}

/// The sum of one component's groups in a listing.
#[derive(Clone, Deserialize, Serialize)]
struct ComponentCount {
    name: String,
    total: u64,
}

/// A count, with the period in which polls may get it.
#[derive(Clone)]
struct DatedCount {
    count: DeadLetterCount,
    began: Instant,
    expires: Instant,
}

/// A count, with the revision that it was made from.
struct CountedRevision {
    revision: ListingRevision,
    count: DeadLetterCount,
}

/// Shared by the HTTP handlers, which poll, and the main task, which counts.
#[derive(Default)]
pub(super) struct DeadLetterCounter {
    polled: Notify,
    latest: watch::Sender<Option<DatedCount>>,
}

impl DeadLetterCount {
    pub(super) fn of(listing: &DeadLetterListing) -> Self {
        let mut totals = BTreeMap::<String, u64>::new();
        for group in &listing.groups {
            *totals.entry(group.component.clone()).or_default() += group.count;
        }
        let components = totals.into_iter().map(|(name, total)| ComponentCount { name, total });
        Self {
            total: Some(listing.total),
            uncommitted: Some(listing.uncommitted),
            partial: listing.is_partial,
            components: components.collect(),
        }
    }

    /// Returns one component's part of the count, or `None` if the count is unknown.
    pub fn of_component(&self, name: &str) -> Option<u64> {
        let part = self.components.iter().find(|component| component.name == name);
        self.total.map(|_| part.map_or(0, |part| part.total))
    }
}

impl DeadLetterCounter {
    /// Returns the latest count, unless that has expired, and asks for the next.
    pub async fn poll(&self) -> DeadLetterCount {
        self.polled.notify_one();
        let is_current = |latest: &Option<DatedCount>| {
            latest.as_ref().is_some_and(|latest| latest.expires > Instant::now())
        };
        let mut latest = self.latest.subscribe();
        let current = tokio::time::timeout(FIRST_COUNT_WAIT, latest.wait_for(is_current)).await;
        let current = current.ok().and_then(|found| found.ok()?.clone());
        current.map(|current| current.count).unwrap_or_default()
    }

    /// Keeps the result of a count or a listing that started at `began`, unless a later one is known.
    pub fn publish(&self, count: DeadLetterCount, began: Instant) {
        let took = began.elapsed();
        let expires = Instant::now() + pause_after(took) + took + GRACE;
        self.latest.send_modify(|latest| {
            if latest.as_ref().is_none_or(|latest| latest.began <= began) {
                *latest = Some(DatedCount { count, began, expires });
            }
        });
    }

    /// Counts after each poll, forever.
    pub async fn serve(&self, runner: &AdminRunner<'_>) -> Infallible {
        let mut previous: Option<CountedRevision> = None;
        loop {
            self.polled.notified().await;
            let began = Instant::now();
            let known = previous.take();
            let work = async move |admin: &AdminContext| {
                let counted =
                    tokio::time::timeout(ApiQuery::ADMIN_TIMEOUT, count(admin, known)).await;
                counted.ok().and_then(Result::ok)
            };
            // An error may quote a record, so the count is only unknown. The listing has the error.
            previous = runner.run(work).await.ok().flatten();
            let count = previous.as_ref().map(|counted| counted.count.clone());
            self.publish(count.unwrap_or_default(), began);
            tokio::time::sleep(pause_after(began.elapsed())).await;
        }
    }
}

fn pause_after(work: Duration) -> Duration {
    (work * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)
}

/// Counts the dead letters, or returns `known` if nothing has changed since.
async fn count(admin: &AdminContext, known: Option<CountedRevision>) -> Result<CountedRevision> {
    // The revision is read first, so that a change during the listing shows in the next revision.
    let revision = ListingRevision::read(admin).await?;
    if let Some(known) = known.filter(|known| known.revision == revision) {
        return Ok(known);
    }
    let mut listing = DeadLetterListing::default();
    if revision.has_dead_letters() {
        let request = ListingRequest { max_rejects: Some(MAX_DEAD_LETTERS), ..Default::default() };
        listing = dead_letters::list(admin, &request).await?;
    }
    Ok(CountedRevision { revision, count: DeadLetterCount::of(&listing) })
}
