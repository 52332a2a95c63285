//! Three bolts, of which the second takes 20 ms for each record.

use std::process::ExitCode;
use std::time::Duration;

use rainband::{KafkaSpout, ParseText, Topology};

fn main() -> ExitCode {
    rainband::main(|config| {
        let t = Topology::builder("slow");
        let seen = t.counter("lines \"seen\"");
        t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
            .bolt("text", ParseText::new)
            .shuffle(2)
            .map("think", move |_| {
                seen.add(1);
                std::thread::sleep(Duration::from_millis(20));
            })
            .filter("none", |()| false)
            .discard();
        t.build()
    })
}
