//! Reads the optional steps of the [ingest](mod@super::ingest) topology from their sections:
//! `[expire]`, `[filter]`, `[dedup]` and `[shape]`. Their keys are declared in `bolts::keys`. This
//! file only builds the steps, and `ingest` connects them. It also registers the fields that the
//! steps read, so that dead letters keep those values even if `[shape]` masks or drops them.

use std::time::Duration;

use crate::base::{Error, Result};
use crate::bolts::keys::{DEDUP_SECTION, EXPIRE_SECTION, FILTER_SECTION};
use crate::bolts::{Condition, Dedup, Shape};
use crate::config::{Config, Section};
use crate::connectors::toml_sink::SinkRecord;
use crate::records::fields::FieldRead;
use crate::records::json::{FieldPath, PathTarget};
use crate::repartition::Repartition;
use crate::topology::DedupScope;

/// The steps between the parser and the sinks, for records of type `T`.
pub(super) struct RecordSteps<T> {
    pub filter: Option<Condition>,
    pub dedup: Option<DedupStep<T>>,
    pub shape: Option<Shape>,
}

/// What `[dedup]` configures.
pub(super) struct DedupStep<T> {
    keys: Vec<FieldPath>,
    pub dedup: Dedup<T>,
    /// Set while the topic of the [retired](super::retired) repartition exists.
    pub retired_repartition: Option<Repartition<T>>,
}

impl<T: SinkRecord> RecordSteps<T> {
    /// Parses the steps, and registers the fields that they read with the file's field rules.
    pub fn from_config(config: &Config) -> Result<Self> {
        let filter = config.optional_section("filter")?.map(filter_from_section).transpose()?;
        let dedup = config.optional_section("dedup")?;
        let dedup = dedup.map(|section| dedup_from_section(config, section)).transpose()?;
        let shape = config.optional_section("shape")?.map(Shape::new).transpose()?;

        let steps = Self { filter, dedup, shape };
        config.root().rules.set_builtin_reads(steps.fields_read());
        Ok(steps)
    }

    pub fn dedup_keys(&self) -> &[FieldPath] {
        match &self.dedup {
            Some(dedup) => &dedup.keys,
            None => &[],
        }
    }

    /// Returns the fields that the steps read before `[shape]` masks or drops any. A dead letter keeps
    /// these values, because a replay needs them. An empty path means the whole record.
    fn fields_read(&self) -> impl Iterator<Item = FieldRead> {
        let by_dedup = self
            .dedup_keys()
            .iter()
            .filter(|key| matches!(key.target(), PathTarget::Field(_) | PathTarget::Value))
            .map(|key| FieldRead { path: key.names().to_vec(), is_test: false });
        let by_filter = self.filter.iter().flat_map(Condition::reads);
        let by_shape = self.shape.iter().flat_map(Shape::reads);
        by_dedup.chain(by_filter).chain(by_shape)
    }
}

/// Returns `expire.after`, or `None` if the file has no `[expire]`.
pub(super) fn configured_expiry(config: &Config) -> Result<Option<Duration>> {
    let Some(section) = config.optional_section("expire")? else { return Ok(None) };
    section.allow_declared(EXPIRE_SECTION.tables)?;
    let max_age = section.duration("after")?.ok_or_else(|| section.missing("after", "\"1h\""))?;
    Ok(Some(max_age))
}

fn filter_from_section(section: Section) -> Result<Condition> {
    section.allow_declared(FILTER_SECTION.tables)?;
    match (Condition::read(&section, "keep")?, Condition::read(&section, "drop")?) {
        (Some(keep), None) => Ok(keep),
        (None, Some(drop)) => Ok(drop.negated()),
        (None, None) => Err(section.missing("keep", "\"record.country == 'DE'\"")),
        (Some(_), Some(_)) => Err(section.error(
            "drop",
            "cannot be set together with `keep`; combine the two expressions with `&&` and `!`",
        )),
    }
}

fn dedup_from_section<T: SinkRecord>(config: &Config, section: Section) -> Result<DedupStep<T>> {
    section.allow_declared(DEDUP_SECTION.tables)?;
    let keys: Vec<FieldPath> = match section.list("key", str::parse)? {
        Some(keys) => keys,
        None => vec!["id".parse().map_err(Error::settings)?],
    };
    let keys = Vec::from_iter(keys.into_iter().map(|key| section.watch("key", key)));

    let mut dedup = Dedup::by_fields(keys.clone());
    if let Some(window) = section.duration("window")? {
        dedup = dedup.window(window);
    }
    if let Some(max_keys) = section.number("max_keys", 1..=2_000_000_000)? {
        dedup = dedup.max_keys(max_keys as usize);
    }
    let scopes = [
        ("auto", DedupScope::Auto),
        ("partition", DedupScope::Partition),
        ("global", DedupScope::Global),
    ];
    let scope = section.choice("scope", &scopes)?;
    dedup = dedup.scope(scope.unwrap_or_default());

    let mut repartition = Repartition::by_fields(keys.clone());
    if let Some(count) = section.number("partitions", 1..=10_000)? {
        // Any explicit scope is accepted, because a replay of a range may override `scope` alone.
        if scope.is_none() {
            return Err(section.error("partitions", "needs `scope = \"global\"`"));
        }
        repartition = repartition.partitions(count as u32);
    }
    let is_migrating = scope == Some(DedupScope::Global) && config.has_retired_repartition;

    Ok(DedupStep { keys, dedup, retired_repartition: is_migrating.then_some(repartition) })
}
