//! Tracks the acks of a batch that a sink, an async bolt or a manual bolt is working on.
//!
//! The component's runner, in `engine::runners`, wraps the batch in a [`BatchCall`] and hands each
//! tuple to the component as an [`Unacked`](crate::Unacked). A tuple is resolved when the component
//! acks, fails or drops it, on any thread. For a sink or an async bolt, the runner waits until the
//! whole call is resolved, or times out. A manual bolt may keep tuples for long, so an
//! [`AckNotifier`] reports each tuple separately.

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

// The states of a tuple in `BatchCall::outcomes`.
const OPEN: u8 = 0;
pub(crate) const ACKED: u8 = 1;
pub(crate) const FAILED: u8 = 2;
pub(crate) const DROPPED: u8 = 3;

/// The reference to a call that its `Unacked` tuples share. The guard is dropped with the last
/// tuple, and then marks the call as resolved.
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

/// How a component resolved a tuple.
pub(crate) enum AckOutcome {
    Acked,
    Failed(Error),
    /// The component dropped the tuple without acking or failing it.
    Dropped,
}

/// Identifies a tuple that was handed to a manual bolt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TupleId {
    /// The number of the call. Numbers are unique within the process, and start above 0.
    pub call: u64,
    /// The index of the tuple in the call's batch.
    pub index: usize,
}

/// Queues the tuples that a manual bolt has resolved, and wakes the task that runs the bolt.
pub(crate) struct AckNotifier {
    resolved: Mutex<Vec<TupleId>>,
    /// Called when the queue stops being empty.
    wake: Box<dyn Fn() + Send + Sync>,
}

impl AckNotifier {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { resolved: Mutex::default(), wake: Box::new(wake) })
    }

    pub fn notify(&self, tuple_id: TupleId) {
        let mut resolved = self.resolved.lock();
        resolved.push(tuple_id);
        let is_first = resolved.len() == 1;
        drop(resolved);
        if is_first {
            (self.wake)();
        }
    }

    /// Returns how many resolved tuples are in the queue.
    pub fn count(&self) -> usize {
        self.resolved.lock().len()
    }

    /// Empties the queue, and returns its tuples in the order in which they were resolved.
    pub fn take(&self) -> Vec<TupleId> {
        std::mem::take(&mut self.resolved.lock())
    }
}

/// One call of a sink, an async bolt or a manual bolt, with one batch.
pub(crate) struct BatchCall {
    pub batch: Batch,
    /// The state of each tuple: `OPEN`, `ACKED`, `FAILED` or `DROPPED`.
    pub outcomes: Vec<AtomicU8>,
    /// The error of each failed tuple, by index.
    pub errors: Mutex<BTreeMap<usize, Error>>,
    /// Whether every tuple has been resolved.
    is_resolved: AtomicBool,
    /// Wakes the task that waits in [`all_resolved`](Self::all_resolved).
    waker: AtomicWaker,
    pub clock: Clock,
    /// When each tuple's timeout was last restarted, by index.
    pub extended: Mutex<BTreeMap<usize, Duration>>,
    /// For a manual bolt: the number of this call, and where to report each resolved tuple.
    pub notifier: Option<(u64, Arc<AckNotifier>)>,
    /// Set when the worker has stopped processing the batch's partition.
    is_abandoned: Arc<AtomicBool>,
    /// The indexes of the tuples that have timed out.
    pub expired: Mutex<BTreeSet<usize>>,
    /// What an async bolt emitted. Each call of an async bolt has only one tuple.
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

    /// Returns whether the engine still waits for a tuple. See
    /// [`Unacked::is_live`](crate::Unacked::is_live).
    pub fn is_live(&self, index: usize) -> bool {
        let Batch { block, stage, .. } = &self.batch;
        let item = self.batch.items[index];
        let attempt = block.attempts.lock().get(&(*stage, item.root)).copied().unwrap_or(0);
        let is_cancelled =
            self.is_abandoned.load(Ordering::Relaxed) || self.expired.lock().contains(&index);
        attempt == item.attempt && !is_cancelled
    }

    /// Returns when a tuple times out, counting from `started` or from its last extension.
    pub fn deadline(&self, index: usize, started: Duration, timeout: Duration) -> Duration {
        let extended = self.extended.lock().get(&index).copied();
        started.max(extended.unwrap_or_default()).saturating_add(timeout)
    }

    /// Returns how a tuple was resolved, or `None` while the component still holds it.
    #[inline]
    pub fn outcome(&self, index: usize) -> Option<AckOutcome> {
        match self.outcomes[index].load(Ordering::Acquire) {
            ACKED => Some(AckOutcome::Acked),
            FAILED => self.errors.lock().get(&index).cloned().map(AckOutcome::Failed),
            DROPPED => Some(AckOutcome::Dropped),
            _ => None,
        }
    }

    /// Waits until every tuple has been acked, failed or dropped.
    pub async fn all_resolved(&self) {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            if self.is_resolved.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// The anchors of the records that a manual bolt emitted: the input tuples that each record derives
/// from. For a manual bolt, [`OutputRecords::sources`](super::emitted::OutputRecords::sources)
/// holds indexes into `sets`.
#[derive(Default)]
pub(crate) struct Anchoring {
    /// The anchors of all sets, one set after another.
    pub tuple_ids: Vec<TupleId>,
    /// The range of `tuple_ids` that each set covers.
    pub sets: Vec<Range<usize>>,
}

impl Anchoring {
    /// Returns the anchors of the set with this index.
    pub fn of(&self, source: u32) -> &[TupleId] {
        &self.tuple_ids[self.sets[source as usize].clone()]
    }
}
