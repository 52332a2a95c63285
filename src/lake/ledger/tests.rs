//! Tests of the ledger's rules, and of its protocol under races, crashes and lost replies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::base::Result;
use crate::base::scheduler::{Scheduler, seeded};
use crate::local::{memory_store::MemoryStore, network::Network};
use crate::spi::two_phase::WriterInfo;
use crate::stores::Store;
use crate::tracking::{Chain, Checkpoint, Position};

/// Returns every entry of the ledger in `folder`: first the archived entries, then the others.
pub(crate) fn history(files: &BTreeMap<String, Vec<u8>>, folder: &str) -> Vec<LedgerEntry> {
    let archives = files.iter().filter(|(path, _)| path.starts_with(&format!("{folder}/archive/")));
    let text: Vec<u8> = archives.flat_map(|(_, zst)| zstd::decode_all(&zst[..]).unwrap()).collect();
    let mut lines: Vec<&[u8]> = text.split_inclusive(|&byte| byte == b'\n').collect();
    while let Some(line) = files.get(&format!("{folder}/{:020}.json", lines.len() + 1)) {
        lines.push(line);
    }
    (1..)
        .zip(lines)
        .map(|(number, line)| LedgerEnvelope::decode(number, line).unwrap().body)
        .collect()
}

async fn open(scheduler: &Scheduler, store: &MemoryStore) -> Result<Ledger> {
    let store = store.clone();
    let open = Arc::new(move |_: &str| Ok(Arc::new(store.clone()) as Arc<dyn Store>));
    let stores = LedgerStores { home: "home".into(), urls: vec!["home".into()], open };
    Ledger::open(scheduler.clone(), stores, LedgerLayout::new("t", "in"), 2).await
}

fn claim(writer: &str, partitions: impl IntoIterator<Item = i32>) -> LedgerEntry {
    LedgerEntry::Claim(ClaimEntry {
        writer: writer.into(),
        topic_id: "id".into(),
        adopted_id: None,
        partitions: partitions.into_iter().collect(),
        starts: (0..2).map(|partition| (partition, Position::at(0))).collect(),
    })
}

fn commit(writer: &str, partition: i32, from: i64, to: i64, files: Vec<FileRecord>) -> LedgerEntry {
    let changelog = Some(Chain { first: 0, last: to });
    let checkpoint = Checkpoint { changelog, write_timestamp: to, ..Checkpoint::default() };
    let partitions =
        [(partition, PartitionSpan { from, to, checkpoint, ..PartitionSpan::default() })].into();

    LedgerEntry::Commit(CommitEntry {
        sent: BTreeMap::new(),
        marked: Vec::new(),
        writer: writer.into(),
        by: WriterInfo::default(),
        partitions,
        files,
    })
}

/// The commits that were confirmed to their writers, with their entry numbers.
type Receipts = Arc<parking_lot::Mutex<Vec<(u64, LedgerEntry)>>>;

/// Claims a partition and commits files of its next offsets, until something goes wrong.
async fn write(scheduler: &Scheduler, store: &MemoryStore, receipts: &Receipts) -> Result<()> {
    let mut ledger = open(scheduler, store).await?;
    let writer = scheduler.unique_id();
    let partition = scheduler.below(2) as i32;
    ledger.append(&claim(&writer, [partition])).await?;
    let mut from = ledger.state().positions[&partition].offset;
    ledger.clean_up().await?;
    loop {
        let to = from + 1 + scheduler.below(3) as i64;
        let content: String = (from..to).map(|offset| format!("{partition}:{offset}\n")).collect();
        let file = FileRecord {
            staged: format!("{}/{from}", ledger.layout.writer(&writer)),
            name: format!("data/{writer}-{from}"),
            size: content.len() as u64,
            ..FileRecord::default()
        };
        store.stage(&file.staged, &file.name).await?.write(content.into()).await?;
        let entry = commit(&writer, partition, from, to, vec![file]);
        let AppendOutcome::At(number) = ledger.append(&entry).await? else { return Ok(()) };
        receipts.lock().push((number, entry.clone()));
        ledger.publish(entry.files()).await?;
        ledger.trim(u64::MAX).await?;
        from = to;
        scheduler.sleep(Duration::from_millis(scheduler.below(600))).await;
    }
}

