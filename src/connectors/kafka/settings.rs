//! Reads and validates the `[kafka]` section, whose keys are declared in `keys`. `KafkaSpout` reads
//! the whole section. The Kafka sink takes `brokers` and `properties` from it or from its own
//! section, and checks that it does not write to a topic that the spout reads.
//!
//! A librdkafka property that a guarantee depends on is refused: see `RESERVED`.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use regex::Regex;

use super::balance::Balance;
use super::keys;
use crate::base::Result;
use crate::base::server_watch::ClientId;
use crate::config::{Section, is_secret, units};
use crate::records::json::time;
use crate::spi::repartition::REPARTITION_SUFFIX;
use crate::spi::source::{LogPoint, OnGap, Start};

/// librdkafka properties that users may not set, since a guarantee depends on them. Each has the
/// advice for the error message.
const RESERVED: [(&str, &str); 11] = [
    ("bootstrap.servers", "set `kafka.brokers`"),
    ("metadata.broker.list", "set `kafka.brokers`"),
    ("group.id", "set `kafka.group`"),
    ("auto.offset.reset", "set `kafka.start` or `kafka.on_gap`"),
    ("enable.auto.commit", "take it out"),
    ("auto.commit.enable", "take it out"),
    ("enable.auto.offset.store", "take it out"),
    ("enable.partition.eof", "take it out"),
    ("acks", "take it out"),
    ("request.required.acks", "take it out"),
    ("transactional.id", "take it out"),
];

/// Properties that name a file. Like every path, it is relative to the settings file.
const PATHS: [&str; 6] = [
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "sasl.kerberos.keytab",
];

/// The settings of a Kafka spout or client. `spout` implements `Connector` for this type.
#[derive(Clone)]
pub(super) struct Settings {
    pub brokers: String,
    pub topics: Vec<String>,
    pub pattern: Option<Regex>,
    pub group: Option<String>,
    pub start: Start,
    pub on_gap: OnGap,
    /// The settings of `balance = "load"`. With `None`, Kafka assigns the partitions.
    pub balance: Option<Balance>,
    /// Set if these settings read a repartition's topic.
    pub repartition: Option<RepartitionTopic>,
    pub properties: BTreeMap<String, String>,
}

/// The repartition whose topic a spout reads.
#[derive(Clone)]
pub(super) struct RepartitionTopic {
    /// The name of the component that sends to the topic.
    pub sender: String,
    pub partitions: i32,
}

impl Settings {
    /// Identifies the clients of a spout with these settings.
    pub fn spout_client(&self) -> ClientId {
        ClientId::KafkaSpout(self.brokers.as_str().into())
    }

    pub fn from_section(section: &Section) -> Result<Self> {
        section.allow_declared(keys::SPOUT_SECTION.tables)?;
        let non_empty = |text: &str| match text.trim() {
            "" => Err("the name must not be empty"),
            text => Ok(text.to_owned()),
        };
        let mut topics = section.list("topics", topic_name)?.unwrap_or_default();
        let mut seen = std::collections::BTreeSet::new();
        topics.retain(|topic| seen.insert(topic.clone()));
        let pattern = section.parse("pattern", units::pattern)?;
        match (topics.is_empty(), &pattern) {
            (true, None) => return Err(section.missing("topics", "[\"clicks\"]")),
            (false, Some(_)) => {
                return Err(section.error(
                    "pattern",
                    "cannot be used together with `topics`; remove one of them",
                ));
            }
            _ => {}
        }
        let on_gap =
            section.choice("on_gap", &[("stop", OnGap::Stop), ("record", OnGap::Record)])?;
        Ok(Self {
            topics,
            pattern,
            group: section.parse("group", non_empty)?,
            start: section.parse("start", start)?.unwrap_or(Start::At(LogPoint::Earliest)),
            on_gap: on_gap.unwrap_or(OnGap::Stop),
            balance: read_balance(section)?,
            ..Self::of_client(section)?
        })
    }

