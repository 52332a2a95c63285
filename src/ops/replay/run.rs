//! Runs one replay plan to its end. `range`, `lost_file`, `rounds` (dead letters) and `rewrite` (a
//! dry run) each build a `ReplayRun`. It turns the topology into a worker whose source delivers the
//! plan's records, whose routing follows the plan, and whose ledger and changelog are separate from
//! the live ones. Its new dead letters go to the live dead letter sink, except in a dry run.

use std::sync::Arc;

use super::ReplayPlan;
use super::original_run::OriginalRun;
use super::route::ReplayRouting;
use super::source::{PlanReader, RecordSupply, ReplaySource};
use crate::api::Sink;
use crate::api::replay_hooks::Rewrite;
use crate::base::{Error, Result};
use crate::connectors::custom_spout::Storage;
use crate::engine::{ReplayJob, ReplayKeys, Worker, WorkerOptions};
use crate::lake::LakeConnector;
use crate::lake::ledger::History;
use crate::ops::audit::{AuditReport, TopicTally};
use crate::ops::{AdminContext, TimeRange};
use crate::spi::source::{Connection, LogPoint, OnGap, Start};
use crate::spi::{Rejection, erase_sink};
use crate::topology::{NodeKind, Topology};
use crate::tuple::memory::MemoryBudget;
use crate::tuple::{Record, Tuple};

/// Everything that defines one run of a replay worker.
pub(super) struct ReplayRun {
    pub topic: String,
    /// The name of the replay's folder, below the topic's ledger.
    pub name: String,
    /// The URL under which the replay keeps its ledger.
    pub home: String,
    pub plan: ReplayPlan,
    pub supply: RecordSupply,
    pub original: OriginalRun,
    /// Whether the replay rebuilds a lost file, whose messages are known to have passed every dedup.
    pub is_repair: bool,
    /// Set if the replay's rows must replace the rows that its records wrote before.
    pub rewrite: Option<Rewrite>,
}

impl ReplayRun {
    /// Runs the worker until the plan is done, resuming where an earlier run stopped. Returns the
    /// totals of the replay's ledger.
    pub async fn run(self, admin: AdminContext) -> Result<TopicTally> {
        let replayed_spout = admin.spout(&self.topic)?;
        let layout = admin.layout(&self.topic).replay(&self.name);
        let AdminContext {
            mut topology,
            options,
            mut context,
            scheduler,
            connections,
            open,
            progress,
            ..
        } = admin;
        let store = open(&self.home)?;
        let original = Arc::new(self.original);
        let is_dry_run = self.rewrite.as_ref().is_some_and(|rewrite| rewrite.is_dry_run);
        let routing = ReplayRouting::new(
            &topology,
            &self.plan,
            original.clone(),
            self.is_repair,
            self.rewrite,
        )?;
        let tally = TopicTally::new(&topology, &self.topic, TimeRange::default());
        prepare(&mut topology, &routing);
        context.replay_hooks = Some(Arc::new(routing));

        // The replay's own offsets and changelog, in place of those in Kafka.
        let storage =
            Arc::new(Storage::new(store.clone(), format!("{}/progress", layout.ledger())));
        let mut supply = Some(self.supply);
        let read_ahead = MemoryBudget::new(options.memory_quarter() / 4);

        // A key log is where dedup stores the keys that it has seen. Dead letters go into the live
        // sinks, so their dedup uses the live key logs. A range replay has key logs of its own.
        let keys = match &supply {
            _ if self.is_repair => ReplayKeys::Unused,
            Some(RecordSupply::DeadLetters(_)) => {
                let live = |live: &Connection| (live.source.clone(), live.changelog.clone());
                ReplayKeys::Live(connections.iter().map(live).collect())
            }
            _ => ReplayKeys::Private,
        };

        // Only the spout of the replayed topic gets records.
        let reconnect = |(spout, live): (usize, Connection)| {
            let supply =
                supply.take_if(|_| spout == replayed_spout).unwrap_or(RecordSupply::Nothing);
            let topic = self.topic.clone();
            let plan = self.plan.clone();
            let original = original.clone();
            let read_ahead = read_ahead.clone();
            let records = Arc::new(PlanReader {
                topic,
                plan,
                supply,
                original,
                live: live.source,
                read_ahead,
            });
            let source = ReplaySource {
                records,
                storage: storage.clone(),
                scheduler: scheduler.clone(),
                delivery_tasks: Default::default(),
            };
            Connection {
                source: Arc::new(source),
                changelog: storage.clone(),
                dead_letters: if is_dry_run {
                    erase_sink::<Rejection>(NullSink)
                } else {
                    live.dead_letters
                },
                repartition: live.repartition,
            }
        };
        let connections = connections.into_iter().enumerate().map(reconnect).collect();
        let replay =
            Some(ReplayJob { id: self.plan.id.clone(), name: self.name, home: self.home, keys });
        let options = WorkerOptions {
            until_end: true,
            reject_limit: None,
            priority: Vec::new(),
            replay,
            ..options
        };
        let two_phase = LakeConnector::new(&topology, open);
        let worker = Worker {
            topology,
            options,
            context,
            scheduler,
            connections,
            two_phase,
            progress,
            probe: None,
        };
        worker.run(std::future::pending()).await?;

        read_outcome(History::new(store, layout), tally, &self.plan).await
    }
}

/// Sums up a replay's ledger in `tally`. Fails if the ledger has not reached the end of the plan.
async fn read_outcome(
    mut history: History,
    mut tally: TopicTally,
    plan: &ReplayPlan,
) -> Result<TopicTally> {
    while let Some(history_entry) = history.next().await? {
        tally.add(&history_entry, &mut AuditReport::default());
    }
    if !plan.is_done(history.state()) {
        return Err(Error::fatal("the replay has not finished; run it again"));
    }
    tally.partitions.retain(|partition, _| plan.offsets.contains_key(partition));
    // The ledger lists the offsets that the plan leaves out as having no message.
    for counts in tally.partitions.values_mut() {
        counts.no_message = 0;
    }
    Ok(tally)
}

/// Adapts the topology to a replay. Sinks that get no records are replaced, so that they are never
/// opened and their servers may be down.
fn prepare(topology: &mut Topology, routing: &ReplayRouting) {
    for (_, spout) in &mut topology.spouts {
        spout.start = Start::At(LogPoint::Earliest);
        spout.on_gap = OnGap::Stop;
    }
    // A replay sees only some offsets, so it cannot tell whether a time folder is complete.
    for node in &mut topology.nodes {
        if let Some(spec) = node.file_spec_mut() {
            spec.completeness = None;
        }
    }
    for (id, node) in topology.nodes.iter_mut().enumerate() {
        if routing.reaches(id) {
            continue;
        }
        node.tick = None;
        if let NodeKind::Sink(sink) | NodeKind::Async(sink) = &mut node.kind {
            *sink = erase_sink::<()>(NullSink);
        }
    }
}

/// Turns off ticks, so that a replay into the live sinks writes only what its records cause. Manual
/// bolts keep their ticks, since they may need them to release the tuples that they hold.
///
/// [`ReplayRun::run`] does not call this. `rounds` and `lost_file` call it beforehand, and a range
/// replay keeps its ticks.
pub(super) fn stop_ticks(topology: &mut Topology) {
    for node in &mut topology.nodes {
        if !matches!(node.kind, NodeKind::Manual(_)) {
            node.tick = None;
        }
    }
}

/// A sink that acks and discards every tuple.
struct NullSink;

impl<T: Record> Sink<T> for NullSink {
    async fn write(&self, _: Tuple<'_, T>) -> Result<()> {
        Ok(())
    }
}
