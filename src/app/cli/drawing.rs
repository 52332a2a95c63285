//! Draws a topology's graph for `validate`: as a tree for the terminal, or as a Mermaid flowchart.

use std::collections::BTreeSet;

use crate::topology::{Node, NodeKind, Topology};
use crate::tracking::NodeId;
use crate::tuple::emitted::Port;

/// Draws one tree for each spout, with the text of `note` beside each node. A node with several
/// inputs is expanded only the first time that it appears.
pub(super) fn tree(topology: &Topology, note: &dyn Fn(NodeId) -> String) -> String {
    let mut lines = Vec::new();
    let mut drawn = BTreeSet::new();

    // A repartition's spout is drawn below its sender, so it is not a root. Each entry of the stack
    // has a node, the prefix of its own line, and the prefix of its children's lines.
    let roots = topology.spouts.iter().rev().filter(|(id, _)| topology.sender_to(*id).is_none());
    let mut stack: Vec<_> = roots.map(|&(id, _)| (id, String::new(), String::new())).collect();
    while let Some((id, branch, indent)) = stack.pop() {
        let node = &topology.nodes[id];
        let label = format!("{branch}{}", node.name);
        if !drawn.insert(id) {
            lines.push(vec![label, "as above".to_owned()]);
            continue;
        }
        lines.push(vec![label, note(id)]);

        let outputs = node.outputs.iter();
        let children =
            outputs.flat_map(|output| output.subscribers.iter().map(|&child| (child, output.port)));
        let repartition_spout =
            (0..topology.nodes.len()).find(|&spout| topology.sender_to(spout) == Some(id));
        let children = children.chain(repartition_spout.map(|spout| (spout, Port::MAIN)));
        for (from_last, (child, port)) in children.rev().enumerate() {
            let fork = if from_last == 0 { "└─ " } else { "├─ " };
            let trunk = if from_last == 0 { "   " } else { "│  " };
            let output =
                if port == Port::MAIN { String::new() } else { format!("{:?} → ", port.name) };
            stack.push((child, format!("{indent}{fork}{output}"), format!("{indent}{trunk}")));
        }
    }
    super::report::table_of(lines) + "\n"
}

/// Draws the graph as a Mermaid flowchart. A node's shape shows its kind, and a dotted edge is a
/// repartition.
pub(super) fn mermaid(topology: &Topology) -> String {
    let mut lines = vec!["flowchart LR".to_owned()];
    for (id, Node { name, kind, .. }) in topology.nodes.iter().enumerate() {
        let (open, close) = match kind {
            NodeKind::Spout => ("([", "])"),
            NodeKind::Stateful(_) => ("[[", "]]"),
            NodeKind::Sink(_) | NodeKind::TwoPhaseSink(_) => ("[(", ")]"),
            NodeKind::Repartition(_) => ("{{", "}}"),
            NodeKind::Bolt(_) | NodeKind::Async(_) | NodeKind::Manual(_) => ("[", "]"),
        };
        lines.push(format!("    n{id}{open}\"{}\"{close}", escape(name)));
    }
    for (id, node) in topology.nodes.iter().enumerate() {
        lines.extend(topology.sender_to(id).map(|from| format!("    n{from} -.-> n{id}")));
        for (from, port) in &node.inputs {
            let grouping = node.grouping.as_ref().map(|g| format!("{} × {}", g.name, g.tasks));
            let output = Some(escape(port.name)).filter(|name| !name.is_empty());
            let label = Vec::from_iter(output.into_iter().chain(grouping)).join(", ");
            let label = if label.is_empty() { label } else { format!("|\"{label}\"|") };
            lines.push(format!("    n{from} -->{label} n{id}"));
        }
    }
    lines.join("\n")
}

/// Escapes punctuation, because Mermaid reads a label as Markdown and HTML.
fn escape(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | ' ');
    text.chars()
        .map(|c| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) })
        .collect()
}
