//! One copy of a manual bolt and the tuples that it keeps: their anchors, verdicts and timeouts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::api::{Context, Flush};
use crate::base::scheduler::{Outage, backoff};
use crate::base::{Error, ErrorKind, Result, call_tracker};
use crate::engine::Engine;
use crate::engine::anchor_link::{AnchorLink, MultiAnchoredTuple};
use crate::engine::partition::{PartitionEvent, PartitionHandle, PartitionTaskId, RunnerReport};
use crate::topology::ManualNode;
use crate::topology::manual::{FailedCall, ManualBoltCall, ManualOperator, ManualOutcome};
use crate::topology::operator::BatchOutcome;
use crate::tuple::batch::{Batch, Item};
use crate::tuple::batch_call::{AckNotifier, AckOutcome, Anchoring, BatchCall, TupleId};
use crate::tuple::emitted::OutputRecords;
use crate::tuple::lineage::{Lineage, LineageStep, Parents};

static CALLS_SO_FAR: AtomicU64 = AtomicU64::new(0);

pub(crate) struct ManualBoltRunner {
    engine: Arc<Engine>,
    step: LineageStep,
    joins: bool,
    bolt: Box<dyn ManualOperator>,
    bell: Arc<AckNotifier>,
    calls: BTreeMap<u64, Kept>,
    /// For each call, a time that is no later than its next timeout.
    deadlines: BTreeSet<(Duration, u64)>,
    next_tick: Option<Duration>,
    /// When to repeat the flushes that met an outage, and the last of each partition.
    reflush: Option<(Duration, Vec<Flush>)>,
    outage: Outage,
    outages: u32,
    emitted_so_far: u64,
    /// Once it has stopped the worker, no ack of it may let a commit pass.
    is_broken: bool,
}

/// A call with tuples that are not reported yet.
struct Kept {
    lane: PartitionHandle,
    call: Arc<BatchCall>,
    began: Duration,
    due: Duration,
    tuples: Vec<Standing>,
    open: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Kept,
    Anchor,
    Reported,
}

/// By call, the acks and the rest that its lane has to hear.
type Reports = BTreeMap<u64, (Vec<Item>, BatchOutcome)>;

