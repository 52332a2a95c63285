//! What stands in for a spout that local mode or a test must not run.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::base::{Error, Result};
use crate::spi::source::{ConnectContext, Connection, Connector, SourceRequirements};
use crate::topology::Topology;

/// For the spouts that ask for it.
pub(crate) fn replace_listeners(topology: &mut Topology) {
    for (_, spec) in topology
        .spouts
        .iter_mut()
        .filter(|(_, spec)| spec.connector.spout_options().uses_local_input)
    {
        spec.connector = Arc::new(MemoryConnector([spec.connector.topics().concat()]));
    }
}

/// A spout that reads the broker in memory.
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
        Err(Error::fatal("a stand-in has no servers"))
    }

    async fn check(&self, _: SourceRequirements) -> Result<BTreeMap<String, i32>> {
        Ok(BTreeMap::new())
    }
}
