//! Tests of manual bolts, which keep tuples and anchor and ack them explicitly: timeouts, flushes,
//! failures, and outputs that are anchored to several roots. A root is the source message from
//! which a tuple derives.

use std::collections::BTreeSet;
use std::time::Duration;

use rainband::test::Test;
use rainband::*;

use crate::support::*;

/// Keeps its tuples. The first two ticks extend the timeout of the first tuple, and the third tick
/// acks all.
#[derive(Default)]
struct ExtendFirst {
    kept: Vec<Unacked<String>>,
    ticks: u32,
}

impl ManualBolt<String> for ExtendFirst {
    type Out = ();

    fn process(&mut self, input: Unacked<String>, _: &mut Collector<()>) -> Result<()> {
        self.kept.push(input);
        Ok(())
    }

    fn tick_every(&self) -> Option<Duration> {
        Some(9 * SECOND)
    }

    fn tick(&mut self, _: &mut Collector<()>) -> Result<()> {
        self.ticks += 1;
        match self.ticks {
            ..3 => self.kept[0].extend_timeout(),
            3 => self.kept.drain(..).for_each(Unacked::ack),
            _ => {}
        }
        Ok(())
    }
}

#[test]
fn a_kept_tuple_times_out_unless_it_is_extended() {
    let fused = of_words(|words| words.manual_bolt("keep", ExtendFirst::default).discard());
    let grouped =
        of_words(|words| words.global().manual_bolt("keep", ExtendFirst::default).discard());
    for test in [fused, grouped] {
        let mut run = test.set("worker.message_timeout=10s").set("worker.max_retries=0").start();
        send_all(&mut run, 0, ["extended", "forgotten"]);
        run.advance(Duration::from_millis(9_999));
        assert_eq!(dead_letter_origins(&mut run), []);
        run.advance(Duration::from_millis(1));
        let dead_letter = &run.dead_letters()[0];
        assert_eq!(dead_letter.value(), Some(&b"forgotten"[..]));
        assert!(dead_letter.error().ends_with("`keep` kept it past the message timeout of 10s"));
        run.advance(16 * SECOND);
        assert_eq!(run.committed(0), 0);
        run.advance(3 * SECOND);
        assert_eq!((run.committed(0), dead_letter_origins(&mut run).len()), (2, 1));
    }
}

/// Splits numbers into even and odd, merges the branches, and collects every four numbers.
fn joined_branches() -> Test {
    of_numbers(|numbers| {
        let even = numbers.filter("even", |number| number % 2 == 0);
        let odd = numbers.filter("odd", |number| number % 2 == 1);
        even.merge(odd).global().manual_bolt("gather", CollectList::of(4)).sink("sink", AcceptAll);
    })
}

#[test]
fn no_root_is_acked_before_the_output_that_is_anchored_to_it() {
    for mut run in under_seeds(&joined_branches(), 10) {
        run.take_down("sink");
        send_all(&mut run, 0, [1, 2]);
        send_all(&mut run, 1, [3, 4]);
        run.advance(100 * SECOND);
        assert_eq!(run.stream::<Vec<u64>>("gather"), [[1, 2, 3, 4]]);
        assert_eq!((run.committed(0), run.committed(1)), (0, 0));
        run.bring_up("sink");
        run.finish();
        assert_eq!(run.stream::<Vec<u64>>("sink"), [[1, 2, 3, 4]]);
        assert_eq!((run.committed(0), run.committed(1)), (2, 2));
    }
}

#[test]
fn failing_an_output_replays_every_root_that_it_is_anchored_to() {
    for mut run in under_seeds(&joined_branches(), 10) {
        run.fail("sink", 0, 0, Error::retry("once"));
        send_all(&mut run, 0, [1, 2]);
        send_all(&mut run, 1, [3, 4]);
        run.finish();
        assert_eq!(sorted(run.stream::<u64>("number")), [1, 1, 2, 2, 3, 3, 4, 4]);
        assert_eq!(run.stream::<Vec<u64>>("sink"), [[1, 2, 3, 4]]);
    }
}

