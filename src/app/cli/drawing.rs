//! A topology's graph, as a tree for the terminal and as Mermaid.

use std::collections::BTreeSet;

use crate::topology::{Node, NodeKind, Topology};
use crate::tracking::NodeId;
use crate::tuple::emitted::Port;

/// Each spout's tree, with `note` beside each node. Where streams merge, the rest is drawn once.
pub(super) fn tree(topology: &Topology, note: &dyn Fn(NodeId) -> String) -> String {
    let mut lines = Vec::new();
    let mut drawn = BTreeSet::new();
    let spouts = topology.spouts.iter().rev().filter(|(id, _)| topology.sender_to(*id).is_none());
    let mut stack: Vec<_> = spouts.map(|&(id, _)| (id, String::new(), String::new())).collect();
    while let Some((id, branch, indent)) = stack.pop() {
        let node = &topology.nodes[id];
        let is_new = drawn.insert(id);
        let note = if is_new { note(id) } else { "as above".to_owned() };
        lines.push(vec![format!("{branch}{}", node.name), note]);
        let outputs = node.outputs.iter().filter(|_| is_new);
        let children = outputs.flat_map(|o| o.subscribers.iter().map(|&child| (child, o.port)));
        let across = (0..topology.nodes.len())
            .find(|&spout| is_new && topology.sender_to(spout) == Some(id));
        for (from_last, (child, port)) in
            children.chain(across.map(|spout| (spout, Port::MAIN))).rev().enumerate()
        {
            let (fork, trunk) =
                if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let output =
                if port == Port::MAIN { String::new() } else { format!("{:?} → ", port.name) };
            stack.push((child, format!("{indent}{fork}{output}"), format!("{indent}{trunk}")));
        }
    }
    super::report::table_of(lines) + "\n"
}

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

/// Mermaid reads a label as Markdown and HTML.
fn escape(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | ' ');
    text.chars()
        .map(|c| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) })
        .collect()
}
