//! Tests of Protobuf input with schema files: types, framing, unknown fields, masks, keys and imports.
//! prost-reflect encodes the messages. `tests/extra` has the test with a registry and real producers.

use std::fs;

use base64::prelude::*;
use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};

use crate::support::kafka::{Topic, read_dead_letters};
use crate::support::submitted::{SHORT_SESSION, Submitted};
use crate::support::{FileTree, Job, wait_until};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";

/// The types that a producer has from its libraries, and that the topology has built in.
const LIBRARY: [(&str, &str); 3] = [
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
];

/// Returns a proto3 file of the package `shop`, which imports the well-known types.
fn proto(declarations: &str) -> String {
    let google = ["timestamp", "duration", "struct", "wrappers"]
        .map(|name| format!("google/protobuf/{name}.proto"));
    let names = google.iter().map(String::as_str).chain(LIBRARY.map(|(name, _)| name));
    let imports = String::from_iter(names.map(|name| format!("import '{name}'; ")));
    format!("syntax = 'proto3'; package shop; {imports}\n{declarations}")
}

/// Encodes messages as a producer with these declarations would.
struct Producer(DescriptorPool);

impl Producer {
    fn new(declarations: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let library = LIBRARY.map(|(name, text)| (name, format!("syntax = 'proto3'; {text}")));
        for (name, text) in library.into_iter().chain([("own.proto", proto(declarations))]) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let files = protox::compile(["own.proto"], [folder.path()]).unwrap();
        Self(DescriptorPool::from_file_descriptor_set(files).unwrap())
    }

    /// Encodes a message of the type `shop.{name}` from Protobuf's text format.
    fn encode(&self, name: &str, text: &str) -> Vec<u8> {
        let descriptor = self.0.get_message_by_name(&format!("shop.{name}")).unwrap();
        DynamicMessage::parse_text_format(descriptor, text).unwrap().encode_to_vec()
    }
}

/// Returns a job that reads `x.proto`. `settings` are appended inside `[parse]`.
fn job(declarations: &str, settings: &str) -> Job {
    let job =
        Job::new(&format!("[parse]\nformat = 'protobuf'\nschema = 'x.proto'\n{settings}\n{FILES}"));
    job.write("x.proto", &proto(declarations));
    job
}

fn envelope(value: &[u8]) -> Value {
    json!({ "value_base64": BASE64_STANDARD.encode(value) })
}

/// Runs local mode, and returns the lines of the files.
fn run_envelopes(job: &Job, flags: &str, envelopes: &[Value]) -> Vec<String> {
    job.local(&format!("--envelope {flags}"), envelopes);
    FileTree::read(&job.path("out/files")).lines().into_iter().map(str::to_owned).collect()
}

fn run(job: &Job, flags: &str, values: &[Vec<u8>]) -> Vec<String> {
    run_envelopes(job, flags, &Vec::from_iter(values.iter().map(|value| envelope(value))))
}

fn framed(indexes: &[u8], message: &[u8]) -> Vec<u8> {
    [b"\0\0\0\0\x07", indexes, message].concat()
}

