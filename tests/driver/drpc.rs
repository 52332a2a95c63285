//! Tests of `gather`, which collects all tuples that derive from one message, and of DRPC
//! functions, which are built on it.

use rainband::test::Test;
use rainband::*;

use crate::support::*;

#[test]
fn gather_gets_each_part_once_and_in_order_through_crashes() {
    let test = of_words(|lines| {
        let words = split(lines).shuffle(3).try_map("check", |word| {
            if word == "bad" { Err(Error::reject("bad")) } else { Ok(word.clone()) }
        });
        let slow = words.filter("some", |word| word != "none").async_bolt(
            "slow",
            8,
            VariableDelay::default,
        );
        slow.gather("gather", |_, words| Ok(Vec::from_iter(words.into_iter().cloned()).join("+")))
            .sink("files", files());
    });
    let input = ["a b c d", "none", "e bad f", "g h"];
    for mut run in under_seeds(&test, 5) {
        run.fail("slow", 0, 0, Error::retry("once"));
        send_all(&mut run, 0, input);
        run.finish();
        assert_eq!(run.records::<String>("files"), ["a+b+c+d", "", "g+h"]);
        assert_eq!(dead_letter_origins(&mut run), [(0, 2, "check".to_owned())]);
    }
    test.check_crashes(10, input.map(|line| (0, line)));
}

#[test]
fn a_function_cannot_keep_state() {
    let define = |config: &Config| {
        let t = Topology::builder("test");
        Drpc::new(config.section("drpc")?)?.function(
            &t,
            "f",
            |words| words.stateful_bolt("count", || Count),
            |_, counts| Ok(counts.len()),
        );
        t.build()
    };
    let error = Test::new(define).settings("[drpc]").try_start().err().unwrap().to_string();
    assert!(
        error.contains("a request to `f` runs alone and in one worker, so `count` cannot"),
        "{error}"
    );
}
