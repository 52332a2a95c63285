//! Rejects a record in which a sink finds none of its columns. The fields of such a record usually lie
//! inside an envelope or another object, so the error names the setting that unwraps it. Also recognizes
//! Kafka Connect's envelope around a key that no decoder has unwrapped.

use std::any::Any;

use super::field::{JsonField, JsonMember};
use super::names::{escaped, is_same_name};
use super::path::{FieldPath, PathTarget, find_member};
use crate::base::{Error, Result};
use crate::records::parsed_of;
use crate::tuple::Tuple;

/// Rejects a record that fills none of a table's `columns`, each of which has a name and perhaps a path.
/// The row of such a record would have only what the message gives it, such as a key. Two cases pass: a
/// change, which may have no fields, and any record for a table that stores `$value`.
pub(crate) fn require_a_column<'c, T: Any>(
    tuple: Tuple<'_, T>,
    members: &[JsonMember<'_>],
    columns: impl Iterator<Item = (&'c str, Option<&'c FieldPath>)>,
) -> Result<()> {
    let mut wanted = Vec::new();
    for (name, path) in columns {
        let is_found = match path {
            None => find_member(members, name).is_some(),
            Some(path) if path.member().is_some() => path.find_in(tuple, members).is_some(),
            Some(path) => *path.target() == PathTarget::Value,
        };
        if is_found {
            return Ok(());
        }
        wanted.extend(path.map_or(Some(name), FieldPath::member));
    }
    if wanted.is_empty() || parsed_of(tuple.record()).is_some_and(|record| record.change.is_some())
    {
        return Ok(());
    }
    let advice = unwrapping_advice(members, &wanted);
    Err(Error::reject(format!("the record has none of the table's columns{advice}")))
}

/// Adds to the error about a missing key `field` which setting would unwrap the record, if any.
pub(crate) fn with_unwrapping_advice(
    error: Error,
    members: &[JsonMember<'_>],
    field: &str,
) -> Error {
    error.with_message(format!("{error}{}", unwrapping_advice(members, &[field])))
}

/// Returns the payload if these are exactly the members of Kafka Connect's envelope.
pub(crate) fn connect_payload<'a>(members: &[JsonMember<'a>]) -> Option<JsonField<'a>> {
    let (_, payload) = members.iter().find(|(name, _)| name == "payload")?;
    (members.len() == 2 && members.iter().any(|(name, _)| name == "schema")).then_some(*payload)
}

/// Whether a message's key is Kafka Connect's envelope around null, which stands for no key.
pub(crate) fn is_wrapped_null(key: &[u8]) -> bool {
    let may_be = key.starts_with(b"{") && memchr::memmem::find(key, b"\"payload\"").is_some();
    let members = may_be.then(|| JsonField::parse(key)?.members()).flatten();
    members.and_then(|members| connect_payload(&members)).is_some_and(JsonField::is_null)
}

/// Returns the end of an error about a record with these `members`, which has none of the `wanted`
/// fields. It is empty, or begins with a semicolon.
pub(crate) fn unwrapping_advice(members: &[JsonMember<'_>], wanted: &[&str]) -> String {
    let is_change_event = |members: &[JsonMember<'_>]| {
        has(members, "op") && (has(members, "after") || has(members, "before"))
    };
    let payload = members.iter().find(|(name, _)| name == "payload" && has(members, "schema"));
    let payload = payload.map(|(_, value)| value.members().unwrap_or_default());
    if is_change_event(payload.as_deref().unwrap_or(members)) {
        return "; it looks like a change event, so set `parse.envelope = \"debezium\"`".to_owned();
    }
    if payload.is_some() {
        return "; it looks like Kafka Connect's envelope, so set `parse.envelope = \"connect\"`"
            .to_owned();
    }
    let has_wanted = |(_, value): &&JsonMember<'_>| {
        let inner = value.members().unwrap_or_default();
        wanted.iter().any(|name| has(&inner, name))
    };
    match members.iter().find(has_wanted) {
        Some((name, _)) => {
            format!("; to use those inside an object, set `shape.lift = {:?}`", escaped(name))
        }
        None => String::new(),
    }
}

fn has(members: &[JsonMember<'_>], wanted: &str) -> bool {
    members.iter().any(|(name, _)| is_same_name(name, wanted))
}
