//! Compares the runs with a plain list of keys, across merges, halved filters, restarts and damage.

use futures::FutureExt;

use super::*;
use crate::base::scheduler::seeded::{SeededRunner, seeds};
use crate::dedup::key::KeyDefinition;
use crate::state::local::LocalState;

const WINDOW_MS: i64 = 10;

fn key(number: u64, time_ms: i64) -> DedupKey {
    DedupKey { hash: KeyDefinition::new(&[], 0).hash(&number.to_le_bytes()), time_ms }
}

fn add(runs: &mut Runs, keys: &[DedupKey]) {
    let extent = LogExtent { first_offset: 0, arrival: Arrival { partition_ms: 0, clock_ms: 0 } };
    let mut memtable = Memtable::default();
    memtable.add_kept(SessionId::nth(0), extent, keys.iter().map(|&key| (key, 0)));
    runs.add(&memtable.sorted().unwrap(), vec![1]).unwrap();
}

fn find(runs: &Runs, keys: &[DedupKey]) -> std::io::Result<Vec<bool>> {
    let mut found = vec![false; keys.len()];
    runs.find(keys.iter().copied(), WINDOW_MS, |_, _| true, |index| found[index] = true)?;
    Ok(found)
}

#[test]
fn runs_find_exactly_the_keys_that_a_plain_list_does() {
    for seed in seeds(6) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let local =
            LocalState::new(Some(folder.path().to_owned()), [100, 1 << 20][seed as usize % 2]);
        let scheduler = SeededRunner::new(seed, 0).scheduler();
        let mut runs = Runs::empty(&local, &scheduler, "log");
        let mut list = Vec::new();
        for round in 0..20 {
            // One key recurs so often that its entries fill several pages.
            let mut random = || key(rng.u64(..300).saturating_sub(100), rng.i64(0..20_000));
            let keys = Vec::from_iter(std::iter::repeat_with(&mut random).take(300));
            let is_listed =
                |&key: &DedupKey| list.iter().any(|&other| key.is_repeat_of(other, WINDOW_MS));
            assert_eq!(find(&runs, &keys).unwrap(), Vec::from_iter(keys.iter().map(is_listed)));
            add(&mut runs, &keys);
            list.extend(keys);
            if let Some(merge) = runs.plan_merge(WINDOW_MS, usize::MAX) {
                runs.finish_merge(futures::executor::block_on(merge.boxed()).unwrap());
            }
            if round % 7 == 6 {
                drop(runs);
                runs = Runs::empty(&local, &scheduler, "log");
                assert_eq!(runs.load().unwrap(), Some(&[1][..]));
            }
        }
        assert_eq!((runs.keys(), runs.extents().count()), (6000, 6));
    }
}

#[test]
fn an_origin_keeps_its_parts_apart_also_when_its_root_has_wrapped() {
    let session = SessionId::nth(u32::MAX);
    for root in [0, (1 << ROOT_BITS) - 1, (1 << ROOT_BITS) + 5] {
        for is_secondary in [false, true] {
            let origin = KeyOrigin::new(session, root, is_secondary);
            assert_eq!((origin.session(), origin.is_secondary()), (session, is_secondary));
            assert!(origin.is_before(root + 1) && !origin.is_before(root));
            assert!(!origin.is_before(root.saturating_sub(3)));
        }
    }
}

#[test]
fn a_changed_byte_anywhere_in_a_run_is_an_error_and_never_a_wrong_answer() {
    let folder = tempfile::tempdir().unwrap();
    let local = LocalState::new(Some(folder.path().to_owned()), 1 << 20);
    let scheduler = SeededRunner::new(0, 0).scheduler();
    let keys = Vec::from_iter((0..200).map(|number| key(number, 5)));
    add(&mut Runs::empty(&local, &scheduler, "log"), &keys);
    let path = glob::glob(&format!("{}/log/0/*.run", folder.path().display())).unwrap().next();
    let path = path.unwrap().unwrap();
    let whole = std::fs::read(&path).unwrap();
    for index in (0..whole.len()).step_by(97) {
        let mut damaged = whole.clone();
        damaged[index] ^= 1;
        std::fs::write(&path, damaged).unwrap();
        let mut runs = Runs::empty(&local, &scheduler, "log");
        assert!(runs.load().is_err() || find(&runs, &keys).is_err(), "byte {index}");
    }
}
