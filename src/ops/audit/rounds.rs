//! The part of an audit that reads a topic's rounds, which are the replays and dismissals of its dead
//! letters. It checks the ledgers of the replays, and counts the records that the rounds have closed.

use std::collections::BTreeMap;

use super::files::Inventory;
use super::{AuditReport, TopicTally};
use crate::base::Result;
use crate::lake::ledger::LedgerEntry;
use crate::ops::AdminContext;
use crate::ops::dead_letters::{DeadLetterRound, ParsedDeadLetter};
use crate::tracking::Offsets;

/// Offsets by topic id and partition. A record that two components have rejected may be in two
/// rounds, and counts once.
#[derive(Default)]
struct ClosedRecords(BTreeMap<(String, i32), Offsets>);

impl ClosedRecords {
    fn add(&mut self, round: &DeadLetterRound, partition: i32, offsets: &Offsets) {
        self.0.entry((round.plan.topic_id.clone(), partition)).or_default().add(offsets);
    }

    fn count(&self) -> u64 {
        self.0.values().map(Offsets::count).sum()
    }
}

/// Adds the topic's rounds to `tally`, and the files of its replays to `inventory`.
pub(super) async fn read_rounds(
    admin: &AdminContext,
    tally: &mut TopicTally,
    inventory: &mut Inventory,
    audit: &mut AuditReport,
) -> Result<()> {
    let mut replayed = ClosedRecords::default();
    let mut dismissed = ClosedRecords::default();
    for round in DeadLetterRound::all(admin, &tally.topic).await? {
        if let Some(dismissal) = &round.plan.dismissal {
            let is_counted = tally.period.overlaps((dismissal.at_ms, dismissal.at_ms));
            for (partition, rejecter, offsets) in round.plan.rejects.iter() {
                if is_counted && !rejecter.ends_with(ParsedDeadLetter::TICK_SUFFIX) {
                    dismissed.add(&round, partition, offsets);
                }
            }
            continue;
        }
        let mut history = round.history(admin)?;
        let mut round_tally = TopicTally::new(&admin.topology, &tally.topic, tally.period);
        while let Some(history_entry) = history.next().await? {
            round_tally.add(&history_entry, audit);
            inventory.add(admin.home(), &tally.topic, &history_entry, tally.period, audit);
            if let LedgerEntry::Commit(commit) = &history_entry.entry
                && history_entry.is_in(tally.period)
            {
                for (&partition, span) in &commit.partitions {
                    let mut passed = Offsets::from(span.from..span.to).without(&span.absent);
                    span.rejected.values().for_each(|rejected| passed.remove(rejected));
                    replayed.add(&round, partition, &passed);
                }
            }
        }
        tally.files += round_tally.files;
        tally.records += round_tally.records;
        tally.bytes += round_tally.bytes;
    }
    tally.replayed = replayed.count();
    tally.dismissed = dismissed.count();
    Ok(())
}
