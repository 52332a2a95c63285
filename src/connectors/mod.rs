//! Kafka, file systems, databases, HTTP and users' own spouts, behind the engine's traits.

mod batched;
#[cfg(feature = "cassandra")]
pub(crate) mod cassandra;
pub(crate) mod custom_spout;
pub(crate) mod envelope;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod lines;
pub(crate) mod outbox;
pub(crate) mod sql;
