//! Simulation tests of dedup across partitions and workers. This file runs dedup under random
//! faults, with wrong clocks and damaged disks.
//!
//! - `model` generates the input, and checks the output against the rules of dedup.
//! - `cases` scripts single situations.

mod cases;
mod model;

use self::model::{DedupEvent, DedupModel, TOPIC_PARTITIONS, WINDOW_MS};
use super::job::FaultInjector;
use super::*;
use crate::bolts::Dedup;
use crate::formats::json::ParseJson;
use crate::ops::replay;
use crate::topology::DedupScope;

const SEEDS: u64 = 64;

/// The settings of the topology under test: parse, dedup, a bolt that rejects bad events, and
/// files.
#[derive(Clone, Copy)]
struct DedupJob {
    scope: DedupScope,
    key_version: u32,
    /// Whether the bolt accepts bad events, as it does when their dead letters are replayed.
    accepts_bad: bool,
}

impl DedupJob {
    fn topology(self, world: &SimWorld) -> Topology {
        let injector = FaultInjector { network: world.network.clone(), fails_records: true };
        let dedup = Dedup::by(|event: &DedupEvent| &event.id)
            .window(Duration::from_millis(WINDOW_MS as u64))
            .scope(self.scope)
            .version(self.key_version);
        let builder = Topology::builder("test");
        builder
            .spout("kafka", KafkaSpout::new(section("kafka", "topics = ['in', 'other']")))
            .bolt("parse", ParseJson::<DedupEvent>::new)
            .dedup_with("dedup", dedup)
            .try_map("check", move |event: &DedupEvent| match event.is_bad && !self.accepts_bad {
                true => Err(Error::reject("bad")),
                false => injector.maybe_fail().map(|()| *event),
            })
            .sink("files", files("out/{topic}", "roll_age = '3s'"));
        builder.build().unwrap()
    }
}

/// Returns the entries of [`TOPIC_PARTITIONS`] whose index `is_held` accepts.
fn assignment_where(is_held: impl Fn(usize) -> bool) -> Assignment {
    let mut assignment = Assignment::new();
    for (_, &(topic, partition)) in
        TOPIC_PARTITIONS.iter().enumerate().filter(|&(index, _)| is_held(index))
    {
        assignment.entry(topic.to_owned()).or_default().insert(partition);
    }
    assignment
}

/// Starts a worker. On average, half of the workers have a clock that is three hours wrong.
async fn start(world: &SimWorld, job: DedupJob, assignment: Assignment) -> SimWorker {
    let mut process = SimulatedProcess::new(&world.scheduler);
    process.clock_error_ms = [0, 0, 10_800_000, -10_800_000][world.scheduler.below(4) as usize];
    let worker = world.start_in(process, job.topology(world), &[]).await;
    worker.assign_spout(0, assignment).await;
    worker
}

/// Deletes the state folder, or corrupts one byte in one of its files.
fn damage_disk(folder: &Path, random: &Scheduler) {
    let paths = glob::glob(&format!("{}/*/*/*", folder.display())).unwrap();
    let paths = Vec::from_iter(paths.flatten());
    if paths.is_empty() || random.below(2) == 0 {
        let _ = std::fs::remove_dir_all(folder);
        return;
    }
    let path = &paths[random.below(paths.len() as u64) as usize];
    let mut bytes = std::fs::read(path).unwrap();
    let index = random.below(bytes.len().max(1) as u64) as usize;
    if let Some(byte) = bytes.get_mut(index) {
        *byte ^= 0x55;
    }
    std::fs::write(path, bytes).unwrap();
}

fn is_caught_up(world: &SimWorld, (topic, partition): (&str, i32)) -> bool {
    world
        .broker
        .with(topic, partition, |log| log.committed.as_ref().map(|c| c.offset) == Some(log.end))
}

/// Runs workers under random faults, lets others finish, and checks the output against the model.
async fn run_with_faults(mut world: SimWorld, seed: u64) {
    let scope = [DedupScope::Auto, DedupScope::Global, DedupScope::Auto, DedupScope::Partition];
    let scope = scope[seed as usize % 4];
    let job = DedupJob { scope, key_version: 0, accepts_bad: false };
    let disk = tempfile::tempdir().unwrap();
    let state_dir = disk.path().join("state");
    world.options.max_retries = 1000;
    world.options.memory = 200_000;
    world.options.state_memory = [4_000, 1 << 20][seed as usize / 4 % 2];
    world.options.state_dir = Some(state_dir.clone());
    let random = world.scheduler.clone();
    let mut model = DedupModel::new(&world, scope);
    // A backlog of twenty windows.
    (1..=400).rev().for_each(|age| model.send(random.wall_ms() - age * WINDOW_MS / 20));

    run_faulty_rounds(&world, job, &mut model, &state_dir).await;
    let workers = catch_up_in_two_steps(&world, job).await;
    let _worker = change_key_and_replay(&world, job, &mut model, workers).await;
    model.check_output(&Vec::from_iter(
        world.lines("out/").iter().map(|line| serde_json::from_str(line).unwrap()),
    ));
    assert_eq!(world.audit(job.topology(&world)).await.faults.len(), 0);

    world.sleep(3.0 * WINDOW_MS as f64 / 1000.0).await;
    for (log, partition) in world.broker.changelogs.lock().iter() {
        assert!(partition.messages.len() < 200, "{log:?} is not trimmed, though all is idle");
    }
}

