//! Tests of the `seek` command, which moves a topology's committed offsets, with and without a ledger
//! and beside running workers, and of the limit on rejects across restarts.

use std::time::Duration;

use super::*;
use crate::bolts::Dedup;
use crate::formats::json::ParseJson;
use crate::ops::seek;
use crate::ops::seek::{SeekRequest, SeekTarget};
use crate::ops::trace::{RecordOutcome, trace};
use crate::spi::source::LogPoint;
use crate::tracking::RejectLimit;

/// A sink that keeps every number that it receives.
#[derive(Clone, Default)]
struct NumberSink(Arc<Mutex<Vec<u32>>>);

impl Sink<u32> for NumberSink {
    async fn write(&self, number: Tuple<'_, u32>) -> Result<()> {
        self.0.lock().push(*number);
        Ok(())
    }
}

/// A topology that deduplicates numbers into `numbers`, and into files too if `has_files`.
fn unique(numbers: &NumberSink, has_files: bool) -> Topology {
    topology(|messages| {
        let unique = messages
            .bolt("parse", ParseJson::<u32>::new)
            .dedup_with("dedup", Dedup::by(|number: &u32| number));
        unique.sink("numbers", numbers.clone());
        if has_files {
            unique.sink("files", files("out", "roll_age = '1s'"));
        }
    })
}

/// Executes a seek of all partitions.
async fn seek_to(
    world: &SimWorld,
    topology: Topology,
    target: SeekTarget,
) -> Result<seek::SeekReport> {
    seek::seek(
        &world.admin(topology),
        &SeekRequest { target, executes: true, ..SeekRequest::default() },
    )
    .await
}

#[test]
fn a_seek_forward_keeps_the_state_and_one_backward_empties_it() {
    for has_files in [true, false] {
        under_seeds(move |world| async move {
            let numbers = NumberSink::default();
            let job = || unique(&numbers, has_files);
            [1, 2].into_iter().for_each(|number| world.send(0, number));
            world.catch_up(job()).await;
            [3, 1, 4].into_iter().for_each(|number| world.send(0, number));
            let preview = SeekRequest {
                target: SeekTarget::Point(LogPoint::Latest),
                ..SeekRequest::default()
            };
            assert_eq!(seek::seek(&world.admin(job()), &preview).await.unwrap().moves[0].to, 5);
            assert!(
                seek_to(&world, job(), SeekTarget::Offset(6))
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("0 up to 5")
            );
            assert_eq!(
                seek_to(&world, job(), SeekTarget::Offset(3)).await.unwrap().moves[0].from,
                Some(2)
            );
            world.catch_up(job()).await;
            assert!(
                seek_to(&world, job(), SeekTarget::Offset(3)).await.unwrap().moves[0].empties_state
            );
            world.catch_up(job()).await;
            numbers.0.lock()[..].chunks_mut(5).for_each(<[u32]>::sort);
            assert_eq!(*numbers.0.lock(), [1, 1, 2, 4, 4]);
            let audit = world.audit(job()).await;
            assert!(
                audit.faults.is_empty()
                    && audit.topics[0].partitions[&0].skipped == u64::from(has_files)
            );
            let fates = async |offset| {
                Vec::from_iter(
                    trace(&world.admin(job()), TOPIC, (0, offset))
                        .await
                        .unwrap()
                        .history
                        .events
                        .iter()
                        .map(|event| event.outcome),
                )
            };
            let expected = if has_files {
                vec![RecordOutcome::Skipped, RecordOutcome::Dropped, RecordOutcome::Delivered]
            } else {
                vec![RecordOutcome::Committed; 2]
            };
            assert_eq!([fates(2).await, fates(3).await].concat(), expected);
        });
    }
}

#[test]
fn an_idle_worker_follows_a_seek() {
    under_seeds(async |world| {
        let job = || unique(&NumberSink::default(), true);
        (0..3).for_each(|number| world.send(0, number));
        let _worker = world.start(job(), &[0]).await;
        world.sleep(100.0).await;
        seek_to(&world, job(), SeekTarget::Offset(2)).await.unwrap();
        world.scheduler.sleep(Duration::from_secs(18)).await;
        assert_eq!(world.lines("out"), ["0", "1", "2", "2"]);
    });
}

