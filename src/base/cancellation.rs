//! Tells work on another thread that nobody waits for its result any more, as when a browser has
//! closed the connection of a query.

use tokio::sync::watch;

/// The work's side. The default is never cancelled.
#[derive(Clone, Default)]
pub(crate) struct Cancellation(Option<watch::Receiver<()>>);

/// The waiting side. Dropping the guard cancels the work.
pub(crate) struct CancelGuard {
    _sender: watch::Sender<()>,
}

impl Cancellation {
    pub fn with_guard() -> (Self, CancelGuard) {
        let (_sender, receiver) = watch::channel(());
        (Self(Some(receiver)), CancelGuard { _sender })
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|receiver| receiver.has_changed().is_err())
    }

    /// Returns the result of `work`. A cancellation drops `work`, and returns `None`.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let Some(mut receiver) = self.0.clone() else { return Some(work.await) };
        tokio::select! {
            biased;
            // The guard sends no value, so the only change is that the channel closes.
            _ = receiver.changed() => None,
            result = work => Some(result),
        }
    }
}
