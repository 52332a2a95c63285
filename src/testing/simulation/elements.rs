//! Simulation tests of messages that are split into elements. Workers and replays are killed under
//! network faults, while elements are rejected by the parser, a bolt before the dedup, the dedup, a
//! bolt after it and a sink. Each sink must get each good element once.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::job::FaultInjector;
use super::replays::run_with_faults;
use super::*;
use crate::bolts::Dedup;
use crate::formats::bolt::ParseInto;
use crate::ops::{dead_letters, replay};
use crate::topology::DedupScope;

const MESSAGES: u64 = 60;

/// An element. Its `id` repeats within and across the messages of a partition, and its `serial` never
/// does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
struct Row {
    id: Option<u64>,
    serial: u64,
}

/// The numbers whose multiples, as ids, each component rejects. 0 rejects nothing.
#[derive(Clone, Copy)]
struct Rejects {
    check: u64,
    label: u64,
    table: u64,
}

const FIRST_REJECTS: Rejects = Rejects { check: 11, label: 7, table: 5 };
const NO_REJECTS: Rejects = Rejects { check: 0, label: 0, table: 0 };

fn refuse(row: Row, divisor: u64) -> Result<()> {
    match row.id {
        Some(id) if id.is_multiple_of(divisor) => Err(Error::reject("a multiple")),
        _ => Ok(()),
    }
}

/// A sink that keeps every distinct row.
#[derive(Clone)]
struct Table {
    rows: Arc<Mutex<BTreeSet<Row>>>,
    rejects: u64,
    injector: FaultInjector,
}

impl Sink<Row> for Table {
    async fn write(&self, row: Tuple<'_, Row>) -> Result<()> {
        refuse(*row, self.rejects)?;
        self.injector.maybe_fail()?;
        self.rows.lock().insert(*row);
        Ok(())
    }
}

/// A topology that has already run.
#[derive(Clone)]
struct Scenario {
    world: SimWorld,
    rejects: Rejects,
    /// Whether a sink takes all that passes the dedup, so that rejected elements keep their keys.
    has_raw_sink: bool,
    rows: Arc<Mutex<BTreeSet<Row>>>,
    /// The ids that were sent.
    ids: BTreeSet<u64>,
    /// The messages with an element that no fix can save.
    hopeless: u64,
}

impl Scenario {
    /// Sends the messages to workers that are killed at random steps, and lets a last one finish.
    async fn with_history(mut world: SimWorld) -> Self {
        world.options.max_retries = 1000;
        world.options.memory = 80_000;
        world.broker.with(TOPIC, 1, |_| ());
        let mut job = Self {
            rejects: FIRST_REJECTS,
            has_raw_sink: world.scheduler.below(2) == 0,
            rows: Arc::default(),
            ids: BTreeSet::new(),
            hopeless: 0,
            world: world.clone(),
        };
        for round in 0..4 {
            let worker = world.start(job.topology(), &[0, 1]).await;
            world.network.set_faulty(true);
            worker.process.kill_after(world.scheduler.below(3000));
            for index in 0..MESSAGES / 4 {
                job.send(round * MESSAGES / 4 + index);
                world.sleep(world.scheduler.below(3) as f64).await;
            }
            world.network.set_faulty(false);
        }
        world.scheduler.sleep(2 * Network::LONGEST_DELAY).await;
        world.catch_up(job.topology()).await;
        job
    }

    fn send(&mut self, batch: u64) {
        let random = &self.world.scheduler;
        let partition = batch % 2;
        let mut items = Vec::new();
        let mut is_hopeless = false;
        for serial in batch * 10..batch * 10 + random.below(8) {
            let id = 1 + partition * 1000 + batch + random.below(12);
            match random.below(20) {
                0 => items.push(json!("not an object")),
                1 => items.push(json!({ "serial": serial })),
                _ => {
                    self.ids.insert(id);
                    items.push(json!({ "id": id, "serial": serial }));
                    continue;
                }
            }
            is_hopeless = true;
        }
        self.hopeless += u64::from(is_hopeless);
        self.world.send(partition as i32, json!({ "batch": batch, "items": items }));
    }

    fn topology(&self) -> Topology {
        let injector = FaultInjector { network: self.world.network.clone(), fails_records: true };
        let passing = |divisor| {
            let injector = injector.clone();
            move |row: &Row| refuse(*row, divisor).and(injector.maybe_fail()).map(|()| *row)
        };
        let parse = ParseInto::<Row>::new(section("parse", "split = 'items'")).unwrap();
        let dedup = Dedup::by_fields(vec!["id".parse().unwrap()]).scope(DedupScope::Partition);
        let table = Table {
            rows: self.rows.clone(),
            rejects: self.rejects.table,
            injector: injector.clone(),
        };
        topology(|messages| {
            let rows = messages
                .bolt("parse", move || parse.clone())
                .try_map("check", passing(self.rejects.check))
                .dedup_with("dedup", dedup);
            if self.has_raw_sink {
                rows.sink("raw", files("raw", "roll_age = '2s'"));
            }
            let labelled = rows.try_map("label", passing(self.rejects.label));
            labelled.sink("table", table);
            labelled.sink("files", files("out", "roll_size = 1024\nroll_age = '5s'"));
        })
    }

    fn rows_in(&self, folder: &str) -> Vec<Row> {
        let lines = self.world.lines(folder);
        let mut rows = Vec::from_iter(lines.iter().map(|line| serde_json::from_str(line).unwrap()));
        rows.sort();
        rows
    }

    /// Returns the ids that were sent, without the multiples of `divisors`.
    fn ids_without(&self, divisors: &[u64]) -> Vec<u64> {
        let is_taken = |id: &u64| !divisors.iter().any(|&divisor| id.is_multiple_of(divisor));
        self.ids.iter().copied().filter(is_taken).collect()
    }

