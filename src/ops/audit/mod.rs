//! Accounts for every offset, and checks the files against the ledger. It only reads.

pub(crate) mod files;
mod repartitions;
mod strangers;
pub(super) mod tally;

use serde::Serialize;

use self::files::Inventory;
use self::repartitions::RepartitionTally;
pub(crate) use self::tally::{PartitionTally, Tally};
use super::context::Log;
use super::dead_letters::Round;
use super::{AdminContext, Period};
use crate::base::{ErrorKind, Result};
use crate::engine::resume::{StoredOffsets, ledger_is_behind};
use crate::lake::ledger::{History, LedgerState};

#[derive(Clone, Default)]
pub(crate) struct Request {
    /// All, if there is none.
    pub topics: Vec<String>,
    pub period: Period,
    pub is_deep: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Audit {
    pub topics: Vec<Tally>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repartitions: Vec<RepartitionTally>,
    pub faults: Vec<Fault>,
    /// What it cannot know, and what is no fault but worth knowing.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Fault {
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

impl Audit {
    fn fault(&mut self, kind: FaultKind, topic: &str, message: String) {
        self.faults.push(Fault { kind, topic: topic.to_owned(), file: None, place: None, message });
    }
}

pub(crate) async fn audit(site: &AdminContext, request: &Request) -> Result<Audit> {
    let mut audit = Audit::default();
    let mut inventory = Inventory::default();
    if site.topology.ledger_url().is_none() {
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
    for topic in site.topics_and_repartitions(&request.topics).await? {
        // Workers go on meanwhile. So the source's start is read before the positions, and its end after.
        let before = site.peek(&topic).await?;
        let stored =
            site.stored_offsets(&topic, before.as_ref().map_or(0, Log::partitions)).await?;
        let mut tally = Tally::new(&topic, request.period);
        let standing = match site.history(&topic)? {
            Some(history) => {
                match read_ledgers(site, history, &mut tally, &mut inventory, &mut audit).await {
                    Err(error) if error.kind() == ErrorKind::Fatal => {
                        audit.fault(
                            FaultKind::Ledger,
                            &topic,
                            format!("under {}: {error}", site.home()),
                        );
                        inventory.is_partial = true;
                        continue;
                    }
                    read => {
                        let standing = read?;
                        check_marks(site, &topic, &stored, &standing, &mut audit);
                        Some(standing)
                    }
                }
            }
            None => {
                tally.set_positions(stored.positions().into_iter().map(|(p, at)| (p, at.offset)));
                None
            }
        };
        match before.zip(site.peek(&topic).await?) {
            Some((_, after)) if stored.identify(standing.as_ref(), &after.id).is_none() => {
                let fix =
                    format!("To read it from its start, run `seek --topic {topic} --to earliest`");
                audit.fault(
                    FaultKind::Source,
                    &topic,
                    format!("`{topic}` was deleted and recreated. {fix}"),
                );
            }
            Some((before, after)) => {
                compare(&Log { earliest: before.earliest, ..after }, &mut tally, &mut audit)
            }
            None if site.is_own(&topic) => audit.notes.push(format!(
                "`{topic}` is not in Kafka, so what it has still to give is not known"
            )),
            None => audit.notes.push(format!("the topic `{topic}` does not exist")),
        }
        audit.topics.push(tally);
    }
    for repartition in site.topology.repartitions.iter().filter(|_| request.period.is_all()) {
        repartitions::follow(site, repartition, &mut audit).await?;
    }
    inventory.check(site, request, &mut audit).await?;
    Ok(audit)
}

async fn read_ledgers(
    site: &AdminContext,
    mut history: History,
    tally: &mut Tally,
    inventory: &mut Inventory,
    audit: &mut Audit,
) -> Result<LedgerState> {
    let topic = tally.topic.clone();
    while let Some(page) = history.next().await? {
        tally.add(&page, audit);
        inventory.add(site.home(), &topic, &page, tally.period, audit);
    }
    tally.set_positions(history.standing().positions.iter().map(|(&p, at)| (p, at.offset)));
    for round in Round::all(site, &topic).await? {
        let mut history = round.history(site)?;
        let mut again = Tally::new(&topic, tally.period);
        while let Some(page) = history.next().await? {
            again.add(&page, audit);
            inventory.add(site.home(), &topic, &page, tally.period, audit);
        }
        tally.replayed += again.partitions.values().map(|p| p.delivered + p.dropped).sum::<u64>();
        tally.files = tally.files + again.files;
        tally.records = tally.records + again.records;
        tally.bytes = tally.bytes + again.bytes;
    }
    Ok(history.standing().clone())
}

fn check_marks(
    site: &AdminContext,
    topic: &str,
    stored: &StoredOffsets,
    standing: &LedgerState,
    audit: &mut Audit,
) {
    if let Some(lost) = stored.first_missing_from(standing, site.home(), false) {
        audit.fault(
            FaultKind::Ledger,
            topic,
            ledger_is_behind(topic, lost, site.home()).to_string(),
        );
    }
}

fn compare(log: &Log, tally: &mut Tally, audit: &mut Audit) {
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
