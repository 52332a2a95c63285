//! Tracks how far record time has advanced, which tells the window bolt when to close windows.
//! Windows by the clock or by count do not use it. Without a repartition, the watermark is the newest
//! record's time minus the window's lateness.
//!
//! Behind a repartition, records come from several input partitions, called origins, and the
//! watermark is that of the slowest. An origin that has been silent for the window's `idle` time is
//! not waited for until it sends again. The progress of each origin is stored in the bolt's state.
//! Silences are not stored, so after a crash they are timed from zero.

use std::collections::BTreeMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Window;
use super::state::{WindowKey, WindowState, WindowValue, stored_number};
use crate::base::Result;
use crate::state::Storable;

/// A placeholder origin for the input partitions that have sent no record yet. It holds the
/// watermark back until it has been silent for the `idle` time.
const UNSEEN_INPUTS: u64 = 0;
/// Windows stop waiting for unseen input partitions at this many aggregates, since all waiting
/// windows then close at once.
const MAX_WAITING_AGGREGATES: usize = 500_000;

/// The part of the watermark that is kept only in memory.
pub(super) struct Watermark {
    window: Window,
    /// Whether a record has arrived since the last tick.
    has_new_records: bool,
    /// The latest time of any record since the bolt opened.
    newest: Option<i64>,
    /// How long the partition has been idle with no record.
    silence: Duration,
    /// How long each origin has been silent.
    silences: BTreeMap<u64, Duration>,
}

/// Returns each origin, with the time that it has reached.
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

    /// Advances the watermark for a record's `time`. Returns the time up to which windows may
    /// close, or `None` if that cannot have changed.
    ///
    /// `origin` is the record's topic and partition, or `None` if the record comes from the bolt's
    /// own partition.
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
        // A backlog of old records could fill the state before the wait for unseen partitions ends.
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

    /// Counts one tick interval of silence, and forgets the origins that have been silent too long.
    /// Returns the time up to which windows may close.
    ///
    /// A tick at which the partition is neither idle nor receiving records does not count, since the
    /// partition was blocked. `is_idle` means that the partition has been read to its end.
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

    /// Returns the window's `idle` time and the length of the partition's silence, once the silence
    /// has lasted that long.
    pub fn silence(&self) -> Option<(Duration, Duration)> {
        Some((self.window.idle.filter(|&idle| self.silence >= idle)?, self.silence))
    }

    /// Returns the latest time of any record since the bolt opened.
    pub fn newest(&self) -> Option<i64> {
        self.newest
    }

    /// Returns the time that the slowest origin has reached, without waiting for unseen input
    /// partitions.
    pub fn slowest_seen_input<K: Storable + Ord, V: Storable>(
        state: &WindowState<K, V>,
    ) -> Option<i64> {
        origins(state).filter(|&(origin, _)| origin != UNSEEN_INPUTS).map(|(_, time)| time).min()
    }
}
