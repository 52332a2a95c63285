//! Works out the status of each reject of a topic. The live ledger confirms a reject by listing it
//! in a commit, and the rounds (replays and dismissals) close rejects. Listing, export, dismissal,
//! purge and replay all ask [`TopicRejects`] which dead letters are open.
//!
//! A crash can leave a dead letter of a record that later succeeded, which is why a reject needs
//! confirming. No confirmation is needed without a ledger, for offsets that an adopt entry skipped, or
//! for ticks.
//!
//! A reject of some elements of a message stays open until the last of them is through. Each replay
//! narrows it to the elements that are rejected again.

use std::collections::BTreeMap;

use super::{DeadLetterRound, MessageRejects, ParsedDeadLetter, RejectSet, RejectedPart};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::Result;
use crate::lake::ledger::{HistoryEntry, LedgerEntry, PartitionSpan};
use crate::ops::AdminContext;
use crate::ops::replay::ReplayPlan;
use crate::tracking::{Elements, ElementsByOffset, Offsets};

/// The status of the reject that a dead letter records. A record with several rejects has the
/// status that comes first here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::ops) enum RejectStatus {
    /// The reject counts, and has been neither replayed nor dismissed.
    Open,
    /// The record is not committed yet. The next commit confirms the reject, unless the record is
    /// read again and succeeds.
    Uncommitted,
    Dismissed,
    Replayed,
    /// The record is committed without the reject, as when its worker died before the commit.
    Unconfirmed,
}

/// What the ledgers say about the rejects of one topic id.
#[derive(Default)]
struct RejectHistory {
    /// The rejects that the live ledger lists.
    confirmed: RejectSet,
    /// For the rejects in `confirmed` that concern only elements, those elements, by partition and
    /// component.
    confirmed_elements: BTreeMap<i32, BTreeMap<String, ElementsByOffset>>,
    /// What replays have left open of the messages that have elements, by message and component.
    left_open: BTreeMap<(PartitionOffset, String), LeftOpen>,
    /// The offsets of each partition that were committed without this ledger. Nothing can confirm
    /// their rejects, so all their dead letters count.
    adopted: BTreeMap<i32, Offsets>,
    /// The rejects that first occurred in a replay.
    raised: RejectSet,
    /// The rejects that were replayed or dismissed.
    closed: RejectSet,
    /// The part of `closed` that was dismissed.
    dismissed: RejectSet,
    /// The committed offset of each partition in the live ledger.
    positions: BTreeMap<i32, i64>,
}

/// What replays have left open of one reject.
struct LeftOpen {
    part: RejectedPart,
    /// Whether a round has taken what the component had rejected before, so that only `part` is open.
    replaces_earlier: bool,
}

impl RejectHistory {
    /// Applies one partition of a replay's commit. It closes the rejects that it covers, and
    /// opens those that [`ReplayPlan::left_open`] finds.
    fn apply_replay_commit(&mut self, plan: &ReplayPlan, partition: i32, span: &PartitionSpan) {
        for (rejecter, planned) in plan.rejects.0.get(&partition).into_iter().flatten() {
            // In a replay, an offset without a message is one whose dead letter was gone.
            let closed = planned.within(span.from..span.to).without(&span.absent);
            self.closed.of(partition, rejecter).add(&closed);
        }

        let mut open = RejectSet::default();
        let rejected = Offsets::from_iter(span.rejected.values().flat_map(Offsets::ranges));
        for offset in rejected.ranges().flatten() {
            let record = (partition, offset);
            for (rejecter, part) in plan.left_open(record, span) {
                open.insert(&rejecter, record);
                self.note_left_open(record, rejecter, part);
            }
        }
        self.closed.remove(&open);
        open.remove(&plan.rejects);
        self.raised.add(&open);
    }

    /// Keeps the part of a message that a replay has left open, unless the message has no elements.
    fn note_left_open(&mut self, record: PartitionOffset, rejecter: String, part: RejectedPart) {
        let replaces_earlier = self.closed.has(&rejecter, record);
        let has_elements = part != RejectedPart::Whole
            || self.confirmed_part(&rejecter, record) != RejectedPart::Whole;
        let key = (record, rejecter);
        match self.left_open.get_mut(&key) {
            Some(known) if !replaces_earlier => known.part.add(part),
            None if !has_elements => {}
            _ => {
                self.left_open.insert(key, LeftOpen { part, replaces_earlier });
            }
        }
    }

    /// Returns what the live ledger lists for a reject in `confirmed`.
    fn confirmed_part(&self, rejecter: &str, (partition, offset): PartitionOffset) -> RejectedPart {
        let by_offset = self.confirmed_elements.get(&partition).and_then(|all| all.get(rejecter));
        RejectedPart::new(by_offset.and_then(|by_offset| by_offset.get(&offset)))
    }

