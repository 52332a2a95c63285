//! Events that partition tasks send to themselves for later: alarms, and retries after a back-off.
//!
//! Each executor has one queue, and waits on it together with its mailbox. So a back-off delays only
//! the tuples that it concerns, and never the executor's thread.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::partition::{PartitionEvent, PartitionTaskId};

/// Events in the order of their due times. Times are those of the scheduler.
#[derive(Default)]
pub(crate) struct DelayQueue {
    /// By due time, and then in the order in which they were added.
    events: BTreeMap<(Duration, u64), (PartitionTaskId, PartitionEvent)>,
    added_so_far: u64,
}

impl DelayQueue {
    /// Has `event` sent to a task at the time `due`.
    pub fn send_at(&mut self, due: Duration, task_id: PartitionTaskId, event: PartitionEvent) {
        self.added_so_far += 1;
        self.events.insert((due, self.added_so_far), (task_id, event));
    }

    /// Returns when the first event is due.
    pub(super) fn next_due(&self) -> Option<Duration> {
        self.events.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Removes and returns the first event, whether or not it is due.
    pub(super) fn pop(&mut self) -> Option<(PartitionTaskId, PartitionEvent)> {
        self.events.pop_first().map(|(_, event)| event)
    }

    /// Drops the events of a task that is closed.
    pub(super) fn cancel(&mut self, closed_task: PartitionTaskId) {
        self.events.retain(|_, (task_id, _)| *task_id != closed_task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_by_time_and_then_in_the_order_in_which_they_were_added() {
        let mut queue = DelayQueue::default();
        for (seconds, task_id) in [(2, 10), (1, 12), (1, 11), (1, 13)] {
            queue.send_at(Duration::from_secs(seconds), task_id, PartitionEvent::Continue);
        }
        queue.cancel(13);

        assert_eq!(queue.next_due(), Some(Duration::from_secs(1)));
        let task_ids = std::iter::from_fn(|| queue.pop()).map(|(task_id, _)| task_id);
        assert_eq!(Vec::from_iter(task_ids), [12, 11, 10]);
    }
}
