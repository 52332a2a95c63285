//! Simulation tests of `replay`. Each kind of replay (a range of offsets, missing files, dead
//! letters) is killed repeatedly and raced against itself, under network faults and beside a live
//! worker. The files must still get each record once, with its original write timestamp. The table
//! may get a row again, but never a different one.

use std::collections::BTreeSet;

use futures::future::BoxFuture;

use super::job::FaultInjector;
use super::*;
use crate::api::{Bolt, Emitter};
use crate::bolts::Dedup;
use crate::formats::json::ParseJson;
use crate::ops::replay::ReplayReport;
use crate::ops::{TimeRange, dead_letters, replay};

/// One record of the output: its partition, offset, number and write timestamp. It is a tuple, so
/// that its JSON is a short array.
type TimestampedLine = (i32, i64, u32, i64);

/// Turns each number into a [`TimestampedLine`].
struct AddTimestamp {
    injector: FaultInjector,
    /// The multiples of this number are rejected. 0 rejects nothing.
    rejects: u32,
}

impl Bolt<u32> for AddTimestamp {
    type Out = TimestampedLine;

    fn process(
        &mut self,
        number: Tuple<'_, u32>,
        out: &mut Emitter<TimestampedLine>,
    ) -> Result<()> {
        if *number > 0 && number.is_multiple_of(self.rejects) {
            return Err(Error::reject("seven"));
        }
        let message = number.message();
        out.emit((number.partition(), message.offset(), *number, message.write_timestamp()));
        self.injector.maybe_fail()
    }
}

/// A sink that keeps every distinct line.
#[derive(Clone, Default)]
struct RejectingTable {
    rows: Arc<Mutex<BTreeSet<TimestampedLine>>>,
    /// Lines with a multiple of this number are rejected. 0 rejects nothing.
    rejects: u32,
}

impl Sink<TimestampedLine> for RejectingTable {
    async fn write(&self, line: Tuple<'_, TimestampedLine>) -> Result<()> {
        let (_, _, number, _) = *line;
        if number > 0 && number.is_multiple_of(self.rejects) {
            return Err(Error::reject("five"));
        }
        self.rows.lock().insert(*line);
        Ok(())
    }
}

/// A topology that has already run, and whose records the tests replay.
#[derive(Clone)]
struct ReplayScenario {
    world: SimWorld,
    table: RejectingTable,
    /// The numbers whose multiples the bolt and the table reject. 0 rejects nothing.
    rejects: (u32, u32),
}

impl ReplayScenario {
    /// Runs the topology on 150 records, and then lets two hours pass.
    async fn with_history(mut world: SimWorld) -> Self {
        world.options.max_retries = 1000;
        world.options.memory = 40_000;
        let random = world.scheduler.clone();
        let job = Self { world, table: RejectingTable::default(), rejects: (7, 5) };
        job.world.broker.with(TOPIC, 1, |_| ());
        let worker = job.world.start(job.topology(), &[0, 1]).await;
        for index in 0..150 {
            // Some timestamps are missing. Others are too far ahead of the clock now, but will be
            // in the past at the replay.
            let timestamp = [None, Some(3_700_000), Some(0), Some(0), Some(-50)]
                [random.below(5) as usize]
                .map(|ahead| random.wall_ms() + ahead);
            let value = Some(random.below(120).to_string().into());
            job.world.broker.send(
                index % 2,
                OwnedMessage { topic: TOPIC.into(), timestamp, value, ..OwnedMessage::default() },
            );
            job.world.sleep(if random.below(20) == 0 { 3.0 } else { 0.0 }).await;
        }
        job.world.sleep(30.0).await;
        worker.stop().await.unwrap();
        job.world.sleep(7200.0).await;
        job
    }

    fn topology(&self) -> Topology {
        let injector = FaultInjector { network: self.world.network.clone(), fails_records: true };
        let (bolt_rejects, table_rejects) = self.rejects;
        topology(|messages| {
            let numbers = messages
                .bolt("parse", ParseJson::<u32>::new)
                .dedup_with("dedup", Dedup::by(|n: &u32| n));
            numbers.sink("raw", files("raw", "roll_age = '2s'\ncompression = 'zstd'"));
            let lines = numbers.bolt("label", move || AddTimestamp {
                injector: injector.clone(),
                rejects: bolt_rejects,
            });
            lines.sink(
                "table",
                RejectingTable { rows: self.table.rows.clone(), rejects: table_rejects },
            );
            lines.sink("files", files("out", "roll_age = '2s'"));
        })
    }

    /// Returns the lines under a folder, by partition and then in the order of the files.
    fn lines(&self, folder: &str) -> Vec<TimestampedLine> {
        let mut lines: Vec<TimestampedLine> = self
            .world
            .lines(folder)
            .iter()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        lines.sort_by_key(|&(partition, ..)| partition);
        lines
    }

