//! Prepared, token-aware writes to a real cluster.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::metadata::ColumnKind;
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind, DbError, ExecutionError,
    MetadataError, NewSessionError, PrepareError, RequestAttemptError,
};

use scylla::serialize::value::SerializeValue;
use scylla::serialize::writers::CellWriter;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::bound::Bound;
use super::cql::Schema;
use super::row::{Cell, Row};
use super::settings::Settings;
use super::table::{Column, Role, Table, TableName, key_condition, quote};
use super::tls;
use crate::base::{Error, Result};
use crate::net::client_runtime::ClientRuntime;

/// For the calls that the driver gives no deadline.
const DEADLINE: Duration = Duration::from_secs(30);
/// The driver breaks a connection on which twice as many have timed out.
const REQUESTS_AT_ONCE: usize = 512;

/// Whoever writes or deletes holds one meanwhile.
pub(super) type Turn<'a> = Option<SemaphorePermit<'a>>;

pub(super) struct Server {
    session: Session,
    hosts: String,
    turns: Semaphore,
    /// Requests that are made beside the connections go out together, and wake no other thread.
    pub runtime: ClientRuntime,
}

pub(super) struct Statements {
    write: PreparedStatement,
    delete: PreparedStatement,
    /// One for each list that is not frozen. Each write goes in one batch with these.
    list_removals: Vec<ListRemoval>,
    /// A table of counters is updated, with the key last and no timestamp.
    counter_key_length: Option<usize>,
}

/// Takes a row's elements out of its stored lists, at the row's own timestamp.
///
/// Setting a list clears only the elements with lower timestamps, so the same write twice would
/// leave each element twice. For `list = list - ?`, the server reads the stored elements and deletes
/// those that match, which wins a tie. The elements that the same batch adds are new, and stay.
struct ListRemoval {
    statement: PreparedStatement,
    /// Which of the write's values it binds.
    values: Vec<usize>,
}

impl Statements {
    /// Appends a row's values, as a write binds them.
    pub fn bind(&self, mut row: Row, values: &mut Vec<u8>) -> Result<()> {
        match self.counter_key_length {
            Some(length) => row.cells.rotate_left(length),
            None => row.cells.push(Cell::Set(Some(CqlValue::BigInt(row.timestamp)))),
        }
        for (cell, column) in row.cells.iter().zip(self.write.get_variable_col_specs().iter()) {
            cell.serialize(column.typ(), CellWriter::new(values)).map_err(table_has_changed)?;
        }
        Ok(())
    }
}

fn table_has_changed(error: impl Display) -> Error {
    Error::fatal(format!("{error}. If the table has changed, start the worker again"))
}

