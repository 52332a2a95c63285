//! What a sink's entry in the [catalog](super::catalog) receives from the TOML topology, and what it
//! returns. The types of the sinks differ, so [`TomlSink`] hides them behind one type.
//! `setup::toml_topology::sinks` builds each sink from its section, and attaches it to the stream of
//! records.

use serde::Serialize;

use crate::bolts::Shape;
use crate::config::Config;
use crate::records::json::FieldPath;
use crate::topology::{IntoSink, Stream};
use crate::tuple::Record;

/// A record that every built-in sink can write. A sink reads its fields through its JSON form.
pub(crate) trait SinkRecord: Serialize + Clone + Record {}

impl<T: Serialize + Clone + Record> SinkRecord for T {}

/// What a sink may need to know beyond its own section.
pub(crate) struct SinkContext<'a> {
    /// The whole settings file.
    pub config: &'a Config,
    /// The shapes that records may pass through before they reach the sink.
    pub shapes: Vec<&'a Shape>,
}

/// Adds a sink with the given name to a stream.
type AttachSink<T> = Box<dyn FnOnce(&str, Stream<'_, T>)>;

/// A sink that has been built from its section, and is not yet attached to a stream.
pub(crate) struct TomlSink<T> {
    /// Fields that the sink reads from every record. A parser may locate them in advance.
    pub field_hints: Vec<FieldPath>,
    attach: AttachSink<T>,
}

impl<T: Record> TomlSink<T> {
    pub fn new<Which>(sink: impl IntoSink<T, Which> + 'static) -> Self {
        Self {
            field_hints: Vec::new(),
            attach: Box::new(move |name, records| records.sink(name, sink)),
        }
    }

    pub fn with_field_hints(self, field_hints: Vec<FieldPath>) -> Self {
        Self { field_hints, ..self }
    }

    pub fn attach(self, name: &str, records: Stream<'_, T>) {
        (self.attach)(name, records);
    }
}
