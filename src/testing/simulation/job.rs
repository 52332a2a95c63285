//! The topology that `faults` and `resuming` run, and a reference model of its output. The topology
//! parses numbers, fans them out, optionally deduplicates them, counts them in a stateful bolt, and
//! writes to a table and, optionally, to two file sinks. [`expected`] computes the same with a plain
//! loop.
//!
//! Other simulation tests borrow `FaultInjector`, `DigitCounter` and `PARTITIONS` for topologies of
//! their own.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::*;
use crate::api::{Bolt, Emitter, SinkOptions};
use crate::bolts::Dedup;
use crate::formats::json::ParseJson;
use crate::state::{State, StatefulBolt};
use crate::topology::DedupScope;

pub(super) const PARTITIONS: [i32; 3] = [0, 1, 2];

/// Makes bolts and sinks fail at random while the network has faults.
#[derive(Clone)]
pub(super) struct FaultInjector {
    pub network: Network,
    /// Whether there are also failures that count as a record's retries, besides outages.
    pub fails_records: bool,
}

impl FaultInjector {
    pub fn maybe_fail(&self) -> Result<()> {
        if self.fails_records && self.network.injects_fault(25) {
            Err(Error::retry("bad luck"))
        } else if self.network.injects_fault(80) {
            Err(Error::unavailable("down"))
        } else {
            Ok(())
        }
    }
}

/// Emits what [`fan`] returns for each number.
struct FanOut(FaultInjector);

/// Returns the zero, one or two numbers that a number becomes, or `None` if it is rejected.
fn fan(number: u32) -> Option<Vec<u32>> {
    match number % 11 {
        0 => None,
        1 => Some(vec![]),
        2 => Some(vec![number, number + 100]),
        _ => Some(vec![number]),
    }
}

impl Bolt<u32> for FanOut {
    type Out = u32;

    fn process(&mut self, number: Tuple<'_, u32>, out: &mut Emitter<u32>) -> Result<()> {
        fan(*number).ok_or_else(|| Error::reject("eleven"))?.into_iter().for_each(|n| out.emit(n));
        self.0.maybe_fail()
    }
}

/// Counts numbers by their last digit, and starts again at 1 after it has emitted a 9. It may fail
/// after it has changed its state, so the engine must undo the change.
pub(super) struct DigitCounter(pub FaultInjector);

impl StatefulBolt<u32> for DigitCounter {
    type Key = u32;
    type Value = u64;
    type Out = (u32, u64);

    fn process(
        &mut self,
        number: Tuple<'_, u32>,
        counts: &mut State<u32, u64>,
        out: &mut Emitter<(u32, u64)>,
    ) -> Result<()> {
        let count = counts.get(&(*number % 10)).unwrap_or(&0) + 1;
        if count == 9 {
            counts.remove(&(*number % 10))?
        } else {
            counts.put(*number % 10, count)?
        }
        out.emit((*number, count));
        self.0.maybe_fail()
    }
}

/// One record of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct CountedLine {
    partition: i32,
    offset: i64,
    number: u32,
    count: u64,
}

/// Adds the partition and the offset of its message to each count.
struct AddOffset;

impl Bolt<(u32, u64)> for AddOffset {
    type Out = CountedLine;

    fn process(
        &mut self,
        input: Tuple<'_, (u32, u64)>,
        out: &mut Emitter<CountedLine>,
    ) -> Result<()> {
        let partition = input.partition();
        let offset = input.message().offset();
        out.emit(CountedLine { partition, offset, number: input.0, count: input.1 });
        Ok(())
    }
}

/// A sink that keeps every line that was ever written, with its write timestamp.
#[derive(Clone)]
struct LineTable {
    injector: FaultInjector,
    rows: Arc<Mutex<BTreeSet<(CountedLine, i64)>>>,
}

impl Sink<CountedLine> for LineTable {
    fn options(&self) -> SinkOptions {
        if self.injector.fails_records {
            SinkOptions::default()
        } else {
            SinkOptions::default().own_deadlines()
        }
    }

    async fn write(&self, line: Tuple<'_, CountedLine>) -> Result<()> {
        let rows = self.rows.clone();
        let row = (*line, line.message().write_timestamp());
        self.injector.network.call(async move { Ok(rows.lock().insert(row)) }).await?;
        self.injector.maybe_fail()
    }
}

