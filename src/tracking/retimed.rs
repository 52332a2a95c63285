use serde::{Deserialize, Serialize};

/// The write timestamps of records that were ahead of their partition, which a replay could not
/// work out again. Each run is a first offset, a count, and the first of as many consecutive
/// write timestamps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retimed(Vec<(i64, i64, i64)>);

impl Retimed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a record after all earlier ones.
    pub fn push(&mut self, offset: i64, write_timestamp: i64) {
        match self.0.last_mut() {
            Some((first, count, time))
                if (*first + *count, *time + *count) == (offset, write_timestamp) =>
            {
                *count += 1;
            }
            _ => self.0.push((offset, 1, write_timestamp)),
        }
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn get(&self, offset: i64) -> Option<i64> {
        let index = self.0.partition_point(|&(first, ..)| first <= offset).checked_sub(1)?;
        let (first, count, time) = self.0[index];
        (offset - first < count).then(|| time.saturating_add(offset - first))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
