//! Lets dead letters be replayed after their step has been removed from a TOML topology, or replaced
//! by named sections. That is the usual fix when one `[dedup]` has rejected the records of some topics.
//!
//! A replay normally needs the component that rejected a record, to know which sinks the record has
//! missed. But these steps come before all sinks, so their rejects have missed every sink, just as the
//! rejects of `parse` have.

use super::ReplayPlan;
use crate::topology::Topology;
use crate::tracking::NodeId;

/// The components of the sections `[filter]`, `[dedup]` and `[shape]` when they have no `name`.
const UNNAMED_STEPS: [&str; 3] = ["filter", "dedup", "shape"];

/// Returns each such step that the topology lacks, with the node from which its rejects run again.
pub(super) fn former_steps(topology: &Topology) -> impl Iterator<Item = (&'static str, NodeId)> {
    let parse = topology.find("parse").filter(|_| topology.rules.has_only_builtin_steps());
    let absent = UNNAMED_STEPS.into_iter().filter(|name| topology.find(name).is_none());
    absent.filter_map(move |name| Some((name, parse?)))
}

/// Returns the node from which the rejects of a component run again.
pub(super) fn find_rejecter(topology: &Topology, component: &str) -> Option<NodeId> {
    let former = || former_steps(topology).find(|&(name, _)| name == component);
    topology.find(component).or_else(|| former().map(|(_, parse)| parse))
}

/// Puts the former steps that have rejects in `plan` into its graph, right after the parse bolt.
pub(super) fn add_to_plan(topology: &Topology, plan: &mut ReplayPlan) {
    for (step, parse) in former_steps(topology) {
        if !plan.rejects.iter().any(|(_, component, _)| component == step) {
            continue;
        }
        let mut upstream = plan.upstream[&*topology.nodes[parse].name].clone();
        upstream.insert(step.to_owned());
        for (id, node) in topology.nodes.iter().enumerate() {
            if id != parse && topology.is_downstream(id, parse) {
                plan.upstream.entry(node.name.to_string()).or_default().insert(step.to_owned());
            }
        }
        plan.upstream.insert(step.to_owned(), upstream);
    }
}
