//! Envelopes: what Kafka Connect and Debezium wrap around a record. Each is a layer, which is a
//! [`Decoder`] around that of the format. `pipeline` calls [`wrap_keys`] and [`wrap_values`].
//!
//! - [`keys`] declares the setting.
//! - [`connect`] reads `{"schema", "payload"}`, on values and on keys.
//! - [`debezium`] turns a change event into its row and a [`Change`](crate::records::change::Change).
//! - [`guard`] rejects Connect's envelope where no envelope is set.

mod connect;
mod debezium;
mod guard;
pub(super) mod keys;

use std::sync::Arc;

use self::connect::{ConnectDecoder, ConnectKeys, OnBare};
use self::debezium::DebeziumDecoder;
use self::guard::EnvelopeGuard;
use crate::base::Result;
use crate::config::Section;
use crate::records::decoder::Decoder;
use crate::records::fields::KeyDecoder;
use crate::tuple::message::IsTombstoneValue;

/// `parse.envelope`.
#[derive(Clone, Copy, PartialEq)]
enum Envelope {
    Auto,
    None,
    Connect,
    Debezium,
}

impl Envelope {
    fn from_section(parse: &Section) -> Result<Self> {
        let choices = [
            ("auto", Self::Auto),
            ("none", Self::None),
            ("connect", Self::Connect),
            ("debezium", Self::Debezium),
        ];
        Ok(parse.choice("envelope", &choices)?.unwrap_or(Self::Auto))
    }
}

/// Wraps a section's decoder of keys, if the section has an envelope.
pub(super) fn wrap_keys(parse: &Section, keys: Arc<dyn KeyDecoder>) -> Result<Arc<dyn KeyDecoder>> {
    Ok(match Envelope::from_section(parse)? {
        Envelope::Auto | Envelope::None => keys,
        Envelope::Connect | Envelope::Debezium => Arc::new(ConnectKeys::new(keys)),
    })
}

/// Wraps the decoder of the format called `format` in the envelope that the section selects. `keys`
/// is the section's decoder of keys.
pub(super) fn wrap_values(
    parse: &Section,
    format: &str,
    values: Box<dyn Decoder>,
    keys: &Arc<dyn KeyDecoder>,
) -> Result<Box<dyn Decoder>> {
    Ok(match (Envelope::from_section(parse)?, format) {
        (Envelope::Auto, "json") => Box::new(EnvelopeGuard::new(values)),
        (Envelope::Auto | Envelope::None, _) => values,
        (Envelope::Connect, "json") => Box::new(ConnectDecoder::new(values, OnBare::Reject)),
        (Envelope::Connect, _) => {
            let why = "cannot be \"connect\" for this format, since only Connect's JSON has that \
                       envelope; remove the setting";
            return Err(parse.error("envelope", why));
        }
        (Envelope::Debezium, "json" | "avro" | "protobuf") => {
            let events = match format {
                "json" => Box::new(ConnectDecoder::new(values, OnBare::Read)),
                _ => values,
            };
            // Confluent's Protobuf converter writes Debezium's times as plain integers.
            let has_time_types = format != "protobuf";
            Box::new(DebeziumDecoder::new(events, keys.clone(), has_time_types))
        }
        (Envelope::Debezium, _) => {
            let why = "can be \"debezium\" only if `format` is \"json\", \"avro\" or \"protobuf\"";
            return Err(parse.error("envelope", why));
        }
    })
}

/// Fails if the section has an envelope, for a bolt that would ignore it.
pub(super) fn refuse(parse: &Section) -> Result<()> {
    match Envelope::from_section(parse)? {
        Envelope::Auto | Envelope::None => Ok(()),
        Envelope::Connect | Envelope::Debezium => {
            Err(parse.error("envelope", "is read only by the bolts `Parse` and `ParseInto`"))
        }
    }
}

/// Returns the test for values that stand for a tombstone, if the section's envelope has such values.
pub(super) fn tombstone_test(parse: &Section) -> Result<Option<IsTombstoneValue>> {
    let is_wrapped =
        matches!(Envelope::from_section(parse)?, Envelope::Connect | Envelope::Debezium);
    Ok(is_wrapped.then_some(connect::has_null_payload as IsTombstoneValue))
}

/// Returns the paths at which the section's envelope has a record.
pub(super) fn record_places(parse: &Section) -> Result<Vec<Vec<String>>> {
    let places: &[&str] = match Envelope::from_section(parse)? {
        Envelope::Auto | Envelope::None => &[],
        Envelope::Connect => &["payload"],
        Envelope::Debezium => &["after", "before", "payload.after", "payload.before"],
    };
    Ok(places.iter().map(|place| place.split('.').map(str::to_owned).collect()).collect())
}

/// Whether the section reads a change stream.
pub(super) fn is_change_stream(parse: &Section) -> Result<bool> {
    Ok(Envelope::from_section(parse)? == Envelope::Debezium)
}
