//! Converts one value for a column of a SQL table, for `row`. Most values are passed on as text for the
//! server to convert. Times, bytes and integers are converted here, so that PostgreSQL and MySQL read
//! them alike, and so are the items of PostgreSQL's arrays of those types.

use std::borrow::Cow;
use std::fmt::Write;

use crate::base::{Error, Result};
use crate::connectors::changes::ColumnClass;
use crate::records::json::time::{DAY, SECOND, TimeReader};
use crate::records::json::{JsonField, JsonValue, time};

/// A column of the table, as the server describes it.
pub(super) struct Column {
    pub name: String,
    /// The type as it is written in SQL.
    pub sql_type: String,
    pub kind: SqlColumnKind,
    /// The kind of the items, if the column is an array.
    pub item_kind: Option<SqlColumnKind>,
    pub is_key: bool,
    /// Whether the column can be set only on insert, as an identity column that is `GENERATED
    /// ALWAYS`.
    pub is_fixed: bool,
    /// Whether the server computes a value if it gets none, as for a sequence or `now()`.
    pub is_generated: bool,
}

/// The groups of column types that need different conversions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SqlColumnKind {
    Text,
    Integer,
    Json,
    Binary,
    /// A timestamp that the server keeps in UTC.
    Instant,
    /// A timestamp without a zone.
    LocalTime,
    Date,
    TimeOfDay,
    Interval,
    Other,
}

/// The value for one column.
#[derive(PartialEq, Eq, Hash, Clone)]
pub(super) enum Cell {
    Null,
    Text(String),
    Json(String),
    Bytes(Vec<u8>),
}

/// A result whose error is a phrase to put after the value.
type Converted<T> = Result<T, String>;

impl Column {
    pub fn class(&self) -> ColumnClass {
        const FRACTIONS: [&str; 6] = ["numeric", "decimal", "real", "double", "float", "money"];
        let class = match self.item_kind.unwrap_or(self.kind) {
            _ if self.is_bit_string() => ColumnClass::Bytes,
            SqlColumnKind::Json => ColumnClass::Document,
            SqlColumnKind::Binary => ColumnClass::Bytes,
            SqlColumnKind::Integer => ColumnClass::Number,
            _ if FRACTIONS.iter().any(|name| self.sql_type.starts_with(name)) => {
                ColumnClass::Number
            }
            _ => ColumnClass::Other,
        };
        match self.item_kind {
            Some(_) => class.of_collection().unwrap_or(ColumnClass::Other),
            None => class,
        }
    }

    fn is_bit_string(&self) -> bool {
        self.sql_type == "bit varying"
            || self.sql_type.starts_with("bit varying(")
            || self.sql_type.starts_with("bit(")
    }

    /// Converts a value, or rejects its record. `is_change` says that the value is in Debezium's form.
    pub fn cell(
        &self,
        value: &JsonValue<'_>,
        times: TimeReader<'_>,
        is_change: bool,
    ) -> Result<Cell> {
        let cell = match self.item_kind {
            Some(kind)
                if has_converted_items(kind, is_change)
                    && matches!(value, JsonValue::Json(json) if json.0.starts_with('[')) =>
            {
                let json = value.text().unwrap_or_default();
                self.array(kind, JsonField(&json), times, is_change, 0).map(Cell::Text)
            }
            Some(_) => self.scalar(self.kind, value, times, false),
            None => self.scalar(self.kind, value, times, is_change),
        };
        cell.map_err(|why| Error::reject(format!("`{}` is {value}, which {why}", self.name)))
    }

    fn mismatch(&self) -> String {
        format!("is not a valid {}", self.sql_type)
    }

