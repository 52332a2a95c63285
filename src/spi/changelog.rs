//! How the engine sees the logs in which it keeps state.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::base::Result;
use crate::spi::repartition::REPARTITION_SUFFIX;

/// A read ends with the message that brings it to this many bytes.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

/// Consecutive messages with their offsets.
pub(crate) type ChangelogPage = Vec<(i64, Bytes)>;

/// One of a topology's changelogs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChangelogId {
    /// The state of stateful bolts, with a partition for each partition of the source topic.
    State { topic: Arc<str> },
    /// A dedup's keys. Partition 0 has those that are checked across the topic, and partition
    /// `n + 1` those that are checked within its partition `n`.
    Keys { topic: Arc<str>, dedup: Arc<str> },
    /// The keys of a dedup with global scope, in one partition.
    GlobalKeys { dedup: Arc<str> },
}

impl ChangelogId {
    /// The name of its Kafka topic.
    pub fn topic_name(&self, topology: &str) -> String {
        let qualified = |topic: &str| {
            let own_part = topic.strip_prefix(topology).filter(|rest| rest.starts_with('.'));
            match own_part.is_some_and(|rest| rest.ends_with(REPARTITION_SUFFIX)) {
                true => topic.to_owned(),
                false => format!("{topology}.{topic}"),
            }
        };
        match self {
            Self::State { topic } => format!("{}.changelog", qualified(topic)),
            Self::Keys { topic, dedup } => format!("{}.{dedup}-keys.changelog", qualified(topic)),
            Self::GlobalKeys { dedup } => format!("{topology}.{dedup}-global-keys.changelog"),
        }
    }
}

pub(crate) struct ChangelogAppend {
    pub offset: i64,
    /// The server's clock in milliseconds since the epoch, if it tells it.
    pub server_ms: Option<i64>,
}

/// Partitioned logs that keep every message until they are trimmed. Offsets have no holes.
#[async_trait]
pub(crate) trait Changelog: Send + Sync {
    /// Creates a log, or lets it grow to this many partitions.
    async fn prepare(&self, log: &ChangelogId, partitions: i32) -> Result<()>;

    /// Makes a message durable. After an error it may be there, or may come later.
    async fn append(
        &self,
        log: &ChangelogId,
        partition: i32,
        message: &[u8],
    ) -> Result<ChangelogAppend>;

    /// The offset that the next message will get.
    async fn end(&self, log: &ChangelogId, partition: i32) -> Result<i64>;

    /// The first of the messages that are left at these offsets, up to about [`PAGE_BYTES`].
    async fn read(
        &self,
        log: &ChangelogId,
        partition: i32,
        offsets: RangeInclusive<i64>,
    ) -> Result<ChangelogPage>;

    async fn trim(&self, log: &ChangelogId, partition: i32, before: i64) -> Result<()>;
}
