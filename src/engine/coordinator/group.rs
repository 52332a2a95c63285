//! What one tenure tells the group of its partitions. The watchdog tells it too, at any moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::Result;
use crate::engine::OffsetMetadata;
use crate::engine::poison::Suspects;
use crate::spi::source::Source;
use crate::topology::SpoutId;
use crate::tracking::Position;

pub(crate) struct GroupOffsets {
    pub spout: SpoutId,
    pub topic: Arc<str>,
    source: Arc<dyn Source>,
    /// Positions that are safe to commit.
    held: Mutex<BTreeMap<i32, (Position, OffsetMetadata)>>,
    /// Keeps an older position from overtaking a newer one.
    turn: futures::lock::Mutex<()>,
}

impl GroupOffsets {
    pub(crate) fn new(spout: SpoutId, topic: Arc<str>, source: Arc<dyn Source>) -> Arc<Self> {
        Arc::new(Self { spout, topic, source, held: Mutex::default(), turn: Default::default() })
    }

    pub(crate) fn advance(&self, partition: i32, position: Position, mark: &OffsetMetadata) {
        let mut held = self.held.lock();
        let (own, own_mark) = held.entry(partition).or_insert_with(|| (position, mark.clone()));
        own_mark.suspects.forget_before(position.offset);
        own_mark.adopted_id.clone_from(&mark.adopted_id);
        *own = position;
    }

    pub(crate) fn mark_released(&self, partitions: &BTreeSet<i32>) {
        for (partition, (_, mark)) in self.held.lock().iter_mut() {
            mark.is_released |= partitions.contains(partition);
        }
    }

    pub(crate) fn let_go(&self, partitions: &[i32]) {
        self.held.lock().retain(|partition, _| !partitions.contains(partition));
    }

    /// `None` if the partition is not held.
    pub fn edit_suspects<T>(
        &self,
        partition: i32,
        edit: impl FnOnce(&mut Suspects) -> T,
    ) -> Option<T> {
        self.held.lock().get_mut(&partition).map(|(_, mark)| edit(&mut mark.suspects))
    }

    /// Gives the positions that it has committed.
    pub async fn commit(&self, partitions: &BTreeSet<i32>) -> Result<BTreeMap<i32, Position>> {
        let _turn = self.turn.lock().await;
        let mut told = BTreeMap::new();
        let mut offsets = BTreeMap::new();
        for (&partition, (position, mark)) in
            self.held.lock().iter().filter(|(p, _)| partitions.contains(p))
        {
            offsets.insert(partition, mark.at(*position)?);
            told.insert(partition, *position);
        }
        if !offsets.is_empty() {
            self.source.commit(&self.topic, offsets.clone()).await?;
            // Only now, since the group refuses a worker that has lost the partition.
            self.source.back_up(&self.topic, offsets).await?;
        }
        Ok(told)
    }
}
