//! What the driver sees of a worker, and the trouble that it has ordered.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::base::Error;
use crate::engine::Probe;
use crate::lake::ledger::FileRecord;
use crate::local::network::Network;
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Block, Item};
use crate::tuple::emitted::Port;

/// A batch's records, and those of them that it selects. The batch itself would hold on to its
/// partition's memory.
pub(super) type RecordedBatch = (Arc<dyn Any + Send + Sync>, Vec<u32>);

/// A component, and the topic, partition and offset of a message.
pub(super) type FailureTarget = (NodeId, String, i32, i64);

pub(super) struct DriverProbe {
    network: Network,
    pub streams: Mutex<BTreeMap<(NodeId, Port), Vec<RecordedBatch>>>,
    /// With their topics, in the order of their commits. Some were never published.
    pub files: Mutex<Vec<(String, FileRecord)>>,
    pub failures: Mutex<Vec<(FailureTarget, Error)>>,
    pub down: Mutex<BTreeSet<NodeId>>,
    /// A tick is in flight for as long as its block lives.
    pub ticks: Mutex<Vec<Weak<Block>>>,
}

impl DriverProbe {
    pub fn new(network: Network) -> Self {
        let streams = Mutex::default();
        let files = Mutex::default();
        Self {
            network,
            streams,
            files,
            failures: Mutex::default(),
            down: Mutex::default(),
            ticks: Mutex::default(),
        }
    }
}

impl Probe for DriverProbe {
    fn see(&self, node: NodeId, port: Port, batch: &Batch) {
        let seen = (batch.records.clone(), batch.items.iter().map(|item| item.record).collect());
        self.streams.lock().entry((node, port)).or_default().push(seen);
    }

    fn sabotage(&self, node: NodeId, batch: &Batch) -> Vec<(Item, Error)> {
        if batch.block.tick.is_some() {
            let mut ticks = self.ticks.lock();
            ticks.retain(|tick| tick.strong_count() > 0);
            ticks.push(Arc::downgrade(&batch.block));
            return Vec::new();
        }
        let block = &batch.block;
        let mut failures = self.failures.lock();
        let fails = |tree: &[Item]| {
            let item = tree[0];
            let place =
                (node, &*block.topic, block.partition, block.messages[item.root as usize].offset());
            let is_meant = |(target, _): &(FailureTarget, _)| {
                (target.0, &*target.1, target.2, target.3) == place
            };
            let ordered = failures.iter().position(is_meant).map(|index| failures.remove(index).1);
            let injects_fault = || item.attempt == 0 && self.network.injects_fault(30);
            let error =
                ordered.or_else(|| injects_fault().then(|| Error::unavailable("the test struck")));
            error.map(|error| (item, error))
        };
        batch.items.chunk_by(|a, b| a.root == b.root).filter_map(fails).collect()
    }

    fn is_down(&self, node: NodeId) -> bool {
        self.down.lock().contains(&node)
    }

    fn see_files(&self, topic: &str, files: &[FileRecord]) {
        self.files.lock().extend(files.iter().map(|file| (topic.to_owned(), file.clone())));
    }
}
