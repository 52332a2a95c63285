//! Closes dead letters without a replay. A dismissal is a numbered round as a replay is, so that no
//! reject is both dismissed and replayed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::selection::for_each_letter;
use super::{LetterFilter, Marks, Rejects, Round, Standing, purge};
use crate::base::{Error, Result};
use crate::ops::context::AdminContext;
use crate::ops::replay::Plan;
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
pub(crate) struct Dismissed {
    pub dismissed: u64,
    /// Of those, the rejects whose letters were gone.
    pub without_letter: u64,
    /// Letters whose masked or dropped values are now deleted.
    pub purged: u64,
    pub executed: bool,
}

/// By topic and topic id.
type MarksByTopic = BTreeMap<(String, String), Marks>;

pub(crate) async fn dismiss(
    site: &AdminContext,
    selection: &LetterFilter,
    dismissal: &Dismissal,
    executes: bool,
) -> Result<Dismissed> {
    let mut rejects = selection.rejects(site).await?;
    if let Some((topic, _)) = rejects.iter().find(|(_, rejects)| rejects.has_unfinished_round()) {
        return Err(Error::fatal(format!(
            "a replay of the dead letters of `{topic}` is running or was cut off; let `replay --dead-letters` finish it first"
        )));
    }
    let mut chosen = MarksByTopic::new();
    let mut with_letter = MarksByTopic::new();
    for_each_letter(site, &rejects, |letter, rejects| {
        let mark = |marks: &mut MarksByTopic| {
            marks
                .entry((letter.topic.clone(), letter.topic_id.clone()))
                .or_default()
                .insert(&letter.rejecter(), letter.place);
        };
        mark(&mut with_letter);
        if rejects.standing(&letter) == Standing::Open && selection.takes(&letter) {
            mark(&mut chosen);
        }
        true
    })
    .await?;
    let lettered: u64 = chosen.values().map(Marks::count).sum();
    // A reject without a letter has no timestamp, so `--since` and `--until` cannot select it.
    if selection.period.is_all() {
        add_those_without_letter(&mut chosen, &rejects, &with_letter, selection);
    }
    let dismissed = chosen.values().map(Marks::count).sum();
    let mut report = Dismissed {
        dismissed,
        without_letter: dismissed - lettered,
        purged: 0,
        executed: executes,
    };
    if !executes {
        return Ok(report);
    }
    for ((topic, topic_id), marks) in chosen.into_iter().filter(|(_, marks)| marks.count() > 0) {
        let Some(Rejects { rounds, .. }) = rejects.get_mut(&topic) else { continue };
        *rounds += 1;
        let mut plan = Plan {
            id: site.scheduler.unique_id(),
            topic_id,
            dismissal: Some(dismissal.clone()),
            ..Plan::default()
        };
        marks.iter().for_each(|(partition, _, offsets)| {
            plan.offsets.entry(partition).or_default().add(offsets)
        });
        let round = Round::new(site, &topic, *rounds, Plan { rejects: marks, ..plan });
        round.plan.store(&*(site.open)(site.home())?, &round.layout, &site.scheduler).await?;
    }
    report.purged = purge(site).await?;
    Ok(report)
}

fn add_those_without_letter(
    chosen: &mut MarksByTopic,
    rejects: &BTreeMap<String, Rejects>,
    with_letter: &MarksByTopic,
    selection: &LetterFilter,
) {
    for (topic, rejects) in rejects {
        for (topic_id, mut open) in rejects.open_by_ledger() {
            let key = (topic.clone(), topic_id.to_owned());
            with_letter.get(&key).into_iter().for_each(|marks| open.remove(marks));
            for (partition, component, offsets) in
                open.iter().filter(|(_, component, _)| selection.takes_component(component))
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
