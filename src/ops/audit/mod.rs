//! The `audit` command, which accounts for every offset and checks the files against the ledger, the
//! log of commits that a file sink keeps. Without a file sink, it can only compare the committed
//! offsets with the source. It only reads, so it is safe to run beside workers. The web UI and
//! `mark-removed` run audits too.
//!
//! - `tally` sums up one ledger, and finds holes and overlaps in its offsets.
//! - `files` compares the ledgers' files with the store.
//! - `foreign_files` looks for the owner of files that the audited ledgers do not list.
//! - `repartitions` compares the two sides of each repartition.
//! - `rounds` reads the replays and dismissals of dead letters.
//! - `totals` sums up the topics.

pub(crate) mod files;
mod foreign_files;
mod repartitions;
mod rounds;
pub(super) mod tally;
mod totals;

use serde::Serialize;

use self::files::{FileLocation, Inventory};
use self::repartitions::RepartitionTally;
pub(crate) use self::tally::{PartitionTally, TopicTally};
pub(crate) use self::totals::AuditTotal;
use super::context::TopicBounds;
use super::{AdminContext, TimeRange};
use crate::base::{ErrorKind, Result};
use crate::engine::resume::StoredOffsets;
use crate::lake::ledger::{History, LedgerState};
use crate::tracking::Offsets;

/// The arguments of `audit`.
#[derive(Clone, Default)]
pub(crate) struct AuditRequest {
    /// The topics to audit. Empty means all.
    pub topics: Vec<String>,
    pub period: TimeRange,
    /// Whether to read each file and check its checksum and record count.
    pub is_deep: bool,
}

/// What an audit found.
#[derive(Debug, Default, Serialize)]
pub(crate) struct AuditReport {
    /// Whether the topology has a file sink. Without one, little is known about single offsets.
    pub has_ledger: bool,
    pub topics: Vec<TopicTally>,
    pub totals: Vec<AuditTotal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repartitions: Vec<RepartitionTally>,
    pub faults: Vec<AuditFault>,
    /// What the audit could not check, and findings that are not faults.
    pub notes: Vec<String>,
    /// What the audit has shown, in a sentence, if it found no fault.
    pub conclusion: Option<&'static str>,
}

/// A violation of the guarantees.
#[derive(Debug, Serialize)]
pub(crate) struct AuditFault {
    pub kind: FaultKind,
    pub topic: String,
    /// The URL of the file, if the fault concerns one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// `file`, split into its sink's URL and its path below that URL.
    #[serde(skip)]
    pub location: Option<FileLocation>,
    pub message: String,
}

/// The kinds of fault, which reports and metrics show in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub(crate) enum FaultKind {
    /// Committed offsets that nothing accounts for.
    Hole,
    /// Offsets that were committed twice.
    Overlap,
    /// A committed file is neither published nor staged.
    Missing,
    /// A file's size or content differs from its ledger record.
    Changed,
    /// Readers see a file that no ledger lists.
    Foreign,
    /// The ledger is damaged, has lost entries, or has an entry that breaks its rules.
    Ledger,
    /// The source does not have the next offset to read, or the topic was recreated.
    Source,
}

impl FaultKind {
    pub const ALL: [Self; 7] = [
        Self::Hole,
        Self::Overlap,
        Self::Missing,
        Self::Changed,
        Self::Foreign,
        Self::Ledger,
        Self::Source,
    ];
}

impl From<FaultKind> for &str {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::Hole => "hole",
            FaultKind::Overlap => "overlap",
            FaultKind::Missing => "missing",
            FaultKind::Changed => "changed",
            FaultKind::Foreign => "foreign",
            FaultKind::Ledger => "ledger",
            FaultKind::Source => "source",
        }
    }
}

impl AuditReport {
    fn add_fault(&mut self, kind: FaultKind, topic: &str, message: String) {
        self.faults.push(AuditFault {
            kind,
            topic: topic.to_owned(),
            file: None,
            location: None,
            message,
        });
    }
}

/// Audits each topic, then the repartitions, and then the files of all topics together.
pub(crate) async fn audit(admin: &AdminContext, request: &AuditRequest) -> Result<AuditReport> {
    let has_ledger = admin.topology.ledger_url().is_some();
    let mut audit = AuditReport { has_ledger, ..AuditReport::default() };
    let mut inventory = Inventory::default();
    note_limits(request.period, &mut audit);
    for topic in admin.topics_and_repartitions(&request.topics).await? {
        audit_topic(admin, &topic, request.period, &mut inventory, &mut audit).await?;
    }
    if request.period.is_all() {
        for repartition in &admin.topology.repartitions {
            repartitions::compare_sides(admin, repartition, &mut audit).await?;
        }
    }
    inventory.check(admin, request, &mut audit).await?;
    audit.totals = totals::totals(&admin.topology, &audit.topics);
    audit.conclusion = audit.faults.is_empty().then(|| conclusion(&audit));
    Ok(audit)
}

fn conclusion(audit: &AuditReport) -> &'static str {
    if audit.topics.iter().all(|tally| tally.partitions.is_empty()) {
        "There was nothing to check."
    } else if audit.has_ledger {
        "Every offset is accounted for."
    } else {
        "No fault was found."
    }
}

