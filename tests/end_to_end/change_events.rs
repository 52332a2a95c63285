//! Tests `envelope = "debezium"` up to the record: the log of changes in files, and what dedup, filters
//! and shapes do to changes. The events are laid out as Debezium 3 writes them for PostgreSQL.

use apache_avro::types::Value as AvroValue;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::cassandra::job_with_table;
use crate::support::{FileTree, Job, json};

const DEBEZIUM: &str = "[parse]\nenvelope = 'debezium'\n";
const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";
const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// Makes the lines of local mode's input for one table, whose key is `id`.
struct Table {
    /// The columns in Connect's schema, or `None` for JSON without schemas.
    columns: Option<Value>,
}

impl Table {
    /// Returns the table both with and without its schema.
    fn both(columns: Value) -> [Self; 2] {
        [Self { columns: Some(columns) }, Self { columns: None }]
    }

    fn of_orders() -> [Self; 2] {
        Self::both(json!([
            { "field": "id", "type": "int32" },
            { "field": "status", "type": "string", "default": "new" },
            { "field": "count", "type": "int32" },
            { "field": "note", "type": "string", "optional": true },
        ]))
    }

    fn event(&self, op: &str, lsn: i64, before: Value, after: Value) -> Value {
        let id = if op == "d" { &before["id"] } else { &after["id"] };
        let mut key = json!({ "id": id });
        let source =
            json!({ "connector": "postgresql", "ts_ms": 1_700_000_000_000_i64, "lsn": lsn });
        let mut value = json!({ "before": before, "after": after, "source": source, "op": op });
        if let Some(columns) = &self.columns {
            let image = |name| json!({ "field": name, "type": "struct", "optional": true, "name": "s.t.Value", "fields": columns });
            let source = json!({ "field": "source", "type": "struct", "fields": [
                { "field": "connector", "type": "string" },
                { "field": "ts_ms", "type": "int64" },
                { "field": "lsn", "type": "int64", "optional": true },
            ] });
            let fields = [
                image("before"),
                image("after"),
                source,
                json!({ "field": "op", "type": "string" }),
            ];
            value = json!({ "schema": { "type": "struct", "fields": fields }, "payload": value });
            key = json!({ "schema": { "type": "struct", "fields": [columns[0]] }, "payload": key });
        }
        json!({ "key": (!id.is_null()).then(|| key.to_string()), "value": value.to_string() })
    }

    fn write(&self, op: &str, lsn: i64, row: Value) -> Value {
        self.event(op, lsn, Value::Null, row)
    }

    /// Returns a delete as it is under `REPLICA IDENTITY DEFAULT`.
    fn delete_order(&self, lsn: i64, id: i64) -> Value {
        self.event("d", lsn, order(id, "new", 0, None), Value::Null)
    }
}

fn order(id: i64, status: &str, count: i64, note: Option<&str>) -> Value {
    json!({ "id": id, "status": status, "count": count, "note": note })
}

/// Runs local mode, and returns the records in its files.
#[track_caller]
fn log_of(job: &Job, input: &[Value]) -> Vec<Value> {
    assert_eq!(job.local("--envelope", input)["dead_letters"], 0, "{:?}", job.local_errors());
    FileTree::read(&job.path("out/files")).lines().into_iter().map(json).collect()
}

/// Returns the values of `fields` in each record.
fn select(records: &[Value], fields: &[&str]) -> Value {
    let row = |record: &Value| Value::from_iter(fields.iter().map(|name| record[name].clone()));
    records.iter().map(row).collect()
}

#[test]
fn files_get_each_change_with_its_operation_and_position() {
    for table in Table::of_orders() {
        let input = [
            table.write("r", 9, order(1, "paid", 2, Some("a"))),
            table.write("u", 10, order(1, "sent", 2, None)),
            table.delete_order(11, 1),
            json!({ "key": "{\"id\":1}", "value": null }),
            table.write("t", 12, Value::Null),
        ];
        let log = log_of(&Job::new(&format!("{DEBEZIUM}{FILES}")), &input);
        assert_eq!(
            select(&log, &["_op", "_position", "id", "status", "count", "note"]),
            json!([
                ["r", "00000000000000000009", 1, "paid", 2, "a"],
                ["u", "00000000000000000010", 1, "sent", 2, null],
                ["d", "00000000000000000011", 1, null, null, null],
                ["t", "00000000000000000012", null, null, null, null],
            ])
        );
        assert_eq!(log[0]["_source_time"], "2023-11-14T22:13:20Z");
    }
}

