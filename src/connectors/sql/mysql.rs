//! The SQL sink's [`SqlConnection`] for MySQL and MariaDB. Rows that fill the same columns are
//! written by one `INSERT ... ON DUPLICATE KEY UPDATE` statement, with a placeholder for each value.
//! `SqlWriter` in the parent module groups the rows, sets the timeouts and reconnects.
//!
//! With a version column, a row never replaces a row of a higher version. The statement names no key,
//! so a conflict in any unique index updates that row. A change stream's row is rejected then, since
//! it would overwrite the row of another key.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, IoError, OptsBuilder, SslOpts, Value};
use mysql_common::proto::codec::error::PacketCodecError;
use openssl::pkcs12::Pkcs12;
use openssl::stack::Stack;

use super::cell::{Cell, Column, SqlColumnKind};
use super::constraints::{Constraint, ConstraintKind};
use super::row::{Mapping, Row};
use super::settings::Settings;
use super::{SqlConnection, classify_sqlstate, is_temporary_state, listed};
use crate::base::{Error, Result};
use crate::net::tls::{ClientCertificate, Tls};
use crate::net::tls_failure;

/// Sets up each connection. Without strict mode, the server would silently truncate values.
const SESSION: &str = "SET time_zone = '+00:00', autocommit = 1, sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO')";
const COLUMNS: &str = "\
    SELECT column_name, column_type, data_type, column_key = 'PRI', \
        extra <> '' OR COALESCE(column_default, '') LIKE '%()' FROM information_schema.columns \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND COALESCE(generation_expression, '') = '' \
    ORDER BY ordinal_position";
const UNIQUE_INDEXES: &str = "\
    SELECT index_name, COALESCE(column_name, '') FROM information_schema.statistics \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND non_unique = 0 ORDER BY index_name";
const FOREIGN_KEYS: &str = "\
    SELECT DISTINCT table_schema, table_name, constraint_name FROM information_schema.key_column_usage \
    WHERE referenced_table_name IS NOT NULL AND (table_schema = COALESCE(?, DATABASE()) AND table_name = ? \
        OR referenced_table_schema = COALESCE(?, DATABASE()) AND referenced_table_name = ?) ORDER BY 3";
/// Error codes that a row causes, although their SQLSTATE does not say so.
const BAD_ROW: [u16; 9] = [1118, 1153, 1265, 1300, 1364, 1366, 1526, 3819, 3988];
/// Error codes for a used-up quota of connections or queries. Their SQLSTATE is that of an invalid
/// statement, but they are temporary.
const OVER_QUOTA: [u16; 2] = [1203, 1226];
const FROM_TRIGGER: u16 = 1644;
const CANNOT_BE_NULL: u16 = 1048;
const NEEDS_TLS: u16 = 3159;

pub(super) async fn connect(settings: &Settings) -> Result<Box<dyn SqlConnection>> {
    let options = OptsBuilder::default()
        .ip_or_hostname(&settings.host)
        .tcp_port(settings.port)
        .prefer_socket(false)
        .db_name(Some(&settings.database))
        .user(Some(&settings.username))
        .pass(settings.password.as_ref())
        .ssl_opts(settings.tls.as_ref().map(tls_options).transpose()?)
        .init(vec![SESSION]);
    Ok(Box::new(Conn::new(options).await.map_err(classify)?))
}

fn tls_options(tls: &Tls) -> Result<SslOpts> {
    let mut options = SslOpts::default().with_danger_skip_domain_validation(!tls.checks_address);
    if let Some(authorities) = tls.authorities()? {
        let pems = authorities.iter().map(|authority| authority.to_pem().map(Into::into));
        options = options
            .with_root_certs(pems.collect::<Result<_, _>>()?)
            .with_disable_built_in_roots(true);
    }
    if let Some(ClientCertificate { mut chain, key }) = tls.identity()? {
        let leaf = chain.remove(0);
        let mut intermediates = Stack::new()?;
        chain.into_iter().try_for_each(|intermediate| intermediates.push(intermediate))?;
        let archive =
            Pkcs12::builder().cert(&leaf).pkey(&key).ca(intermediates).build2("")?.to_der()?;
        options = options.with_client_identity(Some(ClientIdentity::new(archive.into())));
    }
    Ok(options)
}

