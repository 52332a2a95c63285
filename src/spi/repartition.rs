//! The internal topic through which a repartition sends tuples to the worker that reads their key's
//! partition, which may be the sender itself.
//!
//! The Kafka connector and local mode implement [`RepartitionLog`]. The partition task sends
//! through it, and the topic is read back like any other. The `repartition` module defines the
//! messages.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::base::Result;
use crate::tuple::message::OwnedMessage;

/// The suffix of a repartition topic's name, which is `TOPOLOGY.NAME.repartition`.
pub(crate) const REPARTITION_SUFFIX: &str = ".repartition";
/// The most bytes that a repartitioned message may have in its key, value and headers. Hosted Kafka
/// services seldom accept more than 8 MiB.
pub(crate) const MAX_REPARTITIONED_BYTES: usize = 8_000_000;

/// Returns whether `topic` is named like a repartition's topic of the topology called `topology`.
pub(super) fn is_repartition_topic_of(topology: &str, topic: &str) -> bool {
    let Some(rest) = topic.strip_prefix(topology) else { return false };
    rest.starts_with('.') && rest.ends_with(REPARTITION_SUFFIX)
}

/// The topic of one repartition.
#[async_trait]
pub(crate) trait RepartitionLog: Send + Sync {
    /// Creates the topic if it is missing.
    async fn prepare(&self) -> Result<()>;

    /// Writes all messages durably, in order within each partition. Returns, by partition, the
    /// offset after the last message written. After an error, any of the messages may be in the
    /// topic, or may still arrive there.
    async fn send(&self, messages: &[OwnedMessage]) -> Result<BTreeMap<i32, i64>>;

    /// Deletes the messages below these offsets, by partition.
    async fn trim(&self, before: BTreeMap<i32, i64>) -> Result<()>;
}
