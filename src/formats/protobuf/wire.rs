//! Protobuf's wire format: a message is a sequence of fields, each a number and a value of one of five
//! wire types. The other modules here read and write all Protobuf bytes through this one.

use crate::records::avro::{AvroResult, SchemaMismatch};

/// The deepest nesting of messages that is accepted, since the readers recurse.
pub(super) const MAX_DEPTH: usize = 64;

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const LENGTH: u64 = 2;
const START_GROUP: u64 = 3;
const END_GROUP: u64 = 4;
const FIXED32: u64 = 5;

/// A field's value, as far as it can be read without a schema.
#[derive(Clone, Copy)]
pub(super) enum WireValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    /// A string, bytes, a message, or packed numbers.
    Bytes(&'a [u8]),
    /// The fields of a proto2 group.
    Group(&'a [u8]),
}

/// One occurrence of a field in a message.
#[derive(Clone, Copy)]
pub(super) struct WireField<'a> {
    pub number: u32,
    pub value: WireValue<'a>,
    /// The whole encoding, with the tag.
    pub encoded: &'a [u8],
}

/// Reads Protobuf from a slice. The field is the bytes that are still unread.
pub(super) struct WireReader<'a>(pub &'a [u8]);

#[cold]
fn truncated() -> SchemaMismatch {
    SchemaMismatch::new("is truncated")
}

#[cold]
fn invalid_tag() -> SchemaMismatch {
    SchemaMismatch::new("has an invalid field tag")
}

#[cold]
pub(super) fn wrong_wire_type() -> SchemaMismatch {
    SchemaMismatch::new("was written with another type than the schema declares")
}

/// Returns the depth of a message within one at `depth`, unless that is too deep.
#[inline]
pub(super) fn deeper(depth: usize) -> AvroResult<usize> {
    if depth >= MAX_DEPTH {
        return Err(SchemaMismatch::new(format!("nests more than {MAX_DEPTH} messages deep")));
    }
    Ok(depth + 1)
}

impl<'a> WireReader<'a> {
    /// Returns the next field, or `None` at the end of the message.
    #[inline(always)]
    pub fn field(&mut self) -> AvroResult<Option<WireField<'a>>> {
        let before = self.0;
        if before.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = self.tag()?;
        let value = match wire_type {
            START_GROUP => WireValue::Group(self.group(number)?),
            _ => self.value(wire_type)?,
        };
        Ok(Some(WireField { number, value, encoded: &before[..before.len() - self.0.len()] }))
    }

    /// Reads a field's number and its wire type.
    #[inline(always)]
    fn tag(&mut self) -> AvroResult<(u32, u64)> {
        match u32::try_from(self.varint()?) {
            Ok(tag @ 8..) => Ok((tag >> 3, u64::from(tag & 7))),
            _ => Err(invalid_tag()),
        }
    }

    /// Reads a value of any wire type but a group.
    #[inline(always)]
    fn value(&mut self, wire_type: u64) -> AvroResult<WireValue<'a>> {
        match wire_type {
            VARINT => self.varint().map(WireValue::Varint),
            FIXED64 => self.fixed64().map(WireValue::Fixed64),
            FIXED32 => self.fixed32().map(WireValue::Fixed32),
            LENGTH => {
                let length = usize::try_from(self.varint()?).map_err(|_| truncated())?;
                self.0.split_off(..length).map(WireValue::Bytes).ok_or_else(truncated)
            }
            _ => Err(invalid_tag()),
        }
    }

    /// Reads up to the end of the group `number`, and returns the fields within it.
    fn group(&mut self, number: u32) -> AvroResult<&'a [u8]> {
        let start = self.0;
        let mut open_groups = 0usize;
        loop {
            let length = start.len() - self.0.len();
            match self.tag()? {
                (_, START_GROUP) => open_groups += 1,
                (_, END_GROUP) if open_groups > 0 => open_groups -= 1,
                (ended, END_GROUP) if ended == number => return Ok(&start[..length]),
                (_, wire_type) => _ = self.value(wire_type)?,
            }
        }
    }

    #[inline(always)]
    pub fn varint(&mut self) -> AvroResult<u64> {
        // Most numbers are tags and lengths that fit one byte.
        match self.0 {
            [byte @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(*byte))
            }
            _ => self.multi_byte_varint(),
        }
    }

    fn multi_byte_varint(&mut self) -> AvroResult<u64> {
        let mut number = 0;
        for (index, &byte) in self.0.iter().enumerate().take(10) {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 && (index < 9 || byte < 2) {
                self.0 = &self.0[index + 1..];
                return Ok(number);
            }
        }
        if self.0.len() < 10 {
            return Err(truncated());
        }
        Err(SchemaMismatch::new("has a number of over 64 bits"))
    }

    #[inline]
    pub fn fixed64(&mut self) -> AvroResult<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn fixed32(&mut self) -> AvroResult<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    fn array<const SIZE: usize>(&mut self) -> AvroResult<[u8; SIZE]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

impl<'a> WireValue<'a> {
    /// Returns the content of a `bytes` field or of a message.
    #[inline]
    pub fn bytes(self) -> AvroResult<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(wrong_wire_type()) }
    }

    #[inline]
    pub fn text(self) -> AvroResult<&'a str> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| SchemaMismatch::new("is not UTF-8"))
    }

    /// Appends the value as the field `number`.
    pub fn write(self, number: u32, out: &mut Vec<u8>) {
        let tag = |wire_type| u64::from(number) << 3 | wire_type;
        match self {
            Self::Varint(value) => {
                write_varint(tag(VARINT), out);
                write_varint(value, out);
            }
            Self::Fixed64(value) => {
                write_varint(tag(FIXED64), out);
                out.extend(value.to_le_bytes());
            }
            Self::Fixed32(value) => {
                write_varint(tag(FIXED32), out);
                out.extend(value.to_le_bytes());
            }
            Self::Bytes(bytes) => {
                write_varint(tag(LENGTH), out);
                write_varint(bytes.len() as u64, out);
                out.extend(bytes);
            }
            Self::Group(fields) => {
                write_varint(tag(START_GROUP), out);
                out.extend(fields);
                write_varint(tag(END_GROUP), out);
            }
        }
    }
}

fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Returns the last value of each of the fields 1 to `COUNT`. It is for messages whose fields are
/// fixed, such as the entries of a map, so any other field is an error.
#[inline]
pub(super) fn last_values<const COUNT: usize>(
    message: &[u8],
) -> AvroResult<[Option<WireValue<'_>>; COUNT]> {
    let mut values = [None; COUNT];
    let mut reader = WireReader(message);
    while let Some(field) = reader.field()? {
        let slot = values.get_mut(field.number as usize - 1).ok_or_else(wrong_wire_type)?;
        *slot = Some(field.value);
    }
    Ok(values)
}

/// Returns the content of each occurrence of the message field `number`.
pub(super) fn occurrences(message: &[u8], number: u32) -> AvroResult<Vec<&[u8]>> {
    let mut found = Vec::new();
    let mut reader = WireReader(message);
    while let Some(field) = reader.field()? {
        if field.number == number {
            found.push(field.value.bytes()?);
        }
    }
    Ok(found)
}
