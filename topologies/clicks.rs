//! The job of `clicks.toml`, typed in Rust:
//!
//! ```sh
//! cargo run --example clicks -- local --config topologies/clicks.toml
//! ```

use std::process::ExitCode;
use std::time::Duration;

use rainband::{CassandraBolt, Config, FileBolt, KafkaSpout, ParseJson, Result, Topology};
use serde::{Deserialize, Serialize};

/// A record of the topic. `clicks.jsonl` has samples.
#[derive(Deserialize, Serialize)]
struct Click {
    id: String,
    at: String,
    user: User,
    page: String,
}

/// The user who clicked.
#[derive(Deserialize, Serialize)]
struct User {
    id: i64,
    country: String,
}

fn clicks(config: &Config) -> Result<Topology> {
    let window = config.section("dedup")?.duration("window")?;
    let t = Topology::builder("clicks");
    let clicks = t
        .spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<Click>::new)
        .dedup("dedup", |click| &click.id, window.unwrap_or(Duration::from_secs(3600)));
    clicks.sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
    clicks.sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

fn main() -> ExitCode {
    rainband::main(clicks)
}
