//! Tests of dedup that each script one situation in which it could lose a record, let a duplicate
//! through, or wait for ever.
//!
//! A *key* is the dedup key, unless it is called a Kafka key. A *key log* is the internal topic
//! partition in which partitions *claim* their records' keys. A claim is *resolved* once its record
//! has been through the sinks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::ops::seek;
use crate::records::json::Json;
use crate::repartition::Repartition;
use crate::spi::changelog::ChangelogId;
use crate::testing::simulation::job::DigitCounter;

const HOUR: Duration = Duration::from_secs(3600);

fn by_number() -> Dedup<u32> {
    Dedup::by(|number: &u32| number)
}

fn numbers(dedup: Dedup<u32>) -> Topology {
    topology(|messages| {
        let numbers = messages.bolt("parse", ParseJson::<u32>::new);
        numbers.dedup_with("dedup", dedup).sink("files", files("out", "roll_age = '1s'"));
    })
}

fn sorted(world: &SimWorld, folder: &str) -> Vec<String> {
    let mut lines = world.lines(folder);
    lines.sort();
    lines
}

/// Sends a message with a given Kafka key and timestamp.
fn send_at(
    world: &SimWorld,
    partition: i32,
    key: Option<&'static str>,
    timestamp: i64,
    value: impl ToString,
) {
    let message = OwnedMessage {
        topic: TOPIC.into(),
        timestamp: Some(timestamp),
        key: key.map(Into::into),
        value: Some(value.to_string().into()),
        ..OwnedMessage::default()
    };
    world.broker.send(partition, message);
}

#[test]
fn copies_with_and_without_a_kafka_key_are_deduplicated_within_their_partition_even_across_a_restart()
 {
    under_seeds(async |world| {
        let now = world.scheduler.wall_ms();
        for round in [[(Some("k"), 1), (None, 2)], [(None, 1), (Some("k"), 2)]] {
            round.into_iter().for_each(|(key, number)| send_at(&world, 0, key, now, number));
            world.catch_up(numbers(by_number())).await;
        }
        // A message with a key is checked only in its own partition.
        send_at(&world, 1, Some("other"), now, 1);
        world.catch_up(numbers(by_number())).await;
        assert_eq!(sorted(&world, "out"), ["1", "1", "2"]);
        // Other partitions do not see its dedup key either, even though its partition also has
        // messages without a Kafka key.
        for (partition, key) in [(0, Some("k")), (1, None)] {
            send_at(&world, partition, key, now, 3);
            world.catch_up(numbers(by_number())).await;
        }
        assert_eq!(sorted(&world, "out"), ["1", "1", "2", "3", "3"]);
    });
}

