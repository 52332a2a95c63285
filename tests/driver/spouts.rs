//! Tests of spouts that users write: a `Spout`, which reads by offset and is exactly once, and a
//! `QueueSpout`, which gets an ack or a fail for each message and is at least once.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rainband::test::Test;
use rainband::*;

use crate::support::*;

/// A spout with two partitions of five words, at every third offset. It logs each commit.
#[derive(Clone, Default)]
struct FixedWords(EventLog);

impl Spout for FixedWords {
    fn partitions(&self) -> u16 {
        2
    }

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        let word = |at: i64| (at, NewMessage::new(format!("{partition}-{}", at % 2)));
        Ok((0..15).step_by(3).filter(|&at| at >= offset).take(2).map(word).collect())
    }

    async fn commit(&self, partition: i32, offset: i64) -> Result<()> {
        self.0.add(format!("{partition}:{offset}"));
        Ok(())
    }
}

/// Returns a test that counts the words of `spout` and writes the counts to files.
fn counting<Which>(spout: impl IntoSpout<Which> + Clone + 'static) -> Test {
    topology(move |t| {
        let words = t.spout("own", spout.clone()).bolt("text", ParseText::new);
        words.stateful_bolt("count", || Count).sink("files", files());
    })
}

#[test]
fn files_and_state_are_exactly_once_behind_a_spout_with_offsets() {
    let words_spout = FixedWords::default();
    let mut run = counting(words_spout.clone()).start();
    run.restart();
    assert!(words_spout.0.take().iter().all(|commit| commit.ends_with(":0")));
    run.finish();
    assert_eq!((run.committed(("own", 0)), run.committed(1)), (13, 13));
    assert!(words_spout.0.take().contains(&"1:13".to_owned()));
    run.restart();
    run.finish();
    assert_eq!(run.lines("files").len(), 10);
    assert_eq!(run.state("count", 1), pairs([("1-0", 3), ("1-1", 2)]).into_iter().collect());
    assert_eq!(counting(words_spout).check_crashes(30, test::NO_INPUT).len(), 4);
}

#[test]
fn a_spout_whose_offsets_do_not_rise_stops_the_worker_and_one_that_fails_is_asked_again() {
    /// Panics once, fails for a while, and then returns offset 0 from every read.
    #[derive(Clone, Default)]
    struct RepeatsOffset(Arc<Mutex<u32>>);
    impl Spout for RepeatsOffset {
        async fn read(&self, _: i32, _: i64) -> Result<Vec<(i64, NewMessage)>> {
            *self.0.lock() += 1;
            let tries = *self.0.lock();
            assert_ne!(tries, 1);
            if tries < 30 { Err(Error::retry("down")) } else { Ok(vec![(0, "a".into())]) }
        }
    }
    let error = counting(RepeatsOffset::default()).start().fatal_error().to_string();
    assert!(
        error.starts_with(
            "`own`: the spout returned offset 0 in partition 0, but 1 or more was expected"
        ),
        "{error}"
    );
}

/// The messages of an in-memory queue, by what has happened to them.
#[derive(Default)]
struct QueueState {
    ready: VecDeque<u64>,
    /// Delivered, and neither acked nor failed yet.
    out: BTreeSet<u64>,
    acked: Vec<u64>,
    failed: Vec<u64>,
}

/// A spout that reads an in-memory queue of numbers.
#[derive(Clone, Default)]
struct Queue(Arc<Mutex<QueueState>>);

impl QueueSpout for Queue {
    type Id = u64;

    /// A new connection is delivered the messages that the last connection left unacked.
    async fn open(&mut self, _: &Context) -> Result<()> {
        let broker = &mut *self.0.lock();
        broker.ready.extend(std::mem::take(&mut broker.out));
        Ok(())
    }

    async fn next(&self) -> Result<Vec<(u64, NewMessage)>> {
        let broker = &mut *self.0.lock();
        broker.out.extend(&broker.ready);
        Ok(broker.ready.drain(..).map(|id| (id, id.to_string().into())).collect())
    }

