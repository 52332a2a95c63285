//! The property of inferred columns, as a fuzz target and as a test on seeded random records: whatever
//! the records and wherever files begin, every admitted row is written, and keeps all its scalars.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::scalars::{Kind, Scalar};
use super::{InferredColumns, InferredFile, RowShape, Sample, ShapeReader, write_with_iso_times};
use crate::base::scheduler::seeded::seeds;
use crate::lake::encoders::rows::columns::{TypeMapping, columns};
use crate::lake::encoders::rows::names::ColumnNames;
use crate::records::avro::{AvroReader, BytesAs, Schema, ToJson};
use crate::records::json::{Json, JsonField, number};
use crate::testing::fuzz::FuzzTarget;

pub(crate) const TARGETS: &[FuzzTarget] = &[FuzzTarget {
    name: "inferred_columns",
    check: lands_lines,
    samples: &[
        b"{\"id\":1,\"a\":[1.5,null],\"at\":\"2031-03-09T01:02:03.5+01:00\"}\n{\"ID\":\"x\",\"a\":[{\"b\":1e-30}]}",
        b"{\"m\":{\"17\":{\"x\":12345678901234567.89}},\"a-b\":[]}\n{\"m\":{\"k\":true},\"a_b\":{}}\n{\"A-B\":1,\"a-b\":2}",
    ],
}];

fn lands_lines(input: &[u8]) -> bool {
    let records = input.split(|&byte| byte == b'\n').filter_map(|line| Json::parse(line).ok());
    let records = Vec::from_iter(records);
    let texts = Vec::from_iter(records.iter().map(|record| record.view().text));
    for sample_size in [1, usize::MAX] {
        land(&texts, sample_size, &mut InferredColumns::default());
    }
    !texts.is_empty()
}

/// Writes the records into files, each of which is frozen after `sample_size` rows, and checks each row.
/// Returns the rows as JSON.
fn land(records: &[&str], sample_size: usize, table: &mut InferredColumns) -> Vec<String> {
    let mut shapes = ShapeReader::default();
    let mut admit = |file: &mut InferredFile, record: &str| {
        let shape = shapes.shape_of(JsonField(record), None, false).unwrap();
        file.admit(shape.downcast_ref::<RowShape>().unwrap(), record.as_bytes())
    };
    let mut rows = Vec::new();
    while rows.len() < records.len() {
        let rest = &records[rows.len()..];
        let (sampled, later) = rest.split_at(sample_size.min(rest.len()));
        let mut file = InferredFile::default();
        assert!(sampled.iter().all(|record| admit(&mut file, record)));
        let before = table.clone();
        table.grow(&file.sample, &ColumnNames::default(), &[]);
        assert_eq!(before.merged(table).unwrap().0.width(), table.0.width());
        file.freeze(Arc::new(table.clone()));

        let schema = table.schema();
        assert_eq!((schema.improper_name(), schema.name_in_two_cases()), (None, None));
        columns(&schema, TypeMapping::Portable).unwrap();
        let fitting = later.iter().take_while(|record| admit(&mut file, record)).count();
        for record in &rest[..sampled.len() + fitting] {
            let row = file.convert(record.as_bytes()).unwrap_or_else(|_| panic!("{records:?}"));
            schema.check(row).unwrap();
            let mut out = Vec::new();
            let mut json = ToJson { schema: &schema, bytes_as: BytesAs::Base64, out: &mut out };
            json.write(schema.root, &mut AvroReader(row)).unwrap();
            let written = String::from_utf8(out).unwrap();
            assert_eq!(scalars(&written), scalars(record), "{record} became {written}");
            rows.push(written);
        }
    }
    rows
}

/// Returns the scalars in some JSON, sorted and in one spelling. A string that is itself JSON counts as
/// the scalars in it, so that a column of JSON text compares equal to its value.
fn scalars(json: &str) -> Vec<String> {
    let json = JsonField(json);
    let inner = |values: Vec<JsonField<'_>>| {
        let mut all = Vec::from_iter(values.into_iter().flat_map(|value| scalars(value.0)));
        all.sort();
        all
    };
    if let Some(elements) = json.elements() {
        return inner(elements);
    }
    if let Some(members) = json.members() {
        return inner(BTreeMap::from_iter(members).into_values().collect());
    }
    if json.is_null() {
        return Vec::new();
    }
    if !json.is_string() {
        let exact = number::decimal(json.0).map(|number| number.normalized().to_string());
        return vec![exact.unwrap_or(json.0.to_owned())];
    }
    let Some(text) = json.text() else { return vec![json.0.to_owned()] };
    if let Some(nested) = JsonField::parse(text.as_bytes()) {
        return scalars(nested.0);
    }
    let time = jiff::fmt::temporal::Pieces::parse(text.as_bytes()).ok().and_then(|pieces| {
        let civil = pieces.date().to_datetime(pieces.time()?);
        let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
        let since = civil.duration_since(jiff::civil::DateTime::default());
        Some((since.as_nanos() - i128::from(offset) * 1_000_000_000).to_string())
    });
    vec![time.unwrap_or(text.into_owned())]
}

