//! The Cassandra sink, which writes each record as a row.
//!
//! **Guarantee.** Delivery is at least once, and repeats are harmless: by default a row's write
//! timestamp is derived from its message, so for one key in one partition the highest offset wins, in
//! whatever order the writes arrive. Counters are the exception, since a repeat adds again. The
//! `timestamp` setting can instead take the time of the write, or a field of the record.
//!
//! - `bolt` is the sink. `settings`, `keys` and `toml_sink` configure it.
//! - `table` describes a table, and `cql` reads one from a schema file.
//! - `row` converts a record into a row, with `convert` for each value, and `tombstone_key` for the
//!   key of a tombstone.
//! - `cluster_tables` and `local_tables` find the table of each topic.
//! - `server` talks to the cluster, with `statements`, `errors` and `tls`. `live_table` follows
//!   changes to the columns, and `batches` groups rows, which `bound` holds in serialized form.
//! - `elements` merges the rows that elements of one message have for the same key.
//! - `partial_updates` rejects a change that lacks values, if there is no row that has them.
//! - `removed_fields` deletes the old values of dropped fields during a replay.
//! - `local` is the in-memory table of local mode, and `render` prints its values.

mod batches;
mod bolt;
mod bound;
mod cluster_tables;
mod convert;
mod cql;
mod elements;
mod errors;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod keys;
mod live_table;
mod local;
mod local_tables;
mod partial_updates;
mod removed_fields;
mod render;
mod row;
mod server;
mod settings;
mod statements;
mod table;
mod tls;
mod tombstone_key;
pub(crate) mod toml_sink;

pub use bolt::CassandraBolt;
pub(crate) use local::LocalTable;
