//! Counts words exactly, over all partitions and workers: `cargo run --example word_count -- local`.

use rainband::{CassandraBolt, Config, KafkaSpout, ParseText, Result, Topology, Totals};

/// A row of the table in `word_count.cql`.
#[derive(serde::Serialize)]
struct Row {
    word: String,
    count: i64,
}

fn words(line: &str) -> Vec<String> {
    let words =
        line.split(|c: char| !c.is_alphanumeric() && c != '\'').map(|word| word.trim_matches('\''));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn word_count(config: &Config) -> Result<Topology> {
    let t = Topology::builder("word-count");
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("text", ParseText::new)
        .flat_map("split", |line| words(line))
        .totals("count", Totals::count(String::clone))
        .map("row", |total| Row { word: total.key.clone(), count: total.total })
        .sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
    t.build()
}

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/topologies/word_count.toml");

fn main() -> std::process::ExitCode {
    rainband::main_with_settings(SETTINGS, word_count)
}

#[test]
fn counts_go_on_after_a_crash() {
    let mut run = rainband::test::Test::new(word_count).settings_file(SETTINGS).start();
    run.send(0, "Rain, and rain");
    run.restart();
    run.send(1, "rain");
    run.finish();
    let rows = [("and", 1), ("rain", 3)]
        .map(|(word, count)| serde_json::json!({ "word": word, "count": count }));
    assert_eq!(run.table::<serde_json::Value>("words.counts"), rows);
}
