use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result};
use crate::records::json::{FieldPath, Json, check_text};
use crate::tuple::{Message, Record, Tuple};

/// Parses each message into a `T`, and rejects those that are not one.
pub struct ParseJson<T>(PhantomData<fn() -> T>);

impl<T> ParseJson<T> {
    /// Give this function itself to [`Stream::bolt`](crate::Stream::bolt).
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
        let text = check_text(input.value().unwrap_or_default())?;
        out.emit(serde_json::from_str(text).map_err(|error| {
            let what = if error.is_data() { "not the expected record" } else { "not valid JSON" };
            Error::reject(format!("the value is {what}: {error}"))
        })?);
        Ok(())
    }
}

/// Checks that each message is a JSON object, and keeps it as text. This is the fastest way to
/// carry records that no bolt of yours looks into.
#[derive(Clone, Default)]
pub struct CheckJson {
    members: Vec<String>,
}

impl CheckJson {
    /// `fields` are found in the same pass, which saves later components another.
    pub fn new<'a>(fields: impl IntoIterator<Item = &'a FieldPath>) -> Self {
        let mut members: Vec<String> = Vec::new();
        for name in fields.into_iter().filter_map(FieldPath::member) {
            if !members.iter().any(|known| known == name) {
                members.push(name.to_owned());
            }
        }
        Self { members }
    }
}

impl Bolt<Message> for CheckJson {
    type Out = Json;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<Json>) -> Result<()> {
        out.emit(Json::parse_finding(input.shared_value(), &self.members)?);
        Ok(())
    }
}
