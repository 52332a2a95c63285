//! Tests of tuple trees: what acks, failures, rejects, panics, timeouts and outages do to replays,
//! dead letters, memory and commits. Each test scripts one situation, and runs it under several
//! seeds.
//!
//! A tuple tree is all tuples that derive from one message, its root. A replay here is the retry of a
//! failed root from memory, and not the `replay` command.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::api::{Bolt, Emitter, SinkOptions, Unacked};
use crate::formats::json::ParseJson;
use crate::records::json::Json;

fn numbers(messages: Stream<'_, Message>) -> Stream<'_, u32> {
    messages.bolt("parse", ParseJson::<u32>::new)
}

/// A sink that keeps every tuple until the test takes it, to ack or fail it.
#[derive(Clone)]
struct ManualAckSink {
    scheduler: Scheduler,
    kept: Arc<Mutex<Vec<Unacked<u32>>>>,
    /// Each number that was delivered, with the time of its delivery.
    seen: Arc<Mutex<Vec<(u32, Duration)>>>,
    /// Whether the message timeout applies to the tuples that the sink keeps.
    has_timeout: bool,
}

impl ManualAckSink {
    fn new(world: &SimWorld) -> Self {
        let scheduler = world.scheduler.clone();
        Self { scheduler, kept: Arc::default(), seen: Arc::default(), has_timeout: false }
    }

    /// Returns a topology that parses numbers into this sink only.
    fn topology(&self) -> Topology {
        topology(|messages| numbers(messages).sink("explicit-acks", self.clone()))
    }

    fn take(&self, number: u32) -> Unacked<u32> {
        let mut kept = self.kept.lock();
        let index = kept.iter().position(|tuple| *tuple.tuple() == number);
        kept.remove(index.unwrap_or_else(|| panic!("{number} is not held by the sink")))
    }

    fn ack_all(&self) {
        std::mem::take(&mut *self.kept.lock()).into_iter().for_each(Unacked::ack);
    }

    fn seen(&self) -> Vec<u32> {
        self.seen.lock().iter().map(|&(number, _)| number).collect()
    }
}

impl Sink<u32> for ManualAckSink {
    async fn write(&self, _: Tuple<'_, u32>) -> Result<()> {
        unreachable!("the sink takes whole batches")
    }

    async fn write_batch(&self, tuples: Vec<Unacked<u32>>) {
        self.seen.lock().extend(tuples.iter().map(|tuple| (*tuple.tuple(), self.scheduler.now())));
        self.kept.lock().extend(tuples);
    }

    fn options(&self) -> SinkOptions {
        if self.has_timeout {
            SinkOptions::default()
        } else {
            SinkOptions::default().own_deadlines()
        }
    }
}

/// A sink or a bolt that calls a closure for each number.
#[derive(Clone)]
struct Scripted<F>(F);

impl<F: Fn(u32) -> Result<()> + Send + Sync + 'static> Sink<u32> for Scripted<F> {
    async fn write(&self, number: Tuple<'_, u32>) -> Result<()> {
        self.0(*number)
    }
}

impl<F: Fn(u32, &mut Emitter<u32>) -> Result<()> + Send + 'static> Bolt<u32> for Scripted<F> {
    type Out = u32;

    fn process(&mut self, number: Tuple<'_, u32>, out: &mut Emitter<u32>) -> Result<()> {
        self.0(*number, out)
    }
}

fn text(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}

#[test]
fn only_the_failed_record_is_replayed_and_the_commit_waits_for_it() {
    under_seeds(async |world| {
        (0..20).for_each(|number| world.send(0, number));
        let manual_sink = ManualAckSink::new(&world);
        let _worker = world.start(manual_sink.topology(), &[0]).await;
        world.sleep(1.0).await;
        manual_sink.take(0).fail(Error::retry("no"));
        manual_sink.ack_all();
        world.sleep(60.0).await;
        assert_eq!(manual_sink.seen(), (0..20).chain([0]).collect::<Vec<_>>());
        assert_eq!(world.committed(0), Some(0));
        manual_sink.take(0).ack();
        world.sleep(3.0).await;
        assert_eq!(world.committed(0), Some(20));
    });
}

