//! Kafka, Cassandra, file systems, schema registries and users' own spouts, behind the engine's traits.

pub(crate) mod cassandra;
mod client_runtime;
pub(crate) mod files;
pub(crate) mod kafka;
pub(crate) mod own;
pub(crate) mod registry;
mod tls;
mod tls_failure;
