//! Rewrites the bytes of a Protobuf message as an Avro record, following a [`Plan`].
//!
//! Avro has each field once and in order. Protobuf may omit a field, repeat it, or put it anywhere. So
//! each message is first scanned into a list of [`Occurrence`]s, which is sorted by field if it is not
//! yet, and then written field by field.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::avro_schema::avro_schema;
use super::plan::{
    EnumPlan, FieldPlan, Label, MessageId, MessagePlan, OnUnknownField, Plan, ValueKind,
};
use super::scalar::Scalar;
use super::well_known::{WellKnown, Written};
use super::wire::{WireReader, WireValue, deeper, wrong_wire_type};
use crate::records::avro::{Avro, AvroResult, Schema, SchemaMismatch, write_bytes, write_long};

/// A record may be this many times as large as its message, or [`MIN_SIZE_LIMIT`] if that is more.
/// Absent fields take room in Avro, so a small message could otherwise fill the memory.
const MAX_GROWTH: usize = 16;
const MIN_SIZE_LIMIT: usize = 16 << 20;
/// The most schemas that a plan has for records with unknown fields.
const MAX_WIDER_SCHEMAS: usize = 16;
/// The most bytes that the buffer keeps between messages.
const MAX_BUFFER: usize = 1 << 20;

/// Avro's indexes of the branches in a union of null and a value.
const NULL_BRANCH: u8 = 0;
const VALUE_BRANCH: u8 = 2;

/// The [`Occurrence::field`] of a field that the schema lacks. It sorts after all others.
const UNKNOWN: usize = usize::MAX;

/// One value of a field, as it is on the wire.
#[derive(Clone, Copy)]
struct Occurrence<'a> {
    /// The field's index in its [`MessagePlan`].
    field: usize,
    /// For an unknown field, this is the whole encoding with its tag.
    value: WireValue<'a>,
}

impl Plan {
    /// Returns the record of a message. `buffer` only saves allocations.
    pub fn transcode(&self, message: &[u8], buffer: &mut Vec<u8>) -> AvroResult<Avro> {
        let with_unknown = Transcoder::run(self, message, &BTreeSet::new(), buffer)?;
        let schema = if with_unknown.is_empty() {
            self.schema.clone()
        } else {
            // The first pass has found out which types need a field for their unknown fields.
            let (with_unknown, schema) = self.wider_schema(with_unknown);
            Transcoder::run(self, message, &with_unknown, buffer)?;
            schema
        };
        let bytes = Bytes::copy_from_slice(buffer);
        buffer.clear();
        buffer.shrink_to(MAX_BUFFER);
        Ok(Avro { schema, bytes })
    }

    /// Returns a schema in which at least the `needed` types keep unknown fields, with all types that do.
    fn wider_schema(&self, mut needed: BTreeSet<MessageId>) -> (BTreeSet<MessageId>, Arc<Schema>) {
        let mut schemas = self.wider_schemas.lock();
        if schemas.len() >= MAX_WIDER_SCHEMAS && !schemas.contains_key(&needed) {
            needed = (0..self.messages.len()).collect();
        }
        let schema = schemas.entry(needed.clone());
        let schema = schema.or_insert_with(|| avro_schema(&self.messages, &needed)).clone();
        (needed, schema)
    }

    #[cold]
    fn report_truncation(&self) {
        if !self.has_reported_truncation.swap(true, Relaxed) {
            tracing::warn!(
                "times in `{}` have nanoseconds, and are stored in microseconds. To keep all digits, \
                 add their type, such as \"google.protobuf.Timestamp\", to `parse.plain_messages`",
                self.name()
            );
        }
    }
}

/// The state of one pass over a message.
struct Transcoder<'a> {
    plan: &'a Plan,
    /// A stack, with the occurrences of each message that is being written, outermost first.
    occurrences: Vec<Occurrence<'a>>,
    out: &'a mut Vec<u8>,
    size_limit: usize,
    /// The types whose records have a field for unknown fields.
    keeps_unknown: &'a BTreeSet<MessageId>,
    /// The types that have had unknown fields and no place for them.
    lost_unknown: BTreeSet<MessageId>,
}