    async fn ack(&self, id: u64) -> Result<()> {
        let broker = &mut *self.0.lock();
        assert!(broker.out.remove(&id));
        broker.acked.push(id);
        Ok(())
    }

    async fn fail(&self, id: u64) -> Result<()> {
        let broker = &mut *self.0.lock();
        assert!(broker.out.remove(&id));
        broker.failed.push(id);
        broker.ready.push_back(id);
        Ok(())
    }
}

fn queued(queue: &Queue) -> Test {
    let queue = queue.clone();
    topology(move |t| {
        let numbers = numbers(t.spout("queue", queue.clone()).bolt("text", ParseText::new));
        numbers.sink("sink", AcceptAll);
        numbers.sink("files", files());
    })
}

#[test]
fn a_queue_gets_its_ack_once_the_file_is_published_or_the_dead_letter_written() {
    let queue = Queue::default();
    queue.0.lock().ready.extend([1, 2, 3]);
    let mut run = queued(&queue).start();
    run.fail("sink", 0, 0, Error::retry("replayed from memory"));
    run.fail("number", 0, 1, Error::reject("bad"));
    run.advance(299 * SECOND);
    assert!(queue.0.lock().acked.is_empty());
    run.advance(2 * SECOND);
    assert_eq!(run.lines("files"), ["1", "3"]);
    assert_eq!(queue.0.lock().acked, [1, 2, 3]);
    assert!(queue.0.lock().failed.is_empty());
}

#[test]
fn a_queue_gets_a_fail_for_messages_that_the_worker_releases_unfinished() {
    let queue = Queue::default();
    queue.0.lock().ready.extend([1, 2]);
    let mut run = queued(&queue).start();
    run.take_down("sink");
    run.stop();
    assert_eq!(queue.0.lock().failed, [1, 2]);

    run.bring_up("sink");
    run.restart();
    run.advance(SECOND);
    run.take_down("files");
    run.advance(400 * SECOND);
    assert_eq!(queue.0.lock().failed, [1, 2, 1, 2]);
    run.bring_up("files");
    run.finish();
    assert_eq!((run.lines("files").len(), queue.0.lock().acked.clone()), (2, vec![1, 2]));
}

#[test]
fn a_queue_loses_nothing_through_crashes_and_outages() {
    for seed in 0..20 {
        println!("seed {seed}");
        let queue = Queue::default();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut run = queued(&queue).seed(seed).start();
        for id in 0..30 {
            queue.0.lock().ready.push_back(id);
            match rng.u8(..8) {
                0 => run.restart(),
                1 => run.take_down("files"),
                2 | 3 => run.bring_up("files"),
                4 => run.revoke(0),
                _ => run.assign(0),
            }
            run.advance(SECOND * rng.u32(..3));
            let written = run.records::<u64>("files");
            assert!(queue.0.lock().acked.iter().all(|id| written.contains(id)));
        }
        run.bring_up("files");
        run.assign(0);
        run.advance(10 * SECOND);
        run.finish();
        assert_eq!(BTreeSet::from_iter(run.records::<u64>("files")), (0..30).collect());
    }
}

#[test]
fn in_memory_fakes_replace_a_spout_and_a_sink_that_need_servers() {
    /// A spout and sink that fails fatally if it is ever called.
    struct Remote;
    impl Spout for Remote {
        async fn read(&self, _: i32, _: i64) -> Result<Vec<(i64, NewMessage)>> {
            Err(Error::fatal("no server"))
        }
    }
    impl Sink<String> for Remote {
        async fn write(&self, _: Tuple<'_, String>) -> Result<()> {
            Err(Error::fatal("no server"))
        }
    }
    let test =
        topology(|t| t.spout("from", Remote).bolt("text", ParseText::new).sink("to", Remote));
    let mut run = test.stand_in("from").stand_in("to").start();
    run.send(0, "a");
    run.finish();
    assert_eq!(run.stream::<String>("to"), ["a"]);
}
