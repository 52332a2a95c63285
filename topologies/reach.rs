//! How many people have seen a link, by DRPC: `cargo run --example reach -- local`. Or let it `run`,
//! and ask with `topology call reach example.com/storm`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rainband::{Config, Drpc, Error, Result, Topology};

/// Who has posted each link, and who follows each user. A real topology would look these up in a
/// database, from an async bolt.
#[derive(serde::Deserialize)]
struct Network {
    posters: HashMap<String, Vec<u64>>,
    followers: HashMap<u64, Vec<u64>>,
}

fn reach(config: &Config) -> Result<Topology> {
    let network: Arc<Network> = Arc::new(serde_json::from_str(include_str!("reach.json"))?);
    let t = Topology::builder("reach");
    let drpc = Drpc::new(config.section("drpc")?)?;
    let posts = network.clone();
    let follows = network;
    drpc.function(
        &t,
        "reach",
        |links| {
            links
                .try_map("link", |link| match link.trim() {
                    "" => Err(Error::reject("give a link")),
                    link => Ok(link.to_owned()),
                })
                .flat_map("posters", move |link| {
                    posts.posters.get(link).cloned().unwrap_or_default()
                })
                .shuffle(4)
                .flat_map("followers", move |user| {
                    follows.followers.get(user).cloned().unwrap_or_default()
                })
        },
        |_link, people| Ok(BTreeSet::from_iter(people).len()),
    );
    t.build()
}

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/topologies/reach.toml");

fn main() -> std::process::ExitCode {
    rainband::main_with_settings(SETTINGS, reach)
}

#[test]
fn each_follower_counts_once_even_after_a_replay() {
    let mut run = rainband::test::Test::new(reach).settings_file(SETTINGS).start();
    run.fail("followers", 0, 0, Error::retry("the lookup failed"));
    run.send(0, "example.com/storm");
    run.send(0, "example.com/unknown");
    run.finish();
    assert_eq!(run.stream::<usize>("reach-result"), [9, 0]);
}
