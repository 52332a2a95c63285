//! Compares this implementation of Avro with the apache-avro crate, which is called the reference
//! here. Both must accept the same schemas, and decode each other's bytes to the same values. No
//! type or encoding is left out. The tests of `lake::encoders` check whole Avro files in the same
//! way.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Reference;
use apache_avro::writer::datum::GenericDatumWriter;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use fastrand::Rng;

use super::tests::{random_value, random_versions, text_of};
use super::{
    Absent, AvroReader, AvroValue, FromJson, Id, OnUnknown, Schema, Translation, Type, Unit,
};
use crate::base::scheduler::seeded::seeds;
use crate::records::json::JsonField;
use crate::records::json::time::Times;

/// Decodes a record with our reader, into the reference's value type. Equality of that type covers
/// logical types, the indexes of unions and enums, and the names and order of fields.
pub(crate) fn decode(schema: &Schema, bytes: &[u8]) -> Reference {
    decode_value(schema, schema.root, &mut AvroReader(bytes))
}

fn decode_value(schema: &Schema, id: Id, reader: &mut AvroReader<'_>) -> Reference {
    match &schema[id] {
        Type::Record { fields, .. } => {
            let mut values = Vec::new();
            for field in fields {
                values.push((field.name.clone(), decode_value(schema, field.kind, reader)));
            }
            Reference::Record(values)
        }
        Type::Array(of) => {
            let mut items = Vec::new();
            let read = reader.items(|reader, _| {
                items.push(decode_value(schema, *of, reader));
                Ok(())
            });
            read.unwrap();
            Reference::Array(items)
        }
        Type::Map(of) => {
            let mut entries = HashMap::new();
            let read = reader.items(|reader, _| {
                let key = reader.text()?.to_owned();
                entries.insert(key, decode_value(schema, *of, reader));
                Ok(())
            });
            read.unwrap();
            Reference::Map(entries)
        }
        Type::Union(branches) => {
            let (index, &branch) = reader.choice(branches).unwrap();
            Reference::Union(index as u32, Box::new(decode_value(schema, branch, reader)))
        }
        scalar => convert_scalar(scalar, reader.value(scalar).unwrap()),
    }
}

fn convert_scalar(kind: &Type, value: AvroValue<'_>) -> Reference {
    match (kind, value) {
        (_, AvroValue::Null) => Reference::Null,
        (_, AvroValue::Boolean(value)) => Reference::Boolean(value),
        (Type::Int, AvroValue::Long(number)) => Reference::Int(number.try_into().unwrap()),
        (_, AvroValue::Long(number)) => Reference::Long(number),
        (_, AvroValue::Float(number)) => Reference::Float(number),
        (_, AvroValue::Double(number)) => Reference::Double(number),
        (Type::Fixed(_), AvroValue::Bytes(bytes)) => Reference::Fixed(bytes.len(), bytes.to_vec()),
        (_, AvroValue::Bytes(bytes)) => Reference::Bytes(bytes.to_vec()),
        (Type::Enum { symbols, .. }, AvroValue::Text(symbol)) => {
            let index = symbols.iter().position(|known| known == symbol).unwrap();
            Reference::Enum(index as u32, symbol.to_owned())
        }
        (Type::Uuid(_), AvroValue::Text(text)) => Reference::Uuid(text.parse().unwrap()),
        (_, AvroValue::Text(text)) => Reference::String(text.to_owned()),
        (Type::BigDecimal, AvroValue::Decimal { digits, scale }) => Reference::BigDecimal(
            BigDecimal::new(BigInt::from_signed_bytes_be(digits), scale.into()),
        ),
        (_, AvroValue::Decimal { digits, .. }) => {
            Reference::Decimal(apache_avro::Decimal::new(digits).unwrap())
        }
        (_, AvroValue::Uuid(bytes)) => Reference::Uuid(uuid::Uuid::from_bytes(bytes)),
        (_, AvroValue::Date(days)) => Reference::Date(days),
        (_, AvroValue::Time(count, Unit::Millis)) => {
            Reference::TimeMillis(count.try_into().unwrap())
        }
        (_, AvroValue::Time(count, _)) => Reference::TimeMicros(count),
        (_, AvroValue::Timestamp { count, unit, is_local }) => match (unit, is_local) {
            (Unit::Millis, false) => Reference::TimestampMillis(count),
            (Unit::Micros, false) => Reference::TimestampMicros(count),
            (Unit::Nanos, false) => Reference::TimestampNanos(count),
            (Unit::Millis, true) => Reference::LocalTimestampMillis(count),
            (Unit::Micros, true) => Reference::LocalTimestampMicros(count),
            (Unit::Nanos, true) => Reference::LocalTimestampNanos(count),
        },
        (_, AvroValue::Duration([months, days, millis])) => {
            Reference::Duration(apache_avro::Duration::new(
                apache_avro::Months::new(months),
                apache_avro::Days::new(days),
                apache_avro::Millis::new(millis),
            ))
        }
    }
}

