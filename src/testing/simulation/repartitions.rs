//! Simulation tests of repartitions. Under faults, both sides get overlapping assignments, and any
//! part of a write to the repartition topic may be lost or arrive long after it failed. The topic may
//! then hold a tuple twice, but the bolts behind the repartition must get it exactly once. Runs
//! without a ledger have only one worker at a time. Scripted tests cover `trace`, `replay`, `seek`
//! and `audit` across a repartition.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::job::{FaultInjector, PARTITIONS};
use super::*;
use crate::api::{Bolt, Emitter, SinkOptions};
use crate::formats::json::ParseJson;
use crate::ops::audit::FaultKind;
use crate::ops::replay::RangeRequest;
use crate::ops::seek::SeekTarget;
use crate::ops::trace::{RecordOutcome, trace};
use crate::ops::{replay, seek};
use crate::repartition::Repartition;
use crate::spi::source::LogPoint;
use crate::state::{State, StatefulBolt};

const SEEDS: u64 = 60;
/// The topic of the repartition.
const REPARTITION: &str = "test.repartition.repartition";

/// Returns the up to three numbers that a number becomes, some of them equal, or `None` if it is
/// rejected.
fn fan(number: u32) -> Option<Vec<u32>> {
    (!number.is_multiple_of(11))
        .then(|| Vec::from_iter((0..number % 4).map(|copy| number + copy / 2)))
}

/// Emits what [`fan`] returns for each number.
struct MakeCopies(FaultInjector);

impl Bolt<u32> for MakeCopies {
    type Out = u32;

    fn process(&mut self, number: Tuple<'_, u32>, out: &mut Emitter<u32>) -> Result<()> {
        fan(*number).ok_or_else(|| Error::reject("eleven"))?.into_iter().for_each(|n| out.emit(n));
        self.0.maybe_fail()
    }
}

/// A number, how often it has occurred, and the partition and offset of its source record.
type CountRow = (u32, u64, i32, i64);

/// Counts how often each number occurs.
struct NumberCounter(FaultInjector);

impl StatefulBolt<u32> for NumberCounter {
    type Key = u32;
    type Value = u64;
    type Out = CountRow;

    fn process(
        &mut self,
        number: Tuple<'_, u32>,
        counts: &mut State<u32, u64>,
        out: &mut Emitter<CountRow>,
    ) -> Result<()> {
        let count = *counts.update(*number, |count| *count += 1)?;
        out.emit((*number, count, number.partition(), number.message().offset()));
        self.0.maybe_fail()
    }
}

/// A sink that keeps every distinct row, so a wrong count shows beside the right one.
#[derive(Clone, Default)]
struct CountTable(Arc<Mutex<BTreeSet<CountRow>>>);

impl Sink<CountRow> for CountTable {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().own_deadlines()
    }

    async fn write(&self, count: Tuple<'_, CountRow>) -> Result<()> {
        self.0.lock().insert(*count);
        Ok(())
    }
}

fn by_number() -> Repartition<u32> {
    Repartition::by(|number: &u32| number).partitions(3)
}

fn wire(injector: &FaultInjector, table: &CountTable, has_files: bool) -> Topology {
    let before = injector.clone();
    let behind = injector.clone();
    topology(|messages| {
        let numbers = messages
            .bolt("parse", ParseJson::<u32>::new)
            .shuffle(2)
            .bolt("fan", move || MakeCopies(before.clone()));
        let numbers = numbers.repartition_with("repartition", by_number());
        let counts = numbers.stateful_bolt("count", move || NumberCounter(behind.clone()));
        counts.sink("table", table.clone());
        if has_files {
            counts.sink("all", files("all", "roll_age = '3s'"));
            let distinct = numbers.dedup("dedup", |number| number, Duration::MAX);
            distinct.sink("distinct", files("{topic}", "roll_age = '3s'"));
        }
    })
}

impl SimWorld {
    /// Starts a worker with the `first` partitions of the source topic, and the `second` of the
    /// repartition topic.
    async fn start_both(&self, topology: Topology, first: &[i32], second: &[i32]) -> SimWorker {
        let worker = self.start(topology, first).await;
        worker.assign_spout(1, assignment_of(REPARTITION, second)).await;
        worker
    }

