//! Reads the optional steps of the [ingest](mod@super::ingest) topology from their sections:
//! `[expire]`, `[filter]`, `[dedup]` and `[shape]`. Their keys are declared in `bolts::keys`. This
//! file only builds the steps, and `ingest` connects them.

use std::time::Duration;

use super::scopes::{ListedTopics, Matching, Scope, read_scopes};
use super::shapes::{ShapeStep, build_shapes};
use crate::base::{Error, Result, TopicSet};
use crate::bolts::keys::{DEDUP_SECTION, EXPIRE_SECTION, FILTER_SECTION};
use crate::bolts::{Condition, Dedup, ParsedKey};
use crate::config::{Config, Section, units};
use crate::formats::bolt::Parse;
use crate::records::Parsed;
use crate::records::fields::{FieldRead, StepFields};
use crate::records::json::{FieldPath, PathTarget};
use crate::repartition::Repartition;
use crate::topology::DedupScope;

/// The steps between the parser and the sinks. Records pass them in the order of the fields.
pub(super) struct RecordSteps {
    pub filters: Vec<FilterStep>,
    pub dedups: Vec<DedupStep>,
    pub shapes: Vec<ShapeStep>,
}

/// What one `[filter]` configures.
pub(super) struct FilterStep {
    pub scope: Scope,
    pub condition: Condition,
}

/// What one `[dedup]` configures.
pub(super) struct DedupStep {
    pub scope: Scope,
    pub key: ParsedKey,
    pub dedup: Dedup<Parsed>,
    /// Set while the topic of the [retired](super::retired) repartition exists.
    pub retired_repartition: Option<Repartition<Parsed>>,
}

impl RecordSteps {
    pub fn from_config(config: &Config, parse: &Parse, listed: ListedTopics<'_>) -> Result<Self> {
        let filters = read_scopes(config, "filter", Matching::Every, listed)?;
        let dedups = read_scopes(config, "dedup", Matching::First, listed)?;
        let shapes = read_scopes(config, "shape", Matching::Every, listed)?;
        let steps = Self {
            filters: filters.into_iter().map(filter_step).collect::<Result<_>>()?,
            dedups: dedups
                .into_iter()
                .map(|scope| dedup_step(config, scope))
                .collect::<Result<_>>()?,
            shapes: build_shapes(shapes, parse, listed)?,
        };

        for topic in listed.0.iter().filter(|topic| parse.format_of(topic).is_change_stream) {
            let first_match = steps.dedups.iter().find(|step| step.scope.topics.contains(topic));
            first_match.map_or(Ok(()), |step| step.key.check_change_stream(topic))?;
        }

        // A partition of the repartition's topic mixes the records of all topics, so none can skip a step.
        if steps.dedups.iter().any(|step| step.retired_repartition.is_some())
            && let Some(scope) = steps.scopes().find(|scope| !scope.topics.is_all())
        {
            let why = "cannot be set until the topic `NAME.by-key.repartition` is deleted; see the upgrade steps in CHANGELOG.md";
            return Err(scope.section.error("topics", why));
        }
        Ok(steps)
    }

    /// Returns the scope of each step.
    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        let filters = self.filters.iter().map(|step| &step.scope);
        let dedups = self.dedups.iter().map(|step| &step.scope);
        filters.chain(dedups).chain(self.shapes.iter().map(|step| &step.scope))
    }

    /// Returns the fields that each step reads and hides. A dead letter keeps the values that are read,
    /// because a replay needs them.
    pub fn fields(&self) -> Vec<StepFields> {
        let reading = |scope: &Scope, reads| StepFields {
            topics: scope.topics.clone(),
            reads,
            ..StepFields::default()
        };
        let mut all = Vec::new();
        for FilterStep { scope, condition } in &self.filters {
            all.push(reading(scope, condition.reads().collect()));
        }
        for DedupStep { scope, key, .. } in &self.dedups {
            // `$value` has an empty path, which means the whole record.
            let in_value = key
                .fields
                .iter()
                .filter(|key| matches!(key.target(), PathTarget::Field(_) | PathTarget::Value));
            let reads =
                in_value.map(|key| FieldRead { path: key.names().to_vec(), is_test: false });
            all.push(reading(scope, reads.collect()));
        }
        all.extend(
            self.shapes.iter().map(|step| step.shape.step_fields(step.scope.topics.clone())),
        );
        all
    }
}

/// Returns `expire.after`, or `None` if the file has no `[expire]`.
pub(super) fn configured_expiry(config: &Config) -> Result<Option<Duration>> {
    let Some(section) = config.optional_section("expire")? else { return Ok(None) };
    section.allow_declared(EXPIRE_SECTION.tables)?;
    let max_age = section.duration("after")?.ok_or_else(|| section.missing("after", "\"1h\""))?;
    Ok(Some(max_age))
}

fn filter_step(scope: Scope) -> Result<FilterStep> {
    Ok(FilterStep { condition: filter_condition(&scope.section)?, scope })
}

fn filter_condition(section: &Section) -> Result<Condition> {
    section.allow_declared(FILTER_SECTION.tables)?;
    match (Condition::read(section, "keep")?, Condition::read(section, "drop")?) {
        (Some(keep), None) => Ok(keep),
        (None, Some(drop)) => Ok(drop.negated()),
        (None, None) => Err(section.missing("keep", "\"record.country == 'DE'\"")),
        (Some(_), Some(_)) => Err(section.error(
            "drop",
            "cannot be set together with `keep`; combine the two expressions with `&&` and `!`",
        )),
    }
}

/// Returns the topics of each sink that writes tables.
fn topics_of_tables(config: &Config) -> Result<Vec<TopicSet>> {
    let sections = [config.sections("cassandra")?, config.sections("sql")?].concat();
    let topics = |sink: &Section| Ok(TopicSet::matching(sink.parse("topics", units::pattern)?));
    sections.iter().map(topics).collect()
}

fn dedup_step(config: &Config, step_scope: Scope) -> Result<DedupStep> {
    let section = &step_scope.section;
    section.allow_declared(DEDUP_SECTION.tables)?;
    let keys: Vec<FieldPath> = match section.list("key", str::parse)? {
        Some(keys) => keys,
        None => vec!["id".parse().map_err(Error::settings)?],
    };
    let keys = Vec::from_iter(keys.into_iter().map(|key| section.watch("key", key)));

    let key = ParsedKey {
        fields: keys.clone(),
        setting: section.has("key").then(|| section.setting_name("key")),
        topics_of_tables: topics_of_tables(config)?,
        rules: section.rules.clone(),
    };
    let mut dedup = Dedup::by_parsed_key(key.clone());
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
    let is_migrating = scope == Some(DedupScope::Global)
        && config.has_retired_repartition
        && step_scope.component == "dedup";

    Ok(DedupStep {
        scope: step_scope,
        key,
        dedup,
        retired_repartition: is_migrating.then_some(repartition),
    })
}
