//! The top hashtags of the last minutes, live in a browser: `cargo run --example trending -- local`.
//! With Kafka, `produce` sends the sample, and `run` serves the page at <http://127.0.0.1:8090>.

use std::collections::BTreeSet;
use std::time::Duration;

use rainband::{Config, KafkaSpout, LiveBolt, ParseText, Repartition, Result, Topology, Window};

/// Returns the distinct hashtags of a post, so that a post counts once for each tag.
fn hashtags(post: &str) -> BTreeSet<String> {
    let words = post.split_whitespace().map(|word| word.trim_end_matches(['.', ',', '!', '?']));
    words.filter(|word| word.len() > 1 && word.starts_with('#')).map(str::to_lowercase).collect()
}

fn trending(config: &Config) -> Result<Topology> {
    let settings = config.section("trending")?;
    settings.allow(&["window", "step", "top"])?;
    let size = settings.duration("window")?.unwrap_or(Duration::from_secs(300));
    let step = settings.duration("step")?.unwrap_or(Duration::from_secs(2));

    let t = Topology::builder("trending");
    t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("text", ParseText::new)
        .flat_map("hashtags", |post| hashtags(post))
        // One ranking needs the tags of all partitions.
        .repartition_with("together", Repartition::by(|tag: &String| tag).partitions(1))
        .window("top", Window::sliding(size, step).by_clock())
        .key(String::clone)
        .top(settings.get("top")?.unwrap_or(10))
        .sink("live", LiveBolt::new(config.section("live")?).page(include_str!("trending.html")));
    t.build()
}

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/topologies/trending.toml");

fn main() -> std::process::ExitCode {
    rainband::main_with_settings(SETTINGS, trending)
}

#[test]
fn a_tag_leaves_the_ranking_when_its_window_has_passed() {
    type Ranking = rainband::Windowed<(), Vec<(String, u64)>>;
    let mut run = rainband::test::Test::new(trending)
        .settings_file(SETTINGS)
        .set("trending.window=10s")
        .start();
    run.send(0, "#Rain and #wind, more #rain");
    run.advance(Duration::from_secs(6));
    run.send(1, "#wind!");
    run.advance(Duration::from_secs(30));
    let mut rankings =
        Vec::from_iter(run.stream::<Ranking>("live").iter().map(|top| format!("{:?}", top.value)));
    rankings.dedup();
    assert_eq!(
        rankings,
        [
            r##"[("#rain", 1), ("#wind", 1)]"##,
            r##"[("#wind", 2), ("#rain", 1)]"##,
            r##"[("#wind", 1)]"##
        ]
    );
}
