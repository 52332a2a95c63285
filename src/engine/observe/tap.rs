//! Samples of running streams. A lane only leaves a reference to a batch here, and never waits. Whoever
//! has opened the tap looks into the records, on a thread of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::tracking::NodeId;
use crate::tuple::Message;
use crate::tuple::batch::Batch;
use crate::tuple::emitted::Port;

/// A tap with so many bytes of messages or batches takes no more. Their memory is outside `worker.memory`.
const MOST_BYTES: usize = 256 << 10;
const MOST_BATCHES: usize = 16;

/// A component, and one of its outputs.
pub(crate) type StreamId = (NodeId, Port);

#[derive(Default)]
pub(crate) struct Taps {
    is_used: AtomicBool,
    open: Mutex<Vec<Arc<Bucket>>>,
}

struct Bucket {
    stream: StreamId,
    batches: Mutex<Vec<Batch>>,
}

/// It is closed when it is dropped.
pub(crate) struct Tap {
    taps: Arc<Taps>,
    bucket: Arc<Bucket>,
}

impl Taps {
    pub fn open(self: &Arc<Self>, stream: StreamId) -> Tap {
        let bucket = Arc::new(Bucket { stream, batches: Mutex::default() });
        let mut open = self.open.lock();
        open.push(bucket.clone());
        self.is_used.store(true, Relaxed);
        Tap { taps: self.clone(), bucket }
    }

    #[inline]
    pub(crate) fn offer(&self, stream: StreamId, batch: &Batch) {
        if self.is_used.load(Relaxed) {
            self.share(stream, batch);
        }
    }

    #[cold]
    fn share(&self, stream: StreamId, batch: &Batch) {
        let Some(open) = self.open.try_lock().filter(|_| !batch.items.is_empty()) else { return };
        let buckets = open.iter().filter(|bucket| bucket.stream == stream);
        for mut batches in buckets.filter_map(|bucket| bucket.batches.try_lock()) {
            let bytes = || {
                batches
                    .iter()
                    .map(|batch| batch.block.messages.first().map_or(0, Message::block_size))
                    .sum::<usize>()
            };
            if batches.len() < MOST_BATCHES && bytes() < MOST_BYTES {
                batches.push(batch.detached());
            }
        }
    }
}

impl Tap {
    /// What has come since the last call.
    pub fn take(&self) -> Vec<Batch> {
        std::mem::take(&mut self.bucket.batches.lock())
    }

    /// The same, but it stays there.
    pub fn peek(&self) -> Vec<Batch> {
        self.bucket.batches.lock().clone()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut open = self.taps.open.lock();
        open.retain(|bucket| !Arc::ptr_eq(bucket, &self.bucket));
        self.taps.is_used.store(!open.is_empty(), Relaxed);
    }
}
