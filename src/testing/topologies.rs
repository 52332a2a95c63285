//! Builds small topologies for unit tests that need a graph but run no worker.

use std::path::Path;

use crate::config::Config;
use crate::connectors::kafka::KafkaSpout;
use crate::topology::{Builder, Stream, Topology};
use crate::tuple::Message;

/// Returns a topology whose spout, node 0, reads the topic `in`. `wire` adds the other nodes.
pub(crate) fn topology(wire: impl FnOnce(Stream<'_, Message>)) -> Topology {
    let config = Config::parse_at("[kafka]\ntopics = ['in']", Path::new("test.toml"), &[]);
    let settings = config.unwrap().section("kafka").unwrap();
    let builder: Builder = Topology::builder("test");
    wire(builder.spout("kafka", KafkaSpout::new(settings)));
    builder.build().unwrap()
}

/// Returns a topology whose only node is the spout.
pub(crate) fn spout_only() -> Topology {
    topology(|messages| messages.discard())
}
