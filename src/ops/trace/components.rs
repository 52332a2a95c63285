//! Decides what each component of the topology did with a traced record.
//!
//! A ledger records only where a record has ended. A component is known to have passed the record if
//! every possible path from the spout to an ending leads through it. Where nothing is recorded, as
//! before the commit, each component that the record could reach is unknown.

use std::collections::{BTreeMap, BTreeSet};

use super::endings::{Ending, OTHER_TOPIC};
use super::report::{ComponentFate, RecordOutcome, Trace, TracedComponent};
use crate::topology::Topology;
use crate::tracking::NodeId;

/// The fates that are found so far.
struct ComponentFates<'a> {
    topology: &'a Topology,
    /// The topic that the record was first read from, unless the trace begins behind a repartition.
    input_topic: Option<&'a str>,
    /// Indexed by `NodeId`.
    components: Vec<TracedComponent>,
    /// The edges of all possible paths, each as the node that emits and the node that receives.
    edges: BTreeSet<(NodeId, NodeId)>,
    /// The spouts downstream of which nothing is recorded, each with the text for those nodes.
    unrecorded: BTreeMap<NodeId, &'static str>,
}

/// Returns the fate of each component, in the order of the graph.
pub(super) fn components(topology: &Topology, topic: &str, trace: &Trace) -> Vec<TracedComponent> {
    let not_reached = topology.nodes.iter().map(|node| TracedComponent {
        name: node.name.to_string(),
        fate: ComponentFate::NotReached,
        text: "not on its path".to_owned(),
        from: Vec::new(),
    });
    let mut fates = ComponentFates {
        topology,
        input_topic: topology.repartition_through(topic).is_none().then_some(topic),
        components: not_reached.collect(),
        edges: BTreeSet::new(),
        unrecorded: BTreeMap::new(),
    };
    fates.add_hop(trace);
    // This comes last, because a reject behind any repartition rules out the nodes that follow it.
    for (spout, text) in std::mem::take(&mut fates.unrecorded) {
        fates.mark_unknown(spout, text);
    }

    fates.take_out_skipped_steps();

    let ComponentFates { mut components, edges, .. } = fates;
    for (from, to) in edges {
        if components[from].fate.is_reached() && components[to].fate.is_reached() {
            components[to].from.push(topology.nodes[from].name.to_string());
        }
    }
    components
}

