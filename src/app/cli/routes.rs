//! The part of `validate` that shows each topic's way through the topology, and warns of a `topics`
//! pattern that matches none of the topics found in Kafka.

use serde::Serialize;

use crate::api::Context;
use crate::topology::{Node, Topology};

/// The components that one topic's records pass.
#[derive(Serialize)]
pub(super) struct Route {
    topic: String,
    /// The `[parse]` section that reads the topic, such as `parse.orders`, if the file has any for it.
    parse: Option<String>,
    /// The format and the layers of that section, such as `json, split = items`.
    format: Option<String>,
    bolts: Vec<String>,
    sinks: Vec<String>,
}

/// Returns the route of each topic.
pub(super) fn routes<'a>(
    topology: &Topology,
    topics: impl IntoIterator<Item = &'a String>,
) -> Vec<Route> {
    topics.into_iter().filter_map(|topic| route(topology, topic)).collect()
}

fn route(topology: &Topology, topic: &str) -> Option<Route> {
    let format = topology.rules.format_of(topic);
    let nodes = topology.route_of(topology.reader_of(topic)?, topic);
    // The bolt for a sink's `when` is listed only if that sink takes the topic.
    let is_shown = |node: &&Node| {
        let sink = node.name.strip_suffix("-when").and_then(|name| topology.find(name));
        sink.is_none_or(|sink| topology.nodes[sink].takes_topic(topic))
    };
    let (sinks, bolts): (Vec<_>, Vec<_>) = nodes.filter(is_shown).partition(|node| node.is_sink());
    let names = |nodes: Vec<&Node>| nodes.iter().map(|node| node.name.to_string()).collect();
    Some(Route {
        topic: topic.to_owned(),
        parse: format.and_then(|format| format.section.clone()),
        format: format.map(|format| format.summary.clone()),
        bolts: names(bolts),
        sinks: names(sinks),
    })
}

/// Returns a paragraph with each distinct route, below the topics that take it.
pub(super) fn describe(routes: &[Route]) -> String {
    let mut topics_by_route: Vec<(String, Vec<&str>)> = Vec::new();
    for route in routes {
        let text = route.describe();
        match topics_by_route.iter_mut().find(|(known, _)| *known == text) {
            Some((_, topics)) => topics.push(&route.topic),
            None => topics_by_route.push((text, vec![&route.topic])),
        }
    }
    let paragraph =
        |(text, topics): (String, Vec<&str>)| format!("{}\n  {text}\n", topics.join(", "));
    topics_by_route.into_iter().map(paragraph).collect()
}

impl Route {
    fn describe(&self) -> String {
        let step = |name: &String| match &self.format {
            Some(format) if name == "parse" => {
                format!("{} ({format})", self.parse.as_ref().unwrap_or(name))
            }
            _ => name.clone(),
        };
        let mut steps = Vec::from_iter(self.bolts.iter().map(step));
        steps.extend((!self.sinks.is_empty()).then(|| self.sinks.join(", ")));
        steps.join(" → ")
    }
}

/// Warns of each section and sink that none of the routes has. With a list of topics, building the
/// topology has refused those already. With a pattern, a matching topic may still be created.
pub(super) fn warn_of_unused(topology: &Topology, routes: &[Route], context: &Context) {
    if routes.is_empty() {
        return;
    }
    let warn = |name: &str| {
        context.warn(format!("the `topics` of `{name}` select none of the topics that exist now"));
    };
    for format in topology.rules.formats().filter(|format| !format.topics.is_all()) {
        if let Some(section) = &format.section
            && !routes.iter().any(|route| route.parse.as_ref() == Some(section))
        {
            warn(section);
        }
    }
    for node in &topology.nodes {
        if routes
            .iter()
            .all(|Route { topic, .. }| node.is_skipped_by(topic) || !node.takes_topic(topic))
        {
            warn(&node.name);
        }
    }
}
