//! Which dead letters count: those that the ledger confirms, and that no replay has settled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Letter;
use crate::admin::Site;
use crate::admin::replay::Plan;
use crate::component::Result;
use crate::component::rerun::Place;
use crate::ledger::{Entry, History, Layout, Span};
use crate::tracking::Offsets;

/// By partition and component, the offsets that it has rejected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::admin) struct Marks(pub BTreeMap<i32, BTreeMap<String, Offsets>>);

impl Marks {
    pub fn of(&mut self, partition: i32, component: &str) -> &mut Offsets {
        self.0.entry(partition).or_default().entry(component.to_owned()).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, &str, &Offsets)> {
        self.0.iter().flat_map(|(&partition, sets)| {
            sets.iter().map(move |(name, set)| (partition, &**name, set))
        })
    }

    /// Those that have rejected a record.
    pub fn components(&self, (partition, offset): Place) -> impl Iterator<Item = &str> {
        let sets = self.0.get(&partition).into_iter().flatten();
        sets.filter(move |(_, offsets)| offsets.contains(offset)).map(|(name, _)| &**name)
    }

    fn has(&self, component: &str, place: Place) -> bool {
        self.components(place).any(|known| known == component)
    }
}

/// One run of `replay --dead-letters`, or one part of it. Rounds are numbered without holes, and
/// each is planned only when all before it are finished. So no two take the same reject.
pub(in crate::admin) struct Round {
    pub name: String,
    pub layout: Layout,
    pub plan: Plan,
}

impl Round {
    pub const PREFIX: &str = "letters-";

    pub fn new(site: &Site, topic: &str, number: usize, plan: Plan) -> Self {
        let name = format!("{}{number}", Self::PREFIX);
        Self { layout: site.layout(topic).replay(&name), name, plan }
    }

    pub async fn all(site: &Site, topic: &str) -> Result<Vec<Self>> {
        let (store, mut rounds) = ((site.open)(site.home())?, Vec::new());
        loop {
            let round = Self::new(site, topic, rounds.len() + 1, Plan::default());
            let Some(plan) = Plan::read(&*store, &round.layout).await? else { return Ok(rounds) };
            rounds.push(Self { plan, ..round });
        }
    }

    pub fn history(&self, site: &Site) -> Result<History> {
        Ok(History::new((site.open)(site.home())?, self.layout.clone()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::admin) enum Standing {
    Open,
    Replayed,
    /// Its worker died before the commit, or has not come to it yet.
    Unconfirmed,
}

#[derive(Default)]
struct Book {
    /// By the live ledger.
    confirmed: Marks,
    /// By partition, the offsets that were committed without this ledger. Each letter of those counts.
    adopted: BTreeMap<i32, Offsets>,
    /// By replays.
    raised: Marks,
    closed: Marks,
}

impl Book {
    /// A record that a round rejects further on is open from there. One that it rejects earlier
    /// stays open where it was, since the branches in between have it already.
    fn settle(&mut self, plan: &Plan, partition: i32, span: &Span) {
        let mut raised = Vec::new();
        for (first, planned) in plan.rejects.0.get(&partition).into_iter().flatten() {
            let mut through = planned.within(span.from..span.to);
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
pub(in crate::admin) struct Rejects {
    pub has_ledger: bool,
    /// By topic id.
    books: BTreeMap<String, Book>,
    pub rounds: usize,
    /// The last round, and whether it has committed all.
    pub last: Option<(Round, bool)>,
}

impl Rejects {
    pub async fn read(site: &Site, topic: &str) -> Result<Self> {
        let mut rejects = Self::default();
        if let Some(mut history) = site.history(topic)? {
            rejects.has_ledger = true;
            while let Some(page) = history.next().await? {
                let Book { confirmed, adopted, .. } =
                    rejects.books.entry(page.topic_id.clone()).or_default();
                if let Entry::Adopt(adopt) = &page.entry {
                    for (&partition, position) in &adopt.positions {
                        let from = page.before.get(&partition).map_or(0, |before| before.offset);
                        adopted
                            .entry(partition)
                            .or_default()
                            .add(&(from..position.offset.max(from)).into());
                    }
                }
                let Entry::Commit(commit) = &page.entry else { continue };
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
        }
        for round in Round::all(site, topic).await? {
            let (mut history, book) = (
                round.history(site)?,
                rejects.books.entry(round.plan.topic_id.clone()).or_default(),
            );
            while let Some(page) = history.next().await? {
                let Entry::Commit(commit) = &page.entry else { continue };
                commit
                    .partitions
                    .iter()
                    .for_each(|(&partition, span)| book.settle(&round.plan, partition, span));
            }
            rejects.rounds += 1;
            let is_done = round.plan.is_done(history.standing());
            rejects.last = Some((round, is_done));
        }
        Ok(rejects)
    }

    pub fn standing(&self, letter: &Letter) -> Standing {
        let book = self.books.get(&letter.topic_id);
        match book.filter(|book| book.closed.has(&letter.component, letter.place)) {
            _ if letter.is_tick => Standing::Open,
            Some(_) => Standing::Replayed,
            None if self.open_components(letter).contains(&letter.component) => Standing::Open,
            None => Standing::Unconfirmed,
        }
    }

    /// All that have rejected the letter's record, and whose rejects are open.
    pub fn open_components(&self, letter: &Letter) -> Vec<String> {
        let (blank, place) = (Book::default(), letter.place);
        let book = self.books.get(&letter.topic_id).unwrap_or(&blank);
        let mut all = Vec::from_iter(book.confirmed.components(place));
        let is_adopted =
            book.adopted.get(&place.0).is_some_and(|offsets| offsets.contains(place.1));
        all.extend((!self.has_ledger || is_adopted).then_some(&*letter.component));
        if !all.is_empty() {
            all.extend(book.raised.components(place));
        }
        all.into_iter().filter(|name| !book.closed.has(name, place)).map(str::to_owned).collect()
    }

    /// False if the ledger rules out that any letter is open.
    pub fn may_have_open(&self) -> bool {
        let has_adopted = |book: &Book| book.adopted.values().any(|offsets| !offsets.is_empty());
        !self.has_ledger || self.count_open() > 0 || self.books.values().any(has_adopted)
    }

    /// The rejects that the ledger confirms, and that no replay has brought through.
    pub fn count_open(&self) -> u64 {
        let count = |book: &Book| {
            let mut open = book.confirmed.clone();
            book.raised.iter().for_each(|(partition, name, set)| open.of(partition, name).add(set));
            book.closed
                .iter()
                .for_each(|(partition, name, set)| open.of(partition, name).remove(set));
            open.iter().map(|(_, _, set)| set.count()).sum::<u64>()
        };
        self.books.values().map(count).sum()
    }

    /// Notes a round that this process has run, so that it takes none of its rejects again.
    pub fn close(&mut self, plan: &Plan) {
        let closed = &mut self.books.entry(plan.topic_id.clone()).or_default().closed;
        plan.rejects.iter().for_each(|(partition, name, set)| closed.of(partition, name).add(set));
    }
}
