//! A topology for `extra/lake/formats.rs`. It parses Avro into Rust structs, and writes other
//! structs to Parquet.

use std::collections::BTreeMap;
use std::process::ExitCode;

use rainband::{Config, FileBolt, KafkaSpout, ParseAvro, Result, Topology};
use serde::{Deserialize, Serialize};

/// Some fields of the schema in `extra/lake/every_type.py`.
#[derive(Clone, Deserialize, Serialize)]
struct Order {
    id: u32,
    price: String,
    cents: f64,
    raw: Vec<u8>,
    suit: Suit,
    note: Option<String>,
    at_us: String,
    at_ms: i64,
    #[serde(skip_serializing)]
    home: Address,
    #[serde(skip_serializing)]
    counts: BTreeMap<String, u8>,
}

/// An Avro enum.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all(deserialize = "UPPERCASE"))]
enum Suit {
    Hearts,
    Clubs,
}

/// A nested Avro record.
#[derive(Clone, Deserialize)]
struct Address {
    city: String,
}

/// A row of the Parquet files.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    order: Order,
    city: String,
    counts: usize,
}

fn orders(config: &Config) -> Result<Topology> {
    let t = Topology::builder("orders");
    let parse = ParseAvro::<Order>::new(config.section("parse")?)?;
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", move || parse.clone())
        .map("flatten", |own| Row {
            order: own.clone(),
            city: own.home.city.clone(),
            counts: own.counts.len(),
        })
        .sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

fn main() -> ExitCode {
    rainband::main(orders)
}
