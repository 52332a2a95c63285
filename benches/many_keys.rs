//! A stateful bolt with many keys. It counts records by `id` modulo `bolt.keys`, and emits each total.
//! With `bolt.only_first` it emits only a key's first total, which makes it a dedup on general state.

use std::process::ExitCode;

use rainband::{
    Config, Emitter, FileBolt, KafkaSpout, ParseJson, Result, State, StatefulBolt, Topology, Tuple,
};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A record of the input topic.
#[derive(Deserialize)]
struct Event {
    id: u64,
}

/// A line of the output files.
#[derive(Serialize)]
struct Total {
    key: u64,
    count: u64,
}

/// Counts the records of each key.
#[derive(Clone, Copy)]
struct Count {
    keys: u64,
    only_first: bool,
}

impl StatefulBolt<Event> for Count {
    type Key = u64;
    type Value = u64;
    type Out = Total;

    fn process(
        &mut self,
        event: Tuple<'_, Event>,
        counts: &mut State<u64, u64>,
        out: &mut Emitter<Total>,
    ) -> Result<()> {
        let key = event.id % self.keys;
        // Consecutive keys would be neighbours on disk, which real keys seldom are.
        let scattered = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let count = *counts.update(scattered, |count| *count += 1)?;
        if count == 1 || !self.only_first {
            out.emit(Total { key, count });
        }
        Ok(())
    }
}

fn job(config: &Config) -> Result<Topology> {
    let bolt = config.section("bolt")?;
    let count =
        Count { keys: bolt.require("keys")?, only_first: bolt.get("only_first")?.unwrap_or(false) };
    let t = Topology::builder(&config.root().require::<String>("name")?);
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<Event>::new)
        .stateful_bolt("count", move || count)
        .sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

fn main() -> ExitCode {
    rainband::main(job)
}
