//! Sends 5,000 records a second to Kafka, and times some of them until each of two tables has their row.
//! Prints how many it sent, and the median and the 99th percentile in milliseconds: of each table, and of
//! how much later a row is in the second than in the first.
//!
//! probe BROKERS TOPIC NODE

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::prepared::PreparedStatement;
use tokio::time::{interval, sleep};

const TABLES: [&str; 2] = ["bench.bare", "bench.clicks"];
const TICK: Duration = Duration::from_millis(2);
const PER_TICK: usize = 10;
const RECORDS: usize = 150_000;
const WARM_UP: usize = 50_000;
/// One record in this many is timed. The number shares no factor with `PER_TICK`, so every place in
/// a tick gets timed.
const TIMED_EVERY: usize = 49;

type Table = (Arc<Session>, PreparedStatement);

async fn await_row(table: &Table, id: &str, sent: Instant) -> Result<Duration> {
    // The pause grows with the wait, since frequent polls would only add load to a slow server.
    loop {
        sleep(sent.elapsed() / 20).await;
        if table.0.execute_unpaged(&table.1, (id,)).await?.into_rows_result()?.rows_num() > 0 {
            return Ok(sent.elapsed());
        }
        ensure!(sent.elapsed() < Duration::from_secs(60), "the row {id} does not come");
    }
}

async fn await_rows(tables: Arc<Vec<Table>>, id: String, sent: Instant) -> Result<Vec<Duration>> {
    try_join_all(tables.iter().map(|table| await_row(table, &id, sent))).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [brokers, topic, node] = &Vec::from_iter(std::env::args().skip(1))[..] else { bail!("see the top of probe.rs") };
    let session = Arc::new(SessionBuilder::new().known_node(node).build().await?);
    let selects = TABLES.map(|table| session.prepare(format!("SELECT id FROM {table} WHERE id = ?")));
    let tables = try_join_all(selects).await?.into_iter().map(|select| (session.clone(), select));
    let tables = Arc::new(Vec::from_iter(tables));
    let producer: ThreadedProducer<DefaultProducerContext> =
        ClientConfig::new().set("bootstrap.servers", brokers).set("linger.ms", "1").create()?;
    let mut ticks = interval(TICK);
    let mut timed = Vec::new();
    for number in 0..RECORDS {
        if number % PER_TICK == 0 {
            ticks.tick().await;
        }
        let id = number.to_string();
        let value = format!(r#"{{"id":"{id}","user_id":{id},"page":"/","country":"DE","agent":"{:200}"}}"#, "");
        // A tick's records share a partition, so that Kafka gets one request for them.
        let record = BaseRecord::<(), _>::to(topic).partition((number / PER_TICK % 8) as i32).payload(&value);
        producer.send(record).map_err(|(error, _)| error)?;
        if number == 0 {
            await_rows(tables.clone(), id, Instant::now()).await?;
            ticks.reset();
        } else if number >= WARM_UP && number % TIMED_EVERY == 0 {
            timed.push(tokio::spawn(await_rows(tables.clone(), id, Instant::now())));
        }
    }
    let delays = try_join_all(timed).await?.into_iter().collect::<Result<Vec<_>>>()?;
    // Waits for the last rows, which are not timed.
    sleep(Duration::from_secs(1)).await;
    println!("{RECORDS}");
    let report = |delay: fn(&Vec<Duration>) -> Duration| {
        let mut ms = Vec::from_iter(delays.iter().map(|delays| delay(delays).as_secs_f64() * 1000.0));
        ms.sort_by(f64::total_cmp);
        println!("{} {}", ms[ms.len() / 2], ms[ms.len() * 99 / 100]);
    };
    report(|delays| delays[0]);
    report(|delays| delays[1]);
    report(|delays| delays[1].saturating_sub(delays[0]));
    Ok(())
}
