//! Runs a topology once in calm and many times in a storm, and compares what comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ciborium::Value;

use super::worker::stopped;
use super::{Driver, Partition, Test, or_panic};
use crate::base::scheduler::seeded;
use crate::base::{Error, Result};
#[cfg(feature = "cassandra")]
use crate::connectors::cassandra::LocalTable;
use crate::lake::ledger::OffsetRun;
use crate::local::DeadLetter;
use crate::local::network::Network;
use crate::topology::{Node, NodeKind, NodeRole, RepartitionSpec, Topology};
use crate::tracking::NodeId;
use crate::tuple::emitted::Port;
use crate::tuple::{Message, NewMessage};

/// How many blows a storm has while input arrives, and again after that.
const FAULTS: usize = 6;
/// The most steps between two. A worker needs about half of them to start and commit once.
const STEPS: u64 = 600;

/// By a description of each part of the output, its lines.
type Outputs = BTreeMap<String, Vec<String>>;

impl Test {
    /// Runs the input once calmly, and then under each of so many seeds with crashes, revokes,
    /// replays and lost replies. Files, tables, state and dead letters must come out the same, but
    /// for how partitions interleave. They do not if a bolt is not deterministic: if it reads the
    /// clock, uses chance or the order of a `HashMap`, or counts outside a stateful bolt.
    ///
    /// What may differ by design is left out: all behind a tick, behind a
    /// [`QueueSpout`](crate::QueueSpout), and behind a manual bolt that may join messages. So are
    /// sinks of your own. Of a repartition it compares what is sent, and nothing behind it, where
    /// the order is open. Each dedup checks within partitions here, and forgets no key, since
    /// timing decides which of two partitions keeps a copy and when a key expires. It gives the names of what it has compared.
    ///
    /// # Panics
    /// At the first difference, with the seed that `RAINBAND_SEEDS` repeats it with. Also if there
    /// is nothing to compare.
    #[track_caller]
    pub fn check_crashes(
        &self,
        seeds: u64,
        input: impl IntoIterator<Item = (impl Into<Partition>, impl Into<NewMessage>)>,
    ) -> Vec<String> {
        let stamp = |mut message: NewMessage| {
            message.timestamp.get_or_insert(self.epoch_ms);
            message
        };
        let input: Vec<_> =
            input.into_iter().map(|(to, sent)| (to.into(), stamp(sent.into()))).collect();
        let test = Self { has_repeatable_dedup: true, ..self.clone() };
        let mut clean = test.clone().seed(self.seed.unwrap_or(0)).start();
        for (partition, message) in input.clone() {
            clean.send(partition, message);
        }
        clean.finish();
        let expected = or_panic(clean.outputs());
        let causes =
            (0..clean.topology.nodes.len()).filter_map(|id| may_differ(&clean.topology, id));
        assert!(
            !expected.is_empty(),
            "the calm run left no file, row, state or dead letter that must be the same in every run{}",
            String::from_iter(BTreeSet::from_iter(causes).iter().map(|why| format!("; {why}")))
        );
        for seed in seeded::seeds(seeds) {
            let found = test
                .clone()
                .seed(seed)
                .start()
                .run_with_faults(&input)
                .and_then(|found| compare(&expected, &found));
            if let Err(error) = found {
                panic!("{error}\nTo repeat this run, set RAINBAND_SEEDS={seed}");
            }
        }
        expected.into_keys().collect()
    }
}

fn compare(clean: &Outputs, faulty: &Outputs) -> Result<()> {
    for what in clean.keys().chain(faulty.keys()) {
        let [clean, faulty] =
            [clean, faulty].map(|outputs| outputs.get(what).map_or(&[][..], |l| l));
        if let Some(at) =
            (0..clean.len().max(faulty.len())).find(|&at| clean.get(at) != faulty.get(at))
        {
            let [clean, faulty] =
                [clean, faulty].map(|lines| lines.get(at).map_or("(nothing)", |l| l));
            return Err(Error::fatal(format!(
                "crashes change {what}, at line {}:\n  calm:    {clean}\n  crashed: {faulty}\n\
                 A bolt before it is not deterministic. Does one read the clock, use chance or the \
                 order of a hash map or set, or remember something outside its `State`?",
                at + 1
            )));
        }
    }
    Ok(())
}

/// Why a node need not see the same records in every run.
fn may_differ(topology: &Topology, node: NodeId) -> Option<String> {
    let ticks = |node: &&Node| node.ticks() && !matches!(node.kind, NodeKind::Manual(_));
    let ticker = topology.upstream(node).find(ticks);
    let mixes = |repartition: &RepartitionSpec| {
        format!("`{}` mixes partitions", topology.nodes[repartition.sender].name)
    };
    ticker
        .map(|bolt| format!("`{}` ticks", bolt.name))
        .or_else(|| topology.repeats(node))
        .or_else(|| topology.repartitions_before(node).next().map(mixes))
}

fn is_repeatable(topology: &Topology, node: NodeId) -> bool {
    may_differ(topology, node).is_none()
}

impl Driver {
    fn run_with_faults(mut self, input: &[(Partition, NewMessage)]) -> Result<Outputs> {
        self.network.set_faulty(true);
        let mut parts = input.chunks(input.len().div_ceil(FAULTS).max(1));
        for _ in 0..2 * FAULTS {
            for (partition, message) in parts.next().into_iter().flatten().cloned() {
                self.send(partition, message);
            }
            self.run_random_steps().and_then(|()| self.crash_or_rebalance()).map_err(stopped)?;
        }
        self.network.set_faulty(false);
        self.revoked.clear();
        // Calls that were given up may still take effect.
        self.advance(2 * Network::LONGEST_DELAY);
        self.restart();
        self.try_finish()?;
        self.outputs()
    }

