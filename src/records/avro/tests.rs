//! Generators of random schemas, their versions and their records, and the tests of merging,
//! translation and JSON conversion that use them. Other modules' tests use the generators too.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::base::scheduler::seeded::seeds;
use crate::records::json::JsonField;
use crate::records::json::time::Times;

/// Returns the JSON of a random type that nests at most `depth` deep.
fn random_type(rng: &mut Rng, depth: u32, in_union: bool) -> Value {
    let name = format!(
        "{}T{}",
        ["", "a.", "b."][rng.usize(..3)].repeat(depth.min(1) as usize),
        rng.u32(..)
    );
    let name = if name.contains('.') { name } else { format!("c.{name}") };
    let logical = |base: &str, name: &str| json!({ "type": base, "logicalType": name });
    match rng.u32(..if depth == 0 { 12 } else { 20 }) {
        plain @ 0..7 => {
            json!(["boolean", "int", "long", "float", "double", "bytes", "string"][plain as usize])
        }
        7 => json!({ "type": "enum", "name": name, "symbols": ["A", "B"] }),
        8 => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": rng.u32(20..50), "scale": 2 })
        }
        9 => json!({ "type": "fixed", "name": name, "size": 12, "logicalType": "duration" }),
        10 => logical("int", ["date", "time-millis"][rng.usize(..2)]),
        11 => logical("long", ["timestamp-millis", "local-timestamp-nanos"][rng.usize(..2)]),
        12 | 13 => json!({ "type": "array", "items": random_type(rng, depth - 1, false) }),
        14 => json!({ "type": "map", "values": random_type(rng, depth - 1, false) }),
        15 if !in_union => json!([random_type(rng, depth - 1, true), "null"]),
        16 if !in_union => json!(["null", "Root"]),
        17 if !in_union => json!(["string", random_record(rng, depth - 1, &name), "null"]),
        _ => random_record(rng, depth - 1, &name),
    }
}

fn random_record(rng: &mut Rng, depth: u32, name: &str) -> Value {
    let fields = (0..rng.u32(..5)).map(
        |index| json!({ "name": format!("f{index}"), "type": random_type(rng, depth, false) }),
    );
    json!({ "type": "record", "name": name, "fields": Vec::from_iter(fields) })
}

/// Makes random changes that a schema registry would accept as compatible.
fn evolve(kind: &mut Value, rng: &mut Rng, in_union: bool) {
    match kind {
        Value::Array(branches) => branches.iter_mut().for_each(|branch| evolve(branch, rng, true)),
        Value::Object(object) => {
            object
                .iter_mut()
                .filter(|(key, _)| ["items", "values"].contains(&key.as_str()))
                .for_each(|(_, of)| evolve(of, rng, false));
            if let Some(Value::Array(symbols)) = object.get_mut("symbols") {
                symbols.insert(0, json!(format!("S{}", rng.u32(..))));
            }
            if let Some(Value::Array(fields)) = object.get_mut("fields") {
                fields.iter_mut().for_each(|field| evolve(&mut field["type"], rng, false));
                fields.retain(|_| rng.u8(..6) > 0);
                fields.extend(rng.bool().then(
                    || json!({ "name": format!("n{}", rng.u32(..)), "type": "long", "default": 7 }),
                ));
                rng.bool().then(|| rng.shuffle(fields));
            }
        }
        _ if *kind == "int" && rng.bool() => *kind = json!("long"),
        _ if *kind == "float" && rng.bool() => *kind = json!("double"),
        _ if !in_union && rng.u8(..4) == 0 => *kind = json!(["null", kind]),
        _ => {}
    }
}

