//! Runs one plan to its end.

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
use crate::lake::ledger::History;
use crate::ops::audit::{AuditReport, TopicTally};
use crate::ops::{AdminContext, TimeRange};
use crate::spi::source::{Connection, LogPoint, OnGap, Start};
use crate::spi::{Rejection, erase_sink};
use crate::topology::{NodeKind, Topology};
use crate::tuple::memory::MemoryBudget;
use crate::tuple::{Record, Tuple};

pub(super) struct ReplayRun {
    pub topic: String,
    pub name: String,
    /// The URL of its ledger.
    pub home: String,
    pub plan: ReplayPlan,
    pub supply: RecordSupply,
    pub original: OriginalRun,
    pub bypasses_dedup: bool,
    pub rewrite: Option<Rewrite>,
}

impl ReplayRun {
    /// Gives what its ledger then holds. It goes on from wherever an earlier run has come to.
    pub async fn run(self, admin: AdminContext) -> Result<TopicTally> {
        let reader = admin.spout(&self.topic)?;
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
        let route = ReplayRouting::new(
            &topology,
            &self.plan,
            original.clone(),
            self.bypasses_dedup,
            self.rewrite,
        )?;
        prepare(&mut topology, &route);
        context.replay_hooks = Some(Arc::new(route));

        let storage =
            Arc::new(Storage::new(store.clone(), format!("{}/progress", layout.ledger())));
        let mut supply = Some(self.supply);
        let read_ahead = MemoryBudget::new(options.memory_quarter() / 4);
        let keys = match &supply {
            _ if self.bypasses_dedup => ReplayKeys::Unused,
            Some(RecordSupply::Letters(_)) => {
                let live = |live: &Connection| (live.source.clone(), live.changelog.clone());
                ReplayKeys::Live(connections.iter().map(live).collect())
            }
            _ => ReplayKeys::Private,
        };
        let reconnect = |(spout, live): (usize, Connection)| {
            let supply = supply.take_if(|_| spout == reader).unwrap_or(RecordSupply::Nothing);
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
                pumps: Default::default(),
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
        let worker = Worker {
            topology,
            options,
            context,
            scheduler,
            connections,
            open_store: open,
            progress,
            probe: None,
        };
        worker.run(std::future::pending()).await?;

        let mut history = History::new(store, layout);
        let mut tally = TopicTally::new(&self.topic, TimeRange::default());
        while let Some(page) = history.next().await? {
            tally.add(&page, &mut AuditReport::default());
        }
        // Those are the offsets between the plan's.
        tally.partitions.retain(|partition, _| self.plan.offsets.contains_key(partition));
        tally.partitions.values_mut().for_each(|partition| partition.no_message = 0);
        match self.plan.is_done(history.standing()) {
            true => Ok(tally),
            false => Err(Error::fatal("the replay has not come to its end; run it again")),
        }
    }
}

/// Sinks that get nothing are not even opened, so their servers may be down.
fn prepare(topology: &mut Topology, route: &ReplayRouting) {
    for (_, spout) in &mut topology.spouts {
        spout.start = Start::At(LogPoint::Earliest);
        spout.on_gap = OnGap::Stop;
    }
    // A range of offsets says nothing of whether a folder is complete.
    for node in &mut topology.nodes {
        if let Some(spec) = node.file_spec_mut() {
            spec.completeness = None;
        }
    }
    for (_, node) in topology.nodes.iter_mut().enumerate().filter(|(id, _)| !route.reaches(*id)) {
        node.tick = None;
        if let NodeKind::Sink(sink) | NodeKind::Async(sink) = &mut node.kind {
            *sink = erase_sink::<()>(NullSink);
        }
    }
}

/// A replay into the live sinks adds nothing that its records do not cause.
pub(super) fn stop_ticks(topology: &mut Topology) {
    let nodes = topology.nodes.iter_mut().filter(|node| !matches!(node.kind, NodeKind::Manual(_)));
    nodes.for_each(|node| node.tick = None);
}

struct NullSink;

impl<T: Record> Sink<T> for NullSink {
    async fn write(&self, _: Tuple<'_, T>) -> Result<()> {
        Ok(())
    }
}
