//! The channel through which the engine's tasks send events to one another.
//!
//! Sending never blocks, and receiving works on any scheduler. The channel is unbounded, so its
//! users must limit what they send. Tuples, for example, were charged to a partition's memory
//! budget when they were read.
//!
//! The dedup's key logs, file uploads and `ops::scan` use the channel too.

use std::sync::Arc;
use std::task::Poll;

use futures::task::AtomicWaker;

/// Returns the two ends of a new channel.
pub(crate) fn mailbox<T>() -> (Sender<T>, Mailbox<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let waker = Arc::new(AtomicWaker::new());
    (Sender { sender, waker: waker.clone() }, Mailbox { receiver, waker })
}

/// The sending end of a [`Mailbox`]. There may be many.
pub(crate) struct Sender<T> {
    sender: crossbeam_channel::Sender<T>,
    waker: Arc<AtomicWaker>,
}

impl<T> Sender<T> {
    /// Queues a message. If the receiving task has ended, the message is dropped.
    pub fn send(&self, message: T) {
        if self.sender.send(message).is_ok() {
            self.waker.wake();
        }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), waker: self.waker.clone() }
    }
}

/// The receiving end of a channel.
pub(crate) struct Mailbox<T> {
    receiver: crossbeam_channel::Receiver<T>,
    waker: Arc<AtomicWaker>,
}

impl<T> Mailbox<T> {
    /// Waits for the next message. Cancelling the wait loses no message. The channel never reports
    /// an end: once all senders are dropped and it is empty, this waits forever.
    pub async fn next(&mut self) -> T {
        std::future::poll_fn(|context| {
            let message = self.receiver.try_recv().or_else(|_| {
                // Look again after registering, or a message sent in between would wake nobody.
                self.waker.register(context.waker());
                self.receiver.try_recv()
            });
            message.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
