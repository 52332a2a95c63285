//! Implements the engine's [`Source`] for a custom spout. The spout's partitions are never divided
//! among workers: a worker that reads the spout has them all. It runs a task for each that polls the
//! spout and fills the partition's [`Feed`]. Commits go first to `storage`, unless the offsets are
//! kept only in memory, and then to the spout.
//!
//! There is no consumer group. `join` assigns all partitions at once, or for a spout that fails over,
//! whenever this worker gets the lease.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Either, join_all, poll_fn, select};
use parking_lot::Mutex;

use super::lease;
use super::reader::SpoutReader;
use super::storage::Storage;
use crate::api::{Context, Sink};
use crate::base::scheduler::{Outage, OutageSubject, backoff, yield_now};
use crate::base::{Error, ErrorKind, Result};
use crate::spi::Rejection;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::{
    Assignment, GroupEvent, GroupListener, GroupOffset, LogPoint, OPEN_END, Source, Spawn,
    TopicInfo,
};
use crate::tuple::{NewMessage, Tuple};

/// The pause before a spout that had no messages is polled again.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A custom spout, as the engine sees it.
pub(super) struct CustomSpoutSource {
    spout: Arc<SharedSpout>,
    /// The spout, until `topics` opens it and moves it into `spout`.
    unopened: futures::lock::Mutex<Option<Box<dyn SpoutReader>>>,
    storage: Arc<Storage>,
    offset_storage: OffsetStorage,
    /// The task that competes for the lease.
    lease: Mutex<Option<BoxFuture<'static, ()>>>,
    spawn: Spawn,
    /// The polling task of each partition.
    poll_tasks: Mutex<BTreeMap<i32, BoxFuture<'static, ()>>>,
}

/// Where the committed offsets are kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OffsetStorage {
    /// Only in memory.
    InMemory,
    /// In `worker.storage`.
    Stored,
    /// In `worker.storage`, where only the holder of the lease may commit.
    Leased,
}

/// When a partition counts as read to its end, for `--until-end`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EndOfInput {
    Never,
    WhenEmpty,
    /// For a spout that serves requests, such as the HTTP listener, which has no messages from before
    /// the start.
    AtOnce,
}

/// The dead-letter sink of a spout that takes its rejected messages back.
pub(super) struct RejectsToSpout(Arc<SharedSpout>);

impl Sink<Rejection> for RejectsToSpout {
    async fn write(&self, dead_letter: Tuple<'_, Rejection>) -> Result<()> {
        if let Some(offset) = dead_letter.root_offset() {
            self.0.reader()?.reject(dead_letter.partition(), offset, &dead_letter.error);
        }
        Ok(())
    }
}

/// The state that the polling tasks share.
struct SharedSpout {
    context: Context,
    end_of_input: EndOfInput,
    /// The spout and its number of partitions, once it is open.
    reader: OnceLock<(Box<dyn SpoutReader>, i32)>,
    listener: OnceLock<GroupListener>,
    marks: Mutex<BTreeMap<i32, PartitionMarks>>,
}

/// How far a partition is read and committed.
#[derive(Clone, Copy, Default)]
struct PartitionMarks {
    /// The next offset to read, while the spout is not known to have more messages.
    end: Option<i64>,
    committed: i64,
}

impl CustomSpoutSource {
    pub fn new(
        reader: Box<dyn SpoutReader>,
        (storage, offset_storage): (Arc<Storage>, OffsetStorage),
        context: Context,
        spawn: Spawn,
        end_of_input: EndOfInput,
    ) -> Arc<Self> {
        let listener = OnceLock::new();
        let marks = Mutex::default();
        let spout = Arc::new(SharedSpout {
            context,
            end_of_input,
            reader: OnceLock::new(),
            listener,
            marks,
        });
        Arc::new(Self {
            spout,
            unopened: Some(reader).into(),
            storage,
            offset_storage,
            lease: Mutex::default(),
            spawn,
            poll_tasks: Mutex::default(),
        })
    }

    pub fn rejects(&self) -> RejectsToSpout {
        RejectsToSpout(self.spout.clone())
    }
}

impl SharedSpout {
    fn reader(&self) -> Result<&dyn SpoutReader> {
        self.reader
            .get()
            .map(|(reader, _)| &**reader)
            .ok_or_else(|| Error::fatal("the component was used before it was opened"))
    }

