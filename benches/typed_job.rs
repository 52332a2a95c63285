//! The benchmark's job as a Rust topology, which `to_files.py` and `instructions.py` run. Unlike
//! the TOML job, it parses every field and serializes each record again.

use std::process::ExitCode;
use std::time::Duration;

use rainband::{Config, FileBolt, KafkaSpout, ParseJson, Result, Topology};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A record that `clicks.py` generates.
#[derive(Deserialize, Serialize)]
struct Click {
    at: i64,
    user_id: u64,
    page: String,
    id: String,
    country: String,
    agent: String,
    cart: Cart,
    tags: Vec<String>,
    paid: bool,
}

/// The nested object of a click.
#[derive(Deserialize, Serialize)]
struct Cart {
    items: u32,
    total: f64,
    coupon: Option<String>,
}

fn job(config: &Config) -> Result<Topology> {
    let t = Topology::builder(&config.root().require::<String>("name")?);
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<Click>::new)
        .filter("people", |click| !click.agent.contains("bot"))
        .dedup("dedup", |click| &click.id, Duration::from_secs(3600))
        .sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

fn main() -> ExitCode {
    rainband::main(job)
}
