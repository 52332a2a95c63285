//! The fetch thread, which moves messages from librdkafka into each partition's [`Feed`].
//!
//! `KafkaSource` passes a feed to [`Fetcher`] for every partition to read. The thread assigns the
//! partition to its own consumer, and pauses it (by unassigning it) when the feed stays full. A feed
//! is the bounded buffer between the source and a partition task.
//!
//! A pause loses no message, because the partition is assigned again at the feed's next offset. This
//! consumer never joins the consumer group, and commits nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{BrokerClock, Cluster, Detached, create_consumer, is_denial};
use super::fetch_size::FetchSize;
use super::native::{ConsumerQueue, Fetched};
use crate::base::{Error, Result};
use crate::spi::feed::{Feed, FeedEvent};
use crate::tuple::message::RawMessage;

/// The most messages that are taken from librdkafka's queue at a time.
const BATCH: usize = 1024;
/// How long a full partition may block the others before it is paused. A pause discards the
/// prefetched messages, so it is cheaper to wait out brief back-pressure.
const WAIT_BEFORE_PAUSE: Duration = Duration::from_millis(500);
/// Replaces [`WAIT_BEFORE_PAUSE`] when several topics are read, so that a slow topic does not slow down all.
const WAIT_BEFORE_PAUSE_WITH_OTHER_TOPICS: Duration = Duration::from_millis(100);
/// For this long after a pause, any full partition of that topic is paused without waiting, if
/// other topics are being read.
const SLOW_TOPIC_PERIOD: Duration = Duration::from_secs(30);
/// The interval at which a busy thread checks for feeds that are closed or have room again.
const SWEEP_INTERVAL: Duration = Duration::from_millis(20);

/// The handle of the fetch thread. Dropping the handle ends the thread.
pub(super) struct Fetcher {
    feeds: Option<Sender<Feed>>,
    thread: Thread,
}

impl Fetcher {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        // librdkafka's queue limit counts only values, and can be exceeded by one whole fetch.
        let prefetch = cluster.needs.prefetch;
        let config = cluster.reader_config(&[
            ("queued.max.messages.kbytes", ((prefetch / 4) >> 10).clamp(1, 1 << 20).to_string()),
            ("queued.min.messages", (prefetch / 2048).clamp(100, 1_000_000).to_string()),
            ("receive.message.max.bytes", i32::MAX.to_string()),
            ("fetch.queue.backoff.ms", "5".to_owned()),
            // A newly assigned partition has to wait for the fetch request that is in flight.
            ("fetch.wait.max.ms", "250".to_owned()),
            ("check.crcs", "true".to_owned()),
        ]);
        let is_fixed = config.get("fetch.max.bytes").is_some();
        let fetch_size = (!is_fixed).then(|| FetchSize::new(prefetch, Instant::now()));
        let mut consumer = connect(&config, fetch_size.as_ref())?;
        let (feeds, requests) = crossbeam_channel::unbounded();
        let broker_clock = cluster.broker_clock.clone();
        let serve = move || {
            wake_this_thread(&mut consumer);
            FetchLoop {
                consumer: Detached::new(consumer),
                config,
                fetch_size,
                broker_clock,
                requests,
                waker: Waker::from(Arc::new(Unpark(thread::current()))),
                partitions: BTreeMap::new(),
                slow_topics: BTreeMap::new(),
            }
            .serve();
        };
        let thread = thread::Builder::new().name("kafka-fetch".to_owned()).spawn(serve);
        Ok(Self { feeds: Some(feeds), thread: thread.map_err(Error::fatal)?.thread().clone() })
    }

    /// Starts reading the feed's partition, from the feed's next offset.
    pub fn read(&self, feed: Feed) {
        if let Some(Err(unsent)) = self.feeds.as_ref().map(|feeds| feeds.send(feed)) {
            unsent.0.interrupt(FeedEvent::Broken(Error::fatal("the Kafka fetch thread has ended")));
        }
        self.thread.unpark();
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.feeds = None;
        self.thread.unpark();
    }
}

