//! Sends the same records in every input format through one topology, and tests that each format works
//! with every sink, with dedup and masks, and with `schema`, `trace` and `replay`.

use std::io::Write;

use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::*;
use flate2::Compression;
use flate2::write::GzEncoder;
use rdkafka::Message;
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, STATIC_MEMBER, json};

const EMAIL: &str = "hunter2@example.com";
const AVRO_SCHEMA: &str = r#"{"type":"record","name":"Row","fields":[
    {"name":"id","type":"long"},{"name":"email","type":"string"},{"name":"n","type":"long"}]}"#;

/// The last part of each topic's name, and its `[[parse]]`.
const FORMATS: [(&str, &str); 8] = [
    ("avro", "format = 'avro'\nschema = 'row.avsc'"),
    ("connect", "envelope = 'connect'"),
    ("csv", "format = 'csv'\ncolumns = 'id, email, n'\ntypes = { id = 'long', n = 'long' }"),
    ("debezium", "envelope = 'debezium'"),
    ("framed", ""),
    ("packed", "compression = 'gzip'\nembedded_json = '$value'"),
    ("protobuf", "format = 'protobuf'\nschema = 'row.proto'"),
    ("split", "split = 'rows'"),
];

#[derive(Serialize)]
struct Row {
    id: i64,
    email: &'static str,
    n: i64,
}

/// Returns the value of a message with one row. The numbers must be below 128.
fn encode(format: &str, id: i64, n: i64) -> Vec<u8> {
    let row = Row { id, email: EMAIL, n };
    let text = |value: Value| value.to_string().into_bytes();
    match format {
        "avro" => {
            let schema = apache_avro::Schema::parse_str(AVRO_SCHEMA).unwrap();
            let writer = GenericDatumWriter::builder(&schema).build().unwrap();
            writer.write_value_to_vec(apache_avro::to_value(row).unwrap()).unwrap()
        }
        "connect" => {
            let fields = [("id", "int64"), ("email", "string"), ("n", "int64")]
                .map(|(name, kind)| json!({ "type": kind, "field": name }));
            text(json!({ "schema": { "type": "struct", "fields": fields }, "payload": row }))
        }
        "csv" => format!("{id},{EMAIL},{n}").into_bytes(),
        "debezium" => text(json!({ "after": row, "op": "c", "source": { "lsn": id } })),
        "framed" => [b"\0\0\0\0\x01".to_vec(), text(json!(row))].concat(),
        "packed" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&text(json!(row).to_string().into())).unwrap();
            encoder.finish().unwrap()
        }
        "protobuf" => {
            [&[8, id as u8, 18, EMAIL.len() as u8], EMAIL.as_bytes(), &[24, n as u8]].concat()
        }
        _ => text(json!({ "rows": [row] })),
    }
}

fn key(id: i64) -> String {
    json!({ "id": id }).to_string()
}

fn job(steps_and_sinks: &str) -> Job {
    let section =
        |(name, keys)| format!("[[parse]]\nname = '{name}'\ntopics = '.*{name}'\n{keys}\n");
    let job = Job::new("");
    job.write(
        "job.toml",
        &format!(
            "name = 'NAME'\n[kafka]\nbrokers = '127.0.0.1:9092'\npattern = 'NAME-in[.].*'\n\
             {STATIC_MEMBER}{}{steps_and_sinks}",
            FORMATS.map(section).concat()
        ),
    );
    job.write("row.avsc", AVRO_SCHEMA);
    job.write(
        "row.proto",
        "syntax = 'proto3'; message Row { int64 id = 1; string email = 2; int64 n = 3; }",
    );
    job
}

/// Returns the fields that every format has.
fn fields(row: &Value) -> [&Value; 3] {
    [&row["id"], &row["email"], &row["n"]]
}

