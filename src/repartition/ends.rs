//! Finds the end of a repartition's topic, for `--until-end`.
//!
//! An input topic ends where it ended when the worker started. A repartition's topic keeps growing
//! while the inputs are read, so its end stays open until nothing more can be sent to it. The
//! worker calls this module at its start and from its event loop.

use std::collections::{BTreeMap, BTreeSet};

use crate::spi::source::{Connection, LogPoint, OPEN_END};
use crate::topology::{RepartitionSpec, Topology};

/// Replaces the ends of the repartitions' topics with [`OPEN_END`]. `ends` has the end offset of
/// each partition, by topic.
pub(crate) fn leave_ends_open(topology: &Topology, ends: &mut BTreeMap<String, Vec<i64>>) {
    for repartition in &topology.repartitions {
        if let Some(ends) = ends.get_mut(topology.topic_of(repartition)) {
            ends.fill(OPEN_END);
        }
    }
}

/// Returns whether `topic` belongs to a repartition, and its ends are still open.
pub(crate) fn awaits_final_ends(
    topology: &Topology,
    ends: &BTreeMap<String, Vec<i64>>,
    topic: &str,
) -> bool {
    topology.repartition_through(topic).is_some()
        && ends.get(topic).is_some_and(|ends| ends.contains(&OPEN_END))
}

/// Returns the end offset of each partition of a repartition's topic, once none of `busy_topics`
/// sends to the repartition. Returns `None` until then, and also if the query fails, so the caller
/// asks again later. `busy_topics` are those that some worker has not yet committed to their end.
/// `connections` is indexed by spout.
pub(crate) async fn final_ends(
    repartition: &RepartitionSpec,
    busy_topics: &BTreeSet<String>,
    topology: &Topology,
    connections: &[Connection],
) -> Option<Vec<i64>> {
    if busy_topics.iter().any(|topic| topology.sends_to(topic, repartition)) {
        return None;
    }
    let topic = topology.topic_of(repartition);
    let source = &connections[repartition.spout].source;
    source.offsets(topic, repartition.partitions, LogPoint::Latest).await.ok()
}
