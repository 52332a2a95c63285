//! Relates a topology's repartitions to the names of topics.
//!
//! The worker, the file sink, local mode and the commands in `ops` use these queries to tell
//! internal topics from input topics, and to follow records from one to the other. `setup` calls
//! `rename`, which is here because the name of such a topic includes the name of the topology.

use crate::topology::{RepartitionSpec, Topology};

impl Topology {
    /// Sets the topology's name, and with it the names of its repartitions' topics.
    pub(crate) fn rename(&mut self, name: String) {
        for &RepartitionSpec { sender, spout, host, partitions, .. } in &self.repartitions {
            let (_, host_spec) = &self.spouts[host];
            let sender_name = &self.nodes[sender].name;
            let renamed = host_spec.connector.repartition(&name, sender_name, partitions);
            if let Some(connector) = renamed {
                let (_, spec) = &mut self.spouts[spout];
                spec.connector = connector;
            }
        }
        self.name = name;
    }

    /// Returns the name of a repartition's topic.
    pub(crate) fn topic_of(&self, repartition: &RepartitionSpec) -> &str {
        let (_, spec) = &self.spouts[repartition.spout];
        &spec.connector.topics()[0]
    }

    /// Returns the repartition that uses `topic`, or `None` for an input topic.
    pub(crate) fn repartition_through(&self, topic: &str) -> Option<&RepartitionSpec> {
        self.repartitions.iter().find(|repartition| self.topic_of(repartition) == topic)
    }

    /// Returns whether the records of `topic` reach a repartition with no other one in between.
    pub(crate) fn sends_to(&self, topic: &str, repartition: &RepartitionSpec) -> bool {
        self.reader_of(topic)
            .is_some_and(|spout| self.is_downstream(repartition.sender, self.spout_node(spout)))
    }
}
