use std::any::{Any, TypeId};
use std::sync::Arc;

use super::batch::{Batch, Item};
use super::lineage::{Lineage, LineageStep, Parents};

/// An output of a component, with its type hidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Port {
    pub name: &'static str,
    pub record: Option<TypeId>,
}

impl Port {
    pub const MAIN: Self = Self { name: "", record: None };
}

/// What a component emitted for one batch.
pub(crate) type Emitted = Vec<(Port, Batch)>;

/// The records for one output.
pub(crate) struct OutputRecords {
    pub port: Port,
    pub records: Arc<dyn Any + Send + Sync>,
    /// By record, the index of its input.
    pub sources: Vec<u32>,
    pub targets: Arc<[(u32, usize)]>,
}

impl OutputRecords {
    pub fn into_batch(self, input: &Batch, step: LineageStep) -> (Port, Batch) {
        let sources = || self.sources.iter().map(|&source| input.items[source as usize]);
        let items = (0..).zip(sources()).map(|(record, item)| Item { record, ..item }).collect();
        let lineage = input.lineage.clone().map(|parent| {
            Arc::new(Lineage {
                parent: Some(parent),
                step: LineageStep { output: self.port.name, ..step },
                parents: Parents::Each(sources().map(|item| item.record).collect()),
                first: 0,
                targets: self.targets,
            })
        });
        let block = input.block.clone();
        let stage = input.stage;
        (self.port, Batch { block, stage, records: self.records, items, lineage, charge: None })
    }
}
