//! The thread that moves messages from librdkafka into the partitions' feeds.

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
use super::native::{Fetched, Queue};
use crate::base::{Error, Result};
use crate::spi::feed::{Feed, FeedEvent};
use crate::tuple::message::RawMessage;

const BATCH: usize = 1024;
/// How long a full partition may hold up the others before it is paused. A pause throws away
/// what was fetched ahead, so brief back-pressure is better waited out.
const STALL: Duration = Duration::from_millis(500);
/// The same among several topics, where a slow one must not set the pace for all.
const STALL_OF_TOPICS: Duration = Duration::from_millis(100);
/// For so long after that, its topic holds up no other topic at all.
const DISTRUST: Duration = Duration::from_secs(30);
/// How often a busy thread looks for feeds that are over or have room again.
const SWEEP: Duration = Duration::from_millis(20);

pub(super) struct Fetcher {
    feeds: Option<Sender<Feed>>,
    thread: Thread,
}

impl Fetcher {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        // The limit of the queue counts values only, and one whole fetch may come on top of it.
        let prefetch = cluster.needs.prefetch;
        let config = cluster.reader_config(&[
            ("queued.max.messages.kbytes", ((prefetch / 4) >> 10).clamp(1, 1 << 20).to_string()),
            ("queued.min.messages", (prefetch / 2048).clamp(100, 1_000_000).to_string()),
            ("receive.message.max.bytes", i32::MAX.to_string()),
            ("fetch.queue.backoff.ms", "5".to_owned()),
            // A newly assigned partition waits for the fetch that is out.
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
            Pump {
                consumer: Detached::new(consumer),
                config,
                fetch_size,
                broker_clock,
                requests,
                waker: Waker::from(Arc::new(Unpark(thread::current()))),
                slots: BTreeMap::new(),
                stalled: BTreeMap::new(),
            }
            .serve();
        };
        let thread = thread::Builder::new().name("kafka-fetch".to_owned()).spawn(serve);
        Ok(Self { feeds: Some(feeds), thread: thread.map_err(Error::fatal)?.thread().clone() })
    }

