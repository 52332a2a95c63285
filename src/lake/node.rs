//! A file sink as a node of a topology.
//!
//! The graph knows only a [`TwoPhaseSpec`]. This module implements that trait with the checks of a
//! file sink's wiring, and lets the code above the lake find the file sinks in a topology.

use std::any::Any;
use std::collections::BTreeSet;

use super::spec::FileSpec;
use super::table::SinkTable;
use crate::base::server_watch::ClientId;
use crate::topology::{Node, NodeKind, Topology, TwoPhaseSpec};
use crate::tracking::NodeId;

/// What a topology holds of one file sink, besides its encoder.
pub(crate) struct FileSinkNode {
    pub spec: FileSpec,
    /// The sink's table, for the `schema` command.
    pub table: SinkTable,
}

impl FileSinkNode {
    /// Returns `None` if `spec` belongs to another kind of sink.
    pub fn downcast(spec: Box<dyn TwoPhaseSpec>) -> Option<Box<Self>> {
        let spec: Box<dyn Any> = spec;
        spec.downcast().ok()
    }
}

impl TwoPhaseSpec for FileSinkNode {
    fn takes_topic(&self, topic: &str) -> bool {
        self.spec.takes_topic(topic)
    }

    fn url(&self) -> &str {
        &self.spec.url
    }

    fn path(&self) -> &str {
        &self.spec.path
    }

    fn path_key(&self) -> &'static str {
        "files.path"
    }

    fn client(&self) -> ClientId {
        ClientId::Store(self.spec.url.as_str().into())
    }

    fn guarantee(&self) -> &'static str {
        "exactly once, in offset order within a partition"
    }

    /// A sink that writes `_SUCCESS` has to know how far each input partition has come.
    fn check_behind_repartition(&self, topology: &Topology, node: NodeId) -> Result<(), String> {
        if self.spec.completeness.is_none() {
            return Ok(());
        }
        let Some(repartition) = topology.repartitions_before(node).next() else { return Ok(()) };

        let name = &topology.nodes[node].name;
        if repartition.is_retired {
            let topic = topology.topic_of(repartition);
            return Err(format!(
                "`{name}` cannot know when a folder is complete while records may wait in `{topic}`. \
                 Run without `success_after` until that topic has no lag, and then delete it"
            ));
        }
        let repartition = &topology.nodes[repartition.sender].name;
        Err(format!(
            "`{name}` cannot know when a folder is complete, since the repartition `{repartition}` hides \
             which partitions lag; take out `success_after`"
        ))
    }

    /// A sink that does not report its progress could still be writing into a folder that this
    /// sink has marked as complete.
    fn check_destination(&self, topology: &Topology, node: NodeId) -> Result<(), String> {
        let spec = &self.spec;
        let Some(rule) = &spec.completeness else { return Ok(()) };

        for (other_node, other) in topology.file_sinks() {
            let other_grace_ms = other.completeness.as_ref().map(|other| other.grace_ms);
            let marks_alike = other.url == spec.url
                && other.path == spec.path
                && other_grace_ms == Some(rule.grace_ms);
            let share_a_topic = share_a_topic(topology, spec, other);
            if !marks_alike && other.may_write_into(spec, rule.depth, share_a_topic) {
                return Err(format!(
                    "`{}` may write into folders that `{}` marks as complete. Give them other \
                     folders, or the same `url`, `path` and `success_after`",
                    topology.nodes[other_node].name, topology.nodes[node].name
                ));
            }
        }
        Ok(())
    }

    /// A topology keeps its ledgers under one URL. If its file sinks have several, `ledger = true` must
    /// choose one.
    fn check_commit_log(&self, topology: &Topology) -> Result<(), String> {
        let all: Vec<_> = topology.file_sinks().map(|(_, spec)| spec).collect();
        let chosen: Vec<_> = all.iter().copied().filter(|spec| spec.holds_ledger).collect();
        let candidates = if chosen.is_empty() { &all } else { &chosen };
        if candidates.windows(2).all(|pair| pair[0].url == pair[1].url) {
            return Ok(());
        }
        let why = "the file sinks have several URLs";
        Err(format!("{why}; set `ledger = true` on the one that keeps the ledger"))
    }
}

/// Whether two sinks may get records of the same topic. Where the spouts list no topics, two
/// `topics` patterns are assumed to match different topics.
fn share_a_topic(topology: &Topology, one: &FileSpec, other: &FileSpec) -> bool {
    if one.topics.is_none() || other.topics.is_none() {
        return true;
    }
    let mut listed = topology.spouts.iter().flat_map(|(_, spout)| spout.connector.topics());
    listed.any(|topic| one.takes_topic(topic) && other.takes_topic(topic))
}

impl Node {
    /// The node's settings, if it is a file sink.
    pub fn file_spec(&self) -> Option<&FileSpec> {
        let NodeKind::TwoPhaseSink(sink) = &self.kind else { return None };
        let spec: &dyn Any = &*sink.spec;
        spec.downcast_ref::<FileSinkNode>().map(|sink| &sink.spec)
    }

    pub fn file_spec_mut(&mut self) -> Option<&mut FileSpec> {
        let NodeKind::TwoPhaseSink(sink) = &mut self.kind else { return None };
        let spec: &mut dyn Any = &mut *sink.spec;
        spec.downcast_mut::<FileSinkNode>().map(|sink| &mut sink.spec)
    }
}

impl Topology {
    pub(crate) fn file_sinks(&self) -> impl Iterator<Item = (NodeId, &FileSpec)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.file_spec()?)))
    }

    /// The URLs of the file sinks, sorted and without repeats.
    pub(crate) fn file_urls(&self) -> Vec<String> {
        let urls: BTreeSet<_> = self.file_sinks().map(|(_, spec)| spec.url.clone()).collect();
        urls.into_iter().collect()
    }

    /// The URL under which the ledger lives, if there is a file sink.
    pub(crate) fn ledger_url(&self) -> Option<&str> {
        let specs = || self.file_sinks().map(|(_, spec)| spec);
        let chosen = specs().find(|spec| spec.holds_ledger).or_else(|| specs().next());
        chosen.map(|spec| spec.url.as_str())
    }
}