    /// Runs a worker on all partitions of both topics, as with `--until-end`.
    async fn run_to_end(&self, topology: Topology) -> crate::engine::Summary {
        let world = Self {
            options: WorkerOptions { until_end: true, ..self.options.clone() },
            ..self.clone()
        };
        let worker = world.start_both(topology, &PARTITIONS, &PARTITIONS).await;
        self.scheduler
            .within(Duration::from_secs(600), worker.task)
            .await
            .expect("the worker never ends")
            .unwrap();
        worker.progress.summary()
    }
}

/// Runs workers under random faults, and checks that each tuple crossed once and in order.
async fn run_with_faults(mut world: SimWorld, seed: u64) {
    let has_files = seed % 3 != 2;
    let table = CountTable::default();
    world.options.max_retries = 1000;
    world.options.memory = 200_000;
    let injector = FaultInjector { network: world.network.clone(), fails_records: true };
    let job = || wire(&injector, &table, has_files);

    let mut expected = run_faulty_rounds(&world, &job, has_files).await;
    world.run_to_end(job()).await;

    let rows = table.0.lock().clone();
    let mut arrived = Vec::from_iter(
        rows.iter().map(|&(number, _, partition, offset)| (number, partition, offset)),
    );
    arrived.sort_by_key(|&(number, partition, _)| (number, partition));
    expected.sort();
    assert_eq!(arrived, expected, "a tuple is lost, doubled or out of order");
    for partition in PARTITIONS {
        world.broker.with(REPARTITION, partition, |log| {
            assert!(log.messages.is_empty(), "the repartition topic is not trimmed")
        });
    }
    if has_files {
        check_files(&world, &rows, &expected);
        let audit = world.audit(job()).await;
        let roots =
            BTreeSet::from_iter(expected.iter().map(|&(_, partition, offset)| (partition, offset)));
        assert!(audit.faults.is_empty(), "{:?}", audit.faults);
        assert_eq!(audit.repartitions[0].arrived, roots.len() as u64);
        assert_eq!(audit.repartitions[0].on_the_way, 0);
    }
}

/// A number that must cross the repartition, and the partition and offset of its source record.
type ExpectedTuple = (u32, i32, i64);

/// Runs 40 rounds of input and one random event each, on a faulty network. Then kills the workers,
/// and waits until no call is pending. Returns the tuples that the input must yield.
async fn run_faulty_rounds(
    world: &SimWorld,
    job: &impl Fn() -> Topology,
    has_files: bool,
) -> Vec<ExpectedTuple> {
    let random = &world.scheduler;
    let random_partitions =
        || Vec::from_iter(PARTITIONS.into_iter().filter(|_| random.below(3) > 0));
    let mut workers = Vec::<SimWorker>::new();
    let mut expected = Vec::new();
    world.broker.with(TOPIC, 2, |_| ());
    world.network.set_faulty(true);
    for _ in 0..40 {
        send_numbers(world, &mut expected);
        world.sleep(random.below(4000) as f64 / 1000.0).await;
        workers.retain(|worker| !worker.process.is_dead());
        let victim = random.below(workers.len().max(1) as u64) as usize;
        let steps = random.below(300);
        match random.below(14) {
            _ if workers.is_empty() => workers
                .push(world.start_both(job(), &random_partitions(), &random_partitions()).await),
            // Without a ledger, only the consumer group keeps one worker from trimming what another
            // needs. These assignments overlap, so such runs have one worker.
            0..=2 if has_files && workers.len() < 3 => workers
                .push(world.start_both(job(), &random_partitions(), &random_partitions()).await),
            3 | 4 => workers[victim].process.kill_after(steps),
            5 => workers.swap_remove(victim).stop_unless_killed(random).await,
            6 => workers[victim].assign(&random_partitions()).await,
            7 => {
                workers[victim]
                    .assign_spout(1, assignment_of(REPARTITION, &random_partitions()))
                    .await
            }
            8 => {
                workers[victim]
                    .send_event_to(
                        1,
                        GroupEvent::Lost(assignment_of(REPARTITION, &random_partitions())),
                    )
                    .await
            }
            9 | 10 => {
                workers[victim].process.sleep_after(steps, Duration::from_secs(random.below(60)))
            }
            11 if has_files => audit_beside_workers(world, job).await,
            _ => {}
        }
    }
    for worker in workers.iter_mut().filter(|worker| !worker.process.is_dead()) {
        let ended = (&mut worker.task).now_or_never();
        assert!(ended.is_none(), "a worker has given up: {ended:?}");
    }
    drop(workers);
    world.network.set_faulty(false);
    random.sleep(2 * Network::LONGEST_DELAY).await;
    expected
}

