//! The connection to a real cluster. [`CassandraSession`] reads a table's columns, runs the schema
//! file, and executes the prepared writes and deletes for `batches`, `bolt` and `removed_fields`. It
//! classifies each failure as a rejected row, an outage or a fatal error. Only a statement for a
//! single row can reject it, and a failure of an unknown kind counts as an outage.

use std::collections::BTreeSet;
use std::time::Duration;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::metadata::ColumnKind;
use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};

use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::bound::BoundValues;
use super::cql::CqlSchema;
use super::errors::{InvalidRequest, is_authentication_failure, server_error};
use super::row::Cell;
use super::settings::Settings;
use super::statements::{Statements, table_has_changed};
use super::table::{Column, Role, Table, TableName};
use super::tls;
use crate::base::{Error, Result};
use crate::net::client_runtime::ClientRuntime;

/// The time limit for calls that have none in the driver.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The limit on writes in flight. The driver closes a connection on which twice this many requests
/// have timed out.
const REQUESTS_AT_ONCE: usize = 512;

/// Held during each write or delete, to enforce [`REQUESTS_AT_ONCE`]. The caller must take it: the
/// methods that send do not.
pub(super) type RequestPermit<'a> = Option<SemaphorePermit<'a>>;

/// A session with a Cassandra cluster.
pub(super) struct CassandraSession {
    session: Session,
    hosts: String,
    request_permits: Semaphore,
    /// The runtime that drives the connections. Requests made on it are flushed together, and wake
    /// no other thread.
    pub runtime: ClientRuntime,
}

async fn in_time<T>(hosts: &str, call: impl Future<Output = T>) -> Result<T> {
    let late = |_| {
        Error::unavailable(format!("Cassandra at {hosts} did not answer in {REQUEST_TIMEOUT:?}"))
    };
    tokio::time::timeout(REQUEST_TIMEOUT, call).await.map_err(late)
}

impl CassandraSession {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let hosts = settings.hosts.join(",");
        let tls = settings.tls.as_ref().map(tls::context).transpose()?;
        let mut builder = SessionBuilder::new().known_nodes(&settings.hosts).tls_context(tls);
        if let Some((user, password)) = &settings.credentials {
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
                return Error::fatal(format!(
                    "Cassandra at {hosts} refuses the credentials. {fix}"
                ));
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
        Ok(Self { session, hosts, request_permits: Semaphore::new(REQUESTS_AT_ONCE), runtime })
    }

    /// Waits until another write may be sent.
    pub async fn request_permit(&self) -> RequestPermit<'_> {
        self.request_permits.acquire().await.ok()
    }

    /// Reads a table's columns from the cluster. Returns `None` if the table does not exist.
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
            let position =
                |name: &String| key.iter().position(|&key| key == name).unwrap_or(key.len());
            columns.sort_by_cached_key(|column| (position(&column.name), column.name.clone()));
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

    /// Runs the statements of a schema file. Objects that exist already, perhaps created by another
    /// worker, are skipped.
    pub async fn apply(&self, schema: &CqlSchema, keyspace: &str) -> Result<()> {
        let mut is_in_use = false;
        for (location, statement) in schema.statements() {
            // Unqualified names belong to the table's keyspace, which the file itself may create
            // first.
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
                    return Err(Error::settings(format!(
                        "{location}: Cassandra refuses this: {why}"
                    )));
                }
                _ => return Err(self.explain(&error)),
            }
        }
        Ok(())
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

    pub async fn write(&self, statements: &Statements, values: BoundValues<'_>) -> Result<()> {
        let sent = match statements.list_removals.is_empty() {
            true => self.session.execute_unpaged(&statements.write, values).await.map(drop),
            false => Box::pin(self.send_batch(statements, vec![values])).await,
        };
        self.check_write(&statements.write, sent).await
    }

    async fn send_batch(
        &self,
        statements: &Statements,
        rows: Vec<BoundValues<'_>>,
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
        values.extend(removed.iter().map(|values| BoundValues(values)));
        self.session.batch(&batch, values).await.map(drop)
    }

    /// Writes rows of one partition as a batch. Returns `None` if the rows must be sent one by one,
    /// to find the row that caused a failure.
    pub async fn write_together(
        &self,
        statements: &Statements,
        values: Vec<BoundValues<'_>>,
    ) -> Option<Result<()>> {
        let Err(error) = self.send_batch(statements, values).await else { return Some(Ok(())) };
        let is_refusal = matches!(server_error(&error), Some((DbError::Invalid, _)));
        Some(self.explain(&error)).filter(|error| error.is_unavailable() && !is_refusal).map(Err)
    }

    /// Returns the selected values of the row with this key, which are empty if the row does not
    /// exist.
    pub async fn select_row(
        &self,
        select: &PreparedStatement,
        key: &[Cell],
    ) -> Result<Vec<Option<CqlValue>>> {
        let answer = Box::pin(self.session.execute_unpaged(select, key)).await;
        let rows = answer.map_err(|error| self.explain(&error))?.into_rows_result()?;
        Ok(rows.maybe_first_row::<scylla::value::Row>()?.map(|row| row.columns).unwrap_or_default())
    }

    pub async fn delete(&self, statements: &Statements, key: BoundValues<'_>) -> Result<()> {
        // Boxed, since the driver's large future would otherwise enlarge each caller's future.
        let sent = Box::pin(self.session.execute_unpaged(&statements.delete, key)).await;
        self.check_write(&statements.delete, sent.map(drop)).await
    }

    /// Removes all rows of a table. Cassandra needs all its nodes for that.
    pub async fn truncate(&self, name: &TableName) -> Result<()> {
        let statement = format!("TRUNCATE {}", name.quoted());
        let sent = Box::pin(self.session.query_unpaged(statement, ())).await;
        sent.map(drop).map_err(|error| self.explain(&error))
    }

    /// Classifies the failure of a statement for a single row.
    async fn check_write(
        &self,
        statement: &PreparedStatement,
        sent: Result<(), ExecutionError>,
    ) -> Result<()> {
        let Err(error) = sent else { return Ok(()) };
        let Some((DbError::Invalid, why)) = server_error(&error) else {
            return Err(self.explain(&error));
        };
        // `Invalid` can mean a bad row, a dropped table, a node with an old schema, a full disk, or
        // a bad setting. Preparing the statement again rules out a changed table.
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

    /// Classifies a failure as fatal or as an outage. It never rejects a row: `check_write` does
    /// that.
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