    /// Asserts that each sink has each id once, except those that `rejects` keep from it.
    fn assert_delivered(&self, Rejects { check, label, table }: Rejects) {
        let ids = |rows: Vec<Row>| Vec::from_iter(rows.iter().map(|row| row.id.unwrap()));
        assert_eq!(ids(self.rows_in("out/")), self.ids_without(&[check, label]));
        let in_table = Vec::from_iter(self.rows.lock().clone());
        assert_eq!(ids(in_table), self.ids_without(&[check, label, table]));
        if self.has_raw_sink {
            assert_eq!(ids(self.rows_in("raw/")), self.ids_without(&[check]));
        }
    }

    async fn run_with_faults<F: Future<Output = Result<replay::ReplayReport>> + Send + 'static>(
        &self,
        command: impl Fn(super::replays::BoxedReopen) -> F,
    ) {
        let job = self.clone();
        run_with_faults(&self.world, move || job.topology(), |reopen| command(reopen).boxed())
            .await;
    }
}

#[test]
fn each_rejected_element_is_replayed_once_into_the_sinks_that_it_missed() {
    under_seeds(async |world| {
        let mut job = Scenario::with_history(world).await;
        job.assert_delivered(FIRST_REJECTS);
        let first_rows = job.rows.lock().clone();

        // The first deployment rejects all elements upstream, and each later one fixes something.
        let all = Rejects { check: 1, ..FIRST_REJECTS };
        let only_label = Rejects { label: 14, ..NO_REJECTS };
        let not_check = Rejects { check: 0, ..FIRST_REJECTS };
        let deployments = [
            (all, FIRST_REJECTS),
            (not_check, not_check),
            (only_label, only_label),
            (NO_REJECTS, NO_REJECTS),
        ];
        for (rejects, delivered) in deployments {
            job.rejects = rejects;
            job.rows.lock().retain(|row| !first_rows.contains(row));
            job.run_with_faults(async |reopen| {
                replay::replay_dead_letters(reopen, &Default::default()).await
            })
            .await;
            assert!(job.rows.lock().is_disjoint(&first_rows), "a sibling was written again");
            job.rows.lock().extend(&first_rows);
            job.assert_delivered(delivered);
        }

        let admin = job.world.admin(job.topology());
        let listing = dead_letters::list(&admin, &Default::default()).await.unwrap();
        assert_eq!((listing.open, listing.without_letter), (job.hopeless, 0));
        assert!(listing.groups.iter().all(|group| ["parse", "dedup"].contains(&&*group.component)));
    });
}

#[test]
fn a_range_that_begins_after_the_first_copies_has_the_same_elements() {
    under_seeds(async |world| {
        let job = Scenario::with_history(world).await;
        let half = (MESSAGES / 4) as i64;
        let second_half = [0, 1].map(|partition| (partition, (half..2 * half).into()));
        let range = replay::RangeRequest {
            offsets: [(TOPIC.to_owned(), second_half.into())].into(),
            into: Some(format!("{URL}/again")),
            ..Default::default()
        };
        job.run_with_faults(|reopen| {
            let range = range.clone();
            async move { replay::replay_range(reopen, &range).await }
        })
        .await;
        let mut first = job.rows_in("out/");
        first.retain(|row| row.serial >= MESSAGES / 2 * 10);
        assert_eq!(job.rows_in("again/out/"), first);
    });
}

#[test]
fn a_lost_file_comes_back_without_the_elements_that_were_dropped_or_rejected() {
    under_seeds(async |world| {
        let mut job = Scenario::with_history(world).await;
        let before = (job.rows_in("out/"), job.rows_in("raw/"));
        job.world.store.edit(|files| files.retain(|name, _| name.starts_with('_')));
        job.rejects = NO_REJECTS;
        job.run_with_faults(async |reopen| {
            let request = replay::RebuildRequest { executes: true, ..Default::default() };
            replay::rebuild_missing(reopen, |_| Ok(None), &request).await
        })
        .await;
        assert_eq!((job.rows_in("out/"), job.rows_in("raw/")), before);
    });
}

/// A sink that notes the serial of each row that it gets. It fails a row as often as its id says.
#[derive(Clone, Default)]
struct FailingTable(Arc<Mutex<Vec<u64>>>);

impl Sink<Row> for FailingTable {
    async fn write(&self, row: Tuple<'_, Row>) -> Result<()> {
        let mut calls = self.0.lock();
        calls.push(row.serial);
        let tries = calls.iter().filter(|&&serial| serial == row.serial).count() as u64;
        if Some(tries) <= row.id { Err(Error::retry("not now")) } else { Ok(()) }
    }
}

#[test]
fn a_sink_gets_only_the_failed_element_again_and_each_has_its_own_retries() {
    under_seeds(async |mut world| {
        world.options.max_retries = 2;
        let failures = [0, 2, 2, 9].into_iter().zip(0..);
        let rows = Vec::from_iter(failures.map(|(id, serial)| Row { id: Some(id), serial }));
        world.send(0, json!(rows));
        let table = FailingTable::default();
        let parse = ParseInto::<Row>::new(section("parse", "split = '$array'")).unwrap();
        let wire = |messages: Stream<'_, Message>| {
            messages.bolt("parse", move || parse.clone()).sink("table", table.clone());
        };
        world.catch_up(topology(wire)).await;

        table.0.lock().sort();
        assert_eq!(*table.0.lock(), [0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
        let error = "element 4 of 4: gave up after 3 tries: not now";
        assert_eq!(world.dead_letters.all(), [DeadLetterRow::new(0, 0, "table", error)]);
    });
}
