use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::batch::Batch;
use super::emitted::Emitted;
use crate::base::{Clock, Error};

pub(crate) const OPEN: u8 = 0;
pub(crate) const ACKED: u8 = 1;
pub(crate) const FAILED: u8 = 2;
pub(crate) const DROPPED: u8 = 3;

/// A call as its tuples share it. Their count of references says when all have their verdict.
pub(crate) struct CallGuard(pub Arc<BatchCall>);

impl Deref for CallGuard {
    type Target = BatchCall;

    #[inline]
    fn deref(&self) -> &BatchCall {
        &self.0
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.is_resolved.store(true, Ordering::Release);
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
pub(crate) struct TupleId {
    /// No two calls in a process have the same number, and none has 0.
    pub call: u64,
    pub index: usize,
}

/// Tells of each verdict of a manual bolt, since those come one by one and at any time.
pub(crate) struct AckNotifier {
    rung: Mutex<Vec<TupleId>>,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl AckNotifier {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { rung: Mutex::default(), wake: Box::new(wake) })
    }

    pub fn ring(&self, tuple_id: TupleId) {
        let mut rung = self.rung.lock();
        rung.push(tuple_id);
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

    pub fn take(&self) -> Vec<TupleId> {
        std::mem::take(&mut self.rung.lock())
    }
}

/// One call of a sink, an async bolt or a manual bolt with one batch.
pub(crate) struct BatchCall {
    pub batch: Batch,
    pub outcomes: Vec<AtomicU8>,
    pub errors: Mutex<BTreeMap<usize, Error>>,
    is_resolved: AtomicBool,
    waker: AtomicWaker,
    pub clock: Clock,
    /// By tuple, when its timeout was last started anew.
    pub extended: Mutex<BTreeMap<usize, Duration>>,
    pub notifier: Option<(u64, Arc<AckNotifier>)>,
    /// Whether its partition has left.
    is_abandoned: Arc<AtomicBool>,
    /// The tuples that have timed out.
    pub expired: Mutex<BTreeSet<usize>>,
    /// What an async bolt emitted. Each of its calls has one tuple.
    pub emitted: Mutex<Option<Emitted>>,
}

impl BatchCall {
    pub fn new(
        batch: Batch,
        clock: Clock,
        is_abandoned: Arc<AtomicBool>,
        notifier: Option<(u64, Arc<AckNotifier>)>,
    ) -> Arc<Self> {
        Arc::new(Self {
            outcomes: batch.items.iter().map(|_| AtomicU8::new(OPEN)).collect(),
            is_resolved: AtomicBool::new(false),
            errors: Mutex::default(),
            waker: AtomicWaker::new(),
            extended: Mutex::default(),
            emitted: Mutex::default(),
            expired: Mutex::default(),
            is_abandoned,
            clock,
            notifier,
            batch,
        })
    }

    pub fn is_live(&self, index: usize) -> bool {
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
    pub fn outcome(&self, index: usize) -> Option<AckOutcome> {
        match self.outcomes[index].load(Ordering::Acquire) {
            ACKED => Some(AckOutcome::Acked),
            FAILED => self.errors.lock().get(&index).cloned().map(AckOutcome::Failed),
            DROPPED => Some(AckOutcome::Dropped),
            _ => None,
        }
    }

    /// Ends when every tuple has its verdict.
    pub async fn all_resolved(&self) {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            if self.is_resolved.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// The anchors of what was emitted. A column's sources are indexes into `sets`.
#[derive(Default)]
pub(crate) struct Anchoring {
    pub tuple_ids: Vec<TupleId>,
    pub sets: Vec<Range<usize>>,
}

impl Anchoring {
    pub fn of(&self, source: u32) -> &[TupleId] {
        &self.tuple_ids[self.sets[source as usize].clone()]
    }
}
