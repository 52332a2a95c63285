//! The JSON form of any record, which sinks and keys look into.

use std::any::Any;

use serde::Serialize;

use super::avro::{Avro, BytesAs, SchemaMismatch};
use super::json::{Hint, Json, JsonField, Lossless, check_text, is_same};
use crate::base::{Error, Result};

/// Any record, as JSON.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub text: &'a str,
    pub(super) hints: &'a [Option<Hint>],
    /// Whether the text is known to have no line break.
    pub is_one_line: bool,
}

impl<'a> View<'a> {
    /// Stands for a record that nobody looks into.
    pub const NOTHING: Self = Self { text: "{}", hints: &[], is_one_line: true };

    /// A [`Json`] is used as it is. Any other record is serialized into `scratch`.
    #[inline]
    pub fn of<T: Serialize + Any>(record: &'a T, scratch: &'a mut Vec<u8>) -> Result<Self> {
        Self::of_part(record, &|_| true, BytesAs::Base64, scratch)
    }

    /// The same, but it may lack the top-level members that are not wanted.
    #[inline]
    pub fn of_part<T: Serialize + Any>(
        record: &'a T,
        is_wanted: &dyn Fn(&str) -> bool,
        bytes_as: BytesAs,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Self> {
        if let Some(json) = (record as &dyn Any).downcast_ref::<Json>() {
            return Ok(json.view());
        }
        scratch.clear();
        match (record as &dyn Any).downcast_ref::<Avro>() {
            Some(avro) => {
                avro.write_json(is_wanted, bytes_as, scratch).map_err(SchemaMismatch::reject)?
            }
            None => serde_json::to_writer(&mut *scratch, &Lossless(record))
                .map_err(|error| Error::reject(format!("the record has no JSON form: {error}")))?,
        }
        Self::of_text(scratch)
    }

    #[inline]
    pub fn of_text(json: &'a [u8]) -> Result<Self> {
        Ok(Self { text: check_text(json)?, hints: &[], is_one_line: false })
    }

    pub fn whole(self) -> JsonField<'a> {
        JsonField(self.text)
    }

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
