//! Accounts for every offset, and checks the files against the ledger. It only reads.

pub(crate) mod files;
mod foreign_files;
mod repartitions;
pub(super) mod tally;

use serde::Serialize;

use self::files::Inventory;
use self::repartitions::RepartitionTally;
pub(crate) use self::tally::{PartitionTally, TopicTally};
use super::context::TopicBounds;
use super::dead_letters::DeadLetterRound;
use super::{AdminContext, TimeRange};
use crate::base::{ErrorKind, Result};
use crate::engine::resume::{StoredOffsets, ledger_is_behind};
use crate::lake::ledger::{History, LedgerState};

#[derive(Clone, Default)]
pub(crate) struct AuditRequest {
    /// All, if there is none.
    pub topics: Vec<String>,
    pub period: TimeRange,
    pub is_deep: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct AuditReport {
    pub topics: Vec<TopicTally>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repartitions: Vec<RepartitionTally>,
    pub faults: Vec<AuditFault>,
    /// What it cannot know, and what is no fault but worth knowing.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct AuditFault {
    pub kind: FaultKind,
    pub topic: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// `file`, split into its sink's URL and its name below that.
    #[serde(skip)]
    pub place: Option<(String, String)>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub(crate) enum FaultKind {
    /// Committed offsets that nothing accounts for.
    Hole,
    /// Offsets that were committed twice.
    Overlap,
    Missing,
    Changed,
    Foreign,
    Ledger,
    /// The source no longer has what comes next.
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
        ["hole", "overlap", "missing", "changed", "foreign", "ledger", "source"][kind as usize]
    }
}

impl AuditReport {
    fn fault(&mut self, kind: FaultKind, topic: &str, message: String) {
        self.faults.push(AuditFault {
            kind,
            topic: topic.to_owned(),
            file: None,
            place: None,
            message,
        });
    }
}

pub(crate) async fn audit(admin: &AdminContext, request: &AuditRequest) -> Result<AuditReport> {
    let mut audit = AuditReport::default();
    let mut inventory = Inventory::default();
    if admin.topology.ledger_url().is_none() {
        audit.notes.push(
            "without a file sink there is no ledger. All below a committed offset was stored, dropped or \
             rejected, but which of these, and whether a gap or a seek passed it over, cannot be known".to_owned(),
        );
    }
    if !request.period.is_all() {
        let time = |ms: Option<i64>| {
            ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok())
                .map(|time| time.to_string())
        };
        let since = time(request.period.since).unwrap_or("the start".into());
        let until = time(request.period.until).unwrap_or("now".into());
        audit.notes.push(format!(
            "only commits with records from {since} to {until} are counted and checked"
        ));
    }
    for topic in admin.topics_and_repartitions(&request.topics).await? {
        // Workers go on meanwhile. So the source's start is read before the positions, and its end after.
        let before = admin.peek_bounds(&topic).await?;
        let stored = admin
            .stored_offsets(&topic, before.as_ref().map_or(0, TopicBounds::partitions))
            .await?;
        let mut tally = TopicTally::new(&topic, request.period);
        let ledger_state = match admin.history(&topic)? {
            Some(history) => {
                match read_ledgers(admin, history, &mut tally, &mut inventory, &mut audit).await {
                    Err(error) if error.kind() == ErrorKind::Fatal => {
                        audit.fault(
                            FaultKind::Ledger,
                            &topic,
                            format!("under {}: {error}", admin.home()),
                        );
                        inventory.is_partial = true;
                        continue;
                    }
                    read => {
                        let ledger_state = read?;
                        check_stored_offsets(admin, &topic, &stored, &ledger_state, &mut audit);
                        Some(ledger_state)
                    }
                }
            }
            None => {
                tally.set_positions(stored.positions().into_iter().map(|(p, at)| (p, at.offset)));
                None
            }
        };
        match before.zip(admin.peek_bounds(&topic).await?) {
            Some((_, after)) if stored.identify(ledger_state.as_ref(), &after.id).is_none() => {
                let fix =
                    format!("To read it from its start, run `seek --topic {topic} --to earliest`");
                audit.fault(
                    FaultKind::Source,
                    &topic,
                    format!("`{topic}` was deleted and recreated. {fix}"),
                );
            }
            Some((before, after)) => {
                compare(&TopicBounds { earliest: before.earliest, ..after }, &mut tally, &mut audit)
            }
            None if admin.is_custom_spout(&topic) => audit.notes.push(format!(
                "`{topic}` is not in Kafka, so what it has still to give is not known"
            )),
            None => audit.notes.push(format!("the topic `{topic}` does not exist")),
        }
        audit.topics.push(tally);
    }
    for repartition in admin.topology.repartitions.iter().filter(|_| request.period.is_all()) {
        repartitions::follow(admin, repartition, &mut audit).await?;
    }
    inventory.check(admin, request, &mut audit).await?;
    Ok(audit)
}

async fn read_ledgers(
    admin: &AdminContext,
    mut history: History,
    tally: &mut TopicTally,
    inventory: &mut Inventory,
    audit: &mut AuditReport,
) -> Result<LedgerState> {
    let topic = tally.topic.clone();
    while let Some(page) = history.next().await? {
        tally.add(&page, audit);
        inventory.add(admin.home(), &topic, &page, tally.period, audit);
    }
    tally.set_positions(history.standing().positions.iter().map(|(&p, at)| (p, at.offset)));
    for round in DeadLetterRound::all(admin, &topic).await? {
        let mut history = round.history(admin)?;
        let mut again = TopicTally::new(&topic, tally.period);
        while let Some(page) = history.next().await? {
            again.add(&page, audit);
            inventory.add(admin.home(), &topic, &page, tally.period, audit);
        }
        tally.replayed += again.partitions.values().map(|p| p.delivered + p.dropped).sum::<u64>();
        tally.files = tally.files + again.files;
        tally.records = tally.records + again.records;
        tally.bytes = tally.bytes + again.bytes;
    }
    Ok(history.standing().clone())
}

fn check_stored_offsets(
    admin: &AdminContext,
    topic: &str,
    stored: &StoredOffsets,
    ledger_state: &LedgerState,
    audit: &mut AuditReport,
) {
    if let Some(lost) = stored.first_missing_from(ledger_state, admin.home(), false) {
        audit.fault(
            FaultKind::Ledger,
            topic,
            ledger_is_behind(topic, lost, admin.home()).to_string(),
        );
    }
}

fn compare(log: &TopicBounds, tally: &mut TopicTally, audit: &mut AuditReport) {
    for (partition, (&earliest, &latest)) in (0..).zip(log.earliest.iter().zip(&log.latest)) {
        let name = format!("{}:{partition}", tally.topic);
        let own = tally.partitions.entry(partition).or_default();
        own.end = Some(latest);
        own.uncommitted = (latest - own.position.unwrap_or(earliest)).max(0) as u64;
        let message = match own.position {
            Some(position) if position < earliest => format!(
                "{name}: retention removed offsets {position}-{} before they were committed. To go on without them, run with `--set kafka.on_gap=record`",
                earliest - 1
            ),
            Some(position) if position > latest => format!(
                "{name}: the log was cut back to {latest}, below the position {position}. To go on, run `seek`"
            ),
            _ => continue,
        };
        audit.fault(FaultKind::Source, &tally.topic, message);
    }
}
