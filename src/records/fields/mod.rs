//! What all components of a topology share about the fields of its records: how times and keys are
//! read, which values are masked or dropped, and which field paths the settings name.
//!
//! Each section of the settings carries the single [`FieldRules`] of its file, so components that
//! are built from sections agree without being wired to one another. The submodules add its
//! methods:
//!
//! - `topic_formats`: knows how each topic's messages are encoded.
//! - `message`: reads a message's key, headers and whole value.
//! - `hidden_paths`: tracks the hidden fields, which are those that `[shape]` masks or drops.
//! - `redaction`: removes hidden values from messages that are stored.
//! - `display`: removes hidden values from samples and errors that are shown.
//! - `scrub`: replaces given values within free text.

mod display;
mod hidden_paths;
mod message;
mod redaction;
mod scrub;
mod topic_formats;

use std::any::Any;
use std::sync::Arc;

use jiff::tz::TimeZone;
use parking_lot::{Mutex, RwLock};

pub(crate) use self::display::ShownPayload;
pub(crate) use self::hidden_paths::{FieldRead, PathsBefore, StepFields};
pub(crate) use self::message::{
    CONNECT_STRUCT, DecodedKey, KeyDecoder, MessageKey, StoredAs, TEXT_OR_AVRO, is_connect_struct,
    is_text,
};
pub(crate) use self::redaction::DeadLetterContent;
pub(crate) use self::topic_formats::TopicFormat;
use crate::records::json::time::{DeclaredUnits, TimeReader, Times};
use crate::records::json::{FieldPath, PathReport};
use crate::records::{avro_of, parsed_of};
use crate::tuple::Tuple;

/// The rules about fields for one topology. Its components share them through an `Arc`.
#[derive(Default)]
pub(crate) struct FieldRules {
    /// The `[times]` section.
    pub times: Arc<Times>,
    /// The setting `times.zone`, if given. It is separate from `times`, so that a zone which only
    /// one file sink has set does not rename the folders of another.
    pub folder_zone: Option<TimeZone>,
    /// Whether `parse.key_format` is `"text"`, for a Rust topology whose parse bolt reads no section.
    pub keys_are_text_by_default: bool,
    /// The setting `dead_letters.originals`.
    pub keeps_originals: bool,
    /// The formats that parse bolts have registered, in the order of their sections.
    formats: boxcar::Vec<Arc<TopicFormat>>,
    hidden: RwLock<hidden_paths::HiddenFields>,
    split_values: redaction::SplitValues,
    /// The field paths that [`watch`](Self::watch) has registered.
    paths: Mutex<Vec<FieldPath>>,
}

impl FieldRules {
    /// Returns a reader for the times in a tuple's record. It knows the record's Avro schema, if
    /// there is one, and the message's timestamp.
    pub fn time_reader<'a, T: Any>(&'a self, tuple: Tuple<'a, T>) -> TimeReader<'a> {
        let avro = avro_of(tuple.record());
        let schema = avro.map(|avro| &*avro.schema as &dyn DeclaredUnits);
        let change = parsed_of(tuple.record()).and_then(|record| record.change.as_ref());
        TimeReader {
            schema,
            message_ms: tuple.message().timestamp(),
            is_from_debezium: change.is_some_and(|change| change.is_untyped),
            ..self.times.reader()
        }
    }

    /// Registers a field path from `setting`, and returns a copy that records whether it ever
    /// matches. A topology may be built several times from one file, and all builds then share that
    /// record.
    pub fn watch(&self, setting: &str, path: FieldPath) -> FieldPath {
        if path.names().is_empty() && !path.is_key_field() {
            return path;
        }
        let mut paths = self.paths.lock();
        let is_same = |known: &&FieldPath| {
            **known == path && known.usage().is_some_and(|usage| usage.setting == setting)
        };
        if let Some(known) = paths.iter().find(is_same) {
            return known.clone();
        }
        paths.push_mut(path.with_usage(setting)).clone()
    }

    /// Returns the registered paths that name a field of the record, each with the name of its
    /// setting.
    pub fn paths(&self) -> Vec<(String, FieldPath)> {
        self.watched_paths().into_iter().filter(|(_, path)| !path.is_key_field()).collect()
    }

    fn watched_paths(&self) -> Vec<(String, FieldPath)> {
        let named = |path: &FieldPath| Some((path.usage()?.setting.clone(), path.clone()));
        self.paths.lock().iter().filter_map(named).collect()
    }

    /// Returns the paths that were looked up in some records and found in none. Such a path is
    /// probably misspelt.
    pub fn unmatched_paths(&self) -> Vec<PathReport> {
        let report = |(setting, path): (String, FieldPath)| {
            let usage = path.usage().filter(|usage| usage.is_unmatched())?;
            let nearest = usage.nearest().filter(|nearest| !self.is_below_hidden(nearest));
            Some(PathReport { setting, path: path.to_string(), nearest })
        };
        self.watched_paths().into_iter().filter_map(report).collect()
    }

    /// Returns the paths that were found in at least one record.
    pub fn matched_paths(&self) -> Vec<PathReport> {
        let report = |(setting, path): (String, FieldPath)| {
            path.usage()?.has_matched().then(|| PathReport {
                setting,
                path: path.to_string(),
                nearest: None,
            })
        };
        self.watched_paths().into_iter().filter_map(report).collect()
    }
}
