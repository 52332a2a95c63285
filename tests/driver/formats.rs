//! Tests that the bolts `Parse` and `ParseInto` read each input format in the test driver, also with
//! crashes.

use rainband::*;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    order_id: i64,
    email: String,
}

/// Each `[parse]`, with a message that has order 7.
const FORMATS: [(&str, &[u8]); 5] = [
    ("format = 'protobuf'\nschema = 'topologies/order.proto'", b"\x08\x07\x12\x01a"),
    ("format = 'csv'\ncolumns = 'order_id, email'\ntypes.order_id = 'long'", b"7,a"),
    ("envelope = 'connect'", br#"{"schema":null,"payload":{"order_id":7,"email":"a"}}"#),
    ("envelope = 'debezium'", br#"{"after":{"order_id":7,"email":"a"},"op":"c"}"#),
    ("split = '$array'", br#"[{"order_id":7,"email":"a"}]"#),
];

fn parse_section(keys: &str) -> Section {
    Config::parse(&format!("[parse]\n{keys}")).unwrap().section("parse").unwrap()
}

#[test]
fn both_bolts_read_each_format_and_reject_another() {
    for (keys, message) in FORMATS {
        let test = topology(move |t| {
            let typed = ParseInto::<Order>::new(parse_section(keys)).unwrap();
            let parse = Parse::new(parse_section(keys)).unwrap();
            let messages = t.spout("kafka", KafkaSpout::new(section("kafka")));
            messages.bolt("typed", move || typed.clone()).sink("sink", AcceptAll);
            messages.bolt("parse", move || parse.clone()).sink("files", files());
        });
        let input = [message, b"\xff"].map(|value| (0, NewMessage::new(value.to_vec())));
        let mut run = test.start();
        input.iter().for_each(|(partition, message)| _ = run.send(*partition, message.clone()));
        run.finish();
        let expected = [Order { order_id: 7, email: "a".to_owned() }];
        assert_eq!(run.stream::<Order>("typed"), expected, "{keys}");
        assert!(!run.dead_letters().is_empty(), "{keys}");

        let mut run = test.start();
        run.send(0, input[0].1.clone());
        run.finish();
        assert_eq!(run.records::<Order>("files"), expected, "{keys}");
        test.check_crashes(5, [input[0].clone(), input[0].clone()]);
    }
}

#[test]
fn an_archive_has_the_bytes_of_each_message() {
    let mut run = topology(|t| {
        let parse = Parse::new(parse_section("format = 'bytes'")).unwrap();
        let messages = t.spout("kafka", KafkaSpout::new(section("kafka")));
        messages.bolt("parse", move || parse.clone()).sink("files", files());
    })
    .start();
    run.send(0, NewMessage::new(*b"\xff\0"));
    run.finish();
    assert_eq!(run.records::<serde_json::Value>("files")[0]["value"], "/wA=");
}
