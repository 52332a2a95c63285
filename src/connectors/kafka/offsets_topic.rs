//! The compacted topic for data that must outlive the consumer group, since Kafka deletes a group's
//! offsets after seven days without members. One partition holds a copy of each committed offset. The
//! other holds the job log, which says which job owns the topology's name. Workers append to it when
//! they start, and so do adoptions, replays and seeks.
//!
//! `KafkaSource` calls this module. `engine::resume::job_log` defines the entries, which are only
//! bytes here.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use super::cluster::Cluster;
use super::log_client::LogClient;
use super::topics::BROKER_TIME;
use crate::base::{Result, versioned};
use crate::spi::source::GroupOffset;

/// The job log's partition. It is separate, so that a starting worker need not read the offsets.
const JOB_LOG: i32 = 0;
/// The partition for the copies of committed offsets.
const OFFSETS: i32 = 1;
const VERSION: u32 = 1;
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
/// The topic's segment size, which is the same as that of `__consumer_offsets`. Segments are kept
/// small since Kafka does not compact the newest one.
const SEGMENT: (&str, &str) = ("segment.bytes", "104857600");

/// The stored form of one committed offset.
#[derive(Serialize, Deserialize)]
struct OffsetCopy {
    version: u32,
    topic: String,
    partition: i32,
    offset: i64,
    metadata: String,
}

impl OffsetCopy {
    fn decode(topic: &str, value: &[u8]) -> Result<Self> {
        let repair = "Delete that message with kafka-delete-records.sh";
        versioned::decode(value, "version", VERSION)
            .map_err(|why| why.explain(format!("a message in `{topic}`"), repair))
    }
}

/// The copies that have been read so far, by source topic and partition.
#[derive(Default)]
struct ReadCopies {
    next_offset: i64,
    by_topic: BTreeMap<String, BTreeMap<i32, GroupOffset>>,
}

/// Reads and writes the topic for `KafkaSource`. The topic is created at the first write.
pub(super) struct OffsetsTopic {
    client: Arc<LogClient>,
    name: String,
    is_prepared: OnceCell<()>,
    copies: Mutex<ReadCopies>,
}

impl OffsetsTopic {
    pub fn new(client: Arc<LogClient>) -> Self {
        let name = client.cluster.needs.offsets_topic();
        Self { client, name, is_prepared: OnceCell::new(), copies: Mutex::default() }
    }

    /// Fails if the topic exists with a cleanup policy under which its messages could expire.
    pub async fn check(cluster: &Cluster) -> Result<()> {
        let name = cluster.needs.offsets_topic();
        if cluster.describe(&name).await?.is_none() {
            return Ok(());
        }
        cluster.check_settings(&name, &[COMPACT], "offsets").await
    }

    async fn prepare(&self) -> Result<()> {
        let cluster = &self.client.cluster;
        let create = || async {
            if !cluster.create(&self.name, 2, &[COMPACT, SEGMENT, BROKER_TIME]).await? {
                Self::check(cluster).await?;
                cluster.grow(&self.name, 2).await?;
            }
            self.client.refresh(&self.name).await
        };
        self.is_prepared.get_or_try_init(create).await.copied()
    }

    pub async fn back_up(&self, topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.prepare().await?;
        let append = |(partition, GroupOffset { offset, metadata })| async move {
            let key = format!("{topic}:{partition}");
            let topic = topic.to_owned();
            let copy = OffsetCopy { version: VERSION, topic, partition, offset, metadata };
            self.client.append(&self.name, OFFSETS, Some(&key), &serde_json::to_vec(&copy)?).await
        };
        try_join_all(offsets.into_iter().map(append)).await.map(drop)
    }

    /// Returns the newest copy of each partition's committed offset.
    pub async fn backed_up(&self, topic: &str) -> Result<BTreeMap<i32, GroupOffset>> {
        let mut copies = self.copies.lock().await;
        let from = copies.next_offset;
        let keep = |value: Bytes| {
            let OffsetCopy { topic, partition, offset, metadata, .. } =
                OffsetCopy::decode(&self.name, &value)?;
            let stored = GroupOffset { offset, metadata };
            copies.by_topic.entry(topic).or_default().insert(partition, stored);
            Ok(())
        };
        let end = self.read_to_end(OFFSETS, from, keep).await?;
        copies.next_offset = end;
        Ok(copies.by_topic.get(topic).cloned().unwrap_or_default())
    }

    pub async fn job_log(&self) -> Result<Vec<Bytes>> {
        let mut entries = Vec::new();
        let keep = |entry| {
            entries.push(entry);
            Ok(())
        };
        self.read_to_end(JOB_LOG, 0, keep).await?;
        Ok(entries)
    }

    /// Appends an entry under a random key, so that compaction keeps every entry.
    pub async fn append_to_job_log(&self, entry: &[u8]) -> Result<()> {
        self.prepare().await?;
        let key = uuid::Uuid::new_v4().to_string();
        self.client.append(&self.name, JOB_LOG, Some(&key), entry).await.map(drop)
    }

    /// Visits each value from offset `next` to the end, and returns the offset to continue from. A
    /// topic that does not exist counts as empty.
    async fn read_to_end(
        &self,
        partition: i32,
        mut next: i64,
        mut visit: impl FnMut(Bytes) -> Result<()>,
    ) -> Result<i64> {
        let info = self.client.cluster.describe(&self.name).await?;
        if info.is_none_or(|info| info.partitions <= partition) {
            return Ok(next);
        }
        let end = self.client.end(&self.name, partition).await?;
        while next < end {
            let page = self.client.read(&self.name, partition, next..=end - 1).await?;
            next = page.last().map_or(end, |(last, _)| last + 1);
            page.into_iter().try_for_each(|(_, value)| visit(value))?;
        }
        Ok(next)
    }
}

#[test]
fn a_copy_of_format_1_opens_whole() {
    versioned::check_fixture("offset-copy-1.json", "version", |line| {
        Ok(serde_json::to_vec(&OffsetCopy::decode("t", line)?)?)
    });
}
