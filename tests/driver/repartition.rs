//! Tests of `repartition`, which moves tuples by key through an internal Kafka topic: what a tuple
//! keeps on the way, how crashes affect it, and what may not follow it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rainband::test::Test;
use rainband::*;

use crate::support::*;

fn by_word() -> Repartition<String> {
    Repartition::by(|word: &String| word).partitions(3)
}

#[test]
fn counts_are_across_partitions_and_survive_a_crash() {
    let test = of_words(|lines| {
        split(lines)
            .repartition_with("by-word", by_word())
            .stateful_bolt("count", || Count)
            .sink("files", files())
    });
    for mut run in under_seeds(&test, 10) {
        run.send(0, "rain and rain");
        run.send(1, "wind and rain");
        run.restart();
        run.finish();
        let totals =
            (0..3).flat_map(|partition| run.state::<String, u64>("count", ("by-word", partition)));
        assert_eq!(sorted(totals.collect()), pairs([("and", 2), ("rain", 3), ("wind", 1)]));
        assert_eq!((run.lines("files").len(), run.committed(0)), (6, 1));
    }
}

#[test]
fn a_tuple_keeps_its_message_through_two_repartitions() {
    let describe = |word: Tuple<String>, out: &mut Emitter<String>| {
        let message = word.message();
        let text = |bytes| String::from_utf8_lossy(bytes);
        let headers = Vec::from_iter(message.headers().map(|(name, _)| text(name)));
        out.emit(format!(
            "{}:{}:{} {:?} {:?} {headers:?}",
            word.topic(),
            word.partition(),
            message.offset(),
            message.timestamp(),
            message.key().map(text)
        ));
        Ok(())
    };
    let test = of_words(move |words| {
        let twice = words
            .repartition("one", |word| word)
            .repartition_with("two", Repartition::by_value(String::len));
        twice.bolt_fn("describe", describe).sink("files", files());
    });
    let mut run = test.start();
    run.send(4, NewMessage::tombstone("k"));
    run.send(4, NewMessage::new("a").key("ann").header("rainband.repartition", "x").timestamp(5));
    run.finish();
    assert_eq!(
        run.records::<String>("files"),
        [r#"in:4:1 Some(5) Some("ann") ["rainband.repartition"]"#]
    );
    assert!(run.files("files").keys().all(|path| path.starts_with("in/")));
}

#[test]
fn sinks_behind_a_global_dedup_take_the_topics_that_they_name() {
    let settings = "name = 'n'\nkafka.topics = ['a', 'b']\ndedup.scope = 'global'\n\
        [[files]]\nname = 'a'\ntopics = 'a'\nurl = 'file:///data'\n[[files]]\nname = 'b'\ntopics = 'b'\nurl = 'file:///data'";
    let mut run = Test::new(ingest).settings(settings).start();
    for (topic, value) in
        [("a", r#"{"id":1}"#), ("b", r#"{"id": 2}"#), ("b", r#"{"id":1}"#), ("a", "{}")]
    {
        run.send((topic, 0), value);
        run.finish();
    }
    assert_eq!([run.lines("a"), run.lines("b")], [[r#"{"id":1}"#], [r#"{"id": 2}"#]]);
    assert_eq!(dead_letter_origins(&mut run), [(0, 1, "dedup".to_owned())]);
}

#[test]
fn what_a_join_emits_passes_and_holds_its_roots_until_it_is_sent() {
    let test = of_numbers(|numbers| {
        let pairs = numbers.global().manual_bolt("pair", CollectList::of(2));
        pairs.repartition_with("across", Repartition::by_value(|_| 0)).sink("files", files());
    });
    for mut run in under_seeds(&test, 10) {
        (0..2).for_each(|partition| send_all(&mut run, partition, [partition]));
        run.finish();
        assert_eq!(run.lines("files"), ["[0,1]"]);
    }
}

#[test]
fn a_record_that_is_too_large_for_a_repartition_is_one_dead_letter() {
    let mut run =
        of_words(|words| words.repartition_with("across", by_word()).sink("files", files()))
            .start();
    send_all(&mut run, 0, ["x".repeat(8_000_001), "a".to_owned()]);
    run.finish();
    assert_eq!(
        (dead_letter_origins(&mut run), run.lines("files").len()),
        (vec![(0, 0, "across".to_owned())], 1)
    );
}

#[test]
fn check_crashes_compares_what_is_sent() {
    let test = of_words(|lines| {
        split(lines).repartition_with("by-word", by_word()).sink("files", files())
    });
    assert_eq!(test.check_crashes(5, [(0, "a b"), (1, "b c")]), ["what `by-word` sends"]);
}

#[test]
#[should_panic(expected = "crashes change what `across` sends")]
fn check_crashes_finds_a_nondeterministic_bolt_before_a_repartition() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let test = of_words(|words| {
        words.map("flaky", |_| CALLS.fetch_add(1, Relaxed)).repartition("across", |n| n).discard()
    });
    test.check_crashes(5, [(0, "a")]);
}

#[test]
fn success_markers_and_deletes_behind_a_repartition_are_refused() {
    let settings = "files = { url = 'file:///d', success_after = '1m' }";
    let test = Test::new(|config| {
        let t = Topology::builder("test");
        let words = text(&t, "kafka").repartition_with("across", by_word());
        words.sink("files", FileBolt::new(config.section("files")?));
        t.build()
    });
    let error = test.settings(settings).try_start().err().unwrap();
    assert!(error.to_string().contains("take out `success_after`"), "{error}");

    let test =
        of_words(|words| words.repartition_with("across", by_word()).sink("rows", DeletingSink));
    let error = test.try_start().err().unwrap();
    assert!(error.to_string().contains("deletes on tombstones"), "{error}");
}

/// A sink that asks for tombstones.
struct DeletingSink;

impl Sink<String> for DeletingSink {
    fn options(&self) -> SinkOptions {
        SinkOptions::default().tombstones(true)
    }

    async fn write(&self, _: Tuple<'_, String>) -> Result<()> {
        Ok(())
    }
}

/// Sends a message with a later timestamp and then one with an earlier, and returns their write
/// timestamps behind a repartition. With `counts`, a stateful bolt also follows the repartition.
fn write_timestamps(counts: bool) -> Vec<u64> {
    let test = of_words(move |words| {
        let words = words.repartition_with("across", by_word().partitions(1));
        if counts {
            words.stateful_bolt("count", || Count).discard();
        }
        let time = |word: Tuple<String>, out: &mut Emitter<u64>| {
            out.emit(word.message().write_timestamp() as u64);
            Ok(())
        };
        words.bolt_fn("time", time).sink("files", files());
    });
    let mut run = test.start();
    for (partition, timestamp) in [(0, 9), (1, 5)] {
        run.send(partition, NewMessage::new("a").timestamp(timestamp));
        run.finish();
    }
    sorted(run.records("files"))
}

#[test]
fn write_timestamps_are_the_origins_unless_a_stateful_bolt_sets_the_order() {
    assert_eq!([false, true].map(write_timestamps), [[5000, 9000], [9000, 9001]]);
}