impl<'a> Transcoder<'a> {
    /// Replaces `out` with the record. Returns the types whose unknown fields are missing from it.
    fn run(
        plan: &'a Plan,
        message: &'a [u8],
        keeps_unknown: &'a BTreeSet<MessageId>,
        out: &'a mut Vec<u8>,
    ) -> AvroResult<BTreeSet<MessageId>> {
        const USUAL_OCCURRENCES: usize = 32;
        out.clear();
        let mut transcoder = Self {
            plan,
            occurrences: Vec::with_capacity(USUAL_OCCURRENCES),
            out,
            size_limit: message.len().saturating_mul(MAX_GROWTH).max(MIN_SIZE_LIMIT),
            keeps_unknown,
            lost_unknown: BTreeSet::new(),
        };
        transcoder.occurrences.push(Occurrence { field: 0, value: WireValue::Bytes(message) });
        transcoder.write_message(0, false, 0..1, 0)?;
        Ok(transcoder.lost_unknown)
    }

    /// Writes a message, which is the merger of the occurrences in `parts`.
    fn write_message(
        &mut self,
        id: MessageId,
        is_group: bool,
        parts: Range<usize>,
        depth: usize,
    ) -> AvroResult<()> {
        let message = &self.plan.messages[id];
        let inner_depth = deeper(depth)?;
        let start = self.occurrences.len();
        self.scan(message, is_group, parts)?;
        let end = self.occurrences.len();
        // Bytes of another format or another type often parse, but rarely with the right numbers.
        if depth == 0 && start < end && self.occurrences[start].field == UNKNOWN {
            return Err(SchemaMismatch::new("has none of its schema's fields"));
        }

        let mut next = start;
        for (index, field) in message.fields.iter().enumerate() {
            let first = next;
            while next < end && self.occurrences[next].field == index {
                next += 1;
            }
            self.write_field(field, first..next, inner_depth)
                .map_err(|why| why.within(&field.name))?;
        }
        if next < end || !self.keeps_unknown.is_empty() {
            self.write_unknown(id, next..end)?;
        }
        self.occurrences.truncate(start);
        self.check_size()
    }

    /// Pushes the occurrences within `parts` that count, sorted by field.
    #[inline]
    fn scan(
        &mut self,
        message: &MessagePlan,
        is_group: bool,
        parts: Range<usize>,
    ) -> AvroResult<()> {
        let start = self.occurrences.len();
        let mut is_sorted = true;
        let mut previous = 0;
        // One bit for each oneof. Two oneofs may share a bit, which only costs time.
        let mut seen_oneofs = 0u64;
        let mut repeats_oneof = false;
        for part in parts {
            let mut reader = match (self.occurrences[part].value, is_group) {
                (WireValue::Bytes(bytes), false) | (WireValue::Group(bytes), true) => {
                    WireReader(bytes)
                }
                _ => return Err(wrong_wire_type()),
            };
            while let Some(found) = reader.field()? {
                let occurrence = match message.index_of(found.number) {
                    Some(field) => {
                        if let Some(oneof) = message.fields[field].oneof {
                            let bit = 1 << (oneof % 64);
                            repeats_oneof |= seen_oneofs & bit != 0;
                            seen_oneofs |= bit;
                        }
                        Occurrence { field, value: found.value }
                    }
                    None => Occurrence { field: UNKNOWN, value: WireValue::Bytes(found.encoded) },
                };
                is_sorted &= previous <= occurrence.field;
                previous = occurrence.field;
                self.occurrences.push(occurrence);
            }
        }
        if repeats_oneof {
            self.remove_replaced_members(message, start);
        }
        if !is_sorted {
            self.occurrences[start..].sort_by_key(|occurrence| occurrence.field);
        }
        Ok(())
    }

