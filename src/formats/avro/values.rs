//! The Avro format's [`Decoder`] of message values. It passes a container to the [`ContainerReader`],
//! and any other value to the [`AvroDecoder`].

use std::sync::Arc;

use super::container::{self, Container, ContainerReader};
use super::decoder::{AvroDecoder, Encoding};
use super::schema_file::header_of;
use crate::base::{ErrorKind, Result};
use crate::config::Section;
use crate::formats::FormatDecoders;
use crate::records::avro::{Avro, WriterSchema};
use crate::records::decoder::{Decoded, Decoder, FixedFields, Payload};
use crate::records::fields::KeyDecoder;
use crate::records::json::{FieldPath, JsonField, Redacted, RedactionPaths, split_registry_frame};

#[derive(Clone)]
pub(super) struct AvroValues {
    decoder: AvroDecoder,
    containers: ContainerReader,
}

/// The records of one value.
enum AvroRecords {
    One(Avro),
    Container(Container),
}

impl AvroValues {
    pub fn new(parse: &Section) -> Result<Self> {
        Ok(Self { decoder: AvroDecoder::new(parse)?, containers: ContainerReader::default() })
    }

    /// Returns the decoders of values and of keys, which share their schemas with this one.
    pub fn decoders(&self) -> FormatDecoders {
        FormatDecoders {
            values: Box::new(self.clone()),
            keys: Some(Arc::new(self.decoder.clone())),
        }
    }

    #[inline]
    fn read(&mut self, payload: Payload<'_>) -> Result<AvroRecords> {
        let one = |_: &WriterSchema, record| AvroRecords::One(record);
        if !(payload.bytes.starts_with(container::MAGIC) && self.decoder.reads_containers()) {
            return self.decoder.read(payload, one);
        }
        match self.containers.read(&payload.bytes) {
            Ok(container) => Ok(AvroRecords::Container(container)),
            // A bare record can begin with the same bytes.
            Err(damaged) => match self.decoder.read(payload, one) {
                Err(error) if error.kind() == ErrorKind::Reject => Err(damaged),
                read => read,
            },
        }
    }

    /// Returns a value in the JSON encoding with a blank in place of each masked or dropped value.
    fn redact_json(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let redact = |writer: &WriterSchema, record: Avro| {
            let mut binary = Vec::new();
            writer.write_branch(&record, &mut binary);
            record.redact(paths, &mut binary).ok()?;
            writer.binary_to_json(&binary).ok()
        };
        let json = self.decoder.read(payload.clone(), redact).ok()??;
        let (frame, _) = split_registry_frame(&payload.bytes);
        Some([frame, &json].concat())
    }
}

/// Whether `paths` removes a value from any of the records. Returns `None` if that cannot be told.
fn has_hidden_values(records: &[Avro], paths: &RedactionPaths<'_>) -> Option<bool> {
    for record in records {
        let json = serde_json::to_string(record).ok()?;
        if !Redacted::new(JsonField(&json), paths)?.removed.is_empty() {
            return Some(true);
        }
    }
    Some(false)
}

impl Decoder for AvroValues {
    fn decode(&mut self, payload: Payload<'_>) -> Result<Decoded> {
        Ok(match self.read(payload)? {
            AvroRecords::One(record) => Decoded::One(record.into()),
            AvroRecords::Container(container) => Decoded::Elements(
                container.records.into_iter().map(|record| Ok(record.into())).collect(),
            ),
        })
    }

    fn fork(&self, _: &[FieldPath]) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn redact(&mut self, payload: Payload<'_>, paths: &RedactionPaths<'_>) -> Option<Vec<u8>> {
        let read = self.read(payload.clone()).ok()?;
        let records = match &read {
            AvroRecords::One(record) => std::slice::from_ref(record),
            AvroRecords::Container(container) => &container.records[..],
        };
        if !has_hidden_values(records, paths)? {
            return Some(payload.bytes.to_vec());
        }
        match read {
            AvroRecords::Container(container) => container.redact(paths),
            AvroRecords::One(_) if self.decoder.encoding == Encoding::Json => {
                self.redact_json(payload, paths)
            }
            AvroRecords::One(record) => {
                let mut bytes = header_of(&payload.bytes, &record)?;
                record.redact(paths, &mut bytes).ok()?;
                Some(bytes)
            }
        }
    }

    fn is_binary(&self) -> bool {
        self.decoder.encoding == Encoding::Binary
    }

    fn fixed_fields(&self) -> Option<FixedFields> {
        let schemas = self.decoder.fixed_schemas()?.to_vec();
        Some(FixedFields { schemas, why_absent: "`parse.schema` lacks" })
    }

    fn check(&self) -> Result<()> {
        self.decoder.check_registry()
    }

    fn set_has_servers(&self, has_servers: bool) {
        self.decoder.set_has_servers(has_servers);
    }
}
