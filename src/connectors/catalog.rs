//! The list of built-in connectors: for each, its settings section and how it is added to a topology.
//!
//! The TOML topology, its check for unknown sections, the JSON Schema and the settings reference are
//! all derived from this file, by the `setup` module. The formats and the processing steps are not
//! listed here. A connector's keys, checks and guarantee are in its own folder, which for the file
//! sink is `lake`.
//!
//! To add a sink:
//!
//! 1. Create a folder with a type that implements [`Sink`](crate::api::Sink) or
//!    [`IntoSink`](crate::topology::IntoSink), and a `keys.rs` that declares its section with
//!    [`SectionSpec::sink`]. `validate` calls the sink's `check`, and prints the guarantee from its `options`.
//! 2. Import the type here, and add one line to [`sinks`].
//! 3. Add the folder's `mod` line to `connectors/mod.rs`, and the type's `pub use` to `lib.rs`.
//!
//! CONTRIBUTING.md has a complete example, and the tests and docs that a sink needs.

use super::file_spouts::{LogSpout, UploadSpout};
use super::http::{HttpSpout, LiveBolt, RestBolt};
use super::kafka::{KafkaBolt, KafkaSpout};
use super::sql::SqlBolt;
use super::toml_sink::{SinkContext, SinkRecord, TomlSink};
use super::{cassandra, file_spouts, http, kafka, sql};
use crate::base::Result;
use crate::config::Section;
use crate::config::keys::{Keys, SectionSpec, ValueKind, key};
use crate::lake;
use crate::lake::sink::FileBolt;
use crate::records::json::Json;
use crate::stores;
use crate::topology::{Builder, Stream};
use crate::tuple::Message;

/// Builds a spout from its section, and adds it to a topology under the given name.
type AddSpout = for<'a> fn(&'a Builder, &str, Section) -> Stream<'a, Message>;

/// Builds a sink from one of its sections.
type BuildSink<T> = fn(Section, &SinkContext<'_>) -> Result<TomlSink<T>>;

/// A spout that has its own section.
pub(crate) struct SourceEntry {
    pub section: SectionSpec,
    pub add: AddSpout,
}

/// A sink for records of type `T`.
pub(crate) struct SinkEntry<T> {
    pub section: SectionSpec,
    pub build: BuildSink<T>,
}

/// A spout that a `[[listen]]` section can configure.
pub(crate) struct ListenerEntry {
    /// The key whose presence in the section selects this listener.
    pub key: &'static str,
    pub add: AddSpout,
}

/// The spout that a TOML topology reads.
pub(crate) const SOURCE: SourceEntry = SourceEntry {
    section: kafka::keys::SPOUT_SECTION,
    add: |topology, name, section| topology.spout(name, KafkaSpout::new(section)),
};

/// Returns the sinks in the order in which a TOML topology attaches them. Add a new sink at the end,
/// so that the components of existing topologies keep their order.
pub(crate) fn sinks<T: SinkRecord>() -> Vec<SinkEntry<T>> {
    let sink = |section: SectionSpec, build: BuildSink<T>| SinkEntry { section, build };
    vec![
        sink(cassandra::keys::SECTION, cassandra::toml_sink::build),
        sink(lake::sink::keys::SECTION, build_file_sink),
        sink(kafka::keys::SINK_SECTION, build_kafka_sink),
        sink(http::keys::REST_SECTION, |section, _| Ok(TomlSink::new(RestBolt::new(section)))),
        sink(sql::keys::SECTION, |section, _| Ok(TomlSink::new(SqlBolt::new(section)))),
        sink(http::keys::LIVE_SECTION, |section, _| Ok(TomlSink::new(LiveBolt::new(section)))),
    ]
}

/// The file sink reads the fields in its folder template from every record.
fn build_file_sink<T: SinkRecord>(section: Section, _: &SinkContext<'_>) -> Result<TomlSink<T>> {
    let bolt = FileBolt::new(section);
    let folder_fields = bolt.fields().cloned().collect();
    Ok(TomlSink::new(bolt).with_field_hints(folder_fields))
}

/// By default the Kafka sink writes to the cluster that the topology reads.
fn build_kafka_sink<T: SinkRecord>(
    section: Section,
    context: &SinkContext<'_>,
) -> Result<TomlSink<T>> {
    let source = context.config.section(SOURCE.section.name)?;
    Ok(TomlSink::new(KafkaBolt::beside(&source, section)))
}

/// The listeners. Their keys must also be in [`LISTEN_SECTION`].
pub(crate) const LISTENERS: &[ListenerEntry] = &[
    ListenerEntry {
        key: "http",
        add: |topology, name, section| topology.spout(name, HttpSpout::new(section)),
    },
    ListenerEntry {
        key: "logs",
        add: |topology, name, section| topology.spout(name, LogSpout::new(section)),
    },
    ListenerEntry {
        key: "uploads",
        add: |topology, name, section| topology.spout(name, UploadSpout::new(section)),
    },
];

/// The section that all listeners share. Each `[[listen]]` has the keys of one listener, and the keys
/// of the Kafka topic that its messages are written to.
pub(crate) const LISTEN_SECTION: SectionSpec = SectionSpec::repeated(
    "listen",
    "[Writes to Kafka](../guide/connectors.md#listeners) what it receives from one of `http`, \
     `logs` and `uploads`.",
    &[
        LISTENER_NAME,
        kafka::keys::DESTINATION,
        http::keys::LISTENER,
        http::keys::SERVER_ACCESS,
        file_spouts::keys::LOGS,
        file_spouts::keys::UPLOADS,
        file_spouts::keys::POLL,
        stores::keys::STORE,
        file_spouts::keys::FTP,
        file_spouts::keys::SFTP,
    ],
);

const LISTENER_NAME: Keys = &[key(
    "name",
    ValueKind::Text,
    "The name of the listener, under which its offsets and dead letters are stored. The \
         default is `http`, `logs` or `uploads`.",
)];

/// Returns the sections of the sinks, in the order of [`sinks`].
pub(crate) fn sink_sections() -> Vec<SectionSpec> {
    // The sections are the same for every record type.
    sinks::<Json>().iter().map(|sink| sink.section).collect()
}

/// Returns the sections of all connectors except [`SOURCE`], in the order in which the settings
/// reference lists them after the processing steps.
pub(crate) fn sections_after_steps() -> Vec<SectionSpec> {
    let mut sections = sink_sections();
    // The reference describes the file sink first. The sort is stable.
    sections.sort_by_key(|section| section.name != lake::sink::keys::SECTION.name);
    // DRPC has a section but no entry, because only a Rust topology can define functions.
    sections.extend([LISTEN_SECTION, http::keys::DRPC_SECTION]);
    sections
}
