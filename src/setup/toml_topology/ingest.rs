//! The built-in topology that a TOML file describes.

use serde::Serialize;

use super::known_paths::{check_avro_paths, check_text_paths};
use crate::api::Bolt;
use crate::base::{Error, Result};
use crate::bolts::{Condition, Dedup, Shape};
use crate::config::{Config, Section, keys};
use crate::connectors::http::{LiveBolt, RestBolt};
use crate::connectors::kafka::{KafkaBolt, KafkaSpout};
use crate::connectors::sql::SqlBolt;
use crate::formats::avro::CheckAvro;
use crate::formats::json::bolts::CheckJson;
use crate::lake::sink::FileBolt;
use crate::records::fields::FieldRead;
use crate::records::json::{FieldPath, Json, PathTarget};
use crate::repartition::Repartition;
use crate::topology::{DedupScope, IntoSink, Stream, Topology};
use crate::tuple::{Message, Record};

const STEPS: [&str; 5] = ["expire", "parse", "filter", "dedup", "shape"];
const SINKS: [&str; 6] = ["cassandra", "files", "kafka_out", "rest", "sql", "live"];
const OTHERS: [&str; 8] =
    ["name", "renamed_from", "kafka", "times", "listen", "dead_letters", "local", "worker"];

#[derive(Clone, Copy)]
enum Format {
    Json,
    Text,
    Avro,
}

/// Kafka, an optional expiry, parse, an optional filter, dedup and shape, and any number of sinks.
/// A file with `[[listen]]` and nothing of that gives the topology of `topology listen`.
pub fn ingest(config: &Config) -> Result<Topology> {
    let root = config.root();
    root.allow(&[&OTHERS[..], &STEPS, &SINKS].concat())?;
    let count = |names: &[&str]| {
        names.iter().map(|name| Ok(config.sections(name)?.len())).sum::<Result<usize>>()
    };
    if count(&["listen"])? > 0 && count(&STEPS)? + count(&SINKS)? == 0 {
        return super::listen(config);
    }
    let topology =
        Topology::builder(root.text("name")?.ok_or_else(|| root.missing("name", "\"clicks\""))?);
    let mut messages = topology.spout("kafka", KafkaSpout::new(config.section("kafka")?));
    if let Some(expire) = config.optional_section("expire")? {
        expire.allow_declared(&[keys::EXPIRE])?;
        messages = messages.expire(
            "expire",
            expire.duration("after")?.ok_or_else(|| expire.missing("after", "\"1h\""))?,
        );
    }
    let parse = config.optional_section("parse")?;
    match parse.as_ref().map_or(Ok(Format::Json), read_format)? {
        Format::Text => {
            let rest = AfterParse::read(config)?;
            check_text_paths(config, rest.shape.as_ref())?;
            rest.attach(messages, |messages, name| messages.try_map(name, wrap_text));
        }
        Format::Json => {
            let rest = AfterParse::read(config)?;
            let check = CheckJson::new(rest.fields());
            rest.attach(messages, |messages, name| parse_with(messages, name, check.clone()));
        }
        Format::Avro => {
            let check = CheckAvro::new(config.section("parse")?)?;
            let rest = AfterParse::read(config)?;
            if let Some(schemas) = check.fixed_schemas() {
                check_avro_paths(config, schemas, rest.shape.as_ref())?;
            }
            rest.attach(messages, |messages, name| parse_with(messages, name, check.clone()));
        }
    }
    topology.build()
}

fn parse_with<'a, B: Bolt<Message> + Clone + Sync>(
    messages: Stream<'a, Message>,
    name: &str,
    parser: B,
) -> Stream<'a, B::Out> {
    messages.bolt(name, move || parser.clone())
}

/// All that comes after `parse`.
struct AfterParse<T> {
    filter: Option<Condition>,
    dedup: Option<Distinct<T>>,
    shape: Option<Shape>,
    routes: Vec<Route<T>>,
    /// Those that name folders.
    folder_fields: Vec<FieldPath>,
}