/// Builds the topology, sends its input, and checks its output against the model.
pub(super) struct ModelJob {
    world: SimWorld,
    table: LineTable,
    has_files: bool,
    /// The window of the dedup, if the topology has one.
    window: Option<Duration>,
    /// The messages that were sent, indexed by partition.
    sent: Vec<Vec<SentNumber>>,
    /// The length of each file when it was first seen. It must never change.
    seen: BTreeMap<String, usize>,
}

/// One input message.
#[derive(Clone, Copy)]
struct SentNumber {
    offset: i64,
    timestamp: i64,
    number: u32,
}

fn wire(table: &LineTable, has_files: bool, window: Option<Duration>) -> Topology {
    let first = table.injector.clone();
    let second = table.injector.clone();
    topology(|messages| {
        let mut numbers = messages
            .bolt("parse", ParseJson::<u32>::new)
            .bolt("fan", move || FanOut(first.clone()));
        if let Some(window) = window {
            let dedup = Dedup::by(|number: &u32| number).scope(DedupScope::Partition);
            numbers = numbers.dedup_with("dedup", dedup.window(window));
        }
        let lines = numbers
            .stateful_bolt("count", move || DigitCounter(second.clone()))
            .bolt("label", || AddOffset);
        lines.sink("table", table.clone());
        if has_files {
            lines.sink("a", files("a", "roll_size = 1024\nroll_age = '3s'"));
            lines.sink("b", files("b/{field:count}", "roll_age = '7s'"));
        }
    })
}

/// The reference model: returns the lines and the rejected offsets that one partition must produce.
fn expected(
    partition: i32,
    sent: &[SentNumber],
    window: Duration,
) -> (Vec<CountedLine>, BTreeSet<i64>) {
    let mut lines = vec![];
    let mut rejected = BTreeSet::new();
    let mut seen = BTreeMap::new();
    let mut counts = [0; 10];
    for &SentNumber { offset, timestamp: time, number: input } in sent {
        rejected.extend(fan(input).is_none().then_some(offset));
        for number in fan(input).unwrap_or_default() {
            if seen.get(&number).is_none_or(|kept| time - kept >= window.as_millis() as i64) {
                seen.insert(number, time);
                let count = &mut counts[number as usize % 10];
                *count = *count % 9 + 1;
                lines.push(CountedLine { partition, offset, number, count: *count });
            }
        }
    }
    (lines, rejected)
}

impl ModelJob {
    pub fn new(world: &SimWorld, has_files: bool, fails_records: bool) -> Self {
        world.broker.with(TOPIC, PARTITIONS[2], |_| ());
        let injector = FaultInjector { network: world.network.clone(), fails_records };
        let table = LineTable { injector, rows: Arc::default() };
        let sent = vec![Vec::new(); PARTITIONS.len()];
        let seen = BTreeMap::new();
        Self { world: world.clone(), table, has_files, window: None, sent, seen }
    }

    /// Adds a dedup. Without a ledger, nothing here fences the commits of a partition's former
    /// owner, which may move the partition back to where it needs expired keys. So runs without
    /// files get a window that is longer than the run.
    pub fn with_dedup(self) -> Self {
        let window = Duration::from_secs(if self.has_files { 15 } else { 3600 });
        Self { window: Some(window), ..self }
    }

    pub fn topology(&self) -> Topology {
        wire(&self.table, self.has_files, self.window)
    }

    /// Sends `count` random numbers. One in ten comes after a hole in the offsets.
    pub fn send(&mut self, count: u64) {
        let random = &self.world.scheduler;
        for _ in 0..count {
            let partition = PARTITIONS[random.below(3) as usize];
            // The range of numbers moves up, so that new ones keep coming.
            let number = (self.sent[partition as usize].len() / 2) as u32 + random.below(60) as u32;
            let offset = self.world.broker.with(TOPIC, partition, |log| {
                log.end += i64::from(random.below(10) == 0);
                log.end
            });
            self.world.send(partition, number);
            self.sent[partition as usize].push(SentNumber {
                offset,
                timestamp: random.wall_ms(),
                number,
            });
        }
    }

