//! Tuples that are out with a sink or a manual bolt, and the verdicts on them.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::emitter::Emitted;
use crate::base::{Clock, Error, Result};
use crate::tuple::batch::Batch;
use crate::tuple::{Record, Tuple};

const OPEN: u8 = 0;
const ACKED: u8 = 1;
const FAILED: u8 = 2;
const DROPPED: u8 = 3;

/// A tuple that its holder must ack or fail, on any thread. Dropping it fails it. It derefs to
/// the record.
#[must_use = "a tuple that is dropped without an ack fails"]
pub struct Unacked<T> {
    call: Arc<Loan>,
    index: usize,
    verdict: u8,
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

    pub(crate) fn ticket(&self) -> Ticket {
        Ticket { call: self.call.bell.as_ref().map_or(0, |(call, _)| *call), index: self.index }
    }

    /// Says that the work on it is done.
    pub fn ack(mut self) {
        self.verdict = ACKED;
    }

    /// Says that it is not. The error's kind decides what happens next.
    pub fn fail(mut self, error: Error) {
        self.call.errors.lock().insert(self.index, error);
        self.verdict = FAILED;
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
        self.call.verdicts[self.index].store(self.verdict, Ordering::Release);
        if let Some((call, bell)) = &self.call.bell {
            bell.ring(Ticket { call: *call, index: self.index });
        }
    }
}

/// A call as its tuples share it. Their count of references says when all have their verdict.
struct Loan(Arc<SinkCall>);

impl Deref for Loan {
    type Target = SinkCall;

    #[inline]
    fn deref(&self) -> &SinkCall {
        &self.0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.is_judged.store(true, Ordering::Release);
        self.waker.wake();
    }
}

pub(crate) enum AckOutcome {
    Acked,
    Failed(Error),
    Dropped,
}

/// Names a tuple that a manual bolt was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    /// No two calls in a process have the same number, and none has 0.
    pub call: u64,
    pub index: usize,
}

/// Tells of each verdict of a manual bolt, since those come one by one and at any time.
pub(crate) struct AckNotifier {
    rung: Mutex<Vec<Ticket>>,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl AckNotifier {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { rung: Mutex::default(), wake: Box::new(wake) })
    }

    fn ring(&self, ticket: Ticket) {
        let mut rung = self.rung.lock();
        rung.push(ticket);
        let is_first = rung.len() == 1;
        drop(rung);
        if is_first {
            (self.wake)();
        }
    }

    /// How many tickets wait to be taken.
    pub fn count(&self) -> usize {
        self.rung.lock().len()
    }

    pub fn take(&self) -> Vec<Ticket> {
        std::mem::take(&mut self.rung.lock())
    }
}

/// One call of a sink, an async bolt or a manual bolt with one batch.
pub(crate) struct SinkCall {
    pub batch: Batch,
    verdicts: Vec<AtomicU8>,
    errors: Mutex<BTreeMap<usize, Error>>,
    is_judged: AtomicBool,
    waker: AtomicWaker,
    clock: Clock,
    /// By tuple, when its timeout was last started anew.
    extended: Mutex<BTreeMap<usize, Duration>>,
    bell: Option<(u64, Arc<AckNotifier>)>,
    /// Whether its partition has left.
    is_abandoned: Arc<AtomicBool>,
    /// The tuples that have timed out.
    pub expired: Mutex<BTreeSet<usize>>,
    /// What an async bolt emitted. Each of its calls has one tuple.
    pub emitted: Mutex<Option<Emitted>>,
}

impl SinkCall {
    pub fn new(
        batch: Batch,
        clock: Clock,
        is_abandoned: Arc<AtomicBool>,
        bell: Option<(u64, Arc<AckNotifier>)>,
    ) -> Arc<Self> {
        Arc::new(Self {
            verdicts: batch.items.iter().map(|_| AtomicU8::new(OPEN)).collect(),
            is_judged: AtomicBool::new(false),
            errors: Mutex::default(),
            waker: AtomicWaker::new(),
            extended: Mutex::default(),
            emitted: Mutex::default(),
            expired: Mutex::default(),
            is_abandoned,
            clock,
            bell,
            batch,
        })
    }

    /// Hands the tuples out. Once per call.
    pub fn tuples<T>(self: Arc<Self>) -> Vec<Unacked<T>> {
        let loan = Arc::new(Loan(self));
        let unacked =
            |index| Unacked { call: loan.clone(), index, verdict: DROPPED, record: PhantomData };
        (0..loan.batch.items.len()).map(unacked).collect()
    }

    fn is_live(&self, index: usize) -> bool {
        let Batch { block, stage, .. } = &self.batch;
        let item = self.batch.items[index];
        let attempt = block.attempts.lock().get(&(*stage, item.root)).copied().unwrap_or(0);
        let is_over =
            self.is_abandoned.load(Ordering::Relaxed) || self.expired.lock().contains(&index);
        attempt == item.attempt && !is_over
    }

    /// When a tuple's message timeout ends, if it first started at `began`.
    pub fn deadline(&self, index: usize, began: Duration, timeout: Duration) -> Duration {
        let extended = self.extended.lock().get(&index).copied();
        began.max(extended.unwrap_or_default()).saturating_add(timeout)
    }

    #[inline]
    pub fn verdict(&self, index: usize) -> Option<AckOutcome> {
        match self.verdicts[index].load(Ordering::Acquire) {
            ACKED => Some(AckOutcome::Acked),
            FAILED => self.errors.lock().get(&index).cloned().map(AckOutcome::Failed),
            DROPPED => Some(AckOutcome::Dropped),
            _ => None,
        }
    }

    /// Ends when every tuple has its verdict.
    pub async fn judged(&self) {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            if self.is_judged.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
