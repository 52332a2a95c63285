//! Tests of the headers and encodings that Avro and JSON come in, in local mode. `framings.py` writes
//! most of the input with fastavro and Confluent's serializers.

use std::fs;

use apache_avro::types::Value as AvroValue;
use apache_avro::{Codec, Schema, Writer};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{AvroJob, python, read, record, rows, sink};
use crate::support::{FileTree, Job, json, stdout_of};

/// A schema that has all that the Parsing Canonical Form removes or rewrites.
fn order_schema() -> Value {
    let email = json!({ "name": "email", "type": ["null", "string"], "default": null });
    let tag = json!({ "name": "tag", "type": { "type": "fixed", "name": "other.Tag", "size": 2 } });
    let price = json!({ "type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2 });
    let fields = [
        ("id", json!({ "type": "long" })),
        ("buyer", json!(["null", { "type": "record", "name": "Person", "fields": [email, tag] }])),
        ("seller", json!(["null", "Person"])),
        ("state", json!({ "type": "enum", "name": "State", "symbols": ["NEW", "PAID"] })),
        ("at", json!({ "type": "long", "logicalType": "timestamp-millis" })),
        ("prices", json!({ "type": "map", "values": { "type": "array", "items": price } })),
    ];
    let mut schema = record("Order", &fields);
    schema["namespace"] = "shop".into();
    schema["doc"] = "An order.".into();
    schema
}

/// Returns the JSON form of the order that `framings.py` writes.
fn order(id: usize, email: &str) -> Value {
    json!({
        "id": id, "buyer": { "email": email, "tag": "AP8=" }, "seller": null, "state": "PAID",
        "at": "2031-03-09T00:00:00Z", "prices": { "net": [19.99] },
    })
}

fn orders(count: usize) -> Vec<Value> {
    (0..count).map(|id| order(id, &format!("ada{id}@example.com"))).collect()
}

/// Returns a job with these settings in `[parse]`, a JSONL sink, and the order's schema in `x.avsc`.
fn job_with(parse: &str) -> Job {
    let job = Job::new(&format!("[parse]\n{parse}\n{}", sink("lines", "jsonl", "")));
    job.write("x.avsc", &order_schema().to_string());
    job
}

/// Returns a job that has a mock registry and no `format`.
fn json_job(settings: &str) -> AvroJob {
    let avro = AvroJob::new(settings);
    let settings = fs::read_to_string(avro.job.path("job.toml")).unwrap();
    avro.job.write("job.toml", &settings.replace("format = 'avro'\n", ""));
    avro
}

/// Runs `framings.py` in the job's folder, and parses the lines that it prints.
fn run_python(job: &Job, arguments: &[&str]) -> Vec<Value> {
    let output = stdout_of(python("framings.py").args(arguments).current_dir(job.path("")));
    output.lines().map(json).collect()
}

fn message(value: impl AsRef<[u8]>) -> Value {
    json!({ "value_base64": BASE64_STANDARD.encode(value) })
}

fn value_of(message: &Value) -> Vec<u8> {
    match message["value_base64"].as_str() {
        Some(base64) => BASE64_STANDARD.decode(base64).unwrap(),
        None => message["value"]
            .as_str()
            .map_or_else(|| message["value"].to_string(), str::to_owned)
            .into(),
    }
}

fn written(job: &Job) -> Vec<Value> {
    FileTree::read(&job.path("out/files/lines")).lines().into_iter().map(json).collect()
}

fn assert_errors(job: &Job, parts: &[&str]) {
    let errors = job.local_errors();
    assert_eq!(errors.len(), parts.len(), "{errors:#?}");
    for (error, part) in errors.iter().zip(parts) {
        assert!(error.contains(part), "{error:?} lacks {part:?}");
    }
}

/// Makes dead letters of `messages` while `mask` is masked, and returns them with the records that they hold
/// when they are read again with no mask.
fn masked_dead_letters(job: &Job, mask: &str, messages: &[Value]) -> (Vec<Value>, Vec<Value>) {
    job.local(
        &format!("--envelope --set shape.mask={mask} --set shape.add.x=record.id/0"),
        messages,
    );
    let mut dead_letters = job.local_lines("dead-letters.jsonl");
    // Each record of a container has a dead letter of its own.
    dead_letters.dedup_by_key(|dead_letter| dead_letter["offset"].clone());
    let again = dead_letters.iter().map(|dead_letter| {
        let mut again = message(value_of(dead_letter));
        let original = &messages[dead_letter["offset"].as_u64().unwrap() as usize];
        again["headers_base64"] = original["headers_base64"].clone();
        again
    });
    assert_eq!(job.local("--envelope", &Vec::from_iter(again))["dead_letters"], 0);
    (dead_letters, written(job))
}

/// Returns a container as the apache-avro crate writes it.
fn container(
    schema: &Value,
    codec: Codec,
    records: impl IntoIterator<Item = AvroValue>,
) -> Vec<u8> {
    let schema = Schema::parse_str(&schema.to_string()).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for record in records {
        writer.append_value(record).unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn a_schema_file_reads_each_binary_framing_and_masks_reach_into_each() {
    let job = job_with("format = 'avro'\nschema = 'x.avsc'");
    let messages = run_python(&job, &["avro", "x.avsc"]);
    job.local("--envelope", &messages);
    assert_eq!(written(&job), orders(9));
    assert_errors(&job, &["is an Avro container that has the codec bzip2"]);

    let (dead_letters, records) = masked_dead_letters(&job, "buyer.email", &messages[..7]);
    assert_eq!(records, Vec::from_iter((0..9).map(|id| order(id, "***"))));
    let deflated = BASE64_STANDARD.encode(value_of(&dead_letters[6]));
    let read_back = &run_python(&job, &["read-container", &deflated])[0];
    assert_eq!((&read_back[1]["id"], &read_back[1]["buyer"]["email"]), (&json!(8), &json!("***")));

    // The single object names its schema, so it is not misread with one of the same shape.
    job.write("x.avsc", &order_schema().to_string().replace("seller", "vendor"));
    job.local("--envelope", &messages[1..2]);
    assert_errors(&job, &["has another schema than that file"]);
}

#[test]
fn with_no_schema_containers_are_read_and_other_framings_are_named() {
    let job = job_with("format = 'avro'");
    job.local("--envelope", &run_python(&job, &["avro", "x.avsc"])[..7]);
    assert_eq!(written(&job), orders(9)[5..]);
    assert_errors(
        &job,
        &[
            "`parse.schema`",
            "single-object encoding",
            "AWS Glue Schema Registry",
            "AWS Glue Schema Registry",
            "a schema registry's id; set `parse.registry`",
        ],
    );
}

#[test]
fn a_bare_record_that_begins_like_a_header_is_still_read() {
    let job = job_with("format = 'avro'\nschema = 'x.avsc'");
    job.write(
        "x.avsc",
        &record("R", &[("a", json!("int")), ("b", json!("int")), ("c", json!("string"))])
            .to_string(),
    );
    let text = "abcdefghijklmnopqrstuvwxyz";
    let like_single_object = [b"\xc3\x01\x02\x34", text.as_bytes()].concat();
    let like_glue = [b"\x03\x00\x34", text.as_bytes()].concat();
    job.local("--envelope", &[message(like_single_object), message(like_glue)]);
    assert_eq!(
        written(&job),
        [json!({ "a": -98, "b": 1, "c": text }), json!({ "a": -2, "b": 0, "c": text })]
    );
}

#[test]
fn containers_of_each_codec_are_read_and_damaged_or_huge_ones_are_refused() {
    let job = job_with("format = 'avro'");
    let schema =
        json!([record("User", &[("id", json!("long")), ("email", json!("string"))]), "null"]);
    let user = |id: i64, email: &str| {
        let fields = vec![("id".to_owned(), id.into()), ("email".to_owned(), email.into())];
        AvroValue::Union(0, AvroValue::Record(fields).into())
    };
    let codecs = [Codec::Snappy, Codec::Zstandard(Default::default())];
    let good = codecs.map(|codec| container(&schema, codec, [user(1, "a@b"), user(2, "c@d")]));
    let (_, records) = masked_dead_letters(&job, "email", &good.each_ref().map(message));
    assert_eq!(records, [1, 2, 1, 2].map(|id| json!({ "id": id, "email": "***" })));

    let mut wrong_checksum = good[0].clone();
    wrong_checksum[good[0].len() - 17] ^= 1;
    let mut doubling = record("R0", &[]);
    for level in 1..30 {
        doubling = record(
            &format!("R{level}"),
            &[("a", doubling), ("b", format!("R{}", level - 1).into())],
        );
    }
    let input = [
        container(&schema, Codec::Null, []),
        good[0][..good[0].len() - 1].to_vec(),
        good[0][..20].to_vec(),
        wrong_checksum,
        container(&json!("bytes"), codecs[1], [AvroValue::Bytes(vec![0; 65 << 20])]),
        container(&json!("long"), codecs[1], (0..100_001).map(AvroValue::Long)),
        container(&doubling, Codec::Null, []),
    ];
    job.local("--envelope", &input.map(message));
    assert_errors(
        &job,
        &[
            "has a truncated or damaged block",
            "has a truncated or damaged header",
            "its checksum is wrong",
            "unpacks to more than 64 MiB",
            "has more than 100000 records",
            "holds more than 1024 nulls and records",
        ],
    );
}

#[test]
fn avros_json_encoding_gives_the_same_records_as_the_binary_one() {
    let job = job_with("format = 'avro'\nschema = 'x.avsc'\navro_encoding = 'json'");
    let messages = run_python(&job, &["avro-json", "x.avsc"]);
    job.local("--envelope", &messages);
    assert_eq!(written(&job), orders(2));
    assert_eq!(
        masked_dead_letters(&job, "buyer.email", &messages).1,
        [order(0, "***"), order(1, "***")]
    );

    let text = String::from_utf8(value_of(&messages[0])).unwrap();
    let changes = [
        ("shop.Person", "Person"),
        (r#"{"string": "ada0@example.com"}"#, r#""ada0@example.com""#),
        (r#""seller": null,"#, ""),
        (r#"{"string":"#, r#"{"int":"#),
        (r#""id": 0"#, r#""id": "secret""#),
        (r#""id": 0"#, r#""id": 0, "more": 1"#),
        (r#""id": 0"#, r#""id": 0, "id": 1"#),
        (r"\u00ff", r"\u0100"),
    ];
    job.local("--envelope", &changes.map(|(old, new)| message(text.replace(old, new))));
    assert_eq!(written(&job), [0; 3].map(|id| order(id, "ada0@example.com")));
    assert_errors(
        &job,
        &[
            "`buyer.email` does not name a branch of its union",
            "the field `id` is not a whole number of 64 bits",
            "the field `more` is not in the schema",
            "has a name twice",
            "`buyer.tag` is not a string of 2 characters up to U+00FF",
        ],
    );
}

#[test]
fn the_registry_finds_avro_schemas_by_the_guids_in_headers() {
    let avro =
        AvroJob::new(&format!("[shape.add]\nkey = 'message.key'\n{}", sink("lines", "jsonl", "")));
    let job = &avro.job;
    job.write("x.avsc", &order_schema().to_string());
    let sent = run_python(job, &["avro-headers", &avro.url, "x.avsc"]).remove(0);
    let with_header = |value: &[u8], header: &[u8]| {
        let mut message = message(value);
        message["headers_base64"] = json!([["__value_schema_id", BASE64_STANDARD.encode(header)]]);
        message
    };
    let bare = value_of(&sent);
    let messages = [
        sent,
        with_header(&bare, b"\0\0\0\0\x01"),
        // The header was copied from another message, and the frame is right.
        with_header(&[b"\0\0\0\0\x01", &bare[..]].concat(), b"\0\0\0\0\x02"),
        with_header(&bare, &[1; 17]),
        with_header(&bare, b"7"),
    ];
    job.local("--envelope", &messages);
    let mut records = written(job);
    let keys = records.iter_mut().map(|record| record.as_object_mut().unwrap().remove("key"));
    assert_eq!(Vec::from_iter(keys), [Some(json!(25)), None, None]);
    assert_eq!(records, [0; 3].map(|id| order(id, "ada0@example.com")));
    let unknown =
        "the schema with the GUID 01010101-0101-0101-0101-010101010101 is not in the registry";
    assert_errors(job, &[unknown, "holds neither a schema's GUID nor its id"]);

    // The value that is sent on is JSON, and the key is still Avro.
    job.local("--envelope --set kafka_out.topic=out", &messages[..1]);
    let sent_on = job.local_lines("sent/kafka_out.jsonl")[0].to_string();
    assert!(
        sent_on.contains("__key_schema_id") && !sent_on.contains("__value_schema_id"),
        "{sent_on}"
    );

    job.write("no-guids", "");
    job.local("--envelope", &messages[..1]);
    assert_errors(job, &["is not in the registry"]);
    job.write("down", "");
    job.start("local --input input.jsonl --out out --envelope").exits(1, &["503"]);
}

#[test]
fn json_behind_a_frame_needs_no_setting_and_its_dead_letters_are_masked() {
    let job = Job::new(&sink("lines", "jsonl", ""));
    let framed = |id: u8, data: &[u8]| message([&[0, 0, 0, 0, id], data].concat());
    let user = br#"{"id":1, "email":"a@b"}"#;
    let messages =
        [framed(12, user), framed(200, user), framed(13, b"\0\x08\x01"), framed(14, br#"{"id":"#)];
    job.local("--envelope", &messages);
    assert_eq!(FileTree::read(&job.path("out/files")).lines(), [r#"{"id":1, "email":"a@b"}"#; 2]);
    assert_errors(
        &job,
        &[
            "with the id 13, but is not JSON behind it",
            "with the id 14, and behind it the value is not valid JSON",
        ],
    );

    let (dead_letters, _) = masked_dead_letters(&job, "email", &messages[..2]);
    assert_eq!(value_of(&dead_letters[1]), b"\0\0\0\0\xc8{\"id\":1,\"email\":\"***\"}");
}

#[test]
fn a_json_schema_gives_parquet_its_columns() {
    let avro = json_job(&(sink("lines", "jsonl", "") + &sink("table", "parquet", "")));
    let job = &avro.job;
    let mut messages = run_python(job, &["json-schema", &avro.url]);
    job.local("--envelope", &messages);
    let line = |id| {
        json!({
            "id": id, "score": 1, "day": "2031-03-09", "code": "2031-03-09", "city": { "name": "Oslo" },
            "price": 19.99, "counts": { "a": 1 }, "free": { "x": true },
        })
    };
    assert_eq!(written(job), [line(0), line(1)]);
    // Inference alone would find no `never_sent`, a `code` that is a date, and no decimal and no map.
    let row = |id| {
        json!({
            "id": id, "score": 1.0, "never_sent": null, "day": "2031-03-09", "code": "2031-03-09",
            "city": { "name": "Oslo" }, "price": "19.990000000000000000", "counts": [["a", 1]], "free": { "x": true },
        })
    };
    assert_eq!(rows(&read(&job.path("out/files")), "table"), [&row(0), &row(1)]);

    // JSON lands without its schema too. Data of another type is refused, with the right setting.
    job.write("x.avsc", &order_schema().to_string());
    let json_message = messages.remove(0);
    messages = run_python(job, &["avro-headers", &avro.url, "x.avsc"]);
    messages.extend([message(b"\0\0\0\0\x63{\"id\":2}"), message(b"{\"id\":3}")]);
    job.local("--envelope", &messages);
    assert_eq!(written(job), [json!({ "id": 2 }), json!({ "id": 3 })]);
    assert_errors(job, &["is Avro, not JSON Schema; set `format = \"avro\"`"]);
    job.local("--envelope --set parse.format=avro", &[json_message]);
    assert_errors(job, &["is JSON Schema, not Avro; set `format = \"json\"`"]);
}

#[test]
fn debeziums_events_get_their_types_from_a_json_schema() {
    let avro = json_job(&format!("envelope = 'debezium'\n{}", sink("lines", "jsonl", "")));
    let job = &avro.job;
    job.local("--envelope", &run_python(job, &["debezium", &avro.url]));
    let columns = ["_op", "id", "state", "born", "seen", "price", "ratio"];
    let rows = written(job).into_iter().map(|row| json!(columns.map(|name| &row[name])));
    assert_eq!(
        Vec::from_iter(rows),
        [
            json!(["c", 1, "paid", "1967-04-07", "1970-01-01T00:00:00.001", 19.99, 1.23456]),
            json!(["d", 1, null, null, null, null, null]),
        ]
    );
}
