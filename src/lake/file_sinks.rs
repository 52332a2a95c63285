//! The file sinks of one topology, and which spouts feed each of them.
//!
//! The engine owns the topology while a worker runs, so the writer and the followers work from this
//! copy of what they need to know about it. The operator commands build one too, to check that a
//! topology can resume.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::spec::{Completeness, FileSpec};
use crate::topology::{SpoutId, Topology};
use crate::tracking::NodeId;

/// The file sinks of a topology, with what the lake needs to know of its spouts.
pub(crate) struct FileSinks {
    /// The topology's name, which its ledgers are stored under.
    pub topology: String,
    pub sinks: BTreeMap<NodeId, FileSinkInfo>,
    /// Indexed by [`SpoutId`].
    pub spouts: Vec<SpoutInfo>,
    /// The URLs of all file sinks, sorted and without repeats.
    pub urls: Vec<String>,
    /// The URL of the running job's ledger, as opposed to a replay's. `None` if there is no file
    /// sink.
    pub ledger_url: Option<String>,
}

/// One file sink.
pub(crate) struct FileSinkInfo {
    pub node: NodeId,
    pub name: Arc<str>,
    pub spec: FileSpec,
    /// The spouts that feed the sink with no repartition in between.
    pub spouts: BTreeSet<SpoutId>,
}

/// One spout.
pub(crate) struct SpoutInfo {
    /// The topics that the settings list. Empty for a pattern.
    pub topics: Vec<String>,
    /// Whether the spout reads the topic of a repartition.
    pub is_repartition: bool,
}

impl FileSinks {
    pub fn of(topology: &Topology) -> Self {
        let mut sinks = BTreeMap::new();
        for (node, spec) in topology.file_sinks() {
            let feeds = |&spout: &SpoutId| topology.is_downstream(node, topology.spouts[spout].0);
            let spouts = (0..topology.spouts.len()).filter(feeds).collect();
            let name = topology.nodes[node].name.clone();
            sinks.insert(node, FileSinkInfo { node, name, spec: spec.clone(), spouts });
        }

        let spouts = topology.spouts.iter().enumerate().map(|(id, (_, spout))| SpoutInfo {
            topics: spout.connector.topics().to_vec(),
            is_repartition: topology.repartition_into(id).is_some(),
        });
        Self {
            topology: topology.name.clone(),
            sinks,
            spouts: spouts.collect(),
            urls: topology.file_urls(),
            ledger_url: topology.ledger_url().map(str::to_owned),
        }
    }

    /// Returns the path of a file of the sink called `sink`, without the values of fields.
    pub fn public_path(&self, sink: &str, path: &str) -> Option<String> {
        let sink = self.sinks.values().find(|info| *info.name == *sink)?;
        Some(sink.spec.field_folders.public_path(path))
    }

    /// The sinks that get records of `topic`, which `spout` reads. A sink's `topics` pattern is about
    /// the topics that records first came from, so it does not apply to the topic of a repartition.
    pub fn sinks_of(&self, spout: SpoutId, topic: &str) -> impl Iterator<Item = &FileSinkInfo> {
        let is_repartition = self.spouts[spout].is_repartition;
        self.sinks.values().filter(move |sink| {
            sink.spouts.contains(&spout) && (is_repartition || sink.spec.takes_topic(topic))
        })
    }

    /// The sinks that get records of `topic` and write `_SUCCESS`, each with its rule for that.
    pub fn success_marker_sinks_of(
        &self,
        spout: SpoutId,
        topic: &str,
    ) -> impl Iterator<Item = (&FileSinkInfo, &Completeness)> {
        self.sinks_of(spout, topic)
            .filter_map(|sink| Some((sink, sink.spec.completeness.as_ref()?)))
    }
}
