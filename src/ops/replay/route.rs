//! Where a replay's records go, and where they could not go as they did the first time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ReplayPlan;
use super::original_run::OriginalRun;
use crate::api::replay_hooks::{PartitionOffset, ReplayHooks, Rewrite};
use crate::api::{DeliveryOrder, OnOldRecord};
use crate::base::{Error, Result};
use crate::topology::{Node, NodeKind, NodeRole, RepartitionSpec, Topology};
use crate::tracking::NodeId;

pub(super) struct ReplayRouting {
    plan: ReplayPlan,
    original: Arc<OriginalRun>,
    /// By node: itself with all that feeds it, and whether it leads to a sink of the plan.
    nodes: Vec<(BTreeSet<NodeId>, bool)>,
    /// By the name in a dead letter, the node that the letter goes back to.
    rejecters: BTreeMap<Arc<str>, NodeId>,
    /// Whether each record is known to have passed every dedup.
    bypasses_dedup: bool,
    rewrite: Option<Rewrite>,
}

impl ReplayRouting {
    pub fn new(
        topology: &Topology,
        plan: &ReplayPlan,
        original: Arc<OriginalRun>,
        bypasses_dedup: bool,
        rewrite: Option<Rewrite>,
    ) -> Result<Self> {
        let sinks =
            plan.sinks.iter().map(|name| find_sink(topology, name)).collect::<Result<Vec<_>>>()?;
        let leads =
            |node| sinks.is_empty() || sinks.iter().any(|&sink| topology.is_downstream(sink, node));
        // The other side of a repartition is live, and lacks only dead letters.
        let may_send = !plan.rejects.0.is_empty();
        let nodes = topology.nodes.iter().enumerate();
        let nodes = nodes
            .map(|(id, node)| {
                (
                    node.upstream.clone(),
                    leads(id) && (may_send || !matches!(node.kind, NodeKind::Repartition(_))),
                )
            })
            .collect();
        let mut rejecters = BTreeMap::from_iter(
            (0..).zip(&topology.nodes).map(|(id, node)| (node.name.clone(), id)),
        );
        // A retired repartition has rejected what has no key, which is the dedup's to judge now.
        for retired in topology.repartitions.iter().filter(|repartition| repartition.is_retired) {
            let name = &topology.nodes[retired.sender].name;
            rejecters
                .extend(topology.dedups_of(retired.spout).map(|(dedup, _)| (name.clone(), dedup)));
        }
        Ok(Self { plan: plan.clone(), original, nodes, rejecters, bypasses_dedup, rewrite })
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        self.nodes[node].1
    }

    fn rejecters(&self, place: PartitionOffset) -> impl Iterator<Item = NodeId> {
        self.plan.rejects.components(place).filter_map(|name| self.rejecters.get(name).copied())
    }

    fn feeds(&self, from: NodeId, to: NodeId) -> bool {
        self.nodes[to].0.contains(&from)
    }
}

impl ReplayHooks for ReplayRouting {
    /// A rejected record goes towards the component that rejected it, and on from there. Its other
    /// branches stood.
    fn routes(&self, from: NodeId, to: NodeId, place: PartitionOffset) -> bool {
        let is_missed = || {
            self.rejecters(place)
                .any(|rejecter| self.feeds(to, rejecter) || self.feeds(rejecter, from))
        };
        self.reaches(to) && (self.plan.rejects.0.is_empty() || is_missed())
    }

    fn passed(&self, dedup: NodeId, place: PartitionOffset) -> Option<bool> {
        let came_beyond =
            self.rejecters(place).any(|rejecter| rejecter != dedup && self.feeds(dedup, rejecter));
        if self.bypasses_dedup || came_beyond {
            Some(true)
        } else {
            self.original.passed(dedup, place)
        }
    }

    /// To overwrite, timestamps still rise with the offset, and end at the time of the plan. So
    /// what workers write later wins again.
    fn row_timestamp(&self, (partition, offset): PartitionOffset, first: i64) -> i64 {
        let Some(now) = self.plan.overwrites_at else { return first };
        first.saturating_add(1).max(now - (self.plan.bounds(partition).end - offset))
    }

    fn rewrite(&self) -> Option<&Rewrite> {
        self.rewrite.as_ref()
    }
}

pub(super) fn find_sink(topology: &Topology, name: &str) -> Result<NodeId> {
    topology.find(name).filter(|&node| topology.nodes[node].is_sink()).ok_or_else(|| {
        let sinks = topology
            .nodes
            .iter()
            .filter(|node| node.is_sink())
            .map(|node| format!("`{}`", node.name));
        Error::settings(format!(
            "the topology has no sink `{name}`; it has {}",
            Vec::from_iter(sinks).join(", ")
        ))
    })
}

/// Why one of these would not do with a record what it did, or would have done, the first time.
pub(super) fn depends_on_others<'a>(mut nodes: impl Iterator<Item = &'a Node>) -> Option<String> {
    nodes.find_map(|node| match node.kind {
        NodeKind::Stateful(ref bolt) if bolt.role == NodeRole::Keyed => {
            Some(format!("`{}` has state, which is not what it was", node.name))
        }
        _ => node
            .joins()
            .then(|| format!("`{}` joins records, which would not meet as they did", node.name)),
    })
}

/// Why an old record must not go to this node unless the user says `--overwrite`.
pub(super) fn replaces_newer_rows(node: &Node, may_have_key: bool) -> Option<String> {
    let NodeKind::Sink(sink) = &node.kind else { return None };
    let options = sink.options();
    let has_key = may_have_key || options.order != DeliveryOrder::ByMessageKey;
    (has_key && options.on_old_record == OnOldRecord::ReplacesNewer).then(|| {
        format!(
            "`{}` compares no versions, so an old record would replace a newer one of its key. If \
             no later record has their keys, add --overwrite",
            node.name
        )
    })
}

pub(super) fn trimmed(topology: &Topology, repartition: &RepartitionSpec) -> String {
    format!(
        "its records come through the repartition `{}`, whose topic is trimmed once read",
        topology.nodes[repartition.sender].name
    )
}
