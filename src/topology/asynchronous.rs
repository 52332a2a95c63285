//! Runs an [`AsyncBolt`] with its record types erased.
//!
//! The engine calls an async bolt through the same trait as a sink. But the sink runner gives each
//! call only one tuple, so that a slow tuple delays no other. `write` relies on that, since a call
//! has room for one tuple's output.
//!
//! `Stream::async_bolt` creates the wrapper. All partitions of a worker share one instance of the
//! bolt. A panic fails its own tuple, and the next call builds a new instance.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::restartable_bolt::failed_to_open;
use crate::api::{AsyncBolt, Context, Emitter, SinkOptions, Unacked};
use crate::base::{Error, Result, call_tracker, catch_async_panic};
use crate::spi::AnySink;
use crate::tuple::Record;
use crate::tuple::batch_call::BatchCall;

/// The one instance of an async bolt that all partitions of a worker share.
struct SharedAsyncBolt<B, In> {
    factory: Box<dyn Fn() -> B + Send + Sync>,
    concurrency: u32,
    /// Set by `open`.
    context: Option<Context>,
    /// `None` until the bolt is built, and again after a panic. Calls that are in progress finish
    /// on the old bolt.
    bolt: Mutex<Option<Arc<B>>>,
    input: PhantomData<fn(In)>,
}

pub(super) fn erase<In: Record, B: AsyncBolt<In>>(
    concurrency: u32,
    factory: impl Fn() -> B + Send + Sync + 'static,
) -> Box<dyn AnySink> {
    let factory = Box::new(factory);
    let bolt = Mutex::new(None);
    Box::new(SharedAsyncBolt { factory, concurrency, context: None, bolt, input: PhantomData })
}

impl<In: Record, B: AsyncBolt<In>> SharedAsyncBolt<B, In> {
    /// Returns the bolt, and builds and opens it first if necessary.
    async fn bolt(&self) -> Result<Arc<B>> {
        let mut slot = self.bolt.lock().await;
        if let Some(bolt) = &*slot {
            return Ok(bolt.clone());
        }
        let context = self.context.as_ref().ok_or_else(|| Error::fatal("the bolt is not open"))?;
        let built = catch_async_panic(async {
            let mut bolt = (self.factory)();
            bolt.open(context).await.map(|()| bolt)
        });
        let bolt = Arc::new(built.await.map_err(failed_to_open)?);
        Ok(slot.insert(bolt).clone())
    }

    async fn process(&self, input: &Unacked<In>) -> Result<Emitter<B::Out>> {
        let bolt = self.bolt().await?;
        let mut out = Emitter::with_capacity(0);
        let work = async { Ok(bolt.process(input.tuple(), &mut out).await) };
        // `track_polls` catches a panic, and returns it as the outer error.
        let polled = call_tracker::track_polls(input.tuple().root_offset(), pin!(work)).await;
        match polled {
            Ok(result) => result.map(|()| out),
            Err(panic) => {
                // Discard the bolt, unless another call has replaced it already.
                self.bolt.lock().await.take_if(|current| Arc::ptr_eq(current, &bolt));
                Err(panic)
            }
        }
    }
}

#[async_trait]
impl<In: Record, B: AsyncBolt<In>> AnySink for SharedAsyncBolt<B, In> {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().concurrency(self.concurrency)
    }

    fn takes_topic(&self, _topic: &str) -> bool {
        true
    }

    async fn check(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        self.bolt().await.map(drop)
    }

    async fn write(&self, call: Arc<BatchCall>) {
        let step = self.context.as_ref().map(|context| context.step(call.batch.stage));
        for input in call.clone().tuples() {
            let result = self.process(&input).await.map(|mut out| {
                // Anchors the output to the call's only tuple, whose index is 0.
                out.keep(0);
                *call.emitted.lock() =
                    Some(out.into_batches(&call.batch, step.unwrap_or_default()));
            });
            input.ack_or_fail(result);
        }
    }

    /// Is never called, because the options do not ask for tombstones.
    async fn delete(&self, _call: Arc<BatchCall>) {}

    async fn close(&self) -> Result<()> {
        let Some(bolt) = self.bolt.lock().await.take() else { return Ok(()) };
        catch_async_panic(async { bolt.close().await }).await
    }
}
