//! Creates a repartition's topic, and deletes the messages that the receiving side has committed.
//!
//! The worker and the coordinators call this for every spout. For a spout that reads an input
//! topic, nothing happens. A replay never trims.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::Result;
use crate::spi::repartition::RepartitionLog;
use crate::spi::source::Connection;

/// Creates the topic of the repartition that a spout reads, if the topic is missing.
pub(crate) async fn create_topic(connection: &Connection) -> Result<()> {
    match &connection.repartition {
        Some(log) => log.prepare().await,
        None => Ok(()),
    }
}

/// Trims the topic of the repartition that a spout reads. The default trims nothing.
#[derive(Default)]
pub(crate) struct RepartitionTrimmer {
    log: Option<Arc<dyn RepartitionLog>>,
}

impl RepartitionTrimmer {
    pub fn new(connection: &Connection, is_replay: bool) -> Self {
        // A replay reads the topic of the live topology's repartition, and must leave it alone.
        if is_replay {
            return Self::default();
        }
        Self { log: connection.repartition.clone() }
    }

    /// Deletes the messages below the committed offset of each partition.
    pub async fn trim(&self, committed: &BTreeMap<i32, i64>) -> Result<()> {
        match &self.log {
            Some(log) => log.trim(committed.clone()).await,
            None => Ok(()),
        }
    }
}
