//! Which dead letters count: those that the ledger confirms, and that no replay has settled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ParsedDeadLetter;
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::lake::ledger::{History, LedgerEntry, LedgerLayout, PartitionSpan};
use crate::ops::AdminContext;
use crate::ops::replay::ReplayPlan;
use crate::tracking::Offsets;

/// By partition and component, the offsets that it has rejected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ops) struct RejectSet(pub BTreeMap<i32, BTreeMap<String, Offsets>>);

impl RejectSet {
    pub fn of(&mut self, partition: i32, component: &str) -> &mut Offsets {
        self.0.entry(partition).or_default().entry(component.to_owned()).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, &str, &Offsets)> {
        self.0.iter().flat_map(|(&partition, sets)| {
            sets.iter().map(move |(name, set)| (partition, &**name, set))
        })
    }

    pub fn insert(&mut self, component: &str, (partition, offset): PartitionOffset) {
        self.of(partition, component).add(&(offset..offset + 1).into());
    }

    pub fn add(&mut self, others: &Self) {
        others.iter().for_each(|(partition, name, set)| self.of(partition, name).add(set));
    }

    pub fn remove(&mut self, others: &Self) {
        others.iter().for_each(|(partition, name, set)| self.of(partition, name).remove(set));
    }

    pub fn count(&self) -> u64 {
        self.iter().map(|(_, _, set)| set.count()).sum()
    }

    /// Those that have rejected a record.
    pub fn components(&self, (partition, offset): PartitionOffset) -> impl Iterator<Item = &str> {
        let sets = self.0.get(&partition).into_iter().flatten();
        sets.filter(move |(_, offsets)| offsets.contains(offset)).map(|(name, _)| &**name)
    }

    fn has(&self, component: &str, place: PartitionOffset) -> bool {
        self.components(place).any(|known| known == component)
    }
}

/// A dismissal, a run of `replay --dead-letters`, or a part of one. Rounds are numbered without holes, and
/// each is planned only when all before it are finished. So no two take the same reject.
pub(in crate::ops) struct DeadLetterRound {
    pub name: String,
    pub layout: LedgerLayout,
    pub plan: ReplayPlan,
}

impl DeadLetterRound {
    pub const PREFIX: &str = "letters-";

    pub fn new(admin: &AdminContext, topic: &str, number: usize, plan: ReplayPlan) -> Self {
        let name = format!("{}{number}", Self::PREFIX);
        Self { layout: admin.layout(topic).replay(&name), name, plan }
    }

    pub async fn all(admin: &AdminContext, topic: &str) -> Result<Vec<Self>> {
        let store = (admin.open)(admin.home())?;
        let mut rounds = Vec::new();
        loop {
            let round = Self::new(admin, topic, rounds.len() + 1, ReplayPlan::default());
            let Some(plan) = ReplayPlan::read(&*store, &round.layout).await? else {
                return Ok(rounds);
            };
            rounds.push(Self { plan, ..round });
        }
    }