#[test]
fn a_seek_of_an_idle_partition_is_followed_while_another_is_busy() {
    under_seeds(async |world| {
        let job = || unique(&NumberSink::default(), true);
        world.send(1, 1000);
        let _worker = world.start(job(), &[0, 1]).await;
        world.sleep(5.0).await;
        let request = SeekRequest {
            target: SeekTarget::Offset(0),
            partitions: vec![1],
            executes: true,
            ..SeekRequest::default()
        };
        seek::seek(&world.admin(job()), &request).await.unwrap();
        for number in 0..8 {
            world.send(0, number);
            world.sleep(2.0).await;
        }
        assert_eq!(
            (
                world.lines("out").iter().filter(|line| *line == "1000").count(),
                world.lines("out").len()
            ),
            (2, 10)
        );
    });
}

#[test]
fn a_seek_that_races_with_commits_never_goes_back_unasked() {
    for seed in seeded::seeds(30) {
        simulate(seed, async move |world| {
            let copy = || {
                topology(|m| {
                    m.bolt("parse", crate::formats::json::ParseJson::<u32>::new)
                        .sink("files", files("out", "roll_age = '50ms'"))
                })
            };
            world.send(0, 0);
            let worker = world.start(copy(), &[0]).await;
            world.sleep(1.0).await;
            let admin = world.admin_in(
                copy(),
                &world.scheduler,
                &Network::with_latency(world.scheduler.clone(), 40),
            );
            let target =
                [SeekTarget::Stay, SeekTarget::Point(LogPoint::Latest), SeekTarget::Offset(1)]
                    [seed as usize % 3]
                    .clone();
            let request = SeekRequest { target, executes: true, ..SeekRequest::default() };
            let seeking = world.scheduler.spawn(async move { seek::seek(&admin, &request).await });
            for number in 1..20 {
                world.send(0, number);
                world.sleep(0.1).await;
            }
            let was_asked =
                seeking.await.is_ok_and(|report| report.moves[0].from > Some(report.moves[0].to));
            world.sleep(20.0).await;
            worker.stop().await.unwrap();
            let numbers =
                Vec::from_iter(world.lines("out").iter().map(|line| line.parse::<u32>().unwrap()));
            assert!(was_asked || numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
            assert!(seed % 3 > 0 || numbers.len() == 20, "{numbers:?}");
        });
    }
}

#[test]
fn restarts_do_not_get_a_bad_deploy_past_the_limit_on_rejects() {
    for has_files in [true, false] {
        under_seeds(move |mut world| async move {
            world.options.reject_limit = Some(RejectLimit { share: 0.1, burst: 5 });
            let job = || unique(&NumberSink::default(), has_files);
            (0..200).for_each(|number| {
                world.send(0, if number % 20 == 0 { "bad".into() } else { number.to_string() })
            });
            assert_eq!(world.catch_up(job()).await.dead_letters, 10);
            let mut errors = Vec::new();
            for _ in 0..10 {
                world.send(0, "bad");
                let worker = world.start(job(), &[0]).await;
                world.sleep(20.0).await;
                errors.extend(worker.stop().await.err().map(|error| error.to_string()));
            }
            assert_eq!((world.committed(0), errors.len()), (Some(205), 5));
            assert!(
                errors.iter().all(|error| error.contains("offset 205, by `parse`")),
                "{errors:?}"
            );
            let dead_letters = world.dead_letters.all().len();
            (0..2000).for_each(|_| world.send(0, "bad"));
            assert!(
                world.start(job(), &[0]).await.task.await.is_err()
                    && world.dead_letters.all().len() < dead_letters + 64
            );
            world.options.reject_limit = Some(RejectLimit { share: 1.0, burst: 5 });
            assert_eq!(world.catch_up(job()).await.dead_letters, 2005);
        });
    }
}
