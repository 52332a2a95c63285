//! [`AnySink`]: an ordinary sink whose record type is erased, so that the engine can store and call
//! it. A sink with two-phase commit, such as the file sink, is not an `AnySink`: see `two_phase`.
//!
//! The topology builder wraps each [`Sink`] with [`erase_sink`]. Async bolts and the dead letter
//! writer are called through the same trait.
//!
//! `ErasedSink` turns a panic in `check`, `open` or `close` into an error. A panic in `write` or
//! `delete` is caught by their caller, the runner in `engine::runners::sink`.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::api::{Context, Sink, SinkOptions, Unacked};
use crate::base::{Result, call_tracker, catch_async_panic};
use crate::tuple::batch_call::BatchCall;
use crate::tuple::{Message, Record};

/// A [`Sink`] or an async bolt, without its record type. The methods correspond to those of
/// [`Sink`].
#[async_trait]
pub(crate) trait AnySink: Send + Sync {
    fn options(&self) -> SinkOptions;
    fn takes_topic(&self, topic: &str) -> bool;
    async fn check(&self, context: &Context) -> Result<()>;
    async fn open(&mut self, context: &Context) -> Result<()>;
    /// Writes the tuples of a batch. Their outcomes are recorded in `call`, possibly after this
    /// returns.
    async fn write(&self, call: Arc<BatchCall>);
    /// Handles a batch of tombstones, and records their outcomes in `call`.
    async fn delete(&self, call: Arc<BatchCall>);
    async fn close(&self) -> Result<()>;
}

pub(crate) fn erase_sink<T: Record>(sink: impl Sink<T>) -> Box<dyn AnySink> {
    Box::new(ErasedSink(sink, PhantomData))
}

/// Adapts a [`Sink`] of `T`s to [`AnySink`].
struct ErasedSink<S, T>(S, PhantomData<fn(T)>);

#[async_trait]
impl<S: Sink<T>, T: Record> AnySink for ErasedSink<S, T> {
    fn options(&self) -> SinkOptions {
        self.0.options()
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.0.takes_topic(topic)
    }

    async fn check(&self, context: &Context) -> Result<()> {
        catch_async_panic(self.0.check(context)).await
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        catch_async_panic(self.0.open(context)).await
    }

    async fn write(&self, call: Arc<BatchCall>) {
        // The runner catches a panic here, and in `delete`.
        self.0.write_batch(call.tuples()).await;
    }

    async fn delete(&self, call: Arc<BatchCall>) {
        let delete = |unacked: Unacked<Message>| async move {
            let tuple = unacked.tuple();
            let result = call_tracker::track_polls(
                tuple.root_offset(),
                pin!(async { self.0.delete(tuple).await }),
            )
            .await;
            unacked.ack_or_fail(result);
        };
        FuturesUnordered::from_iter(call.tuples().into_iter().map(delete)).collect().await
    }

    async fn close(&self) -> Result<()> {
        catch_async_panic(self.0.close()).await
    }
}
