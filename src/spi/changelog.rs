//! [`Changelog`]: the durable logs that hold stateful bolts' state and dedup's keys.
//!
//! Each spout's connector provides one: Kafka topics, files under `worker.storage`, or memory in
//! local mode. The `state` and `dedup` modules write the messages and read them back. The engine
//! prepares the logs and trims those of state, and `dedup` trims its own. A replay has its own
//! changelog, in files.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::base::Result;
use crate::spi::repartition::is_repartition_topic_of;

/// A read stops after the message that brings its total to this many bytes.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

/// Consecutive messages with their offsets.
pub(crate) type ChangelogPage = Vec<(i64, Bytes)>;

/// One of a topology's changelogs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChangelogId {
    /// The state of stateful bolts, with a partition for each partition of the source topic.
    State { topic: Arc<str> },
    /// The keys of one dedup for one source topic. Partition 0 holds the keys that are checked
    /// across the topic. Partition `n + 1` holds the keys that are checked only within source
    /// partition `n`.
    Keys { topic: Arc<str>, dedup: Arc<str> },
    /// The keys of a dedup with global scope, in one partition.
    GlobalKeys { dedup: Arc<str> },
}

impl ChangelogId {
    /// Returns the name of the changelog's Kafka topic.
    pub fn topic_name(&self, topology: &str) -> String {
        let qualified = |topic: &str| {
            // The name of a repartition's topic begins with the topology's name already.
            if is_repartition_topic_of(topology, topic) {
                topic.to_owned()
            } else {
                format!("{topology}.{topic}")
            }
        };
        match self {
            Self::State { topic } => format!("{}.changelog", qualified(topic)),
            Self::Keys { topic, dedup } => format!("{}.{dedup}-keys.changelog", qualified(topic)),
            Self::GlobalKeys { dedup } => format!("{topology}.{dedup}-global-keys.changelog"),
        }
    }
}

/// The result of appending one message.
pub(crate) struct ChangelogAppend {
    pub offset: i64,
    /// The server's clock in milliseconds since the epoch, if the server reports it.
    pub server_ms: Option<i64>,
}

/// Partitioned logs that keep every message until they are trimmed. Offsets have no holes.
#[async_trait]
pub(crate) trait Changelog: Send + Sync {
    /// Creates a log if it is missing, and grows it to this many partitions.
    async fn prepare(&self, log: &ChangelogId, partitions: i32) -> Result<()>;

    /// Appends a message durably. After an error, the message may be in the log, or may still
    /// arrive there.
    async fn append(
        &self,
        log: &ChangelogId,
        partition: i32,
        message: &[u8],
    ) -> Result<ChangelogAppend>;

    /// Returns the offset that the next message will get.
    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64>;

    /// Returns the first messages in `offsets` that have not been trimmed, up to about
    /// [`PAGE_BYTES`].
    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage>;

    /// Deletes the messages below the offset `before`.
    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()>;
}
