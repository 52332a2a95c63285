//! Where a batch's records came from. Behind parallel bolts and merges, tuples arrive in any
//! order, and holders use this to put those of one root back into the order of their emitting.

use std::sync::Arc;

/// One bolt on a tuple's way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LineageStep {
    pub node: usize,
    /// The stage in which the bolt's failures count.
    pub stage: usize,
    pub task: usize,
    pub output: &'static str,
}

/// The default is that of a spout's messages.
#[derive(Default)]
pub(crate) struct Lineage {
    pub parent: Option<Arc<Lineage>>,
    pub step: LineageStep,
    pub parents: Parents,
    /// How many records the bolt had emitted before, where one input's may span several batches.
    pub first: u64,
    /// Ascending records, with the task that each was emitted to directly.
    pub targets: Arc<[(u32, usize)]>,
}

/// Which of the parent's records each record stems from.
#[derive(Default)]
pub(crate) enum Parents {
    #[default]
    Same,
    One(u32),
    Each(Arc<[u32]>),
}

impl Lineage {
    pub fn passing(parent: &Arc<Self>, step: LineageStep) -> Arc<Self> {
        Arc::new(Self { parent: Some(parent.clone()), step, ..Self::default() })
    }

    fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |lineage| lineage.parent.as_deref())
    }

    /// A key by which the tuples of one root sort the same way in every run.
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

    pub fn has_passed(&self, node: usize, stage: usize) -> bool {
        self.ancestry().any(|lineage| (lineage.step.node, lineage.step.stage) == (node, stage))
    }

    pub fn target(&self, record: u32) -> Option<usize> {
        let index = self.targets.binary_search_by_key(&record, |&(record, _)| record).ok()?;
        Some(self.targets[index].1)
    }
}
