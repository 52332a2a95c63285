//! Reads a user's spout into feeds. The worker is a group of one, which holds every partition.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Either, join_all, poll_fn, select};
use parking_lot::Mutex;

use super::reader::Reader;
use super::storage::Storage;
use crate::component::feed::{Feed, Reading};
use crate::component::source::{
    GroupEvent, GroupOffset, Listener, OPEN_END, Point, Source, Spawn, TopicInfo,
};
use crate::component::{Context, Error, ErrorKind, NewMessage, Result};
use crate::scheduler::{Outage, backoff, yield_now};

/// How soon a spout that had nothing is asked again.
const POLL: Duration = Duration::from_millis(20);

pub(super) struct OwnSource {
    spout: Arc<Running>,
    unopened: futures::lock::Mutex<Option<Box<dyn Reader>>>,
    storage: Arc<Storage>,
    spawn: Spawn,
    pumps: Mutex<BTreeMap<i32, BoxFuture<'static, ()>>>,
}

/// What the pumps share.
struct Running {
    context: Context,
    until_end: bool,
    /// With its partitions, once it is open.
    reader: OnceLock<(Box<dyn Reader>, i32)>,
    listener: OnceLock<Listener>,
    /// By partition, where it ended when last asked, and where it is committed.
    marks: Mutex<BTreeMap<i32, (Option<i64>, i64)>>,
}

impl OwnSource {
    pub fn new(
        reader: Box<dyn Reader>,
        storage: Arc<Storage>,
        context: Context,
        spawn: Spawn,
        until_end: bool,
    ) -> Arc<Self> {
        let (listener, marks) = (OnceLock::new(), Mutex::default());
        let spout =
            Arc::new(Running { context, until_end, reader: OnceLock::new(), listener, marks });
        Arc::new(Self {
            spout,
            unopened: Some(reader).into(),
            storage,
            spawn,
            pumps: Mutex::default(),
        })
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
        let (clock, outage, mut failures) = (self.context.clock(), Outage::new(self.name()), 0u32);
        while feed.room().await {
            let (partition, position) = (feed.partition, feed.position());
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
                    if self.until_end {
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
        let (now, mut least) = (self.context.clock().now_ms(), feed.position());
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
        let (mut unopened, spout) = (self.unopened.lock().await, &self.spout);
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

    async fn offsets(&self, _topic: &str, partitions: i32, point: Point) -> Result<Vec<i64>> {
        Ok(vec![if point == Point::Latest { OPEN_END } else { 0 }; partitions as usize])
    }

    async fn committed(&self, _topic: &str, partitions: i32) -> Result<Vec<Option<GroupOffset>>> {
        let mut stored = self.storage.positions().await?;
        Ok((0..partitions).map(|partition| stored.remove(&partition)).collect())
    }

    async fn commit(&self, _topic: &str, offsets: BTreeMap<i32, GroupOffset>) -> Result<()> {
        self.storage.commit(offsets.clone()).await?;
        for (partition, GroupOffset { offset, .. }) in offsets {
            self.spout.reader()?.commit(partition, offset).await?;
            self.spout.marks.lock().entry(partition).or_default().1 = offset;
        }
        Ok(())
    }

    fn join(&self, topics: Vec<String>, events: Listener) -> Result<()> {
        let all = |topic| (topic, (0..self.spout.partitions()).collect());
        let events = self.spout.listener.get_or_init(|| events);
        events(GroupEvent::Assigned(topics.into_iter().map(all).collect(), Arc::new(())));
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        self.abandon().await;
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

    fn read(&self, mut feed: Feed) {
        let (spout, partition) = (self.spout.clone(), feed.partition);
        let pump = async move {
            match spout.pump(&mut feed).await {
                // A replay reads it without joining.
                Err(error) if spout.listener.get().is_none() => {
                    feed.interrupt(Reading::Broken(error))
                }
                result => spout.stop_worker(result),
            }
        };
        self.pumps.lock().insert(partition, (self.spawn)(pump.boxed()));
    }
}
