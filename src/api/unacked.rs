//! [`Unacked`]: a tuple that a sink or a manual bolt must ack or fail.
//!
//! The handle records its outcome in the shared [`BatchCall`] when it is dropped, and the engine
//! reads it from there. `ack` and `fail` consume the handle, so each tuple gets one outcome, and a
//! handle that is merely dropped counts as a `retry` error.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::base::{Error, Result};
use crate::tuple::batch_call::{ACKED, BatchCall, CallGuard, DROPPED, FAILED, TupleId};
use crate::tuple::{Record, Tuple};

/// A tuple that must be acked or failed, which may happen on any thread. Dropping it without an ack
/// fails it. It dereferences to the record.
#[must_use = "a tuple that is dropped without an ack fails"]
pub struct Unacked<T> {
    call: Arc<CallGuard>,
    /// The index of the tuple in the call's batch.
    index: usize,
    /// What `drop` reports. It is `DROPPED` until `ack` or `fail` changes it.
    outcome: u8,
    record: PhantomData<fn() -> T>,
}

impl<T: Record> Unacked<T> {
    /// Returns the record together with its message.
    pub fn tuple(&self) -> Tuple<'_, T> {
        self.call.batch.tuples()(self.call.batch.items[self.index])
    }

    /// Returns whether the engine still waits for this tuple.
    ///
    /// A tuple is not live once it has timed out, its partition is revoked, or its message is
    /// replayed, which delivers the tuple again. Drop a tuple that is not live, because it still
    /// holds memory.
    pub fn is_live(&self) -> bool {
        self.call.is_live(self.index)
    }

    /// Restarts the tuple's message timeout.
    pub fn extend_timeout(&self) {
        self.call.extended.lock().insert(self.index, self.call.clock.0.now());
    }

    pub(crate) fn tuple_id(&self) -> TupleId {
        TupleId {
            call: self.call.notifier.as_ref().map_or(0, |(call, _)| *call),
            index: self.index,
        }
    }

    /// Reports that the tuple was processed.
    pub fn ack(mut self) {
        self.outcome = ACKED;
    }

    /// Reports that the tuple could not be processed. The error's kind decides what happens next.
    pub fn fail(mut self, error: Error) {
        self.call.errors.lock().insert(self.index, error);
        self.outcome = FAILED;
    }

    /// Acks on `Ok` and fails on `Err`.
    pub(crate) fn ack_or_fail(self, result: Result<()>) {
        match result {
            Ok(()) => self.ack(),
            Err(error) => self.fail(error),
        }
    }
}

impl<T: Record> Deref for Unacked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.tuple().record()
    }
}

impl<T> Drop for Unacked<T> {
    fn drop(&mut self) {
        self.call.outcomes[self.index].store(self.outcome, Ordering::Release);
        if let Some((call, notifier)) = &self.call.notifier {
            notifier.notify(TupleId { call: *call, index: self.index });
        }
    }
}

impl BatchCall {
    /// Returns a handle for each tuple of the batch. Call it only once for each `BatchCall`.
    pub fn tuples<T>(self: Arc<Self>) -> Vec<Unacked<T>> {
        let guard = Arc::new(CallGuard(self));
        let unacked =
            |index| Unacked { call: guard.clone(), index, outcome: DROPPED, record: PhantomData };
        (0..guard.batch.items.len()).map(unacked).collect()
    }
}
