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

/// Fails unless `is_built`. The error goes on from the name of a setting.
pub(crate) fn needs_feature(feature: &str, is_built: bool) -> Result<(), String> {
    is_built
        .then_some(())
        .ok_or_else(|| format!("that needs a program built with the cargo feature `{feature}`"))
}
