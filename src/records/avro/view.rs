//! The JSON form of any record, which sinks and keys look into.

use std::any::Any;

use serde::Serialize;

use super::{Avro, BytesAs, SchemaMismatch};
use crate::base::{Error, Result};
use crate::records::json::{Json, Lossless, View};

impl<'a> View<'a> {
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
}
