//! Tests of the columns that JSON Schemas declare.

use serde_json::{Value, json};

use super::{Id, JsonSchemaColumns, Schema, Type};
use crate::base::scheduler::seeded::seeds;
use crate::records::json::JsonField;

/// Describes a type in short, without its nulls.
fn describe(schema: &Schema, id: Id) -> String {
    match &schema[id] {
        Type::Union(branches) => {
            assert_eq!(schema[branches[0]], Type::Null);
            Vec::from_iter(branches[1..].iter().map(|&branch| describe(schema, branch))).join("|")
        }
        Type::Record { fields, .. } => {
            assert!(fields.iter().all(|field| schema.is_nullable(field.kind)));
            let fields = fields
                .iter()
                .map(|field| format!("{}:{}", field.name, describe(schema, field.kind)));
            format!("{{{}}}", Vec::from_iter(fields).join(" "))
        }
        Type::Array(of) => format!("[{}]", describe(schema, *of)),
        Type::Map(of) => format!("map<{}>", describe(schema, *of)),
        Type::Decimal { precision, scale, .. } => format!("decimal({precision},{scale})"),
        Type::Connect(time) => time.name.to_owned(),
        kind => kind.logical().unwrap_or(kind.base().to_owned()),
    }
}

fn columns(text: &str, references: &[(&str, &str)]) -> String {
    let columns = JsonSchemaColumns::parse(text, references.iter().copied()).unwrap();
    columns.map(|columns| describe(&columns.schema, columns.schema.root)).unwrap_or_default()
}

#[test]
fn each_kind_of_property_gets_its_column_or_is_left_to_inference() {
    let of = |name: &str| json!({ "type": name });
    let object =
        |name: &str, kind: &str| json!({ "type": "object", "properties": { name: of(kind) } });
    let date = json!({ "type": "string", "format": "date" });
    let decimal = |kind: &str| {
        let parameters = json!({ "scale": "2", "connect.decimal.precision": "9" });
        json!({ "type": kind, "title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": parameters })
    };
    let cases = [
        (json!({ "type": ["integer", "null"] }), "long"),
        (json!({ "type": ["integer", "number"] }), "double"),
        (json!({ "type": ["string", "null"], "format": "date-time" }), "timestamp-micros"),
        (json!({ "anyOf": [date, of("null")] }), "date"),
        (json!({ "anyOf": [date, of("string")] }), "string"),
        (json!({ "oneOf": [date, of("integer"), of("number"), of("boolean")] }), ""),
        (
            json!({ "oneOf": [object("a", "integer"), object("b", "string"), object("a", "number")] }),
            "{a:double b:string}",
        ),
        (
            json!({ "allOf": [object("a", "integer"), { "required": ["a"] }, object("b", "string")] }),
            "{a:long b:string}",
        ),
        (json!({ "type": "string", "oneOf": [{ "pattern": "a" }, { "pattern": "b" }] }), "string"),
        (json!({ "enum": ["a", "b", null] }), "string"),
        (json!({ "const": 3 }), "long"),
        (json!({ "items": object("a", "boolean") }), "[{a:boolean}]"),
        (json!({ "type": "object", "additionalProperties": of("integer") }), "map<long>"),
        (
            json!({ "type": "object", "patternProperties": { "^a": date }, "additionalProperties": false }),
            "map<date>",
        ),
        (json!({ "type": "string", "connect.type": "bytes" }), "bytes"),
        (json!({ "type": "integer", "title": "io.debezium.time.Date" }), "io.debezium.time.Date"),
        (decimal("string"), "decimal(9,2)"),
        (decimal("number"), "decimal(9,2)"),
        (
            json!({ "type": "object", "title": "io.debezium.data.VariableScaleDecimal" }),
            "big-decimal",
        ),
        (json!({}), ""),
        (json!(true), ""),
        (of("object"), ""),
        (of("array"), ""),
        (json!({ "type": "array", "items": [of("string"), of("integer")] }), ""),
        (json!({ "$ref": "#" }), ""),
        (json!({ "$ref": "http://example.com/unknown.json" }), ""),
    ];
    for (property, expected) in cases {
        let found = columns(&json!({ "properties": { "x": property } }).to_string(), &[]);
        let expected =
            if expected.is_empty() { String::new() } else { format!("{{x:{expected}}}") };
        assert_eq!(found, expected, "{property}");
    }
}