#[test]
fn failures_replay_exactly_those_records_with_growing_capped_back_off() {
    under_seeds(async |mut world| {
        world.options.max_retries = 100;
        (0..10).for_each(|number| world.send(0, number));
        let tries = Arc::new(Mutex::new(Vec::new()));
        let scheduler = world.scheduler.clone();
        let log = tries.clone();
        let sink = Scripted(move |number| {
            let mut tries = log.lock();
            tries.push((number, scheduler.now()));
            let count = tries.iter().filter(|(other, _)| *other == number).count();
            if [5, 3, 2].contains(&number) && count <= 9 { Err(Error::retry("no")) } else { Ok(()) }
        });
        let _worker = world.start(topology(|m| numbers(m).sink("sink", sink)), &[0]).await;
        world.sleep(10.0).await;
        assert_eq!(world.committed(0), Some(2));
        world.sleep(30.0).await;
        for number in 0..10 {
            let tries = tries.lock();
            let times: Vec<_> = tries.iter().filter(|t| t.0 == number).map(|t| t.1).collect();
            let waits: Vec<_> =
                times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
            let all = [100, 200, 400, 800, 1600, 3200, 5000, 5000, 5000];
            assert_eq!(waits, if [5, 3, 2].contains(&number) { &all[..] } else { &[] });
        }
        assert_eq!(world.committed(0), Some(10));
    });
}

#[test]
fn a_record_out_of_retries_is_a_durable_dead_letter_before_the_commit_passes_it() {
    under_seeds(async |mut world| {
        world.options.max_retries = 3;
        *world.dead_letters.is_down.lock() = true;
        (0..5).for_each(|number| world.send(0, number));
        let sink =
            Scripted(|number| if number == 2 { Err(Error::retry("too odd")) } else { Ok(()) });
        let _worker = world.start(topology(|m| numbers(m).sink("sink", sink)), &[0]).await;
        world.sleep(600.0).await;
        assert_eq!((world.committed(0), world.dead_letters.all()), (Some(2), vec![]));
        *world.dead_letters.is_down.lock() = false;
        world.sleep(10.0).await;
        let dead_letter = DeadLetterRow::new(0, 2, "sink", "gave up after 4 tries: too odd");
        assert_eq!((world.committed(0), world.dead_letters.all()), (Some(5), vec![dead_letter]));
    });
}

#[test]
fn a_late_ack_or_failure_from_a_revoked_partition_changes_nothing_and_the_other_goes_on() {
    for is_acked in [true, false] {
        under_seeds(move |world| async move {
            world.send(0, 100);
            world.send(1, 200);
            let manual_sink = ManualAckSink::new(&world);
            let worker = world.start(manual_sink.topology(), &[0, 1]).await;
            world.sleep(1.0).await;
            worker.assign(&[1]).await;
            // The late result must be ignored even when the partition is back, and the same offset
            // is in flight again.
            worker.assign(&[0, 1]).await;
            world.sleep(1.0).await;
            manual_sink.take(100).ack_or_fail(if is_acked {
                Ok(())
            } else {
                Err(Error::reject("late"))
            });
            manual_sink.take(200).ack();
            world.sleep(60.0).await;
            assert_eq!((world.committed(0), world.committed(1)), (Some(0), Some(1)));
            assert_eq!(manual_sink.seen().iter().filter(|&&number| number == 200).count(), 1);
            assert_eq!((manual_sink.seen().len(), world.dead_letters.all()), (3, vec![]));
        });
    }
}

#[test]
fn lag_reaches_zero_with_no_file_when_every_record_is_dropped() {
    under_seeds(async |world| {
        (0..50).for_each(|number| world.send(0, number));
        // A hole at the end of the log, as a transaction's marker leaves.
        world.broker.with(TOPIC, 0, |log| log.end += 2);
        let nothing = || Scripted(|_, _: &mut Emitter<u32>| Ok(()));
        let topology =
            topology(|m| numbers(m).bolt("filter", nothing).sink("files", files("out", "")));
        let worker = world.start(topology, &[0]).await;
        world.sleep(7.0).await;
        assert_eq!(world.committed(0), Some(52));
        assert!(world.published("out").is_empty() && world.published("_staging").is_empty());
        assert_eq!(worker.stop().await.unwrap().dropped, 50);
    });
}

#[test]
fn a_panic_fails_one_root_and_rebuilds_the_bolt() {
    under_seeds(async |mut world| {
        world.options.max_retries = 1;
        (0..6).for_each(|number| world.send(0, number));
        let built = Arc::new(AtomicUsize::new(0));
        let counter = built.clone();
        let factory = move || {
            counter.fetch_add(1, Relaxed);
            Scripted(|number, out: &mut Emitter<u32>| {
                out.emit(number);
                assert_ne!(number, 3, "three");
                Ok(())
            })
        };
        let topology =
            topology(|m| numbers(m).bolt("shaky", factory).sink("files", files("out", "")));
        let worker = world.start(topology, &[0]).await;
        world.sleep(5.0).await;
        world.send(0, 6);
        world.sleep(1.0).await;
        worker.stop().await.unwrap();
        assert_eq!(world.lines("out"), text([0, 1, 2, 4, 5, 6]));
        // The factory is called once to ask about ticks, once for the first bolt, and once after
        // each panic.
        assert_eq!(built.load(Relaxed), 4);
        let [DeadLetterRow { partition: 0, offset: 3, component, error }] =
            &world.dead_letters.all()[..]
        else {
            panic!("expected one dead letter")
        };
        assert!(component == "shaky" && error.contains("panicked") && error.contains("three"));
    });
}