/// Returns up to three successive versions of a random record schema.
pub(crate) fn random_versions(rng: &mut Rng) -> Vec<Arc<Schema>> {
    let mut root = random_record(rng, 3, "x.Root");
    root["fields"].as_array_mut().unwrap().push(json!({ "name": "id", "type": "long" }));
    let mut versions = Vec::new();
    while versions.len() < 3 && root["fields"] != json!([]) {
        versions.push(Arc::new(
            Schema::parse(&root.to_string().replace("\"Root\"", "\"x.Root\"")).unwrap(),
        ));
        evolve(&mut root, rng, false);
    }
    versions
}

/// Appends a random value of the type `id`. Beyond a `depth` of 4, unions take null, so that a
/// recursive record ends.
pub(crate) fn random_value(schema: &Schema, id: Id, rng: &mut Rng, depth: u32, out: &mut Vec<u8>) {
    let number = rng.i64(..) >> rng.u32(..64);
    match &schema[id] {
        Type::Null => {}
        Type::Boolean => out.push(rng.u8(..2)),
        Type::Float => out.extend((f32::from(number as i16) / 4.0).to_le_bytes()),
        Type::Double => out.extend((f64::from(number as i32) / 4.0).to_le_bytes()),
        Type::String => write_bytes(format!("é\n{number}").as_bytes(), out),
        Type::Bytes | Type::Decimal { .. } => write_bytes(&number.to_be_bytes(), out),
        Type::Duration(_) => out.extend([rng.u8(..), 0, 0, 0].repeat(3)),
        Type::Enum { symbols, .. } => write_long(rng.i64(0..symbols.len() as i64), out),
        Type::Union(branches) => {
            let null = branches.iter().position(|&branch| schema[branch] == Type::Null);
            let index = null.filter(|_| depth > 4).unwrap_or(rng.usize(..branches.len()));
            write_long(index as i64, out);
            random_value(schema, branches[index], rng, depth, out);
        }
        Type::Record { fields, .. } => {
            fields.iter().for_each(|field| random_value(schema, field.kind, rng, depth + 1, out))
        }
        kind @ (Type::Array(of) | Type::Map(of)) => {
            for block in 0..rng.u32(..3) {
                let mut item = Vec::new();
                matches!(kind, Type::Map(_))
                    .then(|| write_bytes(format!("k{block}").as_bytes(), &mut item));
                random_value(schema, *of, rng, depth + 1, &mut item);
                // A negative count is followed by the block's size.
                if rng.bool() {
                    write_long(-1, out);
                    write_bytes(&item, out);
                } else {
                    write_long(1, out);
                    out.extend(item);
                }
            }
            out.push(0);
        }
        // Beyond the calendar's range, a date or a timestamp is a number in JSON, and a large
        // number would be read in another unit, or refused as the digits of a date.
        Type::Date => write_long((number % 10_000_000).min(2_932_896), out),
        Type::Time(_) => write_long(number.rem_euclid(86_400_000), out),
        Type::Timestamp { unit: Unit::Millis, .. } => write_long(number % (1 << 47), out),
        Type::Timestamp { unit: Unit::Micros, .. } => write_long(number % (1 << 56), out),
        kind if kind.base() == "int" => write_long((number as i32).into(), out),
        _ => write_long(number, out),
    }
}

/// Returns the JSON of a record.
pub(crate) fn text_of(schema: &Schema, bytes: &[u8]) -> String {
    let mut out = Vec::new();
    ToJson { schema, bytes_as: BytesAs::Base64, out: &mut out }
        .write(schema.root, &mut AvroReader(bytes))
        .unwrap();
    String::from_utf8(out).unwrap()
}

/// Whether `wide` has all the values of `narrow`, and otherwise only null or 7, the default of the
/// fields that `evolve` adds.
fn contains_all(wide: &Value, narrow: &Value) -> bool {
    match (wide, narrow) {
        (Value::Object(wide), Value::Object(narrow)) => {
            narrow.keys().all(|key| wide.contains_key(key))
                && wide.iter().all(|(key, value)| {
                    narrow
                        .get(key)
                        .map_or(value.is_null() || *value == 7, |own| contains_all(value, own))
                })
        }
        (Value::Array(wide), Value::Array(narrow)) => {
            wide.len() == narrow.len() && wide.iter().zip(narrow).all(|(a, b)| contains_all(a, b))
        }
        _ => wide == narrow,
    }
}

