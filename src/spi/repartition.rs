use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::base::Result;
use crate::tuple::message::OwnedMessage;

/// How the names of these topics end.
pub(crate) const REPARTITION_SUFFIX: &str = ".repartition";
/// The most bytes of a key, a value and headers. Hosted Kafka seldom takes more than 8 MiB.
pub(crate) const MAX_REPARTITIONED_BYTES: usize = 8_000_000;

/// The topic of one repartition.
#[async_trait]
pub(crate) trait RepartitionLog: Send + Sync {
    /// Creates it if it is missing.
    async fn prepare(&self) -> Result<()>;

    /// Makes all messages durable, in order within each partition, and gives the offset after the
    /// last in each. After an error, any of them may be there, or may come later.
    async fn send(&self, messages: &[OwnedMessage]) -> Result<BTreeMap<i32, i64>>;

    /// Deletes what lies below these offsets.
    async fn trim(&self, before: BTreeMap<i32, i64>) -> Result<()>;
}
