//! Tests of the kinds of bolt and their options: closures, extra outputs, merges, async bolts, the
//! `open` and `close` hooks, metrics and typed sinks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use rainband::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::*;

const LONG: Output<usize> = Output::new("long");

/// Emits short words, and the lengths of long words to `LONG`. The word "wrong" is rejected after
/// it has been emitted.
fn split_by_length(words: Stream<String>) -> Stream<String> {
    words.bolt_fn("sort", |word, out| {
        match word.len() {
            ..4 => out.emit(word.to_string()),
            length => out.emit_to(LONG, length),
        }
        if *word == "wrong" { Err(Error::reject("after emitting")) } else { Ok(()) }
    })
}

#[test]
fn an_extra_output_has_its_own_type_and_loses_what_a_failed_call_emitted() {
    let test = of_words(|words| {
        let short = split_by_length(words);
        short.sink("short", AcceptAll);
        short.output(LONG).sink("files", files());
    });
    let mut run = test.start();
    send_all(&mut run, 0, ["a", "rain", "wrong", "bc", "rainband"]);
    run.finish();
    assert_eq!(run.stream::<String>("short"), ["a", "bc"]);
    assert_eq!(run.output("sort", LONG), [4, 8]);
    assert_eq!(run.lines("files"), ["4", "8"]);
}

#[test]
fn emitting_to_an_output_that_nothing_takes_stops_the_worker_before_a_commit() {
    let mut run = of_words(|words| split_by_length(words).sink("files", files())).start();
    send_all(&mut run, 0, ["rain", "a"]);
    assert!(
        run.fatal_error()
            .to_string()
            .contains("`sort` failed on in:0:0: the bolt emitted to the output \"long\"")
    );
    assert_eq!(run.committed(0), 0);
}

#[test]
fn a_merge_keeps_one_order_and_a_reject_affects_only_its_own_branch() {
    let test = of_words(|words| {
        let slow = words.async_bolt("delay", 4, VariableDelay::default);
        let counted =
            words.stateful_bolt("count", || Count).map("show", |(w, n)| format!("{w}={n}"));
        let upper = words.try_map("upper", |word| match word.as_str() {
            "b" => Err(Error::reject("not this one")),
            word => Ok(word.to_uppercase()),
        });
        upper.merge(counted).merge(slow).sink("files", files());
    });
    for mut run in under_seeds(&test, 10) {
        send_all(&mut run, 0, ["a", "b", "a"]);
        run.finish();
        assert_eq!(run.records::<String>("files"), ["a", "a=1", "A", "b", "b=1", "a", "a=2", "A"]);
    }
    test.check_crashes(20, ["a", "b", "c", "a", "d", "c"].map(|word| (0, word)));
}

#[test]
fn a_state_key_that_is_too_long_rejects_only_its_record() {
    let mut run =
        of_words(|words| words.stateful_bolt("count", || Count).sink("files", files())).start();
    send_all(&mut run, 0, [65_000, 66_000, 65_000].map(|length| "k".repeat(length)));
    run.finish();
    assert_eq!(Vec::from_iter(run.records::<Pair>("files").iter().map(|pair| pair.1)), [1, 2]);
    assert!(run.dead_letters()[0].error().ends_with("and the limit is 65536"));
}

#[test]
fn two_spouts_share_a_stateful_bolt_and_commit_apart() {
    let test = topology(|t| {
        let first = text(t, "kafka");
        let second = text(t, "other");
        first.sink("first", AcceptAll);
        let second = second.dedup("dedup", |word| word, SECOND);
        first.merge(second).stateful_bolt("count", || Count).sink("files", files());
    });
    let mut run = test.start();
    run.take_down("first");
    run.send(("in", 0), "a");
    for word in ["a", "a", "b"] {
        run.send(("other", 0), word);
    }
    run.advance(301 * SECOND);
    assert_eq!((run.committed(("in", 0)), run.committed(("other", 0))), (0, 3));
    assert_eq!(run.state("count", ("other", 0)), pairs([("a", 1), ("b", 1)]).into_iter().collect());
    test.check_crashes(20, (0..30).map(|n| ((["in", "other"][n % 2], 0), format!("w{}", n % 7))));
}

/// An async bolt that takes a second for each word, and records in `most` how many calls ran at
/// once. The words "panic" and "hang" make it do that.
struct ConcurrencyProbe {
    clock: Option<Clock>,
    running: AtomicU32,
    most: Arc<AtomicU32>,
    log: EventLog,
}