fn classify(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error)
            if BAD_ROW.contains(&error.code)
                || error.code == FROM_TRIGGER && !is_temporary_state(&error.state) =>
        {
            Error::reject(error.message)
        }
        mysql_async::Error::Server(error) if OVER_QUOTA.contains(&error.code) => {
            Error::unavailable(error.message)
        }
        mysql_async::Error::Server(error) if error.code == NEEDS_TLS => {
            classify_sqlstate("28", error.message)
        }
        mysql_async::Error::Server(error) => classify_sqlstate(&error.state, error.message),
        mysql_async::Error::Io(IoError::Io(error)) if is_packet_too_large(&error) => {
            Error::reject("the row is over the server's max_allowed_packet")
        }
        error @ mysql_async::Error::Driver(mysql_async::DriverError::NoClientSslFlagFromServer) => {
            Error::fatal(format!("{error}; check `sql.tls`"))
        }
        error => tls_failure::explain("sql", &error.to_string()),
    }
}

/// Whether the driver has refused to send a statement, because the server would not take its size.
fn is_packet_too_large(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(PacketCodecError::PacketTooLarge))
}

fn quote(name: &str) -> String {
    super::quote(name, "`")
}

fn table_name(table: &[String]) -> String {
    Vec::from_iter(table.iter().map(|name| quote(name))).join(".")
}

/// Returns the placeholder for a column's value. Values are sent as text. Without the cast, a `BIT`
/// column would store the digits' character codes.
fn placeholder(column: &Column) -> &'static str {
    if column.sql_type.starts_with("bit") { "CAST(? AS UNSIGNED)" } else { "?" }
}

fn value(cell: &Cell) -> Value {
    match cell {
        Cell::Null => Value::NULL,
        Cell::Text(text) | Cell::Json(text) => text.into(),
        Cell::Bytes(bytes) => bytes.into(),
    }
}

/// Returns the placeholder for a value to compare a column with. MySQL may compare a number with text
/// in floating point, where large keys that differ are equal.
fn operand(column: &Column) -> String {
    match column.sql_type.split(' ').next() {
        Some(decimal) if decimal.starts_with("decimal") => format!("CAST(? AS {decimal})"),
        _ if column.kind == SqlColumnKind::Integer => "CAST(? AS DECIMAL(65))".to_owned(),
        _ => "?".to_owned(),
    }
}

/// Returns the condition for one row, which binds the values of [`Row::key`].
fn key_condition(mapping: &Mapping) -> String {
    let key = mapping.columns.iter().filter(|column| column.is_key);
    let is_equal = |column: &Column| format!("{} = {}", quote(&column.name), operand(column));
    Vec::from_iter(key.map(is_equal)).join(" AND ")
}

/// Builds the update of one row, with its values. Returns `None` if the row has only its key.
fn update_statement(mapping: &Mapping, row: &Row) -> Option<(String, Vec<Value>)> {
    let cells = mapping.columns.iter().zip(&row.cells).filter(|(column, _)| !column.is_key);
    let (assignments, mut values): (Vec<_>, Vec<_>) = cells
        .filter_map(|(column, cell)| {
            let assignment = format!("{} = {}", quote(&column.name), placeholder(column));
            Some((assignment, value(cell.as_ref()?)))
        })
        .unzip();
    if assignments.is_empty() {
        return None;
    }
    let mut statement = format!(
        "UPDATE {} SET {} WHERE {}",
        table_name(&mapping.table),
        listed(assignments),
        key_condition(mapping)
    );
    values.extend(row.key.iter().map(value));
    if let Some(index) = mapping.version {
        let column = &mapping.columns[index];
        statement += &format!(" AND ({} > {}) IS NOT TRUE", quote(&column.name), operand(column));
        values.extend(row.cells[index].iter().map(value));
    }
    Some((statement, values))
}

