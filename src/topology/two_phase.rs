//! The node of a sink with two-phase commit, such as the file sink.
//!
//! The graph holds the sink's encoder, which runs like a bolt, and its settings behind
//! [`TwoPhaseSpec`]. The encoded records are staged and committed through the traits in
//! `spi::two_phase`. `TwoPhaseSpec` lets the graph check and describe the sink without importing
//! `lake`, where the file sink implements it.

use std::any::Any;

use super::graph::Topology;
use super::node::{Factory, NodeKind};
use super::operator::Operator;
use crate::base::Error;
use crate::base::server_watch::ClientId;
use crate::tracking::NodeId;

/// A sink whose output becomes visible together with the offsets that it came from.
pub(crate) struct TwoPhaseNode {
    /// Encodes tuples before their trees are sealed, so that a bad record can still be rejected.
    /// The engine buffers the encoded batches until their roots are settled.
    pub encoder: Factory<dyn Operator>,
    pub spec: Box<dyn TwoPhaseSpec>,
    /// Why the sink cannot run. The topology still builds, so that the `schema` command can propose
    /// what is missing. `Setup::new` returns this error.
    pub flaw: Option<Error>,
}

/// The settings of a sink with two-phase commit, as far as the graph and the engine need them.
/// The sink's own code gets the rest by downcasting.
pub(crate) trait TwoPhaseSpec: Any + Send + Sync {
    fn takes_topic(&self, topic: &str) -> bool;

    /// The URL that the sink writes to. The job log identifies a job by its destinations.
    fn url(&self) -> &str;

    /// Where the sink writes below its URL.
    fn path(&self) -> &str;

    /// The key of the setting that [`path`](Self::path) comes from, for messages.
    fn path_key(&self) -> &'static str;

    /// The client through which the sink writes. The worker's status attributes that client's outages
    /// to the sink.
    fn client(&self) -> ClientId;

    /// What the sink guarantees if it receives each record once, as `validate` prints it.
    fn guarantee(&self) -> &'static str;

    /// Fails if the sink at `node` cannot take tuples that have crossed a repartition.
    /// Called only for a sink that is behind a repartition.
    fn check_behind_repartition(&self, topology: &Topology, node: NodeId) -> Result<(), String>;

    /// Fails if the sink at `node` and another sink would disturb each other's output.
    fn check_destination(&self, topology: &Topology, node: NodeId) -> Result<(), String>;

    /// Fails unless the topology's sinks agree on where their one commit log is kept.
    fn check_commit_log(&self, topology: &Topology) -> Result<(), String>;
}

impl Topology {
    pub(crate) fn two_phase_sinks(&self) -> impl Iterator<Item = (NodeId, &dyn TwoPhaseSpec)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| match &node.kind {
            NodeKind::TwoPhaseSink(sink) => Some((id, &*sink.spec)),
            _ => None,
        })
    }

    pub(crate) fn has_two_phase_sink(&self) -> bool {
        self.two_phase_sinks().next().is_some()
    }
}
