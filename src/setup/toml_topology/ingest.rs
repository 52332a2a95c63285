//! The built-in topology that reads Kafka and writes to sinks. `topology run` and `topology local` use it.
//!
//! ```text
//! kafka -> [expire] -> parse -> [filter] -> [dedup] -> [shape] -> [when] -> sink
//!                                                              -> [when] -> sink ...
//! ```
//!
//! A step in brackets exists only if the settings have it. There may be several filters, dedups and
//! shapes in a row, and a topic's records skip those that are for other topics.

use super::scopes::{ListedTopics, Matching, read_scopes};
use super::shapes::ShapeStep;
use super::sinks::{ConfiguredSink, configured_sinks};
use super::steps::{DedupStep, FilterStep, RecordSteps, configured_expiry};
use super::{field_check, listen, named_builder, retired};
use crate::base::Result;
use crate::bolts::Condition;
use crate::config::Config;
use crate::connectors::catalog;
use crate::formats::bolt::Parse;
use crate::records::Parsed;
use crate::topology::{Stream, Topology};
use crate::tuple::Message;

/// The sections of the steps between the spout and the sinks.
const STEP_SECTIONS: [&str; 5] = ["expire", "parse", "filter", "dedup", "shape"];

/// The top-level keys and sections that are neither steps nor sinks.
const OTHER_KEYS: [&str; 8] = [
    "name",
    "renamed_from",
    catalog::SOURCE.section.name,
    "times",
    catalog::LISTEN_SECTION.name,
    "dead_letters",
    "local",
    "worker",
];

/// Builds the topology that a TOML file describes: a Kafka spout, a parser, the optional steps
/// `[expire]`, `[filter]`, `[dedup]` and `[shape]`, and any number of sinks.
///
/// If the file has `[[listen]]` but no step and no sink, returns the topology of `topology listen`.
pub fn ingest(config: &Config) -> Result<Topology> {
    let sink_sections = Vec::from_iter(catalog::sink_sections().iter().map(|sink| sink.name));
    let steps_and_sinks = [&STEP_SECTIONS[..], &sink_sections[..]].concat();
    config.root().allow(&[&OTHER_KEYS[..], &steps_and_sinks[..]].concat())?;

    let has_listeners = count_sections(config, &[catalog::LISTEN_SECTION.name])? > 0;
    if has_listeners && count_sections(config, &steps_and_sinks)? == 0 {
        return listen(config);
    }

    let topology = named_builder(config)?;
    let source_name = catalog::SOURCE.section.name;
    let mut messages = (catalog::SOURCE.add)(&topology, source_name, config.section(source_name)?);
    if let Some(max_age) = configured_expiry(config)? {
        messages = messages.expire("expire", max_age);
    }

    add_steps_and_sinks(config, messages)?;
    topology.build()
}

fn count_sections(config: &Config, names: &[&str]) -> Result<usize> {
    let mut count = 0;
    for name in names {
        count += config.sections(name)?.len();
    }
    Ok(count)
}

/// Adds the parse bolt and everything after it.
fn add_steps_and_sinks(config: &Config, messages: Stream<'_, Message>) -> Result<()> {
    // All settings are parsed first, because the parse bolt needs the fields that later steps read.
    let topics = messages.builder.listed_topics();
    let listed = ListedTopics(&topics);
    read_scopes(config, "parse", Matching::First, listed)?;
    let parse = Parse::by_topic(config)?;
    let steps = RecordSteps::from_config(config, &parse, listed)?;
    let sinks = configured_sinks(config, &steps, listed)?;
    field_check::check_paths(config, &parse, &steps, listed)?;
    let step_fields = steps.fields();

    let mut field_hints =
        Vec::from_iter(steps.dedups.iter().flat_map(|step| step.key.fields.clone()));
    for configured in &sinks {
        field_hints.extend_from_slice(&configured.sink.field_hints);
    }
    let parse = parse.with_field_hints(field_hints);
    let mut records = add_parse(messages, "parse", &parse);
    for FilterStep { scope, condition } in steps.filters {
        records = records.for_topics(scope.topics, |records| {
            add_condition(records, &scope.component, Some(condition))
        });
    }
    for DedupStep { scope, dedup, retired_repartition, .. } in steps.dedups {
        if let Some(repartition) = retired_repartition {
            let remaining = retired::attach(records, repartition);
            records = records.merge(add_parse(remaining, "parse-again", &parse));
        }
        records =
            records.for_topics(scope.topics, |records| records.dedup_with(&scope.component, dedup));
    }
    let mut last_shape_node = None;
    for ShapeStep { scope, shape } in steps.shapes {
        records = records.for_topics(scope.topics, |records| {
            records.bolt(&scope.component, move || shape.clone())
        });
        last_shape_node = Some(records.node());
    }
    config.root().rules.set_builtin_steps(step_fields, last_shape_node);

    for ConfiguredSink { name, when, sink, .. } in sinks {
        let selected = add_condition(records, &format!("{name}-when"), when);
        sink.attach(&name, selected);
    }
    Ok(())
}

fn add_parse<'a>(messages: Stream<'a, Message>, name: &str, parse: &Parse) -> Stream<'a, Parsed> {
    let parse = parse.clone();
    messages.bolt(name, move || parse.clone())
}

/// Adds a bolt that passes only the records that meet `condition`, if there is a condition.
fn add_condition<'a>(
    records: Stream<'a, Parsed>,
    name: &str,
    condition: Option<Condition>,
) -> Stream<'a, Parsed> {
    match condition {
        Some(condition) => records.bolt(name, move || condition.clone()),
        None => records,
    }
}