impl ComponentFates<'_> {
    /// Gives a node a fate, unless it has one that matters more.
    fn mark(&mut self, node: NodeId, fate: ComponentFate, text: &str) {
        let component = &mut self.components[node];
        if fate > component.fate {
            component.fate = fate;
            component.text = text.to_owned();
        }
    }

    /// Takes the steps for other topics off the record's paths, and joins their neighbours.
    fn take_out_skipped_steps(&mut self) {
        let Some(topic) = self.input_topic else { return };
        for (step, node) in self.topology.nodes.iter().enumerate() {
            let component = &mut self.components[step];
            // Under earlier settings, the step may have dropped or rejected the record.
            let is_only_on_path =
                matches!(component.fate, ComponentFate::Passed | ComponentFate::Unknown);
            if !is_only_on_path || !node.is_skipped_by(topic) {
                continue;
            }
            component.fate = ComponentFate::NotReached;
            component.text = OTHER_TOPIC.to_owned();
            let edges = self.edges.clone();
            for &(before, _) in edges.iter().filter(|&&(_, to)| to == step) {
                let onward = edges.iter().filter(|&&(from, _)| from == step);
                self.edges.extend(onward.map(|&(_, after)| (before, after)));
            }
        }
    }

    /// Adds what happened in one topic and downstream of it.
    fn add_hop(&mut self, trace: &Trace) {
        let topology = self.topology;
        let Some(spout) = topology.find(&trace.spout) else { return };
        self.edges.extend(topology.sender_to(spout).map(|sender| (sender, spout)));

        let endings = trace.endings();
        let in_graph = endings.iter().filter_map(|one| Some((topology.find(&one.component)?, one)));
        let in_graph = Vec::from_iter(in_graph);
        for &(node, ending) in &in_graph {
            self.mark(node, ending.fate, &ending.text);
        }
        let passable = self.passable(&in_graph);
        for &(node, _) in in_graph.iter().filter(|(_, ending)| ending.has_path) {
            self.mark_paths(spout, node, &passable);
        }

        if let Some(status) = trace.status() {
            if status.is_unrecorded() || status.outcome == RecordOutcome::Unaccounted {
                self.note_unrecorded(spout, status.outcome == RecordOutcome::Uncommitted);
            } else {
                self.mark(spout, ComponentFate::NotTaken, "did not read it");
            }
        }
        for onward in &trace.onward {
            let Some(repartition) = topology
                .repartitions
                .iter()
                .find(|repartition| *topology.nodes[repartition.sender].name == onward.repartition)
            else {
                continue;
            };
            // A tuple behind the repartition proves the way to it, even before that is committed.
            self.mark_paths_to_sender(spout, repartition.sender, &passable);
            match &onward.trace {
                Some(trace) => self.add_hop(trace),
                None => {
                    let spout = topology.spout_node(repartition.spout);
                    self.note_unrecorded(spout, onward.is_on_the_way);
                }
            }
        }
    }

    fn note_unrecorded(&mut self, spout: NodeId, awaits_commit: bool) {
        self.unrecorded.insert(spout, if awaits_commit { "not known yet" } else { "not known" });
    }

    /// Marks the way from `spout` to a repartition, through earlier ones if there is only one way.
    fn mark_paths_to_sender(&mut self, spout: NodeId, sender: NodeId, passable: &[bool]) {
        let topology = self.topology;
        self.mark(sender, ComponentFate::Passed, "sent on");
        if topology.is_downstream(sender, spout) {
            return self.mark_paths(spout, sender, passable);
        }
        let earlier = topology.repartitions_before(sender);
        let earlier = Vec::from_iter(earlier.filter(|one| topology.is_fed_by(one.sender, spout)));
        if let [earlier] = earlier[..] {
            let receiver = topology.spout_node(earlier.spout);
            self.mark_paths(receiver, sender, passable);
            self.edges.insert((earlier.sender, receiver));
            self.mark_paths_to_sender(spout, earlier.sender, passable);
        }
    }

    /// Returns, for each node, whether the endings allow that it has emitted the record. Every
    /// subscriber of an output gets its tuples, so each of them must lead to an ending.
    fn passable(&self, endings: &[(NodeId, &Ending)]) -> Vec<bool> {
        let nodes = &self.topology.nodes;
        let has_ending = |node| endings.iter().any(|&(at, _)| at == node);
        let mut passable = vec![false; nodes.len()];
        for (id, node) in nodes.iter().enumerate().rev() {
            let is_accounted_for = node.outputs.iter().any(|output| {
                !output.subscribers.is_empty()
                    && output.subscribers.iter().all(|&next| passable[next] || has_ending(next))
            });
            passable[id] = is_accounted_for && !has_ending(id);
        }
        passable
    }

    /// Marks the nodes on the paths from `spout` to `end`.
    fn mark_paths(&mut self, spout: NodeId, end: NodeId, passable: &[bool]) {
        let mut on_paths = self.nodes_between(spout, end, |node| passable[node]);
        // The endings do not fit the graph if it has changed since, or if only some are known.
        if on_paths.is_empty() {
            on_paths = self.nodes_between(spout, end, |_| true);
        }
        for &node in &on_paths {
            let inputs = self.topology.nodes[node].inputs.iter().map(|&(input, _)| input);
            let edges = inputs.filter(|input| on_paths.contains(input)).map(|input| (input, node));
            self.edges.extend(edges);
            if node == end {
                continue;
            }
            let is_other = |other| other != node && on_paths.contains(&other);
            if node == spout {
                self.mark(node, ComponentFate::Passed, "read");
            } else if self.nodes_between(spout, end, is_other).is_empty() {
                self.mark(node, ComponentFate::Passed, "passed");
            } else {
                self.mark(node, ComponentFate::Unknown, "may have passed");
            }
        }
    }

    /// Returns the nodes of all paths from `spout` to `end` that lead only through allowed nodes.
    fn nodes_between(
        &self,
        spout: NodeId,
        end: NodeId,
        is_allowed: impl Fn(NodeId) -> bool,
    ) -> BTreeSet<NodeId> {
        let inputs = |node: NodeId| self.topology.nodes[node].inputs.iter().map(|(input, _)| input);
        let mut from_spout = BTreeSet::from([spout]);
        for node in (spout..=end).filter(|&node| node == end || is_allowed(node)) {
            if inputs(node).any(|input| from_spout.contains(input)) {
                from_spout.insert(node);
            }
        }
        let mut between = BTreeSet::from_iter(from_spout.get(&end).copied());
        for &node in from_spout.iter().rev() {
            if between.contains(&node) {
                between.extend(inputs(node).filter(|input| from_spout.contains(input)));
            }
        }
        between
    }

    /// Marks the nodes that a record from `spout` could reach, also across repartitions.
    fn mark_unknown(&mut self, spout: NodeId, text: &str) {
        let topology = self.topology;
        let is_retired =
            |node| topology.repartitions.iter().any(|one| one.sender == node && one.is_retired);
        let mut emitting = BTreeSet::new();
        for (id, node) in topology.nodes.iter().enumerate() {
            let mut inputs =
                node.inputs.iter().map(|&(input, _)| input).chain(topology.sender_to(id));
            if id != spout && !inputs.any(|input| emitting.contains(&input)) {
                continue;
            }
            if self.input_topic.is_some_and(|topic| !node.takes_topic(topic)) {
                self.mark(id, ComponentFate::NotTaken, OTHER_TOPIC);
                continue;
            }
            self.mark(id, ComponentFate::Unknown, text);
            let fate = self.components[id].fate;
            if !matches!(fate, ComponentFate::Rejected | ComponentFate::Dismissed)
                && !is_retired(id)
            {
                emitting.insert(id);
            }
        }
    }
}
