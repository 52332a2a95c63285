//! The built-in topology that a TOML file describes. It uses only the public API.

use serde::Serialize;

use crate::{
    Bolt, CassandraBolt, CheckAvro, CheckJson, Condition, Config, Dedup, Error, FieldPath,
    FileBolt, Json, KafkaSpout, Message, Record, Repartition, Result, Section, Shape, Stream,
    Topology,
};

const KEYS: [&str; 11] = [
    "name",
    "kafka",
    "parse",
    "filter",
    "dedup",
    "shape",
    "cassandra",
    "files",
    "dead_letters",
    "local",
    "worker",
];

#[derive(Clone, Copy)]
enum Format {
    Json,
    Text,
    Avro,
}

/// Kafka, parse, an optional filter, dedup and shape, and any number of Cassandra and file sinks.
pub fn ingest(config: &Config) -> Result<Topology> {
    let root = config.root();
    root.allow(&KEYS)?;
    let topology =
        Topology::builder(root.text("name")?.ok_or_else(|| root.missing("name", "\"clicks\""))?);
    let messages = topology.spout("kafka", KafkaSpout::new(config.section("kafka")?));
    let parse = config.optional_section("parse")?;
    match parse.as_ref().map_or(Ok(Format::Json), read_format)? {
        Format::Text => {
            Rest::read(config)?.attach(messages, |messages, name| messages.try_map(name, wrap_text))
        }
        Format::Json => {
            let rest = Rest::read(config)?;
            let check = CheckJson::new(rest.fields());
            rest.attach(messages, |messages, name| parse_with(messages, name, check.clone()));
        }
        Format::Avro => {
            let check = CheckAvro::new(config.section("parse")?)?;
            Rest::read(config)?
                .attach(messages, |messages, name| parse_with(messages, name, check.clone()));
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
struct Rest<T> {
    filter: Option<Condition>,
    dedup: Option<Distinct<T>>,
    shape: Option<Shape>,
    tables: Vec<Route<CassandraBolt>>,
    files: Vec<Route<FileBolt>>,
}

struct Distinct<T> {
    keys: Vec<FieldPath>,
    dedup: Dedup<T>,
    /// Set if its scope is global.
    repartition: Option<Repartition<T>>,
}

struct Route<S> {
    name: String,
    when: Option<Condition>,
    sink: S,
}

impl<T: Serialize + Clone + Record> Rest<T>
where
    Shape: Bolt<T, Out = T>,
{
    fn read(config: &Config) -> Result<Self> {
        let rest = Self {
            filter: config.optional_section("filter")?.map(read_filter).transpose()?,
            dedup: config.optional_section("dedup")?.map(read_dedup).transpose()?,
            shape: config.optional_section("shape")?.map(Shape::new).transpose()?,
            tables: routes(config.sections("cassandra")?, "cassandra", CassandraBolt::new)?,
            files: routes(config.sections("files")?, "files", FileBolt::new)?,
        };
        if rest.tables.is_empty() && rest.files.is_empty() {
            return Err(config
                .root()
                .error("files", "is missing; add a `[files]` or a `[cassandra]` section"));
        }
        let whens = rest
            .tables
            .iter()
            .map(|route| &route.when)
            .chain(rest.files.iter().map(|route| &route.when));
        if let Some(shape) = &rest.shape {
            whens.flatten().try_for_each(|when| shape.check_before(when))?;
        }
        for (section, route) in config.sections("cassandra")?.iter().zip(&rest.tables) {
            let deletes = section
                .text("on_tombstone")?
                .is_some_and(|word| word.eq_ignore_ascii_case("delete"));
            if deletes && (rest.filter.is_some() || rest.shape.is_some() || route.when.is_some()) {
                tracing::warn!(
                    "tombstones pass no filter, shape or `when`: each deletes in `{}` by its key as it came",
                    route.name
                );
            }
        }
        Ok(rest)
    }

    /// Those that are worth finding while a record is checked.
    fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        let keys = self.dedup.iter().flat_map(|dedup| &dedup.keys);
        keys.chain(self.files.iter().flat_map(|route| route.sink.fields()))
    }

    fn attach<'a>(
        self,
        messages: Stream<'a, Message>,
        parse: impl Fn(Stream<'a, Message>, &str) -> Stream<'a, T>,
    ) {
        let mut records = pass(parse(messages, "parse"), "filter", self.filter);
        if let Some(Distinct { dedup, repartition, .. }) = self.dedup {
            if let Some(repartition) = repartition {
                records = parse(records.repartition_messages("by-key", repartition), "parse-again");
            }
            records = records.dedup_with("dedup", dedup);
        }
        if let Some(shape) = self.shape {
            records = records.bolt("shape", move || shape.clone());
        }
        for Route { name, when, sink } in self.tables {
            pass(records, &format!("{name}-when"), when).sink(&name, sink);
        }
        for Route { name, when, sink } in self.files {
            pass(records, &format!("{name}-when"), when).sink(&name, sink);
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
        other => match ["registry", "schema"]
            .into_iter()
            .find(|key| !matches!(section.text(key), Ok(None)))
        {
            Some(key) => Err(section.error(key, "is for Avro; add `format = \"avro\"`")),
            None => section.allow(&["format"]).map(|()| other),
        },
    }
}

fn read_filter(section: Section) -> Result<Condition> {
    section.allow(&["keep", "drop"])?;
    match (Condition::read(&section, "keep")?, Condition::read(&section, "drop")?) {
        (Some(keep), None) => Ok(keep),
        (None, Some(drop)) => Ok(drop.negated()),
        (None, None) => Err(section.missing("keep", "\"record.country == 'DE'\"")),
        (Some(_), Some(_)) => {
            Err(section.error("drop", "cannot go with `keep`; join them with `&&` and `!`"))
        }
    }
}

fn read_dedup<T: Serialize + Record>(section: Section) -> Result<Distinct<T>> {
    section.allow(&["key", "window", "max_keys", "scope", "partitions"])?;
    let keys = section.list("key", str::parse)?;
    let keys = keys.unwrap_or(vec!["id".parse().map_err(Error::settings)?]);
    let mut dedup = Dedup::by_fields(keys.clone());
    if let Some(window) = section.duration("window")? {
        dedup = dedup.window(window);
    }
    if let Some(max_keys) = section.number("max_keys", 1..=2_000_000_000)? {
        dedup = dedup.max_keys(max_keys as usize);
    }
    let is_global = section.choice("scope", &[("partition", false), ("global", true)])?;
    let repartition = (is_global == Some(true)).then(|| Repartition::by_fields(keys.clone()));
    let repartition = match (repartition, section.number("partitions", 1..=10_000)?) {
        (Some(repartition), Some(count)) => Some(repartition.partitions(count as u32)),
        // A replay of a range sets the scope back, and leaves the rest as it is.
        (None, Some(_)) if is_global.is_none() => {
            return Err(section.error("partitions", "needs `scope = \"global\"`"));
        }
        (repartition, _) => repartition,
    };
    Ok(Distinct { keys, dedup, repartition })
}

/// A lone sink is named after its section. Several need names of their own.
fn routes<S>(sections: Vec<Section>, kind: &str, sink: fn(Section) -> S) -> Result<Vec<Route<S>>> {
    let is_alone = sections.len() == 1;
    let route = |section: Section| {
        let name = section.text("name")?.or(is_alone.then_some(kind)).map(str::to_owned);
        let name = name.ok_or_else(|| section.missing("name", "\"archive\""))?;
        Ok(Route {
            name,
            when: Condition::read(&section, "when")?,
            sink: sink(section.without("when")),
        })
    };
    sections.into_iter().map(route).collect()
}

/// Makes `{"value": ...}` of a text, so that sinks treat it like any record.
fn wrap_text(message: &Message) -> Result<Json> {
    let text = serde_json::to_string(message.text()?)?;
    Json::parse(format!("{{\"value\":{text}}}"))
}