    /// Converts a value that is not an array to the `kind` of this column, or of its items.
    fn scalar(
        &self,
        kind: SqlColumnKind,
        value: &JsonValue<'_>,
        times: TimeReader<'_>,
        is_change: bool,
    ) -> Converted<Cell> {
        if value.is_null() {
            return Ok(Cell::Null);
        }
        let text = match is_change && self.item_kind.is_none() {
            true => self.debezium_text(value)?,
            false => None,
        };
        let text = match text {
            None => time_text(kind, value, times, is_change)?,
            text => text,
        };
        text.map(Cell::Text).or_else(|| plain_cell(kind, value)).ok_or_else(|| self.mismatch())
    }

    /// Returns the text of a bit string or a point, for which Debezium has forms of its own.
    fn debezium_text(&self, value: &JsonValue<'_>) -> Converted<Option<String>> {
        let json = if let JsonValue::Json(json) = value { *json } else { JsonField("null") };
        if self.sql_type == "point" && json.0.starts_with('{') {
            let coordinate = |name| json.get(name).and_then(JsonField::text);
            return Ok(coordinate("x").zip(coordinate("y")).map(|(x, y)| format!("({x},{y})")));
        }
        if !self.is_bit_string() {
            return Ok(None);
        }
        let bytes = match (value, json.0) {
            (_, "true") => vec![1],
            (_, "false") => vec![0],
            (JsonValue::Binary(bytes), _) => bytes.to_vec(),
            (_, text) if text.starts_with("\"0x") => {
                value.bytes().ok_or_else(|| self.mismatch())?
            }
            _ => return Ok(None),
        };
        let length = self.sql_type.strip_prefix("bit(").and_then(|rest| rest.strip_suffix(')'));
        let length: usize = length.and_then(|length| length.parse().ok()).ok_or(
            "is a bit string whose length Debezium does not send, so its leading zeros are unknown; \
             make the column a bytea, or leave it out",
        )?;
        // The least significant byte comes first.
        let bits = String::from_iter(bytes.iter().rev().map(|byte| format!("{byte:08b}")));
        let bits = format!("{:0>length$}", bits.trim_start_matches('0'));
        match self.kind {
            _ if bits.len() > length => Err(self.mismatch()),
            // MySQL's `BIT` takes a number.
            SqlColumnKind::Integer => {
                let number = u64::from_str_radix(&bits, 2).map_err(|_| self.mismatch())?;
                Ok(Some(number.to_string()))
            }
            _ => Ok(Some(bits)),
        }
    }

    /// Returns a JSON array as the text of a PostgreSQL array. `depth` counts the arrays around it.
    fn array(
        &self,
        kind: SqlColumnKind,
        json: JsonField<'_>,
        times: TimeReader<'_>,
        is_change: bool,
        depth: usize,
    ) -> Converted<String> {
        const MAX_DIMENSIONS: usize = 6;
        let items = json.elements().filter(|_| depth < MAX_DIMENSIONS);
        let item_text = |item: JsonField<'_>| {
            let cell = match kind {
                // Debezium sends each document as a string that holds it.
                SqlColumnKind::Json if !item.is_null() => {
                    Cell::Json(item.text().ok_or_else(|| self.mismatch())?.into_owned())
                }
                _ if item.0.starts_with('[') => {
                    return self.array(kind, item, times, is_change, depth + 1);
                }
                _ => self.scalar(kind, &JsonValue::Json(item), times, is_change)?,
            };
            let text = match cell {
                Cell::Null => return Ok("NULL".to_owned()),
                Cell::Text(text) | Cell::Json(text) => text,
                Cell::Bytes(bytes) => bytea_text(&bytes),
            };
            Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
        };
        let items = items.ok_or_else(|| self.mismatch())?.into_iter().map(item_text);
        Ok(format!("{{{}}}", items.collect::<Converted<Vec<_>>>()?.join(",")))
    }
}

/// Whether the server would misread an array of this kind in JSON.
fn has_converted_items(kind: SqlColumnKind, is_change: bool) -> bool {
    match kind {
        SqlColumnKind::Text | SqlColumnKind::Integer | SqlColumnKind::Other => false,
        SqlColumnKind::Json => is_change,
        _ => true,
    }
}

