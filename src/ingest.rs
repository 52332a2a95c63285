//! The built-in topology that a TOML file describes. It uses only the public API.

use crate::{
    CassandraBolt, CheckJson, Config, Dedup, Error, FieldPath, FileBolt, Json, KafkaSpout, Message,
    Result, Section, Topology,
};

const KEYS: [&str; 9] =
    ["name", "kafka", "parse", "dedup", "cassandra", "files", "dead_letters", "local", "worker"];

/// Kafka, parse, an optional dedup, and any number of Cassandra and file sinks.
pub fn ingest(config: &Config) -> Result<Topology> {
    let root = config.root();
    root.allow(&KEYS)?;
    let topology =
        Topology::builder(root.text("name")?.ok_or_else(|| root.missing("name", "\"clicks\""))?);
    let messages = topology.spout("kafka", KafkaSpout::new(config.section("kafka")?));
    let dedup = config.optional_section("dedup")?.map(read_dedup).transpose()?;
    let tables = named(config.sections("cassandra")?, "cassandra", CassandraBolt::new)?;
    let files = named(config.sections("files")?, "files", FileBolt::new)?;
    if tables.is_empty() && files.is_empty() {
        return Err(root.error("files", "is missing; add a `[files]` or a `[cassandra]` section"));
    }

    let mut records = if is_text(config.optional_section("parse")?)? {
        messages.try_map("parse", wrap_text)
    } else {
        let keys = dedup.iter().flat_map(|(keys, _)| keys);
        let check = CheckJson::new(keys.chain(files.iter().flat_map(|(_, sink)| sink.fields())));
        messages.bolt("parse", move || check.clone())
    };
    if let Some((_, dedup)) = dedup {
        records = records.dedup_with("dedup", dedup);
    }
    for (name, sink) in tables {
        records.sink(&name, sink);
    }
    for (name, sink) in files {
        records.sink(&name, sink);
    }
    topology.build()
}

fn is_text(section: Option<Section>) -> Result<bool> {
    let Some(section) = section else { return Ok(false) };
    section.allow(&["format"])?;
    Ok(section.choice("format", &[("json", false), ("text", true)])?.unwrap_or(false))
}

fn read_dedup(section: Section) -> Result<(Vec<FieldPath>, Dedup<Json>)> {
    section.allow(&["key", "window", "max_keys", "scope"])?;
    section.choice("scope", &[("partition", ())])?;
    let keys = section.list("key", str::parse)?;
    let keys = keys.unwrap_or(vec!["id".parse().map_err(Error::settings)?]);
    let mut dedup = Dedup::by_fields(keys.clone());
    if let Some(window) = section.duration("window")? {
        dedup = dedup.window(window);
    }
    if let Some(max_keys) = section.number("max_keys", 1..=2_000_000_000)? {
        dedup = dedup.max_keys(max_keys as usize);
    }
    Ok((keys, dedup))
}

/// A lone sink is named after its section. Several need names of their own.
fn named<S>(
    sections: Vec<Section>,
    kind: &str,
    sink: fn(Section) -> S,
) -> Result<Vec<(String, S)>> {
    let is_alone = sections.len() == 1;
    let name = |section: Section| {
        let name = section.text("name")?.or(is_alone.then_some(kind)).map(str::to_owned);
        Ok((name.ok_or_else(|| section.missing("name", "\"archive\""))?, sink(section)))
    };
    sections.into_iter().map(name).collect()
}

/// Makes `{"value": ...}` of a text, so that sinks treat it like any record.
fn wrap_text(message: &Message) -> Result<Json> {
    let text = serde_json::to_string(message.text()?)?;
    Json::parse(format!("{{\"value\":{text}}}"))
}
