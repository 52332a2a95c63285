//! Finds how far the partitions of a topic are committed, whichever workers read them. Each key log's
//! task calls this to decide which keys have expired, except in a replay, where no key expires.
//!
//! The progress comes from the consumer group's offsets. They may lag behind a two-phase sink's
//! commit log, which only makes keys stay longer. Unknown progress counts as zero, for the same
//! reason. Progress is a time: that in the partition's checkpoint, and the time at which the
//! partition was last committed to its end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::base::Result;
use crate::dedup::expiry::PartitionProgress;
use crate::dedup::log::FindProgress;
use crate::engine::{Engine, committed_position};
use crate::spi::changelog::ChangelogId;
use crate::topology::SpoutId;
use crate::topology::dedup::KeyLogId;
use crate::tracking::NodeId;

/// A topic's brokers are queried at most this often, however many key logs the topic has.
const CACHE_TIME: Duration = Duration::from_secs(1);

/// Looks up and caches the progress of every topic that feeds a dedup.
pub(super) struct ProgressWatch {
    engine: Arc<Engine>,
    topics: Mutex<BTreeMap<String, Arc<futures::lock::Mutex<TopicWatch>>>>,
}

/// The cached progress of one topic.
#[derive(Default)]
struct TopicWatch {
    queried_at: Option<Duration>,
    partitions: Vec<PartitionWatch>,
}

/// The progress of one partition.
#[derive(Default)]
struct PartitionWatch {
    /// The partition's end offset at the last query.
    end: Option<i64>,
    /// An end offset, and the progress that will apply once the partition is committed up to it.
    pending: Option<(i64, Vec<PartitionProgress>)>,
    /// The progress that applies. For a repartition's topic, this has the progress of each source
    /// partition that feeds it. Otherwise it has only the partition's own progress.
    reached: Vec<PartitionProgress>,
}

impl PartitionWatch {
    /// Records the result of a query. `at_end` is the progress that will apply once the partition
    /// is committed up to `end`, if that is known.
    fn update(&mut self, committed: i64, end: i64, at_end: Option<Vec<PartitionProgress>>) {
        let is_replaceable = |&(earlier, _): &(i64, _)| earlier == end || committed >= end;
        if at_end.is_some() && self.pending.as_ref().is_none_or(is_replaceable) {
            self.pending = at_end.map(|progress| (end, progress));
        }
        if let Some((_, progress)) = self.pending.take_if(|(end, _)| committed >= *end) {
            self.reached = progress;
        }
        self.end = Some(end);
    }

    /// Returns the progress. If none is known, returns a progress of zero, so that no key expires.
    fn progress(&self) -> Vec<PartitionProgress> {
        if self.reached.is_empty() { vec![Default::default()] } else { self.reached.clone() }
    }
}