/// Creates the fetching consumer. If `fetch_size` is `None`, the user's `fetch.max.bytes` applies.
fn connect(config: &ClientConfig, fetch_size: Option<&FetchSize>) -> Result<BaseConsumer> {
    let mut config = config.clone();
    if let Some(size) = fetch_size {
        config.set("fetch.max.bytes", size.bytes().to_string());
    }
    // librdkafka refuses a `fetch.max.bytes` below `message.max.bytes`, which otherwise matters
    // only to producers.
    create_consumer(config.set("message.max.bytes", "1000"))
}

fn wake_this_thread(consumer: &mut BaseConsumer) {
    let thread = thread::current();
    consumer.set_nonempty_callback(move || thread.unpark());
}

/// A waker that unparks the fetch thread when a feed has room again.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A partition that the thread reads.
struct FetchedPartition {
    feed: Feed,
    /// Whether the partition is assigned to the consumer. A paused partition is not.
    is_assigned: bool,
    has_fetched: bool,
    /// The last error that was logged, so that repeats are not logged.
    last_error: Option<Code>,
}

/// The state of the fetch thread.
struct FetchLoop {
    consumer: Detached<BaseConsumer>,
    config: ClientConfig,
    fetch_size: Option<FetchSize>,
    broker_clock: Arc<BrokerClock>,
    /// The feeds of partitions to start reading.
    requests: Receiver<Feed>,
    waker: Waker,
    partitions: BTreeMap<Arc<str>, BTreeMap<i32, FetchedPartition>>,
    /// For each topic that was paused within [`SLOW_TOPIC_PERIOD`], the time of the first such pause.
    slow_topics: BTreeMap<Arc<str>, Instant>,
}

impl FetchLoop {
    /// Fetches until the worker ends. A new fetch size needs a new consumer.
    fn serve(&mut self) {
        while self.fetch_until_resized() {
            match connect(&self.config, self.fetch_size.as_ref()) {
                Ok(mut consumer) => {
                    wake_this_thread(&mut consumer);
                    // Unassigning first frees what the old consumer has prefetched.
                    for partition in self.partitions.values_mut().flat_map(BTreeMap::values_mut) {
                        partition.set_assigned(&self.consumer, false);
                    }
                    self.consumer = Detached::new(consumer);
                    self.sweep();
                }
                Err(error) => tracing::warn!("the fetch size cannot be changed: {error}"),
            }
        }
    }

    /// Returns true when the fetch size has changed, and false when the worker ends.
    fn fetch_until_resized(&mut self) -> bool {
        let consumer = Arc::clone(&self.consumer);
        let Ok(queue) = ConsumerQueue::of(&consumer) else { return false };
        let mut fetched = Vec::new();
        let mut swept = Instant::now();
        loop {
            // A new feed is added only here, while no fetched message is held. librdkafka discards
            // whatever else an earlier assignment had fetched.
            match self.requests.try_recv() {
                Ok(feed) => {
                    self.add(feed);
                    continue;
                }
                Err(TryRecvError::Disconnected) => return false,
                Err(TryRecvError::Empty) => {}
            }
            queue.take(BATCH, Duration::ZERO, &mut fetched);
            let is_idle = fetched.is_empty();
            fetched.chunk_by(Fetched::continues).for_each(|run| self.handle_run(run));
            fetched.clear();
            if is_idle || swept.elapsed() >= SWEEP_INTERVAL {
                self.sweep();
                swept = Instant::now();
                if self.fetch_size.as_mut().is_some_and(|size| size.adjust(swept)) {
                    return true;
                }
            }
            if is_idle {
                thread::park_timeout(Duration::from_secs(1));
            }
        }
    }

    fn add(&mut self, feed: Feed) {
        let partitions = self.partitions.entry(feed.topic.clone()).or_default();
        let partition =
            FetchedPartition { feed, is_assigned: false, has_fetched: false, last_error: None };
        if let Some(mut old) = partitions.insert(partition.feed.partition, partition) {
            old.set_assigned(&self.consumer, false);
        }
    }

    /// Assigns partitions that are new or have room again, and removes those whose feed is closed.
    fn sweep(&mut self) {
        for partitions in self.partitions.values_mut() {
            partitions.retain(|_, partition| {
                let is_over = partition.feed.is_over();
                let wanted = !is_over
                    && (partition.is_assigned
                        || partition.feed.has_room(&self.waker)
                        || partition.feed.has_room_ignoring_rate());
                partition.set_assigned(&self.consumer, wanted);
                !is_over
            });
        }
        self.partitions.retain(|_, partitions| !partitions.is_empty());
        self.slow_topics.retain(|_, since| since.elapsed() < SLOW_TOPIC_PERIOD);
    }