fn random_value(rng: &mut fastrand::Rng, depth: usize) -> String {
    const SCALARS: [&str; 18] = [
        "null",
        "true",
        "7",
        "7.0",
        "-1.5",
        "9007199254740993",
        "18446744073709551615",
        "12345678901234567.89",
        "0.0012345678901234567",
        "1e400",
        "0e999",
        r#""NaN""#,
        r#""text""#,
        r#""\ud800""#,
        r#""2031-03-09""#,
        r#""1969-03-09 01:02:03.5""#,
        r#""2031-03-09T01:02:03-05:00""#,
        r#""2031-03-09T01:02:03.123456789Z""#,
    ];
    const NAMES: [&str; 10] = ["a", "A", "ab", "Ab", "AB", "a-b", "a_b", "17", "", "_extra"];
    match if depth == 0 { 0 } else { rng.usize(..3 + depth) } {
        0 => {
            let member = |_| {
                let name = NAMES[rng.usize(..NAMES.len())];
                format!(r#""{name}":{}"#, random_value(rng, depth + 1))
            };
            let count = 1 + depth % 2;
            format!("{{{}}}", Vec::from_iter((0..count + 1).map(member)).join(","))
        }
        1 => {
            let count = rng.usize(..3);
            format!(
                "[{}]",
                Vec::from_iter((0..count).map(|_| random_value(rng, depth + 1))).join(",")
            )
        }
        _ => SCALARS[rng.usize(..SCALARS.len())].to_owned(),
    }
}

#[test]
fn random_records_keep_all_their_values() {
    for seed in seeds(200) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let records = Vec::from_iter((0..30).map(|_| random_value(rng, 0)));
        let texts = Vec::from_iter(records.iter().map(String::as_str));
        land(&texts, rng.usize(1..12), &mut InferredColumns::default());
    }
}

#[test]
fn a_number_goes_only_into_types_that_give_its_digits_back() {
    let types = |number: &str| {
        let kind = Kind::of(JsonField(number));
        let holding = Scalar::ALL.into_iter().filter(|scalar| scalar.kinds().contains(kind));
        Vec::from_iter(holding.map(Scalar::name)).join(" ")
    };
    for (number, expected) in [
        ("9007199254740992", "double bigint decimal json"),
        ("1200.00", "double bigint decimal json"),
        ("-9007199254740993", "bigint decimal json"),
        ("0.30000000000000004", "double decimal json"),
        ("0.10000000000000001", "decimal json"),
        ("18446744073709551615", "decimal json"),
        ("1e-19", "double json"),
        ("1e20", "double json"),
        ("123456789012345678901", "json"),
        ("1e-400", "json"),
        ("1e309", "json"),
    ] {
        assert_eq!(types(number), expected, "{number}");
    }
}

#[test]
fn a_rust_values_integers_and_a_schemas_times_keep_their_types() {
    let types = |record: &str, declared: Option<&Arc<Schema>>, is_typed| {
        let mut shapes = ShapeReader::default();
        let shape = shapes.shape_of(JsonField(record), declared, is_typed).unwrap();
        let mut sample = Sample::default();
        sample.add(JsonField(record), shape.downcast_ref().unwrap());
        let mut table = InferredColumns::default();
        table.grow(&sample, &ColumnNames::default(), &[]);
        Vec::from_iter(table.0.columns().map(|column| column.kind.name())).join(" ")
    };
    let record = r#"{"count":1,"ratio":1.0,"worst":"NaN"}"#;
    assert_eq!(types(record, None, true), "bigint double double");
    assert_eq!(types(record, None, false), "double double string");

    let time = r#"{"type":"long","connect.name":"org.apache.kafka.connect.data.Timestamp"}"#;
    let schema =
        format!(r#"{{"type":"record","name":"R","fields":[{{"name":"at","type":{time}}}]}}"#);
    let schema = Arc::new(Schema::parse(&schema).unwrap());
    let mut row = Vec::new();
    write_with_iso_times(JsonField(r#"{"at":1500,"other":1500}"#), &schema, &mut row);
    let row = String::from_utf8(row).unwrap();
    assert_eq!(row, r#"{"at":"1970-01-01T00:00:01.5Z","other":1500}"#);
    assert_eq!(types(&row, Some(&schema), false), "timestamp double");
}

#[test]
fn workers_conflict_if_they_would_put_a_value_into_different_columns() {
    let grown = |records: &[&str]| {
        let mut table = InferredColumns::default();
        land(records, 1, &mut table);
        table
    };
    let conflict = |one: &[&str], other: &[&str]| grown(one).merged(&grown(other)).err();
    assert_eq!(conflict(&[r#"{"a":{"x":1}}"#], &[r#"{"a":{"y":1},"b":1}"#, r#"{"a":2}"#]), None);
    assert_eq!(conflict(&[r#"{"a":[{"x":1}]}"#], &[r#"{"a":[{"x":"s"}]}"#]).unwrap(), "x");
    assert_eq!(conflict(&[r#"{"Url":1}"#], &[r#"{"url":1}"#]).unwrap(), "url");
    assert_eq!(conflict(&[r#"{"a-b":1}"#], &[r#"{"a.b":1}"#]).unwrap(), "a_b");

    let keys = Vec::from_iter((0..=500).map(|key| format!(r#"{{"m":{{"k{key}":1}}}}"#)));
    let mut full = InferredColumns::default();
    let keys = Vec::from_iter(keys.iter().map(String::as_str));
    land(&keys[..2], 2, &mut full);
    land(&keys[2..], 500, &mut full);
    let other = grown(&[r#"{"m":{"k500":1}}"#]);
    assert_eq!([full.merged(&other), other.merged(&full)].map(Result::unwrap_err), ["_extra"; 2]);
}

#[test]
fn an_array_that_would_fill_too_many_cells_is_kept_as_json() {
    let members = Vec::from_iter((0..400).map(|key| format!(r#""k{key}":1"#)));
    let wide = format!(r#"{{"items":[{{{}}}]}}"#, members.join(","));
    let sparse = format!(r#"{{"items":[{}{{"k1":2}}]}}"#, "{},".repeat(6000));
    let rows = land(&[&wide, &sparse], 1, &mut InferredColumns::default());
    assert!(rows[1].starts_with(r#"{"items":null,"_extra":"{\"items\":[{},"#));
}
