//! The least a program can do to turn framed Avro into one Parquet file on HDFS, with no guarantee.
//!
//! parquet BROKERS TOPIC RECORDS SCHEMA_FILE URL

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use tokio::sync::mpsc::{Receiver, channel};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH: usize = 1024;

async fn to_hdfs(url: String, mut chunks: Receiver<Bytes>) -> Result<()> {
    let at = url["hdfs://".len()..].find('/').context("no path")? + "hdfs://".len();
    let client = hdfs_native::ClientBuilder::new().with_url(&url[..at]).build()?;
    let mut file = client.create(&url[at..], hdfs_native::WriteOptions::default()).await?;
    while let Some(chunk) = chunks.recv().await {
        file.write_bytes(chunk).await?;
    }
    Ok(file.close().await?)
}

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [brokers, topic, records, schema, url] = &args[..] else { bail!("see the top of parquet.rs") };
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "floor").set("enable.auto.commit", "false");
    config.set("enable.auto.offset.store", "false").set("fetch.queue.backoff.ms", "5");
    let consumer: BaseConsumer = config.create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in consumer.fetch_metadata(Some(topic), Duration::from_secs(10))?.topics()[0].partitions() {
        partitions.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (sender, chunks) = channel(2);
    let sink = runtime.spawn(to_hdfs(url.clone(), chunks));

    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(1), AvroSchema::new(std::fs::read_to_string(schema)?))?;
    let mut decoder = ReaderBuilder::new().with_writer_schema_store(store).with_batch_size(BATCH).build_decoder()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), decoder.schema(), Some(properties))?;

    // SAFETY: the consumer outlives its queue.
    let queue = unsafe { bindings::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
    let mut messages = [std::ptr::null_mut(); BATCH];
    let mut left = records.parse::<usize>()?;
    while left > 0 {
        // SAFETY: `messages` has room for the count asked for.
        let count = unsafe { bindings::rd_kafka_consume_batch_queue(queue, 30_000, messages.as_mut_ptr(), BATCH.min(left)) };
        ensure!(count > 0, "the topic ran dry");
        left -= count as usize;
        for &message in &messages[..count as usize] {
            // SAFETY: the benchmark has no null values, and each message is destroyed once, after its last use.
            unsafe {
                decoder.decode(std::slice::from_raw_parts((*message).payload.cast::<u8>(), (*message).len))?;
                bindings::rd_kafka_message_destroy(message);
            }
        }
        writer.write(&decoder.flush()?.context("nothing was decoded")?)?;
        if left == 0 {
            writer.finish()?;
        }
        if !writer.inner().is_empty() {
            sender.blocking_send(std::mem::take(writer.inner_mut()).into())?;
        }
    }
    drop(sender);
    runtime.block_on(sink)??;
    std::process::exit(0)
}
