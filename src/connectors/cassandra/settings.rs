//! Reads and validates the `[cassandra]` section, whose keys are declared in `keys`.
//! `CassandraBolt::new` is the caller. The schema file is read here, but no server is contacted: the
//! checks that need the table's columns are in `row::Mapping::new`.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use scylla::statement::Consistency;

use super::cql::{CqlSchema, table_name};
use super::keys;
use super::table::TableName;
use crate::api::TopicTables;
use crate::base::{Error, Result};
use crate::config::{Section, units};
use crate::connectors::changes::ChangeRules;
use crate::net::tls::Tls;
use crate::records::json::FieldPath;

const CONSISTENCIES: [(&str, Consistency); 9] = [
    ("any", Consistency::Any),
    ("one", Consistency::One),
    ("two", Consistency::Two),
    ("three", Consistency::Three),
    ("quorum", Consistency::Quorum),
    ("all", Consistency::All),
    ("local_one", Consistency::LocalOne),
    ("local_quorum", Consistency::LocalQuorum),
    ("each_quorum", Consistency::EachQuorum),
];

/// Cassandra's limit on a TTL, which is 20 years, in seconds.
const LONGEST_TTL: u64 = 630_720_000;

/// Where a row's write timestamp comes from: the `timestamp` setting.
#[derive(Clone)]
pub(super) enum WriteTime {
    Message,
    Now,
    Field(FieldPath),
}

/// The settings of one Cassandra sink.
pub(super) struct Settings {
    /// Kept to report errors in the settings that show only once the table is known.
    pub section: Section,
    pub topics: Option<Regex>,
    pub hosts: Vec<String>,
    pub tables: Arc<TopicTables>,
    pub changes: ChangeRules,
    pub schema: Option<CqlSchema>,
    pub columns: BTreeMap<String, FieldPath>,
    pub consistency: Consistency,
    pub write_time: WriteTime,
    /// Whether a tombstone deletes its row.
    pub deletes_rows: bool,
    /// Whether a null field deletes its cell.
    pub writes_nulls: bool,
    pub allows_counters: bool,
    /// The paths of the fields that `[shape]` drops or renames. They are not a key of the section:
    /// `toml_sink` sets them afterwards.
    pub removed_fields: Vec<Vec<String>>,
    pub ttl_seconds: Option<u64>,
    pub local_dc: Option<String>,
    /// The user name and the password.
    pub credentials: Option<(String, String)>,
    pub tls: Option<Tls>,
}

impl Settings {
    pub fn table_of(&self, topic: &str) -> Result<TableName> {
        table_name(&self.tables.table_of(topic).map_err(Error::fatal)?).map_err(Error::fatal)
    }

    /// Returns the schema file as it reads for a topic's table.
    pub fn schema_of(&self, topic: &str) -> Option<CqlSchema> {
        let schema = self.schema.as_ref()?;
        Some(if self.tables.is_per_topic() { schema.for_topic(topic) } else { schema.clone() })
    }

    /// Returns the contact points for the status, each with its port.
    pub fn servers(&self) -> String {
        let with_port = |host: &String| match host.rsplit_once(':') {
            Some((_, port)) if !port.ends_with(']') => host.clone(),
            _ => format!("{host}:9042"),
        };
        Vec::from_iter(self.hosts.iter().map(with_port)).join(",")
    }

    pub fn from_section(section: Section) -> Result<Self> {
        section.allow_declared(keys::SECTION.tables)?;
        let identity = |text: &str| table_name(text).map(|name| name.to_string());
        let tables = section.parse("table", |text| TopicTables::new(text, identity))?;
        let tables = tables.ok_or_else(|| section.missing("table", "\"shop.clicks\""))?;
        let schema = section.path("schema")?.map(|path| CqlSchema::read(&path)).transpose();
        let schema =
            schema.map_err(|why| section.error("schema", format!("cannot be read: {why}")))?;
        let mut columns = BTreeMap::new();
        for (column, path) in section.table("columns")? {
            let invalid = |why| section.error("columns", format!("has a bad `{column}`; {why}"));
            columns
                .insert(column.clone(), section.watch("columns", path.parse().map_err(invalid)?));
        }
        let credentials = match (section.text("username")?, section.text("password")?) {
            (Some(user), Some(password)) => Some((user.to_owned(), password.to_owned())),
            (None, None) => None,
            (None, Some(_)) => return Err(section.missing("username", "\"cassandra\"")),
            (Some(_), None) => return Err(section.missing("password", "\"${CASSANDRA_PASSWORD}\"")),
        };
        let deletes = [("skip", false), ("delete", true)];
        Ok(Self {
            topics: section.parse("topics", units::pattern)?,
            hosts: section
                .list("hosts", units::address)?
                .unwrap_or_else(|| vec!["localhost:9042".to_owned()]),
            tables: Arc::new(tables),
            changes: ChangeRules::from_section(&section)?,
            schema,
            columns,
            consistency: section
                .choice("consistency", &CONSISTENCIES)?
                .unwrap_or(Consistency::LocalQuorum),
            write_time: section
                .parse("timestamp", |text| write_time(text, &section))?
                .unwrap_or(WriteTime::Message),
            deletes_rows: section.choice("on_tombstone", &deletes)?.unwrap_or(false),
            writes_nulls: section.choice("on_null", &deletes)?.unwrap_or(true),
            removed_fields: Vec::new(),
            allows_counters: section
                .choice("counters", &[("refuse", false), ("at-least-once", true)])?
                .unwrap_or(false),
            ttl_seconds: section.parse("ttl", ttl)?,
            local_dc: section.text("local_dc")?.map(str::to_owned),
            credentials,
            tls: Tls::from_section(&section)?,
            section,
        })
    }
}

fn write_time(text: &str, section: &Section) -> Result<WriteTime, String> {
    match (text, text.strip_prefix("field:")) {
        ("kafka", _) => Ok(WriteTime::Message),
        ("now", _) => Ok(WriteTime::Now),
        (_, Some(path)) => Ok(WriteTime::Field(section.watch("timestamp", path.parse()?))),
        _ => Err("write kafka, now, or a field such as \"field:at\"".to_owned()),
    }
}

/// Parses a TTL into seconds. A bare number means seconds, as in CQL.
fn ttl(text: &str) -> Result<u64, String> {
    let seconds = text.parse().or_else(|_| units::duration(text).map(|ttl| ttl.as_secs()))?;
    let fix = || "write a time from 1 second to 20 years, such as \"30d\"".to_owned();
    Some(seconds).filter(|seconds| (1..=LONGEST_TTL).contains(seconds)).ok_or_else(fix)
}
