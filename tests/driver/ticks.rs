//! Tests of ticks, the periodic calls that a bolt asks for with `tick_every`: how often they come,
//! and that what they emit is exactly once.

use std::time::Duration;

use rainband::*;

use crate::support::*;

/// Emits the index of its task and its count of ticks, every 30 seconds.
#[derive(Default)]
struct TickCounter {
    task: usize,
    ticks: u64,
}

impl<T> Bolt<T> for TickCounter {
    type Out = (usize, u64);

    fn open(&mut self, context: &Context) -> Result<()> {
        self.task = context.task();
        Ok(())
    }

    fn process(&mut self, _: Tuple<T>, _: &mut Emitter<Self::Out>) -> Result<()> {
        Ok(())
    }

    fn tick_every(&self) -> Option<Duration> {
        Some(30 * SECOND)
    }

    fn tick(&mut self, out: &mut Emitter<Self::Out>) -> Result<()> {
        self.ticks += 1;
        out.emit((self.task, self.ticks));
        Ok(())
    }
}

#[test]
fn a_period_of_thirty_seconds_ticks_three_times_in_ninety() {
    let mut run =
        of_words(|words| words.bolt("beat", TickCounter::default).sink("files", files())).start();
    run.advance(89 * SECOND);
    assert_eq!(run.stream::<(usize, u64)>("beat").len(), 2);
    run.advance(SECOND);
    run.finish();
    assert_eq!(run.lines("files"), ["[0,1]", "[0,2]", "[0,3]"]);
    assert_eq!(run.committed(0), 0);
}

#[test]
fn each_task_gets_each_tick_once_however_many_partitions_there_are() {
    let test = of_words(|words| {
        let counts = words.stateful_bolt("count", || Count);
        counts.shuffle(2).bolt("beat", TickCounter::default).sink("files", files());
    });
    for mut run in under_seeds(&test, 5) {
        run.send(3, "a");
        run.advance(60 * SECOND);
        run.finish();
        assert_eq!(sorted(run.lines("files")), ["[0,1]", "[0,2]", "[1,1]", "[1,2]"]);
    }
}

/// Counts words, and reports and forgets the counts at each tick.
struct Report;

impl StatefulBolt<String> for Report {
    type Key = String;
    type Value = u64;
    type Out = Pair;

    fn process(
        &mut self,
        word: Tuple<String>,
        counts: &mut State<String, u64>,
        _: &mut Emitter<Pair>,
    ) -> Result<()> {
        counts.update(word.to_string(), |count| *count += 1).map(drop)
    }

    fn tick_every(&self) -> Option<Duration> {
        Some(10 * SECOND)
    }

    fn tick(&mut self, counts: &mut State<String, u64>, out: &mut Emitter<Pair>) -> Result<()> {
        counts.iter().for_each(|(word, &count)| out.emit((word.clone(), count)));
        counts.retain(|_, _| false)
    }
}

#[test]
fn what_a_tick_emits_and_changes_counts_once_through_crashes() {
    let test = of_words(|words| words.stateful_bolt("report", || Report).sink("files", files()));
    for (seed, mut run) in under_seeds(&test, 30).enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        for _ in 0..50 {
            run.send(rng.i32(0..2), "a");
            run.advance(Duration::from_millis(rng.u64(..8000)));
            match rng.u8(..6) {
                0 => run.restart(),
                1 => run.finish(),
                _ => {}
            }
        }
        run.advance(10 * SECOND);
        run.finish();
        assert_eq!(run.records::<Pair>("files").iter().map(|pair| pair.1).sum::<u64>(), 50);
        assert_eq!(run.state::<String, u64>("report", 0), [].into());
    }
}

#[test]
fn a_tick_does_not_move_the_window_of_a_dedup_behind_it() {
    /// Passes words on, and emits "tick" every second.
    struct Echo;
    impl Bolt<String> for Echo {
        type Out = String;
        fn process(&mut self, word: Tuple<String>, out: &mut Emitter<String>) -> Result<()> {
            out.emit(word.to_string());
            Ok(())
        }
        fn tick_every(&self) -> Option<Duration> {
            Some(SECOND)
        }
        fn tick(&mut self, out: &mut Emitter<String>) -> Result<()> {
            out.emit("tick".to_owned());
            Ok(())
        }
    }
    let test =
        of_words(|words| words.bolt("echo", || Echo).dedup("dedup", |w| w, 60 * SECOND).discard());
    let mut run = test.start();
    let old = || NewMessage::new("a").timestamp(1_700_000_000_000);
    run.send(0, old());
    run.advance(SECOND);
    run.send(0, old());
    assert_eq!(run.stream::<String>("dedup"), ["a", "tick"]);
}

#[test]
fn a_stuck_partition_skips_ticks() {
    let mut run =
        of_words(|words| words.bolt("beat", TickCounter::default).sink("sink", AcceptAll)).start();
    run.take_down("sink");
    run.advance(3000 * SECOND);
    assert_eq!(run.stream::<(usize, u64)>("beat").len(), 8);
}

#[test]
fn finish_waits_for_what_a_tick_has_emitted() {
    let mut run =
        of_words(|words| words.bolt("beat", TickCounter::default).sink("sink", AcceptAll)).start();
    run.take_down("sink");
    run.advance(31 * SECOND);
    run.bring_up("sink");
    run.finish();
    assert_eq!(run.stream::<(usize, u64)>("sink"), [(0, 1)]);
}
