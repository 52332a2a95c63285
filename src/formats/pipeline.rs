//! Builds the decoders of one `[parse]` section: the decoder of the format that it selects, wrapped
//! in the layers that it asks for. The `Parse` bolt calls [`from_section`] for each of its sections.

use std::sync::Arc;

use super::message_keys::{self, KeyFormat, MessageKeys};
use super::{FORMATS, FormatDecoders, InputFormat, envelope, keys, packing, split};
use crate::base::{Result, TopicSet};
use crate::config::{Section, units};
use crate::records::decoder::Decoder;
use crate::records::fields::{KeyDecoder, TopicFormat};

/// Reads a `[parse]` section, and registers the result with the file's field rules. It contacts no
/// server.
pub(super) fn from_section(parse: &Section) -> Result<Arc<TopicFormat>> {
    let format = selected_format(parse)?;
    let for_values = message_keys::without_key_settings(parse);
    refuse_keys_of_other_formats(&for_values, format)?;
    for_values.allow_declared(&keys::of_format(format))?;

    let FormatDecoders { values, keys } =
        format.decoders(&message_keys::section_for(parse, format.name())?)?;
    let keys = envelope::wrap_keys(parse, message_keys(parse, keys)?)?;
    let values = envelope::wrap_values(parse, format.name(), values, &keys)?;
    let values = split::wrap(parse, format.name(), values)?;
    let values = packing::wrap(parse, format.name(), values)?;
    register_layered(parse, values, keys)
}

/// Registers a format's own decoders, for a bolt that has no layers.
pub(super) fn register(parse: &Section, decoders: FormatDecoders) -> Result<Arc<TopicFormat>> {
    envelope::refuse(parse)?;
    split::refuse(parse)?;
    register_layered(parse, decoders.values, message_keys(parse, decoders.keys)?)
}

/// Returns the decoder that `key_format` selects. `of_values` reads keys in the format of the values.
fn message_keys(
    parse: &Section,
    of_values: Option<Arc<dyn KeyDecoder>>,
) -> Result<Arc<dyn KeyDecoder>> {
    Ok(Arc::new(MessageKeys::new(parse, selected_format(parse)?.name(), of_values)?))
}

/// Registers the decoders of a section with the file's field rules, so that sinks can read keys, and
/// masks apply to dead letters.
fn register_layered(
    parse: &Section,
    values: Box<dyn Decoder>,
    keys: Arc<dyn KeyDecoder>,
) -> Result<Arc<TopicFormat>> {
    let input_format = selected_format(parse)?;
    let format = Arc::new(TopicFormat {
        section: parse.is_table().then(|| parse.name_with_label()),
        summary: summary(parse)?,
        topics: TopicSet::matching(parse.parse("topics", units::pattern)?),
        envelope_paths: envelope::record_places(parse)?,
        array_path: split::array_path(parse)?,
        values,
        keys: Some(keys),
        keys_are_text: KeyFormat::from_section(parse)? == KeyFormat::Text,
        tombstone_test: envelope::tombstone_test(parse)?,
        is_change_stream: envelope::is_change_stream(parse)?,
        is_archive: input_format.is_archive(),
        file_splitter: input_format.file_splitter(parse)?,
    });
    parse.rules.register_format(format.clone());
    Ok(format)
}

/// Describes a section by its format, followed by the layers that it sets.
fn summary(parse: &Section) -> Result<String> {
    let mut parts = vec![selected_format(parse)?.name().to_owned()];
    for key in ["compression", "envelope", "split"] {
        parts.extend(parse.text(key)?.map(|value| format!("{key} = {value}")));
    }
    Ok(parts.join(", "))
}

fn selected_format(parse: &Section) -> Result<&'static dyn InputFormat> {
    let choices = Vec::from_iter(FORMATS.iter().map(|&format| (format.name(), format)));
    Ok(parse.choice("format", &choices)?.unwrap_or(FORMATS[0]))
}

fn refuse_keys_of_other_formats(parse: &Section, selected: &dyn InputFormat) -> Result<()> {
    let is_known =
        |name: &str| selected.keys().iter().copied().flatten().any(|key| key.name == name);
    if selected.name() != "protobuf"
        && parse
            .path("schema")?
            .is_some_and(|path| path.extension().is_some_and(|own| own == "proto"))
    {
        return Err(parse.error("schema", "is a `.proto` file; set `format = \"protobuf\"`"));
    }
    for other in FORMATS {
        for key in other.identifying_keys() {
            if parse.has(key) && !is_known(key) {
                let why = format!("is for {}; add `format = \"{}\"`", other.title(), other.name());
                return Err(parse.error(key, why));
            }
        }
    }
    Ok(())
}
