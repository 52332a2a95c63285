//! What a change event says besides its row: the operation, the place in the source's log, and the
//! key. `avro_rows` and `json_rows` both read these as JSON, and both finish with [`Event::change`].

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use crate::base::{Error, Result};
use crate::records::change::{CHANGE_FIELDS, Change, KeyField, Operation};
use crate::records::decoder::Payload;
use crate::records::fields::is_connect_struct;
use crate::records::json::names::is_same_name;
use crate::records::json::{JsonField, JsonMember};

/// The members of `source` that make up a position, each with the width to which a number is padded.
/// The first list whose first member an event has is used.
const POSITIONS: [&[(&str, usize)]; 4] = [
    // MySQL and MariaDB.
    &[("file", 0), ("pos", 12), ("row", 6)],
    // SQL Server and Db2.
    &[("commit_lsn", 0), ("change_lsn", 0), ("event_serial_no", 6)],
    // Oracle.
    &[("scn", 20), ("rs_id", 0), ("ssn", 6)],
    // PostgreSQL.
    &[("lsn", 20)],
];

/// What the message around an event says about it.
pub(super) struct MessageFacts<'a> {
    topic: &'a str,
    key_bytes: Option<&'a [u8]>,
    /// The key as JSON or as other text. `None` if it is absent or cannot be decoded.
    key_text: Option<&'a str>,
    /// The key's columns. Empty if the key is absent, or is not an object.
    key: Vec<JsonMember<'a>>,
}

impl<'a> MessageFacts<'a> {
    pub fn new(value: &Payload<'a>, key_json: Option<&'a str>) -> Self {
        let key = key_json.and_then(|json| JsonField(json).members()).unwrap_or_default();
        Self { topic: value.topic, key_bytes: value.headers.message_key(), key_text: key_json, key }
    }

    pub fn key(&self) -> &[JsonMember<'a>] {
        &self.key
    }

    /// Returns the JSON of the key, if that is a single value.
    fn bare_key(&self) -> Option<String> {
        let text = self.key_text.filter(|text| self.key.is_empty() && !is_connect_struct(text))?;
        Some(match JsonField::parse(text.as_bytes()) {
            Some(json) => json.0.to_owned(),
            None => serde_json::Value::from(text).to_string(),
        })
    }

    /// Returns the key's value for a column, if the column is part of the key.
    pub fn key_value(&self, column: &str) -> Option<JsonField<'a>> {
        find(&self.key, column)
    }
}

fn find<'a>(members: &[JsonMember<'a>], name: &str) -> Option<JsonField<'a>> {
    members.iter().rfind(|(own, _)| own == name).map(|(_, value)| *value)
}

/// Whether the top-level fields are those of a message that Debezium sends besides changes to rows: a
/// heartbeat, a transaction's boundary, a change of a schema, or a logical decoding message.
pub(super) fn is_not_about_a_row(names: &[&str]) -> bool {
    let has_all = |wanted: &[&str]| wanted.iter().all(|name| names.contains(name));
    names == ["ts_ms"]
        || has_all(&["status", "id", "event_count", "data_collections"])
        || has_all(&["source", "databaseName", "ddl"])
        || has_all(&["source", "tableChanges"])
        || (has_all(&["source", "op", "message"]) && !names.contains(&"after"))
}

pub(super) fn not_an_event() -> Error {
    Error::reject(
        "the value is not a change event of Debezium, which has `op` and `before` or `after`; if the \
         connector unwraps its events with ExtractNewRecordState, remove that transform or \
         `parse.envelope = \"debezium\"`",
    )
}

pub(super) fn document_error() -> Error {
    Error::reject(
        "the event has a document in a string, as from MongoDB, and `parse.envelope = \"debezium\"` \
         reads only the rows of relational databases; unwrap it in the connector with \
         ExtractNewDocumentState, and remove the setting",
    )
}

/// Fails if a column has the name of a field that the record gets besides its columns.
pub(super) fn check_column_name(name: &str) -> Result<()> {
    if name.starts_with('_') && CHANGE_FIELDS.iter().any(|field| is_same_name(field, name)) {
        return Err(Error::reject(format!(
            "the source table has the column `{name}`, and every change gets a field of that name; \
             leave the column out with the connector's `column.exclude.list`"
        )));
    }
    Ok(())
}

/// One change event, without its row.
pub(super) struct Event<'a> {
    pub operation: Operation,
    source: Vec<JsonMember<'a>>,
    /// The place in the source's log, as text that sorts in the order of the log.
    pub position: Option<String>,
}

