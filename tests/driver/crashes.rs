//! Tests of `Test::check_crashes`, which compares runs with crashes against a run without. It must
//! pass a deterministic topology, and fail one whose output depends on where the crashes fall.

use std::collections::HashMap;

use rainband::test::Test;
use rainband::*;

use crate::support::*;

fn check(test: &Test) -> Vec<String> {
    test.check_crashes(50, (0..24).map(|n| (n % 2, format!("w{}", n % 5))))
}

#[test]
fn a_stateful_count_passes() {
    let test = of_words(|words| {
        let good = words
            .try_map("good", |w| if w == "w3" { Err(Error::reject("bad")) } else { Ok(w.clone()) });
        good.stateful_bolt("count", || Count).sink("files", files());
    });
    let compared = [
        "the dead letters",
        "the files of `files` from in:0",
        "the files of `files` from in:1",
        "the state of `count` in in:0",
        "the state of `count` in in:1",
    ];
    assert_eq!(check(&test), compared);
}

#[test]
#[should_panic(expected = "crashes change the files of `files` from in:")]
fn a_count_outside_the_state_is_exposed() {
    check(&of_words(|words| words.bolt("count", InMemoryCount::default).sink("files", files())));
}

/// Stores a `HashMap` for each word, and with `reads_clock` also the time at which the word was
/// seen.
struct StoreMapAndTime {
    clock: Option<Clock>,
    reads_clock: bool,
}

impl StatefulBolt<String> for StoreMapAndTime {
    type Key = String;
    type Value = (HashMap<u8, u8>, Option<i64>);
    type Out = ();

    fn open(&mut self, context: &Context) -> Result<()> {
        self.clock = self.reads_clock.then(|| context.clock());
        Ok(())
    }

    fn process(
        &mut self,
        word: Tuple<String>,
        state: &mut State<String, Self::Value>,
        _: &mut Emitter<()>,
    ) -> Result<()> {
        state.put(
            word.to_string(),
            ((0..9).zip(0..9).collect(), self.clock.as_ref().map(Clock::now_ms)),
        )
    }
}

#[test]
fn the_order_of_a_map_in_state_does_not_count() {
    assert_eq!(
        check(&of_words(|words| words
            .stateful_bolt("keep", || StoreMapAndTime { clock: None, reads_clock: false })
            .discard()))
        .len(),
        2
    );
}

#[test]
#[should_panic(expected = "crashes change the state of `keep` in in:0")]
fn reading_the_clock_is_exposed() {
    check(&of_words(|words| {
        words.stateful_bolt("keep", || StoreMapAndTime { clock: None, reads_clock: true }).discard()
    }));
}

#[test]
#[should_panic(expected = "the run without faults left no file, row, state or dead letter")]
fn a_check_with_nothing_to_compare_does_not_pass() {
    let test = of_numbers(|numbers| {
        numbers.manual_bolt("gather", CollectList::of(2)).sink("files", files())
    });
    test.check_crashes(1, [(0, "1")]);
}

#[test]
fn rows_of_parquet_are_checked_and_read_as_json() {
    let folder = tempfile::tempdir().unwrap();
    let schema = folder.path().join("row.avsc");
    let fields = r#"[{"name": "id", "type": "int"}, {"name": "n", "type": "int", "default": 7}]"#;
    std::fs::write(&schema, format!(r#"{{"type": "record", "name": "Row", "fields": {fields}}}"#))
        .unwrap();
    let test = Test::new(rainband::ingest)
        .settings(
            "name = 't'\nkafka.topics = 'in'\nfiles = { url = 'file:///data', format = 'parquet' }",
        )
        .set(format!("files.schema={}", schema.display()));
    let input = [(0, r#"{"id":1}"#), (0, r#"{"id":"2"}"#), (0, r#"{"id":3,"n":0,"x":1}"#)];
    let mut run = test.start();
    input.iter().for_each(|&(partition, value)| _ = run.send(partition, value));
    run.finish();
    assert_eq!(run.lines("files"), [r#"{"id":1,"n":7}"#, r#"{"id":3,"n":0,"_extra":"{\"x\":1}"}"#]);
    assert_eq!(run.dead_letters().len(), 1);
    test.check_crashes(20, input);
}

#[test]
fn topics_that_skip_some_steps_are_written_once() {
    let settings = "
        name = 't'
        kafka.topics = 'a, b, c'
        files.url = 'file:///data'
        dedup = [{ name = 'a', topics = 'a' }, { name = 'b', topics = 'b', key = 'n' }]
        filter = { topics = 'b|c', keep = 'record.id > 0' }
        shape = { topics = 'a|c', drop = 'n' }
    ";
    let test = Test::new(rainband::ingest).settings(settings);
    let records =
        [(0, 0), (1, 1), (1, 2), (2, 2)].map(|(id, n)| format!(r#"{{"id":{id},"n":{n}}}"#));
    let of_topic = |topic| records.clone().map(|record| ((topic, 0), record));
    let input = ["a", "b", "c"].map(of_topic).concat();

    let mut run = test.start();
    input.iter().for_each(|(partition, value)| _ = run.send(*partition, value.as_str()));
    run.finish();
    assert_eq!(run.lines("files").len(), 3 + 2 + 3);
    assert_eq!(run.stream::<rainband::Json>("dedup-b").len(), 2);
    test.check_crashes(30, input);
}