/// Sends up to 19 random numbers, and adds the tuples that they must yield to `expected`.
fn send_numbers(world: &SimWorld, expected: &mut Vec<ExpectedTuple>) {
    let random = &world.scheduler;
    for _ in 0..random.below(20) {
        let partition = random.below(3) as i32;
        let number = random.below(300) as u32;
        let offset = world.broker.with(TOPIC, partition, |log| log.end);
        for copy in fan(number).unwrap_or_default() {
            expected.push((copy, partition, offset));
        }
        world.send(partition, number);
    }
}

/// Asserts that an audit on a reliable network finds no fault while the workers run.
async fn audit_beside_workers(world: &SimWorld, job: &impl Fn() -> Topology) {
    let reliable = Network::new(world.scheduler.clone());
    let admin = world.admin_in(job(), &world.scheduler, &reliable);
    let faults = audit::audit(&admin, &Default::default()).await.unwrap().faults;
    assert!(faults.is_empty(), "an audit beside the workers found {faults:?}");
}

/// Asserts that one file sink has the table's rows, and the other has each number once.
fn check_files(world: &SimWorld, rows: &BTreeSet<CountRow>, expected: &[ExpectedTuple]) {
    let mut in_files = Vec::from_iter(
        world.lines("all/").iter().map(|line| serde_json::from_str::<CountRow>(line).unwrap()),
    );
    in_files.sort();
    assert!(in_files.iter().eq(rows), "files differ");
    let mut distinct =
        Vec::from_iter(world.lines("in/").iter().map(|line| line.parse::<u32>().unwrap()));
    distinct.sort();
    assert!(
        distinct.into_iter().eq(BTreeSet::from_iter(expected.iter().map(|&(number, ..)| number))),
        "dedup is not exact"
    );
}

#[test]
fn each_tuple_crosses_a_repartition_once_under_faults() {
    seeded::seeds(SEEDS).for_each(|seed| _ = simulate(seed, |world| run_with_faults(world, seed)));
}

#[test]
fn a_repartition_fails_without_any_one_of_its_rules() {
    let rules = [(SafetyRule::Sequence, 0), (SafetyRule::Gapless, 0), (SafetyRule::SendFirst, 0)];
    for (rule, likely_seed) in rules {
        assert_fails_without(rule, likely_seed, SEEDS, |seed| {
            _ = simulate(seed, |world| run_with_faults(world, seed))
        });
    }
}

/// A topology that rejects the number `before` ahead of its repartition, and the number `behind`
/// after it.
fn rejecting(before: u32, behind: u32) -> Topology {
    let pass = |bad| {
        move |&number: &u32| if number == bad { Err(Error::reject("bad")) } else { Ok(number) }
    };
    topology(|messages| {
        let numbers = messages.bolt("parse", ParseJson::<u32>::new).try_map("before", pass(before));
        let distinct = numbers.repartition_with("repartition", by_number()).dedup(
            "dedup",
            |number| number,
            Duration::MAX,
        );
        distinct.try_map("behind", pass(behind)).sink("files", files("out", ""));
    })
}

fn sorted_lines(world: &SimWorld) -> Vec<String> {
    let mut lines = world.lines("out/");
    lines.sort();
    lines
}

