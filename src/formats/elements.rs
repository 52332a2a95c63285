//! Emits what a decoder has found in a message, for the parse bolts. If that is several records,
//! each is emitted as an element, which can be rejected and replayed alone.
//!
//! In a replay of dead letters, only the elements that are missing somewhere are emitted.

use super::split::{MAX_ELEMENTS, too_many_elements};
use crate::api::{Context, Emitter};
use crate::base::{Error, ErrorKind, Result, counted};
use crate::records::Parsed;
use crate::records::decoder::Decoded;
use crate::tuple::batch::Element;
use crate::tuple::{Message, Record, Tuple};

/// Emits the records of `message`, each converted by `convert`. `replay` is the bolt's context, if
/// the `replay` command runs it.
pub(super) fn emit<T: Record>(
    decoded: Result<Decoded>,
    message: Tuple<'_, Message>,
    replay: Option<&Context>,
    convert: impl Fn(Parsed) -> Result<T>,
    out: &mut Emitter<T>,
) -> Result<()> {
    if let Some(wanted) = replay.and_then(|context| wanted_elements(context, message)) {
        return emit_wanted(decoded, &wanted, convert, out);
    }
    match decoded? {
        Decoded::One(record) => {
            out.emit(convert(record)?);
            Ok(())
        }
        Decoded::Elements(records) => emit_all(records, convert, out),
    }
}

fn wanted_elements(context: &Context, message: Tuple<'_, Message>) -> Option<Vec<Element>> {
    let (_, partition, message) = message.as_read();
    context.replay_hooks.as_ref()?.wanted_elements(context.node(), (partition, message.offset()))
}

fn emit_all<T: Record>(
    records: Vec<Result<Parsed>>,
    convert: impl Fn(Parsed) -> Result<T>,
    out: &mut Emitter<T>,
) -> Result<()> {
    if records.len() > MAX_ELEMENTS {
        return Err(too_many_elements());
    }
    // One dead letter without a list of elements can be replayed under settings that split it otherwise.
    let is_rejected = |record: &Result<Parsed>| {
        record.as_ref().is_err_and(|error| error.kind() == ErrorKind::Reject)
    };
    if let [Err(first), _, ..] = &records[..]
        && records.iter().all(is_rejected)
    {
        return Err(first.clone().context("no element of the message is good. The first"));
    }
    let count = records.len() as u32;
    for (index, record) in (0..).zip(records) {
        let record = record.and_then(&convert);
        // A message with one record has no elements, so a reject covers the whole message.
        if count == 1 {
            out.emit(record?);
        } else {
            emit_element(Element::at(index, count), record, out)?;
        }
    }
    Ok(())
}

/// Emits the `wanted` elements. If the message no longer has them, they are rejected again, and not
/// the whole message, whose replay would repeat the other elements.
fn emit_wanted<T: Record>(
    decoded: Result<Decoded>,
    wanted: &[Element],
    convert: impl Fn(Parsed) -> Result<T>,
    out: &mut Emitter<T>,
) -> Result<()> {
    let records = decoded.map(Decoded::into_records);
    for &element in wanted {
        let record = match &records {
            Ok(records) if records.len() == element.of as usize => {
                records[element.number.get() as usize - 1].clone()
            }
            Ok(records) => Err(count_has_changed(element.of, records.len())),
            Err(error) => Err(error.clone()),
        };
        emit_element(element, record.and_then(&convert), out)?;
    }
    Ok(())
}

/// Only a reject concerns the element alone. Any other error, such as a registry's outage, fails the
/// message.
fn emit_element<T: Record>(
    element: Element,
    record: Result<T>,
    out: &mut Emitter<T>,
) -> Result<()> {
    match record {
        Err(error) if error.kind() != ErrorKind::Reject => Err(error),
        record => out.emit_element(element, record),
    }
}

fn count_has_changed(before: u32, now: usize) -> Error {
    Error::reject(format!(
        "the message had {before} elements when it was rejected, and now has {}. A replay finds the \
         missing ones by their places, so a corrected message must keep all elements in their \
         places, and `[parse]` must split it as before",
        counted(now, "record")
    ))
}
