use serde::{Deserialize, Serialize};

use crate::state::{State, Storable};

/// The names of these variants are stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename = "Slot")]
pub(super) enum WindowKey<K> {
    /// All windows that end by then are closed.
    Closed,
    Counted,
    /// Behind a repartition, how far one of its input partitions has come.
    Origin(u64),
    /// Its start, its key, and which part of that key's aggregate. No stored one lacks the key.
    /// The tuple keeps a key that is stored as null, such as `()`, apart from none.
    Pane(i64, Option<(K,)>, u32),
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Content")]
pub(super) enum WindowValue<V> {
    Mark(i64),
    Part(V),
}

pub(super) type WindowState<K, V> = State<WindowKey<K>, WindowValue<V>>;

pub(super) fn stored_number<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
    slot: &WindowKey<K>,
) -> Option<i64> {
    if let WindowValue::Mark(stored_number) = state.get(slot)? {
        Some(*stored_number)
    } else {
        None
    }
}

pub(super) fn panes<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
) -> impl Iterator<Item = (&WindowKey<K>, i64, &K, &V)> {
    state.range(WindowKey::Pane(i64::MIN, None, 0)..).filter_map(|(slot, content)| {
        match (slot, content) {
            (WindowKey::Pane(start, Some((key,)), _), WindowValue::Part(value)) => {
                Some((slot, *start, key, value))
            }
            _ => None,
        }
    })
}

pub(super) fn newest_pane<K: Storable + Ord, V: Storable>(
    state: &WindowState<K, V>,
) -> Option<i64> {
    match state.range(..WindowKey::Pane(i64::MAX, None, 0)).next_back()? {
        (WindowKey::Pane(start, ..), _) => Some(*start),
        _ => None,
    }
}
