//! Tells a `ServerWatch` of the calls of a sink, so that the status shows a silent server for every
//! sink, including a user's own.
//!
//! A call counts as one request, for as long as the sink's `write` runs. Each tuple that the sink acks
//! or rejects counts as an answer, so a large call to a saturated server is not taken for a hang.
//! Tuples that a sink keeps after `write` has returned do not count as waiting, because the sink may
//! be collecting them on purpose.

use std::pin::pin;
use std::time::Duration;

use crate::base::ErrorKind;
use crate::base::scheduler::Scheduler;
use crate::base::server_watch::{PendingRequest, RequestEnd, ServerWatch};
use crate::tuple::batch_call::{AckOutcome, BatchCall};

/// The interval at which a running call is checked for new answers.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Awaits `write`, which is the sink's work on `call`.
pub(super) async fn watch_call<T>(
    watch: &ServerWatch,
    scheduler: &Scheduler,
    call: &BatchCall,
    write: impl Future<Output = T>,
) -> T {
    let _watched = WatchedCall { request: watch.begin(), call };
    let mut write = pin!(write);
    let mut answers_before = 0;
    loop {
        if let Some(result) = scheduler.within(CHECK_INTERVAL, write.as_mut()).await {
            return result;
        }
        let answers = outcomes(call).filter(is_answer).count();
        if answers > answers_before {
            watch.note_answer();
        }
        answers_before = answers;
    }
}

/// Ends the request when the call returns, or when the runner drops it at the message timeout.
struct WatchedCall<'a> {
    request: PendingRequest,
    call: &'a BatchCall,
}

impl Drop for WatchedCall<'_> {
    fn drop(&mut self) {
        let end = if outcomes(self.call).any(|outcome| is_answer(&outcome)) {
            RequestEnd::Answered
        } else if !self.call.expired.lock().is_empty() {
            RequestEnd::TimedOut
        } else if outcomes(self.call).any(|outcome| matches!(outcome, AckOutcome::Failed(_))) {
            RequestEnd::Failed
        } else {
            RequestEnd::Abandoned
        };
        self.request.ends_as(end);
    }
}

/// Returns the outcomes of the tuples that the sink has resolved.
fn outcomes(call: &BatchCall) -> impl Iterator<Item = AckOutcome> {
    (0..call.batch.items.len()).filter_map(|index| call.outcome(index))
}

fn is_answer(outcome: &AckOutcome) -> bool {
    match outcome {
        AckOutcome::Acked => true,
        AckOutcome::Failed(error) => error.kind() == ErrorKind::Reject,
        AckOutcome::Dropped => false,
    }
}
