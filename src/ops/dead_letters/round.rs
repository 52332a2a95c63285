//! The numbered rounds in which dead letters are replayed or dismissed. Each round is a stored plan
//! under the topic's ledger folder, and a replay also has a ledger of its own there. Without a file
//! sink, that folder is under `worker.storage`.

use crate::base::Result;
use crate::lake::ledger::{History, LedgerLayout};
use crate::ops::AdminContext;
use crate::ops::replay::ReplayPlan;

/// A dismissal, or one batch of a `replay --dead-letters`. A topic's rounds are numbered from 1
/// without holes, and each is planned only when all earlier rounds are finished. So no two rounds
/// work on the same reject at once. A reject that a round leaves open may be taken by a later
/// round.
pub(in crate::ops) struct DeadLetterRound {
    pub name: String,
    /// The paths of the round's plan and ledger.
    pub layout: LedgerLayout,
    pub plan: ReplayPlan,
}

impl DeadLetterRound {
    /// A round's name is this prefix and its number.
    pub const PREFIX: &str = "letters-";

    pub fn new(admin: &AdminContext, topic: &str, number: usize, plan: ReplayPlan) -> Self {
        let name = format!("{}{number}", Self::PREFIX);
        Self { layout: admin.layout(topic).replay(&name), name, plan }
    }

    /// Reads the plans of all of a topic's rounds, in order.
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

    /// Returns a reader of the round's own ledger.
    pub fn history(&self, admin: &AdminContext) -> Result<History> {
        Ok(History::new((admin.open)(admin.home())?, self.layout.clone()))
    }
}
