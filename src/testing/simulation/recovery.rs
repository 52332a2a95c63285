//! Tests of rolling (closing and committing) files, and of what a worker does when its ledger, its
//! changelog or its source topic is damaged. Each test scripts one situation. `audits` and `resuming`
//! borrow the topology `copy`.

use super::job::{DigitCounter, FaultInjector};
use super::*;
use crate::formats::json::ParseJson;

/// A topology that copies JSON strings into files under `out`, with further `settings` for the
/// sink.
pub(super) fn copy(settings: &str) -> Topology {
    topology(|m| m.bolt("parse", ParseJson::<String>::new).sink("files", files("out", settings)))
}

#[test]
fn files_roll_by_size_within_half_of_it_and_by_age() {
    under_seeds(async |world| {
        let line = |number: u32| format!("\"{number:097}\"");
        (0..1000).for_each(|number| world.send(0, line(number)));
        let _worker = world.start(copy("roll_size = 10000\nroll_age = '60s'"), &[0]).await;
        world.sleep(10.0).await;
        let sizes: Vec<_> = world.published("out").values().map(String::len).collect();
        assert!(sizes.iter().all(|size| (5000..=15_000).contains(size)), "{sizes:?}");
        world.send(0, line(1000));
        world.sleep(59.0).await;
        assert_eq!(world.committed(0), Some(1000));
        world.sleep(2.0).await;
        assert_eq!(world.committed(0), Some(1001));
        assert_eq!(world.lines("out"), (0..=1000).map(line).collect::<Vec<_>>());
    });
}

#[test]
fn processing_goes_on_while_a_roll_waits_for_the_store() {
    under_seeds(async |mut world| {
        // Only about 500 records fit in memory, so admitting all of them proves that they went into
        // the next file.
        world.options.memory = 800_000;
        world.send(0, "\"a\"");
        let worker = world.start(copy("roll_age = '5s'"), &[0]).await;
        world.sleep(4.0).await;
        world.store.set_down("_ledger", true);
        world.sleep(2.0).await;
        (0..3000).for_each(|_| world.send(0, "\"b\""));
        world.sleep(30.0).await;
        assert_eq!((worker.progress.admitted(), world.lines("out").len()), (3001, 0));
        world.store.set_down("_ledger", false);
        world.sleep(60.0).await;
        assert_eq!((world.lines("out").len(), world.committed(0)), (3001, Some(3001)));
        assert_eq!(worker.stop().await.unwrap().read, 3001);
    });
}

#[test]
fn a_damaged_missing_or_newer_ledger_entry_stops_the_topic_loudly() {
    let newer = br#"{"version":99,"something":"else"}"#;
    let cases = [(Some(&b"{\"vers"[..]), "EOF"), (None, "missing"), (Some(newer), "newer program")];
    for (content, cause) in cases {
        under_seeds(move |world| async move {
            world.send(0, "\"a\"");
            let worker = world.start(copy(""), &[0]).await;
            world.sleep(1.0).await;
            worker.stop().await.unwrap();
            let first = "_ledger/test/in/00000000000000000001.json".to_owned();
            world.store.edit(|files| match content {
                Some(content) => files.insert(first.clone(), content.to_vec()),
                None => files.remove(&first),
            });
            let error = world.start(copy(""), &[0]).await.task.await.unwrap_err().to_string();
            assert!(error.contains(&first) && error.contains(cause), "{error}");
            assert_eq!(world.lines("out").len(), 1);
        });
    }
}

#[test]
fn files_that_users_took_away_are_not_written_again() {
    under_seeds(async |world| {
        for round in 0..12 {
            world.send(0, format!("\"{round}\""));
            let worker = world.start(copy(""), &[0]).await;
            world.sleep(1.0).await;
            worker.stop().await.unwrap();
            assert_eq!(world.lines("out"), [format!("\"{round}\"")]);
            world.store.edit(|files| files.retain(|path, _| !path.starts_with("out")));
        }
        // 24 entries were written, in segments of 4.
        let ledger = world.store.files();
        let count = |part| ledger.keys().filter(|path| path.contains(part)).count();
        assert_eq!((count("/in/0"), count("/snapshots/"), count("/archive/")), (4, 2, 5));
    });
}

