//! The SQL sink. Records become [`row`]s by the table's own columns, and go to a [`Database`] as upserts.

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
use super::batched::{Batched, Writer};
use crate::api::{Context, DeliveryOrder, OnOldRecord, SinkOptions};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::{Record, Tuple};

const DEADLINE: Duration = Duration::from_secs(60);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A write reads the table's columns again if they are older than this.
const COLUMNS_AGE: Duration = Duration::from_secs(1);

/// Upserts each record as a row of PostgreSQL or MySQL, in batches. Fields fill the columns of the same
/// name, and an absent field leaves its column alone. A row that the server refuses is one dead letter.
///
/// Delivery is at least once. Each partition is written in order, so a key ends at its last value.
pub struct SqlBolt(Result<Settings>);

impl SqlBolt {
    /// From a `[sql]` section. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Settings::read(settings))
    }
}

pub enum ToSql {}

impl<T: Serialize + Record> IntoSink<T, ToSql> for SqlBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        stream.try_sink(
            name,
            self.0.map(|settings| {
                Batched::new(Sql {
                    settings,
                    mapping: Default::default(),
                    connection: Mutex::default(),
                })
            }),
        )
    }
}

/// One connection. Its errors are `reject` only where a row is to blame.
#[async_trait]
trait Database: Send {
    /// Those that can be written; none if there is no such table.
    async fn columns(&mut self, table: &[String]) -> Result<Vec<Column>>;
    /// Whether a unique index has just these columns.
    async fn is_unique(&mut self, table: &[String], key: &[String]) -> Result<bool>;
    /// All or none of rows that fill the same columns. Of those with one key, the last of the highest version wins.
    async fn upsert(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()>;
}

struct Sql {
    settings: Settings,
    /// With the time at which the table's columns were read.
    mapping: parking_lot::Mutex<Option<(Arc<Mapping>, Instant)>>,
    connection: Mutex<Option<Box<dyn Database>>>,
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, call)
        .await
        .unwrap_or_else(|_| Err(Error::unavailable(format!("no answer in {deadline:?}"))))
}

impl Sql {
    async fn open(&self) -> Result<Box<dyn Database>> {
        match self.settings.dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => within(CONNECT_DEADLINE, postgres::connect(&self.settings)).await,
            #[cfg(feature = "mysql")]
            Dialect::MySql => within(CONNECT_DEADLINE, mysql::connect(&self.settings)).await,
            #[allow(unreachable_patterns, reason = "the settings refuse what is not built")]
            _ => Err(Error::fatal("this program cannot reach it")),
        }
    }

    fn mapping(&self) -> Result<Arc<Mapping>> {
        let known = self.mapping.lock().as_ref().map(|(mapping, _)| mapping.clone());
        known.ok_or_else(|| Error::fatal("it is not open"))
    }

    async fn read_columns(&self, database: &mut dyn Database) -> Result<()> {
        let columns = within(DEADLINE, database.columns(&self.settings.table)).await;
        let columns = columns.map_err(|error| error.context(&self.settings.place))?;
        let mapping = Mapping::new(columns, &self.settings)?;
        *self.mapping.lock() = Some((mapping.into(), Instant::now()));
        Ok(())
    }

    /// Takes the connection out of its slot, so that it is kept only while it is known to be sound.
    async fn take_connection(
        &self,
        slot: &mut Option<Box<dyn Database>>,
    ) -> Result<Box<dyn Database>> {
        match slot.take() {
            Some(database) => Ok(database),
            None => self.open().await,
        }
    }

    async fn upsert(&self, rows: &[Row]) -> Result<()> {
        let mut slot = self.connection.lock().await;
        let mut database = self.take_connection(&mut slot).await?;
        let mut result = Ok(());
        for rows in row::statements(rows) {
            result = within(DEADLINE, database.upsert(&rows[0].mapping, &rows)).await;
            if result.is_err() {
                break;
            }
        }
        *slot = Some(database).filter(|_| !result.as_ref().is_err_and(Error::is_unavailable));
        result
    }
}

impl Writer for Sql {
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
            .guarantee(guarantee)
    }

    fn topics(&self) -> Option<&Regex> {
        self.settings.topics.as_ref()
    }

    async fn connect(&self, _: &Context) -> Result<()> {
        let Settings { table, key, place, section, .. } = &self.settings;
        let at_server = |error: Error| error.context(place);
        let mut database = self.open().await.map_err(at_server)?;
        self.read_columns(&mut *database).await?;
        // MySQL would add a row each time.
        if let Some(key) = key
            && !within(DEADLINE, database.is_unique(table, key)).await.map_err(at_server)?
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
        let mut database = connection.map_err(|error| error.context(&self.settings.place))?;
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

    /// MySQL takes no more values in one statement.
    fn most_rows(&self) -> usize {
        self.settings
            .batch
            .min(usize::from(u16::MAX) / self.mapping().map_or(1, |mapping| mapping.columns.len()))
    }

    fn keeps_order(&self) -> bool {
        true
    }

    async fn send(&self, rows: &[Row]) -> Result<()> {
        self.upsert(rows).await.map_err(|error| error.context(&self.settings.place))
    }
}

/// By the class of an SQLSTATE, which both servers share.
fn explain_state(state: &str, message: String) -> Error {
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

/// Whether a trigger that raises this state refuses its row, and does not ask to try again.
fn is_refusal(state: &str) -> bool {
    !["08", "40", "53", "55", "57"].iter().any(|class| state.starts_with(class))
}

/// A name as text, whatever is in it.
fn quote(name: &str, mark: &str) -> String {
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

fn listed(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
