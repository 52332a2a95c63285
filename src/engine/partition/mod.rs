//! A lane is one partition for as long as this worker holds it: its roots in flight, their trees,
//! its state and its copies of the bolts. A partition that is assigned again gets a new lane,
//! which nothing of the old one can reach.

mod anchors;
mod claims;
mod dedup;
mod expansion;
mod failure;
mod flow;
mod link;
mod order;
mod repartition;
mod settle;
mod stateful;
mod timers;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use link::{PartitionEvent, PartitionHandle, PartitionTaskId, RunnerReport};
pub(crate) use settle::SettledRecords;
pub(crate) use stateful::LoadedState;
pub(crate) use timers::next_tick;

use self::anchors::AnchorLinks;
use self::claims::Claimer;
use self::expansion::Expansion;
use self::order::SinkOrder;
use self::settle::ChangelogWriter;
use self::stateful::Holder;
use self::timers::Timers;
use super::Engine;
use super::key_logs::PartitionSessions;
use super::observe::meters::SharedMeter;
use super::runners::executor::ExecutorContext;
use super::runners::manual::ManualBoltRunner;
use crate::api::TaskIdentity;
use crate::base::Error;
use crate::dedup::time::PartitionTime;
use crate::state::changelog::PartitionLog;
use crate::topology::operator::Operator;
use crate::topology::stateful::StatefulOperator;
use crate::topology::{NodeKind, SpoutId, StatefulLogic};
use crate::tracking::{KeyMark, NodeId, Position, Roots, Trees};
use crate::tuple::lineage::Lineage;
use crate::tuple::memory::FeedControl;

/// What stands for a node in one lane.
enum BoltInstance {
    /// A spout, a sink, a bolt that runs elsewhere, or a node that this lane does not reach.
    None,
    /// A basic bolt, or the encoder of a file sink or a repartition.
    Basic(Box<dyn Operator>),
    Stateful(Box<dyn StatefulOperator>),
    Dedup(Box<Claimer>),
    Manual(Box<ManualBoltRunner>),
}

/// A partition at a committed position.
#[derive(Clone)]
pub(crate) struct PartitionStart {
    pub spout: SpoutId,
    pub topic_id: Arc<str>,
    pub log: PartitionLog,
    pub position: Position,
    /// The offset that was found committed. `position` differs if the state there was broken.
    pub committed_offset: i64,
    /// The offset of the next message that the partition will get.
    pub end: i64,
}

pub(crate) struct PartitionTask {
    link: PartitionHandle,
    spout: SpoutId,
    topic_id: Arc<str>,
    /// By component and offset, why a record is rejected unseen.
    condemned: BTreeMap<(NodeId, i64), Error>,
    /// By node, as the next two are.
    instances: Vec<BoltInstance>,
    /// Whether it takes this lane's topic.
    takes: Vec<bool>,
    /// Where its shuffle goes on.
    shuffled: Vec<usize>,
    tombstone_sinks: Vec<NodeId>,
    /// That of the spout's messages.
    lineage: Option<Arc<Lineage>>,
    roots: Roots,
    /// By stage.
    trees: Vec<Trees>,
    /// The holder at index `n` starts stage `n + 1`.
    holders: Vec<Holder>,
    ties: AnchorLinks,
    sink_order: SinkOrder,
    expansion: Expansion,
    rhythm: Timers,
    writer: ChangelogWriter,
    meter: SharedMeter,
    /// Every root below this one is settled.
    settled: u64,
    /// Where the partition ended when the lane began.
    end_at_start: i64,
    /// Set if its records reach a dedup.
    time: Option<PartitionTime>,
    /// What its checkpoints name its sessions in the key logs by.
    key_mark: Option<KeyMark>,
    /// Set once too many records were rejected, or its state is lost. Nothing more is committed.
    is_halted: bool,
    rejects_so_far: u64,

    position: Position,
}

