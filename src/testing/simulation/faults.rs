//! The main simulation test. Several workers run the topology of `job` through crashes, pauses, lost
//! replies and overlapping assignments, with an audit running beside them. The output must be that of
//! a run without faults: the files have each line once, and the table may get a row again, but never
//! a different one. `scripts/simulate` runs this with many more seeds.

use std::panic::AssertUnwindSafe;

use super::job::{ModelJob, PARTITIONS};
use super::*;

const SEEDS: u64 = 300;

/// Runs workers under random faults, lets a worker finish, and checks the output. Returns all files.
///
/// The seed also picks the variant. A quarter of the runs have no ledger. A third have only
/// outages, and allow no retries. Only half have a dedup, since its sessions also fence a
/// partition's former owner, and would hide bugs in the ledger's fencing.
async fn run_with_faults(mut world: SimWorld, seed: u64) -> BTreeMap<String, Vec<u8>> {
    let has_files = seed % 4 != 3;
    let fails_records = seed % 3 != 2;
    world.options.max_retries = if fails_records { 1000 } else { 0 };
    world.options.memory = 200_000;
    let mut job = ModelJob::new(&world, has_files, fails_records);
    if seed % 2 == 1 {
        job = job.with_dedup();
    }

    let auditor = run_faulty_rounds(&world, &mut job).await;
    if let Some(auditor) = auditor {
        auditor.await;
    }
    job.finish().await;
    world.store.files()
}

/// Runs 50 rounds of input and one random event each, on a faulty network. Then kills the workers,
/// and waits until no call is pending. Returns the audit that may still be running.
async fn run_faulty_rounds(world: &SimWorld, job: &mut ModelJob) -> Option<Task<()>> {
    let random = &world.scheduler;
    let random_partitions =
        || Vec::from_iter(PARTITIONS.into_iter().filter(|_| random.below(2) == 0));
    let mut workers = Vec::<SimWorker>::new();
    let mut auditor = None;
    world.network.set_faulty(true);
    for _ in 0..50 {
        job.send(random.below(25));
        world.sleep(random.below(4000) as f64 / 1000.0).await;
        workers.retain(|worker| !worker.process.is_dead());
        let victim = random.below(workers.len().max(1) as u64) as usize;
        let steps = random.below(300);
        match random.below(16) {
            _ if workers.is_empty() => workers.push(world.start(job.topology(), &PARTITIONS).await),
            0..=2 if workers.len() < 3 => {
                workers.push(world.start(job.topology(), &random_partitions()).await)
            }
            3 => workers[victim].process.kill_after(steps),
            4 => workers.swap_remove(victim).stop_unless_killed(random).await,
            5 | 6 => workers[victim].assign(&random_partitions()).await,
            7 => {
                workers[victim].send_event(GroupEvent::Lost(assignment(&random_partitions()))).await
            }
            8 | 9 => {
                workers[victim].process.sleep_after(steps, Duration::from_secs(random.below(60)))
            }
            10 if auditor.is_none() => auditor = Some(audit_slowly(world, job)),
            11 => job.check_so_far(),
            _ => {}
        }
        auditor.take_if(|auditor| auditor.now_or_never().is_some());
    }
    for worker in workers.iter_mut().filter(|worker| !worker.process.is_dead()) {
        assert!((&mut worker.task).now_or_never().is_none(), "a worker has given up");
    }
    drop(workers);
    world.network.set_faulty(false);
    random.sleep(2 * Network::LONGEST_DELAY).await;
    auditor
}

impl SimWorker {
    /// Stops the worker, and asserts that it ends without an error unless a pending kill comes
    /// first.
    pub(super) async fn stop_unless_killed(self, random: &Scheduler) {
        let Self { stop, task, process, .. } = self;
        drop(stop);
        // Awaiting a task that was killed panics, since it has no result.
        let ended =
            random.within(Duration::from_secs(300), AssertUnwindSafe(task).catch_unwind()).await;
        assert!(
            process.0.is_dead() || matches!(ended, Some(Ok(Ok(())))),
            "a worker did not stop: {ended:?}"
        );
    }
}

/// Starts an audit on a slow network, so that workers commit, publish and trim while it reads.
fn audit_slowly(world: &SimWorld, job: &ModelJob) -> Task<()> {
    let network = Network::with_latency(world.scheduler.clone(), 600);
    let admin = world.admin_in(job.topology(), &world.scheduler, &network);
    world.scheduler.spawn(async move {
        let faults = audit::audit(&admin, &audit::AuditRequest::default()).await.unwrap().faults;
        assert!(faults.is_empty(), "an audit beside the workers found {faults:?}");
    })
}

#[test]
fn the_guarantees_hold_under_faults() {
    for seed in seeded::seeds(SEEDS) {
        simulate(seed, |world| run_with_faults(world, seed));
    }
}

#[test]
fn a_run_with_faults_fails_without_any_one_safety_rule() {
    let rules = [
        (SafetyRule::Fencing, 2),
        (SafetyRule::From, 158),
        (SafetyRule::Snapshot, 0),
        (SafetyRule::Chain, 0),
        (SafetyRule::Attempt, 0),
    ];
    for (rule, likely_seed) in rules {
        assert_fails_without(rule, likely_seed, SEEDS, |seed| {
            _ = simulate(seed, |world| run_with_faults(world, seed))
        });
    }
}

#[test]
fn a_crash_before_any_step_of_a_run_changes_nothing() {
    let run = |seed, crash_step| {
        simulate(seed, async move |world| {
            // The job has file sinks, and its bolts fail no records.
            let mut job = ModelJob::new(&world, true, false).with_dedup();
            let process = SimulatedProcess::new(&world.scheduler);
            process.kill_after(crash_step);
            let worker = world.start_in(process.clone(), job.topology(), &PARTITIONS).await;
            // Enough rolls to trim the ledger.
            for _ in 0..7 {
                job.send(2);
                world.sleep(4.0).await;
            }
            job.check_so_far();
            drop(worker);
            job.finish().await;
            process.steps()
        })
    };
    for seed in seeded::seeds(1) {
        let (steps, _) = run(seed, u64::MAX / 2);
        println!("{steps} steps");
        (0..steps).for_each(|crash_step| assert_eq!(run(seed, crash_step).0, crash_step));
    }
}

#[test]
fn one_seed_gives_one_trace() {
    for seed in seeded::seeds(3) {
        let run = |seed| simulate(seed, |world| run_with_faults(world, seed));
        let first = run(seed);
        assert!(first == run(seed), "the same seed gave another trace or other files");
        assert_ne!(first.1, run(seed + 1).1);
    }
}
