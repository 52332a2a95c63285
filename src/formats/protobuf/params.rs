//! The parameters in a field's option `(confluent.field_meta)`. Confluent's converter for Kafka Connect
//! declares the precision and the scale of a decimal there. `link` reads them before it removes all
//! options.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost_reflect::prost_types::{FieldDescriptorProto, UninterpretedOption};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use super::wire::occurrences;

/// A field's parameters, by name.
pub(super) type Params = BTreeMap<String, String>;

/// The number of `options` in a `FieldDescriptorProto`.
const FIELD_OPTIONS: u32 = 8;
/// The number of the extension `confluent.field_meta`.
const FIELD_META: u32 = 1088;

/// The type of the option's value.
static META: LazyLock<Option<MessageDescriptor>> = LazyLock::new(|| {
    let source = r#"syntax = "proto3";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }"#;
    let file = protox::file::File::from_source("meta.proto", source).ok()?;
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(file.into()).ok()?;
    pool.get_message_by_name("Meta")
});

/// Returns the parameters of a field that was parsed from text.
pub(super) fn from_text(field: &FieldDescriptorProto) -> Params {
    let options = field.options.iter().flat_map(|options| &options.uninterpreted_option);
    options.filter_map(parse_meta).flat_map(|meta| params_of(&meta)).collect()
}

/// Returns the parameters in an encoded `FieldDescriptorProto`. The decoded type has no place for
/// extensions.
pub(super) fn from_descriptor(field: &[u8]) -> Params {
    let meta = || {
        let options = occurrences(field, FIELD_OPTIONS).ok()?.concat();
        let meta = occurrences(&options, FIELD_META).ok()?.concat();
        DynamicMessage::decode(META.clone()?, &meta[..]).ok()
    };
    meta().map(|meta| params_of(&meta)).unwrap_or_default()
}

/// Parses `(confluent.field_meta) = {...}` or `(confluent.field_meta).params = {...}`.
fn parse_meta(option: &UninterpretedOption) -> Option<DynamicMessage> {
    let names = Vec::from_iter(option.name.iter().map(|name| name.name_part.trim_matches('.')));
    let value = option.aggregate_value.as_deref()?;
    let text = match names[..] {
        ["confluent.field_meta"] => value.to_owned(),
        ["confluent.field_meta", "params"] => format!("params {{ {value} }}"),
        _ => return None,
    };
    DynamicMessage::parse_text_format(META.clone()?, &text).ok()
}

fn params_of(meta: &DynamicMessage) -> Params {
    let params = meta.get_field_by_name("params");
    let entries = params.as_deref().and_then(|params| params.as_map()).into_iter().flatten();
    entries
        .filter_map(|(key, value)| Some((key.as_str()?.into(), value.as_str()?.into())))
        .collect()
}
