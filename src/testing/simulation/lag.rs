//! Tests of the lag that a worker reports while its commits fail, over several rolls of five minutes.

use super::*;
use crate::formats::json::ParseJson;

#[test]
fn the_lag_grows_for_as_long_as_commits_fail_and_the_first_commit_afterwards_does_not_wait() {
    under_seeds(async |mut world| {
        world.options.is_watched = true;
        let to_files = |messages: Stream<'_, Message>| {
            messages.bolt("parse", ParseJson::<u32>::new).sink("files", files("out", ""));
        };
        world.broker.with(TOPIC, 0, |_| ());
        let worker = world.start(topology(to_files), &[0]).await;
        (0..10).for_each(|number| world.send(0, number));
        world.sleep(100.0).await;
        let status = worker.progress.status();
        assert_eq!((status.lag_records, status.lag_seconds), (Some(0), Some(0.0)));
        assert!(status.freshness_seconds >= Some(100.0));

        // The ledger still works, so each new claim succeeds and the records are staged again.
        world.store.set_down("_staging/test/in/", true);
        world.sleep(235.0).await;
        for second in 335..900 {
            let status = worker.progress.status();
            assert_eq!(status.lag_records, Some(10), "at {second} s");
            assert!(status.lag_seconds >= Some(f64::from(second)), "at {second} s");
            world.sleep(1.0).await;
        }

        world.store.set_down("", false);
        world.sleep(20.0).await;
        assert_eq!(world.lines("out").len(), 10);
        let status = worker.progress.status();
        assert_eq!((status.lag_seconds, status.freshness_seconds), (Some(0.0), Some(0.0)));
    });
}
