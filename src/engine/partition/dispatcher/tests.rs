//! Runs a dispatcher on a spout, a basic bolt and a sink. The test plays the part of the sink's runner.

use std::time::Duration;

use super::*;
use crate::api::Sink;
use crate::base::Result;
use crate::base::scheduler::{Mailbox, mailbox};
use crate::engine::partition::fixtures::{FakeWorker, try_receive};
use crate::engine::runners::executor::RunnerSenders;
use crate::testing::topologies::topology;
use crate::tracking::fixtures::block;
use crate::tuple::{Message, Tuple};

const BOLT: NodeId = 1;
const SINK: NodeId = 2;
const DEAD_LETTERS: NodeId = 3;

struct UncalledSink;

impl Sink<i64> for UncalledSink {
    async fn write(&self, _: Tuple<'_, i64>) -> Result<()> {
        unreachable!("the tests have no sink runner")
    }
}

/// A dispatcher with all that it borrows.
struct DispatcherFixture {
    worker: FakeWorker,
    dispatcher: Dispatcher,
    bolts: PartitionBolts,
    tracker: TupleTracker,
    failures: FailurePolicy,
    anchor_links: AnchorLinks,
    timers: Timers,
    executor: ExecutorServices,
    sink: Mailbox<Delivery>,
    dead_letters: Mailbox<Delivery>,
}

impl DispatcherFixture {
    /// The bolt emits each message's offset, but rejects offset 13.
    fn new() -> Self {
        let worker = FakeWorker::new(topology(|messages| {
            let offset = |message: &Message| match message.offset() {
                13 => Err(Error::reject("unlucky")),
                offset => Ok(offset),
            };
            messages.try_map("offset", offset).sink("sink", UncalledSink);
        }));
        let topology = &worker.topology;
        let NodeKind::Bolt(factory) = &topology.nodes[BOLT].kind else { unreachable!() };
        let bolt = factory(worker.context.for_task(topology.task_identity(BOLT)));
        let bolts = vec![PartitionBolt::None, PartitionBolt::Basic(bolt), PartitionBolt::None];

        let (to_sink, sink) = mailbox();
        let (to_dead_letters, dead_letters) = mailbox();
        let sinks = [(SINK, to_sink), (DEAD_LETTERS, to_dead_letters)].into();
        let runners = RunnerSenders { sinks, ..RunnerSenders::default() };
        let handle = worker.handle.clone();
        Self {
            dispatcher: Dispatcher::new(handle, topology, 0, "in", DEAD_LETTERS, usize::MAX),
            bolts: PartitionBolts::new(bolts),
            tracker: TupleTracker::new(1),
            failures: worker.failure_policy(None),
            anchor_links: AnchorLinks::default(),
            timers: Timers::new(topology, 0, Duration::MAX, Duration::ZERO),
            executor: ExecutorServices::new(runners, ["kafka", "offset", "sink", "dead letters"]),
            sink,
            dead_letters,
            worker,
        }
    }

    fn run(&mut self, step: impl FnOnce(&mut Dispatcher, &mut DispatchContext<'_>)) {
        let mut cx = DispatchContext {
            bolts: &mut self.bolts,
            tracker: &mut self.tracker,
            failures: &mut self.failures,
            anchor_links: &mut self.anchor_links,
            timers: &mut self.timers,
            worker: self.worker.view(),
            executor: &mut self.executor,
        };
        step(&mut self.dispatcher, &mut cx);
        self.dispatcher.finish_event(&mut cx);
    }

    fn admit(&mut self, offsets: Range<i64>) {
        let block = self.tracker.admit(block(offsets));
        self.run(|dispatcher, cx| dispatcher.dispatch_block(&block, cx));
    }

    fn ack(&mut self, node: NodeId, batch: Batch) {
        let report = RunnerReport::new(node, batch, BatchOutcome::default());
        self.run(|dispatcher, cx| dispatcher.handle_report(report, cx));
    }
}

fn records(batch: &Batch) -> Vec<i64> {
    batch.items.iter().map(|item| batch.records::<Vec<i64>>()[item.record as usize]).collect()
}

#[test]
fn a_block_runs_through_the_bolt_and_seals_when_the_sink_acks() {
    let mut fixture = DispatcherFixture::new();
    fixture.admit(0..3);
    let delivered = try_receive(&mut fixture.sink).unwrap().batch;
    assert_eq!(records(&delivered), [0, 1, 2]);
    assert_eq!(fixture.tracker.seal(), 0);

    fixture.ack(SINK, delivered);
    assert_eq!(fixture.tracker.seal(), 3);
}

#[test]
fn a_rejected_root_seals_only_when_its_dead_letter_is_acked() {
    let mut fixture = DispatcherFixture::new();
    fixture.admit(12..15);
    let delivered = try_receive(&mut fixture.sink).unwrap().batch;
    assert_eq!(records(&delivered), [12, 14]);
    fixture.ack(SINK, delivered);
    assert_eq!(fixture.tracker.seal(), 1);

    let dead_letter = try_receive(&mut fixture.dead_letters).unwrap().batch;
    fixture.ack(DEAD_LETTERS, dead_letter);
    assert_eq!(fixture.tracker.seal(), 3);
}

#[test]
fn only_the_failed_root_is_replayed() {
    let mut fixture = DispatcherFixture::new();
    fixture.admit(0..2);
    let mut delivered = try_receive(&mut fixture.sink).unwrap().batch;
    let failed = vec![(delivered.items.remove(0), Error::retry("try again"))];
    let report = RunnerReport::new(SINK, delivered, BatchOutcome { failed, ..Default::default() });
    fixture.run(|dispatcher, cx| dispatcher.handle_report(report, cx));
    assert_eq!(fixture.tracker.seal(), 0);

    fixture.run(|dispatcher, cx| dispatcher.replay(0, 0, 1, cx));
    let replayed = try_receive(&mut fixture.sink).unwrap().batch;
    assert_eq!(records(&replayed), [0]);
    fixture.ack(SINK, replayed);
    assert_eq!(fixture.tracker.seal(), 2);
}
