//! Tests of `State`, mostly with so little memory that its entries are spilled to disk.

use std::cmp::Reverse;
use std::fs;

use super::*;
use crate::base::scheduler::seeded::seeds;
use crate::state::snapshot_bytes;

fn state_in<K, V>(local: &Arc<LocalState>) -> State<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    State::new(&"count".into(), usize::MAX, local)
}

/// Does what the engine does after a successful call of a bolt.
fn end_call<K, V>(state: &mut State<K, V>)
where
    K: Ord + Clone + Serialize + DeserializeOwned + Send + 'static,
    V: Serialize + DeserializeOwned + Send + 'static,
{
    state.commit(0, &mut UnwrittenChanges::default());
    state.make_room().unwrap();
}

#[test]
fn a_range_may_be_empty_or_run_backwards() {
    let mut state = state_in(&LocalState::unbounded());
    (1..5).for_each(|key| state.put(key, ()).unwrap());
    let keys = |range| Vec::from_iter(state.range(range).map(|(&key, _)| key));
    assert_eq!(
        [keys((Included(2), Included(3))), keys((Included(2), Included(2)))],
        [&[2, 3][..], &[2]]
    );
    assert_eq!([keys((Included(3), Excluded(2))), keys((Excluded(2), Excluded(2)))], [[0; 0]; 2]);
}

#[test]
fn state_on_disk_agrees_with_a_plain_map_through_undos_and_snapshots() {
    for seed in seeds(5) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let directory = tempfile::tempdir().unwrap();
        let local = LocalState::new(Some(directory.path().into()), 20_000);
        let mut state: State<(i32, String), u64> = state_in(&local);
        let mut model = BTreeMap::new();
        let key = |rng: &mut fastrand::Rng| (rng.i32(-20..20), "a\0".repeat(rng.usize(..8)));
        for _ in 0..300 {
            let before = model.clone();
            for _ in 0..rng.usize(..8) {
                let first = key(&mut rng);
                let last = key(&mut rng);
                let key = first;
                match rng.u8(..40) {
                    0 => {
                        state.retain(|_, count| count % 3 != 0).unwrap();
                        model.retain(|_, count| *count % 3 != 0);
                    }
                    1..8 => {
                        state.remove(&key).unwrap();
                        model.remove(&key);
                    }
                    8..16 if key <= last => {
                        let mut found = state.range(&key..=&last);
                        let mut right = model.range(&key..=&last);
                        for _ in 0..30 {
                            match rng.bool() {
                                true => assert_eq!(found.next(), right.next()),
                                false => assert_eq!(found.next_back(), right.next_back()),
                            }
                        }
                    }
                    _ => {
                        assert_eq!(state.get(&key), model.get(&key));
                        state.update(key.clone(), |count| *count += 1).unwrap();
                        *model.entry(key).or_default() += 1;
                    }
                }
            }
            if rng.u8(..5) == 0 {
                state.roll_back();
                model = before;
            }
            end_call(&mut state);
            assert_eq!(state.len(), model.len());
            if rng.u8(..100) == 0 {
                let snapshot = snapshot_bytes(&state).unwrap();
                state = state_in(&local);
                state.restore(&snapshot).unwrap();
            }
        }
        assert!(state.iter().eq(model.iter()) && state.damage().is_none());
        assert!(directory.path().join("bolts").exists(), "nothing went to disk");
    }
}

#[test]
fn a_snapshot_does_not_show_what_changes_while_it_is_written() {
    let mut state = state_in(&LocalState::new(None, 1000));
    let fill = |state: &mut State<u32, u32>, value| {
        (0..100).for_each(|key| state.put(key, value).unwrap());
        end_call(state);
    };
    fill(&mut state, 1);
    let snapshot = state.snapshot().unwrap();
    (2..9).for_each(|value| fill(&mut state, value));
    let mut restored: State<u32, u32> = state_in(&LocalState::unbounded());
    snapshot.for_each(|chunk| restored.restore(&chunk.unwrap()).unwrap());
    assert_eq!(restored.into_entries(), (0..100).map(|key| (key, 1)).collect());
}

#[test]
fn keys_that_the_disk_would_sort_or_find_wrongly_stay_in_memory() {
    let mut reversed = state_in(&LocalState::new(None, 1000));
    (0..100).for_each(|key| reversed.put(Reverse(key), ()).unwrap());
    end_call(&mut reversed);
    assert!(reversed.iter().map(|(key, ())| key.0).eq((0..100).rev()));

    let local = LocalState::new(None, 1000);
    for is_loaded_again in [false, true] {
        let mut arrays = state_in(&local);
        (0..100).for_each(|byte| arrays.put([byte; 4], ()).unwrap());
        end_call(&mut arrays);
        let is_found = arrays.get::<[u8]>(&[7; 4]).is_some();
        assert_eq!((is_found, arrays.damage().is_none()), (is_loaded_again, is_loaded_again));
    }
}

#[test]
fn a_damaged_table_is_noticed_and_never_gives_a_wrong_value() {
    let directory = tempfile::tempdir().unwrap();
    let mut state = state_in(&LocalState::new(Some(directory.path().into()), 1000));
    (0..2000u32).for_each(|key| state.put(key, key).unwrap());
    end_call(&mut state);
    for table in glob::glob(&format!("{}/**/tables/*", directory.path().display())).unwrap() {
        let table = table.unwrap();
        let flipped = 500;
        let mut bytes = fs::read(&table).unwrap();
        bytes[flipped] ^= 1;
        fs::write(table, bytes).unwrap();
    }
    assert!((0..2000).all(|key| state.get(&key) == Some(&key) || state.damage().is_some()));
    assert!(state.damage().unwrap().to_string().contains("lost or damaged"));
}
