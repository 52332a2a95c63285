//! Counts words: `cargo run --example word_count -- local --config topologies/word_count.toml`.

use rainband::{Config, Emitter, FileBolt, KafkaSpout, ParseText, Result};
use rainband::{State, StatefulBolt, Topology, Tuple};

struct Count;

impl StatefulBolt<String> for Count {
    type Key = String;
    type Value = u64;
    type Out = (String, u64);

    fn process(
        &mut self,
        word: Tuple<String>,
        counts: &mut State<String, u64>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        out.emit((word.to_string(), *counts.update(word.to_string(), |count| *count += 1)?));
        Ok(())
    }
}

fn word_count(config: &Config) -> Result<Topology> {
    let t = Topology::builder("word-count");
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("text", ParseText::new)
        .flat_map("split", |line| Vec::from_iter(line.split_whitespace().map(str::to_lowercase)))
        .stateful("count", || Count)
        .sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

fn main() -> std::process::ExitCode {
    rainband::main(word_count)
}

#[test]
fn counts_go_on_after_a_crash() {
    let test = rainband::test::Test::new(word_count).settings(include_str!("word_count.toml"));
    let mut run = test.start();
    run.send(0, "Rain and rain");
    run.restart();
    run.finish();
    assert_eq!(run.lines("files"), [r#"["rain",1]"#, r#"["and",1]"#, r#"["rain",2]"#]);
}