/// Builds the upsert for rows that all fill the same columns.
fn statement(mapping: &Mapping, rows: &[&Row]) -> String {
    let filled = Vec::from_iter(rows[0].filled());
    let name = |index: usize| quote(&mapping.columns[index].name);
    // Each assignment sees the results of the earlier ones, so the version column is assigned last.
    let mut changed =
        Vec::from_iter(filled.iter().copied().filter(|&index| !mapping.columns[index].is_key));
    changed.sort_by_key(|&index| mapping.version == Some(index));
    let change = |index| match mapping.version.map(name) {
        Some(version) => {
            format!("{0} = IF({version} > VALUES({version}), {0}, VALUES({0}))", name(index))
        }
        None => format!("{0} = VALUES({0})", name(index)),
    };
    // If the conflict is with the row of another key, this assignment fails with `CANNOT_BE_NULL`.
    let keep_key = |index| format!("{0} = IF({0} = VALUES({0}), VALUES({0}), NULL)", name(index));
    let key = filled.iter().copied().filter(|&index| mapping.columns[index].is_key);
    let guards = key.filter(|_| rows[0].is_change).map(keep_key);
    let mut changes = Vec::from_iter(guards.chain(changed.into_iter().map(change)));
    if changes.is_empty() {
        changes.push(format!("{0} = {0}", name(filled[0])));
    }
    let placeholders = filled.iter().map(|&index| placeholder(&mapping.columns[index]).to_owned());
    format!(
        "INSERT INTO {} ({}) VALUES {} ON DUPLICATE KEY UPDATE {}",
        table_name(&mapping.table),
        listed(filled.iter().copied().map(name)),
        vec![format!("({})", listed(placeholders)); rows.len()].join(","),
        listed(changes),
    )
}

/// Whether an upsert of changes has failed at a key column, which no row leaves null.
fn is_conflict_with_other_key(error: &mysql_async::Error, mapping: &Mapping) -> bool {
    let mysql_async::Error::Server(error) = error else { return false };
    // Only the text of the error names the column.
    let is_named = |column: &Column| error.message.contains(&format!("'{}'", column.name));
    error.code == CANNOT_BE_NULL
        && mapping.columns.iter().any(|column| column.is_key && is_named(column))
}

/// Returns the parameters by which the catalog's queries find a table. The schema is `None` if the
/// table's name does not give one.
fn schema_and_name(table: &[String]) -> (Option<&String>, Option<&String>) {
    (table.iter().nth_back(1), table.last())
}

/// Returns the name and the columns of each unique index. An expression has an empty name.
async fn unique_indexes(
    connection: &mut Conn,
    table: &[String],
) -> Result<Vec<(String, Vec<String>)>> {
    let rows: Vec<mysql_async::Row> =
        connection.exec(UNIQUE_INDEXES, schema_and_name(table)).await.map_err(classify)?;
    let parts = rows.into_iter().map(mysql_async::from_row_opt);
    let parts: Vec<(String, String)> = parts.collect::<Result<_, _>>().map_err(Error::fatal)?;
    let index = |parts: &[(String, String)]| {
        (parts[0].0.clone(), parts.iter().map(|(_, column)| column.clone()).collect())
    };
    Ok(parts.chunk_by(|one, other| one.0 == other.0).map(index).collect())
}

#[async_trait]
impl SqlConnection for Conn {
    fn is_closed(&self) -> bool {
        self.is_disconnected()
    }