/// Notes what this audit cannot cover.
fn note_limits(period: TimeRange, audit: &mut AuditReport) {
    if !audit.has_ledger {
        audit.notes.push(
            "without a file sink there is no ledger. Each record below a committed offset was stored, \
             dropped, rejected, or skipped by a gap or a seek, but the audit cannot tell which".to_owned(),
        );
    }
    if !period.is_all() {
        let as_text = |ms: i64| Some(jiff::Timestamp::from_millisecond(ms).ok()?.to_string());
        let since = period.since.and_then(as_text).unwrap_or("the start".into());
        let until = period.until.and_then(as_text).unwrap_or("now".into());
        audit.notes.push(format!(
            "only commits with records from {since} to {until} are counted and checked"
        ));
    }
}

/// Tallies one topic, compares it with its source, and adds its files to `inventory`.
async fn audit_topic(
    admin: &AdminContext,
    topic: &str,
    period: TimeRange,
    inventory: &mut Inventory,
    audit: &mut AuditReport,
) -> Result<()> {
    // Workers and retention go on during the audit. Reading the earliest offsets before the
    // committed offsets, and the latest offsets after them, avoids false faults.
    let before = admin.peek_bounds(topic).await?;
    let partitions = before.as_ref().map_or(0, TopicBounds::partitions);
    let stored = admin.stored_offsets(topic, partitions).await?;

    let mut tally = TopicTally::new(&admin.topology, topic, period);
    let mut ledger_state = None;
    if let Some(history) = admin.history(topic)? {
        match read_ledgers(admin, history, &mut tally, inventory, audit).await {
            Ok(state) => {
                check_stored_offsets(admin, topic, &stored, &state, audit);
                ledger_state = Some(state);
            }
            Err(error) if error.kind() == ErrorKind::Fatal => {
                audit.add_fault(
                    FaultKind::Ledger,
                    topic,
                    format!("under {}: {error}", admin.home()),
                );
                inventory.is_partial = true;
                return Ok(());
            }
            Err(error) => return Err(error),
        }
    } else {
        let positions = stored.positions().into_iter();
        tally.set_positions(positions.map(|(partition, position)| (partition, position.offset)));
    }

    let after = admin.peek_bounds(topic).await?;
    match before.zip(after) {
        Some((_, after)) if stored.identify(ledger_state.as_ref(), &after.id).is_none() => {
            let fix =
                format!("To read it from its start, run `seek --topic {topic} --to earliest`");
            let message = format!("`{topic}` was deleted and recreated. {fix}");
            audit.add_fault(FaultKind::Source, topic, message);
        }
        Some((before, after)) => {
            let bounds = TopicBounds { earliest: before.earliest, ..after };
            compare_with_source(&bounds, &mut tally, audit);
        }
        None if admin.is_custom_spout(topic) => {
            audit.notes.push(format!("`{topic}` is not in Kafka, so its lag is not known"));
        }
        None => audit.notes.push(format!("the topic `{topic}` does not exist")),
    }
    audit.topics.push(tally);
    Ok(())
}

/// Reads a topic's live ledger and the ledgers of its dead letter replays into `tally` and
/// `inventory`. Returns the final state of the live ledger.
async fn read_ledgers(
    admin: &AdminContext,
    mut history: History,
    tally: &mut TopicTally,
    inventory: &mut Inventory,
    audit: &mut AuditReport,
) -> Result<LedgerState> {
    let topic = tally.topic.clone();
    while let Some(history_entry) = history.next().await? {
        tally.add(&history_entry, audit);
        inventory.add(admin.home(), &topic, &history_entry, tally.period, audit);
    }
    tally.set_positions(history.state().positions.iter().map(|(&p, at)| (p, at.offset)));
    rounds::read_rounds(admin, tally, inventory, audit).await?;
    Ok(history.state().clone())
}

/// Reports a fault if the stored offsets prove that the ledger has lost entries.
fn check_stored_offsets(
    admin: &AdminContext,
    topic: &str,
    stored: &StoredOffsets,
    ledger_state: &LedgerState,
    audit: &mut AuditReport,
) {
    // `false` is `allows_new_url`: an offset that was committed with a ledger at another URL counts
    // too.
    if let Err(error) = stored.check_known_to(ledger_state, topic, admin.home(), false) {
        audit.add_fault(FaultKind::Ledger, topic, error.to_string());
    }
}

/// Records each partition's end and lag, and reports committed offsets that the source does not
/// hold.
fn compare_with_source(bounds: &TopicBounds, tally: &mut TopicTally, audit: &mut AuditReport) {
    for (partition, (&earliest, &latest)) in (0..).zip(bounds.earliest.iter().zip(&bounds.latest)) {
        let name = format!("{}:{partition}", tally.topic);
        let counts = tally.partitions.entry(partition).or_default();
        counts.end = Some(latest);
        counts.uncommitted = (latest - counts.position.unwrap_or(earliest)).max(0) as u64;
        let message = match counts.position {
            Some(position) if position < earliest => format!(
                "{name}: retention removed {} before the commit. To go on after that gap, run with `--set kafka.on_gap=record`",
                Offsets::from(position..earliest).in_words()
            ),
            Some(position) if position > latest => format!(
                "{name}: the log was truncated to {latest}, below the committed offset {position}. To go on, run `seek`"
            ),
            _ => continue,
        };
        audit.add_fault(FaultKind::Source, &tally.topic, message);
    }
}
