//! The outermost layers of a `[parse]` section, which change a value's bytes before its format reads
//! them. [`wrap`] adds those that the section asks for.
//!
//! - [`keys`] declares the settings.
//! - [`compression`] unpacks gzip and zstd.
//! - [`embedded_json`] replaces strings with the JSON that they contain.
//! - [`non_finite`] replaces `NaN` and `Infinity`, which are not JSON.

pub(super) mod compression;
mod embedded_json;
pub(super) mod keys;
pub(super) mod non_finite;

use std::sync::Arc;

use self::compression::Compression;
use self::embedded_json::EmbeddedJson;
use self::non_finite::NonFinite;
use super::recognize::Recognizer;
use crate::base::Result;
use crate::config::Section;
use crate::records::decoder::{Decoded, Decoder, Payload};
use crate::records::json::{FieldPath, RedactionPaths};

/// A way in which values are packed.
trait Packing: Send + Sync {
    /// Returns the bytes that the next decoder reads, or `None` if the value is not packed.
    fn unpack(&self, value: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Packs a redacted value as `original` was packed. The default leaves it unpacked, which a
    /// replay reads too.
    fn pack(&self, _original: &[u8], redacted: Vec<u8>) -> Option<Vec<u8>> {
        Some(redacted)
    }

    /// Whether packed values are binary.
    fn is_binary(&self) -> bool {
        false
    }
}

/// Wraps a decoder in the layers that `parse` asks for. `format` is the name of the section's format.
pub(super) fn wrap(
    parse: &Section,
    format: &str,
    mut decoder: Box<dyn Decoder>,
) -> Result<Box<dyn Decoder>> {
    if let Some(key) = ["embedded_json", "nan"].into_iter().find(|key| parse.has(key))
        && format != "json"
    {
        return Err(parse.error(key, "is only for `format = \"json\"`"));
    }
    let non_finite = NonFinite::from_section(parse)?;
    let embedded_json = EmbeddedJson::from_section(parse, non_finite)?;
    if let Some(strings) = &embedded_json {
        decoder = strings.wrap_elements(parse, decoder)?;
    }
    let innermost_first: [Option<Arc<dyn Packing>>; 3] = [
        embedded_json.map(|layer| Arc::new(layer) as _),
        non_finite.map(|layer| Arc::new(layer) as _),
        Compression::from_section(parse)?.map(|layer| Arc::new(layer) as _),
    ];
    let recognizer = Arc::new(Recognizer::for_section(parse));
    for packing in innermost_first.into_iter().flatten() {
        decoder = Box::new(Unpacking { packing, inner: decoder, recognizer: recognizer.clone() });
    }
    Ok(decoder)
}

/// The decoder that unpacks a value, and passes it to another.
struct Unpacking {
    packing: Arc<dyn Packing>,
    inner: Box<dyn Decoder>,
    recognizer: Arc<Recognizer>,
}

impl Decoder for Unpacking {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        let Some(unpacked) = self.packing.unpack(&payload.bytes)? else {
            return self.inner.decode(payload);
        };
        let unpacked = payload.with_bytes(unpacked);
        let decoded = self.inner.decode(unpacked.clone());
        self.recognizer.explain(decoded, &unpacked.bytes, payload.headers)
    }

    fn fork(&self, field_hints: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(Self {
            packing: self.packing.clone(),
            inner: self.inner.fork(field_hints),
            recognizer: self.recognizer.clone(),
        })
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let Some(unpacked) = self.packing.unpack(&payload.bytes).ok()? else {
            return self.inner.redact(payload, paths);
        };
        let unpacked = payload.with_bytes(unpacked);
        let redacted = self.inner.redact(unpacked.clone(), paths)?;
        match redacted == unpacked.bytes {
            true => Some(payload.bytes.to_vec()),
            false => self.packing.pack(&payload.bytes, redacted),
        }
    }

    fn is_binary(&self) -> bool {
        self.packing.is_binary() || self.inner.is_binary()
    }

    fn inner(&self) -> Option<&dyn Decoder> {
        Some(&*self.inner)
    }
}