#[test]
fn a_delete_keeps_a_whole_old_row_and_falls_back_on_its_key() {
    let [typed, _] = Table::of_orders();
    let mut without_row = typed.write("d", 2, Value::Null);
    without_row["key"] = json!(r#"{"id":8}"#);
    let source = json!({ "connector": "mysql", "file": "binlog.000003", "pos": 154, "row": 1 });
    let mysql =
        json!({ "before": order(9, "", 0, None), "after": null, "op": "d", "source": source });
    let input = [
        typed.event("d", 1, order(7, "paid", 0, None), Value::Null),
        without_row,
        json!({ "key": r#"{"id":9}"#, "value": mysql.to_string() }),
        json!({ "key": r#"{"id":10}"#, "value": r#"{"before":null,"after":null,"op":"d"}"# }),
    ];
    let log = log_of(&Job::new(&format!("{DEBEZIUM}{FILES}")), &input);
    assert_eq!(
        select(&log, &["id", "status", "count"]),
        json!([[7, "paid", 0], [8, null, null], [9, "", 0], [10, null, null]])
    );
    assert_eq!(log[2]["_position"], "binlog.000003:000000000154:000001");
}

#[test]
fn no_form_of_the_placeholder_is_stored() {
    let array =
        |name: &str, items: Value| json!({ "field": name, "type": "array", "items": items });
    let text = json!({ "type": "string" });
    let decimal = json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "1" } });
    let columns = json!([
        { "field": "id", "type": "int32" },
        { "field": "bytes", "type": "bytes" },
        array("dates", json!({ "type": "int32", "name": "io.debezium.time.Date" })),
        array("decimals", decimal),
        array("doubles", json!({ "type": "double", "optional": true })),
        { "field": "hstore", "type": "string", "name": "io.debezium.data.Json" },
        { "field": "kept", "type": "string" },
        { "field": "map", "type": "map", "keys": text, "values": text },
        { "field": "text", "type": "string" },
        array("texts", text.clone()),
        array("uuids", json!({ "type": "string", "name": "io.debezium.data.Uuid" })),
    ]);
    let in_tenths = |byte: u8| BASE64_STANDARD.encode((i16::from(byte) * 10).to_be_bytes());
    let row = json!({
        "id": 1,
        "bytes": BASE64_STANDARD.encode(UNAVAILABLE),
        "dates": UNAVAILABLE.as_bytes(),
        "decimals": Vec::from_iter(UNAVAILABLE.bytes().map(in_tenths)),
        "doubles": Vec::from_iter(UNAVAILABLE.bytes().map(f64::from)),
        "hstore": json!({ UNAVAILABLE: UNAVAILABLE }).to_string(),
        "kept": format!("about {UNAVAILABLE}"),
        "map": { UNAVAILABLE: UNAVAILABLE },
        "text": UNAVAILABLE,
        "texts": [UNAVAILABLE],
        "uuids": ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
    });
    let unchanged =
        ["bytes", "dates", "decimals", "doubles", "hstore", "map", "text", "texts", "uuids"];
    for table in Table::both(columns) {
        let log =
            log_of(&Job::new(&format!("{DEBEZIUM}{FILES}")), &[table.write("u", 1, row.clone())]);
        assert_eq!(log[0]["_unchanged"], json!(unchanged));
        assert_eq!(select(&log, &unchanged), json!([vec![Value::Null; unchanged.len()]]));
        assert_eq!(log[0]["kept"], row["kept"]);
    }
}

#[test]
fn other_messages_of_a_connector_are_skipped_or_refused_with_a_reason() {
    let skipped = [
        r#"{"ts_ms":1}"#,
        r#"{"schema":{"type":"struct","fields":[{"field":"ts_ms","type":"int64"}]},"payload":{"ts_ms":1}}"#,
        r#"{"status":"END","id":"571:53","event_count":2,"data_collections":[],"ts_ms":1}"#,
        r#"{"source":{},"databaseName":"shop","ddl":"DROP TABLE t","tableChanges":[]}"#,
        r#"{"op":"m","source":{},"message":{"prefix":"p","content":"YQ=="}}"#,
    ];
    let refused = [
        (r#"{"id":1,"op":"c","ddl":"x"}"#, "ExtractNewRecordState"),
        (r#"{"before":null,"after":"{\"_id\":1}","op":"c"}"#, "MongoDB"),
        (r#"{"before":null,"after":{"id":1},"op":"x"}"#, "`op` is not one of"),
        (r#"{"before":null,"after":null,"op":"u"}"#, "no row in `after`"),
        (r#"{"before":null,"after":null,"op":"d"}"#, "neither a row in `before` nor a key"),
        (r#"{"before":null,"after":{"_op":1},"op":"c"}"#, "has the column `_op`"),
    ];
    let job = Job::new(&format!("{DEBEZIUM}{FILES}"));
    let report = job.local("", &[&skipped[..], &refused.map(|(message, _)| message)].concat());
    assert_eq!([&report["dead_letters"], &report["files"]], [refused.len(), 0]);
    for (error, (_, part)) in job.local_errors().iter().zip(refused) {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn the_default_dedup_drops_a_resend_and_never_another_change() {
    for table in Table::of_orders() {
        let mut keyless = table.write("c", 5, order(3, "new", 1, None));
        keyless["key"] = Value::Null;
        let sent = [
            table.write("c", 1, order(1, "new", 1, None)),
            // The rows of one COPY have one LSN.
            table.write("c", 1, order(2, "new", 1, None)),
            table.write("u", 2, order(1, "paid", 1, None)),
            table.write("u", 3, order(1, "new", 1, None)),
            table.write("u", 4, order(1, "paid", 1, None)),
            keyless,
        ];
        let input = [sent.clone(), sent].concat();
        let log = log_of(&Job::new(&format!("{DEBEZIUM}[dedup]\n{FILES}")), &input);
        assert_eq!(select(&log, &["id"]), json!([[1], [2], [1], [1], [1], [3], [3]]));

        let columns = "id int PRIMARY KEY, status text";
        let job = job_with_table(columns, &format!("{DEBEZIUM}[dedup]\n{FILES}"));
        assert_eq!(log_of(&job, &input).len(), input.len());
    }
}

#[test]
fn a_filter_may_read_the_key_or_the_operation_and_otherwise_stops() {
    let job_with = |keep: &str| Job::new(&format!("{DEBEZIUM}[filter]\nkeep = {keep:?}\n{FILES}"));
    for table in Table::of_orders() {
        let input = [
            table.write("c", 1, order(1, "paid", 1, None)),
            table.write("c", 2, order(2, "new", 1, None)),
            table.delete_order(3, 1),
            table.delete_order(4, 2),
            table.write("t", 5, Value::Null),
        ];
        let kept = |keep| select(&log_of(&job_with(keep), &input), &["_op", "id"]);
        assert_eq!(kept("record.id < 2"), json!([["c", 1], ["d", 1], ["t", null]]));
        assert_eq!(kept("record._op == 'c' && record.status == 'new'"), json!([["c", 2]]));

        let job = job_with("record.status == 'paid'");
        job.write("input.jsonl", &input[0].to_string());
        let failure = job.failure("local --input input.jsonl --envelope --out out").to_string();
        assert!(failure.contains("`filter.keep` reads `status` of a change stream"), "{failure}");
    }
}

#[test]
fn a_shape_neither_loses_a_delete_nor_overwrites_an_unchanged_value() {
    let shape = "[shape]\nrename = { id = 'order_id', note = 'remark' }\n\
        add.twice = 'record.count * 2'\nadd.has_note = 'record.note != null'\n\
        add.is_sent = \"record.status == 'sent' ? null : false\"\n";
    let columns =
        "order_id int PRIMARY KEY, remark text, twice int, has_note boolean, is_sent boolean";
    for table in Table::of_orders() {
        let input = [
            table.write("c", 1, order(1, "new", 1, Some("long"))),
            table.write("c", 2, order(2, "new", 1, None)),
            table.write("u", 3, order(1, "sent", 4, Some(UNAVAILABLE))),
            table.delete_order(4, 2),
        ];
        let job = job_with_table(columns, &format!("{DEBEZIUM}{shape}{FILES}"));
        assert_eq!(log_of(&job, &input).len(), 4);
        let rows = job.local_lines(&format!("tables/tests.{}.jsonl", job.name));
        assert_eq!(
            select(&rows, &["order_id", "remark", "twice", "has_note", "is_sent"]),
            json!([[1, "long", 8, true, null]])
        );
    }
}

#[test]
fn a_number_without_a_schema_is_the_right_time_or_a_dead_letter() {
    let columns = "id int PRIMARY KEY, wake time, seen timestamp, born date";
    let job = job_with_table(columns, DEBEZIUM);
    let rows = [
        json!({ "id": 1, "wake": 27_000_000_000_i64, "seen": 631_152_000_000_000_i64, "born": -1000 }),
        // These are 07:30 in milliseconds or 00:00:27 in microseconds, and 2023 or January 1970.
        json!({ "id": 2, "wake": 27_000_000 }),
        json!({ "id": 3, "seen": 1_700_000_000_123_i64 }),
    ];
    let input = rows.map(|row| Table { columns: None }.write("c", 1, row));
    assert_eq!(job.local("--envelope", &input)["dead_letters"], 2);
    assert!(job.local_errors().iter().all(|error| error.contains("schemas.enable=true")));
    let stored =
        Value::from(job.local_lines(&format!("tables/tests.{}.jsonl", job.name))).to_string();
    for part in ["07:30:00", "1990-01-01", "1967-04-07"] {
        assert!(stored.contains(part), "{stored}");
    }
    let units = "--envelope --set times.formats.wake=millis --set times.formats.seen=millis";
    assert_eq!(job.local(units, &input[1..])["dead_letters"], 0);
}

const EVENT_SCHEMA: &str = r#"{"type":"record","name":"s.t.Envelope","fields":[
    {"name":"before","type":["null",{"type":"record","name":"Value","fields":[
        {"name":"code","type":"int"},
        {"name":"note","type":[{"type":"string"},"null"],"default":"none"},
        {"name":"wake","type":{"type":"long","connect.name":"io.debezium.time.MicroTime"}},
        {"name":"ratio","type":{"type":"record","name":"io.debezium.data.VariableScaleDecimal",
            "fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}}]}]},
    {"name":"after","type":["null","Value"]},
    {"name":"source","type":{"type":"record","name":"Source","fields":[{"name":"lsn","type":"long"}]}},
    {"name":"op","type":"string"}]}"#;

/// Returns an update in [`EVENT_SCHEMA`], which the apache-avro crate encodes.
fn avro_update(old_note: &str, new_note: &str) -> Value {
    let record = |fields: Vec<(&str, AvroValue)>| {
        AvroValue::Record(
            fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        )
    };
    let row = |note: &str| {
        let ratio =
            record(vec![("scale", 2.into()), ("value", AvroValue::Bytes(vec![0x07, 0xcf]))]);
        let note = AvroValue::Union(0, Box::new(note.into()));
        let wake = AvroValue::Long(27_000_000_000);
        let row =
            record(vec![("code", 7.into()), ("note", note), ("wake", wake), ("ratio", ratio)]);
        AvroValue::Union(1, Box::new(row))
    };
    let source = record(vec![("lsn", AvroValue::Long(5))]);
    let event = record(vec![
        ("before", row(old_note)),
        ("after", row(new_note)),
        ("source", source),
        ("op", "u".into()),
    ]);
    let schema = apache_avro::Schema::parse_str(EVENT_SCHEMA).unwrap();
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    let bytes = [b"\0\0\0\0\x01".to_vec(), writer.write_value_to_vec(event).unwrap()].concat();
    json!({ "key": "{\"code\":7}", "value_base64": BASE64_STANDARD.encode(bytes) })
}

fn avro_job(settings: &str) -> Job {
    let job = Job::new(&format!(
        "{DEBEZIUM}format = 'avro'\nschema = 'event.avsc'\nframing = 'confluent'\n{settings}"
    ));
    job.write("event.avsc", EVENT_SCHEMA);
    job
}

#[test]
fn events_in_avro_have_their_types() {
    let input = [avro_update("a", "b"), avro_update("a", "b"), avro_update("b", UNAVAILABLE)];
    let log = log_of(&avro_job(&format!("[dedup]\n{FILES}")), &input);
    assert_eq!(
        select(&log, &["code", "note", "wake", "ratio", "_unchanged"]),
        json!([[7, "b", "07:30:00", 19.99, null], [7, null, "07:30:00", 19.99, ["note"]]])
    );
}

#[test]
fn events_in_protobuf_have_their_rows_and_masks() {
    let job = Job::new(&format!(
        "{DEBEZIUM}format = 'protobuf'\nschema = 'event.proto'\nmessage = 'Envelope'\n\
         [shape]\nmask = 'note'\nadd.share = '6 / record.id'\n{FILES}"
    ));
    job.write(
        "event.proto",
        "syntax = 'proto3';
        message Envelope {
            Value before = 1; Value after = 2; Source source = 3; string op = 4;
            message Value { int32 id = 1; string note = 2; }
            message Source { string connector = 1; int64 lsn = 2; }
        }",
    );
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let row = |id: u8, note: &str| [vec![1 << 3, id], field(2, note.as_bytes())].concat();
    let event = |op: &str, images: Vec<u8>| {
        let source = [field(1, b"postgresql"), vec![2 << 3, 9]].concat();
        let bytes = [images, field(3, &source), field(4, op.as_bytes())].concat();
        json!({ "key": r#"{"id":3}"#, "value_base64": BASE64_STANDARD.encode(bytes) })
    };
    let log = log_of(
        &job,
        &[event("u", field(2, &row(3, UNAVAILABLE))), event("d", field(1, &row(3, "")))],
    );
    assert_eq!(
        select(&log, &["_op", "_position", "id", "note", "_unchanged"]),
        json!([
            ["u", "00000000000000000009", 3, null, ["note"]],
            ["d", "00000000000000000009", 3, null, null],
        ])
    );
    let images = [field(1, &row(0, "old secret")), field(2, &row(0, "new secret"))].concat();
    assert_masked(&job, &[event("u", images)]);
}

/// Checks that each input becomes a dead letter that has a mask, and not the word "secret".
#[track_caller]
fn assert_masked(job: &Job, input: &[Value]) {
    assert_eq!(job.local("--envelope", input)["dead_letters"], input.len());
    for dead_letter in job.local_lines("dead-letters.jsonl") {
        let binary =
            BASE64_STANDARD.decode(dead_letter["value_base64"].as_str().unwrap_or_default());
        let text = format!("{dead_letter}{}", String::from_utf8_lossy(&binary.unwrap()));
        assert!(text.contains("***") && !text.contains("secret"), "{text}");
    }
}

#[test]
fn a_mask_covers_both_rows_of_a_dead_letter() {
    let settings = format!("[shape]\nmask = 'note'\nadd.fails = 'record.code / 0'\n{FILES}");
    assert_masked(&avro_job(&settings), &[avro_update("old secret", "new secret")]);
    let columns = json!([
        { "field": "id", "type": "int32" },
        { "field": "code", "type": "int32" },
        { "field": "note", "type": "string", "optional": true },
    ]);
    for table in Table::both(columns) {
        let row = |note: Option<&str>| json!({ "id": 1, "code": 7, "note": note });
        let input = [
            table.event("u", 1, row(Some("old secret")), row(Some("new secret"))),
            table.event("u", 2, row(Some("old secret")), row(None)),
            table.event("unknown", 3, row(Some("old secret")), row(Some("new secret"))),
        ];
        assert_masked(&Job::new(&format!("{DEBEZIUM}{settings}")), &input);

        // A replay needs the new value of a field that a step reads, but not the old value.
        let reading = settings.replace("record.code", "size(string(record.note))");
        assert_masked(&Job::new(&format!("{DEBEZIUM}{reading}")), &input[1..2]);
    }
}
