//! Sums up a ledger, entry by entry, into counts of what happened to each offset. On the way it reports
//! holes (offsets that nothing accounts for) and overlaps (offsets committed twice). Audits use it for
//! the live ledger and for the ledgers of dead letter replays, and replays to report on their own
//! ledger.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::{AuditReport, FaultKind};
use crate::lake::ledger::{CommitEntry, HistoryEntry, LedgerEntry, OffsetRun};
use crate::ops::TimeRange;
use crate::ops::roles::ComponentRoles;
use crate::topology::Topology;
use crate::tracking::Offsets;

/// The totals of one topic's ledger.
#[derive(Debug, Default, Serialize)]
pub(crate) struct TopicTally {
    pub topic: String,
    /// Only entries with records in this range are counted.
    #[serde(skip)]
    pub period: TimeRange,
    #[serde(skip)]
    roles: ComponentRoles,
    #[serde(serialize_with = "as_list")]
    pub partitions: BTreeMap<i32, PartitionTally>,
    /// The records that each sink has written. One record may count under several components, here
    /// and in the next three fields.
    pub written: BTreeMap<String, u64>,
    /// The records that each repartition has sent on.
    pub repartitioned: BTreeMap<String, u64>,
    pub dropped: BTreeMap<String, u64>,
    pub rejected: BTreeMap<String, u64>,
    /// Rejected records that a replay has since delivered or dropped.
    pub replayed: u64,
    /// Rejected records whose dead letters were dismissed.
    pub dismissed: u64,
    /// Records that were written to a time folder after the topic had passed that folder's time.
    pub late_records: u64,
    /// The number of committed files, including any that were removed later.
    pub files: u64,
    /// The records in all `files`.
    pub records: u64,
    pub bytes: u64,
}

/// What happened to the offsets of one partition. Each time an offset is committed or skipped, it
/// counts under the first field that applies.
#[derive(Debug, Default, Serialize)]
pub(crate) struct PartitionTally {
    pub rejected: u64,
    /// Written to a file, or stored by another sink.
    pub delivered: u64,
    /// Sent through a repartition, in whose topic the tuples are counted again.
    pub repartitioned: u64,
    pub dropped: u64,
    /// Offsets without a message: compacted away, aborted, or a transaction marker.
    pub no_message: u64,
    /// Removed by retention before they were read.
    pub gap: u64,
    /// Skipped by a seek or an adopt entry.
    pub skipped: u64,
    /// Committed, although no entry says what happened to them.
    pub unaccounted: u64,
    /// The lag: offsets from the committed offset to the end of the partition.
    pub uncommitted: u64,
    /// The offset at which the ledger began to read the partition.
    pub start: Option<i64>,
    /// The committed offset.
    pub position: Option<i64>,
    /// The offset after the partition's last message.
    pub end: Option<i64>,
}

/// Serializes the map as a list of objects, each with a `partition` field.
fn as_list<S: Serializer>(all: &BTreeMap<i32, PartitionTally>, out: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Numbered<'a> {
        partition: i32,
        #[serde(flatten)]
        tally: &'a PartitionTally,
    }
    out.collect_seq(all.iter().map(|(&partition, tally)| Numbered { partition, tally }))
}

impl PartitionTally {
    /// Returns each count with its name in reports and metrics.
    pub fn outcomes(&self) -> [(&'static str, u64); 9] {
        [
            ("delivered", self.delivered),
            ("dropped", self.dropped),
            ("rejected", self.rejected),
            ("repartitioned", self.repartitioned),
            ("no_message", self.no_message),
            ("gap", self.gap),
            ("skipped", self.skipped),
            ("unaccounted", self.unaccounted),
            ("uncommitted", self.uncommitted),
        ]
    }

    /// Returns how many records were processed without a reject.
    pub fn succeeded(&self) -> u64 {
        self.delivered + self.repartitioned + self.dropped
    }
}

impl HistoryEntry {
    /// Whether the entry has records in `period`. An entry without record timestamps is judged by
    /// the time at which it was written.
    pub(in crate::ops) fn is_in(&self, period: TimeRange) -> bool {
        let times = match &self.entry {
            LedgerEntry::Commit(commit) => {
                let of_files = commit.files.iter().filter_map(|file| file.times);
                Vec::from_iter(
                    commit.partitions.values().filter_map(|span| span.times).chain(of_files),
                )
            }
            _ => Vec::new(),
        };
        let written = times.is_empty().then_some((self.written_ms, self.written_ms));
        times.into_iter().chain(written).any(|times| period.overlaps(times))
    }
}

impl TopicTally {
    pub(in crate::ops) fn new(topology: &Topology, topic: &str, period: TimeRange) -> Self {
        let roles = ComponentRoles::new(topology, topic);
        Self { topic: topic.to_owned(), period, roles, ..Self::default() }
    }