    /// Returns how much is open of an open reject of a dead letter's message.
    fn open_part(
        &self,
        rejecter: &str,
        dead_letter: &ParsedDeadLetter,
        has_ledger: bool,
    ) -> RejectedPart {
        let record = dead_letter.partition_offset;
        let first = if self.confirmed.has(rejecter, record) {
            Some(self.confirmed_part(rejecter, record))
        } else {
            let counts =
                rejecter == dead_letter.component && (!has_ledger || self.is_adopted(record));
            counts.then(|| RejectedPart::new(dead_letter.elements.as_ref()))
        };
        match (first, self.left_open.get(&(record, rejecter.to_owned()))) {
            (Some(mut first), Some(left)) if !left.replaces_earlier => {
                first.add(left.part.clone());
                first
            }
            (_, Some(left)) => left.part.clone(),
            (first, None) => first.unwrap_or(RejectedPart::Whole),
        }
    }

    fn is_adopted(&self, (partition, offset): PartitionOffset) -> bool {
        self.adopted.get(&partition).is_some_and(|adopted| adopted.contains(offset))
    }

    /// Applies an entry of the live ledger.
    fn apply_live_entry(&mut self, history_entry: &HistoryEntry) {
        if let LedgerEntry::Adopt(adopt) = &history_entry.entry {
            for (&partition, position) in &adopt.positions {
                let from = history_entry.before.get(&partition).map_or(0, |before| before.offset);
                let skipped = Offsets::from(from..position.offset.max(from));
                self.adopted.entry(partition).or_default().add(&skipped);
            }
        }
        let LedgerEntry::Commit(commit) = &history_entry.entry else { return };
        for (&partition, span) in &commit.partitions {
            // After a seek back, an offset is committed twice, and the later commit counts.
            let committed = Offsets::from(span.from..span.to);
            self.adopted.entry(partition).or_default().remove(&committed);
            for offsets in self.confirmed.0.entry(partition).or_default().values_mut() {
                offsets.remove(&committed);
            }
            for (component, offsets) in &span.rejected {
                self.confirmed.of(partition, component).add(offsets);
            }
            let elements = self.confirmed_elements.entry(partition).or_default();
            for by_offset in elements.values_mut() {
                by_offset.extract_if(committed.bounds(), |_, _| true).for_each(drop);
            }
            for (component, by_offset) in &span.rejected_elements {
                elements.entry(component.clone()).or_default().extend(by_offset.clone());
            }
        }
    }
}

/// The rejects of one topic.
#[derive(Default)]
pub(in crate::ops) struct TopicRejects {
    /// Whether the topic has a live ledger. Without one, every dead letter counts.
    pub has_ledger: bool,
    /// The history for each topic id. A topic that was recreated has several.
    histories: BTreeMap<String, RejectHistory>,
    /// The id of the topic that the live ledger is at.
    live_topic_id: Option<String>,
    /// How many rounds there are, which is also the number of the last round.
    pub rounds: usize,
    /// The last round that was a replay, and whether it has committed all its records.
    pub last: Option<(DeadLetterRound, bool)>,
}

impl TopicRejects {
    /// Reads a topic's live ledger, and the plans and ledgers of its rounds.
    pub async fn read(admin: &AdminContext, topic: &str) -> Result<Self> {
        let mut rejects = Self::default();
        if let Some(mut history) = admin.history(topic)? {
            rejects.has_ledger = true;
            while let Some(history_entry) = history.next().await? {
                let reject_history =
                    rejects.histories.entry(history_entry.topic_id.clone()).or_default();
                reject_history.apply_live_entry(&history_entry);
            }
            let ledger_state = history.state();
            rejects.live_topic_id.clone_from(&ledger_state.topic_id);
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
            while let Some(history_entry) = history.next().await? {
                let LedgerEntry::Commit(commit) = &history_entry.entry else { continue };
                for (&partition, span) in &commit.partitions {
                    reject_history.apply_replay_commit(&round.plan, partition, span);
                }
            }
            let is_done = round.plan.is_done(history.state());
            rejects.last = Some((round, is_done));
        }
        Ok(rejects)
    }

    /// Returns the status of a dead letter's reject. A rejected tick needs no confirmation.
    pub fn status(&self, dead_letter: &ParsedDeadLetter) -> RejectStatus {
        let reject_history = self.histories.get(&dead_letter.topic_id);
        let rejecter = dead_letter.rejecter();
        match reject_history.filter(|reject_history| {
            reject_history.closed.has(&rejecter, dead_letter.partition_offset)
        }) {
            Some(reject_history)
                if reject_history.dismissed.has(&rejecter, dead_letter.partition_offset) =>
            {
                RejectStatus::Dismissed
            }
            Some(_) => RejectStatus::Replayed,
            None if dead_letter.is_tick => RejectStatus::Open,
            None if self.open_components(dead_letter).contains(&dead_letter.component) => {
                RejectStatus::Open
            }
            None if self.awaits_commit(dead_letter) => RejectStatus::Uncommitted,
            None => RejectStatus::Unconfirmed,
        }
    }

