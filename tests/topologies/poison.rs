//! A topology that crashes or hangs on request, for `end_to_end/poison.rs`. A record names the
//! component and the action, such as `{"id":1,"at":"bolt","does":"abort"}`.

use std::hint::black_box;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use rainband::{
    Config, Emitter, FileBolt, KafkaSpout, ParseJson, Result, Sink, State, StatefulBolt, Topology,
    Tuple,
};

/// A record that makes the component `at` do the action `does`.
#[derive(Clone, serde::Deserialize, serde::Serialize)]
struct Record {
    id: u32,
    at: Option<String>,
    does: Option<String>,
}

/// Overflows the stack.
fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box([recurse(depth + 1); 64])[1] + 1 }
}

/// Does the record's action if the record names the component `place`.
fn misbehave(record: &Record, place: &str) -> Record {
    match record.does.as_deref().filter(|_| record.at.as_deref() == Some(place)) {
        Some("abort") => std::process::abort(),
        Some("exit") => std::process::exit(3),
        Some("overflow") => drop(recurse(0)),
        Some("hang") => sleep(Duration::MAX),
        Some("wait") => {
            eprintln!("waiting for the file go");
            while !std::path::Path::new("go").exists() {
                sleep(Duration::from_millis(300));
            }
        }
        Some("grow") => {
            let grow = |_| {
                sleep(Duration::from_millis(50));
                black_box(vec![1u8; 4 << 20])
            };
            let _allocated = Vec::from_iter((0..40).map(grow));
            // Ends the process as the kernel's OOM killer would under a memory limit.
            let killed = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
            killed.expect("a process may signal itself");
        }
        _ => {}
    }
    record.clone()
}

/// Serves as the stateful bolt and as the sink.
struct Misbehaving;

impl StatefulBolt<Record> for Misbehaving {
    type Key = ();
    type Value = ();
    type Out = Record;

    fn process(
        &mut self,
        record: Tuple<'_, Record>,
        _: &mut State<(), ()>,
        out: &mut Emitter<Record>,
    ) -> Result<()> {
        out.emit(misbehave(&record, "stateful"));
        Ok(())
    }
}

impl Sink<Record> for Misbehaving {
    async fn write(&self, record: Tuple<'_, Record>) -> Result<()> {
        misbehave(&record, "sink");
        Ok(())
    }
}

fn poison(config: &Config) -> Result<Topology> {
    let t = Topology::builder("poison");
    let records = t
        .spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<Record>::new)
        .map("bolt", |record| misbehave(record, "bolt"))
        .stateful_bolt("stateful", || Misbehaving);
    records.sink("sink", Misbehaving);
    records.sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

fn main() -> ExitCode {
    rainband::main(poison)
}
