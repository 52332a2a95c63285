//! Sums up one ledger, and finds its holes and overlaps.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::{AuditReport, FaultKind};
use crate::lake::ledger::{CommitEntry, HistoryPage, LedgerEntry, OffsetRun, PartitionSpan};
use crate::ops::TimeRange;
use crate::tracking::Offsets;

#[derive(Debug, Default, Serialize)]
pub(crate) struct TopicTally {
    pub topic: String,
    #[serde(skip)]
    pub period: TimeRange,
    #[serde(serialize_with = "as_list")]
    pub partitions: BTreeMap<i32, PartitionTally>,
    /// Records by component. One record may count under several.
    pub written: BTreeMap<String, u64>,
    pub dropped: BTreeMap<String, u64>,
    pub rejected: BTreeMap<String, u64>,
    /// Rejected records that a replay has since brought through.
    pub replayed: u64,
    /// Lines that were filed after the topic had passed their time folder.
    pub late_records: u64,
    pub files: u64,
    /// In those files.
    pub records: u64,
    pub bytes: u64,
}

/// Each offset counts once each time that it was passed, under the first of these that fits.
#[derive(Debug, Default, Serialize)]
pub(crate) struct PartitionTally {
    pub rejected: u64,
    /// In a file, or stored by another sink.
    pub delivered: u64,
    pub dropped: u64,
    /// Compacted away, aborted, or a transaction's marker.
    pub no_message: u64,
    pub gap: u64,
    /// By a seek.
    pub skipped: u64,
    pub unaccounted: u64,
    pub uncommitted: u64,
    /// Where it was first read from.
    pub start: Option<i64>,
    pub position: Option<i64>,
    pub end: Option<i64>,
}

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
    pub fn fates(&self) -> [(&'static str, u64); 8] {
        [
            ("delivered", self.delivered),
            ("dropped", self.dropped),
            ("rejected", self.rejected),
            ("no_message", self.no_message),
            ("gap", self.gap),
            ("skipped", self.skipped),
            ("unaccounted", self.unaccounted),
            ("uncommitted", self.uncommitted),
        ]
    }
}

impl HistoryPage {
    /// An entry without record times goes by when it was written.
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
    pub(in crate::ops) fn new(topic: &str, period: TimeRange) -> Self {
        Self { topic: topic.to_owned(), period, ..Self::default() }
    }

    pub(super) fn set_positions(&mut self, positions: impl Iterator<Item = (i32, i64)>) {
        for (partition, offset) in positions {
            self.partitions.entry(partition).or_default().position = Some(offset);
        }
    }

    pub(in crate::ops) fn add(&mut self, page: &HistoryPage, audit: &mut AuditReport) {
        let topic = self.topic.clone();
        let number = page.number;
        let counts = page.is_in(self.period);
        let faults = audit.faults.len();
        match &page.entry {
            LedgerEntry::Claim(claim) => {
                for (&partition, start) in &claim.starts {
                    self.partitions.entry(partition).or_default().start.get_or_insert(start.offset);
                }
            }
            LedgerEntry::Commit(commit) => {
                commit
                    .partitions
                    .iter()
                    .for_each(|(&p, span)| self.check_from(page, p, span.from, audit));
                if counts {
                    self.add_commit(number, commit, audit);
                    self.late_records +=
                        commit.files.iter().filter(|f| f.is_late).map(|f| f.lines()).sum::<u64>();
                }
            }
            LedgerEntry::Gap(gap) => {
                self.check_from(page, gap.partition, gap.from, audit);
                if counts {
                    let lost = Offsets::from(gap.from..gap.to);
                    self.partitions.entry(gap.partition).or_default().gap += lost.count();
                    audit.notes.push(format!(
                        "{topic}:{}: offsets {lost} are a recorded gap ({})",
                        gap.partition, gap.reason
                    ));
                }
            }
            LedgerEntry::Seek(seek) => {
                for (&partition, &to) in &seek.offsets {
                    if let Some(effect) = self.add_move(page, partition, to) {
                        audit.notes.push(format!(
                            "{topic}:{partition}: a seek {effect} ({})",
                            seek.reason
                        ));
                    }
                }
            }
            LedgerEntry::Adopt(adopt) => {
                for (&partition, to) in adopt.positions.iter().filter(|(_, to)| to.offset > 0) {
                    if let Some(effect) = self.add_move(page, partition, to.offset) {
                        audit.notes.push(format!(
                            "{topic}:{partition}: this ledger {effect}, and cannot account for earlier records ({})",
                            adopt.reason
                        ));
                    }
                }
            }
            LedgerEntry::Repair(_) | LedgerEntry::Removal(_) => {}
        }
        if let Some(why) = page.breach.as_ref().filter(|_| faults == audit.faults.len()) {
            audit.fault(
                FaultKind::Ledger,
                &topic,
                format!("`{topic}`: entry {number} should have been refused: {why}"),
            );
        }
    }