/// Returns bytes as PostgreSQL reads a `bytea` from text.
pub(super) fn bytea_text(bytes: &[u8]) -> String {
    bytes.iter().fold("\\x".to_owned(), |mut hex, byte| {
        _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Converts a value for a column of dates, times or intervals. Returns `None` if the value should be
/// passed on unchanged.
fn time_text(
    kind: SqlColumnKind,
    value: &JsonValue<'_>,
    times: TimeReader<'_>,
    is_change: bool,
) -> Converted<Option<String>> {
    use SqlColumnKind::{Date, Instant, Interval, LocalTime, TimeOfDay};
    const TIMESTAMP: &str = "%Y-%m-%d %H:%M:%S%.6f";
    let is_time = matches!(kind, Instant | LocalTime | Date | TimeOfDay | Interval);
    let Some(text) = is_time.then(|| value.text()).flatten() else { return Ok(None) };
    let is_infinite = matches!(&*text, "infinity" | "-infinity");
    // Other text is never left to the server: "now" would differ in a replay, and the meaning of
    // 06/05/2024 depends on the server's settings.
    let (nanos, pattern) = match kind {
        // The server reads a bare number as seconds.
        Interval => return Ok(times.duration(&text).map(clock_text)),
        TimeOfDay => match times.time_of_day(&text) {
            // MySQL's times may be negative or longer than a day, and PostgreSQL has 24:00:00.
            Err(_) if text.contains(':') => return Ok(None),
            Err(why) => return times.declared_duration(&text).map(clock_text).map(Some).ok_or(why),
            Ok(nanos) => (nanos, "%H:%M:%S%.6f"),
        },
        _ if is_infinite && (kind == Date || is_change) => return Ok(None),
        _ if let Some(infinity) = times.infinity(&text) => return Ok(Some(infinity.to_owned())),
        Date => (times.date(&text)? * DAY, "%Y-%m-%d"),
        // Sessions are in UTC.
        Instant => (times.instant(&text)?, TIMESTAMP),
        _ => (times.local(&text)?, TIMESTAMP),
    };
    let civil = time::civil(nanos).ok_or("is beyond the year 9999")?;
    Ok(Some(civil.strftime(pattern).to_string()))
}

/// Returns a length of time in hours, minutes and seconds, such as `-838:59:59.000000`.
fn clock_text(nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = nanos.abs() / SECOND;
    let micros = nanos.abs() % SECOND / 1_000;
    format!("{sign}{}:{:02}:{:02}.{micros:06}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Converts any other value. Returns `None` if the value does not fit the column.
fn plain_cell(kind: SqlColumnKind, value: &JsonValue<'_>) -> Option<Cell> {
    let text = || value.text().map(Cow::into_owned);
    Some(match (kind, value) {
        (SqlColumnKind::Binary, _) => Cell::Bytes(value.bytes()?),
        (SqlColumnKind::Json, JsonValue::Json(field)) => Cell::Json(field.0.to_owned()),
        // A key or a header can be any text. Unless it is valid JSON it is quoted, so that it
        // cannot break the batch's JSON.
        (SqlColumnKind::Json, _) => Cell::Json(match text()? {
            json if JsonField::parse(json.as_bytes()).is_some() => json,
            other => serde_json::Value::from(other).to_string(),
        }),
        (SqlColumnKind::Integer, JsonValue::Json(field)) if matches!(field.0, "true" | "false") => {
            Cell::Text(u8::from(field.0 == "true").to_string())
        }
        // PostgreSQL would refuse 1.0, and MySQL would round 1.5.
        (SqlColumnKind::Integer, _) => {
            let text = text()?;
            let whole = text
                .split_once('.')
                .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
                .map_or(&*text, |(whole, _)| whole);
            Cell::Text(whole.parse::<i128>().ok()?.to_string())
        }
        (SqlColumnKind::Other, JsonValue::Json(field)) if field.0.starts_with(['[', '{']) => {
            Cell::Json(field.0.to_owned())
        }
        _ => Cell::Text(text()?),
    })
}