    /// Returns the sorted lines of the sink `raw`, which gets every record that passes dedup.
    fn raw(&self) -> Vec<String> {
        let files =
            self.world.store.files().into_iter().filter(|(name, _)| name.starts_with("raw/"));
        let text = Vec::from_iter(files.flat_map(|(_, zstd)| zstd::decode_all(&zstd[..]).unwrap()));
        let mut lines = Vec::from_iter(str::from_utf8(&text).unwrap().lines().map(str::to_owned));
        lines.sort();
        lines
    }

    async fn run_with_faults(
        &self,
        command: impl Fn(BoxedReopen) -> BoxFuture<'static, Result<ReplayReport>>,
    ) -> ReplayReport {
        let job = self.clone();
        run_with_faults(&self.world, move || job.topology(), command).await
    }
}

/// Starts a command five times, sometimes twice at once, and kills it at random steps. Then
/// runs it to its end without faults, and returns that report.
pub(super) async fn run_with_faults(
    world: &SimWorld,
    topology: impl Fn() -> Topology + Clone + Send + Sync + 'static,
    command: impl Fn(BoxedReopen) -> BoxFuture<'static, Result<ReplayReport>>,
) -> ReplayReport {
    let random = &world.scheduler;
    let start = || {
        let world = world.clone();
        let topology = topology.clone();
        let process = SimulatedProcess::new(random);
        let scheduler = process.scheduler();
        let task = process.scheduler().spawn(command(Box::new(move || {
            Ok(world.admin_in(topology(), &scheduler, &world.network))
        })));
        (KillOnDrop(process), task)
    };
    let live = world.start(topology(), &[0, 1]).await;
    for _ in 0..5 {
        world.network.set_faulty(random.below(2) == 0);
        let runs = Vec::from_iter((0..=random.below(2)).map(|_| start()));
        runs.iter().for_each(|(process, _)| process.kill_after(random.below(1500)));
        world.sleep(60.0).await;
    }
    world.network.set_faulty(false);
    random.sleep(2 * Network::LONGEST_DELAY).await;
    let (_process, last) = start();
    let replayed = last.await.unwrap();
    assert_eq!(live.stop().await.unwrap().read, 0, "the live topology was disturbed");
    let faults = world.audit(topology()).await.faults;
    assert!(faults.is_empty() && replayed.refused.is_empty(), "{faults:?} {:?}", replayed.refused);
    assert!(
        !world.store.files().keys().any(|name| name.contains("_staging")),
        "staged files are left"
    );
    replayed
}

/// Builds the context for a command, in that command's simulated process.
pub(super) type BoxedReopen = Box<dyn Fn() -> Result<AdminContext> + Send + Sync>;

#[test]
fn a_range_comes_out_as_it_did_the_first_time() {
    under_seeds(async |world| {
        let job = ReplayScenario::with_history(world).await;
        let from = job.world.scheduler.below(40) as i64;
        let rows = job.table.rows.lock().clone();
        let offsets =
            [(TOPIC.to_owned(), [(0, (from..from + 30).into()), (1, (70..75).into())].into())]
                .into();
        let range = replay::RangeRequest {
            offsets,
            into: Some(format!("{URL}/again")),
            ..Default::default()
        };
        job.run_with_faults(|reopen| {
            let range = range.clone();
            async move { replay::replay_range(reopen, &range).await }.boxed()
        })
        .await;
        let mut first = job.lines("out/");
        first.retain(|&(partition, offset, ..)| {
            if partition == 0 { (from..from + 30).contains(&offset) } else { offset >= 70 }
        });
        assert_eq!((job.lines("again/out/"), &*job.table.rows.lock()), (first, &rows));
    });
}

#[test]
fn missing_files_come_back_with_the_same_lines_each_time_that_they_are_lost() {
    under_seeds(async |world| {
        let job = ReplayScenario::with_history(world).await;
        let before = (job.lines("out/"), job.raw());
        let rows = std::mem::take(&mut *job.table.rows.lock());
        for _ in 0..2 {
            let mut index = 0..;
            job.world.store.edit(|files| {
                files.retain(|name, _| name.starts_with('_') || index.next().unwrap() % 4 > 0)
            });
            assert_ne!((job.lines("out/"), job.raw()), before);
            job.run_with_faults(|reopen| {
                let request = replay::RebuildRequest { executes: true, ..Default::default() };
                async move { replay::rebuild_missing(reopen, |_| Ok(None), &request).await }.boxed()
            })
            .await;
            assert_eq!((job.lines("out/"), job.raw()), before);
        }
        assert!(!rows.is_empty() && job.table.rows.lock().is_empty(), "a repair wrote rows");
    });
}

