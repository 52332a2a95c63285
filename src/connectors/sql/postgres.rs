//! The SQL sink's [`SqlConnection`] for PostgreSQL. Rows that fill the same columns are sent as one
//! JSON array, which the server converts to the columns' types with `json_to_recordset`, in an
//! `INSERT ... ON CONFLICT` statement. `SqlWriter` in the parent module groups the rows, sets the
//! timeouts and reconnects.
//!
//! PostgreSQL cannot update a row twice in one statement, so the statement keeps one row for each
//! key: that with the highest version, and then the last. A stored row with a higher version is not
//! replaced. A change stream's updates and deletes take their rows from such an array too.

use async_trait::async_trait;
use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, NoTls};

use super::cell::{Cell, Column, SqlColumnKind, bytea_text};
use super::constraints::{Constraint, ConstraintKind};
use super::row::{Mapping, Row};
use super::settings::Settings;
use super::{SqlConnection, classify_sqlstate, is_temporary_state, listed};
use crate::base::{Error, Result};
use crate::net::tls_failure;

const COLUMNS: &str = "\
    SELECT attname::text, format_type(atttypid, atttypmod), \
        format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL), \
        EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)), \
        attidentity = 'a', \
        attidentity <> '' OR EXISTS (SELECT FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum \
            AND pg_get_expr(adbin, adrelid) ~ '^[^'']*[(]|^CURRENT_|^LOCALTIME') \
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = '' \
    ORDER BY attnum";
/// Selects the name of each constraint, the statement that drops it, and for an index its columns.
const CONSTRAINTS: &str = "\
    SELECT conname::text, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), NULL::text[] \
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND to_regclass($1) IN (conrelid, confrelid) \
    UNION ALL \
    SELECT relname::text, \
        coalesce( \
            (SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) \
                FROM pg_constraint WHERE conindid = indexrelid AND contype IN ('p', 'u', 'x')), \
            format('DROP INDEX %s', indexrelid::regclass)), \
        ARRAY(SELECT attname::text FROM pg_attribute \
            WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])) \
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid \
    WHERE indrelid = to_regclass($1) AND (indisunique OR indisexclusion) \
    ORDER BY 1";

/// A client, and the task that drives its connection. Dropping this ends the task.
struct Postgres {
    client: Client,
    _connection: JoinSet<()>,
}

pub(super) async fn connect(settings: &Settings) -> Result<Box<dyn SqlConnection>> {
    let mut config = Config::new();
    let mut task = JoinSet::new();
    config
        .host(&settings.host)
        .port(settings.port)
        .dbname(&settings.database)
        .user(&settings.username)
        .application_name("rainband");
    if let Some(password) = &settings.password {
        config.password(password);
    }
    let client = if let Some(tls) = &settings.tls {
        let mut connector = MakeTlsConnector::new(tls.connector()?.build());
        let checks_address = tls.checks_address;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_address);
            Ok(())
        });
        let (client, connection) =
            config.ssl_mode(SslMode::Require).connect(connector).await.map_err(classify)?;
        task.spawn(async { drop(connection.await) });
        client
    } else {
        let (client, connection) = config.connect(NoTls).await.map_err(classify)?;
        task.spawn(async { drop(connection.await) });
        client
    };
    client.batch_execute("SET TIME ZONE 'UTC'").await.map_err(classify)?;
    Ok(Box::new(Postgres { client, _connection: task }))
}

fn classify(error: tokio_postgres::Error) -> Error {
    if let Some(error) = error.as_db_error() {
        return classify_sqlstate(error.code().code(), error.message().to_owned());
    }
    // tokio-postgres keeps the kinds of its own errors private, so only their text tells them apart.
    match Error::from(error).to_string() {
        text if text.contains("password missing") => classify_sqlstate("28", text),
        text if text.contains("does not support TLS") => {
            Error::fatal(format!("{text}; check `sql.tls`"))
        }
        text => tls_failure::explain("sql", &text),
    }
}

/// Whether a row may have caused the error, although the SQLSTATE's class does not say so.
fn may_blame_a_row(error: &DbError) -> bool {
    match (error.code().code(), error.routine()) {
        // Types such as `tsvector` report a bad value with these codes.
        ("42601" | "XX000", _) => true,
        // A violation of row-level security has the same code as a missing privilege.
        ("42501", Some("ExecWithCheckOptions")) => true,
        (state, Some("exec_stmt_raise")) => !is_temporary_state(state),
        _ => false,
    }
}

