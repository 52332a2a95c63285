//! Writes the key of a record for a dedup or a repartition, as the compact JSON that is then
//! hashed. A key of several fields is a JSON array. The hashes are stored and choose partitions, so
//! these bytes must never change.
//!
//! `bolts::dedup` and `repartition::builder` call this. A key from field paths is written with
//! sorted names. A key from a closure is written as serde serializes it.

use std::sync::Arc;

use serde::Serialize;

use crate::base::{Error, Result};
use crate::records::View;
use crate::records::avro::BytesAs;
use crate::records::json::{FieldPath, JsonValue, Lossless, PathTarget, is_wrapped_null};
use crate::tuple::{Record, Tuple};

/// How deeply a key may nest.
const MAX_DEPTH: usize = 32;

/// Appends the JSON of a tuple's key to a buffer, or rejects the record.
pub(crate) type WriteKey<T> = Arc<dyn Fn(Tuple<'_, T>, &mut Vec<u8>) -> Result<()> + Send + Sync>;

/// Builds a [`WriteKey`]. The field is what errors call the key, such as "dedup".
#[derive(Clone, Copy)]
pub(crate) struct KeyWriterBuilder(pub &'static str);

impl KeyWriterBuilder {
    /// Uses a part of the record as the key.
    pub fn part<T: Record, K: Serialize + ?Sized>(
        self,
        key: impl Fn(&T) -> &K + Send + Sync + 'static,
    ) -> WriteKey<T> {
        Arc::new(move |tuple, out| self.write_json(key(&tuple), out))
    }

    /// Uses a computed value as the key.
    pub fn value<T: Record, K: Serialize>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> WriteKey<T> {
        Arc::new(move |tuple, out| self.write_json(&key(&tuple), out))
    }

    /// Uses one or more field paths as the key. A record is rejected if any of them is absent or
    /// null.
    pub fn fields<T: Serialize + Record>(self, fields: Vec<FieldPath>) -> WriteKey<T> {
        Arc::new(move |tuple, out| self.write_fields(&fields, tuple, out))
    }

    /// Like [`fields`](Self::fields), but also rejects a record whose fields are all empty strings. That
    /// is how CSV and Protobuf write an absent id, and all such records would count as one.
    pub fn identifying_fields<T: Serialize + Record>(self, fields: Vec<FieldPath>) -> WriteKey<T> {
        let empty = match fields.len() {
            1 => r#""""#.to_owned(),
            count => format!("[{}]", vec![r#""""#; count].join(",")),
        };
        Arc::new(move |tuple, out| {
            let start = out.len();
            self.write_fields(&fields, tuple, out)?;
            match &fields[..] {
                [first, ..] if out[start..] == *empty.as_bytes() => {
                    Err(Error::reject(format!("the {} key `{first}` is empty", self.0)))
                }
                _ => Ok(()),
            }
        })
    }

    #[inline(always)]
    fn write_fields<T: Serialize + Record>(
        self,
        fields: &[FieldPath],
        tuple: Tuple<'_, T>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let is_wanted = |name: &str| fields.iter().any(|path| path.needs_member(name));
        let mut scratch = Vec::new();
        let record = View::of_part(tuple.record(), &is_wanted, BytesAs::Base64, &mut scratch)?;
        if let [only] = fields {
            return self.write_field(only, tuple, record, out);
        }
        for (index, path) in fields.iter().enumerate() {
            out.push(if index == 0 { b'[' } else { b',' });
            self.write_field(path, tuple, record, out)?;
        }
        out.push(b']');
        Ok(())
    }

    fn write_json(self, key: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(out, &Lossless(key))
            .map_err(|error| Error::reject(format!("the {} key has no JSON form: {error}", self.0)))
    }

    #[inline(always)]
    fn write_field<T>(
        self,
        path: &FieldPath,
        tuple: Tuple<'_, T>,
        record: View<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let reject = |why: &str| Error::reject(format!("the {} key `{path}` {why}", self.0));
        let mut scratch = Vec::new();
        match path.find_decoded(tuple, record, &mut scratch)? {
            None => Err(reject("is missing")),
            Some(value) if value.is_null() => Err(reject("is null")),
            Some(JsonValue::Bytes(key))
                if *path.target() == PathTarget::Key && is_wrapped_null(key) =>
            {
                Err(reject("is null, in Kafka Connect's envelope"))
            }
            Some(JsonValue::Json(field)) => field
                .write_canonical(out, MAX_DEPTH)
                .ok_or_else(|| reject("nests too deeply, or has an unpaired surrogate escape")),
            Some(JsonValue::Integer(number)) => self.write_json(&number, out),
            Some(JsonValue::Bytes(bytes) | JsonValue::Binary(bytes)) => {
                match std::str::from_utf8(bytes) {
                    Ok(text) => self.write_json(text, out),
                    Err(_) => self.write_json(bytes, out),
                }
            }
        }
    }
}
