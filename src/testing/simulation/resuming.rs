//! Tests that a topology resumes correctly, or refuses to start, when its surroundings change:
//! committed offsets expire, topic ids appear or change, its folder is emptied, or another job takes
//! its name. The last test replays a dead letter that only points to its record.

use super::job::{ModelJob, PARTITIONS};
use super::*;
use crate::formats::json::ParseJson;
use crate::formats::text::ParseText;
use crate::ops::{adopt, replay};

const SEEDS: u64 = 60;
/// The topic id that a broker reports if it does not support topic ids.
const UNKNOWN_ID: &str = "00000000000000000000000000000000";

impl SimWorld {
    /// Deletes the consumer group's offsets, as Kafka does when their retention ends.
    fn expire_offsets(&self) {
        for partition in PARTITIONS {
            self.broker.with(TOPIC, partition, |log| log.committed = None);
        }
    }

    fn report_topic_id(&self, id: &str) {
        id.clone_into(&mut self.broker.topics.lock().get_mut(TOPIC).unwrap().id);
    }

    /// Starts a worker that must stop by itself, and returns its error.
    async fn refusal(&self, topology: Topology) -> String {
        let worker = self.spawn_worker(SimulatedProcess::new(&self.scheduler), topology);
        self.scheduler.within(Duration::from_secs(60), worker.assign(&PARTITIONS)).await;
        let ended = self.scheduler.within(Duration::from_secs(600), worker.task).await;
        ended.expect("the worker was not refused").unwrap_err().to_string()
    }

    /// Executes the `adopt` command, and asserts that it was needed. With `starts_again`, the topics
    /// are read from their beginning again.
    async fn adopt(&self, topology: Topology, starts_again: bool) {
        let request = adopt::AdoptRequest { starts_again, executes: true, ..Default::default() };
        assert!(adopt::adopt(&self.admin(topology), &request).await.unwrap().was_needed);
    }
}

/// Points the file sinks of a topology at another URL.
fn moved(mut topology: Topology) -> Topology {
    for node in &mut topology.nodes {
        if let Some(spec) = node.file_spec_mut() {
            spec.url = format!("{URL}/moved");
        }
    }
    topology
}

/// A different topology with the same name.
fn other_job() -> Topology {
    let elsewhere = FileBolt::new(section("files", &format!("url = '{URL}/other'")));
    topology(|messages| messages.bolt("text", ParseText::new).sink("files", elsewhere))
}

/// Runs a worker while its surroundings change at random, and checks its output against the model.
/// Half of the runs have no ledger, and half begin on a broker without topic ids.
async fn run_with_faults(mut world: SimWorld, seed: u64) {
    let has_files = seed.is_multiple_of(2);
    world.options.max_retries = 1000;
    world.options.memory = 200_000;
    let random = world.scheduler.clone();
    let mut job = ModelJob::new(&world, has_files, true);
    if seed % 4 < 2 {
        world.report_topic_id(UNKNOWN_ID);
    }
    let real_id = if seed % 4 < 2 {
        random.unique_id()
    } else {
        world.broker.topics.lock()[TOPIC].id.clone()
    };
    job.send(20);
    world.catch_up(job.topology()).await;

    run_faulty_rounds(&world, &mut job, has_files, &real_id).await;
    world.report_topic_id(&real_id);
    job.finish().await;
    assert!(world.published("other").is_empty() && world.published("moved").is_empty());

    world.expire_offsets();
    assert_eq!(world.catch_up(job.topology()).await.read, 0, "records were sent again");
    job.send(20);
    job.finish().await;
    world.report_topic_id(&random.unique_id());
    assert!(world.refusal(job.topology()).await.contains("deleted and recreated"));
}

