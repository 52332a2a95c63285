//! Tells components other than the parse bolt how each topic's messages are encoded.
//!
//! A parse bolt registers a [`TopicFormat`] for each of its `[parse]` sections. `message` then uses
//! it to read keys, and `redaction` and `display` to find masked values in a message's value. A topic
//! with no registered format is taken to be JSON.

use std::sync::Arc;

use super::{FieldRules, KeyDecoder};
use crate::base::TopicSet;
use crate::records::decoder::Decoder;
use crate::tuple::message::NullTest;

/// How the messages of some topics are encoded, according to one `[parse]` section.
pub(crate) struct TopicFormat {
    /// The section's name in settings, such as `parse` or `parse.orders`. `None` for the format of the
    /// topics that no section matches.
    pub section: Option<String>,
    /// The format and its layers, for `validate` to print, such as `json, split = items`.
    pub summary: String,
    pub topics: TopicSet,
    /// Callers [fork](Decoder::fork) this decoder before they use it.
    pub values: Box<dyn Decoder>,
    pub keys: Option<Arc<dyn KeyDecoder>>,
    /// Whether `key_format` is `"text"`.
    pub keys_are_text: bool,
    /// Set if some values stand for null, so that their messages are tombstones.
    pub null_test: Option<NullTest>,
    /// Whether the records are changes to the rows of a table.
    pub is_change_stream: bool,
}

impl FieldRules {
    /// Registers the format of a section. A topology may be built several times from one file, and
    /// then only the first registration counts.
    pub fn register_format(&self, format: Arc<TopicFormat>) {
        if !self.formats().any(|known| known.section == format.section) {
            self.formats.push(format);
        }
    }

    pub fn formats(&self) -> impl Iterator<Item = &TopicFormat> {
        self.formats.iter().map(|(_, format)| &**format)
    }

    /// Returns the first registered format that applies to a topic.
    pub fn format_of(&self, topic: &str) -> Option<&TopicFormat> {
        self.formats().find(|format| format.topics.contains(topic))
    }

    /// Whether a topic's records are changes to the rows of a table.
    pub fn is_change_stream(&self, topic: &str) -> bool {
        self.format_of(topic).is_some_and(|format| format.is_change_stream)
    }

    /// Whether any topic may be a change stream.
    pub fn has_change_streams(&self) -> bool {
        self.formats().any(|format| format.is_change_stream)
    }

    /// Whether `key_format` is `"text"` for a topic.
    pub fn keys_are_text(&self, topic: &str) -> bool {
        self.format_of(topic).map_or(self.keys_are_text_by_default, |format| format.keys_are_text)
    }
}
