//! Reads the sinks of the [ingest](mod@super::ingest) topology. For each sink in the connector
//! catalog, it reads the keys that all sinks share, and lets the catalog's entry build the sink.
//! The entry sees the whole section except `when`. A file without any sink is refused.

use super::scopes::ListedTopics;
use super::steps::RecordSteps;
use crate::base::{Result, TopicSet};
use crate::bolts::Condition;
use crate::config::{Config, Section, units};
use crate::connectors::catalog::{self, SinkEntry};
use crate::connectors::toml_sink::{SinkContext, TomlSink};
use crate::records::Parsed;

/// A sink with its name and its condition.
pub(super) struct ConfiguredSink {
    pub name: String,
    /// Selects the records that the sink writes.
    pub when: Option<Condition>,
    pub sink: TomlSink<Parsed>,
    topics: TopicSet,
    /// Whether `on_tombstone` is set to anything other than `skip`.
    handles_tombstones: bool,
}

/// Returns the sinks in the order of the catalog, and within one kind in the order of the file.
pub(super) fn configured_sinks(
    config: &Config,
    steps: &RecordSteps,
    listed: ListedTopics<'_>,
) -> Result<Vec<ConfiguredSink>> {
    let context =
        SinkContext { config, shapes: steps.shapes.iter().map(|step| &step.shape).collect() };
    let mut sinks = Vec::new();
    for entry in catalog::sinks::<Parsed>() {
        let sections = config.sections(entry.section.name)?;
        // A sink is named after its section, unless the section is repeated.
        let default_name = (sections.len() == 1).then_some(entry.section.name);
        for section in sections {
            sinks.push(sink_from_section(&entry, section, default_name, &context)?);
        }
    }

    if sinks.is_empty() {
        let why = "is missing; add a `[files]` or a `[cassandra]` section, or another sink";
        return Err(config.root().error("files", why));
    }
    for sink in &sinks {
        check_against_steps(sink, steps, listed)?;
    }
    Ok(sinks)
}

fn sink_from_section(
    entry: &SinkEntry<Parsed>,
    section: Section,
    default_name: Option<&str>,
    context: &SinkContext<'_>,
) -> Result<ConfiguredSink> {
    let name = section.text("name")?.or(default_name);
    let name = name.ok_or_else(|| section.missing("name", "\"archive\""))?.to_owned();
    let on_tombstone = section.text("on_tombstone")?;
    let handles_tombstones =
        on_tombstone.is_some_and(|word| !word.trim().eq_ignore_ascii_case("skip"));
    let when = Condition::of_sink(&section)?;
    let topics = TopicSet::matching(section.parse("topics", units::pattern)?);
    let sink = (entry.build)(section.without("when"), context)?;
    Ok(ConfiguredSink { name, when, sink, topics, handles_tombstones })
}

/// Checks a sink's `when` against `[shape]`, and warns if tombstones bypass a step.
fn check_against_steps(
    sink: &ConfiguredSink,
    steps: &RecordSteps,
    listed: ListedTopics<'_>,
) -> Result<()> {
    let is_before_sink = |topics: &TopicSet| listed.overlap(topics, &sink.topics);
    let shapes =
        Vec::from_iter(steps.shapes.iter().filter(|step| is_before_sink(&step.scope.topics)));
    if let Some(when) = &sink.when {
        shapes.iter().try_for_each(|step| step.shape.check_before(when))?;
    }
    let has_filter = steps.filters.iter().any(|step| is_before_sink(&step.scope.topics));
    let has_bypassed_step = has_filter || !shapes.is_empty() || sink.when.is_some();
    if sink.handles_tombstones && has_bypassed_step {
        let name = &sink.name;
        tracing::warn!(
            "`[filter]`, `[shape]` and `when` do not apply to tombstones, so every tombstone reaches `{name}` with its original key"
        );
    }
    Ok(())
}
