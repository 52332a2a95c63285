//! The primitives of Avro's binary encoding: variable-length numbers, lengths, and the blocks of
//! arrays and maps. Everything that reads or writes Avro bytes is built on them, including the file
//! encoders.

use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Id, Schema, Type};

/// Appends an `int` or a `long`, as a zigzag variable-length number.
pub(crate) fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Appends `bytes` or a `string`: the length, then the content.
pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Appends a `big-decimal`. `digits` is its unscaled value, in big-endian two's complement.
pub(crate) fn write_big_decimal(digits: &[u8], scale: i64, out: &mut Vec<u8>) {
    let mut content = Vec::new();
    write_bytes(digits, &mut content);
    write_long(scale, &mut content);
    write_bytes(&content, out);
}

/// Reads Avro from a slice. The field is the bytes that are still unread.
#[derive(Clone, Copy)]
pub(crate) struct AvroReader<'a>(pub &'a [u8]);

#[cold]
fn truncated_error() -> SchemaMismatch {
    SchemaMismatch::new("is truncated")
}

impl<'a> AvroReader<'a> {
    #[inline]
    pub fn long(&mut self) -> AvroResult<i64> {
        // Most numbers are lengths and indexes that fit one byte.
        match self.0 {
            [byte @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok(i64::from(byte >> 1) ^ -i64::from(byte & 1))
            }
            _ => self.multi_byte_long(),
        }
    }

    fn multi_byte_long(&mut self) -> AvroResult<i64> {
        let mut number = 0u64;
        for (index, &byte) in self.0.iter().enumerate().take(10) {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 && (index < 9 || byte < 2) {
                self.0 = &self.0[index + 1..];
                return Ok((number >> 1) as i64 ^ -((number & 1) as i64));
            }
        }
        Err(if self.0.len() < 10 {
            truncated_error()
        } else {
            SchemaMismatch::new("has a number of over 64 bits")
        })
    }

    #[inline]
    pub fn int(&mut self) -> AvroResult<i32> {
        self.long()?.try_into().map_err(|_| SchemaMismatch::new("has an int of over 32 bits"))
    }

    #[inline]
    pub fn boolean(&mut self) -> AvroResult<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            [other] => Err(SchemaMismatch::new(format!("has {other} for a boolean"))),
        }
    }

    /// Reads the next `length` bytes.
    #[inline]
    pub fn take(&mut self, length: usize) -> AvroResult<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(truncated_error)
    }

    /// Reads the next `LENGTH` bytes as a Rust array.
    #[inline]
    pub fn array<const LENGTH: usize>(&mut self) -> AvroResult<[u8; LENGTH]> {
        self.take(LENGTH)?.try_into().map_err(|_| truncated_error())
    }

    #[inline]
    pub fn bytes(&mut self) -> AvroResult<&'a [u8]> {
        let length =
            self.long()?.try_into().map_err(|_| SchemaMismatch::new("has a negative length"))?;
        self.take(length)
    }

    #[inline]
    pub fn text(&mut self) -> AvroResult<&'a str> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| SchemaMismatch::new("is not UTF-8"))
    }

    /// Reads the index of a union's branch or an enum's symbol. Returns the index and that element
    /// of `choices`.
    #[inline]
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> AvroResult<(usize, &'c T)> {
        let index = self.long()?;
        let chosen = usize::try_from(index).ok().and_then(|at| Some((at, choices.get(at)?)));
        chosen.ok_or_else(|| {
            SchemaMismatch::new(format!(
                "has the index {index}, but its union or enum has only {} choices",
                choices.len()
            ))
        })
    }

    /// Reads the start of a block of an array or a map, and returns its number of items. 0 marks
    /// the end.
    #[inline]
    pub fn block(&mut self) -> AvroResult<u64> {
        let count = self.long()?;
        // A negative count is followed by the block's size in bytes.
        if count < 0 {
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    /// Calls `read` for each item of an array or a map, with its index.
    #[inline]
    pub fn items(
        &mut self,
        mut read: impl FnMut(&mut Self, usize) -> AvroResult<()>,
    ) -> AvroResult<()> {
        let mut index = 0;
        while let count @ 1.. = self.block()? {
            for _ in 0..count {
                read(self, index)?;
                index += 1;
            }
        }
        Ok(())
    }

    /// Skips one value, and returns its bytes. The value must have passed [`Schema::check`].
    pub fn skip(&mut self, schema: &Schema, id: Id) -> AvroResult<&'a [u8]> {
        let before = self.0;
        match &schema[id] {
            Type::String => {
                self.bytes()?;
            }
            Type::Array(of) => self.items(|items, _| items.skip(schema, *of).map(drop))?,
            Type::Map(of) => {
                self.items(|map, _| map.bytes().and(map.skip(schema, *of)).map(drop))?
            }
            Type::Union(branches) => {
                let (_, &branch) = self.choice(branches)?;
                self.skip(schema, branch)?;
            }
            Type::Record { fields, .. } => {
                fields.iter().try_for_each(|field| self.skip(schema, field.kind).map(drop))?
            }
            scalar => {
                self.value(scalar)?;
            }
        }
        Ok(&before[..before.len() - self.0.len()])
    }
}
