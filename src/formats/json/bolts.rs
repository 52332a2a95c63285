//! The bolts that parse JSON messages: [`CheckJson`] keeps the text, and [`ParseJson`] deserializes
//! it.
//!
//! Neither bolt gets tombstones, which the engine takes out first.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::decoder::{JsonDecoder, explain_frame};
use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result};
use crate::formats::recognize::explain_for;
use crate::records::json::{FieldPath, Json, check_text, split_registry_frame};
use crate::tuple::{Message, Record, Tuple};

/// Parses each message as JSON into a `T`. A message that is not a valid `T` is rejected. The JSON may
/// follow a schema registry's five bytes.
pub struct ParseJson<T>(PhantomData<fn() -> T>);

impl<T> ParseJson<T> {
    /// Creates the bolt. Pass `ParseJson::<T>::new` to [`Stream::bolt`](crate::Stream::bolt) as the
    /// factory.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T> Default for ParseJson<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: DeserializeOwned + Record> Bolt<Message> for ParseJson<T> {
    type Out = T;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<T>) -> Result<()> {
        let value = input.value().unwrap_or_default();
        let (_, json) = split_registry_frame(value);
        let explain = |error| explain_for("json", explain_frame(value, error), &input);
        let text = check_text(json).map_err(explain)?;
        let record = serde_json::from_str(text).map_err(|error| match error.is_data() {
            true => Error::reject(format!("the value is not the expected record: {error}")),
            false => explain(Error::reject(format!("the value is not valid JSON: {error}"))),
        })?;
        out.emit(record);
        Ok(())
    }
}

/// Checks that each message is a JSON object, and keeps it as text. This is the fastest way to
/// carry records whose fields your own bolts do not read. The JSON may follow a schema registry's five
/// bytes.
#[derive(Clone, Default)]
pub struct CheckJson {
    decoder: JsonDecoder,
}

impl CheckJson {
    /// Creates the bolt. It locates `fields` while it checks a message, so that later components
    /// need not scan the text again to read them.
    pub fn new<'a>(fields: impl IntoIterator<Item = &'a FieldPath>) -> Self {
        Self { decoder: JsonDecoder::finding(fields) }
    }
}

impl Bolt<Message> for CheckJson {
    type Out = Json;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<Json>) -> Result<()> {
        let json = self.decoder.read(input.shared_value());
        out.emit(json.map_err(|error| explain_for("json", error, &input))?);
        Ok(())
    }
}