fn kind_of(plain_type: &str) -> SqlColumnKind {
    match plain_type {
        "text" | "character varying" | "character" => SqlColumnKind::Text,
        "smallint" | "integer" | "bigint" => SqlColumnKind::Integer,
        "json" | "jsonb" => SqlColumnKind::Json,
        "bytea" => SqlColumnKind::Binary,
        "timestamp with time zone" => SqlColumnKind::Instant,
        "timestamp without time zone" => SqlColumnKind::LocalTime,
        "date" => SqlColumnKind::Date,
        "time without time zone" => SqlColumnKind::TimeOfDay,
        "interval" => SqlColumnKind::Interval,
        _ => SqlColumnKind::Other,
    }
}

fn quote(name: &str) -> String {
    super::quote(name, "\"")
}

fn table_name(table: &[String]) -> String {
    Vec::from_iter(table.iter().map(|name| quote(name))).join(".")
}

/// The parts of the statements for rows that fill the same columns. In the JSON, columns are named by
/// index (`c0`, `c1`), so that no column name can clash with `ordinality`.
struct Statement<'a> {
    mapping: &'a Mapping,
    /// The indexes of the filled columns.
    filled: Vec<usize>,
    key: Vec<usize>,
    /// The filled columns that an update sets.
    changed: Vec<usize>,
}

fn each(indexes: &[usize], write: impl Fn(usize) -> String) -> String {
    listed(indexes.iter().copied().map(write))
}

impl<'a> Statement<'a> {
    fn new(mapping: &'a Mapping, row: &Row) -> Self {
        let filled = Vec::from_iter(row.filled());
        let (key, mut changed): (Vec<usize>, Vec<usize>) =
            filled.iter().partition(|&&index| mapping.columns[index].is_key);
        changed.retain(|&index| !mapping.columns[index].is_fixed);
        Self { mapping, filled, key, changed }
    }

    fn name(&self, index: usize) -> String {
        quote(&self.mapping.columns[index].name)
    }

    /// Returns a query for the rows of the parameter, with one row for each key.
    fn given_rows(&self) -> String {
        // A document is passed as text, since the document `null` would otherwise become `NULL`.
        let is_document = |index: usize| self.mapping.columns[index].kind == SqlColumnKind::Json;
        let sql_type = |index: usize| &self.mapping.columns[index].sql_type;
        let value = |index| match is_document(index) {
            true => format!("c{index}::{}", sql_type(index)),
            false => format!("c{index}"),
        };
        let declaration = |index| match is_document(index) {
            true => format!("c{index} text"),
            false => format!("c{index} {}", sql_type(index)),
        };
        let version = self.mapping.version.filter(|index| self.filled.contains(index));
        format!(
            "SELECT DISTINCT ON ({keys}) {} \
             FROM ROWS FROM (json_to_recordset($1::json) AS ({})) WITH ORDINALITY \
             ORDER BY {keys}, {}ordinality DESC",
            each(&self.filled, value),
            each(&self.filled, declaration),
            version.map(|index| format!("c{index} DESC, ")).unwrap_or_default(),
            keys = each(&self.key, value),
        )
    }

    /// Returns the condition that the row `stored` has the key of the row `given`.
    fn has_given_key(&self) -> String {
        let is_equal = |&index: &usize| format!("stored.{} = given.c{index}", self.name(index));
        Vec::from_iter(self.key.iter().map(is_equal)).join(" AND ")
    }

    fn upsert(&self) -> String {
        let change = match self.mapping.version.map(|index| self.name(index)) {
            _ if self.changed.is_empty() => "NOTHING".to_owned(),
            version => format!(
                "UPDATE SET {}{}",
                each(&self.changed, |index| format!("{0} = excluded.{0}", self.name(index))),
                version
                    .map(|name| format!(" WHERE (stored.{name} > excluded.{name}) IS NOT TRUE"))
                    .unwrap_or_default()
            ),
        };
        format!(
            "INSERT INTO {} AS stored ({}) OVERRIDING SYSTEM VALUE {} ON CONFLICT ({}) DO {change}",
            table_name(&self.mapping.table),
            each(&self.filled, |index| self.name(index)),
            self.given_rows(),
            each(&self.key, |index| self.name(index)),
        )
    }

    /// Returns an update whose result has a row for each key that the table lacks.
    fn update(&self) -> String {
        let table = table_name(&self.mapping.table);
        let has_key = self.has_given_key();
        let is_not_older =
            |index| format!(" AND (stored.{} > given.c{index}) IS NOT TRUE", self.name(index));
        let given = format!("({}) AS given", self.given_rows());
        let missing = format!(
            "SELECT 1 FROM {given} WHERE NOT EXISTS (SELECT FROM {table} AS stored WHERE {has_key})"
        );
        if self.changed.is_empty() {
            return missing;
        }
        format!(
            "WITH rainband_update AS (UPDATE {table} AS stored SET {} FROM {given} WHERE {has_key}{}) {missing}",
            each(&self.changed, |index| format!("{} = given.c{index}", self.name(index))),
            self.mapping.version.map(is_not_older).unwrap_or_default(),
        )
    }

