//! Reads the committed positions of a whole topic, also of partitions that other workers hold.

use std::collections::BTreeMap;

use crate::base::Result;
use crate::engine::Engine;
use crate::engine::resume::StoredOffsets;
use crate::lake::ledger::{Ledger, LedgerLayout, LedgerStores};
use crate::spi::source::Source;
use crate::tracking::Position;

#[derive(Default)]
pub(super) struct TopicPositions {
    /// `None` for a ledger that has no entry yet, and for a topic that does not exist.
    pub topic_id: Option<String>,
    pub by_partition: BTreeMap<i32, Position>,
}

impl TopicPositions {
    pub async fn in_ledger(
        engine: &Engine,
        stores: LedgerStores,
        layout: LedgerLayout,
    ) -> Result<Self> {
        let segment = engine.options.tuning.ledger_segment;
        let ledger = Ledger::open(engine.scheduler.clone(), stores, layout, segment).await?;
        let standing = ledger.standing();
        Ok(Self { topic_id: standing.topic_id.clone(), by_partition: standing.positions.clone() })
    }

    pub async fn in_group(engine: &Engine, source: &dyn Source, topic: &str) -> Result<Self> {
        let Some(info) = source.describe(topic).await? else { return Ok(Self::default()) };
        let stored =
            StoredOffsets::read(source, &engine.topology.name, topic, info.partitions).await?;
        let topic_id = stored.identify(None, &info.id).map_or(info.id, |identity| identity.id);
        Ok(Self { topic_id: Some(topic_id), by_partition: stored.positions() })
    }
}
