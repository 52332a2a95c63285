//! The wiring mistakes that types cannot catch.

use std::time::Duration;

use super::graph::{Node, NodeKind, NodeRole, SpoutId, Topology};
use super::grouping::MOST_TASKS;
use crate::api::Context;
use crate::base::{Error, Result};
use crate::tracking::NodeId;
use crate::tuple::emitted::Port;

const SHORTEST_TICK: Duration = Duration::from_millis(1);

impl Topology {
    pub(super) fn check(&self) -> Result<()> {
        let check = || {
            check_name(&self.name).map_err(|why| format!("the topology's {why}"))?;
            if self.spouts.is_empty() {
                return Err("the topology has no spout; add one with `.spout`".to_owned());
            }
            (0..self.nodes.len()).try_for_each(|id| self.check_node(id))?;
            (0..self.nodes.len()).try_for_each(|id| self.check_joins(id))?;
            (0..self.nodes.len()).try_for_each(|id| self.check_behind_repartition(id))?;
            self.check_topics()?;
            self.two_phase_sinks().try_for_each(|(id, sink)| sink.check_destination(self, id))?;
            self.check_balance()?;
            self.two_phase_sinks().try_for_each(|(_, sink)| sink.check_commit_log(self))
        };
        check().map_err(Error::settings)
    }

    fn check_balance(&self) -> Result<(), String> {
        match self.spouts.iter().filter(|(_, spout)| spout.connector.slots().is_some()).count() {
            1 if !self.has_two_phase_sink() => {
                Err("`balance = \"load\"` needs a file sink, whose ledger fences a worker with an old plan".to_owned())
            }
            2.. => Err("only one spout can have `balance = \"load\"`; let it read all those topics".to_owned()),
            _ => Ok(()),
        }
    }

    fn check_node(&self, id: NodeId) -> Result<(), String> {
        let node @ Node { name, .. } = &self.nodes[id];
        check_name(name).map_err(|why| format!("a component's {why}"))?;
        if self.find(name) != Some(id) {
            return Err(format!("two components are named `{name}`; rename one"));
        }
        for outlet in node.outputs.iter().filter(|o| o.subscribers.is_empty() && !o.may_end) {
            let which = match outlet.port {
                Port::MAIN if matches!(node.kind, NodeKind::Stateful(_)) => continue,
                Port::MAIN => String::new(),
                Port { name, .. } => format!(" {name:?}"),
            };
            return Err(format!(
                "nothing takes the output{which} of `{name}`; end its stream in `.sink` or `.discard`"
            ));
        }
        if let Some(tasks) = node.grouping.as_ref().map(|grouping| grouping.tasks)
            && !(1..=MOST_TASKS).contains(&tasks)
        {
            return Err(format!("`{name}` has {tasks} tasks; give it from 1 to {MOST_TASKS}"));
        }
        let outlives = matches!(node.kind, NodeKind::Repartition(_))
            || matches!(node.role(), Some(NodeRole::Keyed | NodeRole::Dedup))
            || node.joins();
        if let Some(function) = self.requester(id).filter(|_| outlives) {
            return Err(format!(
                "a request to `{function}` runs alone and in one worker, so `{name}` cannot keep state, join messages or repartition; use a grouping, and gather the parts"
            ));
        }
        if node.tick.is_some_and(|period| period < SHORTEST_TICK) {
            return Err(format!("`{name}` ticks too often; let `tick_every` give 1 ms or more"));
        }
        Ok(())
    }

    fn check_joins(&self, id: NodeId) -> Result<(), String> {
        let Node { name, kind, origins, .. } = &self.nodes[id];
        if let (NodeKind::Stateful(_), Some(joiner)) = (kind, self.upstream(id).find(|n| n.joins()))
        {
            return Err(format!(
                "the stateful bolt `{name}` follows `{0}`, which may anchor one output to several \
                 messages, so a replay could count twice. Put `{name}` first, or, if `{0}` never \
                 does that, give it `const ONE_ROOT: bool = true`",
                joiner.name
            ));
        }
        if !matches!(kind, NodeKind::Manual(_)) {
            return Ok(());
        }
        for (holder, _) in self.stateful().filter(|&(holder, _)| self.is_downstream(id, holder)) {
            if self.upstream(holder).any(|before| !before.origins.is_disjoint(origins)) {
                return Err(format!(
                    "the manual bolt `{name}` joins streams from before and after the stateful \
                     bolt `{0}`, so each would wait for the other. Let `{0}` pass on all that \
                     `{name}` needs",
                    self.nodes[holder].name
                ));
            }
        }
        Ok(())
    }

