//! A topology for `end_to_end/repartition.rs`. JSON records are repartitioned by `id`, and a dedup
//! behind the repartition keeps one record of each id.

use std::process::ExitCode;

use rainband::*;
use serde_json::Value;

fn main() -> ExitCode {
    rainband::main(|config| {
        let id = || vec!["id".parse().unwrap()];
        let partitions = config.section("across")?.require("partitions")?;
        let t = Topology::builder(&config.root().require::<String>("name")?);
        t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
            .bolt("parse", ParseJson::<Value>::new)
            .repartition_with("by-key", Repartition::by_fields(id()).partitions(partitions))
            .dedup_with("dedup", Dedup::by_fields(id()))
            .sink("files", FileBolt::new(config.section("files")?));
        t.build()
    })
}
