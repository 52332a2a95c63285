//! Translates the engine's account of a commit into the form that the ledger stores.
//!
//! The engine identifies a node by its index in the graph, which an update of the topology may
//! change. The ledger therefore has nodes by name. The lake's committer is the only caller.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::lake::ledger::PartitionSpan;
use crate::spi::two_phase::PartitionAdvance;
use crate::tracking::NodeId;

/// Builds the parts of a commit entry that describe offsets.
pub(super) struct CommitEntryBuilder {
    /// Indexed by [`NodeId`].
    pub node_names: Vec<Arc<str>>,
}

impl CommitEntryBuilder {
    /// Returns each partition's range of offsets, with what became of them.
    pub fn spans(
        &self,
        partitions: &BTreeMap<i32, PartitionAdvance>,
        watermarks_ms: &BTreeMap<i32, i64>,
    ) -> BTreeMap<i32, PartitionSpan> {
        let mut spans = BTreeMap::new();
        for (&partition, PartitionAdvance { from, to, account }) in partitions {
            let span = PartitionSpan {
                from: *from,
                to: to.offset,
                checkpoint: to.checkpoint,
                times: account.times,
                reached_ms: watermarks_ms.get(&partition).copied(),
                untimed: account.untimed.clone(),
                retimed: account.retimed.clone(),
                absent: account.absent.clone(),
                stored: self.by_name(&account.stored),
                dropped: self.by_name(&account.dropped),
                rejected: self.by_name(&account.rejected),
                rejected_elements: self.by_name(&account.rejected_elements),
                dropped_elements: self.by_name(&account.dropped_elements),
                arrivals: account.arrivals.clone(),
            };
            spans.insert(partition, span);
        }
        spans
    }

    /// Returns how far this commit's records have written into each repartition's topic: by repartition
    /// and by partition of that topic, the offset after the last tuple sent. An audit uses these
    /// offsets to tell whether the receiving side has caught up.
    pub fn repartition_ends(
        &self,
        partitions: &BTreeMap<i32, PartitionAdvance>,
    ) -> BTreeMap<String, BTreeMap<i32, i64>> {
        let mut ends: BTreeMap<String, BTreeMap<i32, i64>> = BTreeMap::new();
        for advance in partitions.values() {
            for (&(node, partition), &end) in &advance.account.sent {
                let by_partition = ends.entry(self.node_names[node].to_string()).or_default();
                let highest = by_partition.entry(partition).or_default();
                *highest = end.max(*highest);
            }
        }
        ends
    }

    fn by_name<T: Clone>(&self, by_node: &BTreeMap<NodeId, T>) -> BTreeMap<String, T> {
        by_node
            .iter()
            .map(|(&node, value)| (self.node_names[node].to_string(), value.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tracking::{OffsetAccount, Position};

    fn builder() -> CommitEntryBuilder {
        CommitEntryBuilder { node_names: vec!["in".into(), "parse".into(), "by-user".into()] }
    }

    fn advance(from: i64, to: i64) -> PartitionAdvance {
        PartitionAdvance { from, to: Position::at(to), account: OffsetAccount::default() }
    }

    #[test]
    fn a_span_names_its_nodes_and_has_only_its_own_watermark() {
        let mut with_reject = advance(10, 20);
        with_reject.account.rejected.entry(1).or_default().push(12);
        let partitions = [(0, with_reject), (1, advance(0, 5))].into();

        let spans = builder().spans(&partitions, &[(1, 7000)].into());
        assert_eq!(spans[&0].from..spans[&0].to, 10..20);
        assert_eq!(spans[&0].rejected["parse"].count(), 1);
        assert_eq!(spans[&0].reached_ms, None);
        assert_eq!(spans[&1].reached_ms, Some(7000));
    }

    #[test]
    fn the_end_in_a_repartition_is_the_highest_of_all_senders() {
        let mut first = advance(0, 5);
        first.account.sent.extend([((2, 0), 40), ((2, 1), 7)]);
        let mut second = advance(0, 5);
        second.account.sent.insert((2, 0), 30);

        let ends = builder().repartition_ends(&[(0, first), (1, second)].into());
        assert_eq!(ends["by-user"], BTreeMap::from([(0, 40), (1, 7)]));
    }
}