    fn check_topics(&self) -> Result<(), String> {
        for (spout, (_, spec)) in self.spouts.iter().enumerate() {
            spec.connector.topics().iter().try_for_each(|topic| self.check_taken(spout, topic))?;
        }
        for (id, node) in self.nodes.iter().enumerate() {
            let spouts = self.spouts.iter().filter(|&&(spout, _)| {
                self.sender_to(spout).is_none() && self.is_fed_by(id, spout)
            });
            let lists: Vec<_> = spouts.map(|(_, spec)| spec.connector.topics()).collect();
            let topics = lists.concat();
            // A pattern lists no topic, and may match any.
            if !lists.iter().any(|list| list.is_empty())
                && !topics.iter().any(|t| node.takes_topic(t))
            {
                return Err(format!(
                    "the `topics` of `{}` match none of {topics:?}; write a regular expression, such as \"a|b\"",
                    node.name
                ));
            }
        }
        Ok(())
    }

    /// A topic has one ledger and one changelog, and so one spout. And the offsets of a topic that
    /// no sink takes would be committed with nothing written.
    pub(crate) fn check_taken(&self, spout: SpoutId, topic: &str) -> Result<(), String> {
        let own = self.spouts[spout].0;
        let mut others = self.spouts.iter().filter(|(node, _)| *node != own);
        if let Some((other, _)) = others.find(|(_, spec)| spec.connector.reads(topic)) {
            return Err(format!(
                "the spouts `{}` and `{}` both read `{topic}`; read it once, and use that stream twice",
                self.nodes[own].name, self.nodes[*other].name
            ));
        }
        if self.repartition_into(spout).is_some() {
            return Ok(());
        }
        let fed = (0..self.nodes.len()).filter(|&id| self.is_fed_by(id, own));
        for sink in fed.clone().filter(|&id| !self.nodes[id].takes_topic(topic)) {
            let mixes = |&id: &NodeId| {
                let node = &self.nodes[id];
                let is_shared =
                    node.grouping.is_some() || self.repartitions_before(id).next().is_some();
                is_shared && (node.joins() || node.tick.is_some()) && self.is_fed_by(sink, id)
            };
            if let Some(bolt) = fed.clone().find(mixes) {
                return Err(format!(
                    "what `{}` emits may stem from several topics, so the `topics` of `{}` cannot \
                     leave out `{topic}`; take that setting away",
                    self.nodes[bolt].name, self.nodes[sink].name
                ));
            }
        }
        let mut sinks = fed.map(|id| &self.nodes[id]).filter(|node| node.is_sink()).peekable();
        if sinks.peek().is_none() || sinks.any(|sink| sink.takes_topic(topic)) {
            return Ok(());
        }
        Err(format!(
            "no sink takes the topic `{topic}`; widen a sink's `topics`, or do not read it"
        ))
    }

    /// Tells of wiring that is allowed, but may surprise.
    pub(crate) fn warn(&self, context: &Context) {
        for (spout, &(node, _)) in self.spouts.iter().enumerate() {
            if let Some((sink, _)) = self.two_phase_sinks().find(|&(sink, _)| {
                self.has_waiting_senders(spout) && self.is_downstream(sink, node)
            }) {
                context.warn(format!("`{}` publishes a file every second, since the senders of `{}` wait for that. For large files, put Kafka between them", self.nodes[sink].name, self.nodes[node].name));
            }
        }
        let may_scale = self.lone_spout().is_none();
        for (id, node) in self.nodes.iter().enumerate() {
            let deletes = matches!(&node.kind, NodeKind::Sink(sink) if sink.options().tombstones);
            if deletes
                && self
                    .stateful()
                    .any(|(by, bolt)| bolt.role == NodeRole::Dedup && self.is_downstream(id, by))
            {
                context.warn(format!(
                    "`{}` deletes on tombstones, but dedup drops a record that brings the same key \
                     back within its window. Dedup by an event's id, not by the row's",
                    node.name
                ));
            }
            if let Some(grouping) = node
                .grouping
                .as_ref()
                .filter(|g| g.needs_one_worker && may_scale && self.requester(id).is_none())
            {
                context.warn(format!(
                    "the {} grouping of `{}` holds only within one worker. Run one, use `.repartition`, or add \
                     `.per_worker()` to the grouping if that is meant",
                    grouping.name, node.name
                ));
            }
        }
    }
}

/// Names become parts of paths and of topics' names, where a dot separates them.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= 100 && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(format!(
        "name {name:?} must be up to 100 letters, digits, `-` and `_`, and begin with a letter or \
         a digit"
    ))
}
