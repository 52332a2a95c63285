//! The test driver's hook in the engine. The engine calls the probe with each batch, and the file sink
//! with the files of each commit. The probe records them for `outputs`, and injects the failures that
//! the test has asked for through `controls`. While the network has faults, as in `check_crashes`, it
//! also fails some first attempts at random.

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

/// The records of a batch, and the indexes of those that are in it as tuples. Keeping the batch
/// itself would keep its partition's memory charged.
pub(super) type RecordedBatch = (Arc<dyn Any + Send + Sync>, Vec<u32>);

/// The component and the message for which the test has asked for a failure.
#[derive(Clone)]
pub(super) struct FailureTarget {
    pub node: NodeId,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

/// The observations and pending failures of one test. They outlive restarts of the worker.
pub(super) struct DriverProbe {
    network: Network,
    /// The batches that have left each port of each node.
    pub streams: Mutex<BTreeMap<(NodeId, Port), Vec<RecordedBatch>>>,
    /// The files of each commit, with their topics, in order. Some may never have been published.
    pub files: Mutex<Vec<(String, FileRecord)>>,
    /// The failures that were asked for, and have not happened yet.
    pub failures: Mutex<Vec<(FailureTarget, Error)>>,
    /// The sinks and async bolts whose servers are down.
    pub down: Mutex<BTreeSet<NodeId>>,
    /// The blocks of the ticks so far. A tick is in flight for as long as its block is alive.
    pub ticks: Mutex<Vec<Weak<Block>>>,
}

impl DriverProbe {
    pub fn new(network: Network) -> Self {
        Self {
            network,
            streams: Mutex::default(),
            files: Mutex::default(),
            failures: Mutex::default(),
            down: Mutex::default(),
            ticks: Mutex::default(),
        }
    }

    /// Remembers files before their commit, which may fail.
    pub fn see_files(&self, topic: &str, files: &[FileRecord]) {
        self.files.lock().extend(files.iter().map(|file| (topic.to_owned(), file.clone())));
    }
}

impl Probe for DriverProbe {
    fn observe(&self, node: NodeId, port: Port, batch: &Batch) {
        let seen = (batch.records.clone(), batch.items.iter().map(|item| item.record).collect());
        self.streams.lock().entry((node, port)).or_default().push(seen);
    }

    fn inject_failures(&self, node: NodeId, batch: &Batch) -> Vec<(Item, Error)> {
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
            let offset = block.messages[item.root as usize].offset();
            let requested = failures.iter().position(|(target, _)| {
                target.node == node
                    && *target.topic == *block.topic
                    && target.partition == block.partition
                    && target.offset == offset
            });
            // A requested failure comes first. Otherwise, while faults are on, one first attempt in 30
            // fails.
            let error = if let Some(index) = requested {
                let (_, error) = failures.remove(index);
                Some(error)
            } else if item.attempt == 0 && self.network.injects_fault(30) {
                Some(Error::unavailable("the test injected a fault"))
            } else {
                None
            };
            error.map(|error| (item, error))
        };
        batch.items.chunk_by(|a, b| a.root == b.root).filter_map(fails).collect()
    }

    fn is_down(&self, node: NodeId) -> bool {
        self.down.lock().contains(&node)
    }
}
