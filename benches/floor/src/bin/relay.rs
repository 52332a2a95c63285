//! A bare loop for latency: each message becomes a row at once. It has no guarantee.
//!
//! relay BROKERS TOPIC NODE

use anyhow::{Result, bail};
use futures::TryStreamExt;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::{ClientConfig, Message};
use scylla::client::session_builder::SessionBuilder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The columns of the table `bench.bare`.
#[derive(serde::Deserialize)]
struct Row {
    id: String,
    user_id: i64,
    page: String,
    country: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [brokers, topic, node] = &Vec::from_iter(std::env::args().skip(1))[..] else { bail!("see the top of relay.rs") };
    let session = &SessionBuilder::new().known_node(node).build().await?;
    let insert = &session.prepare("INSERT INTO bench.bare (id, user_id, page, country) VALUES (?, ?, ?, ?)").await?;
    let consumer: StreamConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", format!("{topic}-bare"))
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .create()?;
    consumer.subscribe(&[topic])?;
    let messages = consumer.stream().map_err(anyhow::Error::from);
    messages
        .try_for_each_concurrent(512, async |message| {
            let row: Row = serde_json::from_slice(message.payload().unwrap_or_default())?;
            session.execute_unpaged(insert, (row.id, row.user_id, row.page, row.country)).await?;
            Ok(())
        })
        .await
}
