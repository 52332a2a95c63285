//! Builds the record of a tombstone: a delete that has only the columns of the key. The engine sends
//! such a record only to the tables that apply changes.
//!
//! The tombstone is first made into an event, so that its key gets the same forms as in a delete.

use std::sync::Arc;

use parking_lot::Mutex;

use super::avro_rows::EventLayout;
use super::event::{self, MessageFacts};
use super::json_rows;
use crate::base::{ErrorKind, Result};
use crate::records::Parsed;
use crate::records::avro::{Avro, Field, Schema, Type, add, add_nullable, write_bytes, write_long};
use crate::records::decoder::{Part, Payload};
use crate::records::fields::{DecodedKey, KeyDecoder};
use crate::records::json::Json;

/// Reads the tombstones of one task.
#[derive(Default)]
pub(super) struct Tombstones {
    /// The layout for the schema of the last key.
    last_layout: Mutex<Option<KeyLayout>>,
}

/// How the keys of one schema become records.
struct KeyLayout {
    key: Arc<Schema>,
    event: Arc<Schema>,
    layout: EventLayout,
}

impl KeyLayout {
    fn new(key: &Arc<Schema>) -> Result<Self> {
        let mut types = Vec::from_iter(key.type_ids().map(|id| key[id].clone()));
        let image = add_nullable(&mut types, key.root);
        let text = add(&mut types, Type::String);
        let field = |(name, kind): (&str, _)| Field { name: name.to_owned(), kind, default: None };
        let fields = [("before", image), ("after", image), ("op", text)].map(field).into();
        let root = add(&mut types, Type::Record { name: "Tombstone".to_owned(), fields });
        let event = Arc::new(Schema::new(types, root));
        Ok(Self { key: key.clone(), layout: EventLayout::new(&event)?, event })
    }

    /// Returns a delete whose `before` is the key.
    fn event_of(&self, key: &Avro) -> Avro {
        let mut bytes = Vec::new();
        write_long(1, &mut bytes);
        bytes.extend_from_slice(&key.bytes);
        write_long(0, &mut bytes);
        write_bytes(b"d", &mut bytes);
        Avro { schema: self.event.clone(), bytes: bytes.into() }
    }
}

impl Tombstones {
    /// Returns the record of a tombstone. It has no columns if the key has no readable fields.
    pub fn record_of(
        &self,
        tombstone: &Payload<'_>,
        keys: &dyn KeyDecoder,
        message: &MessageFacts<'_>,
        has_time_types: bool,
    ) -> Result<Parsed> {
        let bytes = tombstone.headers.message_key().unwrap_or_default();
        match keys.key(Payload::copied(tombstone.topic, Part::Key, bytes, tombstone.headers)) {
            Ok(Some(DecodedKey::Avro { record, is_wrapped: false })) => {
                let mut last = self.last_layout.lock();
                let known = last.take().filter(|last| Arc::ptr_eq(&last.key, &record.schema));
                let own = last.insert(known.map_or_else(|| KeyLayout::new(&record.schema), Ok)?);
                own.layout.row_of(&own.event_of(&record), message, has_time_types)
            }
            Err(error) if error.kind() != ErrorKind::Reject => Err(error),
            // Without `before`, a delete takes its columns from the key.
            _ => {
                let before = if message.key().is_empty() { "{}" } else { "null" };
                let event = Json::parse(format!(r#"{{"before":{before},"op":"d"}}"#))?;
                json_rows::row_of(&event, message)?.ok_or_else(event::not_an_event)
            }
        }
    }
}
