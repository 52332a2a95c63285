//! Tests of windows and windowed joins: by count, by record time and by the clock, with late
//! records, idle partitions and crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rainband::test::{Driver, Test};
use rainband::*;
use serde_json::{Value, json};

use crate::support::*;

const MS: Duration = Duration::from_millis(1);

fn lists(run: &mut Driver) -> Vec<Vec<u64>> {
    run.records::<Windowed<(), Vec<u64>>>("files").into_iter().map(|window| window.value).collect()
}

#[test]
fn a_count_window_slides() {
    let mut run = of_numbers(|numbers| {
        numbers.window("window", Window::sliding_count(5, 2)).list().sink("files", files())
    })
    .start();
    send_all(&mut run, 0, 1..=3);
    run.finish();
    run.restart();
    send_all(&mut run, 0, 4..=8);
    run.finish();
    assert_eq!(
        lists(&mut run),
        [vec![1, 2], vec![1, 2, 3, 4], vec![2, 3, 4, 5, 6], vec![4, 5, 6, 7, 8]]
    );
}

#[test]
fn a_window_of_record_time_waits_for_its_lateness_and_has_a_late_stream() {
    const LATE: Output<u64> = Output::new("late");
    let test = of_numbers(|times| {
        let window = Window::sliding(20 * MS, 10 * MS).lateness(5 * MS).idle(None);
        let lists = times.window("window", window).time(|&time| time as i64).late_to(LATE).list();
        lists.sink("files", files());
        lists.output(LATE).sink("late", AcceptAll);
    });
    let mut run = test.start();
    send_all(&mut run, 0, [603, 605, 607, 618, 626, 636, 600]);
    run.finish();
    assert_eq!(lists(&mut run), [vec![603, 605, 607], vec![603, 605, 607, 618], vec![618, 626]]);
    assert_eq!((run.stream::<u64>("late"), run.committed(0)), (vec![600], 7));
}

/// Computes the windows in one pass, as the reference for the engine. Returns each closed window as
/// `{start, end, key, value}`, and the offsets of the late records.
fn batch_windows(times: &[u64], size: u64, step: u64, lateness: u64) -> (Vec<Value>, Vec<i64>) {
    let mut closed = 0;
    let mut sums = BTreeMap::new();
    let mut late = Vec::new();
    for (offset, &time) in (0..).zip(times) {
        let first = time / step * step + step;
        if first <= closed {
            late.push(offset);
        }
        for end in (first..=time + size).step_by(step as usize).filter(|_| first > closed) {
            *sums.entry((end, time % 3)).or_insert(0) += time;
        }
        closed = closed.max(time.saturating_sub(lateness));
    }
    let sums = sums.into_iter().filter(|((end, _), _)| *end <= closed);
    (sums.map(|((end, key), sum)| json!({ "start": end - size, "end": end, "key": key, "value": sum })).collect(), late)
}

#[test]
fn windows_equal_a_batch_computation_under_crashes() {
    for seed in 0..8 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let step = rng.u64(1..30);
        let lateness = rng.u64(..25);
        let size = step + rng.u64(..60) * (seed % 4).min(1);
        let times = Vec::from_iter((0..60).map(|n| 1000 + 8 * n + rng.u64(..45)));
        let test = of_numbers(move |times| {
            let window = Window::sliding(size as u32 * MS, step as u32 * MS)
                .lateness(lateness as u32 * MS)
                .idle(None);
            let keyed =
                times.window("window", window).time(|&time| time as i64).key(|time| time % 3);
            keyed
                .fold(|sum: &mut u64, time| *sum += time, |sum, later| *sum += later)
                .sink("files", files());
        });
        let mut run = test.clone().seed(seed).start();
        for part in times.chunks(7) {
            send_all(&mut run, 0, part);
            if rng.bool() { run.finish() } else { run.restart() }
        }
        run.finish();
        let late = Vec::from_iter(BTreeSet::from_iter(
            dead_letter_origins(&mut run).into_iter().map(|dead_letter| dead_letter.1),
        ));
        assert_eq!(
            (run.records::<Value>("files"), late),
            batch_windows(&times, size, step, lateness)
        );
        assert!(test.check_crashes(4, times.iter().map(|time| (0, time.to_string()))).len() >= 2);
    }
}

/// Returns a test that writes the two most frequent words of each window.
fn counts(window: Window) -> Test {
    of_words(move |words| {
        words.window("window", window).key(String::clone).top(2).sink("files", files())
    })
}

fn tops(run: &mut Driver) -> Vec<Vec<Pair>> {
    run.finish();
    run.records::<Windowed<(), Vec<Pair>>>("files").into_iter().map(|window| window.value).collect()
}

#[test]
fn an_open_window_holds_no_offset_back_and_closes_on_an_idle_partition() {
    let mut run = counts(Window::tumbling(10 * SECOND).idle(5 * SECOND)).start();
    send_all(&mut run, 0, ["b", "a", "c", "c"]);
    assert_eq!((tops(&mut run), run.committed(0)), (vec![], 4));
    run.restart();
    run.advance(12 * SECOND);
    assert_eq!(tops(&mut run).len(), 0);
    run.advance(10 * SECOND);
    assert_eq!(tops(&mut run), [pairs([("c", 2), ("a", 1)])]);
    run.restart();
    run.advance(60 * SECOND);
    assert_eq!(tops(&mut run).len(), 1);
}