impl AsyncBolt<String> for ConcurrencyProbe {
    type Out = String;

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.log.add("open");
        self.clock = Some(context.clock());
        Ok(())
    }

    async fn process(&self, word: Tuple<'_, String>, out: &mut Emitter<String>) -> Result<()> {
        assert_ne!(*word, "panic");
        self.most.fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
        self.clock
            .as_ref()
            .unwrap()
            .sleep(if *word == "hang" { 999 * SECOND } else { SECOND })
            .await;
        self.running.fetch_sub(1, SeqCst);
        out.emit(word.to_string());
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.log.add("close");
        Ok(())
    }
}

#[test]
fn an_async_bolt_keeps_to_its_concurrency_times_out_and_is_rebuilt_after_a_panic() {
    let most = Arc::new(AtomicU32::new(0));
    let log = EventLog::default();
    let shared = (most.clone(), log.clone());
    let test = of_words(move |words| {
        let (most, log) = shared.clone();
        let busy = move || ConcurrencyProbe {
            clock: None,
            running: 0.into(),
            most: most.clone(),
            log: log.clone(),
        };
        words.async_bolt("busy", 5, busy).sink("files", files());
    });
    let mut run = test.set("worker.max_retries=0").start();
    // Queueing takes longer than the message timeout, and does not count.
    send_all(&mut run, 0, 0..200);
    run.finish();
    assert_eq!((most.load(SeqCst), run.lines("files").len()), (5, 200));
    send_all(&mut run, 0, ["panic", "hang", "last"]);
    run.finish();
    assert_eq!(run.records::<String>("files")[200..], ["last"]);
    assert!(run.dead_letters()[1].error().contains("`busy` kept it past the message timeout"));
    run.stop();
    assert_eq!(log.take(), ["open", "open", "close"]);
}

/// Logs each call of `open` and `close`, with the partition or the task that the instance serves.
struct HookLogger {
    log: EventLog,
    instance: String,
    seen: Option<Counter>,
}

impl Bolt<String> for HookLogger {
    type Out = ();

    fn open(&mut self, context: &Context) -> Result<()> {
        self.instance = match context.partition() {
            Some((topic, partition)) => format!("{} {topic}:{partition}", context.component()),
            None => format!("{} {}/{}", context.component(), context.task(), context.tasks()),
        };
        self.log.add(format!("open {}", self.instance));
        self.seen = Some(context.counter("seen"));
        Ok(())
    }

    fn process(&mut self, _: Tuple<String>, _: &mut Emitter<()>) -> Result<()> {
        self.seen.as_ref().unwrap().add(1);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.log.add(format!("close {}", self.instance));
        Ok(())
    }
}

#[test]
fn hooks_follow_partitions_and_tasks_and_a_crash_calls_none() {
    let log = EventLog::default();
    let shared = log.clone();
    let test = of_words(move |words| {
        let log = shared.clone();
        let logger = move || HookLogger { log: log.clone(), instance: String::new(), seen: None };
        words.bolt("own", logger.clone());
        words.shuffle(2).bolt("task", logger);
    });
    let mut run = test.start();
    run.send(1, "a");
    assert_eq!(run.counter("seen"), 2);
    assert_eq!(
        log.take_sorted(),
        ["open own in:0", "open own in:1", "open task 0/2", "open task 1/2"]
    );
    run.revoke(1);
    assert_eq!(log.take(), ["close own in:1"]);
    run.crash();
    assert_eq!(log.take(), [""; 0]);
    run.restart();
    run.stop();
    assert_eq!(log.take_sorted()[..3], ["close own in:0", "close task 0/2", "close task 1/2"]);
}

#[test]
fn a_bolt_that_cannot_open_causes_no_dead_letter() {
    /// Fails to open 50 times, with an error of the given kind.
    struct FailsToOpen {
        tries: Arc<AtomicU32>,
        kind: ErrorKind,
    }
    impl Bolt<String> for FailsToOpen {
        type Out = ();
        fn open(&mut self, _: &Context) -> Result<()> {
            match (self.tries.fetch_add(1, SeqCst), self.kind) {
                (50.., _) => Ok(()),
                (_, ErrorKind::Unavailable) => Err(Error::unavailable("down")),
                _ => Err(Error::retry("no such file")),
            }
        }
        fn process(&mut self, _: Tuple<String>, _: &mut Emitter<()>) -> Result<()> {
            Ok(())
        }
    }
    let start = |kind| {
        let mut run = of_words(move |words| {
            let tries = Arc::new(AtomicU32::new(0));
            words.bolt("opens", move || FailsToOpen { tries: tries.clone(), kind });
        })
        .start();
        run.send(0, "a");
        run
    };
    let mut run = start(ErrorKind::Unavailable);
    run.finish();
    assert_eq!((run.committed(0), dead_letter_origins(&mut run)), (1, vec![]));
    let mut run = start(ErrorKind::Retry);
    assert_eq!(run.fatal_error().to_string(), "`opens`: the bolt could not start: no such file");
    assert_eq!((run.committed(0), dead_letter_origins(&mut run)), (0, vec![]));
}