impl PartitionTask {
    pub fn new(
        engine: &Arc<Engine>,
        link: PartitionHandle,
        PartitionStart { spout, topic_id, log, mut position, end, .. }: PartitionStart,
        LoadedState { holders, chain_bytes, .. }: LoadedState,
        mut sessions: PartitionSessions,
    ) -> Self {
        let topology = &engine.topology;
        let checkpoint = &mut position.checkpoint;
        checkpoint.keys.take_if(|_| topology.dedups_of(spout).next().is_none());
        checkpoint.time_ms.take_if(|_| !topology.feeds_dedup(spout));
        let time = PartitionTime::resuming_at(
            checkpoint.time_ms.unwrap_or(0),
            engine.options.tuning.time_sample,
        );
        let reaches = |id| topology.is_downstream(id, topology.spouts[spout].0);
        // Behind a repartition, each tuple has a topic of its own.
        let is_repartition = topology.repartition_into(spout).is_some();
        let nodes = topology.nodes.iter().enumerate();
        let takes: Vec<bool> = nodes
            .map(|(id, n)| reaches(id) && (is_repartition || n.takes_topic(&log.topic)))
            .collect();
        let asks = |&id: &NodeId| engine.sink(id).is_some_and(|sink| sink.options().tombstones);
        let instance = |id: NodeId| match takes[id] && topology.nodes[id].grouping.is_none() {
            true => BoltInstance::new(engine, id, &link, &log, position, &mut sessions),
            false => BoltInstance::None,
        };
        Self {
            instances: (0..takes.len()).map(instance).collect(),
            tombstone_sinks: (0..takes.len()).filter(|&id| takes[id]).filter(asks).collect(),
            shuffled: vec![link.id as usize; takes.len()],
            sink_order: SinkOrder::new(engine, spout, &takes),
            expansion: Expansion::default(),
            takes,
            link,
            spout,
            lineage: topology.can_reorder().then(Arc::default),
            roots: Roots::default(),
            trees: (0..=holders.len()).map(|_| Trees::default()).collect(),
            holders,
            ties: AnchorLinks::default(),
            rhythm: Timers::new(engine, spout, position),
            meter: engine.live.partition(&log.topic, log.partition),
            writer: ChangelogWriter::new(log, topology.has_changelog(spout).then_some(chain_bytes)),
            time: topology.feeds_dedup(spout).then_some(time),
            key_mark: sessions.mark,
            end_at_start: end,
            settled: 0,
            is_halted: false,
            rejects_so_far: 0,
            topic_id,
            condemned: BTreeMap::new(),
            position,
        }
    }

