//! The SQL sink, which upserts records into a table of PostgreSQL or MySQL.
//!
//! **Guarantee.** Delivery is at least once. Each partition is written in offset order, so a key
//! whose records are all in one partition ends with its last value. Partitions are not ordered
//! against each other. With `version_column`, the highest version wins, from whichever partition.
//!
//! - This file has [`SqlBolt`] and the connection handling. `connectors::batched` drives it, and
//!   splits a refused batch until each bad row is alone. A sink has one connection in each worker.
//! - `row` converts a record into a row, by the columns that the table has.
//! - `postgres` and `mysql` implement [`SqlConnection`].
//! - `settings` reads the `[sql]` section, and `keys` declares its keys.

pub(crate) mod keys;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod row;
mod settings;

use std::sync::Arc;
use std::time::Duration;
use std::time::Instant;

use async_trait::async_trait;
use regex::Regex;
use serde::Serialize;
use tokio::sync::Mutex;

use self::row::{Column, Mapping, Row};
use self::settings::{Dialect, Settings};
use super::batched::{BatchWriter, Batched};
use crate::api::{Context, DeliveryOrder, OnOldRecord, SinkOptions};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::{Record, Tuple};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A write reads the table's columns again if they were read longer ago than this.
const COLUMNS_AGE: Duration = Duration::from_secs(1);

/// Upserts each record as a row of a PostgreSQL or MySQL table, in batches.
///
/// Fields fill the columns of the same name, and an absent field leaves its column unchanged. A row
/// that the server refuses becomes a dead letter, and the rest of its batch is written.
///
/// Delivery is at least once. Each partition is written in order, so a key whose records are all in
/// one partition ends with its last value.
pub struct SqlBolt(Result<Settings>);

impl SqlBolt {
    /// Creates the sink from a `[sql]` section. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Settings::from_section(settings))
    }
}

/// Selects the `IntoSink` implementation for [`SqlBolt`].
pub enum ToSql {}

impl<T: Serialize + Record> IntoSink<T, ToSql> for SqlBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let sink = self.0.map(|settings| {
            Batched::new(SqlWriter {
                settings,
                mapping: Default::default(),
                connection: Mutex::default(),
            })
        });
        stream.tappable().try_sink(name, sink)
    }
}

/// A connection to a database. An error has the kind `reject` only if a row caused it.
#[async_trait]
trait SqlConnection: Send {
    /// Whether the driver knows that the connection can no longer be used.
    fn is_closed(&self) -> bool;

    /// Returns the table's writable columns, or none if the table does not exist.
    async fn columns(&mut self, table: &[String]) -> Result<Vec<Column>>;
    /// Whether the table has a unique index on exactly the columns of `key`.
    async fn is_unique(&mut self, table: &[String], key: &[String]) -> Result<bool>;
    /// Writes all of `rows` or none. The rows must fill the same columns. Among rows with the same
    /// key, the highest version wins, and then the last row.
    async fn upsert(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()>;
}

/// The SQL sink's settings and its one connection.
struct SqlWriter {
    settings: Settings,
    /// The mapping for the table's columns, and when the columns were read.
    mapping: parking_lot::Mutex<Option<(Arc<Mapping>, Instant)>>,
    connection: Mutex<Option<Box<dyn SqlConnection>>>,
}

/// Runs `call`, and reports an outage if it takes longer than `timeout`.
async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, call)
        .await
        .unwrap_or_else(|_| Err(Error::unavailable(format!("no answer in {timeout:?}"))))
}

impl SqlWriter {
    async fn open_connection(&self) -> Result<Box<dyn SqlConnection>> {
        match self.settings.dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => within(CONNECT_TIMEOUT, postgres::connect(&self.settings)).await,
            #[cfg(feature = "mysql")]
            Dialect::MySql => within(CONNECT_TIMEOUT, mysql::connect(&self.settings)).await,
            #[allow(unreachable_patterns, reason = "the settings refuse what is not built")]
            _ => Err(Error::fatal("this program was built without support for this database")),
        }
    }

    fn mapping(&self) -> Result<Arc<Mapping>> {
        let known = self.mapping.lock().as_ref().map(|(mapping, _)| mapping.clone());
        known.ok_or_else(|| Error::fatal("the component was used before it was opened"))
    }

    async fn read_columns(&self, database: &mut dyn SqlConnection) -> Result<()> {
        let columns = within(REQUEST_TIMEOUT, database.columns(&self.settings.table)).await;
        let columns = columns.map_err(|error| error.context(&self.settings.server_label))?;
        let mapping = Mapping::new(columns, &self.settings)?;
        *self.mapping.lock() = Some((mapping.into(), Instant::now()));
        Ok(())
    }

    /// Takes the connection out of `slot`, or opens a new one. The caller puts it back only if it
    /// still works, so a broken connection or a cancelled call leads to a reconnect.
    async fn take_connection(
        &self,
        slot: &mut Option<Box<dyn SqlConnection>>,
    ) -> Result<Box<dyn SqlConnection>> {
        match slot.take() {
            Some(database) => Ok(database),
            None => self.open_connection().await,
        }
    }

    async fn upsert(&self, rows: &[Row]) -> Result<()> {
        let mut slot = self.connection.lock().await;
        let mut database = self.take_connection(&mut slot).await?;
        let mut result = Ok(());
        for rows in row::statements(rows) {
            result = within(REQUEST_TIMEOUT, database.upsert(&rows[0].mapping, &rows)).await;
            if result.is_err() {
                break;
            }
        }
        // A rejected row may close the connection too, as one over MySQL's `max_allowed_packet` does.
        let is_broken = database.is_closed() || result.as_ref().is_err_and(Error::is_unavailable);
        if !is_broken {
            *slot = Some(database);
        }
        result
    }
}

