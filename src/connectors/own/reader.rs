//! Both kinds of spout behind one trait. A queue's messages are numbered as they come.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::component::{Context, Error, ErrorKind, NewMessage, QueueSpout, Result, Spout, guarded};

#[async_trait]
pub(super) trait Reader: Send + Sync {
    /// Gives the number of partitions.
    async fn open(&mut self, context: &Context) -> Result<u16>;

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>>;

    async fn commit(&self, partition: i32, offset: i64) -> Result<()>;

    /// What was read and is not committed never will be.
    async fn abandon(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()>;
}

pub(super) struct Positioned<S>(pub S);

#[async_trait]
impl<S: Spout> Reader for Positioned<S> {
    async fn open(&mut self, context: &Context) -> Result<u16> {
        guarded(async { self.0.open(context).await.map(|()| self.0.partitions()) }).await
    }

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        guarded(async { self.0.read(partition, offset).await }).await
    }

    async fn commit(&self, partition: i32, offset: i64) -> Result<()> {
        only_fatal("commit", guarded(async { self.0.commit(partition, offset).await }).await)
    }

    async fn close(&self) -> Result<()> {
        guarded(async { self.0.close().await }).await
    }
}

/// A lost ack only brings a message again.
fn only_fatal(call: &str, result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != ErrorKind::Fatal => {
            tracing::warn!("a spout's `{call}` failed: {error}");
            Ok(())
        }
        result => result,
    }
}

type Next<Id> = BoxFuture<'static, Result<Vec<(Id, NewMessage)>>>;

pub(super) struct Queue<S: QueueSpout> {
    spout: Arc<S>,
    /// It outlives a read that is cancelled, since the spout may have taken messages for it.
    next: futures::lock::Mutex<Option<Next<S::Id>>>,
    /// By offset, those that are neither acked nor failed.
    pending: Mutex<VecDeque<(i64, S::Id)>>,
}

impl<S: QueueSpout> Queue<S> {
    pub fn new(spout: S) -> Self {
        Self { spout: Arc::new(spout), next: None.into(), pending: Mutex::default() }
    }

    fn take_below(&self, end: i64) -> Option<S::Id> {
        self.pending.lock().pop_front_if(|(offset, _)| *offset < end).map(|(_, id)| id)
    }
}

#[async_trait]
impl<S: QueueSpout> Reader for Queue<S> {
    async fn open(&mut self, context: &Context) -> Result<u16> {
        let spout = Arc::get_mut(&mut self.spout).ok_or_else(|| Error::fatal("it is in use"))?;
        guarded(async { spout.open(context).await.map(|()| 1) }).await
    }

    async fn read(&self, _partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        let (mut next, spout) = (self.next.lock().await, self.spout.clone());
        let taken =
            next.get_or_insert_with(|| guarded(async move { spout.next().await }).boxed()).await;
        *next = None;
        let mut pending = self.pending.lock();
        let number = |(offset, (id, message))| {
            pending.push_back((offset, id));
            (offset, message)
        };
        Ok((offset..).zip(taken?).map(number).collect())
    }

    async fn commit(&self, _partition: i32, offset: i64) -> Result<()> {
        while let Some(id) = self.take_below(offset) {
            only_fatal("ack", guarded(async { self.spout.ack(id).await }).await)?;
        }
        Ok(())
    }

    async fn abandon(&self) -> Result<()> {
        while let Some(id) = self.take_below(i64::MAX) {
            only_fatal("fail", guarded(async { self.spout.fail(id).await }).await)?;
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        *self.next.lock().await = None;
        guarded(async { self.spout.close().await }).await
    }
}
