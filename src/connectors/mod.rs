//! Kafka, Cassandra, file systems and users' own spouts, behind the engine's traits.

pub(crate) mod cassandra;
mod client_runtime;
pub(crate) mod files;
pub(crate) mod kafka;
pub(crate) mod own;
mod tls_failure;