    pub fn quarantine(&mut self, node: NodeId, offset: i64, error: Error) {
        self.condemned.insert((node, offset), error);
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Moves the lane to its executor, to read through `gate` up to `until`. Gives the way to it.
    pub fn open(mut self, gate: Arc<FeedControl>, until: i64) -> PartitionHandle {
        self.expansion.gate = Some(gate.clone());
        self.rhythm.read_through(gate, until);
        let link = self.link.clone();
        link.open(self);
        link
    }

    pub fn id(&self) -> PartitionTaskId {
        self.link.id
    }

    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    /// Opens its bolts.
    pub fn start(&mut self, workshop: &mut ExecutorContext) {
        for (node, instance) in self.instances.iter_mut().enumerate() {
            match instance {
                BoltInstance::None => {}
                BoltInstance::Basic(bolt) => workshop.engine.open(node, bolt.lifecycle()),
                BoltInstance::Stateful(bolt) => workshop.engine.open(node, bolt.lifecycle()),
                BoltInstance::Dedup(claimer) => claimer.open(&self.link),
                BoltInstance::Manual(desk) => desk.open(),
            }
        }
        let written = self.position.checkpoint.write_timestamp / 1000;
        if written > 0 {
            self.meter.lock().reached = written;
        }
        self.keep_rhythm(workshop);
        self.update_meter();
    }

    pub fn close(mut self: Box<Self>, engine: &Engine) {
        for (node, instance) in self.instances.iter_mut().enumerate() {
            match instance {
                BoltInstance::None | BoltInstance::Dedup(_) => {}
                BoltInstance::Basic(bolt) => engine.fail_at(node, bolt.lifecycle().close()),
                BoltInstance::Stateful(bolt) => engine.fail_at(node, bolt.lifecycle().close()),
                BoltInstance::Manual(desk) => desk.close(),
            }
        }
    }

    /// One step: takes the news, and goes as far as it allows.
    pub fn handle(&mut self, news: PartitionEvent, workshop: &mut ExecutorContext) {
        if self.is_halted {
            return;
        }
        match news {
            PartitionEvent::Block(block) => self.admit(block, workshop),
            PartitionEvent::Report(report) => self.take_report(report, workshop),
            PartitionEvent::Replay { stage, root, attempt } => {
                self.replay(stage, root, attempt, workshop)
            }
            PartitionEvent::Resume { node, task, batch, outages } => {
                self.resume((node, task), batch, outages, workshop);
            }
            PartitionEvent::Wake { stage } => self.holders[stage - 1].parked = false,
            PartitionEvent::Durable(chain, sent) => {
                self.finish_write(chain, sent, &workshop.engine)
            }
            PartitionEvent::Keys { node, log, notice } => self.take_notice(node, log, notice),
            PartitionEvent::Tied(anchor) => self.anchor(&anchor),
            PartitionEvent::Joint(joint) => self.lead(joint, workshop),
            PartitionEvent::Untied { anchor, via, fate } => self.untie(anchor, via, fate, workshop),
            PartitionEvent::Bell => self.desks().for_each(ManualBoltRunner::attend),
            PartitionEvent::Alarm(time) => self.wake_up(time, workshop),
            PartitionEvent::Drain => self.rhythm.drain(),
            PartitionEvent::End => self.rhythm.end(self.trees[0].end() > 0),
            PartitionEvent::EndsAt(end) => self.rhythm.end_at(end, self.trees[0].end() > 0),
            PartitionEvent::Onward => {}
        }
        self.resume_postponed(workshop);
        let mut may_go_on = true;
        while std::mem::take(&mut may_go_on) && !self.is_halted {
            (0..self.holders.len()).for_each(|index| self.act(index, workshop));
            for index in 0..self.holders.len() {
                may_go_on |= self.advance_dedup(index, workshop);
            }
        }
        self.release_followers(&workshop.engine);
        self.settle_or_write(&workshop.engine);
        self.keep_rhythm(workshop);
        self.release_in_order(workshop);
        self.await_room();
        self.update_meter();
    }

    fn update_meter(&self) {
        self.rhythm.note_settled(self.position.offset);
        if self.is_loading() {
            return;
        }
        let mut meter = self.meter.lock();
        meter.position = Some(self.position.offset);
        meter.admitted = Some(self.rhythm.admitted_to());
        meter.oldest = self.roots.first_from(self.settled).map(|m| m.write_timestamp() / 1000);
        meter.reached = meter.reached.max(self.position.checkpoint.write_timestamp / 1000);
        meter.end = meter.end.max(Some(self.rhythm.admitted_to()));
        meter.gate = self.rhythm.gate();
    }

    fn desks(&mut self) -> impl Iterator<Item = &mut ManualBoltRunner> {
        self.instances.iter_mut().filter_map(|instance| match instance {
            BoltInstance::Manual(desk) => Some(&mut **desk),
            _ => None,
        })
    }
}

impl BoltInstance {
    fn new(
        engine: &Arc<Engine>,
        node: NodeId,
        link: &PartitionHandle,
        log: &PartitionLog,
        position: Position,
        sessions: &mut PartitionSessions,
    ) -> Self {
        let partition = Some((log.topic.clone(), log.partition));
        let seeks = position.checkpoint.seeks;
        let context = engine.context.for_task(TaskIdentity {
            partition,
            seeks,
            ..engine.topology.task_identity(node)
        });
        match &engine.topology.nodes[node].kind {
            NodeKind::Bolt(bolt) | NodeKind::Repartition(bolt) => Self::Basic(bolt(context)),
            NodeKind::TwoPhaseSink(sink) => Self::Basic((sink.encoder)(context)),
            NodeKind::Stateful(bolt) => match &bolt.logic {
                StatefulLogic::Bolt { operator, .. } => Self::Stateful(operator(context)),
                StatefulLogic::Dedup(spec) => {
                    let openings = sessions.by_dedup.remove(&node).unwrap_or_default();
                    Self::Dedup(Box::new(Claimer::new(node, spec, context, openings)))
                }
            },
            NodeKind::Manual(bolt) => {
                let link = link.clone();
                Self::Manual(Box::new(ManualBoltRunner::new(engine, bolt, context, move || {
                    link.send(PartitionEvent::Bell)
                })))
            }
            NodeKind::Spout | NodeKind::Sink(_) | NodeKind::Async(_) => Self::None,
        }
    }
}