#[test]
fn each_format_reaches_each_sink_masked_and_has_a_table_definition() {
    let job = job("[shape]\nmask = 'email'\n\
         [[files]]\nname = 'lines'\nurl = 'file://./lake'\npath = 'lines'\n\
         [[files]]\nname = 'parquet'\nurl = 'file://./lake'\nformat = 'parquet'\n\
         [cassandra]\ntable = 'k.{topic:last}'\nschema = 'schema.cql'\n\
         [sql]\nurl = 'postgres://127.0.0.1:15432/tests'\nusername = 'etl'\ntable = '{topic:last}'\n\
         [rest]\nurl = 'http://127.0.0.1:1/'\n[kafka_out]\ntopic = 'out'");
    job.write(
        "schema.cql",
        "CREATE TABLE k.{topic:last} (id bigint PRIMARY KEY, email text, n bigint);",
    );
    let line = |(format, _): (&str, _)| {
        let value = BASE64_STANDARD.encode(encode(format, 7, 3));
        json!({ "topic": format!("{}-in.{format}", job.name), "key": key(7), "value_base64": value })
    };
    assert_eq!(job.local("--envelope", &FORMATS.map(line))["dead_letters"], 0);

    let expected = json!({ "id": 7, "email": "***", "n": 3 });
    let tables = FORMATS.map(|(format, _)| job.local_lines(&format!("tables/k.{format}.jsonl")));
    let lines = FileTree::read(&job.path("out/files/lines"));
    let members = |file: &str, member: fn(&Value) -> Value| {
        job.local_lines(file).iter().map(member).collect()
    };
    let outputs: [Vec<Value>; 5] = [
        tables.concat(),
        lines.lines().into_iter().map(json).collect(),
        job.local_lines("sent/rest.jsonl"),
        members("sent/sql.jsonl", |line| line["row"].clone()),
        members("sent/kafka_out.jsonl", |line| json(line["value"].as_str().unwrap())),
    ];
    for rows in outputs {
        assert_eq!(Vec::from_iter(rows.iter().map(fields)), [fields(&expected); FORMATS.len()]);
    }

    for (format, _) in FORMATS {
        let ddl = job.text(&format!(
            "schema --input input.jsonl --envelope --sink parquet --topic NAME-in.{format} --ddl hive"
        ));
        let columns = ["`id` BIGINT", "`email` STRING", "`n` "];
        assert!(columns.iter().all(|column| ddl.contains(column)), "{format}: {ddl}");
    }
}

#[test]
fn each_format_is_deduplicated_traced_and_replayed() {
    let job = job("[dedup]\n[shape]\nmask = 'email'\nadd.share = '6 / (record.n - 1)'\n\
         [files]\nurl = 'file://./lake'\npath = '{topic}'");
    for (format, _) in FORMATS {
        let topic = Topic::create(&format!("{}-in.{format}", job.name), 1);
        let messages = [(1, 4), (1, 4), (2, 1)].map(|(id, n)| (key(id), encode(format, id, n)));
        topic.send_records(
            messages.iter().map(|(key, value)| topic.record(0, value).key(key.as_bytes())),
        );
    }
    let summary = job.run_to_end();
    assert_eq!([&summary["duplicates"], &summary["dead_letters"]], [FORMATS.len(); 2]);
    for dead_letter in Topic::existing(&format!("{}.dead-letters", job.name)).messages() {
        let value = String::from_utf8_lossy(dead_letter.payload().unwrap());
        assert!(!value.contains(EMAIL), "{value}");
    }

    job.report("replay --dead-letters --set shape.add.share=record.n");
    job.report("audit --deep");
    for (format, _) in FORMATS {
        let files = FileTree::read(&job.path(&format!("lake/{}-in.{format}", job.name)));
        let mut rows = Vec::from_iter(files.lines().into_iter().map(json));
        rows.sort_by_key(|row| row["id"].as_i64());
        let rows = rows.iter().map(|row| json!([row["id"], row["email"], row["share"]]));
        assert_eq!(Vec::from_iter(rows), [json!([1, "***", 2]), json!([2, "***", 1])], "{format}");

        for (offset, fate) in [(0, "`files`"), (1, "duplicate"), (2, "replay")] {
            let trace = job.text(&format!("trace NAME-in.{format}:0:{offset}"));
            assert!(trace.contains(fate) && !trace.contains(EMAIL), "{format}: {trace}");
        }
    }
}
