//! Tests of stored formats. They run every kind of stateful bolt and a repartition in the test
//! driver, and compare the state and the repartitioned values with the fixture `state-1.txt`.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::*;
use futures::executor::block_on;
use serde::{Deserialize, Serialize};

use super::{Driver, Test};
use crate::base::versioned::fixture;
use crate::engine::OffsetMetadata;
use crate::spi::source::TopicIdentity;
use crate::state::changelog::PartitionChangelog;
use crate::state::local::LocalState;
use crate::state::{one_chunk, snapshot_bytes};
use crate::topology::NodeRole;
use crate::tracking::Position;
use crate::*;

/// The names of the dedups in the topology.
const DEDUPS: [&str; 2] = ["typed", "fields"];

/// A key with several fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Shop {
    town: String,
    number: i64,
}

/// The input record.
#[derive(Clone, Serialize, Deserialize)]
struct ShopOrder {
    shop: Shop,
    price: f64,
    coupon: Option<String>,
}

/// A topology with every kind of stateful bolt.
fn everything(config: &Config) -> Result<Topology> {
    let t = Topology::builder("t");
    let hour = Duration::from_secs(3600);
    let orders = t
        .spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<ShopOrder>::new);
    let shop = |order: &ShopOrder| order.shop.clone();
    let window = Window::tumbling(hour).idle(hour);
    orders.dedup_with(
        "typed",
        Dedup::by_value(|order: &ShopOrder| (order.shop.clone(), order.price)),
    );
    orders.dedup_with("fields", Dedup::by_fields(vec!["shop".parse().map_err(Error::fatal)?]));
    orders.totals("totals", Totals::count(shop).partitions(3));
    orders.window("top", window).key(shop).top(2);
    orders
        .repartition_with("moved", Repartition::by_value(shop).partitions(3))
        .window("list", window)
        .list();
    orders.join(
        "join",
        orders.map("shops", shop),
        Join::on(shop, Shop::clone, window).partitions(3),
    );
    t.build()
}

#[test]
fn state_and_repartitioned_values_of_format_1_are_written_and_read() {
    let mut run = Test::new(everything).settings("kafka.topics = 'in'").start();
    run.servers.broker.topics.lock().entry("in".into()).or_default().id = "id".into();
    send_orders(&mut run, &[(1, "Oslo"), (-2, "Lima"), (3, "Köln")]);
    run.finish();
    let mut written = BTreeMap::new();
    for (node, bolt) in run.topology.stateful().filter(|(_, bolt)| bolt.role != NodeRole::Dedup) {
        for (spout, (first, spec)) in run.topology.spouts.iter().enumerate() {
            let topic = &spec.connector.topics()[0];
            let partitions = if spout == 0 { 0..1 } else { 0..3 };
            for partition in partitions.filter(|_| run.topology.is_downstream(node, *first)) {
                let state =
                    snapshot_bytes(&*run.load_state(node, spout, topic, partition).unwrap())
                        .unwrap();
                let mut again = bolt.new_state(&LocalState::unbounded());
                again.restore(&state).unwrap();
                assert_eq!(snapshot_bytes(&*again).unwrap(), state);
                written.insert(
                    format!("{} {topic}:{partition}", run.topology.nodes[node].name),
                    state,
                );
            }
        }
    }
    for name in ["moved-in", "join-by-key-in"] {
        let mut values =
            run.stream_with(name, |message: &Message| message.value().unwrap().to_vec());
        values.sort();
        written.insert(format!("{name} values"), values.concat());
    }
    let lines =
        written.iter().map(|(what, bytes)| format!("{what} [{}]\n", BASE64_STANDARD.encode(bytes)));
    let found = String::from_iter(lines);
    let stored = String::from_utf8(fixture("state-1.txt")).unwrap();
    // Dedup keeps its keys in key logs, so it does not write these lines. The next test checks that
    // it can still read them.
    let stored = stored.lines().filter(|line| DEDUPS.iter().all(|name| !line.starts_with(name)));
    assert!(found.lines().eq(stored), "this release writes:\n{found}");
}

#[test]
fn the_keys_of_dedup_in_format_1_still_drop_their_repeats() {
    let mut run = Test::new(everything).settings("kafka.topics = 'in'").start();
    run.crash();
    let stored = String::from_utf8(fixture("state-1.txt")).unwrap();
    let sections = DEDUPS.map(|name| {
        let state = stored.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        let state = state.trim_start_matches(" in:0 [").trim_end_matches(']');
        (name.into(), one_chunk(BASE64_STANDARD.decode(state).unwrap()))
    });
    let log = PartitionChangelog {
        scheduler: run.runner.scheduler(),
        changelog: run.servers.broker.clone(),
        topic: "in".into(),
        partition: 0,
        part_size: usize::MAX,
    };
    let mut position = Position::at(0);
    position.checkpoint.changelog = Some(block_on(log.write(position, sections.into())).unwrap().0);
    run.servers.broker.topics.lock().entry("in".into()).or_default().id = "id".into();
    let offset = OffsetMetadata::new("t", &TopicIdentity::new("id"), 1, None).at(position).unwrap();
    run.servers.broker.with("in", 0, |log| log.committed = Some(offset));
    run.restart();
    send_orders(&mut run, &[(1, "Oslo"), (4, "Rome"), (3, "Köln")]);
    run.finish();
    for name in DEDUPS {
        assert_eq!(run.stream_with(name, |order: &ShopOrder| order.shop.number), [4]);
    }
}

fn send_orders(run: &mut Driver, shops: &[(i64, &str)]) {
    for &(number, town) in shops {
        let order =
            ShopOrder { shop: Shop { town: town.into(), number }, price: 0.5, coupon: None };
        run.send(0, NewMessage::json(&order).unwrap().timestamp(run.now_ms()));
    }
}