    fn partitions(&self) -> i32 {
        self.reader.get().map_or(0, |&(_, partitions)| partitions)
    }

    fn name(&self) -> String {
        format!("`{}`", self.context.component())
    }

    /// Stops the worker if `result` is an error.
    fn stop_worker(&self, result: Result<()>) {
        if let (Err(error), Some(listener)) = (result, self.listener.get()) {
            listener(GroupEvent::Failed(error.context(self.name())));
        }
    }

    fn note_end(&self, partition: i32, end: Option<i64>) {
        self.marks.lock().entry(partition).or_default().end = end;
    }

    /// Polls one partition until its feed is closed. Retries with back-off after temporary errors.
    async fn poll_partition(&self, feed: &mut Feed) -> Result<()> {
        let clock = self.context.clock();
        let outage = Outage::new(OutageSubject::component(self.context.component()));
        let mut failures = 0u32;
        if self.end_of_input == EndOfInput::AtOnce {
            feed.end();
        }
        while feed.room().await {
            let partition = feed.partition;
            let position = feed.position();
            self.note_end(partition, Some(position).filter(|_| failures == 0));
            let Some(read) = unless_over(feed, self.reader()?.read(partition, position)).await
            else {
                break;
            };
            let pause = match read {
                Err(error) if matches!(error.kind(), ErrorKind::Fatal | ErrorKind::Reject) => {
                    return Err(error);
                }
                Err(error) => {
                    outage.note(&error);
                    self.note_end(partition, None);
                    failures = failures.saturating_add(1);
                    backoff(failures)
                }
                Ok(messages) => {
                    outage.end();
                    failures = 0;
                    if !messages.is_empty() {
                        self.note_end(partition, None);
                        self.admit(feed, messages).await?;
                        continue;
                    }
                    self.note_end(partition, Some(position));
                    if self.end_of_input == EndOfInput::WhenEmpty {
                        feed.end();
                    }
                    POLL_INTERVAL
                }
            };
            unless_over(feed, clock.sleep(pause)).await;
        }
        Ok(())
    }

    /// Checks that the offsets rise, sets missing timestamps, and passes the messages to the feed.
    async fn admit(&self, feed: &mut Feed, mut messages: Vec<(i64, NewMessage)>) -> Result<()> {
        let now = self.context.clock().now_ms();
        let mut min_offset = feed.position();
        for &mut (offset, ref mut message) in &mut messages {
            if !(min_offset..OPEN_END - 1).contains(&offset) {
                return Err(Error::fatal(format!(
                    "the spout returned offset {offset} in partition {}, but {min_offset} or more was expected. Make \
                     `read` return rising offsets, starting at the requested offset",
                    feed.partition
                )));
            }
            min_offset = offset + 1;
            message.timestamp.get_or_insert(now);
        }
        let mut rest = &messages[..];
        while !rest.is_empty() && feed.room().await {
            rest = &rest[feed.admit(rest, now)..];
            yield_now().await;
        }
        Ok(())
    }
}

/// Runs `work`, or returns `None` if the feed is closed first.
async fn unless_over<T>(feed: &Feed, work: impl Future<Output = T>) -> Option<T> {
    let over = poll_fn(|context| {
        feed.has_room(context.waker());
        if feed.is_over() { Poll::Ready(()) } else { Poll::Pending }
    });
    match select(pin!(work), over).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    }
}

#[async_trait]
impl Source for CustomSpoutSource {
    async fn topics(&self) -> Result<Vec<String>> {
        let mut unopened = self.unopened.lock().await;
        let spout = &self.spout;
        if let Some(reader) = &mut *unopened {
            let partitions = match reader.open(&spout.context).await {
                Ok(0) => Err(Error::fatal(
                    "the spout has no partitions; make `partitions` return 1 or more",
                )),
                opened => opened,
            };
            let partitions = partitions.map_err(|error| error.context(spout.name()))?;
            unopened.take().map(|reader| spout.reader.set((reader, partitions.into())));
        }
        Ok(vec![spout.context.component().to_owned()])
    }

