//! `dead-letters --dismiss`: closes rejects without replaying them. A dismissal is stored as a numbered
//! round, just as a replay is, and only one command can store a given number. So a dismissal and a
//! replay cannot take the same reject at once. The command refuses to run while a replay is unfinished,
//! and changes nothing without `--execute`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::selection::for_each_dead_letter;
use super::{DeadLetterFilter, DeadLetterRound, RejectSet, RejectStatus, TopicRejects, purge};
use crate::base::{Error, Result};
use crate::ops::context::AdminContext;
use crate::ops::replay::ReplayPlan;
use crate::tracking::Offsets;

/// Who dismissed some dead letters, when and why. It is stored in the round's plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dismissal {
    pub user: String,
    pub reason: String,
    /// The time of the dismissal, in milliseconds since the epoch.
    pub at_ms: i64,
}

/// What a dismissal did, or would do.
#[derive(Debug, Default, Serialize)]
pub(crate) struct DismissReport {
    /// The number of records.
    pub dismissed: u64,
    /// How many of the dismissed records had no dead letter left.
    pub without_letter: u64,
    /// The selected records that stay, because no commit has confirmed their rejects yet.
    pub uncommitted: u64,
    /// How many dead letters had their masked or dropped values deleted.
    pub purged: u64,
    pub executed: bool,
}

/// Sets of rejects, by topic name and topic id.
type RejectsByTopic = BTreeMap<(String, String), RejectSet>;

/// Closes the open rejects that `selection` matches, and then purges closed dead letters. Unless
/// `executes` is set, only counts the rejects.
pub(crate) async fn dismiss(
    admin: &AdminContext,
    selection: &DeadLetterFilter,
    dismissal: &Dismissal,
    executes: bool,
) -> Result<DismissReport> {
    let mut rejects = selection.rejects(admin).await?;
    if let Some((topic, _)) = rejects.iter().find(|(_, rejects)| rejects.has_unfinished_round()) {
        return Err(Error::fatal(format!(
            "a replay of the dead letters of `{topic}` is running or was interrupted; let `replay --dead-letters` finish it first"
        )));
    }
    let mut chosen = RejectsByTopic::new();
    let mut with_dead_letter = RejectsByTopic::new();
    let mut uncommitted = RejectsByTopic::new();
    for_each_dead_letter(admin, &rejects, |dead_letter, rejects| {
        let add_to = |set: &mut RejectsByTopic| {
            set.entry((dead_letter.topic.clone(), dead_letter.topic_id.clone()))
                .or_default()
                .insert(&dead_letter.rejecter(), dead_letter.partition_offset);
        };
        add_to(&mut with_dead_letter);
        match rejects.status(&dead_letter) {
            RejectStatus::Open if selection.matches(&dead_letter) => add_to(&mut chosen),
            RejectStatus::Uncommitted if selection.matches(&dead_letter) => {
                add_to(&mut uncommitted)
            }
            _ => {}
        }
        true
    })
    .await?;
    let chosen_with_dead_letter: u64 = chosen.values().map(RejectSet::count_records).sum();
    // A reject without a dead letter has no timestamp, so `--since` and `--until` cannot select it.
    if selection.period.is_all() {
        add_rejects_without_dead_letter(&mut chosen, &rejects, &with_dead_letter, selection);
    }
    let dismissed = chosen.values().map(RejectSet::count_records).sum();
    let mut report = DismissReport {
        dismissed,
        without_letter: dismissed - chosen_with_dead_letter,
        uncommitted: uncommitted.values().map(RejectSet::count_records).sum(),
        purged: 0,
        executed: executes,
    };
    if !executes {
        return Ok(report);
    }
    for ((topic, topic_id), set) in chosen.into_iter().filter(|(_, set)| set.count_records() > 0) {
        let Some(TopicRejects { rounds, .. }) = rejects.get_mut(&topic) else { continue };
        *rounds += 1;
        let mut plan = ReplayPlan {
            id: admin.scheduler.unique_id(),
            topic_id,
            dismissal: Some(dismissal.clone()),
            ..ReplayPlan::default()
        };
        for (partition, _, offsets) in set.iter() {
            plan.offsets.entry(partition).or_default().add(offsets);
        }
        let round =
            DeadLetterRound::new(admin, &topic, *rounds, ReplayPlan { rejects: set, ..plan });
        round.plan.store(&*(admin.open)(admin.home())?, &round.layout, &admin.scheduler).await?;
    }
    report.purged = purge(admin).await?;
    Ok(report)
}

/// Adds to `chosen` the selected rejects that the ledger lists as open, but whose dead letters are
/// gone.
fn add_rejects_without_dead_letter(
    chosen: &mut RejectsByTopic,
    rejects: &BTreeMap<String, TopicRejects>,
    with_dead_letter: &RejectsByTopic,
    selection: &DeadLetterFilter,
) {
    for (topic, rejects) in rejects {
        for (topic_id, mut open) in rejects.open_by_ledger() {
            let key = (topic.clone(), topic_id.to_owned());
            if let Some(set) = with_dead_letter.get(&key) {
                open.remove(set);
            }
            for (partition, component, offsets) in
                open.iter().filter(|(_, component, _)| selection.matches_component(component))
            {
                let named = selection.records.iter().filter(|(named_topic, named_partition, _)| {
                    named_topic == topic && *named_partition == partition
                });
                let named = Offsets::from_iter(named.map(|&(.., offset)| offset..offset + 1));
                let offsets = if selection.records.is_empty() {
                    offsets.clone()
                } else {
                    offsets.shared_with(&named)
                };
                chosen.entry(key.clone()).or_default().of(partition, component).add(&offsets);
            }
        }
    }
}
