//! How far record time has come. Behind a repartition, that is as far as in the slowest of its input
//! partitions. Silences are not stored: after a crash they are timed anew.

use std::collections::BTreeMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Window;
use super::state::{WindowKey, WindowState, WindowValue, stored_number};
use crate::base::Result;
use crate::state::Storable;

/// Stands for the input partitions that have not been heard of yet, until it counts as silent.
const UNSEEN_INPUTS: u64 = 0;
/// Windows wait for those partitions with at most this many aggregates, since all then close at once.
const MAX_WAITING_AGGREGATES: usize = 500_000;

pub(super) struct Watermark {
    window: Window,
    has_new_records: bool,
    newest: Option<i64>,
    silence: Duration,
    silences: BTreeMap<u64, Duration>,
}

fn origins<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
) -> impl Iterator<Item = (u64, i64)> {
    state.range(WindowKey::Origin(0)..).map_while(|entry| match entry {
        (WindowKey::Origin(origin), WindowValue::Mark(time)) => Some((*origin, *time)),
        _ => None,
    })
}

impl Watermark {
    pub fn new(window: Window) -> Self {
        Self {
            window,
            has_new_records: false,
            newest: None,
            silence: Duration::ZERO,
            silences: BTreeMap::new(),
        }
    }

    /// Takes a record's time, and gives the time up to which windows may close, if that may have moved.
    pub fn on_record<K: Storable + Ord, V: Storable>(
        &mut self,
        origin: Option<(&str, i32)>,
        time: i64,
        state: &mut WindowState<K, V>,
    ) -> Result<Option<i64>> {
        self.has_new_records = true;
        self.silence = Duration::ZERO;
        self.newest = self.newest.max(Some(time));
        let reached = self.window.end_before(time - self.window.lateness);
        let Some((topic, partition)) = origin else { return Ok(Some(reached)) };
        let origin = xxh3_64_with_seed(topic.as_bytes(), partition as u64);
        self.silences.remove(&origin);
        // Old records come faster than the wait ends, and must not fill the state meanwhile.
        let max_waiting = MAX_WAITING_AGGREGATES.min(self.window.max_keys / 2);
        if state.len() > max_waiting
            && stored_number(state, &WindowKey::Origin(UNSEEN_INPUTS)).is_some()
        {
            state.remove(&WindowKey::Origin(UNSEEN_INPUTS))?;
        }
        if stored_number(state, &WindowKey::Origin(origin)) >= Some(reached) {
            return Ok(None);
        }
        if origins(state).next().is_none() {
            state.put(WindowKey::Origin(UNSEEN_INPUTS), WindowValue::Mark(i64::MIN))?;
        }
        state.put(WindowKey::Origin(origin), WindowValue::Mark(reached))?;
        Ok(origins(state).map(|(_, time)| time).min())
    }

    /// The same for a tick. Time in which the partition was held up is no silence.
    pub fn on_tick<K: Storable + Ord, V: Storable>(
        &mut self,
        is_idle: bool,
        state: &mut WindowState<K, V>,
    ) -> Result<Option<i64>> {
        let has_new_records = std::mem::take(&mut self.has_new_records);
        let period = self.window.tick_interval().unwrap_or_default();
        self.silence =
            if is_idle && !has_new_records { self.silence + period } else { Duration::ZERO };
        let furthest = origins(state).map(|(_, time)| time).max();
        for (origin, _) in Vec::from_iter(origins(state).filter(|_| has_new_records || is_idle)) {
            let silence = self.silences.entry(origin).or_default();
            *silence += period;
            if self.window.idle.is_some_and(|idle| *silence > idle) {
                self.silences.remove(&origin);
                state.remove(&WindowKey::Origin(origin))?;
            }
        }
        Ok(origins(state).map(|(_, time)| time).min().or(furthest))
    }

    /// The window's `idle` and the silence, once that is as long.
    pub fn silence(&self) -> Option<(Duration, Duration)> {
        Some((self.window.idle.filter(|&idle| self.silence >= idle)?, self.silence))
    }

    /// The latest time of a record since the last start.
    pub fn newest(&self) -> Option<i64> {
        self.newest
    }

    pub fn slowest_seen_input<K: Storable + Ord, V: Storable>(
        state: &WindowState<K, V>,
    ) -> Option<i64> {
        origins(state).filter(|&(origin, _)| origin != UNSEEN_INPUTS).map(|(_, time)| time).min()
    }
}