    fn delete(&self) -> String {
        format!(
            "DELETE FROM {} AS stored USING ({}) AS given WHERE {}",
            table_name(&self.mapping.table),
            self.given_rows(),
            self.has_given_key()
        )
    }
}

/// Returns a row as a JSON object for [`Statement::given_rows`].
fn json(row: &Row) -> String {
    let member = |(index, cell): (usize, &Option<Cell>)| {
        let value = match cell.as_ref()? {
            Cell::Null => return None,
            Cell::Json(json) if row.mapping.columns[index].kind != SqlColumnKind::Json => {
                json.clone()
            }
            Cell::Text(text) | Cell::Json(text) => serde_json::Value::from(&**text).to_string(),
            Cell::Bytes(bytes) => serde_json::Value::from(bytea_text(bytes)).to_string(),
        };
        Some(format!("\"c{index}\":{value}"))
    };
    format!("{{{}}}", listed(row.cells.iter().enumerate().filter_map(member)))
}

impl Postgres {
    /// Runs a statement with `rows` as its parameter, and returns the number of rows in its result.
    async fn run_with(&self, statement: String, rows: &[&Row]) -> Result<usize> {
        let batch = format!("[{}]", listed(rows.iter().map(|row| json(row))));
        let run =
            async |batch: &str| self.client.query_typed(&statement, &[(&batch, Type::TEXT)]).await;
        let error = match run(&batch).await {
            Ok(result) => return Ok(result.len()),
            Err(error) => error,
        };
        // If the statement succeeds with no rows, a row caused the error. A transaction that has
        // failed runs no statement until it is ended.
        if let Some(cause) = error.as_db_error().filter(|cause| may_blame_a_row(cause))
            && self.client.batch_execute("ROLLBACK").await.is_ok()
            && run("[]").await.is_ok()
        {
            return Err(Error::reject(cause.message()));
        }
        Err(classify(error))
    }
}

#[async_trait]
impl SqlConnection for Postgres {
    fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    async fn columns(&mut self, table: &[String]) -> Result<Vec<Column>> {
        let rows = self
            .client
            .query_typed(COLUMNS, &[(&table_name(table), Type::TEXT)])
            .await
            .map_err(classify)?;
        let column = |row: &tokio_postgres::Row| {
            let plain_type: &str = row.try_get(2)?;
            Ok(Column {
                name: row.try_get(0)?,
                sql_type: row.try_get(1)?,
                kind: kind_of(plain_type),
                item_kind: plain_type.strip_suffix("[]").map(kind_of),
                is_key: row.try_get(3)?,
                is_fixed: row.try_get(4)?,
                is_generated: row.try_get(5)?,
            })
        };
        rows.iter().map(column).collect::<Result<_, _>>().map_err(classify)
    }

    async fn constraints(&mut self, table: &[String]) -> Result<Vec<Constraint>> {
        let rows = self.client.query_typed(CONSTRAINTS, &[(&table_name(table), Type::TEXT)]).await;
        let constraint = |row: &tokio_postgres::Row| {
            let columns: Option<Vec<String>> = row.try_get(2)?;
            let kind = columns.map_or(ConstraintKind::ForeignKey, ConstraintKind::Unique);
            Ok(Constraint { name: row.try_get(0)?, kind, drop_statement: row.try_get(1)? })
        };
        rows.map_err(classify)?.iter().map(constraint).collect::<Result<_, _>>().map_err(classify)
    }

    async fn is_unique(&mut self, table: &[String], key: &[String]) -> Result<bool> {
        let table = table_name(table);
        let key = listed(key.iter().map(|name| quote(name)));
        let plan =
            format!("EXPLAIN INSERT INTO {table} DEFAULT VALUES ON CONFLICT ({key}) DO NOTHING");
        match self.client.batch_execute(&plan).await {
            Err(error) if error.code() == Some(&SqlState::INVALID_COLUMN_REFERENCE) => Ok(false),
            planned => planned.map(|()| true).map_err(classify),
        }
    }

    async fn upsert(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()> {
        self.run_with(Statement::new(mapping, rows[0]).upsert(), rows).await.map(drop)
    }

    async fn update(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<bool> {
        let missing = self.run_with(Statement::new(mapping, rows[0]).update(), rows).await?;
        Ok(missing == 0)
    }

    async fn delete(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()> {
        self.run_with(Statement::new(mapping, rows[0]).delete(), rows).await.map(drop)
    }

    async fn delete_all(&mut self, table: &[String]) -> Result<()> {
        let statement = format!("DELETE FROM {}", table_name(table));
        self.client.batch_execute(&statement).await.map_err(classify)
    }

    async fn run(&mut self, statement: &'static str) -> Result<()> {
        self.client.batch_execute(statement).await.map_err(classify)
    }
}
