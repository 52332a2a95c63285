//! Tests the delivery orders of sinks, within one partition. Updates of a few keys pass a shuffle and
//! a failing bolt. With each ordered delivery every key must end at its last value, under every seed.
//! With `DeliveryOrder::Any`, some seed must leave a key at an older value, which shows that the test
//! does reorder tuples.

use super::job::FaultInjector;
use super::*;
use crate::api::{DeliveryOrder, OnOldRecord, SinkOptions, Unacked};
use crate::formats::json::ParseJson;

const KEYS: u32 = 7;
const UPDATES: u32 = 300;

/// A sink that keeps the last number that it received for each key. A number's key is the number
/// modulo [`KEYS`].
#[derive(Clone)]
struct LastValueTable {
    injector: FaultInjector,
    order: DeliveryOrder,
    rows: Arc<Mutex<BTreeMap<u32, u32>>>,
}

impl LastValueTable {
    fn store(&self, number: u32) -> Result<()> {
        if self.injector.network.injects_fault(40) {
            return Err(Error::unavailable("down"));
        }
        self.rows.lock().insert(number % KEYS, number);
        Ok(())
    }
}

impl Sink<u32> for LastValueTable {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().own_deadlines().ordered(self.order, OnOldRecord::Handles)
    }

    async fn write(&self, _: Tuple<'_, u32>) -> Result<()> {
        unreachable!("the sink takes whole batches")
    }

    async fn write_batch(&self, tuples: Vec<Unacked<u32>>) {
        let results = Vec::from_iter(tuples.iter().map(|tuple| self.store(*tuple.tuple())));
        let random = &self.injector.network.scheduler;
        random.sleep(Duration::from_millis(random.below(50))).await;
        tuples.into_iter().zip(results).for_each(|(tuple, result)| tuple.ack_or_fail(result));
    }
}

/// Sends the updates under faults. Returns whether each key has ended at its last value.
async fn run_with_faults(mut world: SimWorld, order: DeliveryOrder) -> bool {
    world.options.max_retries = 1000;
    let injector = FaultInjector { network: world.network.clone(), fails_records: true };
    let table = LastValueTable { injector: injector.clone(), order, rows: Arc::default() };
    let rows = table.rows.clone();
    let topology = topology(|messages| {
        let numbers = messages.bolt("parse", ParseJson::<u32>::new).shuffle(2);
        numbers
            .try_map("flaky", move |&number| injector.maybe_fail().map(|()| number))
            .sink("table", table);
    });
    world.broker.with(TOPIC, 0, |_| ());
    let worker = world.start(topology, &[0]).await;
    world.network.set_faulty(true);
    for number in 0..UPDATES {
        // Only `ByMessageKey` needs a Kafka key. Sinks with the other orders have keys of their
        // own.
        let key =
            (order == DeliveryOrder::ByMessageKey).then(|| (number % KEYS).to_string().into());
        let value = Some(number.to_string().into());
        world
            .broker
            .send(0, OwnedMessage { topic: TOPIC.into(), key, value, ..Default::default() });
        world.sleep(if number % 20 == 0 { 0.02 } else { 0.0 }).await;
    }
    world.sleep(120.0).await;
    world.network.set_faulty(false);
    world.sleep(120.0).await;
    assert_eq!(worker.stop().await.unwrap().read, u64::from(UPDATES));
    let last_values = (UPDATES - KEYS..UPDATES).map(|number| (number % KEYS, number));
    *rows.lock() == last_values.collect()
}

#[test]
fn each_order_ends_every_key_at_its_last_value_and_no_order_does_not() {
    let is_right = |order, seed| simulate(seed, |world| run_with_faults(world, order)).0;
    for order in [DeliveryOrder::ByMessageKey, DeliveryOrder::Serial, DeliveryOrder::Pipelined] {
        seeded::seeds(20).for_each(|seed| assert!(is_right(order, seed), "{order:?}"));
    }
    assert!(!(0..20).all(|seed| is_right(DeliveryOrder::Any, seed)));
}