#[test]
fn each_offset_is_published_once_under_races_crashes_and_lost_replies() {
    let mut commits = 0;
    for seed in seeded::seeds(300) {
        let scenario = async |scheduler: Scheduler| {
            let network = Network::new(scheduler.clone());
            let store = MemoryStore::new(network.clone());
            let receipts = Receipts::default();
            network.set_faulty(true);
            let writer = || {
                let scheduler = scheduler.clone();
                let store = store.clone();
                let receipts = receipts.clone();
                scheduler.clone().spawn(async move {
                    loop {
                        if let Err(error) = write(&scheduler, &store, &receipts).await {
                            assert!(error.is_unavailable(), "{error}");
                        }
                        scheduler.sleep(Duration::from_millis(scheduler.below(2000))).await;
                    }
                })
            };
            let mut writers: Vec<_> = (0..4).map(|_| writer()).collect();
            for _ in 0..15 {
                scheduler.sleep(Duration::from_millis(scheduler.below(6000))).await;
                let crashed =
                    std::mem::replace(&mut writers[scheduler.below(4) as usize], writer());
                // Polling the task propagates its panic, if it had one.
                futures::FutureExt::now_or_never(crashed);
            }
            drop(writers);
            network.set_faulty(false);
            scheduler.sleep(2 * Network::LONGEST_DELAY).await;
            let mut ledger = open(&scheduler, &store).await.unwrap();
            ledger.append(&claim("last", [0, 1])).await.unwrap();
            ledger.clean_up().await.unwrap();
            let receipts = receipts.lock().clone();
            (store.files(), ledger.state().clone(), receipts)
        };
        let ((files, state, receipts), _) = seeded::run(seed, scenario);

        let data = files.iter().filter(|(path, _)| path.starts_with("data/"));
        let mut found: Vec<_> =
            data.flat_map(|(_, text)| str::from_utf8(text).unwrap().lines()).collect();
        let offsets = |(partition, end): (&i32, &Position)| {
            (0..end.offset).map(|offset| format!("{partition}:{offset}")).collect::<Vec<_>>()
        };
        let mut wanted: Vec<_> = state.positions.iter().flat_map(offsets).collect();
        found.sort();
        wanted.sort();
        assert_eq!(found, wanted);
        assert!(!files.keys().any(|path| path.starts_with("_staging")));

        let history = history(&files, "_ledger/t/in");
        let mut replayed = LedgerState::default();
        let mut owners = BTreeMap::new();
        for entry in &history {
            match entry {
                LedgerEntry::Claim(claim) => {
                    owners.extend(claim.partitions.iter().map(|p| (p, &claim.writer)))
                }
                LedgerEntry::Commit(commit) => {
                    assert!(commit.partitions.keys().all(|p| *owners[p] == commit.writer))
                }
                _ => {}
            }
            replayed.apply(entry);
        }
        assert_eq!(replayed, state);
        commits += receipts.len();
        for (number, entry) in receipts {
            assert_eq!(history[number as usize - 1], entry, "a commit that was confirmed is gone");
        }
    }
    assert!(commits > 0);
}

#[test]
fn a_commit_needs_the_newest_claim_and_the_next_offset() {
    let mut state = LedgerState::default();
    state.apply(&claim("a", [0, 1]));
    state.apply(&commit("a", 0, 0, 5, vec![]));
    state.apply(&claim("b", [1]));
    let allows = |entry| state.allows(&entry).is_ok();
    assert!(allows(commit("a", 0, 5, 9, vec![])) && allows(commit("a", 0, 5, 5, vec![])));
    assert!(allows(commit("b", 1, 0, 1, vec![])) && !allows(commit("a", 1, 0, 1, vec![])));
    assert!([(4, 9), (6, 9), (5, 4)].iter().all(|&(from, to)| !allows(commit(
        "a",
        0,
        from,
        to,
        vec![]
    ))));
    let gap = |writer: &str, from| {
        LedgerEntry::Gap(GapEntry {
            writer: writer.into(),
            partition: 0,
            from,
            to: 9,
            reason: String::new(),
        })
    };
    assert!(allows(gap("a", 5)) && !allows(gap("a", 6)) && !allows(gap("b", 5)));
}

#[test]
fn a_seek_voids_claims_and_keeps_state_only_when_it_goes_forward() {
    for (topic_id, offset, keeps_state) in [("id", 9, true), ("id", 2, false), ("new", 9, false)] {
        let mut state = LedgerState::default();
        state.apply(&claim("a", [0]));
        state.apply(&commit("a", 0, 0, 5, vec![]));
        let offsets = [(0, offset)].into();
        state.apply(&LedgerEntry::Seek(SeekEntry {
            write_timestamps: BTreeMap::new(),
            topic_id: topic_id.into(),
            offsets,
            empties_state: false,
            reason: String::new(),
        }));
        let Position { offset: now, checkpoint } = state.positions[&0];
        assert_eq!(
            (now, checkpoint.seeks, checkpoint.changelog.is_some()),
            (offset, 1, keeps_state)
        );
        assert!(state.allows(&commit("a", 0, offset, 20, vec![])).is_err());
    }
}

#[test]
fn a_repair_is_published_by_clean_up_and_allowed_once() {
    seeded::run(0, async |scheduler| {
        let store = MemoryStore::new(Network::new(scheduler.clone()));
        store.create("_staging/replay/1", "x\n".into()).await.unwrap();
        let staged = "_staging/replay/1".into();
        let name = "data/new".into();
        let replacement = FileRecord { staged, name, size: 2, ..FileRecord::default() };
        let repair = LedgerEntry::Repair(RepairEntry {
            missing: "old".into(),
            by: WriterInfo::default(),
            replacement,
        });
        let mut ledger = open(&scheduler, &store).await.unwrap();
        assert_eq!(ledger.append(&repair).await.unwrap(), AppendOutcome::At(1));
        assert!(matches!(ledger.append(&repair).await.unwrap(), AppendOutcome::Refused(_)));
        open(&scheduler, &store).await.unwrap().clean_up().await.unwrap();
        let names: BTreeSet<_> =
            store.files().into_keys().filter(|p| !p.starts_with("_ledger")).collect();
        assert_eq!(names, ["data/new".to_owned()].into());
    });
}