    /// Removes each occurrence from `start` on that another member of its oneof follows.
    #[cold]
    fn remove_replaced_members(&mut self, message: &MessagePlan, start: usize) {
        // For each oneof, the member that is set last. It turns `None` when the search, which goes
        // backwards, meets another member.
        let mut last_members = BTreeMap::new();
        let mut kept = Vec::new();
        for occurrence in self.occurrences.drain(start..).rev() {
            if let Some(oneof) = message.fields.get(occurrence.field).and_then(|field| field.oneof)
            {
                let last_member = last_members.entry(oneof).or_insert(Some(occurrence.field));
                if *last_member != Some(occurrence.field) {
                    *last_member = None;
                    continue;
                }
            }
            kept.push(occurrence);
        }
        self.occurrences.extend(kept.into_iter().rev());
    }

    /// Writes a field, given all its occurrences.
    #[inline(always)]
    fn write_field(
        &mut self,
        field: &FieldPlan,
        found: Range<usize>,
        depth: usize,
    ) -> AvroResult<()> {
        match &field.label {
            Label::Repeated => return self.write_array(field, found, depth),
            &Label::Map { key } => return self.write_map(field, key, found, depth),
            Label::Required if found.is_empty() => return Err(SchemaMismatch::new("is missing")),
            Label::Optional if found.is_empty() => self.out.push(NULL_BRANCH),
            Label::Defaulted(default) if found.is_empty() => {
                self.out.push(VALUE_BRANCH);
                self.out.extend(default);
            }
            _ => return self.write_value(field, found, depth),
        }
        Ok(())
    }

    /// Writes one value. Of several occurrences, the last scalar counts, and messages are merged.
    /// With none, the value is zero or empty.
    #[inline(always)]
    fn write_value(
        &mut self,
        field: &FieldPlan,
        found: Range<usize>,
        depth: usize,
    ) -> AvroResult<()> {
        if field.has_nullable_values() {
            self.out.push(VALUE_BRANCH);
        }
        let last =
            || self.occurrences[found.clone()].last().map_or(field.kind.zero(), |last| last.value);
        match &field.kind {
            ValueKind::Scalar(scalar) => scalar.write(last(), self.out),
            ValueKind::Enum(plan) => write_enum(plan, last(), self.out),
            &ValueKind::Message(id) => self.write_message(id, false, found, depth),
            &ValueKind::Group(id) => self.write_message(id, true, found, depth),
            &ValueKind::WellKnown(known) => self.write_well_known(known, found, depth),
        }
    }

