//! Looks up the lag of partitions that nobody is reading: from the consumer group's committed
//! offset, the end offset, and the timestamp of the first record between them. A *backlog* is
//! therefore what Kafka calls consumer lag.
//!
//! A worker does this for its own partitions that are loading or stopped. On request it does the
//! same for partitions of a worker that has died or is frozen, since only the caller knows which
//! workers answer. It also counts the partitions of every topic, so that the caller can tell which
//! partitions have no owner. `sampler` runs [`serve`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::{StreamExt, stream};

use super::partition_meter::{LagConditions, PartitionMeter};
use super::status::PartitionStatus;
use crate::base::Result;
use crate::engine::Engine;
use crate::spi::source::{Assignment, FirstMessage, LogPoint, OPEN_END};

/// The interval between look-ups for the worker's own partitions.
const OWN_INTERVAL: Duration = Duration::from_secs(2);
const COUNT_INTERVAL: Duration = Duration::from_secs(30);
/// Requests need no token, so this pause after each limits what callers can ask of Kafka.
const REQUEST_PAUSE: Duration = Duration::from_millis(300);
/// How many topics are looked up at once. A source has few threads for all its requests.
const TOPICS_AT_ONCE: usize = 3;

/// The records of a partition that come after its committed offset.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    pub committed: i64,
    pub end: i64,
    /// `None` if the first record could not be read in time.
    pub first: Option<FirstMessage>,
}

/// Asks for the lag of some partitions. The reply leaves out those whose lag is unknown.
pub(crate) struct BacklogRequest {
    pub partitions: Assignment,
    pub reply: oneshot::Sender<Vec<PartitionStatus>>,
}

/// The backlogs of one topic, by partition.
type TopicBacklogs = BTreeMap<i32, Backlog>;

/// Serves requests, and keeps the worker's own backlogs and the partition counts fresh. Never
/// returns.
pub(super) async fn serve(engine: &Engine, mut requests: mpsc::Receiver<BacklogRequest>) {
    let scheduler = &engine.scheduler;
    let counts = async {
        loop {
            let has_succeeded = count_partitions(engine).await.is_ok();
            scheduler.sleep(if has_succeeded { COUNT_INTERVAL } else { OWN_INTERVAL }).await;
        }
    };
    let own = async {
        let mut known = KnownBacklogs::default();
        loop {
            scheduler.sleep(OWN_INTERVAL).await;
            known.refresh(engine, engine.live.unread_partitions()).await;
            for (topic, partition, backlog) in known.iter() {
                engine.live.partition(topic, partition).lock().backlog = Some(backlog);
            }
        }
    };
    let requested = async {
        let mut known = KnownBacklogs::default();
        while let Some(BacklogRequest { partitions, reply }) = requests.next().await {
            if !reply.is_canceled() {
                known.refresh(engine, partitions).await;
                // The caller may have given up. The next request then finds the timestamps known.
                let _ = reply.send(known.statuses(scheduler.wall_ms()));
                scheduler.sleep(REQUEST_PAUSE).await;
            }
        }
    };
    futures::future::join3(counts, own, requested).await;
}

async fn count_partitions(engine: &Engine) -> Result<()> {
    let mut counts = BTreeMap::new();
    for connection in &engine.connections {
        counts.extend(connection.source.partition_counts().await?);
    }
    *engine.live.partition_counts.lock() = counts;
    Ok(())
}

/// The result of the latest look-up, by topic. It is kept so that the first record of a partition
/// that does not move is fetched only once.
#[derive(Default)]
struct KnownBacklogs(BTreeMap<String, TopicBacklogs>);

impl KnownBacklogs {
    async fn refresh(&mut self, engine: &Engine, wanted: Assignment) {
        let before = std::mem::take(&mut self.0);
        let look_ups = wanted.into_iter().map(|(topic, partitions)| {
            let before = &before;
            async move {
                // A look-up that fails leaves the lag unknown. The spout reports the outage.
                let backlogs = look_up(engine, &topic, &partitions, before.get(&topic)).await;
                (topic, backlogs.unwrap_or_default())
            }
        });
        self.0 =
            stream::iter(Vec::from_iter(look_ups)).buffer_unordered(TOPICS_AT_ONCE).collect().await;
    }

    fn iter(&self) -> impl Iterator<Item = (&str, i32, Backlog)> {
        self.0.iter().flat_map(|(topic, backlogs)| {
            backlogs.iter().map(move |(&partition, &backlog)| (&**topic, partition, backlog))
        })
    }

    fn statuses(&self, now_ms: i64) -> Vec<PartitionStatus> {
        let conditions = LagConditions { now_ms, is_source_slow: false, is_sink_waiting: false };
        let status = |(topic, partition, backlog): (&str, i32, Backlog)| {
            let meter = PartitionMeter { backlog: Some(backlog), ..PartitionMeter::default() };
            meter.status(topic, partition, conditions)
        };
        self.iter().map(status).collect()
    }
}

/// Returns the backlogs of those `partitions` that exist and have a committed offset.
async fn look_up(
    engine: &Engine,
    topic: &str,
    partitions: &BTreeSet<i32>,
    before: Option<&TopicBacklogs>,
) -> Result<TopicBacklogs> {
    let mut backlogs = TopicBacklogs::new();
    let is_counted = engine.live.partition_counts.lock().contains_key(topic);
    let Some(spout) = engine.topology.reader_of(topic).filter(|_| is_counted) else {
        return Ok(backlogs);
    };
    let source = &engine.connections[spout].source;
    let Some(info) = source.describe(topic).await? else {
        // The partitions of a deleted topic must not be shown as having no owner.
        engine.live.partition_counts.lock().remove(topic);
        return Ok(backlogs);
    };
    let committed = source.observe_committed(topic, info.partitions).await?;
    let ends = source.offsets(topic, info.partitions, LogPoint::Latest).await?;

    for &partition in partitions.range(0..info.partitions) {
        let end = ends[partition as usize];
        let offset = committed[partition as usize].as_ref().map(|stored| stored.offset);
        // A partition that has never had a message has no lag, wherever it would start.
        let Some(committed) = offset.or((end == 0).then_some(0)).filter(|_| end != OPEN_END) else {
            continue;
        };
        let first = match before.and_then(|before| before.get(&partition)) {
            _ if committed >= end => Some(FirstMessage::None),
            Some(old) if old.committed == committed && old.end == end => old.first,
            Some(old) if old.committed == committed => {
                old.first.filter(|&first| first != FirstMessage::None)
            }
            _ => None,
        };
        backlogs.insert(partition, Backlog { committed, end, first });
    }

    let unread = backlogs.iter().filter(|(_, backlog)| backlog.first.is_none());
    let offsets = BTreeMap::from_iter(unread.map(|(&p, backlog)| (p, backlog.committed)));
    if !offsets.is_empty() {
        let found = source.first_messages(topic, offsets).await.unwrap_or_default();
        for (partition, backlog) in &mut backlogs {
            backlog.first = backlog.first.or(found.get(partition).copied());
        }
    }
    Ok(backlogs)
}
