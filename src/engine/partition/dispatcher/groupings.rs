//! Divides a batch among the parallel tasks of a bolt behind a grouping, such as `shuffle`.
//!
//! The [`Grouping`] chooses the tasks. Each task then gets its part like any other node.

use super::{DispatchContext, Dispatcher};
use crate::engine::partition::NodeTask;
use crate::topology::grouping::{Grouping, Routes};
use crate::topology::operator::BatchOutcome;
use crate::tracking::NodeId;
use crate::tuple::batch::Batch;

impl Dispatcher {
    /// Splits a batch among the tasks of a bolt behind a grouping. Every task gets the bolt's ticks.
    pub(super) fn route_by_grouping(
        &mut self,
        node: NodeId,
        grouping: &Grouping,
        batch: &Batch,
        cx: &mut DispatchContext<'_>,
    ) {
        let Routes { by_task, dropped, failed } = if batch.is_tick_for(node) {
            Routes { by_task: vec![batch.items.clone(); grouping.tasks], ..Routes::default() }
        } else {
            grouping.route(batch, &mut self.shuffle_cursors[node])
        };
        for (task, items) in by_task.into_iter().enumerate() {
            if !items.is_empty() {
                self.route_to_task(NodeTask { node, task }, batch.select(items), 0, cx);
            }
        }
        let unrouted = BatchOutcome { dropped, failed, ..BatchOutcome::default() };
        self.handle_outcome(NodeTask { node, task: 0 }, batch, unrouted, 0, cx);
    }
}
