//! Reads page views from Kafka, numbers each user's views, and writes them to files. The settings
//! are in `topology.toml`.

use std::process::ExitCode;

use rainband::{Config, Emitter, FileBolt, KafkaSpout, ParseJson, Result};
use rainband::{State, StatefulBolt, Topology, Tuple};
use serde::{Deserialize, Serialize};

/// A record of the input topic.
#[derive(Deserialize)]
struct View {
    user: String,
    page: String,
}

/// A line of the output files: a view, and its number among the user's views.
#[derive(Serialize)]
struct Visit {
    user: String,
    page: String,
    number: u64,
}

/// Numbers each user's views. State belongs to a partition, so key the topic by user.
struct Number;

impl StatefulBolt<View> for Number {
    type Key = String;
    type Value = u64;
    type Out = Visit;

    fn process(
        &mut self,
        view: Tuple<View>,
        counts: &mut State<String, u64>,
        out: &mut Emitter<Visit>,
    ) -> Result<()> {
        let number = *counts.update(view.user.clone(), |count| *count += 1)?;
        out.emit(Visit {
            user: view.user.clone(),
            page: view.page.clone(),
            number,
        });
        Ok(())
    }
}

fn topology(config: &Config) -> Result<Topology> {
    let t = Topology::builder("my-topology");
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<View>::new)
        .filter("people", |view| view.page != "/health")
        .stateful_bolt("number", || Number)
        .sink("files", FileBolt::new(config.section("files")?));
    t.build()
}

/// mimalloc makes reading from Kafka much cheaper than the system's allocator does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    rainband::main(topology)
}

#[cfg(test)]
mod tests {
    use rainband::test::Test;

    #[test]
    fn views_are_numbered_across_a_crash() {
        let mut run = Test::new(super::topology).start();
        run.send(0, r#"{"user":"ann","page":"/"}"#);
        run.send(0, "not JSON");
        run.finish();
        run.restart();
        run.send(0, r#"{"user":"ann","page":"/docs"}"#);
        run.finish();
        assert_eq!(
            run.lines("files"),
            [
                r#"{"user":"ann","page":"/","number":1}"#,
                r#"{"user":"ann","page":"/docs","number":2}"#
            ]
        );
        assert_eq!(run.dead_letters()[0].component(), "parse");
    }

    #[test]
    fn crashes_change_nothing() {
        let sample = include_str!("../sample.jsonl").lines();
        Test::new(super::topology).check_crashes(20, sample.map(|line| (0, line)));
    }
}
