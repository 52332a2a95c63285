//! Whether a topic can be resumed from the ledger that the topology's file sink has now.

use super::other_ledgers::check_not_written_by_another;
use crate::base::Result;
use crate::engine::resume::{StoredOffsets, ledger_is_behind};
use crate::lake::ledger::LedgerState;
use crate::spi::source::TopicIdentity;
use crate::stores::OpenStore;
use crate::topology::Topology;

pub(crate) struct LedgerCheck<'a> {
    pub topology: &'a Topology,
    pub open: &'a OpenStore,
    pub ledger_url: &'a str,
    /// Whether the topology was submitted with `--allow-orphans`, and so may have changed that URL.
    pub allows_new_url: bool,
}

impl LedgerCheck<'_> {
    /// Fails if the ledger lacks offsets that the topology has committed, or if the topic is new to the
    /// topology and another one has written it to the same folders.
    pub async fn run(
        &self,
        topic: &str,
        identity: &TopicIdentity,
        stored: &StoredOffsets,
        ledger: &LedgerState,
    ) -> Result<()> {
        if let Some(lost) = stored.first_missing_from(ledger, self.ledger_url, self.allows_new_url)
        {
            return Err(ledger_is_behind(topic, lost, self.ledger_url));
        }
        if ledger.topic_id.is_none() && stored.own.is_empty() {
            check_not_written_by_another(self.topology, self.open, topic, identity).await?;
        }
        Ok(())
    }
}