    /// Whether the live ledger has yet to commit a dead letter's record.
    fn awaits_commit(&self, dead_letter: &ParsedDeadLetter) -> bool {
        let is_live = self.live_topic_id.as_ref().is_none_or(|id| *id == dead_letter.topic_id);
        is_live && !self.is_committed(dead_letter)
    }

    fn is_committed(&self, dead_letter: &ParsedDeadLetter) -> bool {
        let (partition, offset) = dead_letter.partition_offset;
        let position = self
            .histories
            .get(&dead_letter.topic_id)
            .and_then(|reject_history| reject_history.positions.get(&partition));
        position.is_some_and(|&position| offset < position)
    }

    /// Whether the last replay is still running, or was interrupted.
    pub fn has_unfinished_round(&self) -> bool {
        matches!(self.last, Some((_, false)))
    }

    /// Whether no future commit can confirm a dead letter, because its record is already committed
    /// and no replay is unfinished.
    pub fn can_never_be_confirmed(&self, dead_letter: &ParsedDeadLetter) -> bool {
        !self.has_unfinished_round() && self.is_committed(dead_letter)
    }

    /// Whether a replay or a dismissal has closed any reject of a record.
    pub fn has_closed(&self, partition_offset: PartitionOffset) -> bool {
        self.histories.values().any(|reject_history| {
            reject_history.closed.components(partition_offset).next().is_some()
        })
    }

    /// Returns the components that have an open reject of the dead letter's record.
    pub fn open_components(&self, dead_letter: &ParsedDeadLetter) -> Vec<String> {
        let empty = RejectHistory::default();
        let history = self.histories.get(&dead_letter.topic_id).unwrap_or(&empty);
        let partition_offset = dead_letter.partition_offset;

        let mut components = Vec::from_iter(history.confirmed.components(partition_offset));
        if !self.has_ledger || history.is_adopted(partition_offset) {
            components.push(&dead_letter.component);
        }
        if !components.is_empty() {
            components.extend(history.raised.components(partition_offset));
        }
        components.retain(|component| !history.closed.has(component, partition_offset));
        components.into_iter().map(str::to_owned).collect()
    }

    /// Returns the [`open_components`](Self::open_components), each with the part of the message that
    /// is open.
    pub fn open_rejects(&self, dead_letter: &ParsedDeadLetter) -> MessageRejects {
        let empty = RejectHistory::default();
        let history = self.histories.get(&dead_letter.topic_id).unwrap_or(&empty);
        let with_part = |component: String| {
            let part = history.open_part(&component, dead_letter, self.has_ledger);
            (component, part)
        };
        self.open_components(dead_letter).into_iter().map(with_part).collect()
    }

    /// Returns the elements that are open at a dead letter's component, or `None` for the whole
    /// message. A replay may have delivered some of those that the dead letter lists.
    pub fn open_elements(&self, dead_letter: &ParsedDeadLetter) -> Option<Elements> {
        match self.open_rejects(dead_letter).get(&dead_letter.component) {
            Some(part) => part.elements().cloned(),
            None => dead_letter.elements.clone(),
        }
    }

    /// Whether any dead letter may be open, as far as the ledgers show. If not, the caller need not
    /// read the dead letters.
    pub fn may_have_open(&self) -> bool {
        let has_adopted = |reject_history: &RejectHistory| {
            reject_history.adopted.values().any(|offsets| !offsets.is_empty())
        };
        !self.has_ledger || self.count_open() > 0 || self.histories.values().any(has_adopted)
    }

    /// Returns each topic id with the rejects that the ledgers list and that are not closed.
    pub fn open_by_ledger(&self) -> impl Iterator<Item = (&str, RejectSet)> {
        self.histories.iter().map(|(topic_id, reject_history)| {
            let mut open = reject_history.confirmed.clone();
            open.add(&reject_history.raised);
            open.remove(&reject_history.closed);
            (&**topic_id, open)
        })
    }

    /// Counts the records in [`open_by_ledger`](Self::open_by_ledger).
    pub fn count_open(&self) -> u64 {
        self.open_by_ledger().map(|(_, open)| open.count_records()).sum()
    }

    /// Closes the rejects of `plan` in memory only, so that this process does not replay them
    /// twice.
    pub fn close(&mut self, plan: &ReplayPlan) {
        self.histories.entry(plan.topic_id.clone()).or_default().closed.add(&plan.rejects);
    }
}
