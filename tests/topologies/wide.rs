//! A topology of forty components, which `extra/web_ui.rs` has the web UI draw. It has branches, a
//! grouping, an extra output, a repartition and a slow sink.

use std::process::ExitCode;
use std::time::Duration;

use rainband::*;
use serde::{Deserialize, Serialize};

const LARGE: Output<Order> = Output::new("large");

/// A record of the input topic.
#[derive(Clone, Serialize, Deserialize)]
struct Order {
    id: u64,
}

/// A record that cannot be serialized, so the UI cannot sample it.
struct Parity(bool);

/// A sink that takes the given time for each tuple.
struct Warehouse(Duration);

impl<T: Record> Sink<T> for Warehouse {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().concurrency(8)
    }

    async fn write(&self, _: Tuple<'_, T>) -> Result<()> {
        tokio::time::sleep(self.0).await;
        Ok(())
    }
}

fn main() -> ExitCode {
    rainband::main(|config| {
        let t = Topology::builder("wide");
        let quick = || Warehouse(Duration::ZERO);
        let orders = t
            .spout("kafka", KafkaSpout::new(config.section("kafka")?))
            .bolt("parse", ParseJson::<Order>::new);
        let small = orders.bolt_fn("by-size", |order, out| {
            if order.id % 10 == 0 {
                out.emit_to(LARGE, order.record().clone())
            } else {
                out.emit(order.record().clone())
            }
            Ok(())
        });
        let regions = ["europe", "asia", "africa", "americas", "oceania"];
        let priced = (0..).zip(regions).map(|(index, region)| {
            let own = small.filter(region, move |order| order.id % 5 == index);
            let priced = ["enrich", "tax", "price"]
                .iter()
                .fold(own, |own, step| own.map(&format!("{step}-{region}"), Order::clone));
            priced.sink(&format!("notify-{region}"), quick());
            priced
        });
        let checked = small.output(LARGE).shuffle(2).map("fraud-check", Order::clone);
        checked
            .map("parity", |order| Parity(order.id % 20 == 0))
            .filter("even", |parity| parity.0)
            .sink("review", quick());
        let all = priced.fold(checked, Stream::merge).map("invoice", Order::clone);
        all.sink("ledger", quick());
        all.sink("files", FileBolt::new(config.section("files")?));
        let delay = config.section("warehouse")?.duration("delay")?.unwrap_or_default();
        all.repartition("by-id", |order| &order.id).sink("warehouse", Warehouse(delay));
        t.build()
    })
}
