//! A channel that a task can wait on. It needs no bound of its own: whatever is large in it was
//! charged to a partition's memory when it was admitted.

use std::sync::Arc;
use std::task::Poll;

use futures::task::AtomicWaker;

pub(crate) fn mailbox<T>() -> (Sender<T>, Mailbox<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let waker = Arc::new(AtomicWaker::new());
    (Sender { sender, waker: waker.clone() }, Mailbox { receiver, waker })
}

pub(crate) struct Sender<T> {
    sender: crossbeam_channel::Sender<T>,
    waker: Arc<AtomicWaker>,
}

impl<T> Sender<T> {
    /// A message to a task that has ended is dropped.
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

pub(crate) struct Mailbox<T> {
    receiver: crossbeam_channel::Receiver<T>,
    waker: Arc<AtomicWaker>,
}

impl<T> Mailbox<T> {
    /// The next message. Cancelling the wait loses none.
    pub async fn next(&mut self) -> T {
        std::future::poll_fn(|context| {
            let message = self.receiver.try_recv().or_else(|_| {
                self.waker.register(context.waker());
                self.receiver.try_recv()
            });
            message.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