    /// Sets the committed offset of each given partition.
    pub(super) fn set_positions(&mut self, positions: impl Iterator<Item = (i32, i64)>) {
        for (partition, offset) in positions {
            self.partitions.entry(partition).or_default().position = Some(offset);
        }
    }

    /// Counts the next entry of the ledger, and adds its faults and notes to `audit`.
    pub(in crate::ops) fn add(&mut self, history_entry: &HistoryEntry, audit: &mut AuditReport) {
        let topic = self.topic.clone();
        let number = history_entry.number;
        let is_counted = history_entry.is_in(self.period);
        let faults_before = audit.faults.len();
        match &history_entry.entry {
            LedgerEntry::Claim(claim) => {
                for (&partition, start) in &claim.starts {
                    self.partitions.entry(partition).or_default().start.get_or_insert(start.offset);
                }
            }
            LedgerEntry::Commit(commit) => {
                for (&partition, span) in &commit.partitions {
                    self.check_from(history_entry, partition, span.from, audit);
                }
                if is_counted {
                    self.add_commit(number, commit, audit);
                    let late_files = commit.files.iter().filter(|file| file.is_late);
                    self.late_records += late_files.map(|file| file.lines()).sum::<u64>();
                }
            }
            LedgerEntry::Gap(gap) => {
                self.check_from(history_entry, gap.partition, gap.from, audit);
                if is_counted {
                    let lost = Offsets::from(gap.from..gap.to);
                    self.partitions.entry(gap.partition).or_default().gap += lost.count();
                    audit.notes.push(format!(
                        "{topic}:{}: {} {} a recorded gap ({})",
                        gap.partition,
                        lost.in_words(),
                        if lost.count() == 1 { "is" } else { "are" },
                        gap.reason
                    ));
                }
            }
            LedgerEntry::Seek(seek) => {
                for (&partition, &to) in &seek.offsets {
                    if let Some(effect) = self.add_move(history_entry, partition, to) {
                        audit.notes.push(format!(
                            "{topic}:{partition}: a seek {effect} ({})",
                            seek.reason
                        ));
                    }
                }
            }
            LedgerEntry::Adopt(adopt) => {
                for (&partition, to) in adopt.positions.iter().filter(|(_, to)| to.offset > 0) {
                    if let Some(effect) = self.add_move(history_entry, partition, to.offset) {
                        audit.notes.push(format!(
                            "{topic}:{partition}: this ledger {effect}, and cannot account for earlier records ({})",
                            adopt.reason
                        ));
                    }
                }
            }
            LedgerEntry::Repair(_) | LedgerEntry::Removal(_) => {}
        }

        // A hole or an overlap already explains why the entry breaks the ledger's rules.
        let is_reported = audit.faults.len() > faults_before;
        if !is_reported && let Some(why) = &history_entry.violation {
            audit.add_fault(
                FaultKind::Ledger,
                &topic,
                format!("`{topic}`: entry {number} should have been refused: {why}"),
            );
        }
    }

    /// Counts a seek or an adopt entry that moved a partition to offset `to`. Returns a description
    /// of the move, unless it changed nothing or is outside the time range.
    fn add_move(
        &mut self,
        history_entry: &HistoryEntry,
        partition: i32,
        to: i64,
    ) -> Option<String> {
        let counts = self.partitions.entry(partition).or_default();
        counts.start.get_or_insert(to);
        Some(match history_entry.before.get(&partition).map(|before| before.offset) {
            from if !history_entry.is_in(self.period) || from == Some(to) => return None,
            Some(from) if from < to => {
                counts.skipped += to.abs_diff(from);
                format!("skipped {}", Offsets::from(from..to).in_words())
            }
            Some(from) => format!(
                "went back over {}, which may be in the files twice",
                Offsets::from(to..from).in_words()
            ),
            None => format!("began at offset {to}"),
        })
    }

    /// Reports a hole or an overlap unless an entry begins at the partition's committed offset.
    fn check_from(
        &mut self,
        history_entry: &HistoryEntry,
        partition: i32,
        from: i64,
        audit: &mut AuditReport,
    ) {
        let Some(position) = history_entry.before.get(&partition).map(|before| before.offset)
        else {
            return;
        };
        let (kind, offsets, what) = match from.cmp(&position) {
            Ordering::Equal => return,
            Ordering::Greater => (FaultKind::Hole, Offsets::from(position..from), "skips"),
            Ordering::Less => (FaultKind::Overlap, Offsets::from(from..position), "repeats"),
        };
        if kind == FaultKind::Hole {
            self.partitions.entry(partition).or_default().unaccounted += offsets.count();
        }
        audit.add_fault(
            kind,
            &self.topic,
            format!(
                "{}:{partition}: entry {} {what} {}",
                self.topic,
                history_entry.number,
                offsets.in_words()
            ),
        );
    }