    pub fn read(&self, feed: Feed) {
        if let Some(Err(unsent)) = self.feeds.as_ref().map(|feeds| feeds.send(feed)) {
            unsent
                .0
                .interrupt(FeedEvent::Broken(Error::fatal("the thread that fetches has ended")));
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

/// Without a size, the user's `fetch.max.bytes` holds.
fn connect(config: &ClientConfig, fetch_size: Option<&FetchSize>) -> Result<BaseConsumer> {
    let mut config = config.clone();
    if let Some(size) = fetch_size {
        config.set("fetch.max.bytes", size.bytes().to_string());
    }
    // librdkafka refuses a fetch below this, which otherwise limits only what a producer sends.
    create_consumer(config.set("message.max.bytes", "1000"))
}

fn wake_this_thread(consumer: &mut BaseConsumer) {
    let thread = thread::current();
    consumer.set_nonempty_callback(move || thread.unpark());
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct Slot {
    feed: Feed,
    /// Whether librdkafka has the partition. A paused one is not assigned.
    is_assigned: bool,
    has_fetched: bool,
    last_error: Option<Code>,
}

struct Pump {
    consumer: Detached<BaseConsumer>,
    config: ClientConfig,
    fetch_size: Option<FetchSize>,
    broker_clock: Arc<BrokerClock>,
    requests: Receiver<Feed>,
    waker: Waker,
    slots: BTreeMap<Arc<str>, BTreeMap<i32, Slot>>,
    /// By topic, when a partition last had to be paused.
    stalled: BTreeMap<Arc<str>, Instant>,
}

impl Pump {
    fn serve(&mut self) {
        while self.fetch_until_resized() {
            match connect(&self.config, self.fetch_size.as_ref()) {
                Ok(mut consumer) => {
                    wake_this_thread(&mut consumer);
                    // Letting go first frees what the old consumer has fetched ahead.
                    for slot in self.slots.values_mut().flat_map(BTreeMap::values_mut) {
                        slot.set_assigned(&self.consumer, false);
                    }
                    self.consumer = Detached::new(consumer);
                    self.sweep();
                }
                Err(error) => tracing::warn!("the size of fetches stays as it is: {error}"),
            }
        }
    }

    /// Gives false when the worker ends.
    fn fetch_until_resized(&mut self) -> bool {
        let consumer = Arc::clone(&self.consumer);
        let Ok(queue) = Queue::of(&consumer) else { return false };
        let mut fetched = Vec::new();
        let mut swept = Instant::now();
        loop {
            // Assignments change only here, where no fetched message is in hand. librdkafka
            // drops the rest of what an earlier assignment fetched.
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
            fetched.chunk_by(Fetched::continues).for_each(|run| self.take_run(run));
            fetched.clear();
            if is_idle || swept.elapsed() >= SWEEP {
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
        let slots = self.slots.entry(feed.topic.clone()).or_default();
        let slot = Slot { feed, is_assigned: false, has_fetched: false, last_error: None };
        if let Some(mut old) = slots.insert(slot.feed.partition, slot) {
            old.set_assigned(&self.consumer, false);
        }
    }

    /// Assigns what is new or has room again, and lets go of what is over.
    fn sweep(&mut self) {
        for slots in self.slots.values_mut() {
            slots.retain(|_, slot| {
                let is_over = slot.feed.is_over();
                let wanted = !is_over
                    && (slot.is_assigned
                        || slot.feed.has_room(&self.waker)
                        || slot.feed.has_room_ignoring_rate());
                slot.set_assigned(&self.consumer, wanted);
                !is_over
            });
        }
        self.slots.retain(|_, slots| !slots.is_empty());
        self.stalled.retain(|_, since| since.elapsed() < DISTRUST);
    }

    /// Takes one error, or consecutive messages of one partition.
    fn take_run(&mut self, mut run: &[Fetched<'_>]) {
        let first = &run[0];
        let has_others = self.slots.len() > 1;
        let slot = self.slots.get_mut(first.topic()).and_then(|s| s.get_mut(&first.partition()));
        let Some(slot) = slot.filter(|slot| slot.is_assigned) else { return };
        if let Some(code) = first.error() {
            return slot.take_error(code, first.offset());
        }
        slot.last_error = None;
        let is_first = !std::mem::replace(&mut slot.has_fetched, true);
        self.fetch_size.iter_mut().for_each(|size| size.observe(run, is_first, Instant::now()));
        let now_ms =
            self.broker_clock.now_ms().unwrap_or_else(|| jiff::Timestamp::now().as_millisecond());
        while !run.is_empty() {
            let patience = match (has_others, self.stalled.contains_key(&slot.feed.topic)) {
                (false, _) => STALL,
                (true, false) => STALL_OF_TOPICS,
                (true, true) => Duration::ZERO,
            };
            if !slot.wait_for_room(&self.waker, patience) {
                self.stalled.entry(slot.feed.topic.clone()).or_insert_with(Instant::now);
                return slot.set_assigned(&self.consumer, false);
            }
            run = &run[slot.feed.admit(run, now_ms)..];
        }
    }
}

impl Slot {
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

    fn wait_for_room(&self, waker: &Waker, patience: Duration) -> bool {
        let mut deadline = None;
        while !self.feed.is_over() && !self.feed.has_room(waker) {
            let now = Instant::now();
            if self.feed.has_room_ignoring_rate() {
                thread::park_timeout(SWEEP);
                continue;
            }
            match deadline
                .get_or_insert(now + patience)
                .checked_duration_since(now)
                .filter(|left| !left.is_zero())
            {
                Some(left) => thread::park_timeout(left),
                None => return false,
            }
        }
        true
    }

    fn take_error(&mut self, code: Code, offset: i64) {
        let feed = &mut self.feed;
        match code {
            // This passes transaction markers and compacted offsets at the end of the log.
            Code::PartitionEOF => feed.skip_to(offset),
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                feed.interrupt(FeedEvent::OutOfRange);
            }
            // librdkafka would go on behind the batch that it cannot read.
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
                let why = format!("{code}. Let this client read the topic");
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
