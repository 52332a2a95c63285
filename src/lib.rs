//! Storm-style stream topologies: a spout reads Kafka, bolts work on the records, and sinks write
//! Cassandra rows and exactly-once files. An offset is committed only after its tuple tree is acked.
//!
//! ```no_run
//! use std::{process::ExitCode, time::Duration};
//!
//! use rainband::{CassandraBolt, Config, FileBolt, KafkaSpout, ParseJson, Result, Topology};
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Click {
//!     id: String,
//!     page: String,
//! }
//!
//! fn clicks(config: &Config) -> Result<Topology> {
//!     let t = Topology::builder("clicks");
//!     let clicks = t
//!         .spout("kafka", KafkaSpout::new(config.section("kafka")?))
//!         .bolt("parse", ParseJson::<Click>::new)
//!         .dedup("dedup", |c| &c.id, Duration::from_secs(3600));
//!     clicks.sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
//!     clicks.sink("hdfs", FileBolt::new(config.section("files")?));
//!     t.build()
//! }
//!
//! fn main() -> ExitCode {
//!     rainband::main(clicks)
//! }
//! ```
//!
//! Start with the [`guide`]. A [`Stream`] has a method for adding each kind of bolt. The kind of an
//! [`Error`] decides what the engine does about a failure. The [`test`](mod@test) module runs a
//! topology without servers.

#![warn(missing_docs)]
// Optional connectors share helper code, some of which is unused unless all are enabled.
#![cfg_attr(
    not(all(
        feature = "cassandra",
        feature = "hdfs",
        feature = "s3",
        feature = "parquet",
        feature = "postgres",
        feature = "mysql",
        feature = "ftp",
        feature = "sftp"
    )),
    allow(unused)
)]

// The modules form layers. Each imports only from the layers before it in this list, and
// those from `lake` to `connectors` do not import `engine`. `testing::layers` checks this.
//
//   base         errors, the clock, the scheduler and versioned formats
//   tuple        messages, tuples, batches and memory budgets
//   records      JSON and Avro records, and their fields
//   config       the settings tree, variables and units
//   net          TLS and the HTTP client
//   stores       file storage: local disk, HDFS and object stores
//   api          the traits that users implement
//   tracking     tuple trees, and which offsets may be committed
//   spi          the traits that connectors implement
//   state        the state of stateful bolts, and its changelog
//   dedup        the key logs and the index behind dedup
//   topology     the typed builder, and the graph that it builds
//   repartition  sending tuples between workers through a topic
//   engine       the worker, which runs a topology
//   lake         the file sink and its ledger
//   bolts        the built-in bolts
//   formats      the input formats
//   connectors   Kafka, Cassandra, SQL, HTTP and the other spouts and sinks
//   ops          audit, trace, replay and seek
//   setup        from settings to a topology
//   local        local mode and the test driver
//   app          the command line, the web UI and deployment
//   testing      the simulation and the fuzz targets

mod api;
mod app;
mod base;
mod bolts;
mod config;
mod connectors;
mod dedup;
mod engine;
mod formats;
mod lake;
mod local;
mod net;
mod ops;
mod records;
mod repartition;
mod setup;
mod spi;
mod state;
mod stores;
#[cfg(test)]
mod testing;
mod topology;
mod tracking;
mod tuple;

pub use api::{
    AsyncBolt, Bolt, Collector, Context, Counter, Emitter, Flush, FlushReason, Gauge, ManualBolt,
    Notebook, Output, QueueSpout, Sink, SinkOptions, Spout, SpoutOptions, Unacked,
};
pub use app::cli::{main, main_with_settings, topology_main};
pub use base::{Clock, Error, ErrorKind, Result};
pub use bolts::{Condition, Dedup, Join, Shape, Total, Totals, Window, Windowed, Windowing};
pub use config::{Config, Section};
#[cfg(feature = "cassandra")]
pub use connectors::cassandra::CassandraBolt;
pub use connectors::file_spouts::{LogSpout, UploadSpout};
pub use connectors::http::{Drpc, HttpSpout, LiveBolt, RestBolt};
pub use connectors::kafka::{KafkaBolt, KafkaSpout};
pub use connectors::sql::SqlBolt;
pub use formats::avro::{CheckAvro, ParseAvro};
pub use formats::bolt::{Parse, ParseInto};
pub use formats::json::{CheckJson, ParseJson};
pub use formats::text::ParseText;
pub use lake::sink::FileBolt;
pub use records::Parsed;
pub use records::avro::Avro;
pub use records::json::{FieldPath, Json};
pub use repartition::Repartition;
pub use setup::toml_topology::ingest;
pub use state::{State, StatefulBolt, Storable};
pub use topology::{
    Builder, DedupScope, Grouped, IntoSink, IntoSpout, KeepsPartitions, Stream, Topology, Ungrouped,
};
pub use tuple::{Message, NewMessage, Record, Tuple};

/// The test driver, which runs a topology on the real engine in an ordinary `#[test]`, without
/// servers.
///
/// Each driver has its own in-memory Kafka, Cassandra, files and clock. It runs on the test's
/// thread, and the same seed always produces the same run.
///
/// ```
/// use rainband::test::Test;
/// use rainband::{Config, FileBolt, KafkaSpout, ParseText, Result, Topology};
///
/// fn lengths(config: &Config) -> Result<Topology> {
///     let t = Topology::builder("lengths");
///     t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
///         .bolt("text", ParseText::new)
///         .map("measure", |line| line.len())
///         .sink("files", FileBolt::new(config.section("files")?));
///     t.build()
/// }
///
/// let test = Test::new(lengths).settings("kafka.topics = 'lines'\nfiles.url = 'file:///data'");
/// let mut run = test.start();
/// run.send(0, "rain");
/// run.restart();
/// run.finish();
/// assert_eq!(run.lines("files"), ["4"]);
///
/// test.check_crashes(10, [(0, "rain"), (1, "band"), (0, "storm")]);
/// ```
pub mod test {
    pub use crate::local::DeadLetter;
    pub use crate::local::driver::{Driver, NO_INPUT, Partition, Test};
}

#[doc = include_str!("../docs/guide/rust.md")]
pub mod guide {}

#[doc = include_str!("../docs/guide/computing.md")]
#[cfg(doctest)]
mod computing {}