    fn write_well_known(
        &mut self,
        known: WellKnown,
        found: Range<usize>,
        depth: usize,
    ) -> AvroResult<()> {
        let message: Cow<'_, [u8]> = match &self.occurrences[found] {
            [only] => only.value.bytes()?.into(),
            parts => concatenate(parts)?.into(),
        };
        match known.write(&message, depth, self.out)? {
            Written::Exactly => {}
            Written::Truncated if self.plan.has_reported_truncation.load(Relaxed) => {}
            Written::Truncated => self.plan.report_truncation(),
            Written::Null => {
                // `write_value` has already written the other branch.
                self.out.pop();
                self.out.push(NULL_BRANCH);
            }
        }
        Ok(())
    }

    fn write_array(
        &mut self,
        field: &FieldPlan,
        found: Range<usize>,
        depth: usize,
    ) -> AvroResult<()> {
        let scalar = match field.kind {
            ValueKind::Scalar(scalar) => scalar,
            ValueKind::Enum(_) => Scalar::Int32,
            _ => Scalar::Bytes,
        };
        // Any occurrence of a number may be packed, whatever the schema says.
        let as_packed = |value: WireValue<'a>| match value {
            WireValue::Bytes(bytes) => Some((bytes, scalar.packed_count(bytes)?)),
            _ => None,
        };
        let counts = self.occurrences[found.clone()].iter().map(|item| as_packed(item.value));
        let count: usize = counts.map(|packed| packed.map_or(1, |(_, count)| count)).sum();
        if count > 0 {
            write_long(count as i64, self.out);
        }

        for item in found {
            let Some((packed, _)) = as_packed(self.occurrences[item].value) else {
                self.write_value(field, item..item + 1, depth)?;
                self.check_size()?;
                continue;
            };
            let mut reader = WireReader(packed);
            while !reader.0.is_empty() {
                let value = scalar.read_packed(&mut reader)?;
                match &field.kind {
                    ValueKind::Enum(plan) => write_enum(plan, value, self.out)?,
                    _ => scalar.write(value, self.out)?,
                }
                self.check_size()?;
            }
        }
        self.out.push(0);
        Ok(())
    }

    /// Writes a map in the order of its keys, so that equal maps give equal records. Errors leave the
    /// keys out, since a key may be part of a masked value.
    fn write_map(
        &mut self,
        field: &FieldPlan,
        key_type: Scalar,
        found: Range<usize>,
        depth: usize,
    ) -> AvroResult<()> {
        let start = self.occurrences.len();
        // The occurrences of each key's value. The last entry of a key counts.
        let mut entries = BTreeMap::new();
        for entry in found {
            let first_value = self.occurrences.len();
            let mut key = None;
            let mut reader = WireReader(self.occurrences[entry].value.bytes()?);
            while let Some(part) = reader.field()? {
                match part.number {
                    1 => key = Some(part.value),
                    2 => self.occurrences.push(Occurrence { field: 0, value: part.value }),
                    _ => return Err(wrong_wire_type()),
                }
            }
            entries.insert(key_type.key_text(key)?, first_value..self.occurrences.len());
        }

        if !entries.is_empty() {
            write_long(entries.len() as i64, self.out);
        }
        for (key, value) in entries {
            write_bytes(key.as_bytes(), self.out);
            self.write_value(field, value, depth)?;
            self.check_size()?;
        }
        self.out.push(0);
        self.occurrences.truncate(start);
        Ok(())
    }

    /// Handles the unknown fields of a message of the type `id`, of which there may be none.
    fn write_unknown(&mut self, id: MessageId, found: Range<usize>) -> AvroResult<()> {
        let unknown = &self.occurrences[found];
        match (self.keeps_unknown.contains(&id), unknown.first()) {
            (true, None) => self.out.push(NULL_BRANCH),
            (true, Some(_)) => {
                self.out.push(VALUE_BRANCH);
                write_bytes(&concatenate(unknown)?, self.out);
            }
            (false, None) => {}
            (false, Some(first)) => match self.plan.options.on_unknown_field {
                OnUnknownField::Keep => _ = self.lost_unknown.insert(id),
                OnUnknownField::Drop => {}
                OnUnknownField::Reject => {
                    let number =
                        WireReader(first.value.bytes()?).field()?.map_or(0, |it| it.number);
                    let why =
                        format!("has a field with the number {number}, which the schema lacks");
                    return Err(SchemaMismatch::new(why));
                }
            },
        }
        Ok(())
    }

    #[inline]
    fn check_size(&self) -> AvroResult<()> {
        if self.out.len() > self.size_limit {
            let limit = self.size_limit >> 20;
            return Err(SchemaMismatch::new(format!("makes the record larger than {limit} MiB")));
        }
        Ok(())
    }
}

/// Joins the bytes of occurrences. For messages, that is the same as merging them.
fn concatenate(parts: &[Occurrence<'_>]) -> AvroResult<Vec<u8>> {
    let mut joined = Vec::new();
    for part in parts {
        joined.extend(part.value.bytes()?);
    }
    Ok(joined)
}

/// Appends the name of an enum's value, or its number if the schema has no name for it.
fn write_enum(plan: &EnumPlan, value: WireValue<'_>, out: &mut Vec<u8>) -> AvroResult<()> {
    let number = Scalar::Int32.integer(value)?;
    match plan.names.get(&number) {
        Some(name) => write_bytes(name.as_bytes(), out),
        None => write_bytes(number.to_string().as_bytes(), out),
    }
    Ok(())
}
