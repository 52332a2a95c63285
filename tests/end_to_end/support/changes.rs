//! Change events in Debezium's JSON, for a source table whose key is `id`.

use serde_json::{Value, json};

use super::kafka::Topic;

/// A `[parse]` section that reads these events.
pub const DEBEZIUM: &str = "[parse]\nenvelope = 'debezium'\n";

/// What Debezium sends in place of a large value that has not changed.
pub const UNCHANGED: &str = "__debezium_unavailable_value";

/// A message. A tombstone has no value, and a truncate has no key.
#[derive(Clone)]
pub struct Event {
    pub key: Option<String>,
    pub value: Option<String>,
}

impl Event {
    fn new(operation: &str, before: Value, after: Value) -> Self {
        let row = if after.is_null() { &before } else { &after };
        let key = row.get("id").map(|id| json!({ "id": id }).to_string());
        let source = json!({ "connector": "postgresql" });
        let value = json!({ "before": before, "after": after, "source": source, "op": operation });
        Self { key, value: Some(value.to_string()) }
    }

    pub fn insert(row: Value) -> Self {
        Self::new("c", Value::Null, row)
    }

    pub fn update(row: Value) -> Self {
        Self::new("u", Value::Null, row)
    }

    pub fn delete(id: i64) -> Self {
        Self::new("d", json!({ "id": id }), Value::Null)
    }

    pub fn tombstone(id: i64) -> Self {
        Self { value: None, ..Self::delete(id) }
    }

    pub fn truncate() -> Self {
        Self::new("t", Value::Null, Value::Null)
    }

    /// Puts the key and the value into Connect's envelope. The first of `columns` is the key.
    pub fn with_schema(self, columns: &Value) -> Self {
        let wrap = |fields: Value, payload: String| {
            let schema = json!({ "type": "struct", "fields": fields });
            format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
        };
        let image = |name| json!({ "field": name, "type": "struct", "optional": true, "name": "Value", "fields": columns });
        let source = json!({ "field": "source", "type": "struct", "fields": [{ "field": "connector", "type": "string" }] });
        let op = json!({ "field": "op", "type": "string" });
        let event = json!([image("before"), image("after"), source, op]);
        Self {
            key: self.key.map(|key| wrap(json!([columns[0]]), key)),
            value: self.value.map(|value| wrap(event, value)),
        }
    }

    pub fn with_key(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    /// Returns the line for local mode with `--envelope`.
    pub fn line(&self) -> Value {
        json!({ "key": self.key, "value": self.value })
    }
}

/// Returns an optional column in Connect's schema. `logical` is its name after `io.debezium.`, or empty.
pub fn column(name: &str, base: &str, logical: &str) -> Value {
    let logical = (!logical.is_empty()).then(|| format!("io.debezium.{logical}"));
    json!({ "field": name, "type": base, "optional": true, "name": logical })
}

impl Topic {
    pub fn send_events(&self, partition: i32, events: &[Event]) {
        self.send_records(events.iter().map(|event| {
            let mut record = self.record(partition, b"");
            record.key = event.key.as_deref().map(str::as_bytes);
            record.payload = event.value.as_deref().map(str::as_bytes);
            record
        }));
    }
}

/// Returns changes to a table with the columns `id`, `name` and `big`. They leave the rows
/// `(1, null, "large")`, `(3, "back", "new")` and `(5, "moved", "small")`. The event at index 11 changes
/// a key and lacks a value, so it cannot be applied.
pub fn usual_changes() -> Vec<Event> {
    let row =
        |id: i64, name: Option<&str>, big: &str| json!({ "id": id, "name": name, "big": big });
    vec![
        Event::insert(row(1, Some("one"), "large")),
        Event::insert(row(2, Some("two"), "large")),
        Event::insert(row(3, Some("three"), "old")),
        Event::insert(row(4, Some("moved"), "small")),
        Event::update(row(1, None, UNCHANGED)),
        Event::update(row(2, Some("soon gone"), UNCHANGED)),
        Event::delete(2),
        Event::tombstone(2),
        Event::delete(3),
        Event::tombstone(3),
        Event::insert(row(3, Some("back"), "new")),
        Event::insert(row(6, Some("two"), UNCHANGED)),
        Event::delete(4),
        Event::tombstone(4),
        Event::insert(row(5, Some("moved"), "small")),
        // Compaction has left only the tombstone of this row's delete.
        Event::insert(row(7, Some("compacted"), "small")),
        Event::update(row(1, None, UNCHANGED)),
        Event::tombstone(7),
    ]
}