    fn read(&self, folder: &str) -> Vec<CountedLine> {
        self.world.lines(folder).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts what must hold at any moment: published files never change, and everything below a
    /// committed offset is in the table, the files or the dead letters.
    pub fn check_so_far(&mut self) {
        let world = &self.world;
        world.store.edit(|files| {
            for (name, content) in files.iter().filter(|(name, _)| !name.starts_with('_')) {
                assert_eq!(
                    *self.seen.entry(name.clone()).or_insert(content.len()),
                    content.len(),
                    "a reader saw a part of {name}"
                );
            }
        });
        let in_files = self.read("a/");
        let rows = self.table.rows.lock().clone();
        let dead_letters = world.dead_letters.all();
        for (partition, sent) in (0..).zip(&self.sent) {
            let (lines, rejected) = expected(partition, sent, self.window.unwrap_or_default());
            let committed = world.committed(partition).unwrap_or(0);
            let done = &lines[..lines.partition_point(|line| line.offset < committed)];
            let is_stored =
                |&line: &CountedLine| rows.range((line, 0)..=(line, i64::MAX)).next().is_some();
            assert!(done.iter().all(is_stored), "a commit passed a row that is not written");
            let dead_lettered = BTreeSet::from_iter(
                dead_letters
                    .iter()
                    .filter(|dead_letter| dead_letter.partition == partition)
                    .map(|dead_letter| dead_letter.offset),
            );
            assert!(dead_lettered.is_subset(&rejected), "a good record is a dead letter");
            assert!(
                rejected.range(..committed).all(|offset| dead_lettered.contains(offset)),
                "a commit passed a reject that has no dead letter"
            );
            let in_files =
                Vec::from_iter(in_files.iter().copied().filter(|line| line.partition == partition));
            assert!(!self.has_files || in_files.starts_with(done), "files differ below a commit");
        }
    }

    /// Lets a worker finish without faults, and asserts that all output equals the model's.
    pub async fn finish(&mut self) {
        self.world.catch_up(self.topology()).await;
        self.check_so_far();
        let world = &self.world;
        let in_order = self.read("a/");
        let by_count = self.read("b/");
        for (partition, sent) in (0..).zip(&self.sent) {
            assert_eq!(
                world.committed(partition),
                Some(world.broker.with(TOPIC, partition, |log| log.end)),
                "work did not finish"
            );
            let (lines, _) = expected(partition, sent, self.window.unwrap_or_default());
            let of_partition = |all: &[CountedLine]| {
                Vec::from_iter(all.iter().copied().filter(|line| line.partition == partition))
            };
            let mut sorted = lines.clone();
            let mut by_count = of_partition(&by_count);
            sorted.sort();
            by_count.sort();
            // The table keeps every version, so a line with a wrong count or a second timestamp
            // would show beside the right one.
            let rows = Vec::from_iter(
                self.table.rows.lock().iter().copied().filter(|row| row.0.partition == partition),
            );
            assert!(rows.iter().map(|row| row.0).eq(sorted.clone()), "rows differ");
            assert!(
                rows.is_sorted_by(|a, b| a.1.cmp(&b.1) == a.0.offset.cmp(&b.0.offset)),
                "the highest offset would not win"
            );
            assert!(
                !self.has_files || (of_partition(&in_order), by_count) == (lines, sorted),
                "files differ"
            );
        }
        assert_eq!(world.published("_staging"), BTreeMap::new(), "staged files are left");
        if self.has_files {
            self.check_ledger();
        }
        let audit = world.audit(self.topology()).await;
        assert!(audit.faults.is_empty(), "{:?}", audit.faults);
        let counted = audit.topics[0]
            .partitions
            .values()
            .map(|counts| counts.delivered + counts.dropped + counts.rejected);
        assert!(
            !self.has_files || counted.eq(self.sent.iter().map(|sent| sent.len() as u64)),
            "the audit miscounts"
        );
    }

    /// Asserts that the ledger has the right size, checksum and offsets for each file.
    fn check_ledger(&self) {
        let files = self.world.store.files();
        for entry in crate::lake::ledger::tests::history(&files, "_ledger/test/in") {
            for file in entry.files() {
                let content = &files[&file.name];
                assert_eq!(
                    (content.len() as u64, crc32fast::hash(content)),
                    (file.size, file.crc32)
                );
                let lines =
                    serde_json::Deserializer::from_slice(content).into_iter::<CountedLine>();
                let found = lines.map(Result::unwrap).map(|line| (line.partition, line.offset));
                assert!(
                    file.runs
                        .iter()
                        .flat_map(|run| run.offsets().map(|at| (run.partition, at)))
                        .eq(found),
                    "runs differ"
                );
            }
        }
    }
}
