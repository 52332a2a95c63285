//! Replaces a spout that local mode or a test must not run, such as one that would listen on a port, or
//! one that a test names in `Test::stand_in`. The replacement reads a topic of the in-memory broker
//! instead.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::base::{Error, Result};
use crate::spi::source::{ConnectContext, Connection, Connector, SourceRequirements};
use crate::topology::Topology;

/// Replaces each spout whose options say that it cannot run locally.
pub(crate) fn replace_listeners(topology: &mut Topology) {
    for (_, spec) in topology
        .spouts
        .iter_mut()
        .filter(|(_, spec)| spec.connector.spout_options().uses_local_input)
    {
        spec.connector = Arc::new(MemoryConnector([spec.connector.topics().concat()]));
    }
}

/// A connector with one topic. It never connects itself: `LocalServers` connects it to the broker,
/// as it does a Kafka spout.
pub(super) struct MemoryConnector(pub [String; 1]);

#[async_trait]
impl Connector for MemoryConnector {
    fn topics(&self) -> &[String] {
        &self.0
    }

    fn reads(&self, topic: &str) -> bool {
        topic == self.0[0]
    }

    fn connect(&self, _: SourceRequirements, _: ConnectContext) -> Result<Connection> {
        Err(Error::fatal("a fake spout has no servers to connect to"))
    }

    async fn check(&self, _: SourceRequirements) -> Result<BTreeMap<String, i32>> {
        Ok(BTreeMap::new())
    }
}