#[test]
fn closures_use_the_users_own_settings_and_metrics() {
    let define = |config: &Config| {
        let least: u64 = config.section("limits")?.require("least")?;
        let t = Topology::builder("test");
        let small = t.counter("small");
        let last = t.gauge("last");
        let large = numbers(text(&t, "kafka")).filter("large", move |&number| {
            small.add((number < least).into());
            last.set(number as f64);
            number >= least
        });
        large.discard();
        t.build()
    };
    let test = rainband::test::Test::new(define).settings("[limits]\nleast = 10");
    let mut run = test.start();
    send_all(&mut run, 0, [3, 12, 4]);
    assert_eq!((run.counter("small"), run.gauge("last")), (2, 4.0));
    let error = test.settings("[limits]\nleast = 'ten'").try_start().err().unwrap().to_string();
    assert!(error.starts_with("topology.toml:2: `limits.least` cannot be \"ten\""), "{error}");
}

/// A unit variant, which must reach Cassandra and the files as text.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Size {
    Small,
}

/// A row of the table `shop.rows`.
#[derive(Serialize)]
struct Row {
    id: String,
    value: u64,
    size: Size,
    tags: Vec<&'static str>,
    note: Option<String>,
}

#[test]
fn a_typed_row_ends_at_the_highest_offset_behind_parallel_tasks_and_a_late_replay() {
    let folder = tempfile::tempdir().unwrap();
    let schema = "CREATE TABLE shop.rows (id text PRIMARY KEY, value int, size text, tags list<text>, note text);";
    std::fs::write(folder.path().join("schema.cql"), schema).unwrap();
    let settings = folder.path().join("topology.toml");
    std::fs::write(&settings, "[cassandra]\ntable = 'shop.rows'\nschema = 'schema.cql'").unwrap();
    let define = |config: &Config| {
        let t = Topology::builder("test");
        let row = |&value: &u64| Row {
            id: "k".into(),
            value,
            size: Size::Small,
            tags: vec!["x"],
            note: None,
        };
        let rows = numbers(text(&t, "kafka")).shuffle(4).map("row", row);
        rows.sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
        rows.sink("files", files());
        t.build()
    };
    let test = rainband::test::Test::new(define).settings_file(settings);
    let mut run = test.start();
    run.fail("row", 0, 0, Error::retry("late"));
    send_all(&mut run, 0, (1..=1000).rev());
    run.finish();
    let row = json!({"id": "k", "value": 1, "size": "small", "tags": ["x"], "note": null});
    assert_eq!(run.stream_with("cassandra", |row: &Row| row.value).last(), Some(&1000));
    assert_eq!(run.records::<Value>("files").last(), Some(&row));
    assert_eq!(run.table::<Value>("shop.rows"), [row]);
    let compared = test.check_crashes(5, (0..20).map(|n| (0, n.to_string())));
    assert!(compared.contains(&"the table `shop.rows`".to_owned()));
}

#[test]
fn each_topic_of_a_pattern_fills_its_own_table() {
    let folder = tempfile::tempdir().unwrap();
    let schema = "CREATE TABLE shop.{topic:last} (id int PRIMARY KEY);";
    std::fs::write(folder.path().join("schema.cql"), schema).unwrap();
    let settings = folder.path().join("topology.toml");
    let sink = "[cassandra]\ntable = 'shop.{topic:last}'\nschema = 'schema.cql'";
    std::fs::write(&settings, format!("[kafka]\npattern = 'db.*'\n{sink}")).unwrap();
    let define = |config: &Config| {
        let t = Topology::builder("test");
        let messages = t.spout("kafka", KafkaSpout::new(config.section("kafka")?));
        let records = messages.bolt("parse", ParseJson::<Value>::new);
        records.sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
        t.build()
    };
    let mut run = rainband::test::Test::new(define).settings_file(settings).start();
    run.send(("db.orders", 0), r#"{"id":1}"#);
    run.send(("db.users", 0), r#"{"id":2}"#);
    run.restart();
    run.finish();
    assert_eq!(run.table::<Value>("shop.orders"), [json!({ "id": 1 })]);
    assert_eq!(run.table::<Value>("shop.users"), [json!({ "id": 2 })]);
}