impl BatchWriter for SqlWriter {
    type Row = Row;

    fn options(&self) -> SinkOptions {
        let Settings { version, batch, table, database, host, port, .. } = &self.settings;
        let (guarantee, on_old_record) = match version {
            Some(column) => (
                format!("converges: for one key, the highest `{column}` wins"),
                OnOldRecord::Handles,
            ),
            None => (
                "converges: for one key in one partition, the highest offset wins".to_owned(),
                OnOldRecord::ReplacesNewer,
            ),
        };
        SinkOptions::default()
            .concurrency(4 * *batch as u32)
            .ordered(DeliveryOrder::Serial, on_old_record)
            .destination_at(
                &format!("the table {database}.{}", table.join(".")),
                [&*format!("{host}:{port}")],
            )
            .server(format!("{host}:{port}"))
            .guarantee(guarantee)
    }

    fn topics(&self) -> Option<&Regex> {
        self.settings.topics.as_ref()
    }

    /// Reads the table's columns and checks its key, on a connection that is closed afterwards. The
    /// connection for writing is opened on first use, by `take_connection`.
    async fn connect(&self, _: &Context) -> Result<()> {
        let Settings { table, key, server_label, section, .. } = &self.settings;
        let at_server = |error: Error| error.context(server_label);
        let mut database = self.open_connection().await.map_err(at_server)?;
        self.read_columns(&mut *database).await?;
        // Without a unique index on the key, MySQL would insert a new row on every write.
        if let Some(key) = key
            && !within(REQUEST_TIMEOUT, database.is_unique(table, key)).await.map_err(at_server)?
        {
            let why = format!(
                "must be the columns of a unique index of `{}`; create one",
                table.join(".")
            );
            return Err(section.error("key", why));
        }
        Ok(())
    }

    async fn refresh(&self) -> Result<()> {
        let is_fresh = || {
            self.mapping.lock().as_ref().is_some_and(|(_, read_at)| read_at.elapsed() < COLUMNS_AGE)
        };
        let mut slot = self.connection.lock().await;
        if is_fresh() {
            return Ok(());
        }
        let connection = self.take_connection(&mut slot).await;
        let mut database =
            connection.map_err(|error| error.context(&self.settings.server_label))?;
        self.read_columns(&mut *database).await?;
        *slot = Some(database);
        Ok(())
    }

    fn show<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<String> {
        Ok(row::view(tuple.record(), &mut Vec::new())?.text.to_owned())
    }

    fn row<T: Serialize + Record>(&self, tuple: Tuple<'_, T>, _: &[Row]) -> Result<(Row, usize)> {
        let row = self.mapping()?.row(tuple, row::view(tuple.record(), &mut Vec::new())?)?;
        let size = row.size();
        Ok((row, size))
    }

    /// Also keeps a statement within MySQL's limit of 65,535 placeholders.
    fn max_rows(&self) -> usize {
        self.settings
            .batch
            .min(usize::from(u16::MAX) / self.mapping().map_or(1, |mapping| mapping.columns.len()))
    }

    fn keeps_order(&self) -> bool {
        true
    }

    async fn send(&self, rows: &[Row]) -> Result<()> {
        self.upsert(rows).await.map_err(|error| error.context(&self.settings.server_label))
    }
}

/// Chooses an error's kind by the class of its SQLSTATE, which both servers use. For example, 22
/// (bad data) and 23 (constraint violation) reject the row, and 28 (credentials) is fatal.
fn classify_sqlstate(state: &str, message: String) -> Error {
    match state.get(..2).unwrap_or_default() {
        "22" | "23" | "27" | "44" | "45" | "54" | "P0" => Error::reject(message),
        "28" => {
            Error::fatal(format!("{message}; check `sql.username`, `sql.password` and `sql.tls`"))
        }
        "0A" | "3D" | "3F" | "42" | "21" => Error::fatal(format!(
            "{message}; check `sql.url`, `sql.table`, `sql.key` and this user's rights"
        )),
        _ => Error::unavailable(message),
    }
}

/// Whether an SQLSTATE reports a temporary failure: of the connection (08), a rolled back
/// transaction (40), a lack of resources (53), an unavailable object or lock (55), or an operator's
/// intervention (57). A trigger that raises any other state rejects the row.
fn is_temporary_state(state: &str) -> bool {
    ["08", "40", "53", "55", "57"].iter().any(|class| state.starts_with(class))
}

/// Quotes an identifier with `mark`, doubling any `mark` inside it.
fn quote(name: &str, mark: &str) -> String {
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

/// Joins the items with commas.
fn listed(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