    /// Handles one error, or a run of consecutive messages of one partition.
    fn handle_run(&mut self, mut run: &[Fetched<'_>]) {
        let first = &run[0];
        let has_other_topics = self.partitions.len() > 1;
        let partition =
            self.partitions.get_mut(first.topic()).and_then(|s| s.get_mut(&first.partition()));
        let Some(partition) = partition.filter(|partition| partition.is_assigned) else { return };
        if let Some(code) = first.error() {
            return partition.handle_error(code, first.offset());
        }
        partition.last_error = None;
        let is_first = !std::mem::replace(&mut partition.has_fetched, true);
        if let Some(size) = &mut self.fetch_size {
            size.observe(run, is_first, Instant::now());
        }
        let now_ms =
            self.broker_clock.now_ms().unwrap_or_else(|| jiff::Timestamp::now().as_millisecond());
        while !run.is_empty() {
            let max_wait =
                match (has_other_topics, self.slow_topics.contains_key(&partition.feed.topic)) {
                    (false, _) => WAIT_BEFORE_PAUSE,
                    (true, false) => WAIT_BEFORE_PAUSE_WITH_OTHER_TOPICS,
                    (true, true) => Duration::ZERO,
                };
            if !partition.wait_for_room(&self.waker, max_wait) {
                self.slow_topics.entry(partition.feed.topic.clone()).or_insert_with(Instant::now);
                return partition.set_assigned(&self.consumer, false);
            }
            run = &run[partition.feed.admit(run, now_ms)..];
        }
    }
}

impl FetchedPartition {
    fn set_assigned(&mut self, consumer: &BaseConsumer, wanted: bool) {
        if std::mem::replace(&mut self.is_assigned, wanted) == wanted {
            return;
        }
        let change = || -> KafkaResult<()> {
            let mut list = TopicPartitionList::new();
            let offset = Offset::Offset(self.feed.position());
            list.add_partition_offset(&self.feed.topic, self.feed.partition, offset)?;
            if wanted {
                consumer.incremental_assign(&list)
            } else {
                consumer.incremental_unassign(&list)
            }
        };
        if let Err(error) = change() {
            self.feed
                .interrupt(FeedEvent::Broken(Error::fatal(format!("fetching failed: {error}"))));
        }
    }

    /// Waits until the feed has room or is closed. Returns false if the feed is still full after
    /// `max_wait`. Waiting for the rate limit alone never times out.
    fn wait_for_room(&self, waker: &Waker, max_wait: Duration) -> bool {
        let mut deadline = None;
        while !self.feed.is_over() && !self.feed.has_room(waker) {
            let now = Instant::now();
            if self.feed.has_room_ignoring_rate() {
                thread::park_timeout(SWEEP_INTERVAL);
                continue;
            }
            match deadline
                .get_or_insert(now + max_wait)
                .checked_duration_since(now)
                .filter(|left| !left.is_zero())
            {
                Some(left) => thread::park_timeout(left),
                None => return false,
            }
        }
        true
    }

    fn handle_error(&mut self, code: Code, offset: i64) {
        let feed = &mut self.feed;
        match code {
            // Skips transaction markers and compacted offsets at the end of the log.
            Code::PartitionEOF => feed.skip_to(offset),
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                feed.interrupt(FeedEvent::OutOfRange);
            }
            // librdkafka would skip the unreadable batch and continue, which would lose its
            // messages.
            Code::BadMessage
            | Code::BadCompression
            | Code::NotImplemented
            | Code::UnsupportedFeature => {
                let offset = feed.position();
                let why =
                    format!("Kafka's batch at or after offset {offset} cannot be read: {code}");
                feed.interrupt(FeedEvent::Broken(Error::fatal(why)));
            }
            _ if is_denial(code) => {
                let why = format!("{code}. Grant this client permission to read the topic");
                feed.interrupt(FeedEvent::Broken(Error::fatal(why)));
            }
            _ if self.last_error.replace(code) == Some(code) => {}
            _ => tracing::warn!(
                "fetching {}:{} will be tried again: {code}",
                feed.topic,
                feed.partition
            ),
        }
    }
}