#[test]
fn rejecting_an_output_makes_a_dead_letter_of_each_of_its_roots_and_of_no_other() {
    let test = of_words(|lines| {
        numbers(split(lines)).manual_bolt("gather", CollectList::of(3)).sink("files", files())
    });
    let mut run = test.start();
    run.fail("files", 0, 0, Error::reject("bad"));
    send_all(&mut run, 0, ["1 2", "3 4", "5 6", "7 8 9"]);
    run.finish();
    assert_eq!(run.records::<Vec<u64>>("files"), [[4, 5, 6], [7, 8, 9]]);
    assert_eq!(dead_letter_origins(&mut run), [(0, 0, "files".into()), (0, 1, "files".into())]);
}

#[test]
fn rejecting_a_tuple_of_the_earliest_root_does_not_reject_the_other_roots() {
    let test = of_words(|lines| {
        numbers(split(lines)).manual_bolt("gather", CollectList::of(3)).sink("files", files())
    });
    let mut run = test.start();
    send_all(&mut run, 0, ["1 x", "2", "3"]);
    run.finish();
    assert_eq!(run.records::<Vec<u64>>("files"), [[2, 3]]);
    assert_eq!(dead_letter_origins(&mut run), [(0, 0, "number".into())]);
}

/// Collects every three numbers from two topics into one line of a file.
fn joined_topics() -> Test {
    topology(|t| {
        let numbers = numbers(split(text(t, "kafka").merge(text(t, "other"))));
        numbers.shuffle(2).manual_bolt("gather", CollectList::of(3)).sink("files", files());
    })
}

#[test]
fn a_topic_commits_only_after_the_line_that_it_shares_with_another_is_published() {
    let test = topology(|t| {
        let first = text(t, "kafka");
        let second = text(t, "other");
        numbers(first.merge(second))
            .global()
            .manual_bolt("gather", CollectList::of(2))
            .sink("files", files());
    });
    for mut run in under_seeds(&test, 10) {
        run.send(("in", 0), "1");
        run.send(("other", 0), "2");
        // The second topic has no file, so it would commit after 5 s; the first, after 5 minutes.
        run.advance(10 * SECOND);
        assert_eq!(run.committed(("other", 0)), 1);
        assert_eq!(run.lines("files"), ["[1,2]"]);
    }
}

#[test]
fn joined_records_are_in_files_before_their_offsets_are_committed_whatever_happens() {
    let places = [("in", 0), ("in", 1), ("other", 0), ("other", 1)];
    for (seed, mut run) in under_seeds(&joined_topics(), 60).enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let mut sent = Vec::new();
        for number in (0..120).step_by(2) {
            let place = places[rng.usize(..4)];
            let offset = run.send(place, format!("{number} {}", number + 1));
            sent.push((place, offset, number));
            match rng.u8(..16) {
                0 => run.restart(),
                1 => run.revoke(places[rng.usize(..4)]),
                2 | 3 => places.into_iter().for_each(|place| run.assign(place)),
                4..7 => run.fail(
                    ["files", "gather", "number"][rng.usize(..3)],
                    place,
                    offset,
                    Error::retry("x"),
                ),
                7..10 => run.advance(Duration::from_millis(rng.u64(..7000))),
                _ => continue,
            }
            let committed = places.map(|place| (place, run.committed(place)));
            let written = BTreeSet::from_iter(run.records::<Vec<u64>>("files").concat());
            for &(place, offset, number) in &sent {
                let is_done = committed.iter().any(|&(own, end)| own == place && offset < end);
                assert!(!is_done || written.is_superset(&[number, number + 1].into()), "{number}");
            }
        }
        places.into_iter().for_each(|place| run.assign(place));
        run.advance(600 * SECOND);
        assert_eq!(
            BTreeSet::from_iter(run.records::<Vec<u64>>("files").concat()),
            (0..120).collect()
        );
        assert_eq!(dead_letter_origins(&mut run), []);
    }
}

/// Keeps its tuples until it is flushed for the given reason.
struct FlushOnlyOn {
    reason: FlushReason,
    kept: Vec<Unacked<String>>,
}

impl FlushOnlyOn {
    fn new(reason: FlushReason) -> Self {
        Self { reason, kept: Vec::new() }
    }
}