struct Distinct<T> {
    keys: Vec<FieldPath>,
    dedup: Dedup<T>,
    /// Set while the topic of the [retired](super::retired) repartition exists.
    retired: Option<Repartition<T>>,
}

type Attach<T> = Box<dyn FnOnce(&str, Stream<'_, T>)>;

struct Route<T> {
    name: String,
    when: Option<Condition>,
    deletes: bool,
    attach: Attach<T>,
}

impl<T: Serialize + Clone + Record> AfterParse<T>
where
    Shape: Bolt<T, Out = T>,
{
    fn read(config: &Config) -> Result<Self> {
        let mut rest = Self {
            filter: config.optional_section("filter")?.map(read_filter).transpose()?,
            dedup: config
                .optional_section("dedup")?
                .map(|dedup| read_dedup(config, dedup))
                .transpose()?,
            shape: config.optional_section("shape")?.map(Shape::new).transpose()?,
            routes: Vec::new(),
            folder_fields: Vec::new(),
        };
        config.root().rules.set_builtin_reads(rest.reads());
        let kafka = config.section("kafka")?;
        #[cfg(feature = "cassandra")]
        let removed_fields = rest.shape.as_ref().map(Shape::removed_fields).unwrap_or_default();
        let Self { routes: all, folder_fields, .. } = &mut rest;
        #[cfg(feature = "cassandra")]
        all.extend(routes(config, "cassandra", |section| {
            crate::connectors::cassandra::CassandraBolt::new(section)
                .with_removed_fields(removed_fields.clone())
        })?);
        crate::base::needs_feature(
            "cassandra",
            cfg!(feature = "cassandra") || config.sections("cassandra")?.is_empty(),
        )
        .map_err(|why| config.root().error("cassandra", format!("cannot be used; {why}")))?;
        all.extend(routes(config, "files", |section| {
            let files = FileBolt::new(section);
            folder_fields.extend(files.fields().cloned());
            files
        })?);
        all.extend(routes(config, "kafka_out", |section| KafkaBolt::beside(&kafka, section))?);
        all.extend(routes(config, "rest", RestBolt::new)?);
        all.extend(routes(config, "sql", SqlBolt::new)?);
        all.extend(routes(config, "live", LiveBolt::new)?);
        if rest.routes.is_empty() {
            return Err(config.root().error(
                "files",
                "is missing; add a `[files]` or a `[cassandra]` section, or another sink",
            ));
        }
        for Route { name, when, deletes, .. } in &rest.routes {
            rest.shape
                .as_ref()
                .zip(when.as_ref())
                .map_or(Ok(()), |(shape, when)| shape.check_before(when))?;
            if *deletes && (rest.filter.is_some() || rest.shape.is_some() || when.is_some()) {
                tracing::warn!(
                    "tombstones pass no filter, shape or `when`: each deletes in `{name}` by its key as it came"
                );
            }
        }
        Ok(rest)
    }

    /// The fields that are read before `[shape]` hides any. An empty path is the whole record.
    fn reads(&self) -> impl Iterator<Item = FieldRead> {
        let keys = self.dedup.iter().flat_map(|dedup| &dedup.keys);
        let keys = keys
            .filter(|key| matches!(key.target(), PathTarget::Field(_) | PathTarget::Value))
            .map(|key| FieldRead { path: key.names().to_vec(), is_test: false });
        keys.chain(self.filter.iter().flat_map(Condition::reads))
            .chain(self.shape.iter().flat_map(Shape::reads))
    }

    /// Those that are worth finding while a record is checked.
    fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        let keys = self.dedup.iter().flat_map(|dedup| &dedup.keys);
        keys.chain(&self.folder_fields)
    }

    fn attach<'a>(
        self,
        messages: Stream<'a, Message>,
        parse: impl Fn(Stream<'a, Message>, &str) -> Stream<'a, T>,
    ) {
        let mut records = pass(parse(messages, "parse"), "filter", self.filter);
        if let Some(Distinct { dedup, retired, .. }) = self.dedup {
            if let Some(repartition) = retired {
                let left = super::retired::attach(records, repartition);
                records = records.merge(parse(left, "parse-again"));
            }
            records = records.dedup_with("dedup", dedup);
        }
        if let Some(shape) = self.shape {
            records = records.bolt("shape", move || shape.clone());
        }
        for Route { name, when, attach, .. } in self.routes {
            attach(&name, pass(records, &format!("{name}-when"), when));
        }
    }
}

