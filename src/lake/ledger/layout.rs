//! The paths of a ledger's files and of staged files, relative to a file sink's URL. Workers and
//! operator commands both get their paths here. Existing ledgers depend on these paths, so they must
//! not change.
//!
//! ```text
//! _ledger/TOPOLOGY/TOPIC/NUMBER.json                   an entry
//! _ledger/TOPOLOGY/TOPIC/snapshots/NUMBER.json         the state after that entry
//! _ledger/TOPOLOGY/TOPIC/archive/FIRST-LAST.jsonl.zst  trimmed entries
//! _ledger/TOPOLOGY/TOPIC/replays/JOB/                  the ledger of a replay
//! _staging/TOPOLOGY/TOPIC/WRITER/                      files that are not published yet
//! ```

/// The paths of one topology's ledger and staged files for one topic.
#[derive(Clone, Debug)]
pub(crate) struct LedgerLayout {
    ledger: String,
    staging: String,
}

impl LedgerLayout {
    pub const LEDGERS: &str = "_ledger";

    pub fn new(topology: &str, topic: &str) -> Self {
        let scope = format!("{topology}/{topic}");
        Self { ledger: format!("{}/{scope}", Self::LEDGERS), staging: format!("_staging/{scope}") }
    }

    /// Returns the layout of a replay of this topic.
    ///
    /// A replay stages its files in `TOPIC@JOB`, beside the topic's staging folder, because a
    /// worker's clean-up would delete a folder inside it. No topic has `@` in its name.
    pub fn replay(&self, job: &str) -> Self {
        let staging = format!("{}@{job}", self.staging);
        Self { ledger: format!("{}/{job}", self.replays()), staging }
    }

    pub fn replays(&self) -> String {
        format!("{}/replays", self.ledger)
    }

    pub fn ledger(&self) -> String {
        self.ledger.clone()
    }

    pub fn entry(&self, number: u64) -> String {
        format!("{}/{number:020}.json", self.ledger())
    }

    pub fn snapshots(&self) -> String {
        format!("{}/snapshots", self.ledger())
    }

    pub fn snapshot(&self, number: u64) -> String {
        format!("{}/{number:020}.json", self.snapshots())
    }

    pub fn archives(&self) -> String {
        format!("{}/archive", self.ledger())
    }

    pub fn archive(&self, first: u64, last: u64) -> String {
        format!("{}/{first:020}-{last:020}.jsonl.zst", self.archives())
    }

    /// Parses the first and the last entry number from an archive's file name.
    pub fn archived(name: &str) -> Option<(u64, u64)> {
        let (first, last) = name.strip_suffix(".jsonl.zst")?.split_once('-')?;
        Some((first.parse().ok()?, last.parse().ok()?))
    }

    pub fn staging(&self) -> String {
        self.staging.clone()
    }

    /// Returns the staging folder of one writer.
    pub fn writer(&self, writer: &str) -> String {
        format!("{}/{writer}", self.staging())
    }

    /// Parses the number from the file name of an entry or a snapshot.
    pub fn number(name: &str) -> Option<u64> {
        name.strip_suffix(".json")?.parse().ok()
    }

    /// Like [`number`](Self::number), but also accepts the temporary file that an interrupted
    /// `create` left behind.
    pub fn number_of_any(name: &str) -> Option<u64> {
        name.strip_prefix('.').unwrap_or(name).split_once(".json")?.0.parse().ok()
    }
}
