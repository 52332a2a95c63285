//! The one schema of a file, and the versions whose rows go into it.

use std::sync::Arc;

use super::{RowFiles, split_rows, unpackable};
use crate::base::Result;
use crate::lake::encoders::format::RowSchema;
use crate::records::avro::{Schema, Translation};

pub(super) struct Versions {
    format: Arc<RowFiles>,
    topic: String,
    schema: Option<Arc<Schema>>,
    /// Until its first bytes are written, a file's schema can still grow.
    is_fixed: bool,
    admitted: Vec<Translation>,
    /// Fingerprints.
    refused: Vec<u64>,
    scratch: Vec<u8>,
}

impl Versions {
    pub fn new(format: Arc<RowFiles>, topic: &str) -> Self {
        let topic = topic.to_owned();
        let admitted = Vec::new();
        let refused = Vec::new();
        Self {
            format,
            topic,
            schema: None,
            is_fixed: false,
            admitted,
            refused,
            scratch: Vec::new(),
        }
    }

    pub fn admit(&mut self, schema: &RowSchema) -> bool {
        let Some(fingerprint) = schema.downcast_ref::<Schema>().map(|own| own.fingerprint) else {
            return false;
        };
        if self.translation(fingerprint).is_ok() {
            return true;
        }
        let is_new = !self.refused.contains(&fingerprint);
        let is_admitted =
            is_new && schema.clone().downcast().is_ok_and(|version| self.add(&version));
        self.refused.extend((is_new && !is_admitted).then_some(fingerprint));
        is_admitted
    }

    fn add(&mut self, version: &Arc<Schema>) -> bool {
        let widest = self.widen_topic(version);
        let is_first = self.schema.is_none();
        let candidates = [
            self.schema.clone(),
            Some(widest).filter(|_| !self.is_fixed),
            is_first.then(|| version.clone()),
        ];
        for candidate in candidates.into_iter().flatten() {
            let versions = self.admitted.iter().map(|known| &known.from).chain([version]);
            let translate =
                |from| Translation::new(from, &candidate, self.format.container.absent());
            if let Some(all) = versions.map(translate).collect() {
                self.admitted = all;
                self.schema = Some(candidate);
                return true;
            }
        }
        false
    }

    /// Gives the topic's schema that now holds this version.
    fn widen_topic(&self, version: &Arc<Schema>) -> Arc<Schema> {
        let container = self.format.container;
        let mut by_topic = self.format.widest.lock();
        let known = by_topic.entry(self.topic.clone()).or_default();
        let holds =
            |wide: &Schema, from| Translation::new(from, wide, container.absent()).is_some();
        if let Some(wide) = known.iter().find(|wide| holds(wide, version)) {
            return wide.clone();
        }
        for wide in known.iter_mut() {
            // As in most upgrades, which thus keep their own text.
            if Translation::new(wide, version, container.absent()).is_some() {
                *wide = version.clone();
                return version.clone();
            }
            let is_sound = |merged: &Schema| {
                let holds = |from| Translation::new(from, merged, container.absent()).is_some();
                holds(wide) && holds(version) && container.check(merged).is_ok()
            };
            if let Some(merged) = wide.merge(version, container.absent()).filter(is_sound) {
                *wide = merged.into();
                return wide.clone();
            }
        }
        known.push(version.clone());
        version.clone()
    }

    /// The Parquet columns of rows of `schema`, as the topic's table names them.
    #[cfg(feature = "parquet")]
    pub fn columns(
        &self,
        schema: &Schema,
    ) -> crate::records::avro::AvroResult<arrow_schema::Fields> {
        self.format.tables.columns(&self.topic, schema)
    }

    pub fn translation(&self, fingerprint: u64) -> Result<&Translation, &'static str> {
        find(&self.admitted, fingerprint)
    }

    /// The schema, which stays as it is from now on.
    pub fn fix(&mut self) -> Result<Arc<Schema>> {
        self.is_fixed = true;
        self.schema()
    }

    pub fn schema(&self) -> Result<Arc<Schema>> {
        self.schema.clone().ok_or_else(|| unpackable("its file has no schema"))
    }

    /// Gives each row in that schema.
    pub fn each(&mut self, rows: &[u8], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        split_rows(rows).try_for_each(|(fingerprint, row)| {
            let translation = find(&self.admitted, fingerprint).map_err(unpackable)?;
            take(translation.apply(row, &mut self.scratch).map_err(unpackable)?)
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