impl ManualBoltRunner {
    /// `wake` is called, on any thread, when it is time to [`attend`](Self::attend).
    pub fn new(
        engine: &Arc<Engine>,
        node: &ManualNode,
        context: Context,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            engine: engine.clone(),
            outage: Outage::new(format!("`{}`", context.component())),
            step: context.step(0),
            joins: node.joins,
            bolt: (node.operator)(context),
            bell: AckNotifier::new(wake),
            calls: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            next_tick: None,
            reflush: None,
            outages: 0,
            emitted_so_far: 0,
            is_broken: false,
        }
    }

    pub fn open(&mut self) {
        self.engine.open(self.step.node, self.bolt.lifecycle());
        self.plan_tick();
    }

    pub fn close(&mut self) {
        self.engine.fail_at(self.step.node, self.bolt.lifecycle().close());
    }

    pub fn take(&mut self, lane: PartitionHandle, batch: Batch) {
        let id = CALLS_SO_FAR.fetch_add(1, Relaxed) + 1;
        let open = batch.items.len();
        let bell = Some((id, self.bell.clone()));
        let call = BatchCall::new(batch, self.engine.scheduler.clock(), lane.closed.clone(), bell);
        let round = self.cue(ManualBoltCall::Tuples(call.clone()), Some(lane.id));
        // The time that the bolt spent on the others is not held against any one.
        let began = self.engine.scheduler.now();
        let due = began.saturating_add(self.engine.options.message_timeout);
        let tuples = vec![Standing::Kept; open];
        self.calls.insert(id, Kept { lane, call, began, due, tuples, open });
        self.deadlines.insert((due, id));
        self.wait_out(&round);
        self.conclude(round, id);
    }

    pub fn flush(&mut self, flush: Flush) {
        let round = self.cue(ManualBoltCall::Flush(flush.clone()), None);
        if let Some(again) = self.wait_out(&round) {
            let (_, flushes) = self.reflush.get_or_insert((again, Vec::new()));
            flushes.retain(|own| (&own.topic, own.partition) != (&flush.topic, flush.partition));
            flushes.push(flush);
        } else {
            self.end_outage();
        }
        self.conclude(round, 0);
    }

    fn cue(&mut self, cue: ManualBoltCall, lane: Option<PartitionTaskId>) -> ManualOutcome {
        let _working = self.engine.live.work(self.step.node);
        call_tracker::in_component(self.step.node, lane, || self.bolt.handle(cue, &self.bell))
    }

    /// If the round met an outage, holds every timeout until the next try, and gives its time.
    fn wait_out(&mut self, round: &ManualOutcome) -> Option<Duration> {
        let fault = round.failures.iter().find(|fault| fault.error.is_unavailable())?;
        if fault.input.is_none() {
            self.outage.note(&fault.error);
            self.outages = self.outages.saturating_add(1);
        }
        let again = self.engine.scheduler.now() + backoff(self.outages);
        self.calls.values_mut().for_each(|kept| kept.began = again);
        Some(again)
    }

    fn end_outage(&mut self) {
        self.outages = 0;
        self.outage.end();
    }

    /// When [`attend`](Self::attend) has something to do, even if the bell does not ring.
    pub fn due(&self) -> Option<Duration> {
        let timeout = self.deadlines.first();
        let reflush = self.reflush.as_ref();
        [timeout.map(|d| d.0), reflush.map(|r| r.0), self.next_tick].into_iter().flatten().min()
    }

    /// Ticks, passes on verdicts, and fails what is overdue.
    pub fn attend(&mut self) {
        let now = self.engine.scheduler.now();
        let mut round = ManualOutcome::default();
        if self.next_tick.is_some_and(|due| due <= now) {
            round = self.cue(ManualBoltCall::Tick, None);
            self.plan_tick();
            if self.wait_out(&round).is_none() && self.reflush.is_none() {
                self.end_outage();
            }
        }
        self.conclude(round, 0);
        let due = self.reflush.take_if(|(due, _)| *due <= now);
        due.into_iter().flat_map(|(_, flushes)| flushes).for_each(|flush| self.flush(flush));
        let mut reports = Reports::new();
        while let Some(&(_, call)) = self.deadlines.first().filter(|(due, _)| *due <= now) {
            self.deadlines.pop_first();
            self.expire(call, now, &mut reports);
        }
        self.send(reports);
    }

    fn plan_tick(&mut self) {
        let period = self.engine.topology.nodes[self.step.node].tick;
        self.next_tick =
            period.map(|period| crate::engine::partition::next_tick(&self.engine, period).1);
    }

    fn expire(&mut self, call: u64, now: Duration, reports: &mut Reports) {
        let Some(kept) = self.calls.get_mut(&call) else { return };
        let timeout = self.engine.options.message_timeout;
        let mut overdue = Vec::new();
        kept.due = Duration::MAX;
        for index in (0..kept.tuples.len()).filter(|&i| kept.tuples[i] != Standing::Reported) {
            match kept.call.deadline(index, kept.began, timeout) {
                deadline if deadline <= now => overdue.push(index),
                deadline => kept.due = kept.due.min(deadline),
            }
        }
        self.deadlines.insert((kept.due, call));
        kept.call.expired.lock().extend(&overdue);
        if !overdue.is_empty() {
            self.engine.context.warn(format!(
                "`{}` has kept tuples past the message timeout. Each holds memory, and may pause its \
                 partition, until the bolt drops it; `is_live` tells which they are",
                self.engine.name(self.step.node)
            ));
        }
        for index in overdue {
            self.judge(TupleId { call, index }, Err(self.engine.overdue(self.step.node)), reports);
        }
    }

    /// Emits come first, so that their trees are still open when they arrive.
    fn conclude(&mut self, round: ManualOutcome, call: u64) {
        let mut reports = Reports::new();
        for column in round.outputs {
            if let Err(error) = self.emit(column, &round.anchoring, &mut reports) {
                self.stop_worker(error);
            }
        }
        let rung = self.bell.take();
        for fault in round.failures {
            self.blame(fault, call, &rung, &mut reports);
        }
        for ticket in rung {
            let result = match self.verdict(ticket) {
                Some(AckOutcome::Acked) => Ok(()),
                Some(AckOutcome::Failed(error)) => Err(error),
                Some(AckOutcome::Dropped) => Err(Error::retry("it was dropped with no ack")),
                None => continue,
            };
            self.judge(ticket, result, &mut reports);
        }
        self.send(reports);
    }

    fn stop_worker(&mut self, error: Error) {
        self.is_broken = true;
        self.engine.fail_at(self.step.node, Err(error));
    }

    fn verdict(&self, ticket: TupleId) -> Option<AckOutcome> {
        self.calls.get(&ticket.call)?.call.outcome(ticket.index)
    }

    fn blame(&mut self, fault: FailedCall, call: u64, rung: &[TupleId], reports: &mut Reports) {
        let FailedCall { mut error, input, notifications: rings, panicked } = fault;
        match input.map(|index| TupleId { call, index }) {
            None if error.kind() == ErrorKind::Fatal => return self.stop_worker(error),
            None if error.is_unavailable() => {}
            None => {
                self.engine.context.warn(format!("`{}`: {error}", self.engine.name(self.step.node)))
            }
            Some(ticket) => {
                if !matches!(self.verdict(ticket), Some(AckOutcome::Failed(_))) {
                    self.judge(ticket, Err(error.clone()), reports);
                }
                if panicked {
                    error = Error::unavailable("it panicked on another tuple, and is built anew");
                }
            }
        }
        for &ticket in &rung[rings] {
            if matches!(self.verdict(ticket), Some(AckOutcome::Dropped)) {
                self.judge(ticket, Err(error.clone()), reports);
            }
        }
    }

    /// Only the first verdict on a tuple counts.
    fn judge(&mut self, ticket: TupleId, result: Result<()>, reports: &mut Reports) {
        let Some(kept) = self.calls.get_mut(&ticket.call) else { return };
        let before = std::mem::replace(&mut kept.tuples[ticket.index], Standing::Reported);
        if before == Standing::Reported {
            return;
        }
        kept.open -= 1;
        let (acked, outcome) = reports.entry(ticket.call).or_default();
        let item = kept.call.batch.items[ticket.index];
        match result {
            Err(error) => outcome.failed.push((item, error)),
            Ok(()) => {
                acked.push(item);
                outcome.dropped.extend((before == Standing::Kept).then_some(item));
            }
        }
    }

    fn emit(
        &mut self,
        column: OutputRecords,
        anchoring: &Anchoring,
        reports: &mut Reports,
    ) -> Result<()> {
        let OutputRecords { port, records, sources, targets } = column;
        let step = LineageStep { output: port.name, ..self.step };
        let first = self.emitted_so_far;
        self.emitted_so_far += sources.len() as u64;
        let (mut parents, mut by_call) =
            (vec![0; sources.len()], BTreeMap::<u64, Vec<Item>>::new());
        let mut next = 0;
        for run in sources.chunk_by(|a, b| a == b) {
            let chosen = next..next + run.len() as u32;
            next = chosen.end;
            match self.roots_of(anchoring.of(run[0]), reports)?[..] {
                [] => {}
                [TupleId { call, index }] => {
                    let item = self.calls[&call].call.batch.items[index];
                    parents[chosen.start as usize..chosen.end as usize].fill(item.record);
                    by_call
                        .entry(call)
                        .or_default()
                        .extend(chosen.map(|record| Item { record, ..item }));
                }
                ref several => {
                    let ties = several.iter().map(|&ticket| self.tie(ticket)).collect();
                    let records = records.clone();
                    let targets = targets.clone();
                    MultiAnchoredTuple { port, step, records, chosen, first, targets, ties }.send();
                }
            }
        }
        let parents: Arc<[u32]> = parents.into();
        for (call, mut items) in by_call {
            items.sort_by_key(|item| item.root);
            let input = &self.calls[&call].call.batch;
            let lineage = Some(Arc::new(Lineage {
                parent: input.lineage.clone(),
                step: LineageStep { stage: input.stage, ..step },
                parents: Parents::Each(parents.clone()),
                first,
                targets: targets.clone(),
            }));
            let batch = Batch { records: records.clone(), lineage, ..input.select(items) };
            reports.entry(call).or_default().1.emitted.push((port, batch));
        }
        Ok(())
    }

    /// One anchor for each tree, earliest first. Those that have timed out or were revoked are
    /// on their way again, and are left out.
    fn roots_of(&mut self, anchors: &[TupleId], reports: &mut Reports) -> Result<Vec<TupleId>> {
        if anchors.is_empty() {
            return Err(Error::fatal("it emitted with no anchor; give `anchored` a tuple"));
        }
        let mut live = Vec::with_capacity(anchors.len());
        for &ticket in anchors {
            if let Some(kept) = self.calls.get_mut(&ticket.call).filter(|k| !k.lane.is_closed())
                && kept.tuples[ticket.index] != Standing::Reported
            {
                kept.tuples[ticket.index] = Standing::Anchor;
                live.push(ticket);
            }
        }
        let tree = |ticket: &TupleId| {
            let Kept { lane, call, .. } = &self.calls[&ticket.call];
            let Batch { block, stage, .. } = &call.batch;
            let item = call.batch.items[ticket.index];
            ((&*block.topic, block.partition, lane.id, block.root(item.root)), *stage, item.attempt)
        };
        let has_lapsed = live.len() < anchors.len();
        live.sort_by_key(tree);
        live.dedup_by_key(|ticket| tree(ticket));
        if !self.joins && live.windows(2).any(|pair| tree(&pair[0]).0 != tree(&pair[1]).0) {
            return Err(Error::fatal(
                "it anchored one output to several messages; take out its `ONE_ROOT`",
            ));
        }
        let is_replayed = |pair: &[TupleId]| tree(&pair[0]).1 == tree(&pair[1]).1;
        if !self.joins && (has_lapsed || live.windows(2).any(is_replayed)) {
            let why =
                "it made one output of tuples from two attempts; drop those that are not `is_live`";
            live.drain(..).for_each(|ticket| self.judge(ticket, Err(Error::retry(why)), reports));
        }
        Ok(live)
    }

    fn tie(&self, ticket: TupleId) -> AnchorLink {
        let Kept { lane, call, .. } = &self.calls[&ticket.call];
        let anchor = call.batch.select(vec![call.batch.items[ticket.index]]);
        AnchorLink::new(lane.clone(), anchor, self.step.node)
    }

    fn send(&mut self, reports: Reports) {
        for (id, (acked, outcome)) in reports {
            let Kept { lane, call, due, open, .. } = &self.calls[&id];
            if !self.is_broken {
                let report = RunnerReport::new(self.step.node, call.batch.select(acked), outcome);
                lane.send(PartitionEvent::Report(report));
            }
            if *open == 0 {
                self.deadlines.remove(&(*due, id));
                self.calls.remove(&id);
            }
        }
    }
}
