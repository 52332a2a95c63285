//! Tests of the groupings, which choose the task of a bolt that gets each tuple: fields, global,
//! all, shuffle, partition, direct and custom.

use std::collections::{BTreeMap, BTreeSet};

use rainband::test::Driver;
use rainband::*;

use crate::support::*;

/// Emits each number with the index of the task that received it.
#[derive(Default)]
struct TagWithTask(usize);

impl Bolt<u64> for TagWithTask {
    type Out = (usize, u64);

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0 = context.task();
        Ok(())
    }

    fn process(&mut self, number: Tuple<u64>, out: &mut Emitter<(usize, u64)>) -> Result<()> {
        out.emit((self.0, *number));
        Ok(())
    }
}

/// Starts a topology that sends numbers through the grouping `group` to [`TagWithTask`].
fn start_grouped(group: fn(Stream<u64>) -> Stream<u64, Grouped>) -> Driver {
    of_numbers(move |numbers| group(numbers).bolt("witness", TagWithTask::default).discard())
        .start()
}

/// Returns the numbers that each task has received.
fn by_task(run: &mut Driver) -> BTreeMap<usize, Vec<u64>> {
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for (task, number) in run.stream::<(usize, u64)>("witness") {
        tasks.entry(task).or_default().push(number);
    }
    tasks
}

#[test]
fn a_fields_grouping_brings_each_word_to_one_counter_and_global_to_one_total() {
    let test = of_words(|words| {
        let counts = words.fields(4, |word| word).bolt("count", InMemoryCount::default);
        counts
            .map("one", |_| String::new())
            .global()
            .bolt("total", InMemoryCount::default)
            .discard();
    });
    for mut run in under_seeds(&test, 10) {
        for (partition, word) in [(0, "ann"), (1, "bob"), (2, "cy"), (3, "ann")] {
            run.send(partition, word);
        }
        assert_eq!(
            sorted(run.stream::<Pair>("count")),
            pairs([("ann", 1), ("ann", 2), ("bob", 1), ("cy", 1)])
        );
        assert_eq!(sorted(run.stream_with("total", |total: &Pair| total.1)), [1, 2, 3, 4]);
    }
}

#[test]
fn fields_use_every_task_and_never_split_a_key() {
    let mut run = start_grouped(|numbers| numbers.fields_by_value(4, |number| number % 50));
    send_all(&mut run, 0, 0..500);
    let keys = |numbers: &Vec<u64>| BTreeSet::from_iter(numbers.iter().map(|n| n % 50)).len();
    let tasks = by_task(&mut run);
    assert_eq!((tasks.len(), tasks.values().map(keys).sum::<usize>()), (4, 50));
}

#[test]
fn an_all_grouping_shows_a_tuple_to_each_task_once() {
    let mut run = start_grouped(|numbers| numbers.all(6));
    run.send(0, "7");
    assert_eq!(by_task(&mut run), (0..6).map(|task| (task, vec![7])).collect());
}

#[test]
fn a_shuffle_is_even_for_large_batches_and_for_single_records() {
    let mut run = start_grouped(|numbers| numbers.shuffle(6));
    send_all(&mut run, 0, 0..30_000);
    assert_eq!(Vec::from_iter(by_task(&mut run).values().map(Vec::len)), [5000; 6]);
    for number in 0..12 {
        run.send(0, number.to_string());
        run.finish();
    }
    assert_eq!(Vec::from_iter(by_task(&mut run).values().map(Vec::len)), [5002; 6]);
}

#[test]
fn a_partition_grouping_keeps_each_partition_together_and_in_order() {
    let mut run = start_grouped(|numbers| numbers.by_partition(2));
    send_all(&mut run, 0, 0..5);
    send_all(&mut run, 1, 10..15);
    assert_eq!(
        sorted(by_task(&mut run).into_values().collect()),
        [Vec::from_iter(0..5), Vec::from_iter(10..15)]
    );
}

#[test]
fn direct_and_custom_groupings_choose_their_tasks() {
    let mut run = start_grouped(|numbers| {
        let aimed = numbers.bolt_fn("aim", |number, out| {
            out.emit_direct(*number as usize / 10, *number);
            Ok(())
        });
        aimed.direct(3)
    });
    send_all(&mut run, 0, [21, 5, 22]);
    assert_eq!(by_task(&mut run), [(0, vec![5]), (2, vec![21, 22])].into());
    run.finish();
    run.send(0, "30");
    assert_eq!(
        run.fatal_error().to_string(),
        "`witness` failed on in:0:3: task 3 was chosen, but the bolt's tasks are 0 to 2"
    );
    assert_eq!(run.committed(0), 3);

    let mut run = start_grouped(|numbers| numbers.custom(3, |number| 0..*number as usize));
    send_all(&mut run, 0, [2, 0, 1]);
    run.finish();
    assert_eq!(by_task(&mut run), [(0, vec![2, 1]), (1, vec![2])].into());
}

#[test]
fn a_direct_grouping_with_no_target_stops_the_worker_and_loses_nothing() {
    let mut run = start_grouped(|numbers| numbers.direct(2));
    run.send(0, "1");
    assert!(run.fatal_error().to_string().ends_with("must use `emit_direct`"));
    assert_eq!(run.committed(0), 0);
}

#[test]
fn files_and_state_behind_parallel_bolts_get_each_tuple_once_and_in_emit_order() {
    let test = of_words(|lines| {
        let words = split(lines).shuffle(3).map("upper", |word| word.to_uppercase());
        let words = words.async_bolt("delay", 8, VariableDelay::default);
        let words = words.fields(4, |word| word).filter("real", |word| word != "UM");
        words
            .stateful_bolt("count", || Count)
            .shuffle(2)
            .map("copy", Pair::clone)
            .sink("files", files());
    });
    let lines = Vec::from_iter((0..30).map(|n| format!("a{} um b{} c{n} a0", n % 3, n % 7)));
    let mut counts = BTreeMap::<String, u64>::new();
    let words = lines.iter().flat_map(|line| line.split(' ')).filter(|word| *word != "um");
    let expected = Vec::from_iter(words.map(str::to_uppercase).map(|word| {
        (word.clone(), *counts.entry(word).and_modify(|count| *count += 1).or_insert(1))
    }));
    for mut run in under_seeds(&test, 10) {
        run.fail("real", 0, 3, Error::retry("once"));
        run.fail("copy", 0, 11, Error::retry("once"));
        send_all(&mut run, 0, &lines);
        run.finish();
        assert_eq!(run.records::<Pair>("files"), expected);
    }
    test.check_crashes(30, lines.into_iter().enumerate().map(|(n, line)| (n as i32 % 2, line)));
}

#[test]
fn an_outage_in_a_task_is_waited_out_in_that_task() {
    let log = EventLog::default();
    let seen = log.clone();
    let tries = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let test = of_numbers(move |numbers| {
        let log = log.clone();
        let tries = tries.clone();
        let flaky = numbers.all(2).try_map("flaky", move |&number| {
            if tries.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 20 < 19 {
                return Err(Error::unavailable("down"));
            }
            log.add(number);
            Ok(number)
        });
        flaky.sink("files", files());
    });
    let mut run = test.set("worker.max_retries=0").start();
    run.send(0, "7");
    run.finish();
    assert_eq!(
        (seen.take(), run.lines("files"), dead_letter_origins(&mut run)),
        (vec!["7".into(); 2], vec!["7".into(); 2], vec![])
    );
}
