//! Tests that the parse bolts of the Rust API read JSON behind a registry's frame, and Avro containers.

use rainband::*;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: i64,
}

#[test]
fn the_json_bolts_skip_a_registrys_frame() {
    let mut run = topology(|t| {
        let messages = t.spout("kafka", KafkaSpout::new(section("kafka")));
        messages.bolt("typed", ParseJson::<User>::new).sink("sink", AcceptAll);
        messages.bolt("text", CheckJson::default).sink("files", files());
    })
    .start();
    run.send(0, NewMessage::new(*b"\0\0\0\0\xc8{\"id\":1}"));
    run.send(0, NewMessage::new(*b"\0\0\0\0\x07\x02"));
    run.finish();
    assert_eq!(run.stream::<User>("typed"), [User { id: 1 }]);
    assert_eq!(run.lines("files"), [r#"{"id":1}"#]);
    let dead_letters = run.dead_letters();
    let error = dead_letters[0].error();
    assert!(error.contains("with the id 7, but is not JSON behind it"), "{error}");
}

#[test]
fn the_avro_bolts_emit_each_record_of_a_container_and_a_bad_one_costs_only_itself() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Unsigned {
        id: u64,
    }

    let schema = r#"{"type":"record","name":"User","fields":[{"name":"id","type":"long"}]}"#;
    let schema = apache_avro::Schema::parse_str(schema).unwrap();
    let mut writer =
        apache_avro::Writer::with_codec(&schema, Vec::new(), apache_avro::Codec::Null).unwrap();
    let users = [User { id: 1 }, User { id: -2 }, User { id: 3 }];
    for user in &users {
        writer.append_ser(user).unwrap();
    }

    let mut run = topology(|t| {
        let parse = || Config::parse("parse.format = 'avro'").unwrap().section("parse").unwrap();
        let typed = ParseAvro::<Unsigned>::new(parse()).unwrap();
        let checked = CheckAvro::new(parse()).unwrap();
        let messages = t.spout("kafka", KafkaSpout::new(section("kafka")));
        messages.bolt("typed", move || typed.clone()).sink("sink", AcceptAll);
        messages.bolt("checked", move || checked.clone()).sink("files", files());
    })
    .start();
    run.send(0, NewMessage::new(writer.into_inner().unwrap()));
    run.finish();
    assert_eq!(run.stream::<Unsigned>("typed"), [Unsigned { id: 1 }, Unsigned { id: 3 }]);
    assert_eq!(run.dead_letters().len(), 1);
    assert_eq!(run.records::<User>("files"), users);
}
