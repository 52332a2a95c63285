//! Tells components other than the parse bolt how each topic's messages are encoded.
//!
//! A parse bolt registers a [`TopicFormat`] for each of its `[parse]` sections. `message` then uses
//! it to read keys, and `redaction` and `display` to find masked values in a message's value. A topic
//! with no registered format is taken to be JSON.

use std::sync::Arc;

use super::{FieldRules, KeyDecoder};
use crate::base::{Error, Result, TopicSet};
use crate::records::decoder::Decoder;
use crate::records::file_splitter::FileSplitter;
use crate::tuple::message::IsTombstoneValue;

/// How the messages of some topics are encoded, according to one `[parse]` section.
pub(crate) struct TopicFormat {
    /// The section's name in settings, such as `parse` or `parse.orders`. `None` for the format of the
    /// topics that no section matches.
    pub section: Option<String>,
    /// The format and its layers, for `validate` to print, such as `json, split = items`.
    pub summary: String,
    pub topics: TopicSet,
    /// The paths at which an envelope has the record, such as `after`.
    pub envelope_paths: Vec<Vec<String>>,
    /// The path of the array whose elements are the records, if `split` is a path.
    pub array_path: Option<Vec<String>>,
    /// Callers [fork](Decoder::fork) this decoder before they use it.
    pub values: Box<dyn Decoder>,
    pub keys: Option<Arc<dyn KeyDecoder>>,
    /// Whether `key_format` is `"text"`.
    pub keys_are_text: bool,
    /// Set if some values stand for null, so that their messages are tombstones.
    pub tombstone_test: Option<IsTombstoneValue>,
    /// Whether the records are changes to the rows of a table.
    pub is_change_stream: bool,
    /// Whether messages are kept whole and not parsed. The bolts then get tombstones too.
    pub is_archive: bool,
    /// How an input file is split into messages, unless each line is one.
    pub file_splitter: Option<Arc<dyn FileSplitter>>,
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

    /// Whether a topic's messages are kept whole and not parsed.
    pub fn is_archived(&self, topic: &str) -> bool {
        self.format_of(topic).is_some_and(|format| format.is_archive)
    }

    /// Fails if a topic is archived, and a mask or a drop for it names a field within its values.
    /// The archive would keep that field. A Rust topology may mask on another branch.
    pub fn check_masks_of_archive(&self, topic: &str) -> Result<()> {
        let archive = self.format_of(topic).filter(|format| format.is_archive);
        let Some(fields) = archive.and_then(|format| format.values.fixed_fields()) else {
            return Ok(());
        };
        let hidden = self.hidden_paths(topic);
        let hidden = hidden.for_display();
        let is_absent =
            |path: &&[String]| fields.schemas.iter().all(|schema| schema.find(path).is_none());
        match hidden.masked.into_iter().chain(hidden.dropped).find(is_absent) {
            Some(path) if self.has_only_builtin_steps() => Err(Error::settings(format!(
                "`[shape]` masks or drops `{}` in the topic `{topic}`, but `format = \"bytes\"` keeps \
                 that topic's values whole. Give the shape `topics` that leave the topic out",
                path.join(".")
            ))),
            _ => Ok(()),
        }
    }

    /// Whether `key_format` is `"text"` for a topic.
    pub fn keys_are_text(&self, topic: &str) -> bool {
        self.format_of(topic).map_or(self.keys_are_text_by_default, |format| format.keys_are_text)
    }
}