fn reference_schema(text: &str) -> apache_avro::Schema {
    apache_avro::Schema::parse_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

/// Checks one record in both directions: the reference decodes our bytes, and we decode its bytes.
fn assert_same_values(schema: &Schema, reference: &apache_avro::Schema, ours: &[u8]) {
    let text = &schema.text;
    schema.check(ours).unwrap();
    let expected = decode(schema, ours);

    let reader = GenericDatumReader::builder(reference).build().unwrap();
    let mut unread = ours;
    let value = reader.read_value(&mut unread).unwrap_or_else(|error| panic!("{error} in {text}"));
    assert_eq!(value, expected, "{text}");
    assert!(unread.is_empty(), "{text}");

    // The reference divides arrays and maps into other blocks, and reorders maps, so its bytes
    // differ.
    let writer = GenericDatumWriter::builder(reference).build().unwrap();
    let theirs =
        writer.write_value_to_vec(value).unwrap_or_else(|error| panic!("{error} in {text}"));
    schema.check(&theirs).unwrap_or_else(|error| panic!("{error} in {text}"));
    assert_eq!(decode(schema, &theirs), expected, "{text}");

    let json = |bytes| serde_json::from_str::<serde_json::Value>(&text_of(schema, bytes)).unwrap();
    assert_eq!(json(&theirs), json(ours), "{text}");
}

pub(crate) fn random_record(schema: &Schema, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    random_value(schema, schema.root, rng, 0, &mut bytes);
    bytes
}

fn encode_json(schema: &Arc<Schema>, json: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = FromJson::new(schema.clone(), OnUnknown::Reject);
    encoder.encode(JsonField(json), Times::default().reader(), &mut bytes).unwrap();
    bytes
}

#[test]
fn random_records_have_the_same_values_in_apache_avro() {
    for seed in seeds(200) {
        let rng = &mut Rng::with_seed(seed);
        for schema in random_versions(rng) {
            let reference = reference_schema(&schema.text);
            for _ in 0..4 {
                let record = random_record(&schema, rng);
                assert_same_values(&schema, &reference, &record);

                let from_json = encode_json(&schema, &text_of(&schema, &record));
                assert_same_values(&schema, &reference, &from_json);
            }
        }
    }
}

#[test]
fn translated_records_of_a_merged_schema_have_the_same_values_in_apache_avro() {
    for seed in seeds(200) {
        let rng = &mut Rng::with_seed(seed);
        let versions = random_versions(rng);
        let mut merged = versions[0].clone();
        for version in &versions {
            merged = Arc::new(merged.merge(version, Absent::Default).unwrap());
        }

        let reference = reference_schema(&merged.text);
        for version in &versions {
            let translation = Translation::new(version, &merged, Absent::Default).unwrap();
            let record = random_record(version, rng);
            let mut scratch = Vec::new();
            let translated = translation.apply(&record, &mut scratch).unwrap();
            assert_same_values(&merged, &reference, translated);
        }
    }
}

#[test]
fn types_that_the_random_schemas_lack_have_the_same_values_in_apache_avro() {
    let uuid = r#""123e4567-e89b-12d3-a456-426614174000""#;
    let time = r#""2031-03-09T23:59:59.123456Z""#;
    for (kind, value) in [
        (r#"{"type":"fixed","name":"F","size":3}"#, r#""AQID""#),
        (
            r#"{"type":"fixed","name":"F","size":8,"logicalType":"decimal","precision":9,"scale":2}"#,
            "-12.34",
        ),
        (r#"{"type":"bytes","logicalType":"big-decimal"}"#, "-123456789012345678901234.5678"),
        (r#"{"type":"string","logicalType":"uuid"}"#, uuid),
        (r#"{"type":"fixed","name":"F","size":16,"logicalType":"uuid"}"#, uuid),
        (r#"{"type":"long","logicalType":"time-micros"}"#, r#""23:59:59.123456""#),
        (r#"{"type":"long","logicalType":"timestamp-micros"}"#, time),
        (r#"{"type":"long","logicalType":"timestamp-nanos"}"#, time),
        (r#"{"type":"long","logicalType":"local-timestamp-millis"}"#, time),
        (r#"{"type":"long","logicalType":"local-timestamp-micros"}"#, time),
    ] {
        let text =
            format!(r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":{kind}}}]}}"#);
        let schema = Arc::new(Schema::parse(&text).unwrap());
        let record = encode_json(&schema, &format!(r#"{{"a":{value}}}"#));
        assert_same_values(&schema, &reference_schema(&text), &record);
    }
}
