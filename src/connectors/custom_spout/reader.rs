//! Both kinds of spout behind one trait. A queue's messages are numbered as they come.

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

const DEADLINE: Duration = Duration::from_secs(10);
const ACKS_AT_ONCE: usize = 256;

#[async_trait]
pub(super) trait Reader: Send + Sync {
    /// Gives the number of partitions.
    async fn open(&mut self, context: &Context) -> Result<u16>;

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>>;

    async fn commit(&self, partition: i32, offset: i64) -> Result<()>;

    fn reject(&self, _partition: i32, _offset: i64, _error: &Error) {}

    /// What was read and is not committed never will be.
    async fn abandon(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()>;
}

pub(super) struct Positioned<S>(pub S, pub Teller);

#[async_trait]
impl<S: Spout> Reader for Positioned<S> {
    async fn open(&mut self, context: &Context) -> Result<u16> {
        self.1 = Teller::new(context);
        catch_async_panic(async { self.0.open(context).await.map(|()| self.0.partitions()) }).await
    }

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        catch_async_panic(async { self.0.read(partition, offset).await }).await
    }

    async fn commit(&self, partition: i32, offset: i64) -> Result<()> {
        if self.1.is_local {
            return Ok(());
        }
        self.1.tell("commit", async { self.0.commit(partition, offset).await }).await
    }

    fn reject(&self, partition: i32, offset: i64, error: &Error) {
        self.0.reject(partition, offset, error);
    }

    async fn close(&self) -> Result<()> {
        catch_async_panic(async { self.0.close().await }).await
    }
}

/// Tells a spout what became of its messages.
#[derive(Default)]
pub(super) struct Teller {
    clock: Option<Clock>,
    /// Local mode's output is thrown away, so it must take nothing from a real source for good.
    is_local: bool,
}

impl Teller {
    fn new(context: &Context) -> Self {
        Self { clock: Some(context.clock()), is_local: context.local_dir().is_some() }
    }

    /// A call that is lost only brings a message again.
    async fn tell(&self, name: &str, call: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(clock) = &self.clock else { return Ok(()) };
        let result = match select(pin!(catch_async_panic(call)), pin!(clock.sleep(DEADLINE))).await
        {
            Either::Left((result, _)) => result,
            Either::Right(_) => Err(Error::retry(format!("no answer in {DEADLINE:?}"))),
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

pub(super) struct Queue<S: QueueSpout> {
    spout: Arc<S>,
    teller: Teller,
    /// It outlives a read that is cancelled, since the spout may have taken messages for it.
    next: futures::lock::Mutex<Option<Next<S::Id>>>,
    /// By offset, those that are neither acked nor failed.
    pending: Mutex<VecDeque<(i64, S::Id)>>,
}

impl<S: QueueSpout> Queue<S> {
    pub fn new(spout: S) -> Self {
        Self {
            spout: Arc::new(spout),
            teller: Teller::default(),
            next: None.into(),
            pending: Mutex::default(),
        }
    }

    /// The calls begin in order.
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
impl<S: QueueSpout> Reader for Queue<S> {
    async fn open(&mut self, context: &Context) -> Result<u16> {
        self.teller = Teller::new(context);
        let spout = Arc::get_mut(&mut self.spout).ok_or_else(|| Error::fatal("it is in use"))?;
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
        if self.teller.is_local {
            return Ok(());
        }
        self.each_below(offset, |id| self.teller.tell("ack", async { self.spout.ack(id).await }))
            .await
    }

    async fn abandon(&self) -> Result<()> {
        self.each_below(i64::MAX, |id| {
            self.teller.tell("fail", async { self.spout.fail(id).await })
        })
        .await
    }

    async fn close(&self) -> Result<()> {
        *self.next.lock().await = None;
        catch_async_panic(async { self.spout.close().await }).await
    }
}
