//! Recognizes a record whose fields lie inside an envelope or another object. A sink that finds none of
//! its columns in a record uses this to name the setting that unwraps it.

use super::field::JsonMember;
use super::names::{escaped, is_same_name};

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
