//! Tells `audit` and `trace` what the components that a ledger names have done with a record.
//!
//! A commit lists, for each component, the offsets that it has `stored` and those that it has
//! `dropped`. A repartition appears under `stored`, like a sink. A sink that the record was never
//! meant for appears under `dropped`, like a filter. This module tells those cases apart by looking
//! at the topology, so the ledger's format need not.

use std::collections::{BTreeMap, BTreeSet};

use crate::lake::ledger::CommitEntry;
use crate::topology::{Node, NodeKind, NodeRole, Topology};

/// Why a commit lists a record as dropped by a component.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum DropReason {
    /// The record is a tombstone, which the spout sends only to the sinks that delete.
    Tombstone,
    /// The sink does not take the record's topic.
    OtherTopic {
        sink: String,
    },
    /// The sink's `when` is false for the record.
    Condition {
        sink: String,
    },
    Duplicate,
    /// A repartition has sent the tuple twice, and this is the second copy.
    Resent,
    /// A stateful or joining bolt has emitted nothing, but may use the record for another output.
    Aggregated,
    /// Any other bolt has emitted nothing.
    NoOutput,
    /// The topology has no component of that name any more, so it may have been a sink.
    UnknownComponent,
}

impl DropReason {
    /// Whether reports call this a drop. `is_taken` is whether a component has stored or rejected
    /// the record: choosing among sinks drops only the records that go to none of them.
    pub fn is_drop(&self, is_taken: bool) -> bool {
        match self {
            Self::OtherTopic { .. } => false,
            Self::Tombstone | Self::Condition { .. } | Self::UnknownComponent => !is_taken,
            Self::Duplicate | Self::Resent | Self::Aggregated | Self::NoOutput => true,
        }
    }
}

/// The roles of a topology's components for the records of one topic.
#[derive(Clone, Debug, Default)]
pub(super) struct ComponentRoles {
    drop_reasons: BTreeMap<String, DropReason>,
    repartitions: BTreeSet<String>,
}

impl ComponentRoles {
    pub fn new(topology: &Topology, topic: &str) -> Self {
        // Behind a repartition, a sink's `topics` applies to each tuple's original topic.
        let is_input = topology.repartition_through(topic).is_none();
        let mut roles = Self::default();
        for node in &topology.nodes {
            let reason = match sink_of_condition(topology, node) {
                Some(sink) if is_input && !sink.takes_topic(topic) => {
                    DropReason::OtherTopic { sink: sink.name.to_string() }
                }
                Some(sink) => DropReason::Condition { sink: sink.name.to_string() },
                None => reason_of_kind(node),
            };
            roles.drop_reasons.insert(node.name.to_string(), reason);
            if matches!(node.kind, NodeKind::Repartition(_)) {
                roles.repartitions.insert(node.name.to_string());
            }
        }
        roles
    }

    pub fn drop_reason(&self, component: &str) -> &DropReason {
        self.drop_reasons.get(component).unwrap_or(&DropReason::UnknownComponent)
    }

    /// Whether a component that has stored records in `commit` is a repartition and not a sink.
    /// The commit itself tells for a repartition that the topology has since lost.
    pub fn is_repartition(&self, component: &str, commit: &CommitEntry) -> bool {
        commit.sent.contains_key(component) || self.repartitions.contains(component)
    }
}

/// If `node` is the bolt that evaluates a sink's `when`, returns that sink.
fn sink_of_condition<'a>(topology: &'a Topology, node: &Node) -> Option<&'a Node> {
    let sink = topology.find(node.name.strip_suffix("-when")?)?;
    let mut subscribers = node.outputs.iter().flat_map(|output| &output.subscribers);
    let feeds_only_sink = subscribers.all(|&subscriber| subscriber == sink);
    Some(&topology.nodes[sink]).filter(|sink| feeds_only_sink && sink.is_sink())
}

fn reason_of_kind(node: &Node) -> DropReason {
    match node.role() {
        Some(NodeRole::Dedup) => DropReason::Duplicate,
        Some(NodeRole::RepartitionFilter) => DropReason::Resent,
        Some(NodeRole::Keyed) => DropReason::Aggregated,
        _ if node.joins() => DropReason::Aggregated,
        _ if node.is_sink() => DropReason::OtherTopic { sink: node.name.to_string() },
        _ if matches!(node.kind, NodeKind::Spout) => DropReason::Tombstone,
        _ => DropReason::NoOutput,
    }
}
