//! The keys and values that the window bolt keeps in its state. They are written to the changelog,
//! so the names and the order of the variants must not change. The order of the keys also puts the
//! panes last, sorted by start.
//!
//! `bolt` and `watermark` read and write them. A pane is the stretch between two neighbouring window
//! bounds. An aggregate that grows, such as a list, is stored as one numbered part for each record,
//! and any other aggregate as the single part 0.

use serde::{Deserialize, Serialize};

use crate::state::{State, Storable};

/// A key in the window bolt's state.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename = "Slot")]
pub(super) enum WindowKey<K> {
    /// The key of the time up to which windows are closed.
    Closed,
    /// The key of the number of records so far, for windows by count.
    Counted,
    /// Behind a repartition, the key of the time that an input partition has reached. The number is
    /// a hash of its topic and partition.
    Origin(u64),
    /// The key of an aggregate: the pane's start, the records' key, and the number of the part.
    ///
    /// The records' key is `None` only in the bounds of ranges. The one-element tuple keeps a key
    /// that is stored as null, such as `()`, distinct from `None`.
    Pane(i64, Option<(K,)>, u32),
}

/// A value in the window bolt's state.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Content")]
pub(super) enum WindowValue<V> {
    /// A time or a count, under any key but `Pane`.
    Mark(i64),
    /// An aggregate, or a part of an aggregate, under a `Pane` key.
    Part(V),
}

/// The state of the window bolt in one partition.
pub(super) type WindowState<K, V> = State<WindowKey<K>, WindowValue<V>>;

/// Returns the time or the count that is stored under `state_key`.
pub(super) fn stored_number<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
    state_key: &WindowKey<K>,
) -> Option<i64> {
    if let WindowValue::Mark(stored_number) = state.get(state_key)? {
        Some(*stored_number)
    } else {
        None
    }
}

/// One stored part of a pane's aggregate for one key.
pub(super) struct PanePart<'a, K, V> {
    /// The key in the state.
    pub state_key: &'a WindowKey<K>,
    pub start: i64,
    /// The key of the records.
    pub key: &'a K,
    pub value: &'a V,
}

/// Returns the stored parts of all panes, oldest pane first.
pub(super) fn panes<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
) -> impl Iterator<Item = PanePart<'_, K, V>> {
    state.range(WindowKey::Pane(i64::MIN, None, 0)..).filter_map(|(state_key, content)| {
        match (state_key, content) {
            (WindowKey::Pane(start, Some((key,)), _), WindowValue::Part(value)) => {
                Some(PanePart { state_key, start: *start, key, value })
            }
            _ => None,
        }
    })
}

/// Returns the start of the latest pane that has records.
pub(super) fn newest_pane<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
) -> Option<i64> {
    match state.range(..WindowKey::Pane(i64::MAX, None, 0)).next_back()? {
        (WindowKey::Pane(start, ..), _) => Some(*start),
        _ => None,
    }
}
