//! Decides which components each record of a replay goes to. A record of a range replay or of a
//! lost file goes to the plan's sinks, and a dead letter goes only down the branches that it
//! missed. `run` gives the routing to the engine, which also asks it whether a dedup or an expiry
//! passed a record in the original run. The Cassandra sink asks it at which timestamp to write a row.
//!
//! Each element of a message is routed by the rejects that concern it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ReplayPlan;
use super::former_steps::former_steps;
use super::original_run::OriginalRun;
use crate::api::replay_hooks::{ElementNumber, PartitionOffset, ReplayHooks, Rewrite};
use crate::base::{Error, Result};
use crate::ops::dead_letters::RejectedPart;
use crate::topology::{NodeKind, Topology};
use crate::tracking::{Elements, NodeId};
use crate::tuple::batch::Element;

/// The routing of one replay, which the engine consults through [`ReplayHooks`].
pub(super) struct ReplayRouting {
    plan: ReplayPlan,
    original: Arc<OriginalRun>,
    /// The facts about each node, indexed by `NodeId`.
    nodes: Vec<RoutedNode>,
    /// For each component name in a dead letter, the node that the record must reach again.
    rejecters: BTreeMap<Arc<str>, NodeId>,
    /// Whether the replay rebuilds a lost file, whose messages are known to have passed every dedup.
    is_repair: bool,
    rewrite: Option<Rewrite>,
}

/// What the routing needs to know about one node.
struct RoutedNode {
    /// The node itself, and all nodes upstream of it.
    upstream: BTreeSet<NodeId>,
    /// Whether the node leads to a sink of the plan, and so may get records.
    is_reached: bool,
}

impl ReplayRouting {
    pub fn new(
        topology: &Topology,
        plan: &ReplayPlan,
        original: Arc<OriginalRun>,
        is_repair: bool,
        rewrite: Option<Rewrite>,
    ) -> Result<Self> {
        let sinks =
            plan.sinks.iter().map(|name| find_sink(topology, name)).collect::<Result<Vec<_>>>()?;
        let leads_to_sink =
            |node| sinks.is_empty() || sinks.iter().any(|&sink| topology.is_downstream(sink, node));
        // The receiving side of a repartition is live, and already has all records except the
        // rejected ones. So only a replay of dead letters, whose plan has rejects, may send to it.
        let may_repartition = !plan.rejects.has_no_partitions();
        let mut nodes = Vec::new();
        for (id, node) in topology.nodes.iter().enumerate() {
            let is_allowed = may_repartition || !matches!(node.kind, NodeKind::Repartition(_));
            let is_reached = leads_to_sink(id) && is_allowed;
            nodes.push(RoutedNode { upstream: node.upstream.clone(), is_reached });
        }

        let mut rejecters = BTreeMap::from_iter(
            (0..).zip(&topology.nodes).map(|(id, node)| (node.name.clone(), id)),
        );
        rejecters.extend(former_steps(topology).map(|(name, parse)| (name.into(), parse)));
        // A retired repartition is one that dedup used in an earlier release. It rejected records
        // without a key, and those records go to the dedup itself.
        for retired in topology.repartitions.iter().filter(|repartition| repartition.is_retired) {
            let name = &topology.nodes[retired.sender].name;
            rejecters
                .extend(topology.dedups_of(retired.spout).map(|(dedup, _)| (name.clone(), dedup)));
        }
        Ok(Self { plan: plan.clone(), original, nodes, rejecters, is_repair, rewrite })
    }

    /// Whether any record of the replay may reach a node.
    pub fn reaches(&self, node: NodeId) -> bool {
        self.nodes[node].is_reached
    }

    /// Returns the nodes that have rejected a message, each with its elements unless it has rejected
    /// the whole message.
    fn rejects(
        &self,
        record: PartitionOffset,
    ) -> impl Iterator<Item = (NodeId, Option<&Elements>)> {
        let rejects = self.plan.rejects_of(record);
        rejects.filter_map(|(name, elements)| Some((*self.rejecters.get(name)?, elements)))
    }

    /// Returns the nodes that have rejected an element, or anything of a message.
    fn rejecters(
        &self,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> impl Iterator<Item = NodeId> {
        let rejects = self.rejects(record);
        rejects.filter_map(move |(node, elements)| {
            RejectedPart::includes(elements, element).then_some(node)
        })
    }

    /// Whether an element was rejected at `node`, or on its way there, in the original run.
    fn was_stopped_before(
        &self,
        node: NodeId,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> bool {
        let mut rejecters = self.original.rejecters_of_element(record, element);
        rejecters.any(|rejecter| self.feeds(rejecter, node))
    }

    /// Whether `from` is `to`, or is upstream of it.
    fn feeds(&self, from: NodeId, to: NodeId) -> bool {
        self.nodes[to].upstream.contains(&from)
    }
}

impl ReplayHooks for ReplayRouting {
    /// A rejected record goes towards the component that rejected it, and onwards from there. It
    /// skips the other branches, which got it the first time.
    fn routes(
        &self,
        from: NodeId,
        to: NodeId,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> bool {
        // A lost file lacks the elements that were rejected, even if they would succeed now.
        if self.is_repair && self.was_stopped_before(to, record, element) {
            return false;
        }
        // Only the plan of a round of dead letters has rejects. Any other plan takes every branch
        // that leads to one of its sinks.
        let is_missed = || {
            self.rejecters(record, element)
                .any(|rejecter| self.feeds(to, rejecter) || self.feeds(rejecter, from))
        };
        self.reaches(to) && (self.plan.rejects.has_no_partitions() || is_missed())
    }

    fn passed(
        &self,
        dedup: NodeId,
        record: PartitionOffset,
        element: ElementNumber,
    ) -> Option<bool> {
        let was_rejected_downstream = self
            .rejecters(record, element)
            .any(|rejecter| rejecter != dedup && self.feeds(dedup, rejecter));
        if self.is_repair {
            Some(!self.original.has_dropped_element(dedup, record, element))
        } else if was_rejected_downstream {
            Some(true)
        } else if self.was_stopped_before(dedup, record, element) {
            None
        } else {
            self.original.passed(dedup, record, element)
        }
    }

    fn wanted_elements(&self, parser: NodeId, record: PartitionOffset) -> Option<Vec<Element>> {
        let mut wanted = None::<Elements>;
        for (rejecter, elements) in self.rejects(record) {
            if self.feeds(parser, rejecter) || self.feeds(rejecter, parser) {
                let elements = elements?;
                let wanted = wanted.get_or_insert_with(|| elements.clone());
                wanted.numbers.add(&elements.numbers);
            }
        }
        Some(wanted?.iter().collect())
    }

    /// With `--overwrite`, timestamps still rise with the offset, and end at the time of planning.
    /// So the replay wins over existing rows, and what workers write later wins over the replay.
    fn row_timestamp(&self, (partition, offset): PartitionOffset, first: i64) -> i64 {
        let Some(now) = self.plan.overwrites_at else { return first };
        first.saturating_add(1).max(now - (self.plan.bounds(partition).end - offset))
    }

    fn rewrite(&self) -> Option<&Rewrite> {
        self.rewrite.as_ref()
    }
}

/// Returns the sink with a name, or an error that lists the topology's sinks.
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
