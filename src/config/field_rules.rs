//! Reads the settings that apply to all components into [`FieldRules`]: `[times]`, and the keys that
//! say how message keys and dead letters are treated. [`Config`] does this once, when it is created,
//! and each of its sections carries the result. Components add to the rules later: `[shape]`
//! registers its masks and drops, for example.

use jiff::tz::TimeZone;

use super::{Config, Section, keys};
use crate::base::Result;
use crate::records::fields::FieldRules;
use crate::records::json::time::Times;

/// Parses the IANA name of a time zone.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name.trim()).map_err(|_| "write a zone such as \"Europe/Berlin\"")
}

pub(super) fn read(config: &Config) -> Result<FieldRules> {
    let parse = config.root.inner("parse");
    let mut rules = FieldRules::default();
    rules.times = read_times(config, &rules)?.into();
    rules.folder_zone = config.root.inner("times").has("zone").then(|| rules.times.zone.clone());
    rules.keys_are_text_by_default =
        matches!(parse.choice("key_format", &[("text", ())]), Ok(Some(())));
    rules.keeps_originals = config.root.inner("dead_letters").flag("originals")?.unwrap_or(false);
    Ok(rules)
}

fn read_times(config: &Config, rules: &FieldRules) -> Result<Times> {
    let section = config.optional_section("times")?.unwrap_or_else(|| config.root.inner("times"));
    section.allow_declared(keys::TIMES_SECTION.tables)?;
    let zone = match section.parse("zone", time_zone)? {
        Some(zone) => zone,
        None => zone_of_file_sinks(config)?,
    };
    let mut formats = Vec::new();
    for (path, format) in section.table("formats")? {
        let invalid = |why: String| section.error("formats", format!("has a bad `{path}`; {why}"));
        let field = rules.watch("times.formats", path.parse().map_err(invalid)?);
        let format = format.parse().map_err(invalid)?;
        formats.push((field, format));
    }
    Ok(Times::new(zone, formats))
}

/// Returns the default of `times.zone`: the `timezone` that the file sinks agree on, or else UTC. A
/// Rust topology may give a file sink's section any name, so every section with a `url` is checked.
fn zone_of_file_sinks(config: &Config) -> Result<TimeZone> {
    let sections =
        config.root.keys().flat_map(|name| config.peek_sections(name).unwrap_or_default());
    let sinks: Vec<Section> = sections.filter(|section| section.has("url")).collect();
    let mut shared: Option<TimeZone> = None;
    for sink in sinks {
        // The sink itself reports a zone that does not exist.
        let Ok(Some(zone)) = sink.parse("timezone", time_zone) else { continue };
        if *shared.get_or_insert_with(|| zone.clone()) != zone {
            let why = "differs from another sink's. Set `times.zone` to the zone of the times that have no offset";
            return Err(sink.error("timezone", why));
        }
    }
    Ok(shared.unwrap_or(TimeZone::UTC))
}