#[test]
fn a_sink_that_panics_on_a_batch_blames_only_the_record_that_caused_it() {
    struct PanickingSink;
    impl Sink<u32> for PanickingSink {
        async fn write(&self, _: Tuple<'_, u32>) -> Result<()> {
            unreachable!("the sink takes whole batches")
        }

        async fn write_batch(&self, tuples: Vec<Unacked<u32>>) {
            assert!(tuples.iter().all(|tuple| *tuple.tuple() != 3));
            tuples.into_iter().for_each(Unacked::ack);
        }
    }
    under_seeds(async |mut world| {
        world.options.max_retries = 0;
        (0..6).for_each(|number| world.send(0, number));
        let worker = world.start(topology(|m| numbers(m).sink("sink", PanickingSink)), &[0]).await;
        world.sleep(5.0).await;
        assert_eq!(
            world
                .dead_letters
                .all()
                .iter()
                .map(|dead_letter| dead_letter.offset)
                .collect::<Vec<_>>(),
            [3]
        );
        assert_eq!(worker.stop().await.unwrap().written["sink"], 5);
    });
}

#[test]
fn a_tuple_that_is_dropped_or_kept_too_long_fails_and_names_the_sink() {
    under_seeds(async |mut world| {
        world.options.message_timeout = Duration::from_secs(10);
        world.options.max_retries = 0;
        (0..3).for_each(|number| world.send(0, number));
        let manual_sink = ManualAckSink { has_timeout: true, ..ManualAckSink::new(&world) };
        let _worker = world.start(manual_sink.topology(), &[0]).await;
        world.sleep(1.0).await;
        manual_sink.take(0).ack();
        drop(manual_sink.take(1));
        world.sleep(8.5).await;
        assert!(
            world.dead_letters.all().iter().all(|dead_letter| dead_letter.offset != 2),
            "not before its time"
        );
        world.sleep(3.0).await;
        let mut dead_letters = world.dead_letters.all();
        dead_letters.sort();
        assert!(
            dead_letters[0].offset == 1 && dead_letters[0].error.contains("dropped with no ack"),
            "{dead_letters:?}"
        );
        assert!(
            dead_letters[1]
                .error
                .contains("`explicit-acks` kept it past the message timeout of 10s")
        );
        assert_eq!((dead_letters.len(), world.committed(0)), (2, Some(3)));
    });
}

#[test]
fn a_record_that_a_sink_fails_after_dedup_still_lands_once() {
    under_seeds(async |world| {
        [1, 2, 1, 3].into_iter().for_each(|number| world.send(0, number));
        let manual_sink = ManualAckSink::new(&world);
        let topology = topology(|messages| {
            let unique = numbers(messages).dedup("dedup", |number| number, Duration::from_secs(60));
            unique.sink("explicit-acks", manual_sink.clone());
            unique.sink("files", files("out", ""));
        });
        let worker = world.start(topology, &[0]).await;
        world.sleep(1.0).await;
        manual_sink.take(2).fail(Error::retry("no"));
        manual_sink.ack_all();
        world.sleep(1.0).await;
        manual_sink.take(2).ack();
        let summary = worker.stop().await.unwrap();
        assert_eq!((manual_sink.seen(), world.lines("out")), (vec![1, 2, 3, 2], text([1, 2, 3])));
        assert_eq!(
            (summary.written["explicit-acks"], summary.duplicates, world.committed(0)),
            (3, 1, Some(4))
        );
    });
}

#[test]
fn a_reject_discards_what_is_downstream_and_leaves_other_branches_alone() {
    under_seeds(async |world| {
        (1..4).for_each(|number| world.send(0, number));
        let twice = || {
            Scripted(|number, out: &mut Emitter<u32>| {
                out.emit(number);
                out.emit(number * 10);
                Ok(())
            })
        };
        let rejecting = || {
            Scripted(|number, out: &mut Emitter<u32>| {
                out.emit(number);
                if number == 20 { Err(Error::reject("no")) } else { Ok(()) }
            })
        };
        let topology = topology(|messages| {
            let doubled = numbers(messages).bolt("twice", twice);
            doubled.bolt("rejecting", rejecting).sink("some", files("some", ""));
            doubled.sink("all", files("all", ""));
        });
        let worker = world.start(topology, &[0]).await;
        world.sleep(1.0).await;
        worker.stop().await.unwrap();
        assert_eq!(world.lines("some"), text([1, 10, 3, 30]));
        assert_eq!(world.lines("all"), text([1, 10, 2, 20, 3, 30]));
        assert_eq!(world.dead_letters.all(), [DeadLetterRow::new(0, 1, "rejecting", "no")]);
    });
}