async fn in_time<T>(hosts: &str, call: impl Future<Output = T>) -> Result<T> {
    let late =
        |_| Error::unavailable(format!("Cassandra at {hosts} did not answer in {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, call).await.map_err(late)
}

impl Server {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let hosts = settings.hosts.join(",");
        let tls = settings.tls.as_ref().map(tls::context).transpose()?;
        let mut builder = SessionBuilder::new().known_nodes(&settings.hosts).tls_context(tls);
        if let Some((user, password)) = &settings.login {
            builder = builder.user(user, password);
        }
        if let Some(datacenter) = &settings.local_dc {
            builder = builder.prefer_datacenter(datacenter.clone());
        }
        let runtime = ClientRuntime::new("cassandra")
            .map_err(|error| Error::unavailable(format!("Cassandra at {hosts}: {error}")))?;
        let connecting = runtime.run(async move { builder.build().await });
        let session = in_time(&hosts, connecting).await?.map_err(|error| {
            if let Some(fix) = tls::fix(&error.to_string()) {
                return Error::fatal(format!(
                    "TLS with Cassandra at {hosts} fails: {error}. {fix}"
                ));
            }
            if is_authentication_failure(&error) {
                let fix = "Check `username` and `password`";
                return Error::fatal(format!("Cassandra at {hosts} refuses the login. {fix}"));
            }
            let hint =
                if settings.tls.is_none() { ". If it is running, it may need `tls`" } else { "" };
            Error::unavailable(format!("Cassandra at {hosts} cannot be reached: {error}{hint}"))
        })?;
        if let Some(wanted) = &settings.local_dc {
            let state = session.get_cluster_state();
            let known: BTreeSet<_> =
                state.get_nodes_info().iter().filter_map(|node| node.datacenter.as_ref()).collect();
            if !known.is_empty() && !known.contains(wanted) {
                return Err(settings.section.error("local_dc", format!("is not one of {known:?}")));
            }
        }
        Ok(Self { session, hosts, turns: Semaphore::new(REQUESTS_AT_ONCE), runtime })
    }

    pub async fn turn(&self) -> Turn<'_> {
        self.turns.acquire().await.ok()
    }

    pub async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        let refreshed = in_time(&self.hosts, self.session.refresh_metadata()).await?;
        refreshed
            .map_err(|error| Error::unavailable(format!("Cassandra at {}: {error}", self.hosts)))?;
        let state = self.session.get_cluster_state();
        let table = state.get_keyspace(&name.keyspace).and_then(|all| all.tables.get(&name.table));
        Ok(table.map(|table| {
            let key: Vec<_> = table.partition_key.iter().chain(&table.clustering_key).collect();
            let mut columns: Vec<Column> = Vec::new();
            for (name, column) in &table.columns {
                let role = match column.kind {
                    ColumnKind::PartitionKey => Role::PartitionKey,
                    ColumnKind::Clustering => Role::Clustering,
                    ColumnKind::Static => Role::Static,
                    _ => Role::Regular,
                };
                columns.push(Column { name: name.clone(), kind: column.typ.clone(), role });
            }
            let place =
                |name: &String| key.iter().position(|&key| key == name).unwrap_or(key.len());
            columns.sort_by_cached_key(|column| (place(&column.name), column.name.clone()));
            Table { columns }
        }))
    }

    /// A cheap way to find out whether [`table`](Self::table) has to be read again.
    pub async fn column_names(&self, name: &TableName) -> Result<BTreeSet<String>> {
        let query = "SELECT column_name FROM system_schema.columns WHERE keyspace_name = ? AND table_name = ?";
        let answer = self.session.query_unpaged(query, (&name.keyspace, &name.table)).await;
        let rows = answer.map_err(|error| self.explain(&error))?.into_rows_result()?;
        rows.rows::<(String,)>()?.map(|row| Ok(row?.0)).collect()
    }

    /// Runs a schema file. What is there already, perhaps from another worker, is no error.
    pub async fn apply(&self, schema: &Schema, keyspace: &str) -> Result<()> {
        let mut is_in_use = false;
        for (place, statement) in schema.statements() {
            // Names without a keyspace are in the table's, once that exists.
            is_in_use = is_in_use
                || in_time(&self.hosts, self.session.use_keyspace(keyspace, true)).await?.is_ok();
            let error =
                match in_time(&self.hosts, self.session.query_unpaged(statement, ())).await? {
                    Ok(_) => continue,
                    Err(error) => error,
                };
            match server_error(&error) {
                Some((DbError::AlreadyExists { .. }, _)) => {}
                Some((DbError::Invalid, why)) if InvalidRequest::AlreadyExists.matches(why) => {}
                Some((DbError::Invalid | DbError::SyntaxError | DbError::ConfigError, why)) => {
                    return Err(Error::settings(format!("{place}: Cassandra refuses this: {why}")));
                }
                _ => return Err(self.explain(&error)),
            }
        }
        Ok(())
    }

    pub async fn prepare(&self, table: &Table, settings: &Settings) -> Result<Statements> {
        let join = |columns: &[Column], separator, form: fn(String) -> String| {
            columns
                .iter()
                .map(|column| form(quote(&column.name)))
                .collect::<Vec<_>>()
                .join(separator)
        };
        let name = settings.table.quoted();
        let key = table.key();
        let row = key_condition(key);
        let (write, delete) = if table.has_counters() {
            let sums = join(&table.columns[key.len()..], ", ", |column| {
                format!("{column} = {column} + ?")
            });
            (
                format!("UPDATE {name} SET {sums} WHERE {row}"),
                format!("DELETE FROM {name} WHERE {row}"),
            )
        } else {
            let names = join(&table.columns, ", ", |column| column);
            let marks = join(&table.columns, ", ", |_| "?".to_owned());
            let ttl = settings.ttl_seconds.map(|ttl| format!(" AND TTL {ttl}")).unwrap_or_default();
            (
                format!("INSERT INTO {name} ({names}) VALUES ({marks}) USING TIMESTAMP ?{ttl}"),
                format!("DELETE FROM {name} USING TIMESTAMP ? WHERE {row}"),
            )
        };
        let mut write = self.prepare_one(&write).await?;
        let mut delete = self.prepare_one(&delete).await?;
        for statement in [&mut write, &mut delete] {
            statement.set_consistency(settings.consistency);
            statement.set_is_idempotent(!table.has_counters());
        }
        let list_removals = self.prepare_list_removals(table, &name).await?;
        Ok(Statements {
            write,
            delete,
            list_removals,
            counter_key_length: table.has_counters().then_some(key.len()),
        })
    }

    /// Cassandra refuses clustering columns in an update of static columns alone, so those have their own.
    async fn prepare_list_removals(&self, table: &Table, name: &str) -> Result<Vec<ListRemoval>> {
        let mut removals = Vec::new();
        for (role, key) in [(Role::Regular, table.key()), (Role::Static, table.partition_key())] {
            let is_list = |&index: &usize| {
                table.columns[index].role == role && table.columns[index].is_unfrozen_list()
            };
            let lists = Vec::from_iter((0..table.columns.len()).filter(is_list));
            if lists.is_empty() {
                continue;
            }
            let changes = lists
                .iter()
                .map(|&index| format!("{0} = {0} - ?", quote(&table.columns[index].name)));
            let changes = Vec::from_iter(changes).join(", ");
            let row = key_condition(key);
            let statement = self
                .prepare_one(&format!("UPDATE {name} USING TIMESTAMP ? SET {changes} WHERE {row}"))
                .await?;
            let timestamp = table.columns.len();
            let values = [timestamp].into_iter().chain(lists).chain(0..key.len()).collect();
            removals.push(ListRemoval { statement, values });
        }
        Ok(removals)
    }

    pub async fn prepare_one(&self, statement: &str) -> Result<PreparedStatement> {
        in_time(&self.hosts, self.session.prepare(statement)).await?.map_err(|error| match error {
            // A table that another worker is creating is listed a moment before it can be used.
            PrepareError::AllAttemptsFailed {
                first_attempt: RequestAttemptError::DbError(DbError::Invalid, why),
            } if InvalidRequest::TableMissing.matches(&why) => {
                Error::unavailable(format!("Cassandra at {}: {why}", self.hosts))
            }
            PrepareError::AllAttemptsFailed {
                first_attempt:
                    RequestAttemptError::DbError(DbError::Invalid | DbError::Unauthorized, why),
            } => Error::fatal(format!("Cassandra refuses `{statement}`: {why}")),
            error => Error::unavailable(format!("Cassandra at {}: {error}", self.hosts)),
        })
    }

    pub async fn write(&self, statements: &Statements, values: Bound<'_>) -> Result<()> {
        let sent = match statements.list_removals.is_empty() {
            true => self.session.execute_unpaged(&statements.write, values).await.map(drop),
            false => Box::pin(self.send_batch(statements, vec![values])).await,
        };
        self.judge(&statements.write, sent).await
    }

    async fn send_batch(
        &self,
        statements: &Statements,
        rows: Vec<Bound<'_>>,
    ) -> Result<(), ExecutionError> {
        let mut batch = Batch::new(BatchType::Unlogged);
        rows.iter().for_each(|_| batch.append_statement(statements.write.clone()));
        let mut removed = Vec::new();
        for removal in &statements.list_removals {
            for row in &rows {
                batch.append_statement(removal.statement.clone());
                removed.push(row.pick(&removal.values));
            }
        }
        batch.set_consistency(statements.write.get_consistency().unwrap_or_default());
        batch.set_is_idempotent(true);
        let mut values = rows;
        values.extend(removed.iter().map(|values| Bound(values)));
        self.session.batch(&batch, values).await.map(drop)
    }

    /// Writes rows of one partition. `None` if they must go one by one to find out whose fault it is.
    pub async fn write_together(
        &self,
        statements: &Statements,
        values: Vec<Bound<'_>>,
    ) -> Option<Result<()>> {
        let Err(error) = self.send_batch(statements, values).await else { return Some(Ok(())) };
        let is_refusal = matches!(server_error(&error), Some((DbError::Invalid, _)));
        Some(self.explain(&error)).filter(|error| error.is_unavailable() && !is_refusal).map(Err)
    }

    /// The values of the row with this key, or none if there is no such row.
    pub async fn select_row(
        &self,
        select: &PreparedStatement,
        key: &[Cell],
    ) -> Result<Vec<Option<CqlValue>>> {
        let answer = Box::pin(self.session.execute_unpaged(select, key)).await;
        let rows = answer.map_err(|error| self.explain(&error))?.into_rows_result()?;
        Ok(rows.maybe_first_row::<scylla::value::Row>()?.map(|row| row.columns).unwrap_or_default())
    }

    pub async fn delete(&self, statements: &Statements, mut row: Row) -> Result<()> {
        if statements.counter_key_length.is_none() {
            row.cells.insert(0, Cell::Set(Some(CqlValue::BigInt(row.timestamp))));
        }
        // The driver's futures are large, and each tombstone of a call would have room for one.
        let sent = Box::pin(self.session.execute_unpaged(&statements.delete, &row.cells)).await;
        self.judge(&statements.delete, sent.map(drop)).await
    }

    /// Finds out what is to blame if a statement for one row has failed.
    async fn judge(
        &self,
        statement: &PreparedStatement,
        sent: Result<(), ExecutionError>,
    ) -> Result<()> {
        let Err(error) = sent else { return Ok(()) };
        let Some((DbError::Invalid, why)) = server_error(&error) else {
            return Err(self.explain(&error));
        };
        // The same code blames a row, a dropped table, a node with an old schema, a full
        // disk, or a setting.
        Box::pin(self.prepare_one(statement.get_statement())).await?;
        Err(if InvalidRequest::NodeNotReady.matches(why) {
            Error::unavailable(format!("Cassandra refuses writes for now: {why}"))
        } else if InvalidRequest::ReadBeforeWrite.matches(why) {
            Error::fatal(format!(
                "Cassandra refuses to write a list so that a retry does not double it: {why}. Allow that, or make it frozen<list<...>>"
            ))
        } else if InvalidRequest::BadSetting.matches(why) {
            Error::fatal(format!("Cassandra refuses this sink's settings: {why}"))
        } else {
            Error::reject(format!("Cassandra refuses the row: {why}"))
        })
    }

    fn explain(&self, error: &ExecutionError) -> Error {
        match (error, server_error(error)) {
            (_, Some((DbError::Unauthorized | DbError::AuthenticationError, why))) => {
                Error::fatal(format!("Cassandra refuses this user: {why}"))
            }
            (
                ExecutionError::BadQuery(_)
                | ExecutionError::LastAttemptError(
                    RequestAttemptError::SerializationError(_)
                    | RequestAttemptError::RepreparedIdChanged { .. },
                ),
                _,
            ) => table_has_changed(error),
            _ => Error::unavailable(format!("Cassandra at {}: {error}", self.hosts)),
        }
    }
}