    pub fn history(&self, admin: &AdminContext) -> Result<History> {
        Ok(History::new((admin.open)(admin.home())?, self.layout.clone()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops) enum RejectStatus {
    Open,
    Replayed,
    Dismissed,
    /// Its worker died before the commit, or has not come to it yet.
    Unconfirmed,
}

#[derive(Default)]
struct RejectHistory {
    /// By the live ledger.
    confirmed: RejectSet,
    /// By partition, the offsets that were committed without this ledger. Each letter of those counts.
    adopted: BTreeMap<i32, Offsets>,
    /// By replays.
    raised: RejectSet,
    /// By replays and dismissals.
    closed: RejectSet,
    dismissed: RejectSet,
    /// By partition, the live ledger's position.
    positions: BTreeMap<i32, i64>,
}

impl RejectHistory {
    /// A record that a round rejects further on is open from there. One that it rejects earlier
    /// stays open where it was, since the branches in between have it already.
    fn settle(&mut self, plan: &ReplayPlan, partition: i32, span: &PartitionSpan) {
        let mut raised = Vec::new();
        for (first, planned) in plan.rejects.0.get(&partition).into_iter().flatten() {
            // An offset without a message is one whose letter was gone.
            let mut through = planned.within(span.from..span.to).without(&span.absent);
            for (again, set) in &span.rejected {
                if plan.feeds(again, first) {
                    through.remove(set);
                } else if plan.feeds(first, again) {
                    raised.push((again, set.shared_with(planned)));
                }
            }
            self.closed.of(partition, first).add(&through);
        }
        for (again, set) in raised {
            self.closed.of(partition, again).remove(&set);
            self.raised.of(partition, again).add(&set);
        }
    }
}

/// The rejects of one topic.
#[derive(Default)]
pub(in crate::ops) struct TopicRejects {
    pub has_ledger: bool,
    /// By topic id.
    histories: BTreeMap<String, RejectHistory>,
    pub rounds: usize,
    /// The last round that was a replay, and whether it has committed all.
    pub last: Option<(DeadLetterRound, bool)>,
}

impl TopicRejects {
    pub async fn read(admin: &AdminContext, topic: &str) -> Result<Self> {
        let mut rejects = Self::default();
        if let Some(mut history) = admin.history(topic)? {
            rejects.has_ledger = true;
            while let Some(page) = history.next().await? {
                let RejectHistory { confirmed, adopted, .. } =
                    rejects.histories.entry(page.topic_id.clone()).or_default();
                if let LedgerEntry::Adopt(adopt) = &page.entry {
                    for (&partition, position) in &adopt.positions {
                        let from = page.before.get(&partition).map_or(0, |before| before.offset);
                        adopted
                            .entry(partition)
                            .or_default()
                            .add(&(from..position.offset.max(from)).into());
                    }
                }
                let LedgerEntry::Commit(commit) = &page.entry else { continue };
                for (&partition, span) in &commit.partitions {
                    // After a seek back, the latest pass counts.
                    let passed = Offsets::from(span.from..span.to);
                    adopted.entry(partition).or_default().remove(&passed);
                    confirmed
                        .0
                        .entry(partition)
                        .or_default()
                        .values_mut()
                        .for_each(|set| set.remove(&passed));
                    span.rejected
                        .iter()
                        .for_each(|(name, set)| confirmed.of(partition, name).add(set));
                }
            }
            let ledger_state = history.standing();
            let reject_history = rejects
                .histories
                .entry(ledger_state.topic_id.clone().unwrap_or_default())
                .or_default();
            reject_history.positions = ledger_state
                .positions
                .iter()
                .map(|(&partition, position)| (partition, position.offset))
                .collect();
        }
        for round in DeadLetterRound::all(admin, topic).await? {
            rejects.rounds += 1;
            let reject_history = rejects.histories.entry(round.plan.topic_id.clone()).or_default();
            if round.plan.dismissal.is_some() {
                reject_history.closed.add(&round.plan.rejects);
                reject_history.dismissed.add(&round.plan.rejects);
                continue;
            }
            let mut history = round.history(admin)?;
            while let Some(page) = history.next().await? {
                let LedgerEntry::Commit(commit) = &page.entry else { continue };
                commit.partitions.iter().for_each(|(&partition, span)| {
                    reject_history.settle(&round.plan, partition, span)
                });
            }
            let is_done = round.plan.is_done(history.standing());
            rejects.last = Some((round, is_done));
        }
        Ok(rejects)
    }

    pub fn status(&self, letter: &ParsedDeadLetter) -> RejectStatus {
        let reject_history = self.histories.get(&letter.topic_id);
        let rejecter = letter.rejecter();
        match reject_history
            .filter(|reject_history| reject_history.closed.has(&rejecter, letter.place))
        {
            Some(reject_history) if reject_history.dismissed.has(&rejecter, letter.place) => {
                RejectStatus::Dismissed
            }
            Some(_) => RejectStatus::Replayed,
            None if letter.is_tick => RejectStatus::Open,
            None if self.open_components(letter).contains(&letter.component) => RejectStatus::Open,
            None => RejectStatus::Unconfirmed,
        }
    }

    pub fn has_unfinished_round(&self) -> bool {
        matches!(self.last, Some((_, false)))
    }

    /// Whether no commit can still confirm a letter, since its record is committed and no replay is running.
    pub fn can_never_be_confirmed(&self, letter: &ParsedDeadLetter) -> bool {
        let (partition, offset) = letter.place;
        let position = self
            .histories
            .get(&letter.topic_id)
            .and_then(|reject_history| reject_history.positions.get(&partition));
        !self.has_unfinished_round() && position.is_some_and(|&position| offset < position)
    }

    /// Whether a replay or a dismissal has closed any reject of a record.
    pub fn has_closed(&self, place: PartitionOffset) -> bool {
        self.histories
            .values()
            .any(|reject_history| reject_history.closed.components(place).next().is_some())
    }

    /// All that have rejected the letter's record, and whose rejects are open.
    pub fn open_components(&self, letter: &ParsedDeadLetter) -> Vec<String> {
        let blank = RejectHistory::default();
        let place = letter.place;
        let reject_history = self.histories.get(&letter.topic_id).unwrap_or(&blank);
        let mut all = Vec::from_iter(reject_history.confirmed.components(place));
        let is_adopted =
            reject_history.adopted.get(&place.0).is_some_and(|offsets| offsets.contains(place.1));
        all.extend((!self.has_ledger || is_adopted).then_some(&*letter.component));
        if !all.is_empty() {
            all.extend(reject_history.raised.components(place));
        }
        all.into_iter()
            .filter(|name| !reject_history.closed.has(name, place))
            .map(str::to_owned)
            .collect()
    }

    /// False if the ledger rules out that any letter is open.
    pub fn may_have_open(&self) -> bool {
        let has_adopted = |reject_history: &RejectHistory| {
            reject_history.adopted.values().any(|offsets| !offsets.is_empty())
        };
        !self.has_ledger || self.count_open() > 0 || self.histories.values().any(has_adopted)
    }

    /// By topic id, the rejects that the ledger confirms, and that are neither replayed nor dismissed.
    pub fn open_by_ledger(&self) -> impl Iterator<Item = (&str, RejectSet)> {
        self.histories.iter().map(|(topic_id, reject_history)| {
            let mut open = reject_history.confirmed.clone();
            open.add(&reject_history.raised);
            open.remove(&reject_history.closed);
            (&**topic_id, open)
        })
    }

    pub fn count_open(&self) -> u64 {
        self.open_by_ledger().map(|(_, open)| open.count()).sum()
    }

    /// Notes a round that this process has run, so that it takes none of its rejects again.
    pub fn close(&mut self, plan: &ReplayPlan) {
        self.histories.entry(plan.topic_id.clone()).or_default().closed.add(&plan.rejects);
    }
}