#[test]
fn well_known_types_become_single_values() {
    let declarations = "message Order {
        uint64 id = 1; google.protobuf.Timestamp at = 2; google.protobuf.Duration wait = 3;
        google.type.Date day = 4; google.type.TimeOfDay time = 5; google.protobuf.Int32Value count = 6;
        confluent.type.Decimal price = 7 OPTIONS; confluent.type.Decimal rate = 8;
        google.protobuf.Struct more = 9; }";
    let options = r#"[(confluent.field_meta) = { params: [{ value: "5", key: "precision" }, { value: "2", key: "scale" }] }]"#;
    let producer = Producer::new(&declarations.replace("OPTIONS", ""));
    let orders = [
        r#"id: 18446744073709551615 at { seconds: 1930867199 nanos: 500000000 } wait { seconds: -1 nanos: -1 }
           day { year: 1969 month: 12 day: 31 } time { hours: 7 minutes: 30 } count {}
           price { value: "\x00\xc7" scale: 1 } rate { value: "\xff" scale: 4 }
           more { fields { key: "a" value { list_value { values { number_value: 3 } values { null_value: NULL_VALUE } } } } }"#,
        "at { seconds: -62135596800 } day {}",
        "day { month: 2 day: 29 }",
        r#"price { value: "\x01" scale: 3 }"#,
        "at { seconds: 1930867199000 }",
    ];
    let orders = orders.map(|text| producer.encode("Order", text));
    let job = job(&declarations.replace("OPTIONS", options), "");
    assert_eq!(
        run(&job, "", &orders),
        [
            r#"{"id":18446744073709551615,"at":"2031-03-09T23:59:59.5Z","wait":-1.000000001,"day":"1969-12-31","time":"07:30:00","count":0,"price":19.90,"rate":-0.0001,"more":{"a":[3,null]}}"#,
            r#"{"id":0,"at":"0001-01-01T00:00:00Z","wait":null,"day":null,"time":null,"count":null,"price":null,"rate":null,"more":null}"#,
        ]
    );
    let errors = job.local_errors();
    let causes =
        ["`day` is not a whole date", "`price` is not a number of 5 digits", "`at` is not a time"];
    assert!(
        errors.len() == 3 && errors.iter().zip(causes).all(|(error, cause)| error.contains(cause)),
        "{errors:?}"
    );

    let precise =
        producer.encode("Order", "at { seconds: 1 nanos: 1999 } day { month: 2 day: 29 }");
    let plain = "--set parse.plain_messages=google.type.Date";
    assert!(
        run(&job, plain, std::slice::from_ref(&precise))[0]
            .contains(r#""at":"1970-01-01T00:00:01.000001Z""#)
    );
    job.start(&format!("local --input input.jsonl --out out --envelope {plain}"))
        .exits(0, &["have nanoseconds"]);
    let line = run(&job, &format!("{plain},google.protobuf.Timestamp"), &[precise]).remove(0);
    assert!(
        line.contains(
            r#""at":{"seconds":1,"nanos":1999},"wait":null,"day":{"year":0,"month":2,"day":29}"#
        ),
        "{line}"
    );
}

