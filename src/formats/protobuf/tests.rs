//! Property tests of the transcoder and of redaction, with prost-reflect as the oracle, and tests of the
//! limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use serde_json::json;

use super::plan::Plan;
use super::schema::ProtoSchema;
use super::wire::{WireReader, WireValue};
use crate::base::scheduler::seeded::seeds;
use crate::records::avro::Schema;
use crate::records::json::{JsonField, Redacted, RedactionPaths};

/// A schema with every kind of field. `LABEL` stands for what proto2 needs in front of a single field.
const EVERY_KIND: &str = "
    package t;
    import 'google/protobuf/wrappers.proto';
    import 'google/protobuf/struct.proto';
    enum Color { RED = 0; GREEN = 1; BACK = -1; }
    message All {
        LABEL double f64 = 1; LABEL float f32 = 2; LABEL int32 i32 = 3; LABEL int64 i64 = 4;
        LABEL uint32 u32 = 5; LABEL uint64 u64 = 6; LABEL sint32 s32 = 7; LABEL sint64 s64 = 8;
        LABEL fixed32 x32 = 9; LABEL fixed64 x64 = 10; LABEL sfixed32 sx32 = 11; LABEL sfixed64 sx64 = 12;
        LABEL bool flag = 13; LABEL string text = 14; LABEL bytes data = 15; LABEL Color color = 16;
        optional int32 maybe = 500; LABEL All inner = 18;
        oneof choice { string word = 19; All nested = 20; sint32 count = 300; }
        oneof other { bool yes = 21; bytes no = 22; }
        repeated int32 numbers = 23; repeated double reals = 24; repeated fixed32 words = 25;
        repeated Color colors = 26; repeated string texts = 27; repeated All children = 28;
        map<string, All> by_name = 29; map<sint64, Color> by_number = 30; map<bool, string> by_flag = 31;
        map<uint64, float> by_large = 32;
        LABEL google.protobuf.StringValue note = 33; LABEL google.protobuf.UInt64Value large = 34;
        LABEL google.protobuf.Struct attributes = 35; repeated google.protobuf.Value values = 36;
        MORE
    }";

const ONLY_PROTO2: &str = "
    optional sint64 level = 40 [default = -7]; optional Color tint = 41 [default = GREEN];
    repeated group Part = 42 { optional string name = 1; optional All whole = 2; }";

/// Returns the plan and the descriptor of the main message of a schema.
pub(super) fn compile(text: &str) -> Result<(Plan, MessageDescriptor), String> {
    let schema = ProtoSchema::new("test.proto", text, &BTreeMap::new(), Arc::default())?;
    let message = schema.main_message().ok_or("there is no main message")?;
    Ok((schema.new_plan(&message)?, message))
}

/// Returns the schema of [`EVERY_KIND`] in proto3 and in proto2.
pub(super) fn every_kind() -> [(Plan, MessageDescriptor); 2] {
    [("proto3", "", ""), ("proto2", "optional", ONLY_PROTO2)].map(|(syntax, label, more)| {
        let body = EVERY_KIND.replace("LABEL", label).replace("MORE", more);
        compile(&format!("syntax = '{syntax}'; {body}")).unwrap()
    })
}

/// Returns the JSON of a message's record, after checking that the record fits its schema.
pub(super) fn record_json(plan: &Plan, message: &[u8]) -> Result<String, String> {
    let record = plan.transcode(message, &mut Vec::new()).map_err(|why| why.to_string())?;
    record.schema.check(&record.bytes).unwrap();
    Ok(serde_json::to_string(&record).unwrap())
}

/// Returns a message in which fields come in any order and any number of times. Each string has a `#`,
/// which is in no other value.
fn random_message(message: &MessageDescriptor, rng: &mut Rng, depth: usize) -> Vec<u8> {
    let fields = Vec::from_iter(message.fields());
    let most = if depth == 0 { 40 } else { 7usize.saturating_sub(depth) };
    let mut out = Vec::new();
    for _ in 0..rng.usize(usize::from(depth == 0)..=most) {
        let field = &fields[rng.usize(..fields.len())];
        let number = field.number();
        match field.kind() {
            Kind::Message(inner) if field.is_group() => {
                WireValue::Group(&random_message(&inner, rng, depth + 1)).write(number, &mut out)
            }
            Kind::Message(inner) => {
                WireValue::Bytes(&random_message(&inner, rng, depth + 1)).write(number, &mut out)
            }
            Kind::String => {
                let text = ["#", "#é\"", "#a", "#b"][rng.usize(..4)];
                WireValue::Bytes(text.as_bytes()).write(number, &mut out)
            }
            Kind::Bytes => WireValue::Bytes(&vec![0xff; rng.usize(..3)]).write(number, &mut out),
            kind if field.is_list() && rng.bool() => {
                let mut packed = Vec::new();
                for _ in 0..rng.usize(..4) {
                    let mut item = Vec::new();
                    random_number(&kind, rng).write(1, &mut item);
                    packed.extend(&item[1..]);
                }
                WireValue::Bytes(&packed).write(number, &mut out);
            }
            kind => random_number(&kind, rng).write(number, &mut out),
        }
    }
    out
}

