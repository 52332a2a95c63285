//! Tests of `audit`. Each damages the files, the ledger or the source topic of a finished run, and
//! checks which faults the audit reports. The last test is about another thing: a long ledger must
//! not slow down a worker's start.

use serde_json::{Value, json};

use super::recovery::copy;
use super::*;
use crate::ops::TimeRange;
use crate::ops::audit::FaultKind;
use crate::ops::audit::FaultKind::*;

/// The content of each file in the store, by path.
type StoredFiles = BTreeMap<String, Vec<u8>>;
/// A change to the store that an audit should, or should not, report.
type Damage = fn(&mut StoredFiles);

/// Makes eight commits of three records each. The ledger has nine entries, and its oldest are
/// archived.
async fn history(world: &SimWorld) {
    world.broker.with(TOPIC, 0, |_| ());
    let worker = world.start(copy("roll_age = '1s'"), &[0]).await;
    for round in 0..8 {
        ["\"a\"", "broken", &format!("\"{round}\"")].iter().for_each(|value| world.send(0, value));
        world.sleep(3600.0).await;
    }
    worker.stop().await.unwrap();
}

/// Returns the path of a ledger entry.
fn entry(number: u64) -> String {
    format!("_ledger/test/in/{number:020}.json")
}

/// Sets the value at a JSON pointer in the last commit.
fn edit_last(files: &mut StoredFiles, pointer: &str, value: Value) {
    let mut last: Value = serde_json::from_slice(&files[&entry(9)]).unwrap();
    *last["body"]["commit"].pointer_mut(pointer).unwrap() = value;
    files.insert(entry(9), last.to_string().into());
}

/// Returns the first file whose path contains `part`.
fn first<'a>(files: &'a mut StoredFiles, part: &str) -> (String, &'a mut Vec<u8>) {
    files
        .iter_mut()
        .find(|(name, _)| name.contains(part))
        .map(|(name, content)| (name.clone(), content))
        .unwrap()
}

fn remove(files: &mut StoredFiles, part: &str) {
    let (name, _) = first(files, part);
    files.remove(&name);
}

#[test]
fn each_kind_of_damage_is_found_and_named() {
    let cases: [(Damage, &[FaultKind]); 18] = [
        (|files| drop(files.insert("out/_SUCCESS".into(), vec![])), &[]),
        (|files| drop(files.insert("other/part".into(), vec![])), &[]),
        (|files| remove(files, "out/"), &[Missing]),
        (|files| first(files, "out/").1.push(b'\n'), &[Changed]),
        (|files| first(files, "out/").1[1] = b'b', &[Changed]),
        (|files| drop(files.insert("out/deep/copy.jsonl".into(), vec![])), &[Foreign]),
        (|files| edit_last(files, "/partitions/0/rejected", json!({})), &[Hole]),
        (|files| edit_last(files, "/partitions/0/from", json!(22)), &[Hole, Overlap]),
        (|files| edit_last(files, "/partitions/0/from", json!(20)), &[Overlap, Hole]),
        (|files| edit_last(files, "/files/0/runs", json!([[0, 23, 1], [0, 21, 1]])), &[Overlap]),
        (|files| edit_last(files, "/files/0/runs", json!([[0, 21, 3]])), &[Changed]),
        (|files| edit_last(files, "/writer", json!("fenced")), &[Ledger]),
        (|files| drop(files.remove(&entry(7))), &[Ledger]),
        (|files| remove(files, "/archive/"), &[Ledger]),
        (|files| drop(files.remove(&entry(9))), &[Ledger, Foreign]),
        (|files| files.retain(|name, _| !name.starts_with("_ledger")), &[Ledger]),
        (|files| first(files, "/archive/").1.truncate(99), &[Ledger]),
        (|files| first(files, "/snapshots/").1.truncate(99), &[Ledger]),
    ];
    for (index, (damage, expected)) in cases.into_iter().enumerate() {
        simulate(index as u64, async move |world| {
            history(&world).await;
            world.store.edit(damage);
            let faults = world.audit(copy("")).await.faults;
            assert_eq!(
                Vec::from_iter(faults.iter().map(|fault| fault.kind)),
                expected,
                "case {index}: {faults:?}"
            );
        });
    }
}

#[test]
fn a_foreign_file_is_found_in_a_top_level_folder_that_fits_the_path() {
    simulate(0, async |world| {
        let daily = || {
            topology(|m| {
                m.bolt("text", crate::formats::text::ParseText::new)
                    .sink("files", files("dt={time:%F}", ""))
            })
        };
        world.send(0, "a");
        world.catch_up(daily()).await;
        world.store.edit(|files| {
            files.extend(
                ["dt=1999/a/b", "dt=1999/_c/d", "dt=file", "else/e"]
                    .map(|name| (name.into(), vec![])),
            )
        });
        let found = world.audit(daily()).await.faults.into_iter().filter_map(|fault| fault.file);
        assert!(found.eq([format!("{URL}/dt=1999/a/b")]));
    });
}

#[test]
fn a_period_leaves_out_old_files_and_retention_past_the_committed_offset_is_a_fault() {
    simulate(0, async |world| {
        history(&world).await;
        world.store.edit(|files| remove(files, "out/"));
        let period = TimeRange { since: Some(seeded::EPOCH_MS + 9_000_000), until: None };
        let request = audit::AuditRequest { period, ..Default::default() };
        let recent = audit::audit(&world.admin(copy("")), &request).await.unwrap();
        assert_eq!(
            (recent.faults.len(), recent.topics[0].files, recent.topics[0].rejected["parse"]),
            (0, 5, 5)
        );
        world.broker.with(TOPIC, 0, |log| (log.earliest, log.end) = (30, 40));
        let later = audit::audit(&world.admin(copy("")), &request).await.unwrap();
        assert!(later.faults[0].kind == Source && later.faults[0].message.contains("24-29"));
    });
}

#[test]
fn a_worker_makes_no_more_calls_to_start_after_many_commits() {
    let start_after = |commits: u32| {
        let (took, _) = simulate(0, async move |world| {
            world.broker.with(TOPIC, 0, |_| ());
            let worker = world.start(copy("roll_age = '1ms'"), &[0]).await;
            for _ in 0..commits {
                world.send(0, "\"a\"");
                world.sleep(0.3).await;
            }
            assert_eq!(worker.stop().await.unwrap().files, u64::from(commits));
            world.send(0, "\"a\"");
            let worker = world.start(copy(""), &[0]).await;
            while worker.progress.admitted() == 0 {
                world.sleep(0.001).await;
            }
            worker.process.steps()
        });
        took
    };
    let few = start_after(20);
    let many = start_after(1000);
    assert!(many < few * 3 / 2, "{few} steps, and then {many}");
}
