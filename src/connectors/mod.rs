//! The built-in spouts and sinks, except the file sink, which is in `lake`. Each connector has a
//! folder with its settings, its checks and its guarantee, and implements the traits of `api` or
//! `spi`. `setup` finds them through `catalog`.
//!
//! - `kafka`: the Kafka spout and sink, and the topics that hold state and dead letters.
//! - `file_spouts`: the spouts that read log files and uploaded files.
//! - `http`: the HTTP and DRPC listeners, the REST sink and the live view.
//! - `sql` and `cassandra`: the database sinks.
//! - `custom_spout`: runs any `Spout` or `QueueSpout` as a partitioned source.
//!
//! The connectors share these parts:
//!
//! - `catalog` lists the connectors, and `toml_sink` is what a sink's entry there returns.
//! - `batched` is the batching logic of the SQL and REST sinks.
//! - `changes` is what a change stream does to a Cassandra or SQL table, with `change_keys`.
//! - `local_output` records what a sink would have sent in local mode.
//! - `envelope` converts between a message and a line of JSON.

mod batched;
#[cfg(feature = "cassandra")]
pub(crate) mod cassandra;
pub(crate) mod catalog;
mod change_keys;
mod changes;
pub(crate) mod custom_spout;
pub(crate) mod envelope;
pub(crate) mod file_spouts;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod local_output;
pub(crate) mod sql;
pub(crate) mod toml_sink;

/// Without its cargo feature, the Cassandra connector has only the parts that the catalog needs.
#[cfg(not(feature = "cassandra"))]
pub(crate) mod cassandra {
    pub(crate) mod keys;
    pub(crate) mod toml_sink;
}