fn random_number(kind: &Kind, rng: &mut Rng) -> WireValue<'static> {
    let bits = [0, 1, u64::MAX, 1 << 63, 1 << 31, rng.u64(..)][rng.usize(..6)];
    // Such a fraction has the same digits as a float and as a double.
    let real = f32::from(rng.i8(..)) + 0.25;
    match kind {
        Kind::Double => WireValue::Fixed64(f64::from(real).to_bits()),
        Kind::Float => WireValue::Fixed32(real.to_bits()),
        Kind::Int32 => WireValue::Varint(i64::from(bits as i32) as u64),
        Kind::Uint32 | Kind::Sint32 => WireValue::Varint((bits as u32).into()),
        Kind::Fixed32 | Kind::Sfixed32 => WireValue::Fixed32(bits as u32),
        Kind::Fixed64 | Kind::Sfixed64 => WireValue::Fixed64(bits),
        Kind::Bool => WireValue::Varint(bits & 1),
        Kind::Enum(_) => WireValue::Varint(rng.i64(-2..3) as u64),
        _ => WireValue::Varint(bits),
    }
}

fn expected_message(message: &DynamicMessage) -> serde_json::Value {
    let descriptor = message.descriptor();
    let of_field = |field: &FieldDescriptor| {
        let has_default = field.field_descriptor_proto().default_value.is_some();
        if field.supports_presence() && !has_default && !message.has_field(field) {
            return json!(null);
        }
        expected_value(&message.get_field(field), &field.kind())
    };
    match descriptor.name() {
        "StringValue" | "UInt64Value" | "Struct" | "ListValue" => {
            of_field(&descriptor.get_field(1).unwrap())
        }
        "Value" => {
            let set = message.fields().map(|(field, _)| field).find(|field| field.number() > 1);
            set.map_or(json!(null), |field| of_field(&field))
        }
        _ => descriptor.fields().map(|field| (field.name().to_owned(), of_field(&field))).collect(),
    }
}

fn expected_value(value: &Value, kind: &Kind) -> serde_json::Value {
    match value {
        Value::Bool(value) => json!(value),
        Value::I32(value) => json!(value),
        Value::I64(value) => json!(value),
        Value::U32(value) => json!(value),
        Value::U64(value) => json!(value),
        Value::F32(value) => json!(value),
        Value::F64(value) => json!(value),
        Value::String(value) => json!(value),
        Value::Bytes(value) => json!(BASE64_STANDARD.encode(value)),
        Value::EnumNumber(number) => match kind.as_enum().unwrap().get_value(*number) {
            Some(value) => json!(value.name()),
            None => json!(number.to_string()),
        },
        Value::Message(message) => expected_message(message),
        Value::List(items) => items.iter().map(|item| expected_value(item, kind)).collect(),
        Value::Map(entries) => {
            let kind = kind.as_message().unwrap().map_entry_value_field().kind();
            let name = |key: &MapKey| match expected_value(&key.clone().into(), &kind) {
                serde_json::Value::String(text) => text,
                other => other.to_string(),
            };
            entries.iter().map(|(key, value)| (name(key), expected_value(value, &kind))).collect()
        }
    }
}

#[test]
fn any_encoding_gives_the_values_that_another_reader_finds() {
    for (plan, descriptor) in every_kind() {
        assert_eq!(Schema::parse(&plan.schema.text).unwrap().fingerprint, plan.schema.fingerprint);
        for seed in seeds(300) {
            let message = random_message(&descriptor, &mut Rng::with_seed(seed), 0);
            let theirs = DynamicMessage::decode(descriptor.clone(), &message[..]).unwrap();
            let ours: serde_json::Value =
                serde_json::from_str(&record_json(&plan, &message).unwrap()).unwrap();
            assert_eq!(ours, expected_message(&theirs), "seed {seed}");
        }
    }
}

/// Whether any string at any depth is a generated one.
fn has_generated_text(message: &[u8]) -> bool {
    let mut reader = WireReader(message);
    while let Ok(Some(field)) = reader.field() {
        if let WireValue::Bytes(bytes) | WireValue::Group(bytes) = field.value
            && (["#", "#é\"", "#a", "#b"].map(str::as_bytes).contains(&bytes)
                || has_generated_text(bytes))
        {
            return true;
        }
    }
    false
}