#[test]
fn references_are_followed_and_properties_keep_their_order() {
    let root = r##"{"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"properties": {
        "z": {"$ref": "node.json"},
        "by_id": {"$ref": "https://example.com/money#/definitions/Cents"},
        "relative": {"$ref": "../common/node.json#/properties/n"},
        "first": {"type": "string", "connect.index": 0}}}}}"##;
    let node = r##"{"properties": {"n": {"$ref": "#/$defs/N"}, "next": {"$ref": "#"}}, "$defs": {"N": {"type": "number"}}}"##;
    let money =
        r#"{"$id": "https://example.com/money", "definitions": {"Cents": {"type": "integer"}}}"#;
    assert_eq!(
        columns(root, &[("node.json", node), ("other", money)]),
        "{first:string z:{n:double} by_id:long relative:double}"
    );
}

#[test]
fn decimals_in_base64_become_numbers_and_nothing_else_changes() {
    let price = json!({ "type": "string", "title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": { "scale": "2" } });
    let schema = json!({ "properties": { "a": { "items": price }, "m": { "additionalProperties": price } } }).to_string();
    let columns = JsonSchemaColumns::parse(&schema, std::iter::empty()).unwrap().unwrap();
    let record =
        JsonField(r#"{"a":["B88=","/w==",null,"***"],"m":{"k":"1234"},"other":["B88=",1.50]}"#);
    assert_eq!(
        String::from_utf8(columns.decode_decimals(record).unwrap()).unwrap(),
        r#"{"a":[19.99,-0.01,null,"***"],"m":{"k":-26588.24},"other":["B88=",1.50]}"#
    );
}

/// Returns a subschema whose references may multiply, or form cycles.
fn random_subschema(rng: &mut fastrand::Rng, depth: u32) -> Value {
    let choice = rng.usize(..if depth == 0 { 9 } else { 15 });
    let reference = format!("#/$defs/{}", rng.u8(..3));
    let mut inner = || random_subschema(rng, depth - 1);
    match choice {
        0..6 => {
            json!({ "type": (["null", "boolean", "integer", "number", "string", "object"][choice]) })
        }
        6 => json!({ "type": "string", "format": "date" }),
        7 | 8 => json!({ "$ref": reference }),
        9 => json!({ "items": inner() }),
        10 => json!({ "additionalProperties": inner() }),
        11 => json!({ "oneOf": [inner(), inner(), inner()] }),
        12 => json!({ "allOf": [inner(), inner()] }),
        _ => json!({ "properties": { "a": inner(), "b": inner() } }),
    }
}

#[test]
fn any_json_schema_becomes_a_valid_avro_schema() {
    for seed in seeds(300) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut random = || random_subschema(rng, 3);
        let text =
            json!({ "properties": { "x": random() }, "$defs": [random(), random(), random()] })
                .to_string();
        let Some(columns) = JsonSchemaColumns::parse(&text, std::iter::empty()).unwrap() else {
            continue;
        };
        let again =
            Schema::parse(&columns.schema.text).unwrap_or_else(|why| panic!("{why}: {text}"));
        assert_eq!(describe(&again, again.root), describe(&columns.schema, columns.schema.root));
    }
}

#[test]
fn references_that_double_at_each_level_end_at_a_limit() {
    let level = |level: usize| {
        let next = json!({ "$ref": format!("#/$defs/{}", level + 1) });
        json!({ "properties": { "n": { "type": "integer" }, "x": next, "y": next } })
    };
    let text =
        json!({ "$ref": "#/$defs/0", "$defs": Vec::from_iter((0..25).map(level)) }).to_string();
    assert!((1000..8000).contains(&columns(&text, &[]).matches("n:long").count()));
}
