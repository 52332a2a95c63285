//! Tests a repartition on real Kafka while workers are killed, and that `audit` and `trace` follow
//! records across it. The program under test is `tests/topologies/repartitioned.rs`.

use std::time::Duration;

use serde_json::json;

use crate::support::kafka::Topic;
use crate::support::submitted::SHORT_SESSION;
use crate::support::{HDFS, Job, json, under_load};

const ACROSS: &str = "[across]\npartitions = 4\n";

#[test]
fn a_repartition_is_exact_under_kills_and_can_be_followed() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let job =
        Job::new(&format!("{ACROSS}{HDFS}roll_age = '1s'\nprovenance = true\n{SHORT_SESSION}"));
    let start = |arguments: &str| job.start_example("repartitioned", arguments);
    let topic = Topic::create(&job.name, 3);
    topic.send(0, [r#"{"id":-1}"#, "{}"]);
    let send = |round: i64| {
        (0..3).for_each(|partition| topic.send_ids(partition, round * 20..round * 20 + 20))
    };
    let mut workers = [(); 2].map(|()| start("run --json"));
    let rounds = under_load(Duration::from_millis(100), send, || {
        for kill in 0..4 {
            workers.iter_mut().for_each(|worker| worker.await_log("repartition`, partitions"));
            std::thread::sleep(Duration::from_millis(rng.u64(..2500)));
            workers[kill % 2] = start("run --json");
        }
    });
    drop(workers);
    topic.send_ids(2, rounds * 20..rounds * 20 + 500);
    for mut worker in [(); 2].map(|()| start("run --until-end --json")) {
        worker.report();
    }

    let tree = job.hdfs();
    assert!(
        tree.ids() == Vec::from_iter(-1..rounds * 20 + 500),
        "{} lines for {rounds} rounds",
        tree.lines().len()
    );
    assert!(tree.data().all(|(path, _)| path.starts_with(&format!("{}/dt=", job.name))));
    let first = tree.lines().into_iter().map(json).find(|line| line["id"] == -1).unwrap();
    assert_eq!(first, json!({ "id": -1, "_topic": job.name, "_partition": 0, "_offset": 0 }));
    let repartition = Topic::existing(&format!("{}.by-key.repartition", job.name));
    assert!(
        repartition.watermarks().iter().all(|&(low, high)| low == high && high > 0),
        "it is not trimmed"
    );

    let crossing =
        json!([{ "repartition": "by-key", "arrived": rounds * 60 + 501, "on_the_way": 0 }]);
    assert_eq!(start("audit --deep --json").report()["repartitions"], crossing);
    let mut tracing = start("trace NAME:0:0");
    assert_eq!(tracing.status(), Some(0));
    let trace = tracing.output().replace(&job.name, "NAME");
    assert!(
        trace.contains("NAME:0:0 was repartitioned to NAME.by-key.repartition:")
            && trace.contains("`files` has it in line"),
        "{trace}"
    );
    assert_eq!(
        start("dead-letters --json").report()["groups"][0]["error"],
        "the repartition key `id` is missing"
    );
    start("validate --set across.partitions=5")
        .exits(2, &["has 4 partitions", "Set its `partitions` to 4"]);
    start("replay --offsets NAME:0:0-1 --into file://./again")
        .exits(1, &["whose topic is trimmed"]);
}