impl<'a> Event<'a> {
    /// Reads the members `op` and `source`.
    pub fn new(op: &str, source: Option<JsonField<'a>>) -> Result<Self> {
        let operation = Operation::ALL.into_iter().find(|operation| operation.letter() == op);
        let operation = operation
            .ok_or_else(|| Error::reject("the event's `op` is not one of r, c, u, d and t"))?;
        let source = source.and_then(JsonField::members).unwrap_or_default();
        let mut event = Self { operation, source, position: None };
        event.position = event.read_position();
        Ok(event)
    }

    /// Returns the text of a member of `source`. Protobuf has an empty string in place of null.
    fn source_text(&self, name: &str) -> Option<Cow<'a, str>> {
        let value = find(&self.source, name).filter(|value| !value.is_null())?;
        value.text().filter(|text| !text.is_empty())
    }

    fn read_position(&self) -> Option<String> {
        let parts = POSITIONS.iter().find(|parts| self.source_text(parts[0].0).is_some())?;
        let mut position = String::new();
        for &(name, width) in *parts {
            let Some(text) = self.source_text(name) else { continue };
            let separator = if position.is_empty() { "" } else { ":" };
            write!(position, "{separator}{text:0>width$}").ok()?;
        }
        Some(position)
    }

    /// Returns when the source made the change, in milliseconds since the epoch.
    pub fn time_ms(&self) -> Option<i64> {
        self.source_text("ts_ms")?.parse().ok()
    }

    /// Whether the event is a delete whose `before` may have made-up values outside the key.
    /// PostgreSQL sends only the key unless the table has `REPLICA IDENTITY FULL`, and Debezium then
    /// fills the other columns with their defaults or with zeros.
    pub fn may_have_fillers(&self) -> bool {
        self.operation == Operation::Delete
            && self.source_text("connector").is_some_and(|name| name == "postgresql")
    }

    /// Returns the error for an event that lacks the image that its operation needs.
    pub fn missing_row_error(&self) -> Error {
        Error::reject(match self.operation {
            Operation::Delete => "the delete has neither a row in `before` nor a key with columns",
            _ => "the event has no row in `after`",
        })
    }

    /// Returns the event's [`Change`]. `record` is the encoded record, which has these `columns`.
    pub fn change<'c>(
        &self,
        message: &MessageFacts<'_>,
        record: &[u8],
        columns: impl Iterator<Item = &'c str> + Clone,
        unchanged: Vec<String>,
        is_untyped: bool,
    ) -> Arc<Change> {
        let key_field = |(name, _): &JsonMember<'_>| KeyField {
            name: name.to_string(),
            in_record: columns.clone().find(|column| column == name).map(str::to_owned),
        };
        let is_namesake = |column: &&str| {
            let key = message.key.iter().map(|(name, _)| &**name);
            let mut listed = key.chain(unchanged.iter().map(String::as_str));
            listed.any(|name| name != *column && is_same_name(name, column))
        };
        Arc::new(Change {
            operation: self.operation,
            key: message.key.iter().map(key_field).collect(),
            bare_key: message.bare_key(),
            namesakes: columns.clone().filter(is_namesake).map(str::to_owned).collect(),
            filter: None,
            unchanged,
            from_key: Vec::new(),
            nulled: Vec::new(),
            is_untyped,
            identity: self.identity(message, record),
        })
    }

    /// Hashes the record, which has the operation and the position in it. The rows of one statement or
    /// snapshot may share a position, so without a key two equal rows look like a resend.
    fn identity(&self, message: &MessageFacts<'_>, record: &[u8]) -> Option<u128> {
        // Zero is what Protobuf has for no LSN, and what MariaDB has if it logs no positions.
        let is_zero = |name| self.source_text(name).is_some_and(|text| text == "0");
        if self.position.is_none() || is_zero("lsn") || is_zero("pos") {
            return None;
        }
        let key = match self.operation {
            Operation::Truncate => &[][..],
            _ => message.key_bytes?,
        };
        let table =
            ["db", "schema", "table"].map(|name| self.source_text(name).unwrap_or_default());
        let mut hash = Xxh3Default::new();
        let table = table.iter().map(|name| name.as_bytes());
        for part in [message.topic.as_bytes(), key, record].into_iter().chain(table) {
            hash.update(&(part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        Some(hash.digest128())
    }
}