impl ManualBolt<String> for FlushOnlyOn {
    type Out = String;

    const ONE_ROOT: bool = true;

    fn process(&mut self, input: Unacked<String>, _: &mut Collector<String>) -> Result<()> {
        self.kept.push(input);
        Ok(())
    }

    fn flush(&mut self, flush: &Flush, out: &mut Collector<String>) -> Result<()> {
        for input in
            self.kept.extract_if(.., |input| flush.reason() == self.reason && flush.concerns(input))
        {
            out.emit(&input, input.to_string());
            input.ack();
        }
        Ok(())
    }
}

fn flush_only_on(reason: FlushReason) -> Test {
    of_words(move |words| {
        words.manual_bolt("keep", move || FlushOnlyOn::new(reason)).sink("files", files())
    })
}

#[test]
fn a_manual_bolt_is_flushed_when_its_partition_idles_ages_pauses_or_is_revoked() {
    let mut run = flush_only_on(FlushReason::Idle).start();
    run.send(0, "a");
    run.advance(Duration::from_millis(999));
    assert_eq!(run.stream::<String>("keep").len(), 0);
    run.advance(Duration::from_millis(1));
    assert_eq!(run.stream::<String>("keep"), ["a"]);

    let mut run = flush_only_on(FlushReason::Aging).start();
    for _ in 0..30 {
        run.send(0, "a");
        run.advance(SECOND / 2);
    }
    assert_eq!(run.stream::<String>("keep").len(), 30);

    run.send(0, "after an idle flush");
    run.advance(15 * SECOND);
    assert_eq!(run.stream::<String>("keep").len(), 31);

    let mut run = flush_only_on(FlushReason::Paused).set("worker.memory=16MiB").start();
    send_all(&mut run, 0, vec!["x".repeat(100_000); 100]);
    assert!(run.stream_with("keep", String::len).len() > 80);

    let mut run = flush_only_on(FlushReason::Ending).start();
    send_all(&mut run, 0, ["a", "b"]);
    run.advance(5 * SECOND);
    run.revoke(0);
    assert_eq!(
        (run.committed(0), run.records::<String>("files")),
        (2, vec!["a".into(), "b".into()])
    );
}

#[test]
fn files_and_state_are_exactly_once_behind_a_manual_bolt_that_anchors_to_one_root() {
    let test = of_words(|words| {
        let kept = words.shuffle(2).manual_bolt("keep", || FlushOnlyOn::new(FlushReason::Idle));
        kept.stateful_bolt("count", || Count).sink("files", files());
    });
    let compared = test.check_crashes(20, (0..40).map(|n| (n % 2, format!("w{}", n % 5))));
    assert!(compared.contains(&"the state of `count` in in:1".to_owned()), "{compared:?}");
}

/// Keeps words until it is flushed. Words such as "drop" and "panic" make it do what they name.
#[derive(Default)]
struct Misbehave(Vec<Unacked<String>>);

impl ManualBolt<String> for Misbehave {
    type Out = String;

    const ONE_ROOT: bool = true;

    fn process(&mut self, input: Unacked<String>, out: &mut Collector<String>) -> Result<()> {
        match input.as_str() {
            "drop" => drop(input),
            "panic" => panic!("on purpose"),
            "fail" => input.fail(Error::reject("on purpose")),
            "error" => return Err(Error::reject("on purpose")),
            "thread" => std::thread::spawn(|| input.ack()).join().unwrap(),
            "join" => out.anchored([&self.0[0], &input]).emit(String::new()),
            "loose" => out.anchored(&self.0[..0]).emit(String::new()),
            _ => self.0.push(input),
        }
        Ok(())
    }

    fn flush(&mut self, _: &Flush, out: &mut Collector<String>) -> Result<()> {
        for input in self.0.drain(..) {
            out.emit(&input, input.to_string());
            input.ack();
        }
        Ok(())
    }
}

fn misbehaving() -> Test {
    of_words(|words| words.manual_bolt("unruly", Misbehave::default).sink("files", files()))
        .set("worker.max_retries=0")
}

