//! Tuples that are out with a sink or a manual bolt, and the verdicts on them.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::base::{Error, Result};
use crate::tuple::batch_call::{ACKED, BatchCall, CallGuard, DROPPED, FAILED, TupleId};
use crate::tuple::{Record, Tuple};

/// A tuple that its holder must ack or fail, on any thread. Dropping it fails it. It derefs to
/// the record.
#[must_use = "a tuple that is dropped without an ack fails"]
pub struct Unacked<T> {
    call: Arc<CallGuard>,
    index: usize,
    outcome: u8,
    record: PhantomData<fn() -> T>,
}

impl<T: Record> Unacked<T> {
    /// The record and its message.
    pub fn tuple(&self) -> Tuple<'_, T> {
        self.call.batch.tuples()(self.call.batch.items[self.index])
    }

    /// Whether it still counts. It does not once it has timed out, its partition has left, or its
    /// message is being replayed, which brings the tuple again. Drop such a tuple: it holds memory.
    pub fn is_live(&self) -> bool {
        self.call.is_live(self.index)
    }

    /// Starts its message timeout anew.
    pub fn extend_timeout(&self) {
        self.call.extended.lock().insert(self.index, self.call.clock.0.now());
    }

    pub(crate) fn tuple_id(&self) -> TupleId {
        TupleId {
            call: self.call.notifier.as_ref().map_or(0, |(call, _)| *call),
            index: self.index,
        }
    }

    /// Says that the work on it is done.
    pub fn ack(mut self) {
        self.outcome = ACKED;
    }

    /// Says that it is not. The error's kind decides what happens next.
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
            notifier.ring(TupleId { call: *call, index: self.index });
        }
    }
}

impl BatchCall {
    /// Hands the tuples out. Once per call.
    pub fn tuples<T>(self: Arc<Self>) -> Vec<Unacked<T>> {
        let loan = Arc::new(CallGuard(self));
        let unacked =
            |index| Unacked { call: loan.clone(), index, outcome: DROPPED, record: PhantomData };
        (0..loan.batch.items.len()).map(unacked).collect()
    }
}
