//! Closes dead letters without a replay. A dismissal is a numbered round as a replay is, so that no
//! reject is both dismissed and replayed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::selection::for_each_dead_letter;
use super::{DeadLetterFilter, DeadLetterRound, RejectSet, RejectStatus, TopicRejects, purge};
use crate::base::{Error, Result};
use crate::ops::context::AdminContext;
use crate::ops::replay::ReplayPlan;
use crate::tracking::Offsets;

/// Who has dismissed some letters, when and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dismissal {
    pub user: String,
    pub reason: String,
    /// In milliseconds since the epoch.
    pub at_ms: i64,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct DismissReport {
    pub dismissed: u64,
    /// Of those, the rejects whose letters were gone.
    pub without_letter: u64,
    /// Letters whose masked or dropped values are now deleted.
    pub purged: u64,
    pub executed: bool,
}

/// By topic and topic id.
type RejectsByTopic = BTreeMap<(String, String), RejectSet>;

pub(crate) async fn dismiss(
    admin: &AdminContext,
    selection: &DeadLetterFilter,
    dismissal: &Dismissal,
    executes: bool,
) -> Result<DismissReport> {
    let mut rejects = selection.rejects(admin).await?;
    if let Some((topic, _)) = rejects.iter().find(|(_, rejects)| rejects.has_unfinished_round()) {
        return Err(Error::fatal(format!(
            "a replay of the dead letters of `{topic}` is running or was cut off; let `replay --dead-letters` finish it first"
        )));
    }
    let mut chosen = RejectsByTopic::new();
    let mut with_letter = RejectsByTopic::new();
    for_each_dead_letter(admin, &rejects, |letter, rejects| {
        let mark = |marks: &mut RejectsByTopic| {
            marks
                .entry((letter.topic.clone(), letter.topic_id.clone()))
                .or_default()
                .insert(&letter.rejecter(), letter.place);
        };
        mark(&mut with_letter);
        if rejects.status(&letter) == RejectStatus::Open && selection.matches(&letter) {
            mark(&mut chosen);
        }
        true
    })
    .await?;
    let lettered: u64 = chosen.values().map(RejectSet::count).sum();
    // A reject without a letter has no timestamp, so `--since` and `--until` cannot select it.
    if selection.period.is_all() {
        add_rejects_without_dead_letter(&mut chosen, &rejects, &with_letter, selection);
    }
    let dismissed = chosen.values().map(RejectSet::count).sum();
    let mut report = DismissReport {
        dismissed,
        without_letter: dismissed - lettered,
        purged: 0,
        executed: executes,
    };
    if !executes {
        return Ok(report);
    }
    for ((topic, topic_id), marks) in chosen.into_iter().filter(|(_, marks)| marks.count() > 0) {
        let Some(TopicRejects { rounds, .. }) = rejects.get_mut(&topic) else { continue };
        *rounds += 1;
        let mut plan = ReplayPlan {
            id: admin.scheduler.unique_id(),
            topic_id,
            dismissal: Some(dismissal.clone()),
            ..ReplayPlan::default()
        };
        marks.iter().for_each(|(partition, _, offsets)| {
            plan.offsets.entry(partition).or_default().add(offsets)
        });
        let round =
            DeadLetterRound::new(admin, &topic, *rounds, ReplayPlan { rejects: marks, ..plan });
        round.plan.store(&*(admin.open)(admin.home())?, &round.layout, &admin.scheduler).await?;
    }
    report.purged = purge(admin).await?;
    Ok(report)
}

fn add_rejects_without_dead_letter(
    chosen: &mut RejectsByTopic,
    rejects: &BTreeMap<String, TopicRejects>,
    with_letter: &RejectsByTopic,
    selection: &DeadLetterFilter,
) {
    for (topic, rejects) in rejects {
        for (topic_id, mut open) in rejects.open_by_ledger() {
            let key = (topic.clone(), topic_id.to_owned());
            with_letter.get(&key).into_iter().for_each(|marks| open.remove(marks));
            for (partition, component, offsets) in
                open.iter().filter(|(_, component, _)| selection.matches_component(component))
            {
                let named = selection
                    .records
                    .iter()
                    .filter(|record| record.0 == *topic && record.1 == partition);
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