/// Runs 40 rounds of input and one random change each, on a faulty network. Then kills the worker,
/// and waits until no call is pending.
async fn run_faulty_rounds(world: &SimWorld, job: &mut ModelJob, has_files: bool, real_id: &str) {
    let random = &world.scheduler;
    world.network.set_faulty(true);
    let mut worker = world.start(job.topology(), &PARTITIONS).await;
    for _ in 0..40 {
        job.send(random.below(25));
        world.sleep(random.below(4000) as f64 / 1000.0).await;
        match random.below(10) {
            _ if worker.process.is_dead() => {
                worker = world.start(job.topology(), &PARTITIONS).await
            }
            0 | 1 => worker.process.kill_after(random.below(300)),
            2 | 3 => world.expire_offsets(),
            4 => world.report_topic_id(real_id),
            // During a rolling upgrade, some brokers still report no topic id.
            5 => world.report_topic_id(UNKNOWN_ID),
            6 => assert!(world.refusal(other_job()).await.contains("belongs to a job")),
            7 if has_files => {
                assert!(world.refusal(moved(job.topology())).await.contains("`url` has changed"));
            }
            _ => job.check_so_far(),
        }
    }
    assert!(
        worker.process.is_dead() || (&mut worker.task).now_or_never().is_none(),
        "the worker has given up"
    );
    drop(worker);
    world.network.set_faulty(false);
    random.sleep(2 * Network::LONGEST_DELAY).await;
}

#[test]
fn expired_offsets_new_topic_ids_and_other_jobs_change_no_output() {
    seeded::seeds(SEEDS).for_each(|seed| _ = simulate(seed, |world| run_with_faults(world, seed)));
}

fn copy_as(name: &str) -> Topology {
    let mut topology = recovery::copy("roll_age = '1s'");
    name.clone_into(&mut topology.name);
    topology
}

#[test]
fn a_folder_that_is_emptied_stops_the_topology_until_it_is_adopted() {
    for (is_running, starts_again) in [(true, true), (true, false), (false, true), (false, false)] {
        under_seeds(move |world| async move {
            world.broker.with(TOPIC, 2, |_| ());
            world.send(0, "\"old\"");
            let worker = world.start(copy_as("test"), &PARTITIONS).await;
            world.sleep(5.0).await;
            let running = Some(worker).filter(|_| is_running);
            world.store.edit(|files| files.clear());
            world.send(0, "\"new\"");
            let error = match running {
                Some(worker) => worker.task.await.unwrap_err().to_string(),
                None => world.refusal(copy_as("test")).await,
            };
            assert!(error.contains("was emptied") && world.lines("out").is_empty(), "{error}");

            world.adopt(copy_as("test"), starts_again).await;
            world.catch_up(copy_as("test")).await;
            let expected = &["\"old\"", "\"new\""][usize::from(!starts_again)..];
            assert_eq!(world.lines("out"), expected);
            assert!(world.audit(copy_as("test")).await.faults.is_empty());
        });
    }
}

#[test]
fn a_renamed_job_is_refused_before_it_writes() {
    under_seeds(async |world| {
        world.broker.with(TOPIC, 2, |_| ());
        world.send(0, "\"a\"");
        world.catch_up(copy_as("test")).await;
        let error = world.refusal(copy_as("renamed")).await;
        assert!(error.contains("renamed_from = \"test\""), "{error}");
        assert_eq!(world.lines("out").len(), 1);
    });
}

#[test]
fn a_dead_letter_that_only_points_to_its_record_is_replayed_from_the_topic() {
    under_seeds(async |world| {
        let strict =
            topology(|m| m.bolt("parse", ParseJson::<u32>::new).sink("files", files("out", "")));
        let lenient =
            || topology(|m| m.bolt("parse", ParseText::new).sink("files", files("out", "")));
        let large = ["x", "y"].map(|letter| letter.repeat(2 * MAX_DEAD_LETTER_BYTES));
        [&*large[0], &large[1], "7"].into_iter().for_each(|value| world.send(0, value));
        assert_eq!(world.catch_up(strict).await.dead_letters, 2);
        assert_eq!(world.committed(0), Some(3));

        world.broker.with(TOPIC, 0, |log| log.earliest = 1);
        let replayed =
            replay::replay_dead_letters(|| Ok(world.admin(lenient())), &Default::default()).await;
        assert_eq!(replayed.unwrap().refused.len(), 1, "retention has removed the first");
        let mut lines = world.lines("out");
        lines.sort();
        assert_eq!(lines, [format!("\"{}\"", large[1]), "7".to_owned()]);
    });
}