/// A sink that keeps the last count that it received.
#[derive(Clone, Default)]
struct LastCountSink(Arc<Mutex<u64>>);

impl Sink<(u32, u64)> for LastCountSink {
    async fn write(&self, count: Tuple<'_, (u32, u64)>) -> Result<()> {
        *self.0.lock() = count.1;
        Ok(())
    }
}

#[test]
fn a_broken_chain_stops_a_ledger_topology_and_rewinds_another_to_its_first_snapshot() {
    for has_ledger in [true, false] {
        under_seeds(move |world| async move {
            let last = LastCountSink::default();
            let counting = || {
                topology(|messages| {
                    let injector =
                        FaultInjector { network: world.network.clone(), fails_records: false };
                    let numbers = messages.bolt("parse", ParseJson::<u32>::new);
                    let counts =
                        numbers.stateful_bolt("count", move || DigitCounter(injector.clone()));
                    counts.sink("last", last.clone());
                    if has_ledger {
                        counts.sink("files", files("out", ""));
                    }
                })
            };
            world.send(0, 7);
            let worker = world.start(counting(), &[0]).await;
            for _ in 0..2 {
                world.sleep(2.0).await;
                world.send(0, 7);
            }
            world.sleep(2.0).await;
            worker.stop().await.unwrap();
            let changelog = crate::spi::changelog::ChangelogId::State { topic: TOPIC.into() };
            assert!(
                world.broker.with_changelog(&changelog, 0, |log| log.messages.remove(&1).is_some())
            );
            world.send(0, 7);
            let worker = world.start(counting(), &[0]).await;
            world.sleep(5.0).await;
            match worker.stop().await {
                Ok(summary) => {
                    assert_eq!((has_ledger, summary.read, *last.0.lock()), (false, 3, 4))
                }
                Err(error) => {
                    assert!(has_ledger && error.to_string().contains("test.in.changelog"))
                }
            }
        });
    }
}

#[test]
fn a_log_that_was_cut_back_and_has_grown_again_stops_its_partition() {
    under_seeds(async |world| {
        (0..10).for_each(|_| world.send(0, "\"old\""));
        let worker = world.start(copy(""), &[0]).await;
        world.sleep(1.0).await;
        world.broker.with(TOPIC, 0, |log| (log.messages.truncate(5), log.end = 5));
        world.send(0, "\"new\"");
        world.sleep(0.0001).await;
        (0..10).for_each(|_| world.send(0, "\"new\""));
        assert!(worker.task.await.unwrap_err().to_string().contains("was truncated"));
    });
}

#[test]
fn a_fatal_error_in_the_last_roll_is_the_workers_result() {
    under_seeds(async |world| {
        world.send(0, "\"a\"");
        let worker = world.start(copy(""), &[0]).await;
        world.sleep(1.0).await;
        let next = "_ledger/test/in/00000000000000000002.json".to_owned();
        world.store.edit(|files| files.insert(next, b"junk".to_vec()));
        assert!(worker.stop().await.unwrap_err().to_string().contains("is damaged"));
    });
}

#[test]
fn retention_that_overtakes_a_running_worker_is_one_recorded_gap() {
    for seed in seeded::seeds(100) {
        simulate(seed, async |world| {
            (0..2).for_each(|partition| world.send(partition, "\"a\""));
            let mut topology = copy("");
            topology.spouts[0].1.on_gap = crate::spi::source::OnGap::Record;
            let worker = world.start(topology, &[0, 1]).await;
            world.sleep(1.0).await;
            world.network.set_faulty(true);
            for partition in 0..2 {
                world.broker.with(TOPIC, partition, |log| (log.earliest, log.end) = (9, 9));
                world.send(partition, "\"b\"");
            }
            world.sleep(60.0).await;
            world.network.set_faulty(false);
            world.sleep(60.0).await;
            worker.stop().await.unwrap();
            assert_eq!((world.committed(0), world.committed(1)), (Some(10), Some(10)));
            let history =
                crate::lake::ledger::tests::history(&world.store.files(), "_ledger/test/in");
            assert_eq!(
                history
                    .iter()
                    .filter(|entry| matches!(entry, crate::lake::ledger::LedgerEntry::Gap(_)))
                    .count(),
                2
            );
        });
    }
}