#[test]
fn a_window_by_the_clock_ignores_timestamps() {
    let mut run = counts(Window::tumbling(10 * SECOND).by_clock()).start();
    run.send(0, "a");
    run.send(0, NewMessage::new("a").timestamp(1));
    run.advance(11 * SECOND);
    run.send(0, "b");
    run.advance(11 * SECOND);
    assert_eq!(tops(&mut run), [pairs([("a", 2)]), pairs([("b", 1)])]);
}

#[test]
fn a_join_waits_for_the_slower_topic() {
    let test = topology(|t| {
        let first = |text: &String| text[..1].to_owned();
        let join = Join::on(first, first, Window::tumbling(10 * SECOND)).partitions(2);
        text(t, "kafka")
            .join("join", text(t, "other"), join)
            .flat_map("pairs", |both| {
                Vec::from_iter(both.pairs().map(|(left, right)| format!("{left}+{right}")))
            })
            .sink("files", files());
    });
    for mut run in under_seeds(&test, 3) {
        let now = run.now_ms();
        for (topic, text, seconds) in [
            ("in", "a1", 1),
            ("in", "a2", 2),
            ("in", "b1", 3),
            ("in", "a3", 25),
            ("other", "a4", 9),
            ("other", "c1", 9),
            ("other", "b2", 11),
            ("other", "a5", 29),
        ] {
            run.send((topic, 0), NewMessage::new(text).timestamp(now + 1000 * seconds));
            run.advance(SECOND);
            run.restart();
        }
        run.advance(180 * SECOND);
        run.finish();
        assert_eq!(sorted(run.records::<String>("files")), ["a1+a4", "a2+a4", "a3+a5"]);
        assert_eq!(dead_letter_origins(&mut run), []);
    }
}

#[test]
fn a_rejected_window_result_is_quoted_in_its_dead_letter_and_the_others_are_written() {
    let test = of_words(|words| {
        let counts = words.window("window", Window::tumbling_count(5)).key(String::clone).count();
        let check = |count: &Windowed<String, u64>| match &*count.key {
            "bad 1" | "bad 2" => Err(Error::reject("no")),
            key => Ok(key.to_owned()),
        };
        // This bolt fails after the dead letters are durable, so no retry may write them again.
        let tries = AtomicU32::new(0);
        let fail_twice = move |key: &String| match &**key {
            "e" if tries.fetch_add(1, Relaxed) % 3 < 2 => Err(Error::retry("not yet")),
            key => Ok(key.to_owned()),
        };
        let keys =
            counts.tappable().try_map("check", check).async_bolt("wait", 1, VariableDelay::default);
        keys.try_map("stumble", fail_twice).sink("files", files());
    });
    for mut run in under_seeds(&test, 3) {
        send_all(&mut run, 0, ["a", "bad 1", "c", "bad 2", "e"]);
        run.finish();
        assert_eq!(run.records::<String>("files"), ["a", "c", "e"]);
        let quoted =
            |key| format!(r#"no. The tuple is {{"start":0,"end":5,"key":"{key}","value":1}}"#);
        let errors =
            run.dead_letters().iter().map(|dead_letter| dead_letter.error().to_owned()).collect();
        assert_eq!(sorted(errors), ["bad 1", "bad 2"].map(quoted));
    }
}

#[test]
fn a_key_of_a_long_text_crosses_a_repartition_and_comes_back_after_a_crash() {
    let test = of_words(|lines| {
        let urls = lines.map("url", |line| StrKey(line.clone()));
        urls.repartition("by-url", |url| url)
            .window("window", Window::tumbling_count(2))
            .key(StrKey::clone)
            .count()
            .map("count", |count| count.value)
            .sink("files", files())
    });
    let mut run = test.start();
    for _ in 0..2 {
        run.restart();
        run.send(0, format!("https://example.com/{}", "x".repeat(9000)));
        run.finish();
    }
    assert_eq!((run.records::<u64>("files"), dead_letter_origins(&mut run)), (vec![2], vec![]));
}

/// A key that can be deserialized only through `visit_str`, like URLs and most other parsed text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct StrKey(String);

impl<'de> serde::Deserialize<'de> for StrKey {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Text;
        impl serde::de::Visitor<'_> for Text {
            type Value = StrKey;
            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("text")
            }
            fn visit_str<E>(self, text: &str) -> Result<StrKey, E> {
                Ok(StrKey(text.to_owned()))
            }
        }
        input.deserialize_str(Text)
    }
}

#[test]
fn a_window_with_no_step_is_refused() {
    let error = counts(Window::sliding(SECOND, 2 * SECOND)).try_start().err().unwrap();
    assert!(error.to_string().contains("the window `window` needs a step"), "{error}");
}
