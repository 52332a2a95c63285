//! Finds the wiring mistakes that the type system cannot catch.
//!
//! [`Builder::build`](super::Builder::build) runs the checks, and reports the first mistake as a
//! settings error. The topics of a spout with a pattern are not known by then, so `validate` and each
//! topic's coordinator call `check_taken` again.
//!
//! `Topology::warn` reports wiring that is allowed but may surprise. A starting worker and `validate`
//! call it.

use std::time::Duration;

use super::graph::{SpoutId, Topology};
use super::grouping::MAX_TASKS;
use super::node::{Node, NodeKind, NodeRole};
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

    /// Checks the spouts that balance their partitions by load.
    fn check_balance(&self) -> Result<(), String> {
        let balanced = self.spouts.iter().filter(|(_, spout)| spout.connector.slots().is_some());
        match balanced.count() {
            1 if !self.has_two_phase_sink() => {
                Err("`balance = \"load\"` needs a file sink, whose ledger fences a worker with an old plan".to_owned())
            }
            2.. => Err("only one spout can have `balance = \"load\"`; let it read all those topics".to_owned()),
            _ => Ok(()),
        }
    }

    /// Checks one node's name, outputs, tasks and tick period.
    fn check_node(&self, id: NodeId) -> Result<(), String> {
        let node @ Node { name, .. } = &self.nodes[id];
        check_name(name).map_err(|why| format!("a component's {why}"))?;
        if self.find(name) != Some(id) {
            return Err(format!("two components are named `{name}`; rename one"));
        }
        for output in
            node.outputs.iter().filter(|output| output.subscribers.is_empty() && !output.may_end)
        {
            let which = match output.port {
                Port::MAIN if matches!(node.kind, NodeKind::Stateful(_)) => continue,
                Port::MAIN => String::new(),
                Port { name, .. } => format!(" {name:?}"),
            };
            return Err(format!(
                "nothing takes the output{which} of `{name}`; end its stream in `.sink` or `.discard`"
            ));
        }
        if let Some(tasks) = node.grouping.as_ref().map(|grouping| grouping.tasks)
            && !(1..=MAX_TASKS).contains(&tasks)
        {
            return Err(format!("`{name}` has {tasks} tasks; give it from 1 to {MAX_TASKS}"));
        }
        let outlives_request = matches!(node.kind, NodeKind::Repartition(_))
            || matches!(node.role(), Some(NodeRole::Keyed | NodeRole::Dedup))
            || node.joins();
        if let Some(function) = self.answering_spout(id).filter(|_| outlives_request) {
            return Err(format!(
                "a request to `{function}` runs alone and in one worker, so `{name}` cannot keep \
                 state, join messages or repartition; use a grouping, and gather the parts"
            ));
        }
        if node.tick.is_some_and(|period| period < SHORTEST_TICK) {
            return Err(format!("`{name}` ticks too often; let `tick_every` give 1 ms or more"));
        }
        Ok(())
    }

    /// Refuses the combinations of manual and stateful bolts that would count twice or deadlock.
    fn check_joins(&self, id: NodeId) -> Result<(), String> {
        let Node { name, kind, origins, .. } = &self.nodes[id];
        if matches!(kind, NodeKind::Stateful(_))
            && let Some(joiner) = self.upstream(id).find(|node| node.joins())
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
        for (stateful, _) in
            self.stateful().filter(|&(stateful, _)| self.is_downstream(id, stateful))
        {
            if self.upstream(stateful).any(|before| !before.origins.is_disjoint(origins)) {
                return Err(format!(
                    "the manual bolt `{name}` joins streams from before and after the stateful \
                     bolt `{0}`, so each would wait for the other. Let `{0}` pass on all that \
                     `{name}` needs",
                    self.nodes[stateful].name
                ));
            }
        }
        Ok(())
    }

    /// Checks each listed topic, and that no sink's `topics` setting excludes all of its input.
    fn check_topics(&self) -> Result<(), String> {
        for (spout, (_, spec)) in self.spouts.iter().enumerate() {
            for topic in spec.connector.topics() {
                self.check_taken(spout, topic)?;
                self.tables_taking(spout, topic).for_each(|(_, tables)| tables.set_listed(topic));
            }
        }
        for (id, node) in self.nodes.iter().enumerate() {
            let spouts = self.spouts.iter().filter(|&&(spout, _)| {
                self.sender_to(spout).is_none() && self.is_fed_by(id, spout)
            });
            let lists: Vec<_> = spouts.map(|(_, spec)| spec.connector.topics()).collect();
            let topics = lists.concat();
            // A spout with a pattern lists no topics, and may read any.
            let has_pattern = lists.iter().any(|list| list.is_empty());
            if !has_pattern && !topics.iter().any(|topic| node.takes_topic(topic)) {
                return Err(format!(
                    "the `topics` of `{}` match none of {topics:?}; write a regular expression, such as \"a|b\"",
                    node.name
                ));
            }
        }
        Ok(())
    }

    /// Checks that a spout may read a topic.
    ///
    /// - No other spout may read it, because a topic has only one commit log and one changelog.
    /// - A sink may not exclude it if a bolt before that sink mixes records of several topics.
    /// - Its name may not give the same table as another topic's name.
    /// - If the spout feeds any sinks, one of them must take it, or its offsets would be committed
    ///   with nothing written.
    pub(crate) fn check_taken(&self, spout: SpoutId, topic: &str) -> Result<(), String> {
        let spout_node = self.spout_node(spout);
        let mut others = self.spouts.iter().filter(|(node, _)| *node != spout_node);
        if let Some((other, _)) = others.find(|(_, spec)| spec.connector.reads(topic)) {
            return Err(format!(
                "the spouts `{}` and `{}` both read `{topic}`; read it once, and use that stream twice",
                self.nodes[spout_node].name, self.nodes[*other].name
            ));
        }
        if self.repartition_into(spout).is_some() {
            return Ok(());
        }
        self.add_topic_to_tables(spout, topic)?;
        let downstream = (0..self.nodes.len()).filter(|&id| self.is_fed_by(id, spout_node));
        for sink in downstream.clone().filter(|&id| !self.nodes[id].takes_topic(topic)) {
            let mixes_topics = |&id: &NodeId| {
                let node = &self.nodes[id];
                let is_shared =
                    node.grouping.is_some() || self.repartitions_before(id).next().is_some();
                is_shared && (node.joins() || node.tick.is_some()) && self.is_fed_by(sink, id)
            };
            if let Some(bolt) = downstream.clone().find(mixes_topics) {
                return Err(format!(
                    "the output of `{}` may derive from several topics, so the `topics` of `{}` \
                     cannot leave out `{topic}`; remove that setting",
                    self.nodes[bolt].name, self.nodes[sink].name
                ));
            }
        }
        let mut sinks =
            downstream.map(|id| &self.nodes[id]).filter(|node| node.is_sink()).peekable();
        if sinks.peek().is_none() || sinks.any(|sink| sink.takes_topic(topic)) {
            return Ok(());
        }
        Err(format!(
            "no sink takes the topic `{topic}`; widen a sink's `topics`, or do not read it"
        ))
    }

    /// Warns about wiring that is allowed, but may surprise.
    pub(crate) fn warn(&self, context: &Context) {
        for (spout, &(node, _)) in self.spouts.iter().enumerate() {
            if !self.has_waiting_senders(spout) {
                continue;
            }
            let mut sinks = self.two_phase_sinks().map(|(sink, _)| sink);
            if let Some(sink) = sinks.find(|&sink| self.is_downstream(sink, node)) {
                context.warn(format!(
                    "`{}` publishes a file every second, since the senders of `{}` wait for that. \
                     For large files, put Kafka between them",
                    self.nodes[sink].name, self.nodes[node].name
                ));
            }
        }

        let may_scale = self.single_worker_spout().is_none();
        for (id, node) in self.nodes.iter().enumerate() {
            let deletes = matches!(&node.kind, NodeKind::Sink(sink) if sink.options().tombstones);
            let is_behind_dedup = self.upstream(id).any(Node::is_dedup);
            if deletes && is_behind_dedup {
                context.warn(format!(
                    "`{}` deletes on tombstones, but dedup drops a record that brings the same key \
                     back within its window. Dedup by an event's id, not by the row's",
                    node.name
                ));
            }
            if let Some(grouping) = &node.grouping
                && grouping.needs_one_worker
                && may_scale
                && self.answering_spout(id).is_none()
            {
                context.warn(format!(
                    "the {} grouping of `{}` holds only within one worker. Run one, use \
                     `.repartition`, or add `.per_worker()` to the grouping if that is intended",
                    grouping.name, node.name
                ));
            }
        }
    }
}

/// Checks the name of a topology or a component. Names become parts of paths and of topic names,
/// where a dot is the separator.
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
