//! Validates Avro bytes against their schema. `writer_schema.rs` calls this once for each message,
//! and `default.rs` for each default value that it encodes. The other modules and the file encoders rely on it:
//! bytes that pass can be decoded, within fixed limits on depth, items and digits. Records that
//! `Shape` derives from valid records are not checked again.

use bigdecimal::num_bigint::BigInt;

use super::binary::AvroReader;
use super::mismatch::{AvroResult, SchemaMismatch};
use super::schema::{Id, Schema, Type};
use super::value::AvroValue;
use crate::base::counted;
use crate::records::json::JsonField;
use crate::records::json::number::MAX_DIGITS;

/// The deepest nesting that is accepted, since the readers recurse.
pub(super) const MAX_DEPTH: usize = 200;
/// How many more array items than bytes a record may have. Items such as null take no bytes, so
/// without a limit a short record could claim billions.
const MAX_EMPTY_ITEMS: usize = 1024;

pub(super) fn too_deep() -> SchemaMismatch {
    SchemaMismatch::new(format!("nests more than {MAX_DEPTH} deep"))
}

impl Schema {
    /// Checks that `bytes` are exactly one valid record.
    pub fn check(&self, bytes: &[u8]) -> AvroResult<()> {
        self.check_as(self.root, bytes)
    }

    /// Checks that `bytes` are exactly one valid value of the type `id`.
    pub(super) fn check_as(&self, id: Id, bytes: &[u8]) -> AvroResult<()> {
        let mut reader = AvroReader(bytes);
        let mut checker = Checker { schema: self, items_left: bytes.len() + MAX_EMPTY_ITEMS };
        checker.any(id, &mut reader, 0)?;
        match reader.0.len() {
            0 => Ok(()),
            extra => {
                Err(SchemaMismatch::new(format!("is followed by {}", counted(extra, "more byte"))))
            }
        }
    }

    /// Checks the record at the start of `bytes`, and returns its length.
    pub(super) fn check_first(&self, bytes: &[u8]) -> AvroResult<usize> {
        let mut reader = AvroReader(bytes);
        let max_items = bytes.len() + MAX_EMPTY_ITEMS;
        let mut checker = Checker { schema: self, items_left: max_items };
        checker.any(self.root, &mut reader, 0)?;
        let length = bytes.len() - reader.0.len();
        match max_items - checker.items_left <= length + MAX_EMPTY_ITEMS {
            true => Ok(length),
            false => Err(too_many_items()),
        }
    }
}

fn too_many_items() -> SchemaMismatch {
    SchemaMismatch::new("has more items than bytes")
}

/// Checks that no record type has more than [`MAX_EMPTY_ITEMS`] values that take no bytes. If each of
/// 60 record types has the next one twice, a record of no bytes has 2^60 values to check.
pub(super) fn check_empty_values(types: &[Type]) -> Result<(), String> {
    /// Counts the nulls and records within a type that are present whatever the bytes say.
    fn count(types: &[Type], id: Id, counts: &mut [Option<usize>], depth: usize) -> Option<usize> {
        let Type::Record { fields, .. } = &types[id] else {
            return Some(usize::from(types[id] == Type::Null));
        };
        if counts[id].is_none() && depth < MAX_DEPTH {
            let inner = fields.iter().map(|field| count(types, field.kind, counts, depth + 1));
            let total = inner.sum::<Option<usize>>()? + 1;
            counts[id] = Some(total).filter(|&total| total <= MAX_EMPTY_ITEMS);
        }
        counts[id]
    }
    let mut counts = vec![None; types.len()];
    match (0..types.len()).all(|id| count(types, id, &mut counts, 0).is_some()) {
        true => Ok(()),
        false => Err(format!(
            "a record always holds more than {MAX_EMPTY_ITEMS} nulls and records, or itself"
        )),
    }
}

/// The state of validating one record.
struct Checker<'a> {
    schema: &'a Schema,
    /// How many more array items the record may have.
    items_left: usize,
}

impl<'a> Checker<'a> {
    /// Checks one value of any type. Scalars are handled here, so that they are inlined into the
    /// caller's loop.
    #[inline(always)]
    fn any(&mut self, id: Id, reader: &mut AvroReader<'a>, depth: usize) -> AvroResult<()> {
        match &self.schema[id] {
            Type::Array(_) | Type::Map(_) | Type::Union(_) | Type::Record { .. } => {
                self.nested(id, reader, depth)
            }
            kind @ Type::Decimal { precision, .. } => check_digits(reader.value(kind)?, *precision),
            kind @ Type::BigDecimal => check_digits(reader.value(kind)?, MAX_DIGITS),
            Type::String => {
                let mut again = *reader;
                // Most strings are short and ASCII, and this test is much cheaper than validating
                // UTF-8.
                if reader.bytes()?.is_ascii() { Ok(()) } else { again.text().map(drop) }
            }
            Type::Json => match JsonField::parse(reader.bytes()?) {
                Some(_) => Ok(()),
                None => Err(SchemaMismatch::new("is not JSON")),
            },
            Type::Long | Type::Timestamp { .. } => reader.long().map(drop),
            Type::Int => reader.int().map(drop),
            Type::Double => reader.take(8).map(drop),
            Type::Boolean => reader.boolean().map(drop),
            Type::Null => Ok(()),
            kind => reader.value(kind).map(drop),
        }
    }

    /// Checks a union, record, array or map.
    fn nested(&mut self, id: Id, reader: &mut AvroReader<'a>, depth: usize) -> AvroResult<()> {
        match &self.schema[id] {
            Type::Union(branches) => self.any(*reader.choice(branches)?.1, reader, depth),
            _ if depth == MAX_DEPTH => Err(too_deep()),
            Type::Record { fields, .. } => fields.iter().try_for_each(|field| {
                self.any(field.kind, reader, depth + 1).map_err(|why| why.within(&field.name))
            }),
            Type::Array(of) => reader.items(|reader, index| {
                self.items_left = self.items_left.checked_sub(1).ok_or_else(too_many_items)?;
                self.any(*of, reader, depth + 1).map_err(|why| why.within(index))
            }),
            Type::Map(of) => reader.items(|reader, _| {
                reader.text()?;
                // The error leaves out the key, which may be part of a masked value.
                self.any(*of, reader, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

/// Checks that a decimal has at most `precision` digits.
fn check_digits(value: AvroValue<'_>, precision: u32) -> AvroResult<()> {
    let AvroValue::Decimal { digits, scale } = value else { return Ok(()) };
    let fits = match value.count() {
        Some(number) => number.unsigned_abs().checked_ilog10().is_none_or(|log| log < precision),
        None => {
            digits.len() <= MAX_DIGITS as usize
                && BigInt::from_signed_bytes_be(digits).magnitude().to_string().len()
                    <= precision as usize
        }
    };
    match fits && scale.unsigned_abs() <= MAX_DIGITS {
        true => Ok(()),
        false => Err(SchemaMismatch::new(format!("has more than its {precision} digits"))),
    }
}