fn pass<'a, T: Serialize + Clone + Record>(
    records: Stream<'a, T>,
    name: &str,
    condition: Option<Condition>,
) -> Stream<'a, T> {
    condition.map_or(records, |condition| records.bolt(name, move || condition.clone()))
}

fn read_format(section: &Section) -> Result<Format> {
    let formats = [("json", Format::Json), ("text", Format::Text), ("avro", Format::Avro)];
    match section.choice("format", &formats)?.unwrap_or(Format::Json) {
        Format::Avro => Ok(Format::Avro),
        other => match ["registry", "schema", "key_schema"]
            .into_iter()
            .find(|key| !matches!(section.text(key), Ok(None)))
        {
            Some(key) => Err(section.error(key, "is for Avro; add `format = \"avro\"`")),
            None => section.allow_declared(&[keys::PARSE]).map(|()| other),
        },
    }
}

fn read_filter(section: Section) -> Result<Condition> {
    section.allow_declared(&[keys::FILTER])?;
    match (Condition::read(&section, "keep")?, Condition::read(&section, "drop")?) {
        (Some(keep), None) => Ok(keep),
        (None, Some(drop)) => Ok(drop.negated()),
        (None, None) => Err(section.missing("keep", "\"record.country == 'DE'\"")),
        (Some(_), Some(_)) => {
            Err(section.error("drop", "cannot go with `keep`; join them with `&&` and `!`"))
        }
    }
}

fn read_dedup<T: Serialize + Record>(config: &Config, section: Section) -> Result<Distinct<T>> {
    section.allow_declared(&[keys::DEDUP])?;
    let keys = section.list("key", str::parse)?;
    let keys = keys.unwrap_or(vec!["id".parse().map_err(Error::settings)?]);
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
    let mut repartition = Repartition::by_fields(keys.clone());
    if let Some(count) = section.number("partitions", 1..=10_000)? {
        // A replay of a range may set another scope, and leave the rest as it is.
        if scope.is_none() {
            return Err(section.error("partitions", "needs `scope = \"global\"`"));
        }
        repartition = repartition.partitions(count as u32);
    }
    let is_retired = scope == Some(DedupScope::Global) && config.has_retired_repartition;
    let dedup = dedup.scope(scope.unwrap_or_default());
    Ok(Distinct { keys, dedup, retired: is_retired.then_some(repartition) })
}

/// A lone sink is named after its section. Several need names of their own.
fn routes<T: Record, S: IntoSink<T, Which> + 'static, Which>(
    config: &Config,
    kind: &str,
    mut sink: impl FnMut(Section) -> S,
) -> Result<Vec<Route<T>>> {
    let sections = config.sections(kind)?;
    let is_alone = sections.len() == 1;
    let route = |section: Section| {
        let name = section.text("name")?.or(is_alone.then_some(kind)).map(str::to_owned);
        let name = name.ok_or_else(|| section.missing("name", "\"archive\""))?;
        let deletes = section
            .text("on_tombstone")?
            .is_some_and(|word| !word.trim().eq_ignore_ascii_case("skip"));
        let when = Condition::of_sink(&section)?;
        let sink = sink(section.without("when"));
        Ok(Route {
            name,
            when,
            deletes,
            attach: Box::new(move |name, records| records.sink(name, sink)),
        })
    };
    sections.into_iter().map(route).collect()
}

/// Makes `{"value": ...}` of a text, so that sinks treat it like any record.
fn wrap_text(message: &Message) -> Result<Json> {
    let text = serde_json::to_string(message.text()?)?;
    Json::parse(format!("{{\"value\":{text}}}"))
}
