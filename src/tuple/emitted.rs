//! Turns the records that a bolt emitted into batches for the next components.
//!
//! An [`Emitter`](crate::Emitter) collects records for each of the bolt's outputs. Each new tuple
//! inherits the root and the attempt of the input that it was emitted for, which anchors it in that
//! input's tuple tree. A manual bolt chooses its anchors itself, so the engine makes its batches from
//! `Anchoring` instead.

use std::any::{Any, TypeId};
use std::sync::Arc;

use super::batch::{Batch, Item};
use super::lineage::{Lineage, LineageStep, Parents};

/// Identifies one output of a component: the main output, or a named [`Output`](crate::Output).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Port {
    pub name: &'static str,
    /// The record type of a named output.
    pub record: Option<TypeId>,
}

impl Port {
    pub const MAIN: Self = Self { name: "", record: None };
}

/// What a component emitted for one input batch: a batch for each output that it used.
pub(crate) type Emitted = Vec<(Port, Batch)>;

/// The records that a bolt emitted to one output.
pub(crate) struct OutputRecords {
    pub port: Port,
    /// Becomes [`Batch::records`].
    pub records: Arc<dyn Any + Send + Sync>,
    /// For each record, the index of the input tuple that it was emitted for. For a manual bolt, the
    /// index of its set of anchors.
    pub sources: Vec<u32>,
    /// The records sent with `emit_direct`, as pairs of record index and task.
    pub targets: Arc<[(u32, usize)]>,
}

impl OutputRecords {
    /// Anchors the records to the tuples of `input`, which `sources` indexes.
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