#[test]
fn an_outage_makes_no_dead_letter_and_holds_back_the_spout() {
    under_seeds(async |mut world| {
        world.options.memory = 400_000;
        world.options.max_retries = 0;
        (0..3000).for_each(|number| world.send(number % 2, number));
        let clock = world.scheduler.clone();
        let other_clock = world.scheduler.clone();
        let down_until = |clock: &Scheduler, seconds| match clock.now().as_secs() < seconds {
            true => Err(Error::unavailable("down")),
            false => Ok(()),
        };
        let bolt = Scripted(move |n, out: &mut Emitter<u32>| {
            down_until(&clock, 300).map(|()| out.emit(n))
        });
        let sink = Scripted(move |_| down_until(&other_clock, 600));
        let topology =
            topology(|m| numbers(m).bolt("bolt", move || bolt.clone()).sink("sink", sink));
        let worker = world.start(topology, &[0, 1]).await;
        world.sleep(590.0).await;
        // A quarter of the memory is for tuples, and each of these is charged over 384 bytes.
        assert!((2..100_000 / 384).contains(&worker.progress.admitted()));
        world.sleep(30.0).await;
        assert_eq!((world.committed(0), world.committed(1)), (Some(1500), Some(1500)));
        assert_eq!(world.dead_letters.all(), []);
    });
}

#[test]
fn what_a_bolt_makes_is_charged_and_holds_the_bolt_back() {
    struct InitiallyDownSink(Scheduler);
    impl Sink<Json> for InitiallyDownSink {
        async fn write(&self, _: Tuple<'_, Json>) -> Result<()> {
            if self.0.now().as_secs() < 100 { Err(Error::unavailable("down")) } else { Ok(()) }
        }
    }
    under_seeds(async |mut world| {
        world.options.memory = 4_000_000;
        (0..1000).for_each(|number| world.send(0, number));
        let made = Arc::new(AtomicUsize::new(0));
        let counter = made.clone();
        let enlarge = move |_: &u32| {
            counter.fetch_add(1, Relaxed);
            Json::parse(format!("{{\"pad\":\"{:8000}\"}}", "").into_bytes()).unwrap()
        };
        let sink = InitiallyDownSink(world.scheduler.clone());
        let _worker = world
            .start(topology(|m| numbers(m).map("enlarge", enlarge).sink("sink", sink)), &[0])
            .await;
        world.sleep(90.0).await;
        let bytes = made.load(Relaxed) * 8000;
        assert!((1..2_000_000).contains(&bytes), "{bytes}");
        world.sleep(60.0).await;
        assert_eq!((world.committed(0), made.load(Relaxed)), (Some(1000), 1000));
    });
}

#[test]
fn a_message_larger_than_all_memory_is_admitted_alone() {
    under_seeds(async |mut world| {
        world.options.memory = 4000;
        (0..3).for_each(|number| world.send(0, format!("{number}{:9000}", "")));
        let manual_sink = ManualAckSink::new(&world);
        let _worker = world.start(manual_sink.topology(), &[0]).await;
        for number in 0..3 {
            world.sleep(2.0).await;
            assert_eq!(manual_sink.seen(), Vec::from_iter(0..=number));
            manual_sink.ack_all();
        }
    });
}

#[test]
fn a_fatal_error_stops_the_worker_and_commits_only_what_came_before() {
    under_seeds(async |world| {
        (0..5).for_each(|number| world.send(0, number));
        let sink =
            Scripted(|number| if number == 3 { Err(Error::fatal("broken")) } else { Ok(()) });
        let worker = world.start(topology(|m| numbers(m).sink("sink", sink)), &[0]).await;
        let error = worker.task.await.unwrap_err();
        assert_eq!(error.to_string(), "`sink` failed on in:0:3: broken");
        assert!(world.committed(0) <= Some(3) && world.dead_letters.all().is_empty());
    });
}

#[test]
fn a_shutdown_drains_what_it_can_and_abandons_the_rest_in_time() {
    under_seeds(async |world| {
        (0..3).for_each(|number| world.send(0, number));
        let manual_sink = ManualAckSink::new(&world);
        let worker = world.start(manual_sink.topology(), &[0]).await;
        world.sleep(1.0).await;
        let began = world.scheduler.now();
        let stopping = world.scheduler.spawn(worker.stop());
        world.sleep(3.0).await;
        manual_sink.take(0).ack();
        manual_sink.take(2).ack();
        stopping.await.unwrap();
        assert!(world.scheduler.now() - began <= Duration::from_secs(20));
        assert_eq!(world.committed(0), Some(1));
    });
}
