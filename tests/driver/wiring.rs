//! Tests of the wiring mistakes that `Builder::build` refuses. The mistakes that the compiler
//! refuses are in `tests/mistakes`.

use rainband::test::Test;
use rainband::*;

use crate::support::*;

#[track_caller]
fn assert_refused(test: Test, reason: &str) {
    let error = test.try_start().err().expect("it was built").to_string();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn a_stream_or_an_output_that_goes_nowhere_is_refused() {
    assert_refused(
        of_numbers(|_| {}),
        "nothing takes the output of `number`; end its stream in `.sink` or `.discard`",
    );
    let extra = of_numbers(|numbers| {
        numbers.discard();
        numbers.output(Output::<u8>::new("late"));
    });
    assert_refused(extra, "nothing takes the output \"late\" of `number`");
    assert_refused(topology(|_| {}), "the topology has no spout");
}

#[test]
fn an_output_must_come_from_one_bolt_and_have_one_type() {
    let merged =
        of_words(|words| words.merge(split(words)).output(Output::<u8>::new("late")).discard());
    assert_refused(merged, "take it straight from the bolt that emits it");
    let twice = of_words(|words| {
        words.output(Output::<u8>::new("late")).discard();
        words.output(Output::<u16>::new("late")).discard();
    });
    assert_refused(twice, "`kafka-text` has another of that name");
}

#[test]
fn wrong_counts_merges_and_spouts_are_refused() {
    assert_refused(of_words(|w| w.shuffle(0).map("m", |_| ()).discard()), "`m` has 0 tasks");
    assert_refused(
        of_words(|w| w.async_bolt("m", 0, VariableDelay::default).discard()),
        "`m` has a concurrency of 0",
    );
    assert_refused(of_words(|w| w.merge(w).discard()), "`kafka-text` is merged with itself");
    let twice = topology(|t| {
        text(t, "kafka").discard();
        t.spout("again", KafkaSpout::new(section("kafka"))).discard();
    });
    assert_refused(twice, "the spouts `kafka` and `again` both read `in`");
}

#[test]
fn joined_tuples_may_not_reach_a_stateful_bolt() {
    let test = of_numbers(|numbers| {
        let lists = numbers.manual_bolt("gather", CollectList::of(2));
        lists.map("show", |list| format!("{list:?}")).stateful_bolt("count", || Count);
    });
    assert_refused(
        test,
        "the stateful bolt `count` follows `gather`, which may anchor one output to several",
    );
}

#[test]
fn a_manual_bolt_may_not_join_streams_from_before_and_after_a_stateful_one() {
    let test = of_numbers(|numbers| {
        let fresh = numbers.dedup("dedup", |number| number, SECOND);
        numbers.merge(fresh).manual_bolt("gather", CollectList::of(2)).discard();
    });
    assert_refused(test, "`gather` joins streams from before and after the stateful bolt `dedup`");

    let apart = topology(|t| {
        let fresh = text(t, "other").dedup("dedup", |word| word, SECOND);
        numbers(text(t, "kafka").merge(fresh))
            .global()
            .manual_bolt("gather", CollectList::of(2))
            .sink("files", files());
    });
    let mut run = apart.start();
    run.send(("in", 0), "1");
    run.send(("other", 0), "2");
    run.finish();
    assert_eq!(run.lines("files"), ["[1,2]"]);
}

#[test]
fn a_sink_may_not_choose_among_the_topics_of_joined_tuples() {
    let test = topology(|t| {
        let numbers = numbers(text(t, "kafka").merge(text(t, "other")));
        let settings = "files = { url = 'file:///data', topics = 'other' }";
        let config = Config::parse(settings).unwrap();
        let one_topic_only = FileBolt::new(config.section("files").unwrap());
        numbers.sink("all", AcceptAll);
        numbers.global().manual_bolt("gather", CollectList::of(2)).sink("files", one_topic_only);
    });
    assert_refused(test, "the `topics` of `files` cannot leave out `in`");
}

#[test]
fn a_misspelt_section_is_refused() {
    let test = of_words(|words| words.discard()).set("worrker.max_retries=1");
    assert_refused(test, "`worrker` is not a known section; did you mean `worker`?");
}