    async fn columns(&mut self, table: &[String]) -> Result<Vec<Column>> {
        let rows: Vec<mysql_async::Row> =
            self.exec(COLUMNS, schema_and_name(table)).await.map_err(classify)?;
        let column = |row| {
            let (name, sql_type, plain_type, is_key, is_generated): (
                String,
                String,
                String,
                bool,
                bool,
            ) = mysql_async::from_row_opt(row).map_err(Error::fatal)?;
            let kind = match &*plain_type {
                "json" => SqlColumnKind::Json,
                "timestamp" => SqlColumnKind::Instant,
                "datetime" => SqlColumnKind::LocalTime,
                "date" => SqlColumnKind::Date,
                "time" => SqlColumnKind::TimeOfDay,
                "bit" | "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
                    SqlColumnKind::Integer
                }
                other if other.ends_with("blob") || other.ends_with("binary") => {
                    SqlColumnKind::Binary
                }
                _ => SqlColumnKind::Text,
            };
            Ok(Column {
                name,
                sql_type,
                kind,
                item_kind: None,
                is_key,
                is_fixed: false,
                is_generated,
            })
        };
        rows.into_iter().map(column).collect()
    }

    async fn is_unique(&mut self, table: &[String], key: &[String]) -> Result<bool> {
        Ok(unique_indexes(self, table).await?.iter().any(|(_, columns)| {
            columns.len() == key.len() && columns.iter().all(|column| key.contains(column))
        }))
    }

    async fn constraints(&mut self, table: &[String]) -> Result<Vec<Constraint>> {
        let (schema, name) = schema_and_name(table);
        let rows: Vec<mysql_async::Row> =
            self.exec(FOREIGN_KEYS, (schema, name, schema, name)).await.map_err(classify)?;
        let mut constraints = Vec::new();
        for row in rows {
            let (schema, owner, name): (String, String, String) =
                mysql_async::from_row_opt(row).map_err(Error::fatal)?;
            let owner = table_name(&[schema, owner]);
            let drop_statement = format!("ALTER TABLE {owner} DROP FOREIGN KEY {}", quote(&name));
            constraints.push(Constraint { name, kind: ConstraintKind::ForeignKey, drop_statement });
        }
        for (name, columns) in unique_indexes(self, table).await? {
            let drop_statement =
                format!("ALTER TABLE {} DROP INDEX {}", table_name(table), quote(&name));
            let kind = ConstraintKind::Unique(columns);
            constraints.push(Constraint { name, kind, drop_statement });
        }
        Ok(constraints)
    }

    async fn upsert(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()> {
        let values =
            Vec::from_iter(rows.iter().flat_map(|row| row.cells.iter().flatten()).map(value));
        match self.exec_drop(statement(mapping, rows), values).await {
            Err(error) if is_conflict_with_other_key(&error, mapping) => {
                Err(Error::reject("a row with another key has the same value in a unique index"))
            }
            written => written.map_err(classify),
        }
    }

    async fn update(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<bool> {
        let table = table_name(&mapping.table);
        let select = format!("SELECT 1 FROM {table} WHERE {} FOR UPDATE", key_condition(mapping));
        for row in rows {
            if let Some((statement, values)) = update_statement(mapping, row) {
                self.exec_drop(statement, values).await.map_err(classify)?;
                if self.affected_rows() > 0 {
                    continue;
                }
            }
            // A row that has all the values already does not count as affected.
            let key = Vec::from_iter(row.key.iter().map(value));
            let found: Option<mysql_async::Row> =
                self.exec_first(&select, key).await.map_err(classify)?;
            if found.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn delete(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()> {
        let any_key = vec![format!("({})", key_condition(mapping)); rows.len()].join(" OR ");
        let statement = format!("DELETE FROM {} WHERE {any_key}", table_name(&mapping.table));
        let keys = Vec::from_iter(rows.iter().flat_map(|row| &row.key).map(value));
        self.exec_drop(statement, keys).await.map_err(classify)
    }

    /// `TRUNCATE` would commit the transaction.
    async fn delete_all(&mut self, table: &[String]) -> Result<()> {
        self.query_drop(format!("DELETE FROM {}", table_name(table))).await.map_err(classify)
    }

    async fn run(&mut self, statement: &'static str) -> Result<()> {
        self.query_drop(statement).await.map_err(classify)
    }
}
