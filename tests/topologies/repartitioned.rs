//! A topology for the tests of repartitions. JSON records are repartitioned by `id`, and a dedup
//! behind the repartition keeps one record of each id.
//!
//! With `across.twice`, a second repartition follows, and behind it a bolt that rejects the records
//! with a field `bad`, unless `across.lenient` is set. Without `[files]`, the records are discarded.

use std::process::ExitCode;

use rainband::*;
use serde_json::Value;

struct Discard;

impl Sink<Value> for Discard {
    async fn write(&self, _: Tuple<'_, Value>) -> Result<()> {
        Ok(())
    }
}

fn main() -> ExitCode {
    rainband::main(|config| {
        let id = || vec!["id".parse().unwrap()];
        let across = config.section("across")?;
        let partitions = across.require("partitions")?;
        let by_id = || Repartition::by_fields(id()).partitions(partitions);
        let t = Topology::builder(&config.root().require::<String>("name")?);
        let mut records = t
            .spout("kafka", KafkaSpout::new(config.section("kafka")?))
            .bolt("parse", ParseJson::<Value>::new)
            .repartition_with("by-key", by_id())
            .dedup_with("dedup", Dedup::by_fields(id()));

        if across.flag("twice")?.unwrap_or_default() {
            let is_lenient = across.flag("lenient")?.unwrap_or_default();
            let check = move |record: &Value| match record.get("bad") {
                Some(_) if !is_lenient => Err(Error::reject("the record is bad")),
                _ => Ok(record.clone()),
            };
            records = records.repartition_with("again", by_id()).try_map("check", check);
        }
        match config.optional_section("files")? {
            Some(files) => records.sink("files", FileBolt::new(files)),
            None => records.sink("discard", Discard),
        };
        t.build()
    })
}
