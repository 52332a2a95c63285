//! The public [`Parsed`] record, which the `Parse` bolt emits for every input format. One stream, and
//! so one sink, can therefore carry topics of different formats.
//!
//! [`json_of`], [`avro_of`] and [`parsed_of`] are for components that take records of any type, and
//! treat the built-in types specially.

use std::any::Any;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::avro::{Avro, Schema};
use super::change::Change;
use super::json::Json;
use crate::base::{Error, Result};

/// A record of any input format, as the [`Parse`](crate::Parse) bolt emits it. All built-in bolts and
/// sinks take it. It serializes as a JSON object.
#[derive(Clone, Debug)]
pub struct Parsed {
    pub(crate) body: Body,
    /// Set if the record comes from a change stream.
    pub(crate) change: Option<Arc<Change>>,
    /// The columns that a registry's JSON Schema declares for a JSON body.
    pub(crate) json_schema: Option<Arc<Schema>>,
}

/// The fields of a [`Parsed`] record.
#[derive(Clone, Debug)]
pub(crate) enum Body {
    /// The text of a JSON object, for a format that declares no types.
    Json(Json),
    /// Avro bytes with their schema, for any format that declares types.
    Avro(Avro),
}

impl Parsed {
    #[inline]
    fn new(body: Body) -> Self {
        Self { body, change: None, json_schema: None }
    }

    /// Returns a record with other fields, which keeps all else that is known about this record.
    pub(crate) fn with_body(&self, body: Body) -> Self {
        Self { body, change: self.change.clone(), json_schema: self.json_schema.clone() }
    }

    /// Deserializes the record as a type of your own.
    ///
    /// Fails with a [`reject`](Error::reject) error if the record does not fit `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.body {
            Body::Avro(avro) => avro.read(),
            Body::Json(json) => serde_json::from_slice(json.as_bytes()).map_err(|error| {
                Error::reject(format!("the value is not the expected record: {error}"))
            }),
        }
    }
}

impl From<Json> for Parsed {
    #[inline]
    fn from(json: Json) -> Self {
        Self::new(Body::Json(json))
    }
}

impl From<Avro> for Parsed {
    #[inline]
    fn from(avro: Avro) -> Self {
        Self::new(Body::Avro(avro))
    }
}

impl Serialize for Parsed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.body {
            Body::Json(json) => json.serialize(serializer),
            Body::Avro(avro) => avro.serialize(serializer),
        }
    }
}

/// Returns the record if it is a [`Parsed`].
#[inline]
pub(crate) fn parsed_of<T: Any>(record: &T) -> Option<&Parsed> {
    (record as &dyn Any).downcast_ref()
}

/// Returns the record if it is a [`Json`], or its body if it is a [`Parsed`] with such a body.
#[inline]
pub(crate) fn json_of<T: Any>(record: &T) -> Option<&Json> {
    match parsed_of(record) {
        Some(Parsed { body: Body::Json(json), .. }) => Some(json),
        _ => (record as &dyn Any).downcast_ref(),
    }
}

/// Returns the record if it is an [`Avro`], or its body if it is a [`Parsed`] with such a body.
#[inline]
pub(crate) fn avro_of<T: Any>(record: &T) -> Option<&Avro> {
    match parsed_of(record) {
        Some(Parsed { body: Body::Avro(avro), .. }) => Some(avro),
        _ => (record as &dyn Any).downcast_ref(),
    }
}
