//! The SQL sink, which upserts records into a table of PostgreSQL or MySQL.
//!
//! **Guarantee.** Delivery is at least once. Each partition is written in offset order, so a key
//! whose records are all in one partition ends with its last value. Partitions are not ordered
//! against each other. With `version_column`, the highest version wins, from whichever partition.
//!
//! - This file has [`SqlBolt`] and the connection handling. `connectors::batched` drives it, and
//!   splits a refused batch until each bad row is alone. A sink has one connection in each worker,
//!   for all its tables.
//! - `row` converts a record into a row, by the columns that the table has, with `cell` for each
//!   value. `statements` groups the rows of a batch.
//! - `constraints` refuses a table whose constraints a change stream would break.
//! - `postgres` and `mysql` implement [`SqlConnection`].
//! - `settings` reads the `[sql]` section, and `keys` declares its keys.

mod cell;
mod constraints;
pub(crate) mod keys;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod row;
mod settings;
mod statements;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::time::Instant;

use async_trait::async_trait;
use regex::Regex;
use serde::Serialize;
use tokio::sync::Mutex;

use self::cell::Column;
use self::constraints::Constraint;
use self::row::{Action, Mapping, Row};
use self::settings::{Dialect, Settings};
use super::batched::{BatchWriter, Batched};
use super::changes::no_row_error;
use crate::api::{Context, DeliveryOrder, OnOldRecord, SinkOptions};
use crate::base::{Error, ErrorKind, Result};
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
                mappings: Default::default(),
                constraints: Default::default(),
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
    /// Returns the foreign keys from and to the table, and its unique indexes.
    async fn constraints(&mut self, table: &[String]) -> Result<Vec<Constraint>>;
    /// Writes all of `rows` or none. The rows must fill the same columns. Among rows with the same
    /// key, the highest version wins, and then the last row.
    async fn upsert(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()>;
    /// Like [`upsert`](Self::upsert), but adds no row. Returns whether all keys had a row.
    async fn update(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<bool>;
    /// Removes the rows with these keys.
    async fn delete(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()>;
    /// Removes all rows, within the current transaction.
    async fn delete_all(&mut self, table: &[String]) -> Result<()>;
    /// Runs a statement that has no parameters and no result.
    async fn run(&mut self, statement: &'static str) -> Result<()>;
}

/// A mapping, and when its columns were read. Without a time, they are read again before the next write.
type ReadMapping = (Arc<Mapping>, Option<Instant>);

/// The SQL sink's settings and its one connection.
struct SqlWriter {
    settings: Settings,
    /// The mapping for each table's columns, by `TopicTables::key_of`.
    mappings: parking_lot::Mutex<BTreeMap<String, ReadMapping>>,
    /// The constraints of each table that gets changes, by the same keys.
    constraints: parking_lot::Mutex<BTreeMap<String, Arc<[Constraint]>>>,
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

    fn mapping(&self, topic: &str) -> Result<Arc<Mapping>> {
        let mappings = self.mappings.lock();
        let known = mappings.get(self.settings.tables.key_of(topic));
        let known = known.map(|(mapping, _)| mapping.clone());
        known.ok_or_else(|| Error::fatal("the component was used before it was opened"))
    }

    /// Reads the columns of a topic's table. Returns whether the table exists.
    async fn read_columns(&self, database: &mut dyn SqlConnection, topic: &str) -> Result<bool> {
        let Settings { key, server_label, section, tables, .. } = &self.settings;
        let at_server = |error: Error| error.context(server_label);
        let table = self.settings.table_of(topic)?;
        let columns = within(REQUEST_TIMEOUT, database.columns(&table)).await.map_err(at_server)?;
        if columns.is_empty() {
            return Ok(false);
        }
        let mapping = Mapping::new(table, columns, &self.settings)?;
        let table = &mapping.table;
        // Without a unique index on the key, MySQL would insert a new row on every write.
        if let Some(key) = key
            && self.mapping(topic).is_err()
            && !within(REQUEST_TIMEOUT, database.is_unique(table, key)).await.map_err(at_server)?
        {
            let why = format!(
                "must be the columns of a unique index of `{}`; create one",
                table.join(".")
            );
            return Err(section.error("key", why));
        }
        self.check_constraints(database, topic, &mapping).await?;
        let read = (Arc::new(mapping), Some(Instant::now()));
        self.mappings.lock().insert(tables.key_of(topic).to_owned(), read);
        Ok(true)
    }

    /// Checks the constraints of a topic's table, if that gets changes. The check is repeated, since
    /// the topic's partitions are not known when the sink connects, and may grow.
    async fn check_constraints(
        &self,
        database: &mut dyn SqlConnection,
        topic: &str,
        mapping: &Mapping,
    ) -> Result<()> {
        let Settings { tables, changes, server_label, .. } = &self.settings;
        let key = tables.key_of(topic);
        if !tables.topics_of(key).iter().any(|topic| changes.applies_to(topic)) {
            return Ok(());
        }
        let known = self.constraints.lock().get(key).cloned();
        let constraints = match known {
            Some(known) => known,
            None => {
                let read = within(REQUEST_TIMEOUT, database.constraints(&mapping.table)).await;
                let read = Arc::from(read.map_err(|error| error.context(server_label))?);
                self.constraints.lock().entry(key.to_owned()).or_insert(read).clone()
            }
        };
        constraints::check(&constraints, mapping, tables.has_several_source_partitions(key))
    }

    fn no_table(&self, topic: &str) -> Result<String> {
        Ok(format!(
            "{} has no table `{}` that this user can see; create it, and mind the case of its name",
            self.settings.server_label,
            self.settings.table_of(topic)?.join(".")
        ))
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

    async fn write(&self, rows: &[Row]) -> Result<()> {
        let mut slot = self.connection.lock().await;
        let mut database = self.take_connection(&mut slot).await?;
        let result = match rows.iter().any(|row| row.is_change) {
            true => write_in_transaction(&mut *database, rows).await,
            false => write_rows(&mut *database, rows).await,
        };
        // A rejected row may close the connection too, as one over MySQL's `max_allowed_packet` does.
        let is_broken = database.is_closed() || result.as_ref().is_err_and(Error::is_unavailable);
        if !is_broken {
            *slot = Some(database);
        }
        result
    }
}

/// Writes all rows or none. The halves of a refused batch are written again, and an early change
/// could be refused if later changes of the batch had been kept.
async fn write_in_transaction(database: &mut dyn SqlConnection, rows: &[Row]) -> Result<()> {
    within(REQUEST_TIMEOUT, database.run("BEGIN")).await?;
    match write_rows(database, rows).await {
        Ok(()) => within(REQUEST_TIMEOUT, database.run("COMMIT")).await,
        // The connection is dropped after these errors, which ends the transaction.
        Err(error) if error.is_unavailable() || database.is_closed() => Err(error),
        Err(error) => within(REQUEST_TIMEOUT, database.run("ROLLBACK")).await.and(Err(error)),
    }
}

async fn write_rows(database: &mut dyn SqlConnection, rows: &[Row]) -> Result<()> {
    for group in statements::group(rows) {
        within(REQUEST_TIMEOUT, write_group(database, &group)).await?;
    }
    Ok(())
}

async fn write_group(database: &mut dyn SqlConnection, rows: &[&Row]) -> Result<()> {
    let mapping = &*rows[0].mapping;
    match rows[0].action {
        Action::Upsert => database.upsert(mapping, rows).await,
        Action::Update => match database.update(mapping, rows).await? {
            true => Ok(()),
            false => Err(no_row_error()),
        },
        Action::Delete => database.delete(mapping, rows).await,
        // A refused truncate must not become a dead letter, since later rows would mix with old ones.
        Action::Truncate => {
            database.delete_all(&mapping.table).await.map_err(|error| match error.kind() {
                ErrorKind::Reject => Error::fatal(format!("the table cannot be emptied: {error}")),
                _ => error,
            })
        }
        Action::Nothing => Ok(()),
    }
}

impl BatchWriter for SqlWriter {
    type Row = Row;

    fn options(&self) -> SinkOptions {
        let Settings { version, batch, tables, changes, database, host, port, .. } = &self.settings;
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
        // A deleted row has no version, so an old change would bring it back.
        let on_old_record =
            if changes.gets_changes() { OnOldRecord::ReplacesNewer } else { on_old_record };
        // The job is identified by the `table` setting, and by the tables of the listed topics.
        let listed = tables.listed_keys().into_iter();
        let listed = listed.filter_map(|key| Some(self.settings.table_of(&key).ok()?.join(".")));
        let template = tables.is_per_topic().then(|| tables.template().to_owned());
        let needs_topics =
            tables.is_per_topic() || changes.may_truncate() || changes.gets_changes();
        let add = |options: SinkOptions, table: String| {
            let what = format!("the table {database}.{table}");
            options.destination_at(&what, [&*format!("{host}:{port}")])
        };
        template
            .into_iter()
            .chain(listed)
            .fold(SinkOptions::default(), add)
            .tables(needs_topics.then(|| tables.clone()))
            .applies_changes(changes.gets_changes())
            .concurrency(4 * *batch as u32)
            .ordered(DeliveryOrder::Serial, on_old_record)
            .server(format!("{host}:{port}"))
            .guarantee(guarantee)
    }

    fn topics(&self) -> Option<&Regex> {
        self.settings.topics.as_ref()
    }

    fn set_context(&mut self, context: &Context) {
        self.settings.changes = self.settings.changes.in_context(context);
    }

    /// Reads and checks the columns and constraints of each known table, on a connection that is closed
    /// afterwards. The connection for writing is opened on first use, by `take_connection`.
    async fn connect(&self, _: &Context) -> Result<()> {
        let connection = self.open_connection().await;
        let mut database =
            connection.map_err(|error| error.context(&self.settings.server_label))?;
        for topic in self.settings.tables.known_keys() {
            if !self.read_columns(&mut *database, &topic).await? {
                return Err(Error::fatal(self.no_table(&topic)?));
            }
        }
        // The first write checks again, when the partitions of its topic are known.
        if self.settings.changes.gets_changes() {
            self.mappings.lock().values_mut().for_each(|(_, read_at)| *read_at = None);
        }
        Ok(())
    }

    async fn refresh(&self, topic: &str) -> Result<()> {
        let tables = &self.settings.tables;
        let is_fresh = || {
            let mappings = self.mappings.lock();
            let known = mappings.get(tables.key_of(topic));
            known.is_some_and(|(_, read_at)| read_at.is_some_and(|at| at.elapsed() < COLUMNS_AGE))
        };
        let mut slot = self.connection.lock().await;
        if is_fresh() {
            return Ok(());
        }
        let connection = self.take_connection(&mut slot).await;
        let mut database =
            connection.map_err(|error| error.context(&self.settings.server_label))?;
        let exists = self.read_columns(&mut *database, topic).await?;
        *slot = Some(database);
        match exists {
            true => Ok(()),
            // A new topic's records wait until someone creates its table.
            false if tables.is_per_topic() => Err(Error::unavailable(self.no_table(topic)?)),
            false => Err(Error::fatal(self.no_table(topic)?)),
        }
    }

    /// With a table for each topic, the record is wrapped in an object that names the table.
    fn show<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<String> {
        let Settings { tables, changes, .. } = &self.settings;
        if changes.is_truncate(tuple) {
            changes.empties_table(tuple.topic(), tables)?;
        }
        let record = row::view(tuple.record(), &mut Vec::new())?.text.to_owned();
        if !tables.is_per_topic() {
            return Ok(record);
        }
        let table = serde_json::Value::from(self.settings.table_of(tuple.topic())?.join("."));
        Ok(format!(r#"{{"table":{table},"row":{record}}}"#))
    }

    fn row<T: Serialize + Record>(&self, tuple: Tuple<'_, T>, _: &[Row]) -> Result<(Row, usize)> {
        let Settings { tables, changes, .. } = &self.settings;
        let mapping = self.mapping(tuple.topic())?;
        let row = if !changes.is_truncate(tuple) {
            mapping.row(tuple, row::view(tuple.record(), &mut Vec::new())?)?
        } else if changes.empties_table(tuple.topic(), tables)? {
            mapping.whole_table(Action::Truncate)
        } else {
            mapping.whole_table(Action::Nothing)
        };
        let size = row.size();
        Ok((row, size))
    }

    /// Also keeps a statement within MySQL's limit of 65,535 placeholders.
    fn max_rows(&self) -> usize {
        let mappings = self.mappings.lock();
        let widest = mappings.values().map(|(mapping, _)| mapping.columns.len()).max();
        self.settings.batch.min(usize::from(u16::MAX) / widest.unwrap_or(1))
    }

    fn keeps_order(&self) -> bool {
        true
    }

    async fn send(&self, rows: &[Row]) -> Result<()> {
        self.write(rows).await.map_err(|error| error.context(&self.settings.server_label))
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
