//! The fast path for a payload: encodes it as Avro in one pass, if it is laid out as JsonConverter
//! writes it. That is with no white space, and with all fields in the schema's order.
//!
//! It reports no errors: text that it declines goes to `payload`, which accepts it or says what is
//! wrong. So it may decline a valid payload, but must never accept text that is not JSON.

use serde_json::value::RawValue;

use super::payload::{write_map, write_scalar};
use super::schema::{ConnectSchema, ConnectType, Kind};
use crate::records::avro::{Avro, Type, write_bytes, write_long};
use crate::records::json::JsonField;

/// Returns the record of a payload, or `None` to decline it.
pub(super) fn encode(schema: &ConnectSchema, payload: &str) -> Option<Avro> {
    let mut cursor = Cursor { rest: payload, out: Vec::with_capacity(payload.len()) };
    cursor.write(&schema.root)?;
    cursor.rest.is_empty().then_some(())?;
    schema.avro.check(&cursor.out).ok()?;
    Some(Avro { schema: schema.avro.clone(), bytes: cursor.out.into() })
}

/// The unread text of a payload, and the Avro so far. Its methods return `None` to decline the text.
struct Cursor<'a> {
    rest: &'a str,
    out: Vec<u8>,
}

impl<'a> Cursor<'a> {
    fn write(&mut self, kind: &ConnectType) -> Option<()> {
        if let Some(union) = kind.union {
            if self.expect("null").is_some() {
                self.out.push(union.null);
                return Some(());
            }
            self.out.push(union.value);
        }
        match &kind.kind {
            Kind::Struct(fields) => {
                self.expect("{")?;
                for field in fields {
                    self.expect(&field.lead)?;
                    self.write(&field.kind)?;
                }
                self.expect("}")
            }
            Kind::Array(of) => self.write_items(of),
            Kind::Scalar(Type::String) if let Some(text) = self.plain_string() => {
                write_bytes(text.as_bytes(), &mut self.out);
                Some(())
            }
            // `Schema::check` refuses a number that is too large for an `int`.
            Kind::Scalar(
                Type::Int | Type::Long | Type::Date | Type::Time(_) | Type::Timestamp { .. },
            ) if let Some(number) = self.integer() => {
                write_long(number, &mut self.out);
                Some(())
            }
            Kind::Map(_) | Kind::Pairs(_) => {
                let value = self.any_value()?;
                write_map(&kind.kind, value, &mut self.out)
            }
            scalar => {
                let value = self.any_value()?;
                write_scalar(scalar, value, &mut self.out)
            }
        }
    }

    fn write_items(&mut self, of: &ConnectType) -> Option<()> {
        self.expect("[")?;
        let mut is_first = true;
        while self.expect("]").is_none() {
            if !is_first {
                self.expect(",")?;
            }
            is_first = false;
            write_long(1, &mut self.out);
            self.write(of)?;
        }
        self.out.push(0);
        Some(())
    }

    #[inline]
    fn expect(&mut self, text: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
    }

    /// Reads a string that has no escape, and returns its content. Reads nothing otherwise.
    #[inline]
    fn plain_string(&mut self) -> Option<&'a str> {
        let inside = self.rest.strip_prefix('"')?;
        let (text, rest) = inside.split_at(memchr::memchr(b'"', inside.as_bytes())?);
        // Unlike `any`, this compiles to a loop with no branch for each byte.
        if text.bytes().fold(false, |has, byte| has | (byte == b'\\') | (byte < b' ')) {
            return None;
        }
        self.rest = &rest[1..];
        Some(text)
    }

    /// Reads the digits of an integer of 64 bits. Reads nothing otherwise. If a fraction follows, the
    /// caller finds no punctuation there, and declines.
    #[inline]
    fn integer(&mut self) -> Option<i64> {
        let sign = usize::from(self.rest.starts_with('-'));
        let digits = &self.rest.as_bytes()[sign..];
        let count = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count > 1 && digits[0] == b'0' {
            return None;
        }
        let (text, rest) = self.rest.split_at(sign + count);
        let number = text.parse().ok()?;
        self.rest = rest;
        Some(number)
    }

    /// Reads one JSON value of any type, other than null.
    fn any_value(&mut self) -> Option<JsonField<'a>> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<&RawValue>();
        let value = JsonField(values.next()?.ok()?.get());
        self.rest = &self.rest[values.byte_offset()..];
        Some(value).filter(|value| !value.is_null())
    }
}
