//! Records which bolts a batch's records passed, and which input each was derived from.
//!
//! Behind parallel bolts and merges, tuples arrive in any order. File sinks, stateful bolts,
//! repartitions and ordered sinks buffer the tuples of a root, and sort them by [`Lineage::path`]
//! to get the same order in every run. A reject uses [`Lineage::has_passed`] to discard only the
//! affected tuples. The `direct` grouping finds the task of each record here too.
//!
//! Batches have a lineage only if `Topology::can_reorder` is true.

use std::sync::Arc;

/// One bolt on a tuple's path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LineageStep {
    pub node: usize,
    /// The [stage](super::batch::Batch::stage) in which the bolt's failures count.
    pub stage: usize,
    /// Which of the bolt's parallel tasks handled the tuple.
    pub task: usize,
    /// The name of the output that the bolt emitted to. The main output's name is empty.
    pub output: &'static str,
}

/// The last step of a batch's path, linked to the steps before it. The default value describes a
/// spout's messages.
#[derive(Default)]
pub(crate) struct Lineage {
    /// The lineage of the batch that the bolt took as input.
    pub parent: Option<Arc<Lineage>>,
    pub step: LineageStep,
    pub parents: Parents,
    /// How many records the bolt had emitted before this batch, where the output for one input may
    /// span several batches.
    pub first: u64,
    /// The records sent with `emit_direct`, as pairs of record index and task, sorted by index.
    pub targets: Arc<[(u32, usize)]>,
}

/// Which record of the input batch each record was derived from.
#[derive(Default)]
pub(crate) enum Parents {
    /// Each record is the input record with the same index.
    #[default]
    Same,
    /// All records derive from the input record with this index.
    One(u32),
    /// The index of each record's input.
    Each(Arc<[u32]>),
}

impl Lineage {
    /// Returns the lineage behind a bolt that forwards its input records unchanged.
    pub fn passing(parent: &Arc<Self>, step: LineageStep) -> Arc<Self> {
        Arc::new(Self { parent: Some(parent.clone()), step, ..Self::default() })
    }

    fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |lineage| lineage.parent.as_deref())
    }

    /// Returns a sort key that orders the tuples of one root the same way in every run. It lists
    /// each step from the spout on, with the record's index in that step's output.
    pub fn path(&self, mut record: u32) -> Vec<(LineageStep, u64)> {
        let mut path = Vec::new();
        for lineage in self.ancestry() {
            path.push((lineage.step, lineage.first + u64::from(record)));
            record = match &lineage.parents {
                Parents::Same => record,
                Parents::One(parent) => *parent,
                Parents::Each(parents) => parents[record as usize],
            };
        }
        path.reverse();
        path
    }

    /// Returns whether the records went through the bolt `node` in this stage.
    pub fn has_passed(&self, node: usize, stage: usize) -> bool {
        self.ancestry().any(|lineage| (lineage.step.node, lineage.step.stage) == (node, stage))
    }

    /// Returns the task that `emit_direct` named for a record.
    pub fn target(&self, record: u32) -> Option<usize> {
        let index = self.targets.binary_search_by_key(&record, |&(record, _)| record).ok()?;
        Some(self.targets[index].1)
    }
}
