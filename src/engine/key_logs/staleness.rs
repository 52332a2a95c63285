//! Checks that a partition's checkpoint is still the latest once its dedup session has begun.
//!
//! A worker may be paused between reading a checkpoint and beginning the session. Meanwhile another
//! worker can commit further, so that keys expire which the paused worker would need. A two-phase
//! sink would refuse that worker's commit, but the other sinks would receive duplicates.
//!
//! `KeyLogs::sessions` creates the check, and the key log's task runs it. It compares offsets, and
//! fails only if the committed offset is higher than the loaded one. The partition then loads its
//! checkpoint again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::positions::TopicPositions;
use crate::base::{Error, Result};
use crate::engine::Engine;
use crate::engine::partition::PartitionStart;
use crate::topology::SpoutId;

/// Creates the check that each dedup session runs when it opens.
pub(super) struct StalenessCheck {
    engine: Arc<Engine>,
    topics: Mutex<BTreeMap<Arc<str>, Arc<CommittedOffsets>>>,
}

/// The committed offsets of one topic. The partitions that open together share one look-up.
struct CommittedOffsets {
    engine: Arc<Engine>,
    spout: SpoutId,
    topic: Arc<str>,
    lookups_begun: AtomicU64,
    /// The number of the latest look-up, and the offsets that it found.
    latest: futures::lock::Mutex<(u64, BTreeMap<i32, i64>)>,
}

impl StalenessCheck {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, topics: Mutex::default() }
    }

    /// Returns a future that fails with an `unavailable` error if the partition has been committed
    /// beyond the offset that `start` loaded.
    pub fn for_partition(&self, start: &PartitionStart) -> BoxFuture<'static, Result<()>> {
        let new = || CommittedOffsets {
            engine: self.engine.clone(),
            spout: start.spout,
            topic: start.log.topic.clone(),
            lookups_begun: AtomicU64::new(0),
            latest: Default::default(),
        };
        let mut topics = self.topics.lock();
        let offsets = topics.entry(start.log.topic.clone()).or_insert_with(|| new().into()).clone();
        let partition = start.log.partition;
        let loaded = start.committed_offset;
        async move {
            if offsets.of(partition).await? > Some(loaded) {
                return Err(Error::unavailable(format!(
                    "another worker or a seek has moved the offset of partition {partition}"
                )));
            }
            Ok(())
        }
        .boxed()
    }
}

impl CommittedOffsets {
    /// Returns a partition's committed offset, from a look-up that began after this call.
    async fn of(&self, partition: i32) -> Result<Option<i64>> {
        let too_early = self.lookups_begun.load(Relaxed);
        let mut latest = self.latest.lock().await;
        let (latest_number, offsets) = &mut *latest;
        if *latest_number <= too_early {
            let number = self.lookups_begun.fetch_add(1, Relaxed) + 1;
            *offsets = self.look_up().await?;
            *latest_number = number;
        }
        Ok(offsets.get(&partition).copied())
    }

    async fn look_up(&self) -> Result<BTreeMap<i32, i64>> {
        let Self { engine, topic, .. } = self;
        let source = &*engine.connections[self.spout].source;
        let positions = match engine.two_phase_sink_of(self.spout) {
            Some(sink) => TopicPositions::in_commit_log(&*sink.read_log(topic).await?),
            None => TopicPositions::in_group(engine, source, topic).await?,
        };
        Ok(positions.by_partition.iter().map(|(&partition, at)| (partition, at.offset)).collect())
    }
}
