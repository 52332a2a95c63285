//! Debezium's change events: `{"before", "after", "source", "op"}`. The record of an event is its row,
//! followed by the [fields of the change](crate::records::change::CHANGE_FIELDS). The format's own
//! decoder reads the bytes, so an event arrives here as Avro, or as JSON if it has no schema.
//!
//! - [`event`] reads what every event has: its operation, its source and its key.
//! - [`avro_rows`] and [`json_rows`] build the record from either kind of event.
//! - [`decimals`] turns the decimals that carry their own scale into numbers.
//! - [`placeholder`] recognizes the values that stand in for those that the source did not send.
//! - [`tombstones`] makes a delete of a tombstone's key.

mod avro_rows;
mod decimals;
mod event;
mod json_rows;
mod placeholder;
mod tombstones;

use std::sync::Arc;

use self::avro_rows::{EventLayout, EventLayouts};
use self::event::MessageFacts;
use self::tombstones::Tombstones;
use crate::base::{ErrorKind, Result};
use crate::records::avro::{Avro, BytesAs, FromJson, OnUnknown};
use crate::records::decoder::{Decoded, Decoder, FixedFields, Part, Payload};
use crate::records::fields::KeyDecoder;
use crate::records::json::time::Times;
use crate::records::json::{FieldPath, JsonField, MovedPaths, RedactionPaths};
use crate::records::{Body, Parsed};

/// Turns the events that an inner decoder reads into rows.
pub(super) struct DebeziumDecoder {
    events: Box<dyn Decoder>,
    keys: Arc<dyn KeyDecoder>,
    /// Whether the schemas of the format say which integers are times.
    has_time_types: bool,
    layouts: EventLayouts,
    tombstones: Tombstones,
}

impl DebeziumDecoder {
    pub fn new(events: Box<dyn Decoder>, keys: Arc<dyn KeyDecoder>, has_time_types: bool) -> Self {
        Self {
            events,
            keys,
            has_time_types,
            layouts: EventLayouts::default(),
            tombstones: Tombstones::default(),
        }
    }

    /// Returns the JSON of the message's key, or `None` if the key is absent or in no known format.
    fn key_json(&self, value: &Payload<'_>) -> Result<Option<String>> {
        let Some(bytes) = value.headers.message_key() else { return Ok(None) };
        match self.keys.key(Payload::copied(value.topic, Part::Key, bytes, value.headers)) {
            Ok(Some(key)) => key.json(BytesAs::Base64).map(Some),
            Ok(None) => Ok(str::from_utf8(bytes).ok().map(str::to_owned)),
            // The row has the key's columns too, so the event is of use without its key.
            Err(error) if error.kind() == ErrorKind::Reject => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the `op` of a payload that is one change event, even if the event cannot be used.
    fn op_of(&mut self, payload: Payload<'_>) -> Option<String> {
        let Decoded::One(event) = self.events.decode(payload).ok()? else { return None };
        let json = serde_json::to_string(&event).ok()?;
        let event = JsonField(&json);
        event.get("after").or(event.get("before"))?;
        Some(event.get("op")?.text()?.into_owned())
    }

    /// Returns the record of an event, or `None` if the event is not about a row.
    fn row_of(&mut self, event: &Parsed, message: &MessageFacts<'_>) -> Result<Option<Parsed>> {
        let typed = with_declared_types(event).map(Body::Avro);
        match typed.as_ref().unwrap_or(&event.body) {
            Body::Json(json) => json_rows::row_of(json, message),
            Body::Avro(avro) => match self.layouts.of(&avro.schema)? {
                Some(layout) => layout.row_of(avro, message, self.has_time_types).map(Some),
                None => Ok(None),
            },
        }
    }
}

/// Converts a JSON event to Avro of its registered JSON Schema, which tells the units of its times.
/// Returns `None` if it has no such schema, or does not fit it.
fn with_declared_types(event: &Parsed) -> Option<Avro> {
    let (Body::Json(json), Some(schema)) = (&event.body, &event.json_schema) else { return None };
    let mut bytes = Vec::new();
    let mut encoder = FromJson::new(schema.clone(), OnUnknown::Reject);
    encoder.encode(json.view().whole(), Times::default().reader(), &mut bytes).ok()?;
    schema.check(&bytes).ok()?;
    Some(Avro { schema: schema.clone(), bytes: bytes.into() })
}

impl Decoder for DebeziumDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let decoded = self.events.decode(payload.clone())?;
        let key_json = self.key_json(&payload)?;
        let message = MessageFacts::new(&payload, key_json.as_deref());
        Ok(match decoded {
            Decoded::One(event) => match self.row_of(&event, &message)? {
                Some(row) => Decoded::One(row),
                None => Decoded::Elements(Vec::new()),
            },
            Decoded::Elements(events) => {
                let row_of = |event: Result<Parsed>| {
                    event.and_then(|event| self.row_of(&event, &message)).transpose()
                };
                Decoded::Elements(events.into_iter().filter_map(row_of).collect())
            }
        })
    }

    fn decode_tombstone(&self, payload: &Payload<'_>) -> Option<Result<Parsed>> {
        Some(self.key_json(payload).and_then(|key_json| {
            let message = MessageFacts::new(payload, key_json.as_deref());
            self.tombstones.record_of(payload, &*self.keys, &message, self.has_time_types)
        }))
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self::new(self.events.fork(&[]), self.keys.clone(), self.has_time_types))
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let op = self.op_of(payload.clone());
        // A message that is not a change event may be a row that the connector has unwrapped.
        let Some(op) = op else {
            let paths = paths.without_keep_lists();
            let bytes = self.events.redact(payload.clone(), &paths)?;
            return self
                .events
                .redact(payload.with_bytes(bytes), &in_event(&paths, true).borrowed());
        };
        let reads_before = !matches!(&*op, "r" | "c" | "u");
        self.events.redact(payload, &in_event(paths, reads_before).borrowed())
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        let FixedFields { schemas, why_absent } = self.events.fixed_fields()?;
        let layouts = schemas.iter().filter_map(|schema| EventLayout::new(schema).ok());
        let schemas = Vec::from_iter(layouts.map(|layout| layout.record_schema()));
        (!schemas.is_empty()).then_some(FixedFields { schemas, why_absent })
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.events)
    }
}

/// Returns the paths of a row as paths of its event, within both `before` and `after`. A hidden value
/// that a replay needs stays in `after`, and with `reads_before` in `before` too.
pub(super) fn in_event(paths: &RedactionPaths<'_>, reads_before: bool) -> MovedPaths {
    let mut moved = MovedPaths::within(&["before".to_owned()], paths);
    if !reads_before {
        moved.needed.clear();
        moved.tested.clear();
    }
    moved.extend(MovedPaths::within(&["after".to_owned()], paths));
    // With `include.query`, MySQL's events have the statement, which has the row's values in it.
    moved.masked.push(vec!["source".to_owned(), "query".to_owned()]);
    moved
}
