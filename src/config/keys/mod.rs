//! Every built-in setting, declared once. The check for unknown keys, the JSON Schema for editors
//! and the manual's reference all follow from these.

pub(crate) mod json_schema;
mod listeners;
mod sinks;
mod steps;
mod worker;

pub(crate) use json_schema::json_schema;
pub(crate) use listeners::*;
pub(crate) use sinks::*;
pub(crate) use steps::*;
pub(crate) use worker::*;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    Number,
    Flag,
    Duration,
    Size,
    /// Text or a number, such as an address, which may be a port alone.
    Scalar,
    /// Of texts, or one text with commas.
    List,
    Table,
    Choice(&'static [&'static str]),
    /// `true`, or a table of [`TLS`].
    Tls,
}

pub(crate) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// In Markdown, with links from `docs/reference`.
    pub meaning: &'static str,
}

pub(crate) type Keys = &'static [Key];

const fn key(name: &'static str, kind: Kind, meaning: &'static str) -> Key {
    Key { name, kind, default: None, meaning }
}

impl Key {
    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }
}

pub(crate) struct Declared {
    pub name: &'static str,
    /// Whether it may come several times, as `[[name]]`.
    pub repeats: bool,
    pub purpose: &'static str,
    pub keys: &'static [Keys],
}

const fn once(name: &'static str, purpose: &'static str, keys: &'static [Keys]) -> Declared {
    Declared { name, repeats: false, purpose, keys }
}

const fn repeated(name: &'static str, purpose: &'static str, keys: &'static [Keys]) -> Declared {
    Declared { name, repeats: true, purpose, keys }
}

/// The keys outside any section.
pub(crate) const TOP_LEVEL: Keys = &[
    key(
        "name",
        Kind::Text,
        "Letters, digits, `-` and `_`. It is the default group, and a part of the names of the ledger \
         and the internal topics, so each job needs its own",
    ),
    key(
        "renamed_from",
        Kind::Text,
        "The first `name` of a job that was [renamed](../operations/resuming.md#a-new-name). The group, \
         the ledger and the internal topics keep that one",
    ),
];

pub(crate) const SECTIONS: &[Declared] = &[
    once("kafka", "What to [read](../guide/toml.md#reading-kafka)", &[KAFKA]),
    once("expire", "Drops [old records](../guide/computing.md#flow-control)", &[EXPIRE]),
    once(
        "parse",
        "What the [messages are](../guide/toml.md#parsing)",
        &[PARSE, AVRO, LOGIN, TOKEN],
    ),
    once("times", "How [times](../guide/values.md#times) are read", &[TIMES]),
    once("filter", "[Which records pass](../guide/shaping.md)", &[FILTER]),
    once("dedup", "Drops [duplicates](../guide/toml.md#dedup)", &[DEDUP]),
    once("shape", "[Changes fields](../guide/shaping.md)", &[SHAPE]),
    repeated("files", "Writes [files](../guide/toml.md#files)", &[FILES, STORE, SINK, WHEN]),
    repeated(
        "cassandra",
        "Writes [rows](../guide/toml.md#cassandra)",
        &[CASSANDRA, LOGIN, SINK, WHEN],
    ),
    repeated(
        "kafka_out",
        "Writes to [a topic](../guide/connectors.md#kafka)",
        &[TARGET, KAFKA_OUT, SINK, WHEN],
    ),
    repeated(
        "rest",
        "Sends to [a web service](../guide/connectors.md#rest)",
        &[REST, LOGIN, TOKEN, SINK, WHEN],
    ),
    repeated(
        "sql",
        "Writes to [PostgreSQL or MySQL](../guide/connectors.md#postgresql-and-mysql)",
        &[SQL, LOGIN, SINK, WHEN],
    ),
    repeated(
        "live",
        "Streams records [to browsers](../guide/computing.md#live-results)",
        &[LIVE, DOOR, WHEN],
    ),
    repeated(
        "listen",
        "[Feeds Kafka](../guide/connectors.md#listeners) from one of `http`, `logs` and `uploads`",
        &[LISTEN, TARGET, HTTP, DOOR, LOGS, UPLOADS, POLL, STORE, FTP, SFTP],
    ),
    once(
        "drpc",
        "Serves the [functions](../guide/computing.md#drpc) of a Rust topology",
        &[DRPC, DOOR],
    ),
    once(
        "dead_letters",
        "Where [rejected records](../guide/toml.md#dead-letters) go",
        &[DEAD_LETTERS],
    ),
    once("local", "The sample for `local`, `produce` and `schema`", &[LOCAL]),
    once("worker", "Memory, deadlines and what a worker serves", &[WORKER]),
];

impl Declared {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.keys.iter().copied().flatten()
    }
}