    /// Counts the files and offsets of the commit in entry `number`.
    fn add_commit(&mut self, number: u64, commit: &CommitEntry, audit: &mut AuditReport) {
        // The ranges of offsets in the commit's files, by partition and then by sink.
        let mut in_files: BTreeMap<i32, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
        for file in &commit.files {
            self.files += 1;
            self.records = self.records.saturating_add(file.lines());
            self.bytes = self.bytes.saturating_add(file.size);
            let mut run_ends = BTreeMap::new();
            for &run in &file.runs {
                let OffsetRun { partition, first_offset, .. } = run;
                if first_offset == OffsetRun::TICKS {
                    continue;
                }
                let offsets = run.offsets();
                let span = commit.partitions.get(&partition);
                // A record may have several lines, so a run may begin at the last offset of the run
                // before it.
                let is_in_order = run_ends
                    .insert(partition, offsets.end)
                    .is_none_or(|end| end - 1 <= offsets.start);
                if !is_in_order
                    || span.is_none_or(|span| offsets.start < span.from || offsets.end > span.to)
                {
                    let topic = &self.topic;
                    let name = &file.name;
                    let offsets = Offsets::from(offsets.clone()).in_words();
                    audit.add_fault(FaultKind::Overlap, topic, format!("{topic}:{partition}: {name} has {offsets} out of order, or outside entry {number}"));
                }
                in_files.entry(partition).or_default().entry(&file.sink).or_default().push(offsets);
            }
        }
        for &partition in commit.partitions.keys() {
            let in_files = in_files.remove(&partition).into_iter().flatten();
            let in_files =
                in_files.map(|(sink, ranges)| (sink.to_owned(), ranges.into_iter().collect()));
            let unaccounted = self.add_span(commit, partition, &in_files.collect());
            if !unaccounted.is_empty() {
                audit.add_fault(
                    FaultKind::Hole,
                    &self.topic,
                    format!(
                        "{}:{partition}: entry {number} does not say what became of {}",
                        self.topic,
                        unaccounted.in_words()
                    ),
                );
            }
        }
    }

    /// Counts the offsets that a commit covers in one partition. `in_files` has the offsets in each
    /// sink's files. Returns the offsets that nothing accounts for.
    fn add_span(
        &mut self,
        commit: &CommitEntry,
        partition: i32,
        in_files: &BTreeMap<String, Offsets>,
    ) -> Offsets {
        let span = &commit.partitions[&partition];
        let counts = self.partitions.entry(partition).or_default();
        let mut unaccounted = Offsets::from(span.from..span.to);
        let (sent, in_sinks): (Vec<_>, Vec<_>) =
            span.stored.iter().partition(|(name, _)| self.roles.is_repartition(name, commit));

        for (component, offsets) in &span.rejected {
            add_count(&mut self.rejected, component, offsets);
            counts.rejected += take(&mut unaccounted, offsets);
        }
        for (sink, offsets) in in_files.iter().chain(in_sinks) {
            add_count(&mut self.written, sink, offsets);
            counts.delivered += take(&mut unaccounted, offsets);
        }
        for (repartition, offsets) in sent {
            add_count(&mut self.repartitioned, repartition, offsets);
            counts.repartitioned += take(&mut unaccounted, offsets);
        }
        let not_taken = unaccounted.clone();
        for (component, offsets) in &span.dropped {
            let reason = self.roles.drop_reason(component);
            if reason.is_drop(true) {
                add_count(&mut self.dropped, component, offsets);
            } else if reason.is_drop(false) {
                add_count(&mut self.dropped, component, &offsets.shared_with(&not_taken));
            }
            counts.dropped += take(&mut unaccounted, offsets);
        }
        counts.no_message += take(&mut unaccounted, &span.absent);
        counts.unaccounted += unaccounted.count();
        unaccounted
    }
}

/// Adds offsets to a component's total. A component with none gets no entry.
fn add_count(totals: &mut BTreeMap<String, u64>, component: &str, offsets: &Offsets) {
    if !offsets.is_empty() {
        *totals.entry(component.to_owned()).or_default() += offsets.count();
    }
}

/// Removes `offsets` from `unaccounted`, and returns how many were in it.
fn take(unaccounted: &mut Offsets, offsets: &Offsets) -> u64 {
    let before = unaccounted.count();
    unaccounted.remove(offsets);
    before - unaccounted.count()
}
