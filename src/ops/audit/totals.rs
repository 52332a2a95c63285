//! Sums up the tallies of an audit's topics, for the summary that the command and the page show.
//!
//! A record that crosses a repartition has an offset on each side, and may have several behind it.
//! So the input topics have one total, and the topic of each repartition has its own.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{PartitionTally, TopicTally};
use crate::topology::Topology;

/// The totals of all input topics, or of the topic of one repartition.
#[derive(Debug, Default, Serialize)]
pub(crate) struct AuditTotal {
    /// The name of the repartition, or `None` for the input topics.
    pub behind: Option<String>,
    /// The outcomes that occur, in the order of [`PartitionTally::outcomes`].
    pub offsets: Vec<OutcomeCount>,
    /// The records that each component has dropped, and those that each has rejected.
    pub dropped: BTreeMap<String, u64>,
    pub rejected: BTreeMap<String, u64>,
    /// The rejected records that were replayed since, and those that were dismissed.
    pub replayed: u64,
    pub dismissed: u64,
}

/// How many offsets had one outcome.
#[derive(Debug, Serialize)]
pub(crate) struct OutcomeCount {
    #[serde(rename = "fate")]
    pub outcome: &'static str,
    pub count: u64,
}

/// Returns the total of the input topics, followed by those of the repartitions.
pub(super) fn totals(topology: &Topology, tallies: &[TopicTally]) -> Vec<AuditTotal> {
    let mut inputs = Vec::new();
    let mut behind = Vec::new();
    for tally in tallies {
        match topology.repartition_through(&tally.topic) {
            Some(repartition) => {
                let name = topology.nodes[repartition.sender].name.to_string();
                behind.push(AuditTotal { behind: Some(name), ..sum(&[tally]) });
            }
            None => inputs.push(tally),
        }
    }
    let of_inputs = (!inputs.is_empty()).then(|| sum(&inputs));
    of_inputs.into_iter().chain(behind).collect()
}

fn sum(tallies: &[&TopicTally]) -> AuditTotal {
    let mut total = AuditTotal::default();
    for (index, (outcome, _)) in PartitionTally::default().outcomes().into_iter().enumerate() {
        let partitions = tallies.iter().flat_map(|tally| tally.partitions.values());
        let count = partitions.map(|partition| partition.outcomes()[index].1).sum();
        if count > 0 {
            total.offsets.push(OutcomeCount { outcome, count });
        }
    }
    for tally in tallies {
        add_counts(&mut total.dropped, &tally.dropped);
        add_counts(&mut total.rejected, &tally.rejected);
        total.replayed += tally.replayed;
        total.dismissed += tally.dismissed;
    }
    total
}

fn add_counts(totals: &mut BTreeMap<String, u64>, counts: &BTreeMap<String, u64>) {
    for (component, count) in counts {
        *totals.entry(component.clone()).or_default() += count;
    }
}
