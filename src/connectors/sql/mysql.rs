//! The SQL sink's [`SqlConnection`] for MySQL and MariaDB. Rows that fill the same columns are
//! written by one `INSERT ... ON DUPLICATE KEY UPDATE` statement, with a placeholder for each value.
//! `SqlWriter` in the parent module groups the rows, sets the timeouts and reconnects.
//!
//! With a version column, a row never replaces a row of a higher version. The statement names no key,
//! so a conflict in any unique index updates that row.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, IoError, OptsBuilder, SslOpts, Value};
use mysql_common::proto::codec::error::PacketCodecError;
use openssl::pkcs12::Pkcs12;
use openssl::stack::Stack;

use super::row::{Cell, Column, Mapping, Row, SqlColumnKind};
use super::settings::Settings;
use super::{SqlConnection, classify_sqlstate, is_temporary_state, listed};
use crate::base::{Error, Result};
use crate::net::tls::{ClientCertificate, Tls};
use crate::net::tls_failure;

/// Sets up each connection. Without strict mode, the server would silently truncate values.
const SESSION: &str = "SET time_zone = '+00:00', autocommit = 1, sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO')";
const COLUMNS: &str = "\
    SELECT column_name, column_type, data_type, column_key = 'PRI' FROM information_schema.columns \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND COALESCE(generation_expression, '') = '' \
    ORDER BY ordinal_position";
const UNIQUE_INDEXES: &str = "\
    SELECT index_name, COALESCE(column_name, '') FROM information_schema.statistics \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND non_unique = 0 ORDER BY index_name";
/// Error codes that a row causes, although their SQLSTATE does not say so.
const BAD_ROW: [u16; 9] = [1118, 1153, 1265, 1300, 1364, 1366, 1526, 3819, 3988];
/// Error codes for a used-up quota of connections or queries. Their SQLSTATE is that of an invalid
/// statement, but they are temporary.
const OVER_QUOTA: [u16; 2] = [1203, 1226];
const FROM_TRIGGER: u16 = 1644;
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

/// Builds the upsert for `rows` rows, which all fill the columns with the indexes `filled`.
fn statement(mapping: &Mapping, filled: &[usize], rows: usize) -> String {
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
    // Values are sent as text. Without the cast, a `BIT` column would store the digits' character
    // codes.
    let placeholder = |&index: &usize| {
        if mapping.columns[index].sql_type.starts_with("bit") { "CAST(? AS UNSIGNED)" } else { "?" }
            .to_owned()
    };
    format!(
        "INSERT INTO {} ({}) VALUES {} ON DUPLICATE KEY UPDATE {}",
        Vec::from_iter(mapping.table.iter().map(|name| quote(name))).join("."),
        listed(filled.iter().copied().map(name)),
        vec![format!("({})", listed(filled.iter().map(placeholder))); rows].join(","),
        if changed.is_empty() {
            format!("{0} = {0}", name(filled[0]))
        } else {
            listed(changed.into_iter().map(change))
        },
    )
}

#[async_trait]
impl SqlConnection for Conn {
    fn is_closed(&self) -> bool {
        self.is_disconnected()
    }

    async fn columns(&mut self, table: &[String]) -> Result<Vec<Column>> {
        let rows: Vec<mysql_async::Row> =
            self.exec(COLUMNS, (table.iter().nth_back(1), table.last())).await.map_err(classify)?;
        let column = |row| {
            let (name, sql_type, plain_type, is_key): (String, String, String, bool) =
                mysql_async::from_row_opt(row).map_err(Error::fatal)?;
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
            Ok(Column { name, sql_type, kind, is_key, is_fixed: false })
        };
        rows.into_iter().map(column).collect()
    }

    async fn is_unique(&mut self, table: &[String], key: &[String]) -> Result<bool> {
        let schema_and_table = (table.iter().nth_back(1), table.last());
        let rows: Vec<mysql_async::Row> =
            self.exec(UNIQUE_INDEXES, schema_and_table).await.map_err(classify)?;
        let parts = rows.into_iter().map(mysql_async::from_row_opt);
        let parts: Vec<(String, String)> = parts.collect::<Result<_, _>>().map_err(Error::fatal)?;
        let mut indexes = parts.chunk_by(|one, other| one.0 == other.0);
        Ok(indexes.any(|index| {
            index.len() == key.len() && index.iter().all(|(_, column)| key.contains(column))
        }))
    }

    async fn upsert(&mut self, mapping: &Mapping, rows: &[&Row]) -> Result<()> {
        let value = |cell: &Cell| match cell {
            Cell::Null => Value::NULL,
            Cell::Text(text) | Cell::Json(text) => text.into(),
            Cell::Bytes(bytes) => bytes.into(),
        };
        let values =
            Vec::from_iter(rows.iter().flat_map(|row| row.cells.iter().flatten()).map(value));
        self.exec_drop(statement(mapping, &Vec::from_iter(rows[0].filled()), rows.len()), values)
            .await
            .map_err(classify)
    }
}
