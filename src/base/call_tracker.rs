//! Tracks which call into user code each thread is running. Built-in bolts and sinks count as user
//! code here.
//!
//! The engine marks the component with `in_component`, and the loop over a batch marks each record
//! with `begin_call`. The engine's watchdog and crash handler (`engine::poison`) read the marks, to
//! trace a hang or a crash to a component and a record. A thread marks only its own tracker, so
//! tracking costs a few plain stores for each record.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64, AtomicUsize, Ordering::*};

use parking_lot::Mutex;

use super::{Result, catch_panic};

const NO_NODE: usize = usize::MAX;
const NO_PARTITION_TASK: u64 = u64::MAX;
const NO_OFFSET: i64 = -1;

/// The tracker of every thread that has ever run user code.
static TRACKERS: Mutex<Vec<&'static CallTracker>> = Mutex::new(Vec::new());

thread_local! {
    /// This thread's tracker. The cell has no destructor and no lazy initialization, so a signal
    /// handler may read it.
    static CURRENT: Cell<Option<&'static CallTracker>> = const { Cell::new(None) };
}

/// The call that one thread is running. Each tracker has a cache line to itself, so that threads do
/// not slow one another down.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct CallTracker {
    /// The component that is running, or `NO_NODE`.
    node: AtomicUsize,
    /// The id of the partition task that the call is for, or `NO_PARTITION_TASK`.
    partition_task: AtomicU64,
    /// The offset of the record that the call is for, or `NO_OFFSET`.
    offset: AtomicI64,
    /// How many calls the thread has begun.
    calls: AtomicU64,
    /// Not 0 while a dying thread waits for its crash to be recorded. Holds the signal's number, or
    /// -1 if the user code called `exit`.
    pub fatal_signal: AtomicI32,
}

/// A call into user code that is in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TrackedCall {
    pub node: usize,
    /// The partition task's id and the record's offset, if the call is for a record.
    pub record: Option<(u64, i64)>,
    /// Distinguishes this call from the thread's other calls.
    number: u64,
}

impl CallTracker {
    pub fn all() -> Vec<&'static Self> {
        TRACKERS.lock().clone()
    }

    /// Returns the calling thread's tracker, if that thread has ever run user code.
    pub fn current() -> Option<&'static Self> {
        CURRENT.get()
    }

    /// Returns the call in progress. The fields are read one by one, so the result may mix two
    /// calls unless the thread is stuck or stopped.
    pub fn call(&self) -> Option<TrackedCall> {
        let node = self.node.load(Relaxed);
        let partition_task = self.partition_task.load(Relaxed);
        let offset = self.offset.load(Relaxed);
        if node == NO_NODE {
            return None;
        }

        let is_for_record = partition_task != NO_PARTITION_TASK && offset != NO_OFFSET;
        let record = is_for_record.then_some((partition_task, offset));
        Some(TrackedCall { node, record, number: self.calls.load(Relaxed) })
    }
}

/// Runs `work`, and marks this thread as running the component `node` meanwhile.
pub(crate) fn in_component<T>(
    node: usize,
    partition_task: Option<u64>,
    work: impl FnOnce() -> T,
) -> T {
    struct ClearOnDrop(&'static CallTracker);
    impl Drop for ClearOnDrop {
        fn drop(&mut self) {
            self.0.node.store(NO_NODE, Relaxed);
        }
    }

    let tracker = CURRENT.get().unwrap_or_else(register_thread);
    let _clear = ClearOnDrop(tracker);
    begin_call(None);
    tracker.partition_task.store(partition_task.unwrap_or(NO_PARTITION_TASK), Relaxed);
    tracker.node.store(node, Relaxed);
    work()
}

/// Creates this thread's tracker. It is leaked, so that other threads can read it at any time.
fn register_thread() -> &'static CallTracker {
    let tracker = &*Box::leak(Box::default());
    TRACKERS.lock().push(tracker);
    CURRENT.set(Some(tracker));
    tracker
}

/// Marks the start of a call for the record at `offset`, or for no record.
#[inline]
pub(crate) fn begin_call(offset: Option<i64>) {
    if let Some(tracker) = CURRENT.get() {
        tracker.offset.store(offset.unwrap_or(NO_OFFSET), Relaxed);
        tracker.calls.store(tracker.calls.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// Runs `work` in the middle of a record's call, without blaming that record if `work` hangs or
/// crashes.
pub(crate) fn without_record<T>(work: impl FnOnce() -> T) -> T {
    let offset = CURRENT.get().map(|tracker| tracker.offset.load(Relaxed));
    begin_call(None);
    let result = work();
    begin_call(offset);
    result
}

/// Tracks each poll of the user's future as a call for the record at `offset`, and turns a panic
/// into an error.
pub(crate) fn track_polls<T>(
    offset: Option<i64>,
    mut work: Pin<&mut impl Future<Output = Result<T>>>,
) -> impl Future<Output = Result<T>> {
    std::future::poll_fn(move |context| {
        begin_call(offset);
        let polled = catch_panic(|| work.as_mut().poll(context));
        begin_call(None);
        polled?
    })
}
