/// Where one topology keeps its own files for one topic, relative to a sink's URL.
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

    /// That of a replay of this topic. No topic has `@` in its name, and a worker's clean-up
    /// would delete a folder within its own.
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

    /// The first and the last number in an archive, from its name.
    pub fn archived(name: &str) -> Option<(u64, u64)> {
        let (first, last) = name.strip_suffix(".jsonl.zst")?.split_once('-')?;
        Some((first.parse().ok()?, last.parse().ok()?))
    }

    pub fn staging(&self) -> String {
        self.staging.clone()
    }

    pub fn writer(&self, writer: &str) -> String {
        format!("{}/{writer}", self.staging())
    }

    /// The number of an entry or a snapshot, from its name.
    pub fn number(name: &str) -> Option<u64> {
        name.strip_suffix(".json")?.parse().ok()
    }

    /// The same, and also for what an interrupted `create` left behind.
    pub fn number_of_any(name: &str) -> Option<u64> {
        name.strip_prefix('.').unwrap_or(name).split_once(".json")?.0.parse().ok()
    }
}