/// Returns whether a connection has failed because the credentials are wrong or missing.
fn is_authentication_failure(error: &NewSessionError) -> bool {
    let NewSessionError::MetadataError(MetadataError::ConnectionPoolError(pool)) = error else {
        return false;
    };
    let ConnectionPoolError::Broken { last_connection_error } = pool else { return false };
    let ConnectionError::ConnectionSetupRequestError(setup) = last_connection_error else {
        return false;
    };
    matches!(
        setup.error,
        ConnectionSetupRequestErrorKind::DbError(DbError::AuthenticationError, _)
            | ConnectionSetupRequestErrorKind::MissingAuthentication
    )
}

/// A cause of Cassandra's error code `Invalid`.
#[derive(Clone, Copy)]
enum InvalidRequest {
    /// A statement creates something that exists.
    AlreadyExists,
    TableMissing,
    /// A node's disk is full, or the node has an old schema.
    NodeNotReady,
    /// The cluster forbids operations on lists that read before they write.
    ReadBeforeWrite,
    /// The cluster refuses the sink's consistency level or TTL.
    BadSetting,
}

impl InvalidRequest {
    /// Returns whether the server's message has this cause. The protocol has one code for all of
    /// these causes, so only the text tells them apart.
    fn matches(self, message: &str) -> bool {
        let phrases: &[&str] = match self {
            Self::AlreadyExists => &["already exists"],
            Self::TableMissing => &["does not exist"],
            Self::NodeNotReady => {
                &["disk usage", "unconfigured table", "does not exist", "undefined column"]
            }
            Self::ReadBeforeWrite => &["read before write"],
            Self::BadSetting => {
                &["consistency level", "consistencylevel", "maximum supported expiration"]
            }
        };
        let message = message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }
}

fn server_error(error: &ExecutionError) -> Option<(&DbError, &str)> {
    match error {
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(kind, why)) => {
            Some((kind, why))
        }
        _ => None,
    }
}
