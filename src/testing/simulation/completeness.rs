//! Tests of `_SUCCESS` markers. The guarantee is that once a time folder has its marker, every record
//! that Kafka had for that folder can be read in it. A reader checks that while workers crash and
//! rebalance. The test sends no late records: each has the time at which it is sent.

use std::collections::BTreeSet;

use super::*;
use crate::formats::json::ParseJson;

const SEEDS: u64 = 40;
const PARTITIONS: [i32; 3] = [0, 1, 2];

/// A topology that writes the odd numbers into a folder for each minute.
fn minutes() -> Topology {
    let sink = files("at={time:%F-%H%M}", "roll_age = '4s'\nsuccess_after = '1s'");
    topology(|messages| {
        messages
            .bolt("parse", ParseJson::<u32>::new)
            .filter("odd", |n| n % 2 == 1)
            .sink("files", sink)
    })
}

/// The numbers that belong in each folder.
type NumbersByFolder = BTreeMap<String, BTreeSet<String>>;

/// Asserts that each marked folder has all its numbers. Returns how many folders are marked.
fn check(world: &SimWorld, sent: &NumbersByFolder) -> usize {
    let marked = world.store.edit(|files| {
        Vec::from_iter(
            sent.iter().filter(|(folder, _)| files.contains_key(&format!("{folder}/_SUCCESS"))),
        )
    });
    for (folder, numbers) in &marked {
        assert_eq!(
            &BTreeSet::from_iter(world.lines(folder)),
            *numbers,
            "{folder} was marked too soon"
        );
    }
    marked.len()
}

/// Sends numbers while workers start, crash, pause and rebalance, and checks the markers after each
/// number.
async fn run_with_faults(world: SimWorld) {
    let random = world.scheduler.clone();
    let mut sent = NumbersByFolder::new();
    let mut workers = Vec::<SimWorker>::new();
    let random_partitions =
        || Vec::from_iter(PARTITIONS.into_iter().filter(|_| random.below(3) > 0));
    world.broker.with(TOPIC, 2, |_| ());
    world.network.set_faulty(true);
    for number in 0..300u32 {
        // The last partition gets only records that are dropped.
        let partition = random.below(3 - u64::from(number % 2)) as i32;
        let time = jiff::Timestamp::from_millisecond(random.wall_ms()).unwrap();
        world.send(partition, number);
        if number % 2 == 1 {
            sent.entry(time.strftime("at=%F-%H%M").to_string())
                .or_default()
                .insert(number.to_string());
        }
        world.sleep(random.below(5000) as f64 / 1000.0).await;
        check(&world, &sent);
        workers.retain(|worker| !worker.process.is_dead());
        let victim = random.below(workers.len().max(1) as u64) as usize;
        let steps = random.below(100);
        match random.below(30) {
            _ if workers.is_empty() => {
                workers.push(world.start(minutes(), &random_partitions()).await)
            }
            0 | 1 if workers.len() < 3 => {
                workers.push(world.start(minutes(), &random_partitions()).await)
            }
            2 => workers[victim].process.kill_after(steps),
            3 | 4 => workers[victim].assign(&random_partitions()).await,
            5 | 6 => {
                workers[victim].process.sleep_after(steps, Duration::from_secs(random.below(90)))
            }
            _ => {}
        }
    }
    drop(workers);
    world.network.set_faulty(false);
    random.sleep(2 * Network::LONGEST_DELAY + Duration::from_secs(60)).await;
    world.catch_up(minutes()).await;
    assert_eq!(check(&world, &sent), sent.len(), "a folder is never marked");
    let audit = world.audit(minutes()).await;
    assert!(audit.faults.is_empty() && audit.topics[0].late_records == 0, "{audit:?}");
}

#[test]
fn no_folder_is_marked_too_soon_under_faults_and_each_is_marked_in_the_end() {
    seeded::seeds(SEEDS).for_each(|seed| _ = simulate(seed, run_with_faults));
}

#[test]
fn a_folder_is_marked_too_soon_without_either_rule() {
    let rules = [(SafetyRule::CaughtUp, 0), (SafetyRule::PublishFirst, 52)];
    for (rule, likely_seed) in rules {
        assert_fails_without(rule, likely_seed, 1000, |seed| _ = simulate(seed, run_with_faults));
    }
}

#[test]
fn an_idle_topic_adds_one_entry_for_each_period() {
    under_seeds(async |world| {
        world.send(0, 1);
        let worker = world.start(minutes(), &[0]).await;
        world.sleep(600.0).await;
        worker.stop().await.unwrap();
        let entries =
            crate::lake::ledger::tests::history(&world.store.files(), "_ledger/test/in").len();
        assert!((12..=15).contains(&entries), "{entries}");
    });
}
