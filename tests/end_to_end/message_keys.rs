//! Tests of `parse.key_format`, and of paths such as `$key.id`.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::Topic;
use crate::support::{FileTree, Job};

const KEY_AVSC: &str = r#"{"type":"record","name":"K","fields":[{"name":"id","type":"long"}]}"#;
const KEY_PROTO: &str = "syntax = \"proto3\"; message K { int64 id = 1; }";

/// The settings for a format of keys, and the keys with the ids 1 and 2 in it.
const KEYS_WITH_FIELDS: [(&str, [&[u8]; 2]); 6] = [
    ("", [b"{\"id\":1}", b"{ \"ID\": 2 }"]),
    ("", [b"\0\0\0\0\x09{\"id\":1}", b"\0\0\0\0\x09{\"id\":2}"]),
    ("key_format = 'json'", [b"{\"id\":1}", b"\0\0\0\0\x09{\"id\":2}"]),
    ("key_schema = 'key.avsc'", [b"\0\0\0\0\x09\x02", b"\0\0\0\0\x09\x04"]),
    ("key_format = 'avro'\nkey_schema = 'key.avsc'\nframing = 'none'", [b"\x02", b"\x04"]),
    ("key_schema = 'key.proto'", [b"\x08\x01", b"\0\0\0\0\x09\0\x08\x02"]),
];

fn with_schemas(job: Job) -> Job {
    job.write("key.avsc", KEY_AVSC);
    job.write("key.proto", KEY_PROTO);
    job
}

fn message(key: &[u8], value: Value) -> Value {
    json!({ "key_base64": BASE64_STANDARD.encode(key), "value": value })
}

#[test]
fn a_field_of_the_key_works_in_dedup_folders_expressions_and_the_kafka_sink() {
    for (settings, [one, two]) in KEYS_WITH_FIELDS {
        let job = with_schemas(Job::new(&format!(
            "[parse]\n{settings}\n[dedup]\nkey = '$key.id'\n\
             [shape.add]\nid = \"has(message.key.id) ? message.key.id + message.key['id'] : 0\"\n\
             [files]\nurl = 'file://./data'\npath = 'k={{field:$key.id}}'\n\
             [kafka_out]\ntopic = 'out'\nkey = '$key.id'\n"
        )));
        let input =
            [message(one, json!({})), message(two, json!({})), message(one, json!({"n": 3}))];
        let report = job.local("--envelope", &input);
        assert_eq!(report["duplicates"], 1, "{settings}: {:?}", job.local_errors());
        let files = FileTree::read(&job.path("out/files"));
        assert_eq!(Vec::from_iter(files.folders()), [(2, "k=1"), (4, "k=2")], "{settings}");
        let sent = job.local_lines("sent/kafka_out.jsonl");
        assert_eq!([&sent[0]["key"], &sent[1]["key"]], ["1", "2"], "{settings}");
    }
}

#[test]
fn a_passed_tombstone_gets_the_same_key_as_the_records() {
    let job = Job::new("[kafka_out]\ntopic = 'out'\nkey = '$key.id'\non_tombstone = 'pass'\n");
    job.local(
        "--envelope",
        &[json!({}), Value::Null].map(|value| message(b"{\"id\":\"a\"}", value)),
    );
    let sent = job.local_lines("sent/kafka_out.jsonl");
    assert_eq!([&sent[0]["key"], &sent[1]["key"]], ["a", "a"]);
    assert_eq!(sent[1]["value"], Value::Null);
}

#[test]
fn a_tombstone_finds_its_row_with_each_format_of_keys() {
    let numbers: [(&str, [&[u8]; 2]); 3] = [
        ("key_format = 'integer'", [b"\0\0\0\0\0\0\0\x01", b"\0\0\0\x02"]),
        ("key_format = 'integer'", [b"\0\x01", b"\0\x02"]),
        ("key_format = 'json'", [b"1", b"2"]),
    ];
    let with_fields = KEYS_WITH_FIELDS.map(|case| (case, "$key.id"));
    let job = with_schemas(job_with_table("id bigint PRIMARY KEY", ""));
    let base = std::fs::read_to_string(job.path("job.toml")).unwrap();
    for ((settings, [one, two]), path) in
        with_fields.into_iter().chain(numbers.map(|case| (case, "$key")))
    {
        // The row's id comes from the value, and then from the key.
        for columns in [String::new(), format!("columns.id = '{path}'")] {
            job.write(
                "job.toml",
                &format!("{base}on_tombstone = 'delete'\n{columns}\n[parse]\n{settings}"),
            );
            let id = |id| if columns.is_empty() { json!({ "id": id }) } else { json!({}) };
            job.local(
                "--envelope",
                &[message(one, id(1)), message(two, id(2)), message(one, Value::Null)],
            );
            assert_eq!(job.local_errors(), [""; 0], "{settings} {columns}");
            let rows = job.local_lines(&format!("tables/tests.{}.jsonl", job.name));
            assert_eq!(rows, [json!({ "id": 2 })], "{settings} {columns}");
        }
    }

    job.write(
        "job.toml",
        &format!("{base}on_tombstone = 'delete'\n[parse]\nkey_format = 'integer'"),
    );
    let topic = Topic::create(&job.name, 1);
    topic.send(0, [-2, 7].map(|id| json!({ "id": id })));
    let key = (-2i64).to_be_bytes();
    topic.send_records([topic.tombstone("").key(&key[..])]);
    job.run_to_end();
    assert_eq!(CASSANDRA.rows(&job, "id"), [json!({ "id": 7 })]);
}

#[test]
fn a_key_without_fields_is_a_dead_letter_and_a_misspelt_field_is_reported() {
    let job = Job::new("[files]\nurl = 'file://./data'\npath = 'k={field:$key.idd}'\n");
    let keys: [&[u8]; 5] = [b"{\"id\":1}", b"plain", b"7", b"Struct{id=c}", b"\xff\xff\xff\xff"];
    let report = job.local("--envelope", &keys.map(|key| message(key, json!({}))));
    assert_eq!(report["unmatched_paths"][0]["nearest"], "$key.id");
    let causes =
        ["is text, and not JSON", "has no fields", "StringConverter", "key_format = \"integer\""];
    let errors = job.local_errors();
    assert_eq!(errors.len(), causes.len());
    for (error, cause) in errors.iter().zip(causes) {
        assert!(error.contains("`$key.idd` cannot be read") && error.contains(cause), "{error}");
    }
}