    /// Counts a position that was set without reading, and says what that did, if it is worth a note.
    fn add_move(&mut self, page: &HistoryPage, partition: i32, to: i64) -> Option<String> {
        let own = self.partitions.entry(partition).or_default();
        own.start.get_or_insert(to);
        Some(match page.before.get(&partition).map(|before| before.offset) {
            from if !page.is_in(self.period) || from == Some(to) => return None,
            Some(from) if from < to => {
                own.skipped += to.abs_diff(from);
                format!("skipped offsets {}", Offsets::from(from..to))
            }
            Some(from) => format!(
                "went back over offsets {}, which may be in the files twice",
                Offsets::from(to..from)
            ),
            None => format!("began at offset {to}"),
        })
    }

    fn check_from(
        &mut self,
        page: &HistoryPage,
        partition: i32,
        from: i64,
        audit: &mut AuditReport,
    ) {
        let Some(position) = page.before.get(&partition).map(|before| before.offset) else {
            return;
        };
        let (kind, offsets, what) = match from.cmp(&position) {
            Ordering::Equal => return,
            Ordering::Greater => (FaultKind::Hole, Offsets::from(position..from), "passes over"),
            Ordering::Less => (FaultKind::Overlap, Offsets::from(from..position), "repeats"),
        };
        if kind == FaultKind::Hole {
            self.partitions.entry(partition).or_default().unaccounted += offsets.count();
        }
        audit.fault(
            kind,
            &self.topic,
            format!("{}:{partition}: entry {} {what} offsets {offsets}", self.topic, page.number),
        );
    }

    fn add_commit(&mut self, number: u64, commit: &CommitEntry, audit: &mut AuditReport) {
        let mut filed: BTreeMap<i32, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
        for file in &commit.files {
            self.files += 1;
            self.records = self.records.saturating_add(file.lines());
            self.bytes = self.bytes.saturating_add(file.size);
            let mut reached = BTreeMap::new();
            for &run in file.runs.iter().filter(|run| run.1 != OffsetRun::TICKS) {
                let offsets = run.offsets();
                let span = commit.partitions.get(&run.0);
                // A record may have several lines, so a run may begin with the last one's end.
                let is_in_order =
                    reached.insert(run.0, offsets.end).is_none_or(|end| end - 1 <= offsets.start);
                if !is_in_order
                    || span.is_none_or(|span| offsets.start < span.from || offsets.end > span.to)
                {
                    let topic = &self.topic;
                    let name = &file.name;
                    let offsets = Offsets::from(offsets.clone());
                    audit.fault(FaultKind::Overlap, topic, format!("{topic}:{}: offsets {offsets} in {name} are out of order, or not those of entry {number}", run.0));
                }
                filed.entry(run.0).or_default().entry(&file.sink).or_default().push(offsets);
            }
        }
        for (&partition, span) in &commit.partitions {
            let filed = filed.remove(&partition).into_iter().flatten();
            let filed = filed.map(|(sink, ranges)| (sink.to_owned(), ranges.into_iter().collect()));
            let rest = self.add_span(partition, span, &filed.collect());
            if !rest.is_empty() {
                audit.fault(
                    FaultKind::Hole,
                    &self.topic,
                    format!(
                        "{}:{partition}: entry {number} does not say what became of offsets {rest}",
                        self.topic
                    ),
                );
            }
        }
    }

    /// Gives the offsets that nothing accounts for.
    fn add_span(
        &mut self,
        partition: i32,
        span: &PartitionSpan,
        filed: &BTreeMap<String, Offsets>,
    ) -> Offsets {
        let own = self.partitions.entry(partition).or_default();
        let mut rest = Offsets::from(span.from..span.to);
        let mut take = |offsets: &Offsets| {
            let before = rest.count();
            rest.remove(offsets);
            before - rest.count()
        };
        let mut count = |sets: &BTreeMap<String, Offsets>, totals: &mut BTreeMap<String, u64>| {
            let each = sets.iter().map(|(component, offsets)| {
                *totals.entry(component.clone()).or_default() += offsets.count();
                take(offsets)
            });
            each.sum::<u64>()
        };
        own.rejected += count(&span.rejected, &mut self.rejected);
        own.delivered += count(filed, &mut self.written) + count(&span.stored, &mut self.written);
        own.dropped += count(&span.dropped, &mut self.dropped);
        own.no_message += take(&span.absent);
        own.unaccounted += rest.count();
        rest
    }
}
