//! The state of each kind of stateful bolt, and what crosses a repartition, against `state-1.txt`.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::Test;
use crate::component::versioned::fixture;
use crate::*;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Shop {
    town: String,
    number: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    shop: Shop,
    price: f64,
    coupon: Option<String>,
}

fn everything(config: &Config) -> Result<Topology> {
    let (t, hour) = (Topology::builder("t"), Duration::from_secs(3600));
    let orders = t
        .spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .bolt("parse", ParseJson::<Order>::new);
    let (shop, window) = (|order: &Order| order.shop.clone(), Window::tumbling(hour).idle(hour));
    orders.dedup_with("typed", Dedup::by_value(|order: &Order| (order.shop.clone(), order.price)));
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
    for (number, town) in [(1, "Oslo"), (-2, "Lima"), (3, "Köln")] {
        let order = Order { shop: Shop { town: town.into(), number }, price: 0.5, coupon: None };
        run.send(0, NewMessage::json(&order).unwrap().timestamp(run.now_ms()));
    }
    run.finish();
    let mut written = BTreeMap::new();
    for (node, bolt) in run.topology.stateful() {
        for (spout, (first, spec)) in run.topology.spouts.iter().enumerate() {
            let topic = &spec.connector.topics()[0];
            let partitions = if spout == 0 { 0..1 } else { 0..3 };
            for partition in partitions.filter(|_| run.topology.is_downstream(node, *first)) {
                let state =
                    run.load_state(node, spout, topic, partition).unwrap().snapshot().unwrap();
                let mut again = (bolt.state)();
                again.restore(&state).unwrap();
                assert_eq!(again.snapshot().unwrap(), state);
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
    let (found, stored) = (String::from_iter(lines), fixture("state-1.txt"));
    assert!(found.as_bytes() == stored, "this release writes:\n{found}");
}
