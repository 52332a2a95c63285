//! Collects, as text, the parts of a test run's output that must be the same in every run: files,
//! state, repartitioned values, tables and dead letters. `crashes` compares them between runs.

use std::collections::{BTreeMap, BTreeSet};

use ciborium::Value;

use super::Driver;
use crate::base::Result;
#[cfg(feature = "cassandra")]
use crate::connectors::cassandra::LocalTable;
use crate::topology::{Node, NodeKind, NodeRole, RepartitionSpec, Topology};
use crate::tracking::NodeId;
use crate::tuple::Message;
use crate::tuple::emitted::Port;

/// The lines of each part of a run's output, by a description of that part.
pub(super) type Outputs = BTreeMap<String, Vec<String>>;

/// Returns the reason, if there is one, why a node may see different records in different runs.
pub(super) fn may_differ(topology: &Topology, node: NodeId) -> Option<String> {
    let ticks = |node: &&Node| node.ticks() && !matches!(node.kind, NodeKind::Manual(_));
    let ticker = topology.upstream(node).find(ticks);
    let mixes = |repartition: &RepartitionSpec| {
        format!("`{}` mixes partitions", topology.nodes[repartition.sender].name)
    };
    ticker
        .map(|bolt| format!("`{}` ticks", bolt.name))
        .or_else(|| topology.why_repeats(node))
        .or_else(|| topology.repartitions_before(node).next().map(mixes))
}

fn is_repeatable(topology: &Topology, node: NodeId) -> bool {
    may_differ(topology, node).is_none()
}

fn add_line(outputs: &mut Outputs, what: String, line: String) {
    outputs.entry(what).or_default().push(line);
}

impl Driver {
    /// Returns all output of the run that does not depend on timing.
    pub(super) fn outputs(&self) -> Result<Outputs> {
        let mut outputs = Outputs::new();
        self.add_files(&mut outputs)?;
        self.add_state(&mut outputs)?;
        self.add_repartitioned(&mut outputs);
        #[cfg(feature = "cassandra")]
        self.add_tables(&mut outputs);
        self.add_dead_letters(&mut outputs);
        Ok(outputs)
    }

    /// Adds the published lines of each source partition, since partitions may interleave
    /// differently.
    fn add_files(&self, outputs: &mut Outputs) -> Result<()> {
        let topology = &self.topology;
        for (sink, _) in topology.file_sinks().filter(|&(sink, _)| is_repeatable(topology, sink)) {
            for (topic, file, text) in self.published(sink)? {
                let folder = file.name.rsplit_once('/').map_or("", |(folder, _)| folder);
                let line_partitions = file
                    .runs
                    .iter()
                    .flat_map(|run| std::iter::repeat_n(run.partition, run.lines() as usize));
                for (partition, line) in line_partitions.zip(text.lines()) {
                    let what = format!("the files of `{}` from {topic}:{partition}", file.sink);
                    add_line(outputs, what, format!("{line} in {folder}/"));
                }
            }
        }
        Ok(())
    }

    /// Adds the committed state of each keyed stateful bolt.
    fn add_state(&self, outputs: &mut Outputs) -> Result<()> {
        let topology = &self.topology;
        for (id, bolt) in topology.stateful() {
            if bolt.role != NodeRole::Keyed || !is_repeatable(topology, id) {
                continue;
            }
            let name = &topology.nodes[id].name;
            for (spout, topic, partition) in self.held() {
                let state = self.load_state(id, spout, &topic, partition)?;
                let snapshot = crate::state::snapshot_bytes(&*state)?;
                let mut rest = &snapshot[..];
                while !rest.is_empty() {
                    let what = format!("the state of `{name}` in {topic}:{partition}");
                    add_line(outputs, what, render(&ciborium::from_reader(&mut rest)?));
                }
            }
        }
        Ok(())
    }

    /// Adds the distinct values that have been read from each repartition.
    fn add_repartitioned(&self, outputs: &mut Outputs) {
        let topology = &self.topology;
        let streams = self.probe.streams.lock();
        for repartition in &topology.repartitions {
            if !is_repeatable(topology, repartition.sender) {
                continue;
            }
            let (reader, _) = topology.spouts[repartition.spout];
            let mut sent = BTreeSet::new();
            for (records, indexes) in streams.get(&(reader, Port::MAIN)).into_iter().flatten() {
                let Some(messages) = records.downcast_ref::<Vec<Message>>() else { continue };
                for &index in indexes {
                    let message = &messages[index as usize];
                    sent.insert((
                        message.offset(),
                        render_sent(message.value().unwrap_or_default()),
                    ));
                }
            }
            for (offset, value) in sent {
                let what = format!("what `{}` sends", topology.nodes[repartition.sender].name);
                add_line(outputs, what, format!("{value} from offset {offset}"));
            }
        }
    }

    /// Adds the rows of all Cassandra tables. Tables are not tied to their sinks here, so they are
    /// left out if any sink is not repeatable.
    #[cfg(feature = "cassandra")]
    fn add_tables(&self, outputs: &mut Outputs) {
        let topology = &self.topology;
        let mut sinks = (0..topology.nodes.len())
            .filter(|&id| matches!(topology.nodes[id].kind, NodeKind::Sink(_)));
        if !sinks.all(|sink| is_repeatable(topology, sink)) {
            return;
        }
        for (name, table) in self.tables.all::<LocalTable>() {
            let text = String::from_utf8_lossy(&super::or_panic(table.lines())).into_owned();
            let mut rows: Vec<_> = text.lines().collect();
            // Without a schema the table has no primary key, so a replayed record is in it twice.
            if !table.is_checked() {
                rows.sort_unstable();
                rows.dedup();
            }
            for row in rows {
                add_line(outputs, format!("the table `{name}`"), row.to_owned());
            }
        }
    }

    /// Adds each distinct reject, since a crash may duplicate its dead letter.
    fn add_dead_letters(&self, outputs: &mut Outputs) {
        let topology = &self.topology;
        let mut rejects = BTreeSet::new();
        for dead_letter in self.servers.dead_letters.all() {
            let component = dead_letter.component();
            if topology.find(component).is_some_and(|id| is_repeatable(topology, id)) {
                let record = format!(
                    "{}:{}:{}",
                    dead_letter.topic(),
                    dead_letter.partition(),
                    dead_letter.offset()
                );
                rejects.insert(format!("{record} from `{component}`"));
            }
        }
        for reject in rejects {
            add_line(outputs, "the dead letters".to_owned(), reject);
        }
    }
}

/// Renders a repartitioned value. A record is CBOR, whereas a raw message may be any bytes.
fn render_sent(value: &[u8]) -> String {
    let mut rest = value;
    let record = ciborium::from_reader(&mut rest).ok().filter(|_| rest.is_empty());
    record.map_or_else(|| value.escape_ascii().to_string(), |record| render(&record))
}

/// Renders a CBOR value as text that does not depend on the order of a map's entries.
fn render(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(render)).join(", ")),
        Value::Map(entries) => {
            let entry =
                |(key, value): &(Value, Value)| format!("{}: {}", render(key), render(value));
            let entries: BTreeSet<_> = entries.iter().map(entry).collect();
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        }
        Value::Text(text) => format!("{text:?}"),
        Value::Integer(number) => i128::from(*number).to_string(),
        other => format!("{other:?}"),
    }
}