/// Runs 50 rounds of input and one random event each, on a faulty network. Then kills the workers,
/// and waits until no call is pending.
async fn run_faulty_rounds(
    world: &SimWorld,
    job: DedupJob,
    model: &mut DedupModel,
    state_dir: &Path,
) {
    let random = &world.scheduler;
    let random_partitions = || assignment_where(|_| random.below(2) == 0);
    let mut workers = Vec::<SimWorker>::new();
    world.network.set_faulty(true);
    for _ in 0..50 {
        (0..random.below(15)).for_each(|_| model.send(random.wall_ms()));
        world.sleep(random.below(4000) as f64 / 1000.0).await;
        workers.retain(|worker| !worker.process.is_dead());
        let victim = random.below(workers.len().max(1) as u64) as usize;
        let steps = random.below(300);
        match random.below(14) {
            _ if workers.is_empty() => workers.push(start(world, job, random_partitions()).await),
            0..=2 if workers.len() < 3 => {
                workers.push(start(world, job, random_partitions()).await)
            }
            3 | 4 => workers[victim].process.kill_after(steps),
            5 => workers.swap_remove(victim).stop_unless_killed(random).await,
            6 | 7 => workers[victim].assign_spout(0, random_partitions()).await,
            8 => workers[victim].process.sleep_after(steps, Duration::from_secs(random.below(60))),
            9 => damage_disk(state_dir, random),
            _ => {}
        }
    }
    for worker in workers.iter_mut().filter(|worker| !worker.process.is_dead()) {
        assert!((&mut worker.task).now_or_never().is_none(), "a worker has given up");
    }
    drop(workers);
    world.network.set_faulty(false);
    random.sleep(2 * Network::LONGEST_DELAY).await;
}

/// Starts workers that finish the input, and returns them. At first no worker reads the first
/// partition, whose dead worker may have left claims on keys unresolved. The other partitions must
/// still finish.
async fn catch_up_in_two_steps(world: &SimWorld, job: DedupJob) -> Vec<SimWorker> {
    let mut workers = Vec::new();
    for held in [[1, 3], [2, 2]] {
        workers.push(start(world, job, assignment_where(|index| held.contains(&index))).await);
    }
    world.sleep(45.0).await;
    assert!(
        TOPIC_PARTITIONS[1..].iter().all(|&partition| is_caught_up(world, partition)),
        "others wait for a partition"
    );
    workers.push(start(world, job, assignment_where(|index| index == 0)).await);
    world.sleep(45.0).await;
    assert!(is_caught_up(world, TOPIC_PARTITIONS[0]), "work did not finish");
    workers
}

/// Sends duplicates before and after a change of the key's definition, and then replays all dead
/// letters beside the new worker, which it returns. All this takes less than one window, so none of
/// these keys expires.
async fn change_key_and_replay(
    world: &SimWorld,
    job: DedupJob,
    model: &mut DedupModel,
    workers: Vec<SimWorker>,
) -> SimWorker {
    (0..40).for_each(|_| model.send(world.scheduler.wall_ms()));
    world.sleep(2.0).await;
    for worker in workers {
        worker.stop().await.unwrap();
    }
    assert!(TOPIC_PARTITIONS.iter().all(|&partition| is_caught_up(world, partition)));

    model.change_key();
    let job = DedupJob { key_version: 1, ..job };
    let worker = start(world, job, assignment_where(|_| true)).await;
    (0..60).for_each(|_| model.send(world.scheduler.wall_ms()));
    world.sleep(6.0).await;

    model.replay_dead_letters();
    let fixed = || Ok(world.admin(DedupJob { accepts_bad: true, ..job }.topology(world)));
    replay::replay_dead_letters(fixed, &Default::default()).await.unwrap();
    worker
}

#[test]
fn the_rules_of_dedup_hold_under_faults() {
    for seed in seeded::seeds(SEEDS) {
        simulate(seed, |world| run_with_faults(world, seed));
    }
}

#[test]
fn a_run_with_faults_fails_without_any_one_safety_rule_of_dedup() {
    let rules = [
        (SafetyRule::Uncommitted, 0),
        (SafetyRule::AwaitResolution, 0),
        (SafetyRule::Eviction, 20),
        (SafetyRule::SlowestPartition, 0),
    ];
    for (rule, likely_seed) in rules {
        assert_fails_without(rule, likely_seed, SEEDS, |seed| {
            _ = simulate(seed, |world| run_with_faults(world, seed))
        });
    }
}