#[test]
fn after_the_definition_of_the_key_has_changed_no_old_key_matches() {
    under_seeds(async |world| {
        let by_field = |path: &str| {
            topology(|messages| {
                let records =
                    messages.try_map("parse", |message| Json::parse(message.text()?.to_owned()));
                let dedup = Dedup::by_fields(vec![path.parse().unwrap()]);
                records.dedup_with("dedup", dedup).sink("files", files("out", ""));
            })
        };
        for (path, duplicates) in [("a", 0), ("a", 1), ("b", 0)] {
            world.send(0, r#"{"a":1,"b":1}"#);
            assert_eq!(world.catch_up(by_field(path)).await.duplicates, duplicates);
        }
        for (version, duplicates) in [(0, 0), (0, 1), (1, 0)] {
            world.send(0, 1);
            assert_eq!(
                world.catch_up(numbers(by_number().version(version))).await.duplicates,
                duplicates
            );
        }
    });
}

/// Rejects texts that end in `!`, until `is_fixed` is set.
#[derive(Clone, Default)]
struct RejectingSink {
    is_fixed: Arc<AtomicBool>,
    rows: Arc<Mutex<Vec<String>>>,
}

impl Sink<String> for RejectingSink {
    async fn write(&self, text: Tuple<'_, String>) -> Result<()> {
        if text.ends_with('!') && !self.is_fixed.load(Relaxed) {
            return Err(Error::reject("bad"));
        }
        self.rows.lock().push(text.to_string());
        Ok(())
    }
}

/// A topology whose dedup treats "1" and "1!" as duplicates. With `has_archive`, a file sink takes
/// every record beside `sink`.
fn rejecting_job(sink: &RejectingSink, has_archive: bool) -> Topology {
    topology(|messages| {
        let by_digits = Dedup::by_value(|text: &String| text.trim_end_matches('!').to_owned());
        let texts = messages
            .bolt("parse", crate::formats::text::ParseText::new)
            .dedup_with("dedup", by_digits);
        texts.sink("rejecting", sink.clone());
        let archived = texts.filter("archived", move |_| has_archive);
        archived.sink("files", files("out", "roll_age = '1s'"));
    })
}

#[test]
fn a_dead_letter_keeps_its_key_only_if_another_sink_took_it_and_is_never_a_copy_of_itself() {
    for (has_archive, has_workers) in [(false, false), (false, true), (true, false), (true, true)] {
        under_seeds(|world| async move {
            let sink = RejectingSink::default();
            let job = || rejecting_job(&sink, has_archive);
            [(0, "1!"), (0, "2!"), (0, "1"), (1, "3!")]
                .into_iter()
                .for_each(|(p, text)| world.send(p, text));
            world.catch_up(job()).await;
            world.send(0, "3");
            world.catch_up(job()).await;
            let worker = match has_workers {
                true => Some(world.start(job(), &[0, 1]).await),
                false => None,
            };
            for is_fixed in [false, true] {
                sink.is_fixed.store(is_fixed, Relaxed);
                replay::replay_dead_letters(|| Ok(world.admin(job())), &Default::default())
                    .await
                    .unwrap();
            }
            world.send(1, "2");
            world.sleep(5.0).await;
            drop(worker);
            world.catch_up(job()).await;
            let mut rows = sink.rows.lock().clone();
            rows.sort();
            assert_eq!(rows, if has_archive { ["1!", "2!", "3!"] } else { ["1", "2!", "3"] });
            assert_eq!(world.lines("out").len(), if has_archive { 3 } else { 0 });
        });
    }
}

#[test]
fn two_dedups_whose_records_wait_for_one_another_both_go_on() {
    under_seeds(async |world| {
        let job = || {
            let injector = FaultInjector { network: world.network.clone(), fails_records: false };
            topology(|messages| {
                let numbers = messages.bolt("parse", ParseJson::<u32>::new);
                let tens = numbers.dedup_with("tens", Dedup::by_value(|number: &u32| number / 10));
                let ones = numbers.dedup_with("ones", Dedup::by_value(|number: &u32| number % 10));
                tens.sink("by-tens", files("tens", "roll_age = '1s'"));
                ones.sink("by-ones", files("ones", "roll_age = '1s'"));
                // The claims of each dedup are resolved only when this bolt has had the records of
                // both.
                tens.merge(ones).stateful_bolt("count", move || DigitCounter(injector.clone()));
            })
        };
        world.broker.with(TOPIC, 1, |_| ());
        let _workers = [world.start(job(), &[0]).await, world.start(job(), &[1]).await];
        world.sleep(5.0).await;
        for number in 0..10 {
            (0..2).for_each(|partition| world.send(partition, 11 * number));
            world.sleep(0.002).await;
        }
        world.sleep(900.0).await;
        assert_eq!([0, 1].map(|partition| world.committed(partition)), [Some(10); 2]);
        assert_eq!(["tens", "ones"].map(|folder| world.lines(folder).len()), [10; 2]);
    });
}

#[test]
fn behind_a_repartition_keys_wait_for_the_slowest_source_partition() {
    under_seeds(async |world| {
        let job = || {
            topology(|messages| {
                let numbers = messages.bolt("parse", ParseJson::<u32>::new);
                let moved =
                    numbers.repartition_with("moved", Repartition::by(|n: &u32| n).partitions(1));
                moved.dedup("dedup", |n| n, HOUR).sink("files", files("out", "roll_age = '1s'"));
            })
        };
        let day_ago = world.scheduler.wall_ms() - 86_400_000;
        for partition in 0..2 {
            (0..96).for_each(|number| {
                send_at(&world, partition, None, day_ago + number * 900_000, number)
            });
        }
        let worker = world.start(job(), &[0]).await;
        worker.assign_spout(1, assignment_of("test.moved.repartition", &[0])).await;
        world.sleep(300.0).await;
        worker.assign(&[0, 1]).await;
        world.sleep(300.0).await;
        assert_eq!((world.committed(1), world.lines("out").len()), (Some(96), 96));

        world.sleep(2.0 * HOUR.as_secs_f64()).await;
        send_at(&world, 1, None, day_ago, 0);
        world.sleep(10.0).await;
        assert_eq!(world.lines("out").len(), 97, "no key has expired");
    });
}

#[test]
fn a_pause_in_a_backfill_lets_no_key_expire() {
    under_seeds(async |world| {
        let year_ago = world.scheduler.wall_ms() - 365 * 86_400_000;
        world.broker.with(TOPIC, 0, |_| ());
        let worker = world.start(numbers(by_number()), &[0]).await;
        for _ in 0..2 {
            (0..20).for_each(|number| send_at(&world, 0, None, year_ago, number));
            world.sleep(1800.0).await;
        }
        assert_eq!(worker.stop().await.unwrap().duplicates, 20);
    });
}

#[test]
fn max_keys_evicts_the_oldest_keys_and_counts_them() {
    under_seeds(async |world| {
        (0..30).for_each(|number| world.send(0, number));
        assert_eq!(world.catch_up(numbers(by_number().max_keys(10))).await.evicted_keys, 20);
        [19, 29].into_iter().for_each(|number| world.send(0, number));
        let summary = world.catch_up(numbers(by_number().max_keys(10))).await;
        assert_eq!((summary.duplicates, summary.evicted_keys), (1, 1));
    });
}

#[test]
fn a_key_log_that_has_lost_messages_stops_its_partitions_until_a_seek_empties_their_state() {
    for is_deleted in [false, true] {
        under_seeds(|world| async move {
            world.send(0, 1);
            world.catch_up(numbers(by_number())).await;
            let keys = ChangelogId::Keys { topic: TOPIC.into(), dedup: "dedup".into() };
            world.broker.with_changelog(&keys, 0, |log| {
                log.messages.clear();
                log.end = if is_deleted { 0 } else { log.end };
            });
            world.send(0, 1);
            for _ in 0..2 {
                let worker = world.start(numbers(by_number()), &[0]).await;
                world.sleep(30.0).await;
                let error = worker.stop().await.unwrap_err().to_string();
                assert!(
                    error.contains("test.in.dedup-keys.changelog")
                        && error.contains("--empty-state")
                );
            }
            let request =
                seek::SeekRequest { empties_state: true, executes: true, ..Default::default() };
            seek::seek(&world.admin(numbers(by_number())), &request).await.unwrap();
            for number in [1, 2] {
                world.send(0, number);
                world.catch_up(numbers(by_number())).await;
            }
            assert_eq!(sorted(&world, "out"), ["1", "1", "2"]);
        });
    }
}

#[test]
fn a_disk_that_cannot_be_written_pauses_the_partition_and_loses_nothing() {
    under_seeds(async |mut world| {
        let disk = tempfile::tempdir().unwrap();
        let blocker = disk.path().join("file");
        std::fs::write(&blocker, "").unwrap();
        world.options.state_memory = 4000;
        world.options.state_dir = Some(blocker.join("state"));
        world.broker.with(TOPIC, 0, |_| ());
        let worker = world.start(numbers(by_number()), &[0]).await;
        for _ in 0..2 {
            (0..200).for_each(|number| world.send(0, number));
            world.sleep(30.0).await;
        }
        assert!(world.committed(0) <= Some(200));
        std::fs::remove_file(&blocker).unwrap();
        world.sleep(60.0).await;
        assert_eq!((worker.stop().await.unwrap().duplicates, world.lines("out").len()), (200, 200));
    });
}

#[test]
fn a_new_partition_does_not_accept_the_loss_of_a_shared_log_for_the_others() {
    under_seeds(async |world| {
        world.send(0, 1);
        world.catch_up(numbers(by_number())).await;
        let keys = ChangelogId::Keys { topic: TOPIC.into(), dedup: "dedup".into() };
        world.broker.with_changelog(&keys, 0, |log| log.messages.clear());
        world.broker.with(TOPIC, 1, |_| ());
        let _new = world.start(numbers(by_number()), &[1]).await;
        world.sleep(60.0).await;
        let old = world.start(numbers(by_number()), &[0]).await;
        world.sleep(30.0).await;
        assert!(old.stop().await.unwrap_err().to_string().contains("--empty-state"));
    });
}

#[test]
fn a_partition_that_goes_back_in_time_holds_expiry_back_again() {
    under_seeds(async |world| {
        let now = world.scheduler.wall_ms();
        let backfill = |partition| {
            let time = |number: i64| now - 86_400_000 + number * 900_000;
            (0..96).for_each(|number| send_at(&world, partition, None, time(number), number));
        };
        world.broker.with(TOPIC, 1, |_| ());
        (100..108).for_each(|number| send_at(&world, 0, None, now, number));
        (108..116).for_each(|number| send_at(&world, 0, None, now - 86_400_000, number));
        backfill(1);
        let _worker = world.start(numbers(by_number()), &[0, 1]).await;
        world.sleep(300.0).await;
        backfill(0);
        world.sleep(10.0).await;
        assert_eq!(world.lines("out").len(), 16 + 96);
    });
}

#[test]
fn a_copy_without_a_kafka_key_is_dropped_however_far_the_backlog_is_read_ahead() {
    under_seeds(async |world| {
        let day_ago = world.scheduler.wall_ms() - 86_400_000;
        send_at(&world, 0, Some("k"), day_ago, 0);
        world.catch_up(numbers(by_number())).await;
        (0..96).for_each(|number| send_at(&world, 0, None, day_ago + number * 900_000, number));
        assert_eq!(world.catch_up(numbers(by_number())).await.duplicates, 1);
    });
}

#[test]
fn the_key_of_an_old_dead_letter_stays_for_a_window_after_its_replay() {
    under_seeds(async |world| {
        let sink = RejectingSink::default();
        let job = || rejecting_job(&sink, false);
        let now = world.scheduler.wall_ms();
        let last_week = now - 7 * 86_400_000;
        send_at(&world, 0, None, last_week, "1!");
        world.catch_up(job()).await;
        sink.is_fixed.store(true, Relaxed);
        replay::replay_dead_letters(|| Ok(world.admin(job())), &Default::default()).await.unwrap();
        let worker = world.start(job(), &[0]).await;
        (0..16).for_each(|_| send_at(&world, 0, None, now, "2"));
        world.sleep(300.0).await;
        send_at(&world, 0, None, last_week, "1");
        world.sleep(10.0).await;
        worker.stop().await.unwrap();
        assert_eq!(*sink.rows.lock(), ["1!", "2"]);
    });
}

#[test]
fn a_backfill_into_an_idle_partition_is_remembered_for_a_window_of_the_clock() {
    under_seeds(async |world| {
        world.broker.with(TOPIC, 0, |_| ());
        let worker = world.start(numbers(by_number()), &[0]).await;
        world.sleep(30.0).await;
        let now = world.scheduler.wall_ms();
        let backfill = || (0..20).for_each(|n| send_at(&world, 0, Some("k"), now - 86_400_000, n));
        backfill();
        world.sleep(0.5).await;
        (20..40).for_each(|number| send_at(&world, 0, None, now, number));
        world.sleep(300.0).await;
        backfill();
        world.sleep(10.0).await;
        assert_eq!(worker.stop().await.unwrap().duplicates, 20);
    });
}

#[test]
fn a_key_that_was_never_committed_goes_when_its_record_is_not_kept_again() {
    for has_new_settings in [false, true] {
        under_seeds(|mut world| async move {
            let job = |keeps_bad: bool| {
                topology(|messages| {
                    let texts = messages.bolt("parse", crate::formats::text::ParseText::new);
                    let good = texts.filter("good", move |text| keeps_bad || !text.ends_with('!'));
                    let by_digits = Dedup::by_value(|text: &String| text.replace('!', ""));
                    good.dedup_with("dedup", by_digits).sink("files", files("out", ""));
                })
            };
            world.broker.with(TOPIC, 1, |_| ());
            world.send(0, "1!");
            let killed = world.start(job(true), &[0, 1]).await;
            world.sleep(10.0).await;
            drop(killed);
            if has_new_settings {
                world.options.writer_info.settings = "other".to_owned();
                // The rate limit and the backlog keep partition 0 from catching up before the
                // duplicate is read.
                world.options.max_rate = Some(1);
                (0..50).for_each(|_| world.send(0, "2!"));
            }
            let worker = world.start(job(false), &[0, 1]).await;
            world.sleep(10.0).await;
            world.send(1, "1");
            world.sleep(100.0).await;
            worker.stop().await.unwrap();
            assert_eq!(world.lines("out"), ["\"1\""]);
        });
    }
}
