//! Tells whether a listing of dead letters is outdated, without reading a dead letter or a ledger
//! entry. The web UI polls its count of dead letters this way.
//!
//! Dead letters, ledger entries and rounds are only ever added or trimmed, and never changed. So
//! offsets and file names show each change.

use std::collections::BTreeMap;

use super::{DeadLetterReader, DeadLetterRound};
use crate::base::Result;
use crate::lake::ledger::LedgerLayout;
use crate::ops::AdminContext;
use crate::stores::Store;

/// The state of all that a listing reads. Listings of equal revisions are equal.
#[derive(Default, PartialEq)]
pub(crate) struct ListingRevision {
    spouts: Vec<SpoutRevision>,
    topics: BTreeMap<String, TopicRevision>,
}

/// The extent of one spout's dead letters.
#[derive(PartialEq)]
struct SpoutRevision {
    dead_letters: u64,
    ends: BTreeMap<i32, i64>,
}

/// The extent of one topic's ledgers.
#[derive(PartialEq)]
struct TopicRevision {
    live_entry: Option<u64>,
    rounds: usize,
    /// The names in the last round's folder, which has its plan and its ledger.
    last_round: Vec<String>,
}

impl ListingRevision {
    pub async fn read(admin: &AdminContext) -> Result<Self> {
        let mut revision = Self::default();
        for spout in 0..admin.topology.spouts.len() {
            let reader = DeadLetterReader::open(admin, spout).await?;
            revision
                .spouts
                .push(SpoutRevision { dead_letters: reader.remaining(), ends: reader.ends() });
        }
        if !revision.has_dead_letters() {
            return Ok(revision);
        }
        let store = (admin.open)(admin.home())?;
        for topic in admin.topics_and_repartitions(&[]).await? {
            let of_topic = TopicRevision::read(&*store, &admin.layout(&topic)).await?;
            revision.topics.insert(topic, of_topic);
        }
        Ok(revision)
    }

    /// Whether any dead letter is stored, open or not.
    pub fn has_dead_letters(&self) -> bool {
        self.spouts.iter().any(|spout| spout.dead_letters > 0)
    }
}

impl TopicRevision {
    async fn read(store: &dyn Store, layout: &LedgerLayout) -> Result<Self> {
        let entries = store.list(&layout.ledger()).await?;
        let live_entry = entries.iter().filter_map(|name| LedgerLayout::number(name)).max();
        let replays = store.list(&layout.replays()).await?;
        let rounds =
            replays.iter().filter(|name| name.starts_with(DeadLetterRound::PREFIX)).count();
        let mut last_round = Vec::new();
        if rounds > 0 {
            let name = format!("{}{rounds}", DeadLetterRound::PREFIX);
            last_round = store.list(&layout.replay(&name).ledger()).await?;
            last_round.sort();
        }
        Ok(Self { live_entry, rounds, last_round })
    }
}
