//! A topology for `end_to_end/rust_topologies.rs`. For each message, it writes one Rust struct with
//! fields of many types to Cassandra and to files.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;

use rainband::{CassandraBolt, FileBolt, KafkaSpout, Message, Topology};
use serde::Serialize;

/// A unit variant, which must be stored as text.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Colour {
    Red,
}

/// Values that JSON cannot hold as plain numbers or text, and a few ordinary values.
#[derive(Serialize)]
struct Row {
    id: i64,
    huge: u128,
    odd: f64,
    limits: (f32, f32),
    bytes: Vec<u8>,
    address: IpAddr,
    colour: Colour,
    shares: BTreeMap<i32, f64>,
    missing: Option<String>,
}

fn row(message: &Message) -> Row {
    Row {
        id: message.offset(),
        huge: u128::MAX,
        odd: f64::NAN,
        limits: (0.1, f32::NEG_INFINITY),
        bytes: vec![0, 255],
        address: [10, 0, 0, 1].into(),
        colour: Colour::Red,
        shares: [(-1, f64::INFINITY)].into(),
        missing: None,
    }
}

fn main() -> ExitCode {
    rainband::main(|config| {
        let t = Topology::builder("typed");
        let rows = t.spout("kafka", KafkaSpout::new(config.section("kafka")?)).map("row", row);
        rows.sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
        rows.sink("files", FileBolt::new(config.section("files")?));
        t.build()
    })
}