impl ProgressWatch {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, topics: Mutex::default() }
    }

    /// Makes the next look-up query the brokers, however fresh the cached progress is.
    pub fn refresh(&self) {
        let topics = self.topics.lock();
        for mut topic in topics.values().filter_map(|topic| topic.try_lock()) {
            topic.queried_at = None;
        }
    }

    /// Returns a function that looks up the progress of every partition that could bring a copy of
    /// a key in `log`, which `spout` uses.
    pub fn finder(self: &Arc<Self>, dedup: NodeId, spout: SpoutId, log: &KeyLogId) -> FindProgress {
        let watch = self.clone();
        let log = log.clone();
        Box::new(move |now_ms| {
            let watch = watch.clone();
            let log = log.clone();
            async move {
                let ChangelogId::Keys { topic, .. } = &log.changelog else {
                    return watch.of_all_feeding(dedup, now_ms).await;
                };
                let partitions = watch.of_topic(spout, topic, now_ms).await?;
                Ok(match log.own_partition() {
                    Some(own) => partitions.get(own as usize).cloned().unwrap_or_default(),
                    None => partitions.concat(),
                })
            }
            .boxed()
        })
    }

    /// Returns the progress of every partition whose records can reach `node`.
    fn of_all_feeding(
        &self,
        node: NodeId,
        now_ms: i64,
    ) -> BoxFuture<'_, Result<Vec<PartitionProgress>>> {
        async move {
            let mut all = Vec::new();
            for spout in Vec::from_iter(self.engine.topology.spouts_of(node)) {
                for topic in self.engine.topics_reaching(node, spout).await? {
                    let partitions = self.of_topic(spout, &topic, now_ms).await?;
                    // A topic that reports no partitions may still have some, such as a spout that
                    // runs in another worker. Its progress counts as zero.
                    all.extend(partitions.is_empty().then(PartitionProgress::default));
                    all.extend(partitions.concat());
                }
            }
            Ok(all)
        }
        .boxed()
    }

    /// Returns the progress of each partition of a topic, indexed by partition number.
    async fn of_topic(
        &self,
        spout: SpoutId,
        topic: &str,
        now_ms: i64,
    ) -> Result<Vec<Vec<PartitionProgress>>> {
        let watch = self.topics.lock().entry(topic.to_owned()).or_default().clone();
        let mut watch = watch.lock().await;
        let now = self.engine.scheduler.now();
        if watch.queried_at.is_none_or(|queried_at| now >= queried_at + CACHE_TIME) {
            self.query(spout, topic, now_ms, &mut watch.partitions).await?;
            watch.queried_at = Some(now);
        }
        Ok(watch.partitions.iter().map(PartitionWatch::progress).collect())
    }

    /// Queries a topic's end offsets and committed offsets, and updates `partitions`.
    async fn query(
        &self,
        spout: SpoutId,
        topic: &str,
        now_ms: i64,
        partitions: &mut Vec<PartitionWatch>,
    ) -> Result<()> {
        let topology = &self.engine.topology;
        // The timestamps in a repartition's topic do not reveal a source partition that lags. So
        // the sources' progress is used instead, once everything that they had sent by then is
        // committed in the repartition's topic.
        let senders = match topology.repartition_into(spout) {
            Some(repartition) => Some(self.of_all_feeding(repartition.sender, now_ms).await?),
            None => None,
        };

        let source = &self.engine.connections[spout].source;
        let count = source.describe(topic).await?.map_or(0, |info| info.partitions);
        let ends = source.written_ends(topic, count).await?;
        let offsets = source.committed(topic, count).await?;
        partitions.resize_with(count as usize, PartitionWatch::default);

        for (number, ((watch, end), stored)) in
            (0..).zip(partitions.iter_mut().zip(ends).zip(offsets))
        {
            let position = stored.map(|stored| committed_position(&stored, &topology.name));
            let position = position.transpose()?.unwrap_or_default();
            let committed = if source.is_caught_up(number) { end } else { position.offset };
            if senders.is_some() {
                watch.update(committed, end, senders.clone());
                continue;
            }

            let is_idle = committed >= end || watch.end == Some(end);
            let idle = PartitionProgress { time_ms: 0, idle_ms: now_ms };
            watch.update(committed, end, is_idle.then(|| vec![idle]));
            watch.reached.resize_with(1, PartitionProgress::default);
            watch.reached[0].time_ms = position.checkpoint.time_ms.unwrap_or(0);
        }
        Ok(())
    }
}

#[test]
fn what_held_at_an_end_counts_only_once_that_end_is_committed() {
    let idle_at = |idle_ms| Some(vec![PartitionProgress { time_ms: 0, idle_ms }]);
    let mut watch = PartitionWatch::default();
    let mut update = |committed, end, at_end| {
        watch.update(committed, end, at_end);
        watch.progress()[0].idle_ms
    };
    assert_eq!(update(0, 10, idle_at(1000)), 0);
    assert_eq!(update(5, 10, idle_at(2000)), 0);
    assert_eq!(update(9, 20, idle_at(3000)), 0);
    assert_eq!(update(10, 30, None), 2000);
    assert_eq!(update(30, 30, idle_at(5000)), 5000);
}
