//! The Cassandra sink. Records become [`row`]s by the table's own column types, and go to the
//! [`server`], or in local mode to a [`local`] table that follows the same rules.

mod batches;
mod bolt;
mod bound;
mod convert;
mod cql;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod keys;
mod live_table;
mod local;
mod removed_fields;
mod render;
mod row;
mod server;
mod settings;
mod table;
mod tls;
mod tombstone;
pub(crate) mod toml_sink;

pub use bolt::CassandraBolt;
pub(crate) use local::LocalTable;