#[test]
fn frames_are_detected_and_other_bytes_are_dead_letters() {
    let declarations =
        "message Refund { int32 amount = 1; } message Order { int32 id = 1; string page = 2; }";
    let order = Producer::new(declarations).encode("Order", "id: 1 page: 'a'");
    let wider = Producer::new("message Order { int64 id = 1; }").encode("Order", "id: 4294967297");
    let job = job(declarations, "message = 'Order'");
    let good = [order.clone(), framed(b"\x02\x02", &order), framed(b"\x02\x02", b"")];
    let bad = [
        (framed(b"\0", b"\x08\x05"), "select `shop.Refund`, not `shop.Order`"),
        (b"hi".to_vec(), "has none of its schema's fields"),
        (Vec::new(), "has none of its schema's fields"),
        (br#"{"id":1}"#.to_vec(), "is not Protobuf of `shop.Order`"),
        (order[..order.len() - 1].to_vec(), "the record is truncated"),
        (b"\x0a\x01x".to_vec(), "`id` was written with another type"),
        (b"\x12\x01\xff".to_vec(), "`page` is not UTF-8"),
        (wider, "`id` is too large for the type"),
    ];
    let values = Vec::from_iter(good.into_iter().chain(bad.iter().map(|(value, _)| value.clone())));
    let mut envelopes = Vec::from_iter(values.iter().map(|value| envelope(value)));
    let header = BASE64_STANDARD.encode([&[1; 17][..], b"\x02\x02"].concat());
    envelopes.push(envelope(&order));
    envelopes.last_mut().unwrap()["headers_base64"] = json!([["__value_schema_id", header]]);

    let line = r#"{"id":1,"page":"a"}"#;
    assert_eq!(run_envelopes(&job, "", &envelopes), [line, line, r#"{"id":0,"page":""}"#, line]);
    let errors = job.local_errors();
    assert_eq!(errors.len(), bad.len(), "{errors:?}");
    for (error, (_, cause)) in errors.iter().zip(bad) {
        assert!(error.contains(cause), "{error}");
    }

    // Without `message`, each frame selects its own type.
    let job = self::job(declarations, "framing = 'confluent'");
    let values = [framed(b"\0", b"\x08\x05"), framed(b"\x02\x02", &order), order];
    assert_eq!(run(&job, "", &values), [r#"{"amount":5}"#, line]);
    assert!(job.local_errors()[0].contains("does not begin with a zero"));
}

#[test]
fn fields_that_a_stale_schema_lacks_are_kept() {
    let stale = "message Order { int32 id = 1; User user = 2; } message User { string name = 1; }";
    let producer = Producer::new(
        "message Order { int32 id = 1; User user = 2; int32 new = 3; } message User { string name = 1; string email = 2; }",
    );
    let orders = ["id: 1", "id: 2 new: 7", "id: 3 user { email: 'a@b' }"]
        .map(|text| producer.encode("Order", text));
    let job = job(stale, "");
    assert_eq!(
        run(&job, "", &orders),
        [
            r#"{"id":1,"user":null}"#,
            r#"{"id":2,"user":null,"_unknown":"GAc="}"#,
            r#"{"id":3,"user":{"name":"","_unknown":"EgNhQGI="}}"#,
        ]
    );
    assert_eq!(run(&job, "--set shape.mask=user", &orders)[2], r#"{"id":3,"user":"***"}"#);
    assert_eq!(
        run(&job, "--set parse.on_unknown_field=drop", &orders)[1],
        r#"{"id":2,"user":null}"#
    );
    assert_eq!(run(&job, "--set parse.on_unknown_field=reject", &orders).len(), 1);
    assert!(
        job.local_errors()[1]
            .contains("`user` has a field with the number 2, which the schema lacks")
    );
}

#[test]
fn masked_values_reach_neither_files_nor_dead_letters() {
    let declarations =
        "message User { int32 id = 1; oneof contact { string email = 2; string phone = 3; }
        google.protobuf.Struct more = 4; map<string, string> labels = 5; }";
    let producer = Producer::new(declarations);
    let user = |id: i32| {
        let more = "more { fields { key: 'ssn' value { string_value: 'secret-2' } } fields { key: 'plan' value { string_value: 'pro' } } }";
        // The phone replaces the email, which is then in the bytes but not in the record.
        let email = producer.encode("User", "email: 'secret-1'");
        let rest = producer.encode(
            "User",
            &format!("id: {id} phone: '5' {more} labels {{ key: 'card' value: 'secret-3' }}"),
        );
        framed(b"\0", &[email, rest].concat())
    };
    let shape = "[shape]\nmask = ['email', 'more.ssn']\ndrop = ['labels.card']\nadd.share = '10 / record.id'\nadd.plan = 'record.more.plan'";
    let job = job(declarations, shape);
    let topic = Topic::create(&job.name, 1);
    let values = [user(5), user(0)];
    topic.send_records(values.iter().map(|value| topic.record(0, value)));
    job.run_to_end();
    let line = r#"{"id":5,"email":null,"phone":"5","more":{"plan":"pro","ssn":"***"},"labels":{},"plan":"pro","share":2}"#;
    assert_eq!(FileTree::read(&job.path("data")).lines(), [line]);

    let dead_letter = read_dead_letters(&job.name).remove(&1).unwrap();
    let stored = rdkafka::Message::payload(&dead_letter).unwrap();
    assert!(!String::from_utf8_lossy(stored).contains("secret"), "{}", stored.escape_ascii());
    let replayed = run(&job, "--set shape.add.share=2", &[stored.to_vec()]);
    assert_eq!(replayed, [line.replace(r#""id":5"#, r#""id":0"#)]);
}

#[test]
fn keys_have_a_message_type_of_their_own() {
    let declarations = "message Key { int64 id = 1; } message Order { string page = 1; }";
    let producer = Producer::new(declarations);
    let job = job(
        declarations,
        "message = 'shop.Order'\nkey_message = 'shop.Key'\n[dedup]\nkey = '$key.id'",
    );
    let message = |key: Vec<u8>, page: &str| {
        let mut message = envelope(&producer.encode("Order", &format!("page: '{page}'")));
        message["key_base64"] = BASE64_STANDARD.encode(key).into();
        message
    };
    let seven = producer.encode("Key", "id: 7");
    let messages = [
        message(seven.clone(), "a"),
        message(framed(b"\0", &seven), "b"),
        message(framed(b"\0", b""), "c"),
    ];
    assert_eq!(run_envelopes(&job, "", &messages), [r#"{"page":"a"}"#, r#"{"page":"c"}"#]);
    assert_eq!(job.local_errors(), [""; 0]);
}

#[test]
fn change_events_are_read_as_connects_converter_declares_them() {
    let declarations = "message Key { int32 id = 1; }
        message Envelope {
            Value before = 1; Value after = 2; Source source = 3; string op = 4; optional int64 ts_ms = 5;
            message Value {
                int32 id = 1; optional string email = 2; optional confluent.type.Decimal price = 3 PRICE;
                optional int32 born = 4 BORN;
            }
            message Source { string connector = 1; int64 ts_ms = 2; optional int64 lsn = 3; }
        }";
    let option = |key: &str, value: &str| {
        format!("[(confluent.field_meta) = {{ params: [{{ key: '{key}', value: '{value}' }}] }}]")
    };
    let registered = declarations
        .replace("PRICE", &option("scale", "2"))
        .replace("BORN", &option("connect.name", "io.debezium.time.Date"));
    let producer = Producer::new(&declarations.replace("PRICE", "").replace("BORN", ""));
    let event = |text: &str| {
        let source = "source { connector: 'postgresql' ts_ms: 1930867199000 lsn: 24 }";
        let mut message = envelope(&framed(
            b"\x02\x02",
            &producer.encode("Envelope", &format!("{text} {source}")),
        ));
        message["key_base64"] = BASE64_STANDARD.encode(framed(b"\0", b"\x08\x07")).into();
        message
    };
    let events = [
        event(
            r#"op: 'c' after { id: 7 email: 'secret' price { value: "\x07\xcf" scale: 2 } born: -1000 }"#,
        ),
        event("op: 'u' before { id: 7 email: 'secret' } after { id: 7 }"),
        event("op: 'd' before { id: 7 }"),
        event("op: 'x' before { id: 7 email: 'secret' } after { id: 7 email: 'secret' }"),
    ];
    let settings = "envelope = 'debezium'\nmessage = 'Envelope'\nkey_message = 'Key'\n[shape]\nmask = ['email']";
    let job = job(&registered, settings);
    let lines = run_envelopes(&job, "", &events);
    let rows =
        Vec::from_iter(lines.iter().map(|line| line.split_once(r#","_position""#).unwrap().0));
    assert_eq!(
        rows,
        [
            r#"{"id":7,"email":"***","price":19.99,"born":"1967-04-07","_op":"c""#,
            r#"{"id":7,"email":null,"price":null,"born":null,"_op":"u""#,
            r#"{"id":7,"email":null,"price":null,"born":null,"_op":"d""#,
        ]
    );
    let ddl = job
        .text("schema --input input.jsonl --envelope --ddl trino --set files.format=parquet")
        .to_lowercase();
    assert!(ddl.contains(r#""born" date"#) && ddl.contains(r#""price" decimal(38, 2)"#), "{ddl}");

    let dead_letter = job.local_lines("dead-letters.jsonl").remove(0);
    let stored = match dead_letter["value_base64"].as_str() {
        Some(encoded) => {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap()).into_owned()
        }
        None => dead_letter["value"].as_str().unwrap().to_owned(),
    };
    assert!(stored.contains("***") && !stored.contains("secret"), "{stored:?}");
}

#[test]
fn mistakes_in_the_schema_are_named_at_the_start() {
    let cases = [
        (
            "message A {} message B {}",
            "",
            "declares `shop.A`, `shop.B`; name the right one in `message`",
        ),
        ("message A {}", "message = 'shop.B'", "is not in `schema`, which declares `shop.A`"),
        ("message A { int32 id = 1 }", "", "x.proto:2:26"),
        (
            "import 'money.proto'; message A { Money m = 1; }",
            "",
            "these imports were not found: money.proto",
        ),
        ("message A { int32 id = 1; }", "[dedup]\nkey = 'idd'", "did you mean `id`"),
        ("message A {}", "plain_messages = ['Date']", "full name of a well-known type"),
    ];
    for (declarations, settings, cause) in cases {
        let job = job(declarations, settings);
        job.write("input.jsonl", "");
        job.start("local --input input.jsonl --out out").exits(2, &[cause]);
    }
    let advice = "is a `.proto` file; set `format = \"protobuf\"`";
    job("", "").start("validate --set parse.format=json").exits(2, &[advice]);
}

#[test]
fn imports_are_found_in_the_tree_and_are_submitted_with_the_schema() {
    let job = Job::new(&format!(
        "[parse]\nformat = 'protobuf'\nschema = 'protos/shop/order.proto'\nkey_schema = 'protos/common/money.proto'\n{FILES}roll_age = '1s'\n{SHORT_SESSION}"
    ));
    for folder in ["protos/shop", "protos/common"] {
        fs::create_dir_all(job.path(folder)).unwrap();
    }
    // The first file has a byte order mark and Windows line ends, and an import that only an option needs.
    job.write(
        "protos/shop/order.proto",
        "\u{feff}syntax = \"proto3\";\r\nimport \"common/money.proto\";\r\nimport \"buf/validate/validate.proto\";\r\n\
         message Order { int64 id = 1 [(buf.validate.field).int64.gt = 0]; Money total = 2; } // no line end",
    );
    job.write(
        "protos/common/money.proto",
        "syntax = 'proto3'; import 'currency.proto'; message Money { Currency currency = 1; }",
    );
    job.write(
        "protos/common/currency.proto",
        "syntax = 'proto3'; enum Currency { EUR = 0; THB = 1; }",
    );
    let topic = Topic::create(&job.name, 1);
    topic.send_records([topic.record(0, b"\x08\x01\x12\x02\x08\x01")]);

    let topology = Submitted::new(job, "", "");
    let job = &topology.job;
    topology.submit("").report();
    wait_until("the first record is published", || topic.has_no_lag(&job.name));

    // A change of an import alone makes a new version, whose worker does not read the tree.
    job.write(
        "protos/common/currency.proto",
        "syntax = 'proto3'; enum Currency { EUR = 0; BAHT = 1; }",
    );
    topology.submit("").report();
    topology.check_workers(1, 2);
    topic.send_records([topic.record(0, b"\x08\x02\x12\x02\x08\x01")]);
    wait_until("the second record is published", || topic.has_no_lag(&job.name));
    fs::remove_dir_all(job.path("protos")).unwrap();
    topology.report("rollback NAME");
    topic.send_records([topic.record(0, b"\x08\x03\x12\x02\x08\x01")]);
    wait_until("the third record is published", || topic.has_no_lag(&job.name));
    let line = |id: i32, name: &str| format!(r#"{{"id":{id},"total":{{"currency":"{name}"}}}}"#);
    assert_eq!(
        FileTree::read(&job.path("data")).lines(),
        [line(1, "THB"), line(2, "BAHT"), line(3, "THB")]
    );
}
