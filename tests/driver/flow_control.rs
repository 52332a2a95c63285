//! Tests of what decides when a record is processed: the rate limit, expiry, the priority of
//! topics, and the order of updates to one key.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rainband::*;

use crate::support::*;

#[test]
fn a_worker_keeps_to_its_rate_and_starves_no_partition() {
    let mut run =
        of_words(|words| words.sink("sink", AcceptAll)).set("worker.max_rate=100").start();
    send_all(&mut run, 0, ["a"; 1000]);
    send_all(&mut run, 1, ["b"; 1000]);
    run.advance(5 * SECOND);
    let words = run.stream::<String>("sink");
    assert!((480..=520).contains(&words.len()), "{}", words.len());
    assert!((150..350).contains(&words.iter().filter(|word| *word == "a").count()));
    run.finish();
    assert_eq!(run.stream::<String>("sink").len(), 2000);
}

#[test]
fn records_expire_by_their_time() {
    let mut run =
        of_words(|words| words.expire("expire", 60 * SECOND).sink("files", files())).start();
    let now = run.now_ms();
    for (word, age) in [("old", 61), ("fresh", 59), ("ahead", -5)] {
        run.send(0, NewMessage::new(word).timestamp(now - 1000 * age));
    }
    run.finish();
    assert_eq!(
        (run.records::<String>("files"), run.committed(0)),
        (vec!["fresh".to_owned(), "ahead".to_owned()], 3)
    );
}

#[test]
fn a_priority_topic_is_read_first_while_the_worker_lags() {
    let test = topology(|t| text(t, "kafka").merge(text(t, "other")).sink("sink", AcceptAll));
    for mut run in under_seeds(&test.set("worker.max_rate=100").set("worker.priority=other"), 3) {
        for _ in 0..2000 {
            run.send(("in", 0), "bulk");
            run.send(("other", 0), "urgent");
        }
        run.advance(15 * SECOND);
        let words = run.stream::<String>("sink");
        assert!(
            words.len() > 1400 && words.iter().filter(|word| *word == "bulk").count() < 100,
            "{} in all",
            words.len()
        );
        run.finish();
        assert_eq!(run.stream::<String>("sink").len(), 4000);
    }
}

#[test]
fn a_sink_gets_the_updates_of_a_key_in_order_although_the_first_fails() {
    /// Logs each word that it writes. The first try of "a1" fails.
    struct FailsOnce {
        log: EventLog,
        has_failed: AtomicBool,
    }
    impl Sink<String> for FailsOnce {
        async fn write(&self, word: Tuple<'_, String>) -> Result<()> {
            if *word == "a1" && !self.has_failed.swap(true, Relaxed) {
                return Err(Error::retry("not yet"));
            }
            self.log.add(&*word);
            Ok(())
        }
    }
    let log = EventLog::default();
    let sink_log = log.clone();
    let mut run = of_words(move |words| {
        words.sink("sink", FailsOnce { log: sink_log.clone(), has_failed: false.into() })
    })
    .start();
    for word in ["a1", "b1", "a2", "b2"] {
        run.send(0, NewMessage::new(word).key(&word[..1]));
    }
    run.finish();
    assert_eq!(log.take(), ["b1", "b2", "a1", "a2"]);
}
