//! Which call of users' code each thread is in, so that a hang or a crash can be traced to its
//! component and its record. Only the thread itself writes, so it costs a few plain stores.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64, AtomicUsize, Ordering::*};

use parking_lot::Mutex;

use super::{Result, catch_panic};

const NO_NODE: usize = usize::MAX;
const NO_LANE: u64 = u64::MAX;
const NO_OFFSET: i64 = -1;

static ALL: Mutex<Vec<&'static CallTracker>> = Mutex::new(Vec::new());

thread_local! {
    /// It needs no destructor and no first use, so a signal handler may read it.
    static OWN: Cell<Option<&'static CallTracker>> = const { Cell::new(None) };
}

/// Each has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct CallTracker {
    node: AtomicUsize,
    lane: AtomicU64,
    offset: AtomicI64,
    calls: AtomicU64,
    /// Not 0 while the thread waits for its death to be recorded: the signal, or -1 for an exit.
    pub fatal_signal: AtomicI32,
}

/// A call that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TrackedCall {
    pub node: usize,
    /// The lane and the offset of its record, if it is for one.
    pub record: Option<(u64, i64)>,
    /// Tells it from the thread's other calls.
    number: u64,
}

impl CallTracker {
    pub fn all() -> Vec<&'static Self> {
        ALL.lock().clone()
    }

    pub fn current() -> Option<&'static Self> {
        OWN.get()
    }

    /// It may mix two calls, unless the thread stands still.
    pub fn call(&self) -> Option<TrackedCall> {
        let node = self.node.load(Relaxed);
        let lane = self.lane.load(Relaxed);
        let offset = self.offset.load(Relaxed);
        let record = (lane != NO_LANE && offset != NO_OFFSET).then_some((lane, offset));
        (node != NO_NODE).then(|| TrackedCall { node, record, number: self.calls.load(Relaxed) })
    }
}

/// Runs a component's code, for a lane or for none.
pub(crate) fn in_component<T>(node: usize, lane: Option<u64>, work: impl FnOnce() -> T) -> T {
    struct Leave(&'static CallTracker);
    impl Drop for Leave {
        fn drop(&mut self) {
            self.0.node.store(NO_NODE, Relaxed);
        }
    }
    let own = Leave(OWN.get().unwrap_or_else(|| {
        let new = &*Box::leak(Box::default());
        ALL.lock().push(new);
        OWN.set(Some(new));
        new
    }));
    begin_call(None);
    own.0.lane.store(lane.unwrap_or(NO_LANE), Relaxed);
    own.0.node.store(node, Relaxed);
    work()
}

/// Says that a call begins, for the record at an offset or for none.
#[inline]
pub(crate) fn begin_call(offset: Option<i64>) {
    if let Some(own) = OWN.get() {
        own.offset.store(offset.unwrap_or(NO_OFFSET), Relaxed);
        own.calls.store(own.calls.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// Does something that is for no record, within the call for one.
pub(crate) fn without_record<T>(work: impl FnOnce() -> T) -> T {
    let offset = OWN.get().map(|own| own.offset.load(Relaxed));
    begin_call(None);
    let result = work();
    begin_call(offset);
    result
}

/// Makes each poll of users' `work` a call for one record, and turns its panic into an error.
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
