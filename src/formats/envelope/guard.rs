//! [`EnvelopeGuard`], the layer of JSON with no `envelope` setting. A message in Connect's envelope is
//! valid JSON, but every field path would miss and every column would be null. So it is rejected,
//! with the setting that reads it.

use super::connect::{self, Wrapped};
use crate::base::{Error, Result};
use crate::records::decoder::{Decoded, Decoder, Payload};
use crate::records::json::{FieldPath, RedactionPaths};

/// Passes every payload to the inner decoder, except one in Connect's envelope.
pub(super) struct EnvelopeGuard {
    inner: Box<dyn Decoder>,
}

impl EnvelopeGuard {
    pub fn new(inner: Box<dyn Decoder>) -> Self {
        Self { inner }
    }
}

/// Whether the bytes are surely Connect's envelope, and not a record that happens to have its two
/// names.
#[cold]
fn is_from_connect(bytes: &[u8]) -> bool {
    let Some(Wrapped { schema, .. }) = Wrapped::find(bytes) else { return false };
    let kind = schema.get("type");
    let is_struct = kind.is_some_and(|kind| kind.0 == "\"struct\"");
    schema.is_null() || is_struct || (kind.is_some() && schema.get("optional").is_some())
}

impl Decoder for EnvelopeGuard {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        if connect::may_be_wrapped(&payload.bytes) && is_from_connect(&payload.bytes) {
            return Err(Error::reject(
                "the value is in Kafka Connect's envelope; set `parse.envelope = \"connect\"` to read \
                 its payload, \"debezium\" if it is a change event, or \"none\" to keep the envelope",
            ));
        }
        self.inner.decode(payload)
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self::new(self.inner.fork(field_hints)))
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        if !is_from_connect(&payload.bytes) {
            return self.inner.redact(payload, paths);
        }
        // The paths may have been written for any of the three settings that the error offers.
        let paths = &paths.without_keep_lists();
        let mut bytes = connect::redact_once(&payload.bytes, paths)?;
        bytes = connect::redact_once(&bytes, &super::debezium::in_event(paths, true).borrowed())?;
        self.inner.redact(payload.with_bytes(bytes), paths)
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.inner)
    }
}
