//! Presents a record of any type as JSON text, so that sinks, keys and expressions need only one
//! way to read fields. A [`FieldPath`](super::json::FieldPath) then finds a field in the view. The
//! text is an object for a `Json` or an `Avro`, but a user's type may serialize as any JSON value.

use std::any::Any;

use serde::Serialize;

use super::avro::{BytesAs, SchemaMismatch};
use super::json::{Hint, JsonField, Lossless, check_text, is_same};
use super::{avro_of, json_of};
use crate::base::{Error, Result};

/// A record of any type, as borrowed JSON text.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub text: &'a str,
    /// The locations of the members that the parser has already found. Empty unless the record is a
    /// [`Json`](super::json::Json).
    pub(super) hints: &'a [Option<Hint>],
    /// Whether the text is known to have no line break.
    pub is_one_line: bool,
}

impl<'a> View<'a> {
    /// An empty record, for a caller that needs a view but will read no field of it.
    pub const NOTHING: Self = Self { text: "{}", hints: &[], is_one_line: true };

    /// Returns the view of a record. A [`Json`](super::json::Json) is borrowed as it is. Any other record is
    /// serialized into `scratch`.
    #[inline]
    pub fn of<T: Serialize + Any>(record: &'a T, scratch: &'a mut Vec<u8>) -> Result<Self> {
        Self::of_part(record, &|_| true, BytesAs::Base64, scratch)
    }

    /// Like [`of`](Self::of), but may omit the top-level members for which `is_wanted` is false,
    /// which saves converting them. `bytes_as` chooses how Avro's binary values are written.
    #[inline]
    pub fn of_part<T: Serialize + Any>(
        record: &'a T,
        is_wanted: &dyn Fn(&str) -> bool,
        bytes_as: BytesAs,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Self> {
        if let Some(json) = json_of(record) {
            return Ok(json.view());
        }
        scratch.clear();
        match avro_of(record) {
            Some(avro) => {
                avro.write_json(is_wanted, bytes_as, scratch).map_err(SchemaMismatch::reject)?
            }
            None => serde_json::to_writer(&mut *scratch, &Lossless(record))
                .map_err(|error| Error::reject(format!("the record has no JSON form: {error}")))?,
        }
        Self::of_text(scratch)
    }

    /// Returns the view of text that the caller knows to be valid JSON. Only its UTF-8 is checked.
    #[inline]
    pub fn of_text(json: &'a [u8]) -> Result<Self> {
        Ok(Self { text: check_text(json)?, hints: &[], is_one_line: false })
    }

    /// Returns the whole record as one value.
    pub fn whole(self) -> JsonField<'a> {
        JsonField(self.text)
    }

    /// Returns the top-level member that has exactly this name.
    pub fn member(self, name: &str) -> Option<JsonField<'a>> {
        let part = |(start, end): (u32, u32)| &self.text[start as usize..end as usize];
        match self
            .hints
            .iter()
            .flatten()
            .find(|hint| is_same(part(hint.name).as_bytes(), name.as_bytes()))
        {
            Some(hint) => Some(JsonField(part(hint.value))),
            None => self.whole().get(name),
        }
    }
}