    async fn describe(&self, _topic: &str) -> Result<Option<TopicInfo>> {
        Ok(Some(TopicInfo { id: "spout".to_owned(), partitions: self.spout.partitions() }))
    }

    async fn offsets(&self, _topic: &str, partitions: i32, point: LogPoint) -> Result<Vec<i64>> {
        Ok(vec![if point == LogPoint::Latest { OPEN_END } else { 0 }; partitions as usize])
    }

    async fn committed(&self, _topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        if self.offset_storage == OffsetStorage::InMemory {
            let marks = self.spout.marks.lock();
            let at = |partition| {
                Some(GroupOffset {
                    offset: marks.get(&partition)?.committed,
                    metadata: String::new(),
                })
            };
            return Ok((0..partitions).map(at).collect());
        }
        let mut stored = self.storage.committed_offsets().await?;
        Ok((0..partitions).map(|partition| stored.remove(&partition)).collect())
    }

    async fn commit(&self, _topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        if self.offset_storage != OffsetStorage::InMemory {
            self.storage.commit(offsets.clone()).await?;
        }
        for (partition, GroupOffset { offset, .. }) in offsets {
            self.spout.reader()?.commit(partition, offset).await?;
            self.spout.marks.lock().entry(partition).or_default().committed = offset;
        }
        Ok(())
    }

    async fn job_log(&self) -> Result<Vec<Bytes>> {
        self.storage.job_log().await
    }

    async fn append_to_job_log(&self, entry: Bytes) -> Result<()> {
        self.storage.append_to_job_log(entry).await
    }

    fn join(&self, topics: Vec<String>, events: GroupListener) -> Result<()> {
        let all = |topic| (topic, (0..self.spout.partitions()).collect());
        let events = self.spout.listener.get_or_init(|| events);
        let all: Assignment = topics.into_iter().map(all).collect();
        if self.offset_storage != OffsetStorage::Leased {
            events(GroupEvent::Assigned(all, Arc::new(())));
            return Ok(());
        }
        self.storage.candidate.get_or_init(|| uuid::Uuid::new_v4().to_string());
        let storage = self.storage.clone();
        let spout = self.spout.clone();
        let events = events.clone();
        let compete = async move {
            let on_change = |holds| {
                tracing::info!(
                    "{} is read by {} worker",
                    spout.name(),
                    if holds { "this" } else { "another" }
                );
                events(if holds {
                    GroupEvent::Assigned(all.clone(), Arc::new(()))
                } else {
                    GroupEvent::Lost(Assignment::new())
                });
            };
            let subject = OutageSubject::spout(spout.context.component());
            let error = lease::compete(&storage, subject, spout.context.clock(), on_change).await;
            spout.stop_worker(Err(error));
        };
        *self.lease.lock() = Some((self.spawn)(compete.boxed()));
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        self.abandon().await;
        let has_competed = self.lease.lock().take().is_some();
        if has_competed {
            // If this fails, the next worker just waits for the lease to expire.
            drop(lease::give_up(&self.storage).await);
        }
        self.spout.reader()?.close().await.map_err(|error| error.context(self.spout.name()))
    }

    async fn abandon(&self) {
        let poll_tasks = std::mem::take(&mut *self.poll_tasks.lock());
        join_all(poll_tasks.into_values()).await;
        self.spout.stop_worker(async { self.spout.reader()?.abandon().await }.await);
    }

    fn is_caught_up(&self, partition: i32) -> bool {
        let marks = self.spout.marks.lock().get(&partition).copied();
        marks.is_some_and(|marks| marks.end == Some(marks.committed))
    }

    fn has_nothing_new(&self, partition: i32) -> bool {
        self.spout.marks.lock().get(&partition).is_some_and(|marks| marks.end.is_some())
    }

    fn read(&self, mut feed: Feed) {
        let spout = self.spout.clone();
        let partition = feed.partition;
        let poll_partition = async move {
            match spout.poll_partition(&mut feed).await {
                // A replay reads the spout without joining, so there is no listener for the error.
                Err(error) if spout.listener.get().is_none() => {
                    feed.interrupt(FeedEvent::Broken(error))
                }
                result => spout.stop_worker(result),
            }
        };
        self.poll_tasks.lock().insert(partition, (self.spawn)(poll_partition.boxed()));
    }
}
