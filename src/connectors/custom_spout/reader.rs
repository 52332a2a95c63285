//! Puts [`Spout`] and [`QueueSpout`] behind the one trait that `source` calls. A queue has no
//! offsets, so its messages are numbered as they arrive, and a commit acks those below the offset.
//!
//! A panic in a spout's call becomes an error here, except in `reject`. A failed `commit`, `ack` or
//! `fail` is only logged, unless its error is fatal. In local mode nothing is committed or acked.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{BoxFuture, Either, select};
use futures::{FutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::api::{Context, QueueSpout, Spout};
use crate::base::{Clock, Error, ErrorKind, Result, catch_async_panic};
use crate::tuple::NewMessage;

/// The time limit of a spout's `commit`, `ack` or `fail`.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const ACKS_AT_ONCE: usize = 256;

/// A spout of either kind, read by partition and offset.
#[async_trait]
pub(super) trait SpoutReader: Send + Sync {
    /// Opens the spout, and returns its number of partitions.
    async fn open(&mut self, context: &Context) -> Result<u16>;

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>>;

    async fn commit(&self, partition: i32, offset: i64) -> Result<()>;

    fn reject(&self, _partition: i32, _offset: i64, _error: &Error) {}

    /// Gives up the messages that were read and not committed. A queue fails them, so that they are
    /// delivered again.
    async fn abandon(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()>;
}

/// The reader of a [`Spout`], which has offsets of its own.
pub(super) struct OffsetReader<S> {
    spout: S,
    notifier: OutcomeNotifier,
}

impl<S> OffsetReader<S> {
    pub fn new(spout: S) -> Self {
        Self { spout, notifier: OutcomeNotifier::default() }
    }
}

#[async_trait]
impl<S: Spout> SpoutReader for OffsetReader<S> {
    async fn open(&mut self, context: &Context) -> Result<u16> {
        self.notifier = OutcomeNotifier::new(context);
        catch_async_panic(async {
            self.spout.open(context).await.map(|()| self.spout.partitions())
        })
        .await
    }

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        catch_async_panic(async { self.spout.read(partition, offset).await }).await
    }

    async fn commit(&self, partition: i32, offset: i64) -> Result<()> {
        if self.notifier.is_local {
            return Ok(());
        }
        self.notifier.notify("commit", async { self.spout.commit(partition, offset).await }).await
    }

    fn reject(&self, partition: i32, offset: i64, error: &Error) {
        self.spout.reject(partition, offset, error);
    }

    async fn close(&self) -> Result<()> {
        catch_async_panic(async { self.spout.close().await }).await
    }
}

/// Calls a spout's `commit`, `ack` and `fail` with a timeout.
#[derive(Default)]
struct OutcomeNotifier {
    clock: Option<Clock>,
    /// Set in local mode, whose output is thrown away. Nothing is committed or acked then, so a
    /// real source keeps its messages.
    is_local: bool,
}

impl OutcomeNotifier {
    fn new(context: &Context) -> Self {
        Self { clock: Some(context.clock()), is_local: context.local_dir().is_some() }
    }

    /// Runs `call`. Only a fatal error is returned, and others are logged: a lost call merely
    /// causes a message to be delivered again.
    async fn notify(&self, name: &str, call: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(clock) = &self.clock else { return Ok(()) };
        let result =
            match select(pin!(catch_async_panic(call)), pin!(clock.sleep(CALL_TIMEOUT))).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Err(Error::retry(format!("no answer in {CALL_TIMEOUT:?}"))),
            };
        match result {
            Err(error) if error.kind() != ErrorKind::Fatal => {
                tracing::warn!("a spout's `{name}` failed: {error}");
                Ok(())
            }
            result => result,
        }
    }
}

type Next<Id> = BoxFuture<'static, Result<Vec<(Id, NewMessage)>>>;

/// The reader of a [`QueueSpout`], which has one partition.
pub(super) struct QueueReader<S: QueueSpout> {
    spout: Arc<S>,
    notifier: OutcomeNotifier,
    /// The running call of `QueueSpout::next`. It outlives a cancelled read, since the spout may
    /// already have taken messages for it.
    next: futures::lock::Mutex<Option<Next<S::Id>>>,
    /// The offsets and ids of messages that are neither acked nor failed, in offset order.
    pending: Mutex<VecDeque<(i64, S::Id)>>,
}

impl<S: QueueSpout> QueueReader<S> {
    pub fn new(spout: S) -> Self {
        Self {
            spout: Arc::new(spout),
            notifier: OutcomeNotifier::default(),
            next: None.into(),
            pending: Mutex::default(),
        }
    }

    /// Removes the pending messages below `end`, and runs `call` on each. The calls start in order,
    /// and run concurrently.
    async fn each_below<F: Future<Output = Result<()>>>(
        &self,
        end: i64,
        call: impl Fn(S::Id) -> F,
    ) -> Result<()> {
        let next = move || self.pending.lock().pop_front_if(|(offset, _)| *offset < end);
        let ids = std::iter::from_fn(next).map(|(_, id)| Ok(id));
        stream::iter(ids).try_for_each_concurrent(ACKS_AT_ONCE, call).await
    }
}

#[async_trait]
impl<S: QueueSpout> SpoutReader for QueueReader<S> {
    async fn open(&mut self, context: &Context) -> Result<u16> {
        self.notifier = OutcomeNotifier::new(context);
        let spout = Arc::get_mut(&mut self.spout).ok_or_else(|| {
            Error::fatal("the spout is already running, and cannot be started twice")
        })?;
        catch_async_panic(async { spout.open(context).await.map(|()| 1) }).await
    }

    async fn read(&self, _partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        let mut next = self.next.lock().await;
        let spout = self.spout.clone();
        let taken = next
            .get_or_insert_with(|| catch_async_panic(async move { spout.next().await }).boxed())
            .await;
        *next = None;
        let mut pending = self.pending.lock();
        let number = |(offset, (id, message))| {
            pending.push_back((offset, id));
            (offset, message)
        };
        Ok((offset..).zip(taken?).map(number).collect())
    }

    async fn commit(&self, _partition: i32, offset: i64) -> Result<()> {
        if self.notifier.is_local {
            return Ok(());
        }
        self.each_below(offset, |id| {
            self.notifier.notify("ack", async { self.spout.ack(id).await })
        })
        .await
    }

    async fn abandon(&self) -> Result<()> {
        self.each_below(i64::MAX, |id| {
            self.notifier.notify("fail", async { self.spout.fail(id).await })
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        *self.next.lock().await = None;
        catch_async_panic(async { self.spout.close().await }).await
    }
}
