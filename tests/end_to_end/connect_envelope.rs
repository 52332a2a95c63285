//! Tests `envelope = "connect"`: the types of Kafka Connect's JSON, its keys and tombstones, masks in
//! its dead letters, and what happens to such messages without the setting.

use rdkafka::Message;
use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::{Topic, read_dead_letters};
use crate::support::{FileTree, Job};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";
const CONNECT: &str = "[parse]\nenvelope = 'connect'\n";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// Returns a message in JsonConverter's layout. `payload` is text, so that its order is kept.
fn wrapped(fields: &Value, payload: &str) -> String {
    let schema =
        json!({ "type": "struct", "optional": false, "name": "shop-eu.1.Value", "fields": fields });
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
}

fn priced_fields() -> Value {
    json!([
        { "field": "id", "type": "int64" },
        { "field": "price", "type": "bytes", "name": DECIMAL, "parameters": { "scale": "2" }, "optional": true },
    ])
}

fn lines(job: &Job, folder: &str) -> Vec<String> {
    FileTree::read(&job.path(folder)).lines().into_iter().map(str::to_owned).collect()
}

#[test]
fn each_type_has_its_value_in_any_layout() {
    let named = |base: &str, name: &str| json!({ "type": base, "name": name });
    let decimal =
        |scale: &str| json!({ "type": "bytes", "name": DECIMAL, "parameters": { "scale": scale } });
    let variable =
        json!({ "type": "struct", "name": "io.debezium.data.VariableScaleDecimal", "fields": [] });
    let map =
        |keys: &str| json!({ "type": "map", "keys": { "type": keys }, "values": decimal("1") });
    let optional = json!({ "type": "string", "optional": true, "default": "new" });
    let cases = [
        (decimal("2"), r#""B88=""#, "19.99"),
        (decimal("2"), r#""+w==""#, "-0.05"),
        (decimal("2"), "19.9", "19.90"),
        // Base64 may consist of digits.
        (decimal("0"), r#""1234""#, "-2658824"),
        (decimal("-2"), r#""Bw==""#, "700"),
        (variable, r#"{"scale":5,"value":"AeJA"}"#, "1.23456"),
        (named("int32", "org.apache.kafka.connect.data.Date"), "-1000", r#""1967-04-07""#),
        (named("int32", "org.apache.kafka.connect.data.Time"), "1500", r#""00:00:01.5""#),
        (
            named("int64", "org.apache.kafka.connect.data.Timestamp"),
            "1000",
            r#""1970-01-01T00:00:01Z""#,
        ),
        (named("int64", "io.debezium.time.MicroTime"), "27000000000", r#""07:30:00""#),
        (
            named("int64", "io.debezium.time.MicroTimestamp"),
            "631152000000000",
            r#""1990-01-01T00:00:00""#,
        ),
        (
            named("string", "io.debezium.time.ZonedTimestamp"),
            r#""2023-11-14T22:13:20.123456+02:00""#,
            r#""2023-11-14T20:13:20.123456Z""#,
        ),
        (
            named("string", "io.debezium.time.ZonedTimestamp"),
            r#""9999-12-31T00:00:00Z""#,
            r#""9999-12-31T00:00:00Z""#,
        ),
        (named("string", "io.debezium.data.Json"), r#""{\"a\": 1}""#, r#""{\"a\": 1}""#),
        (json!({ "type": "bytes" }), r#""AP8=""#, r#""AP8=""#),
        (json!({ "type": "int64" }), "-9223372036854775808", "-9223372036854775808"),
        (json!({ "type": "int16" }), "7.0", "7"),
        (json!({ "type": "float" }), "1.6777216E7", "16777216.0"),
        (json!({ "type": "double" }), r#""NaN""#, r#""NaN""#),
        (json!({ "type": "string" }), r#""é\u00e9\n""#, r#""éé\n""#),
        (
            json!({ "type": "array", "items": { "type": "boolean", "optional": true } }),
            "[true,null]",
            "[true,null]",
        ),
        (map("string"), r#"{"a":"Bw=="}"#, r#"{"a":0.7}"#),
        (map("int32"), r#"[[1,"Bw=="]]"#, r#"[{"key":1,"value":0.7}]"#),
        (optional, "null", "null"),
    ];
    let mut input = Vec::new();
    let mut expected = Vec::new();
    for (mut kind, payload, value) in cases {
        kind["field"] = json!("v");
        let compact = wrapped(&json!([kind]), &format!(r#"{{"v":{payload}}}"#));
        let schema = json!({ "type": "struct", "fields": [kind] });
        let reordered = format!(r#"{{ "payload": {{ "v": {payload} }}, "schema": {schema} }}"#);
        input.extend([compact.clone(), compact, reordered]);
        expected.extend(vec![format!(r#"{{"v":{value}}}"#); 3]);
    }
    input.extend([
        wrapped(
            &json!([{ "field": "v", "type": "string", "optional": true, "default": "new" }]),
            "{}",
        ),
        r#"{"schema":{"type":"string","optional":false},"payload":"a line"}"#.to_owned(),
        r#"{"schema":null,"payload":{"v":1.50}}"#.to_owned(),
    ]);
    expected
        .extend([r#"{"v":"new"}"#, r#"{"value":"a line"}"#, r#"{"v":1.50}"#].map(str::to_owned));

    let job = Job::new(&format!("{CONNECT}{FILES}"));
    assert_eq!(job.local("", &input)["dead_letters"], 0, "{:?}", job.local_errors());
    assert_eq!(lines(&job, "out/files"), expected);
}

#[test]
fn a_decimal_fills_a_text_column_of_the_sinks_schema() {
    let job = Job::new(&format!("{CONNECT}{FILES}format = 'avro'\nschema = 'out.avsc'"));
    let fields =
        json!([{ "name": "id", "type": "long" }, { "name": "price", "type": ["null", "string"] }]);
    job.write("out.avsc", &json!({ "type": "record", "name": "R", "fields": fields }).to_string());
    let report = job.local("", &[wrapped(&priced_fields(), r#"{"id":1,"price":"B88="}"#)]);
    assert_eq!(report["dead_letters"], 0, "{:?}", job.local_errors());
    let files = FileTree::read(&job.path("out/files"));
    let (_, bytes) = files.data().next().unwrap();
    let row = apache_avro::Reader::new(bytes).unwrap().next().unwrap().unwrap();
    assert_eq!(Value::try_from(row).unwrap()["price"], "19.99");
}

#[test]
fn a_bad_payload_or_schema_is_a_dead_letter_that_says_why() {
    let fields = priced_fields();
    let nested = (0..40)
        .fold(json!({ "type": "int8" }), |items, _| json!({ "type": "array", "items": items }));
    let filler = json!({ "field": "f", "type": "string", "default": "x".repeat(10_000) });
    let fillers = json!([{ "field": "a", "type": "array", "items": { "type": "struct", "fields": [filler] } }]);
    let cases = [
        (wrapped(&fields, r#"{"id":"one"}"#), "the field `id` is not a whole number"),
        (wrapped(&fields, r#"{"id":null,"price":null}"#), "`id` is null, but not optional"),
        (wrapped(&fields, r#"{"price":null}"#), "`id` is missing"),
        (wrapped(&fields, r#"{"id":1,"price":"19.99"}"#), "`price` is not Base64"),
        (wrapped(&fields, r#"{"id":1,"price":19.999}"#), "2 of them after the point"),
        (
            wrapped(&fields, r#"{"id":1,"price":null,"more":2}"#),
            "`more` is not in the envelope's schema",
        ),
        (wrapped(&fields, r#"{"id":01,"price":null}"#), "not valid JSON"),
        (wrapped(&json!([{ "field": "n", "type": "int32" }]), r#"{"n":2147483648}"#), "32 bits"),
        (
            wrapped(&json!([{ "field": "n", "type": "long" }]), "{}"),
            "in `n`, `long` is not one of Connect's types",
        ),
        (json!({ "schema": nested, "payload": [] }).to_string(), "nests more than 32 deep"),
        (wrapped(&fillers, &json!({ "a": vec![json!({}); 1000] }).to_string()), "too large"),
        (r#"{"id":1}"#.to_owned(), "schemas.enable=false"),
    ];
    let job = Job::new(&format!("{CONNECT}{FILES}"));
    let report = job.local("", &Vec::from_iter(cases.iter().map(|(message, _)| message)));
    assert_eq!(report["dead_letters"], cases.len());
    for (error, (_, part)) in job.local_errors().iter().zip(cases) {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn without_the_setting_the_envelope_is_a_dead_letter_or_is_kept_on_request() {
    let message = wrapped(&priced_fields(), r#"{"id":1,"price":"B88="}"#);
    let sorted = crate::support::json(&message).to_string();
    let others = [
        r#"{"schema":"iglu:shop/order/1","payload":{"id":2}}"#,
        r#"{"schema":{"type":"object"},"payload":{"id":3}}"#,
        r#"{"schema":null,"payload":{},"id":4}"#,
    ];
    let input = [&[&*message, &*sorted][..], &others].concat();

    let job = Job::new(FILES);
    assert_eq!(job.local("", &input)["dead_letters"], 2);
    assert!(
        job.local_errors().iter().all(|error| error.contains("`parse.envelope = \"connect\"`"))
    );
    assert_eq!(lines(&job, "out/files"), others);

    let job = Job::new(&format!("[parse]\nenvelope = 'none'\n{FILES}"));
    job.local("", &input);
    assert_eq!(lines(&job, "out/files"), input);
}

#[test]
fn a_null_payload_deletes_the_row_of_its_wrapped_key() {
    let job = job_with_table(
        "id bigint PRIMARY KEY, price decimal",
        &format!("on_tombstone = 'delete'\n{CONNECT}{FILES}"),
    );
    let topic = Topic::create(&job.name, 1);
    let rows = [1, 2, 3, 4]
        .map(|id| wrapped(&priced_fields(), &format!(r#"{{"id":{id},"price":"B88="}}"#)));
    topic.send(0, rows);
    let struct_key = wrapped(&json!([{ "field": "id", "type": "int64" }]), r#"{"id":1}"#);
    let null_struct = wrapped(&priced_fields(), "null");
    topic.send_records([
        topic.record(0, null_struct.as_bytes()).key(struct_key.as_bytes()),
        topic
            .record(0, br#"{"schema":null,"payload":null}"#)
            .key(&br#"{"schema":{"type":"int64","optional":false},"payload":2}"#[..]),
        topic.tombstone(r#"{"schema":null,"payload":{"id":3}}"#),
    ]);
    let report = job.run_to_end();
    assert_eq!([&report["tombstones"], &report["dead_letters"]], [3, 0]);
    assert_eq!(CASSANDRA.rows(&job, "id, price"), [json!({ "id": 4, "price": 19.99 })]);
    assert_eq!(lines(&job, "data").len(), 4);
    job.report("audit");
}

#[test]
fn dead_letters_lack_masked_values_and_can_be_replayed() {
    let fields = json!([
        { "field": "id", "type": "int64" },
        { "field": "pin", "type": "int32" },
        { "field": "card", "type": "struct", "fields": [{ "field": "number", "type": "string" }] },
    ]);
    let job = Job::new(&format!("[shape]\nmask = 'card.number'\ndrop = 'pin'\n{FILES}"));
    let topic = Topic::create(&job.name, 1);
    topic.send(
        0,
        [
            wrapped(&fields, r#"{"id":1,"pin":987654,"card":{"number":"4111-1111"}}"#),
            wrapped(&fields, r#"{"id":"bad","pin":"987654","card":{"number":"4111-1111"}}"#),
        ],
    );
    job.run_to_end();
    let assert_no_secrets = || {
        for dead_letter in read_dead_letters(&job.name).values() {
            let text = String::from_utf8_lossy(dead_letter.payload().unwrap_or_default());
            assert!(!text.contains("987654") && !text.contains("4111-1111"), "{text}");
        }
    };
    assert_eq!(read_dead_letters(&job.name).len(), 2);
    assert_no_secrets();

    job.report("replay --dead-letters --set parse.envelope=connect");
    assert_eq!(lines(&job, "data"), [r#"{"id":1,"card":{"number":"***"}}"#]);
    assert_no_secrets();
}
