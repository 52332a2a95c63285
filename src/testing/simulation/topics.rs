//! Tests of scale: that one worker spreads out the rolls (the closing and committing of files) of
//! many topics and isolates their failures. An ignored benchmark, which sets no limit, prints how
//! commits slow down as more workers share one ledger.

use std::collections::BTreeSet;

use super::*;
use crate::formats::json::ParseJson;
use crate::lake::ledger::{
    AppendOutcome, ClaimEntry, CommitEntry, Ledger, LedgerEntry, LedgerLayout, LedgerStores,
    PartitionSpan,
};
use crate::tracking::Position;

const TOPICS: usize = 100;

fn name(topic: usize) -> String {
    format!("t{topic:03}")
}

impl SimWorld {
    /// Starts a worker on [`TOPICS`] topics of one partition each.
    async fn start_many(&self) -> SimWorker {
        let builder = Topology::builder("test");
        let messages = builder.spout("kafka", KafkaSpout::new(section("kafka", "pattern = 't.*'")));
        messages
            .bolt("parse", ParseJson::<u32>::new)
            .sink("files", files("{topic}", "roll_age = '100s'"));
        (0..TOPICS).for_each(|topic| self.broker.with(&name(topic), 0, |_| ()));
        let worker = self.start(builder.build().unwrap(), &[]).await;
        worker.assign_spout(0, (0..TOPICS).map(|topic| (name(topic), [0].into())).collect()).await;
        worker
    }

    fn send_to_all(&self, number: u32) {
        for topic in 0..TOPICS {
            let value = Some(number.to_string().into());
            self.broker
                .send(0, OwnedMessage { topic: name(topic).into(), value, ..Default::default() });
        }
    }
}

#[test]
fn the_rolls_of_many_topics_are_spread_out_and_none_is_late() {
    for seed in seeded::seeds(2) {
        simulate(seed, async |world| {
            let worker = world.start_many().await;
            let mut files = vec![0];
            for second in 0..300 {
                world.send_to_all(second);
                world.sleep(1.0).await;
                files.push(worker.progress.summary().files);
            }
            let busiest = files.windows(2).map(|pair| pair[1] - pair[0]).max();
            assert!(busiest <= Some(5), "{busiest:?} files in one second");
            assert!(
                files[49] == 0 && files[101] >= 100 && (290..=310).contains(&files[300]),
                "{files:?}"
            );
        });
    }
}

#[test]
fn a_topic_with_a_broken_ledger_and_one_with_a_dead_folder_block_no_other_topic() {
    simulate(0, async |world| {
        world.store.edit(|files| {
            files.insert(LedgerLayout::new("test", "t001").entry(1), b"junk".to_vec())
        });
        world.store.set_down("t002/", true);
        let worker = world.start_many().await;
        (0..50).for_each(|number| world.send_to_all(number));
        world.sleep(110.0).await;
        let behind = (0..TOPICS).filter(|&topic| world.lines(&name(topic)).len() < 50);
        assert_eq!(Vec::from_iter(behind), [1, 2]);
        let stopped =
            worker.progress.status().partitions.into_iter().filter(|p| p.stopped.is_some());
        assert!(stopped.map(|partition| partition.topic).eq(["t001"]));
    });
}

/// Has `workers` writers commit to one ledger, each once in every `period`. Returns the average
/// number of store calls for a commit, and the sorted durations of the commits in seconds.
async fn contend(world: SimWorld, workers: i32, period: Duration) -> (u64, Vec<f64>) {
    const COMMITS: i64 = 20;
    let network = Network::with_latency(world.scheduler.clone(), 6);
    let stores =
        LedgerStores { home: URL.to_owned(), urls: Vec::new(), open: world.opener(&network) };
    let open = || {
        Ledger::open(
            world.scheduler.clone(),
            stores.clone(),
            LedgerLayout::new("test", TOPIC),
            WorkerOptions::default().tuning.commit_log_segment,
        )
    };
    let mut first = open().await.unwrap();
    for partition in 0..workers {
        let writer = partition.to_string();
        let starts = [(partition, Position::at(0))].into();
        let claim = ClaimEntry {
            writer,
            topic_id: String::new(),
            adopted_id: None,
            partitions: BTreeSet::from([partition]),
            starts,
        };
        first.append(&LedgerEntry::Claim(claim)).await.unwrap();
        first.trim(u64::MAX).await.unwrap();
    }
    let ledgers = futures::future::try_join_all((0..workers).map(|_| open())).await.unwrap();
    let before = network.calls();
    let work = |(partition, mut ledger): (i32, Ledger)| {
        let random = world.scheduler.clone();
        world.scheduler.spawn(async move {
            let mut times = Vec::new();
            let start = random.now();
            for from in 0..COMMITS {
                let due = start
                    + period * from as u32
                    + Duration::from_millis(random.below(period.as_millis() as u64));
                random.sleep(due.saturating_sub(random.now())).await;
                let began = random.now();
                let partitions =
                    [(partition, PartitionSpan { from, to: from + 1, ..PartitionSpan::default() })]
                        .into();
                let commit = LedgerEntry::Commit(CommitEntry {
                    writer: partition.to_string(),
                    partitions,
                    ..CommitEntry::default()
                });
                assert!(matches!(ledger.append(&commit).await, Ok(AppendOutcome::At(_))));
                times.push((random.now() - began).as_secs_f64());
                ledger.trim(u64::MAX).await.unwrap();
            }
            times
        })
    };
    let mut times = futures::future::join_all((0..).zip(ledgers).map(work)).await.concat();
    times.sort_by(f64::total_cmp);
    ((network.calls() - before) / times.len() as u64, times)
}

/// Prints a table of commit latency by the number of workers. `scripts/bench models` runs this.
#[test]
#[ignore = "it is a benchmark"]
fn model_of_many_workers_on_one_ledger() {
    println!("| Workers | Commits a second | Calls for each | Median | 99th percentile |");
    for (workers, seconds) in
        [(1, 10), (10, 10), (50, 10), (100, 10), (200, 10), (400, 10), (400, 80)]
    {
        let ((calls, times), _) =
            simulate(0, |world| contend(world, workers, Duration::from_secs(seconds)));
        let rate = f64::from(workers) / seconds as f64;
        let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100]);
        println!("| {workers} | {rate} | {calls} | {median:.2} s | {tail:.2} s |");
    }
}
