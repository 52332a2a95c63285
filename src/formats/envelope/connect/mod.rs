//! The envelope of Kafka Connect's JsonConverter: `{"schema": ..., "payload": ...}`. The payload
//! becomes an Avro record, so that its types reach the sinks.
//!
//! Every message repeats its schema, which is often most of its bytes. [`ConnectDecoder`] compares the
//! start of a message with the schemas that it has met, and parses only the payload.
//!
//! - [`schema`] translates Connect's schema, and [`cache`] keeps the results.
//! - [`compact`] encodes a payload in the layout that JsonConverter writes, in one pass.
//! - [`payload`] encodes any other layout, and explains what is wrong with a bad payload.
//! - [`redact`] removes masked values from a payload.

mod cache;
mod compact;
mod payload;
mod redact;
mod schema;

use std::sync::Arc;

use self::cache::SchemaCache;
use self::schema::ConnectSchema;
use crate::base::{Error, Result};
use crate::records::Parsed;
use crate::records::avro::Avro;
use crate::records::decoder::{Decoded, Decoder, FixedFields, Payload};
use crate::records::fields::{DecodedKey, KeyDecoder};
use crate::records::json::{FieldPath, Json, JsonField, RedactionPaths, check_text};

/// How many schemas a task compares each message with, before it looks in the shared cache.
const RECENT_SCHEMAS: usize = 8;

/// The two members of an envelope.
#[derive(Clone, Copy)]
pub(super) struct Wrapped<'a> {
    pub schema: JsonField<'a>,
    pub payload: JsonField<'a>,
}

impl<'a> Wrapped<'a> {
    /// Returns `None` unless `bytes` are a JSON object with exactly the envelope's members.
    pub fn find(bytes: &'a [u8]) -> Option<Self> {
        if !may_be_wrapped(bytes) {
            return None;
        }
        memchr::memmem::find(bytes, b"\"schema\"")?;
        let members = JsonField(check_text(bytes).ok()?).members()?;
        let [(first, one), (second, other)] = &members[..] else { return None };
        match (&**first, &**second) {
            ("schema", "payload") => Some(Self { schema: *one, payload: *other }),
            ("payload", "schema") => Some(Self { schema: *other, payload: *one }),
            _ => None,
        }
    }
}

/// Whether the first member of an object has one of the envelope's names. Every JSON message passes
/// here, and most are ruled out by their third byte.
#[inline(always)]
pub(super) fn may_be_wrapped(bytes: &[u8]) -> bool {
    match bytes {
        [b'{', b'"', first, ..] if !matches!(first, b's' | b'p') => false,
        _ => begins_with_envelope_name(bytes),
    }
}

fn begins_with_envelope_name(bytes: &[u8]) -> bool {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let members = text.strip_prefix(b"{").unwrap_or_default().trim_ascii_start();
    members.starts_with(b"\"schema\"") || members.starts_with(b"\"payload\"")
}

/// Whether a value is an envelope around null, which Connect reads as a tombstone.
pub(super) fn has_null_payload(bytes: &[u8]) -> bool {
    // A payload that comes last and is an object ends in another brace, and needs no parsing.
    let is_object_last = bytes.starts_with(b"{\"schema\"") && bytes.ends_with(b"}}");
    !is_object_last && Wrapped::find(bytes).is_some_and(|wrapped| wrapped.payload.is_null())
}

/// Removes hidden values from an envelope, for a caller that has no cache of schemas.
pub(super) fn redact_once(bytes: &[u8], paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
    redact::envelope(bytes, &SchemaCache::default(), paths)
}

/// What happens to a message that has no envelope.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnBare {
    Reject,
    /// The inner decoder reads it.
    Read,
}

/// Reads values in Connect's envelope.
pub(super) struct ConnectDecoder {
    inner: Box<dyn Decoder>,
    on_bare: OnBare,
    cache: Arc<SchemaCache>,
    /// The schemas of this task's last messages, newest first.
    recent: Vec<Arc<ConnectSchema>>,
}