    /// Runs a number of single steps, so that a blow can fall between any two.
    fn run_random_steps(&mut self) -> Result<()> {
        let scheduler = self.runner.scheduler();
        for _ in 0..scheduler.below(STEPS) {
            if !self.runner.step() && !self.sync_assignments()? {
                if scheduler.below(20) == 0 {
                    self.ask_to_publish();
                }
                self.runner.wait(scheduler.now() + Duration::from_millis(200));
            }
        }
        Ok(())
    }

    fn crash_or_rebalance(&mut self) -> Result<()> {
        let scheduler = self.runner.scheduler();
        let held = self.held();
        let chosen = held.get(scheduler.below(held.len().max(1) as u64) as usize);
        match (scheduler.below(4), chosen) {
            (0, Some((_, topic, number))) => drop(self.revoked.insert((topic.clone(), *number))),
            (1, _) if !self.revoked.is_empty() => self.revoked.clear(),
            _ => self.start_worker()?,
        }
        Ok(())
    }

    /// The worker's partitions, with their spouts.
    fn held(&self) -> Vec<(usize, String, i32)> {
        let mut held = Vec::new();
        for (spout, (_, assigned)) in self.worker.sources.iter().enumerate() {
            for (topic, partitions) in assigned.iter().flatten() {
                held.extend(partitions.iter().map(|&partition| (spout, topic.clone(), partition)));
            }
        }
        held
    }

    fn outputs(&self) -> Result<Outputs> {
        let topology = &self.topology;
        let mut outputs = Outputs::new();
        let mut add = |what: String, line: String| outputs.entry(what).or_default().push(line);
        for (sink, _) in topology.file_sinks().filter(|&(sink, _)| is_repeatable(topology, sink)) {
            for (topic, file, text) in self.published(sink)? {
                let folder = file.name.rsplit_once('/').map_or("", |(folder, _)| folder);
                let each = |&OffsetRun(partition, _, count)| {
                    std::iter::repeat_n(partition, count as usize)
                };
                for (partition, line) in file.runs.iter().flat_map(each).zip(text.lines()) {
                    let what = format!("the files of `{}` from {topic}:{partition}", file.sink);
                    add(what, format!("{line} in {folder}/"));
                }
            }
        }
        let keyed = topology
            .stateful()
            .filter(|(id, bolt)| bolt.role == NodeRole::Keyed && is_repeatable(topology, *id));
        for (bolt, _) in keyed {
            for (spout, topic, partition) in self.held() {
                let snapshot = crate::state::snapshot_bytes(
                    &*self.load_state(bolt, spout, &topic, partition)?,
                )?;
                let mut rest = &snapshot[..];
                while !rest.is_empty() {
                    let what = format!(
                        "the state of `{}` in {topic}:{partition}",
                        topology.nodes[bolt].name
                    );
                    add(what, render(&ciborium::from_reader(&mut rest)?));
                }
            }
        }
        for repartition in topology
            .repartitions
            .iter()
            .filter(|repartition| is_repeatable(topology, repartition.sender))
        {
            let streams = self.probe.streams.lock();
            let mut sent = BTreeSet::new();
            for (records, chosen) in streams
                .get(&(topology.spouts[repartition.spout].0, Port::MAIN))
                .into_iter()
                .flatten()
            {
                let messages = records
                    .downcast_ref::<Vec<Message>>()
                    .into_iter()
                    .flat_map(|all| chosen.iter().map(|&index| &all[index as usize]));
                sent.extend(messages.map(|message| {
                    (message.offset(), render_sent(message.value().unwrap_or_default()))
                }));
            }
            for (offset, value) in sent {
                add(
                    format!("what `{}` sends", topology.nodes[repartition.sender].name),
                    format!("{value} from offset {offset}"),
                );
            }
        }
        let mut sinks = (0..topology.nodes.len())
            .filter(|&id| matches!(topology.nodes[id].kind, NodeKind::Sink(_)));
        let are_repeatable = sinks.all(|sink| is_repeatable(topology, sink));
        #[cfg(feature = "cassandra")]
        for (name, table) in self.tables.all::<LocalTable>().into_iter().filter(|_| are_repeatable)
        {
            let text = String::from_utf8_lossy(&super::or_panic(table.lines())).into_owned();
            let mut rows: Vec<_> = text.lines().collect();
            // Without a schema there are no keys, and a replay adds its record again.
            if !table.is_checked() {
                rows = BTreeSet::from_iter(rows).into_iter().collect();
            }
            rows.into_iter().for_each(|row| add(format!("the table `{name}`"), row.to_owned()));
        }
        let mut dead_letters = self.servers.dead_letters.all();
        dead_letters
            .retain(|l| topology.find(l.component()).is_some_and(|id| is_repeatable(topology, id)));
        let describe = |l: &DeadLetter| {
            format!("{}:{}:{} from `{}`", l.topic(), l.partition(), l.offset(), l.component())
        };
        let dead_letters: BTreeSet<_> = dead_letters.iter().map(describe).collect();
        dead_letters.into_iter().for_each(|letter| add("the dead letters".to_owned(), letter));
        Ok(outputs)
    }
}

/// A record is CBOR, and a message as it came may be anything.
fn render_sent(value: &[u8]) -> String {
    let mut rest = value;
    let record = ciborium::from_reader(&mut rest).ok().filter(|_| rest.is_empty());
    record.map_or_else(|| value.escape_ascii().to_string(), |record| render(&record))
}

/// Text that does not depend on the order of a map's entries.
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
