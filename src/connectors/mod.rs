//! Kafka, file systems, databases, HTTP and users' own spouts, behind the engine's traits.

mod batched;
#[cfg(feature = "cassandra")]
pub(crate) mod cassandra;
pub(crate) mod catalog;
pub(crate) mod custom_spout;
pub(crate) mod envelope;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod lines;
pub(crate) mod outbox;
pub(crate) mod sql;
pub(crate) mod toml_sink;

/// Without its cargo feature, the Cassandra connector has only the parts that the catalog needs.
#[cfg(not(feature = "cassandra"))]
pub(crate) mod cassandra {
    pub(crate) mod keys;
    pub(crate) mod toml_sink;
}
