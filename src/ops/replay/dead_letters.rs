//! `replay --dead-letters`: runs rejected records into the sinks that they missed. The messages come
//! from the dead letters, so the source's retention matters only for a dead letter that lacks its
//! message, or values that the replay needs. For each topic this module finishes an interrupted round,
//! and then has `rounds` replay the remaining dead letters. A round is one batch of them, with its own
//! stored plan and ledger.

use std::collections::{BTreeMap, BTreeSet};

use super::rounds::{RoundRunner, run_round};
use super::{Correction, Corrections, Reopen, ReplayPlan, ReplayReport};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result, counted, counted_as};
use crate::ops::dead_letters::{
    DeadLetterFilter, DeadLetterReader, ParsedDeadLetter, TopicRejects,
};
use crate::ops::{AdminContext, dead_letters};

/// The arguments of `replay --dead-letters`.
#[derive(Clone, Default)]
pub(crate) struct DeadLetterReplayRequest {
    pub selection: DeadLetterFilter,
    /// The messages from `--from`. If set, only their records are replayed.
    pub corrections: Option<Corrections>,
    /// Whether `--overwrite` allows replayed rows to replace newer ones.
    pub overwrites: bool,
}

/// Replays the open dead letters that the request selects, and then purges the closed ones.
pub(crate) async fn replay_dead_letters(
    reopen: impl Reopen,
    request: &DeadLetterReplayRequest,
) -> Result<ReplayReport> {
    let admin = reopen()?;
    let mut report = ReplayReport::default();
    admin.check_component(request.selection.component.as_deref())?;
    // The corrections that have matched no dead letter so far.
    let mut unmatched =
        BTreeSet::from_iter(request.corrections.iter().flat_map(Corrections::keys).cloned());

    for topic in admin.topics_and_repartitions(&request.selection.topics).await? {
        let rejects = finish_last_round(&admin, &reopen, &topic, request, &mut report).await?;
        unmatched.retain(|(of_topic, partition_offset)| {
            *of_topic != topic || !rejects.has_closed(*partition_offset)
        });
        if rejects.may_have_open() {
            let runner = RoundRunner::new(&admin, &topic, request, rejects, &mut unmatched);
            runner.run_all(&reopen, &mut report).await?;
        }
    }
    if let Some((topic, (partition, offset))) = unmatched.first() {
        let why = format!(
            "the lines match no open dead letter of this selection, such as {topic}:{partition}:{offset}"
        );
        report.refuse(format!("{} of the file", counted(unmatched.len(), "line")), why);
    }

    match dead_letters::purge(&admin).await {
        Ok(purged) => report.purged = (purged > 0).then_some(purged),
        // The records have been replayed, and a failed purge must not hide that from the report.
        Err(error) => report.refuse("the masked values in closed dead letters".to_owned(), error),
    }
    note_repeated_rejects(&mut report);
    Ok(report)
}

/// Completes the topic's last replay round, in case it was interrupted. Returns the topic's rejects
/// after that.
async fn finish_last_round(
    admin: &AdminContext,
    reopen: &impl Reopen,
    topic: &str,
    request: &DeadLetterReplayRequest,
    report: &mut ReplayReport,
) -> Result<TopicRejects> {
    let mut rejects = TopicRejects::read(admin, topic).await?;
    if let Some((round, true)) = &rejects.last {
        // The round committed everything, but may have died before it published its files.
        let mut ledger = admin.ledger_at(round.layout.clone()).await?;
        ledger.clean_up().await?;
        ledger.clean_up_elsewhere().await?;
    } else if let Some((round, _)) = rejects.last.take() {
        report.notes.push(format!(
            "the last replay of the dead letters of `{topic}` was interrupted, and is now finished"
        ));
        let dead_letters = dead_letters_of(admin, topic, &round.plan, request).await?;
        let plan = round.plan.clone();
        run_round(reopen, topic, round, dead_letters, report).await?;
        rejects = TopicRejects::read(admin, topic).await?;
        // Records that this round rejected again are not tried a second time by this command.
        rejects.close(&plan);
    }
    Ok(rejects)
}

/// Adds a note if the replay has rejected any records again.
fn note_repeated_rejects(report: &mut ReplayReport) {
    let mut succeeded = 0;
    let mut rejected = 0;
    for counts in report.jobs.iter().flat_map(|job| job.partitions.values()) {
        succeeded += counts.succeeded();
        rejected += counts.rejected;
    }
    if rejected > 0 {
        let succeeded = counted(succeeded, "record");
        let rejected =
            counted_as(rejected, "was rejected again and stays", "were rejected again and stay");
        report
            .notes
            .push(format!("{succeeded} came through, and {rejected} open; see `dead-letters`"));
    }
}

/// Reads the dead letters of an interrupted round. Rejects whose dead letters are gone stay open.
async fn dead_letters_of(
    admin: &AdminContext,
    topic: &str,
    plan: &ReplayPlan,
    request: &DeadLetterReplayRequest,
) -> Result<BTreeMap<PartitionOffset, ParsedDeadLetter>> {
    let mut dead_letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
    let mut found = BTreeMap::new();
    while let Some(mut dead_letter) = dead_letters.next().await? {
        if dead_letter.topic != topic
            || dead_letter.topic_id != plan.topic_id
            || dead_letter.is_tick
            || !plan.has(dead_letter.partition_offset)
        {
            continue;
        }
        if plan.is_corrected {
            let lacking = || Error::settings(corrections_needed(topic));
            request.correction(&dead_letter).ok_or_else(lacking)?.apply(&mut dead_letter);
        }
        if dead_letter.ensure_replayable(admin).await? {
            found.insert(dead_letter.partition_offset, dead_letter);
        }
    }
    Ok(found)
}

/// Returns why a replay without `--from` cannot finish an interrupted round of corrected records.
pub(super) fn corrections_needed(topic: &str) -> String {
    format!(
        "a replay of corrected dead letters of `{topic}` was interrupted; run it again with --from and the same file"
    )
}

impl DeadLetterReplayRequest {
    pub(super) fn correction(&self, dead_letter: &ParsedDeadLetter) -> Option<&Correction> {
        self.corrections.as_ref()?.get(&(dead_letter.topic.clone(), dead_letter.partition_offset))
    }
}