#[test]
fn redaction_removes_the_hidden_values_and_keeps_the_others() {
    let deeper =
        ["inner.text", "children.word", "attributes.#a", "by_name.#a.text", "values.#b.#a"];
    for (plan, descriptor) in every_kind() {
        let top = Vec::from_iter(descriptor.fields().map(|field| vec![field.name().to_owned()]));
        let deeper = deeper.map(|path| Vec::from_iter(path.split('.').map(str::to_owned)));
        for seed in seeds(200) {
            let rng = &mut Rng::with_seed(seed);
            let mut message = random_message(&descriptor, rng, 0);
            WireValue::Varint(1).write(3, &mut message);
            let mut some = || {
                let chosen = top.iter().chain(&deeper).filter(|_| rng.u8(..4) == 0);
                Vec::from_iter(chosen.map(Vec::as_slice))
            };
            let paths = RedactionPaths {
                masked: some(),
                dropped: some(),
                needed: some(),
                tested: some(),
                keep_lists: Vec::new(),
            };
            let visible = |message: &[u8]| {
                let json = record_json(&plan, message).unwrap();
                String::from_utf8(Redacted::new(JsonField(&json), &paths).unwrap().json).unwrap()
            };
            assert_eq!(
                visible(&plan.redact(&message, &paths).unwrap()),
                visible(&message),
                "seed {seed}"
            );

            let all = RedactionPaths::new(top.iter().map(Vec::as_slice).collect(), Vec::new());
            assert!(!has_generated_text(&plan.redact(&message, &all).unwrap()), "seed {seed}");
            assert_eq!(plan.redact(&message, &RedactionPaths::default()).unwrap(), message);
        }
    }
}

#[test]
fn a_message_of_only_a_hidden_map_can_still_be_replayed() {
    let (plan, _) =
        compile("syntax = 'proto3'; message M { map<string, int32> ages = 1; }").unwrap();
    let path = ["ages".to_owned()];
    let paths = RedactionPaths::new(vec![&path], Vec::new());
    assert_eq!(plan.redact(b"\x0a\x07\x0a\x03Ada\x10\x24", &paths).unwrap(), b"\x0a\x00");
}

#[test]
fn deep_and_swelling_messages_are_refused() {
    let [_, (plan, _)] = every_kind();
    let wrap = |number: u32, inner: &[u8]| {
        let mut outer = Vec::new();
        WireValue::Bytes(inner).write(number, &mut outer);
        outer
    };
    let nested = |depth: usize| (1..depth).fold(Vec::new(), |inner, _| wrap(28, &inner));
    assert!(record_json(&plan, &nested(64)).is_ok());
    let lists = (0..1000).fold(Vec::new(), |inner, _| wrap(6, &wrap(1, &inner)));
    for too_deep in [nested(65), nested(5000), wrap(36, &lists)] {
        assert!(record_json(&plan, &too_deep).unwrap_err().contains("more than 64 messages deep"));
    }
    let open_groups = b"\xd3\x02".repeat(100_000);
    assert_eq!(record_json(&plan, &open_groups).unwrap_err(), "the record is truncated");

    let doubles =
        String::from_iter((2..1000).map(|number| format!("double f{number} = {number};")));
    let (wide, _) =
        compile(&format!("syntax = 'proto3'; message M {{ repeated M m = 1; {doubles} }}"))
            .unwrap();
    let error = record_json(&wide, &b"\x0a\x00".repeat(100_000)).unwrap_err();
    assert_eq!(error, "the field `m` makes the record larger than 16 MiB");

    let chain = (0..200).map(|number| format!("message M{number} {{ M{} next = 1; }}", number + 1));
    let text = format!("syntax = 'proto3'; {} message M200 {{}}", String::from_iter(chain));
    assert!(compile(&text).err().unwrap().contains("nested 100 deep"));
}

#[test]
fn message_indexes_count_the_types_that_the_schema_spells_out() {
    let name_at = |nested: &str, indexes: &[usize]| {
        let text = format!("syntax = 'proto3'; message A {{}} message B {{ {nested} }}");
        let schema =
            ProtoSchema::new("test.proto", &text, &BTreeMap::new(), Arc::default()).unwrap();
        let plan = schema.plan_of(schema.select(indexes)?).unwrap();
        Some(format!("{} {}", plan.name(), record_json(plan, b"").unwrap()))
    };
    let with_map = "map<string, int32> m = 1; message C {} message D {}";
    assert_eq!(name_at(with_map, &[1, 0]).unwrap(), "B.C {}");
    assert_eq!(name_at(with_map, &[1, 1]).unwrap(), "B.D {}");
    assert_eq!(name_at(with_map, &[1, 2]).unwrap(), "B.D {}");
    assert_eq!((name_at(with_map, &[1, 3]), name_at(with_map, &[2])), (None, None));

    let spelled_out = "repeated MEntry m = 1;
        message MEntry { option map_entry = true; string key = 1; int32 value = 2; }
        message C {} message D {}";
    assert_eq!(name_at(spelled_out, &[1, 1]).unwrap(), "B.C {}");
    assert_eq!(name_at(spelled_out, &[1]).unwrap(), r#"B {"m":{}}"#);
}

#[test]
fn each_file_that_registries_leave_out_compiles() {
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
                  localized_text money month phone_number postal_address quaternion timeofday";
    let google = google.split(' ').map(|name| format!("google/type/{name}.proto"));
    let confluent = ["type/decimal", "types/decimal", "type/variant"]
        .map(|name| format!("confluent/{name}.proto"));
    for name in google.chain(confluent) {
        assert!(super::known_files::source(&name).is_some(), "{name}");
        compile(&format!("syntax = 'proto3'; import '{name}'; message M {{}}")).unwrap();
    }
}
