//! Sends 5,000 records a second to Kafka, and times some of them until Cassandra has their row.
//! Prints how many it sent, and the 99th percentile in milliseconds.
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

const TICK: Duration = Duration::from_millis(2);
const PER_TICK: usize = 10;
const RECORDS: usize = 150_000;
const WARM_UP: usize = 50_000;
/// It shares no factor with `PER_TICK`, so every place in a tick is timed.
const TIMED_EVERY: usize = 49;

async fn await_row(table: Arc<(Session, PreparedStatement)>, id: String, sent: Instant) -> Result<Duration> {
    // Asking more often after a long wait would only add to the jam.
    loop {
        sleep(sent.elapsed() / 10).await;
        if table.0.execute_unpaged(&table.1, (&id,)).await?.into_rows_result()?.rows_num() > 0 {
            return Ok(sent.elapsed());
        }
        ensure!(sent.elapsed() < Duration::from_secs(60), "the row {id} does not come");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [brokers, topic, node] = &Vec::from_iter(std::env::args().skip(1))[..] else { bail!("see the top of probe.rs") };
    let session = SessionBuilder::new().known_node(node).build().await?;
    let select = session.prepare("SELECT id FROM bench.clicks WHERE id = ?").await?;
    let table = Arc::new((session, select));
    let producer: ThreadedProducer<DefaultProducerContext> =
        ClientConfig::new().set("bootstrap.servers", brokers).set("linger.ms", "1").create()?;
    let (mut ticks, mut timed) = (interval(TICK), Vec::new());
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
            await_row(table.clone(), id, Instant::now()).await?;
            ticks.reset();
        } else if number >= WARM_UP && number % TIMED_EVERY == 0 {
            timed.push(tokio::spawn(await_row(table.clone(), id, Instant::now())));
        }
    }
    let mut delays = try_join_all(timed).await?.into_iter().collect::<Result<Vec<_>>>()?;
    delays.sort();
    // For the last rows, which are not timed.
    sleep(Duration::from_secs(1)).await;
    println!("{RECORDS} {}", delays[delays.len() * 99 / 100].as_secs_f64() * 1000.0);
    Ok(())
}
