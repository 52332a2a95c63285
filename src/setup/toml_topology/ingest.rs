//! The built-in topology that reads Kafka and writes to sinks. `topology run` and `topology local` use it.
//!
//! ```text
//! kafka -> [expire] -> parse -> [filter] -> [dedup] -> [shape] -> [when] -> sink
//!                                                              -> [when] -> sink ...
//! ```
//!
//! A step in brackets exists only if the settings have it.

use super::sinks::{ConfiguredSink, configured_sinks};
use super::steps::{DedupStep, RecordSteps, configured_expiry};
use super::{field_check, listen, named_builder, retired};
use crate::base::Result;
use crate::bolts::Condition;
use crate::config::Config;
use crate::connectors::catalog;
use crate::connectors::toml_sink::SinkRecord;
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
    let mut parse_sections = config.sections("parse")?;
    if parse_sections.iter().all(|section| section.has("topics")) {
        // An empty section reads the remaining topics as JSON.
        parse_sections.push(config.root().inner("parse").only(&[]));
    }
    let parse = Parse::by_topic(parse_sections)?;
    let steps = RecordSteps::<Parsed>::from_config(config)?;
    let sinks = configured_sinks(config, &steps)?;
    if let [only] = parse.formats()
        && let Some(fixed_fields) = only.values.fixed_fields()
    {
        field_check::check_paths(&fixed_fields, config, steps.shape.as_ref())?;
    }
    let mut field_hints = steps.dedup_keys().to_vec();
    for configured in &sinks {
        field_hints.extend_from_slice(&configured.sink.field_hints);
    }

    let parse = parse.with_field_hints(field_hints);
    let mut records = add_parse(messages, "parse", &parse);
    records = add_condition(records, "filter", steps.filter);
    if let Some(DedupStep { dedup, retired_repartition, .. }) = steps.dedup {
        if let Some(repartition) = retired_repartition {
            let remaining = retired::attach(records, repartition);
            records = records.merge(add_parse(remaining, "parse-again", &parse));
        }
        records = records.dedup_with("dedup", dedup);
    }
    if let Some(shape) = steps.shape {
        records = records.bolt("shape", move || shape.clone());
    }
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
fn add_condition<'a, T: SinkRecord>(
    records: Stream<'a, T>,
    name: &str,
    condition: Option<Condition>,
) -> Stream<'a, T> {
    match condition {
        Some(condition) => records.bolt(name, move || condition.clone()),
        None => records,
    }
}