#[test]
fn versions_merge_and_no_value_changes_in_the_merged_schema_or_through_json() {
    for seed in seeds(300) {
        let rng = &mut Rng::with_seed(seed);
        let absent = [Absent::Null, Absent::Default][seed as usize % 2];
        let versions = random_versions(rng);
        let merge = |wide: Arc<Schema>, version: &Arc<Schema>| {
            Arc::new(wide.merge(version, absent).expect("the versions are compatible"))
        };
        let merged = versions.iter().fold(versions[0].clone(), merge);
        let reread = Schema::parse(&merged.text).unwrap();
        for version in versions.iter().cycle().take(12) {
            let mut bytes = Vec::new();
            let mut scratch = Vec::new();
            let mut again = Vec::new();
            random_value(version, version.root, rng, 0, &mut bytes);
            version.check(&bytes).unwrap();
            let text = text_of(version, &bytes);
            let translation = Translation::new(version, &merged, absent).expect("it fits");
            let wide = translation.apply(&bytes, &mut scratch).unwrap();
            reread.check(wide).unwrap();
            let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
            assert!(
                contains_all(&parse(&text_of(&reread, wide)), &parse(&text)),
                "{text} in {}",
                merged.text
            );

            let mut from_json = FromJson::new(version.clone(), OnUnknown::Reject);
            from_json
                .encode(JsonField(&text), Times::default().reader(), &mut again)
                .unwrap_or_else(|why| panic!("{why} in {text}"));
            assert_eq!(text_of(version, &again), text);

            let mut inference = SchemaInference::default();
            inference.see(JsonField(&text));
            let mut from_json =
                FromJson::new(inference.schema("x").unwrap().into(), OnUnknown::Reject);
            from_json
                .encode(JsonField(&text), Times::default().reader(), &mut again)
                .unwrap_or_else(|why| panic!("the inferred schema: {why} in {text}"));
        }
    }
}

#[test]
fn changed_types_do_not_merge() {
    let of = |kind: &str| {
        Schema::parse(&format!(
            r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":{kind}}}]}}"#
        ))
        .unwrap()
    };
    let millis = r#"{"type":"long","logicalType":"timestamp-millis"}"#;
    for (one, other) in [
        (r#""long""#, r#""double""#),
        (r#"["null","int"]"#, r#"["null","string"]"#),
        (millis, r#""long""#),
        (millis, &millis.replace("millis", "micros")),
    ] {
        assert!(of(one).merge(&of(other), Absent::Null).is_none(), "{one}");
        assert!(Translation::new(&of(one).into(), &of(other), Absent::Null).is_none(), "{one}");
    }
}

#[test]
fn a_short_value_cannot_claim_endless_items_or_depth() {
    let error = |schema: &str, bytes: &[u8]| {
        Schema::parse(schema).unwrap().check(bytes).unwrap_err().to_string()
    };
    assert!(
        error(r#"{"type":"array","items":"null"}"#, b"\xfe\xff\xff\xff\xff\x01\0")
            .ends_with("has more items than bytes")
    );
    assert!(
        error(r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#, b"")
            .ends_with("nests more than 200 deep")
    );
    assert!(
        error(r#"{"type":"bytes","logicalType":"decimal","precision":2}"#, b"\x02\x64")
            .ends_with("has more than its 2 digits")
    );
}

/// The ledger's checksums of rows include the fingerprint. Files that a released version wrote can
/// be rebuilt only while it stays the same.
#[test]
fn a_fingerprint_never_changes() {
    let schema = Schema::parse(include_str!("../../../tests/fixtures/schema-1.avsc")).unwrap();
    assert_eq!(schema.fingerprint, 12_676_908_661_576_363_217);
}