    /// Reads only `brokers` and `properties`.
    pub fn of_client(section: &Section) -> Result<Self> {
        let mut properties = section.table("properties")?;
        for (key, value) in &mut properties {
            check_property(key, value).map_err(|why| section.error("properties", why))?;
            if PATHS.contains(&key.as_str()) && !matches!(value.as_str(), "" | "probe") {
                *value = section.resolve(value).display().to_string();
            }
        }
        Ok(Self {
            brokers: section
                .list("brokers", broker)?
                .map_or("localhost:9092".into(), |b| b.join(",")),
            topics: Vec::new(),
            pattern: None,
            group: None,
            start: Start::At(LogPoint::Earliest),
            on_gap: OnGap::Stop,
            balance: None,
            repartition: None,
            properties,
        })
    }

    /// Whether the spout reads `topic`. A pattern never matches the internal topics of Kafka or of
    /// any topology, as told by their names. `Cluster` also excludes a dead-letter topic with a
    /// custom name.
    pub fn reads(&self, topic: &str) -> bool {
        let is_internal = topic.starts_with("__")
            || topic.ends_with(".changelog")
            || topic.ends_with(".slots")
            || topic.ends_with(REPARTITION_SUFFIX)
            || topic.ends_with(".dead-letters");
        match &self.pattern {
            Some(pattern) => !is_internal && pattern.is_match(topic),
            None => self.topics.iter().any(|listed| listed == topic),
        }
    }
}

fn read_balance(section: &Section) -> Result<Option<Balance>> {
    let slots = section.number("slots", 2..=10_000)?;
    let isolate_after = section.duration("isolate_after")?;
    if section.choice("balance", &[("count", false), ("load", true)])? == Some(true) {
        section.parse("group", |group| {
            topic_name(&format!("{}.slots", group.trim()))
                .map_err(|why| format!("the group also names the topic of slots, and {why}"))
        })?;
        let isolate_after = isolate_after.unwrap_or(Duration::from_secs(60));
        return Ok(Some(Balance { slots: slots.unwrap_or(64) as i32, isolate_after }));
    }
    let stray = ["slots", "isolate_after"].into_iter().find(|key| section.has(key));
    stray.map_or(Ok(None), |key| Err(section.error(key, "needs `balance = \"load\"`")))
}

pub(crate) fn topic_name(text: &str) -> Result<String, &'static str> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if matches!(text, "" | "." | "..") || text.len() > 249 || !text.chars().all(is_legal) {
        return Err("a topic's name is up to 249 letters, digits, `.`, `_` and `-`");
    }
    Ok(text.to_owned())
}

/// Validates a broker's address. A prefix such as `SSL://`, as in Kafka's own settings, is allowed.
fn broker(text: &str) -> Result<String, &'static str> {
    units::address(text.rsplit("://").next().unwrap_or(text)).map(|_| text.to_owned())
}

fn start(text: &str) -> Result<Start, String> {
    Ok(match text.to_ascii_lowercase().as_str() {
        "earliest" => Start::At(LogPoint::Earliest),
        "latest" => Start::At(LogPoint::Latest),
        "require" => Start::Require,
        _ => {
            let fix = || format!("write earliest, latest, require, or {}", time::FORMS);
            let time = time::from_text(text).ok_or_else(fix)?;
            Start::At(LogPoint::Time(time.as_millisecond().max(0)))
        }
    })
}

fn check_property(key: &str, value: &str) -> Result<(), String> {
    if let Some((_, fix)) = RESERVED.iter().find(|(reserved, _)| *reserved == key) {
        return Err(format!("cannot set `{key}`, which the spout's guarantees depend on; {fix}"));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) if !is_secret(key) || !why.contains(value) => {
            Err(format!("has a `{key}` that librdkafka refuses: {}", why.trim_end()))
        }
        Err(_) => Err(format!("has a `{key}` that librdkafka refuses")),
    }
}