impl ConnectDecoder {
    pub fn new(inner: Box<dyn Decoder>, on_bare: OnBare) -> Self {
        Self { inner, on_bare, cache: Arc::default(), recent: Vec::new() }
    }

    /// Reads a message that has a recent schema and JsonConverter's own layout.
    fn read_compact(&self, bytes: &[u8]) -> Option<Avro> {
        let rest = bytes.strip_prefix(b"{\"schema\":")?;
        let schema = self.recent.iter().find(|schema| rest.starts_with(schema.text.as_bytes()))?;
        let payload =
            rest[schema.text.len()..].strip_prefix(b",\"payload\":")?.strip_suffix(b"}")?;
        compact::encode(schema, simdutf8::basic::from_utf8(payload).ok()?)
    }

    fn read(&mut self, Wrapped { schema, payload }: Wrapped<'_>) -> Result<Parsed> {
        if payload.is_null() {
            // The engine makes a tombstone of a message that is nothing but such an envelope.
            return Err(Error::reject(
                "the payload is null, which is a tombstone only if its envelope is the whole value",
            ));
        }
        if schema.is_null() {
            let object = match payload.0.starts_with('{') {
                true => payload.0.to_owned(),
                false => format!("{{\"value\":{}}}", payload.0),
            };
            return Ok(Json::parse(object)?.into());
        }
        let schema = self.cache.get(schema.0)?;
        if !self.recent.iter().any(|known| Arc::ptr_eq(known, &schema)) {
            self.recent.truncate(RECENT_SCHEMAS - 1);
            self.recent.insert(0, schema.clone());
        }
        Ok(payload::encode(&schema, payload)?.into())
    }
}

impl Decoder for ConnectDecoder {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        if let Some(record) = self.read_compact(&payload.bytes) {
            return Ok(Decoded::One(record.into()));
        }
        if let Some(wrapped) = Wrapped::find(&payload.bytes) {
            return self.read(wrapped).map(Decoded::One);
        }
        // If the bytes are not even JSON, the inner decoder's error says what they are.
        let bare = self.inner.decode(payload)?;
        match self.on_bare {
            OnBare::Read => Ok(bare),
            OnBare::Reject => Err(Error::reject(
                "the value is not Kafka Connect's envelope, which has only `schema` and `payload`; \
                 if the converter has `schemas.enable=false`, remove `parse.envelope`",
            )),
        }
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self {
            inner: self.inner.fork(&[]),
            on_bare: self.on_bare,
            cache: self.cache.clone(),
            recent: Vec::new(),
        })
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        match Wrapped::find(&payload.bytes) {
            Some(_) => redact::envelope(&payload.bytes, &self.cache, paths),
            None => self.inner.redact(payload, paths),
        }
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        None
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.inner)
    }
}

/// Reads keys in Connect's envelope. A connector's `key.converter` need not be its `value.converter`,
/// so any other key goes to the inner decoder.
pub(super) struct ConnectKeys {
    inner: Arc<dyn KeyDecoder>,
    cache: SchemaCache,
}

impl ConnectKeys {
    pub fn new(inner: Arc<dyn KeyDecoder>) -> Self {
        Self { inner, cache: SchemaCache::default() }
    }
}

impl KeyDecoder for ConnectKeys {
    fn may_miss_avro_keys(&self) -> bool {
        self.inner.may_miss_avro_keys()
    }

    fn key(&self, key: Payload<'_>) -> Result<Option<DecodedKey>> {
        let Some(Wrapped { schema, payload }) = Wrapped::find(&key.bytes) else {
            return self.inner.key(key);
        };
        if payload.is_null() {
            return Err(Error::reject("the key's payload is null"));
        }
        if schema.is_null() {
            return Ok(Some(DecodedKey::Json(payload.0.to_owned())));
        }
        let schema = self.cache.get(schema.0)?;
        let record =
            payload::encode(&schema, payload).map_err(|error| error.context("in the key"))?;
        Ok(Some(DecodedKey::Avro { record, is_wrapped: schema.is_wrapped() }))
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.inner.set_has_servers(has_servers);
    }
}
