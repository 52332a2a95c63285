//! Reads and validates the `[sql]` section, whose keys are declared in `keys`. `SqlBolt::new` calls
//! this, and no server is contacted: the table, its columns and its key are checked when the sink
//! connects. A URL with credentials or a query is refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;

use super::keys;
use crate::api::TopicTables;
use crate::base::{Error, Result, needs_feature};
use crate::config::{Section, units};
use crate::connectors::changes::ChangeRules;
use crate::net::tls::Tls;
use crate::records::json::FieldPath;

#[derive(Clone, Copy)]
pub(super) enum Dialect {
    Postgres,
    MySql,
}

/// The settings of one SQL sink.
pub(super) struct Settings {
    /// Kept to report errors in the settings that show only once the table is known.
    pub section: Section,
    pub dialect: Dialect,
    pub host: String,
    pub port: u16,
    pub database: String,
    /// The server's description in error messages.
    pub server_label: String,
    pub username: String,
    pub password: Option<String>,
    pub tls: Option<Tls>,
    pub tables: Arc<TopicTables>,
    pub changes: ChangeRules,
    pub columns: BTreeMap<String, FieldPath>,
    pub key: Option<Vec<String>>,
    /// The name of the version column.
    pub version: Option<String>,
    pub batch: usize,
    pub topics: Option<Regex>,
}

/// The parts of the `url` setting.
struct DatabaseUrl {
    dialect: Dialect,
    host: String,
    port: u16,
    database: String,
}

fn address(text: &str) -> Result<DatabaseUrl, String> {
    let fix =
        "write a URL such as \"postgres://localhost:5432/shop\" or \"mysql://localhost:3306/shop\"";
    let url = url::Url::parse(text.trim().trim_start_matches("jdbc:")).map_err(|_| fix)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(
            "put the credentials in `username` and `password`, and remove any query after `?`"
                .to_owned(),
        );
    }
    let (dialect, port) = match url.scheme() {
        "postgres" | "postgresql" => needs_feature("postgres", cfg!(feature = "postgres"))
            .map(|()| (Dialect::Postgres, 5432))?,
        "mysql" | "mariadb" => {
            needs_feature("mysql", cfg!(feature = "mysql")).map(|()| (Dialect::MySql, 3306))?
        }
        _ => return Err(fix.to_owned()),
    };
    let database = percent_encoding::percent_decode_str(url.path().trim_matches('/'))
        .decode_utf8()
        .ok()
        .filter(|name| !name.is_empty())
        .ok_or(fix)?;
    Ok(DatabaseUrl {
        dialect,
        host: url.host_str().ok_or(fix)?.trim_matches(['[', ']']).to_owned(),
        port: url.port().unwrap_or(port),
        database: database.into_owned(),
    })
}

/// Returns a table's name, preceded by its schema's name if one is given.
fn table_name(text: &str) -> Result<Vec<String>, &'static str> {
    let names = Vec::from_iter(text.trim().splitn(2, '.').map(str::to_owned));
    Some(names)
        .filter(|names| !names.iter().any(String::is_empty))
        .ok_or("write TABLE or SCHEMA.TABLE")
}

/// PostgreSQL silently cuts a name after 63 bytes, and MySQL may be set to ignore its case.
fn table_identity(text: &str) -> Result<String, &'static str> {
    let significant = |name: &String| name[..name.floor_char_boundary(63)].to_lowercase();
    Ok(Vec::from_iter(table_name(text)?.iter().map(significant)).join("."))
}

impl Settings {
    /// Returns the name of a topic's table, preceded by its schema's name if one is given.
    pub fn table_of(&self, topic: &str) -> Result<Vec<String>> {
        table_name(&self.tables.table_of(topic).map_err(Error::fatal)?).map_err(Error::fatal)
    }

    pub fn from_section(section: Section) -> Result<Self> {
        section.allow_declared(keys::SECTION.tables)?;
        let url = section.parse("url", address)?;
        let DatabaseUrl { dialect, host, port, database } =
            url.ok_or_else(|| section.missing("url", "\"postgres://localhost:5432/shop\""))?;
        let column = |(name, path): (String, String)| match path.parse() {
            Ok(path) => Ok((name, section.watch("columns", path))),
            Err(why) => Err(section.error("columns", format!("has a bad `{name}`; {why}"))),
        };
        Ok(Self {
            server_label: format!("the database at {host}:{port}"),
            username: section
                .text("username")?
                .ok_or_else(|| section.missing("username", "\"etl\""))?
                .to_owned(),
            password: section.text("password")?.map(str::to_owned),
            tls: Tls::from_section(&section)?,
            changes: ChangeRules::from_section(&section)?,
            tables: section
                .parse("table", |text| TopicTables::new(text, table_identity).map(Arc::new))?
                .ok_or_else(|| section.missing("table", "\"clicks\""))?,
            columns: section.table("columns")?.into_iter().map(column).collect::<Result<_>>()?,
            key: section.list("key", str::parse)?,
            version: section.get("version_column")?,
            batch: section.number("batch", 1..=10_000)?.unwrap_or(500) as usize,
            topics: section.parse("topics", units::pattern)?,
            dialect,
            host,
            port,
            database,
            section,
        })
    }
}
