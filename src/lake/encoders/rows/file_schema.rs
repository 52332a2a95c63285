//! Chooses the one schema of a Parquet or Avro file, and translates rows of other versions into it. A
//! *version* is the Avro schema that a row was encoded with. A schema *covers* a version if that
//! version's rows can be translated into it.
//!
//! Each encoder of such a file owns a [`FileSchema`]. When it refuses a version, the writer starts
//! another file. A file holds either such rows or rows of JSON text, whose schema is inferred.

use std::sync::Arc;

use super::framing::{HEADER_SIZE, split_rows};
use super::inferred::{InferredFile, RowShape};
use super::{RowFiles, unwritable_row};
use crate::base::Result;
use crate::lake::encoders::format::RowSchema;
use crate::records::avro::{Schema, Translation};

/// The schema of one file, and the schema versions whose rows may go into that file.
pub(crate) struct FileSchema {
    files: Arc<RowFiles>,
    topic: String,
    /// `None` until the first version is admitted.
    schema: Option<Arc<Schema>>,
    /// Set when the encoder begins to write the file. Until then, the schema may still widen.
    is_frozen: bool,
    /// For each admitted version, the translation of its rows into `schema`.
    admitted: Vec<Translation>,
    /// The fingerprints of the versions that do not fit this file.
    refused: Vec<u64>,
    /// The buffer for one translated row.
    scratch: Vec<u8>,
    /// Set if the file's rows are JSON text. It then has no versions.
    inferred: Option<Box<InferredFile>>,
}

impl FileSchema {
    pub fn new(files: Arc<RowFiles>, topic: &str) -> Self {
        Self {
            files,
            topic: topic.to_owned(),
            schema: None,
            is_frozen: false,
            admitted: Vec::new(),
            refused: Vec::new(),
            scratch: Vec::new(),
            inferred: None,
        }
    }

    /// Returns whether the file can take rows of `schema` from now on. `frame` is one such row.
    pub fn admit(&mut self, schema: &RowSchema, frame: &[u8]) -> bool {
        if let Some(shape) = schema.downcast_ref::<RowShape>() {
            return self.admitted.is_empty()
                && self.inferred.get_or_insert_default().admit(shape, &frame[HEADER_SIZE..]);
        }
        if self.inferred.is_some() {
            return false;
        }
        let Some(fingerprint) = schema.downcast_ref::<Schema>().map(|own| own.fingerprint) else {
            return false;
        };
        if self.translation(fingerprint).is_ok() {
            return true;
        }
        if self.refused.contains(&fingerprint) {
            return false;
        }
        let is_admitted = schema.clone().downcast().is_ok_and(|version| self.add(&version));
        if !is_admitted {
            self.refused.push(fingerprint);
        }
        is_admitted
    }

    /// Looks for a schema that covers `version` and every version admitted so far, and makes it the
    /// file's schema. Returns whether there is one.
    fn add(&mut self, version: &Arc<Schema>) -> bool {
        let widest = self.widen_topic(version);
        let is_first = self.schema.is_none();
        let candidates = [
            self.schema.clone(),
            Some(widest).filter(|_| !self.is_frozen),
            is_first.then(|| version.clone()),
        ];
        let absent = self.files.format.absent();
        for candidate in candidates.into_iter().flatten() {
            let versions = self.admitted.iter().map(|known| &known.from).chain([version]);
            let translate = |from| Translation::new(from, &candidate, absent);
            if let Some(translations) = versions.map(translate).collect() {
                self.admitted = translations;
                self.schema = Some(candidate);
                return true;
            }
        }
        false
    }

    /// Updates the topic's widest schemas so that one of them covers `version`, and returns that one.
    fn widen_topic(&self, version: &Arc<Schema>) -> Arc<Schema> {
        let format = self.files.format;
        let absent = format.absent();
        let covers =
            |wide: &Schema, narrow: &Arc<Schema>| Translation::new(narrow, wide, absent).is_some();

        let mut by_topic = self.files.widest.lock();
        let widest = by_topic.entry(self.topic.clone()).or_default();
        if let Some(wide) = widest.iter().find(|wide| covers(wide, version)) {
            return wide.clone();
        }
        for wide in widest.iter_mut() {
            // In most upgrades the new version covers the old ones. Files then carry its own text,
            // and not that of a merged schema.
            if covers(version, wide) {
                *wide = version.clone();
                return version.clone();
            }
            let is_usable = |merged: &Schema| {
                covers(merged, wide) && covers(merged, version) && format.check(merged).is_ok()
            };
            if let Some(merged) = wide.merge(version, absent).filter(is_usable) {
                *wide = merged.into();
                return wide.clone();
            }
        }
        widest.push(version.clone());
        version.clone()
    }

    /// Returns the Parquet columns for rows of `schema`, with the names that the topic's table uses.
    #[cfg(feature = "parquet")]
    pub fn columns(
        &self,
        schema: &Schema,
    ) -> crate::records::avro::AvroResult<arrow_schema::Fields> {
        self.files.registry.columns(&self.topic, schema)
    }

    /// Returns the translation for the admitted version with this fingerprint.
    pub fn translation(&self, fingerprint: u64) -> Result<&Translation, &'static str> {
        find(&self.admitted, fingerprint)
    }

    /// Returns the file's schema, which does not change any more.
    pub fn freeze(&mut self) -> Result<Arc<Schema>> {
        if let Some(file) = self.inferred.as_mut().filter(|_| !self.is_frozen) {
            let columns = self.files.registry.infer(&self.topic, &file.sample);
            self.schema = Some(columns.schema());
            file.freeze(columns);
        }
        self.is_frozen = true;
        self.current()
    }

    /// Returns the file's schema so far.
    pub fn current(&self) -> Result<Arc<Schema>> {
        if let Some(file) = self.inferred.as_ref().filter(|_| !self.is_frozen) {
            return Ok(self.files.registry.preview(&self.topic, &file.sample).schema());
        }
        self.schema.clone().ok_or_else(|| unwritable_row("its file has no schema"))
    }

    /// Translates each of the framed `rows` into the file's schema, and passes it to `visit`.
    pub fn for_each_row(
        &mut self,
        rows: &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(file) = &mut self.inferred {
            return split_rows(rows).try_for_each(|(_, row)| visit(file.convert(row)?));
        }
        split_rows(rows).try_for_each(|(fingerprint, row)| {
            let translation = find(&self.admitted, fingerprint).map_err(unwritable_row)?;
            visit(translation.apply(row, &mut self.scratch).map_err(unwritable_row)?)
        })
    }
}

#[inline]
fn find(admitted: &[Translation], fingerprint: u64) -> Result<&Translation, &'static str> {
    admitted
        .iter()
        .find(|known| known.from.fingerprint == fingerprint)
        .ok_or("its schema was not admitted")
}