#[test]
fn trace_and_dead_letters_follow_records_across_a_repartition() {
    under_seeds(async |world| {
        [(0, 1), (1, 2), (2, 3), (2, 1), (0, 4)]
            .into_iter()
            .for_each(|(partition, n)| world.send(partition, n));
        let summary = world.run_to_end(rejecting(2, 3)).await;
        assert_eq!(
            (summary.read, summary.duplicates, summary.dropped, summary.dead_letters),
            (5, 1, 0, 2)
        );
        assert_eq!(summary.written, [("files".to_owned(), 2)].into());
        let admin = world.admin(rejecting(2, 3));
        let onward = async |place| {
            trace(&admin, TOPIC, place).await.unwrap().history.onward.pop().unwrap().trace
        };
        let in_files = onward((0, 1)).await.unwrap();
        assert_eq!(
            (in_files.sent_by.as_deref(), in_files.events[0].files.len()),
            (Some("in:0:1"), 1)
        );
        assert_eq!(
            onward((2, 0)).await.unwrap().events[0].rejected[0].error.as_deref(),
            Some("bad")
        );

        for _ in 0..2 {
            let replayed = replay::replay_dead_letters(
                || Ok(world.admin(rejecting(0, 0))),
                &Default::default(),
            )
            .await;
            let refused = replayed.unwrap().refused;
            assert!(refused.is_empty(), "{refused:?}");
        }
        assert!(onward((1, 0)).await.is_none(), "no worker has read it yet");
        world.run_to_end(rejecting(0, 0)).await;
        assert_eq!(sorted_lines(&world), ["1", "2", "3", "4"]);
        assert_eq!(onward((1, 0)).await.unwrap().events[0].outcome, RecordOutcome::Delivered);
        assert!(world.audit(rejecting(0, 0)).await.faults.is_empty());

        let range = RangeRequest { into: Some(format!("{URL}/again")), ..RangeRequest::default() };
        let error =
            replay::replay_range(|| Ok(world.admin(rejecting(0, 0))), &range).await.unwrap_err();
        assert!(error.to_string().contains("is trimmed once read"), "{error}");
    });
}

#[test]
fn a_seek_back_sends_its_records_again() {
    under_seeds(async |world| {
        PARTITIONS.into_iter().for_each(|partition| world.send(partition, partition + 1));
        world.run_to_end(rejecting(0, 0)).await;
        let request = seek::SeekRequest {
            target: SeekTarget::Point(LogPoint::Earliest),
            executes: true,
            ..Default::default()
        };
        assert_eq!(
            seek::seek(&world.admin(rejecting(0, 0)), &request).await.unwrap().moves.len(),
            3
        );
        assert_eq!(world.run_to_end(rejecting(0, 0)).await.duplicates, 3);
        assert_eq!(world.audit(rejecting(0, 0)).await.repartitions[0].arrived, 6);
    });
}

#[test]
fn the_audit_finds_what_a_bolt_that_is_not_deterministic_has_lost() {
    under_seeds(async |world| {
        let skipped = Arc::new(AtomicU32::new(1));
        let nondeterministic = || {
            let skipped = skipped.clone();
            topology(|messages| {
                let numbers = messages
                    .bolt("parse", ParseJson::<u32>::new)
                    .filter("drop-one", move |&n| n != skipped.load(Relaxed));
                numbers
                    .repartition_with("repartition", Repartition::by_value(|_| 0).partitions(3))
                    .sink("files", files("out", ""));
            })
        };
        world.broker.with(TOPIC, 2, |_| ());
        (1..=2).for_each(|number| world.send(0, number));
        let crashing = world.start_both(nondeterministic(), &[0], &[]).await;
        world.sleep(1.0).await;
        drop(crashing);
        skipped.store(0, Relaxed);
        world.run_to_end(nondeterministic()).await;
        let faults = world.audit(nondeterministic()).await.faults;
        assert_eq!((sorted_lines(&world), faults[0].kind), (vec!["2".to_owned()], FaultKind::Hole));
        assert!(faults[0].message.contains("has sent 2 records, and 1 has arrived"));
    });
}

#[test]
fn a_record_that_halts_its_partition_crosses_once_the_bolt_is_fixed() {
    under_seeds(async |mut world| {
        world.broker.with(TOPIC, 2, |_| ());
        (1..=9).for_each(|number| world.send(0, number));
        world.options.reject_limit = Some(crate::tracking::RejectLimit { share: 0.0, burst: 0 });
        let halted = world.start_both(rejecting(2, 0), &PARTITIONS[..1], &[]).await;
        assert!(halted.task.await.unwrap_err().to_string().contains("max_share"));
        world.run_to_end(rejecting(0, 0)).await;
        assert_eq!(sorted_lines(&world), Vec::from_iter((1..=9).map(|number| number.to_string())));
    });
}