#[test]
fn a_drop_a_panic_and_an_error_each_reject_one_record_and_no_other_kept_tuple() {
    let mut run = misbehaving().start();
    send_all(&mut run, 0, ["a", "drop", "panic", "fail", "error", "thread", "b"]);
    run.finish();
    assert_eq!(run.records::<String>("files"), ["a", "b"]);
    assert_eq!(
        Vec::from_iter(
            run.dead_letters()
                .iter()
                .map(|dead_letter| (dead_letter.offset(), dead_letter.error()))
        ),
        [
            (
                1,
                "gave up after 1 try: the tuple was dropped with no ack; call `ack` or `fail` on every tuple"
            ),
            (2, "gave up after 1 try: panicked: on purpose"),
            (3, "on purpose"),
            (4, "on purpose")
        ]
    );
}

#[test]
fn violating_one_root_or_emitting_without_an_anchor_stops_the_worker() {
    for (word, fix) in [("join", "take out its `ONE_ROOT`"), ("loose", "give `anchored` a tuple")] {
        let mut run = misbehaving().start();
        send_all(&mut run, 0, ["a", word]);
        assert!(run.fatal_error().to_string().ends_with(fix));
        assert_eq!(run.committed(0), 0);
    }
}

/// Writes its kept tuples at each flush, to a server that is down for the first hundred calls.
struct BulkWriter {
    kept: Vec<Unacked<String>>,
    flushes: u32,
    /// If false, a failed flush drops its tuples without an ack.
    keeps_on_failure: bool,
}

impl ManualBolt<String> for BulkWriter {
    type Out = ();

    fn process(&mut self, input: Unacked<String>, _: &mut Collector<()>) -> Result<()> {
        self.kept.push(input);
        Ok(())
    }

    fn flush(&mut self, _: &Flush, _: &mut Collector<()>) -> Result<()> {
        self.flushes += 1;
        if self.flushes <= 100 {
            self.kept.retain(|_| self.keeps_on_failure);
            return Err(Error::unavailable("down"));
        }
        self.kept.drain(..).for_each(Unacked::ack);
        Ok(())
    }
}

#[test]
fn an_outage_in_a_manual_bolt_causes_no_dead_letter() {
    for keeps in [false, true] {
        let test = of_words(move |words| {
            words
                .manual_bolt("bulk", move || BulkWriter {
                    kept: vec![],
                    flushes: 0,
                    keeps_on_failure: keeps,
                })
                .discard()
        });
        let mut run = test.set("worker.max_retries=0").start();
        send_all(&mut run, 0, ["a", "b"]);
        run.finish();
        assert_eq!((run.committed(0), dead_letter_origins(&mut run)), (2, vec![]));
    }
}

/// Adds up the numbers of one message.
struct Total {
    kept: Vec<Unacked<u64>>,
    /// Whether a flush first drops the tuples of failed attempts.
    purges: bool,
}

impl ManualBolt<u64> for Total {
    type Out = u64;

    const ONE_ROOT: bool = true;

    fn process(&mut self, input: Unacked<u64>, _: &mut Collector<u64>) -> Result<()> {
        self.kept.push(input);
        Ok(())
    }

    fn flush(&mut self, _: &Flush, out: &mut Collector<u64>) -> Result<()> {
        self.kept.retain(|number| !self.purges || number.is_live());
        if !self.kept.is_empty() {
            out.anchored(&self.kept).emit(self.kept.iter().map(|number| **number).sum());
        }
        self.kept.drain(..).for_each(Unacked::ack);
        Ok(())
    }
}

#[test]
fn tuples_of_a_failed_attempt_never_count_in_a_file() {
    for (purges, attempts) in [(true, 2), (false, 3)] {
        let test = of_words(move |lines| {
            let numbers = numbers(split(lines));
            numbers
                .manual_bolt("total", move || Total { kept: vec![], purges })
                .sink("files", files());
            numbers.sink("sink", AcceptAll);
        });
        let mut run = test.start();
        run.fail("sink", 0, 0, Error::retry("once"));
        run.send(0, "1 2 3");
        run.finish();
        assert_eq!(run.lines("files"), ["6"]);
        assert_eq!(run.stream::<u64>("number").len(), 3 * attempts);
    }
}
