//! Reads Avro into types of its own, and writes other types to Parquet.

use std::collections::BTreeMap;
use std::process::ExitCode;

use rainband::{Config, FileBolt, KafkaSpout, ParseAvro, Result, Topology};
use serde::{Deserialize, Serialize};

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

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all(deserialize = "UPPERCASE"))]
enum Suit {
    Hearts,
    Clubs,
}

#[derive(Clone, Deserialize)]
struct Address {
    city: String,
}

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
