//! What all components of a topology share about the fields of its records: how times and keys are
//! read, which values are hidden, and which field paths its settings name.
//!
//! Each section of the settings carries the one [`FieldRules`] of its file, so that components which
//! are made from sections agree without being wired to one another.

mod display;
mod hidden_paths;
mod message;
mod redaction;
mod scrub;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use jiff::tz::TimeZone;
use parking_lot::{Mutex, RwLock};

pub(crate) use self::display::ShownPayload;
pub(crate) use self::hidden_paths::FieldRead;
pub(crate) use self::message::{DecodedKey, Decoder, MessageKey, StoredAs, TEXT_OR_AVRO, is_text};
pub(crate) use self::redaction::DeadLetterContent;
use crate::records::avro::Avro;
use crate::records::json::time::{DeclaredUnits, TimeReader, Times};
use crate::records::json::{FieldPath, PathReport};
use crate::tuple::Tuple;

#[derive(Default)]
pub(crate) struct FieldRules {
    pub times: Times,
    /// `times.zone`. A zone that only one file sink has set does not rename the folders of another.
    pub folder_zone: Option<TimeZone>,
    /// `parse.key_format = "text"`.
    pub keys_are_text: bool,
    /// `parse.format = "text"`.
    pub values_are_text: bool,
    /// `dead_letters.originals`.
    pub keeps_originals: bool,
    /// Set by the first bolt that reads Avro.
    decoder: OnceLock<Arc<dyn Decoder>>,
    hidden: RwLock<hidden_paths::HiddenFields>,
    paths: Mutex<Vec<FieldPath>>,
}

impl FieldRules {
    pub fn set_decoder(&self, decoder: Arc<dyn Decoder>) {
        self.decoder.get_or_init(|| decoder);
    }

    /// The reader of a record's times.
    pub fn time_reader<'a, T: Any>(&'a self, tuple: Tuple<'a, T>) -> TimeReader<'a> {
        let avro = (tuple.record() as &dyn Any).downcast_ref::<Avro>();
        let schema = avro.map(|avro| &*avro.schema as &dyn DeclaredUnits);
        TimeReader { schema, sent_ms: tuple.message().timestamp(), ..self.times.reader() }
    }

    /// Gives a path of a setting that notes whether it matches. A topology may be built several
    /// times from one file, and its copies then share the notes.
    pub fn watch(&self, setting: &str, path: FieldPath) -> FieldPath {
        if path.names().is_empty() {
            return path;
        }
        let mut paths = self.paths.lock();
        let is_same = |known: &&FieldPath| {
            **known == path && known.usage().is_some_and(|usage| usage.setting == setting)
        };
        paths
            .iter()
            .find(is_same)
            .cloned()
            .unwrap_or_else(|| paths.push_mut(path.with_usage(setting)).clone())
    }

    /// All field paths of the settings, each with the name of its setting.
    pub fn paths(&self) -> Vec<(String, FieldPath)> {
        let named = |path: &FieldPath| Some((path.usage()?.setting.clone(), path.clone()));
        self.paths.lock().iter().filter_map(named).collect()
    }

    /// The paths that records have come to, and that none of them had.
    pub fn unmatched_paths(&self) -> Vec<PathReport> {
        let report = |(setting, path): (String, FieldPath)| {
            let usage = path.usage().filter(|usage| usage.is_unmatched())?;
            let nearest = usage.nearest().filter(|nearest| !self.is_below_hidden(nearest));
            Some(PathReport { setting, path: path.to_string(), nearest })
        };
        self.paths().into_iter().filter_map(report).collect()
    }

    pub fn matched_paths(&self) -> Vec<PathReport> {
        let report = |(setting, path): (String, FieldPath)| {
            path.usage()?.has_matched().then(|| PathReport {
                setting,
                path: path.to_string(),
                nearest: None,
            })
        };
        self.paths().into_iter().filter_map(report).collect()
    }
}
