//! A topology with a bottleneck, for the tests of `status` and of balancing. Its bolt `think` takes
//! 20 ms for each record that does not contain "quick".

use std::process::ExitCode;
use std::time::Duration;

use rainband::{FileBolt, Json, KafkaSpout, ParseText, Topology};

fn main() -> ExitCode {
    rainband::main(|config| {
        let t = Topology::builder("slow");
        let seen = t.counter("lines \"seen\"");
        let lines = t
            .spout("kafka", KafkaSpout::new(config.section("kafka")?))
            .bolt("text", ParseText::new);
        let records = lines.shuffle(2).try_map("think", move |line| {
            seen.add(1);
            if !line.contains("quick") {
                std::thread::sleep(Duration::from_millis(20));
            }
            Json::parse(line.clone())
        });
        match config.optional_section("files")? {
            Some(files) => records.sink("files", FileBolt::new(files)),
            None => records.discard(),
        }
        t.build()
    })
}
