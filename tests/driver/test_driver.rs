//! Tests of the test driver itself: that a seed fixes a run, that crashes, revokes, failures and
//! outages can be injected, and that a mistake in a test gives a useful panic.

use rainband::test::{Driver, Test};
use rainband::*;

use crate::support::*;

fn word_count() -> Test {
    of_words(|lines| {
        let counts =
            split(lines).shuffle(3).map("same", String::clone).stateful_bolt("count", || Count);
        counts.sink("sink", AcceptAll);
        counts.sink("files", files());
    })
}

#[test]
fn one_seed_gives_one_run_even_side_by_side_and_another_seed_another() {
    let run_with_seed = |seed| {
        let mut run = word_count().seed(seed).start();
        for partition in 0..4 {
            send_all(&mut run, partition, (0..20).map(|n| format!("{partition} {n} x")));
        }
        run.restart();
        run.finish();
        (run.stream::<String>("same"), run.files("files"))
    };
    let threads = [1, 1, 2].map(|seed| std::thread::spawn(move || run_with_seed(seed)));
    let [first, again, other] = threads.map(|thread| thread.join().unwrap());
    assert_eq!(first, again);
    assert_ne!(first.0, other.0);
}

#[test]
fn files_state_and_offsets_commit_together_and_a_crash_discards_uncommitted_work() {
    let counts = |run: &mut Driver| Vec::from_iter(run.state::<String, u64>("count", 0));
    let mut run = word_count().start();
    run.send(0, "a a");
    run.advance(299 * SECOND);
    assert_eq!((run.committed(0), counts(&mut run), run.files("files").len()), (0, vec![], 0));
    run.advance(SECOND);
    run.send(0, "a");
    run.crash();
    assert_eq!(run.stream::<Pair>("sink").len(), 3);
    assert_eq!((run.committed(0), counts(&mut run)), (1, pairs([("a", 2)])));
    run.restart();
    run.stop();
    assert_eq!(run.stream::<Pair>("sink").len(), 4);
    assert_eq!(run.records::<Pair>("files"), pairs([("a", 1), ("a", 2), ("a", 3)]));
    assert!(run.files("files").keys().all(|path| path.starts_with("in/part-")));
}

#[test]
fn a_revoked_partition_is_committed_and_left_alone_until_it_comes_back_with_its_state() {
    let mut run = word_count().start();
    run.send(0, "a");
    run.send(1, "b");
    run.revoke(1);
    assert_eq!(run.committed(1), 1);
    run.send(1, "b");
    run.finish();
    assert_eq!(run.committed(1), 1);
    run.assign(1);
    run.finish();
    assert_eq!(run.records::<Pair>("files").last(), Some(&("b".to_owned(), 2)));
}

#[test]
fn a_tuple_that_fails_often_enough_is_a_dead_letter_and_an_outage_never_makes_one() {
    let mut run = word_count().set("worker.max_retries=1").start();
    run.take_down("sink");
    run.take_down("files");
    (0..2).for_each(|_| run.fail("split", 0, 0, Error::retry("no")));
    run.fail("split", 0, 1, Error::retry("no"));
    send_all(&mut run, 0, ["a", "b"]);
    run.advance(600 * SECOND);
    run.bring_up("files");
    run.advance(600 * SECOND);
    assert_eq!(run.lines("files").len(), 0);
    run.bring_up("sink");
    run.finish();
    assert_eq!(run.records::<Pair>("files"), pairs([("b", 1)]));
    assert_eq!(dead_letter_origins(&mut run), [(0, 0, "split".into())]);
}

#[test]
fn a_tuple_keeps_its_key_headers_and_time_and_compressed_files_are_read() {
    let define = |config: &Config| {
        let t = Topology::builder("test");
        let words = text(&t, "kafka").global().map("same", String::clone);
        let described = words.bolt_fn("tell", |word, out| {
            let message = word.message();
            let header = message.headers().next().map(|(name, _)| name.to_vec());
            out.emit((word.to_string(), message.key().map(Vec::from), header, message.timestamp()));
            Ok(())
        });
        described.sink("files", FileBolt::new(config.section("files")?));
        t.build()
    };
    for compression in ["gzip", "zstd"] {
        let test =
            Test::new(define).settings(SETTINGS).set(format!("files.compression={compression}"));
        let mut run = test.start_time(5000).start();
        run.send(0, NewMessage::new("a").key("k").header("h", "v").timestamp(7));
        run.send_json(0, &1);
        run.finish();
        assert_eq!(run.lines("files"), [r#"["a",[107],[104],7]"#, r#"["1",null,null,5000]"#]);
    }
}

#[test]
#[should_panic(
    expected = "in:0 is not committed after an hour on the test's clock. Is a sink down"
)]
fn finish_says_what_is_stuck() {
    let mut run = word_count().start();
    run.take_down("sink");
    run.send(0, "a");
    run.finish();
}

#[test]
#[should_panic(expected = "the worker has stopped: `split` failed on in:0:0: broken")]
fn an_unexpected_fatal_error_fails_the_test() {
    let mut run = word_count().start();
    run.fail("split", 0, 0, Error::fatal("broken"));
    run.send(0, "a");
    run.finish();
}

#[test]
#[should_panic(expected = "there is no component `cuont`; there are kafka, kafka-text, split")]
fn an_unknown_component_name_lists_the_known_names() {
    word_count().start().stream::<Pair>("cuont");
}

#[test]
#[should_panic(expected = "`fail` did nothing: no tuple of in:0:0 came to `split` after it")]
fn a_failure_that_never_happens_fails_the_test() {
    let mut run = word_count().start();
    run.send(0, "a");
    run.advance(SECOND);
    run.fail("split", 0, 0, Error::retry("too late"));
    run.finish();
}
