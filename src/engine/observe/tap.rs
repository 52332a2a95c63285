//! Captures samples of the tuples in a running stream, for the UI and the `tap` command.
//!
//! A partition task only leaves a reference to a batch in each open tap, and never waits for a lock.
//! A batch is therefore missed if the tap is locked or full. Whoever opened the tap inspects the
//! records on another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::tracking::NodeId;
use crate::tuple::Message;
use crate::tuple::batch::Batch;
use crate::tuple::emitted::Port;

/// A tap accepts no more batches once it holds this many bytes of messages, or [`MAX_BATCHES`]
/// batches. Its memory is not counted in `worker.memory`.
const MAX_BYTES: usize = 256 << 10;
const MAX_BATCHES: usize = 16;

/// A component, and one of its outputs.
pub(crate) type StreamId = (NodeId, Port);

/// All open taps of a worker.
#[derive(Default)]
pub(crate) struct Taps {
    /// Whether any tap is open. Checking this flag is the only cost while none is.
    is_used: AtomicBool,
    open: Mutex<Vec<Arc<TapBuffer>>>,
}

/// The batches that one tap has captured.
struct TapBuffer {
    stream: StreamId,
    batches: Mutex<Vec<Batch>>,
}

/// An open tap on one stream. Dropping it closes the tap.
pub(crate) struct Tap {
    taps: Arc<Taps>,
    buffer: Arc<TapBuffer>,
}

impl Taps {
    pub fn open(self: &Arc<Self>, stream: StreamId) -> Tap {
        let buffer = Arc::new(TapBuffer { stream, batches: Mutex::default() });
        let mut open = self.open.lock();
        open.push(buffer.clone());
        self.is_used.store(true, Relaxed);
        Tap { taps: self.clone(), buffer }
    }

    /// Offers a batch to the taps of its stream.
    #[inline]
    pub(crate) fn offer(&self, stream: StreamId, batch: &Batch) {
        if self.is_used.load(Relaxed) {
            self.share(stream, batch);
        }
    }

    /// Adds the batch to each tap of the stream that has room and is not locked.
    #[cold]
    fn share(&self, stream: StreamId, batch: &Batch) {
        let Some(open) = self.open.try_lock().filter(|_| !batch.items.is_empty()) else { return };
        let buffers = open.iter().filter(|buffer| buffer.stream == stream);
        for mut batches in buffers.filter_map(|buffer| buffer.batches.try_lock()) {
            let block_size =
                |batch: &Batch| batch.block.messages.first().map_or(0, Message::block_size);
            let has_room = batches.len() < MAX_BATCHES
                && batches.iter().map(block_size).sum::<usize>() < MAX_BYTES;
            if has_room {
                batches.push(batch.detached());
            }
        }
    }
}

impl Tap {
    /// Removes and returns the captured batches.
    pub fn take(&self) -> Vec<Batch> {
        std::mem::take(&mut self.buffer.batches.lock())
    }

    /// Returns the captured batches, and leaves them in the tap.
    pub fn peek(&self) -> Vec<Batch> {
        self.buffer.batches.lock().clone()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut open = self.taps.open.lock();
        open.retain(|buffer| !Arc::ptr_eq(buffer, &self.buffer));
        self.taps.is_used.store(!open.is_empty(), Relaxed);
    }
}
