//! Reads a user's spout into feeds. One worker holds all its partitions.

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
use super::reader::Reader;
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

/// How soon a spout that had nothing is asked again.
const POLL: Duration = Duration::from_millis(20);

pub(super) struct OwnSource {
    spout: Arc<Running>,
    unopened: futures::lock::Mutex<Option<Box<dyn Reader>>>,
    storage: Arc<Storage>,
    keeping: Keeping,
    lease: Mutex<Option<BoxFuture<'static, ()>>>,
    spawn: Spawn,
    pumps: Mutex<BTreeMap<i32, BoxFuture<'static, ()>>>,
}

/// What becomes of its positions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeping {
    Nowhere,
    Stored,
    Leased,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Never,
    WhenEmpty,
    /// A listener has nothing from before the start.
    AtOnce,
}

/// Gives a spout its rejected messages back.
pub(super) struct Rejects(Arc<Running>);

impl Sink<Rejection> for Rejects {
    async fn write(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        if let Some(offset) = letter.root_offset() {
            self.0.reader()?.reject(letter.partition(), offset, &letter.error);
        }
        Ok(())
    }
}

/// What the pumps share.
struct Running {
    context: Context,
    ending: Ending,
    /// With its partitions, once it is open.
    reader: OnceLock<(Box<dyn Reader>, i32)>,
    listener: OnceLock<GroupListener>,
    /// By partition, where it ended when last asked, and where it is committed.
    marks: Mutex<BTreeMap<i32, (Option<i64>, i64)>>,
}

impl OwnSource {
    pub fn new(
        reader: Box<dyn Reader>,
        (storage, keeping): (Arc<Storage>, Keeping),
        context: Context,
        spawn: Spawn,
        ending: Ending,
    ) -> Arc<Self> {
        let listener = OnceLock::new();
        let marks = Mutex::default();
        let spout = Arc::new(Running { context, ending, reader: OnceLock::new(), listener, marks });
        Arc::new(Self {
            spout,
            unopened: Some(reader).into(),
            storage,
            keeping,
            lease: Mutex::default(),
            spawn,
            pumps: Mutex::default(),
        })
    }

    pub fn rejects(&self) -> Rejects {
        Rejects(self.spout.clone())
    }
}

impl Running {
    fn reader(&self) -> Result<&dyn Reader> {
        self.reader.get().map(|(reader, _)| &**reader).ok_or_else(|| Error::fatal("it is not open"))
    }

    fn partitions(&self) -> i32 {
        self.reader.get().map_or(0, |&(_, partitions)| partitions)
    }

    fn name(&self) -> String {
        format!("`{}`", self.context.component())
    }

    fn stop_worker(&self, result: Result<()>) {
        if let (Err(error), Some(listener)) = (result, self.listener.get()) {
            listener(GroupEvent::Failed(error.context(self.name())));
        }
    }

    fn note_end(&self, partition: i32, end: Option<i64>) {
        self.marks.lock().entry(partition).or_default().0 = end;
    }

    async fn pump(&self, feed: &mut Feed) -> Result<()> {
        let clock = self.context.clock();
        let outage = Outage::new(OutageSubject::component(self.context.component()));
        let mut failures = 0u32;
        if self.ending == Ending::AtOnce {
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
                    if self.ending == Ending::WhenEmpty {
                        feed.end();
                    }
                    POLL
                }
            };
            unless_over(feed, clock.sleep(pause)).await;
        }
        Ok(())
    }

    async fn admit(&self, feed: &mut Feed, mut messages: Vec<(i64, NewMessage)>) -> Result<()> {
        let now = self.context.clock().now_ms();
        let mut least = feed.position();
        for &mut (offset, ref mut message) in &mut messages {
            if !(least..OPEN_END - 1).contains(&offset) {
                return Err(Error::fatal(format!(
                    "it gave offset {offset} in partition {} where {least} or more was due. Let \
                     `read` give rising offsets, from the one that it is asked for",
                    feed.partition
                )));
            }
            least = offset + 1;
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
impl Source for OwnSource {
    async fn topics(&self) -> Result<Vec<String>> {
        let mut unopened = self.unopened.lock().await;
        let spout = &self.spout;
        if let Some(reader) = &mut *unopened {
            let partitions = match reader.open(&spout.context).await {
                Ok(0) => Err(Error::fatal("it has no partitions; let `partitions` give 1 or more")),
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
        if self.keeping == Keeping::Nowhere {
            let marks = self.spout.marks.lock();
            let at = |partition| {
                Some(GroupOffset { offset: marks.get(&partition)?.1, metadata: String::new() })
            };
            return Ok((0..partitions).map(at).collect());
        }
        let mut stored = self.storage.positions().await?;
        Ok((0..partitions).map(|partition| stored.remove(&partition)).collect())
    }

    async fn commit(&self, _topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        if self.keeping != Keeping::Nowhere {
            self.storage.commit(offsets.clone()).await?;
        }
        for (partition, GroupOffset { offset, .. }) in offsets {
            self.spout.reader()?.commit(partition, offset).await?;
            self.spout.marks.lock().entry(partition).or_default().1 = offset;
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
        if self.keeping != Keeping::Leased {
            events(GroupEvent::Assigned(all, Arc::new(())));
            return Ok(());
        }
        self.storage.candidate.get_or_init(|| uuid::Uuid::new_v4().to_string());
        let storage = self.storage.clone();
        let spout = self.spout.clone();
        let events = events.clone();
        let compete = async move {
            let tell = |holds| {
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
            spout.stop_worker(Err(lease::compete(
                &storage,
                OutageSubject::spout(spout.context.component()),
                spout.context.clock(),
                tell,
            )
            .await));
        };
        *self.lease.lock() = Some((self.spawn)(compete.boxed()));
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        self.abandon().await;
        let has_competed = self.lease.lock().take().is_some();
        if has_competed {
            // Otherwise the next worker only has to wait.
            drop(lease::give_up(&self.storage).await);
        }
        self.spout.reader()?.close().await.map_err(|error| error.context(self.spout.name()))
    }

    async fn abandon(&self) {
        let pumps = std::mem::take(&mut *self.pumps.lock());
        join_all(pumps.into_values()).await;
        self.spout.stop_worker(async { self.spout.reader()?.abandon().await }.await);
    }

    fn is_caught_up(&self, partition: i32) -> bool {
        let marks = self.spout.marks.lock().get(&partition).copied();
        marks.is_some_and(|(end, committed)| end == Some(committed))
    }

    fn has_nothing_new(&self, partition: i32) -> bool {
        self.spout.marks.lock().get(&partition).is_some_and(|(end, _)| end.is_some())
    }

    fn read(&self, mut feed: Feed) {
        let spout = self.spout.clone();
        let partition = feed.partition;
        let pump = async move {
            match spout.pump(&mut feed).await {
                // A replay reads it without joining.
                Err(error) if spout.listener.get().is_none() => {
                    feed.interrupt(FeedEvent::Broken(error))
                }
                result => spout.stop_worker(result),
            }
        };
        self.pumps.lock().insert(partition, (self.spawn)(pump.boxed()));
    }
}