#[test]
fn dead_letters_go_once_into_the_sinks_that_they_missed() {
    under_seeds(async |world| {
        let mut job = ReplayScenario::with_history(world).await;
        let open = async |job: &ReplayScenario| {
            let listing = dead_letters::list(&job.world.admin(job.topology()), &Default::default())
                .await
                .unwrap();
            BTreeSet::from_iter(listing.groups.into_iter().map(|group| group.error))
        };
        assert_eq!(open(&job).await, ["five".to_owned(), "seven".to_owned()].into());
        let raw = job.raw();
        // The first deployment rejects even more records. The second fixes the bolt, and the third
        // the table.
        for (rejects, groups_left) in [((1, 5), 2), ((0, 5), 1), ((0, 0), 0)] {
            job.rejects = rejects;
            job.run_with_faults(|reopen| {
                async move { replay::replay_dead_letters(reopen, &Default::default()).await }
                    .boxed()
            })
            .await;
            assert_eq!(open(&job).await.len(), groups_left);
        }
        // The branch that rejected nothing has each record that passed dedup, once.
        let mut lines = job.lines("out/");
        let mut numbers = Vec::from_iter(lines.iter().map(|(_, _, number, _)| number.to_string()));
        numbers.sort();
        assert_eq!((&numbers, &job.raw()), (&raw, &raw));
        lines.sort();
        let timestamps = lines.iter().map(|&(partition, _, _, timestamp)| (partition, timestamp));
        assert!(timestamps.is_sorted_by(|a, b| a < b), "a record has a new timestamp");
        assert_eq!(lines, Vec::from_iter(job.table.rows.lock().clone()));
    });
}

#[test]
fn a_dead_letter_is_replayed_or_dismissed_and_never_both() {
    under_seeds(async |world| {
        let mut job = ReplayScenario::with_history(world).await;
        job.rejects = (0, 0);
        let random = job.world.scheduler.clone();
        job.run_with_faults(|reopen| {
            let dismisses = random.below(2) == 0;
            async move {
                if dismisses {
                    let filter = dead_letters::DeadLetterFilter {
                        component: Some("label".to_owned()),
                        ..Default::default()
                    };
                    let dismissal = dead_letters::Dismissal {
                        user: "test".to_owned(),
                        reason: "junk".to_owned(),
                        at_ms: 0,
                    };
                    // The dismissal is refused while a replay is unfinished, and may lose a race with
                    // a replay. `true` executes the dismissal, instead of only counting.
                    _ = dead_letters::dismiss(&reopen()?, &filter, &dismissal, true).await;
                }
                replay::replay_dead_letters(reopen, &Default::default()).await
            }
            .boxed()
        })
        .await;
        let listing = dead_letters::list(&job.world.admin(job.topology()), &Default::default())
            .await
            .unwrap();
        assert!(listing.groups.is_empty());
        assert_eq!(job.lines("out/").len() + listing.dismissed as usize, job.raw().len());
    });
}

#[test]
fn a_replay_of_dead_letters_that_died_before_it_published_is_finished_by_the_next() {
    simulate(0, async |world| {
        let job = |fixed: bool| {
            topology(|m| match fixed {
                true => m
                    .bolt("parse", crate::formats::text::ParseText::new)
                    .sink("files", files("out", "")),
                false => m.bolt("parse", ParseJson::<u32>::new).sink("files", files("out", "")),
            })
        };
        world.send(0, "text");
        world.catch_up(job(false)).await;
        let request = replay::DeadLetterReplayRequest::default();
        let replay = || replay::replay_dead_letters(|| Ok(world.admin(job(true))), &request);
        world.store.set_down("out", true);
        assert!(world.scheduler.within(Duration::from_secs(60), replay()).await.is_none());
        world.sleep(60.0).await;
        world.store.set_down("out", false);
        assert!(replay().await.unwrap().jobs.is_empty());
        assert_eq!(world.lines("out"), ["\"text\""]);
    });
}

#[test]
fn a_replay_by_time_finds_late_records_that_are_not_committed() {
    simulate(0, async |world| {
        let job =
            || topology(|m| m.bolt("parse", ParseJson::<i64>::new).sink("files", files("out", "")));
        let send = |time: i64| {
            let timestamp = Some(seeded::EPOCH_MS + time);
            let value = Some(time.to_string().into());
            world.broker.send(
                0,
                OwnedMessage { topic: TOPIC.into(), timestamp, value, ..OwnedMessage::default() },
            );
        };
        [0, 10, 11, 50].into_iter().for_each(send);
        world.catch_up(job()).await;
        world.broker.with(TOPIC, 0, |log| log.end += 50_000);
        send(60);
        world.catch_up(job()).await;
        [70, 12, 80].into_iter().for_each(send);
        let period =
            TimeRange { since: Some(seeded::EPOCH_MS + 10), until: Some(seeded::EPOCH_MS + 12) };
        let range = replay::RangeRequest {
            period,
            into: Some(format!("{URL}/again")),
            ..Default::default()
        };
        replay::replay_range(|| Ok(world.admin(job())), &range).await.unwrap();
        assert_eq!(world.lines("again/out"), ["10", "11", "12"]);
    });
}
