//! Builds the record of a change event that is JSON without a schema. The columns keep their text,
//! since nothing says what their types are.

use super::event::{self, Event, MessageFacts};
use super::{decimals, placeholder};
use crate::base::{Error, Result};
use crate::records::Parsed;
use crate::records::change::{
    OPERATION_FIELD, Operation, POSITION_FIELD, TIME_FIELD, UNCHANGED_FIELD,
};
use crate::records::json::{Json, JsonField, JsonMember, write_name};

const NULL: JsonField<'static> = JsonField("null");

/// Returns the record of an event, or `None` if the event is not about a row.
pub(super) fn row_of(json: &Json, message: &MessageFacts<'_>) -> Result<Option<Parsed>> {
    let members = json.view().whole().members().unwrap_or_default();
    let member = |name: &str| members.iter().rfind(|(own, _)| own == name).map(|(_, value)| *value);
    if event::is_not_about_a_row(&Vec::from_iter(members.iter().map(|(name, _)| &**name))) {
        return Ok(None);
    }
    let images = [member("before"), member("after")];
    let op = member("op").and_then(JsonField::text).ok_or_else(event::not_an_event)?;
    // A converter that leaves out nulls writes a truncate with neither image.
    if images == [None, None] && member("source").is_none() {
        return Err(event::not_an_event());
    }
    if images.iter().flatten().any(|image| image.is_string())
        || member("updateDescription").is_some()
    {
        return Err(event::document_error());
    }
    let event = Event::new(&op, member("source"))?;
    let [before, after] = images.map(|image| image.and_then(JsonField::members));
    let columns = match event.operation {
        Operation::Truncate => Vec::new(),
        Operation::Delete => deleted_row(&event, before, message)?,
        _ => after.ok_or_else(|| event.missing_row_error())?,
    };

    let mut out = vec![b'{'];
    let mut unchanged = Vec::new();
    for &(ref name, mut value) in &columns {
        event::check_column_name(name)?;
        if placeholder::is_in_json(value) {
            value = NULL;
            unchanged.extend((event.operation != Operation::Delete).then(|| name.to_string()));
        }
        write_name(name, &mut out);
        decimals::copy_json(value, &mut out);
    }
    write_change_fields(&event, &unchanged, &mut out).map_err(Error::reject)?;
    out.push(b'}');

    let names = columns.iter().map(|(name, _)| &**name);
    let change = event.change(message, &out, names, unchanged, true);
    Ok(Some(Parsed { change: Some(change), ..Json::parse(out)?.into() }))
}

/// Returns the columns of a delete: those of `before`, completed from the key.
fn deleted_row<'a>(
    event: &Event<'_>,
    before: Option<Vec<JsonMember<'a>>>,
    message: &MessageFacts<'a>,
) -> Result<Vec<JsonMember<'a>>> {
    let Some(mut columns) = before else {
        let key = Some(message.key().to_vec()).filter(|key| !key.is_empty());
        return key.ok_or_else(|| event.missing_row_error());
    };
    // A filler may be the column's default, which only a schema could tell from a real value.
    let keeps_only_key = event.may_have_fillers()
        && columns.iter().any(|(name, _)| message.key_value(name).is_some());
    for (name, value) in &mut columns {
        match message.key_value(name) {
            Some(in_key) if value.is_null() || keeps_only_key => *value = in_key,
            None if keeps_only_key => *value = NULL,
            _ => {}
        }
    }
    Ok(columns)
}

fn write_change_fields(
    event: &Event<'_>,
    unchanged: &[String],
    out: &mut Vec<u8>,
) -> serde_json::Result<()> {
    let time = event.time_ms().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    write_name(OPERATION_FIELD, out);
    serde_json::to_writer(&mut *out, event.operation.letter())?;
    write_name(POSITION_FIELD, out);
    serde_json::to_writer(&mut *out, &event.position)?;
    write_name(TIME_FIELD, out);
    serde_json::to_writer(&mut *out, &time.map(|time| time.to_string()))?;
    write_name(UNCHANGED_FIELD, out);
    serde_json::to_writer(out, &Some(unchanged).filter(|names| !names.is_empty()))
}
